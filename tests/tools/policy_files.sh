#!/bin/bash
# Usage: policy_files.sh PROGRAM
# shellcheck source=tests/tools/expect.sh disable=SC2016 # the ${...} are for cpool
. "${0%/*}/expect.sh"
samples=$(realpath "${0%/*}/samples")
cd "$scratch"

reads_as_the_samples() {
    run 0 check --json --policy "$@"
    holds '.ok and (.policy | .name == "orders" and .maximum_pool_size == 20 and .minimum_idle == 5
        and .connection_timeout_ms == 2500 and .max_lifetime_ms == 1200000
        and .idle_timeout_ms == 600000)'
}

# refused WORDS FORMAT
refused() {
    # shellcheck disable=SC2059
    printf "$2" >bad.properties
    run 1 check --policy bad.properties
    complains "$1"
}

run 0 check --json && holds '.policy.maximum_pool_size == 10 and .policy.max_lifetime_jitter == 0.1'

savings=('cat' 'sed s/$/\r/' 'tr \n \r' 'sed 1s/^/\xef\xbb\xbf/' 'iconv -t UTF-16' 'head -c -1'
    'sed s/^/\t/' 'sed s/$/\x20\x20/' 'sed /=/s/$/\x20#\x20caf\xe9/' 'sed /=/s/$/\x20;\x20why/'
    'sed -E s/=\x20?(.*)/="\1"\x20#\x20quoted/' 'sed s/=/:/')
for sample in "$samples"/*; do
    for saving in "${savings[@]}"; do
        read -ra filter <<<"$saving"
        "${filter[@]}" <"$sample" >"${sample##*/}"
        reads_as_the_samples "${sample##*/}"
    done
done
sed 's/^DB/export DB/' "$samples/orders.env" >.env && reads_as_the_samples .env
reads_as_the_samples - <"$samples/pool.ini"

# The text output is a policy file.
run 0 check --policy "$samples/application.properties"
says 'skipped server.tomcat.connection-timeout' && says 'skipped spring.datasource.hikari.auto-commit'
cp "$out" printed && reads_as_the_samples printed

{
    printf '! maximum-pool-size=1\nbanner=%0500d maximumPoolSize=2\n' 0
    printf 'list=a,\\\n  idleTimeout=3\nword\n# C:\\\npoolName orders\nmaximumPoolSize=\\\n  20\n'
    printf 'minimumIdle=1\nminimumIdle=${FLOOR:5}\nwait=2500\nconnectionTimeout=${wait}\n'
    printf 'maxLifetime=${LIFE:-1s} # %0500d\n' 0
} >odd.properties
LIFE=20m reads_as_the_samples odd.properties
holds '.lines.maximum_pool_size == 8' && says 'Line 11: minimum_idle overrides line 10'
{ printf '[paths]\nlogs = C:\\logs\\\n' && sed 1,5d "$samples/pool.ini"; } >windows.ini
reads_as_the_samples windows.ini

sed 's/datasource/datasource.main/' "$samples/application.properties" >two.properties
echo spring.datasource.reports.hikari.idle-timeout=3s >>two.properties
run 1 check --policy two.properties && complains --prefix
reads_as_the_samples two.properties --prefix spring.datasource.main.hikari

DB_POOL_MINIMUM_IDLE=7 run 0 check --json --policy .env --environment DB_POOL
holds '.policy.minimum_idle == 7 and .policy.maximum_pool_size == 20
    and .lines.minimum_idle == null and .lines.maximum_pool_size == 6'
DB_POOL_MINIMUM_IDEL=7 run 1 check --environment DB_POOL && complains 'nearest is minimum_idle'

printf 'max_lifetime=1800\nidle_timeout=forever' >short && run 0 check --json --policy short
holds '.policy.keepalive_time_ms == 0 and .policy.idle_timeout_ms == "forever"
    and (.adjusted[0] | contains("keepalive_time_ms"))' && says 'without a unit'
: >empty && run 0 check --policy empty && says 'sets nothing'

refused 'bad.properties:2: unknown setting "maximumPoolSiez"; the nearest is maximum_pool_size' \
    'a=1\nmaximumPoolSiez=3\n'
refused 'nearest is maximum_pool_size' 'spring.datasource.hikari.max-pool-size=3\n'
refused 'unknown setting' '[cpool]\npassword=marker-secret\n'
refused 'nearest is minimum_idle' '[pool]\nminimum_idel=3\n'
refused ':1: connection_timeout_ms is "1.5"; a fraction without a unit' 'connectionTimeout=1.5\n'
refused 'maximum_pool_size has no value' 'maximumPoolSize\n'
refused 'above maximum_pool_size' 'minimumIdle=11\n'
refused 'not defined' 'minimumIdle=${CPOOL_TEST_UNSET}\n'
refused 'too long' 'minimumIdle=%0300d\n'
refused 'bad.properties:3: expected' 'a=\\\n1\n[pool\n'
refused 'save it as UTF-8' 'minimumIdle=1\0002\n'
run 1 check --policy missing && complains 'cannot read --policy missing'
run 1 check --policy . && complains 'Is a directory'
: >application.yml && run 1 check --policy application.yml && complains 'not a properties'

{ cat "$samples/pool.ini" && printf '#%02000000d' 0; } >huge.ini
head -c 1048576 huge.ini >limit.ini && reads_as_the_samples limit.ini
head -c 1048577 huge.ini >over.ini && run 1 check --policy over.ini && complains '1 MiB'
run 1 check --policy /dev/zero && complains '1 MiB'

misused --policy check --prefix a
misused --instances check --instances 0
misused 'unknown kind of URL' check oracle://app:marker-secret@localhost
passed

#!/bin/bash
# Usage: scripts/with-server postgres redis mariadb -- servers.sh PROGRAM
# shellcheck source=tests/tools/expect.sh
. "${0%/*}/expect.sh"
cd "$scratch"
postgres=$CPOOL_POSTGRES_URL redis=$CPOOL_REDIS_URL mariadb=$CPOOL_MARIADB_URL
quick=(--clients 4 --duration 300ms --warmup 50ms)
patient=(--timeout 60s)

sql() { psql -XAtq "$postgres" -c "$1"; }

# Has the sweep run a statement once. The size is there only because a sweep needs one.
tell() { run 0 sweep "$1" --query "$2" --clients 1 --sizes 1 --duration 100ms --think 1h --json; }

# start ARGUMENT...: runs in the background; `finish STATUS` waits for the end.
start() {
    last=$*
    : >"$err" # or a wait could be ended by what the last run said
    "$cpool" "$@" >"$out" 2>"$err" &
    running=$!
}

finish() {
    local status=0
    wait "$running" || status=$?
    ended "$1" "$status"
}

await() {
    until "$@"; do
        kill -0 "$running" 2>/dev/null || fail "ended before: $*"
        sleep 0.02
    done
}

sleeping() { [ "$(sql "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")" = "$1" ]; }

# ---- check
run 0 check "${patient[@]}" --json "$postgres"
holds '.fleet_fits and .server.max_connections == 300 and .server.idle_limit_ms == null'
run 0 check "${patient[@]}" --instances 29 --reserve 10 "jdbc:$postgres" && says '290 fit'
run 1 check "${patient[@]}" --json --instances 30 "$postgres"
holds '.fleet_total == 300 and .fleet_fits == false and .ok == false'
complains 'Lower maximum_pool_size to 9'
sql "CREATE ROLE small LOGIN PASSWORD 'marker-secret' CONNECTION LIMIT 5;
     ALTER ROLE small SET idle_session_timeout = '1min'"
run 1 check "${patient[@]}" --json \
    "host=127.0.0.1 port=$CPOOL_POSTGRES_PORT dbname=cpool user=small password=marker-secret"
holds '.policy.keepalive_time_ms == 30000 and (.adjusted | length) == 1'
complains "account's limit of 5"
run 1 check "${patient[@]}" "${postgres/$CPOOL_SERVER_PASSWORD/marker-secret}"
complains 'authentication failed'

tell "$redis" 'CONFIG SET timeout 100 maxclients "50"'
run 1 check "${patient[@]}" --json --instances 5 "$redis"
holds '.server.max_connections == 50 and .policy.keepalive_time_ms == 50000'
tell "$mariadb" 'SET GLOBAL wait_timeout = 80'
run 0 check "${patient[@]}" --json "$mariadb"
holds '.server.max_connections == 300 and .policy.keepalive_time_ms == 40000'
: >data.db && run 0 check "${patient[@]}" sqlite:data.db && says 'no connection or idle limit'
run 1 check sqlite:typo.db && complains 'No such file'
[ ! -e typo.db ] || fail "created the database"

# ---- sweep
# Each request sleeps 20 ms, which bounds the figures whatever the machine's speed.
# shellcheck disable=SC2016 # the name must stay text
chart='a'\''; "$(b)`c`.svg'
run 0 sweep "$postgres" --query 'SELECT pg_sleep(0.02)' --sizes 4,1 --clients 4 --duration 1s \
    --json --chart "$chart"
holds '[.results[].size] == [1, 4] and .interrupted == false and .error == null
    and all(.results[]; .requests > 0 and .throughput <= .size * 52 and .total_ms.p50 >= 19.8
        and .failures == 0 and .total_ms.p99 >= .wait_ms.p99)
    and (.results[0] | .wait_ms.p50 >= 19.8 and .queue.max >= 2 and .states.active <= 1)
    and .results[1].wait_events["Timeout:PgSleep"] > 0'
complains '%  size 4'
grep -q 'pool size' "$chart" || fail "drew no chart"

run 0 sweep "$postgres" --query 'SELECT pg_sleep(0.01)' --sizes 1,2 "${quick[@]}"
says 'wait, ms' && says Timeout:PgSleep && says 'pool size' && says knee
for pair in "$redis|INCR 'a counter'" "$mariadb|SELECT 1" 'sqlite:data.db|SELECT 1'; do
    run 0 sweep "${pair%|*}" --query "${pair#*|}" --sizes 2 "${quick[@]}" --json --no-reset
    holds '.results[0] | .requests > 0 and .failures == 0 and .states == null'
    run 1 sweep "${pair%|*}" --query nonsense && complains '--query failed'
done
run 1 sweep "$postgres" --query 'SELECT nonsense' && complains 'column "nonsense" does not exist'

# A size that the server refuses ends the sweep, which keeps what it has.
run 1 sweep "$redis" --query PING --sizes 2,60 "${quick[@]}" --timeout 2s --json
holds '[.results[].size] == [2] and (.error | startswith("at size 60"))'

# Ctrl-C keeps finished sizes, and does not wait for a query.
start sweep "$postgres" --query 'SELECT pg_sleep(0.05)' --sizes 1,2,3,4 --clients 4 --duration 1s \
    --warmup 0 --json
await grep -q 'size 2' "$err"
kill -INT "$running" && finish 130
holds '.interrupted and (.results[0] | .size == 1 and .partial == false and .requests > 0)'
until sleeping 0; do sleep 0.02; done
start sweep "$postgres" --query 'SELECT pg_sleep(3600)'
await sleeping 1
kill -INT "$running" && finish 130
says Interrupted

PATH=/nonexistent "$cpool" sweep sqlite:data.db --query 'SELECT 1' --sizes 1,2 "${quick[@]}" \
    >"$out" 2>"$err" || fail "needs gnuplot"
says 'wait, ms' && complains 'cannot run gnuplot'

misused 'no default' sweep --query 'SELECT 1'
misused --query sweep "$postgres"
misused 'too many arguments' sweep "$postgres" --query SELECT 1
for sizes in '' 0 2,,4 2,x 65537 "$(seq -s, 65)"; do
    misused --sizes sweep "$postgres" --query 'SELECT 1' --sizes "$sizes"
done
misused --clients sweep "$postgres" --query 'SELECT 1' --clients 0
misused --duration sweep "$postgres" --query 'SELECT 1' --duration 5
misused --chart sweep "$postgres" --query 'SELECT 1' --chart chart.doc
misused --chart sweep "$postgres" --query 'SELECT 1' --chart missing/chart.svg

"$CPOOL_WITH_SERVER" stop redis
run 1 check --timeout 1s "$redis" && complains refused
passed

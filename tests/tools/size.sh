#!/bin/bash
# Usage: size.sh PROGRAM
# shellcheck source=tests/tools/expect.sh
. "${0%/*}/expect.sh"

run 0 --help && says sweep
run 0 --version && says 'cpool '
for command in size check sweep; do run 0 $command --help && says --json; done
misused 'give a command'
misused 'unknown command' postgresql://app:marker-secret@localhost

run 0 size --json --cores 4 --spindles 1
holds '.hardware_ceiling == 9 and .recommended == 9 and .demand == null and .fleet_fits == null'
run 0 size --json --rps 200 --latency 50ms
holds '.demand == 10 and .recommended == 10 and .hardware_ceiling == null'
run 0 size --json --rps 50 --latency 40
holds '.demand == 2 and .recommended == 2'
run 0 size --json --rps 20000 --latency 0.25ms
holds '.demand == 5'
run 0 size --json --threads 4 --nested 3
holds '.deadlock_minimum == 9 and .recommended == 9'
run 0 size --json --instances 12 --pool-size 20 --max-connections 100
holds '.fleet_total == 240 and .fleet_fits == false and .recommended == 8' && says PgBouncer
run 0 size --json --pool-size 97 --max-connections 100 && holds .fleet_fits
run 0 size --json --pool-size 97 --max-connections 100 --reserve 4 && holds '.fleet_fits == false'
run 0 size --json --instances 4 --max-connections 100
holds '.limit_share == 24 and .recommended == null'

run 0 size --cores 4 --spindles 1 --rps 200 --latency 50ms
says '4 x 2 + 1 = 9' && says 'a fixed pool of 9 '
says 'faster queries' && says 'at most 45 ms' && says 'separate pool' && omits PgBouncer
run 0 size --cores 16 --rps 50 --latency 40ms --max-connections 100
says 'a fixed pool of 2 ' && omits 'faster queries' && omits 'separate pool' && omits PgBouncer

# The ceiling and the limit are shared; the rate is each instance's.
run 0 size --json --cores 8 --instances 4 --rps 200 --latency 50ms
holds '.hardware_ceiling == 16 and .demand == 10 and .recommended == 4 and .fleet_total == 16'
run 0 size --json --cores 4 --instances 200 --rps 1 --latency 5ms --max-connections 100
holds '.recommended == 1 and .fleet_fits == false' && says PgBouncer && omits 'faster queries'
run 0 size --json --cores 2 --threads 4 --nested 3 --pool-size 4
holds '.recommended == 9' && says 'can deadlock' && says 'Pass one connection'
run 0 size --cores 4 --pool-size 200 && says 'above its share'
run 0 size --rps 200 --latency 50ms --pool-size 4 && says 'below the demand'
run 0 size --json --rps 1e9 --latency 24h --instances 1000000 && holds '.recommended == 65536'
run 0 size --cores 4 --rps 200 && says '--rps needs --latency'

misused --cores size
misused '--rps needs --latency' size --rps 200
misused '--nested needs --threads' size --nested 2
for value in 0 -1 2.5 4x '' 99999999999999999999; do misused --cores size --cores "$value"; done
for value in 0 -5 nan inf 1,000; do misused --rps size --rps "$value" --latency 1; done
for value in 0 -1s 0.05 5x forever; do misused --latency size --rps 1 --latency "$value"; done
misused --colour size --colour

! "$cpool" size --cores 4 >/dev/full 2>"$err" || fail "ignores a full disk"
complains 'cannot write'
passed

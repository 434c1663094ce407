#!/bin/bash
# Sourced by the command's tests, whose first argument is the program.
set -euo pipefail
cpool=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
out=$scratch/out err=$scratch/err
checks=0 last=
# A sanitizer's report must not pass for the exit status that a test expects.
export ASAN_OPTIONS=exitcode=99 UBSAN_OPTIONS=exitcode=99

fail() {
    echo "${BASH_SOURCE[-1]}:${BASH_LINENO[-2]}: cpool $last: $*" >&2
    head -n 80 "$out" "$err" >&2
    exit 1
}

# ended EXPECTED ACTUAL: judges a run. No run may show a password.
ended() {
    [ "$2" = "$1" ] || fail "exit status $2, not $1"
    ! grep -qF -e marker-secret -e "${CPOOL_SERVER_PASSWORD:-marker-secret}" "$out" "$err" ||
        fail "shows a password"
    checks=$((checks + 1))
}

# run STATUS ARGUMENT...
run() {
    local status=0
    last=${*:2}
    timeout -k 5 120 "$cpool" "${@:2}" >"$out" 2>"$err" || status=$?
    ended "$1" "$status"
}

says() { grep -qF -- "$1" "$out" || fail "does not say: $1"; }
omits() { ! grep -qF -- "$1" "$out" || fail "says: $1"; }
complains() { grep -qF -- "$1" "$err" || fail "does not complain: $1"; }
holds() { [ "$(jq "$1" "$out")" = true ] || fail "is not: $1"; }

# misused WORDS ARGUMENT...
misused() {
    run 2 "${@:2}"
    complains "$1"
    [ ! -s "$out" ] || fail "prints a result too"
}

passed() { echo "${BASH_SOURCE[-1]}: $checks runs passed"; }

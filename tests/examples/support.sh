# shellcheck shell=bash
# For test scripts that run under `with-server postgres`.
set -euo pipefail
scratch=$(mktemp -d)
# shellcheck disable=SC2046 # one word for each job
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$scratch"' EXIT

fail() {
    echo "$0: $*" >&2
    exit 1
}

# expect WHAT PATTERN TEXT
expect() {
    # shellcheck disable=SC2053 # it is a pattern
    [[ $3 == $2 ]] || fail "$1: expected '$2' and got '$3'"
    echo "ok: $1"
}

# Prints a command's output and then its status.
outcome() {
    local status=0
    "$@" 2>&1 || status=$?
    echo "status $status"
}

# eventually TEXT COMMAND...: waits until the command prints the text.
eventually() {
    local limit=$((SECONDS + 60))
    until [ "$("${@:2}")" = "$1" ]; do
        [ $SECONDS -lt $limit ] || fail "'${*:2}' never printed '$1'"
        sleep 0.02
    done
}

sql() { psql -XAtqc "$1" "$CPOOL_POSTGRES_URL"; }

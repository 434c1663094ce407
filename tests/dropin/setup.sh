# shellcheck shell=bash
# shellcheck disable=SC2034 # the variables are for the checks
# Each drop-in check starts here, and goes on in a folder outside the checkout that holds copies of
# the shipped headers and of these programs.
set -euo pipefail
shopt -s nullglob

checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -r cpool.h cpool_policy.h adapters tests/dropin/{*.[ch],*.cpp,consumer} "$scratch"
cd "$scratch"

read -ra strict <<<"${WARNINGS:?run this through make}"
read -ra drivers <<<"$(pkg-config --cflags-only-I libpq | sed 's/-I/-isystem /g')"

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Runs a command, and says nothing unless it fails.
try() {
    local output
    output=$(timeout 200 "$@" 2>&1) || fail "failed ($?): $*"$'\n'"$output"
}

# Usage: refused TEXT COMMAND...
# The command must fail, with TEXT in its output. That is left in $refusal.
refused() {
    if refusal=$("${@:2}" 2>&1); then fail "should have failed: ${*:2}"; fi
    [[ $refusal == *"$1"* ]] || fail "no mention of \"$1\" from: ${*:2}"$'\n'"$refusal"
}

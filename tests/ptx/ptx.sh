#!/bin/sh
# ptx.sh CHECK PROGRAM ARGUMENT...: the tests of the PTX interpreter. ptx.cmake gives each check its arguments.
set -eu
here=$(dirname "$0") check=$1 program=$2
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export SENNET_DRIVER="${SENNET_DRIVER:-auto}"

skip() {
    echo "skipped: $1"
    exit 77
}

case $check in
digests)
    SENNET_DRIVER=soft "$program" record "$work/soft"
    "$program" digest "$work/soft" >"$work/digests.txt"
    diff "$here/digests.txt" "$work/digests.txt"
    ;;
gpu)
    "$1" info >"$work/info"
    grep -q '^driver: cuda' "$work/info" || skip "it needs a GPU"
    major=$(sed -n 's/.*compute capability \([0-9]*\).*/\1/p' "$work/info" | head -n 1)
    [ "$major" -ge 9 ] || skip "there is no GPU of compute capability 9 or later"
    # The comparison fails for any form that did not run, after it has shown the other differences.
    status=0
    SENNET_DRIVER=cuda "$program" record "$work/cuda" || status=1
    SENNET_DRIVER=soft "$program" record "$work/soft" || status=1
    "$program" compare "$work/cuda" "$work/soft"
    exit $status
    ;;
assemble)
    "$program" print >"$work/forms.ptx"
    "$1" -cubin -arch=sm_90 -Xptxas --warning-as-error,-O0 "$work/forms.ptx" -o "$work/forms.cubin"
    ;;
programs | features)
    "$@" -ptx -std=c++17 "$here/$check.cu" -o "$work/$check.ptx"
    "$program" "$work/$check.ptx"
    ;;
*) exit 2 ;;
esac

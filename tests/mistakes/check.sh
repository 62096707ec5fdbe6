#!/bin/sh
# check.sh LANGUAGE COMPILER [FLAG...]: arguments.c must compile, and each mistake in it must fail for its own reason.
set -eu
here=$(dirname "$0") language=$1
shift
command -v "$1" >/dev/null || { echo "skipped: there is no $1"; exit 77; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$@" "-I$here/../../include" -c "$here/arguments.c" -o "$work/right.o"

grep -n -e "^ *MISTAKE(any," -e "^ *MISTAKE($language," "$here/arguments.c" >"$work/mistakes"
while IFS=':"' read -r line _ reason _; do
    sed -E "${line}s/MISTAKE\([^,]*,[^,]*,(.*)\)$/\1/" "$here/arguments.c" >"$work/wrong.c"
    if "$@" "-I$here/../../include" -DWITH_MISTAKE -c "$work/wrong.c" -o "$work/wrong.o" 2>"$work/errors"; then
        echo "line $line of arguments.c compiles"
        exit 1
    fi
    grep -q "error.*$reason" "$work/errors" || { echo "line $line fails for another reason:"; cat "$work/errors"; exit 1; }
done <"$work/mistakes"

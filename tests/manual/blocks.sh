#!/bin/sh
# blocks.sh SOURCE BLOCK...: each block of the manual must be named by a test, or be a passage of code that is run.
set -eu
cd "$1"
shift
test $# -gt 0
code=$(cat .ci/run include/sennet/*.h src/*/*.[ch] src/runtime/*/*.[ch] tests/suite/*.c examples/cpp/*.cu)
for block; do
    case $code in
    *"$(cat "$block")"*) ;;
    *) grep -rqF "manual/${block##*/}" tests || { echo "nothing runs ${block##*/}"; exit 1; } ;;
    esac
done

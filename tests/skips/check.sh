#!/bin/sh
# check.sh: tests run.sh, with lists of its own.
set -eu
runner=$(dirname "$0")/run.sh lists=$(mktemp -d)
trap 'rm -rf "$lists"' EXIT
printf '%s\n' '# a comment' '' needs_gpu 'whole/part' >"$lists/soft.txt"
echo 'needs_screen: there is no screen' >"$lists/cuda.txt"
echo '*: there is no *' >"$lists/optional.txt"

# expect WANTED NAME OUTPUT STATUS: a test that prints OUTPUT and exits with STATUS is reported as WANTED.
expect() {
    sh "$runner" false "$lists" "$2" sh -c 'echo "$0"; exit $1' "$3" "$4" >/dev/null && got=0 || got=$?
    [ "$got" = "$1" ] || { echo "$2 on $SENNET_DRIVER, printing \"$3\", gave $got instead of $1"; exit 1; }
}

export SENNET_DRIVER=soft SENNET_TESTS_STRICT=
expect 0 any fine 0
expect 3 any broken 3
expect 77 needs_gpu 'skipped: only a GPU can' 77
expect 1 needs_gpu 'no reason' 77
expect 1 needs_gpu_too 'skipped: only a GPU can' 77
expect 1 any 'skipped: it is flaky' 77
expect 1 any 'skipped: it is flaky' 0
expect 77 any 'skipped: there is no ffmpeg' 77
expect 0 whole 'skipped part: only a GPU can' 0
expect 3 whole 'skipped part: only a GPU can' 3
expect 1 whole 'skipped other: only a GPU can' 0

SENNET_TESTS_STRICT=1
expect 1 any 'skipped: there is no ffmpeg' 77
expect 77 needs_gpu 'skipped: only a GPU can' 77

SENNET_DRIVER=cuda
expect 1 needs_gpu 'skipped: only a GPU can' 77
expect 77 needs_screen 'skipped: there is no screen' 77
expect 1 needs_screen 'skipped: it is flaky' 77

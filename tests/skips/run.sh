#!/bin/sh
# run.sh TOOL LISTS NAME COMMAND...: runs the test NAME, and fails it if it skips without being listed.
#
# A test skips by printing "skipped: REASON" and exiting with 77. It skips one part of itself by printing
# "skipped PART: REASON" and going on. These lists in the folder LISTS say which skips are allowed:
#
#   soft.txt, cuda.txt   on the device that the test ran on, which the command-line TOOL names
#   optional.txt         where the machine lacks an optional part, unless SENNET_TESTS_STRICT is set
#
# Each line of a list is a shell pattern for "NAME" or "NAME: REASON". A part's name is NAME/PART.
set -u
tool=$1 lists=$2 name=$3
shift 3
work=$(mktemp -d) || exit 1
trap 'rm -rf "$work"' EXIT

device() {
    case ${SENNET_DRIVER:-auto} in
    auto) SENNET_DRIVER=auto "$tool" info 2>/dev/null | sed -n 's/^driver: \([a-z]*\).*/\1/p' ;;
    *) echo "$SENNET_DRIVER" ;;
    esac
}

# is_listed LIST SKIP
is_listed() {
    while read -r pattern; do
        case $2 in $pattern | $pattern:\ *) return 0 ;; esac
    done <"$lists/$1.txt"
    return 1
}

{
    "$@" 2>&1
    echo $? >"$work/status"
} | tee "$work/output"
status=$(cat "$work/status")

sed -n -e "s|^skipped: |$name: |p" -e "s|^skipped \([^ ]*: \)|$name/\1|p" "$work/output" >"$work/skips"
if [ ! -s "$work/skips" ]; then
    [ "$status" = 77 ] || exit "$status"
    echo "$name skipped without printing a line \"skipped: REASON\""
    exit 1
fi

device=$(device)
while read -r skip; do
    is_listed "$device" "$skip" && continue
    [ -z "${SENNET_TESTS_STRICT:-}" ] && is_listed optional "$skip" && continue
    echo "tests/skips/$device.txt does not allow this skip: $skip"
    status=1
done <"$work/skips"
exit "$status"

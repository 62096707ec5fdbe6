#!/bin/sh
# Has Spin check the whole state space of slots.pml, and reject each broken variant of it.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$(dirname "$0")/slots.pml" "$work"
cd "$work"

search() {
    spin -a "-D$1" slots.pml
    cc -w -O2 -DSAFETY -DCOLLAPSE pan.c -o pan
    ./pan -n -w26 >result
}

search SOUND
grep 'errors:\|states, stored' result
grep -q 'errors: 0' result
if grep -q 'Search not completed\|max search depth too small' result; then
    exit 1
fi
for variant in BREAK_WITHDRAW BREAK_RECHECK BREAK_PRODUCER_WORD BREAK_CONSUMER_WORD; do
    search $variant
    printf '%s: ' $variant
    grep 'assertion violated' result
done

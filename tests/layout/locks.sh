#!/bin/sh
# Each lock that has a name of its own must be in the manual's order of locks.
set -eu
cd "$(dirname "$0")/../.."
locks=$(grep -rhE '^ *(static )?pthread_mutex_t [a-z_]+( = |;$)' src --include='*.c' | grep -oE '[a-z_]+_lock\b')
test -n "$locks"
for lock in $locks; do
    grep -q "^| .*\`$lock\`" docs/architecture.md || { echo "docs/architecture.md does not place $lock"; exit 1; }
done

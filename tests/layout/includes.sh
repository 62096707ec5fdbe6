#!/bin/sh
# Checks the direction of includes, and then that the check notices each kind of wrong include in a copy of the tree.
set -eu
source=$(cd "$(dirname "$0")/../.." && pwd) work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
sh "$source/.ci/includes"
cd "$source"
cp -R src include cli python examples bench "$work"

# refuses FILE LINE MESSAGE
refuses() {
    mkdir -p "$work/${1%/*}"
    echo "$2" >"$work/$1"
    ! sh .ci/includes "$work" >"$work/out" 2>&1 && grep -q "^$1:1: .*$3" "$work/out" || { echo "missed in $1: $2"; exit 1; }
    rm "$work/$1"
}

refuses src/base/new.c '#include "driver/driver.h"' 'comes after src/base'
refuses src/runtime/core/new.h '#include <runtime/memory/buffer.h>' 'comes after src/runtime/core'
refuses src/base/new.c '#include "../driver/driver.h"' 'cannot follow'
refuses src/unlisted/new.c '#include "base/status.h"' 'no place'
refuses cli/new.c '#include "base/status.h"' 'not a public header'
refuses bench/new.c '#include "../src/base/status.h"' 'cannot follow'
refuses python/new.pxd 'cdef extern from "base/status.h":' 'not a public header'

#!/bin/sh
# abi.sh abi BUILD: fails if a program built against the baseline could break. abi.sh abi-baseline BUILD: renews it.
set -eu
baseline=cmake/sennet.abi
[ "$1" = abi ] && described=$2/sennet.abi || described=$baseline
abidw --headers-dir include --drop-private-types --exported-interfaces-only --drop-undefined-syms --no-show-locs \
    --no-corpus-path --no-comp-dir-path --no-elf-needed --no-parameter-names --short-locs --type-id-style hash \
    --out-file "$described" "$2/libsennet.so"
grep -q "<class-decl name='sn_frame_info'" "$described" # Without debugging information, it would see only names.
abidiff --no-added-syms "$baseline" "$described"

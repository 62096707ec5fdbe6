#!/bin/sh
# abi.sh describe HEADERS LIBRARY: prints the library's ABI, which is how a baseline is made.
# abi.sh check HEADERS LIBRARY BASELINE: fails if a program that was built against the baseline could break.
#
# New functions are allowed, and so are new fields at the end of a struct that begins with `struct_size`.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Source files keep their folders below src, since abidiff reads only the first of two files that have one name.
abidw --headers-dir "$2" --drop-private-types --exported-interfaces-only --drop-undefined-syms --no-show-locs \
    --no-corpus-path --no-comp-dir-path --no-elf-needed --no-parameter-names --type-id-style hash --out-file "$work/whole" "$3"
sed -i "/<abi-instr /s|path='.*/src/|path='|" "$work/whole"
grep -q "name='struct_size'" "$work/whole" || { echo "$3 has no debugging information" >&2; exit 1; }
if [ "$1" = describe ]; then
    cat "$work/whole"
    exit
fi

# Cuts each struct that may grow back to its size in the baseline, so that abidiff needs no exceptions. Its own rule for
# appended fields would also hide other changes to the same struct.
awk -F "'" '
    /<class-decl .* size-in-bits=/ { name = $2; size = $4 }
    FNR == NR { if (/<var-decl name=.struct_size. /) released[name] = size; next }
    /<class-decl .* size-in-bits=/ {
        limit = name in released && size > released[name] ? released[name] : 0
        if (limit) sub(/size-in-bits=.[0-9]*./, "size-in-bits=" FS limit FS)
    }
    /<\/class-decl>/ { limit = 0 }
    /<data-member / { is_new = limit && $4 >= limit }
    !is_new
    /<\/data-member>/ { is_new = 0 }
' "$4" "$work/whole" >"$work/cut"
abidiff --no-added-syms "$4" "$work/cut"

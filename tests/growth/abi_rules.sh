#!/bin/sh
# Tests cmake/abi.sh on a small library: it must allow each harmless change, and report each break.
set -eu
abi=$(cd "$(dirname "$0")/../../cmake" && pwd)/abi.sh work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p include src/one src/two
cat >original <<'END'
enum kind { FIRST, SECOND };
struct element { int a, b; };
struct options { unsigned struct_size; int x; int y; enum kind kind; struct element elements[2]; };
struct fixed { int z; };
END
cat >original.c <<'END'
#include "../../include/library.h"
int use(struct options *options, struct fixed *fixed, int count) { return count; }
int other(void) { return 0; }
END
echo 'int namesake(void) { return 0; }' >namesake.c

# build EDIT: builds the library with a sed script applied to its source.
build() {
    sed "$1" original >include/library.h
    sed "$1" original.c >src/one/library.c
    sed "$1" namesake.c >src/two/library.c
    cc -g -shared -fPIC "$PWD"/src/*/library.c -o library.so
}

allows() {
    build "$2"
    sh "$abi" check include library.so baseline >report || { cat report; echo "abi.sh refuses $1"; exit 1; }
}

# abidiff sets the bit of 4 in its status for a change, and lower bits for its own errors.
reports() {
    build "$2"
    sh "$abi" check include library.so baseline >/dev/null && status=0 || status=$?
    [ $((status & 7)) = 4 ] || { echo "abi.sh misses $1"; exit 1; }
}

build ''
sh "$abi" describe include library.so >baseline
append='s/elements\[2\];/& int added;/'

allows "no change" ''
allows "an appended field" "$append"
allows "a new function" 's/^int other.*/& int added(void) { return 1; }/'
allows "an appended constant" 's/SECOND/&, THIRD/'
reports "an inserted field" 's/int y;/int added; &/'
reports "a removed field" 's/int y;//'
reports "a removed last field" 's/struct element elements\[2\];//'
reports "swapped fields, beside an appended one" "$append; s/int x; int y;/int y; int x;/"
reports "a field of another type, beside an appended one" "$append; s/int x;/float x;/"
reports "a longer array at the end" 's/elements\[2\]/elements[3]/'
reports "a new stride of an array at the end" 's/int a, b;/int a, b, c;/'
reports "a field appended to a struct with no struct_size" 's/int z;/& int added;/'
reports "a renumbered constant" 's/FIRST,/& INSERTED,/'
reports "a removed function" '/^int other/d'
reports "a parameter of another type" 's/int count/long count/'
reports "a new parameter" 's/other(void)/other(int added)/'
reports "a change in the second of two files with one name" 's/namesake(void)/namesake(int added)/'
echo "abi.sh allows each harmless change and reports each break"

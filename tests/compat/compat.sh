#!/bin/sh
# compat.sh BUILD COMMIT: builds the release at COMMIT from the repository's history, and runs it with today's build.
set -eu
here=$(cd "$(dirname "$0")" && pwd) build=$(cd "$1" && pwd) commit=$2
cd "$here/../.."
source=$PWD old=$build/compat/$commit

fail() {
    echo "compat: $1" >&2
    exit 1
}

has_commit() {
    git cat-file -e "$commit^{commit}" 2>/dev/null
}

build_release() {
    has_commit || git fetch --quiet origin "$commit" || git fetch --quiet --unshallow origin || true
    has_commit || fail "commit $commit is not in this clone and cannot be fetched; use a clone with the whole history"
    if [ ! -d "$old/source" ]; then
        mkdir -p "$old/unpacked"
        git archive "$commit" | tar -x -C "$old/unpacked"
        mv "$old/unpacked" "$old/source"
    fi
    # Debug builds are quicker to make.
    cmake -S "$old/source" -B "$old/build" -DCMAKE_BUILD_TYPE=Debug -DCMAKE_SKIP_RPATH=ON >/dev/null
    cmake --build "$old/build" --parallel "$(nproc)" --target sennet_tool $examples >/dev/null
    sh python/develop.sh "$build/python" install || fail "today's Python package did not build"
    python=$(sh python/develop.sh "$build/python" -c 'import sys; print(sys.executable)')
    PYTHON=$python SKBUILD_CMAKE_BUILD_TYPE=Debug sh "$old/source/python/develop.sh" "$old/python" install ||
        fail "the release's Python package did not build"
}

# The examples have no run path, so LD_LIBRARY_PATH picks their library.
run_examples_on() {
    for example in $examples; do
        program=$old/build/examples/$example
        LD_LIBRARY_PATH=$1 ldd "$program" | grep -Fq "$1/libsennet.so.0" || fail "$example does not load $1's library"
        LD_LIBRARY_PATH=$1 timeout 120 sh "$source/tests/examples/example.sh" "$program" >out && continue
        [ $? = 77 ] && [ "$example" = saxpy ] || fail "the release's $example fails on $1's library: $(cat out)"
    done
    echo "The release's examples run on $1/libsennet.so.0"
}

# Old programs have the values of enumerators built in. `make abi` sees only those that a signature leads to.
compare_constants() {
    echo '#include <sennet/sennet.h>' | cc -E -P -I"$old/source/include" - | grep -o '\bSN_[A-Z0-9_]*' | sort -u >names
    {
        printf '#include <sennet/sennet.h>\n#include <stdio.h>\nint main(void) {\n'
        sed 's/.*/printf("& %lld\\n", (long long)&);/' names
        echo '}'
    } >constants.c
    cc -I"$old/source/include" constants.c -o constants && ./constants >released
    cc -I"$source/include" constants.c -o constants && ./constants >today
    grep -q SN_TIMEOUT released && diff released today || fail "a released constant has changed"
    echo "The release's $(wc -l <released) constants have the same values"
}

examples="demo share_buffer share_pool growable saxpy overlap jacobi"
build_release
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export SENNET_DRIVER="${SENNET_DRIVER:-auto}" SENNET_DIR="$work"

run_examples_on "$build"
run_examples_on "$build/tests/grown"
compare_constants
RELEASE=$old TODAY=$build sh "$source/python/develop.sh" "$build/python" -m pytest -q "$here/test_exchanges.py"

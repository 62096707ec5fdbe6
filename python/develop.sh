#!/bin/sh
# develop.sh FOLDER install: builds the package from this tree into FOLDER, for the tests and the benchmark.
# develop.sh FOLDER ARGUMENT...: runs Python with it. $PYTHON picks the interpreter. Where there is none, it exits 77.
# If $WHEEL names a wheel, from the top of this tree, that one is installed and nothing is built.
set -eu
source=$(cd "$(dirname "$0")/.." && pwd) folder=$1 python=${PYTHON:-python3}
shift

can() {
    "$python" -c "$1" 2>/dev/null
}

skip() {
    echo "skipped: $1"
    exit 77
}

can 'import sys; assert sys.version_info >= (3, 10)' || skip "there is no $python of 3.10 or later"
can 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' || skip "$python has no headers"

suffices='import Cython, build, ml_dtypes, numpy, pip, pytest, pytest_timeout, scikit_build_core
assert [int(n) for n in Cython.__version__.split(".")[:2]] >= [3, 1]
assert [int(n) for n in scikit_build_core.__version__.split(".")[:2]] >= [0, 11]
assert hasattr(numpy.ndarray, "to_device") and numpy.__version__[:4] != "2.0."'
if ! can "$suffices"; then
    can 'import ensurepip' || skip "$python lacks the packages, and cannot make a virtual environment"
    if [ "$1" = install ]; then
        "$python" -m venv "$folder/venv"
        # It sees the interpreter's own packages too, such as PyTorch, even if that is in an environment itself.
        "$python" -c 'import sys; print(*sys.path[1:], sep="\n")' >"$(echo "$folder"/venv/lib/*/site-packages)/outer.pth"
        "$folder/venv/bin/pip" install --quiet 'cython>=3.1' build ml_dtypes 'numpy>=2.1' \
            pytest pytest-timeout 'scikit-build-core>=0.11'
    fi
    python=$folder/venv/bin/python
fi

if [ "$1" = install ]; then
    rm -rf "$folder/wheel" "$folder/site"
    mkdir -p "$folder/wheel"
    if [ -n "${WHEEL:-}" ]; then
        (cd "$source" && cp "$WHEEL" "$folder/wheel")
    else
        "$python" -m build --wheel --no-isolation --skip-dependency-check -Cbuild-dir="$folder/cmake" \
            --outdir "$folder/wheel" "$source" >"$folder/log" 2>&1 || { cat "$folder/log"; exit 1; }
    fi
    exec "$python" -m pip install --quiet --no-index --target "$folder/site" "$folder"/wheel/*.whl
fi
PATH=$folder/site/bin:$PATH PYTHONPATH=$folder/site${PYTHONPATH:+:$PYTHONPATH} exec "$python" "$@"

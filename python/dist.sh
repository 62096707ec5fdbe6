#!/bin/sh
# Puts an sdist of the files that git tracks into dist/, and a manylinux_2_28 wheel that is built from that sdist.
# $PYTHON picks the interpreter that the wheel is for.
set -eu
cd "$(dirname "$0")/.."
arch=$(uname -m) work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset CFLAGS LDFLAGS # They could tie the wheel to this machine.

# Where glibc is newer than 2.28, build-sysroot/cc is a compiler that builds against that version instead.
if [ "$(getconf GNU_LIBC_VERSION | cut -d . -f 2)" -gt 28 ]; then
    sysroot=$PWD/build-sysroot/$arch-conda-linux-gnu/sysroot
    [ -d "$sysroot" ] || micromamba create -q -y -p "$PWD/build-sysroot" -c conda-forge "sysroot_linux-${arch#x86_}=2.28"
    # Debian's gcc prefers its own start files and libraries to a sysroot's, unless -B and -L name the sysroot's.
    cat >build-sysroot/cc <<END
#!/bin/sh
exec ${CC:-cc} "--sysroot=$sysroot" "-B$sysroot/usr/lib64" "-L$sysroot/usr/lib64" "-L$sysroot/lib64" "\$@"
END
    chmod +x build-sysroot/cc
    export CC="$PWD/build-sysroot/cc" CFLAGS="-idirafter /usr/include" # Debian keeps Python's pyconfig.h there.
fi

git ls-files -z >"$work/tracked"
mkdir "$work/source"
xargs -0 cp --parents -t "$work/source" <"$work/tracked"

"${PYTHON:-python3}" -m venv "$work/tools"
PATH=$work/tools/bin:$PATH
pip install --quiet --no-compile build auditwheel patchelf twine
python -m build --outdir "$work/built" "$work/source"
twine check --strict "$work"/built/*
auditwheel repair --plat "manylinux_2_28_$arch" --only-plat --wheel-dir dist "$work"/built/*.whl
cp "$work"/built/*.tar.gz dist

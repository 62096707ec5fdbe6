#!/bin/sh
# installed.sh CHECK BUILD CC: installs the build, moves the installed tree, and uses it as a user would.
set -eu
here=$(dirname "$0") cc=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cmake --install "$2" --prefix "$work/first" >/dev/null
mv "$work/first" "$work/prefix"
cd "$work"
library=$(find "$work/prefix" -name libsennet.so)
strict="-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror -Iprefix/include"
export SENNET_DRIVER="${SENNET_DRIVER:-auto}" LD_LIBRARY_PATH="$(dirname "$library")${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"

need() {
    command -v "$1" >/dev/null || { echo "skipped: there is no $1"; exit 77; }
}

build_with() {
    cat >CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.18)
project(user C)
$1
foreach(kind sennet static)
    add_executable(user_\${kind} "$here/user.c")
    target_link_libraries(user_\${kind} sennet::\${kind})
endforeach()
END
    shift
    CC=$cc cmake -S . -B build "$@" >/dev/null
    cmake --build build --parallel 4 >/dev/null
}

case $1 in
c_headers)
    for header in prefix/include/sennet/*.h; do
        printf '#include "%s"\nextern int something;\n' "$header" | $cc -std=c11 $strict -Wpadded -fsyntax-only -xc -
    done ;;
cxx_headers)
    need c++
    c++ -std=c++17 $strict -xc++ "$here/user.c" -xnone "$library" -o user
    ./user
    c++ -std=c++17 $strict -xc++ -fsyntax-only "$here/../kernels.cu"
    # Each header must compile alone. sennet.hpp only includes the others, and thrust.hpp needs nvcc.
    c++ -std=c++17 $strict -xc++ -fsyntax-only $(ls prefix/include/sennet/*.hpp | grep -v -e /sennet.hpp -e /thrust.hpp) ;;
cmake_package)
    build_with "find_package(sennet REQUIRED)" -DCMAKE_PREFIX_PATH="$work/prefix"
    prefix/bin/sennet --version
    build/user_sennet
    rm "$library"*
    build/user_static ;;
fetch_content)
    rm -r prefix
    build_with "include(FetchContent)
        FetchContent_Declare(sennet SOURCE_DIR \"$here/../..\")
        FetchContent_MakeAvailable(sennet)"
    build/user_sennet
    build/user_static ;;
add_kernels)
    command -v nvcc >/dev/null || PATH=$PATH:/usr/local/cuda/bin
    need nvcc
    need g++
    mv prefix "the prefix"
    cp -r "$here/kernels" "my project"
    cp "$2/manual/runtime.1.cmake" "my project/CMakeLists.txt"
    echo 'target_include_directories(app PRIVATE "my headers")' >>"my project/CMakeLists.txt"
    mkdir "my project/my headers"
    echo '#define BIAS 1' >"my project/my headers/bias.h"
    configure() {
        CC=$cc cmake -S "my project" -DCMAKE_PREFIX_PATH="$work/the prefix" "$@"
    }
    configure -B "my build" >/dev/null
    cmake --build "my build" >/dev/null
    test "$("my build/app")" = "3 5 7 9"
    cmake --build "my build" >log
    if grep Embedding log; then exit 1; fi
    echo '#define BIAS 2' >"my project/my headers/bias.h"
    cmake --build "my build" >/dev/null
    test "$("my build/app")" = "4 6 8 10"
    if configure -B "my build" -DSENNET_NVCC=/no/such/nvcc >log 2>&1; then exit 1; fi
    grep -q 'sennet_add_kernels needs nvcc' log ;;
pkg_config)
    need pkg-config
    $cc "$here/user.c" $(PKG_CONFIG_PATH=$(dirname "$library")/pkgconfig pkg-config --cflags --libs sennet) -o user
    ./user ;;
getting_started)
    need pkg-config
    export PATH="$work/prefix/bin:$PATH" PKG_CONFIG_PATH="$(dirname "$library")/pkgconfig" SENNET_DIR="$work"
    cp "$2/manual/getting-started.1.cuda" kernels.cu
    cp "$2/manual/getting-started.2.c" check.h
    cp "$2/manual/getting-started.3.c" first.c
    cp "$2/manual/getting-started.6.c" reader.c
    cp "$2/manual/getting-started.7.cmake" CMakeLists.txt
    test "$(sh -e "$2/manual/getting-started.4.sh")" = "2 4 6 8"
    test "$(sh -e "$2/manual/getting-started.8.sh" | tail -n 2 | tr '\n' ,)" = "1 one,2 two,"
    if ! command -v nvcc >/dev/null || ! command -v g++ >/dev/null; then
        echo "skipped ptx: there is no nvcc with g++"
    else
        test "$(sh -e "$2/manual/getting-started.5.sh")" = "2 4 6 8"
    fi ;;
ffmpeg)
    need ffmpeg
    ffmpeg -loglevel error -f lavfi -i testsrc=size=64x36:rate=30 -frames:v 3 in.mp4
    PATH="$work/prefix/bin:$PATH" SENNET_DIR="$work" sh -e "$2/manual/tool.1.sh" </dev/null
    test "$(ffmpeg -loglevel error -i out.mp4 -f rawvideo -pix_fmt gray - | wc -c)" = $((3 * 1920 * 1080)) ;;
exports)
    nm -D --defined-only "$library" >names
    nm -g --defined-only "${library%.so}.a" >>names
    readelf -d "$library" | grep NEEDED >needed
    grep -q ' sn_launch@@SENNET_0' names
    if grep -Ev ' sn_| SENNET_0$|^$|:$' names || grep -Ev '\[(libc|libdl|libpthread|ld-linux.*)\.so' needed; then
        exit 1
    fi ;;
*)
    exit 2 ;;
esac

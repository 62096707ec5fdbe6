"""Where the package keeps the C library, its headers and the tool."""

import os

_PACKAGE = os.path.dirname(os.path.abspath(__file__))
TOOL = os.path.join(_PACKAGE, "bin", "sennet")
KERNELS = os.path.join(_PACKAGE, "kernels.ptx")


def get_include() -> str:
    """Gives the folder to pass to a C compiler's -I, so that it finds <sennet/sennet.h>."""
    return os.path.join(_PACKAGE, "include")


def get_library() -> str:
    """Gives the path of libsennet.so.0. A C extension that links to it shares its handles and names with Python."""
    return os.path.join(_PACKAGE, "lib", "libsennet.so.0")


def get_cmake_dir() -> str:
    """Gives the value for CMake's sennet_DIR, with which find_package(sennet) finds this package's library."""
    return os.path.join(_PACKAGE, "lib", "cmake", "sennet")

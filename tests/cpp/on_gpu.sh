#!/bin/sh
# on_gpu.sh TOOL PROGRAM: runs a program that has linked-in kernels, unless the driver is the software device's.
export SENNET_DRIVER="${SENNET_DRIVER:-auto}"
if "$1" info | grep -q '^driver: soft'; then
    echo "skipped: it needs a GPU"
    exit 77
fi
exec "$2"

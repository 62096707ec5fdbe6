#!/bin/sh
# example.sh PROGRAM: runs an example. It skips if the example compiles a kernel, and NVRTC is missing.
output=$("$1" 2>&1) && status=0 || status=$?
echo "$output"
case $output in *"cannot load NVRTC"*)
    echo "skipped: there is no NVRTC"
    exit 77 ;;
esac
exit $status

#!/bin/sh
# example.sh PROGRAM: runs an example. It skips if the example compiles a kernel that the device cannot run.
output=$("$1" 2>&1) && status=0 || status=$?
echo "$output"
case $output in *"this device runs no GPU code"*)
    echo "skipped: only a GPU runs compiled source"
    exit 77 ;;
esac
exit $status

#include "bench.h"

struct raw raw;

void raw_failed(const char *call, int result) {
    fprintf(stderr, "%s failed with %d\n", call, result);
    exit(1);
}

static sn_driver_function look_up(const char *name) {
    sn_driver_function function;
    check(sn_driver_lookup(name, 12000, &function));
    return function;
}

void raw_load(void) {
#define LOAD(call) raw.call = (__typeof__(raw.call))look_up(#call)
    LOAD(cuLaunchKernel);
    LOAD(cuStreamWriteValue64), LOAD(cuMemHostRegister), LOAD(cuMemHostGetDevicePointer);
    LOAD(cuMemAddressReserve), LOAD(cuMemAddressFree), LOAD(cuMemCreate), LOAD(cuMemRelease);
    LOAD(cuMemMap), LOAD(cuMemUnmap), LOAD(cuMemSetAccess);
    check(sn_device_make_current(device));
}

void *raw_kernel(sn_kernel kernel) {
    void *function;
    check(sn_kernel_native(kernel, &function));
    return function;
}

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
    LOAD(cuLibraryLoadData), LOAD(cuLibraryGetKernel), LOAD(cuKernelGetFunction), LOAD(cuLaunchKernel);
    LOAD(cuStreamWriteValue64), LOAD(cuMemHostRegister), LOAD(cuMemHostGetDevicePointer);
    LOAD(cuMemAddressReserve), LOAD(cuMemAddressFree), LOAD(cuMemCreate), LOAD(cuMemRelease);
    LOAD(cuMemMap), LOAD(cuMemUnmap), LOAD(cuMemSetAccess);
    check(sn_device_make_current(device));
}

void *raw_kernel(const char *name) {
    static _Alignas(16) char image[MiB];
    static void *library;
    if (!library) {
        FILE *file = fopen(kernels_path(), "rb");
        if (!file || fread(image, 1, sizeof image - 1, file) == 0)
            raw_failed("reading the kernels", -1);
        fclose(file);
        RAW(cuLibraryLoadData, &library, image, NULL, NULL, 0, NULL, NULL, 0);
    }
    void *kernel, *function;
    RAW(cuLibraryGetKernel, &kernel, library, name);
    RAW(cuKernelGetFunction, &function, kernel);
    return function;
}

/* A driver API program that has never heard of sennet. It reads pattern 1 through a virtual memory descriptor, and
 * gives back one of its own with pattern 2. */
#include <cuda.h>

#include "foreign.h"

static CUdeviceptr map(CUmemGenericAllocationHandle handle, size_t size) {
    CUdeviceptr address;
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    MUST(cuMemAddressReserve(&address, size, 0, 0, 0) || cuMemMap(address, size, 0, handle, 0));
    MUST(cuMemSetAccess(address, size, &access, 1));
    return address;
}

int main(void) {
    CUcontext context;
    CUmemGenericAllocationHandle handle;
    uint32_t words[WORDS];
    uint64_t size;
    MUST(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    int fd = RECEIVE(size);
    MUST(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)fd, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    MUST(cuMemcpyDtoH(words, map(handle, size), BYTES) || memcmp(words, pattern(1), BYTES) != 0);

    CUmemAllocationProp properties = {
        CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    MUST(cuMemCreate(&handle, size, &properties, 0));
    MUST(cuMemcpyHtoD(map(handle, size), pattern(2), BYTES) || cuCtxSynchronize());
    MUST(cuMemExportToShareableHandle(&fd, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    SEND(size, fd);
    return 0;
}

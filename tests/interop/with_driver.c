/* A driver API program and sennet, each working on the other's buffers, streams and events. */
#include <cuda.h>
#include <sennet/sennet.h>

#include "foreign.h"

int main(int count, char **arguments) {
    CUcontext context;
    CUmodule module;
    CUfunction function = NULL;
    CUdeviceptr own_memory;
    CUstream own_stream = NULL;
    CUevent own_event = NULL;
    MUST(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    MUST(cuModuleLoad(&module, arguments[1]) || cuModuleGetFunction(&function, module, "write_pattern"));
    MUST(cuMemAlloc(&own_memory, BYTES) || cuStreamCreate(&own_stream, 0) || cuEventCreate(&own_event, 0));

    sn_device device;
    SN_SCOPED sn_stream stream = {0}, borrowed_stream = {0};
    SN_SCOPED sn_event event = {0}, borrowed_event = {0};
    SN_SCOPED sn_buffer buffer = {0}, wrapped = {0};
    void *address, *native_stream, *native_event = NULL;
    MUST(sn_device_current(&device) || sn_stream_create(device, NULL, &stream) ||
         sn_event_create(device, NULL, &event));
    MUST(sn_buffer_create(device, SN_MEMORY_DEVICE, BYTES, &buffer) || sn_buffer_address(buffer, stream, &address));
    MUST(sn_stream_native(stream, &native_stream) || sn_event_native(event, &native_event));
    MUST(cuLaunchKernel(function, 1, 1, 1, WORDS, 1, 1, 0, native_stream,
                        (void *[]){&address, &(size_t){WORDS}, &(int){1}}, NULL));
    MUST(cuEventRecord(native_event, native_stream));

    MUST(sn_buffer_wrap(device, (void *)(uintptr_t)own_memory, BYTES, NULL, &wrapped));
    MUST(sn_stream_borrow(device, own_stream, &borrowed_stream) || sn_event_borrow(device, own_event, &borrowed_event));
    MUST(sn_stream_wait_event(borrowed_stream, event) || sn_buffer_copy(wrapped, buffer, borrowed_stream));
    MUST(sn_event_record(borrowed_event, borrowed_stream));
    uint32_t words[WORDS];
    MUST(cuEventSynchronize(own_event) || cuMemcpyDtoH(words, own_memory, BYTES));
    MUST(memcmp(words, pattern(1), BYTES));
    MUST(sn_release(borrowed_stream) || sn_release(borrowed_event) || sn_release(wrapped));
    MUST(cuStreamDestroy(own_stream) || cuEventDestroy(own_event) || cuMemFree(own_memory));
    return 0;
}

/* A libcudart program and sennet, each working on the other's buffers, streams and events. */
#include <sennet/sennet.h>

#include "foreign.h"

__global__ void slowly_write(uint32_t *words, unsigned seed) {
    for (int i = 0; i < 50; i++)
        __nanosleep(1000000);
    words[threadIdx.x] = PATTERN(seed, threadIdx.x);
}

int main(int, char **arguments) {
    uint32_t words[WORDS];
    void *own_memory, *address, *native_stream, *native_event;
    cudaStream_t own_stream;
    cudaEvent_t own_event;
    MUST(cudaMalloc(&own_memory, BYTES));
    MUST(cudaStreamCreate(&own_stream));
    MUST(cudaEventCreate(&own_event));

    sn_device device;
    SN_SCOPED sn_stream stream = {}, borrowed_stream = {};
    SN_SCOPED sn_event event = {}, borrowed_event = {};
    SN_SCOPED sn_buffer wrapped = {};
    MUST(sn_device_current(&device));
    MUST(sn_stream_create(device, nullptr, &stream));
    MUST(sn_event_create(device, nullptr, &event));
    MUST(sn_stream_native(stream, &native_stream));
    MUST(sn_event_native(event, &native_event));
    for (int kind = SN_MEMORY_DEVICE; kind <= SN_MEMORY_MANAGED; kind++) {
        SN_SCOPED sn_buffer buffer = {};
        MUST(sn_buffer_create(device, (sn_memory)kind, BYTES, &buffer));
        MUST(sn_buffer_address(buffer, stream, &address));
        slowly_write<<<1, WORDS, 0, (cudaStream_t)native_stream>>>((uint32_t *)address, kind);
        MUST(cudaEventRecord((cudaEvent_t)native_event, (cudaStream_t)native_stream));
        MUST(kind % 2 ? sn_event_synchronize(event, 10000) : sn_buffer_synchronize(buffer, 10000));
        MUST(cudaMemcpy(words, address, BYTES, cudaMemcpyDefault));
        MUST(memcmp(words, pattern(kind), BYTES));
    }

    MUST(sn_buffer_wrap(device, own_memory, BYTES, nullptr, &wrapped));
    MUST(sn_stream_borrow(device, own_stream, &borrowed_stream));
    MUST(sn_event_borrow(device, own_event, &borrowed_event));
    slowly_write<<<1, WORDS, 0, own_stream>>>((uint32_t *)own_memory, 7);
    MUST(sn_event_record(borrowed_event, borrowed_stream));
    MUST(sn_stream_wait_event(stream, borrowed_event));
    MUST(sn_buffer_download(words, wrapped, BYTES, stream));
    MUST(memcmp(words, pattern(7), BYTES));

    SN_SCOPED sn_library library = {};
    SN_SCOPED sn_kernel kernel = {};
    sn_launch_config config = {sizeof config, {1}, {WORDS}};
    MUST(sn_library_load_file(device, arguments[1], &library));
    MUST(sn_library_kernel(library, "write_pattern", &kernel));
    MUST(sn_launch(kernel, &config, borrowed_stream, SN_ARGS(wrapped, size_t{WORDS}, 8u)));
    MUST(cudaMemcpyAsync(words, own_memory, BYTES, cudaMemcpyDefault, own_stream));
    MUST(cudaStreamSynchronize(own_stream));
    MUST(memcmp(words, pattern(8), BYTES));
    MUST(sn_release(borrowed_stream) || sn_release(borrowed_event) || sn_release(wrapped));
    MUST(cudaStreamDestroy(own_stream) || cudaEventDestroy(own_event) || cudaFree(own_memory));
}

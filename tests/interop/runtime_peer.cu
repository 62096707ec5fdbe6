/* A libcudart program that has never heard of sennet. It reads pattern 1 from each thing that it is given, and gives
 * back one of its own with pattern 2. */
#include "foreign.h"

__global__ void slowly_write(uint32_t *words) {
    for (int i = 0; i < 200; i++)
        __nanosleep(1000000);
    words[threadIdx.x] = PATTERN(2, threadIdx.x);
}

static void expect_pattern(const char *base, const raw_memory &memory, cudaStream_t stream) {
    uint32_t words[WORDS];
    MUST(cudaMemcpyAsync(words, base + memory.offset, memory.size, cudaMemcpyDefault, stream));
    MUST(cudaStreamSynchronize(stream));
    MUST(memcmp(words, pattern(1), BYTES));
}

int main() {
    cudaStream_t stream;
    cudaEvent_t event;
    cudaIpcEventHandle_t event_handle;
    raw_memory memory;
    char *base;
    uint64_t go = 0;
    MUST(cudaStreamCreate(&stream));

    RECEIVE(memory);
    RECEIVE(event_handle);
    MUST(cudaIpcOpenMemHandle((void **)&base, *(cudaIpcMemHandle_t *)memory.handle, cudaIpcMemLazyEnablePeerAccess));
    MUST(cudaIpcOpenEventHandle(&event, event_handle));
    MUST(cudaEventQuery(event) != cudaErrorNotReady);
    MUST(cudaStreamWaitEvent(stream, event));
    SEND(go, -1);
    expect_pattern(base, memory, stream);
    MUST(cudaIpcCloseMemHandle(base) || cudaEventDestroy(event));

    MUST(cudaMalloc(&base, memory.offset + BYTES));
    MUST(cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming));
    MUST(cudaIpcGetMemHandle((cudaIpcMemHandle_t *)memory.handle, base) || cudaIpcGetEventHandle(&event_handle, event));
    slowly_write<<<1, WORDS, 0, stream>>>((uint32_t *)(base + memory.offset));
    MUST(cudaEventRecord(event, stream));
    SEND(memory, -1);
    SEND(event_handle, -1);

    cudaMemPool_t pool;
    int fd = RECEIVE(memory);
    MUST(cudaMemPoolImportFromShareableHandle(&pool, (void *)(intptr_t)fd, cudaMemHandleTypePosixFileDescriptor, 0));
    MUST(cudaMemPoolImportPointer((void **)&base, pool, (cudaMemPoolPtrExportData *)memory.handle));
    expect_pattern(base, memory, stream);
    MUST(cudaFree(base) || cudaMemPoolDestroy(pool));

    cudaMemPoolProps properties = {
        cudaMemAllocationTypePinned, cudaMemHandleTypePosixFileDescriptor, {cudaMemLocationTypeDevice, 0}};
    MUST(cudaMemPoolCreate(&pool, &properties));
    MUST(cudaMemPoolExportToShareableHandle(&fd, pool, cudaMemHandleTypePosixFileDescriptor, 0));
    MUST(cudaMallocFromPoolAsync(&base, memory.offset + BYTES, pool, stream));
    slowly_write<<<1, WORDS, 0, stream>>>((uint32_t *)(base + memory.offset));
    MUST(cudaStreamSynchronize(stream) || cudaMemPoolExportPointer((cudaMemPoolPtrExportData *)memory.handle, base));
    SEND(memory, fd);
    RECEIVE(go);
}

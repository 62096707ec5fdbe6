#include <sennet/linked.h>
#include <stdio.h>
#include <stdlib.h>

#include "cudart.h"
#include "kernels.cu"

static void check(cudaError_t error) {
    if (error != cudaSuccess) {
        fprintf(stderr, "the CUDA runtime failed: %s\n", cudaGetErrorString(error));
        exit(1);
    }
}

static void launch(void *stream, void *total, void *scratch, unsigned count) {
    for (unsigned i = 0; i < count; i++) {
        void *arguments[] = {&total, &scratch, &i};
        check(cudaLaunchKernel((const void *)tally, 1, 1, arguments, 0, (cudaStream_t)stream));
    }
}

static void record(void *stream, void *event, unsigned count) {
    for (unsigned i = 0; i < count; i++)
        check(cudaEventRecord((cudaEvent_t)event, (cudaStream_t)stream));
}

static void allocate(void *stream, void *total, size_t size, unsigned count) {
    static cudaMemPool_t pool;
    if (!pool) {
        uint64_t keep = UINT64_MAX;
        check(cudaDeviceGetDefaultMemPool(&pool, 0));
        check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep));
    }
    for (unsigned i = 0; i < count; i++) {
        void *scratch, *arguments[] = {&total, &scratch, &i};
        check(cudaMallocAsync(&scratch, size, (cudaStream_t)stream));
        check(cudaLaunchKernel((const void *)tally, 1, 1, arguments, 0, (cudaStream_t)stream));
        check(cudaFreeAsync(scratch, (cudaStream_t)stream));
    }
}

static void upload(void *to, const void *from, size_t size) {
    check(cudaMemcpy(to, from, size, cudaMemcpyHostToDevice));
}

static void download(void *to, const void *from, size_t size) {
    check(cudaMemcpy(to, from, size, cudaMemcpyDeviceToHost));
}

static void synchronize(void) {
    check(cudaDeviceSynchronize());
}

static void grow(void **memory, size_t *capacity, size_t size) {
    if (size > 0 && size <= *capacity)
        return;
    size_t doubled = size == 0 ? 0 : *capacity ? 2 * *capacity : size;
    void *larger = NULL;
    if (doubled)
        check(cudaMalloc(&larger, doubled));
    if (doubled && *memory)
        check(cudaMemcpy(larger, *memory, *capacity, cudaMemcpyDeviceToDevice));
    check(cudaFree(*memory));
    *memory = larger;
    *capacity = doubled;
}

static void launch_by_chevrons(void *stream, void *total, void *scratch, unsigned count) {
    for (unsigned i = 0; i < count; i++)
        tally<<<1, 1, 0, (cudaStream_t)stream>>>((unsigned *)total, (unsigned *)scratch, i);
    check(cudaGetLastError());
}

static sn_status launch_linked(sn_device device, sn_stream stream, sn_buffer total, sn_buffer scratch, unsigned count) {
    static const sn_launch_config one_thread = {sizeof one_thread, {1}, {1}};
    sn_status status = SN_OK;
    for (unsigned i = 0; i < count && status == SN_OK; i++) {
        sn_kernel kernel;
        status = sn_kernel_of(device, tally, &kernel);
        status = status ? status : sn_launch(kernel, &one_thread, stream, SN_ARGS(total, scratch, i));
    }
    return status;
}

static void pipeline(void *stream, void *in, void *scratch, void *out, unsigned count) {
    for (unsigned i = 0; i < count; i++) {
        void *arguments[] = {i == count - 1 ? &out : &scratch, i == 0 ? &in : &scratch};
        check(cudaLaunchKernel((const void *)increment, 1, 32, arguments, 0, (cudaStream_t)stream));
    }
}

extern "C" const struct cudart cudart_jobs = {launch,      record, allocate,           upload,        download,
                                              synchronize, grow,   launch_by_chevrons, launch_linked, pipeline};

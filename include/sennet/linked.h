/** @file
 * Kernels that nvcc links into the program. Launch them like any other, with checked arguments and tracked buffers.
 *
 *     template <typename T> __global__ void scale(T *values, T factor);
 *
 *     sn_kernel kernel;
 *     status = sn_kernel_of(device, scale<float>, &kernel);
 *     status = sn_launch(kernel, &config, stream, SN_ARGS(buffer, 2.0f));
 *
 * This header is for nvcc, or for C++11 after <cuda_runtime.h>. To any other compiler it adds nothing. */
#ifndef SENNET_LINKED_H
#define SENNET_LINKED_H

#include <sennet/launch.h>
#include <sennet/library.h>

#if defined(__cplusplus) && (defined(__CUDACC__) || defined(__CUDA_RUNTIME_API_H__))
#include <atomic>
#include <new>

/** @cond */
struct sn_linked_entry_ {
    const void *symbol;
    sn_device device;
    sn_kernel kernel;
    sn_linked_entry_ *next;
};

static inline const char *sn_linked_find_(const void *symbol, void **function) {
    cudaFunction_t found = nullptr;
    cudaError_t error = cudaGetFuncBySymbol(&found, symbol);
    *function = found;
    if (error == cudaSuccess)
        return nullptr;
    cudaGetLastError(); /* sennet reports it, so the program's next check of the runtime should not. */
    return cudaGetErrorString(error);
}

/* Each source file has a table of its own, which therefore goes when a plug-in is unloaded. Entries are only ever
 * added, so reading needs no lock. Two threads that race each add one, and both work. */
static inline sn_status sn_linked_look_up_(sn_device device, const void *symbol, sn_kernel *out) {
    static std::atomic<sn_linked_entry_ *> table[61];
    std::atomic<sn_linked_entry_ *> &list = table[reinterpret_cast<uintptr_t>(symbol) % 61];
    for (const sn_linked_entry_ *entry = list.load(std::memory_order_acquire); entry && out; entry = entry->next)
        if (entry->symbol == symbol && entry->device.id == device.id) {
            *out = entry->kernel;
            return SN_OK;
        }
    sn_status status = sn_kernel_borrow_symbol(device, symbol, sn_linked_find_, out);
    if (status != SN_OK)
        return status;
    sn_linked_entry_ *entry = new (std::nothrow) sn_linked_entry_{symbol, device, *out, list.load()};
    while (entry && !list.compare_exchange_weak(entry->next, entry)) {
    }
    return SN_OK;
}
/** @endcond */

/** Gives the kernel of a `__global__` function on a device, whichever device is current.
 *
 * The first call for a function and a device loads the kernel, and can wait until the device is idle. Later calls only
 * read a table, so call it at each launch if you like. The handle lasts as long as the process, and releasing it does
 * nothing. The software device cannot run such kernels, and gives SN_UNSUPPORTED. */
template <typename... Parameters>
__attribute__((warn_unused_result)) static inline sn_status
sn_kernel_of(sn_device device, void (*function)(Parameters...), sn_kernel *out) {
    return sn_linked_look_up_(device, reinterpret_cast<const void *>(function), out);
}

#endif
#endif

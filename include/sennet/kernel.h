/** @file
 * Kernels that a C compiler can also build, for the software device. That needs no nvcc, and runs faster there than
 * PTX. Include this header in the file with the kernels, not in host code.
 *
 *     SN_KERNEL(scale, (float *, out), (const float *, in), (float, factor), (unsigned, count)) {
 *         for (size_t i = sn_thread_index(); i < count; i += sn_thread_count())
 *             out[i] = factor * in[i];
 *     }
 *
 * Build the file either way:
 *
 *     nvcc -ptx kernels.cu                                      # for both devices
 *     cc -x c -O2 -shared -fPIC kernels.cu -o kernels.so -lm    # for the software device
 *
 * threadIdx, blockIdx, blockDim and gridDim work in both builds. A host build runs the threads of a launch one after
 * another, so it has no barriers and no shared memory, and a stray pointer crashes the process. PTX has none of
 * those limits. */
#ifndef SENNET_KERNEL_H
#define SENNET_KERNEL_H

#include <sennet/macros.h>
#include <stddef.h>
#include <stdint.h>

/** @cond */
#define SN_SEPARATOR_first
#define SN_SEPARATOR_later ,
#define SN_DECLARE_(at, parameter) SN_SEPARATOR_##at SN_DECLARE_PAIR_ parameter
#define SN_DECLARE_PAIR_(type, name) type name
/** @endcond */

#ifdef __CUDACC__

/** Begins a kernel. Each of its 1 to 24 parameters is a pair: (type, name). */
#define SN_KERNEL(name, ...) extern "C" __global__ void name(SN_EACH_(SN_DECLARE_, __VA_ARGS__))
/** Marks a helper function that kernels call. */
#define SN_DEVICE_FUNCTION static __device__ inline

/** Adds `amount` to a counter atomically, and returns the value that the counter had before. */
SN_DEVICE_FUNCTION unsigned sn_atomic_add(unsigned *counter, unsigned amount) {
    return atomicAdd(counter, amount);
}

/** Faults the device. Return straight after calling it, because on the software device the thread keeps running. */
SN_DEVICE_FUNCTION void sn_trap(void) {
    __trap();
}

#else

/** @cond */
/* What a host build exports for each kernel, under the name sn_kernel_v1_NAME. */
typedef struct sn_host_dim {
    unsigned x, y, z;
} sn_host_dim;
typedef struct sn_host_kernel {
    /* Runs a whole launch, and returns nonzero if it trapped. */
    int (*run)(sn_host_dim grid, sn_host_dim block, void *const *arguments);
    const size_t *sizes; /* the size of each parameter, and then 0 */
} sn_host_kernel;

static __thread __attribute__((unused)) sn_host_dim threadIdx, blockIdx, blockDim, gridDim;
static __thread __attribute__((unused)) int sn_trapped_;

#ifdef __cplusplus
#define SN_HOST_EXPORT_ extern "C" __attribute__((visibility("default")))
#else
#define SN_HOST_EXPORT_ __attribute__((visibility("default")))
#endif
#define SN_SIZE_(at, parameter) SN_SIZE_PAIR_ parameter,
#define SN_SIZE_PAIR_(type, name) sizeof(type)
#define SN_LOAD_(at, parameter) SN_LOAD_PAIR_ parameter
#define SN_LOAD_PAIR_(type, name) type name = *(type *)*sn_next_++;
#define SN_PASS_(at, parameter) SN_SEPARATOR_##at SN_PASS_PAIR_ parameter
#define SN_PASS_PAIR_(type, name) name
// clang-format off
#define SN_SWEEP_(index, extent)                       \
    for (index.z = 0; index.z < extent.z; index.z++)   \
    for (index.y = 0; index.y < extent.y; index.y++)   \
    for (index.x = 0; index.x < extent.x; index.x++)

#define SN_KERNEL(name, ...)                                                                      \
    static inline void sn_body_##name(SN_EACH_(SN_DECLARE_, __VA_ARGS__));                        \
    static int sn_run_##name(sn_host_dim sn_grid_, sn_host_dim sn_block_, void *const *sn_next_) { \
        SN_EACH_(SN_LOAD_, __VA_ARGS__)                                                           \
        gridDim = sn_grid_;                                                                       \
        blockDim = sn_block_;                                                                     \
        sn_trapped_ = 0;                                                                          \
        SN_SWEEP_(blockIdx, sn_grid_) SN_SWEEP_(threadIdx, sn_block_)                             \
            sn_body_##name(SN_EACH_(SN_PASS_, __VA_ARGS__));                                      \
        return sn_trapped_;                                                                       \
    }                                                                                             \
    static const size_t sn_sizes_##name[] = {SN_EACH_(SN_SIZE_, __VA_ARGS__) 0};                  \
    SN_HOST_EXPORT_ const sn_host_kernel sn_kernel_v1_##name = {sn_run_##name, sn_sizes_##name};  \
    static inline void sn_body_##name(SN_EACH_(SN_DECLARE_, __VA_ARGS__))
// clang-format on
#define SN_DEVICE_FUNCTION static inline

SN_DEVICE_FUNCTION unsigned sn_atomic_add(unsigned *counter, unsigned amount) {
    return __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED);
}

SN_DEVICE_FUNCTION void sn_trap(void) {
    sn_trapped_ = 1;
}
/** @endcond */

#endif

/** Returns the index of this thread along x, counted over the whole grid. */
SN_DEVICE_FUNCTION size_t sn_thread_index(void) {
    return (size_t)blockIdx.x * blockDim.x + threadIdx.x;
}

/** Returns how many threads the grid has along x. */
SN_DEVICE_FUNCTION size_t sn_thread_count(void) {
    return (size_t)gridDim.x * blockDim.x;
}

#endif

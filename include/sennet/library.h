/** @file
 * Libraries of device code, and the kernels in them. */
#ifndef SENNET_LIBRARY_H
#define SENNET_LIBRARY_H

#include <sennet/core.h>

/** The largest image, in bytes. */
#define SN_MAX_IMAGE_SIZE ((size_t)2 << 30)

/** Loads PTX, a cubin or a fatbin. The software device takes the host build of a <sennet/kernel.h> source instead.
 *
 * `image` is finished with on return, and PTX needs no final zero. When loading fails, the message has the compiler's
 * log. Loading and kernel look-up can wait for the device to be idle, so do both at start-up. */
SN_API sn_status sn_library_load(sn_device device, const void *image, size_t size, sn_library *out);

/** The same, from a file. */
SN_API sn_status sn_library_load_file(sn_device device, const char *path, sn_library *out);

/** The code stays until its kernels are released and their launches have finished. */
SN_EXPORT sn_status sn_library_release(sn_library library);

/** Finds a kernel by its symbol name, or returns SN_NOT_FOUND. It is loaded now, so no launch has to wait for that. */
SN_API sn_status sn_library_kernel(sn_library library, const char *name, sn_kernel *out);

/** Queued launches still run. */
SN_EXPORT sn_status sn_kernel_release(sn_kernel kernel);

/** Counts the kernels, and gives the first `capacity` names, which are valid while you hold the library. Needs
 * driver 12.4. */
SN_API sn_status sn_library_kernel_names(sn_library library, const char **names, size_t capacity, size_t *count);

/** Makes a buffer of a __device__ or __constant__ variable, which keeps the library alive. */
SN_API sn_status sn_library_global(sn_library library, const char *name, sn_buffer *out);

/** Give the CUlibrary and the CUfunction. Each is valid while you hold the handle. */
SN_API sn_status sn_library_native(sn_library library, void **out);
SN_API sn_status sn_kernel_native(sn_kernel kernel, void **out);

/** Common attributes. The numbers are those of CUfunction_attribute, and any other of those will do too. */
enum {
    SN_KERNEL_MAX_THREADS = 0,
    SN_KERNEL_STATIC_SHARED = 1,
    SN_KERNEL_CONSTANT_BYTES = 2,
    SN_KERNEL_LOCAL_BYTES = 3,
    SN_KERNEL_REGISTERS = 4,
    SN_KERNEL_MAX_DYNAMIC_SHARED = 8, /**< Set this to launch with more than 48 KiB. */
    SN_KERNEL_SHARED_CARVEOUT = 9     /**< The percentage of the L1 cache to use as shared memory. It can be set. */
};

/** Read and set an attribute. A setting holds for every handle to the kernel. */
SN_API sn_status sn_kernel_attribute(sn_kernel kernel, int attribute, int *out);
SN_API sn_status sn_kernel_set_attribute(sn_kernel kernel, int attribute, int value);

/** Tells how many blocks of this size one multiprocessor can run at once. */
SN_API sn_status sn_kernel_occupancy(sn_kernel kernel, int threads, size_t shared_bytes, int *blocks);

/** Gives the block size with the best occupancy, and the fewest such blocks that fill the device. */
SN_API sn_status sn_kernel_suggest(sn_kernel kernel, size_t shared_bytes, int *threads, int *blocks);

#endif

/** @file
 * Libraries of device code, and the kernels in them. */
#ifndef SENNET_LIBRARY_H
#define SENNET_LIBRARY_H

#include <sennet/core.h>

/** The size in bytes of the largest binary that can be loaded. */
#define SN_MAX_IMAGE_SIZE ((size_t)2 << 30)

/** Loads a binary: PTX, a cubin or a fatbin. The software device takes PTX, or the host build of a
 * <sennet/kernel.h> source.
 *
 * The bytes at `image` are copied, and PTX needs no terminating zero. If loading fails, the message includes the
 * compiler's log. A binary for a newer GPU than the device is SN_UNSUPPORTED.
 *
 * Loading a library and looking up a kernel can wait until the device is idle, so do both at start-up. */
SN_API sn_status sn_library_load(sn_device device, const void *image, size_t size, sn_library *out);

/** As sn_library_load(), but reads the binary from a file. */
SN_API sn_status sn_library_load_file(sn_device device, const char *path, sn_library *out);

/** Releases a library. Its code stays loaded until its kernels are released and their launches have finished. */
SN_EXPORT sn_status sn_library_release(sn_library library);

/** Finds a kernel by its symbol, or by its C++ name: "saxpy", "ns::scale<float>" or "scale<float>(float *, int)".
 *
 * Spacing does not matter. Outer namespaces, template arguments and parameters may be left out, as long as one kernel
 * is meant. If several are, the call returns SN_INVALID_ARGUMENT and lists them. If none is, it returns SN_NOT_FOUND
 * and lists the nearest. A cubin or a fatbin needs driver 12.4 for anything but a symbol.
 *
 * This call also loads the kernel onto the device, so that its first launch does not have to. */
SN_API sn_status sn_library_kernel(sn_library library, const char *name, sn_kernel *out);

/** Which of the driver's two kinds of kernel handle sn_kernel_borrow() is given. */
typedef enum sn_native_kind {
    SN_NATIVE_FUNCTION = 0, /**< A CUfunction or cudaFunction_t, of the device's primary context. */
    SN_NATIVE_KERNEL = 1    /**< A CUkernel or cudaKernel_t, which belongs to no device. */
} sn_native_kind;

/** Makes a handle for a kernel that other code has loaded. That code must stay loaded until the handle and any graphs
 * with the kernel are released, and its launches have finished. The software device gives SN_UNSUPPORTED.
 *
 * For a `__global__` function of your own program, use sn_kernel_of() in <sennet/linked.h>. */
SN_API sn_status sn_kernel_borrow(sn_device device, sn_native_kind kind, void *native, sn_kernel *out);

/** The part of sn_kernel_of() that needs no CUDA runtime. It calls `find` with the device's context current, and
 * borrows the CUfunction that `find` gives for `symbol`. `find` returns null, or the reason why it failed.
 *
 * The handle lasts as long as the process, and releasing it does nothing. So keep it, and call this only once. */
SN_API sn_status sn_kernel_borrow_symbol(sn_device device, const void *symbol,
                                         const char *(*find)(const void *symbol, void **function), sn_kernel *out);

/** Releases a kernel. Launches that are already queued still run. */
SN_EXPORT sn_status sn_kernel_release(sn_kernel kernel);

/** Counts the library's kernels, and writes the names of the first `capacity` to `names`. The strings are valid while
 * you hold the library. Needs driver 12.4. */
SN_API sn_status sn_library_kernel_names(sn_library library, const char **names, size_t capacity, size_t *count);

/** Gives a buffer over a `__device__` or `__constant__` variable. The buffer keeps the library loaded.
 *
 * In PTX, a variable is found as a kernel is, so "ns::table" works. A cubin or a fatbin needs the exact symbol. */
SN_API sn_status sn_library_global(sn_library library, const char *name, sn_buffer *out);

/** These give the driver's CUlibrary and CUfunction. Each is valid while you hold the handle. */
SN_API sn_status sn_library_native(sn_library library, void **out);
SN_API sn_status sn_kernel_native(sn_kernel kernel, void **out);

/** The common attributes of a kernel. The numbers are those of CUfunction_attribute, and its other values work too. */
enum {
    SN_KERNEL_MAX_THREADS = 0,
    SN_KERNEL_STATIC_SHARED = 1,
    SN_KERNEL_CONSTANT_BYTES = 2,
    SN_KERNEL_LOCAL_BYTES = 3,
    SN_KERNEL_REGISTERS = 4,
    SN_KERNEL_MAX_DYNAMIC_SHARED = 8, /**< Set this to launch with more than 48 KiB. */
    SN_KERNEL_SHARED_CARVEOUT = 9     /**< The percentage of the L1 cache to use as shared memory. It can be set. */
};

/** These read and set an attribute. A setting applies to every handle to the same kernel. */
SN_API sn_status sn_kernel_attribute(sn_kernel kernel, int attribute, int *out);
SN_API sn_status sn_kernel_set_attribute(sn_kernel kernel, int attribute, int value);

/** Gives how many blocks of this size one multiprocessor can run at once. */
SN_API sn_status sn_kernel_occupancy(sn_kernel kernel, int threads, size_t shared_bytes, int *blocks);

/** Gives the block size that has the best occupancy, and the smallest number of such blocks that fills the device. */
SN_API sn_status sn_kernel_suggest(sn_kernel kernel, size_t shared_bytes, int *threads, int *blocks);

#endif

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

SN_EXPORT sn_status sn_kernel_release(sn_kernel kernel);

#endif

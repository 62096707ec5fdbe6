/** @file
 * The driver, which sennet loads in the first call that needs it.
 *
 * The environment variable SENNET_DRIVER chooses the driver:
 *
 * - `cuda` (the default) is NVIDIA's, libcuda.so.1.
 * - `soft` is the software device, which runs on the CPU.
 * - `auto` is `cuda` where there is a GPU, and `soft` elsewhere.
 *
 * If loading fails, every later call in the process fails in the same way. The exception is SN_LIMIT, such as a full
 * descriptor table, after which the next call tries again. */
#ifndef SENNET_DRIVER_H
#define SENNET_DRIVER_H

#include <sennet/core.h>

/** Gives "cuda" or "soft". The string is never freed. */
SN_API sn_status sn_driver_name(const char **out);

/** Gives the newest CUDA version that the driver supports, as 1000 * major + 10 * minor. So 12.4 is 12040. */
SN_API sn_status sn_driver_version(int *out);

/** A function of the driver. Cast it to its real type before you call it. */
typedef void (*sn_driver_function)(void);

/** Looks up any driver call by its plain name ("cuMemAlloc"), with the signature that it had in CUDA `version`.
 *
 * Returns SN_NOT_FOUND for an unknown name, and SN_UNSUPPORTED when `version` is newer than the driver. */
SN_API sn_status sn_driver_lookup(const char *name, int version, sn_driver_function *out);

#endif

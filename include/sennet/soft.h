/** @file
 * Controls of the software device, for testing your own code. They have no effect on a GPU.
 *
 * These environment variables are read once, when the driver loads:
 *
 * - SENNET_SOFT_DEVICES lists the devices to present, in order: "0" (the default), "0,1", "1,0", "1", or "" for none.
 * - SENNET_SOFT_MEMORY is each device's memory in MiB (16384 by default).
 * - SENNET_SOFT_VERSION is the driver version to report (13000 by default). Calls that are newer than it are left out.
 * - SENNET_SOFT_HIDE lists more driver calls to leave out, such as "cuMemCreate,cuMemAllocManaged".
 * - SENNET_SOFT_MACHINE imitates one of the machines below. Give all processes that share memory the same value.
 *
 * The machines are:
 *
 * - `vgpu`: a virtual GPU that has no memory pools.
 * - `wsl`: WSL 2, whose exported descriptors are anonymous inodes. Unlike on WSL 2, such a descriptor can be imported
 *   only while its exporter is alive.
 * - `jetson`: an integrated GPU, whose `cudaMalloc` memory has no legacy IPC handle.
 * - `pascal` and `volta`: GPUs of compute capability 6.0 and 7.0, which refuse PTX for a newer one. */
#ifndef SENNET_SOFT_H
#define SENNET_SOFT_H

#include <sennet/core.h>

/** Makes the `nth` driver call from now, on this thread, fail as out of memory. 1 means the next call, and 0 cancels
 * the request.
 *
 * Calls that only free something or switch the context are not counted. Returns how many calls were still to go in the
 * previous request, so 0 means that the previous failure did happen. */
SN_EXPORT unsigned sn_soft_fail_call(unsigned nth);

/** Counts the allocations, pools, address ranges, events, streams and libraries that are alive. Use it to find leaks.
 *
 * The count includes what sennet keeps for itself: a stream and up to two pools for each device in use, and one staging
 * buffer for large copies. */
SN_EXPORT size_t sn_soft_live_objects(void);

#endif

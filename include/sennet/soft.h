/** @file
 * Controls of the software device, for testing your own code. They have no effect on a GPU.
 *
 * Four more are environment variables, read when the driver loads:
 *
 * - SENNET_SOFT_DEVICES: the devices to present, in order: "0" (the default), "0,1", "1,0", "1", or "" for none.
 * - SENNET_SOFT_MEMORY: each device's memory in MiB (16384).
 * - SENNET_SOFT_VERSION: the driver version to report (13000). Calls that are newer disappear.
 * - SENNET_SOFT_HIDE: driver calls to leave out, with commas between them. */
#ifndef SENNET_SOFT_H
#define SENNET_SOFT_H

#include <sennet/core.h>

/** Makes the `nth` driver call from now, on this thread, fail as out of memory. 1 is the next call, and 0 cancels.
 *
 * Calls that only give something back or switch the context are not counted. Returns how many calls the previous
 * request still had to go, so 0 means that its failure happened. */
SN_EXPORT unsigned sn_soft_fail_call(unsigned nth);

/** Counts the allocations, pools, address ranges, events, streams and libraries that are alive, to find leaks.
 *
 * What sennet keeps is counted too: a stream and up to two pools for each device in use, and one allocation to stage
 * large copies in. */
SN_EXPORT size_t sn_soft_live_objects(void);

#endif

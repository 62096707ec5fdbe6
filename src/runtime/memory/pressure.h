/* Making room when the device runs out of memory. */
#pragma once

#include "base/clock.h"
#include "runtime/core/device.h"

/* Has the driver count the frees whose work has finished, so that a trim can give that memory back. */
void device_count_frees(struct device *device);
/* Finishes the releases that can be finished, and empties our pools. It waits for the reclaimer until the deadline, and
 * never for more than two seconds. Always gives true. */
bool device_make_room(struct device *device, int64_t deadline);

/* DRIVER, for a call that allocates. If the device is out of memory, it makes room and tries once more. */
#define DRIVER_ALLOCATE(device, call, ...) DRIVER_ALLOCATE_BY(NEVER, device, call, __VA_ARGS__)
#define DRIVER_ALLOCATE_BY(deadline, device, call, ...)                                           \
    __extension__({                                                                               \
        CUresult first = driver.call ? driver.call(__VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED;       \
        !driver.call || (first == CUDA_ERROR_OUT_OF_MEMORY && device_make_room(device, deadline)) \
            ? DRIVER(call, __VA_ARGS__)                                                           \
            : driver_check(first, #call);                                                         \
    })

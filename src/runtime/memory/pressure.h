/* Making room when the device runs out of memory. */
#pragma once

#include "runtime/core/device.h"

/* Lets pools trim what finished work has freed. */
void device_count_frees(struct device *device);
/* Memory is short: finishes what releases it can, and empties our pools. Always gives true. */
bool device_make_room(struct device *device);
/* DRIVER, for a call that allocates. */
#define DRIVER_ALLOCATE(device, call, ...)                                                                            \
    __extension__({                                                                                                   \
        CUresult first = driver.call ? driver.call(__VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED;                           \
        !driver.call || (first == CUDA_ERROR_OUT_OF_MEMORY && device_make_room(device)) ? DRIVER(call, __VA_ARGS__)   \
                                                                                        : driver_check(first, #call); \
    })

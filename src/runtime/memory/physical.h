/* Physical memory: the driver's allocation handles. */
#pragma once

#include <sennet/vmm.h>

#include "runtime/core/device.h"

struct physical {
    struct object object;
    struct device *device;
    CUmemGenericAllocationHandle native;
    size_t size;
    bool exportable;
};

sn_status check_granular(const struct device *device, const char *what, size_t bytes);

/* Each is called in the device's context. */
sn_status physical_create(struct device *device, size_t size, bool exportable, struct physical **out);
/* The same, but if memory is short it waits for the reclaimer only until the deadline. */
sn_status physical_create_by(struct device *device, size_t size, bool exportable, int64_t deadline,
                             struct physical **out);
/* Gives exportable memory, or null if the device has too little free. It makes no room. */
sn_status physical_create_if_room(struct device *device, size_t size, struct physical **out);
/* Gives exportable pinned memory on the host, which the device can map. */
sn_status physical_create_on_host(struct device *device, size_t size, struct physical **out);
sn_status physical_import(struct device *device, int fd, size_t size, struct physical **out);
/* Gives the memory that is mapped at `address`, and the address that its mapping begins at. */
sn_status physical_at(struct device *device, CUdeviceptr address, CUdeviceptr *base, struct physical **out);

/* The descriptor is the caller's, to close with `close`. */
sn_status physical_export(struct physical *physical, int *fd);

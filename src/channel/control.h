/* Pages of control words: one's own, which the device can write, and a peer's, which can only be read. */
#pragma once

#include "runtime/core/resource.h"

struct control_block {
    struct resource resource;
    int fd;
    void *words;
    size_t size;
    CUdeviceptr on_device;
};

/* The device can write the first `for_device` bytes. */
sn_status control_create(struct device *device, const char *name, size_t size, size_t for_device,
                         struct control_block **out);

sn_status peer_control_map(int fd, size_t size, const void **out);
/* Accepts null. */
void peer_control_unmap(const void *words, size_t size);

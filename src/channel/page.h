/* Pages of control words: one's own, which the device can write, and a peer's, which can only be read. */
#pragma once

#include "runtime/resource.h"

struct page {
    struct resource resource;
    int fd;
    void *words;
    size_t size;
    CUdeviceptr on_device;
};

/* The device can write the first `for_device` bytes. */
sn_status page_create(struct device *device, const char *name, size_t size, size_t for_device, struct page **out);

sn_status peer_page_map(int fd, size_t size, const void **out);
/* Accepts null. */
void peer_page_unmap(const void *words, size_t size);

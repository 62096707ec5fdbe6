/* Large copies of pageable memory. The driver stages those on one thread, at a fraction of the link's speed. */
#pragma once

#include "driver/driver.h"

/* The smallest copy that is staged. Waking the workers can take a millisecond, and a smaller copy is over by then. */
static inline size_t staging_threshold(bool upload) {
    return (size_t)(upload ? 32 : 16) << 20;
}

/* The pinned staging buffer. It is null until the first staged copy, and is never freed. */
extern char *staging_buffer;

/* Returns when the bytes have arrived. Call it in the device's context. */
sn_status copy_staged(CUstream stream, CUdeviceptr on_device, char *on_host, size_t size, bool upload);

/* Large copies of pageable memory. The driver stages those on one thread, at a fraction of the link's speed. */
#pragma once

#include "driver/driver.h"

/* Waking the crew can take a millisecond, and a smaller copy is over by then. */
static inline size_t staging_threshold(bool upload) {
    return (size_t)(upload ? 32 : 16) << 20;
}

/* Null until the first such copy, and then kept for good. */
extern char *staging_buffer;

/* Returns when the bytes have arrived. Call it in the device's context. */
sn_status copy_staged(CUstream stream, CUdeviceptr on_device, char *on_host, size_t size, bool upload);

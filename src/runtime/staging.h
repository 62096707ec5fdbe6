/* Large copies of pageable memory. The driver stages those on one thread, at a fraction of the link's speed. */
#pragma once

#include "driver/driver.h"

/* Below this, waking the crew takes as long as it saves. */
#define STAGING_THRESHOLD ((size_t)8 << 20)

/* Null until the first such copy, and then kept for good. */
extern char *staging_ring;

/* Returns when the bytes have arrived. Call it in the device's context. */
sn_status copy_staged(CUstream stream, CUdeviceptr on_device, char *on_host, size_t size, bool upload);

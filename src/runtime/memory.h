/* Storages that are one plain allocation. */
#pragma once

#include "runtime/buffer.h"

/* What the driver knows of an address. `type` is 0 when it knows nothing. */
struct pointer {
    unsigned type, is_managed, is_legacy;
    int ordinal;
    CUdeviceptr device_address;
    CUmemoryPool pool;
};
sn_status pointer_query(CUdeviceptr address, struct pointer *out);

/* The storage is the whole allocation that the handle names. */
sn_status legacy_import(struct device *device, CUipcMemHandle handle, struct storage **out);

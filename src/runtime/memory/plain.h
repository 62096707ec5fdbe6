/* Storages that are one plain allocation. */
#pragma once

#include <sennet/memory.h>

#include "runtime/memory/buffer.h"

struct plain {
    struct storage storage;
    CUresult (*free)(CUdeviceptr); /* is given the host's address, if the storage has one */
    sn_wrap_options owner;
};
extern const struct storage_type plain_type;

/* Every one of the driver's plain frees stalls. */
void free_with(struct plain *plain, CUresult (*function)(CUdeviceptr));
sn_status wrap(struct device *device, sn_memory kind, CUdeviceptr address, size_t size, sn_wrap_options owner,
               sn_buffer *out);
sn_status plain_create(struct device *device, sn_memory kind, size_t size, struct storage **out);
sn_status pinned_create(struct device *device, size_t size, unsigned flags, struct storage **out);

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

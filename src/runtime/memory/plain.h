/* Storages that are one plain allocation. */
#pragma once

#include <sennet/memory.h>

#include "runtime/memory/buffer.h"

struct plain {
    struct storage storage;
    CUresult (*free)(CUdeviceptr); /* gets the host address, if the storage has one */
    sn_wrap_options owner;
};
extern const struct storage_type plain_type;

/* Sets the driver call that frees the memory. All such calls stall, so the reclaimer makes them. */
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

sn_status legacy_export(CUdeviceptr base, CUipcMemHandle *out);
/* Opens a legacy IPC handle. The storage covers the whole allocation that the handle names. */
sn_status legacy_import(struct device *device, CUipcMemHandle handle, struct storage **out);

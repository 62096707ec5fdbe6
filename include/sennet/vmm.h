/** @file
 * Virtual memory, step by step: reserve a range, create physical memory, map it, grant access, take a buffer.
 *
 * SN_MEMORY_SHARED and growable buffers do these steps for you. */
#ifndef SENNET_VMM_H
#define SENNET_VMM_H

#include <sennet/device.h>

/** Every size and offset below is a multiple of `minimum`. Multiples of `recommended` are fastest. */
SN_API sn_status sn_vmm_granularity(sn_device device, size_t *minimum, size_t *recommended);

typedef struct sn_physical_options {
    uint32_t struct_size;
    uint32_t exportable; /**< Nonzero lets it go to other processes. */
} sn_physical_options;

/** Allocates `size` bytes of unspecified content. */
SN_API sn_status sn_physical_create(sn_device device, size_t size, const sn_physical_options *options,
                                    sn_physical *out);

/** Takes over a CUmemGenericAllocationHandle. Give its `size`, since the driver cannot tell. On failure the handle
 * stays yours. */
SN_API sn_status sn_physical_adopt(sn_device device, uint64_t native, size_t size, sn_physical *out);

/** Gives a handle to the memory that is mapped at `address`, by sennet or by anything else. */
SN_API sn_status sn_physical_retain_at(sn_device device, const void *address, sn_physical *out);

/** The memory stays while it is mapped, or held by any process. */
SN_EXPORT sn_status sn_physical_release(sn_physical physical);

typedef struct sn_physical_info {
    uint32_t struct_size;
    uint32_t exportable;
    sn_device device;
    uint64_t size;
    uint64_t native; /**< The CUmemGenericAllocationHandle, valid while you hold the handle. */
} sn_physical_info;

/** Fills `info`, whose `struct_size` you have set. */
SN_API sn_status sn_physical_describe(sn_physical physical, sn_physical_info *info);

/** Gives a descriptor for cuMemImportFromShareableHandle, or -1. It keeps the memory alive until you close it. */
SN_API sn_status sn_physical_export(sn_physical physical, int *fd);

/** Opens a descriptor from cuMemExportToShareableHandle, which stays yours. `size` is the exporter's, exactly. */
SN_API sn_status sn_physical_import(sn_device device, int fd, size_t size, sn_physical *out);

/** Reserves addresses. `alignment` is a power of two, or 0 for the granularity. */
SN_API sn_status sn_range_reserve(sn_device device, size_t size, size_t alignment, sn_range *out);

/** Unmaps and frees the range, once its buffers are released and their work has finished. */
SN_EXPORT sn_status sn_range_release(sn_range range);

/** Gives the first address. For work on a stream, take a buffer instead, so that unmapping waits for it. */
SN_API sn_status sn_range_address(sn_range range, void **out);

/** Maps the whole of `physical` at `offset`. No device may touch it until sn_range_set_access() allows that. */
SN_API sn_status sn_range_map(sn_range range, size_t offset, sn_physical physical);

/** Unmaps whole mappings. It first waits up to `timeout_ms` for the work queued on the range's buffers, for other
 * threads' uploads and downloads of those mappings, and for any other thread that is changing the range.
 *
 * A buffer over the mappings gives SN_OUT_OF_RANGE when it is used, until something is mapped there again. */
SN_API sn_status sn_range_unmap(sn_range range, size_t offset, size_t size, int timeout_ms);

/** Sets a device's access to whole mappings. Taking access away first waits for the work queued on the range. */
SN_API sn_status sn_range_set_access(sn_range range, size_t offset, size_t size, sn_device device, sn_access access);
SN_API sn_status sn_range_access(sn_range range, size_t offset, sn_device device, sn_access *out);

/** Makes a buffer of mapped bytes, which need no alignment and may span mappings. It keeps the range alive. */
SN_API sn_status sn_range_buffer(sn_range range, size_t offset, size_t size, sn_buffer *out);

#endif

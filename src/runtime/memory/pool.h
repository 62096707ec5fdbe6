/* Pools, and the storages that come from them. */
#pragma once

#include <sennet/pool.h>

#include "runtime/memory/buffer.h"

struct pool {
    struct resource resource;
    CUmemoryPool native;
    uint64_t serial;
    bool owned, shareable, imported;
    atomic_bool keeps_all; /* it has no limit and no threshold, and no other process uses it */
    atomic_size_t handles;
    struct link link;      /* in the list of all pools */
    pthread_mutex_t lock;  /* guards `pointers`, and the driver's imports and frees of them */
    struct link *pointers; /* imported into this pool */
    struct object *origin; /* optional: a reference that is dropped after the pool is destroyed */
};

static inline bool pool_allows_caching(const struct pool *pool) {
    return pool->keeps_all && pool->handles > 0;
}

/* pool.c */
/* Makes a handle, which takes over one reference. */
sn_status pool_open(struct pool *pool, sn_pool *out);
/* Empties the pools that sennet has made on a device. */
void trim_pools(struct device *device);
/* Gives sennet's pool for a native one, or else a new pool that borrows it. Gives null if sennet made the pool and it
 * has been released. */
sn_status pool_of_native(struct device *device, CUmemoryPool native, struct pool **out);
/* The descriptor is the caller's, to close with `close`. */
sn_status pool_export(struct pool *pool, int *fd);
sn_status pool_import(struct device *device, int fd, struct pool **out);
sn_status pool_set_access(struct pool *pool, struct device *device, sn_access access);
sn_status pool_access(struct pool *pool, struct device *device, sn_access *out);
sn_status require_pools(const struct device *device);
sn_status refuse_if_imported(const struct pool *pool);
/* The pool behind sn_buffer_create. It is null where the device has no pools of that kind of memory. */
sn_status own_pool(struct device *device, sn_memory kind, CUmemoryPool *out);

/* pooled.c */
/* Returns the memory that the device's streams have cached to its pools. */
void flush_caches(struct device *device);
sn_status own_pool_allocate(struct device *device, CUmemoryPool pool, sn_memory kind, size_t size,
                            struct storage **out);
/* Imports a pointer. The storage covers its whole allocation. `stream` may be null. */
sn_status pool_import_pointer(struct pool *pool, CUmemPoolPtrExportData data, struct stream *stream,
                              struct storage **out);
/* Says who frees an imported pointer. Call it once the import is sure to succeed. An import that fails earlier frees
 * the pointer only if no borrowed import of it exists. */
void pool_settle_ownership(struct storage *storage, bool borrowed);
/* Gives a reference to the pool that the memory came from, even if it is wrapped, or null. */
sn_status storage_pool(struct storage *storage, struct pool **out);
/* Gives the stream that an imported pointer is freed behind, or null. */
struct stream *storage_stream(struct storage *storage);

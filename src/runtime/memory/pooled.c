/* Storages from pools: allocated here, or imported. */
#include "runtime/memory/plain.h"
#include "runtime/memory/pool.h"
#include "runtime/memory/pressure.h"

/* The driver gives every import of a pointer the same address, and one free ends them all. So imports are counted
 * here. */
struct imported_pointer {
    struct link link;
    CUdeviceptr address;
    size_t imports;
    bool owned, borrowed;
};

struct pooled {
    struct storage storage;
    struct pool *pool; /* null for the pools behind sn_buffer_create */
    struct imported_pointer *pointer;
    struct stream *stream;
    struct link link; /* in a tracker's cache */
};

/* The size of a stream's cache. Each entry counts as at least a sixteenth of it, so the list stays short. */
enum { CACHE_BYTES = 64 << 20, SMALLEST_ENTRY = CACHE_BYTES / 16 };

static size_t cached_size(const struct pooled *pooled) {
    return pooled->storage.size > SMALLEST_ENTRY ? pooled->storage.size : SMALLEST_ENTRY;
}

static CUresult queue_free(struct resource *resource, CUstream stream) {
    CUdeviceptr address = ((struct storage *)resource)->address;
    return address ? driver.cuMemFreeAsync(address, stream) : CUDA_SUCCESS;
}

/* The exporter may free a pointer only after its importers have, so this returns only when the free is done. */
static void drop_import(struct pool *pool, struct imported_pointer *pointer) {
    LOCK(&pool->lock);
    if (--pointer->imports > 0)
        return;
    if (pointer->owned || !pointer->borrowed) {
        driver.cuMemFreeAsync(pointer->address, pool->resource.device->housekeeping);
        driver.cuStreamSynchronize(pool->resource.device->housekeeping);
    }
    link_remove(&pointer->link);
    free(pointer);
}

static void retire(struct resource *resource, enum outcome outcome) {
    struct pooled *pooled = (struct pooled *)resource;
    if (pooled->pointer)
        drop_import(pooled->pool, pooled->pointer);
    else if (outcome != WORK_QUEUED)
        queue_free(resource, resource->device->housekeeping);
    unref(pooled->stream);
    unref(pooled->pool);
    storage_free(&pooled->storage);
}

static sn_status admit(const struct span *span, struct device *device, bool writing) {
    struct pooled *pooled = (struct pooled *)span->storage;
    sn_access access = SN_ACCESS_NONE;
    if (pooled->pool && device != pooled->storage.resource.device)
        TRY(pool_access(pooled->pool, device, &access));
    return access == SN_ACCESS_NONE ? admit_peers(span, device) : SN_OK;
}

/* If the entry's work has finished, it is freed at once, and not behind what its stream has queued since. */
static void free_cached(struct pooled *entry) {
    struct resource *resource = &entry->storage.resource;
    struct device *device = resource->device;
    ENTER(device);
    bool is_done = driver.cuEventQuery(resource->ready) == CUDA_SUCCESS;
    if (is_done)
        unref(atomic_exchange(&resource->uses.tracker, NULL));
    resource_dispose(&resource->object);
    if (is_done) /* Only then does the pool count the free. */
        driver.cuStreamSynchronize(device->housekeeping);
}

static void free_cache(struct link *entries) {
    EACH(pooled, entry, entries)
        free_cached(entry);
}

/* Memory that only one stream has used is safe for that stream's next allocation, with no wait. Caching it saves both
 * driver calls and heap allocations. The oldest entries make way for it, and are moved to `evicted`. */
static bool add_to_cache(struct pooled *pooled, struct link **evicted) {
    struct resource *resource = &pooled->storage.resource;
    struct tracker *tracker = resource->uses.tracker;
    if (!pooled->pool || !resource->ready || resource->uses.next || tracker->device != resource->device ||
        cached_size(pooled) > CACHE_BYTES)
        return false;
    LOCK(&tracker->lock);
    if (tracker->is_closing || !pool_allows_caching(pooled->pool) || !tracker_record(tracker, resource->ready))
        return false;
    link_add(&tracker->cache, &pooled->link);
    tracker->free_cache = free_cache;
    size_t bytes = 0;
    EACH(pooled, entry, tracker->cache)
        if ((bytes += cached_size(entry)) > CACHE_BYTES)
            link_move(evicted, &entry->link);
    return true;
}

static void dispose(struct object *object) {
    struct link *evicted = NULL;
    if (!add_to_cache((struct pooled *)object, &evicted))
        resource_dispose(object);
    free_cache(evicted);
}

static struct pooled *take_from_cache(struct tracker *tracker, const struct pool *pool, size_t size) {
    LOCK(&tracker->lock);
    EACH(pooled, entry, tracker->cache)
        if (entry->pool == pool && entry->storage.size == size) {
            link_remove(&entry->link);
            return ref(entry);
        }
    return NULL;
}

void flush_caches(struct device *device) {
    struct link *entries = NULL;
    trackers_take_caches(device, &entries);
    free_cache(entries);
}

static const struct storage_type allocated_type = {{{dispose}, queue_free, retire}, .admit = admit};
static const struct storage_type imported_type = {{RESOURCE_OBJECT, .retire = retire}, .admit = admit};

sn_status own_pool_allocate(struct device *device, CUmemoryPool pool, sn_memory kind, size_t size,
                            struct storage **out) {
    NEW_STORAGE(pooled, pooled, &allocated_type, device);
    pooled->storage.kind = kind;
    pooled->storage.size = size;
    TRY(DRIVER_ALLOCATE(device, cuMemAllocFromPoolAsync, &pooled->storage.address, size, pool, device->housekeeping));
    TRY(DRIVER(cuStreamSynchronize, device->housekeeping));
    *out = &TAKE(pooled)->storage;
    return SN_OK;
}

static sn_status allocate_on(struct pool *pool, size_t size, struct stream *stream, struct pooled **out) {
    struct device *device = stream->device;
    ENTER(device);
    NEW_STORAGE(pooled, pooled, &allocated_type, device);
    struct storage *storage = &pooled->storage;
    storage->parent = ref(pooled->pool = pool);
    storage->size = size;
    TRY(resource_use(&pool->resource, stream->tracker));
    TRY(resource_use(&storage->resource, stream->tracker));
    TRY(DRIVER_ALLOCATE(device, cuMemAllocFromPoolAsync, &storage->address, size, pool->native, stream->native));
    TRY(DRIVER(cuEventCreate, &storage->resource.ready, CU_EVENT_DISABLE_TIMING));
    TRY(DRIVER(cuEventRecord, storage->resource.ready, stream->native));
    *out = TAKE(pooled);
    return SN_OK;
}

sn_status sn_pool_allocate(sn_pool pool, size_t size, sn_stream stream, sn_buffer *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(pool, p, pool);
    RESOLVE(stream, s, stream);
    TRY(check_allocation_size(size));
    TRY(refuse_if_imported(p));
    TRY(require_same_device("pool", p->resource.device, s));
    TRY(refuse_if_capturing(s, "allocate"));
    struct pooled *pooled = take_from_cache(s->tracker, p, size);
    if (!pooled)
        TRY(allocate_on(p, size, s, &pooled));
    return buffer_open(pooled, (struct view){.size = size}, out);
}

static sn_status add_import(struct pooled *pooled, CUmemPoolPtrExportData *data) {
    struct pool *pool = pooled->pool;
    FREED NEW(imported_pointer, fresh);
    LOCK(&pool->lock);
    TRY(DRIVER(cuMemPoolImportPointer, &fresh->address, pool->native, data));
    EACH(imported_pointer, known, pool->pointers)
        if (known->address == fresh->address)
            pooled->pointer = known;
    if (!pooled->pointer) {
        pooled->pointer = TAKE(fresh);
        link_add(&pool->pointers, &pooled->pointer->link);
    }
    pooled->pointer->imports++;
    pooled->storage.address = pooled->pointer->address;
    return SN_OK;
}

sn_status pool_import_pointer(struct pool *pool, CUmemPoolPtrExportData data, struct stream *stream,
                              struct storage **out) {
    if (!pool->imported)
        return fail(SN_INVALID_ARGUMENT, "a pointer can only be imported into a pool that was imported");
    ENTER(pool->resource.device);
    NEW_STORAGE(pooled, pooled, &imported_type, pool->resource.device);
    pooled->storage.parent = ref(pooled->pool = pool);
    pooled->stream = ref(stream);
    pooled->storage.imported = true;
    TRY(add_import(pooled, &data));
    size_t size;
    TRY(DRIVER(cuMemGetAddressRange, &(CUdeviceptr){0}, &size, pooled->storage.address));
    pooled->storage.size = size;
    if (stream)
        TRY(resource_use(&pooled->storage.resource, stream->tracker));
    *out = &TAKE(pooled)->storage;
    return SN_OK;
}

void pool_settle_ownership(struct storage *storage, bool borrowed) {
    struct pooled *pooled = (struct pooled *)storage;
    LOCK(&pooled->pool->lock);
    storage->borrowed = borrowed;
    *(borrowed ? &pooled->pointer->borrowed : &pooled->pointer->owned) = true;
}

struct stream *storage_stream(struct storage *storage) {
    return type_of(storage) == &imported_type ? ((struct pooled *)storage)->stream : NULL;
}

sn_status storage_pool(struct storage *storage, struct pool **out) {
    bool ours = type_of(storage)->resource.retire == retire;
    *out = ours ? ref(((struct pooled *)storage)->pool) : NULL;
    if (ours || storage->kind != SN_MEMORY_DEVICE || storage->graph)
        return SN_OK;
    ENTER(storage->resource.device);
    struct pointer pointer;
    TRY(pointer_query(storage->address, &pointer));
    return pointer.pool ? pool_of_native(storage->resource.device, pointer.pool, out) : SN_OK;
}

sn_status sn_buffer_pool(sn_buffer buffer, sn_pool *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_STORAGE(storage, buffer);
    struct pool *pool;
    TRY(storage_pool(storage, &pool));
    return pool ? pool_open(pool, out) : fail(SN_NOT_FOUND, "the buffer is not from a pool of yours");
}

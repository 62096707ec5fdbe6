#include "runtime/memory/pool.h"

#include "driver/file_signal.h"
#include "runtime/memory/pressure.h"

static pthread_mutex_t pools_lock = PTHREAD_MUTEX_INITIALIZER;
static struct link *pools;

/* The driver promises that destroying a pool waits for frees that are still queued, but can then crash in a later
 * synchronize. So a pool notes its buffers' uses as its own, and is retired only behind them. */
static void retire(struct resource *resource, enum outcome outcome) {
    struct pool *pool = (struct pool *)resource;
    if (pool->owned)
        driver.cuStreamSynchronize(resource->device->housekeeping);
    if (pool->native) {
        LOCK(&pools_lock);
        link_remove(&pool->link);
        if (pool->owned)
            driver.cuMemPoolDestroy(pool->native);
    }
    unref(pool->origin);
    resource_free(resource);
}

static void pool_closed(struct object *object) {
    struct pool *pool = (struct pool *)object;
    if (--pool->handles == 0 && pool->keeps_all)
        flush_caches(pool->resource.device);
}

sn_status pool_open(struct pool *pool, sn_pool *out) {
    pool->handles++;
    return OPEN_HANDLE(pool, pool, out);
}

void trim_pools(struct device *device) {
    for (size_t i = 0; i < COUNT_OF(device->own_pools); i++)
        if (device->own_pools[i])
            driver.cuMemPoolTrimTo(device->own_pools[i], 0);
    LOCK(&pools_lock);
    EACH(pool, pool, pools)
        if (pool->resource.device == device && pool->owned && !pool->imported)
            driver.cuMemPoolTrimTo(pool->native, 0);
}

static sn_status pool_new(struct device *device, struct pool **out) {
    static const struct resource_type type = {{resource_dispose, pool_closed}, .retire = retire};
    NEW_RESOURCE(pool, pool, &type, device);
    pool->serial = next_serial();
    pthread_mutex_init(&pool->lock, NULL);
    *out = TAKE(pool);
    return SN_OK;
}

static void take_ownership(struct pool *pool) {
    LOCK(&pools_lock);
    pool->owned = true;
    link_add(&pools, &pool->link);
}

/* Gives null if sennet made the pool and it has been released. Hold pools_lock. */
static sn_status find_or_borrow(struct device *device, CUmemoryPool native, struct pool **out) {
    EACH(pool, pool, pools)
        if (pool->native == native && ((*out = ref_if_alive(&pool->resource.object) ? pool : NULL) || pool->owned))
            return SN_OK;
    TRY(pool_new(device, out));
    (*out)->native = native;
    link_add(&pools, &(*out)->link);
    return SN_OK;
}

sn_status pool_of_native(struct device *device, CUmemoryPool native, struct pool **out) {
    LOCK(&pools_lock);
    return find_or_borrow(device, native, out);
}

static CUresult keep_everything(CUmemoryPool pool) {
    return driver.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(uint64_t){UINT64_MAX});
}

static CUresult make_own_pool(struct device *device, const CUmemPoolProps *properties, bool on_host,
                              CUmemoryPool *out) {
    CUmemoryPool pool;
    CUresult result = driver.cuMemPoolCreate(&pool, properties);
    if (result != CUDA_SUCCESS)
        return result;
    CUmemAccessDesc access = {device_location(device), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    result = keep_everything(pool);
    /* Otherwise an allocation could reuse what a busy stream has freed, and make the housekeeping stream wait for
     * it. */
    result = result ? result
                    : driver.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, &(int){0});
    result = result || !on_host ? result : driver.cuMemPoolSetAccess(pool, &access, 1);
    if (result == CUDA_SUCCESS)
        *out = pool;
    else
        driver.cuMemPoolDestroy(pool);
    return result;
}

sn_status own_pool(struct device *device, sn_memory kind, CUmemoryPool *out) {
    bool on_host = kind == SN_MEMORY_PINNED;
    if ((*out = device->own_pools[on_host]) || !device->has_pools)
        return SN_OK;
    LOCK(&device->lock);
    if ((*out = device->own_pools[on_host]) || (on_host && device->lacks_host_pools))
        return SN_OK;
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = device_location(device)};
    if (on_host)
        properties.location = host_location(device);
    CUresult result = make_own_pool(device, &properties, on_host, out);
    if (on_host && (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED)) {
        device->lacks_host_pools = true;
        return SN_OK;
    }
    device->own_pools[on_host] = *out;
    return driver_check(result, "cuMemPoolCreate");
}

sn_status require_pools(const struct device *device) {
    if (device->has_pools)
        return SN_OK;
    return fail(SN_UNSUPPORTED,
                "device %d has no memory pools, as on some virtual GPUs; allocate with sn_buffer_create instead, as "
                "SN_MEMORY_SHARED if other processes need the memory",
                device->ordinal);
}

sn_status sn_pool_create(sn_device device, const sn_pool_options *options, sn_pool *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    READ_STRUCT(sn_pool_options, chosen, options);
    TRY(require_pools(d));
    if (chosen.max_size && driver.version < 12020)
        return fail(SN_UNSUPPORTED, "a pool's max_size needs driver 12.2 or newer");
    ENTER(d);
    UNREFFED struct pool *pool = NULL;
    TRY(pool_new(d, &pool));
    pool->shareable = chosen.shareable;
    pool->keeps_all = !chosen.shareable && !chosen.max_size;
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .handleTypes = pool->shareable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0,
                                 .location = device_location(d),
                                 .maxSize = chosen.max_size};
    WITHOUT_FILE_SIGNAL();
    TRY(DRIVER(cuMemPoolCreate, &pool->native, &properties));
    take_ownership(pool);
    TRY(driver_check(keep_everything(pool->native), "cuMemPoolSetAttribute"));
    return pool_open(TAKE(pool), out);
}

sn_status pool_export(struct pool *pool, int *fd) {
    if (pool->imported)
        return fail(SN_UNSUPPORTED, "the pool is imported; pass on the parcel or the raw descriptor that it came in");
    /* If the driver finds no descriptor free, it can never export this pool afterwards. */
    TRY(require_descriptors("exporting the pool"));
    ENTER(pool->resource.device);
    WITHOUT_FILE_SIGNAL();
    sn_status status =
        DRIVER(cuMemPoolExportToShareableHandle, fd, pool->native, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    if (status == SN_INVALID_ARGUMENT)
        return fail(SN_UNSUPPORTED, "the pool is not shareable; create it with the `shareable` option");
    return status;
}

sn_status pool_import(struct device *device, int fd, struct pool **out) {
    TRY(require_pools(device));
    ENTER(device);
    UNREFFED struct pool *pool = NULL;
    TRY(pool_new(device, &pool));
    TRY(imported_from(fd, DRIVER(cuMemPoolImportFromShareableHandle, &pool->native, to_pointer((CUdeviceptr)fd),
                                 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0)));
    pool->shareable = pool->imported = true;
    take_ownership(pool);
    *out = TAKE(pool);
    return SN_OK;
}

static sn_status open_device_pool(sn_device device, bool current, sn_pool *out) {
    RESOLVE_DEVICE(d, device);
    TRY(require_pools(d));
    ENTER(d);
    struct pool *pool = NULL;
    {
        LOCK(&pools_lock);
        CUmemoryPool native;
        if (current) {
            TRY(DRIVER(cuDeviceGetMemPool, &native, d->native));
            TRY(find_or_borrow(d, native, &pool));
        }
        if (!pool) {
            TRY(DRIVER(cuDeviceGetDefaultMemPool, &native, d->native));
            TRY(find_or_borrow(d, native, &pool));
        }
    }
    return pool ? pool_open(pool, out) : fail(SN_NOT_FOUND, "the device has no pool");
}

sn_status sn_pool_default(sn_device device, sn_pool *out) {
    BEGIN_WITH_OUTPUT(out);
    return open_device_pool(device, false, out);
}

sn_status sn_pool_current(sn_device device, sn_pool *out) {
    BEGIN_WITH_OUTPUT(out);
    return open_device_pool(device, true, out);
}

sn_status sn_pool_make_current(sn_pool pool) {
    BEGIN();
    RESOLVE(pool, p, pool);
    TRY(refuse_if_imported(p));
    ENTER(p->resource.device);
    return DRIVER(cuDeviceSetMemPool, p->resource.device->native, p->native);
}

sn_status refuse_if_imported(const struct pool *pool) {
    return pool->imported ? fail(SN_DENIED, "the pool is imported; only its exporter allocates from it") : SN_OK;
}

sn_status sn_pool_release(sn_pool pool) {
    return RELEASE(pool, pool);
}

sn_status sn_pool_native(sn_pool pool, void **out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(pool, p, pool);
    *out = p->native;
    return SN_OK;
}

sn_status sn_pool_describe(sn_pool pool, sn_pool_info *info) {
    BEGIN_WITH_STRUCT(sn_pool_info, info);
    RESOLVE(pool, p, pool);
    ENTER(p->resource.device);
    sn_pool_info ours = {.shareable = p->shareable, .imported = p->imported, .device = p->resource.device->handle};
    if (!p->imported) {
        flush_caches(p->resource.device);
        TRY(DRIVER(cuMemPoolGetAttribute, p->native, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &ours.used));
        TRY(DRIVER(cuMemPoolGetAttribute, p->native, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &ours.reserved));
        TRY(DRIVER(cuMemPoolGetAttribute, p->native, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &ours.threshold));
    }
    WRITE_STRUCT(info, ours);
    return SN_OK;
}

sn_status sn_pool_set_threshold(sn_pool pool, uint64_t bytes) {
    BEGIN();
    RESOLVE(pool, p, pool);
    TRY(refuse_if_imported(p));
    ENTER(p->resource.device);
    if (bytes != UINT64_MAX && atomic_exchange(&p->keeps_all, false))
        flush_caches(p->resource.device);
    return DRIVER(cuMemPoolSetAttribute, p->native, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes);
}

sn_status sn_pool_trim(sn_pool pool, size_t keep) {
    BEGIN();
    RESOLVE(pool, p, pool);
    TRY(refuse_if_imported(p));
    ENTER(p->resource.device);
    device_count_frees(p->resource.device);
    return DRIVER(cuMemPoolTrimTo, p->native, keep);
}

sn_status sn_pool_set_access(sn_pool pool, sn_device device, sn_access access) {
    BEGIN();
    RESOLVE(pool, p, pool);
    RESOLVE_DEVICE(d, device);
    TRY(check_access(access));
    if (access == SN_ACCESS_READ)
        return fail(SN_UNSUPPORTED, "a pool cannot be read-only; SN_MEMORY_SHARED can");
    if (access == SN_ACCESS_NONE && d == p->resource.device)
        return fail(SN_INVALID_ARGUMENT, "a pool's own device always has access to it");
    if (access != SN_ACCESS_NONE)
        TRY(device_choose(device, p->resource.device, &d));
    return pool_set_access(p, d, access);
}

sn_status pool_set_access(struct pool *pool, struct device *device, sn_access access) {
    ENTER(pool->resource.device);
    CUmemAccessDesc description = {device_location(device), access};
    return DRIVER(cuMemPoolSetAccess, pool->native, &description, 1);
}

sn_status pool_access(struct pool *pool, struct device *device, sn_access *out) {
    ENTER(pool->resource.device);
    CUmemLocation location = device_location(device);
    CUmemAccess_flags flags;
    TRY(DRIVER(cuMemPoolGetAccess, &flags, pool->native, &location));
    *out = (sn_access)flags;
    return SN_OK;
}

sn_status sn_pool_access(sn_pool pool, sn_device device, sn_access *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(pool, p, pool);
    RESOLVE_DEVICE(d, device);
    return pool_access(p, d, out);
}

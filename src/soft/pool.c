/* Memory pools. A private pool allocates from the heap. A shareable pool is one huge sparse file, and never reuses an
 * offset in it. */
#include <sys/mman.h>

#include "soft/soft.h"

enum { POOL_MAGIC = 0x6f504e53, POOL_STEP = 32 << 20, PAGE = 64 << 10, ALIGNMENT = 512 };
#define FILE_SIZE ((size_t)1 << 52)

struct cu_pool {
    CUdevice device;
    int references, fd;
    bool on_host, imported, exported;
    bool is_spoiled; /* A GPU's pool can never be exported once its first export has found no descriptor free. */
    size_t limit, next_offset;
    uint64_t used, reserved, threshold;
    CUmemAccess_flags access[MAX_DEVICES];
    struct link *regions;
};

struct pointer_data {
    uint64_t inode, offset, size;
};

bool pool_is_on_host(CUmemoryPool pool) {
    return pool->on_host;
}

static void trim(CUmemoryPool pool, uint64_t keep) {
    uint64_t needed = round_up(pool->used > keep ? pool->used : smaller(keep, pool->reserved), POOL_STEP);
    if (!pool->on_host)
        soft.devices[pool->device].used -= pool->reserved - needed;
    pool->reserved = needed;
}

static void pool_unref(CUmemoryPool pool) {
    if (--pool->references > 0)
        return;
    trim(pool, 0);
    fd_close(&pool->fd);
    free(pool);
}

static CUresult new_pool(CUmemoryPool *out, CUdevice device) {
    ONLY_IF(soft.machine != MACHINE_VGPU, NOT_SUPPORTED);
    SOFT_NEW(cu_pool, pool);
    *pool = (struct cu_pool){device, .references = 1, .fd = -1, .limit = soft.memory};
    pool->access[device] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    *out = pool;
    return CUDA_SUCCESS;
}

CUresult soft_cuMemPoolCreate(CUmemoryPool *out, const CUmemPoolProps *properties) {
    SOFT_CALL(0);
    bool on_host = properties->location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA;
    ONLY_IF(is_device(properties->location.id), INVALID_VALUE);
    ONLY_IF(soft.version >= 12020 || (!on_host && !properties->maxSize), INVALID_VALUE);
    CLOSED int fd = -1;
    if (properties->handleTypes)
        ONLY_IF_GRANTED((fd = new_labelled_file(FILE_SIZE, POOL_MAGIC, properties->location.id)) >= 0);
    CHECK(new_pool(out, properties->location.id));
    (*out)->fd = fd_take(&fd);
    (*out)->on_host = on_host;
    if (properties->maxSize)
        (*out)->limit = round_up(smaller(properties->maxSize, soft.memory), POOL_STEP);
    soft.live_objects++;
    return CUDA_SUCCESS;
}

CUresult soft_cuMemPoolDestroy(CUmemoryPool pool) {
    SOFT_CALL(GIVES_BACK);
    struct soft_device *device = &soft.devices[pool->device];
    ONLY_IF(pool != device->default_pool, INVALID_VALUE);
    if (device->current_pool == pool)
        device->current_pool = NULL;
    soft.live_objects--;
    pool_unref(pool);
    return CUDA_SUCCESS;
}

static CUresult get_pool(CUmemoryPool *out, CUdevice ordinal, bool current) {
    SOFT_CALL(0);
    ONLY_IF(is_device(ordinal), INVALID_DEVICE);
    struct soft_device *device = &soft.devices[ordinal];
    if (!device->default_pool)
        CHECK(new_pool(&device->default_pool, ordinal));
    *out = current && device->current_pool ? device->current_pool : device->default_pool;
    return CUDA_SUCCESS;
}

CUresult soft_cuDeviceGetDefaultMemPool(CUmemoryPool *out, CUdevice device) {
    return get_pool(out, device, false);
}

CUresult soft_cuDeviceGetMemPool(CUmemoryPool *out, CUdevice device) {
    return get_pool(out, device, true);
}

CUresult soft_cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool) {
    SOFT_CALL(0);
    ONLY_IF(pool->device == device && !pool->imported, INVALID_VALUE);
    soft.devices[device].current_pool = pool;
    return CUDA_SUCCESS;
}

CUresult soft_cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    SOFT_CALL(0);
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        pool->threshold = *(uint64_t *)value;
    else
        ONLY_IF(attribute == CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, NOT_SUPPORTED);
    return CUDA_SUCCESS;
}

CUresult soft_cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    SOFT_CALL(0);
    trim(pool, pool->threshold);
    const uint64_t *field = attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD      ? &pool->threshold
                            : attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT ? &pool->reserved
                            : attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT     ? &pool->used
                                                                                : NULL;
    ONLY_IF(field, NOT_SUPPORTED);
    *(uint64_t *)value = *field;
    return CUDA_SUCCESS;
}

CUresult soft_cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *access, size_t count) {
    SOFT_CALL(0);
    for (; count-- > 0; access++) {
        ONLY_IF(is_device(access->location.id) && access->flags != CU_MEM_ACCESS_FLAGS_PROT_READ, INVALID_VALUE);
        ONLY_IF(access->flags || access->location.id != pool->device, INVALID_DEVICE);
        pool->access[access->location.id] = access->flags;
    }
    return CUDA_SUCCESS;
}

CUresult soft_cuMemPoolGetAccess(CUmemAccess_flags *out, CUmemoryPool pool, CUmemLocation *location) {
    SOFT_CALL(0);
    ONLY_IF(is_device(location->id), INVALID_VALUE);
    *out = pool->access[location->id];
    return CUDA_SUCCESS;
}

CUresult soft_cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
    SOFT_CALL(GIVES_BACK);
    trim(pool, keep);
    return CUDA_SUCCESS;
}

static void free_bytes(CUmemoryPool pool, char *base, size_t size) {
    if (pool->fd < 0)
        free(base);
    else
        munmap(base, size);
}

static CUresult add_region(CUdeviceptr *out, CUmemoryPool pool, size_t offset, size_t size) {
    char *base = pool->fd < 0 ? aligned_alloc(ALIGNMENT, round_up(size, ALIGNMENT)) : map_file(pool->fd, offset, size);
    ONLY_IF_GRANTED(base);
    struct region *region = region_add((struct region){base, size, POOLED, pool->device, .key = offset, .pool = pool});
    if (!region) {
        free_bytes(pool, base, size);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    link_add(&pool->regions, &region->link);
    pool->references++;
    *out = to_address(base);
    return CUDA_SUCCESS;
}

CUresult soft_cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream stream) {
    SOFT_CALL(0);
    CHECK(find_stream(&stream));
    CHECK(refuse_capture(stream));
    ONLY_IF(size > 0 && !pool->imported, INVALID_VALUE);
    ONLY_IF(fits(pool->used, size, pool->limit), OUT_OF_MEMORY);
    size_t needed = round_up(pool->used + size, POOL_STEP);
    if (needed > pool->reserved) {
        CHECK(take_memory(pool->device, pool->on_host ? 0 : needed - pool->reserved));
        pool->reserved = needed;
    }
    CHECK(add_region(out, pool, pool->next_offset, size));
    pool->next_offset += round_up(size, PAGE);
    pool->used += size;
    return CUDA_SUCCESS;
}

static void free_region(struct region *region) {
    HOLD_KERNELS();
    CUmemoryPool pool = region->pool;
    if (pool->fd < 0)
        poison(region->base, region->size);
    else if (!pool->imported) /* An importer that still maps the memory will read zeros. */
        fallocate(pool->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)region->key,
                  (off_t)round_up(region->size, PAGE));
    free_bytes(pool, region->base, region->size);
    region_remove(region);
    pool_unref(pool);
}

void finish_frees(CUstream stream) {
    EACH(region, region, stream->frees)
        if (region->ticket <= stream->done)
            free_region(region);
}

CUresult soft_cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    SOFT_CALL(GIVES_BACK);
    CHECK(find_stream(&stream));
    CHECK(refuse_capture(stream));
    struct region *region = region_at(address, 1);
    ONLY_IF(region && region->kind == POOLED && to_address(region->base) == address, INVALID_VALUE);
    ONLY_IF(!region->freed, INVALID_VALUE);
    if (!region->pool->imported)
        region->pool->used -= region->size;
    trim(region->pool, region->pool->threshold);
    region->freed = true;
    region->ticket = stream->queued;
    link_remove(&region->link);
    link_add(&stream->frees, &region->link);
    if (stream->done == stream->queued)
        finish_frees(stream);
    return CUDA_SUCCESS;
}

CUresult soft_cuMemPoolExportToShareableHandle(void *out, CUmemoryPool pool, CUmemAllocationHandleType type,
                                               unsigned long long flags) {
    SOFT_CALL(0);
    ONLY_IF(pool->fd >= 0 && !pool->imported, INVALID_VALUE);
    ONLY_IF(!pool->is_spoiled, OPERATING_SYSTEM);
    CUresult result = export_file(out, pool->fd, type);
    pool->is_spoiled = result == CUDA_ERROR_OPERATING_SYSTEM && errno == EMFILE && !pool->exported;
    pool->exported = true;
    return result;
}

CUresult soft_cuMemPoolImportFromShareableHandle(CUmemoryPool *out, void *fd, CUmemAllocationHandleType type,
                                                 unsigned long long flags) {
    SOFT_CALL(0);
    size_t size;
    CUdevice device;
    CLOSED int copy = -1;
    CHECK(import_file((int)to_address(fd), POOL_MAGIC, &copy, &size, &device));
    CHECK(new_pool(out, device));
    (*out)->fd = fd_take(&copy);
    (*out)->imported = true;
    soft.live_objects++;
    return CUDA_SUCCESS;
}

CUresult soft_cuMemPoolExportPointer(CUmemPoolPtrExportData *out, CUdeviceptr address) {
    SOFT_CALL(0);
    struct region *region = region_at(address, 1);
    ONLY_IF(region && region->pool && region->pool->exported, INVALID_VALUE);
    *out = (CUmemPoolPtrExportData){0};
    memcpy(out, &(struct pointer_data){inode_of(region->pool->fd), region->key, region->size},
           sizeof(struct pointer_data));
    return CUDA_SUCCESS;
}

CUresult soft_cuMemPoolImportPointer(CUdeviceptr *out, CUmemoryPool pool, CUmemPoolPtrExportData *data) {
    SOFT_CALL(0);
    struct pointer_data pointer;
    memcpy(&pointer, data, sizeof pointer);
    ONLY_IF(pool->imported && pointer.inode == inode_of(pool->fd), INVALID_VALUE);
    ONLY_IF(fits(pointer.offset, pointer.size, FILE_SIZE), INVALID_VALUE);
    EACH(region, region, pool->regions)
        if (region->key == pointer.offset) {
            *out = to_address(region->base);
            return CUDA_SUCCESS;
        }
    return add_region(out, pool, pointer.offset, pointer.size);
}

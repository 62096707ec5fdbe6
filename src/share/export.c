/* Picks the route that a piece of memory allows, and makes its grant. */
#include "driver/file_signal.h"
#include "runtime/memory/plain.h"
#include "runtime/memory/region.h"
#include "share/lease.h"
#include "share/route.h"

/* Gives the table's grant with this id, or else a new grant that has no descriptors yet. */
static sn_status find_or_begin(const struct grant_table *grants, enum grant_kind kind, struct id id,
                               struct device *device, size_t piece_count, struct grant **out, bool *found) {
    *found = (*out = grant_table_find(grants, id)) != NULL;
    if (*found)
        return SN_OK;
    TRY(grant_new(kind, piece_count, out));
    (*out)->id = id;
    (*out)->device = device->uuid;
    return SN_OK;
}

/* Declares `grant`, and returns it from the function at once if the table has it. */
#define BEGIN_GRANT(kind, serial, variant, device, piece_count)                \
    struct id id;                                                              \
    TRY(make_id(serial, variant, &id));                                        \
    UNREFFED struct grant *grant = NULL;                                       \
    bool found;                                                                \
    TRY(find_or_begin(grants, kind, id, device, piece_count, &grant, &found)); \
    if (found)                                                                 \
    return finish(&grant, out)

static sn_status finish(struct grant **grant, struct grant **out) {
    *out = TAKE(*grant);
    return SN_OK;
}

static sn_status add_piece(struct grant *grant, size_t index, struct physical *physical) {
    int fd;
    TRY(physical_export(physical, &fd));
    grant->size += grant->pieces[index].size = physical->size;
    return fd_adopt(fd, &grant->pieces[index].fd);
}

/* Finds the mappings to export. A growable buffer is exported whole. From a user's range, only the mappings that the
 * span touches are, since the others may be unrelated. */
static sn_status find_mappings(struct range *range, const struct span *span, size_t *first, size_t *count) {
    TRY(check_within("the buffer that this is a slice of", span->offset, span->size, range->storage.size));
    if (range->count == 0)
        return fail(SN_OUT_OF_RANGE, "the buffer has no memory to export; grow it or map some first");
    size_t at_end = span->size == 0 && span->offset > 0 && range_find(range, span->offset, 1, first, count) != SN_OK;
    TRY(range_find(range, span->offset - at_end, span->size ? span->size : 1, first, count));
    if (range->max_size) {
        *first = 0;
        for (*count = 0; *count < range->count && !range->mappings[*count].leaving;)
            ++*count;
    }
    return SN_OK;
}

static sn_status export_range(struct range *range, struct span *span, const struct grant_table *grants,
                              struct grant **out, uint64_t *offset) {
    size_t first, count;
    TRY(find_mappings(range, span, &first, &count));
    const struct mapping *mappings = range->mappings;
    for (size_t i = first; i < first + count; i++)
        span->read_only |= mappings[i].access == SN_ACCESS_READ;
    *offset = span->offset - mappings[first].offset;
    BEGIN_GRANT(GRANT_VIRTUAL, range->storage.serial, (uint64_t)range->version << 32 | first << 16 | count,
                mappings[first].physical->device, count);
    for (size_t i = 0; i < count; i++)
        TRY(add_piece(grant, i, mappings[first + i].physical));
    return finish(&grant, out);
}

/* Exports wrapped virtual memory. The descriptors would keep it alive, but its owner must not reuse it either, so it
 * gets a lease too. */
static sn_status export_foreign_mappings(struct storage *storage, const struct grant_table *grants, struct grant **out,
                                         uint64_t *base_offset) {
    size_t count = 0, size;
    for (CUdeviceptr at = storage->address, base; count == 0 || at < storage->address + storage->size;
         at = base + size) {
        TRY(DRIVER(cuMemGetAddressRange, &base, &size, at));
        if (count++ == 0)
            *base_offset = at - base;
    }
    BEGIN_GRANT(GRANT_VIRTUAL, storage->serial, 0, storage->resource.device, count);
    for (size_t i = 0; i < count; i++) {
        UNREFFED struct physical *physical = NULL;
        TRY(physical_at(storage->resource.device, storage->address - *base_offset + grant->size, &(CUdeviceptr){0},
                        &physical));
        TRY(add_piece(grant, i, physical));
    }
    TRY(lease_open(grant, storage, *base_offset, NULL));
    return finish(&grant, out);
}

/* Exports a region's block, for the storage that is or wraps it. The lease keeps the region from sleeping. A sleep
 * changes the range's version, so no grant or import of the old memory is ever taken for the new. */
static sn_status export_block(const struct block *block, struct storage *storage, const struct grant_table *grants,
                              struct grant **out, uint64_t *offset) {
    TRY(check_awake(block));
    const struct range *range = block->range;
    uint64_t base_offset = storage->address - range->storage.address;
    *offset += base_offset;
    BEGIN_GRANT(GRANT_VIRTUAL, storage->serial, range->version, block->region->device, 1);
    grant->group = ref(block->region->exports);
    TRY(add_piece(grant, 0, range->mappings[0].physical));
    TRY(lease_open(grant, storage, base_offset, NULL));
    return finish(&grant, out);
}

sn_status memory_handle(struct storage *storage, char handle[64], CUdeviceptr *base, size_t *size) {
    if (storage->imported)
        return fail(SN_UNSUPPORTED, "the driver cannot export what it imported; pass on the parcel or the raw handle");
    TRY(DRIVER(cuMemGetAddressRange, base, size, storage->address));
    WITHOUT_FILE_SIGNAL();
    if (storage->kind == SN_MEMORY_LEGACY)
        return legacy_export(*base, (CUipcMemHandle *)handle);
    sn_status status = DRIVER(cuMemPoolExportPointer, (CUmemPoolPtrExportData *)handle, *base);
    if (status == SN_INVALID_ARGUMENT)
        return fail(SN_UNSUPPORTED, "the buffer's pool is not shareable, or has yet to be exported");
    return status;
}

/* Exports legacy memory, or memory from `pool` if that is not null. */
static sn_status export_by_handle(struct storage *storage, struct pool *pool, const struct grant_table *grants,
                                  struct grant **out, uint64_t *base_offset) {
    CUdeviceptr base;
    size_t size;
    TRY(DRIVER(cuMemGetAddressRange, &base, &size, storage->address));
    *base_offset = storage->address - base;
    BEGIN_GRANT(pool ? GRANT_POOLED : GRANT_LEGACY, storage->serial, 0, storage->resource.device, 0);
    if (pool) /* The driver exports a pointer only after its pool. */
        TRY(export_pool(pool, grants, &grant->pool));
    TRY(memory_handle(storage, grant->handle, &base, &size));
    grant->size = size;
    TRY(lease_open(grant, storage, *base_offset, NULL));
    return finish(&grant, out);
}

sn_status export_buffer(struct span *span, const struct grant_table *grants, struct grant **out, uint64_t *offset) {
    struct storage *storage = span->storage;
    *offset = span->offset;
    if (storage->is_frame)
        return fail(SN_UNSUPPORTED, "a channel's frame cannot be exported; copy it, or have the peer join the channel");
    if (storage->is_attached)
        return fail(SN_UNSUPPORTED, "an attachment's buffer cannot be exported; copy it, or have the peer get the key");
    if ((*out = origin_grant(storage->origin)))
        return SN_OK;
    if (block_of(storage))
        return export_block(block_of(storage), storage, grants, out, offset);
    if (as_range(storage))
        return export_range(as_range(storage), span, grants, out, offset);
    ENTER(storage->resource.device);
    UNREFFED struct pool *pool = NULL;
    TRY(storage_pool(storage, &pool));
    uint64_t base_offset = 0;
    if (storage->kind == SN_MEMORY_SHARED)
        TRY(export_foreign_mappings(storage, grants, out, &base_offset));
    else if (storage->kind == SN_MEMORY_LEGACY || pool)
        TRY(export_by_handle(storage, pool, grants, out, &base_offset));
    else
        return fail(SN_UNSUPPORTED, "%s memory cannot be exported; %s SN_MEMORY_SHARED or from a shareable pool",
                    memory_name(storage->kind), storage->borrowed ? "copy it to a buffer that is" : "create it as");
    *offset += base_offset;
    return SN_OK;
}

sn_status export_pool(struct pool *pool, const struct grant_table *grants, struct grant **out) {
    if ((*out = origin_grant(pool->origin)))
        return SN_OK;
    BEGIN_GRANT(GRANT_POOL, pool->serial, 0, pool->resource.device, 1);
    int fd;
    TRY(pool_export(pool, &fd));
    TRY(fd_adopt(fd, &grant->pieces[0].fd));
    TRY(lease_open(grant, pool, 0, NULL));
    return finish(&grant, out);
}

sn_status export_event(struct event *event, const struct grant_table *grants, struct grant **out) {
    if ((*out = origin_grant(event->origin)))
        return SN_OK;
    BEGIN_GRANT(GRANT_EVENT, event->serial, 0, event->device, 0);
    TRY(event_export(event, (CUipcEventHandle *)grant->handle));
    TRY(lease_open(grant, event, 0, event->device));
    event->in_parcel = true;
    return finish(&grant, out);
}

#include "runtime/memory/region.h"

#include "runtime/memory/plain.h"

static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;
static struct link *all_blocks;

void block_drop_backup(struct block *block) {
    if (block->backup)
        block->region->host_size -= block->backup->size;
    unref(TAKE(block->backup));
}

static void block_destroy(struct object *object) {
    struct block *block = (struct block *)object;
    {
        LOCK(&blocks_lock);
        link_remove(&block->link);
    }
    block_drop_backup(block);
    block->region->size -= block->range->reserved;
    unref(block->region);
    free(block);
}

static const struct object_type block_type = {.destroy = block_destroy};

struct block *block_of(const struct storage *storage) {
    if (storage->parent && storage->origin == &storage->parent->object)
        storage = (const struct storage *)storage->parent;
    struct object *origin = storage->is_attached ? NULL : storage->origin; /* An attachment's can change. */
    return origin && origin->type == &block_type ? (struct block *)origin : NULL;
}

sn_status check_awake(const struct block *block) {
    if (!block->region->is_closed)
        return SN_OK;
    return fail(SN_OUT_OF_RANGE, "the memory's region is %s; wake it first",
                block->region->is_asleep ? "asleep" : "being put to sleep by another thread");
}

static struct range *range_touching(CUdeviceptr address, size_t size) {
    LOCK(&blocks_lock);
    EACH(block, block, all_blocks) {
        struct storage *storage = &block->range->storage;
        if ((address - storage->address < block->range->reserved || storage->address - address < size) &&
            ref_if_alive(&storage->resource.object))
            return block->range;
    }
    return NULL;
}

sn_status find_block(CUdeviceptr address, size_t size, struct range **out) {
    UNREFFED struct range *range = range_touching(address, size);
    if (range) {
        TRY(check_awake(block_of(&range->storage)));
        if (!fits(address - range->storage.address, size, range->reserved))
            return fail(SN_OUT_OF_RANGE, "only some of the %zu bytes are in a region's allocation", size);
    }
    *out = TAKE(range);
    return SN_OK;
}

sn_status blocks_list(const struct memory_region *region, struct blocks *out) {
    LOCK(&blocks_lock);
    EACH(block, block, all_blocks) {
        if (block->region != region)
            continue;
        TRY(MAKE_ROOM(out->items, out->count, out->capacity));
        if (ref_if_alive(&block->range->storage.resource.object))
            out->items[out->count++] = block;
    }
    return SN_OK;
}

void blocks_free(struct blocks *blocks) {
    for (size_t i = 0; i < blocks->count; i++)
        unref(blocks->items[i]->range);
    free(blocks->items);
}

sn_status block_map(struct block *block, int64_t deadline) {
    UNREFFED struct physical *physical = NULL;
    TRY(physical_create_by(block->region->device, block->range->reserved, true, deadline, &physical));
    return range_map(block->range, 0, physical, SN_ACCESS_READ_WRITE);
}

/* Virtual memory on the host takes a third less time to pin than cuMemHostAlloc does, and freeing it does not stall. */
static sn_status create_on_host(struct device *device, size_t size, struct storage **out) {
    UNREFFED struct physical *physical = NULL;
    UNREFFED struct range *range = NULL;
    sn_status status = physical_create_on_host(device, size, &physical);
    if (status == SN_UNSUPPORTED)
        return pinned_create(device, size, 0, out);
    TRY(status);
    TRY(range_reserve(device, size, 0, &range));
    TRY(range_map(range, 0, physical, SN_ACCESS_READ_WRITE));
    *out = &TAKE(range)->storage;
    return SN_OK;
}

sn_status block_make_backup(struct block *block) {
    if (block->backup)
        return SN_OK;
    TRY(create_on_host(block->region->device, block->range->reserved, &block->backup));
    block->region->host_size += block->backup->size;
    return SN_OK;
}

static void region_destroy(struct object *object) {
    unref(((struct memory_region *)object)->exports);
    free(object);
}

static void exports_destroy(struct object *object) {
    free(object);
}

sn_status sn_memory_region_create(sn_device device, sn_memory_region *out) {
    static const struct object_type type = {.destroy = region_destroy}, exports_type = {.destroy = exports_destroy};
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    NEW_OBJECT(memory_region, region, &type);
    NEW_OBJECT(object, exports, &exports_type);
    pthread_mutex_init(&region->lock, NULL);
    region->device = d;
    region->exports = TAKE(exports);
    return OPEN_HANDLE(memory_region, TAKE(region), out);
}

sn_status sn_memory_region_release(sn_memory_region region) {
    return RELEASE(memory_region, region);
}

static sn_status add_block(struct memory_region *region, struct range *range) {
    NEW_OBJECT(block, block, &block_type);
    block->region = ref(region);
    block->range = range;
    region->size += range->reserved;
    range->storage.layout = &range->layout;
    range->storage.origin = ref(block);
    TRY(block_map(block, NEVER));
    LOCK(&blocks_lock);
    link_add(&all_blocks, &block->link);
    return SN_OK;
}

sn_status sn_memory_region_allocate(sn_memory_region region, size_t size, sn_buffer *out, void **address) {
    CLEAR(address);
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(memory_region, r, region);
    TRY(check_allocation_size(size));
    ENTER(r->device);
    LOCK(&r->lock);
    if (r->is_asleep)
        return fail(SN_IN_USE, "the region is asleep; wake it first");
    UNREFFED struct range *range = NULL;
    TRY(range_reserve(r->device, round_up(size, r->device->page_size), 0, &range));
    TRY(add_block(r, range));
    TRY(buffer_open(ref(range), (struct view){.size = size}, out));
    if (address)
        *address = to_pointer(range->storage.address);
    return SN_OK;
}

sn_status sn_memory_region_describe(sn_memory_region region, sn_memory_region_info *info) {
    BEGIN_WITH_STRUCT(sn_memory_region_info, info);
    RESOLVE(memory_region, r, region);
    sn_memory_region_info ours = {
        .is_asleep = r->is_asleep, .device = r->device->handle, .size = r->size, .host_size = r->host_size};
    WRITE_STRUCT(info, ours);
    return SN_OK;
}

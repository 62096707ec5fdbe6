#include "runtime/memory/range.h"

#include "runtime/memory/region.h"

struct mapping_table {
    struct mapping_table *older;
    struct mapping items[];
};

static void unmap(struct range *range, struct mapping *mapping) {
    driver.cuMemUnmap(range->storage.address + mapping->offset, mapping->physical->size);
    unref(mapping->physical);
}

static void retire(struct resource *resource, enum outcome outcome) {
    struct range *range = (struct range *)resource;
    for (size_t i = 0; i < range->count; i++)
        unmap(range, &range->mappings[i]);
    if (range->storage.address)
        driver.cuMemAddressFree(range->storage.address, range->reserved);
    for (struct mapping_table *table = range->tables, *older; table; table = older) {
        older = table->older;
        free(table);
    }
    storage_free(&range->storage);
}

/* The index of the first mapping that ends after `offset`. */
static size_t first_after(const struct range *range, size_t offset) {
    size_t low = 0, high = range->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (mapping_end(&range->mappings[middle]) > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* Like range_find, but a mapping that is leaving still counts. It may only be losing some access, or it may stay. */
static sn_status find_mapped(const struct range *range, size_t offset, size_t size, size_t *first, size_t *count) {
    size_t i = *first = first_after(range, offset);
    for (size_t at = offset; at < offset + size; at = mapping_end(&range->mappings[i++]))
        if (i == range->count || range->mappings[i].offset > at)
            return fail(SN_OUT_OF_RANGE, "nothing is mapped at offset %zu of the range", at);
    *count = i - *first;
    return SN_OK;
}

sn_status range_find(const struct range *range, size_t offset, size_t size, size_t *first, size_t *count) {
    TRY(find_mapped(range, offset, size, first, count));
    for (size_t i = *first; i < *first + *count; i++)
        if (range->mappings[i].leaving)
            return fail(SN_OUT_OF_RANGE, "what is mapped at offset %zu of the range is being unmapped or losing access",
                        range->mappings[i].offset);
    return SN_OK;
}

static sn_status access_at(struct range *range, size_t offset, struct device *device, sn_access *out) {
    ENTER(range->storage.resource.device);
    CUmemLocation location = device_location(device);
    unsigned long long flags;
    TRY(DRIVER(cuMemGetAccess, &flags, &location, range->storage.address + offset));
    *out = (sn_access)flags;
    return SN_OK;
}

static sn_status admit(const struct span *span, struct device *device, bool writing) {
    struct range *range = (struct range *)span->storage;
    if (span->size == 0)
        return SN_OK;
    const struct block *block = block_of(&range->storage);
    if (block)
        TRY(check_awake(block));
    TRY(check_within("the buffer that this is a slice of", span->offset, span->size, range->storage.size));
    size_t first, count;
    sn_status status = range_find(range, span->offset, span->size, &first, &count);
    if (status != SN_OK && range->storage.is_attached)
        return fail(status, "the buffer's attachment is %s",
                    range->count ? "being updated or put to sleep by another thread" : "asleep; wake it first");
    TRY(status);
    for (struct mapping *mapping = &range->mappings[first]; count-- > 0; mapping++) {
        sn_access access = mapping->access;
        if (device != range->storage.resource.device)
            TRY(access_at(range, mapping->offset, device, &access));
        if (access < (writing ? SN_ACCESS_READ_WRITE : SN_ACCESS_READ))
            return fail(SN_DENIED, "the stream's device, %d, may not %s the memory at offset %zu of its range",
                        device->ordinal, writing ? "write" : "read", mapping->offset);
    }
    return SN_OK;
}

static const struct storage_type range_type = {{RESOURCE_OBJECT, .retire = retire}, .admit = admit};

struct range *as_range(struct storage *storage) {
    return type_of(storage) == &range_type ? (struct range *)storage : NULL;
}

sn_status range_reserve(struct device *device, size_t size, size_t alignment, struct range **out) {
    NEW_STORAGE(range, range, &range_type, device);
    pthread_mutex_init(&range->editing, NULL);
    pthread_rwlock_init(&range->layout, NULL);
    range->storage.kind = SN_MEMORY_SHARED;
    range->storage.size = range->reserved = size;
    TRY(DRIVER(cuMemAddressReserve, &range->storage.address, size,
               alignment > device->page_size ? alignment : device->page_size, 0, 0));
    *out = TAKE(range);
    return SN_OK;
}

static sn_status make_room_to_map(struct range *range, size_t count) {
    if (count <= range->capacity)
        return SN_OK;
    size_t capacity = range->capacity + count;
    struct mapping_table *table = malloc(sizeof *table + capacity * sizeof *table->items);
    if (!table)
        return fail_no_memory();
    if (range->count > 0)
        memcpy(table->items, range->mappings, range->count * sizeof *table->items);
    table->older = range->tables;
    range->tables = table;
    range->mappings = table->items;
    range->capacity = capacity;
    return SN_OK;
}

static sn_status set_access(struct range *range, size_t offset, size_t size, struct device *device, sn_access access) {
    CUmemAccessDesc description = {device_location(device), access};
    return DRIVER(cuMemSetAccess, range->storage.address + offset, size, &description, 1);
}

/* Does the driver's part of a mapping, or nothing. */
static sn_status map(struct range *range, const struct mapping *mapping) {
    CUdeviceptr address = range->storage.address + mapping->offset;
    size_t size = mapping->physical->size;
    sn_status status = DRIVER(cuMemMap, address, size, 0, mapping->physical->native, 0);
    if (status == SN_UNSUPPORTED) /* The driver maps whole allocations only. */
        return fail(SN_INVALID_ARGUMENT, "the physical memory is not %zu bytes, as was stated", size);
    TRY(status);
    if (mapping->access != SN_ACCESS_NONE)
        status = set_access(range, mapping->offset, size, range->storage.resource.device, mapping->access);
    if (status != SN_OK)
        driver.cuMemUnmap(address, size);
    return status;
}

sn_status range_map(struct range *range, size_t offset, struct physical *physical, sn_access access) {
    struct device *device = range->storage.resource.device;
    TRY(check_granular(device, "offset", offset));
    TRY(check_within("the range", offset, physical->size, range->reserved));
    TRY(make_room_to_map(range, range->count + 1));
    struct mapping *place = &range->mappings[first_after(range, offset)], *end = &range->mappings[range->count];
    if (place < end && place->offset < offset + physical->size)
        return fail(SN_IN_USE, "%zu bytes at offset %zu overlap the %zu that are mapped at offset %zu", physical->size,
                    offset, place->physical->size, place->offset);
    struct mapping mapping = {offset, physical, access, false};
    TRY(map(range, &mapping));
    ref(physical);
    if (place == end) { /* No reader looks at the entry until it is counted. */
        *place = mapping;
        range->count++;
        return SN_OK;
    }
    WRITE_LOCK(&range->layout);
    memmove(place + 1, place, (size_t)(end - place) * sizeof *place);
    *place = mapping;
    range->count++;
    range->version++;
    return SN_OK;
}

void host_copy_begin(struct host_copy *copy, const struct span *span) {
    struct range *range = span->storage->layout ? as_range(span->storage) : NULL;
    if (!range)
        return;
    *copy = (struct host_copy){.range = range, .offset = span->offset, .size = span->size};
    LOCK(&range->storage.resource.lock);
    link_add(&range->host_copies, &copy->link);
    pthread_rwlock_unlock(&range->layout);
}

void host_copy_end(struct host_copy *copy) {
    if (!copy->range)
        return;
    read_lock(&copy->range->layout); /* Closing the span unlocks it. */
    LOCK(&copy->range->storage.resource.lock);
    link_remove(&copy->link);
}

static bool is_being_copied(struct range *range, size_t start, size_t end) {
    LOCK(&range->storage.resource.lock);
    EACH(host_copy, copy, range->host_copies)
        if (copy->offset < end && start < copy->offset + copy->size)
            return true;
    return false;
}

static void mark_leaving(struct range *range, size_t first, size_t count, bool leaving) {
    for (size_t i = first; i < first + count; i++)
        range->mappings[i].leaving = leaving;
}

static sn_status lock_out_users(struct range *range, int64_t deadline) {
    return write_lock_by(&range->layout, deadline)
               ? SN_OK
               : fail(SN_TIMEOUT, "another thread is still queueing work on the memory");
}

/* Waits until nothing uses mappings that have been marked as leaving. Calls that passed their check before the mark
 * finish first, then uploads and downloads, and then the work that they all queued. */
static sn_status await_users(struct range *range, size_t first, size_t count, int64_t deadline) {
    TRY(lock_out_users(range, deadline));
    pthread_rwlock_unlock(&range->layout);
    size_t start = range->mappings[first].offset, end = mapping_end(&range->mappings[first + count - 1]);
    for (int64_t began = now(); is_being_copied(range, start, end);)
        if (!pause_polling(began, deadline))
            return fail(SN_TIMEOUT, "another thread's upload or download of the memory is still running");
    return resource_synchronize(&range->storage.resource, deadline);
}

/* Takes `layout` for writing, once nothing uses these mappings. */
static sn_status lock_when_unused(struct range *range, size_t first, size_t count, int64_t deadline) {
    mark_leaving(range, first, count, true);
    sn_status status = count ? await_users(range, first, count, deadline) : SN_OK;
    status = status ? status : lock_out_users(range, deadline);
    mark_leaving(range, first, count, false);
    return status;
}

/* Hold `layout` for writing. */
static void remove_mappings(struct range *range, size_t first, size_t count) {
    struct mapping *place = &range->mappings[first];
    for (size_t i = 0; i < count; i++)
        unmap(range, &place[i]);
    range->count -= count;
    memmove(place, place + count, (range->count - first) * sizeof *place);
    range->version++;
}

sn_status range_unmap(struct range *range, size_t first, size_t count, int64_t deadline) {
    TRY(lock_when_unused(range, first, count, deadline));
    remove_mappings(range, first, count);
    pthread_rwlock_unlock(&range->layout);
    return SN_OK;
}

sn_status range_await_users(struct range *range, int64_t deadline) {
    return await_users(range, 0, range->count, deadline);
}

void range_unmap_unused(struct range *range) {
    WRITE_LOCK(&range->layout);
    if (range->count > 0)
        remove_mappings(range, 0, range->count);
}

static void unmap_all(struct range *range, const struct mapping *mappings, size_t count) {
    for (size_t i = 0; i < count; i++)
        driver.cuMemUnmap(range->storage.address + mappings[i].offset, mappings[i].physical->size);
}

static sn_status map_all(struct range *range, const struct mapping *mappings, size_t count) {
    for (size_t i = 0; i < count; i++) {
        sn_status status = map(range, &mappings[i]);
        if (status != SN_OK) {
            unmap_all(range, mappings, i);
            return status;
        }
    }
    return SN_OK;
}

sn_status range_replace(struct range *range, const struct mapping *mappings, size_t count, int64_t deadline) {
    TRY(make_room_to_map(range, count));
    TRY(lock_when_unused(range, 0, range->count, deadline));
    GUARD(pthread_rwlock_t *, write_unlock_at_exit) = &range->layout;
    unmap_all(range, range->mappings, range->count);
    sn_status status = map_all(range, mappings, count);
    if (status != SN_OK && map_all(range, range->mappings, range->count) == SN_OK)
        return status;
    for (size_t i = 0; i < range->count; i++)
        unref(range->mappings[i].physical);
    range->count = status == SN_OK ? count : 0;
    for (size_t i = 0; i < range->count; i++) {
        range->mappings[i] = mappings[i];
        ref(mappings[i].physical);
    }
    range->version++;
    return status;
}

static sn_status find_whole_mappings(struct range *range, size_t offset, size_t size, size_t *first, size_t *count) {
    TRY(check_within("the range", offset, size, range->reserved));
    if (size == 0)
        return fail(SN_INVALID_ARGUMENT, "the size is 0");
    TRY(range_find(range, offset, size, first, count));
    size_t start = range->mappings[*first].offset, end = mapping_end(&range->mappings[*first + *count - 1]);
    if (start == offset && end == offset + size)
        return SN_OK;
    return fail(SN_INVALID_ARGUMENT,
                "%zu bytes at offset %zu split a mapping; the whole ones are %zu bytes at offset %zu", size, offset,
                end - start, start);
}

/* Resolves a range, and keeps other threads from changing its mappings to the end of the scope. */
#define EDIT_RANGE(name, public, deadline) \
    RESOLVE(range, name, public);          \
    ENTER(name->storage.resource.device);  \
    LOCK_EDITING(name, deadline)

static pthread_rwlock_t *lock_for_reading(struct range *range) {
    read_lock(&range->layout);
    return &range->layout;
}

/* The same for a call that only looks at the mappings, and so need not wait for another thread's change to finish. */
#define READ_RANGE(name, public)  \
    RESOLVE(range, name, public); \
    GUARD(pthread_rwlock_t *, write_unlock_at_exit) = lock_for_reading(name)

sn_status sn_range_reserve(sn_device device, size_t size, size_t alignment, sn_range *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    TRY(check_allocation_size(size));
    TRY(check_granular(d, "size", size));
    if (alignment & (alignment - 1))
        return fail(SN_INVALID_ARGUMENT, "the alignment is %zu, which is not a power of two", alignment);
    ENTER(d);
    struct range *range;
    TRY(range_reserve(d, size, alignment, &range));
    range->storage.layout = &range->layout;
    return OPEN_HANDLE(range, range, out);
}

sn_status sn_range_release(sn_range range) {
    return RELEASE(range, range);
}

sn_status sn_range_address(sn_range range, void **out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(range, r, range);
    *out = to_pointer(r->storage.address);
    return SN_OK;
}

sn_status sn_range_map(sn_range range, size_t offset, sn_physical physical) {
    BEGIN();
    EDIT_RANGE(r, range, NEVER);
    RESOLVE(physical, p, physical);
    return range_map(r, offset, p, SN_ACCESS_NONE);
}

sn_status sn_range_unmap(sn_range range, size_t offset, size_t size, int timeout_ms) {
    BEGIN();
    DEADLINE(deadline, timeout_ms);
    EDIT_RANGE(r, range, deadline);
    size_t first, count;
    TRY(find_whole_mappings(r, offset, size, &first, &count));
    return range_unmap(r, first, count, deadline);
}

sn_status sn_range_set_access(sn_range range, size_t offset, size_t size, sn_device device, sn_access access) {
    BEGIN();
    EDIT_RANGE(r, range, NEVER);
    RESOLVE_DEVICE(d, device);
    TRY(check_access(access));
    size_t first, count;
    TRY(find_whole_mappings(r, offset, size, &first, &count));
    bool takes_away = false;
    for (size_t i = first; i < first + count; i++) {
        sn_access old;
        TRY(access_at(r, r->mappings[i].offset, d, &old));
        takes_away |= old > access;
        if (access != SN_ACCESS_NONE)
            TRY(device_choose(device, r->mappings[i].physical->device, &d));
    }
    mark_leaving(r, first, count, takes_away);
    sn_status status = takes_away ? await_users(r, first, count, NEVER) : SN_OK;
    status = status ? status : set_access(r, offset, size, d, access);
    if (status == SN_OK && d == r->storage.resource.device)
        for (size_t i = first; i < first + count; i++)
            r->mappings[i].access = access;
    mark_leaving(r, first, count, false);
    return status;
}

sn_status sn_range_access(sn_range range, size_t offset, sn_device device, sn_access *out) {
    BEGIN_WITH_OUTPUT(out);
    READ_RANGE(r, range);
    RESOLVE_DEVICE(d, device);
    TRY(check_within("the range", offset, 1, r->reserved));
    TRY(find_mapped(r, offset, 1, &(size_t){0}, &(size_t){0}));
    return access_at(r, offset, d, out);
}

sn_status sn_range_buffer(sn_range range, size_t offset, size_t size, sn_buffer *out) {
    BEGIN_WITH_OUTPUT(out);
    READ_RANGE(r, range);
    TRY(check_within("the range", offset, size, r->reserved));
    TRY(find_mapped(r, offset, size, &(size_t){0}, &(size_t){0}));
    return buffer_open(ref(r), (struct view){offset, size, false}, out);
}

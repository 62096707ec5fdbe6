#include "runtime/memory/range.h"

#include "base/clock.h"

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
    free(range->mappings);
    storage_free(&range->storage);
}

/* The number of the first mapping that ends after `offset`. */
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

sn_status range_find(const struct range *range, size_t offset, size_t size, size_t *first, size_t *count) {
    size_t i = *first = first_after(range, offset);
    for (size_t at = offset; at < offset + size; at = mapping_end(&range->mappings[i++]))
        if (i == range->count || range->mappings[i].offset > at || range->mappings[i].leaving)
            return fail(SN_OUT_OF_RANGE, "nothing is mapped at offset %zu of the range", at);
    *count = i - *first;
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
    TRY(check_within("the buffer that this is a slice of", span->offset, span->size, range->storage.size));
    size_t first, count;
    TRY(range_find(range, span->offset, span->size, &first, &count));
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

static sn_status make_room_to_map(struct range *range) {
    WRITE_LOCK(&range->layout);
    return MAKE_ROOM(range->mappings, range->count, range->capacity);
}

static sn_status set_access(struct range *range, size_t offset, size_t size, struct device *device, sn_access access) {
    CUmemAccessDesc description = {device_location(device), access};
    return DRIVER(cuMemSetAccess, range->storage.address + offset, size, &description, 1);
}

sn_status range_map(struct range *range, size_t offset, struct physical *physical, sn_access access) {
    struct device *device = range->storage.resource.device;
    TRY(check_granular(device, "offset", offset));
    TRY(check_within("the range", offset, physical->size, range->reserved));
    TRY(make_room_to_map(range));
    struct mapping *place = &range->mappings[first_after(range, offset)], *end = &range->mappings[range->count];
    if (place < end && place->offset < offset + physical->size)
        return fail(SN_IN_USE, "%zu bytes at offset %zu overlap the %zu that are mapped at offset %zu", physical->size,
                    offset, place->physical->size, place->offset);
    sn_status status = DRIVER(cuMemMap, range->storage.address + offset, physical->size, 0, physical->native, 0);
    if (status == SN_UNSUPPORTED) /* The driver maps whole allocations only. */
        return fail(SN_INVALID_ARGUMENT, "the physical memory is not %zu bytes, as was stated", physical->size);
    TRY(status);
    struct mapping mapping = {offset, ref(physical), access, false};
    if (access != SN_ACCESS_NONE && (status = set_access(range, offset, physical->size, device, access)) != SN_OK) {
        unmap(range, &mapping);
        return status;
    }
    WRITE_LOCK(&range->layout);
    memmove(place + 1, place, (size_t)(end - place) * sizeof *place);
    *place = mapping;
    range->count++;
    range->version++;
    return SN_OK;
}

static void mark_leaving(struct range *range, size_t first, size_t count, bool leaving) {
    WRITE_LOCK(&range->layout);
    for (size_t i = first; i < first + count; i++)
        range->mappings[i].leaving = leaving;
}

sn_status range_unmap(struct range *range, size_t first, size_t count, int64_t deadline) {
    mark_leaving(range, first, count, true);
    sn_status status = resource_synchronize(&range->storage.resource, deadline);
    if (status != SN_OK) {
        mark_leaving(range, first, count, false);
        return status;
    }
    WRITE_LOCK(&range->layout);
    struct mapping *place = &range->mappings[first];
    for (size_t i = 0; i < count; i++)
        unmap(range, &place[i]);
    range->count -= count;
    memmove(place, place + count, (range->count - first) * sizeof *place);
    range->version++;
    return SN_OK;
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

/* Resolves a range, and holds it still to the end of the scope. */
#define EDIT_RANGE(name, public)          \
    RESOLVE(range, name, public);         \
    ENTER(name->storage.resource.device); \
    LOCK(&name->editing)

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
    EDIT_RANGE(r, range);
    RESOLVE(physical, p, physical);
    return range_map(r, offset, p, SN_ACCESS_NONE);
}

sn_status sn_range_unmap(sn_range range, size_t offset, size_t size, int timeout_ms) {
    BEGIN();
    DEADLINE(deadline, timeout_ms);
    EDIT_RANGE(r, range);
    size_t first, count;
    TRY(find_whole_mappings(r, offset, size, &first, &count));
    return range_unmap(r, first, count, deadline);
}

sn_status sn_range_set_access(sn_range range, size_t offset, size_t size, sn_device device, sn_access access) {
    BEGIN();
    EDIT_RANGE(r, range);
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
    sn_status status = takes_away ? resource_synchronize(&r->storage.resource, NEVER) : SN_OK;
    status = status ? status : set_access(r, offset, size, d, access);
    WRITE_LOCK(&r->layout);
    for (size_t i = first; i < first + count; i++) {
        r->mappings[i].leaving = false;
        if (status == SN_OK && d == r->storage.resource.device)
            r->mappings[i].access = access;
    }
    return status;
}

sn_status sn_range_access(sn_range range, size_t offset, sn_device device, sn_access *out) {
    BEGIN_WITH_OUTPUT(out);
    EDIT_RANGE(r, range);
    RESOLVE_DEVICE(d, device);
    TRY(check_within("the range", offset, 1, r->reserved));
    TRY(range_find(r, offset, 1, &(size_t){0}, &(size_t){0}));
    return access_at(r, offset, d, out);
}

sn_status sn_range_buffer(sn_range range, size_t offset, size_t size, sn_buffer *out) {
    BEGIN_WITH_OUTPUT(out);
    EDIT_RANGE(r, range);
    TRY(check_within("the range", offset, size, r->reserved));
    TRY(range_find(r, offset, size, &(size_t){0}, &(size_t){0}));
    return buffer_open(ref(r), (struct view){offset, size, false}, out);
}

/* SN_MEMORY_SHARED: ranges that map their own memory, once or step by step. */
#include "runtime/memory/range.h"

/* Mapping a step costs much the same whatever its size, so each step adds at least an eighth to the buffer, if the
 * device has room for that. */
static sn_status grow(struct range *range, size_t size, int64_t deadline) {
    struct device *device = range->storage.resource.device;
    size_t mapped = range->count ? mapping_end(&range->mappings[range->count - 1]) : 0;
    if (size > mapped) {
        size_t needed = round_up(size - mapped, device->page_size);
        size_t ample = smaller(mapped / 8 / device->page_size * device->page_size, range->reserved - mapped);
        UNREFFED struct physical *step = NULL;
        if (ample > needed)
            TRY(physical_create_if_room(device, ample, &step));
        if (!step)
            TRY(physical_create_by(device, needed, true, deadline, &step));
        TRY(range_map(range, mapped, step, SN_ACCESS_READ_WRITE));
    }
    range->storage.size = size;
    return SN_OK;
}

static sn_status shrink(struct range *range, size_t size, int64_t deadline) {
    size_t kept = range->count;
    while (kept > 0 && range->mappings[kept - 1].offset >= size)
        kept--;
    if (kept < range->count)
        TRY(range_unmap(range, kept, range->count - kept, deadline));
    range->storage.size = size;
    return SN_OK;
}

static sn_status create(struct device *device, size_t size, size_t max_size, struct range **out) {
    UNREFFED struct range *range = NULL;
    TRY(range_reserve(device, round_up(max_size, device->page_size), 0, &range));
    TRY(grow(range, size, NEVER));
    *out = TAKE(range);
    return SN_OK;
}

sn_status shared_create(struct device *device, size_t size, struct storage **out) {
    struct range *range;
    TRY(create(device, size, size, &range));
    *out = &range->storage;
    return SN_OK;
}

static sn_status check_size(size_t size, size_t max_size) {
    return size <= max_size ? SN_OK : fail(SN_OUT_OF_RANGE, "%zu bytes is more than the max_size, %zu", size, max_size);
}

sn_status sn_buffer_create_growable(sn_device device, size_t size, size_t max_size, sn_buffer *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    TRY(check_size(size, max_size));
    TRY(check_allocation_size(max_size));
    ENTER(d);
    struct range *range;
    TRY(create(d, size, max_size, &range));
    range->max_size = max_size;
    range->storage.layout = &range->layout;
    return buffer_open(range, (struct view){.size = WHOLE}, out);
}

sn_status sn_buffer_resize(sn_buffer buffer, size_t size, int timeout_ms) {
    BEGIN();
    RESOLVE_STORAGE(storage, buffer);
    DEADLINE(deadline, timeout_ms);
    if (storage_pin->view.size != WHOLE)
        return fail(SN_INVALID_ARGUMENT,
                    "only a buffer from sn_buffer_create_growable can be resized, not even its slices");
    struct range *range = as_range(storage);
    TRY(check_size(size, range->max_size));
    ENTER(storage->resource.device);
    LOCK_EDITING(range, deadline);
    return size >= storage->size ? grow(range, size, deadline) : shrink(range, size, deadline);
}

/* Frame information, checked alike on its way into a ring and out of it. */
#include "base/clock.h"
#include "base/element.h"
#include "channel/protocol.h"

/* Fills in the strides if they are all zero, and gives how many bytes the part spans. A stride of 2^63 or more reads as
 * negative, and that or an overflow gives UINT64_MAX. */
static uint64_t measure(sn_part *part) {
    int64_t *strides = (int64_t *)part->strides, low, high;
    bool all_zero = true;
    for (size_t i = 0; i < part->rank; i++)
        all_zero &= strides[i] == 0;
    bool overflows = all_zero && !dense_strides(part->element, part->rank, part->shape, strides);
    if (!strided_extent(part->element, part->rank, part->shape, strides, &low, &high))
        return UINT64_MAX;
    return high > 0 && (overflows || low < 0) ? UINT64_MAX : (uint64_t)high;
}

static sn_status check_part(sn_part *part, size_t index, size_t frame_size) {
    if (!memchr(part->name, 0, sizeof part->name))
        return fail(SN_INVALID_ARGUMENT, "the name of part %zu does not end within %zu bytes", index,
                    sizeof part->name);
    if (sn_element_size(part->element) == 0)
        return fail(SN_INVALID_ARGUMENT, "part \"%s\" has element %d, which is not an sn_element", part->name,
                    part->element);
    if (part->rank > SN_MAX_RANK)
        return fail(SN_LIMIT, "part \"%s\" has rank %u, and the limit is %d", part->name, part->rank, SN_MAX_RANK);
    size_t extent = measure(part);
    if (!fits(part->offset, extent, frame_size))
        return fail(SN_OUT_OF_RANGE, "part \"%s\" spans %zu bytes from offset %zu, but the frame has %zu", part->name,
                    extent, (size_t)part->offset, frame_size);
    return SN_OK;
}

static sn_part *parts_of(const struct record *record) {
    return (sn_part *)(record + 1);
}

static void *user_of(const struct geometry *geometry, const struct record *record) {
    return parts_of(record) + geometry->max_parts;
}

sn_status record_write(const struct geometry *geometry, const sn_frame_info *info, struct record *record) {
    size_t size = info->size ? info->size : geometry->frame_size;
    if (size > geometry->frame_size)
        return fail(SN_OUT_OF_RANGE, "the size is %zu, but a slot holds %zu", size, (size_t)geometry->frame_size);
    if (info->part_count > geometry->max_parts)
        return fail(SN_LIMIT, "there are %u parts, but the producer's max_parts is %u", info->part_count,
                    geometry->max_parts);
    if (info->user_size > geometry->max_user_size)
        return fail(SN_LIMIT, "there are %zu user bytes, but the producer's max_user_size is %u",
                    (size_t)info->user_size, geometry->max_user_size);
    for (size_t i = 0; i < info->part_count; i++) {
        REQUIRE(info->parts);
        parts_of(record)[i] = info->parts[i];
        TRY(check_part(&parts_of(record)[i], i, size));
    }
    if (info->user_size > 0) {
        REQUIRE(info->user);
        memcpy(user_of(geometry, record), info->user, info->user_size);
    }
    *record =
        (struct record){size, info->time_ns ? info->time_ns : now(), info->part_count, (uint32_t)info->user_size, 0};
    return SN_OK;
}

static sn_frame_info describe(const struct geometry *geometry, const struct record *record) {
    struct record head = *(const volatile struct record *)record; /* Read once, whatever its owner does. */
    return (sn_frame_info){.part_count = head.part_count,
                           .parts = parts_of(record),
                           .user = user_of(geometry, record),
                           .user_size = head.user_size,
                           .size = head.size,
                           .time_ns = head.time_ns};
}

sn_status record_read(const struct geometry *geometry, const struct record *theirs, struct record *copy,
                      sn_frame_info *info) {
    *info = describe(geometry, theirs);
    TRY(record_write(geometry, info, copy));
    *info = describe(geometry, copy);
    return SN_OK;
}

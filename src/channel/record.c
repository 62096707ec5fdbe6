/* Frame information, checked alike on its way into a ring and out of it. */
#include "base/clock.h"
#include "channel/protocol.h"

/* In the order of sn_element. */
// clang-format off
static const struct {
    const char *name;
    size_t size;
} elements[] = {
    {"uint8", 1}, {"int8", 1}, {"uint16", 2}, {"int16", 2}, {"uint32", 4}, {"int32", 4}, {"uint64", 8}, {"int64", 8},
    {"float16", 2}, {"bfloat16", 2}, {"float32", 4}, {"float64", 8}, {"bool", 1},
    {"complex32", 4}, {"complex64", 8}, {"complex128", 16},
    {"float8_e3m4", 1}, {"float8_e4m3", 1}, {"float8_e4m3b11fnuz", 1}, {"float8_e4m3fn", 1}, {"float8_e4m3fnuz", 1},
    {"float8_e5m2", 1}, {"float8_e5m2fnuz", 1}, {"float8_e8m0fnu", 1}, {"float4_e2m1fn_x2", 1}};
// clang-format on

const char *sn_element_name(sn_element element) {
    return (size_t)element < COUNT_OF(elements) ? elements[element].name : NULL;
}

size_t sn_element_size(sn_element element) {
    return (size_t)element < COUNT_OF(elements) ? elements[element].size : 0;
}

/* Fills in dense strides. Gives the bytes from the part's first element to the end of its last, or UINT64_MAX. */
static uint64_t measure(sn_part *part) {
    bool dense = true, empty = false, overflows = false;
    for (size_t i = 0; i < part->rank; i++) {
        dense &= part->strides[i] == 0;
        empty |= part->shape[i] == 0;
    }
    uint64_t extent = sn_element_size(part->element), reach;
    for (size_t i = part->rank; i-- > 0;) {
        if (dense)
            part->strides[i] = extent;
        overflows |= __builtin_mul_overflow(part->shape[i] - (part->shape[i] > 0), part->strides[i], &reach);
        overflows |= __builtin_add_overflow(extent, reach, &extent);
    }
    return empty ? 0 : overflows ? UINT64_MAX : extent;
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

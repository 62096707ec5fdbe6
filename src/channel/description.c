/* A channel's description, checked alike on its way in and out. */
#include "channel/protocol.h"

_Static_assert(sizeof((sn_description *)0)->media_type == sizeof((struct description *)0)->media_type, "one limit");

static sn_status check_head(const sn_description *given) {
    if (given->size > SN_MAX_DESCRIPTION_SIZE)
        return fail(SN_LIMIT, "the description has %u bytes, and the limit is %d", given->size,
                    SN_MAX_DESCRIPTION_SIZE);
    if (!memchr(given->media_type, 0, sizeof given->media_type))
        return fail(SN_LIMIT, "the media type does not end within %zu bytes", sizeof given->media_type);
    for (const char *c = given->media_type; *c; c++)
        if (*c < ' ' || *c > '~')
            return fail(SN_INVALID_ARGUMENT, "byte %td of the media type is not printable ASCII",
                        c - given->media_type);
    if (sn_element_size(given->element) == 0)
        return fail(SN_INVALID_ARGUMENT, "the description has element %d, which is not an sn_element", given->element);
    if (given->rank > SN_MAX_RANK)
        return fail(SN_LIMIT, "the description has rank %u, and the limit is %d", given->rank, SN_MAX_RANK);
    return SN_OK;
}

sn_status description_check(const sn_description *given) {
    if (given->size > 0 && !given->bytes)
        return fail(SN_INVALID_ARGUMENT, "the description has a size, but its `bytes` is null");
    return check_head(given);
}

/* `out` is zeroed, and may end after the bytes. */
void description_write(const sn_description *given, struct description *out) {
    out->size = given->size;
    out->element = given->element;
    out->rank = given->rank;
    memcpy(out->shape, given->shape, given->rank * sizeof *out->shape);
    memcpy(out->media_type, given->media_type, strlen(given->media_type));
    if (given->size > 0)
        memcpy(out->bytes, given->bytes, given->size);
}

sn_status description_read(const struct description *from, size_t size, sn_description *to, void *bytes,
                           size_t capacity) {
    if (size == 0)
        return SN_OK;
    if (!fits(DESCRIPTION_HEAD, 0, size) || !fits(DESCRIPTION_HEAD, from->size, size))
        return fail(SN_BAD_MESSAGE, "the producer's description is cut short");
    sn_description ours = {
        .size = from->size, .bytes = bytes, .element = (sn_element)from->element, .rank = from->rank};
    memcpy(ours.shape, from->shape, sizeof ours.shape);
    memcpy(ours.media_type, from->media_type, sizeof ours.media_type);
    if (check_head(&ours) != SN_OK)
        return fail(SN_BAD_MESSAGE, "the producer's description is malformed: %s", failure_reason());
    if (bytes && ours.size > capacity)
        return fail(SN_LIMIT, "the description has %u bytes, and there is room for %zu", ours.size, capacity);
    if (bytes)
        memcpy(bytes, from->bytes, ours.size);
    WRITE_STRUCT(to, ours);
    return SN_OK;
}

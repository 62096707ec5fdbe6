/* Copies to and from regions of arrays. */
#include "runtime/copy/box.h"
#include "runtime/copy/transfer.h"
#include "runtime/image/array.h"

/* The source or the target of a copy: a box in an array's level, or in plain memory if `level` is null. Widths and x
 * are in bytes. */
struct side {
    CUarray level;
    size_t x, y, z;
    sn_extent extent;
    CUdeviceptr address;
    sn_layout layout;
};

static bool complete_side(uint32_t first, uint32_t *count, uint32_t whole) {
    *count = *count || first >= whole ? *count : whole - first;
    return *count > 0 && fits(first, *count, whole);
}

static sn_status locate(const char *what, const struct array *array, sn_region region, struct side *out) {
    sn_format level;
    TRY(format_of_level(array->format, region.level, &level));
    sn_region r = region;
    if ((r.width | r.height | r.depth) && (!r.width || (!r.height && level.height) || (!r.depth && level.depth)))
        return fail(SN_INVALID_ARGUMENT, "a region of %u x %u x %u texels is empty; give all its sides, or none",
                    r.width, r.height, r.depth);
    if (!complete_side(r.x, &r.width, level.width) || !complete_side(r.y, &r.height, or_one(level.height)) ||
        !complete_side(r.z, &r.depth, or_one(level.depth)))
        return fail(SN_OUT_OF_RANGE,
                    "%u x %u x %u texels at (%u, %u, %u) do not fit in level %u of %s, which has %u x %u x %u",
                    region.width, region.height, region.depth, r.x, r.y, r.z, r.level, what, level.width, level.height,
                    level.depth);
    size_t texel = texel_size(level);
    *out = (struct side){array->levels[r.level], r.x * texel, r.y, r.z, {r.width * texel, r.height, r.depth}};
    return SN_OK;
}

static sn_status copy(struct side to, struct side from, sn_extent extent, struct stream *stream) {
    CUDA_MEMCPY3D box = {.srcMemoryType = from.level ? CU_MEMORYTYPE_ARRAY : CU_MEMORYTYPE_UNIFIED,
                         .srcArray = from.level,
                         .srcXInBytes = from.x,
                         .srcY = from.y,
                         .srcZ = from.z,
                         .srcDevice = from.address,
                         .srcPitch = from.layout.pitch,
                         .srcHeight = from.layout.rows,
                         .dstMemoryType = to.level ? CU_MEMORYTYPE_ARRAY : CU_MEMORYTYPE_UNIFIED,
                         .dstArray = to.level,
                         .dstXInBytes = to.x,
                         .dstY = to.y,
                         .dstZ = to.z,
                         .dstDevice = to.address,
                         .dstPitch = to.layout.pitch,
                         .dstHeight = to.layout.rows,
                         .WidthInBytes = extent.width,
                         .Height = extent.height,
                         .Depth = extent.depth};
    ENTER_TO_QUEUE(stream->device);
    return DRIVER(cuMemcpy3DAsync, &box, stream->native);
}

static bool meet(size_t a, size_t b, size_t length) {
    return a < b + length && b < a + length;
}

/* Checks both spans before it records a use of either. A recorded use lets a loan be published, so a copy that fails
 * must not leave one. */
static sn_status use_both(const struct span *to, const struct span *from, struct stream *stream) {
    TRY(span_check(to, stream->device, true));
    TRY(span_use(from, stream, false));
    return span_note(to, stream, stream->device, true);
}

sn_status sn_array_copy(sn_array to, sn_region to_region, sn_array from, sn_region from_region, sn_stream stream) {
    BEGIN();
    RESOLVE_ARRAY(target, to);
    RESOLVE_ARRAY(source, from);
    RESOLVE(stream, s, stream);
    if (texel_size(target->format) != texel_size(source->format))
        return fail(SN_INVALID_ARGUMENT, "a texel has %zu bytes in `to`, but %zu in `from`; copy through a buffer",
                    texel_size(target->format), texel_size(source->format));
    struct side a, b;
    TRY(locate("`to`", target, to_region, &a));
    TRY(locate("`from`", source, from_region, &b));
    sn_extent extent = b.extent;
    if (extent.width > a.extent.width || extent.height > a.extent.height || extent.depth > a.extent.depth)
        return fail(SN_OUT_OF_RANGE, "`from_region` does not fit in `to_region`");
    if (a.level == b.level && meet(a.x, b.x, extent.width) && meet(a.y, b.y, extent.height) &&
        meet(a.z, b.z, extent.depth))
        return fail(SN_INVALID_ARGUMENT, "the regions overlap; copy through a buffer");
    TRY(use_both(&target_span, &source_span, s));
    return copy(a, b, extent, s);
}

static sn_status copy_with_buffer(sn_array array, sn_region region, sn_buffer buffer, sn_layout layout,
                                  sn_stream stream, bool inward) {
    RESOLVE_ARRAY(a, array);
    RESOLVE_SPAN(span, buffer);
    RESOLVE(stream, s, stream);
    struct side texels;
    TRY(locate("the array", a, region, &texels));
    TRY(box_narrow("the buffer", &span, &layout, texels.extent));
    TRY(inward ? use_both(&a_span, &span, s) : use_both(&span, &a_span, s));
    struct side bytes = {.address = span.address, .layout = layout};
    return inward ? copy(texels, bytes, texels.extent, s) : copy(bytes, texels, texels.extent, s);
}

sn_status sn_array_copy_from_buffer(sn_array to, sn_region to_region, sn_buffer from, sn_layout from_layout,
                                    sn_stream stream) {
    BEGIN();
    return copy_with_buffer(to, to_region, from, from_layout, stream, true);
}

sn_status sn_array_copy_to_buffer(sn_buffer to, sn_layout to_layout, sn_array from, sn_region from_region,
                                  sn_stream stream) {
    BEGIN();
    return copy_with_buffer(from, from_region, to, to_layout, stream, false);
}

static sn_status copy_with_host(sn_array array, sn_region region, const void *host, size_t host_size, sn_layout layout,
                                sn_stream stream, bool upload) {
    RESOLVE_ARRAY(a, array);
    RESOLVE(stream, s, stream);
    if (!host)
        return fail(SN_INVALID_ARGUMENT, "`%s` is null", upload ? "from" : "to");
    struct side texels;
    TRY(locate("the array", a, region, &texels));
    TRY(box_measure("the host memory", &layout, texels.extent, host_size, &(size_t){0}));
    ENTER(s->device);
    TRY(begin_host_copy(&a_span, s, upload));
    struct side bytes = {.address = to_address(host) + layout.offset, .layout = layout};
    TRY(upload ? copy(texels, bytes, texels.extent, s) : copy(bytes, texels, texels.extent, s));
    return DRIVER(cuStreamSynchronize, s->native);
}

sn_status sn_array_upload(sn_array to, sn_region to_region, const void *from, size_t host_size, sn_layout from_layout,
                          sn_stream stream) {
    BEGIN();
    return copy_with_host(to, to_region, from, host_size, from_layout, stream, true);
}

sn_status sn_array_download(void *to, size_t host_size, sn_layout to_layout, sn_array from, sn_region from_region,
                            sn_stream stream) {
    BEGIN();
    return copy_with_host(from, from_region, to, host_size, to_layout, stream, false);
}

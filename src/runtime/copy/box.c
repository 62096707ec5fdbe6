/* Copies and fills of rectangles and boxes. */
#include "runtime/copy/box.h"

#include "runtime/copy/transfer.h"
#include "runtime/memory/create.h"
#include "runtime/memory/range.h"

enum { PITCH_ALIGNMENT = 512, MAX_PITCH = INT32_MAX };

static sn_extent complete(sn_extent extent) {
    return (sn_extent){extent.width, extent.height ? extent.height : 1, extent.depth ? extent.depth : 1};
}

sn_status box_measure(const char *what, sn_layout *layout, sn_extent extent, size_t whole, size_t *out) {
    layout->pitch = layout->pitch ? layout->pitch : extent.width;
    layout->rows = layout->rows ? layout->rows : extent.height;
    if (extent.width > layout->pitch || extent.height > layout->rows)
        return fail(SN_OUT_OF_RANGE, "%zu rows of %zu bytes do not fit the layout of %s, which has %zu rows of %zu",
                    (size_t)extent.height, (size_t)extent.width, what, (size_t)layout->rows, (size_t)layout->pitch);
    if (__builtin_mul_overflow(extent.depth - 1, layout->rows, out) ||
        __builtin_add_overflow(*out, extent.height - 1, out) || __builtin_mul_overflow(*out, layout->pitch, out) ||
        __builtin_add_overflow(*out, extent.width, out))
        *out = SIZE_MAX;
    if (extent.width == 0)
        *out = 0;
    TRY(check_within(what, layout->offset, *out, whole));
    if (layout->pitch > MAX_PITCH && (extent.height > 1 || extent.depth > 1))
        return fail(SN_LIMIT, "the pitch of %s is %zu, and the limit is %d", what, (size_t)layout->pitch, MAX_PITCH);
    return SN_OK;
}

sn_status box_narrow(const char *what, struct span *span, sn_layout *layout, sn_extent extent) {
    TRY(box_measure(what, layout, extent, span->size, &span->size));
    span->offset += layout->offset;
    span->address += layout->offset;
    return SN_OK;
}

sn_status sn_buffer_create_pitched(sn_device device, sn_memory kind, sn_extent extent, sn_layout *layout,
                                   sn_buffer *out) {
    CLEAR(layout);
    BEGIN_WITH_OUTPUT(out);
    REQUIRE(layout);
    extent = complete(extent);
    size_t pitch = round_up(extent.width, PITCH_ALIGNMENT), size;
    if (pitch < extent.width || __builtin_mul_overflow(pitch, extent.height, &size) ||
        __builtin_mul_overflow(size, extent.depth, &size))
        size = SIZE_MAX;
    TRY(buffer_create(device, kind, size, out));
    *layout = (sn_layout){0, pitch, extent.height};
    return SN_OK;
}

static sn_status fill_layer(CUdeviceptr to, size_t pitch, uint32_t value, unsigned size, size_t count, size_t rows,
                            CUstream stream) {
    return size == 1   ? DRIVER(cuMemsetD2D8Async, to, pitch, (uint8_t)value, count, rows, stream)
           : size == 2 ? DRIVER(cuMemsetD2D16Async, to, pitch, (uint16_t)value, count, rows, stream)
                       : DRIVER(cuMemsetD2D32Async, to, pitch, value, count, rows, stream);
}

static sn_status fill(struct span *span, sn_layout layout, sn_extent extent, uint32_t value, unsigned size,
                      sn_stream stream) {
    RESOLVE(stream, s, stream);
    if (size != 1 && size != 2 && size != 4)
        return fail(SN_INVALID_ARGUMENT, "`value_size` is %u; it must be 1, 2 or 4", size);
    if (size < 4 && value >> 8 * size)
        return fail(SN_INVALID_ARGUMENT, "%u is not a value that fits in %u bytes", value, size);
    TRY(box_narrow("the buffer", span, &layout, extent));
    if ((span->address | layout.pitch | extent.width) % size != 0)
        return fail(SN_INVALID_ARGUMENT, "the address, the width and the pitch must be multiples of %u", size);
    TRY(span_use(span, s, true));
    ENTER_TO_QUEUE(s->device);
    if (layout.rows == extent.height) /* With no gap between them, the layers are one. */
        extent = (sn_extent){extent.width, extent.height * extent.depth, 1};
    for (size_t z = 0; z < extent.depth && extent.width > 0; z++)
        TRY(fill_layer(span->address + z * layout.rows * layout.pitch, layout.pitch, value, size, extent.width / size,
                       extent.height, s->native));
    return SN_OK;
}

sn_status sn_buffer_fill_box(sn_buffer buffer, sn_layout layout, sn_extent extent, uint32_t value, unsigned value_size,
                             sn_stream stream) {
    BEGIN();
    RESOLVE_SPAN(span, buffer);
    return fill(&span, layout, complete(extent), value, value_size, stream);
}

sn_status sn_buffer_fill16(sn_buffer buffer, uint16_t value, sn_stream stream) {
    BEGIN();
    RESOLVE_SPAN(span, buffer);
    return fill(&span, (sn_layout){0}, (sn_extent){span.size, 1, 1}, value, sizeof value, stream);
}

sn_status sn_buffer_fill32(sn_buffer buffer, uint32_t value, sn_stream stream) {
    BEGIN();
    RESOLVE_SPAN(span, buffer);
    return fill(&span, (sn_layout){0}, (sn_extent){span.size, 1, 1}, value, sizeof value, stream);
}

static sn_status copy(CUdeviceptr to, sn_layout to_layout, CUdeviceptr from, sn_layout from_layout, sn_extent extent,
                      struct stream *stream) {
    if (extent.width == 0)
        return SN_OK;
    if (extent.height == 1 && extent.depth == 1) /* A single row may be wider than any pitch. */
        return DRIVER(cuMemcpyAsync, to, from, extent.width, stream->native);
    CUDA_MEMCPY3D box = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                         .srcDevice = from,
                         .srcPitch = from_layout.pitch,
                         .srcHeight = from_layout.rows,
                         .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                         .dstDevice = to,
                         .dstPitch = to_layout.pitch,
                         .dstHeight = to_layout.rows,
                         .WidthInBytes = extent.width,
                         .Height = extent.height,
                         .Depth = extent.depth};
    return DRIVER(cuMemcpy3DAsync, &box, stream->native);
}

sn_status sn_buffer_copy_box(sn_buffer to, sn_layout to_layout, sn_buffer from, sn_layout from_layout, sn_extent extent,
                             sn_stream stream) {
    BEGIN();
    RESOLVE_SPAN(target, to);
    RESOLVE_SPAN(source, from);
    RESOLVE(stream, s, stream);
    extent = complete(extent);
    TRY(box_narrow("`to`", &target, &to_layout, extent));
    TRY(box_narrow("`from`", &source, &from_layout, extent));
    TRY(span_use(&target, s, true));
    TRY(span_use(&source, s, false));
    ENTER_TO_QUEUE(s->device);
    return copy(target.address, to_layout, source.address, from_layout, extent, s);
}

static sn_status copy_with_host(sn_buffer buffer, sn_layout layout, const void *host, size_t host_size,
                                sn_layout host_layout, sn_extent extent, sn_stream stream, bool upload) {
    RESOLVE_SPAN(span, buffer);
    RESOLVE(stream, s, stream);
    if (!host && extent.width > 0)
        return fail(SN_INVALID_ARGUMENT, "`%s` is null", upload ? "from" : "to");
    TRY(box_narrow("the buffer", &span, &layout, extent));
    TRY(box_measure("the host memory", &host_layout, extent, host_size, &(size_t){0}));
    ENTER(s->device);
    TRY(begin_host_copy(&span, s, upload));
    HOST_COPY(&span);
    CUdeviceptr first = to_address(host) + host_layout.offset;
    TRY(upload ? copy(span.address, layout, first, host_layout, extent, s)
               : copy(first, host_layout, span.address, layout, extent, s));
    return DRIVER(cuStreamSynchronize, s->native);
}

sn_status sn_buffer_upload_box(sn_buffer to, sn_layout to_layout, const void *from, size_t host_size,
                               sn_layout from_layout, sn_extent extent, sn_stream stream) {
    BEGIN();
    return copy_with_host(to, to_layout, from, host_size, from_layout, complete(extent), stream, true);
}

sn_status sn_buffer_download_box(void *to, size_t host_size, sn_layout to_layout, sn_buffer from, sn_layout from_layout,
                                 sn_extent extent, sn_stream stream) {
    BEGIN();
    return copy_with_host(from, from_layout, to, host_size, to_layout, complete(extent), stream, false);
}

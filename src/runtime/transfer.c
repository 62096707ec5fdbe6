/* Fills and copies. */
#include "runtime/buffer.h"

sn_status sn_buffer_fill(sn_buffer buffer, uint8_t byte, sn_stream stream) {
    BEGIN();
    RESOLVE_SPAN(span, buffer);
    RESOLVE(stream, s, stream);
    TRY(span_use(&span, s, true));
    ENTER_TO_QUEUE(s->device);
    return span.size == 0 ? SN_OK : DRIVER(cuMemsetD8Async, span.address, byte, span.size, s->native);
}

sn_status sn_buffer_copy(sn_buffer to, sn_buffer from, sn_stream stream) {
    BEGIN();
    RESOLVE_SPAN(target, to);
    RESOLVE_SPAN(source, from);
    RESOLVE(stream, s, stream);
    TRY(check_within("`to`", 0, source.size, target.size));
    if (target.address < source.address + source.size && source.address < target.address + source.size)
        return fail(SN_INVALID_ARGUMENT, "`to` and `from` overlap; copy through a third buffer");
    TRY(span_use(&target, s, true));
    TRY(span_use(&source, s, false));
    ENTER_TO_QUEUE(s->device);
    return source.size == 0 ? SN_OK : DRIVER(cuMemcpyAsync, target.address, source.address, source.size, s->native);
}

/* The driver may return before it has read a host pointer that happens to be pinned, so this always waits. */
static sn_status copy_with_host(struct span *span, const void *host, size_t size, struct stream *stream, bool upload) {
    TRY(check_within("the buffer", 0, size, span->size));
    if (size == 0)
        return SN_OK;
    if (!host)
        return fail(SN_INVALID_ARGUMENT, "`%s` is null", upload ? "from" : "to");
    ENTER(stream->device);
    TRY(refuse_if_capturing(stream, "copy with plain host memory"));
    if (span->storage->layout) { /* Waiting for the stream must not hold up a resize. */
        pthread_rwlock_unlock(span->storage->layout);
        driver.cuStreamSynchronize(stream->native);
        read_lock(span->storage->layout);
    }
    span->size = size;
    TRY(span_use(span, stream, upload));
    CUdeviceptr to = upload ? span->address : to_address(host), from = upload ? to_address(host) : span->address;
    TRY(DRIVER(cuMemcpyAsync, to, from, size, stream->native));
    return DRIVER(cuStreamSynchronize, stream->native);
}

sn_status sn_buffer_upload(sn_buffer to, const void *from, size_t size, sn_stream stream) {
    BEGIN();
    RESOLVE_SPAN(span, to);
    RESOLVE(stream, s, stream);
    return copy_with_host(&span, from, size, s, true);
}

sn_status sn_buffer_download(void *to, sn_buffer from, size_t size, sn_stream stream) {
    BEGIN();
    RESOLVE_SPAN(span, from);
    RESOLVE(stream, s, stream);
    return copy_with_host(&span, to, size, s, false);
}

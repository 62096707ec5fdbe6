/* Fills and copies. */
#include "runtime/copy/transfer.h"

#include "runtime/copy/staging.h"
#include "runtime/memory/range.h"

sn_status sn_buffer_fill(sn_buffer buffer, uint8_t byte, sn_stream stream) {
    BEGIN();
    RESOLVE_SPAN(span, buffer);
    RESOLVE(stream, s, stream);
    TRY(span_use(&span, s, true));
    ENTER_TO_QUEUE(s->device);
    return span.size == 0 ? SN_OK : DRIVER(cuMemsetD8Async, span.address, byte, span.size, s->native);
}

sn_status check_copy(const struct span *to, const struct span *from) {
    TRY(check_within("`to`", 0, from->size, to->size));
    if (to->address < from->address + from->size && from->address < to->address + from->size)
        return fail(SN_INVALID_ARGUMENT, "`to` and `from` overlap; copy through a third buffer");
    return SN_OK;
}

/* The device that reads or writes this side of a copy. Each side uses its own, so a copy needs no peer access. */
static struct device *home_of(const struct span *span, const struct stream *stream) {
    return span->storage->kind >= SN_MEMORY_PINNED ? stream->device : span->storage->resource.device;
}

sn_status sn_buffer_copy(sn_buffer to, sn_buffer from, sn_stream stream) {
    BEGIN();
    RESOLVE_SPAN(target, to);
    RESOLVE_SPAN(source, from);
    RESOLVE(stream, s, stream);
    TRY(check_copy(&target, &source));
    target.size = source.size;
    struct device *homes[] = {home_of(&target, s), home_of(&source, s)};
    bool is_local = homes[0] == s->device && homes[1] == s->device;
    if (!is_local)
        TRY(refuse_if_capturing(s, "copy with another device"));
    TRY(span_check(&target, homes[0], true));
    TRY(span_check(&source, homes[1], false));
    TRY(span_note(&target, s, homes[0], true));
    TRY(span_note(&source, s, homes[1], false));
    ENTER_TO_QUEUE(s->device);
    if (source.size == 0)
        return SN_OK;
    if (is_local || target.storage->kind >= SN_MEMORY_PINNED || source.storage->kind >= SN_MEMORY_PINNED)
        return DRIVER(cuMemcpyAsync, target.address, source.address, source.size, s->native);
    return DRIVER(cuMemcpyPeerAsync, target.address, homes[0]->context, source.address, homes[1]->context, source.size,
                  s->native);
}

sn_status begin_host_copy(const struct span *span, struct stream *stream, bool upload) {
    TRY(refuse_if_capturing(stream, "copy with plain host memory"));
    if (span->storage->layout) { /* Unlocked, so that waiting for the stream holds up no unmapping. */
        pthread_rwlock_unlock(span->storage->layout);
        driver.cuStreamSynchronize(stream->native);
        read_lock(span->storage->layout);
    }
    return span_use(span, stream, upload);
}

static sn_status is_pageable(const void *host, bool *out) {
    unsigned type = 0;
    TRY(DRIVER(cuPointerGetAttributes, 1, &(CUpointer_attribute){CU_POINTER_ATTRIBUTE_MEMORY_TYPE}, (void *[]){&type},
               to_address(host)));
    *out = type == 0;
    return SN_OK;
}

static sn_status copy_with_host(struct span *span, const void *host, size_t size, struct stream *stream, bool upload) {
    TRY(check_within("the buffer", 0, size, span->size));
    if (size == 0)
        return SN_OK;
    if (!host)
        return fail(SN_INVALID_ARGUMENT, "`%s` is null", upload ? "from" : "to");
    ENTER(stream->device);
    span->size = size;
    TRY(begin_host_copy(span, stream, upload));
    HOST_COPY(span);
    bool may_stage = false;
    if (size >= STAGING_MIN_SIZE)
        TRY(is_pageable(host, &may_stage));
    return (may_stage ? copy_pageable : copy_plainly)(stream->native, span->address, (char *)host, size, upload);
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

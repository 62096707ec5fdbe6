/* What every buffer can do, wherever its memory came from. */
#include "runtime/buffer.h"

#include <sennet/pool.h>

#include "base/clock.h"

void storage_free(struct storage *storage) {
    unref(storage->origin);
    resource_free(&storage->resource);
}

const char *memory_name(sn_memory kind) {
    static const char *const names[] = {"SN_MEMORY_DEVICE", "SN_MEMORY_SHARED", "SN_MEMORY_LEGACY", "SN_MEMORY_PINNED",
                                        "SN_MEMORY_MANAGED"};
    return names[kind];
}

sn_status check_within(const char *what, size_t offset, size_t size, size_t whole) {
    if (fits(offset, size, whole))
        return SN_OK;
    return fail(SN_OUT_OF_RANGE, "%zu bytes at offset %zu do not fit in %s, which has %zu", size, offset, what, whole);
}

/* The driver's own rounding overflows on sizes near SIZE_MAX. */
sn_status check_allocation_size(size_t size) {
    if (size == 0)
        return fail(SN_INVALID_ARGUMENT, "the size is 0; an allocation has at least one byte");
    return size >> 48 ? fail(SN_OUT_OF_MEMORY, "no device has room for %zu bytes", size) : SN_OK;
}

sn_status span_open(sn_buffer buffer, const char *role, struct span *out) {
    struct handle *pin;
    TRY(handle_pin(buffer.id, KIND_buffer, role, &pin));
    struct storage *storage = (struct storage *)pin->object;
    if (storage->layout)
        read_lock(storage->layout);
    struct view view = pin->view;
    *out = (struct span){pin,
                         storage,
                         storage->address + view.offset,
                         view.offset,
                         view.size == WHOLE ? storage->size : view.size,
                         view.read_only};
    return SN_OK;
}

void span_close(struct span *span) {
    if (span->pin && span->storage->layout)
        pthread_rwlock_unlock(span->storage->layout);
    handle_unpin(&span->pin);
}

sn_status span_use(const struct span *span, struct stream *stream, bool writing) {
    struct storage *storage = span->storage;
    if (writing && span->read_only)
        return fail(SN_DENIED, "the buffer is read-only; copy it to one of your own");
    if (type_of(storage)->admit)
        TRY(type_of(storage)->admit(span, stream, writing));
    else if (storage->resource.device != stream->device && storage->kind != SN_MEMORY_MANAGED)
        return require_same_device("buffer", storage->resource.device, stream);
    return resource_use(&storage->resource, stream->lane);
}

sn_status sn_buffer_slice(sn_buffer buffer, size_t offset, size_t size, sn_buffer *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_SPAN(whole, buffer);
    TRY(check_within("the buffer", offset, size, whole.size));
    TRY(buffer_open(ref(whole.storage), (struct view){whole.offset + offset, size, whole.read_only}, out));
    sn_status status = type_of(whole.storage)->sliced ? type_of(whole.storage)->sliced(whole.storage, out->id) : SN_OK;
    if (status != SN_OK) {
        handle_close(out->id);
        CLEAR(out);
    }
    return status;
}

sn_status sn_buffer_release(sn_buffer buffer) {
    return RELEASE(buffer, buffer);
}

sn_status sn_buffer_release_on(sn_buffer buffer, sn_stream stream) {
    BEGIN();
    RESOLVE(stream, s, stream);
    if (!buffer.id)
        return SN_OK;
    RESOLVE_SPAN(span, buffer);
    span.size = 0; /* No byte is touched, so none has to be mapped. */
    TRY(span_use(&span, s, false));
    return RELEASE(buffer, buffer);
}

sn_status sn_buffer_size(sn_buffer buffer, size_t *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_SPAN(span, buffer);
    *out = span.size;
    return SN_OK;
}

sn_status sn_buffer_describe(sn_buffer buffer, sn_buffer_info *info) {
    BEGIN_WITH_STRUCT(sn_buffer_info, info);
    RESOLVE_SPAN(span, buffer);
    const struct storage *storage = span.storage;
    sn_buffer_info ours = {.kind = storage->kind,
                           .device = storage->resource.device->handle,
                           .size = span.size,
                           .read_only = span.read_only,
                           .is_frame = storage->is_frame,
                           .imported = storage->imported,
                           .borrowed = storage->borrowed};
    WRITE_STRUCT(info, ours);
    return SN_OK;
}

sn_status sn_buffer_address(sn_buffer buffer, sn_stream used_on, void **out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_SPAN(span, buffer);
    RESOLVE(stream, s, used_on);
    TRY(span_use(&span, s, false));
    *out = to_pointer(span.address);
    return SN_OK;
}

sn_status sn_buffer_host(sn_buffer buffer, void **out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_SPAN(span, buffer);
    if (span.storage->kind != SN_MEMORY_PINNED && span.storage->kind != SN_MEMORY_MANAGED)
        return fail(SN_UNSUPPORTED, "the host cannot reach %s memory; download it, or use SN_MEMORY_PINNED",
                    memory_name(span.storage->kind));
    *out = to_pointer(span.address);
    return SN_OK;
}

sn_status sn_buffer_synchronize(sn_buffer buffer, int timeout_ms) {
    BEGIN();
    RESOLVE_STORAGE(storage, buffer);
    DEADLINE(deadline, timeout_ms);
    return resource_synchronize(&storage->resource, deadline);
}

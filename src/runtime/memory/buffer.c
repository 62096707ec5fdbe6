/* What every buffer can do, wherever its memory came from. */
#include "runtime/memory/buffer.h"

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

static inline sn_status pin_span(uint64_t id, enum kind kind, const char *role, struct span *out) {
    struct handle *pin;
    TRY(handle_pin(id, kind, role, &pin));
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

sn_status span_open(sn_buffer buffer, const char *role, struct span *out) {
    return pin_span(buffer.id, KIND_buffer, role, out);
}

sn_status span_open_as(uint64_t id, enum kind kind, const char *role, struct span *out) {
    return pin_span(id, kind, role, out);
}

void span_close(struct span *span) {
    if (span->pin && span->storage->layout)
        pthread_rwlock_unlock(span->storage->layout);
    handle_unpin(&span->pin);
}

sn_status admit_peers(const struct span *span, struct device *device) {
    const struct storage *storage = span->storage;
    const struct device *home = storage->resource.device;
    bool is_plain = storage->kind == SN_MEMORY_LEGACY ||
                    (storage->kind == SN_MEMORY_DEVICE && !storage->borrowed && !storage->parent);
    if (home == device || storage->portable || storage->kind == SN_MEMORY_MANAGED ||
        (is_plain && device->peers >> home->ordinal & 1))
        return SN_OK;
    return fail(SN_INVALID_ARGUMENT, "the buffer is on device %d, but the stream is on device %d; %s", home->ordinal,
                device->ordinal,
                storage->kind == SN_MEMORY_PINNED ? "make it SN_PINNED_PORTABLE" : "copy it there, or grant access");
}

sn_status admit_no_peers(const struct span *span, struct device *device, bool writing) {
    const struct device *home = span->storage->resource.device;
    if (home == device)
        return SN_OK;
    return fail(SN_INVALID_ARGUMENT,
                "the memory is on device %d, and no other can use it, but the stream is on device %d", home->ordinal,
                device->ordinal);
}

sn_status span_check(const struct span *span, struct device *device, bool writing) {
    if (writing && span->read_only)
        return fail(SN_DENIED, "the buffer is read-only; copy it to one of your own");
    if (span->storage->resource.device == device && !span->storage->layout) /* the usual case */
        return SN_OK;
    return type_of(span->storage)->admit ? type_of(span->storage)->admit(span, device, writing)
                                         : admit_peers(span, device);
}

sn_status span_note(const struct span *span, struct stream *stream, struct device *device, bool writing) {
    struct storage *storage = span->storage;
    if (storage->graph)
        return fail(SN_INVALID_ARGUMENT, "the buffer exists only inside the graph that allocates it");
    if (storage->is_frame) /* A graph would use the slot again at each replay, when some other frame is in it. */
        TRY(refuse_if_capturing(stream, "use a channel's frame instead of a stand-in"));
    if (storage->parent)
        TRY(STREAM_USE(stream, storage->parent, hold_of_resource(storage->parent)));
    return STREAM_USE(stream, &storage->resource, hold_of_span(span, device, writing));
}

sn_status span_use(const struct span *span, struct stream *stream, bool writing) {
    TRY(span_check(span, stream->device, writing));
    return span_note(span, stream, stream->device, writing);
}

sn_status span_lend(const struct span *span, struct stream *stream) {
    TRY(span_use(span, stream, false));
    return resource_use(&span->storage->resource, stream->tracker);
}

sn_status span_slice(const struct span *whole, size_t offset, size_t size, sn_buffer *out) {
    struct storage *storage = whole->storage;
    TRY(check_within("the buffer", offset, size, whole->size));
    TRY(buffer_open(ref(storage), (struct view){whole->offset + offset, size, whole->read_only}, out));
    sn_status status = type_of(storage)->sliced ? type_of(storage)->sliced(storage, out->id) : SN_OK;
    if (status != SN_OK) {
        handle_close(out->id);
        CLEAR(out);
    }
    return status;
}

sn_status sn_buffer_slice(sn_buffer buffer, size_t offset, size_t size, sn_buffer *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_SPAN(whole, buffer);
    return span_slice(&whole, offset, size, out);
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
    TRY(span_lend(&span, s));
    *out = to_pointer(span.address);
    return SN_OK;
}

sn_status sn_buffer_host(sn_buffer buffer, void **out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_SPAN(span, buffer);
    if (span.storage->kind != SN_MEMORY_PINNED && span.storage->kind != SN_MEMORY_MANAGED)
        return fail(SN_UNSUPPORTED, "the host cannot reach %s memory; download it, or use SN_MEMORY_PINNED",
                    memory_name(span.storage->kind));
    *out = span.storage->host ? span.storage->host + span.offset : to_pointer(span.address);
    return SN_OK;
}

sn_status sn_buffer_synchronize(sn_buffer buffer, int timeout_ms) {
    BEGIN();
    RESOLVE_STORAGE(storage, buffer);
    DEADLINE(deadline, timeout_ms);
    return resource_synchronize(&storage->resource, deadline);
}

sn_status sn_stream_wait_buffer(sn_stream stream, sn_buffer buffer) {
    BEGIN();
    RESOLVE(stream, s, stream);
    RESOLVE_STORAGE(storage, buffer);
    TRY(refuse_if_capturing(s, "wait for a buffer"));
    return resource_join(&storage->resource, s->tracker);
}

/* The raw handles, for peers that do not use sennet. */
#include <sennet/ipc.h>

#include "runtime/memory/plain.h"
#include "share/route.h"

static sn_status export_memory(sn_buffer buffer, sn_memory kind, const char *remedy, sn_ipc_memory *out) {
    RESOLVE_SPAN(span, buffer);
    if (span.storage->kind != kind)
        return fail(SN_UNSUPPORTED, "%s memory has no such handle; %s", memory_name(span.storage->kind), remedy);
    if (span.read_only)
        return fail(SN_DENIED, "the buffer is read-only, and a raw handle cannot be");
    ENTER(span.storage->resource.device);
    char handle[64];
    CUdeviceptr base;
    TRY(memory_handle(span.storage, handle, &base, &(size_t){0}));
    *out = (sn_ipc_memory){.offset = span.address - base, .size = span.size};
    memcpy(&out->handle, handle, sizeof handle);
    return SN_OK;
}

static sn_status open_part(struct storage *storage, const sn_ipc_memory *memory, sn_buffer *out) {
    UNREFFED struct storage *owned = storage;
    TRY(check_within("the allocation", memory->offset, memory->size, storage->size));
    return buffer_open(TAKE(owned), (struct view){memory->offset, memory->size, false}, out);
}

static sn_status explain_handle(sn_status status) {
    if (status != SN_INVALID_ARGUMENT && status != SN_DRIVER_ERROR)
        return status;
    explain_more("; a handle opens only in another process than its exporter, and only while that one keeps it alive");
    return SN_INVALID_ARGUMENT;
}

sn_status sn_ipc_export_memory(sn_buffer buffer, sn_ipc_memory *out) {
    BEGIN_WITH_OUTPUT(out);
    return export_memory(buffer, SN_MEMORY_LEGACY, "create it as SN_MEMORY_LEGACY", out);
}

sn_status sn_ipc_import_memory(sn_device device, const sn_ipc_memory *memory, sn_buffer *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    REQUIRE(memory);
    struct storage *storage;
    TRY(explain_handle(legacy_import(d, *(const CUipcMemHandle *)&memory->handle, &storage)));
    return open_part(storage, memory, out);
}

sn_status sn_ipc_export_event(sn_event event, sn_ipc_handle *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(event, e, event);
    return event_export(e, (CUipcEventHandle *)out);
}

static sn_status import_event(sn_device device, const sn_ipc_handle *handle, bool allow_record, sn_event *out) {
    RESOLVE_DEVICE(d, device);
    REQUIRE(handle);
    struct event *event;
    TRY(explain_handle(event_import(d, *(const CUipcEventHandle *)handle, &event)));
    event->refuses_records = !allow_record;
    return OPEN_HANDLE(event, event, out);
}

sn_status sn_ipc_import_event(sn_device device, const sn_ipc_handle *handle, sn_event *out) {
    BEGIN_WITH_OUTPUT(out);
    return import_event(device, handle, false, out);
}

sn_status sn_ipc_import_recordable_event(sn_device device, const sn_ipc_handle *handle, sn_event *out) {
    BEGIN_WITH_OUTPUT(out);
    return import_event(device, handle, true, out);
}

sn_status sn_pool_export(sn_pool pool, int *fd) {
    BEGIN_WITH_DESCRIPTOR(fd);
    RESOLVE(pool, p, pool);
    return pool_export(p, fd);
}

sn_status sn_pool_import(sn_device device, int fd, sn_pool *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    UNREFFED struct pool *pool = NULL;
    sn_access access;
    TRY(pool_import(d, fd, &pool));
    TRY(pool_access(pool, d, &access));
    if (access == SN_ACCESS_NONE)
        return fail(SN_INVALID_ARGUMENT, "the pool is not on device %d", d->ordinal);
    return pool_open(TAKE(pool), out);
}

sn_status sn_pool_export_pointer(sn_buffer buffer, sn_ipc_memory *out) {
    BEGIN_WITH_OUTPUT(out);
    return export_memory(buffer, SN_MEMORY_DEVICE, "allocate it from a shareable pool", out);
}

static sn_status import_pointer(struct pool *pool, const sn_ipc_memory *memory, bool borrowed, struct stream *stream,
                                sn_buffer *out) {
    struct storage *storage;
    TRY(pool_import_pointer(pool, *(const CUmemPoolPtrExportData *)&memory->handle, stream, &storage));
    UNREFFED struct storage *kept = ref(storage);
    TRY(open_part(storage, memory, out));
    pool_settle_ownership(storage, borrowed);
    return SN_OK;
}

sn_status sn_pool_import_pointer(sn_pool pool, const sn_ipc_memory *memory, const sn_pointer_options *options,
                                 sn_buffer *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(pool, p, pool);
    REQUIRE(memory);
    READ_STRUCT(sn_pointer_options, chosen, options);
    if (!chosen.stream.id)
        return import_pointer(p, memory, chosen.borrowed, NULL, out);
    RESOLVE(stream, s, options->stream);
    return import_pointer(p, memory, chosen.borrowed, s, out);
}

sn_status sn_pool_pointer_stream(sn_buffer buffer, sn_stream *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_STORAGE(storage, buffer);
    struct stream *stream = storage_stream(storage);
    return stream ? stream_open(ref(stream), out) : fail(SN_NOT_FOUND, "the buffer was not imported with a stream");
}

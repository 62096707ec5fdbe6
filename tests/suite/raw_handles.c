/* The raw handles between two sennet processes. foreign.c tests the peers that do not use sennet. */
#include "routes.h"

PEER(raw_legacy_importer) {
    sn_ipc_memory memory;
    sn_ipc_handle handle;
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_event event = {0};
    receive_bytes(PARENT, &memory, sizeof memory);
    receive_bytes(PARENT, &handle, sizeof handle);
    OK(sn_ipc_import_memory(device, &memory, &buffer));
    OK(sn_ipc_import_event(device, &handle, &event));
    FAILS(SN_TIMEOUT, "", sn_event_synchronize(event, 0));
    OK(sn_stream_wait_event(stream, event));
    tell(PARENT, 0);
    CHECK(size_of(buffer) == KiB && has_pattern(buffer, 1));
    FAILS(SN_UNSUPPORTED, "raw handle", sn_ipc_export_event(event, &handle));
    FAILS(SN_UNSUPPORTED, "raw handle", sn_ipc_export_memory(buffer, &(sn_ipc_memory){0}));
    memory.offset = SIZE_MAX;
    FAILS(SN_OUT_OF_RANGE, "the allocation", sn_ipc_import_memory(device, &memory, &(sn_buffer){0}));
    reclaimer_flush();
    CHECK(has_pattern(buffer, 1));
}

TEST(legacy_handles_carry_a_slice_and_an_event) {
    struct peer peer = peer_start(raw_legacy_importer);
    SN_SCOPED sn_buffer whole = new_buffer(SN_MEMORY_LEGACY, MiB), part = slice_of(whole, 4 * KiB, KiB);
    SN_SCOPED sn_event event = {0};
    sn_ipc_memory memory;
    sn_ipc_handle handle;
    OK(sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &event));
    OK(sn_ipc_export_memory(part, &memory));
    OK(sn_ipc_export_event(event, &handle));
    CHECK(memory.offset == 4 * KiB && memory.size == KiB);
    FAILS(SN_INVALID_ARGUMENT, "another process", sn_ipc_import_memory(device, &memory, &(sn_buffer){0}));
    FAILS(SN_INVALID_ARGUMENT, "another process", sn_ipc_import_memory(device, &(sn_ipc_memory){0}, &(sn_buffer){0}));
    struct gate gate = shut_gate(stream);
    write_pattern(part, 1, stream);
    OK(sn_event_record(event, stream));
    send_bytes(peer.socket, &memory, sizeof memory, -1);
    send_bytes(peer.socket, &handle, sizeof handle, -1);
    hear(peer.socket);
    open_gate(gate);
    peer_finish(peer);
}

PEER(raw_recorder) {
    sn_ipc_handle handle;
    SN_SCOPED sn_event plain = {0}, event = {0};
    receive_bytes(PARENT, &handle, sizeof handle);
    OK(sn_ipc_import_event(device, &handle, &plain));
    FAILS(SN_DENIED, "sn_ipc_import_recordable_event", sn_event_record(plain, stream));
    OK(sn_ipc_import_recordable_event(device, &handle, &event));
    struct gate gate = shut_gate(stream);
    OK(sn_event_record(event, stream));
    tell(PARENT, 0);
    hear(PARENT);
    open_gate(gate);
    hear(PARENT);
}

TEST(raw_event_can_be_recorded_by_an_importer_that_opts_in) {
    struct peer peer = peer_start(raw_recorder);
    SN_SCOPED sn_event event = {0};
    sn_ipc_handle handle;
    OK(sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &event));
    OK(sn_ipc_export_event(event, &handle));
    send_bytes(peer.socket, &handle, sizeof handle, -1);
    hear(peer.socket);
    FAILS(SN_TIMEOUT, "", sn_event_synchronize(event, 10));
    tell(peer.socket, 0);
    OK(sn_event_synchronize(event, SN_FOREVER));
    tell(peer.socket, 0);
    peer_finish(peer);
}

static atomic_int frees;
static __typeof__(driver.cuMemFreeAsync) real_free;

static CUresult count_free(CUdeviceptr address, CUstream on) {
    CUresult result = real_free(address, on);
    EQUAL(result, CUDA_SUCCESS);
    frees++;
    return result;
}

static sn_buffer import_pointer(sn_pool pool, const sn_ipc_memory *memory, bool borrowed, sn_stream on) {
    sn_buffer buffer;
    OK(sn_pool_import_pointer(pool, memory, OPTIONS(sn_pointer_options, .borrowed = borrowed, .stream = on), &buffer));
    CHECK(describe(buffer).borrowed == borrowed && has_pattern(buffer, 1));
    OK(sn_stream_synchronize(stream, PATIENCE));
    return buffer;
}

PEER(raw_pool_importer) {
    sn_ipc_memory memory;
    sn_pool pool;
    int fd = receive_bytes(PARENT, &memory, sizeof memory);
    FAILS(SN_INVALID_ARGUMENT, "descriptor 3 is not", sn_pool_import(device, PARENT, &pool));
    OK(sn_pool_import(device, fd, &pool));
    CHECK(close(fd) == 0);
    FAILS(SN_UNSUPPORTED, "raw descriptor", sn_pool_export(pool, &fd));
    real_free = driver.cuMemFreeAsync;
    driver.cuMemFreeAsync = count_free;

    sn_buffer borrowed = import_pointer(pool, &memory, true, (sn_stream){0});
    FAILS(SN_NOT_FOUND, "stream", sn_pool_pointer_stream(borrowed, &(sn_stream){0}));
    sn_ipc_memory too_long = {memory.handle, 0, SIZE_MAX};
    FAILS(SN_OUT_OF_RANGE, "", sn_pool_import_pointer(pool, &too_long, NULL, &(sn_buffer){0}));
    OK(sn_release(borrowed));
    reclaimer_flush();
    EQUAL(frees, 0);

    sn_stream chosen = new_stream(), told;
    void *natives[2];
    OK(sn_stream_native(chosen, &natives[0]));
    sn_buffer first = import_pointer(pool, &memory, false, (sn_stream){0}),
              second = import_pointer(pool, &memory, false, chosen);
    OK(sn_release(pool));
    OK(sn_release(chosen));
    OK(sn_release(first));
    reclaimer_flush();
    EQUAL(frees, 0);
    OK(sn_buffer_pool(second, &pool));
    OK(sn_pool_pointer_stream(second, &told));
    OK(sn_stream_native(told, &natives[1]));
    CHECK(natives[0] == natives[1] && has_pattern(second, 1));
    struct gate gate = shut_gate(told);
    OK(sn_release(second));
    OK(sn_release(told));
    OK(sn_release(pool));
    reclaimer_flush();
    EQUAL(frees, 0);
    open_gate(gate);
    EVENTUALLY(frees == 1);
}

TEST(imported_pointer_is_freed_once_and_only_if_owned) {
    struct peer peer = peer_start(raw_pool_importer);
    SN_SCOPED sn_pool pool = new_shareable_pool();
    SN_SCOPED sn_buffer whole = {0};
    sn_ipc_memory memory;
    int fd;
    OK(sn_pool_export(pool, &fd));
    OK(sn_pool_allocate(pool, MiB, stream, &whole));
    SN_SCOPED sn_buffer part = slice_of(whole, 4 * KiB, KiB);
    write_pattern(part, 1, stream);
    OK(sn_stream_synchronize(stream, PATIENCE));
    OK(sn_pool_export_pointer(part, &memory));
    FAILS(SN_INVALID_ARGUMENT, "imported", sn_pool_import_pointer(pool, &memory, NULL, &(sn_buffer){0}));
    send_bytes(peer.socket, &memory, sizeof memory, fd);
    close(fd);
    peer_finish(peer);
}

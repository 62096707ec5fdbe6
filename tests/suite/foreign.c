/* sennet beside other CUDA code, both in the same process and in peers that do not use sennet. */
#include <dlfcn.h>

#include "routes.h"

static struct peer start_foreign(const char *path) {
    if (!on_gpu || access(path, X_OK) != 0)
        skip_test("this needs a GPU, and a build with the CUDA toolkit and no sanitizer");
    return program_start((const char *[]){path, KERNELS_PTX, NULL}, NULL);
}

TEST(works_inside_a_runtime_api_program) {
    peer_finish(start_foreign(BUILT "/with_runtime"));
}

TEST(linked_kernels_launch_or_are_refused_without_a_gpu) {
#if defined(INSTRUMENTED) || !defined(__GLIBC__)
    skip_test("nvcc's programs need a plain build against glibc");
#endif
    if (access(BUILT "/with_linked_kernels", X_OK) != 0)
        skip_test("there is no nvcc");
    peer_finish(program_start((const char *[]){BUILT "/with_linked_kernels", NULL}, NULL));
}

TEST(works_inside_a_driver_api_program) {
    peer_finish(start_foreign(BUILT "/with_driver"));
}

TEST(cublas_multiplies_in_our_buffers_on_our_stream) {
    peer_finish(start_foreign(BUILT "/with_cublas"));
}

TEST(nvtx_tool_is_told_and_nothing_loads_without_one) {
    if (access(BUILT "/libfake_profiler.so", R_OK) != 0)
        skip_test("this needs a build with the CUDA toolkit and no sanitizer");
    for (int attached = 0; attached < 2; attached++) {
        struct peer peer =
            peer_start_with("traced", attached ? "NVTX_INJECTION64_PATH=" BUILT "/libfake_profiler.so" : NULL);
        char told[256];
        receive_bytes(peer.socket, told, sizeof told);
        CHECK(strcmp(told, attached ? "push(%s) mark() pop start(b) end(7) thread(t) stream(s) event(e) " : "") == 0);
        peer_finish(peer);
    }
}

PEER(traced) {
    SN_SCOPED sn_event event = {0};
    OK(sn_event_create(device, NULL, &event));
    OK(sn_profiler_start(device));
    sn_trace_push("%s");
    sn_trace_mark(NULL);
    sn_trace_pop();
    sn_trace_end(sn_trace_begin("b"));
    sn_trace_name_thread("t");
    OK(sn_trace_name_stream(stream, "s"));
    OK(sn_trace_name_event(event, "e"));
    OK(sn_profiler_stop(device));
    void *tool = dlopen(BUILT "/libfake_profiler.so", RTLD_NOW | RTLD_NOLOAD);
    send_bytes(PARENT, tool ? dlsym(tool, "told") : (char[256]){0}, 256, -1);
}

static sn_buffer send_legacy_memory(int socket, sn_buffer whole) {
    sn_buffer part = slice_of(whole, KiB, 4 * KiB);
    sn_ipc_memory memory;
    OK(sn_ipc_export_memory(part, &memory));
    send_bytes(socket, &memory, sizeof memory, -1);
    return part;
}

static sn_buffer receive_legacy_memory(int socket) {
    sn_ipc_memory memory;
    sn_buffer buffer;
    receive_bytes(socket, &memory, sizeof memory);
    OK(sn_ipc_import_memory(device, &memory, &buffer));
    return buffer;
}

static void trade_pools(int socket) {
    SN_SCOPED sn_pool ours = new_shareable_pool(), theirs = {0};
    SN_SCOPED sn_buffer whole = {0}, imported = {0};
    sn_ipc_memory memory;
    int fd;
    OK(sn_pool_allocate(ours, MiB, stream, &whole));
    SN_SCOPED sn_buffer part = slice_of(whole, KiB, 4 * KiB);
    write_pattern(part, 1, stream);
    OK(sn_stream_synchronize(stream, PATIENCE));
    OK(sn_pool_export(ours, &fd));
    OK(sn_pool_export_pointer(part, &memory));
    send_bytes(socket, &memory, sizeof memory, fd);
    OK(sn_pool_import(device, receive_bytes(socket, &memory, sizeof memory), &theirs));
    OK(sn_pool_import_pointer(theirs, &memory, NULL, &imported));
    CHECK(has_pattern(imported, 2));
}

TEST(runtime_api_peer_trades_memory_events_and_pools) {
    struct peer peer = start_foreign(BUILT "/runtime_peer");
    SN_SCOPED sn_buffer whole = new_buffer(SN_MEMORY_LEGACY, MiB), part = send_legacy_memory(peer.socket, whole);
    SN_SCOPED sn_event ours = {0}, theirs = {0};
    sn_ipc_handle handle;
    OK(sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &ours));
    OK(sn_ipc_export_event(ours, &handle));
    struct gate gate = shut_gate(stream);
    write_pattern(part, 1, stream);
    OK(sn_event_record(ours, stream));
    send_bytes(peer.socket, &handle, sizeof handle, -1);
    hear(peer.socket);
    open_gate(gate);

    SN_SCOPED sn_buffer imported = receive_legacy_memory(peer.socket);
    receive_bytes(peer.socket, &handle, sizeof handle);
    OK(sn_ipc_import_event(device, &handle, &theirs));
    OK(sn_stream_wait_event(stream, theirs));
    CHECK(has_pattern(imported, 2));
    trade_pools(peer.socket);
    tell(peer.socket, 0);
    peer_finish(peer);
}

TEST(driver_api_peer_trades_virtual_memory) {
    struct peer peer = start_foreign(BUILT "/driver_peer");
    uint64_t size = 2 * MiB;
    SN_SCOPED sn_buffer shared = new_buffer(SN_MEMORY_SHARED, size), imported = {0};
    SN_SCOPED sn_physical ours = {0}, theirs = {0};
    SN_SCOPED sn_range range = {0};
    int fd;
    write_pattern(shared, 1, stream);
    OK(sn_stream_synchronize(stream, PATIENCE));
    OK(sn_physical_retain_at(device, address_of(shared), &ours));
    OK(sn_physical_export(ours, &fd));
    send_bytes(peer.socket, &size, sizeof size, fd);
    fd = receive_bytes(peer.socket, &size, sizeof size);
    peer_finish(peer);
    OK(sn_physical_import(device, fd, size, &theirs));
    OK(sn_range_reserve(device, size, 0, &range));
    OK(sn_range_map(range, 0, theirs));
    OK(sn_range_set_access(range, 0, size, device, SN_ACCESS_READ));
    OK(sn_range_buffer(range, 0, 4 * KiB, &imported));
    CHECK(has_pattern(imported, 2));
}

TEST(cupy_peer_trades_legacy_memory) {
    const char *finds_cupy = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('cupy'))";
    if (!on_gpu || !program_succeeds((const char *[]){"python3", "-c", finds_cupy, NULL}))
        skip_test("this needs a GPU and CuPy");
    struct peer peer = program_start((const char *[]){"python3", INTEROP "/cupy_peer.py", NULL}, NULL);
    SN_SCOPED sn_buffer whole = new_buffer(SN_MEMORY_LEGACY, MiB), written = slice_of(whole, KiB, 4 * KiB);
    write_pattern(written, 1, stream);
    OK(sn_stream_synchronize(stream, PATIENCE));
    SN_SCOPED sn_buffer part = send_legacy_memory(peer.socket, whole), imported = receive_legacy_memory(peer.socket);
    CHECK(has_pattern(imported, 2));
    tell(peer.socket, 0);
    peer_finish(peer);
}

/* Fails each driver call, and each allocation, of each scenario in turn. The status must say so, and nothing may leak.
 * The heap is checked by LeakSanitizer. */
#include "routes.h"

static sn_parcel foreign[ROUTE_COUNT], foreign_event;

static sn_status make_basics(int unused) {
    SN_SCOPED sn_stream made = {0}, borrowed = {0};
    SN_SCOPED sn_event event = {0};
    SN_SCOPED sn_library library = {0};
    SN_SCOPED sn_kernel kernel = {0};
    SN_SCOPED sn_listener listener = {0};
    TRY(sn_stream_create(device, NULL, &made));
    TRY(sn_stream_borrow(device, NULL, &borrowed));
    TRY(sn_event_create(device, NULL, &event));
    TRY(sn_stream_call(made, free, NULL));
    TRY(sn_listener_create("listener", NULL, &listener));
    TRY(sn_library_load_file(device, kernels_path(), &library));
    return sn_library_kernel(library, "scale", &kernel);
}

static sn_status use_buffer(int kind) {
    SN_SCOPED sn_stream other = {0};
    SN_SCOPED sn_buffer buffer = {0}, wrapped = {0};
    void *address;
    TRY(sn_stream_create(device, NULL, &other));
    TRY(sn_buffer_create(device, (sn_memory)kind, KiB, &buffer));
    TRY(sn_buffer_fill(buffer, 0, other));
    TRY(sn_buffer_synchronize(buffer, PATIENCE));
    TRY(sn_buffer_address(buffer, stream, &address));
    TRY(sn_buffer_wrap(device, address, KiB, NULL, &wrapped));
    SN_SCOPED sn_parcel parcel = {0};
    TRY(sn_parcel_create(&parcel));
    if (kind != SN_MEMORY_SHARED && kind != SN_MEMORY_LEGACY)
        return SN_OK;
    TRY(sn_parcel_put_buffer(parcel, "own", buffer, NULL));
    return sn_parcel_put_buffer(parcel, "wrapped", wrapped, NULL);
}

static sn_status use_virtual_memory(int unused) {
    SN_SCOPED sn_range range = {0};
    SN_SCOPED sn_physical physical = {0}, retained = {0}, imported = {0};
    SN_SCOPED sn_buffer growable = {0};
    void *address;
    int fd;
    TRY(sn_range_reserve(device, 4 * MiB, 0, &range));
    TRY(sn_physical_create(device, 2 * MiB, OPTIONS(sn_physical_options, .exportable = true), &physical));
    TRY(sn_physical_export(physical, &fd));
    sn_status status = sn_physical_import(device, fd, 2 * MiB, &imported);
    close(fd);
    TRY(status);
    TRY(sn_range_map(range, 0, imported));
    TRY(sn_range_set_access(range, 0, 2 * MiB, device, SN_ACCESS_READ));
    TRY(sn_range_address(range, &address));
    TRY(sn_physical_retain_at(device, address, &retained));
    TRY(sn_range_unmap(range, 0, 2 * MiB, 0));
    TRY(sn_buffer_create_growable(device, 1, 8 * MiB, &growable));
    TRY(sn_buffer_resize(growable, 8 * MiB, 0));
    TRY(sn_buffer_fill(growable, 0, stream));
    return sn_buffer_resize(growable, 1, PATIENCE);
}

static sn_status export_and_send(int unused) {
    SN_SCOPED sn_pool pool = {0};
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_event event = {0};
    SN_SCOPED sn_parcel parcel = {0}, received = {0};
    TRY(sn_pool_create(device, OPTIONS(sn_pool_options, .shareable = true), &pool));
    TRY(sn_pool_allocate(pool, KiB, stream, &buffer));
    TRY(sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &event));
    TRY(sn_parcel_create(&parcel));
    TRY(sn_parcel_put_buffer(parcel, "buffer", buffer, NULL));
    TRY(sn_parcel_put_event(parcel, "event", event));
    TRY(sn_parcel_put_bytes(parcel, "bytes", "x", 1));
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    sn_status status = sn_parcel_send(parcel, ends[0], 0);
    status = status ? status : sn_parcel_receive(ends[1], 0, &received);
    close(ends[0]);
    close(ends[1]);
    return status;
}

static sn_status import(int route) {
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_event event = {0};
    TRY(sn_parcel_get_event(foreign_event, "event", NULL, &event));
    return sn_parcel_get_buffer(foreign[route], "1", NULL, &buffer);
}

static sn_status pass_a_frame(int unused) {
    SN_SCOPED sn_producer producer = {0};
    SN_SCOPED sn_consumer consumer = {0};
    SN_SCOPED sn_buffer frame = {0}, part = {0};
    TRY(sn_producer_create(device, "frames", KiB, NULL, &producer));
    TRY(sn_consumer_open("frames", NULL, PATIENCE, &consumer));
    TRY(sn_consumer_descriptor(consumer, &(int){0}));
    TRY(sn_producer_loan(producer, 0, &frame));
    TRY(sn_buffer_slice(frame, 0, 1, &part));
    TRY(sn_buffer_fill(part, 7, stream));
    TRY(sn_producer_publish(producer, frame, NULL));
    TRY(sn_consumer_receive(consumer, PATIENCE, &frame, NULL));
    char byte;
    TRY(sn_buffer_download(&byte, frame, 1, stream));
    EQUAL(byte, 7);
    return SN_OK;
}

static sn_status use_details(int unused) {
    static char host[4096];
    SN_SCOPED sn_buffer pitched = {0}, pinned = {0}, registered = {0};
    sn_layout layout;
    sn_extent box = {8, 2, 2};
    TRY(sn_device_get_properties(device, OPTIONS(sn_device_properties, .ecc = 0)));
    TRY(sn_buffer_create_pitched(device, SN_MEMORY_DEVICE, box, &layout, &pitched));
    TRY(sn_buffer_create_pinned(device, KiB, SN_PINNED_PORTABLE, &pinned));
    TRY(sn_buffer_fill_box(pitched, layout, box, 1, 2, stream));
    TRY(sn_buffer_copy_box(pinned, (sn_layout){0}, pitched, layout, box, stream));
    TRY(sn_stream_values(stream, &(sn_value_step){.bits = 64, .buffer = pinned}, 1));
    TRY(sn_buffer_download_box(host, sizeof host, (sn_layout){0}, pitched, layout, box, stream));
    TRY(sn_buffer_register(device, host, sizeof host, NULL, &registered));
    return sn_buffer_unregister(registered, PATIENCE);
}

static sn_status capture_and_replay(int unused) {
    SN_SCOPED sn_stream own = {0}; /* Releasing it ends a capture that a failure has left open. */
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_graph graph = {0};
    SN_SCOPED sn_executable executable = {0};
    TRY(sn_stream_create(device, NULL, &own));
    TRY(sn_buffer_create(device, SN_MEMORY_DEVICE, KiB, &buffer));
    TRY(sn_capture_begin(own));
    TRY(sn_buffer_fill(buffer, 1, own));
    TRY(sn_stream_call(own, free, NULL));
    TRY(sn_capture_end(own, &graph));
    TRY(sn_graph_own(graph, free, NULL));
    TRY(sn_graph_instantiate(graph, &executable));
    TRY(sn_executable_update(executable, graph));
    return sn_executable_launch(executable, own);
}

static void sweep(sn_status (*scenario)(int), int variants) {
    for (int round = 0; round < 2 * variants; round++) {
        unsigned (*fail_nth)(unsigned) = round % 2 ? fail_allocation : sn_soft_fail_call;
        unsigned failures = 0;
        for (unsigned nth = 1, left = 0; left == 0; nth++) {
            fail_nth(nth);
            sn_status status = scenario(round / 2);
            left = fail_nth(0);
            if (status != SN_OK) /* Some failures are retried, and some fall on clean-up. */
                FAILS(left == 0 ? SN_OUT_OF_MEMORY : SN_OK, "memory", status);
            failures += status != SN_OK;
            expect_no_leaks();
        }
        CHECK(failures > 0);
    }
}

SOFT_TEST(failed_creation_and_export_leak_nothing) {
    use_device();
    sweep(make_basics, 1);
    sweep(use_buffer, SN_MEMORY_MANAGED + 1);
    sweep(use_virtual_memory, 1);
    sweep(export_and_send, 1);
    sweep(pass_a_frame, 1);
    sweep(use_details, 1);
    sweep(capture_and_replay, 1);
}

static atomic_int owned;

static void count_destroyed(void *unused) {
    owned--;
}

/* All that only a GPU has. The count of user objects shows whether a failure has left the graph held. */
static sn_status build_by_node(void) {
    SN_SCOPED sn_graph graph = {0}, body = {0};
    SN_SCOPED sn_buffer scratch = {0};
    SN_SCOPED sn_executable executable = {0};
    sn_node allocated, filled, last;
    uint64_t condition;
    TRY(sn_graph_create(device, &graph));
    TRY(sn_graph_own(graph, count_destroyed, NULL));
    owned++;
    TRY(sn_graph_allocate(graph, NULL, 0, KiB, &scratch, &allocated));
    sn_node_spec spec = {sizeof spec,
                         SN_NODE_KERNEL,
                         &allocated,
                         1,
                         kernel_named("count_threads"),
                         OPTIONS(sn_launch_config, .grid = {1}, .block = {1}, .priority = -1),
                         SN_ARGS(scratch)};
    TRY(sn_graph_add(graph, &spec, &filled));
    TRY(sn_graph_add(
        graph, OPTIONS(sn_node_spec, .kind = SN_NODE_FREE, .after = &filled, .after_count = 1, .to = scratch), &last));
    TRY(sn_graph_instantiate(graph, &executable));
    spec.config = OPTIONS(sn_launch_config, .grid = {2}, .block = {1});
    TRY(sn_executable_update_node(executable, filled, &spec));
    TRY(sn_executable_launch(executable, stream));
    TRY(sn_graph_condition(graph, 0, &condition));
    return sn_graph_branch(graph, &last, 1, SN_BRANCH_IF, condition, &body, 1, &last);
}

static CUresult out_of_memory(void) {
    return CUDA_ERROR_OUT_OF_MEMORY;
}

TEST(failed_graph_building_leaks_nothing) {
    need_gpu("only a GPU builds graphs node by node");
#define FAIL_EVERY(call)                                               \
    do {                                                               \
        __typeof__(driver.call) real = driver.call;                    \
        driver.call = (__typeof__(real))(void (*)(void))out_of_memory; \
        FAILS(SN_OUT_OF_MEMORY, #call, build_by_node());               \
        driver.call = real;                                            \
    } while (0)
    FAIL_EVERY(cuGraphCreate);
    FAIL_EVERY(cuGraphAddNode);
    FAIL_EVERY(cuGraphKernelNodeSetAttribute);
    FAIL_EVERY(cuGraphInstantiateWithFlags);
    FAIL_EVERY(cuGraphExecNodeSetParams);
    FAIL_EVERY(cuGraphLaunch);
    FAIL_EVERY(cuGraphConditionalHandleCreate);
    for (unsigned nth = 1, left = 0; left == 0; nth++) {
        fail_allocation(nth);
        sn_status status = build_by_node();
        EQUAL(status, (left = fail_allocation(0)) ? SN_OK : SN_OUT_OF_MEMORY);
    }
    EVENTUALLY(owned == 0);
}

PEER(event_exporter) {
    SN_SCOPED sn_event event = {0};
    sn_parcel parcel = new_parcel();
    OK(sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &event));
    OK(sn_parcel_put_event(parcel, "event", event));
    send_and_release(parcel, PARENT);
    EQUAL(read(PARENT, &(char){0}, 1), 0);
}

/* The exporters check for themselves that every lease has ended. */
SOFT_TEST(failed_import_leaks_nothing) {
    struct peer exporter = start_exporter(), recorder = peer_start(event_exporter);
    EACH_ROUTE(route)
        foreign[route] = export_from(exporter, route);
    foreign_event = receive(recorder.socket);
    use_device();
    sweep(import, ROUTE_COUNT);
    EACH_ROUTE(route)
        OK(sn_release(foreign[route]));
    OK(sn_release(foreign_event));
    dismiss(exporter);
    dismiss(recorder);
}

SOFT_TEST(failed_start_can_be_tried_again) {
    SN_SCOPED sn_buffer buffer = {0};
    unsigned nth = 0;
    do
        sn_soft_fail_call(++nth);
    while (sn_device_get(0, &device) != SN_OK || sn_buffer_create(device, SN_MEMORY_PINNED, 1, &buffer) != SN_OK);
    sn_soft_fail_call(0);
    CHECK(nth > 3);
    EQUAL(sn_soft_live_objects(), 3); /* the device's stream, a pool, and the buffer */
}

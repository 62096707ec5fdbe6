#include "frames.h"

static sn_graph end_capture(sn_stream on) {
    sn_graph graph;
    OK(sn_capture_end(on, &graph));
    return graph;
}

static sn_executable instantiate_and_release(sn_graph graph) {
    sn_executable executable;
    OK(sn_graph_instantiate(graph, &executable));
    OK(sn_release(graph));
    return executable;
}

static size_t count_nodes(sn_graph graph) {
    size_t count;
    OK(sn_graph_nodes(graph, NULL, 0, &count));
    return count;
}

/* Makes a buffer that adds to a counter when sennet has finished with it. */
static sn_buffer watched(sn_buffer memory, atomic_int *gone) {
    sn_buffer buffer;
    OK(sn_buffer_wrap(device, address_of(memory), size_of(memory),
                      OPTIONS(sn_wrap_options, .done = count_call, .argument = gone), &buffer));
    return buffer;
}

TEST(graph_keeps_what_is_in_it_until_its_last_replay) {
    SN_SCOPED sn_buffer result = new_buffer(SN_MEMORY_DEVICE, KiB);
    SN_SCOPED sn_stream other = new_stream();
    for (sn_memory kind = SN_MEMORY_DEVICE; kind <= SN_MEMORY_PINNED; kind++) {
        sn_buffer input = new_buffer(kind, KiB);
        sn_library library;
        sn_kernel kernel;
        atomic_int calls = 0, destroyed = 0;
        OK(sn_library_load_file(device, kernels_path(), &library));
        OK(sn_library_kernel(library, "scale", &kernel));
        OK(sn_buffer_fill32(input, 0x3f800000 /* 1.0f */, stream));
        OK(sn_capture_begin(stream));
        OK(sn_launch(kernel, OPTIONS(sn_launch_config, .grid = {1}, .block = {32}), stream,
                     SN_ARGS(result, input, 2.0f, 256)));
        OK(sn_stream_call(stream, count_call, &calls));
        OK(sn_release(input) | sn_release(kernel) | sn_release(library));
        sn_graph graph = end_capture(stream);
        OK(sn_graph_own(graph, count_call, &destroyed));
        sn_executable executable = instantiate_and_release(graph);
        OK(sn_executable_upload(executable, stream));
        OK(sn_executable_launch(executable, stream));
        OK(sn_stream_synchronize(stream, PATIENCE));
        reclaimer_flush();
        struct gate gate = shut_gate(other);
        OK(sn_executable_launch(executable, other));
        OK(sn_release(executable));
        SN_SCOPED sn_buffer next = new_buffer(kind, KiB);
        OK(sn_buffer_fill(next, 0, stream) | sn_buffer_fill(result, 0, stream));
        OK(sn_stream_synchronize(stream, PATIENCE));
        CHECK(calls == 1 && destroyed == 0);
        open_gate(gate);
        EQUAL(read_counter(result, other), 0x40000000 /* 2.0f */);
        EVENTUALLY(calls == 2 && destroyed == 1);
    }
}

TEST(capture_follows_forks_and_joins) {
    SN_SCOPED sn_stream side = new_stream();
    SN_SCOPED sn_event fork = {0}, join = {0};
    SN_SCOPED sn_buffer memory = new_buffer(SN_MEMORY_DEVICE, KiB), result = new_buffer(SN_MEMORY_DEVICE, KiB);
    OK(sn_event_create(device, NULL, &fork) | sn_event_create(device, NULL, &join));
    for (int joins = 0; joins < 2; joins++) {
        atomic_int gone = 0;
        sn_buffer middle = watched(memory, &gone);
        OK(sn_capture_begin(stream));
        OK(sn_event_record(fork, stream));
        OK(sn_stream_wait_event(side, fork));
        delay_stream(side, 5000);
        write_pattern(middle, 3, side);
        OK(sn_release(middle));
        FAILS(SN_INVALID_ARGUMENT, "no capture began", sn_capture_end(side, &(sn_graph){0}));
        if (joins) {
            OK(sn_event_record(join, side));
            OK(sn_stream_wait_event(stream, join));
            OK(sn_buffer_copy(result, memory, stream));
            SN_SCOPED sn_executable executable = instantiate_and_release(end_capture(stream));
            OK(sn_executable_launch(executable, stream));
            CHECK(has_pattern(result, 3) && gone == 0);
        } else {
            FAILS(SN_INVALID_ARGUMENT, "joined", sn_capture_end(stream, &(sn_graph){0}));
        }
        EVENTUALLY(gone == 1);
    }
    FAILS(SN_IN_USE, "has ended", sn_stream_wait_event(side, fork));
}

TEST(forked_stream_can_be_released_in_the_capture_without_a_stall) {
    SN_SCOPED sn_stream gated = new_stream();
    SN_SCOPED sn_event event = {0};
    SN_SCOPED sn_buffer counter = new_counter();
    sn_stream side = new_stream();
    OK(sn_event_create(device, NULL, &event));
    struct gate gate = shut_gate(gated);
    OK(sn_capture_begin(stream));
    OK(sn_event_record(event, stream));
    OK(sn_stream_wait_event(side, event));
    OK(sn_launch(kernel_named("count_threads"),
                 OPTIONS(sn_launch_config, .grid = {3}, .block = {1}, .priority = -on_gpu), side, SN_ARGS(counter)));
    OK(sn_event_record(event, side));
    OK(sn_release(side));
    OK(sn_stream_wait_event(stream, event));
    sn_graph graph = end_capture(stream);
    reclaimer_flush();
    EQUAL(read_counter(counter, stream), 0);
    open_gate(gate);
    SN_SCOPED sn_executable executable = instantiate_and_release(graph);
    OK(sn_executable_launch(executable, stream));
    EQUAL(read_counter(counter, stream), 3);
}

TEST(capture_holds_only_what_it_uses_and_an_address_outlasts_it) {
    SN_SCOPED sn_buffer growable = {0}, small = new_counter(), memory = new_counter();
    atomic_int gone = 0;
    sn_buffer addressed;
    OK(sn_buffer_create_growable(device, 2 * MiB, 4 * MiB, &growable));
    OK(sn_buffer_resize(growable, 4 * MiB, 0));
    OK(sn_buffer_wrap(device, address_of(memory), 4, OPTIONS(sn_wrap_options, .done = count_call, .argument = &gone),
                      &addressed));
    OK(sn_capture_begin(stream));
    OK(sn_buffer_copy(growable, small, stream));
    address_of(addressed);
    sn_executable executable = instantiate_and_release(end_capture(stream));
    OK(sn_buffer_resize(growable, MiB, PATIENCE));
    SN_SCOPED sn_stream other = new_stream();
    OK(sn_executable_launch(executable, other));
    OK(sn_stream_synchronize(other, PATIENCE));
    struct gate gate = shut_gate(stream);
    OK(sn_release(executable) | sn_release(addressed));
    reclaimer_flush();
    EQUAL(gone, 0);
    open_gate(gate);
    EVENTUALLY(gone == 1);
}

TEST(what_cannot_be_captured_is_refused_and_the_capture_stays_valid) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_buffer frame = loan(producer), buffer = new_counter(), managed = new_buffer(SN_MEMORY_MANAGED, 4);
    SN_SCOPED sn_event outside = {0}, inside = {0};
    SN_SCOPED sn_stream second = new_stream(), legacy = {0};
    SN_SCOPED sn_pool pool = {0};
    OK(sn_event_create(device, NULL, &outside) | sn_event_create(device, NULL, &inside) |
       sn_pool_create(device, NULL, &pool));
    OK(sn_event_record(outside, stream) | sn_stream_borrow(device, NULL, &legacy));
    OK(sn_capture_begin(stream));
    SN_SCOPED sn_executable empty = instantiate_and_release(end_capture(stream));
    OK(sn_capture_begin(stream) | sn_capture_begin(second));
    OK(sn_buffer_fill32(buffer, 1, stream));
    OK(sn_event_record(inside, stream));
    FAILS(SN_IN_USE, "frame", sn_buffer_fill(frame, 0, stream));
    FAILS(SN_IN_USE, "begin", sn_capture_begin(stream));
    FAILS(SN_IN_USE, "default stream", sn_capture_begin(legacy));
    FAILS(SN_IN_USE, "default stream", sn_stream_wait_event(legacy, inside));
    FAILS(SN_IN_USE, "recorded in it", sn_stream_wait_event(stream, outside));
    FAILS(SN_IN_USE, "recorded in it", sn_stream_wait_event(second, inside));
    FAILS(SN_IN_USE, "capture", sn_event_synchronize(inside, SN_FOREVER));
    FAILS(SN_IN_USE, "capture", sn_event_elapsed_ms(outside, inside, &(float){0}));
    FAILS(SN_IN_USE, "capture", sn_device_synchronize(device));
    FAILS(SN_IN_USE, "capture", sn_stream_synchronize(stream, 0));
    FAILS(SN_IN_USE, "capture", sn_buffer_download(&(char){0}, buffer, 1, stream));
    FAILS(SN_IN_USE, "capture", sn_buffer_prefetch(managed, device, stream));
    FAILS(SN_IN_USE, "capture", sn_pool_allocate(pool, 1, stream, &(sn_buffer){0}));
    FAILS(SN_IN_USE, "capture", sn_executable_launch(empty, stream));
    OK(sn_release(second)); /* Releasing a stream ends its capture. */
    sn_graph graph = end_capture(stream);
    EQUAL(count_nodes(graph), 1);
    SN_SCOPED sn_executable executable = instantiate_and_release(graph);
    OK(sn_executable_launch(executable, stream));
    OK(sn_device_synchronize(device));
    EQUAL(read_counter(buffer, stream), 1);
}

enum { CAPTURES = 1000 };
static sn_buffer doomed[CAPTURES];
static atomic_size_t captures_done;

static void *release_in_step(void *unused) {
    for (size_t i = 0; i < CAPTURES; i++) {
        while (captures_done < i)
            sched_yield();
        OK(sn_release(doomed[i]));
    }
    return NULL;
}

TEST(releases_on_another_thread_never_enter_a_capture) {
    SN_SCOPED sn_buffer kept = new_counter();
    for (size_t i = 0; i < CAPTURES; i++)
        OK(sn_buffer_fill(doomed[i] = new_buffer(i % 50 ? SN_MEMORY_DEVICE : (sn_memory)(i / 50 % 4), KiB), 0, stream));
    pthread_t releaser = start_thread(release_in_step, NULL);
    while (captures_done++ < CAPTURES) {
        OK(sn_capture_begin(stream));
        write_pattern(kept, 1, stream);
        OK(sn_buffer_fill(kept, 0, stream));
        SN_SCOPED sn_graph graph = end_capture(stream);
        EQUAL(count_nodes(graph), 2);
    }
    join_thread(releaser);
}

TEST(update_swaps_what_is_replayed_and_held) {
    SN_SCOPED sn_buffer first = new_buffer(SN_MEMORY_DEVICE, KiB), second = {0};
    atomic_int gone = 0;
    sn_buffer old = watched(first, &gone);
    OK(sn_buffer_create_growable(device, 2 * MiB, 4 * MiB, &second));
    OK(sn_buffer_resize(second, 4 * MiB, 0));
    OK(sn_capture_begin(stream));
    write_pattern(old, 1, stream);
    SN_SCOPED sn_executable executable = instantiate_and_release(end_capture(stream));
    OK(sn_release(old));
    for (int nodes = 2; nodes > 0; nodes--) {
        OK(sn_capture_begin(stream));
        for (int i = 0; i < nodes; i++)
            write_pattern(second, 2, stream);
        SN_SCOPED sn_graph graph = end_capture(stream);
        EQUAL(gone, 0);
        EQUAL(sn_executable_update(executable, graph), nodes == 1 ? SN_OK : SN_UNSUPPORTED);
        OK(sn_executable_launch(executable, stream));
        CHECK(has_pattern(nodes == 1 ? second : first, 3 - (unsigned)nodes));
    }
    EVENTUALLY(gone == 1);
    OK(sn_buffer_resize(second, MiB, PATIENCE));
    FAILS(SN_OUT_OF_RANGE, "", sn_executable_launch(executable, stream));
}

static sn_graph new_graph(void) {
    need_gpu("only a GPU builds graphs node by node");
    sn_graph graph;
    OK(sn_graph_create(device, &graph));
    return graph;
}

static sn_node add_after(sn_graph graph, sn_node after, sn_node_spec *spec) {
    spec->after = &after;
    spec->after_count = after.id != 0;
    sn_node node;
    sn_node_kind kind;
    OK(sn_graph_add(graph, spec, &node));
    OK(sn_node_kind_of(graph, node, &kind));
    EQUAL(kind, spec->kind);
    return node;
}
#define SPEC(what, ...) OPTIONS(sn_node_spec, .kind = SN_NODE_##what, __VA_ARGS__)
#define PATTERN_NODE(buffer, seed)                        \
    SPEC(KERNEL, .kernel = kernel_named("write_pattern"), \
         .config = OPTIONS(sn_launch_config, .grid = {1}, .block = {32}), .args = SN_ARGS(buffer, KiB / 4, seed))

TEST(every_kind_of_node_runs_in_its_order) {
    sn_graph graph = new_graph(), child = new_graph();
    SN_SCOPED sn_buffer result = new_buffer(SN_MEMORY_PINNED, KiB), filled = new_buffer(SN_MEMORY_DEVICE, KiB),
                        scratch = {0};
    SN_SCOPED sn_event before = {0}, after = {0};
    SN_SCOPED sn_stream other = new_stream();
    atomic_int calls = 0;
    sn_node node = {0};
    OK(sn_event_create(device, NULL, &before) | sn_event_create(device, NULL, &after));
    add_after(child, node, SPEC(FILL, .to = filled, .byte = 7));
    node = add_after(graph, node, SPEC(WAIT, .event = before));
    OK(sn_graph_allocate(graph, &node, 1, KiB, &scratch, &node));
    node = add_after(graph, node, PATTERN_NODE(scratch, 4));
    node = add_after(graph, node, SPEC(COPY, .to = result, .from = scratch));
    FAILS(SN_INVALID_ARGUMENT, "no SN_NODE_FREE", sn_graph_instantiate(graph, &(sn_executable){0}));
    FAILS(SN_INVALID_ARGUMENT, "inside the graph", sn_buffer_fill(scratch, 0, stream));
    FAILS(SN_INVALID_ARGUMENT, "inside the graph", sn_graph_add(child, SPEC(FILL, .to = scratch), &(sn_node){0}));
    FAILS(SN_BAD_HANDLE, "not one of",
          sn_graph_add(child, SPEC(EMPTY, .after = &node, .after_count = 1), &(sn_node){0}));
    node = add_after(graph, node, SPEC(FREE, .to = scratch));
    FAILS(SN_INVALID_ARGUMENT, "only once", sn_graph_add(graph, SPEC(FREE, .to = scratch), &(sn_node){0}));
    node = add_after(graph, node, SPEC(CHILD, .child = child));
    node = add_after(graph, node, SPEC(EMPTY, .byte = 0));
    node = add_after(graph, node, SPEC(CALL, .function = count_call, .argument = &calls));
    add_after(graph, node, SPEC(RECORD, .event = after));
    OK(sn_release(child));
    EQUAL(count_nodes(graph), 9);

    char path[256], text[16384] = "";
    snprintf(path, sizeof path, "%s/a %%s.dot", folder);
    OK(sn_graph_write_dot(graph, path));
    FILE *dot = fopen(path, "r");
    CHECK(dot && fread(text, 1, sizeof text - 1, dot) > 0 && fclose(dot) == 0 && strstr(text, "digraph") &&
          strstr(text, "write_pattern"));
    FAILS(SN_NOT_FOUND, "/no/such", sn_graph_write_dot(graph, "/no/such/graph.dot"));

    SN_SCOPED sn_executable executable = instantiate_and_release(graph);
    OK(sn_executable_upload(executable, stream));
    struct gate gate = shut_gate(other);
    OK(sn_event_record(before, other));
    OK(sn_executable_launch(executable, stream));
    FAILS(SN_TIMEOUT, "", sn_event_synchronize(after, 10));
    EQUAL(calls, 0);
    open_gate(gate);
    OK(sn_event_synchronize(after, PATIENCE));
    CHECK(calls == 1 && has_pattern(result, 4) && is_filled_with(filled, 7));
}

TEST(single_nodes_can_be_updated_and_switched_off) {
    sn_graph graph = new_graph();
    SN_SCOPED sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_buffer frame = loan(producer), memory = new_buffer(SN_MEMORY_DEVICE, KiB),
                        result = new_buffer(SN_MEMORY_DEVICE, KiB);
    atomic_int gone = 0;
    sn_buffer first = watched(memory, &gone);
    FAILS(SN_UNSUPPORTED, "frame", sn_graph_add(graph, SPEC(FILL, .to = frame), &(sn_node){0}));
    sn_node writer = add_after(graph, (sn_node){0}, PATTERN_NODE(first, 1));
    sn_node copier = add_after(graph, writer, SPEC(COPY, .to = result, .from = memory)), listed[2];
    void *native_graph, *native_node, *native_executable;
    size_t count;
    OK(sn_graph_nodes(graph, listed, 2, &count) | sn_graph_native(graph, &native_graph) |
       sn_node_native(graph, writer, &native_node));
    CHECK(listed[0].id == writer.id && listed[1].id == copier.id);
    CHECK(driver.cuGraphGetNodes(native_graph, NULL, &count) == CUDA_SUCCESS && count == 2);
    SN_SCOPED sn_executable executable = instantiate_and_release(graph);
    OK(sn_release(first) | sn_executable_native(executable, &native_executable));
    EQUAL(driver.cuGraphNodeSetEnabled(native_executable, native_node, true), CUDA_SUCCESS);
    FAILS(SN_INVALID_ARGUMENT, "of kind 0", sn_executable_update_node(executable, writer, SPEC(FILL, .to = memory)));
    EQUAL(gone, 0);
    for (unsigned seed = 2; seed <= 4; seed++) {
        OK(sn_executable_update_node(executable, writer, PATTERN_NODE(memory, seed)));
        OK(sn_executable_enable_node(executable, copier, seed != 3));
        OK(sn_executable_launch(executable, stream));
        CHECK(has_pattern(memory, seed) && has_pattern(result, seed == 3 ? 2 : seed));
    }
    EVENTUALLY(gone == 1);
}

/* Graphs with stand-ins, and the buffers that replays bind to them. */
#include "frames.h"

enum { WORDS = FRAME_SIZE / sizeof(uint32_t) };
#define GRID OPTIONS(sn_launch_config, .grid = {1}, .block = {64})
#define REPLAY(executable, on, ...) \
    sn_executable_launch_bound(executable, (sn_binding[]){__VA_ARGS__}, COUNT_OF(((sn_binding[]){__VA_ARGS__})), on)

static sn_buffer new_stand_in(size_t size) {
    sn_buffer stand_in;
    OK(sn_buffer_create_stand_in(device, size, &stand_in));
    return stand_in;
}

static sn_status try_to_finish(sn_executable *out) {
    SN_SCOPED sn_graph graph = {0};
    OK(sn_capture_end(stream, &graph));
    return sn_graph_instantiate(graph, out);
}

static sn_executable finish_capture(void) {
    sn_executable executable;
    OK(try_to_finish(&executable));
    return executable;
}

static void scale(sn_buffer to, sn_buffer from, float factor) {
    OK(sn_launch(kernel_named("scale"), GRID, stream, SN_ARGS(to, from, factor, (unsigned)size_of(from) / 4)));
}

static float frame_value(unsigned frame, unsigned word) {
    return (float)(frame * 1024 + word % 1024);
}

/* Doubles a frame's first half and negates its second, by kernels, slices and a copy. */
static sn_executable capture_pipeline(sn_buffer in, sn_buffer out) {
    size_t half = FRAME_SIZE / 2;
    SN_SCOPED sn_buffer scratch = new_buffer(SN_MEMORY_DEVICE, half), in_low = slice_of(in, 0, half),
                        in_high = slice_of(in, half, half), out_low = slice_of(out, 0, half),
                        out_high = slice_of(out, half, half);
    OK(sn_capture_begin(stream));
    scale(scratch, in_low, 4);
    scale(out_low, scratch, 0.5f);
    OK(sn_buffer_copy(scratch, in_high, stream));
    scale(scratch, scratch, -1);
    OK(sn_buffer_copy(out_high, scratch, stream));
    return finish_capture();
}

static unsigned frame_count(void) {
    return on_gpu ? 10000 : 300;
}

static void *send_frames(void *unused) {
    SN_SCOPED sn_stream own = new_stream();
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 8);
    OK(sn_producer_await_consumers(producer, 1, PATIENCE));
    for (unsigned frame = 0; frame < frame_count(); frame++) {
        float values[WORDS];
        for (unsigned i = 0; i < WORDS; i++)
            values[i] = frame_value(frame, i);
        sn_buffer slot = loan(producer);
        OK(sn_buffer_upload(slot, values, sizeof values, own));
        OK(sn_producer_publish(producer, slot, NULL));
    }
    return NULL;
}

PEER(both_ends_of_a_pipeline) {
    pthread_t sender = start_thread(send_frames, NULL);
    SN_SCOPED sn_consumer results = {0};
    OK(sn_consumer_open("results", NULL, PATIENCE, &results));
    for (unsigned frame = 0; frame < frame_count(); frame++) {
        float values[WORDS];
        SN_SCOPED sn_buffer result = {0};
        OK(sn_consumer_receive(results, PATIENCE, &result, NULL));
        OK(sn_buffer_download(values, result, sizeof values, stream));
        for (unsigned i = 0; i < WORDS; i++)
            CHECK(values[i] == frame_value(frame, i) * (i < WORDS / 2 ? 2.0f : -1.0f));
    }
    join_thread(sender);
}

/* The rings differ in length, so that every pair of slots meets. */
TEST(captured_pipeline_passes_frames_between_channels) {
    SN_SCOPED sn_buffer in = new_stand_in(FRAME_SIZE), out = new_stand_in(FRAME_SIZE);
    SN_SCOPED sn_executable pipeline = capture_pipeline(in, out);
    SN_SCOPED sn_producer results = {0};
    OK(sn_producer_create(device, "results", FRAME_SIZE, OPTIONS(sn_producer_options, .slots = 7), &results));
    struct peer peer = peer_start(both_ends_of_a_pipeline);
    SN_SCOPED sn_consumer frames = new_consumer(NULL);
    OK(sn_producer_await_consumers(results, 1, PATIENCE));
    for (unsigned i = 0; i < frame_count(); i++) {
#include "manual/runtime.3.c"
    }
    peer_finish(peer);
}

static sn_executable capture_copy(sn_buffer to, sn_buffer from) {
    OK(sn_capture_begin(stream));
    OK(sn_buffer_copy(to, from, stream));
    return finish_capture();
}

TEST(replay_uses_a_frame_until_it_has_run_and_no_longer) {
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 1);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    SN_SCOPED sn_buffer in = new_stand_in(FRAME_SIZE), result = new_buffer(SN_MEMORY_DEVICE, FRAME_SIZE);
    SN_SCOPED sn_executable executable = capture_copy(result, in);
    SN_SCOPED sn_stream other = new_stream();
    for (unsigned sequence = 1; sequence <= 2; sequence++) {
        publish(producer, 1);
        sn_buffer frame = take(consumer, sequence);
        OK(REPLAY(executable, stream, {in, frame})); /* Whatever the first replay sets up is not behind the gate. */
        OK(sn_buffer_fill(result, 0, stream));
        OK(sn_stream_synchronize(stream, PATIENCE));
        struct gate gate = shut_gate(other);
        OK(REPLAY(executable, other, {in, frame}));
        OK(sn_release(frame));
        expect_no_slot(producer);
        open_gate(gate);
        OK(sn_release(loan(producer)));
        CHECK(has_pattern(result, sequence));
    }
}

TEST(queued_replays_keep_their_bindings_when_everything_is_released) {
    enum { REPLAYS = 3 };
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 2 * REPLAYS);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    sn_buffer frames[REPLAYS], in = new_stand_in(FRAME_SIZE), out = new_stand_in(FRAME_SIZE);
    sn_executable executable = capture_copy(out, in);
    sn_stream other = new_stream();
    for (unsigned i = 0; i < REPLAYS; i++) {
        publish(producer, 1);
        frames[i] = take(consumer, 1 + i);
    }
    delay_stream(other, 100000);
    for (unsigned i = 0; i < REPLAYS; i++) {
        sn_buffer slot = loan(producer);
        OK(REPLAY(executable, other, {in, frames[i]}, {out, slot}));
        OK(sn_release(frames[i]) | sn_producer_publish(producer, slot, NULL));
    }
    OK(sn_release(executable) | sn_release(other) | sn_release(in) | sn_release(out));
    for (unsigned i = 0; i < REPLAYS; i++) {
        SN_SCOPED sn_buffer copied = {0};
        OK(sn_consumer_receive(consumer, PATIENCE, &copied, NULL));
        CHECK(has_pattern(copied, 1 + i));
    }
}

TEST(stand_ins_take_any_memory_in_fills_and_boxes) {
    enum { SIZE = 4 * KiB, WHOLE_SIZE = 2 * SIZE, ROW = 64, PITCH = 2 * ROW, ROWS = 8 };
    SN_SCOPED sn_buffer in = new_stand_in(SIZE), out = new_stand_in(SIZE), tail = slice_of(out, SIZE - 8, 8);
    OK(sn_capture_begin(stream));
    OK(sn_buffer_fill(out, 1, stream));
    OK(sn_buffer_fill32(tail, 0x02020202, stream));
    OK(sn_buffer_fill_box(out, (sn_layout){2 * KiB, PITCH}, (sn_extent){ROW, 2}, 3, 1, stream));
    OK(sn_buffer_copy_box(out, (sn_layout){ROW, PITCH}, in, (sn_layout){0}, (sn_extent){ROW, ROWS}, stream));
    SN_SCOPED sn_executable executable = finish_capture();
    for (unsigned round = 0; round < 10; round++) {
        SN_SCOPED sn_buffer from = new_buffer((sn_memory)(round / 2), SIZE),
                            whole = new_buffer((sn_memory)(round % 5), WHOLE_SIZE), to = slice_of(whole, KiB, SIZE);
        uint8_t got[SIZE], wanted[SIZE];
        memset(wanted, 1, SIZE);
        memset(wanted + SIZE - 8, 2, 8);
        for (size_t row = 0; row < 2; row++)
            memset(wanted + 2 * KiB + row * PITCH, 3, ROW);
        for (size_t row = 0; row < ROWS; row++)
            memset(wanted + ROW + row * PITCH, (int)(10 + round), ROW);
        OK(sn_buffer_fill(from, (uint8_t)(10 + round), stream));
        OK(REPLAY(executable, stream, {in, from}, {out, to}));
        OK(sn_buffer_download(got, to, SIZE, stream));
        CHECK(memcmp(got, wanted, SIZE) == 0);
    }
}

TEST(stand_in_is_followed_through_its_raw_address) {
    SN_SCOPED sn_buffer stand_in = new_stand_in(2 * KiB), buffer = new_buffer(SN_MEMORY_DEVICE, 2 * KiB),
                        high = slice_of(buffer, KiB, KiB);
    OK(sn_buffer_fill(stand_in, 9, stream));
    OK(sn_capture_begin(stream));
    char *inside = (char *)address_of(stand_in) + KiB;
    OK(sn_launch(kernel_named("write_pattern"), GRID, stream, SN_ARGS(inside, KiB / 4, 5u)));
    SN_SCOPED sn_executable executable = finish_capture();
    OK(REPLAY(executable, stream, {stand_in, buffer}));
    CHECK(has_pattern(high, 5) && is_filled_with(stand_in, 9));

    OK(sn_capture_begin(stream));
    address_of(stand_in);
    OK(sn_buffer_fill(buffer, 0, stream));
    FAILS(SN_UNSUPPORTED, "pass it as an argument", try_to_finish(&(sn_executable){0}));
}

static struct {
    sn_executable executable;
    sn_buffer in, out;
    atomic_uint seeds;
} shared;

static void *replay_many(void *unused) {
    enum { REPLAYS = 40 };
    SN_SCOPED sn_stream own = new_stream();
    SN_SCOPED sn_buffer wrong = new_counter();
    OK(sn_stream_synchronize(stream, PATIENCE));
    for (unsigned i = 0; i < REPLAYS; i++) {
        sn_memory kind = i % 8 ? SN_MEMORY_DEVICE : SN_MEMORY_SHARED; /* A change of kind can replace the executable. */
        SN_SCOPED sn_buffer from = new_buffer(kind, KiB), to = new_buffer(kind, KiB);
        unsigned seed = ++shared.seeds;
        write_pattern(from, seed, own);
        OK(REPLAY(shared.executable, own, {shared.in, from}, {shared.out, to}));
        check_pattern(to, seed, wrong, own);
    }
    EQUAL(read_counter(wrong, own), 0);
    return NULL;
}

/* The replays share a scratch buffer, so any that overlapped would mix their patterns. */
TEST(threads_queue_bound_replays_back_to_back) {
    SN_SCOPED sn_buffer in = new_stand_in(KiB), out = new_stand_in(KiB), scratch = new_buffer(SN_MEMORY_DEVICE, KiB);
    OK(sn_capture_begin(stream));
    OK(sn_buffer_copy(scratch, in, stream));
    OK(sn_buffer_copy(out, scratch, stream));
    SN_SCOPED sn_executable executable = finish_capture();
    shared.executable = executable, shared.in = in, shared.out = out;
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        threads[i] = start_thread(replay_many, NULL);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        join_thread(threads[i]);
}

TEST(wrong_bindings_are_refused_and_leave_a_loan_unused) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    publish(producer, 1);
    SN_SCOPED sn_buffer in = new_stand_in(FRAME_SIZE), out = new_stand_in(FRAME_SIZE), stranger = new_stand_in(KiB),
                        frame = take(consumer, 1), slot = loan(producer), part = slice_of(in, 0, KiB),
                        large = new_buffer(SN_MEMORY_DEVICE, 2 * FRAME_SIZE), fitting = slice_of(large, 0, FRAME_SIZE),
                        odd = slice_of(large, 2, FRAME_SIZE);
    OK(sn_capture_begin(stream));
    OK(sn_buffer_fill32(out, 0x01020304, stream));
    OK(sn_buffer_copy(out, in, stream));
    SN_SCOPED sn_executable e = finish_capture();
    FAILS(SN_INVALID_ARGUMENT, "has no binding", sn_executable_launch(e, stream));
    FAILS(SN_INVALID_ARGUMENT, "has no binding", REPLAY(e, stream, {out, slot}));
    FAILS(SN_INVALID_ARGUMENT, "has 32768 bytes, but its stand-in has 16384; bind a slice (binding 1)",
          REPLAY(e, stream, {out, slot}, {in, large}));
    FAILS(SN_INVALID_ARGUMENT, "has 1024 bytes", REPLAY(e, stream, {out, slot}, {in, stranger}));
    FAILS(SN_DENIED, "read-only, but a copy or a fill", REPLAY(e, stream, {in, slot}, {out, frame}));
    FAILS(SN_INVALID_ARGUMENT, "bound twice", REPLAY(e, stream, {out, slot}, {out, fitting}));
    FAILS(SN_INVALID_ARGUMENT, "swapped", REPLAY(e, stream, {out, slot}, {frame, in}));
    FAILS(SN_INVALID_ARGUMENT, "does not have this", REPLAY(e, stream, {out, slot}, {stranger, part}));
    FAILS(SN_INVALID_ARGUMENT, "is a slice", REPLAY(e, stream, {out, slot}, {part, stranger}));
    FAILS(SN_INVALID_ARGUMENT, "overlap", REPLAY(e, stream, {out, slot}, {in, slot}));
    FAILS(SN_INVALID_ARGUMENT, "multiple of 4", REPLAY(e, stream, {out, odd}, {in, slot}));
    FAILS(SN_BAD_HANDLE, "`buffer`", REPLAY(e, stream, {out, slot}, {in, {0}}));
    FAILS(SN_INVALID_ARGUMENT, "no stream has used", sn_producer_publish(producer, slot, NULL));
    OK(REPLAY(e, stream, {out, slot}, {in, frame}));
    OK(sn_producer_publish(producer, slot, NULL));
    SN_SCOPED sn_buffer copied = {0};
    OK(sn_consumer_receive(consumer, PATIENCE, &copied, NULL));
    CHECK(has_pattern(copied, 1));
}

TEST(what_a_replay_cannot_redirect_is_refused) {
    SN_SCOPED sn_buffer stand_in = new_stand_in(KiB), buffer = new_buffer(SN_MEMORY_DEVICE, KiB);
    SN_SCOPED sn_graph graph = {0}, plain_graph = {0}, parent = {0};
    SN_SCOPED sn_executable executable = {0}, plain = {0};
    sn_node node;
    OK(sn_capture_begin(stream));
    FAILS(SN_UNSUPPORTED, "a word in a stand-in",
          sn_stream_values(stream, &(sn_value_step){.buffer = stand_in, .action = SN_VALUE_WRITE, .bits = 32}, 1));
    OK(sn_buffer_fill(stand_in, 1, stream));
    OK(sn_capture_end(stream, &graph));
    OK(sn_capture_begin(stream));
    OK(sn_buffer_fill(buffer, 1, stream));
    OK(sn_capture_end(stream, &plain_graph));
    OK(sn_graph_instantiate(graph, &executable) | sn_graph_instantiate(plain_graph, &plain));
    OK(sn_graph_nodes(plain_graph, &node, 1, &(size_t){0}));
    const sn_node_spec *fill = OPTIONS(sn_node_spec, .kind = SN_NODE_FILL, .to = stand_in);
    FAILS(SN_UNSUPPORTED, "stand-ins", sn_executable_update(executable, plain_graph));
    FAILS(SN_UNSUPPORTED, "stand-ins", sn_executable_update(plain, graph));
    FAILS(SN_UNSUPPORTED, "stand-ins", sn_executable_update_node(plain, node, fill));
    FAILS(SN_UNSUPPORTED, "stand-ins", sn_executable_enable_node(executable, node, false));
    FAILS(SN_UNSUPPORTED, "stand-ins", sn_executable_native(executable, &(void *){NULL}));
    FAILS(SN_INVALID_ARGUMENT, "does not have this", REPLAY(plain, stream, {stand_in, buffer}));
    FAILS(SN_UNSUPPORTED, "a texture over a stand-in",
          sn_texture_create_over(stand_in, (sn_layout){0}, OPTIONS(sn_format, .element = SN_U8, .width = 4), NULL,
                                 &(sn_texture){0}));
    if (!on_gpu) /* The software device cannot add nodes. */
        return;
    OK(sn_graph_create(device, &parent));
    OK(sn_graph_add(parent, OPTIONS(sn_node_spec, .kind = SN_NODE_CHILD, .child = graph), &node));
    FAILS(SN_UNSUPPORTED, "cannot have a child", sn_graph_instantiate(parent, &(sn_executable){0}));
}

TEST(graph_has_a_limit_of_stand_ins) {
    OK(sn_capture_begin(stream));
    for (size_t i = 0; i <= SN_MAX_STAND_INS; i++) {
        SN_SCOPED sn_buffer stand_in = new_stand_in(4);
        OK(sn_buffer_fill(stand_in, 0, stream));
    }
    FAILS(SN_LIMIT, "more than 64 stand-ins", try_to_finish(&(sn_executable){0}));
}

#include "harness.h"

TEST(every_kind_of_memory_holds_its_bytes) {
    for (sn_memory kind = SN_MEMORY_DEVICE; kind <= SN_MEMORY_MANAGED; kind++) {
        SN_SCOPED sn_buffer buffer = new_buffer(kind, 1001), other = new_buffer(SN_MEMORY_DEVICE, 1001);
        SN_SCOPED sn_buffer middle = slice_of(buffer, 10, 500), inner = slice_of(middle, 1, 3);
        sn_buffer_info info = describe(buffer);
        CHECK(info.kind == kind && info.size == 1001 && info.device.id == device.id);
        CHECK(!info.read_only && !info.is_frame && !info.imported && !info.borrowed);
        OK(sn_buffer_fill(buffer, '.', stream));
        OK(sn_buffer_fill(middle, '-', stream));
        OK(sn_buffer_upload(inner, "abc", 3, stream));
        OK(sn_buffer_copy(other, buffer, stream));
        char bytes[1001];
        OK(sn_buffer_download(bytes, other, sizeof bytes, stream));
        CHECK(memcmp(bytes + 8, "..-abc-", 7) == 0 && memcmp(bytes + 509, "-.", 2) == 0 && bytes[1000] == '.');
        void *host;
        EQUAL(sn_buffer_host(inner, &host), kind >= SN_MEMORY_PINNED ? SN_OK : SN_UNSUPPORTED);
        CHECK(!host || memcmp(host, "abc", 3) == 0);
    }
}

TEST(ranges_outside_a_buffer_are_refused) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, 100), empty = slice_of(buffer, 100, 0);
    SN_SCOPED sn_buffer low = slice_of(buffer, 0, 60), high = slice_of(buffer, 40, 60);
    sn_buffer out;
    char bytes[101];
    FAILS(SN_OUT_OF_RANGE, "offset 101", sn_buffer_slice(buffer, 101, 0, &out));
    FAILS(SN_OUT_OF_RANGE, "which has 100", sn_buffer_slice(buffer, 2, SIZE_MAX, &out));
    FAILS(SN_OUT_OF_RANGE, "which has 60", sn_buffer_slice(low, 0, 61, &out));
    FAILS(SN_OUT_OF_RANGE, "101 bytes", sn_buffer_download(bytes, buffer, 101, stream));
    FAILS(SN_OUT_OF_RANGE, "1 bytes", sn_buffer_upload(empty, "x", 1, stream));
    FAILS(SN_OUT_OF_RANGE, "`to`", sn_buffer_copy(low, buffer, stream));
    FAILS(SN_INVALID_ARGUMENT, "overlap", sn_buffer_copy(low, high, stream));
    OK(sn_buffer_fill(empty, 0, stream));
    OK(sn_buffer_copy(buffer, empty, stream));
    OK(sn_buffer_upload(empty, NULL, 0, stream));
    FAILS(SN_INVALID_ARGUMENT, "size is 0", sn_buffer_create(device, SN_MEMORY_DEVICE, 0, &out));
    FAILS(SN_INVALID_ARGUMENT, "sn_memory", sn_buffer_create(device, (sn_memory)9, 1, &out));
    FAILS(SN_OUT_OF_MEMORY, "", sn_buffer_create(device, SN_MEMORY_SHARED, SIZE_MAX, &out));
}

LONE_TEST(running_out_of_memory_is_a_status) {
    for (sn_memory kind = SN_MEMORY_DEVICE; kind <= SN_MEMORY_LEGACY; kind++)
        FAILS(SN_OUT_OF_MEMORY, "1099511627776 bytes", sn_buffer_create(device, kind, MiB << 20, &(sn_buffer){0}));
}

SOFT_TEST(memory_kept_for_reuse_is_given_up_when_short) {
    setenv("SENNET_SOFT_MEMORY", "256", 1);
    use_device();
    for (int round = 0; round < 6; round++)
        OK(sn_release(new_buffer((sn_memory)(round % 3), 200 * MiB)));
}

TEST(released_buffer_outlives_work_on_two_streams) {
    SN_SCOPED sn_stream first = new_stream(), second = new_stream();
    SN_SCOPED sn_buffer wrong = new_counter();
    for (int round = 0; round < 8; round++) {
        sn_memory kind = (sn_memory)(round / 2);
        sn_buffer buffer = new_buffer(kind, 64 * KiB);
        write_pattern(buffer, 1, first);
        OK(sn_stream_synchronize(first, PATIENCE));
        struct gate gates[] = {shut_gate(first), shut_gate(second)};
        check_pattern(buffer, 1, wrong, first);
        check_pattern(buffer, 1, wrong, second);
        OK(sn_release(buffer));
        for (int opened = 0; opened < 2; opened++) {
            SN_SCOPED sn_buffer next = new_buffer(kind == SN_MEMORY_LEGACY ? SN_MEMORY_DEVICE : kind, 64 * KiB);
            write_pattern(next, 2, stream);
            OK(sn_stream_synchronize(stream, PATIENCE));
            open_gate(gates[(round + opened) % 2]);
            OK(sn_stream_synchronize((round + opened) % 2 ? second : first, PATIENCE));
        }
        EQUAL(read_counter(wrong, stream), 0);
        reclaimer_flush(); /* Freeing legacy memory stalls, so it must not fall behind the next gate. */
    }
}

TEST(buffer_collects_no_dead_streams) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, KiB);
    size_t cost[2];
    for (int with_use = 0; with_use < 2; with_use++) {
        size_t before = allocation_count;
        for (int i = 0; i < 100; i++) {
            SN_SCOPED sn_stream passing = new_stream();
            if (with_use)
                OK(sn_buffer_fill(buffer, 0, passing));
            OK(sn_stream_synchronize(passing, SN_FOREVER));
        }
        cost[with_use] = allocation_count - before;
    }
    CHECK(cost[1] <= cost[0] + 5);
}

TEST(wrapped_memory_goes_back_to_its_owner_after_its_work) {
    for (sn_memory kind = SN_MEMORY_DEVICE; kind <= SN_MEMORY_MANAGED; kind++) {
        SN_SCOPED sn_buffer owner = new_buffer(kind, 2 * MiB), part = slice_of(owner, KiB, KiB);
        atomic_int done = 0;
        sn_wrap_options options = {sizeof options, .done = count_call, .argument = &done};
        sn_buffer wrapped;
        FAILS(SN_OUT_OF_RANGE, "ends after", sn_buffer_wrap(device, address_of(part), MiB << 20, &options, &wrapped));
        OK(sn_buffer_wrap(device, address_of(part), KiB, &options, &wrapped));
        EQUAL(describe(wrapped).kind, kind);
        CHECK(describe(wrapped).borrowed);
        reclaimer_flush();
        struct gate gate = shut_gate(stream);
        write_pattern(wrapped, 5, stream);
        OK(sn_release(wrapped));
        reclaimer_flush();
        EQUAL(done, 0);
        open_gate(gate);
        EVENTUALLY(done == 1);
        CHECK(has_pattern(part, 5));
    }
    FAILS(SN_INVALID_ARGUMENT, "upload", sn_buffer_wrap(device, &device, 1, NULL, &(sn_buffer){0}));
}

TEST(read_only_buffer_refuses_writes) {
    SN_SCOPED sn_buffer owner = new_buffer(SN_MEMORY_DEVICE, KiB), other = new_buffer(SN_MEMORY_DEVICE, KiB),
                        wrapped = {0};
    OK(sn_buffer_fill(owner, 7, stream));
    OK(sn_buffer_wrap(device, address_of(owner), KiB, OPTIONS(sn_wrap_options, .read_only = true), &wrapped));
    SN_SCOPED sn_buffer part = slice_of(wrapped, 0, 4);
    FAILS(SN_DENIED, "read-only", sn_buffer_fill(part, 0, stream));
    FAILS(SN_DENIED, "read-only", sn_buffer_copy(wrapped, other, stream));
    FAILS(SN_DENIED, "read-only", sn_buffer_upload(wrapped, "x", 1, stream));
    CHECK(is_filled_with(wrapped, 7));
}

static void *native_of(sn_stream which) {
    void *native;
    OK(sn_stream_native(which, &native));
    return native;
}

static void begin_capture(void *native) {
    EQUAL(FOREIGN(cuStreamBeginCapture)(native, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
}

static size_t count_captured(void *native) {
    CUgraph graph;
    size_t nodes;
    EQUAL(FOREIGN(cuStreamEndCapture)(native, &graph), CUDA_SUCCESS);
    EQUAL(FOREIGN(cuGraphGetNodes)(graph, NULL, &nodes), CUDA_SUCCESS);
    EQUAL(FOREIGN(cuGraphDestroy)(graph), CUDA_SUCCESS);
    return nodes;
}

TEST(releases_and_refusals_leave_a_capture_alone) {
    SN_SCOPED sn_stream captured = new_stream();
    SN_SCOPED sn_buffer kept = new_buffer(SN_MEMORY_DEVICE, KiB);
    sn_buffer used[4], unrelated[4];
    for (sn_memory kind = SN_MEMORY_DEVICE; kind <= SN_MEMORY_PINNED; kind++) {
        write_pattern(used[kind] = new_buffer(kind, KiB), 1, captured);
        write_pattern(unrelated[kind] = new_buffer(kind, KiB), 1, stream);
    }
    begin_capture(native_of(captured));
    write_pattern(kept, 2, captured);
    for (sn_memory kind = SN_MEMORY_DEVICE; kind <= SN_MEMORY_PINNED; kind++) {
        OK(sn_release(used[kind]));
        OK(sn_release(unrelated[kind]));
        OK(sn_release(new_buffer(kind, KiB)));
    }
    reclaimer_flush();
    OK(sn_stream_synchronize(stream, SN_FOREVER));
    FAILS(SN_IN_USE, "captured", sn_stream_synchronize(captured, 0));
    FAILS(SN_IN_USE, "captured", sn_stream_query(captured, &(bool){false}));
    FAILS(SN_IN_USE, "captured", sn_buffer_synchronize(kept, SN_FOREVER));
    FAILS(SN_IN_USE, "captured", sn_buffer_upload(kept, "x", 1, captured));
    FAILS(SN_IN_USE, "captured", sn_stream_call(captured, count_call, NULL));
    OK(sn_buffer_fill(kept, 0, captured));
    EQUAL(count_captured(native_of(captured)), 2);
}

TEST(stream_released_in_a_capture_still_holds_its_buffers) {
    SN_SCOPED sn_stream owner = new_stream();
    SN_SCOPED sn_buffer memory = new_buffer(SN_MEMORY_DEVICE, KiB);
    sn_stream borrowed;
    sn_buffer wrapped;
    atomic_int done = 0;
    OK(sn_stream_borrow(device, native_of(owner), &borrowed));
    OK(sn_buffer_wrap(device, address_of(memory), KiB, OPTIONS(sn_wrap_options, .done = count_call, .argument = &done),
                      &wrapped));
    struct gate gate = shut_gate(borrowed);
    write_pattern(wrapped, 1, borrowed);
    begin_capture(native_of(owner));
    OK(sn_release(borrowed));
    OK(sn_release(wrapped));
    usleep(20000);
    EQUAL(done, 0);
    open_gate(gate);
    EVENTUALLY(done == 1);
    EQUAL(count_captured(native_of(owner)), 0);
}

TEST(frame_cannot_be_captured) {
    SN_SCOPED sn_producer producer = {0};
    SN_SCOPED sn_buffer frame = {0};
    OK(sn_producer_create(device, "frames", KiB, NULL, &producer));
    OK(sn_producer_loan(producer, 0, &frame));
    begin_capture(native_of(stream));
    FAILS(SN_IN_USE, "frame", sn_buffer_fill(frame, 0, stream));
    EQUAL(count_captured(native_of(stream)), 0);
}

PEER(passing_consumer) {
    hear(PARENT);
    SN_SCOPED sn_consumer consumer = {0};
    OK(sn_consumer_open("frames", NULL, PATIENCE, &consumer));
    hear(PARENT);
}

static void *launch_until_stopped(void *stop) {
    SN_SCOPED sn_stream own = new_stream();
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, KiB);
    for (bool last = false; !last;) {
        last = *(atomic_bool *)stop;
        write_pattern(buffer, 1, own);
        OK(sn_stream_synchronize(own, PATIENCE));
    }
    return NULL;
}

TEST(everyday_calls_stall_no_other_thread) {
    SN_SCOPED sn_stream gated = new_stream();
    SN_SCOPED sn_producer producer = {0};
    OK(sn_producer_create(device, "frames", KiB, NULL, &producer));
    struct peer consumer = peer_start(passing_consumer);
    struct gate gate = shut_gate(gated);
    atomic_bool stop = false;
    pthread_t launcher = start_thread(launch_until_stopped, &stop);
    tell(consumer.socket, 0);
    OK(sn_producer_await_consumers(producer, 1, PATIENCE));
    tell(consumer.socket, 0);
    peer_finish(consumer);
    const sn_memory kinds[] = {SN_MEMORY_DEVICE, SN_MEMORY_PINNED, SN_MEMORY_SHARED};
    for (size_t i = 0; i < 30; i++) {
        SN_SCOPED sn_buffer buffer = new_buffer(kinds[i % 3], MiB + i);
        OK(sn_buffer_fill(buffer, 1, stream));
    }
    OK(sn_stream_synchronize(stream, PATIENCE));
    reclaimer_flush(); /* Any stalling call that was put off is made now. */
    stop = true;
    join_thread(launcher);
    open_gate(gate);
}

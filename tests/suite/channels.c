/* Frames between a producer and consumers that all behave. */
#include "frames.h"

PEER(reader) {
    uint64_t count = hear(PARENT);
    tell(PARENT, 0);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    SN_SCOPED sn_buffer wrong = new_counter();
    sn_device its;
    OK(sn_consumer_device(consumer, &its));
    EQUAL(its.id, device.id);
    for (unsigned sequence = 1; sequence <= count; sequence++) {
        SN_SCOPED sn_buffer frame = {0};
        OK(sn_consumer_receive(consumer, SN_FOREVER, &frame, NULL));
        check_pattern(frame, sequence, wrong, stream);
    }
    for (int again = 0; again < 2; again++)
        FAILS(SN_CLOSED, "no more frames", sn_consumer_receive(consumer, PATIENCE, &(sn_buffer){0}, NULL));
    EQUAL(read_counter(wrong, stream), 0);
}

TEST(every_frame_reaches_every_consumer_and_then_the_end) {
    for (uint32_t slots = 1; slots <= 8; slots += 7) {
        struct peer readers[] = {peer_start(reader), peer_start(reader)};
        for (int i = 0; i < 2; i++) {
            tell(readers[i].socket, 200);
            hear(readers[i].socket); /* They are waiting before the producer starts. */
        }
        sn_producer producer = PRODUCER(.slots = slots);
        OK(sn_producer_await_consumers(producer, 2, PATIENCE));
        for (int i = 0; i < 200; i++)
            publish_on(producer, stream);
        OK(sn_release(producer));
        peer_finish(readers[0]);
        peer_finish(readers[1]);
        EQUAL(count_entries(folder), 0);
    }
}

PEER(hasty_producer) {
    sn_producer producer = new_producer(NULL);
    OK(sn_producer_await_consumers(producer, 1, PATIENCE));
    delay_stream(stream, 100000);
    publish_on(producer, stream);
    OK(sn_release(producer));
    _exit(0);
}

TEST(releasing_a_producer_waits_for_its_last_frames) {
    struct peer peer = peer_start(hasty_producer);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    peer_finish(peer);
    expect_frames(consumer, 1, 1);
    FAILS(SN_CLOSED, "", sn_consumer_receive(consumer, 0, &(sn_buffer){0}, NULL));
}

TEST(frame_information_arrives_and_can_be_passed_on) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    const sn_part nv12[] = {{"Y", 0, SN_U8, 2, {32, 60}, {64, 1}}, {"UV", 2048, SN_U16, 2, {16, 30}}};
    sn_frame_info info = {sizeof info, 2, nv12, "cam0", 4, .size = 3008};
    int64_t before = now(), stamp = 0;
    SN_SCOPED sn_buffer received = {0};
    for (unsigned stage = 1; stage <= 2; stage++) {
        sn_buffer frame = loan(producer);
        EQUAL(size_of(frame), FRAME_SIZE);
        write_pattern(frame, stage, stream);
        OK(sn_producer_publish(producer, frame, &info));
        OK(sn_release(received));
        OK(sn_consumer_receive(consumer, PATIENCE, &received, &info));
        stamp = stage == 1 ? info.time_ns : stamp;
        CHECK(info.sequence == stage && info.missed == 0 && info.time_ns == stamp && stamp >= before && stamp <= now());
        CHECK(info.size == 3008 && size_of(received) == 3008 && has_pattern(received, stage));
        CHECK(info.user_size == 4 && memcmp(info.user, "cam0", 4) == 0 && info.part_count == 2);
        CHECK(memcmp(&info.parts[0], &nv12[0], sizeof *nv12) == 0 && strcmp(info.parts[1].name, "UV") == 0);
        CHECK(info.parts[1].strides[0] == 60 && info.parts[1].strides[1] == 2);
    }
    CHECK(describe(received).is_frame && describe(received).imported);
    FAILS(SN_DENIED, "read-only", sn_buffer_fill(received, 0, stream));
}

TEST(bad_publishing_is_refused_and_the_loan_survives) {
    SN_SCOPED sn_producer producer = PRODUCER(.max_parts = 1, .max_user_size = 3);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    SN_SCOPED sn_buffer frame = loan(producer), part = slice_of(frame, 0, 4), plain = new_buffer(SN_MEMORY_SHARED, 4);
    FAILS(SN_LIMIT, "`loans`", sn_producer_loan(producer, SN_FOREVER, &(sn_buffer){0}));
    FAILS(SN_INVALID_ARGUMENT, "sn_buffer_address", sn_producer_publish(producer, frame, NULL));
    write_pattern(frame, 1, stream);
    FAILS(SN_INVALID_ARGUMENT, "not a loan", sn_producer_publish(producer, part, NULL));
    FAILS(SN_INVALID_ARGUMENT, "not a loan", sn_producer_publish(producer, plain, NULL));
#define WITH(...) sn_producer_publish(producer, frame, OPTIONS(sn_frame_info, __VA_ARGS__))
#define WITH_PART(...) WITH(.part_count = 1, .parts = &(sn_part){"p", __VA_ARGS__})
    FAILS(SN_OUT_OF_RANGE, "a slot holds", WITH(.size = FRAME_SIZE + 1));
    FAILS(SN_LIMIT, "max_parts is 1", WITH(.part_count = 2));
    FAILS(SN_LIMIT, "max_user_size is 3", WITH(.user = "abcd", .user_size = 4));
    FAILS(SN_INVALID_ARGUMENT, "parts", WITH(.part_count = 1));
    FAILS(SN_INVALID_ARGUMENT, "user", WITH(.user_size = 1));
    FAILS(SN_INVALID_ARGUMENT, "sn_element", WITH_PART(0, (sn_element)(SN_F4_E2M1FN_X2 + 1)));
    FAILS(SN_LIMIT, "rank 9", WITH_PART(0, SN_U8, 9));
    FAILS(SN_OUT_OF_RANGE, "spans 16384 bytes from offset 1", WITH_PART(1, SN_F32, 2, {64, 64}));
    FAILS(SN_OUT_OF_RANGE, "\"p\"", WITH_PART(0, SN_U8, 2, {MiB << 12, MiB << 12}));
    FAILS(SN_OUT_OF_RANGE, "\"p\"", WITH_PART(0, SN_U8, 1, {2}, {UINT64_MAX}));
    OK(WITH_PART(0, SN_F32, 2, {64, 64}));
    FAILS(SN_BAD_HANDLE, "published", sn_buffer_fill(frame, 0, stream));
    FAILS(SN_BAD_HANDLE, "published", sn_buffer_fill(part, 0, stream));
    SN_SCOPED sn_buffer received = take(consumer, 1);
    FAILS(SN_INVALID_ARGUMENT, "not a loan", sn_producer_publish(producer, received, NULL));
}

TEST(bad_channel_options_are_refused) {
#define CREATE(size, ...) \
    sn_producer_create(device, "frames", size, OPTIONS(sn_producer_options, __VA_ARGS__), &(sn_producer){0})
    FAILS(SN_INVALID_ARGUMENT, "size is 0", CREATE(0, .slots = 1));
    FAILS(SN_OUT_OF_MEMORY, "", CREATE(SIZE_MAX, .slots = 1));
    FAILS(SN_LIMIT, "slots is 1025", CREATE(1, .slots = 1025));
    FAILS(SN_LIMIT, "max_parts", CREATE(1, .max_parts = UINT32_MAX));
    FAILS(SN_LIMIT, "max_user_size", CREATE(1, .max_user_size = 65537));
    FAILS(SN_INVALID_ARGUMENT, "9 loans", CREATE(1, .loans = 9));
    FAILS(SN_INVALID_ARGUMENT, "kept frame", CREATE(1, .slots = 1, .keep_last = true));
    SN_SCOPED sn_producer producer = new_producer(NULL);
    FAILS(SN_INVALID_ARGUMENT, "65", sn_producer_await_consumers(producer, 65, SN_FOREVER));
    FAILS(SN_TIMEOUT, "0 of 1", sn_producer_await_consumers(producer, 1, 1));
}

TEST(frames_wait_for_every_stream_and_keep_their_order) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    SN_SCOPED sn_stream quick = new_stream();
    for (unsigned round = 0; round < 3; round++) {
        sn_stream slow = new_stream();
        sn_buffer frame = loan(producer), head = slice_of(frame, 0, KiB);
        struct gate gate = shut_gate(slow);
        write_pattern(frame, 2 * round + 1, slow);
        if (round > 0)
            write_pattern(head, 2 * round + 1, quick);
        if (round == 2)
            OK(sn_release(slow));
        OK(sn_producer_publish(producer, frame, NULL));
        publish_on(producer, quick);
        OK(sn_stream_synchronize(quick, PATIENCE));
        expect_no_frame(consumer);
        open_gate(gate);
        expect_frames(consumer, 2 * round + 1, 2 * round + 2);
        sn_release_if_live(&slow);
    }
}

TEST(slot_is_not_loaned_until_every_consumers_work_ends) {
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 1);
    SN_SCOPED sn_consumer quick = new_consumer(NULL), slow = new_consumer(NULL);
    SN_SCOPED sn_stream gated = new_stream();
    SN_SCOPED sn_buffer wrong = new_counter();
    publish(producer, 1);
    sn_buffer frame = take(slow, 1);
    struct gate gate = shut_gate(gated);
    check_pattern(frame, 1, wrong, gated);
    OK(sn_release(frame));
    expect_frames(quick, 1, 1);
    expect_no_slot(producer);
    OK(sn_release(slow)); /* Leaving does not give it back either. */
    expect_no_slot(producer);
    open_gate(gate);
    publish(producer, 1);
    expect_frames(quick, 2, 2);
    EQUAL(read_counter(wrong, gated), 0);
}

TEST(frames_go_back_in_any_order_and_slices_keep_them) {
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 3);
    sn_consumer consumer = new_consumer(NULL);
    publish(producer, 3);
    SN_SCOPED sn_buffer first = take(consumer, 1), second = take(consumer, 2), third = take(consumer, 3);
    sn_buffer part = slice_of(second, 0, KiB);
    OK(sn_release(second));
    expect_no_slot(producer);
    OK(sn_release(part));
    for (uint64_t sequence = 4; sequence < 10; sequence++) {
        publish(producer, 1);
        expect_frames(consumer, sequence, sequence);
    }
    OK(sn_release(consumer));
    publish(producer, 5);
    CHECK(has_pattern(first, 1) && has_pattern(third, 3));
}

TEST(several_loans_can_be_out_and_abandoned) {
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 3, .loans = 3);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    SN_SCOPED sn_stream gated = new_stream();
    sn_buffer early = loan(producer), abandoned = loan(producer), late = loan(producer);
    struct gate gate = shut_gate(gated);
    write_pattern(abandoned, 99, gated);
    write_pattern(late, 1, stream);
    write_pattern(early, 2, stream);
    OK(sn_release(abandoned));
    OK(sn_producer_publish(producer, late, NULL));
    OK(sn_producer_publish(producer, early, NULL));
    expect_no_slot(producer);
    open_gate(gate);
    OK(sn_release(loan(producer)));
    publish(producer, 1);
    expect_frames(consumer, 1, 3);
}

TEST(stalled_consumer_is_named_unless_it_takes_the_latest) {
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 4);
    SN_SCOPED sn_consumer latest = CONSUMER(.latest = true);
    publish(producer, 1);
    SN_SCOPED sn_buffer first = take(latest, 1);
    publish(producer, 9);
    sn_buffer frame;
    sn_frame_info info = {.struct_size = sizeof info};
    OK(sn_consumer_receive(latest, 0, &frame, &info));
    CHECK(info.sequence == 10 && info.missed == 8);
    FAILS(SN_LIMIT, "max_held", sn_consumer_receive(latest, SN_FOREVER, &(sn_buffer){0}, NULL));
    publish(producer, 50);
    CHECK(has_pattern(first, 1) && has_pattern(frame, 10));
    OK(sn_release(frame));
    expect_frames(latest, 60, 60);
    expect_no_frame(latest);

    SN_SCOPED sn_consumer every = new_consumer(NULL);
    publish(producer, 3);
    char text[100];
    snprintf(text, sizeof text, "process %d holds 0 frames and has 3 to receive", getpid());
    FAILS(SN_TIMEOUT, text, sn_producer_loan(producer, 10, &frame));
}

TEST(newest_finished_frame_stays_on_offer) {
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 3);
    SN_SCOPED sn_consumer latest = CONSUMER(.latest = true, .max_held = 1);
    SN_SCOPED sn_stream gated = new_stream();
    publish(producer, 1);
    struct gate gate = shut_gate(gated);
    publish_on(producer, gated);
    publish_on(producer, gated);
    FAILS(SN_TIMEOUT, "yet to finish 2 frames", sn_producer_loan(producer, 10, &(sn_buffer){0}));
    expect_frames(latest, 1, 1);
    open_gate(gate);
    OK(sn_release(producer));
    expect_frames(latest, 3, 3);
    FAILS(SN_CLOSED, "", sn_consumer_receive(latest, PATIENCE, &(sn_buffer){0}, NULL));
}

#define OPEN(...) sn_consumer_open("frames", OPTIONS(sn_consumer_options, __VA_ARGS__), PATIENCE, &(sn_consumer){0})

TEST(joins_without_room_are_refused) {
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 6, .loans = 2);
    sn_consumer consumers[SN_MAX_CONSUMERS] = {CONSUMER(.latest = true)};
    FAILS(SN_LIMIT, "would need 7 slots, and it has 6", OPEN(.latest = true));
    FAILS(SN_LIMIT, "slots", OPEN(.latest = true, .max_held = UINT32_MAX));
    FAILS(SN_LIMIT, "would need 8 slots", OPEN(.max_held = 3));
    for (size_t i = 1; i < SN_MAX_CONSUMERS; i++)
        consumers[i] = new_consumer(NULL);
    FAILS(SN_LIMIT, "64 consumers", OPEN(.latest = false));
    OK(sn_release(consumers[0]));
    consumers[0] = CONSUMER(.latest = true, .max_held = 3);
    publish(producer, 1);
    for (size_t i = 0; i < SN_MAX_CONSUMERS; i++) {
        expect_frames(consumers[i], 1, 1);
        OK(sn_release(consumers[i]));
    }
}

TEST(late_joiner_gets_the_kept_frame_and_otherwise_the_next) {
    for (uint32_t keep = 0; keep < 2; keep++) {
        SN_SCOPED sn_producer producer = PRODUCER(.slots = 4, .keep_last = keep);
        publish(producer, 9);
        for (int i = 0; i < 8; i++)
            OK(sn_release(loan(producer)));
        SN_SCOPED sn_consumer every = new_consumer(NULL), latest = CONSUMER(.latest = true);
        expect_frames(latest, 10 - keep, 9);
        expect_no_frame(latest);
        publish(producer, 1);
        expect_frames(every, 10 - keep, 10);
    }
}

TEST(sole_consumer_may_write_to_its_frames) {
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 1);
    sn_consumer reader = new_consumer(NULL);
    FAILS(SN_IN_USE, "only one", OPEN(.writable = true));
    OK(sn_release(reader));
    SN_SCOPED sn_consumer writer = CONSUMER(.writable = true);
    FAILS(SN_IN_USE, "only one", OPEN(.writable = false));
    publish(producer, 1);
    sn_buffer frame = take(writer, 1);
    delay_stream(stream, 50000);
    write_pattern(frame, 77, stream);
    OK(sn_release(frame) | sn_release(writer));
    writer = CONSUMER(.writable = true); /* It waits for the one that is on its way out. */
    SN_SCOPED sn_buffer again = loan(producer);
    CHECK(has_pattern(again, 77));
    OK(sn_release(producer));
    producer = PRODUCER(.keep_last = true);
    FAILS(SN_UNSUPPORTED, "keeps its last frame", OPEN(.writable = true));
}

COLD_PEER(observer) {
    sn_channel_stats stats = {.struct_size = sizeof stats};
    FAILS(SN_NOT_FOUND, "no producer", sn_channel_observe("nothing", SN_FOREVER, &stats));
    OK(sn_channel_observe("frames", PATIENCE, &stats));
    EVENTUALLY(sn_channel_observe("frames", 0, &stats) == SN_OK);
    CHECK(!driver.cuInit);
    send_bytes(PARENT, &stats, sizeof stats, -1);
}

TEST(statistics_are_the_same_inside_and_out) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_consumer every = new_consumer(NULL), latest = CONSUMER(.latest = true);
    publish(producer, 4);
    SN_SCOPED sn_buffer first = take(every, 1), second = take(every, 2), newest = take(latest, 4);
    publish(producer, 1);
    sn_channel_stats stats = stats_of(producer), observed;
    CHECK(stats.published == 5 && stats.slots == 8 && stats.frame_size == FRAME_SIZE && stats.consumer_count == 2);
    sn_consumer_stats wanted[] = {{getpid(), .lag = 3, .held = 2}, {getpid(), true, .lag = 1, .held = 1, .missed = 3}};
    CHECK(stats.process == getpid() && memcmp(stats.consumers, wanted, sizeof wanted) == 0);
    struct peer peer = peer_start(observer);
    receive_bytes(peer.socket, &observed, sizeof observed);
    CHECK(memcmp(&observed, &stats, sizeof stats) == 0);
    peer_finish(peer);
}

static CUresult no_peer_access(int *out, CUdevice from, CUdevice to) {
    *out = 0;
    return CUDA_SUCCESS;
}

SOFT_TEST(consumer_on_another_gpu_needs_peer_access) {
    setenv("SENNET_SOFT_DEVICES", "0,1", 1);
    use_device();
    sn_device second, its;
    SN_SCOPED sn_stream there = {0};
    SN_SCOPED sn_buffer frame = {0};
    OK(sn_device_get(1, &second));
    OK(sn_stream_create(second, NULL, &there));
    SN_SCOPED sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_consumer consumer = CONSUMER(.device = second);
    OK(sn_consumer_device(consumer, &its));
    publish(producer, 1);
    OK(sn_consumer_receive(consumer, PATIENCE, &frame, NULL));
    CHECK(its.id == second.id && read_counter(frame, there) == PATTERN(1, 0));
    driver.cuDeviceCanAccessPeer = no_peer_access;
    FAILS(SN_UNSUPPORTED, "device 1 has no peer access to device 0", OPEN(.device = second));
}

TEST(steady_frames_cost_no_allocation_and_no_bell) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_consumer every = new_consumer(NULL), latest = CONSUMER(.latest = true);
    SN_SCOPED sn_stream second = new_stream();
    SN_SCOPED sn_buffer wrong = new_counter();
    size_t allocations = 0, wakes = 0;
    for (unsigned sequence = 1; sequence <= 300; sequence++) {
        if (sequence == 100) {
            allocations = allocation_count;
            wakes = wake_count;
        }
        sn_buffer frame = loan(producer), part = slice_of(frame, 0, 4);
        OK(sn_buffer_address(part, second, &(void *){NULL}));
        write_pattern(frame, sequence, stream);
        OK(sn_producer_publish(producer, frame, OPTIONS(sn_frame_info, .user = "x", .user_size = 1)));
        for (int i = 0; i < 2; i++) {
            OK(sn_consumer_receive(i ? latest : every, PATIENCE, &frame, NULL));
            check_pattern(frame, sequence, wrong, stream);
            check_pattern(frame, sequence, wrong, second);
            OK(sn_release(frame));
        }
    }
    EQUAL(allocation_count, allocations);
    EQUAL(wake_count, wakes);
    EQUAL(read_counter(wrong, stream) + read_counter(wrong, second), 0);
}

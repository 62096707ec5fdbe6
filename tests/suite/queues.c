/* Work queues: who gets a frame, when it counts as finished, and what happens when it does not. */
#include <sys/wait.h>

#include "channel/producer.h"
#include "frames.h"

#define QUEUE(...) PRODUCER(.queue = true, __VA_ARGS__)
#define WORKER() CONSUMER(.worker = true)

static sn_buffer take_delivery(sn_consumer worker, uint64_t sequence, uint64_t deliveries) {
    sn_buffer frame;
    sn_frame_info info = {.struct_size = sizeof info};
    OK(sn_consumer_receive(worker, PATIENCE, &frame, &info));
    EQUAL(info.sequence, sequence);
    EQUAL(info.deliveries, deliveries);
    CHECK(has_pattern(frame, (unsigned)sequence));
    return frame;
}

/* Gives the next dropped frame, or 0. */
static uint64_t next_dropped(sn_producer producer) {
    uint64_t sequence;
    size_t count;
    OK(sn_producer_take_dropped(producer, &sequence, 1, &count));
    return count ? sequence : 0;
}

static void expect_end(sn_consumer consumer, sn_status status) {
    FAILS(status, "the producer of", sn_consumer_receive(consumer, PATIENCE, &(sn_buffer){0}, NULL));
}

/* Holds the first frame until it is told to release it behind a gate. */
PEER(holding_worker) {
    SN_SCOPED sn_consumer worker = WORKER();
    sn_buffer frame;
    OK(sn_consumer_receive(worker, PATIENCE, &frame, NULL));
    tell(PARENT, 0);
    hear(PARENT);
    SN_SCOPED sn_buffer wrong = new_counter();
    shut_gate(stream);
    check_pattern(frame, 1, wrong, stream);
    OK(sn_release(frame));
    tell(PARENT, 0);
    hear(PARENT);
}

PEER(faulting_worker) {
    SN_SCOPED sn_consumer worker = WORKER();
    sn_buffer frame = take(worker, 1);
    OK(sn_buffer_address(frame, stream, &(void *){0}));
    fault_the_device(stream);
    tell(PARENT, 0);
    hear(PARENT);
}

PEER(waiting_worker) {
    SN_SCOPED sn_consumer worker = WORKER();
    tell(PARENT, 0);
    expect_end(worker, SN_CLOSED);
}

PEER(queue_to_kill) {
    SN_SCOPED sn_producer producer = QUEUE(.slots = 4);
    publish(producer, 2);
    shut_gate(stream);
    publish_on(producer, stream);
    tell(PARENT, 0);
    hear(PARENT);
}

/* Queues work on every frame that it can get, behind a kernel that faults. */
PEER(poisoned_worker) {
    SN_SCOPED sn_consumer worker = WORKER();
    struct gate gate = shut_gate(stream);
    fault_the_device(stream);
    for (sn_buffer frame; sn_consumer_receive(worker, 0, &frame, NULL) == SN_OK; OK(sn_release(frame)))
        OK(sn_buffer_address(frame, stream, &(void *){0}));
    open_gate(gate);
    tell(PARENT, 0);
    hear(PARENT);
}

/* Takes the frames that it is given at once, and releases each behind the work on a stream. Gives how many. */
static size_t take_all_behind(sn_consumer worker, sn_stream on) {
    size_t count = 0;
    for (sn_buffer frame; sn_consumer_receive(worker, 0, &frame, NULL) == SN_OK; count++) {
        OK(sn_buffer_address(frame, on, &(void *){0}));
        OK(sn_release(frame));
    }
    return count;
}

TEST(each_frame_goes_to_one_worker_and_to_every_watcher) {
    SN_SCOPED sn_producer producer = QUEUE(.slots = 4);
    SN_SCOPED sn_consumer first = WORKER(), second = WORKER(), watcher = new_consumer(NULL);
    for (uint64_t sequence = 1; sequence < 20; sequence += 2) {
        publish(producer, 2);
        SN_SCOPED sn_buffer one = take_delivery(second, sequence, 1), other = take_delivery(first, sequence + 1, 1);
        expect_frames(watcher, sequence, sequence + 1);
    }
    expect_no_frame(first);
    OK(sn_producer_drain(producer, PATIENCE));
    sn_channel_stats stats = stats_of(producer);
    CHECK(stats.queue && stats.finished == 20 && stats.waiting + stats.dropped + stats.redelivered == 0);
    CHECK(stats.details[0].worker && stats.details[0].received == 10 && !stats.details[2].worker);
}

TEST(a_queue_keeps_its_frames_while_there_is_no_worker) {
    SN_SCOPED sn_producer producer = QUEUE(.slots = 3);
    publish(producer, 3);
    FAILS(SN_TIMEOUT, "there is no worker", sn_producer_loan(producer, 10, &(sn_buffer){0}));
    FAILS(SN_TIMEOUT, "3 frames wait for a worker, and there is no worker", sn_producer_drain(producer, 10));
    SN_SCOPED sn_consumer worker = WORKER();
    expect_frames(worker, 1, 3);
    OK(sn_producer_drain(producer, PATIENCE));
}

TEST(a_frame_is_finished_only_when_its_work_has_run) {
    SN_SCOPED sn_producer producer = QUEUE(.slots = 1);
    SN_SCOPED sn_consumer worker = WORKER();
    SN_SCOPED sn_buffer wrong = new_counter();
    publish(producer, 1);
    sn_buffer frame = take(worker, 1);
    struct gate gate = shut_gate(stream);
    check_pattern(frame, 1, wrong, stream);
    OK(sn_release(frame));
    FAILS(SN_TIMEOUT, "a worker, holds 1 frames", sn_producer_drain(producer, 20));
    expect_no_slot(producer);
    open_gate(gate);
    OK(sn_producer_drain(producer, PATIENCE));
}

/* The producer makes no call meanwhile. */
TEST(a_frame_that_is_handed_back_moves_on_after_its_slices_and_work) {
    SN_SCOPED sn_producer producer = QUEUE(0);
    SN_SCOPED sn_consumer first = WORKER(), second = WORKER();
    SN_SCOPED sn_buffer wrong = new_counter();
    publish(producer, 1);
    sn_buffer frame = take(first, 1), slice = slice_of(frame, 0, FRAME_SIZE);
    OK(sn_frame_hand_back(frame));
    FAILS(SN_BAD_HANDLE, "", sn_frame_hand_back(frame));
    expect_no_frame(second);
    struct gate gate = shut_gate(stream);
    check_pattern(slice, 1, wrong, stream);
    OK(sn_release(slice));
    expect_no_frame(second);
    open_gate(gate);
    OK(sn_release(take_delivery(second, 1, 2)));
    OK(sn_producer_drain(producer, PATIENCE));
    sn_channel_stats stats = stats_of(producer);
    CHECK(stats.finished == 1 && stats.redelivered == 1 && stats.details[1].redelivered == 1);
}

TEST(a_worker_leaves_what_it_handed_back_to_the_others_for_a_while) {
    SN_SCOPED sn_producer producer = QUEUE(0);
    SN_SCOPED sn_consumer eager = WORKER(), idle = WORKER();
    publish(producer, 1);
    sn_buffer frame = take(eager, 1);
    int64_t began = now();
    OK(sn_frame_hand_back(frame));
    OK(sn_release(take_delivery(eager, 1, 2)));
    CHECK(now() - began >= 100 * MILLISECOND);
}

TEST(a_frame_that_has_used_up_its_deliveries_is_dropped_and_reported_once) {
    SN_SCOPED sn_producer producer = QUEUE(.slots = 1, .max_deliveries = 2);
    SN_SCOPED sn_consumer worker = WORKER();
    for (uint64_t sequence = 1; sequence <= 3; sequence++) {
        publish(producer, 1);
        OK(sn_frame_hand_back(take_delivery(worker, sequence, 1)));
        sn_buffer again = take_delivery(worker, sequence, 2);
        OK(sequence == 2 ? sn_release(again) : sn_frame_hand_back(again));
    }
    OK(sn_producer_drain(producer, PATIENCE));
    EQUAL(next_dropped(producer), 1);
    EQUAL(next_dropped(producer), 3);
    EQUAL(next_dropped(producer), 0);
    CHECK(stats_of(producer).dropped == 2 && stats_of(producer).finished == 1);
}

TEST(a_killed_workers_frame_goes_to_another_even_if_it_was_released_unrun) {
    SN_SCOPED sn_producer producer = QUEUE(0);
    for (uint64_t has_released = 0; has_released < 2; has_released++) {
        struct peer peer = peer_start(holding_worker);
        publish(producer, 1);
        hear(peer.socket);
        SN_SCOPED sn_consumer worker = WORKER();
        if (has_released) {
            tell(peer.socket, 0);
            hear(peer.socket);
        }
        expect_no_frame(worker);
        peer_kill(peer);
        OK(sn_release(take_delivery(worker, has_released + 1, 2)));
    }
    OK(sn_producer_drain(producer, PATIENCE));
}

TEST(a_faulted_workers_frame_goes_to_another_while_it_lives) {
    SN_SCOPED sn_producer producer = QUEUE(0);
    publish(producer, 1);
    struct peer peer = peer_start(faulting_worker);
    hear(peer.socket);
    SN_SCOPED sn_consumer worker = WORKER();
    OK(sn_release(take_delivery(worker, 1, 2)));
    peer_kill(peer);
}

TEST(a_frame_that_kills_every_worker_is_dropped_and_the_rest_flow) {
    SN_SCOPED sn_producer producer = QUEUE(0);
    publish(producer, 2);
    for (int i = 0; i < 3; i++) {
        struct peer peer = peer_start(holding_worker);
        hear(peer.socket);
        peer_kill(peer);
        EVENTUALLY(stats_of(producer).consumer_count == 0);
    }
    EQUAL(next_dropped(producer), 1);
    SN_SCOPED sn_consumer worker = WORKER();
    OK(sn_release(take_delivery(worker, 2, 1)));
}

TEST(a_frame_whose_kernel_faults_is_dropped_without_those_behind_it) {
    SN_SCOPED sn_producer producer = QUEUE(0);
    publish(producer, 4);
    for (int i = 0; i < 3; i++) {
        struct peer peer = peer_start(poisoned_worker);
        hear(peer.socket);
        EVENTUALLY(stats_of(producer).consumer_count == 0);
        peer_kill(peer);
    }
    EQUAL(next_dropped(producer), 1);
    EQUAL(next_dropped(producer), 0);
    SN_SCOPED sn_consumer worker = WORKER();
    for (uint64_t sequence = 2; sequence <= 4; sequence++)
        OK(sn_release(take_delivery(worker, sequence, 2)));
}

TEST(slow_workers_leave_the_rest_of_the_ring_to_a_fast_one) {
    SN_SCOPED sn_producer producer = QUEUE(.slots = 9);
    SN_SCOPED sn_consumer slow_gpu = WORKER(), slow_host = WORKER(), fast = WORKER();
    SN_SCOPED sn_stream slow = new_stream();
    publish(producer, 9);
    struct gate gate = shut_gate(slow);
    EQUAL(take_all_behind(slow_gpu, slow), 3);
    sn_buffer held = take(slow_host, 4);
    for (uint64_t sequence = 5; sequence < 40; sequence++) {
        EQUAL(take_all_behind(slow_gpu, slow), 0);
        expect_frames(fast, sequence, sequence);
        publish(producer, 1);
    }
    int fd;
    OK(sn_consumer_descriptor(slow_gpu, &fd));
    open_gate(gate);
    CHECK(is_readable(fd, PATIENCE));
    expect_frames(slow_gpu, 40, 44);
    OK(sn_release(held));
    OK(sn_producer_drain(producer, PATIENCE));
}

TEST(a_workers_max_held_counts_running_work_and_replaces_its_share) {
    SN_SCOPED sn_producer producer = QUEUE(.slots = 9);
    SN_SCOPED sn_consumer modest = CONSUMER(.worker = true, .max_held = 2),
                          greedy = CONSUMER(.worker = true, .max_held = 6);
    SN_SCOPED sn_stream slow = new_stream();
    publish(producer, 9);
    SN_SCOPED sn_buffer held = take(modest, 1);
    struct gate gate = shut_gate(slow);
    EQUAL(take_all_behind(modest, slow), 1);
    EQUAL(take_all_behind(greedy, slow), 6);
    expect_no_frame(modest);
    open_gate(gate);
    expect_frames(modest, 9, 9);
}

TEST(a_worker_that_has_been_dropped_takes_no_more_frames) {
    SN_SCOPED sn_producer producer = QUEUE(0);
    SN_SCOPED sn_consumer broken = WORKER();
    ((struct consumer_control *)own_control("consumer"))->magic = 0;
    publish(producer, 1);
    FAILS(SN_PEER_GONE, "dropped this consumer", sn_consumer_receive(broken, PATIENCE, &(sn_buffer){0}, NULL));
    SN_SCOPED sn_consumer worker = WORKER();
    OK(sn_release(take_delivery(worker, 1, 1)));
}

TEST(a_stopped_worker_keeps_its_frame_is_named_and_delays_no_other) {
    sn_producer producer = QUEUE(.slots = 2);
    publish(producer, 1);
    struct peer holding = peer_start(holding_worker);
    hear(holding.socket);
    struct peer waiting = peer_start(waiting_worker);
    hear(waiting.socket);
    CHECK(kill(holding.pid, SIGSTOP) == 0 && kill(waiting.pid, SIGSTOP) == 0);
    CHECK(waitpid(waiting.pid, NULL, WUNTRACED) == waiting.pid);
    SN_SCOPED sn_consumer worker = WORKER();
    for (uint64_t sequence = 2; sequence < 10; sequence++) {
        publish(producer, 1);
        expect_frames(worker, sequence, sequence);
    }
    char name[64];
    snprintf(name, sizeof name, "process %d, a worker, holds 1 frames", holding.pid);
    FAILS(SN_TIMEOUT, name, sn_producer_drain(producer, 1200));
    OK(sn_release(producer));
    peer_kill(holding);
    CHECK(kill(waiting.pid, SIGCONT) == 0);
    peer_finish(waiting);
}

TEST(after_the_end_workers_take_what_remains_once_each) {
    sn_producer producer = QUEUE(0);
    SN_SCOPED sn_consumer first = WORKER(), second = WORKER();
    publish(producer, 3);
    sn_buffer held = take(first, 1);
    OK(sn_release(producer));
    OK(sn_frame_hand_back(held));
    expect_frames(second, 2, 2);
    expect_frames(first, 3, 3);
    expect_end(first, SN_CLOSED);
    expect_end(second, SN_CLOSED);
}

TEST(a_failed_queue_drops_what_is_handed_back) {
    SN_SCOPED sn_producer producer = QUEUE(0);
    SN_SCOPED sn_consumer worker = WORKER();
    publish(producer, 1);
    OK(sn_producer_fail(producer, "no light"));
    OK(sn_frame_hand_back(take(worker, 1)));
    expect_end(worker, SN_PEER_GONE);
    FAILS(SN_CLOSED, "ended", sn_producer_drain(producer, PATIENCE));
    EVENTUALLY(next_dropped(producer) == 1);
}

TEST(after_a_producers_death_workers_take_its_whole_frames) {
    struct peer peer = peer_start(queue_to_kill);
    hear(peer.socket);
    SN_SCOPED sn_consumer first = WORKER(), second = CONSUMER(.worker = true, .reconnect = true);
    expect_frames(second, 1, 1);
    peer_kill(peer);
    expect_frames(first, 2, 2);
    expect_end(first, SN_PEER_GONE);
    expect_end(second, SN_PEER_GONE);
    SN_SCOPED sn_producer successor = QUEUE(0);
    publish(successor, 1);
    expect_frames(second, 1, 1);
}

TEST(a_workers_descriptor_shows_a_redelivery) {
    SN_SCOPED sn_producer producer = QUEUE(0);
    SN_SCOPED sn_consumer first = WORKER(), second = WORKER();
    publish(producer, 1);
    sn_buffer frame = take(first, 1);
    int fd;
    OK(sn_consumer_descriptor(second, &fd));
    CHECK(!is_readable(fd, 10));
    OK(sn_frame_hand_back(frame));
    CHECK(is_readable(fd, PATIENCE));
    OK(sn_release(take_delivery(second, 1, 2)));
}

TEST(options_that_a_queue_cannot_have_are_refused) {
    sn_producer none;
    sn_consumer nobody;
#define CREATE(...) sn_producer_create(device, "frames", 1, OPTIONS(sn_producer_options, __VA_ARGS__), &none)
#define OPEN_WITH(...) sn_consumer_open("frames", OPTIONS(sn_consumer_options, __VA_ARGS__), PATIENCE, &nobody)
    FAILS(SN_INVALID_ARGUMENT, "keep_last", CREATE(.queue = true, .keep_last = true));
    FAILS(SN_INVALID_ARGUMENT, "set `queue`", CREATE(.max_deliveries = 2));
    FAILS(SN_LIMIT, "255", CREATE(.queue = true, .max_deliveries = 256));
    FAILS(SN_INVALID_ARGUMENT, "`latest`", OPEN_WITH(.worker = true, .latest = true));
    FAILS(SN_INVALID_ARGUMENT, "`writable`", OPEN_WITH(.worker = true, .writable = true));
    {
        SN_SCOPED sn_producer plain = new_producer(NULL);
        FAILS(SN_UNSUPPORTED, "no work queue", OPEN_WITH(.worker = true));
    }
    SN_SCOPED sn_producer producer = QUEUE(0);
    FAILS(SN_UNSUPPORTED, "cannot be writable", OPEN_WITH(.writable = true));
    SN_SCOPED sn_consumer watcher = new_consumer(NULL);
    publish(producer, 1);
    SN_SCOPED sn_buffer watched = take(watcher, 1), loaned = loan(producer), other = new_counter();
    FAILS(SN_INVALID_ARGUMENT, "not a worker's frame", sn_frame_hand_back(watched));
    FAILS(SN_INVALID_ARGUMENT, "not a worker's frame", sn_frame_hand_back(loaned));
    FAILS(SN_INVALID_ARGUMENT, "not a worker's frame", sn_frame_hand_back(other));
    CHECK(has_pattern(watched, 1));
}

TEST(draining_a_plain_channel_waits_for_its_every_frame_consumers) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_consumer every = new_consumer(NULL), latest = CONSUMER(.latest = true);
    publish(producer, 1);
    SN_SCOPED sn_buffer shown = take(latest, 1);
    FAILS(SN_TIMEOUT, "has 1 to receive", sn_producer_drain(producer, 10));
    sn_buffer frame = take(every, 1);
    FAILS(SN_TIMEOUT, "holds 1 frames", sn_producer_drain(producer, 10));
    OK(sn_release(frame));
    OK(sn_producer_drain(producer, PATIENCE));
}

TEST(finished_frame_keeps_its_slot_but_not_the_drain) {
    SN_SCOPED sn_producer producer = QUEUE(.slots = 1);
    SN_SCOPED sn_consumer worker = WORKER();
    sn_buffer frame;
    uint64_t sequence;
    OK(sn_producer_loan(producer, PATIENCE, &frame));
    OK(sn_buffer_fill(frame, 0, stream));
    FAILS(SN_INVALID_ARGUMENT, "not a worker's", sn_frame_finish(frame, 0));
    OK(sn_producer_publish_numbered(producer, frame, NULL, &sequence));
    EQUAL(sequence, 1);
    OK(sn_consumer_receive(worker, PATIENCE, &frame, NULL));
    struct gate gate = shut_gate(stream);
    OK(sn_buffer_address(frame, stream, &(void *){0}));
    FAILS(SN_TIMEOUT, "still running", sn_frame_finish(frame, 0));
    FAILS(SN_TIMEOUT, "holds 1", sn_producer_drain(producer, 0));
    open_gate(gate);
    OK(sn_frame_finish(frame, PATIENCE));
    OK(sn_producer_drain(producer, 0));
    FAILS(SN_TIMEOUT, "holds 1", sn_producer_loan(producer, 0, &(sn_buffer){0}));
    OK(sn_frame_hand_back(frame)); /* This comes too late to count. */
    publish(producer, 1);
    OK(sn_release(take_delivery(worker, 2, 1)));
}

static sn_status skip_sequence_numbers(sn_producer producer, uint64_t count) {
    RESOLVE(producer, p, producer);
    LOCK(&p->endpoint.lock);
    p->published += count;
    return SN_OK;
}

/* A ticket has only the low 32 bits of a sequence number, so the same one comes again. */
TEST(old_hand_back_or_finish_does_not_count_for_a_later_frame) {
    SN_SCOPED sn_producer producer = QUEUE(.slots = 1, .max_deliveries = 1);
    SN_SCOPED sn_consumer worker = WORKER();
    for (uint64_t round = 0; round < 3; round++) {
        publish(producer, 1);
        sn_buffer frame = take_delivery(worker, round << 32 | 1, 1);
        if (round == 1)
            OK(sn_frame_finish(frame, PATIENCE));
        OK(sn_frame_hand_back(frame));
        OK(sn_producer_drain(producer, PATIENCE));
        EQUAL(next_dropped(producer), round == 1 ? 0 : round << 32 | 1);
        publish(producer, 1);
        OK(sn_release(take_delivery(worker, round << 32 | 2, 1)));
        OK(sn_producer_drain(producer, PATIENCE));
        OK(skip_sequence_numbers(producer, (1ULL << 32) - 2));
    }
}

/* Sleeping, waking, descriptors and reconnecting. */
#include "frames.h"

/* A descriptor may be early, so this is how a user waits on one. */
static sn_status receive_by_poll(sn_consumer consumer, int fd, sn_buffer *frame) {
    sn_status status;
    do
        CHECK(is_readable(fd, PATIENCE));
    while ((status = sn_consumer_receive(consumer, 0, frame, NULL)) == SN_TIMEOUT);
    return status;
}

TEST(consumers_descriptor_is_readable_for_frames_and_the_end) {
    sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    SN_SCOPED sn_stream gated = new_stream();
    sn_buffer frame;
    int fd;
    OK(sn_consumer_descriptor(consumer, &fd));
    CHECK(!is_readable(fd, 20));
    publish(producer, 2);
    for (uint64_t sequence = 1; sequence <= 2; sequence++) {
        CHECK(is_readable(fd, 0) && is_readable(fd, 0));
        expect_frames(consumer, sequence, sequence);
    }
    CHECK(!is_readable(fd, 20));
    struct gate gate = shut_gate(gated);
    publish_on(producer, gated);
    expect_no_frame(consumer);
    open_gate(gate); /* Only the timer can tell of this. */
    OK(receive_by_poll(consumer, fd, &frame));
    CHECK(has_pattern(frame, 3) && !is_readable(fd, 20));
    OK(sn_release(frame));
    OK(sn_release(producer));
    EQUAL(receive_by_poll(consumer, fd, &frame), SN_CLOSED);
    CHECK(is_readable(fd, 0));
}

TEST(producers_descriptor_is_readable_for_a_free_slot) {
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 2);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    int fd;
    OK(sn_producer_descriptor(producer, &fd));
    for (int i = 0; i < 2; i++) {
        CHECK(is_readable(fd, 0));
        publish(producer, 1);
    }
    expect_no_slot(producer);
    CHECK(!is_readable(fd, 20));
    expect_frames(consumer, 1, 1);
    SN_SCOPED sn_buffer frame = {0};
    do
        CHECK(is_readable(fd, PATIENCE));
    while (sn_producer_loan(producer, 0, &frame) == SN_TIMEOUT);
    CHECK(frame.id && !is_readable(fd, 20));
}

TEST(descriptor_is_quiet_at_the_limit_and_closed_on_release) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    sn_consumer consumer = CONSUMER(.max_held = 1);
    int fd;
    OK(sn_consumer_descriptor(consumer, &fd));
    publish(producer, 1);
    SN_SCOPED sn_buffer frame = take(consumer, 1);
    publish(producer, 1);
    CHECK(!is_readable(fd, 20));
    OK(sn_release(frame));
    OK(receive_by_poll(consumer, fd, &frame));
    OK(sn_release(consumer));
    CHECK(fcntl(fd, F_GETFD) < 0);
}

TEST(refused_consumer_pauses_before_it_tries_again) {
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 1);
    SN_SCOPED sn_consumer consumer = CONSUMER(.reconnect = true, .latest = true);
    int64_t start = now();
    for (int i = 0; i < 3; i++)
        FAILS(SN_LIMIT, "4 slots", sn_consumer_receive(consumer, SN_FOREVER, &(sn_buffer){0}, NULL));
    CHECK(now() - start >= 500 * MILLISECOND);
}

static sn_producer the_producer;
static sn_consumer the_consumer;

static void *wait_for_frame(void *wanted) {
    EQUAL(sn_consumer_receive(the_consumer, SN_FOREVER, &(sn_buffer){0}, NULL), to_address(wanted));
    return NULL;
}

static void *wait_for_slot(void *wanted) {
    SN_SCOPED sn_buffer frame = {0};
    EQUAL(sn_producer_loan(the_producer, SN_FOREVER, &frame), to_address(wanted));
    return NULL;
}

static void *wait_for_two_consumers(void *wanted) {
    EQUAL(sn_producer_await_consumers(the_producer, 2, SN_FOREVER), to_address(wanted));
    return NULL;
}

static bool is_asleep(const char *side) {
    return *(_Atomic uint64_t *)own_control(side) != 0;
}

TEST(blocked_calls_can_be_interrupted) {
    the_producer = PRODUCER(.slots = 1);
    the_consumer = new_consumer(NULL);
    void *interrupted = to_pointer(SN_INTERRUPTED);
    pthread_t thread = start_thread(wait_for_frame, interrupted);
    OK(sn_consumer_interrupt(the_consumer)); /* It counts whether the wait has begun or not. */
    join_thread(thread);
    expect_no_frame(the_consumer);
    publish(the_producer, 1);
    SN_SCOPED sn_buffer held = take(the_consumer, 1);
    for (int by_release = 0; by_release < 2; by_release++) {
        thread = start_thread(wait_for_slot, interrupted);
        EVENTUALLY(is_asleep("producer"));
        if (by_release) {
            pthread_t receiver = start_thread(wait_for_frame, interrupted);
            EVENTUALLY(is_asleep("consumer"));
            OK(sn_release(the_consumer));
            join_thread(receiver);
        }
        OK(by_release ? sn_release(the_producer) : sn_producer_interrupt(the_producer));
        join_thread(thread);
    }
}

static void *count_interrupts(void *count) {
    while (sn_consumer_receive(the_consumer, PATIENCE, &(sn_buffer){0}, NULL) == SN_INTERRUPTED)
        ++*(atomic_int *)count;
    return NULL;
}

TEST(interrupt_reaches_each_waiter_once) {
    sn_producer producer = new_producer(NULL);
    the_consumer = new_consumer(NULL);
    atomic_int count = 0;
    pthread_t threads[] = {start_thread(count_interrupts, &count), start_thread(count_interrupts, &count)};
    usleep(20000);
    OK(sn_consumer_interrupt(the_consumer));
    EVENTUALLY(count > 0);
    usleep(20000);
    OK(sn_release(producer));
    join_thread(threads[0]);
    join_thread(threads[1]);
    CHECK(count <= 2);
    OK(sn_release(the_consumer));
}

TEST(consumers_join_and_leave_while_the_producer_is_blocked) {
    the_producer = PRODUCER(.slots = 1);
    sn_consumer stalled = new_consumer(NULL);
    publish(the_producer, 1);
    pthread_t loaner = start_thread(wait_for_slot, NULL), counter = start_thread(wait_for_two_consumers, NULL);
    EVENTUALLY(is_asleep("producer"));
    SN_SCOPED sn_consumer newcomer = new_consumer(NULL);
    join_thread(counter);
    OK(sn_release(stalled));
    join_thread(loaner);
    publish(the_producer, 1);
    expect_frames(newcomer, 2, 2);
    OK(sn_release(the_producer));
}

static void *share_the_frames(void *sum) {
    SN_SCOPED sn_stream own = new_stream();
    sn_buffer frame;
    sn_frame_info info = {.struct_size = sizeof info};
    sn_status status;
    while ((status = sn_consumer_receive(the_consumer, PATIENCE, &frame, &info)) == SN_OK) {
        EQUAL(read_counter(frame, own), PATTERN(info.sequence, 0));
        *(_Atomic uint64_t *)sum += info.sequence;
        OK(sn_release(frame));
    }
    EQUAL(status, SN_CLOSED);
    return NULL;
}

TEST(threads_can_share_one_consumer) {
    sn_producer producer = PRODUCER(.slots = 3);
    the_consumer = new_consumer(NULL);
    _Atomic uint64_t sum = 0;
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        threads[i] = start_thread(share_the_frames, (void *)&sum);
    for (int i = 0; i < 1000; i++) {
        publish_on(producer, stream);
        if (i % 50 == 0) /* They fall asleep now and then. */
            usleep(500);
    }
    OK(sn_release(producer));
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        join_thread(threads[i]);
    EQUAL(sum, 1000 * 1001 / 2);
    OK(sn_release(the_consumer));
}

PEER(one_frame_producer) {
    SN_SCOPED sn_producer producer = {0};
    size_t size = hear(PARENT);
    OK(sn_producer_create(device, "frames", size, NULL, &producer));
    OK(sn_producer_await_consumers(producer, 1, PATIENCE));
    publish(producer, 1);
    if (hear(PARENT)) {
        OK(sn_producer_fail(producer, "camera %s unplugged"));
        FAILS(SN_CLOSED, "ended", sn_producer_loan(producer, 0, &(sn_buffer){0}));
        hear(PARENT);
    }
}

TEST(reconnecting_consumer_reports_each_end_once) {
    SN_SCOPED sn_consumer consumer = {0};
    int fd, same;
    OK(sn_consumer_open("frames", OPTIONS(sn_consumer_options, .reconnect = true), SN_FOREVER, &consumer));
    OK(sn_consumer_descriptor(consumer, &fd));
    FAILS(SN_NOT_FOUND, "yet to meet", sn_consumer_device(consumer, &(sn_device){0}));
    sn_buffer frames[3];
    for (size_t round = 0; round < 3; round++) {
        struct peer peer = peer_start(one_frame_producer);
        tell(peer.socket, (round + 1) * KiB);
        OK(receive_by_poll(consumer, fd, &frames[round]));
        EQUAL(size_of(frames[round]), (round + 1) * KiB);
        if (round == 2)
            peer_kill(peer);
        else
            tell(peer.socket, round);
        const char *const texts[] = {"has ended", "failed: camera %s unplugged", "has died"};
        FAILS(round ? SN_PEER_GONE : SN_CLOSED, texts[round], receive_by_poll(consumer, fd, &(sn_buffer){0}));
        FAILS(SN_TIMEOUT, "no producer", sn_consumer_receive(consumer, 100, &(sn_buffer){0}, NULL));
        if (round == 1)
            tell(peer.socket, 0);
        if (round < 2)
            peer_finish(peer);
    }
    OK(sn_consumer_descriptor(consumer, &same));
    EQUAL(same, fd);
    for (size_t round = 0; round < 3; round++) {
        CHECK(has_pattern(frames[round], 1));
        OK(sn_release(frames[round]));
    }
}

TEST(descriptor_shows_every_end_to_a_consumer_at_its_limit) {
    for (int fails = 0; fails < 2; fails++) {
        SN_SCOPED sn_producer producer = new_producer(NULL);
        SN_SCOPED sn_consumer consumer = CONSUMER(.max_held = 1);
        int fd;
        OK(sn_consumer_descriptor(consumer, &fd));
        publish(producer, 1);
        SN_SCOPED sn_buffer frame = take(consumer, 1), unfinished = loan(producer); /* That keeps the sockets open. */
        FAILS(SN_LIMIT, "max_held", sn_consumer_receive(consumer, 0, &(sn_buffer){0}, NULL));
        CHECK(!is_readable(fd, 20));
        OK(fails ? sn_producer_fail(producer, "unplugged") : sn_release(producer));
        EQUAL(receive_by_poll(consumer, fd, &(sn_buffer){0}), fails ? SN_PEER_GONE : SN_CLOSED);
    }
}

PEER(producer_of_an_unfinished_frame) {
    sn_producer producer = new_producer(NULL);
    OK(sn_producer_await_consumers(producer, 1, PATIENCE));
    publish(producer, 1);
    shut_gate(stream);
    publish_on(producer, stream);
    tell(PARENT, 0);
    hear(PARENT);
}

TEST(unfinished_frame_hides_no_death_from_a_consumer_at_its_limit) {
    struct peer peer = peer_start(producer_of_an_unfinished_frame);
    SN_SCOPED sn_consumer consumer = CONSUMER(.max_held = 1);
    SN_SCOPED sn_buffer frame = take(consumer, 1);
    int fd;
    OK(sn_consumer_descriptor(consumer, &fd));
    hear(peer.socket);
    peer_kill(peer);
    sn_status status;
    while ((status = receive_by_poll(consumer, fd, &(sn_buffer){0})) == SN_LIMIT) {
    }
    FAILS(SN_PEER_GONE, "died", status);
}

TEST(producers_release_does_not_hang_on_its_own_capture) {
    sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    SN_SCOPED sn_stream captured = new_stream();
    SN_SCOPED sn_graph graph = {0};
    sn_buffer frame = loan(producer);
    write_pattern(frame, 1, captured);
    OK(sn_capture_begin(captured));
    OK(sn_producer_publish(producer, frame, NULL));
    OK(sn_release(producer));
    expect_no_frame(consumer);
    OK(sn_capture_end(captured, &graph));
    expect_frames(consumer, 1, 1);
    FAILS(SN_CLOSED, "ended", sn_consumer_receive(consumer, PATIENCE, &frame, NULL));
}

/* The handshake, when one side gives up, is of another release, or has run into a limit of its process. */
#include <sys/stat.h>
#include <sys/wait.h>

#include "channel/protocol.h"
#include "frames.h"
#include "ipc/name.h"
#include "rlimits.h"

static sn_status await_message(int socket, struct message *message, struct fds *fds) {
    CHECK(is_readable(socket, PATIENCE));
    return channel_receive(socket, message, fds);
}

/* Stands between the consumer of "relayed" and the producer of "frames", so that a test can change or delay messages.
 */
struct relay {
    int consumer, producer;
    pthread_t thread;
};
static sn_consumer relayed;
static sn_consumer_options relayed_options;
static sn_status relayed_status;
static char relayed_message[512];

static void *open_relayed(void *timeout_ms) {
    relayed_status = sn_consumer_open("relayed", &relayed_options, (int)to_address(timeout_ms), &relayed);
    snprintf(relayed_message, sizeof relayed_message, "%s", sn_last_error());
    return NULL;
}

/* Passes one message on, after `edit` has changed it. */
static void pass(int from, int to, void (*edit)(struct message *)) {
    RECEIVED_FDS(fds);
    struct message message;
    OK(await_message(from, &message, &fds));
    if (edit)
        edit(&message);
    CHECK(channel_send(to, &message, fds.items, fds.count));
}

static struct relay relay_the_ring(sn_consumer_options options, int timeout_ms, void (*edit)(struct message *)) {
    SN_SCOPED sn_listener listener = {0};
    OK(sn_listener_create("relayed", NULL, &listener));
    relayed_options = options;
    relayed_options.struct_size = sizeof options;
    struct relay relay = {.thread = start_thread(open_relayed, to_pointer((unsigned)timeout_ms))};
    OK(sn_listener_accept(listener, PATIENCE, &relay.consumer));
    OK(sn_listener_connect("frames", PATIENCE, &relay.producer));
    pass(relay.consumer, relay.producer, NULL);
    pass(relay.producer, relay.consumer, edit);
    return relay;
}

static sn_status finish_relay(struct relay relay) {
    join_thread(relay.thread);
    OK(sn_release(relayed));
    close(relay.consumer);
    close(relay.producer);
    return relayed_status;
}

static void offer_what_0_1_did(struct message *ring) {
    EQUAL(ring->ring.features, OUR_FEATURES);
    ring->ring.features = 0;
}

static void offer_no_writing(struct message *ring) {
    ring->ring.features = ~(uint32_t)FEATURE_WRITABLE;
}

TEST(consumer_asks_only_for_what_the_producer_offers) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    struct relay relay = relay_the_ring((sn_consumer_options){.writable = true}, PATIENCE, offer_no_writing);
    EQUAL(finish_relay(relay), SN_UNSUPPORTED);
    CHECK(strstr(relayed_message, "`writable`"));
    relay = relay_the_ring((sn_consumer_options){.writable = true}, PATIENCE, offer_what_0_1_did);
    pass(relay.consumer, relay.producer, NULL);
    pass(relay.producer, relay.consumer, NULL);
    OK(finish_relay(relay));
}

static void add_a_later_term(struct message *join) {
    join->bytes[sizeof join->join] = 1;
}

TEST(producer_refuses_a_term_that_it_does_not_know) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    struct relay relay = relay_the_ring((sn_consumer_options){0}, PATIENCE, NULL);
    pass(relay.consumer, relay.producer, add_a_later_term);
    FAILS(SN_UNSUPPORTED, "does not know", await_message(relay.producer, &(struct message){0}, &(struct fds){0}));
    CHECK(channel_send(relay.consumer, &(struct message){.type = REFUSED, .status = SN_UNSUPPORTED}, NULL, 0));
    EQUAL(finish_relay(relay), SN_UNSUPPORTED);
    EQUAL(stats_of(producer).consumer_count, 0);
}

static void *await_in_vain(void *producer) {
    FAILS(SN_INTERRUPTED, "", sn_producer_await_consumers(*(sn_producer *)producer, 1, PATIENCE));
    return NULL;
}

TEST(join_that_timed_out_counts_for_nothing) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    pthread_t waiter = start_thread(await_in_vain, &producer);
    for (int round = 0; round < 5; round++) {
        struct relay relay = relay_the_ring((sn_consumer_options){0}, 300, NULL);
        RECEIVED_FDS(fds);
        struct message join;
        OK(await_message(relay.consumer, &join, &fds));
        CLOSED int copy = FD_COPY(relay.producer), held_open = FD_COPY(relay.consumer);
        EQUAL(finish_relay(relay), SN_TIMEOUT);
        CHECK(!channel_send(held_open, &(struct message){.type = WELCOME}, NULL, 0) && errno == EPIPE);
        CHECK(shutdown(copy, SHUT_RD) == 0 && channel_send(copy, &join, fds.items, fds.count));
        CHECK(poll(&(struct pollfd){copy, 0, 0}, 1, PATIENCE) == 1);
    }
    OK(sn_producer_interrupt(producer));
    join_thread(waiter);
}

TEST(channel_with_a_full_descriptor_table_names_the_limit_at_each_step) {
    SN_SCOPED sn_producer producer = {0};
    SN_SCOPED sn_consumer consumer = {0};
    SN_SCOPED sn_listener listener = {0};
    int fd, ends[2];
    SQUEEZED(sn_producer_create(device, "frames", FRAME_SIZE, NULL, &producer));
    SQUEEZED(sn_channel_observe("frames", PATIENCE, OPTIONS(sn_channel_stats, .slots = 0)));
    SQUEEZED(sn_consumer_open("frames", NULL, PATIENCE, &consumer));
    SQUEEZED(sn_consumer_descriptor(consumer, &fd));
    SQUEEZED(sn_producer_descriptor(producer, &fd));
    SQUEEZED(sn_listener_create("meeting", NULL, &listener));
    SQUEEZED(sn_listener_connect("meeting", 0, &ends[0]));
    SQUEEZED(sn_listener_accept(listener, 0, &ends[1]));
    close(ends[0]), close(ends[1]);
    EVENTUALLY(stats_of(producer).consumer_count == 1);
    publish(producer, 1);
    expect_frames(consumer, 1, 1);
}

PEER(producer_with_a_full_table) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    fill_table();
    for (tell(PARENT, 0); hear(PARENT); tell(PARENT, 0))
        free_descriptors(1);
    free_descriptors(SIZE_MAX);
    publish(producer, 1);
}

TEST(producer_that_is_out_of_descriptors_tells_its_clients) {
    SN_SCOPED sn_consumer consumer = {0};
    struct peer peer = peer_start(producer_with_a_full_table);
    hear(peer.socket);
    for (int again = 0; again < 3; again++)
        FAILS(SN_LIMIT, "ulimit -n", sn_channel_observe("frames", PATIENCE, OPTIONS(sn_channel_stats, .slots = 0)));
    for (sn_status status; (status = sn_consumer_open("frames", NULL, PATIENCE, &consumer)) != SN_OK;) {
        FAILS(SN_LIMIT, "ulimit -n", status);
        CHECK(strstr(sn_last_error(), "the producer refused"));
        tell(peer.socket, true);
        hear(peer.socket);
    }
    tell(peer.socket, false);
    expect_frames(consumer, 1, 1);
    peer_finish(peer);
}

/* Leaves this user with more descriptors in flight than the limit allows, until the socket is closed. */
static int crowd_out_descriptors(void) {
    int ends[2], fds[MAX_MESSAGE_FDS] = {0};
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    set_limit(RLIMIT_NOFILE, 1024);
    set_privileged(false);
    while (message_send(ends[0], "", 1, fds, COUNT_OF(fds)) > 0) {
    }
    if (errno != ETOOMANYREFS)
        skip_test("this system has no limit on descriptors in flight");
    close(ends[0]);
    return ends[1];
}

static void *close_in_a_while(void *socket) {
    usleep(300000);
    close(*(int *)socket);
    return NULL;
}

LONE_TEST(joining_waits_out_too_many_descriptors_in_flight) {
    CHECK(chmod(folder, 0777) == 0);
    int crowd = crowd_out_descriptors();
    SN_SCOPED sn_producer producer = new_producer(NULL);
    FAILS(SN_TIMEOUT, "unread messages", sn_consumer_open("frames", NULL, 100, &(sn_consumer){0}));
    SN_SCOPED sn_consumer polled = CONSUMER(.reconnect = true);
    EVENTUALLY(sn_consumer_receive(polled, 0, &(sn_buffer){0}, NULL) && strstr(sn_last_error(), "unread messages"));
    for (int i = 0; i < 10; i++, usleep(10000)) /* The cause is still named while a new try awaits its answer. */
        FAILS(SN_TIMEOUT, "unread messages", sn_consumer_receive(polled, 0, &(sn_buffer){0}, NULL));
    pthread_t reader = start_thread(close_in_a_while, &crowd);
    OK(sn_release(new_consumer(NULL)));
    join_thread(reader);
    set_privileged(true);
}

TEST(limit_on_file_size_ends_no_channel_by_a_signal) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    rlim_t old = set_limit(RLIMIT_FSIZE, 0);
    sn_status created = sn_producer_create(device, "other", KiB, NULL, &(sn_producer){0});
    bool creating_names_it = strstr(sn_last_error(), "ulimit -f");
    sn_status opened = sn_consumer_open("frames", NULL, PATIENCE, &(sn_consumer){0});
    set_limit(RLIMIT_FSIZE, old); /* A failure below is written to a file. */
    CHECK(created == SN_LIMIT && creating_names_it);
    FAILS(SN_LIMIT, "ulimit -f", opened);
    EQUAL(count_entries(folder), 2);
    OK(sn_release(new_consumer(NULL)));
}

static __typeof__(driver.cuMemHostRegister) real_register;
static __typeof__(driver.cuMemHostUnregister) real_unregister;
static atomic_int registrations, unregistrations;
static atomic_bool registering_blocks;

static CUresult counted_register(void *host, size_t size, unsigned flags) {
    registrations++;
    EVENTUALLY(!registering_blocks);
    return real_register(host, size, flags);
}

static CUresult counted_unregister(void *host) {
    unregistrations++;
    return real_unregister(host);
}

static void count_registrations(void) {
    real_register = driver.cuMemHostRegister;
    real_unregister = driver.cuMemHostUnregister;
    driver.cuMemHostRegister = counted_register;
    driver.cuMemHostUnregister = counted_unregister;
}

static void *receive_until_released(void *consumer) {
    FAILS(SN_INTERRUPTED, "released", sn_consumer_receive(*(sn_consumer *)consumer, PATIENCE, &(sn_buffer){0}, NULL));
    return NULL;
}

TEST(consumers_calls_do_not_wait_for_another_threads_join) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    sn_consumer consumer = CONSUMER(.reconnect = true);
    registering_blocks = true;
    count_registrations();
    pthread_t joiner = start_thread(receive_until_released, &consumer);
    EVENTUALLY(registrations == 1);
    FAILS(SN_TIMEOUT, "no producer", sn_consumer_receive(consumer, 0, &(sn_buffer){0}, NULL));
    OK(sn_release(consumer));
    registering_blocks = false;
    join_thread(joiner);
    EQUAL(stats_of(producer).consumer_count, 0);
}

static void *receive_until_interrupted(void *consumer) {
    sn_status status;
    EVENTUALLY((status = sn_consumer_receive(*(sn_consumer *)consumer, 0, &(sn_buffer){0}, NULL)) != SN_TIMEOUT);
    FAILS(SN_INTERRUPTED, "interrupted", status);
    return NULL;
}

TEST(interrupt_during_a_join_is_not_lost) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_consumer consumer = CONSUMER(.reconnect = true);
    registering_blocks = true;
    count_registrations();
    pthread_t joiner = start_thread(receive_until_interrupted, &consumer);
    EVENTUALLY(registrations == 1);
    OK(sn_consumer_interrupt(consumer));
    registering_blocks = false;
    join_thread(joiner);
}

/* Unregistering host memory is the call that would stall. Other stalling calls are put off for only 2 s. */
TEST(consumers_that_leave_stall_no_launch) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_stream busy = new_stream();
    sn_consumer consumers[8];
    count_registrations();
    struct gate gate = shut_gate(busy);
    for (uint64_t round = 1; round <= 3; round++) {
        for (size_t i = 0; i < COUNT_OF(consumers); i++)
            consumers[i] = new_consumer(NULL);
        publish(producer, 1);
        for (size_t i = 0; i < COUNT_OF(consumers); i++) {
            expect_frames(consumers[i], round, round);
            OK(sn_release(consumers[i]));
        }
        usleep(800000);
    }
    EQUAL(unregistrations, 0);
    EQUAL(registrations, COUNT_OF(consumers));
    open_gate(gate);
    EVENTUALLY(unregistrations == 4); /* Once the device is idle, only a few spares are kept. */
}

PEER(producer_to_stop) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    tell(PARENT, 0);
    hear(PARENT);
}

static void stop(struct peer peer) {
    CHECK(kill(peer.pid, SIGSTOP) == 0 && waitpid(peer.pid, NULL, WUNTRACED) == peer.pid);
}

/* The message of a timeout tells whether the consumer has connected to a stopped producer, or is still pausing. */
TEST(a_producers_death_during_a_join_does_not_delay_the_next_join) {
    struct peer peer = peer_start(producer_to_stop);
    hear(peer.socket);
    stop(peer);
    SN_SCOPED sn_consumer consumer = CONSUMER(.reconnect = true);
    sn_buffer frame;
    FAILS(SN_TIMEOUT, "a process has the name", sn_consumer_receive(consumer, 0, &frame, NULL));
    CHECK(kill(peer.pid, SIGCONT) == 0);
    for (int i = 0; i < 2; i++) /* By the second answer, it has sent the ring. */
        OK(sn_channel_observe("frames", PATIENCE, OPTIONS(sn_channel_stats, .slots = 0)));
    stop(peer);
    FAILS(SN_TIMEOUT, "no producer", sn_consumer_receive(consumer, 0, &frame, NULL));
    peer_kill(peer);
    peer = peer_start(producer_to_stop);
    hear(peer.socket);
    stop(peer);
    FAILS(SN_TIMEOUT, "no producer", sn_consumer_receive(consumer, 0, &frame, NULL));
    FAILS(SN_TIMEOUT, "a process has the name", sn_consumer_receive(consumer, 0, &frame, NULL));
    peer_kill(peer);
}

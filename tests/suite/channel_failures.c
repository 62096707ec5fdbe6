/* Peers that die, fault, stop or misbehave. */
#include <limits.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "channel/protocol.h"
#include "frames.h"
#include "ipc/name.h"

enum order { PUBLISH, PUBLISH_SLOWLY, PUBLISH_FAULTY, HOLD_ONE, FAULT, FORK, SCRIBBLE, EXEC, TELL_PID };

/* Keeps every descriptor, as a child does that was not made by the C library's fork. */
static pid_t fork_behind_the_librarys_back(void) {
    long child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0) {
        syscall(SYS_nanosleep, &(struct timespec){.tv_sec = 30}, NULL);
        syscall(SYS_exit_group, 0);
    }
    return (pid_t)child;
}

static void scribble(uint64_t way) {
    struct consumer_control *control = own_control("consumer");
    if (way == 0)
        control->magic = 0;
    if (way == 1)
        control->next_wanted = UINT64_MAX / 2;
    for (size_t i = 0; way > 1 && i < 8; i++)
        control->slots[i].claim = way == 2 ? UINT64_MAX - i : 1;
}

/* These run until they are killed. */
_Noreturn static void obey(sn_producer producer, sn_consumer consumer) {
    for (uint64_t answer = 0;; answer = 0) {
        enum order order = (enum order)hear(PARENT);
        if (order == PUBLISH_SLOWLY)
            delay_stream(stream, 3000000);
        if (order == FAULT || order == PUBLISH_FAULTY)
            fault_the_device(stream);
        if (order == PUBLISH)
            publish(producer, 1);
        if (order == PUBLISH_SLOWLY || order == PUBLISH_FAULTY) {
            sn_buffer frame = {0}; /* Once a fault shows, any of these may fail. */
            answer = sn_producer_loan(producer, 0, &frame) || sn_buffer_fill(frame, 0, stream) ||
                     sn_producer_publish(producer, frame, NULL);
        }
        if (order == HOLD_ONE)
            answer = sn_consumer_receive(consumer, PATIENCE, &(sn_buffer){0}, NULL);
        if (order == FORK)
            answer = (uint64_t)fork_behind_the_librarys_back();
        if (order == EXEC)
            execlp("sleep", "sleep", "60", NULL);
        if (order == SCRIBBLE)
            scribble(hear(PARENT));
        tell(PARENT, order == TELL_PID ? (uint64_t)getpid() : answer);
    }
}

static void hide_shared_memory_if_contained(void) {
    if (getpid() == 1)
        CHECK(mount("tmpfs", "/dev/shm", "tmpfs", 0, NULL) == 0);
    use_device();
    without_pidfd = getenv("WITHOUT_PIDFD");
}

COLD_PEER(puppet_producer) {
    hide_shared_memory_if_contained();
    obey(PRODUCER(.keep_last = true), (sn_consumer){0});
}

COLD_PEER(puppet_consumer) {
    hide_shared_memory_if_contained();
    obey((sn_producer){0}, CONSUMER(.latest = getenv("LATEST") != NULL, .writable = getenv("WRITABLE") != NULL));
}

static uint64_t order(struct peer puppet, enum order what) {
    tell(puppet.socket, what);
    return hear(puppet.socket);
}

static void expect_gone(sn_consumer consumer, const char *text) {
    for (int again = 0; again < 2; again++)
        FAILS(SN_PEER_GONE, text, sn_consumer_receive(consumer, PATIENCE, &(sn_buffer){0}, NULL));
}

TEST(killed_producers_unfinished_frame_never_arrives) {
    struct peer puppet = peer_start(puppet_producer);
    SN_SCOPED sn_consumer every = new_consumer(NULL), latest = CONSUMER(.latest = true);
    order(puppet, PUBLISH);
    order(puppet, PUBLISH);
    EQUAL(order(puppet, PUBLISH_SLOWLY), 0);
    peer_kill(puppet);
    expect_frames(every, 1, 2);
    expect_frames(latest, 2, 2);
    expect_gone(every, "has died");
    expect_gone(latest, "has died");
}

TEST(killed_consumer_gives_back_every_slot) {
    for (int round = 0; round < 4; round++) {
        bool alone = round >= 2;
        if (round == 3)
            setenv("WITHOUT_PIDFD", "1", 1);
        SN_SCOPED sn_producer producer = PRODUCER(.slots = 4);
        SN_SCOPED sn_consumer other = alone ? (sn_consumer){0} : new_consumer(NULL);
        struct peer puppet = peer_start_with("puppet_consumer", alone ? "WRITABLE=1" : round ? "LATEST=1" : NULL);
        OK(sn_producer_await_consumers(producer, alone ? 1 : 2, PATIENCE));
        uint64_t held = round == 1 ? 2 : 4;
        for (uint64_t i = 0; i < held; i++) {
            publish(producer, 1);
            OK((sn_status)order(puppet, HOLD_ONE));
        }
        if (!alone)
            expect_frames(other, 1, held);
        if (round != 1)
            expect_no_slot(producer);
        CHECK(kill(puppet.pid, SIGKILL) == 0);
        publish(producer, 4);
        if (!alone)
            expect_frames(other, held + 1, held + 4);
        peer_kill(puppet);
    }
}

/* As when it is killed, its socket closes while its process is still there. */
TEST(consumer_that_calls_exec_keeps_its_slot_only_for_a_while) {
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 1);
    struct peer puppet = peer_start(puppet_consumer);
    order(puppet, TELL_PID);
    publish(producer, 1);
    OK((sn_status)order(puppet, HOLD_ONE));
    int64_t start = now();
    tell(puppet.socket, EXEC);
    publish(producer, 1);
    CHECK(now() - start > 500 * MILLISECOND);
    peer_kill(puppet);
}

TEST(stopped_peer_is_not_taken_for_dead) {
    struct peer producer = peer_start(puppet_producer), consumer = peer_start(puppet_consumer);
    SN_SCOPED sn_consumer ours = new_consumer(NULL);
    order(consumer, TELL_PID);
    CHECK(kill(consumer.pid, SIGSTOP) == 0 && kill(producer.pid, SIGSTOP) == 0);
    FAILS(SN_TIMEOUT, "no frame", sn_consumer_receive(ours, 1200, &(sn_buffer){0}, NULL));
    FAILS(SN_TIMEOUT, "not answered", sn_channel_observe("frames", 10, OPTIONS(sn_channel_stats, .slots = 0)));
    CHECK(kill(producer.pid, SIGCONT) == 0);
    order(producer, PUBLISH);
    expect_frames(ours, 1, 1);
    usleep(1200000);
    CHECK(kill(consumer.pid, SIGCONT) == 0);
    OK((sn_status)order(consumer, HOLD_ONE));
    sn_channel_stats stats = {.struct_size = sizeof stats};
    OK(sn_channel_observe("frames", PATIENCE, &stats));
    EQUAL(stats.consumer_count, 2);
    peer_kill(producer);
    peer_kill(consumer);
}

TEST(restarted_producer_leaves_an_old_frame_intact) {
    struct peer puppet = peer_start(puppet_producer);
    SN_SCOPED sn_consumer old = new_consumer(NULL);
    order(puppet, PUBLISH);
    SN_SCOPED sn_buffer held = take(old, 1);
    peer_kill(puppet);
    SN_SCOPED sn_producer heir = new_producer(NULL);
    publish(heir, 20);
    SN_SCOPED sn_consumer fresh = new_consumer(NULL);
    publish(heir, 1);
    expect_frames(fresh, 21, 21);
    CHECK(has_pattern(held, 1));
    expect_gone(old, "has died");
}

TEST(death_is_noticed_though_a_forked_child_holds_the_sockets) {
    struct peer puppet = peer_start(puppet_producer);
    SN_SCOPED sn_consumer consumer = CONSUMER(.reconnect = true);
    order(puppet, PUBLISH);
    expect_frames(consumer, 1, 1);
    pid_t orphans[2] = {(pid_t)order(puppet, FORK)};
    peer_kill(puppet);
    FAILS(SN_PEER_GONE, "has died", sn_consumer_receive(consumer, PATIENCE, &(sn_buffer){0}, NULL));
    FAILS(SN_TIMEOUT, "no producer", sn_consumer_receive(consumer, 10, &(sn_buffer){0}, NULL));

    SN_SCOPED sn_producer producer = PRODUCER(.slots = 2, .keep_last = true);
    puppet = peer_start(puppet_consumer);
    orphans[1] = (pid_t)order(puppet, FORK);
    publish(producer, 1);
    expect_frames(consumer, 1, 1); /* It has given up on the old socket. */
    publish(producer, 1);
    expect_no_slot(producer);
    peer_kill(puppet);
    publish(producer, 1);
    CHECK(orphans[0] > 1 && orphans[1] > 1 && kill(orphans[0], SIGKILL) == 0 && kill(orphans[1], SIGKILL) == 0);
}

static struct peer start_contained(const char *name) {
    char self[PATH_MAX] = "";
    CHECK(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    /* Some containers allow the namespaces, but not a /proc to go with them. */
    const char *mounts = program_succeeds((const char *[]){"unshare", "-Urpf", "--mount-proc", "true", NULL})
                             ? "--mount-proc"
                             : "--mount";
    if (!program_succeeds(
            (const char *[]){"unshare", "-Urpf", mounts, "mount", "-t", "tmpfs", "none", "/dev/shm", NULL}))
        skip_test("`unshare` cannot make user, PID and mount namespaces here");
    struct peer peer =
        program_start((const char *[]){"unshare", "-Urpf", mounts, "--kill-child", self, name, folder, NULL}, NULL);
    EQUAL(order(peer, TELL_PID), 1);
    return peer;
}

TEST(frames_and_deaths_cross_between_containers) {
    struct peer producer = start_contained("puppet_producer");
    struct peer doomed = start_contained("puppet_consumer"), survivor = start_contained("puppet_consumer");
    SN_SCOPED sn_consumer outside = new_consumer(NULL);
    order(producer, PUBLISH);
    expect_frames(outside, 1, 1);
    OK((sn_status)order(doomed, HOLD_ONE));
    OK((sn_status)order(survivor, HOLD_ONE));
    peer_kill(doomed);
    sn_channel_stats stats = {.struct_size = sizeof stats};
    EVENTUALLY(sn_channel_observe("frames", PATIENCE, &stats) == SN_OK && stats.consumer_count == 2);
    CHECK(stats.process == 1 && stats.consumers[0].process == 0);
    peer_kill(producer);
    EQUAL(order(survivor, HOLD_ONE), SN_PEER_GONE);
    peer_kill(survivor);
}

TEST(faulted_producer_is_gone_though_it_lives) {
    for (enum order how = PUBLISH_FAULTY; how <= FAULT; how += FAULT - PUBLISH_FAULTY) {
        struct peer puppet = peer_start(puppet_producer);
        SN_SCOPED sn_consumer consumer = new_consumer(NULL);
        order(puppet, PUBLISH);
        order(puppet, how);
        expect_frames(consumer, 1, 1);
        expect_gone(consumer, "faulted");
        peer_kill(puppet);
    }
}

TEST(faulted_consumer_is_dropped_though_it_lives) {
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 1);
    struct peer puppet = peer_start(puppet_consumer);
    order(puppet, TELL_PID);
    publish(producer, 1);
    OK((sn_status)order(puppet, HOLD_ONE));
    order(puppet, FAULT);
    publish(producer, 3);
    EQUAL(order(puppet, HOLD_ONE), SN_DEVICE_FAULT);
    peer_kill(puppet);
}

TEST(faulted_producer_can_still_release) {
    sn_producer producer = PRODUCER(.slots = 1);
    sn_buffer frame = loan(producer);
    struct gate gate = shut_gate(stream);
    fault_the_device(stream);
    write_pattern(frame, 1, stream);
    OK(sn_producer_publish(producer, frame, NULL));
    open_gate(gate);
    FAILS(SN_DEVICE_FAULT, "", sn_producer_loan(producer, SN_FOREVER, &frame));
    OK(sn_release(producer));
}

static int knock(void) {
    struct address address;
    int socket;
    OK(name_resolve("frames", &address));
    OK(name_connect(&address, &socket));
    CHECK(socket >= 0);
    return socket;
}

static sn_status next_answer(int socket) {
    RECEIVED_FDS(fds);
    CHECK(is_readable(socket, PATIENCE));
    return channel_receive(socket, &(struct message){0}, &fds);
}

TEST(silence_and_rubbish_are_dropped) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    CLOSED int silent = knock(), noisy = knock(), rude = knock(), newer = knock(), forger = knock();
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    send_bytes(noisy, "GET / HTTP/1.1", 14, noisy);
    FAILS(SN_BAD_MESSAGE, "does not speak", next_answer(noisy));
    CHECK(channel_send(rude, &(struct message){.type = JOIN}, NULL, 0));
    FAILS(SN_BAD_MESSAGE, "out of turn", next_answer(rude));
    send_bytes(newer, &(struct message){CHANNEL_MAGIC, 2, ASK}, sizeof(struct message), -1);
    FAILS(SN_UNSUPPORTED, "version 2", next_answer(newer));
    CHECK(channel_send(forger, &(struct message){.type = ASK}, NULL, 0));
    OK(next_answer(forger));
    CLOSED int unsealed = FD_OPEN(memfd_create("page", MFD_CLOEXEC)),
               wake_fd = FD_OPEN(open("/dev/null", O_WRONLY | O_NONBLOCK));
    CHECK(channel_send(forger, &(struct message){.type = JOIN}, (int[]){unsealed, wake_fd}, 2));
    FAILS(SN_BAD_MESSAGE, "sealed", next_answer(forger));
    publish(producer, 1);
    expect_frames(consumer, 1, 1);
    EQUAL(next_answer(silent), SN_CLOSED);
    EQUAL(stats_of(producer).consumer_count, 1);
}

TEST(crowd_of_unfinished_handshakes_locks_nobody_out) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    int crowd[300];
    for (size_t i = 0; i < COUNT_OF(crowd); i++) {
        CHECK(channel_send(crowd[i] = knock(), &(struct message){.type = ASK}, NULL, 0));
        OK(next_answer(crowd[i]));
    }
    OK(sn_consumer_release(new_consumer(NULL)));
    for (size_t i = 0; i < COUNT_OF(crowd); i++)
        fd_close(&crowd[i]);
}

TEST(consumer_with_nonsense_in_its_words_is_dropped) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_consumer innocent = new_consumer(NULL);
    for (uint64_t way = 0, sequence = 1; way < 4; way++) {
        struct peer puppet = peer_start_with("puppet_consumer", way >= 2 ? "LATEST=1" : NULL);
        tell(puppet.socket, SCRIBBLE);
        order(puppet, (enum order)way);
        for (uint64_t last = sequence + 10; sequence < last; sequence++) {
            publish(producer, 1);
            expect_frames(innocent, sequence, sequence);
        }
        EQUAL(stats_of(producer).consumer_count, 1);
        peer_kill(puppet);
    }
}

TEST(producers_nonsense_is_not_trusted_as_a_size) {
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 1);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    struct record *record = (void *)((char *)own_control("producer") + records_offset(&(struct geometry){.slots = 1}));
    const struct record lies[] = {{.size = FRAME_SIZE + 1}, {1, 1, .part_count = UINT32_MAX}, {1, 1, .user_size = 257}};
    for (size_t i = 0; i < COUNT_OF(lies); i++) {
        publish(producer, 1);
        *record = lies[i];
        FAILS(SN_BAD_MESSAGE, "malformed", sn_consumer_receive(consumer, PATIENCE, &(sn_buffer){0}, NULL));
    }
}

/* With its page protected, the consumer stops at the very store that is its claim. */
static void *claim_page;

static void stand_still(int signal) {
    char byte = 0;
    if (write(PARENT, &(uint64_t){0}, 8) != 8 || read(PARENT, &byte, 1) != 1 ||
        mprotect(claim_page, 4096, PROT_READ | PROT_WRITE) != 0)
        _exit(1);
}

PEER(slow_to_claim) {
    SN_SCOPED sn_consumer consumer = CONSUMER(.latest = true, .max_held = 1);
    claim_page = own_control("consumer");
    CHECK(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = stand_still}, NULL) == 0);
    for (uint64_t newest; (newest = hear(PARENT));) {
        CHECK(mprotect(claim_page, 4096, PROT_READ) == 0);
        SN_SCOPED sn_buffer frame = take(consumer, newest);
        tell(PARENT, 0);
        hear(PARENT);
        CHECK(has_pattern(frame, (unsigned)newest));
        OK(sn_release(frame));
        OK(sn_stream_synchronize(stream, SN_FOREVER));
    }
}

TEST(consumer_stopped_before_its_claim_never_holds_a_changing_frame) {
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 3);
    struct peer peer = peer_start(slow_to_claim);
    OK(sn_producer_await_consumers(producer, 1, PATIENCE));
    for (int overtaking = 3; overtaking <= 6; overtaking++) {
        publish(producer, 1);
        tell(peer.socket, stats_of(producer).published + (uint64_t)overtaking);
        hear(peer.socket);
        publish(producer, overtaking);
        tell(peer.socket, 0);
        hear(peer.socket);
        publish(producer, 5);
        tell(peer.socket, 0);
        EVENTUALLY(stats_of(producer).consumers[0].held == 0);
    }
    tell(peer.socket, 0);
    peer_finish(peer);
}

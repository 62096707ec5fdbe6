/* A producer and four consumers that check every byte, while they are killed, stopped and restarted at random.
 *
 * A leak dies with its process, so one is spared in each half of the run and measured: the producer, then a consumer.
 */
#include <inttypes.h>
#include <sys/mman.h>

#include "channel/control.h"
#include "frames.h"

enum { ROLES = 5, SPARES = 3, SLOTS = 8 }; /* Role 0 produces. Odd roles take every frame, and even ones the latest. */
#define HANG (10 * SECOND)

static struct board {
    unsigned wrong; /* counted by kernels */
    _Atomic unsigned gaps;
    struct {
        _Atomic uint64_t frames, ends, free_memory, objects, spare_blocks;
    } roles[ROLES];
} * board;

static void open_board(void) {
    char path[256];
    snprintf(path, sizeof path, "/proc/%s/fd/%s", getenv("BOARD_PROCESS"), getenv("BOARD_FD"));
    int fd = open(path, O_RDWR | O_CLOEXEC);
    CHECK((board = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) != MAP_FAILED && close(fd) == 0);
}

static void report(size_t role, uint64_t frames) {
    if (frames % 16 == 0) {
        board->roles[role].free_memory = free_memory();
        board->roles[role].objects = sn_soft_live_objects() - (on_gpu ? 0 : control_spare_count);
        board->roles[role].spare_blocks = control_spare_count;
    }
    board->roles[role].frames++;
}

/* A GPU lets each process finish short work before it turns to the next, which would hide a word that came early. */
static unsigned least_delay_us;

_Noreturn static void produce(uint64_t state) {
    sn_producer producer = PRODUCER(.slots = SLOTS);
    for (uint64_t frames = 0;; report(0, frames++)) {
        sn_buffer frame;
        unsigned seed = (unsigned)next_random(&state);
        OK(sn_producer_loan(producer, SN_FOREVER, &frame));
        delay_stream(stream, least_delay_us + seed % 200);
        write_pattern(frame, seed, stream);
        OK(sn_producer_publish(producer, frame, OPTIONS(sn_frame_info, .user = &seed, .user_size = sizeof seed)));
    }
}

_Noreturn static void consume(size_t role, uint64_t state) {
    sn_buffer wrong, held = {0};
    OK(sn_device_make_current(device));
    EQUAL(driver.cuMemHostRegister(board, 4096, CU_MEMHOSTREGISTER_DEVICEMAP), CUDA_SUCCESS);
    OK(sn_buffer_wrap(device, &board->wrong, sizeof board->wrong, NULL, &wrong));
    sn_consumer consumer = CONSUMER(.reconnect = true, .latest = role % 2 == 0);
    sn_stream second = new_stream();
    unsigned held_seed = 0;
    for (uint64_t frames = 0, last = 0;;) {
        sn_buffer frame;
        sn_frame_info info = {.struct_size = sizeof info};
        sn_status status = sn_consumer_receive(consumer, SN_FOREVER, &frame, &info);
        if (status == SN_PEER_GONE) {
            board->roles[role].ends++;
            last = 0;
            continue;
        }
        OK(status);
        board->gaps += last && (info.sequence != last + 1 + info.missed || (role % 2 && info.missed));
        last = info.sequence;
        /* Each frame is checked at once, and again on another stream just before it goes back. */
        unsigned seed = *(const unsigned *)info.user;
        check_pattern(frame, seed, wrong, stream);
        if (held.id) {
            delay_stream(second, least_delay_us + (unsigned)next_random(&state) % 200);
            check_pattern(held, held_seed, wrong, second);
        }
        OK(sn_release(held));
        held = frame;
        held_seed = seed;
        report(role, frames++);
    }
}

static __typeof__(driver.cuStreamWriteValue64) real_write;
static void *idle_stream;

static CUresult write_early(CUstream on, CUdeviceptr address, uint64_t value, unsigned flags) {
    return real_write(idle_stream, address, value, flags);
}

PEER(victim) {
    open_board();
    tell(PARENT, 0);
    size_t role;
    CHECK(read(PARENT, &role, sizeof role) == sizeof role);
    const char *sabotage = getenv("TORTURE_EARLY");
    if (sabotage && strcmp(sabotage, role ? "consumer" : "producer") == 0) {
        OK(sn_stream_native(new_stream(), &idle_stream));
        least_delay_us = 20000;
        real_write = driver.cuStreamWriteValue64;
        driver.cuStreamWriteValue64 = write_early;
    }
    uint64_t seed = hear(PARENT);
    if (role == 0)
        produce(seed);
    consume(role, seed);
}

static struct run {
    uint64_t state, kills, stops;
    struct peer players[ROLES], spares[SPARES]; /* Spares start CUDA ahead of need. */
    size_t next_spare;
    int64_t slowest;
} run;

static void cast(size_t role) {
    struct peer *spare = &run.spares[run.next_spare++ % SPARES];
    run.players[role] = *spare;
    *spare = peer_start(victim);
    hear(run.players[role].socket);
    tell(run.players[role].socket, role);
    tell(run.players[role].socket, next_random(&run.state));
}

static void await_count(const _Atomic uint64_t *count, uint64_t target) {
    for (int64_t began = now(); *count < target; usleep(200))
        if (now() - began > HANG)
            fail_test(__FILE__, __LINE__, "a hang, after %" PRIu64 " kills", run.kills);
}

static void await_flow(uint64_t frames) {
    for (size_t role = 0; role < ROLES; role++)
        await_count(&board->roles[role].frames, board->roles[role].frames + frames);
}

static void pause_up_to(unsigned microseconds) {
    usleep((unsigned)next_random(&run.state) % microseconds);
}

/* Recovery is every consumer having been told, or the producer having gone round the whole ring. */
static void kill_and_time(size_t role) {
    uint64_t ends[ROLES];
    for (size_t i = 0; i < ROLES; i++)
        ends[i] = board->roles[i].ends;
    int64_t began = now();
    CHECK(kill(run.players[role].pid, SIGKILL) == 0);
    for (size_t i = 1; role == 0 && i < ROLES; i++)
        await_count(&board->roles[i].ends, ends[i] + 1);
    if (role > 0)
        await_count(&board->roles[0].frames, board->roles[0].frames + 2 * (uint64_t)SLOTS);
    run.slowest = later(run.slowest, now() - began);
    peer_kill(run.players[role]);
    run.kills++;
}

static void torment(size_t role, uint64_t kills) {
    uint64_t choice = next_random(&run.state) % 8;
    pause_up_to(2000);
    if (choice < 2) {
        CHECK(kill(run.players[role].pid, SIGSTOP) == 0);
        run.stops++;
        pause_up_to(10000);
    }
    if (choice == 0) {
        CHECK(kill(run.players[role].pid, SIGCONT) == 0);
    } else {
        kill_and_time(role);
        cast(role);
    }
    if (choice >= 6 && run.kills < kills) { /* in the middle of starting or joining */
        pause_up_to(on_gpu ? 10000 : 2000);
        peer_kill(run.players[role]);
        run.kills++;
        cast(role);
    }
    int64_t began = now();
    await_flow(3);
    run.slowest = later(run.slowest, now() - began);
}

struct usage {
    size_t descriptors, free_memory, objects;
};

static struct usage measure(size_t role) {
    for (size_t i = 0; i < SPARES; i++)
        CHECK(is_readable(run.spares[i].socket, 3 * PATIENCE));
    await_flow(40);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd", run.players[role].pid);
    return (struct usage){count_entries(path) - board->roles[role].spare_blocks, board->roles[role].free_memory,
                          board->roles[role].objects};
}

static void torment_all_but(size_t spared, uint64_t kills) {
    struct usage before = measure(spared), after;
    while (run.kills < kills) {
        size_t role = next_random(&run.state) % ROLES;
        torment(role == spared ? ROLES - 1 - 4 * spared : role, kills);
    }
    int64_t began = now();
    bool flat;
    do {
        after = measure(spared);
        flat = after.descriptors <= before.descriptors && after.objects <= before.objects &&
               after.free_memory + MiB >= before.free_memory; /* A ring takes 2 MiB. */
    } while (!flat && now() - began < HANG);
    printf("spared %s: %zu -> %zu descriptors, %zu -> %zu MiB of device memory free\n",
           spared ? "consumer" : "producer", before.descriptors, after.descriptors, before.free_memory / MiB,
           after.free_memory / MiB);
    CHECK(flat);
}

static void set_number(const char *name, int number) {
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    setenv(name, text, 1);
}

static int begin_run(void) {
    run = (struct run){number_from("TORTURE_SEED", 1)};
    int fd = FD_OPEN(memfd_create("board", MFD_CLOEXEC));
    CHECK(ftruncate(fd, 4096) == 0);
    set_number("BOARD_PROCESS", getpid());
    set_number("BOARD_FD", fd);
    open_board();
    for (size_t i = 0; i < SPARES; i++)
        run.spares[i] = peer_start(victim);
    for (size_t role = 0; role < ROLES; role++)
        cast(role);
    return fd;
}

static unsigned count_wrong(void) {
    return *(volatile unsigned *)&board->wrong + board->gaps;
}

static void end_run(void) {
    for (size_t i = 0; i < ROLES + SPARES; i++)
        peer_kill(i < ROLES ? run.players[i] : run.spares[i - ROLES]);
}

LONE_TEST(torture) {
    uint64_t kills = number_from("TORTURE_KILLS", on_gpu ? 10 : 200);
    CLOSED int fd = begin_run();
    torment_all_but(0, kills / 2);
    torment_all_but(1, kills);
    end_run();
    printf("%" PRIu64 " kills, %" PRIu64 " stops, %" PRIu64 " frames, %u wrong, no hang, slowest recovery %" PRId64
           " ms\n",
           run.kills, run.stops, board->roles[0].frames, count_wrong(), run.slowest / MILLISECOND);
    EQUAL(count_wrong(), 0);
    if (getenv("TORTURE_KILLS")) /* Only a machine that is doing nothing else can be held to this. */
        CHECK(run.slowest < SECOND);
}

LONE_TEST(torture_notices_a_word_written_early) {
    for (int side = 0; side < 2; side++) {
        setenv("TORTURE_EARLY", side ? "consumer" : "producer", 1);
        CLOSED int fd = begin_run();
        EVENTUALLY(count_wrong() > 0);
        end_run();
    }
}

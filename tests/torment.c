#include "torment.h"

#include <inttypes.h>
#include <sys/mman.h>

enum { SPARES = 4 };
#define HANG (10 * SECOND)

struct scoreboard *scoreboard;
static uint64_t random_state;

static void open_scoreboard(void) {
    char path[256];
    snprintf(path, sizeof path, "/proc/%s/fd/%s", getenv("BOARD_PROCESS"), getenv("BOARD_FD"));
    int fd = open(path, O_RDWR | O_CLOEXEC);
    scoreboard = mmap(NULL, SCOREBOARD_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(scoreboard != MAP_FAILED && close(fd) == 0);
}

unsigned random_below(unsigned limit) {
    return (unsigned)next_random(&random_state) % limit;
}

/* The peers' side. */

static sn_buffer scores;
/* A GPU lets each process finish short work before it turns to the next, which would hide a word that came early. */
static unsigned least_delay_us;
static __typeof__(driver.cuStreamWriteValue64) real_write;
static void *idle_stream;

static CUresult write_early(CUstream on, CUdeviceptr address, uint64_t value, unsigned flags) {
    return real_write(idle_stream, address, value, flags);
}

size_t await_role(size_t first_worker) {
    open_scoreboard();
    OK(sn_device_make_current(device));
    EQUAL(driver.cuMemHostRegister(scoreboard, SCOREBOARD_SIZE, CU_MEMHOSTREGISTER_DEVICEMAP), CUDA_SUCCESS);
    OK(sn_buffer_wrap(device, scoreboard, SCOREBOARD_SIZE, NULL, &scores));
    tell(PARENT, 0);
    size_t role;
    CHECK(read(PARENT, &role, sizeof role) == sizeof role);
    const char *sabotage = getenv("TORTURE_EARLY");
    if (sabotage && strcmp(sabotage, role >= first_worker ? "worker" : role ? "consumer" : "producer") == 0) {
        OK(sn_stream_native(new_stream(), &idle_stream));
        least_delay_us = 20000;
        real_write = driver.cuStreamWriteValue64;
        driver.cuStreamWriteValue64 = write_early;
    }
    random_state = hear(PARENT);
    return role;
}

void dawdle(sn_stream on) {
    delay_stream(on, least_delay_us + random_below(200));
}

sn_buffer score_buffer(const unsigned *word) {
    return slice_of(scores, (size_t)((const char *)word - (const char *)scoreboard), sizeof *word);
}

void count_frame(size_t role) {
    static uint64_t frames;
    if (frames++ % 16 == 0) {
        scoreboard->roles[role].free_memory = free_memory();
        scoreboard->roles[role].objects = sn_soft_live_objects() - (on_gpu ? 0 : control_spare_count);
        scoreboard->roles[role].spare_blocks = control_spare_count;
    }
    scoreboard->roles[role].frames++;
}

void publish_seed(sn_producer producer, unsigned seed) {
    sn_buffer frame;
    OK(sn_producer_loan(producer, SN_FOREVER, &frame));
    dawdle(stream);
    write_pattern(frame, seed, stream);
    OK(sn_producer_publish(producer, frame, OPTIONS(sn_frame_info, .user = &seed, .user_size = sizeof seed)));
    count_frame(0);
}

_Noreturn void watch_frames(size_t role) {
    sn_buffer wrong = score_buffer(&scoreboard->wrong_words), held = {0};
    sn_consumer consumer = CONSUMER(.reconnect = true, .latest = role % 2 == 0);
    sn_stream second = new_stream();
    unsigned held_seed = 0;
    for (uint64_t last = 0;;) {
        sn_buffer frame;
        sn_frame_info info = {.struct_size = sizeof info};
        sn_status status = sn_consumer_receive(consumer, SN_FOREVER, &frame, &info);
        if (status == SN_PEER_GONE) {
            scoreboard->roles[role].ends++;
            last = 0;
            continue;
        }
        OK(status);
        scoreboard->wrong_steps += last && (info.sequence != last + 1 + info.missed || (role % 2 && info.missed));
        last = info.sequence;
        /* Each frame is checked at once, and again on another stream just before it goes back. */
        unsigned seed = *(const unsigned *)info.user;
        check_pattern(frame, seed, wrong, stream);
        if (held.id) {
            dawdle(second);
            check_pattern(held, held_seed, wrong, second);
        }
        OK(sn_release(held));
        held = frame;
        held_seed = seed;
        count_frame(role);
    }
}

/* The test's side. */

static struct run {
    const struct play *play;
    uint64_t kills, stops;
    struct peer players[MAX_ROLES], spares[SPARES]; /* Spares start CUDA ahead of need. */
    size_t next_spare;
    int64_t slowest;
} run;

static void cast(size_t role) {
    struct peer *spare = &run.spares[run.next_spare++ % SPARES];
    run.players[role] = *spare;
    *spare = peer_start_with(run.play->peer, NULL);
    hear(run.players[role].socket);
    scoreboard->roles[role].process = run.players[role].pid;
    tell(run.players[role].socket, role);
    tell(run.players[role].socket, next_random(&random_state));
}

static void await_count(const _Atomic uint64_t *count, uint64_t target) {
    for (int64_t began = now(); *count < target; usleep(200))
        if (now() - began > HANG)
            fail_test(__FILE__, __LINE__, "a hang, after %" PRIu64 " kills", run.kills);
}

static void await_flow(uint64_t frames) {
    for (size_t role = 0; role < run.play->roles; role++)
        await_count(&scoreboard->roles[role].frames, scoreboard->roles[role].frames + frames);
}

static void pause_up_to(unsigned microseconds) {
    usleep(random_below(microseconds));
}

static void begin_kill(size_t role) {
    scoreboard->deaths++;
    scoreboard->roles[role].process = 0;
    CHECK(kill(run.players[role].pid, SIGKILL) == 0);
}

static void end_kill(size_t role) {
    peer_kill(run.players[role]);
    scoreboard->deaths++;
    run.kills++;
}

/* Recovery is every consumer having been told, or the producer having done a lap. */
static void kill_and_time(size_t role) {
    uint64_t ends[MAX_ROLES] = {0};
    for (size_t i = 0; i < run.play->roles; i++)
        ends[i] = scoreboard->roles[i].ends;
    int64_t began = now();
    begin_kill(role);
    for (size_t i = 1; role == 0 && i < run.play->roles; i++)
        await_count(&scoreboard->roles[i].ends, ends[i] + 1);
    if (role > 0)
        await_count(&scoreboard->roles[0].frames, scoreboard->roles[0].frames + run.play->lap);
    run.slowest = later(run.slowest, now() - began);
    end_kill(role);
    if (role == 0 && run.play->after_producer)
        run.play->after_producer();
}

static void torment(size_t role, uint64_t kills) {
    unsigned choice = random_below(8);
    pause_up_to(2000);
    if (choice > 0 && run.play->before_kill)
        run.play->before_kill(role);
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
        begin_kill(role);
        end_kill(role);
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
    return (struct usage){count_entries(path) - scoreboard->roles[role].spare_blocks,
                          scoreboard->roles[role].free_memory, scoreboard->roles[role].objects};
}

static void torment_all_but(size_t spared, uint64_t kills) {
    struct usage before = measure(spared), after;
    while (run.kills < kills) {
        size_t role = random_below((unsigned)run.play->roles);
        torment(role == spared ? (spared ? 0 : run.play->roles - 1) : role, kills);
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

static int begin_run(const struct play *play) {
    run = (struct run){play};
    random_state = number_from("TORTURE_SEED", 1);
    int fd = FD_OPEN(memfd_create("board", MFD_CLOEXEC));
    CHECK(ftruncate(fd, SCOREBOARD_SIZE) == 0);
    set_number("BOARD_PROCESS", getpid());
    set_number("BOARD_FD", fd);
    open_scoreboard();
    for (size_t i = 0; i < SPARES; i++)
        run.spares[i] = peer_start_with(run.play->peer, NULL);
    for (size_t role = 0; role < run.play->roles; role++)
        cast(role);
    return fd;
}

static unsigned count_wrong(void) {
    return *(volatile unsigned *)&scoreboard->wrong_words + scoreboard->wrong_steps;
}

/* The producer goes last. At its death, a sabotaged consumer would unmap the ring under its own kernels. */
static void end_run(void) {
    scoreboard->deaths++;
    for (size_t role = 0; role < run.play->roles; role++)
        scoreboard->roles[role].process = 0;
    for (size_t i = run.play->roles + SPARES; i-- > 0;)
        peer_kill(i < run.play->roles ? run.players[i] : run.spares[i - run.play->roles]);
}

void run_torture(const struct play *play) {
    uint64_t kills = number_from("TORTURE_KILLS", on_gpu ? 10 : play->kills);
    CLOSED int fd = begin_run(play);
    torment_all_but(0, kills / 2);
    torment_all_but(play->spared_consumer, kills);
    end_run();
    printf("%" PRIu64 " kills, %" PRIu64 " stops, %" PRIu64 " frames, %u wrong, no hang, slowest recovery %" PRId64
           " ms\n",
           run.kills, run.stops, scoreboard->roles[0].frames, count_wrong(), run.slowest / MILLISECOND);
    if (play->before_verdict)
        play->before_verdict();
    EQUAL(count_wrong(), 0);
    if (getenv("TORTURE_KILLS")) /* Only a machine that is doing nothing else can be held to this. */
        CHECK(run.slowest < SECOND);
}

void run_sabotaged(const struct play *play, const char *side) {
    setenv("TORTURE_EARLY", side, 1);
    CLOSED int fd = begin_run(play);
    EVENTUALLY(strcmp(side, "worker") == 0 ? scoreboard->wrong_steps > 0 : count_wrong() > 0);
    end_run();
}

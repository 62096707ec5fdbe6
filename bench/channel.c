/* Frames between processes: one kernel fills each, and one checks it. */
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "bench.h"

enum { ROUNDS = 5, MAX_SLOTS = 32, PATIENCE_MS = 60000 };

/* One process's part in a ring. The producer is side 0. */
struct side {
    int me, peer;
    char name[32];
    size_t size, slots;
    unsigned frames;
    sn_kernel kernel;
    sn_buffer wrong;
    /* The bare ring: memory that both have mapped, and for each side a word that its stream writes. */
    void *function, *native, *wrong_address;
    char *ring;
    struct word {
        _Alignas(128) _Atomic uint64_t done;
    } * words, *words_on_device;
    uint64_t sequence;
};

static struct side new_side(int me, int peer) {
    struct side side = {me, peer, .kernel = load_kernel(device, me ? "verify" : "fill")};
    side.function = raw_kernel(side.kernel);
    snprintf(side.name, sizeof side.name, "bench-%d", me ? getppid() : getpid());
    check(sn_stream_native(stream, &side.native));
    check(sn_buffer_create(device, SN_MEMORY_DEVICE, sizeof(unsigned), &side.wrong));
    check(sn_buffer_fill(side.wrong, 0, stream));
    check(sn_buffer_address(side.wrong, stream, &side.wrong_address));
    return side;
}

static void expect_no_wrong_words(const struct side *side) {
    unsigned wrong;
    check(sn_buffer_download(&wrong, side->wrong, sizeof wrong, stream));
    if (wrong > 0)
        raw_failed("checking the frames", (int)wrong);
}

static void meet(const struct side *side) {
    check(sn_stream_synchronize(stream, SN_FOREVER));
    tell(side->peer, 0);
    hear(side->peer);
}

static sn_launch_config shape_for(size_t size) {
    size_t blocks = size / 16 / 256;
    return (sn_launch_config){sizeof(sn_launch_config), .grid = {blocks < 1056 ? (unsigned)blocks : 1056},
                              .block = {256}};
}

static void pass_bare(struct side *side) {
    unsigned blocks = shape_for(side->size).grid[0];
    size_t count = side->size / 16;
    for (uint64_t first = side->sequence; side->sequence < first + side->frames;) {
        uint64_t sequence = ++side->sequence;
        while (side->words[!side->me].done + (side->me ? 0 : side->slots) < sequence)
            if (!on_gpu) /* The software device needs the core. */
                sched_yield();
        char *slot = side->ring + sequence % side->slots * side->size;
        void *arguments[] = {&slot, &count, &(unsigned){(unsigned)sequence}, &side->wrong_address};
        RAW(cuLaunchKernel, side->function, blocks, 1, 1, 256, 1, 1, 0, side->native, arguments, NULL);
        RAW(cuStreamWriteValue64, side->native, &side->words_on_device[side->me], sequence, 0);
    }
}

static void produce(const struct side *side, sn_producer producer) {
    sn_launch_config shape = shape_for(side->size);
    for (unsigned i = 0; i < side->frames; i++) {
        sn_buffer frame;
        check(sn_producer_loan(producer, PATIENCE_MS, &frame));
        check(sn_launch(side->kernel, &shape, stream, SN_ARGS(frame, side->size / 16, i)));
        check(sn_producer_publish(producer, frame, NULL));
    }
}

static void consume(const struct side *side, sn_consumer consumer) {
    sn_launch_config shape = shape_for(side->size);
    for (unsigned i = 0; i < side->frames; i++) {
        SN_SCOPED sn_buffer frame = {0};
        check(sn_consumer_receive(consumer, PATIENCE_MS, &frame, NULL));
        check(sn_launch(side->kernel, &shape, stream, SN_ARGS(frame, side->size / 16, i, side->wrong)));
    }
}

static sn_producer new_producer(const struct side *side) {
    sn_producer producer;
    sn_producer_options options = {.struct_size = sizeof options, .slots = (uint32_t)side->slots};
    check(sn_producer_create(device, side->name, side->size, &options, &producer));
    return producer;
}

/* Setting the bare ring up is not timed, so that borrows a parcel. */
static void share_bare_ring(struct side *side, size_t size) {
    SN_SCOPED sn_parcel parcel = {0};
    sn_buffer ring;
    char path[64];
    int fd;
    if (side->me == 0) {
        check(sn_buffer_create(device, SN_MEMORY_SHARED, size, &ring));
        check(sn_parcel_create(&parcel));
        check(sn_parcel_put_buffer(parcel, "ring", ring, NULL));
        check(sn_parcel_send(parcel, side->peer, PATIENCE_MS));
        fd = memfd_create("words", MFD_CLOEXEC);
        tell(side->peer, (size_t)(ftruncate(fd, 4096) == 0 ? fd : -1));
    } else {
        check(sn_parcel_receive(side->peer, PATIENCE_MS, &parcel));
        check(sn_parcel_get_buffer(parcel, "ring", NULL, &ring));
        snprintf(path, sizeof path, "/proc/%d/fd/%zu", getppid(), hear(side->peer));
        FILE *file = fopen(path, "r+");
        fd = file ? fileno(file) : -1;
    }
    check(sn_buffer_address(ring, stream, (void **)&side->ring));
    side->words = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    RAW(cuMemHostRegister, side->words, 4096, 2);
    RAW(cuMemHostGetDevicePointer, (void **)&side->words_on_device, side->words, 0);
}

static void compare_rings(struct side *side) {
    SN_SCOPED sn_producer producer = side->me ? (sn_producer){0} : new_producer(side);
    SN_SCOPED sn_consumer consumer = {0};
    meet(side);
    if (side->me)
        check(sn_consumer_open(side->name, NULL, PATIENCE_MS, &consumer));
    double times[2][ROUNDS];
    for (int turn = 0; turn < 2 * ROUNDS; turn++) {
        meet(side);
        double start = now_us();
        if (turn % 2 == 0)
            pass_bare(side);
        else if (side->me)
            consume(side, consumer);
        else
            produce(side, producer);
        meet(side);
        times[turn % 2][turn / 2] = (now_us() - start) / side->frames;
    }
    double bare = median(times[0], ROUNDS), ours = median(times[1], ROUNDS);
    if (side->me == 0)
        printf("%7zu KiB %5zu %9.1f %9.1f %7.3f\n", side->size / KiB, side->slots, bare, ours, ours / bare);
}

static void play_ring(int me, int peer) {
    struct side side = new_side(me, peer);
    size_t sizes[] = {4 * KiB, on_gpu ? 32 * MiB : MiB}, slots[] = {1, 8, MAX_SLOTS};
    side.frames = 640;
    share_bare_ring(&side, MAX_SLOTS * sizes[1]);
    for (int i = 0; i < 6; i++) {
        side.size = sizes[i / 3];
        side.slots = slots[i % 3];
        compare_rings(&side);
    }
    expect_no_wrong_words(&side);
}

void bench_ring(void) {
    printf(
        "\nframes between two processes, in us per frame (goal 1.15)\n      frame slots bare ring    sennet   ratio\n");
    play_ring(0, spawn("--ring"));
    await_children();
}

void play_ring_consumer(void) {
    play_ring(1, PARENT);
}

static struct side fan_out_side(int me) {
    struct side side = new_side(me, PARENT);
    side.size = 4 * KiB;
    side.slots = MAX_SLOTS;
    side.frames = 3200;
    return side;
}

/* Times the producer's calls alone, on a ring that its consumers have emptied. */
static double own_cost(const struct side *side, sn_producer producer) {
    sn_channel_stats stats = {.struct_size = sizeof stats};
    for (uint64_t busy = 1; busy > 0; usleep(200)) {
        check(sn_producer_stats(producer, &stats));
        for (size_t i = busy = 0; i < stats.consumer_count; i++)
            busy += stats.consumers[i].lag + stats.consumers[i].held;
    }
    struct side burst = *side;
    burst.frames = MAX_SLOTS;
    /* Where the consumers outnumber the cores, the wall clock would count their turns too. */
    double start = time_us(CLOCK_THREAD_CPUTIME_ID);
    produce(&burst, producer);
    return (time_us(CLOCK_THREAD_CPUTIME_ID) - start) / MAX_SLOTS;
}

enum { BURSTS = 21 };

void bench_fan_out(void) {
    printf("\none producer, 4 KiB frames, 32 slots, in us per frame\nconsumers  whole ring  producer's own\n");
    struct side side = fan_out_side(0);
    const int *counts = on_gpu ? (const int[]){1, 4, 0} : (const int[]){1, 8, 64, 0};
    for (; *counts; counts++) {
        SN_SCOPED sn_producer producer = new_producer(&side);
        for (int i = 0; i < *counts; i++)
            close(spawn("--fan-out"));
        check(sn_producer_await_consumers(producer, *counts, PATIENCE_MS));
        double start = now_us(), own[BURSTS];
        produce(&side, producer);
        double whole = (now_us() - start) / side.frames;
        for (int i = 0; i < BURSTS; i++)
            own[i] = own_cost(&side, producer);
        await_children();
        printf("%9d %11.1f %15.1f\n", *counts, whole, median(own, BURSTS));
    }
}

void play_fan_out_consumer(void) {
    struct side side = fan_out_side(1);
    SN_SCOPED sn_consumer consumer = {0};
    check(sn_consumer_open(side.name, NULL, PATIENCE_MS, &consumer));
    consume(&side, consumer);
    side.frames = MAX_SLOTS;
    for (int i = 0; i < BURSTS; i++)
        consume(&side, consumer);
    expect_no_wrong_words(&side);
}

enum { IDLERS = 8, IDLE_MS = 4000 };

static double cost_of_idling(const int idlers[IDLERS]) {
    for (int i = 0; i < IDLERS; i++)
        hear(idlers[i]);
    usleep(500000);
    for (int i = 0; i < IDLERS; i++)
        tell(idlers[i], 0);
    double used = -time_us(CLOCK_PROCESS_CPUTIME_ID);
    for (int i = 0; i < IDLERS; i++)
        used += (double)hear(idlers[i]);
    return (used + time_us(CLOCK_PROCESS_CPUTIME_ID)) / IDLE_MS / 10;
}

/* The driver has threads of its own that wake, so the same processes are first measured with no channel. */
void bench_idle(void) {
    struct side side = fan_out_side(0);
    int idlers[IDLERS];
    for (int i = 0; i < IDLERS; i++)
        idlers[i] = spawn("--idle");
    double bare = cost_of_idling(idlers);
    SN_SCOPED sn_producer producer = new_producer(&side);
    double ours = cost_of_idling(idlers);
    for (int i = 0; i < IDLERS; i++)
        tell(idlers[i], 0);
    await_children();
    printf("\nan idle producer and %d waiting consumers: %.2f%% of a core in all (goal 1%%); with no channel, %.2f%%\n",
           IDLERS, ours, bare);
}

void play_idle_consumer(void) {
    struct side side = fan_out_side(1);
    SN_SCOPED sn_consumer consumer = {0};
    for (int joined = 0; joined < 2; joined++) {
        if (joined)
            check(sn_consumer_open(side.name, NULL, PATIENCE_MS, &consumer));
        tell(PARENT, 0);
        hear(PARENT);
        double start = time_us(CLOCK_PROCESS_CPUTIME_ID);
        if (!joined)
            poll(NULL, 0, IDLE_MS);
        else if (sn_consumer_receive(consumer, IDLE_MS, &(sn_buffer){0}, NULL) != SN_TIMEOUT)
            raw_failed("waiting", -1);
        tell(PARENT, (size_t)(time_us(CLOCK_PROCESS_CPUTIME_ID) - start));
    }
    hear(PARENT); /* Leaving would be counted too. */
}

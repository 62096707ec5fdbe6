/* Frames between processes: one kernel fills each, and one checks it. */
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "bench.h"

enum { ROUNDS = 5, MAX_SLOTS = 32 };

/* One process's part in a ring. The producer is side 0. */
struct side {
    int me, peer;
    char name[32];
    size_t size, slots;
    unsigned first, frames; /* A frame is filled with its number. */
    sn_kernel kernel;
    sn_buffer wrong;
    /* The bare ring is the peer: slots that both processes have mapped, and a done value that each side's stream
     * writes. */
    void *function, *native, *wrong_address;
    char *ring;
    struct word {
        _Alignas(128) _Atomic uint64_t done;
    } * words, *words_on_device;
    uint64_t sequence;
};

static struct side new_side(int me, int peer) {
    struct side side = {me, peer, .kernel = load_kernel(device, me ? "verify" : "fill")};
    check(sn_kernel_native(side.kernel, &side.function));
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
    expect(wrong == 0, "checking the frames");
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
            if (!on_gpu) /* The software device's threads need the CPU. */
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
        check(sn_launch(side->kernel, &shape, stream, SN_ARGS(frame, side->size / 16, side->first + i)));
        check(sn_producer_publish(producer, frame, NULL));
    }
}

static void consume(const struct side *side, sn_consumer consumer) {
    sn_launch_config shape = shape_for(side->size);
    for (unsigned i = 0; i < side->frames; i++) {
        SN_SCOPED sn_buffer frame = {0};
        check(sn_consumer_receive(consumer, PATIENCE_MS, &frame, NULL));
        check(sn_launch(side->kernel, &shape, stream, SN_ARGS(frame, side->size / 16, side->first + i, side->wrong)));
    }
}

static sn_producer new_producer(const struct side *side) {
    sn_producer producer;
    sn_producer_options options = {.struct_size = sizeof options, .slots = (uint32_t)side->slots};
    check(sn_producer_create(device, side->name, side->size, &options, &producer));
    return producer;
}

/* Setting up the bare ring is not timed, so it may use a parcel to share its memory. */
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

/* Both processes go through the same rounds, and the producer reports them. */
static struct side ring;
static sn_producer ring_producer;
static sn_consumer ring_consumer;

static double time_ring(bool bare) {
    meet(&ring);
    double start = now_us();
    bare ? pass_bare(&ring) : ring.me ? consume(&ring, ring_consumer) : produce(&ring, ring_producer);
    meet(&ring);
    return (now_us() - start) / ring.frames;
}

static double channel_round(void) {
    return time_ring(false);
}

static double bare_round(void) {
    return time_ring(true);
}

static double queue_round(void) {
    return ring.me ? 0 : python_round("queue");
}

static struct row compare_ring(size_t size, size_t slots, const char *peer, round_function *theirs) {
    char name[64];
    snprintf(name, sizeof name, "channel_%zu%c_%zu_slots", size / (size < MiB ? KiB : MiB), size < MiB ? 'k' : 'm',
             slots);
    ring.size = size;
    ring.slots = slots;
    if (!ring.me)
        ring_producer = new_producer(&ring);
    meet(&ring);
    if (ring.me)
        check(sn_consumer_open(ring.name, NULL, PATIENCE_MS, &ring_consumer));
    struct row row = compare(name, channel_round, peer, theirs, ROUNDS);
    ring.me ? sn_release(ring_consumer) : sn_release(ring_producer);
    return ring.me ? (struct row){0} : row;
}

static void play_ring(int me, int peer) {
    size_t sizes[] = {4 * KiB, on_gpu ? 32 * MiB : MiB}, slots[] = {1, 8, MAX_SLOTS};
    ring = new_side(me, peer);
    ring.frames = 640;
    share_bare_ring(&ring, MAX_SLOTS * sizes[1]);
    struct row worst = {0};
    for (int i = 0; i < 6; i++) {
        struct row row = compare_ring(sizes[i / 3], slots[i % 3], "a bare-driver ring", bare_round);
        report(row, 0);
        worst = ratio_of(&row) > ratio_of(&worst) ? row : worst;
    }
    report_as("channel_floor", worst, 1.08);
    report_as("channel_queue", compare_ring(4 * KiB, MAX_SLOTS, "torch.multiprocessing.Queue", queue_round), 0.07);
    expect_no_wrong_words(&ring);
}

void bench_rings(void) {
    play_ring(0, spawn("--ring"));
    await_children();
}

void play_ring_consumer(void) {
    play_ring(1, PARENT);
}

static const char *python_jobs[2];

static double our_python_round(void) {
    return python_round(python_jobs[0]);
}

static double their_python_round(void) {
    return python_round(python_jobs[1]);
}

static struct row compare_python(const char *name, const char *ours, const char *peer, const char *theirs,
                                 size_t rounds) {
    python_jobs[0] = ours;
    python_jobs[1] = theirs;
    return compare(name, our_python_round, peer, their_python_round, rounds);
}

void bench_queue_workers(void) {
    const char *peer = "torch.multiprocessing.Queue, four workers";
    report(compare_python("queue_workers", "workers_of_sennet", peer, "workers_of_torch", 5), 0.25);
}

void bench_python(void) {
    report(compare_python("channel_python", "channel", "an expert's PyTorch ring", "ring", 21), 0.65);
    report(compare_python("python_by_torch", "torch_channel", "an expert's PyTorch ring", "ring", 21), 0);
    report(compare_python("python_both_tuned", "tuned_channel", "that ring, tuned further", "tuned_ring", 21), 0);
    report(compare_python("python_tuned_to_queue", "tuned_channel", "torch.multiprocessing.Queue", "queue", 5), 0);
    report(compare_python("python_to_queue", "channel", "torch.multiprocessing.Queue", "queue", 5), 0);
    report(compare_python("python_to_cuda_core", "channel", "cuda.core and a queue", "cuda_core", 3), 0);
}

static void report_alone(const char *name, double value) {
    report_as(name, (struct row){.ours = {value, value, value}}, 0);
}

enum { CAMERA_FRAMES = 400, CAMERA_PERIOD_US = 16667 };

static struct side camera_side(int me) {
    struct side side = new_side(me, PARENT);
    side.size = on_gpu ? (size_t)1920 * 1080 * 4 : 4 * KiB;
    side.slots = 8;
    side.frames = 1;
    return side;
}

/* Times a frame from its publication, just after the launch, until a consumer that was asleep has all of it. */
void bench_latency(void) {
    struct side side = camera_side(0);
    SN_SCOPED sn_producer producer = new_producer(&side);
    int consumer = spawn("--camera");
    check(sn_producer_await_consumers(producer, 1, PATIENCE_MS));
    for (side.first = 1; side.first <= CAMERA_FRAMES; side.first++) {
        usleep(CAMERA_PERIOD_US);
        produce(&side, producer);
    }
    report_alone("latency_median", (double)hear(consumer));
    report_alone("latency_99th", (double)hear(consumer));
    await_children();
}

void play_camera_consumer(void) {
    struct side side = camera_side(1);
    sn_launch_config shape = shape_for(side.size);
    SN_SCOPED sn_consumer consumer = {0};
    double latencies[CAMERA_FRAMES];
    check(sn_consumer_open(side.name, NULL, PATIENCE_MS, &consumer));
    for (int i = 0; i < CAMERA_FRAMES; i++) {
        SN_SCOPED sn_buffer frame = {0};
        sn_frame_info info = {.struct_size = sizeof info};
        check(sn_consumer_receive(consumer, PATIENCE_MS, &frame, &info));
        latencies[i] = now_us() - (double)info.time_ns / 1e3;
        check(sn_launch(side.kernel, &shape, stream,
                        SN_ARGS(frame, side.size / 16, (unsigned)info.sequence, side.wrong)));
    }
    expect_no_wrong_words(&side);
    tell(PARENT, (size_t)spread_of(latencies, CAMERA_FRAMES).median);
    tell(PARENT, (size_t)latencies[CAMERA_FRAMES * 99 / 100]);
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
    /* Where consumers outnumber cores, the wall clock would also count the time that they run. */
    double start = time_us(CLOCK_THREAD_CPUTIME_ID);
    produce(&burst, producer);
    return (time_us(CLOCK_THREAD_CPUTIME_ID) - start) / MAX_SLOTS;
}

enum { BURSTS = 21 };

void bench_fan_out(void) {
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
        char name[32];
        snprintf(name, sizeof name, "fan_out_%d_whole_ring", *counts);
        report_alone(name, whole);
        snprintf(name, sizeof name, "fan_out_%d_producer", *counts);
        report_as(name, (struct row){.ours = spread_of(own, BURSTS)}, 0);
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
    return (used + time_us(CLOCK_PROCESS_CPUTIME_ID)) / IDLE_MS * 1000;
}

/* The driver's own threads use some CPU, so the same processes are first measured with no channel. */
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
    report_as("idle_cpu_each_second", (struct row){"", "no channel", {ours, ours, ours}, {bare, bare, bare}}, 0);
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
        else
            expect(sn_consumer_receive(consumer, IDLE_MS, &(sn_buffer){0}, NULL) == SN_TIMEOUT, "waiting");
        tell(PARENT, (size_t)(time_us(CLOCK_PROCESS_CPUTIME_ID) - start));
    }
    hear(PARENT); /* Stays until the measurement ends, since exiting uses CPU too. */
}

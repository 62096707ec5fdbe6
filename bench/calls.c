/* What the everyday calls cost the host: alone, on several threads, and among a million buffers. */
#include <pthread.h>

#include "bench.h"

/* A batch is much shorter than the driver's queue, so that it measures the host's time and not the GPU's. */
enum { BATCH = 200, ROUNDS = 501, THREADS = 4 };
#define SCRATCH (4 * MiB)

static sn_kernel tally;
static sn_pool pool;
static const sn_launch_config one_thread = {sizeof one_thread, .grid = {1}, .block = {1}};

/* What one thread works with. Each batch of launches adds up its own numbers in `total`. */
static struct desk {
    sn_stream stream;
    sn_event event;
    sn_buffer total, scratch;
    void *raw_stream, *raw_event, *raw_total, *raw_scratch;
    void (*batch)(struct desk *);
    double time;
} desks[THREADS];

static void set_up(void) {
    if (tally.id)
        return;
    tally = load_kernel(device, "tally");
    check(sn_pool_create(device, NULL, &pool));
    for (struct desk *d = desks; d < desks + THREADS; d++) {
        check(sn_stream_create(device, NULL, &d->stream));
        check(sn_event_create(device, &(sn_event_options){sizeof(sn_event_options), SN_EVENT_NO_TIMING}, &d->event));
        check(sn_buffer_create(device, SN_MEMORY_DEVICE, sizeof(unsigned), &d->total));
        check(sn_buffer_create(device, SN_MEMORY_DEVICE, sizeof(unsigned), &d->scratch));
        check(sn_stream_native(d->stream, &d->raw_stream));
        check(sn_event_native(d->event, &d->raw_event));
        check(sn_buffer_address(d->total, d->stream, &d->raw_total));
        check(sn_buffer_address(d->scratch, d->stream, &d->raw_scratch));
    }
}

static void launch(struct desk *d) {
    for (unsigned i = 0; i < BATCH; i++)
        check(sn_launch(tally, &one_thread, d->stream, SN_ARGS(d->total, d->scratch, i)));
}

static void launch_by_cudart(struct desk *d) {
    cudart->launch(d->raw_stream, d->raw_total, d->raw_scratch, BATCH);
}

static void allocate(struct desk *d) {
    for (unsigned i = 0; i < BATCH; i++) {
        SN_SCOPED sn_buffer scratch = {0};
        check(sn_pool_allocate(pool, SCRATCH, d->stream, &scratch));
        check(sn_launch(tally, &one_thread, d->stream, SN_ARGS(d->total, scratch, i)));
    }
}

static void allocate_by_cudart(struct desk *d) {
    cudart->allocate(d->raw_stream, d->raw_total, SCRATCH, BATCH);
}

static void create(struct desk *d) {
    for (unsigned i = 0; i < BATCH; i++) {
        SN_SCOPED sn_buffer scratch = {0};
        check(sn_buffer_create(device, SN_MEMORY_DEVICE, KiB, &scratch));
        check(sn_launch(tally, &one_thread, d->stream, SN_ARGS(d->total, scratch, i)));
    }
}

static double time_batch(struct desk *d, void (*batch)(struct desk *)) {
    unsigned total;
    check(sn_buffer_fill(d->total, 0, d->stream));
    double start = now_us();
    batch(d);
    double time = (now_us() - start) / BATCH;
    check(sn_buffer_download(&total, d->total, sizeof total, d->stream));
    expect(total == BATCH * (BATCH - 1) / 2, "adding up the launches");
    return time;
}

static pthread_barrier_t start_line;

static void *work_at(void *desk) {
    struct desk *d = desk;
    check(sn_device_make_current(device));
    for (int warm = 0; warm < 2; warm++) {
        pthread_barrier_wait(&start_line);
        d->time = time_batch(d, d->batch);
    }
    return NULL;
}

static double time_threads(void (*batch)(struct desk *)) {
    pthread_t threads[THREADS];
    double time = 0;
    pthread_barrier_init(&start_line, NULL, THREADS);
    for (size_t i = 0; i < THREADS; i++) {
        desks[i].batch = batch;
        expect(pthread_create(&threads[i], NULL, work_at, &desks[i]) == 0, "starting a thread");
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        time += desks[i].time / THREADS;
    }
    pthread_barrier_destroy(&start_line);
    return time;
}

static void (*ours)(struct desk *), (*theirs)(struct desk *);
static size_t thread_count;

static double our_round(void) {
    return thread_count > 1 ? time_threads(ours) : time_batch(desks, ours);
}

static double their_round(void) {
    return !cudart ? 0 : thread_count > 1 ? time_threads(theirs) : time_batch(desks, theirs);
}

static double record(void) {
    double start = now_us();
    for (unsigned i = 0; i < BATCH; i++)
        check(sn_event_record(desks->event, desks->stream));
    double time = (now_us() - start) / BATCH;
    check(sn_event_synchronize(desks->event, SN_FOREVER));
    return time;
}

static double record_by_cudart(void) {
    if (!cudart)
        return 0;
    double start = now_us();
    cudart->record(desks->raw_stream, desks->raw_event, BATCH);
    double time = (now_us() - start) / BATCH;
    check(sn_event_synchronize(desks->event, SN_FOREVER));
    return time;
}

void bench_calls(void) {
    set_up();
    thread_count = 1, ours = launch, theirs = launch_by_cudart;
    report(compare("launch", our_round, "cudaLaunchKernel", their_round, ROUNDS), 1.02);
    thread_count = THREADS;
    report(compare("launch_4_threads", our_round, "cudaLaunchKernel", their_round, ROUNDS / 5), 0);
    report(compare("event_record", record, "cudaEventRecord", record_by_cudart, ROUNDS), 1.15);
    thread_count = 1, ours = allocate, theirs = allocate_by_cudart;
    report(compare("allocate", our_round, "cudaMallocAsync", their_round, ROUNDS), 1.00);
    thread_count = THREADS;
    report(compare("allocate_4_threads", our_round, "cudaMallocAsync", their_round, ROUNDS / 5), 0);
}

/* Making a million buffers takes seconds, so the two cases cannot take turns. The case with few buffers is timed before
 * and after the case with many. */
void bench_scale(void) {
    enum { FEW = 1000, MANY = 1000000, SAMPLES = 100 };
    static sn_buffer live[MANY];
    static const struct {
        const char *name;
        void (*batch)(struct desk *);
    } jobs[] = {{"launch_among_1m", launch}, {"allocate_among_1m", allocate}, {"create_among_1m", create}};
    double times[COUNT_OF(jobs)][2][2 * SAMPLES];
    size_t count = 0;
    set_up();
    for (size_t phase = 0; phase < 4; phase++) {
        bool many = phase == 1 || phase == 2;
        /* The software device maps each allocation and Linux limits mappings, so there most buffers are slices. */
        for (; count < (many ? MANY : FEW); count++)
            check(on_gpu || count == 0 ? sn_buffer_create(device, SN_MEMORY_DEVICE, 256, &live[count])
                                       : sn_buffer_slice(live[0], 0, 1, &live[count]));
        while (count > (many ? MANY : FEW))
            sn_buffer_release(live[--count]);
        for (size_t i = 0; i < SAMPLES * COUNT_OF(jobs); i++)
            times[i / SAMPLES][many][phase / 2 * SAMPLES + i % SAMPLES] = time_batch(desks, jobs[i / SAMPLES].batch);
    }
    while (count > 0)
        sn_buffer_release(live[--count]);
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        report_as(jobs[i].name,
                  (struct row){"", "itself among 1,000", spread_of(times[i][1], COUNT_OF(times[i][1])),
                               spread_of(times[i][0], COUNT_OF(times[i][0]))},
                  0);
}

/* A work queue with four workers, one of them ten times slower. The peer is the sum of their rates, each measured
 * alone.
 *
 * A worker's slow part is a wait, either on its thread or queued on its stream. Slow kernels would measure something
 * else, since processes take turns on a GPU. */
#include <poll.h>

#include "bench.h"

enum { WORKERS = 4, SLOTS = 16, FAST_MS = 5, SLOW_MS = 10 * FAST_MS };
#define FRAME_SIZE (4 * KiB)
static const sn_launch_config shape = {sizeof shape, .grid = {1}, .block = {256}};

static void name_queue(char name[static 32], pid_t producer) {
    snprintf(name, 32, "bench-queue-%d", producer);
}

/* The wait ends early once the producer has written that the round is over. */
static void take_time(void *milliseconds) {
    poll(&(struct pollfd){PARENT, POLLIN, 0}, 1, *(int *)milliseconds);
}

void play_queue_worker(void) {
    char name[32];
    name_queue(name, getppid());
    sn_kernel verify = load_kernel(device, "verify");
    sn_buffer wrong, frame;
    check(sn_buffer_create(device, SN_MEMORY_DEVICE, sizeof(unsigned), &wrong));
    check(sn_buffer_fill(wrong, 0, stream));
    for (int milliseconds; (milliseconds = (int)hear(PARENT));) {
        bool is_queued = hear(PARENT);
        SN_SCOPED sn_consumer worker = {0};
        sn_consumer_options options = {.struct_size = sizeof options, .worker = true};
        check(sn_consumer_open(name, &options, PATIENCE_MS, &worker));
        sn_frame_info info = {.struct_size = sizeof info};
        sn_status status;
        while ((status = sn_consumer_receive(worker, PATIENCE_MS, &frame, &info)) == SN_OK) {
            is_queued ? check(sn_stream_call(stream, take_time, &milliseconds)) : take_time(&milliseconds);
            check(sn_launch(verify, &shape, stream, SN_ARGS(frame, FRAME_SIZE / 16, (unsigned)info.sequence, wrong)));
            check(sn_release(frame));
        }
        check(status == SN_CLOSED ? SN_OK : status);
        unsigned count;
        check(sn_buffer_download(&count, wrong, sizeof count, stream));
        hear(PARENT);
        tell(PARENT, count);
    }
}

static int workers[WORKERS]; /* The last is the slow one. */
static sn_kernel fill;
static bool is_queued;

/* Gives the frames per microsecond that some of the workers take from a full ring. */
static double rate_of(size_t first, size_t count, unsigned warm_up, unsigned frames) {
    char name[32];
    name_queue(name, getpid());
    sn_producer producer;
    sn_producer_options options = {.struct_size = sizeof options, .slots = SLOTS, .queue = true};
    check(sn_producer_create(device, name, FRAME_SIZE, &options, &producer));
    for (size_t i = first; i < first + count; i++) {
        tell(workers[i], i == WORKERS - 1 ? SLOW_MS : FAST_MS);
        tell(workers[i], is_queued);
    }
    check(sn_producer_await_consumers(producer, (int)count, PATIENCE_MS));
    double start = 0;
    for (unsigned sequence = 1; sequence <= SLOTS + warm_up + frames; sequence++) {
        sn_buffer frame;
        check(sn_producer_loan(producer, PATIENCE_MS, &frame));
        check(sn_launch(fill, &shape, stream, SN_ARGS(frame, FRAME_SIZE / 16, sequence)));
        check(sn_producer_publish(producer, frame, NULL));
        start = sequence == SLOTS + warm_up ? now_us() : start;
    }
    double rate = frames / (now_us() - start);
    for (size_t i = first; i < first + count; i++)
        tell(workers[i], 0);
    check(sn_producer_drain(producer, PATIENCE_MS));
    check(sn_release(producer));
    for (size_t i = first; i < first + count; i++)
        expect(hear(workers[i]) == 0, "checking the frames");
    return rate;
}

/* The long warm-up gives the slow worker time to gather all the frames that it can. */
static double together_round(void) {
    return 1 / rate_of(0, WORKERS, 4 * SLOTS, 200);
}

static double alone_round(void) {
    return 1 / ((WORKERS - 1) * rate_of(0, 1, 2, 30) + rate_of(WORKERS - 1, 1, 1, 2));
}

void bench_queue_balance(void) {
    fill = load_kernel(device, "fill");
    for (size_t i = 0; i < WORKERS; i++)
        workers[i] = spawn("--queue-worker");
    for (int round = 0; round < 2; round++) {
        is_queued = round == 0;
        report(compare(is_queued ? "queue_balance" : "queue_balance_on_host", together_round, "the sum of their rates",
                       alone_round, 3),
               1 / 0.9);
    }
    for (size_t i = 0; i < WORKERS; i++) {
        tell(workers[i], 0);
        close(workers[i]);
    }
    await_children();
    check(sn_release(fill));
}

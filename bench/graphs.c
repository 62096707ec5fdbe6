/* What nvcc's users do most: launching a kernel that is linked in, and passing frames through many small kernels. */
#include "bench.h"

/* A batch is much shorter than the driver's queue, so that it measures the host's time and not the GPU's. */
enum { BATCH = 200, ROUNDS = 501, KERNELS = 20, SLOTS = 8, WORDS = 32, FRAME_SIZE = WORDS * sizeof(unsigned) };

static sn_buffer total, scratch;
static void *raw_stream, *raw_total, *raw_scratch;

static double time_launches(bool is_ours) {
    unsigned sum;
    check(sn_buffer_fill(total, 0, stream));
    double start = now_us();
    if (is_ours)
        check(cudart->launch_linked(device, stream, total, scratch, BATCH));
    else
        cudart->launch_by_chevrons(raw_stream, raw_total, raw_scratch, BATCH);
    double time = (now_us() - start) / BATCH;
    check(sn_buffer_download(&sum, total, sizeof sum, stream));
    expect(sum == BATCH * (BATCH - 1) / 2, "adding up the launches");
    return time;
}

static double launch_linked(void) {
    return time_launches(true);
}

static double launch_by_chevrons(void) {
    return time_launches(false);
}

/* The pipeline reads from one channel and writes to another. This process is at both ends of each. */
static struct channel {
    sn_producer producer;
    sn_consumer consumer;
    sn_buffer stand_in;
} in, out;
static sn_executable pipeline;

static void open_channel(struct channel *channel, const char *role) {
    char name[64];
    snprintf(name, sizeof name, "bench-%s-%d", role, getpid());
    check(
        sn_producer_create(device, name, FRAME_SIZE,
                           &(sn_producer_options){sizeof(sn_producer_options), .slots = 2 * SLOTS + 1, .loans = SLOTS},
                           &channel->producer));
    check(sn_consumer_open(name, NULL, PATIENCE_MS, &channel->consumer));
    check(sn_buffer_create_stand_in(device, FRAME_SIZE, &channel->stand_in));
}

static void close_channel(const struct channel *channel) {
    sn_consumer_release(channel->consumer);
    sn_producer_release(channel->producer);
    sn_buffer_release(channel->stand_in);
}

/* Each kernel adds 1. The first reads the frame, the last writes the loan, and the rest work on the scratch buffer. */
static void capture_pipeline(void) {
    SN_SCOPED sn_kernel increment = load_kernel(device, "increment");
    SN_SCOPED sn_graph graph = {0};
    sn_launch_config config = {sizeof config, .grid = {1}, .block = {WORDS}};
    check(sn_capture_begin(stream));
    for (unsigned i = 0; i < KERNELS; i++)
        check(sn_launch(increment, &config, stream,
                        SN_ARGS(i == KERNELS - 1 ? out.stand_in : scratch, i == 0 ? in.stand_in : scratch)));
    check(sn_capture_end(stream, &graph));
    check(sn_graph_instantiate(graph, &pipeline));
}

/* Times only the queueing of the kernels, since both sides would make the same calls on the channels. */
static double time_frames(bool is_ours) {
    static unsigned first_value;
    sn_buffer frames[SLOTS], loans[SLOTS];
    void *raw_frames[SLOTS], *raw_loans[SLOTS];
    first_value += 1000;
    for (unsigned i = 0; i < SLOTS; i++) {
        sn_buffer source;
        check(sn_producer_loan(in.producer, PATIENCE_MS, &source));
        check(sn_buffer_fill32(source, first_value + 100 * i, stream));
        check(sn_producer_publish(in.producer, source, NULL));
        check(sn_consumer_receive(in.consumer, PATIENCE_MS, &frames[i], NULL));
        check(sn_producer_loan(out.producer, PATIENCE_MS, &loans[i]));
        if (!is_ours) {
            check(sn_buffer_address(frames[i], stream, &raw_frames[i]));
            check(sn_buffer_address(loans[i], stream, &raw_loans[i]));
        }
    }
    double start = now_us();
    for (unsigned i = 0; i < SLOTS; i++)
        if (is_ours)
            check(sn_executable_launch_bound(
                pipeline, (sn_binding[]){{in.stand_in, frames[i]}, {out.stand_in, loans[i]}}, 2, stream));
        else
            cudart->pipeline(raw_stream, raw_frames[i], raw_scratch, raw_loans[i], KERNELS);
    double time = (now_us() - start) / SLOTS;
    for (unsigned i = 0; i < SLOTS; i++) {
        SN_SCOPED sn_buffer result = {0};
        unsigned words[WORDS];
        sn_buffer_release(frames[i]);
        check(sn_producer_publish(out.producer, loans[i], NULL));
        check(sn_consumer_receive(out.consumer, PATIENCE_MS, &result, NULL));
        check(sn_buffer_download(words, result, sizeof words, stream));
        for (size_t word = 0; word < WORDS; word++)
            expect(words[word] == first_value + 100 * i + KERNELS, "passing a frame through the kernels");
    }
    return time;
}

static double replay_frames(void) {
    return time_frames(true);
}

static double launch_frames_by_cudart(void) {
    return cudart ? time_frames(false) : 0;
}

void bench_linked(void) {
    check(sn_buffer_create(device, SN_MEMORY_DEVICE, sizeof(unsigned), &total));
    check(sn_buffer_create(device, SN_MEMORY_DEVICE, FRAME_SIZE, &scratch));
    check(sn_stream_native(stream, &raw_stream));
    check(sn_buffer_address(total, stream, &raw_total));
    check(sn_buffer_address(scratch, stream, &raw_scratch));
    if (cudart)
        report(compare("launch_linked", launch_linked, "triple chevrons", launch_by_chevrons, ROUNDS), 1.02);
    open_channel(&in, "in");
    open_channel(&out, "out");
    capture_pipeline();
    report(compare("graph_frames", replay_frames, "20 cudaLaunchKernel", launch_frames_by_cudart, ROUNDS / 5), 0.12);
    sn_executable_release(pipeline);
    close_channel(&in);
    close_channel(&out);
    sn_buffer_release(total);
    sn_buffer_release(scratch);
}

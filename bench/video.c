/* 1080p NV12 between two GStreamer pipelines: sennetsink and sennetsrc against each mode of cudaipcsink and cudaipcsrc.
 */
#include <signal.h>

#include "bench.h"
#include "video.h"

#define PROGRAM BUILT "/bench/video_pipeline"
#define SENT BUILT "/bench/video-sent"
#define RECEIVED BUILT "/bench/video-received"
#define SOCKET BUILT "/bench/cudaipc.socket"
#define ADDRESS "address=" SOCKET

enum { RATE_FRAMES = 6000, PACED_FRAMES = VIDEO_WARM_UP + 120, STRETCHES = 10 };

static const struct transport {
    const char *name, *sink, *source;
} transports[] = {
    {"sennet", "sennetsink channel=bench-video", "sennetsrc channel=bench-video"},
    {"cudaipc, copying", "cudaipcsink sync=false " ADDRESS, "cudaipcsrc io-mode=copy " ADDRESS},
    {"cudaipc, importing", "cudaipcsink sync=false " ADDRESS, "cudaipcsrc io-mode=import " ADDRESS},
    {"cudaipc, mmap", "cudaipcsink sync=false ipc-mode=mmap " ADDRESS, "cudaipcsrc io-mode=import " ADDRESS}};

static struct video_times sent, received;

static int start(const char *role, const char *element, size_t frames, int fps, const char *file, pid_t *child) {
    char numbers[2][24];
    snprintf(numbers[0], sizeof numbers[0], "%zu", frames);
    snprintf(numbers[1], sizeof numbers[1], "%d", fps);
    char program[] = PROGRAM;
    return spawn_command((char *[]){program, (char *)role, (char *)element, numbers[0], numbers[1], (char *)file, NULL},
                         child);
}

static bool has_element(const char *name) {
    pid_t child;
    int status = 1;
    close(start("find", name, 0, 0, "", &child));
    return waitpid(child, &status, 0) > 0 && status == 0;
}

static bool has_spoken(int socket) {
    return read(socket, &(char){0}, 1) == 1;
}

static bool read_times(const char *path, struct video_times *times) {
    FILE *file = fopen(path, "rb");
    bool is_read = file && fread(times, sizeof *times, 1, file) == 1;
    return file && fclose(file) == 0 && remove(path) == 0 && is_read;
}

/* Fills `sent` and `received`. Returns false if a pipeline has failed, which then has said why. */
static bool run(const struct transport *transport, size_t frames, int fps) {
    pid_t children[2];
    remove(SOCKET);
    int sender = start("send", transport->sink, frames, fps, SENT, &children[0]);
    bool is_well = has_spoken(sender);
    int receiver = start("receive", transport->source, frames, 0, RECEIVED, &children[1]);
    is_well = is_well && has_spoken(receiver) && write(sender, "", 1) == 1 && has_spoken(sender) &&
              write(receiver, "", 1) == 1 && has_spoken(sender) && has_spoken(receiver);
    for (size_t i = COUNT_OF(children); i-- > 0;) {
        kill(children[i], SIGKILL);
        waitpid(children[i], NULL, 0);
    }
    close(sender);
    close(receiver);
    return is_well && read_times(SENT, &sent) && read_times(RECEIVED, &received);
}

/* Collects a value for each frame that has arrived, after the warm-up: its time of arrival, or its latency. */
static size_t collect(size_t frames, bool as_latency, double *values) {
    size_t count = 0;
    for (size_t number = VIDEO_WARM_UP + 1; number <= frames; number++)
        if (received.of_frame[number] > 0)
            values[count++] = received.of_frame[number] - (as_latency ? sent.of_frame[number] : 0);
    return count;
}

static struct spread measure(const struct transport *transport, bool as_latency) {
    static double values[VIDEO_MAX_FRAMES];
    size_t frames = as_latency ? PACED_FRAMES : RATE_FRAMES;
    size_t count = run(transport, frames, as_latency ? 60 : 0) ? collect(frames, as_latency, values) : 0;
    printf("  %s delivered %zu of %zu frames%s\n", transport->name, count, frames - VIDEO_WARM_UP,
           as_latency ? " at 60 a second" : "");
    expect(transport != transports || count == frames - VIDEO_WARM_UP, "losing no frame");
    if (count <= STRETCHES)
        return (struct spread){0};
    if (as_latency)
        return spread_of(values, count);
    double stretches[STRETCHES];
    size_t length = (count - 1) / STRETCHES;
    spread_of(values, count);
    for (size_t i = 0; i < STRETCHES; i++)
        stretches[i] = (values[(i + 1) * length] - values[i * length]) / (double)length;
    return spread_of(stretches, STRETCHES);
}

static void compare_transports(const char *name, bool as_latency, bool has_peer) {
    struct row best = {.ours = measure(transports, as_latency)};
    for (size_t i = 1; has_peer && i < COUNT_OF(transports); i++) {
        struct row row = {"", transports[i].name, best.ours, measure(&transports[i], as_latency)};
        snprintf(row.name, sizeof row.name, "%s_%zu", name, i);
        report(row, 0);
        if (row.theirs.median > 0 && (!best.peer || row.theirs.median < best.theirs.median))
            best = row;
    }
    report_as(name, best, 0.5);
}

void bench_gstreamer(void) {
    if (!on_gpu || access(PROGRAM, X_OK) != 0) {
        printf("GStreamer is left out, since it needs a GPU and gstreamer-cuda.\n");
        return;
    }
    void (*handler)(int) = signal(SIGPIPE, SIG_IGN);
    setenv("GST_PLUGIN_PATH_1_0", BUILT "/gstreamer-1.0", 1);
    bool has_peer = has_element("cudaipcsink");
    compare_transports("gstreamer_rate", false, has_peer);
    compare_transports("gstreamer_latency", true, has_peer);
    signal(SIGPIPE, handler);
}

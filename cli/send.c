/* sennet send */
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "command.h"
#include "report.h"
#include "transfer.h"

/* One is read into while the other is copied from. */
enum { STAGES = 2 };

/* The main thread and the one that takes signals may each end the channel. The lock is held to start or end it. */
static pthread_mutex_t channel_lock = PTHREAD_MUTEX_INITIALIZER;
static sn_producer producer;
static sigset_t stop_signals;

/* A null `reason` ends it in good order. */
static void end_channel(const char *reason) {
    if (producer.id && reason && sn_producer_fail(producer, reason) != SN_OK)
        note("%s", sn_last_error());
    sn_release(producer);
}

/* A handler could not call the library. The lock is kept, so that the main thread never reports its dead handle. */
static void *await_signal(void *unused) {
    int number;
    sigwait(&stop_signals, &number);
    char reason[64];
    snprintf(reason, sizeof reason, "it was stopped by signal %d (%s)", number, strsignal(number));
    pthread_mutex_lock(&channel_lock);
    end_channel(reason);
    pthread_sigmask(SIG_UNBLOCK, &stop_signals, NULL);
    raise(number); /* A shell stops its script only if we die of the signal. */
    return NULL;
}

/* This comes before the driver starts its threads, so that they inherit the mask. */
static bool take_signals(void) {
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    sigemptyset(&stop_signals);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        struct sigaction inherited;
        if (sigaction(numbers[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN) /* as under nohup */
            sigaddset(&stop_signals, numbers[i]);
    }
    pthread_sigmask(SIG_BLOCK, &stop_signals, NULL);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, await_signal, NULL);
    if (error)
        return fail("cannot start a thread: %s", strerror(error));
    pthread_detach(thread);
    return true;
}

static size_t frame_size_of(const sn_part *part) {
    if (part->rank == 0)
        refuse_usage("send needs --shape; see `sennet send --help`");
    size_t size = sn_element_size(part->element);
    for (size_t i = 0; i < part->rank; i++)
        if (__builtin_mul_overflow(size, part->shape[i], &size) || size > PTRDIFF_MAX)
            refuse_usage("--shape is too large: a frame's size in bytes overflows");
    return size;
}

static bool start_channel(const struct request *request, sn_device device, size_t size) {
    sn_producer_options options = {.struct_size = sizeof options, .slots = request->slots};
    pthread_mutex_lock(&channel_lock);
    sn_status status = sn_producer_create(device, request->names[0], size, &options, &producer);
    pthread_mutex_unlock(&channel_lock);
    return ok(status);
}

static bool publish(const struct request *request, const struct stage *stage) {
    sn_frame_info info = {.struct_size = sizeof info, .part_count = 1, .parts = &request->part};
    SN_SCOPED sn_buffer frame = {0};
    return ok(sn_producer_loan(producer, request->timeout_ms, &frame)) &&
           ok(sn_buffer_copy(frame, stage->buffer, stage->stream)) && ok(sn_producer_publish(producer, frame, &info));
}

static bool consumers_have_left(const struct request *request) {
    return request->consumers > 0 && sn_producer_await_consumers(producer, 1, 0) == SN_TIMEOUT;
}

static bool pump(const struct request *request, const struct stage stages[STAGES]) {
    for (uint64_t sent = 0;; sent++) {
        const struct stage *stage = &stages[sent % STAGES];
        size_t got;
        if (!ok(sn_stream_synchronize(stage->stream, SN_FOREVER)) || !read_input(stage->bytes, stage->size, &got))
            return false;
        if (got == 0)
            return true;
        if (got < stage->size)
            return fail("the input ended in frame %" PRIu64 ", after %zu of its %zu bytes; check --shape and --dtype",
                        sent + 1, got, stage->size);
        if (consumers_have_left(request))
            return true;
        if (!publish(request, stage))
            return false;
    }
}

static bool run(const struct request *request) {
    size_t size = frame_size_of(&request->part);
    sn_device device;
    struct stage stages[STAGES] = {0};
    bool succeeded = take_signals() && note_driver() && ok(sn_device_get(request->device, &device)) &&
                     start_channel(request, device, size);
    for (size_t i = 0; i < STAGES; i++)
        succeeded = succeeded && stage_reserve(&stages[i], device, size);
    succeeded = succeeded && ok(sn_producer_await_consumers(producer, request->consumers, request->timeout_ms)) &&
                pump(request, stages);

    pthread_mutex_lock(&channel_lock);
    end_channel(succeeded ? NULL : failure());
    producer = (sn_producer){0};
    pthread_mutex_unlock(&channel_lock);
    for (size_t i = 0; i < STAGES; i++)
        stage_release(&stages[i]);
    return succeeded;
}

const struct command send_command = {
    .name = "send",
    .synopsis = "NAME --shape N,N,... [OPTIONS]",
    .summary = "Publish raw frames from standard input on a channel",
    .details = "It waits for a consumer first, and stops when the input ends or every consumer has left.\n"
               "With --consumers 0 it starts at once, and goes on whoever comes and goes.",
    .names = ONE_NAME,
    .options = OPTION_SHAPE | OPTION_DTYPE | OPTION_CONSUMERS | OPTION_SLOTS | OPTION_DEVICE | OPTION_TIMEOUT,
    .run = run,
};

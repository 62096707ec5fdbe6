/* sennet send */
#include <pthread.h>

#include "command.h"
#include "progress.h"
#include "report.h"
#include "signals.h"
#include "source.h"
#include "stage.h"

/* The input is read into one stage while the GPU copies from the other. */
enum { STAGES = 2 };

/* The main thread and the thread that takes signals may each end the channel. The lock is held to start or end it. */
static pthread_mutex_t channel_lock = PTHREAD_MUTEX_INITIALIZER;
static sn_producer producer;

/* A null `reason` ends the channel in good order, and any other as failed. */
static void end_channel(const char *reason) {
    if (producer.id && reason && sn_producer_fail(producer, reason) != SN_OK)
        note("%s", sn_last_error());
    sn_release(producer);
}

/* This keeps the lock until the process ends, so that the main thread cannot report the released handle as an error. */
static void end_channel_on_signal(const char *reason) {
    pthread_mutex_lock(&channel_lock);
    end_channel(reason);
}

static bool start_channel(const struct request *request, sn_device device, size_t size) {
    sn_producer_options options = {.struct_size = sizeof options, .slots = request->slots};
    pthread_mutex_lock(&channel_lock);
    sn_status status = sn_producer_create(device, request->names[0], size, &options, &producer);
    pthread_mutex_unlock(&channel_lock);
    return ok(status);
}

static bool publish(const struct request *request, const struct stage *stage, const sn_part *part) {
    sn_frame_info info = {.struct_size = sizeof info, .part_count = 1, .parts = part};
    SN_SCOPED sn_buffer frame = {0};
    return ok(sn_producer_loan(producer, request->timeout_ms, &frame)) &&
           ok(sn_buffer_copy(frame, stage->buffer, stage->stream)) && ok(sn_producer_publish(producer, frame, &info));
}

static bool consumers_have_left(const struct request *request) {
    return request->consumers > 0 && sn_producer_await_consumers(producer, 1, 0) == SN_TIMEOUT;
}

static bool send_frames(const struct request *request, struct source *source, const struct stage stages[STAGES]) {
    progress_start("sent", input_remaining(&source->input), 0);
    for (uint64_t sent = 0;; sent++) {
        const struct stage *stage = &stages[sent % STAGES];
        bool has_ended;
        if (!ok(sn_stream_synchronize(stage->stream, SN_FOREVER)) || !source_read(source, stage->bytes, &has_ended))
            return false;
        if (has_ended || consumers_have_left(request))
            return true;
        if (!publish(request, stage, &source->part))
            return false;
        progress_add_frame();
    }
}

static bool run(const struct request *request) {
    struct source source;
    sn_device device;
    struct stage stages[STAGES] = {0};
    bool succeeded = source_open(&source, request) && clean_up_on_stop(end_channel_on_signal) && note_driver() &&
                     ok(sn_device_get(request->device, &device)) && start_channel(request, device, source.frame_size);
    for (size_t i = 0; i < STAGES; i++)
        succeeded = succeeded && stage_reserve(&stages[i], device, source.frame_size);
    succeeded = succeeded && ok(sn_producer_await_consumers(producer, request->consumers, request->timeout_ms)) &&
                send_frames(request, &source, stages);

    pthread_mutex_lock(&channel_lock);
    end_channel(succeeded ? NULL : failure());
    producer = (sn_producer){0};
    pthread_mutex_unlock(&channel_lock);
    progress_end();
    for (size_t i = 0; i < STAGES; i++)
        stage_release(&stages[i]);
    source_release(&source);
    return succeeded;
}

const struct command send_command = {
    .name = "send",
    .synopsis = "NAME [FILE] [OPTIONS]",
    .summary = "Publish frames from a file or standard input on a channel",
    .details = "The input is raw frames, which need --shape, or a .npy array, which has its own shape and type.\n"
               "An array is one frame, unless --shape gives its last dimensions: then it is a stack of frames.\n"
               "The command waits for a consumer, and stops when the input ends or every consumer has left.\n"
               "With --consumers 0 it starts at once, and goes on with or without consumers.",
    .arguments = NAME_AND_FILE,
    .options =
        OPTION_SHAPE | OPTION_DTYPE | OPTION_RAW | OPTION_CONSUMERS | OPTION_SLOTS | OPTION_DEVICE | OPTION_TIMEOUT,
    .run = run,
};

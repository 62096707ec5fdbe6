/* sennet send */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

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

/* Only the main thread may touch the line of progress. */
static void note_dropped_frames(bool is_main_thread) {
    uint64_t sequence;
    for (size_t count; sn_producer_take_dropped(producer, &sequence, 1, &count) == SN_OK && count > 0;) {
        if (is_main_thread)
            progress_break_line();
        note("frame %" PRIu64 " was dropped: no worker finished it in any of its deliveries", sequence);
    }
}

/* A null `reason` ends the channel in good order, and any other as failed. */
static void end_channel(const char *reason) {
    if (producer.id && reason && sn_producer_fail(producer, reason) != SN_OK)
        note("%s", sn_last_error());
    sn_release(producer);
}

/* This keeps the lock until the process ends, so that the main thread cannot report the released handle as an error. */
static void end_channel_on_signal(const char *reason) {
    pthread_mutex_lock(&channel_lock);
    note_dropped_frames(false);
    end_channel(reason);
}

static bool read_description(const char *path, sn_description *description) {
    static char bytes[SN_MAX_DESCRIPTION_SIZE + 1];
    struct input input;
    size_t size;
    if (!input_open(&input, path))
        return false;
    bool succeeded = input_read(&input, bytes, sizeof bytes, &size);
    if (input.fd != STDIN_FILENO)
        close(input.fd);
    description->bytes = bytes;
    description->size = (uint32_t)size;
    return succeeded && (size <= SN_MAX_DESCRIPTION_SIZE ||
                         fail("%s is too large for --description, which takes up to %d bytes (64 KiB)", input.name,
                              SN_MAX_DESCRIPTION_SIZE));
}

/* An input that is still silent may turn out to be a .npy array of another type than the default. */
static void describe_frames(const struct source *source, sn_description *description) {
    snprintf(description->media_type, sizeof description->media_type, "%s", source->request->media_type);
    if (source->format == FORMAT_UNKNOWN && !(source->request->given & OPTION_DTYPE))
        return;
    description->element = source->part.element;
    description->rank = source->part.rank;
    for (size_t i = 0; i < description->rank; i++)
        description->shape[i] = source->part.shape[i];
}

static bool start_channel(const struct source *source, sn_device device, sn_description *description) {
    const struct request *request = source->request;
    describe_frames(source, description);
    sn_producer_options options = {.struct_size = sizeof options,
                                   .slots = request->slots,
                                   .queue = (request->given & OPTION_QUEUE) != 0,
                                   .max_deliveries = request->max_deliveries,
                                   .description = description};
    pthread_mutex_lock(&channel_lock);
    sn_status status = sn_producer_create(device, request->names[0], source->frame_size, &options, &producer);
    pthread_mutex_unlock(&channel_lock);
    return ok(status);
}

static bool await_consumers(const struct request *request) {
    enum { SILENT_MS = 1000 };
    if (request->timeout_ms == SN_FOREVER && progress_is_watched() &&
        sn_producer_await_consumers(producer, request->consumers, SILENT_MS) == SN_TIMEOUT)
        note("waiting for consumers of %s (--consumers 0 does not wait)", WORD(request->names[0]));
    return ok(sn_producer_await_consumers(producer, request->consumers, request->timeout_ms));
}

static bool publish(const struct request *request, const struct stage *stage, const sn_part *part) {
    sn_frame_info info = {.struct_size = sizeof info, .part_count = 1, .parts = part};
    SN_SCOPED sn_buffer frame = {0};
    return ok(sn_producer_loan(producer, request->timeout_ms, &frame)) &&
           ok(sn_buffer_copy(frame, stage->buffer, stage->stream)) && ok(sn_producer_publish(producer, frame, &info));
}

static bool consumers_have_left(const struct request *request) {
    return !(request->given & OPTION_QUEUE) && request->consumers > 0 &&
           sn_producer_await_consumers(producer, 1, 0) == SN_TIMEOUT;
}

/* If the input has failed, its whole frames are still worth finishing, and its failure stays the one to report. */
static bool drain(const struct request *request, bool has_input_failed) {
    if (!(request->given & OPTION_QUEUE))
        return !has_input_failed;
    sn_status status = sn_producer_drain(producer, request->timeout_ms);
    if (has_input_failed && status != SN_OK)
        note("%s", sn_last_error());
    return !has_input_failed && ok(status);
}

static bool send_frames(const struct request *request, struct source *source, const struct stage stages[STAGES]) {
    progress_start("sent", input_remaining(&source->input), 0);
    for (uint64_t sent = 0;; sent++) {
        const struct stage *stage = &stages[sent % STAGES];
        bool has_ended;
        if (!ok(sn_stream_synchronize(stage->stream, SN_FOREVER)))
            return false;
        bool has_failed = !source_read(source, stage->bytes, &has_ended);
        if (has_failed || has_ended || consumers_have_left(request))
            return drain(request, has_failed);
        /* A worker takes the oldest frame that is whole, so a copy must not overtake the one on the other stream. */
        if ((request->given & OPTION_QUEUE) &&
            !ok(sn_stream_synchronize(stages[(sent + 1) % STAGES].stream, SN_FOREVER)))
            return false;
        if (!publish(request, stage, &source->part))
            return false;
        progress_add_frame();
        if (request->given & OPTION_QUEUE)
            note_dropped_frames(true);
    }
}

static bool run(const struct request *request) {
    if ((request->given & OPTION_MAX_DELIVERIES) && !(request->given & OPTION_QUEUE))
        refuse_usage("--max-deliveries is for a work queue; add --queue");
    if (request->description_path && is_standard(request->description_path) && is_standard(request->path))
        refuse_usage("the frames and --description cannot both come from standard input; name a file for one");
    sn_description description = {.struct_size = sizeof description};
    if (request->description_path && !read_description(request->description_path, &description))
        return false;
    struct source source;
    sn_device device;
    struct stage stages[STAGES] = {0};
    bool succeeded = source_open(&source, request) && clean_up_on_stop(end_channel_on_signal) && note_driver() &&
                     ok(sn_device_get(request->device, &device)) && start_channel(&source, device, &description);
    for (size_t i = 0; i < STAGES; i++)
        succeeded = succeeded && stage_reserve(&stages[i], device, source.frame_size);
    succeeded = succeeded && await_consumers(request) && send_frames(request, &source, stages);

    sn_channel_stats stats = {.struct_size = sizeof stats};
    succeeded = succeeded && ok(sn_producer_stats(producer, &stats));
    pthread_mutex_lock(&channel_lock);
    note_dropped_frames(true);
    end_channel(succeeded ? NULL : failure());
    producer = (sn_producer){0};
    pthread_mutex_unlock(&channel_lock);
    progress_end();
    for (size_t i = 0; i < STAGES; i++)
        stage_release(&stages[i]);
    source_release(&source);
    return succeeded &&
           (stats.dropped == 0 || fail("%" PRIu64 " of %" PRIu64 " frames were dropped; see why their workers "
                                       "failed, or raise --max-deliveries",
                                       stats.dropped, stats.published));
}

const struct command send_command = {
    .name = "send",
    .synopsis = "NAME [FILE] [OPTIONS]",
    .summary = "Publish frames from a file or standard input on a channel",
    .details = "The input is raw frames, which need --shape, or a .npy array, which has its own shape and type.\n"
               "An array is one frame, unless --shape gives its last dimensions: then it is a stack of frames.\n"
               "The command waits for a consumer, and stops when the input ends or every consumer has left.\n"
               "With --consumers 0 it starts at once, and goes on with or without consumers.\n"
               "With --queue it starts at once, waits until workers have finished every frame, and fails if any\n"
               "frame was dropped.",
    .arguments = NAME_AND_FILE,
    .options = OPTION_SHAPE | OPTION_DTYPE | OPTION_RAW | OPTION_CONSUMERS | OPTION_SLOTS | OPTION_QUEUE |
               OPTION_MAX_DELIVERIES | OPTION_DESCRIPTION | OPTION_MEDIA_TYPE | OPTION_DEVICE | OPTION_TIMEOUT,
    .run = run,
};

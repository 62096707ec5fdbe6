/* sennet receive */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "dense.h"
#include "files.h"
#include "progress.h"
#include "report.h"
#include "signals.h"
#include "stage.h"

struct receiver {
    const struct request *request;
    struct output output;
    sn_consumer consumer;
    sn_device device;
    struct stage stage;
    void *packed; /* for a part without its padding */
    size_t packed_size;
};

/* The name may be mistyped, or a ROS topic, so that no producer can ever come. With a timeout, the failure would say
 * so. */
static void note_if_vacant(const struct request *request) {
    sn_channel_stats stats = {.struct_size = sizeof stats};
    if (request->timeout_ms == SN_FOREVER && (progress_is_watched() || strchr(request->names[0], '/')) &&
        sn_channel_observe(request->names[0], 0, &stats) == SN_NOT_FOUND)
        note("waiting, since %s", strchr(sn_last_error(), ' ') + 1);
}

static bool join(struct receiver *receiver) {
    const struct request *request = receiver->request;
    sn_consumer_options options = {.struct_size = sizeof options,
                                   .latest = (request->given & OPTION_LATEST) != 0,
                                   .max_held = 1,
                                   .worker = (request->given & OPTION_WORKER) != 0};
    if ((request->given & OPTION_DEVICE) && !ok(sn_device_get(request->device, &options.device)))
        return false;
    note_if_vacant(request);
    return ok(sn_consumer_open(request->names[0], &options, request->timeout_ms, &receiver->consumer)) &&
           ok(sn_consumer_device(receiver->consumer, &receiver->device));
}

static bool write_dense_part(struct receiver *receiver, const sn_part *part) {
    size_t size;
    if (!dense_size(part->element, part->rank, part->shape, &size)) /* Strides of 0 let a part exceed its frame. */
        return fail("part \"%s\" is too large for --dense: its size in bytes overflows", part->name);
    if (size == 0 || is_dense(part))
        return output_write(&receiver->output, (char *)receiver->stage.bytes + part->offset, size);
    if (size > receiver->packed_size) {
        free(receiver->packed);
        receiver->packed = malloc(size);
        receiver->packed_size = receiver->packed ? size : 0;
    }
    if (!receiver->packed)
        return fail_system(ENOMEM, "cannot hold the %zu dense bytes of part \"%s\"", size, part->name);
    copy_to_dense(receiver->packed, receiver->stage.bytes, part);
    return output_write(&receiver->output, receiver->packed, size);
}

/* Writes the frame that is in the stage. */
static bool write_frame(struct receiver *receiver, const sn_frame_info *info) {
    size_t part_count = receiver->request->given & OPTION_DENSE ? info->part_count : 0;
    bool succeeded = part_count > 0 || output_write(&receiver->output, receiver->stage.bytes, info->size);
    for (size_t i = 0; i < part_count; i++)
        succeeded = succeeded && write_dense_part(receiver, &info->parts[i]);
    return succeeded;
}

static bool start_copy(struct receiver *receiver, sn_buffer frame, size_t size) {
    return stage_reserve(&receiver->stage, receiver->device, size) &&
           ok(sn_buffer_copy(receiver->stage.buffer, frame, receiver->stage.stream));
}

static bool await_stream(const struct receiver *receiver) {
    return ok(sn_stream_synchronize(receiver->stage.stream, SN_FOREVER));
}

/* The producer gets the slot back after the copy, however long the write takes. */
static bool release_and_write(struct receiver *receiver, sn_buffer frame, sn_frame_info *info) {
    static sn_part parts[SN_MAX_PARTS]; /* A frame's own are gone once it is released. */
    for (size_t i = 0; i < info->part_count; i++)
        parts[i] = info->parts[i];
    info->parts = parts;
    bool is_copying = start_copy(receiver, frame, info->size);
    sn_release(frame);
    return is_copying && await_stream(receiver) && write_frame(receiver, info);
}

/* Releasing finishes a worker's frame, so that comes last. It takes effect on the stream, and must not be cut off by a
 * signal, or the frame would be written twice. */
static bool write_and_finish(struct receiver *receiver, sn_buffer frame, sn_frame_info *info) {
    struct output *output = &receiver->output;
    bool succeeded = start_copy(receiver, frame, info->size) && await_stream(receiver) && output_begin_frame(output) &&
                     output_end_frame(output, write_frame(receiver, info));
    if (succeeded && !output->reader_has_left)
        return ok(sn_buffer_release(frame)) && await_stream(receiver);
    if (sn_frame_hand_back(frame) != SN_OK)
        note("%s", sn_last_error());
    return succeeded;
}

static bool receive_frames(struct receiver *receiver) {
    const struct request *request = receiver->request;
    progress_start("received", 0, request->given & OPTION_COUNT ? request->count : 0);
    for (uint64_t received = 0; received < request->count && !receiver->output.reader_has_left; received++) {
        sn_buffer frame;
        sn_frame_info info = {.struct_size = sizeof info};
        sn_status status = sn_consumer_receive(receiver->consumer, request->timeout_ms, &frame, &info);
        if (status != SN_OK)
            return status == SN_CLOSED || ok(status);
        defer_stop(); /* A signal lets the frame finish, so that the output ends with a whole one. */
        bool succeeded =
            (request->given & OPTION_WORKER ? write_and_finish : release_and_write)(receiver, frame, &info);
        allow_stop();
        if (!succeeded)
            return false;
        progress_add_frame();
    }
    return true;
}

/* The output is opened before joining, so that a bad path costs the producer no frames. It is emptied only after
 * joining, so that a mistyped name costs the user no file. */
static bool run(const struct request *request) {
    if (request->path && (has_extension(request->path, ".npy") || has_extension(request->path, ".npz")))
        refuse_usage("receive writes raw frames, so numpy.load could not read \"%s\"; give the file another "
                     "extension, and read it with numpy.fromfile",
                     request->path);
    bool is_worker = request->given & OPTION_WORKER;
    if (is_worker && (request->given & OPTION_LATEST))
        refuse_usage("a worker takes the oldest frame and skips none; give --worker or --latest, not both");
    struct receiver receiver = {request};
    if (!output_open(&receiver.output, request->path) || (is_worker && !output_claim(&receiver.output)))
        return false;
    if (isatty(receiver.output.fd))
        refuse_usage("raw frames would garble the terminal; name a file, or redirect standard output");
    bool succeeded = note_driver() && join(&receiver) && output_clear(&receiver.output) && receive_frames(&receiver) &&
                     output_close(&receiver.output);
    progress_end();
    free(receiver.packed);
    stage_release(&receiver.stage);
    sn_release(receiver.consumer);
    return succeeded;
}

const struct command receive_command = {
    .name = "receive",
    .synopsis = "NAME [FILE] [OPTIONS]",
    .summary = "Write a channel's raw frames to a file or standard output",
    .details =
        "The command waits for the producer, and stops when the channel ends or the output is closed.\n"
        "It uses the producer's GPU, unless --device names another that has peer access to it.\n"
        "A worker's FILE must be new or empty, and its own. A frame that it cannot write goes to another worker.",
    .arguments = NAME_AND_FILE,
    .options = OPTION_WORKER | OPTION_DENSE | OPTION_LATEST | OPTION_COUNT | OPTION_DEVICE | OPTION_TIMEOUT,
    .run = run,
};

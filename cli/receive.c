/* sennet receive */
#include <unistd.h>

#include "command.h"
#include "report.h"
#include "transfer.h"

static bool join(const struct request *request, sn_consumer *consumer) {
    sn_consumer_options options = {
        .struct_size = sizeof options, .latest = (request->given & OPTION_LATEST) != 0, .max_held = 1};
    if ((request->given & OPTION_DEVICE) && !ok(sn_device_get(request->device, &options.device)))
        return false;
    return ok(sn_consumer_open(request->names[0], &options, request->timeout_ms, consumer));
}

static bool pump(const struct request *request, sn_consumer consumer, sn_device device, struct stage *stage) {
    bool reader_has_left = false;
    for (uint64_t received = 0; received < request->count && !reader_has_left; received++) {
        SN_SCOPED sn_buffer frame = {0};
        sn_frame_info info = {.struct_size = sizeof info};
        sn_status status = sn_consumer_receive(consumer, request->timeout_ms, &frame, &info);
        if (status == SN_CLOSED)
            break;
        if (!ok(status) || !stage_reserve(stage, device, info.size) ||
            !ok(sn_buffer_copy(stage->buffer, frame, stage->stream)))
            return false;
        sn_release(frame); /* The slot goes back after the copy, however long the write takes. */
        if (!ok(sn_stream_synchronize(stage->stream, SN_FOREVER)) ||
            !write_output(stage->bytes, info.size, &reader_has_left))
            return false;
    }
    return true;
}

static bool run(const struct request *request) {
    if (isatty(STDOUT_FILENO))
        refuse_usage("raw frames would garble the terminal; redirect standard output to a file or a pipe");
    SN_SCOPED sn_consumer consumer = {0};
    sn_device device;
    struct stage stage = {0};
    bool succeeded = note_driver() && join(request, &consumer) && ok(sn_consumer_device(consumer, &device)) &&
                     pump(request, consumer, device, &stage);
    stage_release(&stage);
    return succeeded;
}

const struct command receive_command = {
    .name = "receive",
    .synopsis = "NAME [OPTIONS]",
    .summary = "Write a channel's raw frames to standard output",
    .details = "It waits for the producer first, and stops when the channel ends or the output is closed.\n"
               "It uses the producer's GPU, unless --device names one with peer access to that.",
    .names = ONE_NAME,
    .options = OPTION_LATEST | OPTION_COUNT | OPTION_DEVICE | OPTION_TIMEOUT,
    .run = run,
};

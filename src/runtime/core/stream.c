#include "runtime/core/stream.h"

#include "base/clock.h"
#include "runtime/core/capture.h"

static void stream_destroy(struct object *object) {
    struct stream *stream = (struct stream *)object;
    ENTER(stream->device);
    capture_abandon(stream);
    if (stream->tracker)
        tracker_close(stream->tracker);
    if (stream->owned && stream->partition) {
        LOCK(&stream->partition->lock);
        driver.cuStreamDestroy(stream->native);
    } else if (stream->owned) {
        driver.cuStreamDestroy(stream->native);
    }
    unref(stream->partition);
    free(stream);
}

/* A release inside a callback is finished later, on the reclaimer. By then a borrowed stream's owner may have destroyed
 * it, so it is marked now. */
static void stream_closing(struct object *object) {
    struct stream *stream = (struct stream *)object;
    if (--stream->handles == 0 && !stream->owned && this_thread.in_callback)
        stream->tracker->out_of_reach = true;
}

sn_status stream_new(struct device *device, struct stream **out) {
    static const struct object_type type = {stream_destroy, .closing = stream_closing};
    NEW_OBJECT(stream, stream, &type);
    stream->device = device;
    *out = TAKE(stream);
    return SN_OK;
}

sn_status stream_open(struct stream *stream, sn_stream *out) {
    stream->handles++;
    return OPEN_HANDLE(stream, stream, out);
}

sn_status refuse_if_capturing(struct stream *stream, const char *what) {
    ENTER_TO_QUEUE(stream->device);
    CUstreamCaptureStatus status;
    CUresult result = driver.cuStreamIsCapturing(stream->native, &status);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || (result == CUDA_SUCCESS && status))
        return fail(SN_IN_USE, "cannot %s while the stream is being captured", what);
    return driver_check(result, "cuStreamIsCapturing");
}

sn_status require_same_device(const char *what, struct device *device, struct stream *stream) {
    if (device == stream->device)
        return SN_OK;
    return fail(SN_INVALID_ARGUMENT, "the %s is on device %d, but the stream is on device %d", what, device->ordinal,
                stream->device->ordinal);
}

sn_status sn_stream_create(sn_device device, const sn_stream_options *options, sn_stream *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    READ_STRUCT(sn_stream_options, chosen, options);
    ENTER(d);
    UNREFFED struct stream *stream = NULL;
    TRY(stream_new(d, &stream));
    TRY(DRIVER(cuStreamCreateWithPriority, &stream->native, chosen.blocking ? 0 : CU_STREAM_NON_BLOCKING,
               chosen.priority));
    stream->owned = true;
    TRY(tracker_open(d, stream->native, !chosen.blocking, &stream->tracker));
    return stream_open(TAKE(stream), out);
}

sn_status sn_stream_borrow(sn_device device, void *cuda_stream, sn_stream *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    if (cuda_stream == CU_STREAM_PER_THREAD)
        return fail(SN_INVALID_ARGUMENT, "the per-thread default stream differs between threads; create a stream");
    ENTER(d);
    UNREFFED struct stream *stream = NULL;
    TRY(stream_new(d, &stream));
    stream->native = cuda_stream ? cuda_stream : CU_STREAM_LEGACY;
    CUcontext context;
    TRY(DRIVER(cuStreamGetCtx, stream->native, &context));
    if (context != d->context)
        return fail(SN_INVALID_ARGUMENT, "the stream is not in the primary context of device %d", d->ordinal);
    TRY(tracker_open(d, stream->native, false, &stream->tracker));
    return stream_open(TAKE(stream), out);
}

sn_status sn_stream_retain(sn_stream stream, sn_stream *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(stream, s, stream);
    return stream_open(ref(s), out);
}

sn_status sn_stream_release(sn_stream stream) {
    return RELEASE(stream, stream);
}

sn_status sn_stream_native(sn_stream stream, void **out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(stream, s, stream);
    LOCK(&s->tracker->lock);
    s->tracker->is_private = false;
    *out = s->native;
    return SN_OK;
}

sn_status sn_stream_device(sn_stream stream, sn_device *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(stream, s, stream);
    *out = s->device->handle;
    return SN_OK;
}

sn_status sn_stream_describe(sn_stream stream, sn_stream_options *options) {
    BEGIN_WITH_STRUCT(sn_stream_options, options);
    RESOLVE(stream, s, stream);
    ENTER(s->device);
    TRY(refuse_if_capturing(s, "describe it"));
    sn_stream_options ours = {0};
    unsigned flags;
    TRY(DRIVER(cuStreamGetPriority, s->native, &ours.priority));
    TRY(DRIVER(cuStreamGetFlags, s->native, &flags));
    ours.blocking = !(flags & CU_STREAM_NON_BLOCKING);
    WRITE_STRUCT(options, ours);
    return SN_OK;
}

sn_status sn_stream_query(sn_stream stream, bool *finished) {
    BEGIN_WITH_OUTPUT(finished);
    RESOLVE(stream, s, stream);
    ENTER(s->device);
    TRY(refuse_if_capturing(s, "query"));
    CUresult result = driver.cuStreamQuery(s->native);
    *finished = result == CUDA_SUCCESS;
    return result == CUDA_ERROR_NOT_READY ? SN_OK : driver_check(result, "cuStreamQuery");
}

sn_status sn_stream_synchronize(sn_stream stream, int timeout_ms) {
    BEGIN();
    RESOLVE(stream, s, stream);
    DEADLINE(deadline, timeout_ms);
    ENTER(s->device);
    TRY(refuse_if_capturing(s, "synchronize"));
    if (deadline == NEVER)
        return DRIVER(cuStreamSynchronize, s->native);
    /* Waiting for a mark leaves out the work that other threads queue meanwhile. */
    CUevent mark = NULL;
    enum progress progress;
    for (int64_t began = now();
         (progress = tracker_poll(s->tracker, &mark)) < FINISHED && pause_polling(began, deadline);) {
    }
    tracker_unmark(s->tracker, &mark);
    if (progress == FAULTED)
        return fail_faulted();
    return progress == FINISHED ? SN_OK : fail(SN_TIMEOUT, "the stream is still busy after %d ms", timeout_ms);
}

void callback_run(void *argument) {
    struct callback *callback = argument;
    this_thread.in_callback = true;
    callback->function(callback->argument);
    this_thread.in_callback = false;
}

static void retire_callback(struct resource *resource, enum outcome outcome) {
    struct callback *callback = (struct callback *)resource;
    if (callback->at_retirement)
        callback->function(callback->argument);
    resource_free(resource);
}

sn_status callback_new(struct device *device, void (*function)(void *), void *argument, struct callback **out) {
    static const struct resource_type type = {RESOURCE_OBJECT, .retire = retire_callback};
    REQUIRE(function);
    NEW_RESOURCE(callback, callback, &type, device);
    callback->function = function;
    callback->argument = argument;
    *out = TAKE(callback);
    return SN_OK;
}

static void end_external_wait(void *device) {
    ((struct device *)device)->external_waits--;
}

sn_status begin_external_wait(struct stream *stream, struct callback **out) {
    struct device *device = stream->device;
    {
        ENTER_TO_QUEUE(device);
        LOCK(&stream->tracker->lock);
        if (!tracker_takes_work(stream->tracker)) /* A captured wait does not run yet. */
            return SN_OK;
    }
    TRY(callback_new(device, end_external_wait, device, out));
    (*out)->at_retirement = true;
    device->external_waits++;
    for (int64_t began = now(); device->is_stalling && !on_reclaimer();)
        pause_polling(began, NEVER);
    return resource_use(&(*out)->resource, stream->tracker);
}

sn_status sn_stream_call(sn_stream stream, void (*function)(void *), void *argument) {
    BEGIN();
    RESOLVE(stream, s, stream);
    ENTER(s->device);
    UNREFFED struct callback *callback = NULL;
    TRY(callback_new(s->device, function, argument, &callback));
    uint64_t capture;
    TRY(capture_of(s, &capture));
    if (!capture)
        TRY(refuse_if_capturing(s, "queue a callback"));
    TRY(STREAM_USE(s, &callback->resource, hold_of_resource(&callback->resource)));
    return DRIVER(cuLaunchHostFunc, s->native, callback_run, callback);
}

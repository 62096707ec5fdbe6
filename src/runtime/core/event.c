#include "runtime/core/event.h"

#include <poll.h>

#include "base/clock.h"
#include "driver/file_signal.h"
#include "runtime/core/capture.h"

static void event_destroy(struct object *object) {
    struct event *event = (struct event *)object;
    ENTER(event->device);
    if (event->owned)
        driver.cuEventDestroy(event->native);
    unref(event->origin);
    free(event);
}

static sn_status event_new(struct device *device, struct event **out) {
    static const struct object_type type = {.destroy = event_destroy};
    NEW_OBJECT(event, event, &type);
    event->device = device;
    event->serial = next_serial();
    event->creator_fd = -1;
    *out = TAKE(event);
    return SN_OK;
}

sn_status sn_event_create(sn_device device, const sn_event_options *options, sn_event *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    READ_STRUCT(sn_event_options, chosen, options);
    if (chosen.flags & ~(unsigned)(SN_EVENT_BLOCKING | SN_EVENT_NO_TIMING | SN_EVENT_INTERPROCESS))
        return fail(SN_INVALID_ARGUMENT, "the flags 0x%x are not all sn_event_flags", chosen.flags);
    ENTER(d);
    UNREFFED struct event *event = NULL;
    TRY(event_new(d, &event));
    /* Our flags have the driver's values. */
    event->flags = chosen.flags | (chosen.flags & SN_EVENT_INTERPROCESS ? SN_EVENT_NO_TIMING : 0);
    GUARD(bool, file_signal_discard) = (event->flags & SN_EVENT_INTERPROCESS) && file_signal_block();
    TRY(DRIVER(cuEventCreate, &event->native, event->flags));
    event->owned = true;
    return OPEN_HANDLE(event, TAKE(event), out);
}

sn_status sn_event_borrow(sn_device device, void *cuda_event, sn_event *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    REQUIRE(cuda_event);
    struct event *event;
    TRY(event_new(d, &event));
    event->native = cuda_event;
    return OPEN_HANDLE(event, event, out);
}

sn_status event_import(struct device *device, CUipcEventHandle handle, struct event **out) {
    ENTER(device);
    UNREFFED struct event *event = NULL;
    TRY(event_new(device, &event));
    WITHOUT_FILE_SIGNAL();
    TRY(DRIVER(cuIpcOpenEventHandle, &event->native, handle));
    event->flags = SN_EVENT_INTERPROCESS | SN_EVENT_NO_TIMING;
    event->owned = event->imported = event->refuses_records = true;
    *out = TAKE(event);
    return SN_OK;
}

sn_status event_export(struct event *event, CUipcEventHandle *out) {
    if (event->imported)
        return fail(SN_UNSUPPORTED, "the event is imported; pass on the parcel or the raw handle that it came in");
    ENTER(event->device);
    WITHOUT_FILE_SIGNAL();
    sn_status status = DRIVER(cuIpcGetEventHandle, out, event->native);
    if (status == SN_INVALID_ARGUMENT)
        return fail(SN_UNSUPPORTED, "this event cannot be exported; create it with SN_EVENT_INTERPROCESS");
    return status;
}

sn_status sn_event_retain(sn_event event, sn_event *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(event, e, event);
    return OPEN_HANDLE(event, ref(e), out);
}

sn_status sn_event_release(sn_event event) {
    return RELEASE(event, event);
}

sn_status sn_event_native(sn_event event, void **out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(event, e, event);
    *out = e->native;
    return SN_OK;
}

sn_status check_recordable(const struct event *event) {
    if (!event->refuses_records)
        return SN_OK;
    return fail(SN_DENIED, "another process created the event; to record it here, get it with allow_record, or with "
                           "sn_ipc_import_recordable_event");
}

sn_status check_awaitable(const struct event *event) {
    if (!event->refuses_stream_waits)
        return SN_OK;
    return fail(SN_DENIED, "a stream that waits for another process's event is stuck for good if that process "
                           "dies; wait on the host, or get the event with allow_stream_wait");
}

/* Counts the other processes that could record the event and have died. */
static unsigned lost_recorders(const struct event *event) {
    if (event->creator_fd < 0)
        return event->lost_importers;
    return fd_has_event(event->creator_fd, POLLRDHUP);
}

static sn_status refuse_if_captured(const struct event *event) {
    return event->capture ? fail(SN_IN_USE, "the event was last recorded in a capture, where it only gives an order")
                          : SN_OK;
}

/* A record that a dead process left unfinished holds up every later record of that event, for good. So an event that
 * has fired proves that the deaths so far did no harm. */
static sn_status query(struct event *event, bool *finished) {
    TRY(refuse_if_captured(event));
    /* The recorders are checked first, so an event that fired just before its recorder died counts as finished. */
    unsigned losses = event->in_parcel ? lost_recorders(event) : 0;
    bool is_in_doubt = losses > event->harmless_losses;
    CUresult result = driver.cuEventQuery(event->native);
    *finished = result == CUDA_SUCCESS;
    if (is_in_doubt && *finished)
        event->harmless_losses = losses;
    if (result != CUDA_ERROR_NOT_READY)
        return driver_check(result, "cuEventQuery");
    return is_in_doubt ? fail(SN_PEER_GONE, "the event's recorder died or faulted before it fired") : SN_OK;
}

RARE static sn_status check_after_loss(struct event *event) {
    ENTER(event->device);
    sn_status status = query(event, &(bool){false});
    if (status == SN_PEER_GONE)
        explain_more(", so it may never fire again; create another event");
    return status;
}

static bool run_check(struct job *job) {
    UNREFFED struct event *event = CONTAINER_OF(job, struct event, check);
    event->check_is_due = false;
    check_after_loss(event);
    return true;
}

/* The event is queried at once. Later, a living importer's unfinished record would look like the dead one's. */
void event_note_lost_importer(struct event *event) {
    event->lost_importers++;
    if (!atomic_exchange(&event->check_is_due, true))
        reclaimer_submit(&((struct event *)ref(event))->check, run_check);
}

sn_status sn_event_record(sn_event event, sn_stream stream) {
    BEGIN();
    RESOLVE(event, e, event);
    RESOLVE(stream, s, stream);
    TRY(require_same_device("event", e->device, s));
    TRY(check_recordable(e));
    ENTER_TO_QUEUE(s->device);
    uint64_t capture;
    TRY(capture_of(s, &capture));
    if (capture && (e->flags & SN_EVENT_INTERPROCESS))
        return fail(SN_IN_USE, "an interprocess event cannot be captured");
    if (e->in_parcel && lost_recorders(e) > e->harmless_losses)
        TRY(check_after_loss(e));
    TRY(DRIVER(cuEventRecord, e->native, s->native));
    atomic_store_explicit(&e->capture, capture, memory_order_relaxed);
    return SN_OK;
}

sn_status sn_stream_wait_event(sn_stream stream, sn_event event) {
    BEGIN();
    RESOLVE(stream, s, stream);
    RESOLVE(event, e, event);
    TRY(check_awaitable(e));
    ENTER_TO_QUEUE(s->device);
    uint64_t capture, recorded_in = e->capture;
    TRY(capture_of(s, &capture));
    if (capture && capture != recorded_in && e->owned)
        return fail(SN_IN_USE, "a capture can wait only for an event that was recorded in it; wait before it begins");
    if (recorded_in && !capture)
        return capture_fork(recorded_in, s, e->native);
    return DRIVER(cuStreamWaitEvent, s->native, e->native, 0);
}

sn_status sn_event_query(sn_event event, bool *finished) {
    BEGIN_WITH_OUTPUT(finished);
    RESOLVE(event, e, event);
    ENTER(e->device);
    return query(e, finished);
}

sn_status sn_event_synchronize(sn_event event, int timeout_ms) {
    BEGIN();
    RESOLVE(event, e, event);
    DEADLINE(deadline, timeout_ms);
    ENTER(e->device);
    if (deadline == NEVER && !e->in_parcel && !e->capture)
        return DRIVER(cuEventSynchronize, e->native);
    int64_t began = now();
    do {
        bool finished;
        TRY(query(e, &finished));
        if (finished)
            return SN_OK;
    } while (pause_polling(began, deadline));
    return fail(SN_TIMEOUT, "the event has not fired after %d ms", timeout_ms);
}

sn_status sn_event_elapsed_ms(sn_event start, sn_event end, float *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(event, first, start);
    RESOLVE(event, last, end);
    TRY(refuse_if_captured(first));
    TRY(refuse_if_captured(last));
    ENTER(first->device);
    sn_status status = DRIVER(cuEventElapsedTime, out, first->native, last->native);
    if (status == SN_INVALID_ARGUMENT)
        explain_more("; both events must have timing, be on one device, and have been recorded");
    return status;
}

/* Events. An event counts how often it has been recorded, and how many of those records a stream has reached. An
 * interprocess event keeps both counts in a shared file. */
#include <sys/mman.h>

#include "soft/soft.h"

enum { EVENT_MAGIC = 0x45764e53 };

struct counts {
    _Atomic uint64_t recorded, reached;
};

struct cu_event {
    CUcontext context;
    unsigned flags;
    int references, fd;
    uint64_t captured; /* the capture that it was last recorded in, or 0; `ticket` then counts captured operations */
    CUstream stream;   /* where this process last recorded it, after `ticket` operations */
    uint64_t ticket;
    int64_t time;
    struct counts *counts, own_counts;
};

static void event_unref(CUevent event) {
    if (--event->references > 0)
        return;
    if (event->counts && event->counts != &event->own_counts)
        munmap(event->counts, sizeof *event->counts);
    fd_close(&event->fd);
    stream_unref(event->stream);
    free(event);
}

static CUresult new_event(CUevent *out, unsigned flags, int fd) {
    SOFT_NEW(cu_event, event);
    *event = (struct cu_event){current_context(), flags, .references = 1, .fd = -1};
    event->counts = flags & CU_EVENT_INTERPROCESS ? map_file(fd, 0, sizeof *event->counts) : &event->own_counts;
    if (!event->counts) {
        event_unref(event);
        return system_refusal();
    }
    soft.live_objects++;
    *out = event;
    return CUDA_SUCCESS;
}

CUresult soft_cuEventCreate(CUevent *out, unsigned flags) {
    SOFT_CALL(NEEDS_CONTEXT);
    ONLY_IF(!(flags & CU_EVENT_INTERPROCESS) || (flags & CU_EVENT_DISABLE_TIMING), INVALID_VALUE);
    CLOSED int fd = -1;
    if (flags & CU_EVENT_INTERPROCESS)
        ONLY_IF_GRANTED((fd = new_file(sizeof(struct counts))) >= 0);
    CHECK(new_event(out, flags, fd));
    (*out)->fd = fd_take(&fd);
    return CUDA_SUCCESS;
}

CUresult soft_cuEventDestroy(CUevent event) {
    SOFT_CALL(GIVES_BACK);
    soft.live_objects--;
    event_unref(event);
    return CUDA_SUCCESS;
}

static void reach(struct operation *operation) {
    CUevent event = operation->target;
    if (!soft.fault && operation->number > event->counts->reached) {
        event->time = now();
        event->counts->reached = operation->number;
    }
    event_unref(event);
}

/* An event with no timing that is private to the process only notes its stream's ticket. As on a GPU, it takes no entry
 * in the queue. */
static bool is_only_a_ticket(CUevent event) {
    return (event->flags & (CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS)) == CU_EVENT_DISABLE_TIMING;
}

CUresult soft_cuEventRecord(CUevent event, CUstream stream) {
    SOFT_CALL(0);
    CHECK(find_stream(&stream));
    ONLY_IF(event->context == stream->context, INVALID_HANDLE);
    event->captured = capture_id(stream);
    if (!event->captured && !is_only_a_ticket(event)) {
        event->references++;
        CHECK(enqueue(stream, &(struct operation){reach, event, .number = ++event->counts->recorded}));
    }
    stream->references++;
    stream_unref(event->stream);
    event->stream = stream;
    event->ticket = event->captured ? stream->captured : stream->queued;
    return CUDA_SUCCESS;
}

static CUresult query(CUevent event) {
    ONLY_IF(!event->captured, CAPTURED_EVENT);
    ONLY_IF(!event->stream || event->stream->done >= event->ticket, NOT_READY);
    return event->counts->reached >= event->counts->recorded ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult soft_cuEventQuery(CUevent event) {
    SOFT_CALL(UNSAFE);
    return query(event);
}

/* Another process cannot wake us, so this polls. */
static void await_count(CUevent event, uint64_t count) {
    for (int64_t began = now(); event->counts->reached < count && !soft.fault;)
        DO_WORK(pause_polling(began, NEVER));
}

CUresult soft_cuEventSynchronize(CUevent event) {
    SOFT_CALL(UNSAFE);
    ONLY_IF(!event->captured, CAPTURED_EVENT);
    if (event->stream && !(event->flags & CU_EVENT_INTERPROCESS)) /* Another process may have recorded it since. */
        return await_ticket(event->stream, event->ticket);
    await_count(event, event->counts->recorded);
    return soft.fault;
}

static void wait_for_count(struct operation *operation) {
    await_count(operation->target, operation->number);
    event_unref(operation->target);
}

CUresult soft_cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    SOFT_CALL(0);
    CHECK(find_stream(&stream));
    if (event->captured || stream->capture)
        return capture_wait(stream, event->captured, event->stream, event->ticket);
    if (event->stream && !(event->flags & CU_EVENT_INTERPROCESS))
        return enqueue_wait(stream, event->stream, event->ticket);
    event->references++;
    return enqueue(stream, &(struct operation){wait_for_count, event, .number = event->counts->recorded});
}

CUresult soft_cuEventElapsedTime(float *out, CUevent start, CUevent end) {
    SOFT_CALL(0);
    ONLY_IF(start->stream && end->stream && !((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING), INVALID_HANDLE);
    CHECK(query(start));
    CHECK(query(end));
    *out = (float)(end->time - start->time) / MILLISECOND;
    return CUDA_SUCCESS;
}

CUresult soft_cuIpcGetEventHandle(CUipcEventHandle *out, CUevent event) {
    SOFT_CALL(NEEDS_CONTEXT);
    ONLY_IF(event->fd >= 0, INVALID_HANDLE);
    write_legacy_handle(out->reserved, EVENT_MAGIC, event->fd, event->context->device, sizeof(struct counts));
    return CUDA_SUCCESS;
}

CUresult soft_cuIpcOpenEventHandle(CUevent *out, CUipcEventHandle handle) {
    SOFT_CALL(NEEDS_CONTEXT);
    struct legacy_handle opened;
    CLOSED int fd = -1;
    CHECK(open_legacy_handle(handle.reserved, EVENT_MAGIC, &opened, &fd));
    return new_event(out, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING, fd);
}

/* While any capture is open, each use asks the driver which capture its stream is in. That also finds the streams that
 * other libraries have forked into one. A stream enters a capture only under its tracker's lock, so that a release on
 * another thread cannot queue its clean-up into the graph. */
#include "runtime/core/capture.h"

struct capture {
    struct link link;
    uint64_t id; /* the driver's */
    struct device *device;
    struct holds holds;
    struct holds forks; /* the streams that have joined it, which must not be destroyed before it ends */
};

static pthread_mutex_t captures_lock = PTHREAD_MUTEX_INITIALIZER; /* guards the list, and each capture in it */
static struct link *captures;
atomic_size_t open_captures;

sn_status refuse_during_captures(void) {
    return open_captures ? fail(SN_IN_USE, "that would ruin the capture that is in progress; end it first") : SN_OK;
}

static struct capture *find_capture(uint64_t id) {
    EACH(capture, capture, captures)
        if (capture->id == id)
            return capture;
    return NULL;
}

static sn_status ask_driver(struct stream *stream, uint64_t *id) {
    ENTER_TO_QUEUE(stream->device);
    CUstreamCaptureStatus status;
    TRY(DRIVER(cuStreamGetCaptureInfo, stream->native, &status, id));
    *id = status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? *id : 0;
    return SN_OK;
}

sn_status capture_of(struct stream *stream, uint64_t *out) {
    *out = 0;
    if (open_captures)
        TRY(ask_driver(stream, out));
    if (*out) {
        LOCK(&captures_lock);
        *out = find_capture(*out) ? *out : 0;
    }
    return SN_OK;
}

/* Whether an existing hold makes a new one needless. Which bytes are used matters only for memory that can be
 * unmapped. */
static bool covers(const struct hold *old, const struct hold *new) {
    return old->object == new->object && old->has_priority >= new->has_priority &&
           (!new->layout || (old->offset == new->offset && old->size == new->size && old->device == new->device &&
                             old->writing >= new->writing));
}

static sn_status hold_once(struct capture *capture, struct hold hold) {
    for (size_t i = capture->holds.count; i-- > 0;)
        if (covers(&capture->holds.items[i], &hold))
            return SN_OK;
    return holds_add(&capture->holds, hold);
}

/* Work that is captured on a partition's stream runs on that partition at every replay. */
static sn_status hold_partition(struct capture *capture, struct stream *stream) {
    return stream->partition ? hold_once(capture, hold_of_resource(stream->partition)) : SN_OK;
}

sn_status capture_use(struct stream *stream, struct hold hold) {
    uint64_t id;
    TRY(ask_driver(stream, &id));
    if (id) {
        LOCK(&captures_lock);
        struct capture *capture = find_capture(id);
        if (capture) {
            TRY(hold_partition(capture, stream));
            return hold_once(capture, hold);
        }
    }
    return resource_use((struct resource *)hold.object, stream->tracker);
}

static sn_status refuse_default_stream(const struct stream *stream) {
    return stream->native == CU_STREAM_LEGACY
               ? fail(SN_IN_USE, "the default stream cannot be captured; create a stream")
               : SN_OK;
}

sn_status capture_fork(uint64_t id, struct stream *stream, CUevent event) {
    TRY(refuse_default_stream(stream));
    TRY(refuse_if_capturing(stream, "join a second capture"));
    LOCK(&captures_lock);
    struct capture *capture = find_capture(id);
    if (!capture)
        return fail(SN_IN_USE, "the event was last recorded in a capture that has ended; record it again");
    TRY(require_same_device("capture", capture->device, stream));
    TRY(hold_partition(capture, stream));
    TRY(holds_add(&capture->forks, (struct hold){&stream->object, HOLD_OBJECT}));
    LOCK(&stream->tracker->lock);
    stream->tracker->is_private = false;
    return DRIVER(cuStreamWaitEvent, stream->native, event, 0);
}

/* Dropping a hold can call a user's function, so this must run after captures_lock is unlocked. */
static void capture_free(struct capture **capture) {
    if (!*capture)
        return;
    holds_free(&(*capture)->forks);
    holds_free(&(*capture)->holds);
    free(*capture);
}
#define CAPTURE_FREED __attribute__((cleanup(capture_free), unused))

sn_status capture_begin(struct stream *stream) {
    TRY(refuse_default_stream(stream));
    CAPTURE_FREED NEW(capture, capture);
    capture->device = stream->device;
    TRY(hold_partition(capture, stream));
    LOCK(&captures_lock);
    LOCK(&stream->tracker->lock);
    TRY(refuse_if_capturing(stream, "begin a capture"));
    stream->tracker->is_private = false;
    TRY(DRIVER(cuStreamBeginCapture, stream->native, CU_STREAM_CAPTURE_MODE_RELAXED));
    sn_status status = ask_driver(stream, &capture->id);
    if (status != SN_OK) {
        CUgraph graph = NULL;
        if (driver.cuStreamEndCapture(stream->native, &graph) == CUDA_SUCCESS)
            driver.cuGraphDestroy(graph);
        return status;
    }
    link_add(&captures, &capture->link);
    stream->capture = TAKE(capture);
    open_captures++;
    return SN_OK;
}

/* Ends the stream's capture in the driver and gives it to the caller, or gives null if the stream has none. */
static struct capture *detach(struct stream *stream, CUgraph *graph, CUresult *result) {
    LOCK(&captures_lock);
    struct capture *capture = TAKE(stream->capture);
    if (capture) {
        *result = stream->tracker->out_of_reach ? CUDA_SUCCESS : driver.cuStreamEndCapture(stream->native, graph);
        link_remove(&capture->link);
        open_captures--;
    }
    return capture;
}

sn_status capture_end(struct stream *stream, CUgraph *graph, struct holds *holds) {
    CUresult result;
    CAPTURE_FREED struct capture *capture = detach(stream, graph, &result);
    if (!capture)
        return fail(SN_INVALID_ARGUMENT, "no capture began on this stream");
    *holds = capture->holds;
    capture->holds = (struct holds){0};
    return driver_check(result, "cuStreamEndCapture");
}

void capture_abandon(struct stream *stream) {
    CUgraph graph = NULL;
    CAPTURE_FREED struct capture *capture = open_captures ? detach(stream, &graph, &(CUresult){0}) : NULL;
    if (graph)
        driver.cuGraphDestroy(graph);
}

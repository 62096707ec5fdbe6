/* A stream that other code can reach is watched only through events. Querying it would ruin a capture that began a
 * moment before, while recording an event adds nothing to one. */
#include "runtime/core/tracker.h"

#include "runtime/core/timed_lock.h"

static pthread_mutex_t trackers_lock = PTHREAD_MUTEX_INITIALIZER;
static struct link *unfinished_trackers;

static void tracker_destroy(struct object *object) {
    free(object);
}

sn_status tracker_open(struct device *device, CUstream stream, bool is_private, struct tracker **out) {
    static const struct object_type type = {.destroy = tracker_destroy};
    NEW_OBJECT(tracker, tracker, &type);
    tracker->device = device;
    tracker->stream = stream;
    tracker->is_private = is_private;
    pthread_mutex_init(&tracker->lock, NULL);
    TRY(DRIVER(cuEventCreate, &tracker->event, CU_EVENT_DISABLE_TIMING));
    LOCK(&trackers_lock);
    link_add(&unfinished_trackers, &tracker->link);
    *out = TAKE(tracker);
    return SN_OK;
}

static enum progress progress_of(CUresult result) {
    return result == CUDA_SUCCESS ? FINISHED : work_is_lost(result) ? FAULTED : RUNNING;
}

/* The driver counts a pool's free as done only once the host has synchronized with it. A query is not enough. */
static CUresult query(CUevent event) {
    CUresult result = driver.cuEventQuery(event);
    return result ? result : driver.cuEventSynchronize(event);
}

/* The default stream answers with an error while a stream that it would synchronize with is being captured. */
static CUresult check_not_capturing(struct tracker *tracker) {
    if (tracker->out_of_reach)
        return CUDA_ERROR_INVALID_HANDLE;
    CUstreamCaptureStatus status;
    CUresult result = driver.cuStreamIsCapturing(tracker->stream, &status);
    return result == CUDA_SUCCESS && status ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : result;
}

bool tracker_takes_work(struct tracker *tracker) {
    return tracker->state == TRACKER_OPEN && check_not_capturing(tracker) == CUDA_SUCCESS;
}

static CUresult record(struct tracker *tracker, CUevent event) {
    CUresult result = check_not_capturing(tracker);
    result = result ? result : driver.cuEventRecord(event, tracker->stream);
    return result ? result : check_not_capturing(tracker);
}

/* Waits until the device is idle. cuMemFree does that, and unlike cuCtxSynchronize it ruins no capture. */
static bool drain_device(struct device *device) {
    if (!stall_begin(device))
        return false;
    CUdeviceptr scrap;
    CUresult result = driver.cuMemAlloc(&scrap, 1);
    if (result == CUDA_SUCCESS)
        driver.cuMemFree(scrap);
    stall_end(device);
    return result == CUDA_SUCCESS || is_fault(result);
}

static bool finish(struct job *job) {
    struct tracker *tracker = CONTAINER_OF(job, struct tracker, job);
    ENTER(tracker->device);
    if (tracker->state == TRACKER_LOST ? !drain_device(tracker->device) : progress_of(query(tracker->event)) == RUNNING)
        return false;
    {
        LOCK(&trackers_lock);
        LOCK(&tracker->lock);
        if (tracker->joiners > 0)
            return false;
        link_remove(&tracker->link);
        tracker->state = TRACKER_FINISHED;
    }
    driver.cuEventDestroy(tracker->event);
    unref(tracker);
    return true;
}

static void take_cache(struct tracker *tracker, struct link **list) {
    while (tracker->cache)
        link_move(list, tracker->cache);
}

static void close_cache(struct tracker *tracker) {
    struct link *entries = NULL;
    {
        LOCK(&tracker->lock);
        tracker->is_closing = true;
        take_cache(tracker, &entries);
    }
    if (entries)
        tracker->free_cache(entries);
}

void tracker_close(struct tracker *tracker) {
    ENTER(tracker->device);
    close_cache(tracker);
    {
        LOCK(&tracker->lock);
        tracker->state = record(tracker, tracker->event) == CUDA_SUCCESS ? TRACKER_CLOSED : TRACKER_LOST;
    }
    if (tracker->state == TRACKER_LOST || !finish(&tracker->job))
        reclaimer_submit(&tracker->job, finish);
}

bool tracker_record(struct tracker *tracker, CUevent event) {
    ENTER_TO_QUEUE(tracker->device);
    return tracker->state == TRACKER_OPEN && record(tracker, event) == CUDA_SUCCESS;
}

bool tracker_join(struct tracker *tracker, struct device *device, CUstream waiter) {
    {
        LOCK(&tracker->lock);
        if (tracker->state == TRACKER_FINISHED)
            return true;
        if (tracker->state != TRACKER_CLOSED && !tracker_record(tracker, tracker->event))
            return false;
        tracker->joiners++;
    }
    /* This blocks while the waiter's queue is full, so the lock is not held. If another thread records the event again
     * meanwhile, the waiter only waits for a little more. */
    ENTER_TO_QUEUE(device); /* If `waiter` is a default stream, the context decides which. */
    CUresult result = driver.cuStreamWaitEvent(waiter, tracker->event, 0);
    tracker->joiners--;
    return result == CUDA_SUCCESS;
}

void tracker_unmark(struct tracker *tracker, CUevent *mark) {
    if (!*mark)
        return;
    ENTER(tracker->device);
    driver.cuEventDestroy(TAKE(*mark));
}

enum progress tracker_poll(struct tracker *tracker, CUevent *mark) {
    ENTER(tracker->device);
    LOCK_BY(&tracker->lock, 0, RUNNING); /* Only a thread that waits for room in the stream's queue holds it long. */
    CUresult result = CUDA_SUCCESS;
    if (tracker->state == TRACKER_FINISHED)
        return device_has_faulted(tracker->device) ? FAULTED : FINISHED;
    if (!*mark && tracker->state != TRACKER_OPEN)
        return tracker->state == TRACKER_LOST ? RUNNING : progress_of(query(tracker->event));
    if (!*mark && (result = driver.cuEventCreate(mark, CU_EVENT_DISABLE_TIMING)) == CUDA_SUCCESS)
        result = record(tracker, *mark);
    result = result ? result : query(*mark);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
        tracker_unmark(tracker, mark); /* The next call starts again. */
    return result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ? CAPTURING : progress_of(result);
}

bool tracker_is_known_idle(struct tracker *tracker) {
    ENTER(tracker->device);
    if (pthread_mutex_trylock(&tracker->lock) != 0)
        return false;
    GUARD(pthread_mutex_t *, unlock_at_exit) = &tracker->lock;
    return tracker->is_private && tracker->state == TRACKER_OPEN &&
           driver.cuStreamQuery(tracker->stream) == CUDA_SUCCESS;
}

bool trackers_poll_all(struct device *device) {
    LOCK(&trackers_lock);
    bool idle = true;
    EACH(tracker, tracker, unfinished_trackers) {
        CUevent mark = NULL;
        idle &= tracker->device != device || tracker_poll(tracker, &mark) >= FINISHED;
        tracker_unmark(tracker, &mark);
    }
    return idle;
}

struct awaited {
    struct tracker *tracker;
    CUevent mark;
};

/* Gives references to the device's trackers, in an array that ends with a null one. */
static struct awaited *list_trackers(struct device *device) {
    LOCK(&trackers_lock);
    size_t count = 0;
    EACH(tracker, tracker, unfinished_trackers)
        count++;
    struct awaited *list = calloc(count + 1, sizeof *list), *next = list;
    EACH(tracker, tracker, unfinished_trackers)
        if (list && tracker->device == device)
            next++->tracker = ref(tracker);
    return list;
}

sn_status trackers_await_all(struct device *device, int64_t deadline) {
    FREED struct awaited *list = list_trackers(device);
    if (!list)
        return fail_no_memory();
    bool busy;
    int64_t began = now();
    do {
        busy = false;
        for (struct awaited *one = list; one->tracker; one++)
            busy |= tracker_poll(one->tracker, &one->mark) == RUNNING;
    } while (busy && pause_polling(began, deadline));
    for (struct awaited *one = list; one->tracker; one++) {
        tracker_unmark(one->tracker, &one->mark);
        unref(one->tracker);
    }
    return busy ? fail(SN_TIMEOUT, "this must wait for the whole device, and a stream is still busy") : SN_OK;
}

void trackers_take_caches(struct device *device, struct link **list) {
    LOCK(&trackers_lock);
    EACH(tracker, tracker, unfinished_trackers)
        if (tracker->device == device) {
            /* A stream whose queue is full keeps its cache. */
            __attribute__((cleanup(unlock_if_held))) pthread_mutex_t *held = lock_by(&tracker->lock, 0);
            if (held)
                take_cache(tracker, list);
        }
}

/* A stream that others know is watched only through events. Querying it would ruin a capture that began a moment
 * before, while recording an event adds nothing to one. */
#include "runtime/lane.h"

static pthread_mutex_t lanes_lock = PTHREAD_MUTEX_INITIALIZER;
static struct link *unfinished_lanes;

static void lane_destroy(struct object *object) {
    free(object);
}

sn_status lane_open(struct device *device, CUstream stream, bool is_private, struct lane **out) {
    static const struct object_type type = {.destroy = lane_destroy};
    NEW_OBJECT(lane, lane, &type);
    lane->device = device;
    lane->stream = stream;
    lane->is_private = is_private;
    pthread_mutex_init(&lane->lock, NULL);
    TRY(DRIVER(cuEventCreate, &lane->event, CU_EVENT_DISABLE_TIMING));
    LOCK(&lanes_lock);
    link_add(&unfinished_lanes, &lane->link);
    *out = TAKE(lane);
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
static CUresult check_not_capturing(struct lane *lane) {
    if (lane->out_of_reach)
        return CUDA_ERROR_INVALID_HANDLE;
    CUstreamCaptureStatus status;
    CUresult result = driver.cuStreamIsCapturing(lane->stream, &status);
    return result == CUDA_SUCCESS && status ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : result;
}

bool lane_takes_work(struct lane *lane) {
    return lane->state == LANE_OPEN && check_not_capturing(lane) == CUDA_SUCCESS;
}

static CUresult record(struct lane *lane, CUevent event) {
    CUresult result = check_not_capturing(lane);
    result = result ? result : driver.cuEventRecord(event, lane->stream);
    return result ? result : check_not_capturing(lane);
}

/* A free waits for the whole device, and unlike cuCtxSynchronize spares captures. */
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
    struct lane *lane = CONTAINER_OF(job, struct lane, job);
    ENTER(lane->device);
    if (lane->state == LANE_LOST ? !drain_device(lane->device) : progress_of(query(lane->event)) == RUNNING)
        return false;
    {
        LOCK(&lanes_lock);
        LOCK(&lane->lock);
        link_remove(&lane->link);
        lane->state = LANE_FINISHED;
    }
    driver.cuEventDestroy(lane->event);
    unref(lane);
    return true;
}

void lane_close(struct lane *lane) {
    ENTER(lane->device);
    {
        LOCK(&lane->lock);
        lane->state = record(lane, lane->event) == CUDA_SUCCESS ? LANE_CLOSED : LANE_LOST;
    }
    if (lane->state == LANE_LOST || !finish(&lane->job))
        reclaimer_submit(&lane->job, finish);
}

bool lane_record(struct lane *lane, CUevent event) {
    ENTER_TO_QUEUE(lane->device);
    return lane->state == LANE_OPEN && record(lane, event) == CUDA_SUCCESS;
}

bool lane_join(struct lane *lane, struct device *device, CUstream waiter) {
    LOCK(&lane->lock);
    if (lane->state == LANE_FINISHED)
        return true;
    if (lane->state != LANE_CLOSED && !lane_record(lane, lane->event))
        return false;
    ENTER_TO_QUEUE(device); /* The context decides whose default stream that is. */
    return driver.cuStreamWaitEvent(waiter, lane->event, 0) == CUDA_SUCCESS;
}

void lane_unmark(struct lane *lane, CUevent *mark) {
    if (!*mark)
        return;
    ENTER(lane->device);
    driver.cuEventDestroy(TAKE(*mark));
}

enum progress lane_poll(struct lane *lane, CUevent *mark) {
    ENTER(lane->device);
    LOCK(&lane->lock);
    CUresult result = CUDA_SUCCESS;
    if (lane->state == LANE_FINISHED)
        return device_has_faulted(lane->device) ? FAULTED : FINISHED;
    if (!*mark && lane->state != LANE_OPEN)
        return lane->state == LANE_LOST ? RUNNING : progress_of(query(lane->event));
    if (!*mark && (result = driver.cuEventCreate(mark, CU_EVENT_DISABLE_TIMING)) == CUDA_SUCCESS)
        result = record(lane, *mark);
    result = result ? result : query(*mark);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
        lane_unmark(lane, mark); /* The next call starts again. */
    return result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ? CAPTURING : progress_of(result);
}

bool lane_is_plainly_idle(struct lane *lane) {
    ENTER(lane->device);
    LOCK(&lane->lock);
    return lane->is_private && lane->state == LANE_OPEN && driver.cuStreamQuery(lane->stream) == CUDA_SUCCESS;
}

bool lanes_catch_up(struct device *device) {
    LOCK(&lanes_lock);
    bool idle = true;
    EACH(lane, lane, unfinished_lanes) {
        CUevent mark = NULL;
        idle &= lane->device != device || lane_poll(lane, &mark) >= FINISHED;
        lane_unmark(lane, &mark);
    }
    return idle;
}

void lane_take_spares(struct lane *lane, struct link **list) {
    LOCK(&lane->lock);
    while (lane->spares)
        link_move(list, lane->spares);
}

void lanes_take_spares(struct device *device, struct link **list) {
    LOCK(&lanes_lock);
    EACH(lane, lane, unfinished_lanes)
        if (lane->device == device)
            lane_take_spares(lane, list);
}

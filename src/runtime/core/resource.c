#include "runtime/core/resource.h"

#include "base/clock.h"

/* How long a stalling call is put off in the hope that the device goes idle, so that it holds up no launch. */
#define STALL_DELAY (2 * SECOND)

void resource_init(struct resource *resource, const struct resource_type *type, struct device *device) {
    object_init(&resource->object, &type->object);
    resource->device = device;
    pthread_mutex_init(&resource->lock, NULL);
}

void resource_clear(struct resource *resource) {
    if (resource->ready)
        driver.cuEventDestroy(resource->ready);
    for (struct use *use = resource->uses.next, *next; use; use = next) {
        next = use->next;
        free(use);
    }
}

void resource_free(struct resource *resource) {
    resource_clear(resource);
    free(resource);
}

/* Orders a stream's first use after the resource is ready. A captured stream cannot wait for work outside its capture,
 * so the host waits instead. */
static sn_status await_ready(struct resource *resource, struct tracker *tracker) {
    ENTER(tracker->device);
    if (tracker_takes_work(tracker))
        return DRIVER(cuStreamWaitEvent, tracker->stream, resource->ready, 0);
    return DRIVER(cuEventSynchronize, resource->ready);
}

sn_status resource_add_use(struct resource *resource, struct tracker *tracker) {
    if (resource->ready)
        TRY(await_ready(resource, tracker));
    LOCK(&resource->lock);
    struct use *unused = NULL;
    EACH_USE(use, resource) {
        struct tracker *there = use->tracker;
        if (there == tracker)
            return SN_OK;
        if (!unused && (!there || there->state == TRACKER_FINISHED))
            unused = use;
    }
    if (!unused) {
        NEW(use, added);
        added->next = resource->uses.next;
        resource->uses.next = unused = added;
    }
    unref(atomic_exchange(&unused->tracker, ref(tracker)));
    return SN_OK;
}

static void forget(struct use *use) {
    if (use->tracker)
        tracker_unmark(use->tracker, &use->mark);
    unref(atomic_exchange(&use->tracker, NULL));
}

/* Forgets the uses whose work has stopped, and gives the least progress among the rest. */
static enum progress poll_uses(struct use *uses, enum outcome *outcome) {
    enum progress all = FINISHED;
    for (struct use *use = uses; use; use = use->next) {
        enum progress progress = use->tracker ? tracker_poll(use->tracker, &use->mark) : FINISHED;
        if (progress == FAULTED)
            *outcome = WORK_FAULTED;
        if (progress >= FINISHED)
            forget(use);
        else if (all != CAPTURING)
            all = progress;
    }
    return all;
}

static bool queue_behind_work(struct resource *resource, const struct resource_type *type) {
    size_t count = 0;
    struct tracker *tracker = NULL;
    EACH_USE(use, resource)
        if (use->tracker && use->tracker->state != TRACKER_FINISHED) {
            tracker = use->tracker;
            count++;
        }
    if (count == 1 && tracker->device == resource->device) {
        LOCK(&tracker->lock);
        if (tracker_takes_work(tracker))
            return type->queue(resource, tracker->stream) == CUDA_SUCCESS;
    }
    if (count == 0 || !resource->join)
        return false;
    EACH_USE(use, resource)
        if (use->tracker && !tracker_join(use->tracker, resource->device, resource->join))
            return false;
    return type->queue(resource, resource->join) == CUDA_SUCCESS;
}

static bool retire_if_done(struct job *job) {
    struct resource *resource = CONTAINER_OF(job, struct resource, job);
    enum progress progress = poll_uses(&resource->uses, &resource->outcome);
    resource->awaits_capture = progress == CAPTURING;
    if (progress != FINISHED)
        return false;
    if (resource->stalls && !reclaimer_is_flushing() && now() - job->submitted < STALL_DELAY &&
        !trackers_poll_all(resource->device))
        return false;
    struct device *device = resource->device;
    ENTER(device);
    if (resource->stalls && !stall_begin(device))
        return false;
    ((const struct resource_type *)resource->object.type)->retire(resource, resource->outcome);
    stall_end(device);
    return true;
}

void resource_dispose(struct object *object) {
    struct resource *resource = (struct resource *)object;
    const struct resource_type *type = (const struct resource_type *)object->type;
    ENTER(resource->device);
    if (type->queue && queue_behind_work(resource, type)) {
        EACH_USE(use, resource)
            forget(use);
        type->retire(resource, WORK_QUEUED);
        return;
    }
    resource->outcome = WORK_FINISHED;
    /* Polling marks each stream now, so that work queued later does not delay the retirement. */
    bool finished = poll_uses(&resource->uses, &resource->outcome) == FINISHED;
    if (finished && !resource->stalls)
        type->retire(resource, resource->outcome);
    else
        reclaimer_submit(&resource->job, retire_if_done);
}

static bool is_known_idle(struct resource *resource) {
    LOCK(&resource->lock);
    EACH_USE(use, resource)
        if (use->tracker && !tracker_is_known_idle(use->tracker))
            return false;
    return true;
}

/* Other threads may add uses during a wait, so the wait works on a copy of the list. */
static sn_status copy_uses(struct resource *resource, struct use **out) {
    LOCK(&resource->lock);
    size_t count = 0;
    EACH_USE(use, resource)
        count++;
    struct use *copy = *out = calloc(count, sizeof *copy);
    if (!copy)
        return fail_no_memory();
    EACH_USE(use, resource) {
        copy->tracker = ref(use->tracker);
        copy->next = use->next ? copy + 1 : NULL;
        copy++;
    }
    return SN_OK;
}

sn_status resource_synchronize(struct resource *resource, int64_t deadline) {
    if (is_known_idle(resource))
        return SN_OK;
    FREED struct use *uses = NULL;
    TRY(copy_uses(resource, &uses));
    enum outcome outcome = WORK_FINISHED;
    enum progress progress;
    for (int64_t began = now(); (progress = poll_uses(uses, &outcome)) == RUNNING && pause_polling(began, deadline);) {
    }
    for (struct use *use = uses; use; use = use->next)
        forget(use);
    if (outcome == WORK_FAULTED)
        return fail_faulted();
    if (progress == CAPTURING)
        return fail(SN_IN_USE, "a stream that used the memory is being captured; end the capture first");
    return progress == FINISHED ? SN_OK : fail(SN_TIMEOUT, "work on the memory is still running");
}

/* Gives a reference, or null. Another thread may reuse the entry at any time. */
static struct tracker *tracker_of(struct resource *resource, struct use *use) {
    LOCK(&resource->lock);
    return ref(use->tracker);
}

sn_status resource_join(struct resource *resource, struct tracker *waiter) {
    bool joined = true;
    EACH_USE(use, resource) {
        UNREFFED struct tracker *tracker = tracker_of(resource, use);
        joined &= !tracker || tracker == waiter || tracker_join(tracker, waiter->device, waiter->stream);
    }
    return joined ? SN_OK : resource_synchronize(resource, NEVER); /* A lost tracker has no event to wait for. */
}

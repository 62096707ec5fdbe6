/* A resource is anything that queued work can use: memory, a library, a callback. It notes the streams that have used
 * it, which takes no driver call. When its last reference goes it is retired: cleaned up once those streams have
 * finished the work that they had queued by then. */
#pragma once

#include "runtime/core/tracker.h"

struct resource;

enum outcome {
    WORK_QUEUED, /* `queue` has put the clean-up behind the work */
    WORK_FINISHED,
    WORK_FAULTED /* the work will never finish, and has stopped */
};

struct resource_type {
    struct object_type object; /* RESOURCE_OBJECT */
    /* Optional: queues the clean-up on a stream that is ordered after all the work, so that the host need not wait for
     * it. */
    CUresult (*queue)(struct resource *, CUstream);
    /* Does the rest of the clean-up, in the device's context. It frees or reuses the resource's struct. */
    void (*retire)(struct resource *, enum outcome);
};

/* One stream's use of a resource. Entries are reused but never unlinked, so the list can be searched with no lock. */
struct use {
    _Atomic(struct tracker *) tracker;
    _Atomic(struct use *) next;
    CUevent mark;
};

struct resource {
    struct object object;
    struct device *device;
    bool stalls;   /* retiring it holds up every launch until the device is idle */
    CUevent ready; /* optional: what a stream must wait for before its first use */
    CUstream join; /* optional: where to queue the clean-up when it must wait for several streams */
    pthread_mutex_t lock;
    struct use uses;
    enum outcome outcome;
    atomic_bool awaits_capture; /* It cannot be retired until a capture on one of its streams has ended. */
    struct job job;
};

void resource_dispose(struct object *object);
#define RESOURCE_OBJECT \
    { .destroy = resource_dispose }

void resource_init(struct resource *resource, const struct resource_type *type, struct device *device);
/* Frees what the resource has allocated, but not the resource. */
void resource_clear(struct resource *resource);
void resource_free(struct resource *resource);

/* Like NEW_OBJECT, for a struct that begins with a resource. */
#define NEW_RESOURCE(kind, name, type, device)              \
    UNREFFED struct kind *name = calloc(1, sizeof *(name)); \
    TRY((name) ? SN_OK : fail_no_memory());                 \
    resource_init((struct resource *)(name), (const struct resource_type *)(type), device)

#define EACH_USE(use, resource) for (struct use *use = &(resource)->uses; use; use = use->next)

sn_status resource_add_use(struct resource *resource, struct tracker *tracker);

static inline sn_status resource_use(struct resource *resource, struct tracker *tracker) {
    EACH_USE(use, resource)
        if (use->tracker == tracker)
            return SN_OK;
    return resource_add_use(resource, tracker);
}

static inline bool resource_is_used(struct resource *resource) {
    return resource->uses.tracker != NULL;
}

/* Waits for all that is now queued on the streams that have used it. */
sn_status resource_synchronize(struct resource *resource, int64_t deadline);
/* Makes the stream of `waiter` wait for that work instead of the host. The host waits only if a tracker is lost. */
sn_status resource_join(struct resource *resource, struct tracker *waiter);

/* A tracker follows the progress of one stream's work. Resources refer to trackers and not to streams, so they do not
 * keep a stream alive. A tracker outlives its stream: when the stream is released, an event marks its last work. */
#pragma once

#include "base/reclaimer.h"
#include "runtime/core/device.h"

struct tracker {
    struct object object;
    struct device *device;
    pthread_mutex_t lock;
    _Atomic enum {
        TRACKER_OPEN,
        TRACKER_CLOSED, /* the stream is gone, and `event` stands for the last of its work */
        TRACKER_LOST,   /* no event could be recorded at its release, so only an idle device proves it done */
        TRACKER_FINISHED
    } state;
    CUstream stream;
    bool is_private;          /* only sennet has had the stream, and has never captured it */
    atomic_bool out_of_reach; /* the stream may have been destroyed, though the tracker is still open */
    CUevent event;
    atomic_uint joiners; /* threads that are making a stream wait for `event`, outside the lock */
    /* The cache: released memory that the stream's next allocations can take. memory/pooled.c fills it, and sets
     * `free_cache`. */
    struct link *cache;
    void (*free_cache)(struct link *entries);
    bool is_closing; /* nothing more may be added to the cache */
    struct link link;
    struct job job;
};

sn_status tracker_open(struct device *device, CUstream stream, bool is_private, struct tracker **out);
/* Called when the stream is released, which is not touched afterwards. Takes over the caller's reference. */
void tracker_close(struct tracker *tracker);

/* Whether work queued now would really run: the stream is there and is not being captured. Hold the tracker's lock. */
bool tracker_takes_work(struct tracker *tracker);

/* Records an event on the stream, if it takes work. Hold the tracker's lock. */
bool tracker_record(struct tracker *tracker, CUevent event);

/* Makes `waiter`, a stream of `device`, wait for all that is queued on the tracker's stream. Returns false if that
 * stream is lost or is being captured. */
bool tracker_join(struct tracker *tracker, struct device *device, CUstream waiter);

enum progress { RUNNING, CAPTURING, FINISHED, FAULTED };

/* Tells how far the stream has got with the work that was queued at the first call. That call records an event in
 * `*mark`, which starts null and which tracker_unmark destroys. */
enum progress tracker_poll(struct tracker *tracker, CUevent *mark);
void tracker_unmark(struct tracker *tracker, CUevent *mark);

/* Much cheaper than polling, but it may say no for an idle stream, and always does for one that is not private. */
bool tracker_is_known_idle(struct tracker *tracker);

/* Polls each of a device's trackers once, and tells whether all are idle. */
bool trackers_poll_all(struct device *device);

/* Waits for the work now queued on all of the device's streams that sennet knows, but not on those being captured. */
sn_status trackers_await_all(struct device *device, int64_t deadline);

/* Moves the cached memory of all of a device's streams to a list. */
void trackers_take_caches(struct device *device, struct link **list);

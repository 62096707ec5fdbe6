/* A lane is what others remember of a stream. It outlives the stream's handles without keeping the stream alive. */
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
        TRACKER_LOST,   /* it went in a capture or a callback, so only an idle device shows that its work is done */
        TRACKER_FINISHED
    } state;
    CUstream stream;
    bool is_private;          /* nobody else has ever had the stream, so it is never being captured */
    atomic_bool out_of_reach; /* it must not be touched, though it has yet to be closed */
    CUevent event;
    atomic_uint joiners; /* threads that are making a stream wait for `event`, outside the lock */
    /* Released memory that the stream's next allocations can take. memory/pooled.c fills it, and sets `free_cache`. */
    struct link *cache;
    void (*free_cache)(struct link *entries);
    bool is_closing; /* nothing more may be added to the cache */
    struct link link;
    struct job job;
};

sn_status tracker_open(struct device *device, CUstream stream, bool is_private, struct tracker **out);
/* The stream is not touched again after this. Takes the caller's reference. */
void tracker_close(struct tracker *tracker);

/* Whether work that is queued now would really run: the lane is open and not being captured. Hold its lock. */
bool tracker_takes_work(struct tracker *tracker);

/* Records an event if the lane takes work. Hold its lock. */
bool tracker_record(struct tracker *tracker, CUevent event);

/* Makes a stream of `device` wait for all that is queued on the lane. Returns false if that cannot be arranged now. */
bool tracker_join(struct tracker *tracker, struct device *device, CUstream waiter);

enum progress { RUNNING, CAPTURING, FINISHED, FAULTED };

/* Tells how far the work has got that was queued at the first call. `*mark` starts null and is cleared by lane_unmark.
 */
enum progress tracker_poll(struct tracker *tracker, CUevent *mark);
void tracker_unmark(struct tracker *tracker, CUevent *mark);

/* Much cheaper than polling, but says no for any stream that is not private. */
bool tracker_is_known_idle(struct tracker *tracker);

/* Polls every lane of a device once, and tells whether all are idle. */
bool trackers_poll_all(struct device *device);

/* Waits for the work now queued on all of the device's streams that sennet knows, but not on those being captured. */
sn_status trackers_await_all(struct device *device, int64_t deadline);

/* Moves the cached memory of all of a device's streams to a list. */
void trackers_take_caches(struct device *device, struct link **list);

/* A lane is what others remember of a stream. It outlives the stream's handles without keeping the stream alive. */
#pragma once

#include "base/reclaimer.h"
#include "runtime/device.h"

struct lane {
    struct object object;
    struct device *device;
    pthread_mutex_t lock;
    _Atomic enum {
        LANE_OPEN,
        LANE_CLOSED, /* the stream is gone, and `event` stands for the last of its work */
        LANE_LOST,   /* it went in a capture or a callback, so only an idle device shows that its work is done */
        LANE_FINISHED
    } state;
    CUstream stream;
    bool is_private;          /* nobody else has ever had the stream, so it is never being captured */
    atomic_bool out_of_reach; /* it must not be touched, though it has yet to be closed */
    CUevent event;
    struct link *spares; /* released memory that the stream's next allocations can take; see pooled.c */
    atomic_bool is_closing;
    struct link link;
    struct job job;
};

sn_status lane_open(struct device *device, CUstream stream, bool is_private, struct lane **out);
/* The stream is not touched again after this. Takes the caller's reference. */
void lane_close(struct lane *lane);

/* Whether work that is queued now would really run: the lane is open and not being captured. Hold its lock. */
bool lane_takes_work(struct lane *lane);

/* Records an event if the lane takes work. Hold its lock. */
bool lane_record(struct lane *lane, CUevent event);

/* Makes a stream of `device` wait for all that is queued on the lane. Returns false if that cannot be arranged now. */
bool lane_join(struct lane *lane, struct device *device, CUstream waiter);

enum progress { RUNNING, CAPTURING, FINISHED, FAULTED };

/* Tells how far the work has got that was queued at the first call. `*mark` starts null and is cleared by lane_unmark.
 */
enum progress lane_poll(struct lane *lane, CUevent *mark);
void lane_unmark(struct lane *lane, CUevent *mark);

/* Much cheaper than polling, but says no for any stream that is not private. */
bool lane_is_plainly_idle(struct lane *lane);

/* Polls every lane of a device once, and tells whether all are idle. */
bool lanes_catch_up(struct device *device);

/* Move the spares of one lane, or of all of a device's, to a list. */
void lane_take_spares(struct lane *lane, struct link **list);
void lanes_take_spares(struct device *device, struct link **list);

/* The producer behind a sink. The sink and its buffer pools share it, and a pool may run on another thread. */
#pragma once

#include "gpu.h"

enum { MIN_SLOTS = 4 };

/* One producer, with one set of caps. */
struct ring {
    sn_producer producer;
    GstCaps *caps; /* in system memory */
    GstVideoInfo layout;
    sn_part parts[GST_VIDEO_MAX_PLANES];
    struct slots *slots;
    guint lending_limit; /* how many slots upstream may have at once */
};

struct writer {
    struct gpu *gpu;
    GMutex lock;       /* Only the sink changes `ring`, and it holds this to do so. */
    struct ring *ring; /* null before the first caps and after the end */
    /* The sink keeps these up to date, so that a pool never waits when the sink needs a buffer to go on. */
    _Atomic bool has_buffer;   /* The sink is prerolling, rendering or waiting with a buffer. */
    _Atomic bool is_flowing;   /* It has been rendering, and has not paused or flushed since. */
    _Atomic int paused_slices; /* how long pools have waited since it did */
};

/* Takes over the reference to `gpu`. */
struct writer *writer_new(struct gpu *gpu);
struct writer *writer_ref(struct writer *writer);
void writer_unref(struct writer *writer);

/* Starts a ring for `caps`, which are in system memory. `options` gives its slots and whether it is a queue. */
bool writer_open(struct writer *writer, const char *name, GstCaps *caps, sn_producer_options options, GError **error);

/* Ends the ring, if there is one: in good order if `failure` is null. */
void writer_close(struct writer *writer, const char *failure);

/* Takes a loan for the sink to copy into. It waits for at most WAIT_SLICE_MS. */
sn_status writer_loan(struct writer *writer, sn_buffer *frame);

/* Gives `pool` a loan as a buffer, or null if it should use ordinary memory instead.
 *
 * `is_hoarded` starts as false, and becomes true if upstream keeps as many slots as it may have and still wants more.
 * From then on, this does not wait for upstream to return one. */
GstBuffer *writer_lend(struct writer *writer, GstBufferPool *pool, const GstVideoInfo *image, _Atomic bool *is_hoarded);

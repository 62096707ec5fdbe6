/* What both sides have: the ring's memory, a page of their own, and a frame for each slot.
 *
 * A frame is a storage that is used again and again. When its last buffer goes, one word is written behind its work. */
#pragma once

#include "channel/control.h"
#include "channel/protocol.h"
#include "runtime/core/fault.h"
#include "runtime/memory/range.h"

struct frame {
    struct storage storage;
    struct ring *ring;
    _Atomic uint64_t *done; /* in the ring's page */
    uint64_t done_value;    /* what `done` is to become */
    bool in_use;            /* it has buffers, or its word has yet to be queued */
    /* Only a producer has these. */
    uint64_t loan; /* the id of its handle until it is published, and then 0 */
    uint64_t *slices;
    size_t slice_count, slice_capacity;
};

struct ring_type {
    struct storage_type frames;       /* FRAME_TYPE */
    void (*returned)(struct frame *); /* its word is written or on its way; clears `out` */
    void (*faulted)(struct ring *);   /* may be called more than once */
    void (*idle)(struct ring *);      /* see ring_when_quiet */
};

struct ring {
    const struct ring_type *type;
    struct object *owner; /* each frame that is out holds a reference */
    struct geometry geometry;
    struct device *device;
    struct range *memory;
    struct control_block *control;
    CUstream join;
    struct frame *frames;
    atomic_bool faulted;
    struct fault_watch fault;
    struct job job;
};

CUresult frame_queue_done(struct resource *resource, CUstream stream);
void frame_retire(struct resource *resource, enum outcome outcome);
#define FRAME_TYPE(sliced) \
    { {RESOURCE_OBJECT, frame_queue_done, frame_retire}, NULL, sliced }

/* Set the type, owner, geometry, device and page first. `done` is slot 0's word, and the rest follow at 64 bytes. */
sn_status ring_start(struct ring *ring, struct physical *memory, sn_access access, _Atomic uint64_t *done);

/* Calls the type's `quiet`, now or on the reclaimer, when the device has written every word. That calls ring_clear. */
void ring_when_idle(struct ring *ring);
void ring_clear(struct ring *ring);

/* Gives the frame its first reference. */
void frame_acquire(struct frame *frame, uint64_t done_value);

static inline bool frame_is_busy(const struct frame *frame) {
    return *frame->done != frame->done_value;
}

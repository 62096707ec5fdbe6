/* What a producer and a consumer each have: a mapping of the ring, a control block, and a frame for each slot.
 *
 * A frame is a storage that is used again and again. When its last buffer goes, a write to the slot's `done` word is
 * queued behind the frame's work. That is how the other side learns that the work has finished. */
#pragma once

#include "channel/control.h"
#include "channel/protocol.h"
#include "runtime/core/fault.h"
#include "runtime/memory/range.h"

struct frame {
    struct storage storage;
    struct ring *ring;
    _Atomic uint64_t *done; /* in our control block */
    uint64_t done_value;    /* what `done` is to become */
    bool in_use;            /* It has buffers, or the write of `done` has yet to be queued. */
    int64_t returned_at;    /* when a worker last handed a frame in this slot back */
    /* Only a producer has these. */
    uint64_t loan;    /* the id of its handle until it is published, and then 0 */
    uint64_t *slices; /* the ids of the loan's slices */
    size_t slice_count, slice_capacity;
};

/* What differs between the two sides. */
struct ring_type {
    struct storage_type frames;       /* FRAME_TYPE */
    void (*returned)(struct frame *); /* The write of `done` has been queued or made. This clears `in_use`. */
    void (*faulted)(struct ring *);   /* may be called more than once */
    void (*idle)(struct ring *);      /* see ring_when_idle */
    bool is_consumers;
};

struct ring {
    const struct ring_type *type;
    struct object *owner; /* Each frame that is in use holds a reference to it. */
    struct geometry geometry;
    struct device *device;
    struct range *memory;
    struct control_block *control;
    CUstream join; /* writes `done` for a frame that several streams have used, after waiting for them all */
    struct frame *frames;
    atomic_bool faulted;
    struct fault_watch fault;
    struct job job;
};

CUresult frame_queue_done(struct resource *resource, CUstream stream);
void frame_retire(struct resource *resource, enum outcome outcome);
#define FRAME_TYPE(sliced) \
    { {RESOURCE_OBJECT, frame_queue_done, frame_retire}, NULL, sliced }

/* Maps the memory and makes the frames. Set the type, owner, geometry, device and control block first. `done` is slot
 * 0's word. */
sn_status ring_start(struct ring *ring, struct physical *memory, sn_access access, _Atomic uint64_t *done);

/* Calls the type's `idle` once the GPU has written every `done`, either now or on the reclaimer. That function must
 * call ring_clear. */
void ring_when_idle(struct ring *ring);
void ring_clear(struct ring *ring);

/* Gives the frame its first reference. */
void frame_acquire(struct frame *frame, uint64_t done_value);

static inline bool frame_is_busy(const struct frame *frame) {
    return *frame->done != frame->done_value;
}

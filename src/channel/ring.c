#include "channel/ring.h"

_Static_assert(sizeof(struct producer_slot) == sizeof(struct consumer_slot), "done words are equally far apart");

static void note_fault(struct fault_watch *fault) {
    struct ring *ring = CONTAINER_OF(fault, struct ring, fault);
    ring->faulted = true;
    ring->type->faulted(ring);
}

CUresult frame_queue_done(struct resource *resource, CUstream stream) {
    struct frame *frame = (struct frame *)resource;
    const struct control_block *control = frame->ring->control;
    CUdeviceptr done = control->on_device + (to_address((void *)frame->done) - to_address(control->words));
    return driver.cuStreamWriteValue64(stream, done, frame->done_value, 0);
}

void frame_retire(struct resource *resource, enum outcome outcome) {
    struct frame *frame = (struct frame *)resource;
    struct ring *ring = frame->ring;
    if (outcome == WORK_FINISHED)
        *frame->done = frame->done_value;
    if (outcome == WORK_FAULTED)
        note_fault(&ring->fault);
    ring->type->returned(frame);
    unref(ring->owner);
}

void frame_acquire(struct frame *frame, uint64_t done_value) {
    object_init(&frame->storage.resource.object, &frame->ring->type->frames.resource.object);
    frame->done_value = done_value;
    frame->in_use = true;
    ref(frame->ring->owner);
}

sn_status ring_start(struct ring *ring, struct physical *memory, sn_access access, _Atomic uint64_t *done) {
    const struct geometry *geometry = &ring->geometry;
    if (!driver.cuStreamWriteValue64)
        return driver_lacks("cuStreamWriteValue64");
    TRY(require_feature(ring->device, CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS,
                        "write to a channel's control block"));
    TRY(range_reserve(ring->device, memory->size, 0, &ring->memory));
    TRY(range_map(ring->memory, 0, memory, access));
    TRY(DRIVER(cuStreamCreateWithPriority, &ring->join, CU_STREAM_NON_BLOCKING, 0));
    if (!(ring->frames = calloc(geometry->slots, sizeof *ring->frames)))
        return fail_no_memory();
    for (size_t i = 0; i < geometry->slots; i++) {
        struct frame *frame = &ring->frames[i];
        struct storage *storage = &frame->storage;
        resource_init(&storage->resource, &ring->type->frames.resource, ring->device);
        storage->resource.join = ring->join;
        storage->address = ring->memory->storage.address + i * geometry->stride;
        storage->size = geometry->frame_size;
        storage->kind = SN_MEMORY_SHARED;
        storage->imported = !memory->exportable;
        storage->is_frame = true;
        frame->ring = ring;
        frame->done = done + i * sizeof(struct producer_slot) / sizeof *done;
    }
    return fault_watch_start(&ring->fault, ring->device, note_fault);
}

static bool finish_if_idle(struct job *job) {
    struct ring *ring = CONTAINER_OF(job, struct ring, job);
    for (size_t i = 0; ring->frames && i < ring->geometry.slots; i++)
        if (frame_is_busy(&ring->frames[i]) && !ring->faulted)
            return false;
    fault_watch_stop(&ring->fault);
    ring->type->idle(ring);
    return true;
}

void ring_when_idle(struct ring *ring) {
    if (!finish_if_idle(&ring->job))
        reclaimer_submit(&ring->job, finish_if_idle);
}

void ring_clear(struct ring *ring) {
    for (size_t i = 0; ring->frames && i < ring->geometry.slots; i++) {
        resource_clear(&ring->frames[i].storage.resource);
        free(ring->frames[i].slices);
    }
    free(ring->frames);
    if (ring->join) {
        ENTER(ring->device);
        driver.cuStreamDestroy(ring->join);
    }
    unref(ring->memory);
    unref(ring->control);
}

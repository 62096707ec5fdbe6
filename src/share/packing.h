/* New memory for many buffers at once, in a few shareable allocations. */
#pragma once

#include "runtime/memory/buffer.h"
#include "share/grant.h"

/* A buffer that is larger than an allocation gets one of its own. */
enum { PACKING_ALIGNMENT = 256, PACKING_ALLOCATION_SIZE = 1 << 30 };

struct packing {
    size_t count, allocation_count;
    /* The buffers, in the order that they were asked for. */
    struct packed {
        const char *name; /* Either all have one or none does. It must last until packing_allocate(). */
        size_t allocation, offset, size;
    } * buffers;
    struct packed **by_place; /* the same, in the order that they are placed in */
    struct allocation {
        struct storage *storage; /* writable */
        struct grant *grant;     /* null until packing_export() */
        size_t size;             /* up to the end of its last buffer */
        size_t first_gap;        /* the offset of the first byte that is in no buffer */
    } * allocations;
};

void packing_free(struct packing *packing);
/* Declares an empty packing that is freed at the end of the scope. A parcel keeps the memory that it was given. */
#define PACKING(name) __attribute__((cleanup(packing_free))) struct packing name = {0}

/* Gives the packing room for `count` buffers. Set the size and name of each, and then call packing_allocate(). */
sn_status packing_begin(struct packing *packing, size_t count);
/* Places the buffers, and makes the memory. The bytes between them are zero. They go in order of name, if they have
 * names, so the same names and sizes always give the same layout. Attachments depend on that. */
sn_status packing_allocate(struct packing *packing, struct device *device);
sn_status packing_export(struct packing *packing);
/* Makes a handle for each buffer, or none. */
sn_status packing_open(const struct packing *packing, sn_buffer *out);
/* Releases and zeroes those handles. */
void packing_close(const struct packing *packing, sn_buffer *handles);

static inline CUdeviceptr packed_address(const struct packing *packing, size_t index) {
    const struct packed *buffer = &packing->buffers[index];
    return packing->allocations[buffer->allocation].storage->address + buffer->offset;
}

void drain_and_destroy(CUstream *stream);
/* Declares a stream that nothing tracks, in the current context. The end of the scope waits for its work, so declare it
 * after whatever keeps that work's memory alive. */
#define SCRATCH_STREAM(name)                                          \
    __attribute__((cleanup(drain_and_destroy))) CUstream name = NULL; \
    TRY(DRIVER(cuStreamCreateWithPriority, &(name), CU_STREAM_NON_BLOCKING, 0))

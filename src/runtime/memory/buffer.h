/* A storage is a resource that is memory, and a buffer is a handle to a part of one. Each way of getting memory is a
 * type of storage. */
#pragma once

#include <sennet/buffer.h>

#include "runtime/core/capture.h"

struct storage {
    struct resource resource;
    uint64_t serial;
    CUdeviceptr address;
    char *host; /* where the host sees it, if not at `address` */
    atomic_size_t size;
    sn_memory kind;
    bool imported, borrowed, is_frame, is_attached, is_stand_in;
    bool portable;            /* every device can reach it */
    uint64_t graph;           /* the serial of the only graph that it exists in, or 0 */
    struct resource *parent;  /* optional: a pool, or the region's block that it wraps, which notes each use too */
    pthread_rwlock_t *layout; /* for memory that can be unmapped: calls that use it hold this for reading */
    struct object *origin;    /* optional: a reference that is dropped after the memory is freed */
};

/* A view of this size always covers the whole storage, as that grows and shrinks. */
#define WHOLE SIZE_MAX

/* A buffer while a call is using it. */
struct span {
    struct handle *pin;
    struct storage *storage;
    CUdeviceptr address;
    size_t offset, size;
    bool read_only;
};

struct storage_type {
    struct resource_type resource;
    /* Optional: checks that a device may use a span. The default is admit_peers. */
    sn_status (*admit)(const struct span *, struct device *, bool writing);
    /* Optional: is called with each new slice's handle. If it fails, the slice is released. */
    sn_status (*sliced)(struct storage *, uint64_t id);
};

static inline const struct storage_type *type_of(const struct storage *storage) {
    return (const struct storage_type *)storage->resource.object.type;
}

/* Like NEW_OBJECT, for a struct that begins with a storage. */
#define NEW_STORAGE(kind, name, type, device) \
    NEW_RESOURCE(kind, name, type, device);   \
    ((struct storage *)(name))->serial = next_serial()
void storage_free(struct storage *storage);

/* Makes a handle, which takes over one reference to the storage. */
static inline sn_status buffer_open(void *storage, struct view view, sn_buffer *out) {
    return handle_open(KIND_buffer, storage, view, &out->id);
}

#define RESOLVE_STORAGE(name, public) RESOLVE_AS(buffer, storage, name, public)

sn_status span_open(sn_buffer buffer, const char *role, struct span *out);
/* Arrays, textures and surfaces are storages too, under handles of their own kinds. */
sn_status span_open_as(uint64_t id, enum kind kind, const char *role, struct span *out);
void span_close(struct span *span);
#define SPAN_CLOSED __attribute__((cleanup(span_close)))
/* Declares a span for a public handle, valid to the end of the scope, or returns SN_BAD_HANDLE. */
#define RESOLVE_SPAN(name, public)      \
    SPAN_CLOSED struct span name = {0}; \
    TRY(span_open(public, #public, &(name)))

static inline struct hold hold_of_span(const struct span *span, struct device *device, bool writing) {
    return (struct hold){&span->storage->resource.object, HOLD_SPAN,          .writing = writing,
                         .offset = span->offset,          .size = span->size, .device = device,
                         .layout = span->storage->layout};
}

sn_status span_check(const struct span *span, struct device *device, bool writing);
/* Notes that the stream uses a span that has been checked for `device`. During a capture, it adds a hold instead. */
sn_status span_note(const struct span *span, struct stream *stream, struct device *device, bool writing);
/* span_check and then span_note, for the stream's own device. */
sn_status span_use(const struct span *span, struct stream *stream, bool writing);
/* span_use, for a span whose raw address the user takes. That address outlasts a capture, so the use is noted even
 * during one. */
sn_status span_lend(const struct span *span, struct stream *stream);
sn_status span_slice(const struct span *whole, size_t offset, size_t size, sn_buffer *out);
/* Admits the memory's own device, any device for portable or managed memory, and peers for a plain allocation. */
sn_status admit_peers(const struct span *span, struct device *device);
sn_status admit_no_peers(const struct span *span, struct device *device, bool writing);

sn_status check_within(const char *what, size_t offset, size_t size, size_t whole);
const char *memory_name(sn_memory kind);
sn_status check_allocation_size(size_t size);

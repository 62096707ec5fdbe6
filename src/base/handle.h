/* The handle table: from the ids that users hold to objects, with no lock.
 *
 * An id is 8 bits of kind, 32 of generation and 24 of slot. A slot owns one reference to its object. A call pins the
 * slot while it runs. So a release on another thread invalidates the id at once, but the object stays for that call. */
#pragma once

#include "base/object.h"
#include "base/structs.h"

// clang-format off
#define KINDS(X) X(device) X(stream) X(event) X(buffer) X(pool) X(range) X(physical) \
    X(library) X(kernel) X(graph) X(executable) X(parcel) X(listener) X(producer) X(consumer) \
    X(array) X(texture) X(surface) X(semaphore) X(gl) X(partition) X(store_server) X(store) X(attached) \
    X(memory_region)
#define KIND_ENUMERATOR(kind) KIND_##kind,
enum kind { KIND_none, KINDS(KIND_ENUMERATOR) KIND_COUNT };
// clang-format on

/* The part of its object that a handle names. Only buffers use it. Keeping it here lets a slice be made with no
 * allocation. */
struct view {
    size_t offset, size;
    bool read_only;
};

/* One to a cache line, so that threads with their own handles do not slow each other. */
struct handle {
    _Alignas(64) _Atomic uint64_t state; /* the id's kind and generation, then one bit for live, then the pins */
    struct object *object;
    struct view view;
    uint32_t index;
    _Atomic uint32_t next; /* in the free or the deferred list */
    atomic_bool is_permanent;
};

/* Makes a handle, which takes over one reference to `object`. On failure that reference is dropped. */
sn_status handle_open(enum kind kind, void *object, struct view view, uint64_t *id);
#define OPEN_HANDLE(kind, object, out) handle_open(KIND_##kind, object, (struct view){0}, &(out)->id)

/* Invalidates an id. Returns false, with no message, if it was not alive. */
bool handle_close(uint64_t id);
/* Makes a live handle ignore releases, for the rest of the process. */
void handle_make_permanent(uint64_t id);
bool handle_is_live(uint64_t id);

/* The whole body of a public release function. */
sn_status handle_release(const char *call, uint64_t id, enum kind kind);
#define RELEASE(kind, handle) handle_release(__func__, (handle).id, KIND_##kind)

/* Keeps a live handle's object until handle_unpin. `role` names the argument in the message of a failure. */
sn_status handle_pin(uint64_t id, enum kind kind, const char *role, struct handle **out);
/* Whether the caller's pin is the only one. */
bool handle_is_only_ours(const struct handle *handle);
void handle_unpin(struct handle **handle);
#define PINNED __attribute__((cleanup(handle_unpin)))

/* Declares `struct kind *name` for a public handle, valid to the end of the scope, or returns SN_BAD_HANDLE. */
#define RESOLVE(kind, name, public) RESOLVE_AS(kind, kind, name, public)
#define RESOLVE_AS(kind, type, name, public)                         \
    PINNED struct handle *name##_pin = NULL;                         \
    TRY(handle_pin((public).id, KIND_##kind, #public, &name##_pin)); \
    struct type *name = (struct type *)name##_pin->object

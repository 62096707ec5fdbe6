/* Reference counts. Everything that a handle can name begins with a struct object. */
#pragma once

#include "base/util.h"

struct object;

struct object_type {
    void (*destroy)(struct object *); /* the last reference has gone */
    void (*closed)(struct object *);  /* optional: a handle was released; calls through it may still be running */
    void (*closing)(
        struct object *); /* optional: the same, but called even in a callback, so it must not use the driver */
};

struct object {
    const struct object_type *type;
    atomic_size_t references;
};

static inline void object_init(struct object *object, const struct object_type *type) {
    object->type = type;
    atomic_store_explicit(&object->references, 1, memory_order_relaxed);
}

/* These take any struct that begins with an object, or null. */
static inline void *ref(void *object) {
    if (object)
        atomic_fetch_add_explicit(&((struct object *)object)->references, 1, memory_order_relaxed);
    return object;
}

void unref(void *object);

/* For a list that holds no references: fails if the object is already being destroyed. */
static inline bool ref_if_alive(struct object *object) {
    for (size_t count = object->references; count > 0;)
        if (atomic_compare_exchange_weak(&object->references, &count, count + 1))
            return true;
    return false;
}

static inline void unref_at_exit(void *variable) {
    unref(*(void **)variable);
}
/* Drops a pointer variable's reference at the end of the scope. */
#define UNREFFED __attribute__((cleanup(unref_at_exit), unused))

/* Declares a zeroed struct on the heap with one reference, which the scope owns until you TAKE it. A failure further
 * down calls the type's destroy, which must therefore accept an object that is half made. */
#define NEW_OBJECT(kind, name, type)                        \
    UNREFFED struct kind *name = calloc(1, sizeof *(name)); \
    TRY((name) ? SN_OK : fail_no_memory());                 \
    object_init((struct object *)(name), type)

/* Gives a number that this process has never given before, to tell an object from a later one at the same address. */
uint64_t next_serial(void);

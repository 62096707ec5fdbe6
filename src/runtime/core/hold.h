/* A hold is a graph's reference to an object. A graph runs its work again at each replay, on any stream, so noting one
 * stream at capture would not keep its resources alive. Each replay turns the holds into uses by the replaying
 * stream. */
#pragma once

#include "runtime/core/resource.h"

struct hold {
    struct object *object; /* a reference */
    enum {
        HOLD_OBJECT,   /* only kept alive */
        HOLD_RESOURCE, /* also used by each replay */
        HOLD_SPAN      /* also checked before each replay, since the memory may have been unmapped */
    } kind;
    uint32_t node;     /* the number of the graph's node that needs it, or 0 if that is not known */
    bool has_priority; /* for a library: its kernel was launched with a priority */
    /* The rest is for HOLD_SPAN. */
    bool writing;
    size_t offset, size;
    struct device *device;
    pthread_rwlock_t *layout; /* the storage's lock, or null if the memory cannot be unmapped */
};

struct holds {
    struct hold *items;
    size_t count, capacity;
};

static inline struct hold hold_of_resource(struct resource *resource) {
    return (struct hold){&resource->object, HOLD_RESOURCE};
}

sn_status holds_add(struct holds *holds, struct hold hold);
/* Adds every hold in `from`. With `renumber` they all get the number `node`, and otherwise they keep their own. */
sn_status holds_add_all(struct holds *holds, const struct holds *from, bool renumber, uint32_t node);
void holds_truncate(struct holds *holds, size_t count);
void holds_free(struct holds *holds);

/* Graphs, and what they hold. capture.c fills one from streams, node.c node by node, and executable.c replays it. */
#pragma once

#include <sennet/graph.h>

#include "runtime/buffer.h"

/* A reference that a graph keeps, and what a replay must check and note for it. */
struct hold {
    struct object *object;
    enum { HOLD_OBJECT, HOLD_RESOURCE, HOLD_SPAN } kind;
    uint32_t node; /* the number of the one that it is for, or 0 if that is not known */
    size_t offset, size;
    struct device *device;
    bool writing;
    bool has_priority; /* of a kernel's library */
};

struct holds {
    struct hold *items;
    size_t count, capacity;
};

static inline struct hold hold_of_resource(struct resource *resource) {
    return (struct hold){&resource->object, HOLD_RESOURCE};
}

static inline struct hold hold_of_span(const struct span *span, struct device *device, bool writing) {
    return (struct hold){&span->storage->resource.object, HOLD_SPAN, 0, span->offset, span->size, device, writing};
}

sn_status holds_add(struct holds *holds, struct hold hold);
/* Adds all of `from`, keeping their node numbers unless `renumber`. */
sn_status holds_add_all(struct holds *holds, const struct holds *from, bool renumber, uint32_t node);
void holds_truncate(struct holds *holds, size_t count);
void holds_free(struct holds *holds);

struct graph {
    struct object object;
    struct device *device;
    CUgraph native;
    struct graph *root; /* itself, or a reference to the one that this is a body in */
    /* The rest is used in a root only. */
    uint64_t serial;
    bool released;
    struct holds holds;
    struct node {
        CUgraphNode native;
        CUgraph owner;
    } * nodes; /* Node numbers start at 1. */
    size_t node_count, node_capacity;
    size_t unfreed; /* allocations with no free node */
    bool spoiled;   /* it has a node that failed and could not be taken out */
    uint64_t capture;
    struct holds forks; /* the streams that have joined the capture, which cannot be closed in it */
    struct link link;   /* among open captures */
};

/* Over every graph and the list of captures. It is recursive, since letting go of a hold can call the user. */
extern pthread_mutex_t graphs_lock;

/* Resolves a graph, and holds the lock and the context to the end of the scope. */
#define EDIT_GRAPH(name, public)  \
    RESOLVE(graph, name, public); \
    ENTER(name->device);          \
    LOCK(&graphs_lock);           \
    TRY(check_not_released(name))

sn_status graph_new(struct device *device, struct graph *root, struct graph **out);
sn_status check_not_released(const struct graph *graph);
sn_status find_node(const struct graph *root, sn_node node, struct node **out);
sn_node node_name(const struct graph *root, size_t number);

/* node.c. Checks a spec, adds what it uses to `holds`, and calls `apply` with the driver's form of it. */
struct node_change {
    const struct graph *root;
    struct holds *holds;
    uint32_t node;
    sn_status (*apply)(struct node_change *, CUgraphNodeParams *, const CUlaunchAttribute *, size_t attribute_count);
    void *target;
};
sn_status node_apply_spec(struct node_change *change, const sn_node_spec *spec);

/* capture.c */
extern atomic_size_t open_captures;
sn_status refuse_during_captures(void);
/* Gives the id of the capture of ours that the stream is in, or 0. */
sn_status capture_of(struct stream *stream, uint64_t *out);
/* Makes a stream join a capture, by waiting for an event that was recorded in it. */
sn_status capture_fork(uint64_t capture, struct stream *stream, CUevent event);
void capture_abandon(struct stream *stream);
sn_status capture_use(struct stream *stream, struct hold hold);

/* Notes that work on the stream uses a resource, or has the graph hold it if that work is being captured. It is a macro
 * so that the hold is put together only then. */
#define STREAM_USE(stream, resource, hold) \
    (open_captures ? capture_use(stream, hold) : resource_use(resource, (stream)->lane))

/* Graphs. capture.c builds one from the work of streams, node.c builds one node by node, and executable.c replays one.
 * A graph keeps each object that its nodes use alive with a hold (core/hold.h). */
#pragma once

#include <sennet/graph.h>

#include "runtime/memory/buffer.h"

struct graph {
    struct object object;
    struct device *device;
    CUgraph native;
    struct graph *root; /* the graph itself; in the body of a branch, a reference to the outermost graph */
    /* Only a root uses the fields below, for itself and all its bodies. */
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
};

/* Guards every graph. Take it before an executable's lock. It is recursive, because dropping a hold can call a function
 * of the user's, which may release a graph. */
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

/* CU_MEMORYTYPE_UNIFIED makes the driver look the address up. That fails for memory that a replay has yet to allocate,
 * and on some machines for managed memory. */
static inline unsigned memory_type_of(const struct storage *storage) {
    return storage->graph || storage->kind == SN_MEMORY_MANAGED ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_UNIFIED;
}

/* A node that is being added to a graph or updated in an executable. node_apply_spec checks the spec, adds the objects
 * that it uses to `holds`, and calls `apply` with the driver's form of the spec. */
struct node_change {
    const struct graph *root;
    struct holds *holds;
    uint32_t node;
    sn_status (*apply)(struct node_change *, CUgraphNodeParams *, const CUlaunchAttribute *, size_t attribute_count);
    void *target;
};
sn_status node_apply_spec(struct node_change *change, const sn_node_spec *spec);

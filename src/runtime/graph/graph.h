/* Graphs, and what they hold. capture.c fills one from streams, node.c node by node, and executable.c replays it. */
#pragma once

#include <sennet/graph.h>

#include "runtime/memory/buffer.h"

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
};

/* Guards every graph. It is recursive, because dropping a hold can call a function of the user's. */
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

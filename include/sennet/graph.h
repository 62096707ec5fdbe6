/** @file
 * Graphs: work that is described once, by capture or node by node, and then replayed for the cost of one launch.
 *
 * A graph, and each executable made from it, keeps alive the buffers, kernels and events in it, and a replay counts as
 * a use of them. A channel's frame cannot be in one. The software device has capture and replay, but no single nodes.
 */
#ifndef SENNET_GRAPH_H
#define SENNET_GRAPH_H

#include <sennet/launch.h>

/** From now on, the stream's launches, copies, fills and callbacks go into a graph instead of running.
 *
 * Another stream joins the capture by waiting for an event that was recorded in it, and must be joined back the same
 * way. For your own kernels, call sn_buffer_address() during the capture. What cannot be captured is refused with
 * SN_IN_USE, and the capture stays valid. */
SN_API sn_status sn_capture_begin(sn_stream stream);

/** Ends the capture that began on this stream, even if it fails. */
SN_API sn_status sn_capture_end(sn_stream stream, sn_graph *out);

/** Makes an empty graph. Adding nodes needs driver 12.2, and conditional ones 12.3. */
SN_API sn_status sn_graph_create(sn_device device, sn_graph *out);

/** Its executables live on. */
SN_EXPORT sn_status sn_graph_release(sn_graph graph);

/** Names a node in its graph and in that graph's executables. It is not released. */
typedef struct sn_node {
    uint64_t id;
} sn_node;

/** The numbers are the driver's, and a captured graph may have others. Each says which fields of a spec it reads. */
typedef enum sn_node_kind {
    SN_NODE_KERNEL = 0, /**< `kernel`, `config` and `args`, as for sn_launch(). */
    SN_NODE_COPY = 1,   /**< All of `from` to the start of `to`. */
    SN_NODE_FILL = 2,   /**< `to`, with `byte`. */
    SN_NODE_CALL = 3,   /**< `function` and `argument`, as for sn_stream_call(). */
    SN_NODE_CHILD = 4,  /**< A copy of `child` as it is now. */
    SN_NODE_EMPTY = 5,
    SN_NODE_WAIT = 6,        /**< For `event`. */
    SN_NODE_RECORD = 7,      /**< `event`. */
    SN_NODE_ALLOCATE = 10,   /**< Added by sn_graph_allocate(). */
    SN_NODE_FREE = 11,       /**< `to`, which sn_graph_allocate() gave. */
    SN_NODE_CONDITIONAL = 13 /**< Added by sn_graph_branch(). */
} sn_node_kind;

typedef struct sn_node_spec {
    uint32_t struct_size;
    sn_node_kind kind;
    const sn_node *after; /**< The nodes that must finish first. Updating a node ignores this. */
    size_t after_count;
    sn_kernel kernel;
    const sn_launch_config *config;
    sn_args args;
    sn_buffer to, from;
    uint64_t byte;
    void (*function)(void *);
    void *argument;
    sn_graph child;
    sn_event event;
} sn_node_spec;

/** Adds a node. The spec is finished with on return. Only buffers that are arguments themselves are held, not addresses
 * in a struct. In C++, SN_ARGS() lasts only for the statement that it is in. */
SN_API sn_status sn_graph_add(sn_graph graph, const sn_node_spec *spec, sn_node *out);

/** Adds a node that allocates at each replay, and gives a buffer that only this graph's nodes can use.
 *
 * Put them between this node and an SN_NODE_FREE, which every allocation needs. Such a graph has one executable at a
 * time, and cannot be a child. */
SN_API sn_status sn_graph_allocate(sn_graph graph, const sn_node *after, size_t after_count, size_t size,
                                   sn_buffer *buffer, sn_node *out);

/** Makes a value for one sn_graph_branch(), which is `initial` at the start of each replay.
 *
 * Pass it to a kernel, which sets it with cudaGraphSetConditional(). */
SN_API sn_status sn_graph_condition(sn_graph graph, unsigned initial, uint64_t *out);

typedef enum sn_branch {
    SN_BRANCH_IF = 0,    /**< Runs the first body if the value is not 0, and otherwise a second one (driver 12.8). */
    SN_BRANCH_WHILE = 1, /**< Runs the body for as long as the value is not 0. */
    SN_BRANCH_SWITCH = 2 /**< Runs the body whose number is the value, if there is one (driver 12.8). */
} sn_branch;

#define SN_MAX_BODIES 64

/** Adds a conditional node, and gives `body_count` empty graphs to add kernels, copies, fills, children and branches
 * to.
 *
 * They are parts of `graph`, and usable while you hold that. Release them like any other. Such a graph has one
 * executable at a time, cannot be a child, and must use each of its conditions. */
SN_API sn_status sn_graph_branch(sn_graph graph, const sn_node *after, size_t after_count, sn_branch branch,
                                 uint64_t condition, sn_graph *bodies, size_t body_count, sn_node *out);

/** Gives the graph something of yours. `destroy` is called once, on any thread, when the graph and the executables made
 * from it since are gone or updated from another, and their replays have finished. It is not called if this fails. */
SN_API sn_status sn_graph_own(sn_graph graph, void (*destroy)(void *), void *argument);

/** Counts the nodes, and gives the first `capacity` of them. */
SN_API sn_status sn_graph_nodes(sn_graph graph, sn_node *nodes, size_t capacity, size_t *count);
SN_API sn_status sn_node_kind_of(sn_graph graph, sn_node node, sn_node_kind *out);

/** Writes the graph to a file, for Graphviz. */
SN_API sn_status sn_graph_write_dot(sn_graph graph, const char *path);

/** Makes an executable of the graph as it is now. If any kernel in it has a priority, none takes the priority of the
 * stream that replays it. */
SN_API sn_status sn_graph_instantiate(sn_graph graph, sn_executable *out);

/** Queued replays still run. */
SN_EXPORT sn_status sn_executable_release(sn_executable executable);

/** Queues the set-up that the first replay would otherwise do. */
SN_API sn_status sn_executable_upload(sn_executable executable, sn_stream stream);

/** Queues a replay. Replays of one executable never overlap. */
SN_API sn_status sn_executable_launch(sn_executable executable, sn_stream stream);

/** Makes later replays those of another graph of the same shape, which is cheaper than instantiating it.
 *
 * A graph of another shape is SN_UNSUPPORTED, and nothing changes. Nodes keep the names that they had in the first
 * graph. */
SN_API sn_status sn_executable_update(sn_executable executable, sn_graph graph);

/** Changes one node for later replays, within its kind, and lets go of what it was added or last updated with. What was
 * captured, or came from sn_executable_update(), is held until the next of those. A kernel keeps its cluster,
 * cooperative and priority settings, so leave them 0. The driver may refuse a copy or fill a new size or device. */
SN_API sn_status sn_executable_update_node(sn_executable executable, sn_node node, const sn_node_spec *spec);

/** Makes later replays run or skip a kernel, copy or fill. */
SN_API sn_status sn_executable_enable_node(sn_executable executable, sn_node node, bool enabled);

/** Give the CUgraph, CUgraphNode and CUgraphExec. sennet does not see what you do with them. */
SN_API sn_status sn_graph_native(sn_graph graph, void **out);
SN_API sn_status sn_node_native(sn_graph graph, sn_node node, void **out);
SN_API sn_status sn_executable_native(sn_executable executable, void **out);

#endif

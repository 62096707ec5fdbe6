/** @file
 * Graphs: work that you describe once, and then replay for the cost of one launch.
 *
 * Build a graph by capturing a stream's work or by adding nodes one by one. Then instantiate it, which gives an
 * executable that can be replayed.
 *
 * A graph and its executables keep alive the buffers, kernels and events in them, and sennet tracks each replay as a
 * use of those. A channel's frame cannot be in a graph, so build the graph with a stand-in, and bind a frame to that at
 * each replay. The software device can capture, bind and replay, but cannot add single nodes. */
#ifndef SENNET_GRAPH_H
#define SENNET_GRAPH_H

#include <sennet/launch.h>

/** Begins a capture. Until it ends, the stream's launches, copies, fills and callbacks go into a graph instead of
 * running.
 *
 * Another stream enters the capture by waiting for an event that was recorded in it. Before the capture ends, the first
 * stream must in turn wait for an event of that stream. If you launch kernels without sennet, call sn_buffer_address()
 * during the capture, so that the graph keeps their buffers alive. A call that cannot be captured returns SN_IN_USE,
 * and the capture stays valid. */
SN_API sn_status sn_capture_begin(sn_stream stream);

/** Ends the capture that began on this stream, and gives its graph. The capture ends even if this call fails. */
SN_API sn_status sn_capture_end(sn_stream stream, sn_graph *out);

/** Makes an empty graph. Adding nodes needs driver 12.2, and conditional ones 12.3. */
SN_API sn_status sn_graph_create(sn_device device, sn_graph *out);

/** Releases a graph. The executables that were made from it stay usable. */
SN_EXPORT sn_status sn_graph_release(sn_graph graph);

/** Identifies a node, both in its graph and in the executables made from that graph. It needs no release. */
typedef struct sn_node {
    uint64_t id;
} sn_node;

/** The kinds of node, each with the fields of sn_node_spec that it reads. The numbers are the driver's, so a captured
 * graph may have kinds that are not listed here. */
typedef enum sn_node_kind {
    SN_NODE_KERNEL = 0, /**< `kernel`, `config` and `args`, as for sn_launch(). */
    SN_NODE_COPY = 1,   /**< Copies all of `from` to the start of `to`. */
    SN_NODE_FILL = 2,   /**< Fills `to` with `byte`. */
    SN_NODE_CALL = 3,   /**< `function` and `argument`, as for sn_stream_call(). */
    SN_NODE_CHILD = 4,  /**< Runs a copy of `child`, taken when the node is added. */
    SN_NODE_EMPTY = 5,
    SN_NODE_WAIT = 6,        /**< Waits for `event`. */
    SN_NODE_RECORD = 7,      /**< Records `event`. */
    SN_NODE_ALLOCATE = 10,   /**< Added by sn_graph_allocate(). */
    SN_NODE_FREE = 11,       /**< Frees `to`, which sn_graph_allocate() gave. */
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

/** Adds a node. The spec and its arguments are copied, so they need not outlive the call.
 *
 * The graph keeps alive the buffers that are arguments themselves, but not those whose addresses are inside a struct.
 * In C++, the result of SN_ARGS() lasts only to the end of its statement, so build the spec in the statement that makes
 * this call. */
SN_API sn_status sn_graph_add(sn_graph graph, const sn_node_spec *spec, sn_node *out);

/** Adds a node that allocates `size` bytes at each replay, and gives a buffer that only this graph's nodes can use.
 *
 * Every such allocation needs an SN_NODE_FREE. Order the nodes that use the buffer after this node and before that one.
 * A graph that allocates can have only one executable at a time, and cannot be the child of another. The device must
 * have memory pools. */
SN_API sn_status sn_graph_allocate(sn_graph graph, const sn_node *after, size_t after_count, size_t size,
                                   sn_buffer *buffer, sn_node *out);

/** Makes a condition, which is the value that one sn_graph_branch() tests. It is reset to `initial` at the start of
 * each replay.
 *
 * Pass the condition to a kernel, which sets it with cudaGraphSetConditional(). */
SN_API sn_status sn_graph_condition(sn_graph graph, unsigned initial, uint64_t *out);

typedef enum sn_branch {
    SN_BRANCH_IF = 0,    /**< Runs the first body if the value is not 0, and otherwise a second one (driver 12.8). */
    SN_BRANCH_WHILE = 1, /**< Runs the body for as long as the value is not 0. */
    SN_BRANCH_SWITCH = 2 /**< Runs the body whose number is the value, if there is one (driver 12.8). */
} sn_branch;

#define SN_MAX_BODIES 64

/** Adds a conditional node, and gives its `body_count` bodies. Each body is an empty graph, to which you can add
 * kernels, copies, fills, children and further branches.
 *
 * A body is part of `graph`, and is usable only while you hold `graph`. Release it like any other graph. A graph with a
 * branch can have only one executable at a time, cannot be the child of another, and must use every condition that was
 * made for it. */
SN_API sn_status sn_graph_branch(sn_graph graph, const sn_node *after, size_t after_count, sn_branch branch,
                                 uint64_t condition, sn_graph *bodies, size_t body_count, sn_node *out);

/** Ties an object of yours to the graph's lifetime.
 *
 * `destroy(argument)` is called once, on any thread, when nothing needs the object any more: the graph is released,
 * each executable made from it after this call is released or updated from another graph, and their replays have
 * finished. If this call fails, `destroy` is not called. */
SN_API sn_status sn_graph_own(sn_graph graph, void (*destroy)(void *), void *argument);

/** Counts the graph's nodes, and writes the first `capacity` of them to `nodes`. */
SN_API sn_status sn_graph_nodes(sn_graph graph, sn_node *nodes, size_t capacity, size_t *count);

/** Gives the kind of one of the graph's nodes. */
SN_API sn_status sn_node_kind_of(sn_graph graph, sn_node node, sn_node_kind *out);

/** Writes the graph to a file in Graphviz's dot format. A file that would pass `ulimit -f` is SN_LIMIT. */
SN_API sn_status sn_graph_write_dot(sn_graph graph, const char *path);

/** Makes an executable of the graph as it is now.
 *
 * Kernels normally take the priority of the stream that replays them. If any kernel in the graph has a priority of its
 * own, none of them does. */
SN_API sn_status sn_graph_instantiate(sn_graph graph, sn_executable *out);

/** Releases an executable. Replays that are already queued still run. */
SN_EXPORT sn_status sn_executable_release(sn_executable executable);

/** Queues the set-up that the first replay would otherwise do. */
SN_API sn_status sn_executable_upload(sn_executable executable, sn_stream stream);

/** Queues a replay. Replays of one executable never overlap. */
SN_API sn_status sn_executable_launch(sn_executable executable, sn_stream stream);

/** The most stand-ins in one graph. */
#define SN_MAX_STAND_INS 64

/** Makes a stand-in: a buffer to build a graph with, in whose place each replay puts another of the same size.
 *
 * A graph's kernels, copies and fills may use a stand-in and its slices. So may other code in a capture, if you call
 * sn_buffer_address() during that capture: a replay redirects each aligned pointer into the stand-in that is among a
 * kernel's arguments, in a struct too. It cannot redirect a pointer that is stored in memory.
 *
 * Outside a graph, a stand-in is SN_MEMORY_SHARED of its own, so work can be warmed up on it. Textures and
 * sn_stream_values() refuse it. A graph with stand-ins needs driver 12.4, and cannot allocate, branch or have a child.
 * Its executables cannot be updated, and have no native handle. */
SN_API sn_status sn_buffer_create_stand_in(sn_device device, size_t size, sn_buffer *out);

/** Says which buffer one replay uses in the place of a stand-in. */
typedef struct sn_binding {
    sn_buffer stand_in; /**< From sn_buffer_create_stand_in(). */
    sn_buffer buffer;   /**< What the replay uses in its place: a frame, a loan, or any other buffer. */
} sn_binding;

/** Queues a replay, with one binding for each of the graph's stand-ins, in any order.
 *
 * The replay counts as a use of the bound buffers, and the executable does not keep them. So release a frame, or
 * publish a loan, as soon as this returns. Any thread may queue the next replay at once, with other bindings.
 *
 * A missing binding or a buffer of another size is SN_INVALID_ARGUMENT. A read-only buffer is SN_DENIED if a copy or a
 * fill would write it. sennet cannot tell what a kernel writes, or what alignment it needs. */
SN_API sn_status sn_executable_launch_bound(sn_executable executable, const sn_binding *bindings, size_t count,
                                            sn_stream stream);

/** Makes later replays run another graph of the same shape. This is cheaper than instantiating that graph.
 *
 * If the shape differs, the call returns SN_UNSUPPORTED and changes nothing. To name a node of the executable
 * afterwards, keep using the sn_node from the graph that it was first made from. */
SN_API sn_status sn_executable_update(sn_executable executable, sn_graph graph);

/** Changes one node for later replays. The spec must be of the node's kind.
 *
 * The executable stops holding the buffers, kernel or event that the node was added or last updated with. Those that
 * came from a capture or from sn_executable_update() are held until the next sn_executable_update().
 *
 * A kernel node keeps its cluster, cooperative and priority settings, so leave those 0. The driver may refuse to change
 * the size or the device of a copy or a fill. */
SN_API sn_status sn_executable_update_node(sn_executable executable, sn_node node, const sn_node_spec *spec);

/** Makes later replays run or skip a node, which must be a kernel, a copy or a fill. */
SN_API sn_status sn_executable_enable_node(sn_executable executable, sn_node node, bool enabled);

/** These give the driver's CUgraph, CUgraphNode and CUgraphExec. sennet does not see changes that you make through
 * them. */
SN_API sn_status sn_graph_native(sn_graph graph, void **out);
SN_API sn_status sn_node_native(sn_graph graph, sn_node node, void **out);
SN_API sn_status sn_executable_native(sn_executable executable, void **out);

#endif

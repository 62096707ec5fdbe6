/* Putting other buffers in the place of a graph's stand-ins.
 *
 * A stand-in has memory of its own, so no other pointer can be equal to one into it. A binder finds those pointers in
 * the driver's description of each node, whoever queued the node. A replay then updates only the nodes that have any.
 * The executable's lock guards its binder. */
#pragma once

#include "runtime/graph/graph.h"

struct binder;

/* The buffers of one replay, in the order of the binder's stand-ins. Set `count` to 0, and leave the rest. */
struct bound {
    size_t count;
    struct span spans[SN_MAX_STAND_INS];
};

bool has_stand_ins(const struct holds *holds);

/* The binder does not hold the stand-ins, so the caller must. The caller frees `*out` even if this fails. */
sn_status binder_new(const struct graph *graph, struct binder **out);
void binder_free(struct binder *binder);
/* The binder's own copy of the graph, which is the one to instantiate. */
CUgraph binder_graph(const struct binder *binder);

/* Checks a replay's bindings, opens their buffers, and works out the nodes' new addresses. A null binder has no
 * stand-ins. */
sn_status bound_open(struct bound *bound, struct binder *binder, const sn_binding *bindings, size_t count);
void bound_close(struct bound *bound);

/* Points an executable's nodes at the bound buffers, unless the driver refuses. */
sn_status binder_update(struct binder *binder, const struct bound *bound, CUgraphExec executable, bool *was_refused);
/* Points the nodes of the binder's graph at them instead. The driver does not order the replays of two executables, so
 * this also makes the stream wait for the earlier replays. */
sn_status binder_update_graph(struct binder *binder, struct stream *stream);
/* Notes that the executable now points at these buffers, so that a replay with the same ones updates nothing. */
void binder_settle(struct binder *binder, const struct bound *bound);

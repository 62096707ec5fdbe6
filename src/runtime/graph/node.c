/* Building a graph node by node. The driver requires every unused byte of a node's parameters to be zero. */
#include <sennet/release.h>

#include "runtime/copy/transfer.h"
#include "runtime/core/event.h"
#include "runtime/graph/graph.h"
#include "runtime/kernel/library.h"
#include "runtime/memory/pool.h"

/* Memory from sn_graph_allocate, which exists only during a replay. */
struct transient {
    struct storage storage;
    bool has_free_node;
};

static sn_status keep(struct node_change *change, struct hold hold) {
    hold.node = change->node;
    return holds_add(change->holds, hold);
}

static sn_status keep_span(struct node_change *change, const struct span *span, bool writing) {
    const struct storage *storage = span->storage;
    if (storage->is_frame)
        return fail(SN_UNSUPPORTED, "a channel's frame cannot be in a graph; use a stand-in, and bind the frame to it");
    if (storage->graph && storage->graph != change->root->serial)
        return fail(SN_INVALID_ARGUMENT, "the buffer exists only inside the graph that allocates it");
    TRY(span_check(span, change->root->device, writing));
    if (storage->parent)
        TRY(keep(change, hold_of_resource(storage->parent)));
    return keep(change, hold_of_span(span, change->root->device, writing));
}

static sn_status require_graphs_device(const char *what, const struct device *device,
                                       const struct node_change *change) {
    if (device == change->root->device)
        return SN_OK;
    return fail(SN_INVALID_ARGUMENT, "the %s is on device %d, but the graph is on device %d", what, device->ordinal,
                change->root->device->ordinal);
}

static sn_status require_bytes(const struct span *span) {
    return span->size > 0 ? SN_OK : fail(SN_INVALID_ARGUMENT, "the buffer is empty; use SN_NODE_EMPTY");
}

static sn_status apply_kernel(struct node_change *change, const sn_node_spec *spec, CUgraphNodeParams *node) {
    RESOLVE(kernel, kernel, spec->kernel);
    TRY(require_graphs_device("kernel", kernel->library->resource.device, change));
    __attribute__((cleanup(launch_close))) struct launch launch;
    TRY(launch_prepare(&launch, kernel, spec->config, spec->args));
    for (size_t i = 0; i < launch.span_count; i++)
        TRY(keep_span(change, &launch.spans[i], false));
    TRY(keep(change, hold_of_launch(&launch, kernel)));
    node->kernel.func = kernel->function;
    node->kernel.kernelParams = launch.values;
    /* The grid, the block and the shared bytes are seven numbers in the same order in both structs. */
    memcpy((char *)node + offsetof(CUgraphNodeParams, kernel.gridDimX), &launch.config, 7 * sizeof(unsigned));
    return change->apply(change, node, launch.attributes, launch.config.numAttrs);
}

static sn_status describe_copy(struct node_change *change, const sn_node_spec *spec, CUgraphNodeParams *node) {
    RESOLVE_SPAN(to, spec->to);
    RESOLVE_SPAN(from, spec->from);
    TRY(require_bytes(&from));
    TRY(check_copy(&to, &from));
    to.size = from.size;
    TRY(keep_span(change, &to, true));
    TRY(keep_span(change, &from, false));
    node->memcpy.copyCtx = change->root->device->context;
    CUDA_MEMCPY3D *copy = &node->memcpy.copyParams;
    copy->srcMemoryType = memory_type_of(from.storage);
    copy->dstMemoryType = memory_type_of(to.storage);
    copy->srcDevice = from.address;
    copy->dstDevice = to.address;
    copy->WidthInBytes = from.size;
    copy->Height = copy->Depth = 1;
    return SN_OK;
}

static sn_status describe_fill(struct node_change *change, const sn_node_spec *spec, CUgraphNodeParams *node) {
    RESOLVE_SPAN(to, spec->to);
    TRY(require_bytes(&to));
    if (spec->byte > UINT8_MAX)
        return fail(SN_INVALID_ARGUMENT, "%zu is not a byte", (size_t)spec->byte);
    node->memset =
        (__typeof__(node->memset)){to.address, 0, (unsigned)spec->byte, 1, to.size, 1, change->root->device->context};
    return keep_span(change, &to, true);
}

static sn_status describe_call(struct node_change *change, const sn_node_spec *spec, CUgraphNodeParams *node) {
    UNREFFED struct callback *callback = NULL;
    TRY(callback_new(change->root->device, spec->function, spec->argument, &callback));
    node->host.fn = callback_run;
    node->host.userData = callback;
    return keep(change, hold_of_resource(&callback->resource));
}

static sn_status apply_child(struct node_change *change, const sn_node_spec *spec, CUgraphNodeParams *node) {
    RESOLVE(graph, child, spec->child);
    TRY(check_not_released(child));
    TRY(require_graphs_device("child", child->device, change));
    if (child->root != child || child == change->root || child->spoiled)
        return fail(SN_INVALID_ARGUMENT, "a child must be a whole graph, and another one");
    TRY(holds_add_all(change->holds, &child->holds, true, change->node));
    node->graph.graph = child->native;
    return change->apply(change, node, NULL, 0);
}

static sn_status describe_event(struct node_change *change, const sn_node_spec *spec, CUgraphNodeParams *node) {
    RESOLVE(event, event, spec->event);
    TRY(spec->kind == SN_NODE_WAIT ? check_awaitable(event) : check_recordable(event));
    if (spec->kind == SN_NODE_RECORD) {
        TRY(require_graphs_device("event", event->device, change));
        event->capture = 0;
    }
    node->eventWait.event = event->native;
    return keep(change, (struct hold){&event->object, HOLD_OBJECT});
}

static sn_status apply_free(struct node_change *change, const sn_node_spec *spec, CUgraphNodeParams *node) {
    RESOLVE_STORAGE(storage, spec->to);
    struct transient *transient = (struct transient *)storage;
    if (storage->graph != change->root->serial || transient->has_free_node)
        return fail(SN_INVALID_ARGUMENT, "only what this graph allocates can be freed in it, and only once");
    node->free.dptr = storage->address;
    TRY(change->apply(change, node, NULL, 0));
    transient->has_free_node = true;
    return SN_OK;
}

static sn_status apply_by_kind(struct node_change *change, const sn_node_spec *spec) {
    CUgraphNodeParams node = {spec->kind};
    switch (spec->kind) {
    case SN_NODE_KERNEL:
        return apply_kernel(change, spec, &node);
    case SN_NODE_CHILD:
        return apply_child(change, spec, &node);
    case SN_NODE_FREE:
        return apply_free(change, spec, &node);
    case SN_NODE_COPY:
        TRY(describe_copy(change, spec, &node));
        break;
    case SN_NODE_FILL:
        TRY(describe_fill(change, spec, &node));
        break;
    case SN_NODE_CALL:
        TRY(describe_call(change, spec, &node));
        break;
    case SN_NODE_WAIT:
    case SN_NODE_RECORD:
        TRY(describe_event(change, spec, &node));
        break;
    case SN_NODE_EMPTY:
        break;
    default:
        return fail(SN_INVALID_ARGUMENT, "a spec cannot be of kind %d; see sn_graph_allocate and sn_graph_branch",
                    spec->kind);
    }
    return change->apply(change, &node, NULL, 0);
}

sn_status node_apply_spec(struct node_change *change, const sn_node_spec *spec) {
    size_t before = change->holds->count;
    sn_status status = apply_by_kind(change, spec);
    if (status != SN_OK)
        holds_truncate(change->holds, before);
    return status;
}

/* Callers often pass the same variable as `after` and as `out`, so the output is written only when the function
 * returns. */
struct output {
    sn_node *to, node;
};

static void write_output(const struct output *output) {
    if (output->to)
        *output->to = output->node;
}

#define BEGIN_WITH_NODE(name, out)                                     \
    __attribute__((cleanup(write_output))) struct output name = {out}; \
    BEGIN();                                                           \
    REQUIRE(out)

struct placing {
    struct graph *graph;
    const sn_node *after;
    size_t after_count;
};

static sn_status find_predecessors(const struct placing *place, CUgraphNode **out) {
    if (place->after_count > place->graph->root->node_count)
        return fail(SN_INVALID_ARGUMENT, "`after` has %zu nodes, which is more than the graph", place->after_count);
    if (!(*out = calloc(place->after_count + 1, sizeof(CUgraphNode))))
        return fail_no_memory();
    for (size_t i = 0; i < place->after_count; i++) {
        struct node *node;
        REQUIRE(place->after);
        TRY(find_node(place->graph->root, place->after[i], &node));
        if (node->owner != place->graph->native)
            return fail(SN_INVALID_ARGUMENT,
                        "a node in a body can follow only nodes of that body, and be followed by no others");
        (*out)[i] = node->native;
    }
    return SN_OK;
}

static sn_status add(const struct placing *place, CUgraphNodeParams *parameters, const CUlaunchAttribute *attributes,
                     size_t attribute_count) {
    struct graph *root = place->graph->root;
    FREED CUgraphNode *after = NULL;
    TRY(find_predecessors(place, &after));
    TRY(MAKE_ROOM(root->nodes, root->node_count, root->node_capacity));
    CUgraphNode node = NULL;
    sn_status status = DRIVER(cuGraphAddNode, &node, place->graph->native, after, place->after_count, parameters);
    if (status == SN_INVALID_ARGUMENT || status == SN_UNSUPPORTED)
        explain_more("; check the node's shape, that `after` names no node twice, and that a %s may have it",
                     place->graph == root ? "graph" : "body");
    TRY(status);
    for (size_t i = 0; i < attribute_count && status == SN_OK; i++)
        status = DRIVER(cuGraphKernelNodeSetAttribute, node, attributes[i].id, &attributes[i].value);
    if (status == SN_OK)
        root->nodes[root->node_count++] = (struct node){node, place->graph->native};
    else
        root->spoiled |= driver.cuGraphDestroyNode(node) != CUDA_SUCCESS;
    return status;
}

static sn_status apply_by_adding(struct node_change *change, CUgraphNodeParams *parameters,
                                 const CUlaunchAttribute *attributes, size_t attribute_count) {
    return add(change->target, parameters, attributes, attribute_count);
}

sn_status sn_graph_add(sn_graph graph, const sn_node_spec *spec, sn_node *out) {
    BEGIN_WITH_NODE(output, out);
    EDIT_GRAPH(g, graph);
    REQUIRE(spec);
    READ_STRUCT(sn_node_spec, given, spec);
    struct graph *root = g->root;
    struct node_change change = {root, &root->holds, (uint32_t)root->node_count + 1, apply_by_adding,
                                 &(struct placing){g, given.after, given.after_count}};
    TRY(node_apply_spec(&change, &given));
    root->unfreed -= given.kind == SN_NODE_FREE;
    output.node = node_name(root, root->node_count);
    return SN_OK;
}

static void retire_transient(struct resource *resource, enum outcome outcome) {
    storage_free((struct storage *)resource);
}

/* The driver cannot remove an allocation or a branch from a graph. So for both, every step that can fail comes before
 * the node is added. */
sn_status sn_graph_allocate(sn_graph graph, const sn_node *after, size_t after_count, size_t size, sn_buffer *buffer,
                            sn_node *out) {
    static const struct storage_type type = {{RESOURCE_OBJECT, .retire = retire_transient}};
    CLEAR(buffer);
    BEGIN_WITH_NODE(output, out);
    REQUIRE(buffer);
    EDIT_GRAPH(g, graph);
    TRY(check_allocation_size(size));
    TRY(require_pools(g->device));
    NEW_STORAGE(transient, transient, &type, g->device);
    transient->storage.size = size;
    transient->storage.graph = g->root->serial;
    SN_SCOPED sn_buffer handle = {0};
    TRY(buffer_open(ref(transient), (struct view){.size = size}, &handle));
    CUgraphNodeParams node = {SN_NODE_ALLOCATE};
    node.alloc.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    node.alloc.poolProps.location = device_location(g->device);
    node.alloc.bytesize = size;
    TRY(add(&(struct placing){g, after, after_count}, &node, NULL, 0));
    transient->storage.address = node.alloc.dptr;
    g->root->unfreed++;
    *buffer = handle;
    handle.id = 0;
    output.node = node_name(g->root, g->root->node_count);
    return SN_OK;
}

sn_status sn_graph_condition(sn_graph graph, unsigned initial, uint64_t *out) {
    BEGIN_WITH_OUTPUT(out);
    EDIT_GRAPH(g, graph);
    return DRIVER(cuGraphConditionalHandleCreate, out, g->native, g->device->context, initial,
                  CU_GRAPH_COND_ASSIGN_DEFAULT);
}

static sn_status add_branch(const struct placing *place, CUgraphNodeParams *node, sn_graph *handles) {
    struct graph *bodies[SN_MAX_BODIES];
    size_t count = node->conditional.size;
    for (size_t i = 0; i < count; i++) {
        TRY(graph_new(place->graph->device, place->graph->root, &bodies[i]));
        TRY(OPEN_HANDLE(graph, bodies[i], &handles[i]));
    }
    TRY(add(place, node, NULL, 0));
    for (size_t i = 0; i < count; i++)
        bodies[i]->native = node->conditional.phGraph_out[i];
    return SN_OK;
}

sn_status sn_graph_branch(sn_graph graph, const sn_node *after, size_t after_count, sn_branch branch,
                          uint64_t condition, sn_graph *bodies, size_t body_count, sn_node *out) {
    size_t most = branch == SN_BRANCH_IF       ? 2
                  : branch == SN_BRANCH_WHILE  ? 1
                  : branch == SN_BRANCH_SWITCH ? SN_MAX_BODIES
                                               : 0;
    clear_output(bodies, smaller(body_count, most) * sizeof *bodies);
    BEGIN_WITH_NODE(output, out);
    REQUIRE(bodies);
    EDIT_GRAPH(g, graph);
    if (body_count == 0 || body_count > most)
        return fail(SN_INVALID_ARGUMENT, "a branch of kind %d cannot have %zu bodies", branch, body_count);
    CUgraphNodeParams node = {SN_NODE_CONDITIONAL};
    node.conditional =
        (__typeof__(node.conditional)){condition, branch, (unsigned)body_count, NULL, g->device->context};
    sn_status status = add_branch(&(struct placing){g, after, after_count}, &node, bodies);
    for (size_t i = 0; status != SN_OK && i < body_count; bodies[i++].id = 0)
        handle_close(bodies[i].id);
    TRY(status);
    output.node = node_name(g->root, g->root->node_count);
    return SN_OK;
}

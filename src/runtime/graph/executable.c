/* Executables: instantiating a graph, replaying it, and updating it. */
#include "runtime/graph/binding.h"
#include "runtime/graph/graph.h"

/* `lock` guards `holds`, `binder` and every driver call on `native`. Take it after graphs_lock. */
struct executable {
    struct object object;
    struct graph *graph; /* the graph that it was made from, which names its nodes */
    CUgraphExec native;
    pthread_mutex_t lock;
    struct holds holds;
    struct binder *binder; /* null if the graph has no stand-ins */
    bool has_priorities;   /* If false, every node takes the priority of the stream that replays it. */
};

/* Declares holds that are dropped at the end of the scope. Declare them before taking any lock, because dropping a hold
 * can call a function of the user's. */
#define OLD_HOLDS(name) __attribute__((cleanup(holds_free))) struct holds name = {0}

static void executable_destroy(struct object *object) {
    struct executable *executable = (struct executable *)object;
    ENTER(executable->graph->device);
    if (executable->native)
        driver.cuGraphExecDestroy(executable->native);
    binder_free(executable->binder);
    holds_free(&executable->holds);
    unref(executable->graph);
    free(executable);
}

static sn_status check_complete(const struct graph *graph) {
    if (graph->root != graph)
        return fail(SN_INVALID_ARGUMENT, "a body runs only as part of its graph");
    if (graph->spoiled)
        return fail(SN_INVALID_ARGUMENT, "a node that was refused could not be taken out again; build the graph anew");
    if (graph->unfreed > 0)
        return fail(SN_INVALID_ARGUMENT, "%zu of the graph's allocations have no SN_NODE_FREE", graph->unfreed);
    return SN_OK;
}

static bool has_priorities(const struct graph *graph) {
    for (size_t i = 0; i < graph->holds.count; i++)
        if (graph->holds.items[i].has_priority)
            return true;
    return false;
}

static sn_status instantiate(const struct executable *executable, CUgraphExec *out) {
    CUgraph graph = executable->binder ? binder_graph(executable->binder) : executable->graph->native;
    return DRIVER(cuGraphInstantiateWithFlags, out, graph,
                  executable->has_priorities ? CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY : 0);
}

sn_status sn_graph_instantiate(sn_graph graph, sn_executable *out) {
    static const struct object_type type = {.destroy = executable_destroy};
    BEGIN_WITH_OUTPUT(out);
    EDIT_GRAPH(g, graph);
    TRY(check_complete(g));
    NEW_OBJECT(executable, executable, &type);
    executable->graph = ref(g);
    pthread_mutex_init(&executable->lock, NULL);
    TRY(holds_add_all(&executable->holds, &g->holds, false, 0));
    executable->has_priorities = has_priorities(g);
    if (has_stand_ins(&g->holds))
        TRY(binder_new(g, &executable->binder));
    sn_status status = instantiate(executable, &executable->native);
    if (status == SN_INVALID_ARGUMENT || status == SN_UNSUPPORTED)
        explain_more("; a graph that allocates or branches has one executable at a time, and must use each condition");
    TRY(status);
    return OPEN_HANDLE(executable, TAKE(executable), out);
}

sn_status sn_executable_release(sn_executable executable) {
    return RELEASE(executable, executable);
}

sn_status sn_executable_native(sn_executable executable, void **out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(executable, e, executable);
    if (e->binder)
        return fail(SN_UNSUPPORTED, "an executable with stand-ins has no lasting CUgraphExec; bind them to replay it");
    *out = e->native;
    return SN_OK;
}

static const struct holds *lock_layouts(const struct holds *holds) {
    for (size_t i = 0; i < holds->count; i++)
        if (holds->items[i].layout)
            read_lock(holds->items[i].layout);
    return holds;
}

static void unlock_layouts(const struct holds **holds) {
    for (size_t i = 0; i < (*holds)->count; i++)
        if ((*holds)->items[i].layout)
            pthread_rwlock_unlock((*holds)->items[i].layout);
}

static sn_status use_hold(const struct hold *hold, struct stream *stream) {
    if (hold->kind == HOLD_SPAN) { /* Since it was added, the memory may have been unmapped or lost its access. */
        struct span span = {.storage = (struct storage *)hold->object, .offset = hold->offset, .size = hold->size};
        TRY(span_check(&span, hold->device, hold->writing));
    }
    return hold->kind == HOLD_OBJECT ? SN_OK : resource_use((struct resource *)hold->object, stream->tracker);
}

/* The driver changes a copy or a fill in an executable only within one kind of memory, and never a copy of a box.
 * Otherwise a new executable takes the place of the old one. */
static sn_status redirect(struct executable *executable, const struct bound *bound, struct stream *stream) {
    bool was_refused;
    TRY(binder_update(executable->binder, bound, executable->native, &was_refused));
    if (!was_refused)
        return SN_OK;
    TRY(binder_update_graph(executable->binder, stream));
    CUgraphExec replacement;
    TRY(instantiate(executable, &replacement));
    driver.cuGraphExecDestroy(executable->native);
    executable->native = replacement;
    binder_settle(executable->binder, bound);
    return SN_OK;
}

/* Resolves the arguments, and holds the context, the executable and its memory's mappings to the end of the scope. */
#define BEGIN_QUEUEING(e, executable, s, stream)                 \
    RESOLVE(executable, e, executable);                          \
    RESOLVE(stream, s, stream);                                  \
    TRY(require_same_device("executable", e->graph->device, s)); \
    ENTER(s->device);                                            \
    TRY(refuse_if_capturing(s, "queue an executable"));          \
    LOCK(&e->lock);                                              \
    GUARD(const struct holds *, unlock_layouts) = lock_layouts(&e->holds)

static sn_status use_holds(const struct executable *executable, struct stream *stream) {
    for (size_t i = 0; i < executable->holds.count; i++)
        TRY(use_hold(&executable->holds.items[i], stream));
    return SN_OK;
}

sn_status sn_executable_upload(sn_executable executable, sn_stream stream) {
    BEGIN();
    BEGIN_QUEUEING(e, executable, s, stream);
    TRY(use_holds(e, s));
    return DRIVER(cuGraphUpload, e->native, s->native);
}

static sn_status replay(sn_executable executable, const sn_binding *bindings, size_t count, sn_stream stream) {
    __attribute__((cleanup(bound_close))) struct bound bound;
    bound.count = 0;
    BEGIN_QUEUEING(e, executable, s, stream);
    TRY(bound_open(&bound, e->binder, bindings, count));
    TRY(use_holds(e, s));
    if (e->binder)
        TRY(redirect(e, &bound, s));
    /* A use lets a loan be published, so it is noted only when nothing more can be refused. */
    for (size_t i = 0; i < bound.count; i++)
        TRY(span_note(&bound.spans[i], s, s->device, false));
    return DRIVER(cuGraphLaunch, e->native, s->native);
}

sn_status sn_executable_launch(sn_executable executable, sn_stream stream) {
    BEGIN();
    return replay(executable, NULL, 0, stream);
}

sn_status sn_executable_launch_bound(sn_executable executable, const sn_binding *bindings, size_t count,
                                     sn_stream stream) {
    BEGIN();
    if (count > 0)
        REQUIRE(bindings);
    return replay(executable, bindings, count, stream);
}

static sn_status refuse_stand_ins(bool has_any) {
    return has_any ? fail(SN_UNSUPPORTED, "an executable cannot be changed where there are stand-ins; instantiate a "
                                          "graph instead")
                   : SN_OK;
}

sn_status sn_executable_update(sn_executable executable, sn_graph graph) {
    BEGIN();
    RESOLVE(executable, e, executable);
    OLD_HOLDS(replaced);
    EDIT_GRAPH(g, graph);
    TRY(check_complete(g));
    TRY(refuse_stand_ins(e->binder || has_stand_ins(&g->holds)));
    if (g->device != e->graph->device)
        return fail(SN_INVALID_ARGUMENT, "the graph is on another device than the executable");
    if (has_priorities(g) && !e->has_priorities)
        return fail(SN_UNSUPPORTED, "the executable was made without priorities; instantiate the graph instead");
    TRY(holds_add_all(&replaced, &g->holds, g != e->graph, 0));
    LOCK(&e->lock);
    CUgraphExecUpdateResultInfo why = {0};
    CUresult result = driver.cuGraphExecUpdate(e->native, g->native, &why);
    if (result == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE)
        return fail(SN_UNSUPPORTED, "%s; instantiate the graph instead",
                    why.result == CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED
                        ? "the graph has other nodes or another order"
                    : why.result == CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED
                        ? "a node is of another kind"
                        : "a node has changed more than the driver can follow");
    TRY(driver_check(result, "cuGraphExecUpdate"));
    struct holds old = e->holds;
    e->holds = replaced;
    replaced = old;
    return SN_OK;
}

struct update {
    struct executable *executable;
    CUgraphNode node;
};

static sn_status apply_by_updating(struct node_change *change, CUgraphNodeParams *parameters,
                                   const CUlaunchAttribute *attributes, size_t attribute_count) {
    const struct update *update = change->target;
    TRY(refuse_stand_ins(has_stand_ins(change->holds)));
    CUgraphNodeType type;
    TRY(DRIVER(cuGraphNodeGetType, update->node, &type));
    if (type != parameters->type)
        return fail(SN_INVALID_ARGUMENT, "the node is of kind %u, but the spec of kind %u", type, parameters->type);
    if (attribute_count > 0)
        return fail(SN_UNSUPPORTED, "a node keeps its cluster, cooperative and priority settings; leave them 0 here");
    return DRIVER(cuGraphExecNodeSetParams, update->executable->native, update->node, parameters);
}

#define EDIT_NODE(name, public, found, which) \
    RESOLVE(executable, name, public);        \
    TRY(refuse_stand_ins(name->binder));      \
    ENTER(name->graph->device);               \
    LOCK(&graphs_lock);                       \
    LOCK(&name->lock);                        \
    struct node *found;                       \
    TRY(find_node(name->graph, which, &found))

sn_status sn_executable_update_node(sn_executable executable, sn_node which, const sn_node_spec *spec) {
    BEGIN();
    REQUIRE(spec);
    READ_STRUCT(sn_node_spec, given, spec);
    OLD_HOLDS(replaced);
    EDIT_NODE(e, executable, found, which);
    uint32_t number = (uint32_t)which.id;
    for (size_t i = 0; i < e->holds.count; i++)
        if (e->holds.items[i].node != number)
            TRY(holds_add(&replaced, e->holds.items[i]));
    TRY(node_apply_spec(
        &(struct node_change){e->graph, &replaced, number, apply_by_updating, &(struct update){e, found->native}},
        &given));
    struct holds old = e->holds;
    e->holds = replaced;
    replaced = old;
    return SN_OK;
}

sn_status sn_executable_enable_node(sn_executable executable, sn_node which, bool enabled) {
    BEGIN();
    EDIT_NODE(e, executable, found, which);
    sn_status status = DRIVER(cuGraphNodeSetEnabled, e->native, found->native, enabled);
    if (status == SN_INVALID_ARGUMENT)
        explain_more("; only kernels, copies and fills can be switched off");
    return status;
}

/* A graph's lifetime, the names of its nodes, and the calls that only inspect it. */
#include "runtime/graph/graph.h"

#include <errno.h>

#include "base/process.h"
#include "driver/file_signal.h"

pthread_mutex_t graphs_lock;

/* Only glibc has a static initializer for a recursive mutex, so the first graph to be created sets the lock up. */
static void init_graphs_lock(void) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&graphs_lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

/* Runs when the handle is released. Executables keep the graph alive to look up its nodes, but they have holds of their
 * own, so the graph drops its holds now. */
static void graph_closed(struct object *object) {
    struct graph *graph = (struct graph *)object;
    __attribute__((cleanup(holds_free))) struct holds holds;
    LOCK(&graphs_lock);
    graph->released = true;
    holds = graph->holds;
    graph->holds = (struct holds){0};
}

static void graph_destroy(struct object *object) {
    struct graph *graph = (struct graph *)object;
    ENTER(graph->device);
    if (graph->root != graph)
        unref(graph->root);
    else if (graph->native)
        driver.cuGraphDestroy(graph->native);
    holds_free(&graph->holds);
    free(graph->nodes);
    free(graph);
}

sn_status graph_new(struct device *device, struct graph *root, struct graph **out) {
    static const struct object_type type = {graph_destroy, graph_closed};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, init_graphs_lock);
    NEW_OBJECT(graph, graph, &type);
    graph->device = device;
    graph->root = root ? ref(root) : graph;
    graph->serial = next_serial();
    *out = TAKE(graph);
    return SN_OK;
}

sn_status check_not_released(const struct graph *graph) {
    return graph->root->released ? fail(SN_BAD_HANDLE, "the graph, or the one that it is a body in, was released")
                                 : SN_OK;
}

sn_node node_name(const struct graph *root, size_t number) {
    return (sn_node){root->serial << 32 | number};
}

sn_status find_node(const struct graph *root, sn_node node, struct node **out) {
    size_t number = (uint32_t)node.id;
    if (number == 0 || number > root->node_count || node_name(root, number).id != node.id)
        return fail(SN_BAD_HANDLE, "the node is not one of this graph's");
    *out = &root->nodes[number - 1];
    return SN_OK;
}

sn_status sn_graph_create(sn_device device, sn_graph *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    ENTER(d);
    UNREFFED struct graph *graph = NULL;
    TRY(graph_new(d, NULL, &graph));
    TRY(DRIVER(cuGraphCreate, &graph->native, 0));
    return OPEN_HANDLE(graph, TAKE(graph), out);
}

sn_status sn_graph_release(sn_graph graph) {
    return RELEASE(graph, graph);
}

sn_status sn_graph_own(sn_graph graph, void (*destroy)(void *), void *argument) {
    BEGIN();
    EDIT_GRAPH(g, graph);
    UNREFFED struct callback *callback = NULL;
    TRY(callback_new(g->device, destroy, argument, &callback));
    TRY(holds_add(&g->root->holds, hold_of_resource(&callback->resource)));
    callback->at_retirement = true;
    return SN_OK;
}

sn_status sn_graph_nodes(sn_graph graph, sn_node *nodes, size_t capacity, size_t *count) {
    BEGIN_WITH_OUTPUT(count);
    EDIT_GRAPH(g, graph);
    if (capacity > 0)
        REQUIRE(nodes);
    for (size_t i = 0; i < g->root->node_count; i++)
        if (g->root->nodes[i].owner == g->native && ++*count <= capacity)
            nodes[*count - 1] = node_name(g->root, i + 1);
    return SN_OK;
}

sn_status sn_node_kind_of(sn_graph graph, sn_node node, sn_node_kind *out) {
    BEGIN_WITH_OUTPUT(out);
    EDIT_GRAPH(g, graph);
    struct node *found;
    TRY(find_node(g->root, node, &found));
    CUgraphNodeType type;
    TRY(DRIVER(cuGraphNodeGetType, found->native, &type));
    *out = (sn_node_kind)type;
    return SN_OK;
}

sn_status sn_graph_write_dot(sn_graph graph, const char *path) {
    BEGIN();
    EDIT_GRAPH(g, graph);
    REQUIRE(path);
    if (!driver.cuGraphDebugDotPrint)
        return driver_lacks("cuGraphDebugDotPrint");
    /* The driver would not say why it cannot open the file, so try that first. */
    CLOSED int fd = FD_OPEN(open(path, O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0666));
    if (fd < 0)
        return fail_errno("cannot write \"%s\"", path);
    WITHOUT_FILE_SIGNAL();
    CUresult result = driver.cuGraphDebugDotPrint(g->native, path, CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE);
    if (!file_signal_is_pending())
        return driver_check(result, "cuGraphDebugDotPrint");
    errno = EFBIG;
    return fail_errno("cannot write all of \"%s\"", path);
}

sn_status sn_graph_native(sn_graph graph, void **out) {
    BEGIN_WITH_OUTPUT(out);
    EDIT_GRAPH(g, graph);
    *out = g->native;
    return SN_OK;
}

sn_status sn_node_native(sn_graph graph, sn_node node, void **out) {
    BEGIN_WITH_OUTPUT(out);
    EDIT_GRAPH(g, graph);
    struct node *found;
    TRY(find_node(g->root, node, &found));
    *out = found->native;
    return SN_OK;
}

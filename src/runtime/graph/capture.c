/* Making a graph by capturing the work of streams. core/capture.c keeps track of the captures that are open. */
#include "runtime/graph/graph.h"

sn_status sn_capture_begin(sn_stream stream) {
    BEGIN();
    RESOLVE(stream, s, stream);
    ENTER(s->device);
    return capture_begin(s);
}

static sn_status list_nodes(struct graph *graph) {
    size_t count;
    TRY(DRIVER(cuGraphGetNodes, graph->native, NULL, &count));
    if (count == 0)
        return SN_OK;
    FREED CUgraphNode *natives = calloc(count, sizeof(CUgraphNode));
    if (!natives || !(graph->nodes = calloc(count, sizeof *graph->nodes)))
        return fail_no_memory();
    TRY(DRIVER(cuGraphGetNodes, graph->native, natives, &count));
    for (graph->node_capacity = count; graph->node_count < count; graph->node_count++)
        graph->nodes[graph->node_count] = (struct node){natives[graph->node_count], graph->native};
    return SN_OK;
}

sn_status sn_capture_end(sn_stream stream, sn_graph *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(stream, s, stream);
    ENTER(s->device);
    UNREFFED struct graph *graph = NULL;
    sn_status status = graph_new(s->device, NULL, &graph);
    if (status != SN_OK) { /* The capture ends even if this call fails. */
        capture_abandon(s);
        return status;
    }
    TRY(capture_end(s, &graph->native, &graph->holds));
    TRY(list_nodes(graph));
    return OPEN_HANDLE(graph, TAKE(graph), out);
}

/* Captures. While any is open, each use asks the driver which one its stream is in, so forks that other libraries make
 * are followed too. A stream enters a capture only under its lane's lock, so no release can slip its clean-up in. */
#include "runtime/graph.h"

atomic_size_t open_captures;
static struct link *captures;

sn_status refuse_during_captures(void) {
    return open_captures ? fail(SN_IN_USE, "that would ruin the capture that is in progress; end it first") : SN_OK;
}

static struct graph *graph_of(uint64_t capture) {
    EACH(graph, graph, captures)
        if (graph->capture == capture)
            return graph;
    return NULL;
}

static sn_status ask_driver(struct stream *stream, uint64_t *out) {
    ENTER_TO_QUEUE(stream->device);
    CUstreamCaptureStatus status;
    TRY(DRIVER(cuStreamGetCaptureInfo, stream->native, &status, out));
    *out = status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? *out : 0;
    return SN_OK;
}

sn_status capture_of(struct stream *stream, uint64_t *out) {
    *out = 0;
    if (open_captures)
        TRY(ask_driver(stream, out));
    if (*out) {
        LOCK(&graphs_lock);
        *out = graph_of(*out) ? *out : 0;
    }
    return SN_OK;
}

/* Only where memory can be unmapped does a replay care which part of it is used. */
static bool covers(const struct hold *old, const struct hold *new) {
    return old->object == new->object && old->has_priority >= new->has_priority &&
           (new->kind != HOLD_SPAN || !((struct storage *)new->object)->layout ||
            (old->offset == new->offset && old->size == new->size && old->device == new->device &&
             old->writing >= new->writing));
}

static sn_status hold_once(struct graph *graph, struct hold hold) {
    for (size_t i = graph->holds.count; i-- > 0;)
        if (covers(&graph->holds.items[i], &hold))
            return SN_OK;
    return holds_add(&graph->holds, hold);
}

/* What is captured on a partition's stream runs on that partition at every replay. */
static sn_status hold_partition(struct graph *graph, struct stream *stream) {
    return stream->partition ? hold_once(graph, hold_of_resource(stream->partition)) : SN_OK;
}

sn_status capture_use(struct stream *stream, struct hold hold) {
    uint64_t capture;
    TRY(ask_driver(stream, &capture));
    if (capture) {
        LOCK(&graphs_lock);
        struct graph *graph = graph_of(capture);
        if (graph) {
            TRY(hold_partition(graph, stream));
            return hold_once(graph, hold);
        }
    }
    return resource_use((struct resource *)hold.object, stream->lane);
}

static sn_status refuse_default_stream(const struct stream *stream) {
    return stream->native == CU_STREAM_LEGACY
               ? fail(SN_IN_USE, "the default stream cannot be captured; create a stream")
               : SN_OK;
}

sn_status capture_fork(uint64_t capture, struct stream *stream, CUevent event) {
    TRY(refuse_default_stream(stream));
    TRY(refuse_if_capturing(stream, "join a second capture"));
    LOCK(&graphs_lock);
    if (!graph_of(capture))
        return fail(SN_IN_USE, "the event was last recorded in a capture that has ended; record it again");
    TRY(require_same_device("capture", graph_of(capture)->device, stream));
    TRY(hold_partition(graph_of(capture), stream));
    TRY(holds_add(&graph_of(capture)->forks, (struct hold){&stream->object, HOLD_OBJECT}));
    LOCK(&stream->lane->lock);
    stream->lane->is_private = false;
    return DRIVER(cuStreamWaitEvent, stream->native, event, 0);
}

sn_status sn_capture_begin(sn_stream stream) {
    BEGIN();
    RESOLVE(stream, s, stream);
    TRY(refuse_default_stream(s));
    ENTER(s->device);
    UNREFFED struct graph *graph = NULL;
    TRY(graph_new(s->device, NULL, &graph));
    TRY(hold_partition(graph, s));
    LOCK(&graphs_lock);
    LOCK(&s->lane->lock);
    TRY(refuse_if_capturing(s, "begin a capture"));
    s->lane->is_private = false;
    TRY(DRIVER(cuStreamBeginCapture, s->native, CU_STREAM_CAPTURE_MODE_RELAXED));
    sn_status status = ask_driver(s, &graph->capture);
    if (status != SN_OK) {
        driver.cuStreamEndCapture(s->native, &graph->native);
        return status;
    }
    link_add(&captures, &graph->link);
    s->capture = TAKE(graph);
    open_captures++;
    return SN_OK;
}

/* Gives the stream's reference to the graph, or null. */
static struct graph *end_capture(struct stream *stream, CUresult *result) {
    LOCK(&graphs_lock);
    struct graph *graph = TAKE(stream->capture);
    if (graph) {
        *result = stream->lane->out_of_reach ? CUDA_SUCCESS : driver.cuStreamEndCapture(stream->native, &graph->native);
        link_remove(&graph->link);
        open_captures--;
        holds_free(&graph->forks);
    }
    return graph;
}

void capture_abandon(struct stream *stream) {
    if (open_captures)
        unref(end_capture(stream, &(CUresult){0}));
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
    CUresult result;
    UNREFFED struct graph *graph = end_capture(s, &result);
    if (!graph)
        return fail(SN_INVALID_ARGUMENT, "no capture began on this stream");
    TRY(driver_check(result, "cuStreamEndCapture"));
    TRY(list_nodes(graph));
    return OPEN_HANDLE(graph, TAKE(graph), out);
}

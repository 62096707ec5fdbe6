/* Capture and replay. A graph is a list of operations in the order of their capture. That order respects every fork and
 * join, so a replay simply queues them on one stream. */
#include "soft/soft.h"

struct cu_graph {
    struct operation *operations;
    size_t count;
    const struct operation *nodes; /* for an executable: the operations of its graph, whose addresses name its nodes */
    /* While it is being captured: */
    uint64_t id;
    CUstream origin;
    CUstreamCaptureMode mode;
    bool ruined;
};

/* An operation that owns its target frees it when it runs, so each copy of the operation needs its own copy of the
 * target. */
static CUresult duplicate(struct operation *operation) {
    void *copy = operation->owned ? malloc(operation->owned) : NULL;
    ONLY_IF(copy || !operation->owned, OUT_OF_MEMORY);
    if (copy)
        operation->target = memcpy(copy, operation->target, operation->owned);
    return CUDA_SUCCESS;
}

static CUresult append(CUgraph graph, struct operation operation) {
    struct operation *grown = realloc(graph->operations, (graph->count + 1) * sizeof *grown);
    ONLY_IF(grown, OUT_OF_MEMORY);
    graph->operations = grown;
    CHECK(duplicate(&operation));
    grown[graph->count++] = operation;
    return CUDA_SUCCESS;
}

static void free_graph(CUgraph graph) {
    for (size_t i = 0; i < graph->count; i++)
        free(graph->operations[i].owned ? graph->operations[i].target : NULL);
    free(graph->operations);
    free(graph);
    soft.live_objects--;
}

CUresult capture_operation(CUstream stream, const struct operation *operation) {
    CUresult result =
        stream->capture->ruined ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : append(stream->capture, *operation);
    free(operation->owned ? operation->target : NULL);
    stream->captured += result == CUDA_SUCCESS;
    return result;
}

CUresult refuse_capture(CUstream stream) {
    if (!stream->capture)
        return CUDA_SUCCESS;
    stream->capture->ruined = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult ruin_captures(bool only_global) {
    CUresult result = CUDA_SUCCESS;
    EACH(cu_stream, stream, soft.streams)
        if (stream->capture && (!only_global || stream->capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL))
            result = refuse_capture(stream);
    return result;
}

uint64_t capture_id(CUstream stream) {
    return stream->capture ? stream->capture->id : 0;
}

CUresult capture_wait(CUstream stream, uint64_t id, CUstream recorder, size_t position) {
    if (!id || capture_id(recorder) != id || (stream->capture && stream->capture != recorder->capture))
        return stream->capture ? refuse_capture(stream) : CUDA_ERROR_INVALID_VALUE;
    stream->capture = recorder->capture;
    if (stream != recorder && position > recorder->joined)
        recorder->joined = position;
    return CUDA_SUCCESS;
}

/* Takes every stream out of the capture. Returns whether each stream that forked from it was joined back. */
static bool close_capture(CUgraph graph) {
    bool joined = true;
    EACH(cu_stream, stream, soft.streams)
        if (stream->capture == graph) {
            joined &= stream == graph->origin || stream->joined == stream->captured;
            stream->capture = NULL;
            stream->captured = stream->joined = 0;
        }
    return joined;
}

void leave_capture(CUstream stream) {
    CUgraph graph = stream->capture;
    stream->capture = NULL;
    if (graph && graph->origin == stream) {
        close_capture(graph);
        free_graph(graph);
    }
}

/* A graph here is a list with no edges, so a capture cannot say which nodes its next one would depend on. */
CUresult soft_cuStreamGetCaptureInfo_v12030(CUstream stream, CUstreamCaptureStatus *status, uint64_t *id,
                                            CUgraph *graph, const CUgraphNode **dependencies,
                                            const CUgraphEdgeData **edges, size_t *count) {
    STREAM_CALL(GIVES_BACK, stream);
    ONLY_IF(!stream->capture || !(dependencies || edges || count), NOT_SUPPORTED);
    *status = !stream->capture          ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->ruined ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                        : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (id)
        *id = capture_id(stream);
    if (graph)
        *graph = stream->capture;
    return soft.fault;
}

CUresult soft_cuStreamGetCaptureInfo_v11030(CUstream stream, CUstreamCaptureStatus *status, uint64_t *id,
                                            CUgraph *graph, const CUgraphNode **dependencies, size_t *count) {
    return soft_cuStreamGetCaptureInfo_v12030(stream, status, id, graph, dependencies, NULL, count);
}

CUresult soft_cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, uint64_t *id) {
    return soft_cuStreamGetCaptureInfo_v11030(stream, status, id, NULL, NULL, NULL);
}

CUresult soft_cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *out) {
    return soft_cuStreamGetCaptureInfo(stream, out, NULL);
}

CUresult soft_cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    static uint64_t count;
    ONLY_IF(stream && stream != CU_STREAM_LEGACY, STREAM_CAPTURE_UNSUPPORTED);
    STREAM_CALL(0, stream);
    ONLY_IF(!stream->capture, ILLEGAL_STATE);
    SOFT_NEW(cu_graph, graph);
    *graph = (struct cu_graph){.id = ++count, .origin = stream, .mode = mode};
    stream->capture = graph;
    soft.live_objects++;
    return CUDA_SUCCESS;
}

CUresult soft_cuStreamEndCapture(CUstream stream, CUgraph *out) {
    STREAM_CALL(GIVES_BACK, stream);
    CUgraph graph = stream->capture;
    ONLY_IF(graph && graph->origin == stream, ILLEGAL_STATE);
    CUresult result = !close_capture(graph) ? CUDA_ERROR_STREAM_CAPTURE_UNJOINED
                      : graph->ruined       ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                                            : CUDA_SUCCESS;
    *out = result ? NULL : graph;
    if (result)
        free_graph(graph);
    return result;
}

CUresult soft_cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    SOFT_CALL(0);
    for (size_t i = 0; nodes && i < *count && i < graph->count; i++)
        nodes[i] = (CUgraphNode)&graph->operations[i];
    *count = graph->count;
    return CUDA_SUCCESS;
}

CUresult soft_cuGraphDestroy(CUgraph graph) {
    SOFT_CALL(GIVES_BACK);
    free_graph(graph);
    return CUDA_SUCCESS;
}

static CUresult clone_graph(CUgraph *out, CUgraph graph) {
    SOFT_NEW(cu_graph, copy);
    soft.live_objects++;
    for (size_t i = 0; i < graph->count; i++)
        if (append(copy, graph->operations[i]) != CUDA_SUCCESS) {
            free_graph(copy);
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
    *out = copy;
    return CUDA_SUCCESS;
}

CUresult soft_cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph, unsigned long long flags) {
    SOFT_CALL(NEEDS_CONTEXT);
    CHECK(clone_graph(out, graph));
    (*out)->nodes = graph->operations;
    return CUDA_SUCCESS;
}

CUresult soft_cuGraphClone(CUgraph *out, CUgraph graph) {
    SOFT_CALL(0);
    return clone_graph(out, graph);
}

CUresult soft_cuGraphExecNodeSetParams(CUgraphExec executable, CUgraphNode node, CUgraphNodeParams *parameters) {
    return change_node(&executable->operations[(struct operation *)node - executable->nodes], parameters, true);
}

CUresult soft_cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo *result) {
    SOFT_CALL(0);
    result->result = CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    ONLY_IF(executable->count == graph->count, GRAPH_EXEC_UPDATE_FAILURE);
    result->result = CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
    for (size_t i = 0; i < graph->count; i++)
        ONLY_IF(executable->operations[i].run == graph->operations[i].run, GRAPH_EXEC_UPDATE_FAILURE);
    CUgraph copy;
    CHECK(clone_graph(&copy, graph));
    struct operation *old = executable->operations;
    executable->operations = copy->operations;
    copy->operations = old;
    free_graph(copy);
    return CUDA_SUCCESS;
}

CUresult soft_cuGraphUpload(CUgraphExec executable, CUstream stream) {
    STREAM_CALL(0, stream);
    return CUDA_SUCCESS;
}

/* Replays must not overlap, so each waits for the one before. An executable keeps that replay's stream in `origin` and
 * its ticket in `id`. */
CUresult soft_cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    STREAM_CALL(0, stream);
    if (executable->origin && executable->origin != stream)
        CHECK(enqueue_wait(stream, executable->origin, executable->id));
    for (size_t i = 0; i < executable->count; i++) {
        struct operation operation = executable->operations[i];
        CHECK(duplicate(&operation));
        CHECK(enqueue(stream, &operation));
    }
    stream->references++;
    stream_unref(executable->origin);
    executable->origin = stream;
    executable->id = stream->queued;
    return CUDA_SUCCESS;
}

CUresult soft_cuGraphExecDestroy(CUgraphExec executable) {
    SOFT_CALL(GIVES_BACK);
    stream_unref(executable->origin);
    free_graph(executable);
    return CUDA_SUCCESS;
}

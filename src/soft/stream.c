/* Streams, each with a thread that runs its queue, and as much of capture as a guest can ruin. */
#include "soft/soft.h"

static struct link *streams;
static int stalls;

void stream_unref(CUstream stream) {
    if (stream && --stream->references == 0)
        free(stream);
}

static void *work(void *argument) {
    CUstream stream = argument;
    LOCK(&soft.lock);
    while (stream->done < stream->queued || !stream->destroyed) {
        if (stream->done == stream->queued) {
            pthread_cond_wait(&stream->work, &soft.lock);
            continue;
        }
        struct operation *operation = &stream->queue[stream->done % QUEUE_DEPTH];
        operation->run(operation);
        stream->done++;
        finish_frees(stream);
        pthread_cond_broadcast(&soft.progress);
    }
    link_remove(&stream->link);
    stream_unref(stream);
    return NULL;
}

static CUresult start_stream(CUstream *out, CUcontext context) {
    SOFT_NEW(cu_stream, stream);
    stream->context = context;
    stream->references = 1;
    pthread_cond_init(&stream->work, NULL);
    if (!thread_start("sennet-soft", work, stream)) {
        free(stream);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    link_add(&streams, &stream->link);
    *out = stream;
    return CUDA_SUCCESS;
}

CUresult find_stream(CUstream *stream) {
    ONLY_IF(*stream != CU_STREAM_PER_THREAD, NOT_SUPPORTED);
    if (*stream && *stream != CU_STREAM_LEGACY)
        return CUDA_SUCCESS;
    ONLY_IF(current_context(), INVALID_CONTEXT);
    struct soft_device *device = &soft.devices[current_context()->device];
    if (!device->default_stream)
        CHECK(start_stream(&device->default_stream, &device->primary));
    *stream = device->default_stream;
    return CUDA_SUCCESS;
}

#define STREAM_CALL(rules, stream) \
    SOFT_CALL(rules);              \
    CHECK(find_stream(&(stream)))

CUresult enqueue(CUstream stream, const struct operation *operation) {
    while (stalls > 0 || stream->queued - stream->done == QUEUE_DEPTH)
        pthread_cond_wait(&soft.progress, &soft.lock);
    if (stream->capture) {
        stream->captured++;
        return stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE ? CUDA_SUCCESS
                                                                  : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    }
    stream->queue[stream->queued++ % QUEUE_DEPTH] = *operation;
    pthread_cond_signal(&stream->work);
    return CUDA_SUCCESS;
}

CUresult await_ticket(CUstream stream, uint64_t ticket) {
    stream->references++;
    while (stream->done < ticket && !soft.fault)
        pthread_cond_wait(&soft.progress, &soft.lock);
    stream_unref(stream);
    return soft.fault;
}

static void await_idle(void) {
    for (bool busy = true; busy;) {
        busy = false;
        EACH(cu_stream, stream, streams)
            busy |= stream->done < stream->queued;
        if (busy)
            pthread_cond_wait(&soft.progress, &soft.lock);
    }
}

void stall(void) {
    stalls++;
    await_idle();
    stalls--;
    pthread_cond_broadcast(&soft.progress);
}

CUresult soft_cuCtxSynchronize(void) {
    SOFT_CALL(NEEDS_CONTEXT);
    CHECK(ruin_captures(false));
    await_idle();
    return soft.fault;
}

CUresult soft_cuStreamCreateWithPriority(CUstream *out, unsigned flags, int priority) {
    SOFT_CALL(NEEDS_CONTEXT);
    ONLY_IF(flags == CU_STREAM_NON_BLOCKING, NOT_SUPPORTED);
    CHECK(start_stream(out, current_context()));
    (*out)->priority = (int)later(earlier(priority, 0), -5);
    soft.live_objects++;
    return CUDA_SUCCESS;
}

CUresult soft_cuStreamDestroy(CUstream stream) {
    SOFT_CALL(GIVES_BACK);
    ONLY_IF(to_address(stream) > to_address(CU_STREAM_PER_THREAD), INVALID_HANDLE);
    stream->destroyed = true;
    stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    soft.live_objects--;
    pthread_cond_signal(&stream->work);
    return CUDA_SUCCESS;
}

CUresult soft_cuStreamGetCtx(CUstream stream, CUcontext *out) {
    STREAM_CALL(0, stream);
    *out = stream->context;
    return CUDA_SUCCESS;
}

CUresult soft_cuStreamGetPriority(CUstream stream, int *out) {
    STREAM_CALL(0, stream);
    *out = stream->priority;
    return CUDA_SUCCESS;
}

CUresult soft_cuStreamQuery(CUstream stream) {
    STREAM_CALL(UNSAFE, stream);
    CHECK(refuse_capture(stream));
    return stream->done == stream->queued ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult soft_cuStreamSynchronize(CUstream stream) {
    STREAM_CALL(UNSAFE, stream);
    CHECK(refuse_capture(stream));
    return await_ticket(stream, stream->queued);
}

static void write_value(struct operation *operation) {
    if (!soft.fault)
        atomic_store((_Atomic uint64_t *)operation->target, operation->number);
}

CUresult soft_cuStreamWriteValue64(CUstream stream, CUdeviceptr address, uint64_t value, unsigned flags) {
    STREAM_CALL(0, stream);
    ONLY_IF(address % sizeof value == 0 && region_at(address, sizeof value), INVALID_VALUE);
    return enqueue(stream, &(struct operation){write_value, to_pointer(address), .number = value});
}

static void call_host(struct operation *operation) {
    CUhostFn function;
    memcpy(&function, operation->arguments, sizeof function);
    DO_WORK(function(operation->target));
}

CUresult soft_cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument) {
    STREAM_CALL(0, stream);
    struct operation operation = {.run = call_host, .target = argument};
    memcpy(operation.arguments, &function, sizeof function);
    return enqueue(stream, &operation);
}

CUresult refuse_capture(CUstream stream) {
    if (!stream->capture)
        return CUDA_SUCCESS;
    stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult ruin_captures(bool only_global) {
    CUresult result = CUDA_SUCCESS;
    EACH(cu_stream, stream, streams)
        if (stream->capture && (!only_global || stream->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL))
            result = refuse_capture(stream);
    return result;
}

CUresult soft_cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *out) {
    STREAM_CALL(GIVES_BACK, stream);
    *out = stream->capture;
    return soft.fault;
}

CUresult soft_cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    ONLY_IF(stream && stream != CU_STREAM_LEGACY, STREAM_CAPTURE_UNSUPPORTED);
    STREAM_CALL(0, stream);
    ONLY_IF(!stream->capture, ILLEGAL_STATE);
    stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->capture_mode = mode;
    stream->captured = 0;
    return CUDA_SUCCESS;
}

/* A graph here can be counted, but not launched. */
struct cu_graph {
    size_t node_count;
};

CUresult soft_cuStreamEndCapture(CUstream stream, CUgraph *out) {
    STREAM_CALL(0, stream);
    CUstreamCaptureStatus was = stream->capture;
    stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    ONLY_IF(was, ILLEGAL_STATE);
    ONLY_IF(was == CU_STREAM_CAPTURE_STATUS_ACTIVE, STREAM_CAPTURE_INVALIDATED);
    SOFT_NEW(cu_graph, graph);
    graph->node_count = stream->captured;
    *out = graph;
    return CUDA_SUCCESS;
}

CUresult soft_cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    ONLY_IF(!nodes, NOT_SUPPORTED);
    *count = graph->node_count;
    return CUDA_SUCCESS;
}

CUresult soft_cuGraphDestroy(CUgraph graph) {
    free(graph);
    return CUDA_SUCCESS;
}

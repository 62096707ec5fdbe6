/* Streams, each with a thread that runs its queue. */
#include "soft/soft.h"

enum { MOST_URGENT = -5 };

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
        return system_refusal();
    }
    link_add(&soft.streams, &stream->link);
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

CUresult enqueue(CUstream stream, const struct operation *operation) {
    while (stalls > 0 || stream->queued - stream->done == QUEUE_DEPTH)
        pthread_cond_wait(&soft.progress, &soft.lock);
    if (stream->capture)
        return capture_operation(stream, operation);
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

static void wait_for_stream(struct operation *operation) {
    await_ticket(operation->target, operation->number);
    stream_unref(operation->target);
}

CUresult enqueue_wait(CUstream stream, CUstream other, uint64_t ticket) {
    other->references++;
    return enqueue(stream, &(struct operation){wait_for_stream, other, .number = ticket});
}

static void await_idle(void) {
    for (bool busy = true; busy;) {
        busy = false;
        EACH(cu_stream, stream, soft.streams)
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

CUresult soft_cuCtxSynchronize_v13000(CUcontext context) {
    SOFT_CALL(context ? 0 : NEEDS_CONTEXT);
    CHECK(ruin_captures(false));
    await_idle();
    return soft.fault;
}

CUresult soft_cuCtxSynchronize(void) {
    return soft_cuCtxSynchronize_v13000(NULL);
}

CUresult soft_cuStreamCreateWithPriority(CUstream *out, unsigned flags, int priority) {
    SOFT_CALL(NEEDS_CONTEXT);
    ONLY_IF(flags == CU_STREAM_NON_BLOCKING, NOT_SUPPORTED);
    CHECK(start_stream(out, current_context()));
    (*out)->priority = (int)later(earlier(priority, 0), MOST_URGENT);
    soft.live_objects++;
    return CUDA_SUCCESS;
}

CUresult soft_cuStreamDestroy(CUstream stream) {
    SOFT_CALL(GIVES_BACK);
    ONLY_IF(to_address(stream) > to_address(CU_STREAM_PER_THREAD), INVALID_HANDLE);
    stream->destroyed = true;
    leave_capture(stream);
    soft.live_objects--;
    pthread_cond_signal(&stream->work);
    return CUDA_SUCCESS;
}

CUresult soft_cuStreamGetCtx(CUstream stream, CUcontext *out) {
    STREAM_CALL(0, stream);
    *out = stream->context;
    return CUDA_SUCCESS;
}

CUresult soft_cuStreamGetCtx_v12050(CUstream stream, CUcontext *out, CUgreenCtx *green) {
    if (green)
        *green = NULL;
    return soft_cuStreamGetCtx(stream, out ? out : &(CUcontext){NULL});
}

CUresult soft_cuStreamGetPriority(CUstream stream, int *out) {
    STREAM_CALL(0, stream);
    *out = stream->priority;
    return CUDA_SUCCESS;
}

CUresult soft_cuStreamGetFlags(CUstream stream, unsigned *out) {
    *out = stream && stream != CU_STREAM_LEGACY ? CU_STREAM_NON_BLOCKING : 0;
    return CUDA_SUCCESS;
}

CUresult soft_cuCtxGetStreamPriorityRange(int *least, int *most) {
    *least = 0;
    *most = MOST_URGENT;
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

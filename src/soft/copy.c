/* Copies, fills, and the stream operations that write or wait for a value in memory. Every copy or fill is treated as a
 * box of rows, even if it has only one. */
#include "soft/soft.h"

struct box {
    size_t width, height, depth, pitches[2], rows[2]; /* first the target's, then the source's */
    uint32_t value, value_size;
};

/* Whether the context has the needed access to a span of memory. Access by the device that the memory is on also
 * counts, since that device may do the copy. Only a span of virtual memory may run from one region into the next. */
static bool allows(CUdeviceptr address, size_t size, CUcontext context, CUmemAccess_flags needed) {
    for (;;) {
        struct region *region = region_at(address, 1);
        if (!region || (region->kind == MAPPED &&
                        ((region->access[context->device] | region->access[region->device]) & needed) != needed))
            return false;
        size_t here = to_address(region->base) + region->size - address;
        if (size <= here || region->kind != MAPPED)
            return size <= here;
        address += here;
        size -= here;
    }
}

static size_t row_offset(const struct box *box, size_t side, size_t row) {
    return (row / box->height * box->rows[side] + row % box->height) * box->pitches[side];
}

static size_t extent(const struct box *box, size_t side) {
    return row_offset(box, side, box->height * box->depth - 1) + box->width;
}

static void write_rows(char *target, const char *source, const struct box *box) {
    for (size_t row = 0; row < box->height * box->depth; row++) {
        char *to = target + row_offset(box, 0, row);
        if (source)
            memmove(to, source + row_offset(box, 1, row), box->width);
        else if (box->value_size == 1)
            memset(to, (int)box->value, box->width);
        for (size_t x = 0; box->value_size > 1 && x < box->width; x += box->value_size)
            memcpy(to + x, box->value_size == 2 ? (const void *)&(uint16_t){(uint16_t)box->value} : &box->value,
                   box->value_size);
    }
}

static void copy(struct operation *operation) {
    DO_WORK(write_rows(operation->target, operation->source, (const void *)operation->arguments));
}

static void fill(struct operation *operation) {
    DO_WORK(write_rows(operation->target, NULL, (const void *)operation->arguments));
}

/* Queues a copy, or a fill if `from` is 0. A null context stands for the stream's. */
static CUresult queue_box(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                          struct box box, CUstream stream) {
    STREAM_CALL(0, stream);
    ONLY_IF(box.height > 0 && box.depth > 0, INVALID_VALUE);
    bool pageable_to = from && !region_at(to, 1), pageable_from = from && !region_at(from, 1);
    ONLY_IF(pageable_to || allows(to, extent(&box, 0), to_context ? to_context : stream->context,
                                  CU_MEM_ACCESS_FLAGS_PROT_READWRITE),
            INVALID_VALUE);
    ONLY_IF(
        !from || pageable_from ||
            allows(from, extent(&box, 1), from_context ? from_context : stream->context, CU_MEM_ACCESS_FLAGS_PROT_READ),
        INVALID_VALUE);
    struct operation operation = {from ? copy : fill, to_pointer(to), to_pointer(from)};
    memcpy(operation.arguments, &box, sizeof box);
    CHECK(enqueue(stream, &operation));
    return (pageable_to || pageable_from) && !stream->capture ? await_ticket(stream, stream->queued) : CUDA_SUCCESS;
}

CUresult soft_cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                                size_t size, CUstream stream) {
    return queue_box(to, to_context, from, from_context, (struct box){size, 1, 1}, stream);
}

CUresult soft_cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return queue_box(to, NULL, from, NULL, (struct box){size, 1, 1}, stream);
}

CUresult soft_cuMemcpy3DAsync(const CUDA_MEMCPY3D *c, CUstream stream) {
    ONLY_IF(c->srcMemoryType == CU_MEMORYTYPE_UNIFIED && c->dstMemoryType == CU_MEMORYTYPE_UNIFIED, NOT_SUPPORTED);
    struct box box = {c->WidthInBytes, c->Height, c->Depth, {c->dstPitch, c->srcPitch}, {c->dstHeight, c->srcHeight}};
    return queue_box(c->dstDevice, NULL, c->srcDevice, NULL, box, stream);
}

static CUresult queue_fill(CUdeviceptr to, size_t pitch, uint32_t value, uint32_t size, size_t width, size_t height,
                           CUstream stream) {
    return queue_box(to, NULL, 0, NULL, (struct box){width * size, height, 1, {pitch}, .value = value, size}, stream);
}

CUresult soft_cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream) {
    return queue_fill(to, size, byte, 1, size, 1, stream);
}

#define FILL_2D(bits, type)                                                                                       \
    CUresult soft_cuMemsetD2D##bits##Async(CUdeviceptr to, size_t pitch, type value, size_t width, size_t height, \
                                           CUstream stream) {                                                     \
        return queue_fill(to, pitch, value, sizeof value, width, height, stream);                                 \
    }
FILL_2D(8, unsigned char)
FILL_2D(16, unsigned short)
FILL_2D(32, unsigned)

/* For a write or a wait, `shape[0]` is the kind of operation and `shape[1]` its flags. */
static bool is_wide(const struct operation *operation) {
    return operation->shape[0] >= CU_STREAM_MEM_OP_WAIT_VALUE_64;
}

static void write_word(struct operation *operation) {
    if (!soft.fault && is_wide(operation))
        *(_Atomic uint64_t *)operation->target = operation->number;
    else if (!soft.fault)
        *(_Atomic uint32_t *)operation->target = (uint32_t)operation->number;
}

/* A 32-bit value is shifted into the top half, so that one comparison serves both widths. */
static bool has_arrived(const struct operation *operation) {
    unsigned shift = is_wide(operation) ? 0 : 32, how = operation->shape[1];
    uint64_t word = (shift ? *(_Atomic uint32_t *)operation->target : *(_Atomic uint64_t *)operation->target) << shift;
    uint64_t value = operation->number << shift;
    return how == CU_STREAM_WAIT_VALUE_GEQ   ? (word - value) >> 63 == 0
           : how == CU_STREAM_WAIT_VALUE_EQ  ? word == value
           : how == CU_STREAM_WAIT_VALUE_AND ? (word & value) != 0
                                             : ~(word | value) >> shift != 0;
}

static void await_word(struct operation *operation) {
    for (int64_t began = now(); !soft.fault && !has_arrived(operation);)
        DO_WORK(pause_polling(began, NEVER));
}

CUgraphNodeParams describe_operation(const struct operation *operation) {
    const struct box *box = (const void *)operation->arguments;
    if (operation->run == fill)
        return (CUgraphNodeParams){CU_GRAPH_NODE_TYPE_MEMSET,
                                   .memset = {to_address(operation->target), box->pitches[0], box->value,
                                              box->value_size, box->width / box->value_size, box->height}};
    if (operation->run == copy)
        return (CUgraphNodeParams){CU_GRAPH_NODE_TYPE_MEMCPY,
                                   .memcpy.copyParams = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                                                         .srcDevice = to_address(operation->source),
                                                         .srcPitch = box->pitches[1],
                                                         .srcHeight = box->rows[1],
                                                         .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                                                         .dstDevice = to_address(operation->target),
                                                         .dstPitch = box->pitches[0],
                                                         .dstHeight = box->rows[0],
                                                         .WidthInBytes = box->width,
                                                         .Height = box->height,
                                                         .Depth = box->depth}};
    if (operation->run == write_word || operation->run == await_word)
        return (CUgraphNodeParams){CU_GRAPH_NODE_TYPE_BATCH_MEM_OP};
    bool has_grid = operation->shape[0] > 0;
    return (CUgraphNodeParams){has_grid ? CU_GRAPH_NODE_TYPE_KERNEL : CU_GRAPH_NODE_TYPE_HOST};
}

CUresult soft_cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams *steps, unsigned flags) {
    STREAM_CALL(0, stream);
    for (unsigned i = 0; i < count; i++) {
        struct region *region = region_at(steps[i].waitValue.address, 1);
        ONLY_IF(region && region->kind != POOLED && region->kind != MANAGED, INVALID_VALUE);
    }
    for (; count-- > 0; steps++) {
        unsigned kind = steps->waitValue.operation;
        bool writes = kind == CU_STREAM_MEM_OP_WRITE_VALUE_32 || kind == CU_STREAM_MEM_OP_WRITE_VALUE_64;
        struct operation operation = {writes ? write_word : await_word, to_pointer(steps->waitValue.address),
                                      .shape = {kind, steps->waitValue.flags}};
        operation.number = is_wide(&operation) ? steps->waitValue.value64 : steps->waitValue.value;
        ONLY_IF(steps->waitValue.address % (is_wide(&operation) ? 8 : 4) == 0, INVALID_VALUE);
        CHECK(enqueue(stream, &operation));
    }
    return CUDA_SUCCESS;
}

CUresult soft_cuStreamWriteValue64(CUstream stream, CUdeviceptr address, uint64_t value, unsigned flags) {
    return soft_cuStreamBatchMemOp(
        stream, 1,
        &(CUstreamBatchMemOpParams){.waitValue = {CU_STREAM_MEM_OP_WRITE_VALUE_64, address, .value64 = value}}, 0);
}

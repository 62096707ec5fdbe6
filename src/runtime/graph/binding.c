#include "runtime/graph/binding.h"

#include <sennet/release.h>

#include "runtime/memory/create.h"

struct stand_in {
    struct storage *storage;
    bool is_written;    /* by a copy or a fill */
    unsigned alignment; /* the largest value that a fill writes, in bytes */
    /* What the executable points at now. A serial of 0 means that this is not known. */
    uint64_t bound_serial;
    CUdeviceptr bound_address;
};

/* A node that has pointers into stand-ins. */
struct bound_node {
    struct link link;
    CUgraphNode native;
    CUgraphNodeParams parameters;
    unsigned source_type, target_type; /* a copy's types of memory, as it was captured */
    char *arguments;                   /* of a kernel; `parameters` points into them */
    struct pointer_use {
        void *place; /* in `parameters` or `arguments` */
        size_t stand_in, offset;
    } * pointers;
    size_t pointer_count, pointer_capacity;
    uint64_t stand_ins; /* a bit for each one that it points into */
};

struct binder {
    struct device *device;
    CUgraph graph;
    struct link *nodes;
    size_t count;
    struct stand_in stand_ins[SN_MAX_STAND_INS];
};

/* A stand-in is virtual memory, as a frame is, because the driver updates a copy only within one kind of memory. */
sn_status sn_buffer_create_stand_in(sn_device device, size_t size, sn_buffer *out) {
    BEGIN_WITH_OUTPUT(out);
    TRY(check_allocation_size(size));
    /* The extra byte keeps a pointer to the end from being a pointer to another buffer. */
    SN_SCOPED sn_buffer memory = {0};
    TRY(buffer_create(device, SN_MEMORY_SHARED, size + 1, &memory));
    RESOLVE_STORAGE(storage, memory);
    storage->size = size;
    storage->is_stand_in = true;
    return buffer_open(ref(storage), (struct view){.size = size}, out);
}

static struct storage *stand_in_of(const struct hold *hold) {
    struct storage *storage = (struct storage *)hold->object;
    return hold->kind == HOLD_SPAN && storage->is_stand_in ? storage : NULL;
}

bool has_stand_ins(const struct holds *holds) {
    for (size_t i = 0; i < holds->count; i++)
        if (stand_in_of(&holds->items[i]))
            return true;
    return false;
}

/* Gives the binder's count if the storage is not one of its stand-ins. */
static size_t index_of(const struct binder *binder, const struct storage *storage) {
    size_t i = 0;
    while (i < binder->count && binder->stand_ins[i].storage != storage)
        i++;
    return i;
}

static sn_status list_stand_ins(struct binder *binder, const struct holds *holds) {
    for (size_t i = 0; i < holds->count; i++) {
        struct storage *storage = stand_in_of(&holds->items[i]);
        if (!storage || index_of(binder, storage) < binder->count)
            continue;
        if (binder->count == SN_MAX_STAND_INS)
            return fail(SN_LIMIT, "the graph has more than %d stand-ins; use slices of fewer", SN_MAX_STAND_INS);
        binder->stand_ins[binder->count++] = (struct stand_in){storage, .alignment = 1};
    }
    return SN_OK;
}

/* Remembers `place` if the 8 bytes there point into a stand-in. A copy or a fill that writes through the pointer gives
 * the size of its values, and anything else gives 0. */
static sn_status find_pointer(struct binder *binder, struct bound_node *node, void *place, unsigned written_size) {
    CUdeviceptr address;
    memcpy(&address, place, sizeof address);
    for (size_t i = 0; i < binder->count; i++) {
        struct stand_in *stand_in = &binder->stand_ins[i];
        size_t offset = address - stand_in->storage->address;
        if (offset > stand_in->storage->size)
            continue;
        TRY(MAKE_ROOM(node->pointers, node->pointer_count, node->pointer_capacity));
        node->pointers[node->pointer_count++] = (struct pointer_use){place, i, offset};
        node->stand_ins |= (uint64_t)1 << i;
        stand_in->is_written |= written_size > 0;
        stand_in->alignment = written_size > stand_in->alignment ? written_size : stand_in->alignment;
    }
    return SN_OK;
}

/* Gives a size of 0 past the last parameter. */
static sn_status locate_parameter(const CUDA_KERNEL_NODE_PARAMS *kernel, size_t index, size_t *offset, size_t *size) {
    if (!driver.cuFuncGetParamInfo || !driver.cuKernelGetParamInfo)
        return driver_lacks("cuFuncGetParamInfo");
    CUresult result = kernel->kern ? driver.cuKernelGetParamInfo(kernel->kern, index, offset, size)
                                   : driver.cuFuncGetParamInfo(kernel->func, index, offset, size);
    *size = result == CUDA_SUCCESS ? *size : 0;
    return result == CUDA_ERROR_INVALID_VALUE ? SN_OK : driver_check(result, "cuFuncGetParamInfo");
}

/* A launch has either a pointer to each argument, or a list of extras with one buffer of them all. */
static sn_status copy_argument(const CUDA_KERNEL_NODE_PARAMS *kernel, size_t index, size_t offset, size_t size,
                               char *to) {
    const char *packed = NULL;
    size_t packed_size = SIZE_MAX;
    for (void **extra = kernel->extra; extra && extra[0]; extra += 2)
        if (to_address(extra[0]) == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT)
            packed = extra[1];
        else if (to_address(extra[0]) == CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT)
            packed_size = *(size_t *)extra[1];
    if (kernel->kernelParams)
        memcpy(to, kernel->kernelParams[index], size);
    else if (!packed)
        return fail(SN_UNSUPPORTED, "the driver hides a kernel's arguments, so stand-ins cannot be found in them");
    else if (offset < packed_size)
        memcpy(to, packed + offset, smaller(size, packed_size - offset));
    return SN_OK;
}

static sn_status read_kernel(struct binder *binder, struct bound_node *node) {
    CUDA_KERNEL_NODE_PARAMS kernel = {0};
    TRY(DRIVER(cuGraphKernelNodeGetParams, node->native, &kernel));
    size_t count = 0, total = 0, offset = 0, size = 0;
    for (;; count++, total = offset + size) {
        TRY(locate_parameter(&kernel, count, &offset, &size));
        if (size == 0)
            break;
    }
    total = round_up(total, sizeof(void *));
    if (!(node->arguments = calloc(total + (count + 1) * sizeof(void *), 1)))
        return fail_no_memory();
    void **values = (void **)(void *)(node->arguments + total);
    for (size_t i = 0; i < count; i++) {
        TRY(locate_parameter(&kernel, i, &offset, &size));
        values[i] = node->arguments + offset;
        TRY(copy_argument(&kernel, i, offset, size, values[i]));
        for (size_t at = round_up(offset, sizeof(void *)); at + sizeof(void *) <= offset + size; at += sizeof(void *))
            TRY(find_pointer(binder, node, node->arguments + at, 0));
    }
    kernel.kernelParams = values;
    kernel.extra = NULL;
    node->parameters.kernel = kernel;
    return SN_OK;
}

static bool is_address(unsigned memory_type) {
    return memory_type == CU_MEMORYTYPE_DEVICE || memory_type == CU_MEMORYTYPE_UNIFIED;
}

static sn_status read_copy(struct binder *binder, struct bound_node *node) {
    CUDA_MEMCPY3D *copy = &node->parameters.memcpy.copyParams;
    TRY(DRIVER(cuGraphMemcpyNodeGetParams, node->native, copy));
    node->parameters.memcpy.copyCtx = binder->device->context;
    node->source_type = copy->srcMemoryType;
    node->target_type = copy->dstMemoryType;
    if (is_address(copy->srcMemoryType))
        TRY(find_pointer(binder, node, &copy->srcDevice, 0));
    return is_address(copy->dstMemoryType) ? find_pointer(binder, node, &copy->dstDevice, 1) : SN_OK;
}

static sn_status read_fill(struct binder *binder, struct bound_node *node) {
    CUDA_MEMSET_NODE_PARAMS fill = {0};
    TRY(DRIVER(cuGraphMemsetNodeGetParams, node->native, &fill));
    node->parameters.memset = (__typeof__(node->parameters.memset)){
        fill.dst, fill.pitch, fill.value, fill.elementSize, fill.width, fill.height, binder->device->context};
    return find_pointer(binder, node, &node->parameters.memset.dst, fill.elementSize);
}

static void node_free(struct bound_node *node) {
    link_remove(&node->link);
    free(node->pointers);
    free(node->arguments);
    free(node);
}

static sn_status read_node(struct binder *binder, CUgraphNode native) {
    NEW(bound_node, node);
    link_add(&binder->nodes, &node->link);
    node->native = native;
    TRY(DRIVER(cuGraphNodeGetType, native, &node->parameters.type));
    CUgraphNodeType type = node->parameters.type;
    TRY(type == SN_NODE_KERNEL ? read_kernel(binder, node)
        : type == SN_NODE_COPY ? read_copy(binder, node)
        : type == SN_NODE_FILL ? read_fill(binder, node)
                               : SN_OK);
    if (node->pointer_count == 0)
        node_free(node);
    return SN_OK;
}

/* The driver cannot copy a graph that allocates or branches, and a child's nodes are not among its parent's. */
static sn_status check_node_kind(struct binder *binder, CUgraphNode node) {
    CUgraphNodeType type;
    TRY(DRIVER(cuGraphNodeGetType, node, &type));
    const char *what = type == SN_NODE_CHILD         ? "a child"
                       : type == SN_NODE_ALLOCATE    ? "an allocation"
                       : type == SN_NODE_CONDITIONAL ? "a branch"
                                                     : NULL;
    return what ? fail(SN_UNSUPPORTED, "a graph with stand-ins cannot have %s; put that in a graph of its own", what)
                : SN_OK;
}

static sn_status each_node(struct binder *binder, CUgraph graph, sn_status (*visit)(struct binder *, CUgraphNode)) {
    size_t count;
    TRY(DRIVER(cuGraphGetNodes, graph, NULL, &count));
    FREED CUgraphNode *nodes = calloc(count + 1, sizeof(CUgraphNode));
    if (!nodes)
        return fail_no_memory();
    if (count > 0)
        TRY(DRIVER(cuGraphGetNodes, graph, nodes, &count));
    for (size_t i = 0; i < count; i++)
        TRY(visit(binder, nodes[i]));
    return SN_OK;
}

sn_status binder_new(const struct graph *graph, struct binder **out) {
    NEW(binder, binder);
    *out = binder;
    binder->device = graph->device;
    TRY(list_stand_ins(binder, &graph->holds));
    TRY(each_node(binder, graph->native, check_node_kind));
    TRY(DRIVER(cuGraphClone, &binder->graph, graph->native));
    TRY(each_node(binder, binder->graph, read_node));
    uint64_t found = 0;
    EACH(bound_node, node, binder->nodes)
        found |= node->stand_ins;
    for (size_t i = 0; i < binder->count; i++)
        if (!(found >> i & 1))
            return fail(SN_UNSUPPORTED,
                        "no kernel, copy or fill was given the address of the stand-in of %zu bytes, so a replay "
                        "could not redirect it; pass it as an argument, not through memory",
                        (size_t)binder->stand_ins[i].storage->size);
    return SN_OK;
}

void binder_free(struct binder *binder) {
    if (!binder)
        return;
    EACH(bound_node, node, binder->nodes)
        node_free(node);
    if (binder->graph)
        driver.cuGraphDestroy(binder->graph);
    free(binder);
}

CUgraph binder_graph(const struct binder *binder) {
    return binder->graph;
}

static sn_status open_binding(struct bound *bound, const struct binder *binder, sn_binding binding) {
    SPAN_CLOSED struct span named = {0};
    TRY(span_open(binding.stand_in, "stand_in", &named));
    if (!named.storage->is_stand_in)
        return fail(SN_INVALID_ARGUMENT, "`stand_in` is not from sn_buffer_create_stand_in; are the two swapped?");
    size_t index = binder ? index_of(binder, named.storage) : 0;
    if (!binder || index == binder->count)
        return fail(SN_INVALID_ARGUMENT, "the graph does not have this stand-in; queue its work on the captured "
                                         "stream, and for other code, call sn_buffer_address during the capture");
    if (named.size != named.storage->size)
        return fail(SN_INVALID_ARGUMENT, "`stand_in` is a slice; bind the whole stand-in, and its slices follow");
    struct span *span = &bound->spans[index];
    if (span->pin)
        return fail(SN_INVALID_ARGUMENT, "the stand-in is bound twice");
    TRY(span_open(binding.buffer, "buffer", span));
    const struct stand_in *stand_in = &binder->stand_ins[index];
    if (span->size != named.size)
        return fail(SN_INVALID_ARGUMENT, "the buffer has %zu bytes, but its stand-in has %zu%s", span->size, named.size,
                    span->size > named.size ? "; bind a slice" : "");
    if (span->storage->graph)
        return fail(SN_INVALID_ARGUMENT, "the buffer exists only inside the graph that allocates it");
    if (stand_in->is_written && span->read_only)
        return fail(SN_DENIED, "the buffer is read-only, but a copy or a fill in the graph writes its stand-in");
    if (span->address % stand_in->alignment != 0)
        return fail(SN_INVALID_ARGUMENT, "a fill in the graph needs the buffer's address to be a multiple of %u",
                    stand_in->alignment);
    return span_check(span, binder->device, stand_in->is_written);
}

/* Writes the bound addresses into the binder's description of a node. */
static sn_status point(struct bound_node *node, const struct bound *bound) {
    CUDA_MEMCPY3D *c = &node->parameters.memcpy.copyParams;
    for (const struct pointer_use *use = node->pointers; use < node->pointers + node->pointer_count; use++) {
        const struct span *span = &bound->spans[use->stand_in];
        memcpy(use->place, &(CUdeviceptr){span->address + use->offset}, sizeof(CUdeviceptr));
        bool may_be_on_host = span->storage->kind >= SN_MEMORY_PINNED;
        if (use->place == &c->srcDevice)
            c->srcMemoryType = may_be_on_host ? memory_type_of(span->storage) : node->source_type;
        if (use->place == &c->dstDevice)
            c->dstMemoryType = may_be_on_host ? memory_type_of(span->storage) : node->target_type;
    }
    if (node->parameters.type != SN_NODE_COPY || c->Height * c->Depth != 1 || !is_address(c->srcMemoryType) ||
        !is_address(c->dstMemoryType))
        return SN_OK;
    CUdeviceptr to = c->dstDevice + c->dstXInBytes, from = c->srcDevice + c->srcXInBytes;
    if (to < from + c->WidthInBytes && from < to + c->WidthInBytes)
        return fail(SN_INVALID_ARGUMENT, "with these bindings, a copy in the graph would overlap its own source");
    return SN_OK;
}

sn_status bound_open(struct bound *bound, struct binder *binder, const sn_binding *bindings, size_t count) {
    for (; binder && bound->count < binder->count; bound->count++)
        bound->spans[bound->count] = (struct span){0};
    for (size_t i = 0; i < count; i++) {
        sn_status status = open_binding(bound, binder, bindings[i]);
        if (status != SN_OK) {
            explain_more(" (binding %zu)", i);
            return status;
        }
    }
    for (size_t i = 0; binder && i < binder->count; i++)
        if (!bound->spans[i].pin)
            return fail(SN_INVALID_ARGUMENT,
                        "the stand-in of %zu bytes has no binding; give sn_executable_launch_bound one for each of the "
                        "graph's %zu",
                        (size_t)binder->stand_ins[i].storage->size, binder->count);
    EACH(bound_node, node, binder ? binder->nodes : NULL)
        TRY(point(node, bound));
    return SN_OK;
}

void bound_close(struct bound *bound) {
    while (bound->count > 0)
        span_close(&bound->spans[--bound->count]);
}

void binder_settle(struct binder *binder, const struct bound *bound) {
    for (size_t i = 0; i < bound->count; i++) {
        binder->stand_ins[i].bound_serial = bound->spans[i].storage->serial;
        binder->stand_ins[i].bound_address = bound->spans[i].address;
    }
}

sn_status binder_update(struct binder *binder, const struct bound *bound, CUgraphExec executable, bool *was_refused) {
    uint64_t moved = 0;
    for (size_t i = 0; i < bound->count; i++) {
        struct stand_in *stand_in = &binder->stand_ins[i];
        const struct span *span = &bound->spans[i];
        if (!stand_in->bound_serial || stand_in->bound_serial != span->storage->serial ||
            stand_in->bound_address != span->address) {
            moved |= (uint64_t)1 << i;
            stand_in->bound_serial = 0; /* A failure below may leave only some of its nodes updated. */
        }
    }
    *was_refused = false;
    EACH(bound_node, node, binder->nodes) {
        if (!(node->stand_ins & moved))
            continue;
        if (!driver.cuGraphExecNodeSetParams)
            return driver_lacks("cuGraphExecNodeSetParams");
        CUresult result = driver.cuGraphExecNodeSetParams(executable, node->native, &node->parameters);
        *was_refused = result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED ||
                       result == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
        if (*was_refused)
            return SN_OK;
        TRY(driver_check(result, "cuGraphExecNodeSetParams"));
    }
    binder_settle(binder, bound);
    return SN_OK;
}

sn_status binder_update_graph(struct binder *binder, struct stream *stream) {
    EACH(bound_node, node, binder->nodes)
        TRY(DRIVER(cuGraphNodeSetParams, node->native, &node->parameters));
    /* Every replay has used the executable's holds, and this is one of them. */
    return resource_join(&binder->stand_ins[0].storage->resource, stream->tracker);
}

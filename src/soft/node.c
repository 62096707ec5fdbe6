/* Reading a captured graph's nodes, and changing their arguments and addresses. A node is an operation of its graph.
 * As with a GPU's driver, the caller must not use one graph on several threads at once. */
#include "soft/soft.h"

static bool is_launch(const struct operation *operation) {
    return describe_operation(operation).type == CU_GRAPH_NODE_TYPE_KERNEL;
}

static char *arguments_of(struct operation *launch) {
    return launch->owned ? launch->target : launch->arguments;
}

CUresult soft_cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
    return soft_cuKernelGetParamInfo(function, index, offset, size);
}

CUresult soft_cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *out) {
    SOFT_CALL(0);
    *out = describe_operation((struct operation *)node).type;
    return CUDA_SUCCESS;
}

/* The arguments are given as one buffer. The list that points to it lasts until the thread's next such call. */
CUresult soft_cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *out) {
    static _Thread_local void *extra[3];
    SOFT_CALL(0);
    struct operation *launch = (struct operation *)node;
    ONLY_IF(is_launch(launch), INVALID_VALUE);
    extra[0] = to_pointer(CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT);
    extra[1] = arguments_of(launch);
    const unsigned *s = launch->shape;
    *out = (CUDA_KERNEL_NODE_PARAMS){(CUfunction)launch->source, s[0], s[1], s[2], s[3], s[4], s[5], .extra = extra};
    return CUDA_SUCCESS;
}

CUresult soft_cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D *out) {
    SOFT_CALL(0);
    CUgraphNodeParams found = describe_operation((struct operation *)node);
    ONLY_IF(found.type == CU_GRAPH_NODE_TYPE_MEMCPY, INVALID_VALUE);
    *out = found.memcpy.copyParams;
    return CUDA_SUCCESS;
}

CUresult soft_cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS *out) {
    SOFT_CALL(0);
    CUgraphNodeParams found = describe_operation((struct operation *)node);
    ONLY_IF(found.type == CU_GRAPH_NODE_TYPE_MEMSET, INVALID_VALUE);
    memcpy(out, &found.memset, sizeof *out);
    return CUDA_SUCCESS;
}

static CUresult change_arguments(struct operation *launch, const CUgraphNodeParams *given) {
    ONLY_IF(given->kernel.func == launch->source && given->kernel.kernelParams, NOT_SUPPORTED);
    const char *shape = (const char *)given + offsetof(CUgraphNodeParams, kernel.gridDimX);
    ONLY_IF(memcmp(shape, launch->shape, 6 * sizeof(unsigned)) == 0, NOT_SUPPORTED);
    for (size_t i = 0, offset, size;; i++) {
        CUresult result = soft_cuFuncGetParamInfo(given->kernel.func, i, &offset, &size);
        if (result != CUDA_SUCCESS)
            return result == CUDA_ERROR_INVALID_VALUE ? CUDA_SUCCESS : result;
        memcpy(arguments_of(launch) + offset, given->kernel.kernelParams[i], size);
    }
}

/* An executable's copy or fill stays in one kind of memory. Memory that has since been freed could have been any. */
static bool may_move(const void *old, CUdeviceptr new, bool is_instantiated) {
    const struct region *from = region_at(to_address(old), 1), *to = region_at(new, 1);
    return to_address(old) == new || (to && (!is_instantiated || !from || from->kind == to->kind));
}

static CUresult change_addresses(struct operation *operation, const CUgraphNodeParams *given, bool is_instantiated) {
    SOFT_CALL(0);
    CUgraphNodeParams old = describe_operation(operation);
    ONLY_IF(given->type == old.type, INVALID_VALUE);
    CUdeviceptr to = given->memset.dst, from = 0;
    if (old.type == CU_GRAPH_NODE_TYPE_MEMCPY) {
        const CUDA_MEMCPY3D *a = &old.memcpy.copyParams, *b = &given->memcpy.copyParams;
        ONLY_IF(!is_instantiated || a->Height * a->Depth == 1, INVALID_VALUE);
        ONLY_IF(a->WidthInBytes == b->WidthInBytes && a->Height == b->Height && a->Depth == b->Depth, NOT_SUPPORTED);
        to = b->dstDevice;
        from = b->srcDevice;
    } else {
        ONLY_IF(old.type == CU_GRAPH_NODE_TYPE_MEMSET, NOT_SUPPORTED);
        ONLY_IF(old.memset.value == given->memset.value && old.memset.elementSize == given->memset.elementSize &&
                    old.memset.width == given->memset.width && old.memset.height == given->memset.height,
                NOT_SUPPORTED);
    }
    ONLY_IF(may_move(operation->target, to, is_instantiated) && may_move(operation->source, from, is_instantiated),
            INVALID_VALUE);
    operation->target = to_pointer(to);
    operation->source = to_pointer(from);
    return CUDA_SUCCESS;
}

CUresult change_node(struct operation *operation, const CUgraphNodeParams *parameters, bool is_instantiated) {
    return is_launch(operation) && parameters->type == CU_GRAPH_NODE_TYPE_KERNEL
               ? change_arguments(operation, parameters)
               : change_addresses(operation, parameters, is_instantiated);
}

CUresult soft_cuGraphNodeSetParams(CUgraphNode node, CUgraphNodeParams *parameters) {
    return change_node((struct operation *)node, parameters, false);
}

/* Launches, and the attributes of kernels that limit them. A launch calls a host build, or runs the interpreter. */
#include <sennet/library.h>

#include "soft/soft.h"

enum { MAX_HOST_PARAMETERS = 24, ARGUMENT_ALIGNMENT = 16 };

/* Gives where a parameter lies among a launch's arguments, or false if the kernel has fewer. */
static bool find_parameter(CUkernel kernel, size_t index, size_t *offset, size_t *size) {
    if (kernel->ptx && index < kernel->ptx->parameter_count) {
        *offset = kernel->ptx->parameters[index].offset;
        *size = kernel->ptx->parameters[index].size;
        return true;
    }
    if (kernel->ptx)
        return false;
    const size_t *sizes = kernel->host->sizes;
    for (*offset = 0; *sizes && index > 0; index--)
        *offset += round_up(*sizes++, ARGUMENT_ALIGNMENT);
    return (*size = *sizes) > 0;
}

CUresult soft_cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *size) {
    SOFT_CALL(0);
    return find_parameter(kernel, index, offset, size) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* A fault must mean that all work has stopped, so this waits for that. */
static void fault(CUresult result, const char *message) {
    soft.is_faulting = true;
    while (soft.working > 0)
        pthread_cond_wait(&soft.progress, &soft.lock);
    if (!soft.fault)
        stpcpy(soft.fault_message, message);
    soft.fault = soft.fault ? soft.fault : result;
}

static void call_host_build(struct operation *operation, CUkernel kernel, char *bytes) {
    const unsigned *shape = operation->shape;
    void *arguments[MAX_HOST_PARAMETERS];
    for (size_t i = 0; kernel->host->sizes[i]; bytes += round_up(kernel->host->sizes[i++], ARGUMENT_ALIGNMENT))
        arguments[i] = bytes;
    int trapped = 0;
    DO_WORK(trapped = kernel->host->run((sn_host_dim){shape[0], shape[1], shape[2]},
                                        (sn_host_dim){shape[3], shape[4], shape[5]}, arguments));
    if (trapped)
        fault(CUDA_ERROR_LAUNCH_FAILED, "");
}

static void interpret(struct operation *operation, CUkernel kernel, char *bytes) {
    const unsigned *shape = operation->shape;
    struct ptx_launch launch = {kernel->library->module,
                                kernel->ptx,
                                {shape[0], shape[1], shape[2]},
                                {shape[3], shape[4], shape[5]},
                                .shared_bytes = (uint32_t)operation->number,
                                .is_cooperative = operation->number >> 32,
                                .parameters = bytes,
                                .device = (int)shape[6],
                                .memory = &kernel_memory,
                                .has_faulted = &soft.is_faulting};
    char message[PTX_MESSAGE_SIZE];
    enum ptx_result result = PTX_OK;
    DO_WORK(result = ptx_run(&launch, message));
    while (result == PTX_STOPPED && !soft.fault) /* Its stream must not seem to have finished well. */
        pthread_cond_wait(&soft.progress, &soft.lock);
    if (result != PTX_OK && result != PTX_STOPPED)
        fault(result == PTX_BAD_ADDRESS      ? CUDA_ERROR_ILLEGAL_ADDRESS
              : result == PTX_MISALIGNED     ? CUDA_ERROR_MISALIGNED_ADDRESS
              : result == PTX_STACK_OVERFLOW ? CUDA_ERROR_HARDWARE_STACK_ERROR
              : result == PTX_ASSERTION      ? CUDA_ERROR_ASSERT
                                             : CUDA_ERROR_LAUNCH_FAILED,
              message);
}

static void run(struct operation *operation) {
    CUkernel kernel = (CUkernel)operation->source;
    (kernel->ptx ? interpret : call_host_build)(operation, kernel,
                                                operation->target ? operation->target : operation->arguments);
    free(operation->target);
}

/* How many of the kernel's blocks a GPU with one multiprocessor would run at once. */
static size_t occupancy(CUkernel kernel, size_t threads, size_t shared_bytes) {
    if (threads > kernel->ptx->max_threads || shared_bytes > kernel->max_dynamic_shared)
        return 0;
    size_t shared = kernel->ptx->shared_bytes + shared_bytes;
    return smaller(smaller(RESIDENT_BLOCKS, RESIDENT_THREADS / round_up(threads, 32)),
                   PTX_MAX_SHARED / (shared ? shared : 1));
}

static CUresult check_shape(CUkernel kernel, const CUlaunchConfig *c, bool is_cooperative) {
    ONLY_IF(kernel->ptx || (c->sharedMemBytes == 0 && !is_cooperative), NOT_SUPPORTED);
    ONLY_IF(c->gridDimX - 1 < INT32_MAX && c->gridDimY - 1 < 65535 && c->gridDimZ - 1 < 65535, INVALID_VALUE);
    ONLY_IF(c->blockDimX - 1 < 1024 && c->blockDimY - 1 < 1024 && c->blockDimZ - 1 < 64, INVALID_VALUE);
    unsigned block[] = {c->blockDimX, c->blockDimY, c->blockDimZ}, threads = block[0] * block[1] * block[2];
    ONLY_IF(threads <= 1024, INVALID_VALUE);
    if (!kernel->ptx)
        return CUDA_SUCCESS;
    const unsigned *required = kernel->ptx->required_block;
    if (required[0] && memcmp(block, required, sizeof block) != 0)
        return refuse_because(CUDA_ERROR_INVALID_VALUE, "the kernel requires blocks of %u x %u x %u threads",
                              required[0], required[1], required[2]);
    if (threads > kernel->ptx->max_threads)
        return refuse_because(CUDA_ERROR_INVALID_VALUE, "the kernel's launch bounds allow %u threads in a block",
                              kernel->ptx->max_threads);
    ONLY_IF(c->sharedMemBytes <= kernel->max_dynamic_shared, INVALID_VALUE);
    uint64_t blocks = (uint64_t)c->gridDimX * c->gridDimY * c->gridDimZ;
    ONLY_IF(!is_cooperative || blocks <= occupancy(kernel, threads, c->sharedMemBytes), COOPERATIVE_LAUNCH_TOO_LARGE);
    return CUDA_SUCCESS;
}

/* A priority changes nothing, since every stream has a thread of its own. */
CUresult soft_cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction kernel, void **arguments, void **extra) {
    CUstream stream = c->hStream;
    STREAM_CALL(0, stream);
    ONLY_IF(!extra, NOT_SUPPORTED);
    bool is_cooperative = false;
    for (const CUlaunchAttribute *attribute = c->attrs; c->numAttrs && attribute < c->attrs + c->numAttrs; attribute++)
        if (attribute->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
            is_cooperative = attribute->value.cooperative;
        else
            ONLY_IF(attribute->id == CU_LAUNCH_ATTRIBUTE_PRIORITY, NOT_SUPPORTED);
    CHECK(link_kernel(kernel));
    CHECK(check_shape(kernel, c, is_cooperative));
    struct operation operation = {run, NULL, kernel, (uint64_t)is_cooperative << 32 | c->sharedMemBytes,
                                  .shape = {c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY,
                                            c->blockDimZ, (unsigned)stream->context->device}};
    size_t count = 0, total = 0, offset, size;
    for (; find_parameter(kernel, count, &offset, &size); count++)
        total = round_up(offset + size, ARGUMENT_ALIGNMENT);
    if (total > sizeof operation.arguments)
        ONLY_IF(operation.target = calloc(1, operation.owned = total), OUT_OF_MEMORY);
    for (size_t i = 0; i < count && find_parameter(kernel, i, &offset, &size); i++)
        memcpy((operation.target ? (char *)operation.target : operation.arguments) + offset, arguments[i], size);
    return enqueue(stream, &operation);
}

CUresult soft_cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                             unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream,
                             void **arguments, void **extra) {
    CUlaunchConfig config = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream};
    return soft_cuLaunchKernelEx(&config, function, arguments, extra);
}

#define PTX_KERNEL_CALL(kernel)            \
    SOFT_CALL(0);                          \
    CHECK(require_ptx((kernel)->library)); \
    CHECK(link_kernel(kernel))

/* The public names of attributes have the driver's numbers. */
CUresult soft_cuFuncGetAttribute(int *out, CUfunction_attribute attribute, CUfunction kernel) {
    enum { ATTRIBUTES = 16, USUAL_REGISTERS = 32 }; /* Only a GPU's compiler knows how many registers it would use. */
    PTX_KERNEL_CALL(kernel);
    const int values[ATTRIBUTES] = {[SN_KERNEL_MAX_THREADS] = (int)kernel->ptx->max_threads,
                                    [SN_KERNEL_STATIC_SHARED] = (int)kernel->ptx->shared_bytes,
                                    [SN_KERNEL_CONSTANT_BYTES] = (int)kernel->library->module->constant_bytes,
                                    [SN_KERNEL_LOCAL_BYTES] = (int)kernel->ptx->local_bytes,
                                    [SN_KERNEL_REGISTERS] = USUAL_REGISTERS,
                                    [SN_KERNEL_MAX_DYNAMIC_SHARED] = (int)kernel->max_dynamic_shared,
                                    [SN_KERNEL_SHARED_CARVEOUT] = kernel->carveout};
    ONLY_IF((unsigned)attribute < ATTRIBUTES, INVALID_VALUE);
    *out = values[attribute];
    return CUDA_SUCCESS;
}

CUresult soft_cuFuncSetAttribute(CUfunction kernel, CUfunction_attribute attribute, int value) {
    PTX_KERNEL_CALL(kernel);
    if (attribute == SN_KERNEL_SHARED_CARVEOUT && value >= -1 && value <= 100)
        kernel->carveout = value;
    else if (attribute == SN_KERNEL_MAX_DYNAMIC_SHARED &&
             fits(kernel->ptx->shared_bytes, (size_t)value, PTX_MAX_SHARED))
        kernel->max_dynamic_shared = (size_t)value;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

CUresult soft_cuOccupancyMaxActiveBlocksPerMultiprocessor(int *out, CUfunction kernel, int threads,
                                                          size_t shared_bytes) {
    PTX_KERNEL_CALL(kernel);
    ONLY_IF(threads > 0, INVALID_VALUE);
    *out = (int)occupancy(kernel, (size_t)threads, shared_bytes);
    return CUDA_SUCCESS;
}

/* Any size of block is as good as another here. */
CUresult soft_cuOccupancyMaxPotentialBlockSize(int *blocks, int *threads, CUfunction kernel, size_t (*shared_for)(int),
                                               size_t shared_bytes, int limit) {
    SOFT_CALL(NEEDS_CONTEXT);
    CHECK(link_kernel(kernel));
    size_t size = smaller(256, kernel->ptx ? kernel->ptx->max_threads : 256);
    *blocks = kernel->ptx && size ? (int)occupancy(kernel, size, shared_bytes) : !shared_bytes;
    *threads = *blocks ? (int)size : 0;
    return CUDA_SUCCESS;
}

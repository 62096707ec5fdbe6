/* Devices, contexts, and the rules that every call checks. */
#include <sennet/soft.h>
#include <stdarg.h>
#include <stdio.h>

#include "driver/driver.h"
#include "soft/soft.h"

struct soft soft = {.lock = PTHREAD_MUTEX_INITIALIZER, .progress = PTHREAD_COND_INITIALIZER};

static _Thread_local struct {
    CUcontext stack[16]; /* the current one is at `depth` */
    size_t depth;
    CUstreamCaptureMode capture_mode;
    unsigned calls_to_failure;
    CUresult refusal; /* what the thread's last call returned, if it kept a `cause` */
    char cause[1024];
} thread;

CUresult refuse_because(CUresult result, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(thread.cause, sizeof thread.cause, format, arguments);
    va_end(arguments);
    return thread.refusal = result;
}

/* A fault's message never changes once the fault is set. */
const char *cause_of(CUresult result) {
    if (!is_fault(result) || forked)
        return result == thread.refusal ? thread.cause : "";
    LOCK(&soft.lock);
    return soft.fault ? soft.fault_message : "";
}

unsigned sn_soft_fail_call(unsigned nth) {
    unsigned left = thread.calls_to_failure;
    thread.calls_to_failure = nth;
    return left;
}

size_t sn_soft_live_objects(void) {
    if (forked)
        return 0;
    LOCK(&soft.lock);
    close_unused_exports();
    return soft.live_objects;
}

CUresult check_rules(unsigned rules) {
    thread.refusal = CUDA_SUCCESS;
    if (rules & NEEDS_CONTEXT)
        ONLY_IF(current_context(), INVALID_CONTEXT);
    if ((rules & UNSAFE) && thread.capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED)
        CHECK(ruin_captures(true));
    if (rules & GIVES_BACK)
        return CUDA_SUCCESS;
    ONLY_IF(thread.calls_to_failure == 0 || --thread.calls_to_failure > 0, OUT_OF_MEMORY);
    return soft.fault;
}

static CUresult choose_machine(void) {
    static const char *const names[] = {
        [MACHINE_USUAL] = "",        [MACHINE_VGPU] = "vgpu",     [MACHINE_WSL] = "wsl",
        [MACHINE_JETSON] = "jetson", [MACHINE_PASCAL] = "pascal", [MACHINE_VOLTA] = "volta"};
    const char *name = secure_getenv("SENNET_SOFT_MACHINE");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(name ? name : "", names[i]) == 0) {
            soft.machine = (enum machine)i;
            return CUDA_SUCCESS;
        }
    return CUDA_ERROR_INVALID_VALUE;
}

int compute_major(void) {
    return soft.machine == MACHINE_PASCAL ? 6 : soft.machine == MACHINE_VOLTA ? 7 : 0;
}

CUresult soft_cuInit(unsigned flags) {
    SOFT_CALL(GIVES_BACK);
    if (soft.device_count > 0)
        return CUDA_SUCCESS;
    CHECK(choose_machine());
    const char *list = secure_getenv("SENNET_SOFT_DEVICES"), *memory = secure_getenv("SENNET_SOFT_MEMORY");
    ONLY_IF(!memory || (*memory && !memory[strspn(memory, "0123456789")]), INVALID_VALUE);
    soft.memory = (memory ? strtoull(memory, NULL, 10) : 16384) << 20;
    /* Like CUDA_VISIBLE_DEVICES, the list ends at the first entry that makes no sense. */
    CUdevice known;
    for (list = list ? list : "0"; (*list == '0' || *list == '1') && ordinal_of(*list - '0', &known); list += 2) {
        soft.devices[soft.device_count] = (struct soft_device){*list - '0', .primary = {soft.device_count}};
        soft.device_count++;
        if (list[1] != ',')
            break;
    }
    return soft.device_count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

bool is_device(CUdevice device) {
    return device >= 0 && device < soft.device_count;
}

CUresult ordinal_of(int identity, CUdevice *out) {
    for (*out = 0; *out < soft.device_count; ++*out)
        if (soft.devices[*out].identity == identity)
            return CUDA_SUCCESS;
    return CUDA_ERROR_INVALID_DEVICE;
}

CUresult take_memory(CUdevice device, size_t size) {
    ONLY_IF(fits(soft.devices[device].used, size, soft.memory), OUT_OF_MEMORY);
    soft.devices[device].used += size;
    return CUDA_SUCCESS;
}

CUresult soft_cuMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    SOFT_CALL(NEEDS_CONTEXT);
    *total_bytes = soft.memory;
    *free_bytes = soft.memory - soft.devices[current_context()->device].used;
    return CUDA_SUCCESS;
}

CUresult soft_cuDeviceGetCount(int *out) {
    SOFT_CALL(0);
    *out = soft.device_count;
    return CUDA_SUCCESS;
}

#define DEVICE_CALL(device) \
    SOFT_CALL(0);           \
    ONLY_IF(is_device(device), INVALID_DEVICE)

CUresult soft_cuDeviceGet(CUdevice *out, int ordinal) {
    DEVICE_CALL(ordinal);
    *out = ordinal;
    return CUDA_SUCCESS;
}

CUresult soft_cuDeviceGetName(char *out, int capacity, CUdevice device) {
    DEVICE_CALL(device);
    snprintf(out, (size_t)capacity, "sennet software device %d", soft.devices[device].identity);
    return CUDA_SUCCESS;
}

CUresult soft_cuDeviceGetUuid(CUuuid *out, CUdevice device) {
    DEVICE_CALL(device);
    *out = (CUuuid){"0-sennet-soft"};
    out->bytes[0] = soft.devices[device].identity ? '1' : '0';
    return CUDA_SUCCESS;
}

CUresult soft_cuDeviceGetAttribute(int *out, CUdevice_attribute attribute, CUdevice device) {
    /* Every other attribute is 0, which for a feature means that the device lacks it. */
    const int values[148] = {[CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
                             [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X] = 1024,
                             [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y] = 1024,
                             [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z] = 64,
                             [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = INT32_MAX,
                             [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y] = 65535,
                             [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z] = 65535,
                             [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = USUAL_SHARED,
                             [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = PTX_MAX_SHARED,
                             [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = PTX_MAX_SHARED,
                             [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = RESIDENT_THREADS,
                             [CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR] = RESIDENT_BLOCKS,
                             [CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY] = PTX_MAX_CONSTANT,
                             [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1000000, /* kHz, since %clock counts nanoseconds */
                             [CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH] = 1,
                             [CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY] = 1,
                             [CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS] = 1,
                             [CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED] = 1,
                             [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
                             [CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT] = 512,
                             [CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT] = 32,
                             [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 1,
                             [CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED] = 1,
                             [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = compute_major(),
                             [CU_DEVICE_ATTRIBUTE_INTEGRATED] = soft.machine == MACHINE_JETSON,
                             [CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED] = soft.machine != MACHINE_VGPU};
    DEVICE_CALL(device);
    ONLY_IF(attribute > 0 && attribute < COUNT_OF(values), INVALID_VALUE);
    *out = values[attribute];
    return CUDA_SUCCESS;
}

CUresult soft_cuDeviceCanAccessPeer(int *out, CUdevice device, CUdevice peer) {
    DEVICE_CALL(device);
    *out = is_device(peer) && peer != device;
    return CUDA_SUCCESS;
}

CUresult soft_cuDeviceTotalMem(size_t *out, CUdevice device) {
    DEVICE_CALL(device);
    *out = soft.memory;
    return CUDA_SUCCESS;
}

CUresult soft_cuDeviceGetPCIBusId(char *out, int capacity, CUdevice device) {
    DEVICE_CALL(device);
    *out = '\0'; /* The software device is on no bus. */
    return CUDA_SUCCESS;
}

/* Both devices share one address space, so there is nothing to enable. */
CUresult soft_cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    SOFT_CALL(NEEDS_CONTEXT);
    return peer->device != current_context()->device ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult soft_cuCtxDisablePeerAccess(CUcontext peer) {
    return soft_cuCtxEnablePeerAccess(peer, 0);
}

CUresult soft_cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    DEVICE_CALL(device);
    *out = &soft.devices[device].primary;
    return CUDA_SUCCESS;
}

CUcontext current_context(void) {
    return thread.stack[thread.depth];
}

CUresult soft_cuCtxGetCurrent(CUcontext *out) {
    *out = current_context();
    return CUDA_SUCCESS;
}

CUresult soft_cuCtxSetCurrent(CUcontext context) {
    thread.stack[thread.depth] = context;
    return CUDA_SUCCESS;
}

CUresult soft_cuCtxPushCurrent(CUcontext context) {
    ONLY_IF(context && thread.depth + 1 < COUNT_OF(thread.stack), INVALID_VALUE);
    thread.stack[++thread.depth] = context;
    return CUDA_SUCCESS;
}

CUresult soft_cuCtxPopCurrent(CUcontext *out) {
    ONLY_IF(current_context(), INVALID_CONTEXT);
    if (out)
        *out = current_context();
    thread.stack[thread.depth] = NULL;
    thread.depth -= thread.depth > 0;
    return CUDA_SUCCESS;
}

CUresult soft_cuCtxGetDevice_v13000(CUdevice *out, CUcontext context) {
    SOFT_CALL(context ? 0 : NEEDS_CONTEXT);
    *out = (context ? context : current_context())->device;
    return CUDA_SUCCESS;
}

CUresult soft_cuCtxGetDevice(CUdevice *out) {
    return soft_cuCtxGetDevice_v13000(out, NULL);
}

CUresult soft_cuCtxCreate(CUcontext *out, unsigned flags, CUdevice device) {
    DEVICE_CALL(device);
    ONLY_IF(thread.depth + 1 < COUNT_OF(thread.stack), INVALID_VALUE);
    SOFT_NEW(cu_context, context);
    context->device = device;
    *out = thread.stack[++thread.depth] = context;
    return CUDA_SUCCESS;
}

CUresult soft_cuCtxCreate_v11040(CUcontext *out, CUexecAffinityParam *affinities, int count, unsigned flags,
                                 CUdevice device) {
    ONLY_IF(count == 0, NOT_SUPPORTED);
    return soft_cuCtxCreate(out, flags, device);
}

CUresult soft_cuCtxCreate_v12050(CUcontext *out, CUctxCreateParams *parameters, unsigned flags, CUdevice device) {
    ONLY_IF(!parameters, NOT_SUPPORTED);
    return soft_cuCtxCreate(out, flags, device);
}

CUresult soft_cuCtxDestroy(CUcontext context) {
    ONLY_IF(context && context != &soft.devices[context->device].primary, INVALID_CONTEXT);
    if (context == current_context())
        soft_cuCtxPopCurrent(NULL);
    free(context);
    return CUDA_SUCCESS;
}

CUresult soft_cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode old = thread.capture_mode;
    thread.capture_mode = *mode;
    *mode = old;
    return CUDA_SUCCESS;
}

/* Devices, and making a device's context current without disturbing the caller's. */
#pragma once

#include <sennet/device.h>

#include "base/handle.h"
#include "driver/driver.h"

struct device {
    struct object object;
    sn_device handle;
    int ordinal;
    CUdevice native;
    sn_uuid uuid;
    pthread_mutex_t lock;
    bool lacks_host_pools;
    atomic_bool has_exported;
    atomic_size_t external_waits; /* how many external waits are queued; see begin_external_wait */
    atomic_bool is_stalling;      /* the reclaimer is in a stalling call, or about to be */
    atomic_bool started;          /* The fields below are valid once this is true. */
    CUcontext context;
    CUstream housekeeping; /* an internal stream that waits for no other, so synchronizing it is quick */
    size_t granularity;
    size_t page_size;                   /* the recommended granularity; NCCL registers only multiples of it */
    int has_pools;                      /* whether it has memory pools, which some virtual GPUs lack */
    int has_rdma;                       /* whether virtual memory can be a target of GPUDirect RDMA */
    _Atomic uint64_t peers;             /* a bit for each device whose plain allocations it can reach */
    _Atomic(CUmemoryPool) own_pools[2]; /* for device and for pinned buffers, made on first use */
};

sn_status device_start(struct device *device);
/* The handle of the device that the driver knows by this number, or SN_NO_DEVICE. */
sn_status device_of_native(CUdevice native, sn_device *out);
/* Gives the device, started. */
sn_status device_with_uuid(sn_uuid uuid, struct device **out);
/* Gives the device that `choice` names, started, or `home` if `choice` is null. Fails if the chosen device cannot reach
 * `home`'s memory. */
sn_status device_choose(sn_device choice, struct device *home, struct device **out);

#define RESOLVE_DEVICE(name, public) \
    RESOLVE(device, name, public);   \
    TRY(device_start(name))

bool device_has_faulted(struct device *device);

static inline CUmemLocation device_location(const struct device *device) {
    return (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, device->native};
}
/* The host memory that is nearest to the device. */
static inline CUmemLocation host_location(const struct device *device) {
    int node = 0; /* Older drivers do not know, and machines without NUMA say -1. */
    driver.cuDeviceGetAttribute(&node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, device->native);
    return (CUmemLocation){CU_MEM_LOCATION_TYPE_HOST_NUMA, node > 0 ? node : 0};
}
static inline CUmemAllocationProp allocation_properties(const struct device *device, bool exportable) {
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = exportable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0,
                                 .location = device_location(device),
                                 .allocFlags.gpuDirectRDMACapable = exportable && device->has_rdma};
}

/* Fails with SN_UNSUPPORTED, saying that the device cannot do `what`, unless it has the attribute. */
sn_status require_feature(const struct device *device, CUdevice_attribute attribute, const char *what);
sn_status check_access(sn_access access);

/* The reclaimer puts these around a stalling call: one such as cuMemFree, which waits until the device is idle and
 * blocks all launches meanwhile. While an external wait is queued, that could block the very thread that is to end the
 * wait, so stall_begin then returns false and the call must be put off. */
static inline bool stall_begin(struct device *device) {
    device->is_stalling = true;
    bool may_begin = device->external_waits == 0;
    device->is_stalling = may_begin;
    return may_begin;
}
static inline void stall_end(struct device *device) {
    device->is_stalling = false;
}

static inline bool context_push(const struct device *device) {
    CUcontext current = NULL;
    driver.cuCtxGetCurrent(&current);
    return current != device->context && driver.cuCtxPushCurrent(device->context) == CUDA_SUCCESS;
}
static inline void context_pop(const bool *pushed) {
    if (*pushed)
        driver.cuCtxPopCurrent(&(CUcontext){0});
}
static inline CUstreamCaptureMode capture_relax(void) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}
static inline void capture_restore(CUstreamCaptureMode *mode) {
    driver.cuThreadExchangeStreamCaptureMode(mode);
}

/* Makes the device's context current to the end of the scope. That is enough for queueing work. */
#define ENTER_TO_QUEUE(device) GUARD(bool, context_pop) = context_push(device)
/* Also puts the thread in relaxed capture mode. Without that, allocating, freeing or querying would ruin a capture on
 * any other thread. */
#define ENTER(device)       \
    ENTER_TO_QUEUE(device); \
    GUARD(CUstreamCaptureMode, capture_restore) = capture_relax()

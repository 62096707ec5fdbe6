/* Devices, and being a guest on the caller's thread. */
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
    atomic_size_t external_waits; /* queued waits that only something other than this process's GPU work can end */
    atomic_bool is_stalling;      /* the reclaimer is in a stalling call, or about to be */
    atomic_bool started;          /* The rest is valid from then on. */
    CUcontext context;
    CUstream housekeeping; /* never waits for anyone's work, so synchronizing it is quick */
    size_t granularity;
    size_t page_size;                   /* the recommended granularity, which NCCL needs of what it registers */
    int has_rdma;                       /* for virtual memory */
    _Atomic uint64_t peers;             /* a bit for each device whose plain allocations it can reach */
    _Atomic(CUmemoryPool) own_pools[2]; /* for device and for pinned buffers, made on first use */
};

sn_status device_start(struct device *device);
/* The handle of the device that the driver knows by this number, or SN_NO_DEVICE. */
sn_status device_of_native(CUdevice native, sn_device *out);
/* Each gives a device that has started. */
sn_status device_with_uuid(sn_uuid uuid, struct device **out);
/* The one that `choice` names, which must be able to reach `home`'s memory, or `home` if it is null. */
sn_status device_choose(sn_device choice, struct device *home, struct device **out);

#define RESOLVE_DEVICE(name, public) \
    RESOLVE(device, name, public);   \
    TRY(device_start(name))

bool device_has_faulted(struct device *device);

static inline CUmemLocation device_location(const struct device *device) {
    return (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, device->native};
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

/* The reclaimer puts these around a stalling call. Behind an outside wait, that could hold up the very thread that is
 * to end the wait, so then it may not begin. */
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
/* Also relaxes the thread, without which allocating, freeing and querying ruin any capture in the process. */
#define ENTER(device)       \
    ENTER_TO_QUEUE(device); \
    GUARD(CUstreamCaptureMode, capture_restore) = capture_relax()

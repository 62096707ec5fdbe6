#include "runtime/core/device.h"

#include "driver/file_signal.h"
#include "runtime/core/capture.h"

enum { MAX_DEVICES = 64 };

static struct device devices[MAX_DEVICES];
static int device_count;

/* A failure leaves the devices found so far, and the next call goes on from there. */
static sn_status find_devices(void) {
    static pthread_mutex_t devices_lock = PTHREAD_MUTEX_INITIALIZER;
    static const struct object_type never_destroyed = {0};
    static bool found;
    TRY(driver_load());
    LOCK(&devices_lock);
    if (found)
        return SN_OK;
    int count;
    TRY(DRIVER(cuDeviceGetCount, &count));
    for (; device_count < count && device_count < MAX_DEVICES; device_count++) {
        struct device *device = &devices[device_count];
        *device = (struct device){.ordinal = device_count, .lock = PTHREAD_MUTEX_INITIALIZER};
        object_init(&device->object, &never_destroyed);
        TRY(DRIVER(cuDeviceGet, &device->native, device->ordinal));
        TRY(DRIVER(cuDeviceGetUuid, (CUuuid *)&device->uuid, device->native));
        TRY(OPEN_HANDLE(device, ref(device), &device->handle));
    }
    found = true;
    return SN_OK;
}

static sn_status learn_virtual_memory(struct device *device) {
    CUmemAllocationProp properties = allocation_properties(device, false);
    CUresult result =
        driver.cuMemGetAllocationGranularity(&device->granularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    if (result == CUDA_ERROR_NOT_SUPPORTED) { /* Then each virtual memory call says so itself. */
        device->granularity = device->page_size = 1;
        return SN_OK;
    }
    TRY(driver_check(result, "cuMemGetAllocationGranularity"));
    TRY(DRIVER(cuDeviceGetAttribute, &device->has_rdma, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
               device->native));
    properties = allocation_properties(device, true);
    result =
        driver.cuMemGetAllocationGranularity(&device->page_size, &properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
    if (result != CUDA_ERROR_NOT_SUPPORTED && result != CUDA_ERROR_INVALID_VALUE)
        return driver_check(result, "cuMemGetAllocationGranularity");
    device->page_size = device->granularity; /* The device cannot export memory. Each export will say so. */
    return SN_OK;
}

static sn_status retain_context(struct device *device) {
    int is_active = true; /* The software device lacks this call, and needs no room. */
    if (driver.cuDevicePrimaryCtxGetState)
        TRY(DRIVER(cuDevicePrimaryCtxGetState, device->native, &(unsigned){0}, &is_active));
    if (!is_active)
        TRY(require_room_to_start());
    return DRIVER(cuDevicePrimaryCtxRetain, &device->context, device->native);
}

sn_status device_start(struct device *device) {
    if (device->started)
        return SN_OK;
    LOCK(&device->lock);
    if (device->started)
        return SN_OK;
    WITHOUT_FILE_SIGNAL();
    if (!device->context)
        TRY(retain_context(device));
    ENTER(device);
    TRY(learn_virtual_memory(device));
    TRY(DRIVER(cuDeviceGetAttribute, &device->has_pools, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, device->native));
    TRY(DRIVER(cuStreamCreateWithPriority, &device->housekeeping, CU_STREAM_NON_BLOCKING, 0));
    device->started = true;
    return SN_OK;
}

static sn_status find_uuid(sn_uuid uuid, struct device **out) {
    sn_status status = find_devices();
    if (status != SN_NO_DEVICE) /* Even with no GPU at all, the message should name the one that is wanted. */
        TRY(status);
    for (*out = devices; *out < devices + device_count; ++*out)
        if (memcmp(&(*out)->uuid, &uuid, sizeof uuid) == 0)
            return SN_OK;
    explain("this process cannot see GPU-");
    for (size_t i = 0; i < sizeof uuid.bytes; i++)
        explain_more("%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", uuid.bytes[i]);
    explain_more("; check CUDA_VISIBLE_DEVICES and SENNET_DRIVER");
    return SN_NO_DEVICE;
}

sn_status device_of_native(CUdevice native, sn_device *out) {
    TRY(find_devices());
    for (struct device *device = devices; device < devices + device_count; device++)
        if (device->native == native) {
            *out = device->handle;
            return SN_OK;
        }
    return fail(SN_NO_DEVICE, "this process cannot see the driver's device %d", native);
}

sn_status device_with_uuid(sn_uuid uuid, struct device **out) {
    TRY(find_uuid(uuid, out));
    return device_start(*out);
}

sn_status device_choose(sn_device choice, struct device *home, struct device **out) {
    *out = home;
    if (!choice.id || choice.id == home->handle.id)
        return SN_OK;
    RESOLVE_DEVICE(chosen, choice);
    int reaches;
    TRY(DRIVER(cuDeviceCanAccessPeer, &reaches, chosen->native, home->native));
    if (!reaches)
        return fail(SN_UNSUPPORTED, "device %d has no peer access to device %d, where the memory is; use that one",
                    chosen->ordinal, home->ordinal);
    *out = chosen;
    return SN_OK;
}

bool device_has_faulted(struct device *device) {
    ENTER(device);
    return work_is_lost(driver.cuStreamQuery(device->housekeeping));
}

sn_status require_feature(const struct device *device, CUdevice_attribute attribute, const char *what) {
    int has;
    TRY(DRIVER(cuDeviceGetAttribute, &has, attribute, device->native));
    return has ? SN_OK
               : fail(SN_UNSUPPORTED, "device %d cannot %s; use a GPU and driver that can", device->ordinal, what);
}

sn_status check_access(sn_access access) {
    if (access != SN_ACCESS_NONE && access != SN_ACCESS_READ && access != SN_ACCESS_READ_WRITE)
        return fail(SN_INVALID_ARGUMENT, "%d is not an sn_access", access);
    return SN_OK;
}

sn_status sn_device_count(int *out) {
    BEGIN_WITH_OUTPUT(out);
    TRY(find_devices());
    *out = device_count;
    return SN_OK;
}

sn_status sn_device_get(int ordinal, sn_device *out) {
    BEGIN_WITH_OUTPUT(out);
    TRY(find_devices());
    if (ordinal < 0 || ordinal >= device_count)
        return fail(SN_NO_DEVICE, "there is no device %d; this process sees %d", ordinal, device_count);
    *out = devices[ordinal].handle;
    return SN_OK;
}

sn_status sn_device_find(sn_uuid uuid, sn_device *out) {
    BEGIN_WITH_OUTPUT(out);
    struct device *device;
    TRY(find_uuid(uuid, &device));
    *out = device->handle;
    return SN_OK;
}

sn_status sn_device_attribute(sn_device device, int attribute, int *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(device, d, device);
    CUresult result = driver.cuDeviceGetAttribute(out, (CUdevice_attribute)attribute, d->native);
    if (result == CUDA_ERROR_INVALID_VALUE)
        return fail(SN_INVALID_ARGUMENT, "this driver knows no attribute %d", attribute);
    return driver_check(result, "cuDeviceGetAttribute");
}

sn_status sn_device_memory(sn_device device, size_t *free_bytes, size_t *total_bytes) {
    CLEAR(total_bytes);
    BEGIN_WITH_OUTPUT(free_bytes);
    REQUIRE(total_bytes);
    RESOLVE_DEVICE(d, device);
    ENTER(d);
    return DRIVER(cuMemGetInfo, free_bytes, total_bytes);
}

sn_status sn_device_synchronize(sn_device device) {
    BEGIN();
    RESOLVE_DEVICE(d, device);
    TRY(refuse_during_captures());
    ENTER(d);
    return driver_check(driver.cuCtxSynchronize(), "cuCtxSynchronize");
}

sn_status sn_device_make_current(sn_device device) {
    BEGIN();
    RESOLVE_DEVICE(d, device);
    return DRIVER(cuCtxSetCurrent, d->context);
}

sn_status sn_device_current(sn_device *out) {
    BEGIN_WITH_OUTPUT(out);
    TRY(find_devices());
    CUcontext context;
    TRY(DRIVER(cuCtxGetCurrent, &context));
    if (!context)
        return fail(SN_NOT_FOUND, "this thread has no current device; call sn_device_make_current");
    CUdevice native;
    TRY(DRIVER(cuCtxGetDevice, &native));
    return device_of_native(native, out);
}

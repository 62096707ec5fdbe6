#include "runtime/memory/physical.h"

#include "base/process.h"
#include "runtime/memory/buffer.h"
#include "runtime/memory/pressure.h"

static void physical_destroy(struct object *object) {
    struct physical *physical = (struct physical *)object;
    ENTER(physical->device);
    if (physical->native)
        driver.cuMemRelease(physical->native);
    free(physical);
}

sn_status check_granular(const struct device *device, const char *what, size_t bytes) {
    if (bytes % device->granularity == 0)
        return SN_OK;
    return fail(SN_INVALID_ARGUMENT, "the %s is %zu, which is not a multiple of the granularity, %zu", what, bytes,
                device->granularity);
}

static sn_status physical_new(struct device *device, size_t size, struct physical **out) {
    static const struct object_type type = {.destroy = physical_destroy};
    TRY(check_allocation_size(size));
    TRY(check_granular(device, "size", size));
    NEW_OBJECT(physical, physical, &type);
    physical->device = device;
    physical->size = size;
    *out = TAKE(physical);
    return SN_OK;
}

sn_status physical_create(struct device *device, size_t size, bool exportable, struct physical **out) {
    return physical_create_by(device, size, exportable, NEVER, out);
}

sn_status physical_create_by(struct device *device, size_t size, bool exportable, int64_t deadline,
                             struct physical **out) {
    UNREFFED struct physical *physical = NULL;
    TRY(physical_new(device, size, &physical));
    CUmemAllocationProp properties = allocation_properties(device, exportable);
    TRY(DRIVER_ALLOCATE_BY(deadline, device, cuMemCreate, &physical->native, size, &properties, 0));
    physical->exportable = exportable;
    *out = TAKE(physical);
    return SN_OK;
}

sn_status physical_create_if_room(struct device *device, size_t size, struct physical **out) {
    UNREFFED struct physical *physical = NULL;
    TRY(physical_new(device, size, &physical));
    CUmemAllocationProp properties = allocation_properties(device, physical->exportable = true);
    *out = driver.cuMemCreate(&physical->native, size, &properties, 0) == CUDA_SUCCESS ? TAKE(physical) : NULL;
    return SN_OK;
}

sn_status physical_create_on_host(struct device *device, size_t size, struct physical **out) {
    UNREFFED struct physical *physical = NULL;
    TRY(physical_new(device, size, &physical));
    CUmemAllocationProp properties = allocation_properties(device, physical->exportable = true);
    properties.location = host_location(device);
    properties.allocFlags.gpuDirectRDMACapable = 0;
    sn_status status = DRIVER(cuMemCreate, &physical->native, size, &properties, 0);
    if (status == SN_INVALID_ARGUMENT || status == SN_UNSUPPORTED)
        return fail(SN_UNSUPPORTED, "the driver has no host memory that processes can share, which needs Linux's own "
                                    "driver for CUDA 12.2 or later; upgrade it, or save the parcel to a file instead");
    TRY(status);
    *out = TAKE(physical);
    return SN_OK;
}

static sn_status read_properties(struct physical *physical, CUmemGenericAllocationHandle native) {
    CUmemAllocationProp properties;
    TRY(DRIVER(cuMemGetAllocationPropertiesFromHandle, &properties, native));
    if (properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE || properties.location.id != physical->device->native)
        return fail(SN_INVALID_ARGUMENT, "the memory is not on device %d", physical->device->ordinal);
    physical->exportable = properties.requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    return SN_OK;
}

sn_status physical_import(struct device *device, int fd, size_t size, struct physical **out) {
    UNREFFED struct physical *physical = NULL;
    TRY(physical_new(device, size, &physical));
    TRY(imported_from(fd, DRIVER(cuMemImportFromShareableHandle, &physical->native, to_pointer((CUdeviceptr)fd),
                                 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)));
    *out = TAKE(physical);
    return SN_OK;
}

sn_status physical_at(struct device *device, CUdeviceptr address, CUdeviceptr *base, struct physical **out) {
    UNREFFED struct physical *physical = NULL;
    TRY(physical_new(device, device->granularity, &physical));
    sn_status status = DRIVER(cuMemRetainAllocationHandle, &physical->native, to_pointer(address));
    if (status == SN_INVALID_ARGUMENT)
        return fail(SN_NOT_FOUND, "no virtual memory is mapped at %p", to_pointer(address));
    TRY(status);
    TRY(DRIVER(cuMemGetAddressRange, base, &physical->size, address));
    TRY(read_properties(physical, physical->native));
    *out = TAKE(physical);
    return SN_OK;
}

/* An export takes 0.6 ms or more when the process has no exported descriptor open, and 0.04 ms otherwise. So this keeps
 * one open for good, to a page that is never used. */
static void keep_exports_quick(struct device *device) {
    CUmemAllocationProp properties = allocation_properties(device, true);
    CUmemGenericAllocationHandle page;
    if (atomic_exchange(&device->has_exported, true) || driver.cuMemCreate(&page, device->granularity, &properties, 0))
        return;
    int fd;
    if (driver.cuMemExportToShareableHandle(&fd, page, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0) == CUDA_SUCCESS) {
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        FD_OPEN(fd);
    } else {
        device->has_exported = false; /* The descriptor table is full. A later export tries again. */
    }
    driver.cuMemRelease(page);
}

sn_status physical_export(struct physical *physical, int *fd) {
    ENTER(physical->device);
    sn_status status = !physical->exportable ? SN_INVALID_ARGUMENT
                                             : DRIVER(cuMemExportToShareableHandle, fd, physical->native,
                                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    if (status == SN_INVALID_ARGUMENT)
        return fail(SN_UNSUPPORTED, "this physical memory cannot be exported; create it with the `exportable` option, "
                                    "or if it came from a raw descriptor, pass that on");
    if (status == SN_OK && driver.cuMemCreate)
        keep_exports_quick(physical->device);
    return status;
}

sn_status sn_vmm_granularity(sn_device device, size_t *minimum, size_t *recommended) {
    CLEAR(recommended);
    BEGIN_WITH_OUTPUT(minimum);
    REQUIRE(recommended);
    RESOLVE_DEVICE(d, device);
    *recommended = d->page_size;
    *minimum = d->granularity;
    return SN_OK;
}

sn_status sn_physical_create(sn_device device, size_t size, const sn_physical_options *options, sn_physical *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    READ_STRUCT(sn_physical_options, chosen, options);
    ENTER(d);
    struct physical *physical;
    TRY(physical_create(d, size, chosen.exportable, &physical));
    return OPEN_HANDLE(physical, physical, out);
}

sn_status sn_physical_adopt(sn_device device, uint64_t native, size_t size, sn_physical *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    REQUIRE(native);
    ENTER(d);
    UNREFFED struct physical *physical = NULL;
    TRY(physical_new(d, size, &physical));
    TRY(read_properties(physical, native));
    TRY(OPEN_HANDLE(physical, ref(physical), out));
    physical->native = native; /* Only now, since a failure must not release it. */
    return SN_OK;
}

sn_status sn_physical_retain_at(sn_device device, const void *address, sn_physical *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    REQUIRE(address);
    ENTER(d);
    struct physical *physical;
    TRY(physical_at(d, to_address(address), &(CUdeviceptr){0}, &physical));
    return OPEN_HANDLE(physical, physical, out);
}

sn_status sn_physical_release(sn_physical physical) {
    return RELEASE(physical, physical);
}

sn_status sn_physical_describe(sn_physical physical, sn_physical_info *info) {
    BEGIN_WITH_STRUCT(sn_physical_info, info);
    RESOLVE(physical, p, physical);
    sn_physical_info ours = {
        .exportable = p->exportable, .device = p->device->handle, .size = p->size, .native = p->native};
    WRITE_STRUCT(info, ours);
    return SN_OK;
}

sn_status sn_physical_export(sn_physical physical, int *fd) {
    BEGIN_WITH_DESCRIPTOR(fd);
    RESOLVE(physical, p, physical);
    return physical_export(p, fd);
}

sn_status sn_physical_import(sn_device device, int fd, size_t size, sn_physical *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    ENTER(d);
    UNREFFED struct physical *physical = NULL;
    TRY(physical_import(d, fd, size, &physical));
    TRY(read_properties(physical, physical->native));
    physical->exportable = false;
    return OPEN_HANDLE(physical, TAKE(physical), out);
}

#include "runtime/memory/plain.h"

#include "runtime/memory/pressure.h"
#include "runtime/memory/region.h"

static void retire_plain(struct resource *resource, enum outcome outcome) {
    struct plain *plain = (struct plain *)resource;
    if (plain->free)
        plain->free(plain->storage.host ? to_address(plain->storage.host) : plain->storage.address);
    if (on_reclaimer()) /* `done` may wait for a thread that is itself waiting for the stall to end. */
        stall_end(resource->device);
    if (plain->owner.done)
        plain->owner.done(plain->owner.argument);
    storage_free(&plain->storage);
}

static sn_status admit_plain(const struct span *span, struct device *device, bool writing) {
    const struct block *block = block_of(span->storage);
    if (block && span->size > 0)
        TRY(check_awake(block));
    return admit_peers(span, device);
}

const struct storage_type plain_type = {{RESOURCE_OBJECT, .retire = retire_plain}, .admit = admit_plain};

void free_with(struct plain *plain, CUresult (*function)(CUdeviceptr)) {
    plain->free = function;
    plain->storage.resource.stalls = true;
}

sn_status plain_create(struct device *device, sn_memory kind, size_t size, struct storage **out) {
    if (kind == SN_MEMORY_PINNED)
        return pinned_create(device, size, 0, out);
    NEW_STORAGE(plain, plain, &plain_type, device);
    struct storage *storage = &plain->storage;
    if (kind != SN_MEMORY_MANAGED)
        TRY(DRIVER_ALLOCATE(device, cuMemAlloc, &storage->address, size));
    else
        TRY(DRIVER_ALLOCATE(device, cuMemAllocManaged, &storage->address, size, CU_MEM_ATTACH_GLOBAL));
    free_with(plain, driver.cuMemFree);
    storage->kind = kind;
    storage->size = size;
    *out = &TAKE(plain)->storage;
    return SN_OK;
}

sn_status pointer_query(CUdeviceptr address, struct pointer *out) {
    *out = (struct pointer){0};
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                        CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
    void *values[] = {&out->type, &out->is_managed, &out->is_legacy, &out->ordinal, &out->device_address, &out->pool};
    return DRIVER(cuPointerGetAttributes, COUNT_OF(attributes), attributes, values, address);
}

/* Virtual memory may run on from one mapping into the next. Anything else must lie in one allocation. */
static sn_status check_extent(CUdeviceptr address, size_t size, bool may_span) {
    for (size_t covered = 0; covered < size;) {
        CUdeviceptr base;
        size_t length;
        CUresult result = driver.cuMemGetAddressRange(&base, &length, address + covered);
        if (covered > 0 && (!may_span || result == CUDA_ERROR_NOT_FOUND))
            return fail(SN_OUT_OF_RANGE, "the allocation ends after %zu of the %zu bytes", covered, size);
        TRY(driver_check(result, "cuMemGetAddressRange"));
        covered = base + length - address;
    }
    return SN_OK;
}

static sn_status kind_of(CUdeviceptr address, const struct pointer *pointer, sn_memory *out) {
    *out = pointer->is_managed                   ? SN_MEMORY_MANAGED
           : pointer->type == CU_MEMORYTYPE_HOST ? SN_MEMORY_PINNED
           : pointer->pool                       ? SN_MEMORY_DEVICE
                                                 : SN_MEMORY_LEGACY;
    if (*out != SN_MEMORY_LEGACY || pointer->is_legacy)
        return SN_OK;
    /* Memory with no legacy handle need not be virtual: on Jetson, cudaMalloc's has none either. Only virtual memory
     * has an allocation handle. */
    CUmemGenericAllocationHandle handle;
    CUresult result = driver.cuMemRetainAllocationHandle(&handle, to_pointer(address));
    if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED)
        return SN_OK;
    TRY(driver_check(result, "cuMemRetainAllocationHandle"));
    driver.cuMemRelease(handle);
    *out = SN_MEMORY_SHARED;
    return SN_OK;
}

/* `block` is the range of the region's block that the memory is in, or null. */
static sn_status wrap_within(struct range *block, struct device *device, sn_memory kind, CUdeviceptr address,
                             size_t size, sn_wrap_options owner, sn_buffer *out) {
    NEW_STORAGE(plain, plain, &plain_type, device);
    plain->storage.address = address;
    plain->storage.size = size;
    plain->storage.kind = kind;
    plain->storage.borrowed = true;
    if (block) {
        plain->storage.origin = ref(block);
        plain->storage.parent = &block->storage.resource;
        plain->storage.layout = &block->layout;
    }
    TRY(buffer_open(ref(plain), (struct view){0, size, owner.read_only}, out));
    plain->owner = owner; /* Set last, since a failure must not call the owner's `done`. */
    return SN_OK;
}

sn_status wrap(struct device *device, sn_memory kind, CUdeviceptr address, size_t size, sn_wrap_options owner,
               sn_buffer *out) {
    return wrap_within(NULL, device, kind, address, size, owner, out);
}

sn_status sn_buffer_wrap(sn_device device, void *address, size_t size, const sn_wrap_options *options, sn_buffer *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    REQUIRE(address);
    READ_STRUCT(sn_wrap_options, chosen, options);
    ENTER(d);
    UNREFFED struct range *block = NULL;
    TRY(find_block(to_address(address), size, &block));
    struct pointer pointer;
    TRY(pointer_query(to_address(address), &pointer));
    if (!pointer.type)
        return fail(SN_INVALID_ARGUMENT, "%p is not memory that CUDA knows; for plain host memory, upload it", address);
    sn_memory kind;
    TRY(kind_of(to_address(address), &pointer, &kind));
    if (kind < SN_MEMORY_PINNED && pointer.ordinal != d->ordinal)
        return fail(SN_INVALID_ARGUMENT, "%p is on device %d, not %d", address, pointer.ordinal, d->ordinal);
    if (kind == SN_MEMORY_PINNED && pointer.device_address != to_address(address))
        return fail(SN_UNSUPPORTED, "the device does not see %p at that address; use SN_MEMORY_PINNED", address);
    if (kind == SN_MEMORY_LEGACY && pointer.device_address != to_address(address))
        return fail(SN_INVALID_ARGUMENT, "%p is not in the primary context of device %d", address, d->ordinal);
    TRY(check_extent(to_address(address), size, kind == SN_MEMORY_SHARED));
    return wrap_within(block, d, kind, to_address(address), size, chosen, out);
}

sn_status sn_pointer_describe(const void *pointer, sn_pointer_info *info) {
    BEGIN_WITH_STRUCT(sn_pointer_info, info);
    TRY(driver_load());
    UNREFFED struct range *block = NULL; /* The driver knows nothing of a region that is asleep. */
    TRY(find_block(to_address(pointer), 1, &block));
    struct pointer known;
    TRY(pointer_query(to_address(pointer), &known));
    if (!known.type)
        return fail(SN_NOT_FOUND, "%p is not memory that CUDA knows", pointer);
    sn_pointer_info ours = {0};
    TRY(device_of_native(known.ordinal > 0 ? known.ordinal : 0, &ours.device));
    RESOLVE_DEVICE(d, ours.device);
    ENTER(d);
    TRY(kind_of(to_address(pointer), &known, &ours.kind));
    CUdeviceptr base;
    size_t size;
    TRY(DRIVER(cuMemGetAddressRange, &base, &size, to_address(pointer)));
    ours.base = to_pointer(base);
    ours.size = size;
    WRITE_STRUCT(info, ours);
    return SN_OK;
}

sn_status legacy_export(CUdeviceptr base, CUipcMemHandle *out) {
    sn_status status = DRIVER(cuIpcGetMemHandle, out, base);
    if (status != SN_UNSUPPORTED && status != SN_INVALID_ARGUMENT)
        return status;
    explain_more("; this memory has no legacy handle, as on Jetson, so copy it to a buffer that is SN_MEMORY_SHARED");
    return SN_UNSUPPORTED;
}

sn_status legacy_import(struct device *device, CUipcMemHandle handle, struct storage **out) {
    ENTER(device);
    NEW_STORAGE(plain, plain, &plain_type, device);
    struct storage *storage = &plain->storage;
    TRY(DRIVER(cuIpcOpenMemHandle, &storage->address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    free_with(plain, driver.cuIpcCloseMemHandle);
    size_t size;
    TRY(DRIVER(cuMemGetAddressRange, &(CUdeviceptr){0}, &size, storage->address));
    storage->size = size;
    storage->kind = SN_MEMORY_LEGACY;
    storage->imported = true;
    *out = &TAKE(plain)->storage;
    return SN_OK;
}

/* What a device is, and its settings. */
#include "runtime/core/capture.h"

static const struct property {
    size_t offset;
    CUdevice_attribute attribute;
} properties_read[] = {
#define READ(field, attribute) \
    { offsetof(sn_device_info, field), CU_DEVICE_ATTRIBUTE_##attribute }
    READ(compute_major, COMPUTE_CAPABILITY_MAJOR),
    READ(compute_minor, COMPUTE_CAPABILITY_MINOR),
    READ(multiprocessors, MULTIPROCESSOR_COUNT),
    READ(warp_size, WARP_SIZE),
    READ(clock_khz, CLOCK_RATE),
    READ(max_threads_per_block, MAX_THREADS_PER_BLOCK),
    READ(max_block[0], MAX_BLOCK_DIM_X),
    READ(max_block[1], MAX_BLOCK_DIM_Y),
    READ(max_block[2], MAX_BLOCK_DIM_Z),
    READ(max_grid[0], MAX_GRID_DIM_X),
    READ(max_grid[1], MAX_GRID_DIM_Y),
    READ(max_grid[2], MAX_GRID_DIM_Z),
    READ(max_threads_per_multiprocessor, MAX_THREADS_PER_MULTIPROCESSOR),
    READ(max_blocks_per_multiprocessor, MAX_BLOCKS_PER_MULTIPROCESSOR),
    READ(registers_per_block, MAX_REGISTERS_PER_BLOCK),
    READ(registers_per_multiprocessor, MAX_REGISTERS_PER_MULTIPROCESSOR),
    READ(shared_per_block, MAX_SHARED_MEMORY_PER_BLOCK),
    READ(shared_per_block_opt_in, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
    READ(shared_per_multiprocessor, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
    READ(constant_memory, TOTAL_CONSTANT_MEMORY),
    READ(l2_cache, L2_CACHE_SIZE),
    READ(max_persisting_l2_cache, MAX_PERSISTING_L2_CACHE_SIZE),
    READ(memory_clock_khz, MEMORY_CLOCK_RATE),
    READ(memory_bus_bits, GLOBAL_MEMORY_BUS_WIDTH),
    READ(max_pitch, MAX_PITCH),
    READ(copy_engines, ASYNC_ENGINE_COUNT),
    READ(compute_mode, COMPUTE_MODE),
    READ(integrated, INTEGRATED),
    READ(ecc, ECC_ENABLED),
    READ(kernel_timeout, KERNEL_EXEC_TIMEOUT),
    READ(concurrent_kernels, CONCURRENT_KERNELS),
    READ(cooperative_launch, COOPERATIVE_LAUNCH),
    READ(cluster_launch, CLUSTER_LAUNCH),
    READ(managed_memory, MANAGED_MEMORY),
    READ(concurrent_managed_access, CONCURRENT_MANAGED_ACCESS),
    READ(pageable_access, PAGEABLE_MEMORY_ACCESS),
    READ(memory_pools, MEMORY_POOLS_SUPPORTED),
};

sn_status sn_device_describe(sn_device device, sn_device_info *info) {
    BEGIN_WITH_STRUCT(sn_device_info, info);
    RESOLVE(device, d, device);
    sn_device_info ours = {.ordinal = d->ordinal, .uuid = d->uuid};
    TRY(DRIVER(cuDeviceGetName, ours.name, sizeof ours.name, d->native));
    for (const struct property *one = properties_read; one < properties_read + COUNT_OF(properties_read); one++)
        TRY(DRIVER(cuDeviceGetAttribute, (void *)((char *)&ours + one->offset), one->attribute, d->native));
    size_t total;
    TRY(DRIVER(cuDeviceTotalMem, &total, d->native));
    TRY(DRIVER(cuDeviceGetPCIBusId, ours.pci_address, sizeof ours.pci_address, d->native));
    ours.total_memory = total;
    WRITE_STRUCT(info, ours);
    return SN_OK;
}

sn_status sn_device_find_pci(const char *address, sn_device *out) {
    BEGIN_WITH_OUTPUT(out);
    REQUIRE(address);
    TRY(driver_load());
    CUdevice native;
    sn_status status = DRIVER(cuDeviceGetByPCIBusId, &native, address);
    if (status == SN_INVALID_ARGUMENT || status == SN_DRIVER_ERROR)
        return fail(SN_NO_DEVICE, "no visible GPU is at \"%.40s\"; an address looks like 0000:3B:00.0", address);
    return status ? status : device_of_native(native, out);
}

sn_status sn_device_native(sn_device device, void **context, int *cu_device) {
    CLEAR(cu_device);
    BEGIN_WITH_OUTPUT(context);
    REQUIRE(cu_device);
    RESOLVE_DEVICE(d, device);
    *context = d->context;
    *cu_device = d->native;
    return SN_OK;
}

sn_status sn_device_priorities(sn_device device, int *least, int *most) {
    CLEAR(most);
    BEGIN_WITH_OUTPUT(least);
    REQUIRE(most);
    RESOLVE_DEVICE(d, device);
    ENTER(d);
    return DRIVER(cuCtxGetStreamPriorityRange, least, most);
}

sn_status sn_device_set_limit(sn_device device, sn_limit limit, size_t value) {
    BEGIN();
    RESOLVE_DEVICE(d, device);
    TRY(refuse_during_captures());
    ENTER(d);
    return DRIVER(cuCtxSetLimit, limit, value);
}

sn_status sn_device_limit(sn_device device, sn_limit limit, size_t *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    ENTER(d);
    return DRIVER(cuCtxGetLimit, out, limit);
}

sn_status sn_device_set_scheduling(sn_device device, sn_scheduling scheduling) {
    BEGIN();
    RESOLVE(device, d, device);
    if ((unsigned)scheduling > SN_SCHEDULE_YIELD && scheduling != SN_SCHEDULE_SLEEP)
        return fail(SN_INVALID_ARGUMENT, "%d is not an sn_scheduling", scheduling);
    unsigned flags;
    TRY(DRIVER(cuDevicePrimaryCtxGetState, d->native, &flags, &(int){0}));
    return DRIVER(cuDevicePrimaryCtxSetFlags, d->native,
                  (flags & ~(unsigned)(CU_CTX_SCHED_MASK | CU_CTX_MAP_HOST)) | scheduling);
}

sn_status sn_device_scheduling(sn_device device, sn_scheduling *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(device, d, device);
    unsigned flags;
    TRY(DRIVER(cuDevicePrimaryCtxGetState, d->native, &flags, &(int){0}));
    *out = (sn_scheduling)(flags & CU_CTX_SCHED_MASK);
    return SN_OK;
}

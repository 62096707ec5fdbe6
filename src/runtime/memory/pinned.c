/* Host memory that is pinned one allocation at a time. */
#include "runtime/core/timed_lock.h"
#include "runtime/memory/plain.h"
#include "runtime/memory/pressure.h"

static CUresult free_host(CUdeviceptr host) {
    return driver.cuMemFreeHost(to_pointer(host));
}

static CUresult unregister(CUdeviceptr host) {
    return driver.cuMemHostUnregister(to_pointer(host));
}

static sn_status describe(struct plain *plain, void *host, size_t size, CUresult (*undo)(CUdeviceptr)) {
    free_with(plain, undo);
    plain->storage.host = host;
    plain->storage.kind = SN_MEMORY_PINNED;
    plain->storage.size = size;
    return DRIVER(cuMemHostGetDevicePointer, &plain->storage.address, host, 0);
}

sn_status pinned_create(struct device *device, size_t size, unsigned flags, struct storage **out) {
    NEW_STORAGE(plain, plain, &plain_type, device);
    void *host;
    TRY(DRIVER_ALLOCATE(device, cuMemHostAlloc, &host, size, flags | CU_MEMHOSTALLOC_DEVICEMAP));
    TRY(describe(plain, host, size, free_host));
    plain->storage.portable = flags & SN_PINNED_PORTABLE;
    *out = &TAKE(plain)->storage;
    return SN_OK;
}

sn_status sn_buffer_create_pinned(sn_device device, size_t size, unsigned flags, sn_buffer *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    TRY(check_allocation_size(size));
    if (flags & ~(unsigned)(SN_PINNED_PORTABLE | SN_PINNED_WRITE_COMBINED))
        return fail(SN_INVALID_ARGUMENT, "the flags 0x%x are not all sn_pinned_flags", flags);
    ENTER(d);
    struct storage *storage;
    TRY(pinned_create(d, size, flags, &storage));
    return buffer_open(storage, (struct view){.size = size}, out);
}

/* The caller may free the memory as soon as its call returns, so unpinning cannot be left to the reclaimer. */
static void unregister_now(struct plain *plain) {
    unregister(to_address(plain->storage.host));
    plain->free = NULL;
    plain->storage.resource.stalls = false;
}

sn_status sn_buffer_register(sn_device device, void *host, size_t size, const sn_wrap_options *options,
                             sn_buffer *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    REQUIRE(host);
    READ_STRUCT(sn_wrap_options, chosen, options);
    TRY(check_allocation_size(size));
    ENTER(d);
    NEW_STORAGE(plain, plain, &plain_type, d);
    int read_only = 0; /* With this flag, the driver also takes memory that the host cannot write. */
    if (chosen.read_only)
        TRY(DRIVER(cuDeviceGetAttribute, &read_only, CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, d->native));
    unsigned flags =
        CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | (read_only ? CU_MEMHOSTREGISTER_READ_ONLY : 0);
    TRY(DRIVER(cuMemHostRegister, host, size, flags));
    sn_status status = describe(plain, host, size, unregister);
    plain->storage.borrowed = true;
    plain->storage.portable = plain->storage.address == to_address(host);
    status = status ? status : buffer_open(ref(plain), (struct view){0, size, chosen.read_only}, out);
    if (status == SN_OK)
        plain->owner = chosen;
    else
        unregister_now(plain);
    return status;
}

static bool await_other_calls(const struct handle *pin, int64_t deadline) {
    for (int64_t began = now(); !handle_is_only_ours(pin);)
        if (!pause_polling(began, deadline))
            return false;
    return true;
}

/* Waits until unpinning should take no time. The driver would wait for the whole device, with no timeout. */
static sn_status await_unpinning(struct storage *storage, const struct handle *pin, int64_t deadline) {
    TRY(resource_synchronize(&storage->resource, deadline));
    if (deadline == NEVER)
        return SN_OK;
    deadline = with_grace(deadline); /* Even an idle stream takes a moment to show that it is. */
    if (!await_other_calls(pin, deadline))
        return fail(SN_TIMEOUT, "a call on another thread is still using the buffer");
    return trackers_await_all(storage->resource.device, deadline);
}

sn_status sn_buffer_unregister(sn_buffer buffer, int timeout_ms) {
    BEGIN();
    RESOLVE_STORAGE(storage, buffer);
    DEADLINE(deadline, timeout_ms);
    struct plain *plain = (struct plain *)storage;
    if (type_of(storage) != &plain_type || plain->free != unregister)
        return fail(SN_INVALID_ARGUMENT, "the buffer is not from sn_buffer_register");
    if (storage->resource.object.references > 1)
        return fail(SN_IN_USE, "a slice or a graph still holds the memory; release that first");
    TRY(await_unpinning(storage, storage_pin, deadline));
    TRY(RELEASE(buffer, buffer));
    /* Calls on other threads may have got in just before the handle was released. */
    deadline = with_grace(deadline);
    bool is_ours = await_other_calls(storage_pin, deadline) && storage->resource.object.references == 1;
    sn_status status = is_ours ? resource_synchronize(&storage->resource, deadline) : SN_TIMEOUT;
    if (status == SN_TIMEOUT)
        return fail(SN_IN_USE, "another thread has just used the buffer; it is released, but the memory is in use");
    TRY(status);
    ENTER(storage->resource.device);
    unregister_now(plain);
    return SN_OK;
}

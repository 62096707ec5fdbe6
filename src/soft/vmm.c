/* Virtual memory. Physical memory is a file, and access rights are enforced with mprotect. As on a GPU, no call here
 * waits for queued work. */
#include <sys/mman.h>

#include "soft/soft.h"

enum {
    PHYSICAL_MAGIC = 0x68504e53,
    HOST_MAGIC = 0x6f484e53,
    NOTHING_THERE = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE
};

struct physical {
    struct link link;
    CUdevice device;
    int fd, handles, mappings;
    size_t size;
    bool exportable, imported, on_host;
};

/* What the memory takes from its device's, in this process. */
static size_t device_bytes(const struct physical *physical) {
    return physical->imported || physical->on_host ? 0 : physical->size;
}

struct reservation {
    struct link link;
    CUdeviceptr address;
    size_t size;
};

static struct link *physicals, *reservations;

CUresult soft_cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *properties,
                                            CUmemAllocationGranularity_flags which) {
    SOFT_CALL(0);
    *out = GRANULARITY;
    return CUDA_SUCCESS;
}

CUresult soft_cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr hint,
                                  unsigned long long flags) {
    SOFT_CALL(0);
    ONLY_IF(size > 0 && size % GRANULARITY == 0 && (alignment & (alignment - 1)) == 0, INVALID_VALUE);
    alignment = alignment > GRANULARITY ? alignment : GRANULARITY;
    ONLY_IF(fits(size, alignment, SIZE_MAX), OUT_OF_MEMORY);
    FREED SOFT_NEW(reservation, reservation);
    char *wide = mmap(NULL, size + alignment, PROT_NONE, NOTHING_THERE, -1, 0);
    ONLY_IF_GRANTED(wide != MAP_FAILED);
    size_t before = round_up(to_address(wide), alignment) - to_address(wide);
    munmap(wide, before);
    munmap(wide + before + size, alignment - before);
    *out = reservation->address = to_address(wide + before);
    reservation->size = size;
    link_add(&reservations, &TAKE(reservation)->link);
    soft.live_objects++;
    return CUDA_SUCCESS;
}

static struct reservation *reservation_around(CUdeviceptr address, size_t size) {
    EACH(reservation, reservation, reservations)
        if (fits(address - reservation->address, size, reservation->size))
            return reservation;
    return NULL;
}

CUresult soft_cuMemAddressFree(CUdeviceptr address, size_t size) {
    SOFT_CALL(GIVES_BACK);
    struct reservation *reservation = reservation_around(address, size);
    ONLY_IF(reservation && reservation->size == size && !region_at(address, size), INVALID_VALUE);
    munmap(to_pointer(address), size);
    link_remove(&reservation->link);
    free(reservation);
    soft.live_objects--;
    return CUDA_SUCCESS;
}

static struct physical *physical_of(CUmemGenericAllocationHandle handle) {
    EACH(physical, physical, physicals)
        if (to_address(physical) == handle && physical->handles > 0)
            return physical;
    return NULL;
}

static CUresult add_physical(CUmemGenericAllocationHandle *out, struct physical made) {
    CLOSED int fd = made.fd;
    ONLY_IF_GRANTED(fd >= 0);
    FREED SOFT_NEW(physical, physical);
    CHECK(take_memory(made.device, device_bytes(&made)));
    *physical = made;
    physical->fd = fd_take(&fd);
    physical->handles = 1;
    *out = to_address(physical);
    link_add(&physicals, &TAKE(physical)->link);
    soft.live_objects++;
    return CUDA_SUCCESS;
}

static void free_if_unused(struct physical *physical) {
    if (physical->handles > 0 || physical->mappings > 0)
        return;
    soft.devices[physical->device].used -= device_bytes(physical);
    soft.live_objects--;
    fd_close(&physical->fd);
    link_remove(&physical->link);
    free(physical);
}

CUresult soft_cuMemCreate(CUmemGenericAllocationHandle *out, size_t size, const CUmemAllocationProp *properties,
                          unsigned long long flags) {
    SOFT_CALL(0);
    CUdevice device = properties->location.id;
    bool on_host = properties->location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA;
    if (on_host) { /* There is one node. The file's label names the current device, which its importers will see. */
        ONLY_IF(soft.version >= 12020 && device == 0 && !properties->allocFlags.gpuDirectRDMACapable, INVALID_VALUE);
        device = current_context() ? current_context()->device : 0;
    }
    ONLY_IF(size > 0 && size % GRANULARITY == 0 && is_device(device), INVALID_VALUE);
    ONLY_IF(on_host || size <= soft.memory, OUT_OF_MEMORY);
    return add_physical(out,
                        (struct physical){.device = device,
                                          .size = size,
                                          .fd = new_labelled_file(size, on_host ? HOST_MAGIC : PHYSICAL_MAGIC, device),
                                          .on_host = on_host,
                                          .exportable = properties->requestedHandleTypes != 0});
}

CUresult soft_cuMemRelease(CUmemGenericAllocationHandle handle) {
    SOFT_CALL(GIVES_BACK);
    struct physical *physical = physical_of(handle);
    ONLY_IF(physical, INVALID_VALUE);
    physical->handles--;
    free_if_unused(physical);
    return CUDA_SUCCESS;
}

CUresult soft_cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *out, void *address) {
    SOFT_CALL(0);
    struct region *region = region_at(to_address(address), 1);
    ONLY_IF(region && region->physical, INVALID_VALUE);
    region->physical->handles++;
    *out = to_address(region->physical);
    return CUDA_SUCCESS;
}

CUresult soft_cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *out, CUmemGenericAllocationHandle handle) {
    SOFT_CALL(0);
    struct physical *physical = physical_of(handle);
    ONLY_IF(physical, INVALID_VALUE);
    *out = (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = physical->exportable,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, physical->device}};
    if (physical->on_host)
        out->location = (CUmemLocation){CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
    return CUDA_SUCCESS;
}

CUresult soft_cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle handle,
                                           CUmemAllocationHandleType type, unsigned long long flags) {
    SOFT_CALL(0);
    struct physical *physical = physical_of(handle);
    ONLY_IF(physical && physical->exportable, INVALID_VALUE);
    return export_file(out, physical->fd, type);
}

CUresult soft_cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *out, void *fd,
                                             CUmemAllocationHandleType type) {
    SOFT_CALL(0);
    struct physical physical = {.imported = true};
    CLOSED int file = -1;
    CUresult result = import_file((int)to_address(fd), PHYSICAL_MAGIC, &file, &physical.size, &physical.device);
    if (result == CUDA_ERROR_UNKNOWN) {
        fd_close(&file);
        physical.on_host = true;
        result = import_file((int)to_address(fd), HOST_MAGIC, &file, &physical.size, &physical.device);
    }
    CHECK(result);
    physical.fd = fd_take(&file);
    return add_physical(out, physical);
}

CUresult soft_cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                       unsigned long long flags) {
    SOFT_CALL(0);
    struct physical *physical = physical_of(handle);
    ONLY_IF(physical && address % GRANULARITY == 0, INVALID_VALUE);
    ONLY_IF(reservation_around(address, size) && !region_at(address, size), INVALID_VALUE);
    ONLY_IF(offset == 0 && size == physical->size, NOT_SUPPORTED);
    char *base = mmap(to_pointer(address), size, PROT_NONE, MAP_SHARED | MAP_FIXED, physical->fd, 0);
    ONLY_IF_GRANTED(base != MAP_FAILED);
    ONLY_IF(region_add((struct region){base, size, MAPPED, physical->device, .physical = physical}), OUT_OF_MEMORY);
    physical->mappings++;
    return CUDA_SUCCESS;
}

static bool is_whole_mappings(CUdeviceptr address, size_t size) {
    CUdeviceptr at = address;
    for (struct region *region; at - address < size; at += region->size)
        if (!(region = region_at(at, 1)) || region->kind != MAPPED || to_address(region->base) != at)
            return false;
    return size > 0 && at - address == size;
}

CUresult soft_cuMemUnmap(CUdeviceptr address, size_t size) {
    SOFT_CALL(GIVES_BACK);
    ONLY_IF(is_whole_mappings(address, size), INVALID_VALUE);
    HOLD_KERNELS();
    ONLY_IF(mmap(to_pointer(address), size, PROT_NONE, NOTHING_THERE | MAP_FIXED, -1, 0) != MAP_FAILED, OUT_OF_MEMORY);
    for (struct region *region; (region = region_at(address, size));) {
        region->physical->mappings--;
        free_if_unused(region->physical);
        region_remove(region);
    }
    return CUDA_SUCCESS;
}

CUresult soft_cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count) {
    SOFT_CALL(0);
    ONLY_IF(is_whole_mappings(address, size), INVALID_VALUE);
    for (size_t i = 0; i < count; i++)
        ONLY_IF(is_device(access[i].location.id), INVALID_VALUE);
    HOLD_KERNELS();
    for (CUdeviceptr at = address; at - address < size;) {
        struct region *region = region_at(at, 1);
        for (size_t i = 0; i < count; i++)
            region->access[access[i].location.id] = access[i].flags;
        /* The driver's access flags are the same bits as PROT_READ and PROT_WRITE. */
        ONLY_IF(mprotect(region->base, region->size, (int)(region->access[0] | region->access[1])) == 0, OUT_OF_MEMORY);
        at += region->size;
    }
    return CUDA_SUCCESS;
}

CUresult soft_cuMemGetAccess(unsigned long long *out, const CUmemLocation *location, CUdeviceptr address) {
    SOFT_CALL(0);
    struct region *region = region_at(address, 1);
    ONLY_IF(region && region->kind == MAPPED && is_device(location->id), INVALID_VALUE);
    *out = region->access[location->id];
    return CUDA_SUCCESS;
}

/* The registry of device addresses, plain allocations, and legacy IPC. */
#include <search.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "soft/soft.h"

enum { MEMORY_MAGIC = 0x6d4d4e53, POISON_LIMIT = 16 << 20 };

static void *regions;
static struct link *opened;

/* Regions that overlap compare as equal, so a search for any address inside a region finds it. */
static int compare(const void *left, const void *right) {
    const struct region *a = left, *b = right;
    CUdeviceptr x = to_address(a->base), y = to_address(b->base);
    return x < y ? -(y - x >= a->size) : x - y >= b->size;
}

struct region *region_at(CUdeviceptr address, size_t size) {
    struct region **found = tfind(&(struct region){.base = to_pointer(address), .size = size}, &regions, compare);
    return found ? *found : NULL;
}

struct region *region_add(struct region region) {
    FREED struct region *copy = malloc(sizeof *copy);
    if (!copy)
        return NULL;
    *copy = region;
    HOLD_KERNELS();
    struct region **added = tsearch(copy, &regions, compare);
    if (!added || *added != copy)
        return NULL;
    soft.live_objects++;
    return TAKE(copy);
}

void region_remove(struct region *region) {
    HOLD_KERNELS();
    remember_freed(region);
    tdelete(region, &regions, compare);
    link_remove(&region->link);
    soft.live_objects--;
    free(region);
}

/* Only the start of a huge allocation is overwritten, since touching its other pages would commit them. */
void poison(void *base, size_t size) {
    memset(base, 0xdb, smaller(size, POISON_LIMIT));
}

/* Only legacy memory can be opened by another process, so only it needs a file. */
static CUresult add_allocation(CUdeviceptr *out, size_t size, enum region_kind kind, CUdevice device) {
    CLOSED int fd = -1;
    if (kind == LEGACY)
        ONLY_IF_GRANTED((fd = new_file(size)) >= 0);
    char *base = map_file(fd, 0, size);
    ONLY_IF_GRANTED(base);
    struct region *region = region_add((struct region){base, size, kind, device});
    if (!region) {
        munmap(base, size);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    region->fd = fd_take(&fd);
    *out = to_address(base);
    return CUDA_SUCCESS;
}

static CUresult allocate(CUdeviceptr *out, size_t size, enum region_kind kind) {
    SOFT_CALL(NEEDS_CONTEXT | UNSAFE);
    ONLY_IF(size > 0, INVALID_VALUE);
    CUdevice device = current_context()->device;
    size_t counted = kind == LEGACY ? size : 0;
    ONLY_IF(size <= soft.memory, OUT_OF_MEMORY);
    CHECK(take_memory(device, counted));
    CUresult result = add_allocation(out, size, kind, device);
    if (result != CUDA_SUCCESS)
        soft.devices[device].used -= counted;
    return result;
}

static CUresult give_back(CUdeviceptr address, enum region_kind kind, enum region_kind or_kind) {
    SOFT_CALL(NEEDS_CONTEXT | UNSAFE | GIVES_BACK);
    stall();
    struct region *region = region_at(address, 1);
    ONLY_IF(region && to_address(region->base) == address, INVALID_VALUE);
    ONLY_IF(region->kind == kind || region->kind == or_kind, INVALID_VALUE);
    if (region->kind == OPENED && --region->opens > 0)
        return CUDA_SUCCESS;
    HOLD_KERNELS();
    if (region->kind == LEGACY) {
        poison(region->base, region->size);
        soft.devices[region->device].used -= region->size;
        fd_close(&region->fd);
    }
    if (region->kind != REGISTERED)
        munmap(region->base, region->size);
    region_remove(region);
    return CUDA_SUCCESS;
}

CUresult soft_cuMemAlloc(CUdeviceptr *out, size_t size) {
    return allocate(out, size, LEGACY);
}

CUresult soft_cuMemAllocManaged(CUdeviceptr *out, size_t size, unsigned flags) {
    return allocate(out, size, MANAGED);
}

CUresult soft_cuMemFree(CUdeviceptr address) {
    return give_back(address, LEGACY, MANAGED);
}

CUresult soft_cuMemHostAlloc(void **out, size_t size, unsigned flags) {
    CUdeviceptr address;
    CHECK(allocate(&address, size, HOST));
    *out = to_pointer(address);
    return CUDA_SUCCESS;
}

CUresult soft_cuMemFreeHost(void *pointer) {
    return give_back(to_address(pointer), HOST, HOST);
}

/* Asks Linux to add 0 to the word at the address, which fails with no signal if the word is read-only. The constants
 * are those of <linux/futex.h>, which musl does not ship. */
static bool is_writable(CUdeviceptr address) {
    enum { FUTEX_WAKE_OP_PRIVATE = 128 | 5, ADD_ZERO = 1 << 28 };
    return syscall(SYS_futex, &(int){0}, FUTEX_WAKE_OP_PRIVATE, 0, 0, address / 4 * 4, ADD_ZERO) >= 0;
}

CUresult soft_cuMemHostRegister(void *pointer, size_t size, unsigned flags) {
    SOFT_CALL(NEEDS_CONTEXT | UNSAFE);
    ONLY_IF(pointer && size > 0, INVALID_VALUE);
    ONLY_IF((flags & CU_MEMHOSTREGISTER_READ_ONLY) ||
                (is_writable(to_address(pointer)) && is_writable(to_address(pointer) + size - 1)),
            INVALID_VALUE);
    ONLY_IF(!region_at(to_address(pointer), size), HOST_MEMORY_ALREADY_REGISTERED);
    ONLY_IF(region_add((struct region){pointer, size, REGISTERED, current_context()->device, .fd = -1,
                                       .is_read_only = flags & CU_MEMHOSTREGISTER_READ_ONLY}),
            OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

CUresult soft_cuMemHostUnregister(void *pointer) {
    return give_back(to_address(pointer), REGISTERED, REGISTERED);
}

static bool is_on_host(const struct region *region) {
    return region->kind == HOST || region->kind == REGISTERED || (region->pool && pool_is_on_host(region->pool));
}

CUresult soft_cuMemHostGetDevicePointer(CUdeviceptr *out, void *pointer, unsigned flags) {
    SOFT_CALL(NEEDS_CONTEXT);
    struct region *region = region_at(to_address(pointer), 1);
    ONLY_IF(region && is_on_host(region), INVALID_VALUE);
    *out = to_address(pointer);
    return CUDA_SUCCESS;
}

CUresult soft_cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    SOFT_CALL(NEEDS_CONTEXT);
    struct region *region = region_at(address, 1);
    ONLY_IF(region, NOT_FOUND);
    *base = to_address(region->base);
    *size = region->size;
    return CUDA_SUCCESS;
}

/* For an unknown address, the call succeeds and leaves every value as it was. */
CUresult soft_cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                     CUdeviceptr address) {
    SOFT_CALL(0);
    struct region *region = region_at(address, 1);
    for (unsigned i = 0; region && i < count; i++)
        switch (attributes[i]) {
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
            *(unsigned *)values[i] = is_on_host(region) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
            break;
        case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
            *(CUdeviceptr *)values[i] = address;
            break;
        case CU_POINTER_ATTRIBUTE_IS_MANAGED:
            *(unsigned *)values[i] = region->kind == MANAGED;
            break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
            *(int *)values[i] = region->device;
            break;
        case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
            *(unsigned *)values[i] = region->kind == LEGACY && soft.machine != MACHINE_JETSON;
            break;
        case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
            *(CUmemoryPool *)values[i] = region->pool;
            break;
        default:
            return CUDA_ERROR_NOT_SUPPORTED;
        }
    return CUDA_SUCCESS;
}

CUresult soft_cuIpcGetMemHandle(CUipcMemHandle *out, CUdeviceptr address) {
    SOFT_CALL(NEEDS_CONTEXT);
    ONLY_IF(soft.machine != MACHINE_JETSON, NOT_SUPPORTED);
    struct region *region = region_at(address, 1);
    ONLY_IF(region && region->kind == LEGACY, INVALID_VALUE);
    write_legacy_handle(out->reserved, MEMORY_MAGIC, region->fd, region->device, region->size);
    return CUDA_SUCCESS;
}

CUresult soft_cuIpcOpenMemHandle(CUdeviceptr *out, CUipcMemHandle handle, unsigned flags) {
    SOFT_CALL(NEEDS_CONTEXT | UNSAFE);
    ONLY_IF(soft.machine != MACHINE_JETSON, NOT_SUPPORTED);
    struct legacy_handle memory;
    CLOSED int fd = -1;
    CHECK(open_legacy_handle(handle.reserved, MEMORY_MAGIC, &memory, &fd));
    CUdevice device;
    CHECK(ordinal_of(memory.identity, &device));
    struct region *region = NULL;
    EACH(region, known, opened)
        if (known->key == memory.inode)
            region = known;
    if (!region) {
        char *base = map_file(fd, 0, memory.size);
        if (base && !(region = region_add((struct region){base, memory.size, OPENED, device, -1, .key = memory.inode})))
            munmap(base, memory.size);
        ONLY_IF_GRANTED(region);
        link_add(&opened, &region->link);
    }
    region->opens++;
    *out = to_address(region->base);
    return CUDA_SUCCESS;
}

CUresult soft_cuIpcCloseMemHandle(CUdeviceptr address) {
    return give_back(address, OPENED, OPENED);
}

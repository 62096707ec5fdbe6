/* How interpreted kernels find memory. They read the registry of regions without `soft.lock`, so it changes only while
 * they are held back. That is why a kernel never touches memory that has just been unmapped. */
#include <inttypes.h>
#include <stdio.h>

#include "soft/soft.h"

enum { NEARBY = 4096, HEAP_ALIGNMENT = 16 };

static pthread_rwlock_t regions_lock = PTHREAD_RWLOCK_INITIALIZER;
static atomic_bool is_changing;
static int changes; /* that are open, one inside another */

static struct {
    CUdeviceptr start;
    size_t size;
} recently_freed[64];
static size_t freed_count;

int hold_kernels(void) {
    if (changes++ == 0) {
        is_changing = true;
        pthread_rwlock_wrlock(&regions_lock);
        is_changing = false;
    }
    return 0;
}

void resume_kernels(int *unused) {
    if (--changes == 0)
        pthread_rwlock_unlock(&regions_lock);
}

void remember_freed(const struct region *region) {
    size_t slot = freed_count++ % COUNT_OF(recently_freed);
    recently_freed[slot].start = to_address(region->base);
    recently_freed[slot].size = region->size;
}

/* A change holds `soft.lock` while it waits, so kernels queue behind it here. */
static void enter(void) {
    LOCK(&soft.lock);
    pthread_rwlock_rdlock(&regions_lock);
}

static void leave(void) {
    pthread_rwlock_unlock(&regions_lock);
}

static bool find(uint64_t address, int device, struct ptx_allocation *out) {
    const struct region *region = region_at(address, 1);
    if (!region || (region->kind == MAPPED && !region->access[device]))
        return false;
    bool is_writable =
        region->kind == MAPPED ? region->access[device] == CU_MEM_ACCESS_FLAGS_PROT_READWRITE : !region->is_read_only;
    *out = (struct ptx_allocation){to_address(region->base), region->size, is_writable,
                                   region->kind == VARIABLE && region->is_read_only};
    return true;
}

static size_t size_freed_at(uint64_t address) {
    for (size_t age = 1; age <= smaller(freed_count, COUNT_OF(recently_freed)); age++) {
        size_t slot = (freed_count - age) % COUNT_OF(recently_freed);
        if (address - recently_freed[slot].start < recently_freed[slot].size)
            return recently_freed[slot].size;
    }
    return 0;
}

static const struct region *nearest_region(uint64_t address) {
    const struct region *region = NULL;
    for (uint64_t distance = 1; !region && distance <= NEARBY; distance++)
        if (!(region = region_at(address - distance, 1)))
            region = region_at(address + distance, 1);
    return region;
}

static void describe(uint64_t address, char *out, size_t capacity) {
    if (region_at(address, 1)) {
        snprintf(out, capacity, "in virtual memory that this device has not been given access to");
        return;
    }
    const struct region *near = nearest_region(address);
    size_t freed = size_freed_at(address), used = (size_t)snprintf(out, capacity, "outside any allocation");
    if (freed)
        used += (size_t)snprintf(out + used, capacity - used, ": one of %zu bytes there was freed or unmapped", freed);
    if (near)
        snprintf(out + used, capacity - used, "%s is at offset %" PRId64 " of the nearest, which has %zu bytes",
                 freed ? ", and it" : ": it", (int64_t)(address - to_address(near->base)), near->size);
    else if (!freed)
        snprintf(out + used, capacity - used, "%s",
                 address < NEARBY ? ": it is a null pointer" : ": it may be ordinary host memory, which is not pinned");
}

static uint64_t allocate(uint64_t size, int device) {
    LOCK(&soft.lock);
    if (size == 0 || take_memory(device, size) != CUDA_SUCCESS)
        return 0;
    FREED char *base = aligned_alloc(HEAP_ALIGNMENT, round_up(size, HEAP_ALIGNMENT));
    if (base && region_add((struct region){base, size, HEAP, device, .fd = -1}))
        return to_address(TAKE(base));
    soft.devices[device].used -= size;
    return 0;
}

static bool release(uint64_t address) {
    LOCK(&soft.lock);
    struct region *region = region_at(address, 1);
    if (!region || region->kind != HEAP || to_address(region->base) != address)
        return false;
    soft.devices[region->device].used -= region->size;
    region_remove(region);
    free(to_pointer(address));
    return true;
}

const struct ptx_memory kernel_memory = {enter, leave, &is_changing, find, describe, allocate, release};

/* The checker: finds the memory behind an address, and says what is wrong if an access to it is not allowed. */
#include <inttypes.h>
#include <stdio.h>

#include "soft/ptx/machine.h"

static bool find_allocation(struct worker *worker, uint64_t address, struct ptx_allocation *out) {
    for (unsigned i = 0; i < smaller(worker->recent_count, COUNT_OF(worker->recent)); i++)
        if (address - worker->recent[i].start < worker->recent[i].size) {
            *out = worker->recent[i];
            return true;
        }
    struct grid *grid = worker->grid;
    *out = (struct ptx_allocation){(uintptr_t)grid->workspace, sizeof grid->workspace, .is_writable = true};
    if (address - out->start >= out->size && !grid->launch->memory->find(address, grid->launch->device, out))
        return false;
    worker->recent[worker->recent_count++ % COUNT_OF(worker->recent)] = *out;
    return true;
}

/* An address a little below a window counts as in it, so that a negative index is blamed on the right space. */
static enum space window_around(uint64_t address) {
    for (enum space space = SHARED; space <= PARAMETER; space++)
        if (address - window_of(space) + (UINT64_C(1) << 39) < UINT64_C(1) << 40)
            return space;
    return GLOBAL;
}

enum space ptx_space_of(struct warp *warp, uint64_t address) {
    struct ptx_allocation allocation;
    enum space space = window_around(address);
    return space == GLOBAL && find_allocation(warp->worker, address, &allocation) && allocation.is_constant ? CONSTANT
                                                                                                            : space;
}

/* One lane's access. The address is one of its own space. */
struct attempt {
    enum space space;
    uint64_t address;
    size_t size;
    enum access access;
};

/* Gives the shared variable that is nearest to the address. */
static void find_shared(const struct block *block, struct attempt attempt, struct window *out) {
    const struct ptx_launch *launch = block->grid->launch;
    const struct ptx_extent *extent = launch->kernel->shared_extents;
    const struct ptx_extent *last = extent + launch->kernel->shared_extent_count - 1;
    while (extent < last && (int32_t)attempt.address >= (int64_t)extent[1].start - SHARED_GAP / 2)
        extent++;
    /* A compiler may read a variable's last bytes as part of a wider word. */
    size_t spare = attempt.access == READS ? attempt.size - 1 : 0;
    size_t size = extent->size ? (extent->size + spare) & ~spare : launch->shared_bytes;
    *out = (struct window){extent->start, size, block->shared + (extent->start - SHARED_START)};
}

/* Gives the memory that the access ought to be in. Returns false if it is global, and there is none. */
static bool find_memory(struct warp *warp, unsigned lane, struct attempt attempt, struct window *out,
                        bool *is_writable) {
    const struct ptx_launch *launch = warp->block->grid->launch;
    struct ptx_allocation allocation;
    *is_writable = attempt.space != PARAMETER;
    if (attempt.space == SHARED) {
        find_shared(warp->block, attempt, out);
    } else if (attempt.space == LOCAL) {
        *out = (struct window){LOCAL_START, warp->top[lane] - LOCAL_START, warp->local, warp->local_size};
    } else if (attempt.space == PARAMETER) {
        /* A compiler may read a struct's last bytes as part of a wider word. */
        *out = (struct window){PARAMETER_START, round_up(launch->kernel->parameter_bytes, 16), launch->parameters};
    } else if (find_allocation(warp->worker, attempt.address, &allocation) &&
               (attempt.space != CONSTANT || allocation.is_constant)) {
        *out = (struct window){allocation.start, allocation.size, (char *)(uintptr_t)allocation.start};
        *is_writable = allocation.is_writable;
    } else {
        return false;
    }
    out->space = attempt.space;
    return true;
}

static bool refuse(struct warp *warp, const struct instruction *in, unsigned lane, struct attempt attempt,
                   enum ptx_result result, const char *why) {
    static const char *const verbs[] = {"reads", "writes", "atomically updates"};
    static const char *const spaces[] = {"", "", "constant ", "shared ", "local ", "parameter "};
    return ptx_fault(warp, in, lane, result, "%s %zu byte%s at %saddress 0x%" PRIx64 ", which is %s",
                     verbs[attempt.access], attempt.size, attempt.size == 1 ? "" : "s", spaces[attempt.space],
                     attempt.address, why);
}

RARE static bool refuse_outside(struct warp *warp, const struct instruction *in, unsigned lane, struct attempt attempt,
                                const struct window *memory) {
    static const char *const owners[] = {[GLOBAL] = "an allocation",
                                         [CONSTANT] = "a constant variable",
                                         [SHARED] = "the nearest shared variable",
                                         [LOCAL] = "the thread's local memory",
                                         [PARAMETER] = "the kernel's parameters"};
    char why[400];
    if (memory && attempt.space == SHARED && memory->count == 0) {
        snprintf(why, sizeof why, "out of bounds: the launch gives no dynamic shared memory");
    } else if (memory) {
        int64_t offset = (int64_t)(attempt.address - memory->start);
        snprintf(why, sizeof why, "out of bounds: it is at offset %" PRId64 " of %s, of %" PRIu64 " bytes",
                 attempt.space == SHARED || attempt.space == LOCAL ? (int32_t)offset : offset, owners[attempt.space],
                 memory->count);
    } else if (attempt.space == CONSTANT &&
               find_allocation(warp->worker, attempt.address, &(struct ptx_allocation){0})) {
        snprintf(why, sizeof why, "not in constant memory");
    } else {
        warp->block->grid->launch->memory->describe(attempt.address, why, sizeof why);
    }
    return refuse(warp, in, lane, attempt, PTX_BAD_ADDRESS, why);
}

/* A thread that waits polls shared memory. Under -G, it also keeps reading a constant from global memory. */
static bool is_progress(const struct instruction *in, struct attempt attempt) {
    return attempt.access != READS || ((in->flags & ORDERED) && attempt.space != SHARED);
}

bool ptx_find_window(struct warp *warp, const struct instruction *in, unsigned lane, enum space space, uint64_t address,
                     size_t size, enum access access, struct window *out) {
    struct attempt attempt = {space, address, size, access};
    if (space == GENERIC) {
        attempt.space = window_around(address);
        attempt.address -= window_of(attempt.space);
    } else if (space == PARAMETER && address < PARAMETER_START / 2) {
        attempt.space = LOCAL; /* It is a function's parameter, and not the kernel's. */
    }
    bool is_writable, is_found = find_memory(warp, lane, attempt, out, &is_writable);
    if (!is_found || attempt.address - out->start >= out->count)
        return refuse_outside(warp, in, lane, attempt, is_found ? out : NULL);
    if (address & (size - 1))
        return refuse(warp, in, lane, attempt, PTX_MISALIGNED, "misaligned: it must be a multiple of that size");
    if (!fits(attempt.address - out->start, size, out->count))
        return refuse_outside(warp, in, lane, attempt, out);
    if (access != READS && !is_writable)
        return refuse(warp, in, lane, attempt, PTX_BAD_ADDRESS, "in read-only memory");
    if (access == UPDATES && attempt.space == LOCAL)
        return refuse(warp, in, lane, attempt, PTX_BAD_ADDRESS, "in local memory, where a GPU has no atomics");
    if (warp->block->stalls && attempt.space != LOCAL && attempt.space != PARAMETER && is_progress(in, attempt))
        warp->block->stalls = 0;
    out->start += address - attempt.address;
    out->count -= size - 1;
    return true;
}

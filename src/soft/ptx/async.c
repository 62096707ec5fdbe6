/* Asynchronous copies to shared memory, which finish at once here, and the barriers that live in shared memory. */
#include "soft/ptx/machine.h"

/* The fourth operand is how many of the bytes to read, or a predicate that says to read none. Zeros fill the rest. */
static STEP(copy) {
    struct cursor to = cursor_of(warp, in, 0), from = cursor_of(warp, in, 1);
    to.space = SHARED;
    to.mask = UINT32_MAX;
    from.space = GLOBAL;
    from.mask = UINT64_MAX;
    uint64_t size = in->operands[2].value;
    if (in->operands[2].kind != IMMEDIATE || (size != 4 && size != 8 && size != 16))
        return ptx_fault(warp, in, first_of(lanes), PTX_ABORTED, "copies a size other than 4, 8 or 16 bytes");
    const uint64_t *limits = in->count > (in->flags & VARIANT ? 4 : 3) ? source(warp, in, 3) : NULL;
    EACH_LANE(lane, lanes) {
        size_t wanted = !limits                        ? size
                        : in->operands[3].type == PRED ? (limits[lane] & 1 ? 0 : size)
                                                       : smaller((uint32_t)limits[lane], size);
        char *target = locate(warp, in, &to, lane, size, WRITES);
        if (!target)
            return NULL;
        memset(target, 0, size);
        /* A part is read by the byte, since the rest may lie outside the allocation. */
        struct cursor part = {from.bases, from.offset, UINT64_MAX, GLOBAL}, *cursor = wanted == size ? &from : &part;
        for (size_t done = 0, piece = wanted == size ? size : 1; done < wanted; done += piece, part.offset++) {
            const char *origin = locate(warp, in, cursor, lane, piece, READS);
            if (!origin)
                return NULL;
            memcpy(target + done, origin, piece);
        }
    }
    return in + 1;
}

static STEP(await_copies) {
    return in + 1;
}

/* What the 8 bytes of a barrier hold, and the token that an arrival gets. */
struct memory_barrier {
    uint32_t pending;
    uint16_t expected, phase;
};

enum { INITIALIZE, INVALIDATE, ARRIVE, ARRIVE_AND_DROP, TEST, TRY };

static bool arrive(struct memory_barrier *barrier, uint32_t count, bool drops) {
    if (count > barrier->pending || barrier->pending > barrier->expected)
        return false;
    barrier->expected = (uint16_t)(barrier->expected - (drops ? count : 0));
    if ((barrier->pending -= count) == 0)
        *barrier = (struct memory_barrier){barrier->expected, barrier->expected, (uint16_t)(barrier->phase + 1)};
    return true;
}

static uint64_t token_of(struct memory_barrier barrier) {
    return (uint64_t)barrier.phase << 32 | barrier.pending;
}

static STEP(use_barrier) {
    unsigned has_result = in->mode >= ARRIVE;
    struct cursor cursor = cursor_of(warp, in, has_result);
    const uint64_t *values = in->count > has_result + 1 ? source(warp, in, has_result + 1) : NULL;
    EACH_LANE(lane, lanes) {
        void *at = locate(warp, in, &cursor, lane, sizeof(struct memory_barrier), WRITES);
        if (!at)
            return NULL;
        struct memory_barrier barrier;
        memcpy(&barrier, at, sizeof barrier);
        uint64_t value = values ? values[lane] : 1, result = token_of(barrier);
        if (in->mode >= TEST) {
            result = (barrier.phase ^ (in->flags & VARIANT ? value : value >> 32)) & 1;
            note_poll(warp, result);
        } else if (in->mode == INITIALIZE && (uint32_t)value > UINT16_MAX) {
            return ptx_fault(warp, in, lane, PTX_ABORTED, "gives an mbarrier a count above %d", UINT16_MAX);
        } else if (in->mode <= INVALIDATE) {
            barrier = (struct memory_barrier){(uint32_t)value, in->mode == INITIALIZE ? (uint16_t)value : 0};
        } else if (!arrive(&barrier, (uint32_t)value, in->mode == ARRIVE_AND_DROP)) {
            return ptx_fault(warp, in, lane, PTX_ABORTED, "arrives at an mbarrier that does not expect it");
        }
        memcpy(at, &barrier, sizeof barrier);
        if (has_result)
            destination(warp, in, 0)[lane] = result;
    }
    return in + 1;
}

/* The copies have finished. Without .noinc, the arrival was added to those expected, so it changes nothing. */
static STEP(arrive_after_copies) {
    struct cursor cursor = cursor_of(warp, in, 0);
    EACH_LANE(lane, lanes) {
        struct memory_barrier *barrier = locate(warp, in, &cursor, lane, sizeof *barrier, WRITES);
        if (!barrier)
            return NULL;
        if ((in->flags & VARIANT) && !arrive(barrier, 1, false))
            return ptx_fault(warp, in, lane, PTX_ABORTED, "arrives at an mbarrier that does not expect it");
    }
    return in + 1;
}

LANEWISE(pending_count, 1, (uint32_t)a)

#define IN_SHARED "shared shared::cta "
#define COPY_OPTIONS IN_SHARED "L2::64B L2::128B L2::256B"
#define BARRIER_OPTIONS IN_SHARED "relaxed acquire release cta cluster "

/* A choice that is a dash cannot be written. It only keeps the numbers of the others. */
const struct form ptx_async_forms[] = {
    {"cp.async.global", "mmu?u", copy, 0, COPY_OPTIONS, "ca cg"},
    {"cp.async.global.L2::cache_hint", "mmuu?u", copy, 0, COPY_OPTIONS, "ca cg", .flags = VARIANT},
    {"cp.async", "?u", await_copies, .choices = "commit_group wait_group wait_all"},
    {"cp.async.mbarrier.arrive", "m", arrive_after_copies, T(B64), IN_SHARED "noinc"},
    {"mbarrier", "mu", use_barrier, T(B64), IN_SHARED, "init"},
    {"mbarrier", "m", use_barrier, T(B64), IN_SHARED, "- inval"},
    {"mbarrier", "dm?u", use_barrier, T(B64), BARRIER_OPTIONS "noComplete", "- - arrive arrive_drop"},
    {"mbarrier", "dmu?u", use_barrier, T(B64), BARRIER_OPTIONS "parity", "- - - - test_wait try_wait"},
    {"mbarrier.pending_count", "du", pending_count, T(B64)},
    {0}};

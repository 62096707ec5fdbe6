/* Asynchronous copies to shared memory, which finish at once here, and the barriers that live in shared memory. */
#include "soft/ptx/machine.h"

/* The fourth operand is how many of the bytes to read, or a predicate that says to read none. Zeros fill the rest. */
static STEP(copy) {
    struct cursor to = cursor_in(SHARED, warp, in, 0), from = cursor_in(GLOBAL, warp, in, 1);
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

/* A barrier's phase ends when it waits for no more arrivals and no more bytes. */
struct memory_barrier {
    uint32_t bytes;
    uint16_t pending;
    unsigned expected : 15, phase : 1;
};
_Static_assert(sizeof(struct memory_barrier) == 8, "an mbarrier has 8 bytes");

enum { MAX_ARRIVALS = (1 << 15) - 1 };
enum { INITIALIZE, INVALIDATE, EXPECT_BYTES, COMPLETE_BYTES, ARRIVE, ARRIVE_AND_DROP, TEST, TRY };

static void advance_if_complete(struct memory_barrier *barrier) {
    if (barrier->pending == 0 && barrier->bytes == 0) {
        barrier->pending = barrier->expected;
        barrier->phase ^= 1;
    }
}

static bool arrive(struct warp *warp, const struct instruction *in, unsigned lane, struct memory_barrier *barrier,
                   uint32_t count) {
    if (count > barrier->pending || barrier->pending > barrier->expected)
        return ptx_fault(warp, in, lane, PTX_ABORTED, "arrives at an mbarrier that does not expect it");
    barrier->pending = (uint16_t)(barrier->pending - count);
    if (in->mode == ARRIVE_AND_DROP)
        barrier->expected = (barrier->expected - count) & MAX_ARRIVALS;
    advance_if_complete(barrier);
    return true;
}

/* An arrival's token has the barrier's phase in its high word, and the arrivals that were pending in its low one. */
static STEP(use_barrier) {
    unsigned has_result = in->mode >= ARRIVE;
    struct cursor cursor = cursor_of(warp, in, has_result);
    const uint64_t *values = in->count > has_result + 1 ? source(warp, in, has_result + 1) : NULL;
    EACH_LANE(lane, lanes) {
        struct memory_barrier *barrier =
            locate(warp, in, &cursor, lane, sizeof *barrier, in->mode >= TEST ? READS : WRITES);
        if (!barrier)
            return NULL;
        uint32_t count = values ? (uint32_t)values[lane] : in->mode != INVALIDATE;
        uint64_t result = (uint64_t)barrier->phase << 32 | barrier->pending;
        if (in->mode >= TEST) {
            result = (barrier->phase ^ (values && !(in->flags & VARIANT) ? values[lane] >> 32 : count)) & 1;
            note_poll(warp, result);
            if (ptx_polls_in_vain(warp, lane, barrier))
                return ptx_fault(warp, in, lane, PTX_ABORTED,
                                 "waits at a barrier that cannot complete: the mbarrier lacks %u of its %u arrivals "
                                 "and %d bytes, and the block's other threads have exited or wait too",
                                 barrier->pending, barrier->expected, (int32_t)barrier->bytes);
        } else if (in->mode >= ARRIVE) {
            barrier->bytes += in->flags & VARIANT ? count : 0;
            if (!arrive(warp, in, lane, barrier, in->flags & VARIANT ? 1 : count))
                return NULL;
        } else if (in->mode >= EXPECT_BYTES) {
            barrier->bytes += in->mode == EXPECT_BYTES ? count : -count;
            advance_if_complete(barrier);
        } else if (count <= MAX_ARRIVALS) {
            *barrier = (struct memory_barrier){0, (uint16_t)count, count & MAX_ARRIVALS};
        } else {
            return ptx_fault(warp, in, lane, PTX_ABORTED, "gives an mbarrier a count above %d", MAX_ARRIVALS);
        }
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
        if (!barrier || ((in->flags & VARIANT) && !arrive(warp, in, lane, barrier, 1)))
            return NULL;
    }
    return in + 1;
}

/* A copy to shared memory has a barrier after its size, which counts its bytes. */
static STEP(copy_in_bulk) {
    enum { PIECE = 16 };
    bool is_inward = in->flags & VARIANT;
    const uint64_t *sizes = source(warp, in, 2);
    EACH_LANE(lane, lanes) {
        struct cursor to = cursor_in(is_inward ? SHARED : GLOBAL, warp, in, 0);
        struct cursor from = cursor_in(is_inward ? GLOBAL : SHARED, warp, in, 1);
        uint32_t size = (uint32_t)sizes[lane];
        if (size % PIECE)
            return ptx_fault(warp, in, lane, PTX_MISALIGNED, "copies %u bytes in bulk, not a multiple of 16", size);
        for (uint32_t done = 0; done < size; done += PIECE, to.offset += PIECE, from.offset += PIECE) {
            const void *origin = locate(warp, in, &from, lane, PIECE, READS);
            void *target = origin ? locate(warp, in, &to, lane, PIECE, WRITES) : NULL;
            if (!target)
                return NULL;
            memcpy(target, origin, PIECE);
        }
        if (!is_inward)
            continue;
        struct cursor cursor = cursor_in(SHARED, warp, in, 3);
        struct memory_barrier *barrier = locate(warp, in, &cursor, lane, sizeof *barrier, WRITES);
        if (!barrier)
            return NULL;
        barrier->bytes -= size;
        advance_if_complete(barrier);
    }
    return in + 1;
}

LANEWISE(pending_count, 1, (uint32_t)a)

#define IN_SHARED "shared shared::cta "
#define COPY_OPTIONS IN_SHARED "L2::64B L2::128B L2::256B"
#define BARRIER_OPTIONS IN_SHARED "shared::cluster relaxed acquire release cta cluster "

const struct form ptx_async_forms[] = {
    {"cp.async.global", "mmu?u", copy, 0, COPY_OPTIONS, "ca cg"},
    {"cp.async.global.L2::cache_hint", "mmuu?u", copy, 0, COPY_OPTIONS, "ca cg", .flags = VARIANT},
    {"cp.async.bulk.global.mbarrier::complete_tx::bytes", "mmum?u", copy_in_bulk, 0, "L2::cache_hint",
     "shared::cta shared::cluster", .flags = VARIANT},
    {"cp.async.bulk.global.shared::cta.bulk_group", "mmu?u", copy_in_bulk, 0, "L2::cache_hint"},
    {"cp.async.mbarrier.arrive", "m", arrive_after_copies, T(B64), IN_SHARED "noinc"},
    {"mbarrier", "mu", use_barrier, T(B64), BARRIER_OPTIONS, "init - expect_tx complete_tx"},
    {"mbarrier", "m", use_barrier, T(B64), IN_SHARED, "- inval"},
    {"mbarrier", "dm?u", use_barrier, T(B64), BARRIER_OPTIONS "noComplete", "- - - - arrive arrive_drop"},
    {"mbarrier.expect_tx", "dmu", use_barrier, T(B64), BARRIER_OPTIONS, "- - - - arrive arrive_drop", .flags = VARIANT},
    {"mbarrier", "dmu?u", use_barrier, T(B64), BARRIER_OPTIONS "parity", "- - - - - - test_wait try_wait",
     .flags = ORDERED},
    {"mbarrier.pending_count", "du", pending_count, T(B64)},
    {0}};

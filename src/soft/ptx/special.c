/* Operands that are not plain registers: constants, variables' addresses, and special registers such as %tid.x. */
#include "base/clock.h"
#include "soft/ptx/machine.h"

// clang-format off
enum special {
    TID, NTID = TID + 3, CTAID = NTID + 3, NCTAID = CTAID + 3, LANEID = NCTAID + 3, LANEMASK_EQ, LANEMASK_LT,
    LANEMASK_LE, LANEMASK_GE, LANEMASK_GT, WARPID, NWARPID, SMID, NSMID, GRIDID, DYNAMIC_SMEM_SIZE, TOTAL_SMEM_SIZE,
    ENVREG0, ENVREG1, ENVREG2, CLOCK, CLOCK64, CLOCK_HI, GLOBALTIMER, GLOBALTIMER_LO, GLOBALTIMER_HI, SPECIAL_COUNT
};

static const char *const names[SPECIAL_COUNT] = {
    "%tid.x", "%tid.y", "%tid.z", "%ntid.x", "%ntid.y", "%ntid.z", "%ctaid.x", "%ctaid.y", "%ctaid.z",
    "%nctaid.x", "%nctaid.y", "%nctaid.z", "%laneid", "%lanemask_eq", "%lanemask_lt", "%lanemask_le", "%lanemask_ge",
    "%lanemask_gt", "%warpid", "%nwarpid", "%smid", "%nsmid", "%gridid", "%dynamic_smem_size", "%total_smem_size",
    "%envreg0", "%envreg1", "%envreg2", "%clock", "%clock64", "%clock_hi", "%globaltimer", "%globaltimer_lo",
    "%globaltimer_hi"};
// clang-format on

bool ptx_find_special(const char *name, uint32_t *number) {
    for (*number = 0; *number < SPECIAL_COUNT; ++*number)
        if (strcmp(name, names[*number]) == 0)
            return true;
    *number = ENVREG0; /* The driver's other registers hold 0 too. */
    return strncmp(name, "%envreg", strlen("%envreg")) == 0;
}

void ptx_thread_index(const struct warp *warp, unsigned lane, unsigned out[3]) {
    const unsigned *shape = warp->block->grid->launch->block;
    unsigned thread = warp->index * LANES + lane;
    out[0] = thread % shape[0];
    out[1] = thread / shape[0] % shape[1];
    out[2] = thread / shape[0] / shape[1];
}

/* The device has one multiprocessor, whose clock ticks each nanosecond. */
static uint64_t value_for_warp(const struct warp *warp, enum special special) {
    const struct grid *grid = warp->block->grid;
    const struct ptx_launch *launch = grid->launch;
    uint64_t workspace = launch->is_cooperative ? (uintptr_t)grid->workspace : 0;
    if (special < LANEID)
        return (special < CTAID ? launch->block : special < NCTAID ? warp->block->index : launch->grid)[special % 3];
    if (special >= CLOCK)
        return (uint64_t)now() >> (special == CLOCK_HI || special == GLOBALTIMER_HI ? 32 : 0);
    const uint64_t values[CLOCK] = {[WARPID] = warp->index,
                                    [NWARPID] = 64,
                                    [NSMID] = 1,
                                    [GRIDID] = 1,
                                    [DYNAMIC_SMEM_SIZE] = launch->shared_bytes,
                                    [TOTAL_SMEM_SIZE] = launch->kernel->shared_bytes + launch->shared_bytes,
                                    [ENVREG1] = workspace >> 32,
                                    [ENVREG2] = workspace & UINT32_MAX};
    return values[special];
}

static void fill(uint64_t *out, uint64_t value) {
#pragma GCC unroll 16
    for (unsigned lane = 0; lane < LANES; lane++)
        out[lane] = value;
}

static void read_special(const struct warp *warp, enum special special, uint64_t *out) {
    if (special < NTID) {
        const unsigned *shape = warp->block->grid->launch->block;
        unsigned index[3];
        ptx_thread_index(warp, 0, index);
        for (unsigned lane = 0; lane < LANES; lane++) {
            out[lane] = index[special];
            for (size_t axis = 0; ++index[axis] == shape[axis] && axis < 2; axis++)
                index[axis] = 0;
        }
    } else if (special >= LANEID && special <= LANEMASK_GT) {
        for (unsigned lane = 0; lane < LANES; lane++) {
            uint32_t own = bit_of(lane), below = own - 1;
            out[lane] = (uint32_t[]){lane, own, below, below | own, ~below, ~(below | own)}[special - LANEID];
        }
    } else {
        fill(out, value_for_warp(warp, special));
    }
}

const uint64_t *ptx_evaluate(const struct warp *warp, const struct operand *operand, uint64_t *out) {
    switch (operand->kind) {
    case NEGATED:
        for (unsigned lane = 0; lane < LANES; lane++)
            out[lane] = ~warp->registers[operand->slot][lane] & 1;
        break;
    case SPECIAL:
        read_special(warp, operand->slot, out);
        break;
    case IN_FRAME:
        for (unsigned lane = 0; lane < LANES; lane++)
            out[lane] = warp->frame[lane] + operand->value;
        break;
    case SHARED_VARIABLE:
        fill(out, warp->block->grid->launch->kernel->shared_addresses[operand->slot] + operand->value);
        break;
    default:
        fill(out, operand->value);
    }
    return out;
}

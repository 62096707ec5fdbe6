/* Branches, exits and traps. */
#include "soft/ptx/machine.h"

/* The length of the loop that a branch closes, or 0. Each loop has such a branch, where the warp's turn can end. */
static uint32_t loop_length(const struct instruction *in, const struct instruction *target) {
    return target->rank <= in->rank ? in->rank - target->rank + 1 : target->lap;
}

static STEP(branch) {
    const struct instruction *target = &in->function->code[in->operands[0].value];
    uint32_t length = loop_length(in, target);
    bool pauses = length && ptx_must_pause(warp, lanes, length);
    if (!pauses && lanes == warp->running)
        return target;
    EACH_LANE(lane, warp->running)
        warp->next[lane] = lanes & bit_of(lane) ? target : in + 1;
    return NULL;
}

static STEP(branch_by_index) {
    const uint64_t *indexes = source(warp, in, 0);
    uint32_t longest = 0, looping = 0;
    park(warp, in + 1);
    EACH_LANE(lane, lanes) {
        uint32_t index = (uint32_t)indexes[lane];
        if (index >= in->table->slot)
            return ptx_fault(warp, in, lane, PTX_ABORTED, "takes branch %u of a table of %u", index, in->table->slot);
        warp->next[lane] = &in->function->code[in->table[index].value];
        uint32_t length = loop_length(in, warp->next[lane]);
        longest = length > longest ? length : longest;
        looping |= length ? bit_of(lane) : 0;
    }
    if (looping)
        ptx_must_pause(warp, looping, longest);
    return NULL;
}

static STEP(exit_threads) {
    park(warp, in + 1);
    ptx_exit_lanes(warp, lanes);
    return NULL;
}

static STEP(trap) {
    return ptx_fault(warp, in, first_of(lanes), PTX_ABORTED, "executes a trap");
}

/* PTX lets a sleep last no time at all. A loop that sleeps is waiting, though. */
static STEP(nanosleep_briefly) {
    note_poll(warp, 0);
    warp->slept |= lanes;
    return in + 1;
}

static STEP(do_nothing) {
    return in + 1;
}

#define HINTS "global local L1 L2 L2::evict_last L2::evict_normal"

const struct form ptx_control_forms[] = {
    {"bra", "l", branch, .options = "uni", .flags = JUMPS},
    {"brx.idx", "ut", branch_by_index, .options = "uni", .flags = JUMPS},
    {"ret", "", ptx_return, .options = "uni", .flags = JUMPS},
    {"exit", "", exit_threads, .flags = JUMPS},
    {"trap", "", trap, .flags = JUMPS},
    {"brkpt", "", trap, .flags = JUMPS},
    {"nanosleep", "u", nanosleep_briefly, T(U32)},
    /* Copies finish at once here, a stream's kernels never overlap, and there are no caches or performance counters. */
    {"cp.async", "?u", do_nothing, 0, "bulk read", "commit_group wait_group wait_all"},
    {"griddepcontrol", "", do_nothing, .choices = "launch_dependents wait"},
    {"prefetch", "m", do_nothing, .options = HINTS},
    {"prefetchu", "m", do_nothing, .options = HINTS},
    {"applypriority", "mu", do_nothing, .options = HINTS},
    {"discard", "mu", do_nothing, .options = HINTS},
    {"createpolicy", "d?uuuu", do_nothing, T(B64),
     "fractional cvt L2 L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged"},
    {"pmevent", "u", do_nothing, .options = "mask"},
    {0}};

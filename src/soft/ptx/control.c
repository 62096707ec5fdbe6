/* Branches, exits and traps. */
#include "soft/ptx/machine.h"

/* A branch to a rank that is no higher closes a loop, so it is where the warp's turn can end. */
static bool pauses_at(struct warp *warp, const struct instruction *in, const struct instruction *target) {
    return target->rank <= in->rank && ptx_must_pause(warp, in->rank - target->rank + 1);
}

static STEP(branch) {
    const struct instruction *target = &in->function->code[in->operands[0].value];
    uint32_t running = warp->running;
    warp->running = lanes; /* Only those that stay in the loop can be spinning. */
    bool pauses = pauses_at(warp, in, target);
    warp->running = running;
    if (!pauses && lanes == running)
        return target;
    EACH_LANE(lane, running)
        warp->next[lane] = lanes & bit_of(lane) ? target : in + 1;
    return NULL;
}

static STEP(branch_by_index) {
    const uint64_t *indexes = source(warp, in, 0);
    const struct instruction *earliest = NULL;
    park(warp, in + 1);
    EACH_LANE(lane, lanes) {
        uint32_t index = (uint32_t)indexes[lane];
        if (index >= in->table->slot)
            return ptx_fault(warp, in, lane, PTX_ABORTED, "takes branch %u of a table of %u", index, in->table->slot);
        warp->next[lane] = &in->function->code[in->table[index].value];
        earliest = earliest && earliest->rank < warp->next[lane]->rank ? earliest : warp->next[lane];
    }
    if (earliest)
        pauses_at(warp, in, earliest);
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
    /* A stream's kernels never overlap here, and there are no caches or performance counters. */
    {"griddepcontrol", "", do_nothing, .choices = "launch_dependents wait"},
    {"prefetch", "m", do_nothing, .options = HINTS},
    {"prefetchu", "m", do_nothing, .options = HINTS},
    {"applypriority", "mu", do_nothing, .options = HINTS},
    {"discard", "mu", do_nothing, .options = HINTS},
    {"createpolicy", "d?uuuu", do_nothing, T(B64),
     "fractional cvt L2 L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged"},
    {"pmevent", "u", do_nothing, .options = "mask"},
    {0}};

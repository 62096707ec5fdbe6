/* Instructions that threads run together: shuffles, votes, matches, reductions and barriers.
 *
 * A lane leaves its operands with the warp, and waits until every live lane of its mask has come to an instruction of
 * the same kind, in whichever branch. A barrier gathers the whole warp in that way, and then counts it for the block.
 */
#include "soft/ptx/machine.h"
#include "soft/ptx/real.h"

struct collective {
    unsigned destinations, sources;
    /* Writes the results of lanes that have gathered, and returns whether they can go on. */
    bool (*finish)(struct warp *warp, uint32_t lanes);
};

/* A lane that has come to a collective has the instruction after it as its next. */
static const struct instruction *instruction_of(const struct warp *warp, unsigned lane) {
    return warp->next[lane] - 1;
}

static void give(struct warp *warp, unsigned lane, unsigned index, uint64_t value) {
    warp->stack[warp->base[lane] + instruction_of(warp, lane)->operands[index].slot][lane] = value;
}

static uint32_t members_of(const struct warp *warp, unsigned lane) {
    return (uint32_t)warp->key[lane] & warp->live;
}

static void finish_gathered(struct warp *warp) {
    for (uint32_t left = warp->gathering; left;) {
        unsigned first = first_of(left);
        uint32_t alike = 0;
        EACH_LANE(lane, left)
            if (warp->kind[lane] == warp->kind[first] && warp->key[lane] == warp->key[first])
                alike |= bit_of(lane);
        left &= ~alike;
        if (members_of(warp, first) & ~alike)
            continue;
        warp->gathering &= ~alike;
        if (warp->kind[first]->finish(warp, alike))
            warp->waiting &= ~alike;
    }
}

static const struct instruction *wait_for_others(struct warp *warp, uint32_t lanes) {
    warp->gathering |= lanes;
    warp->waiting |= lanes;
    finish_gathered(warp);
    return NULL;
}

static void bring(struct warp *warp, unsigned index, const uint64_t *values, uint32_t lanes) {
    EACH_LANE(lane, lanes)
        warp->brought[index][lane] = values[lane];
}

/* The mask is the last operand. The forms of old GPUs have none, and take the lanes that are running. */
static const struct instruction *gather(struct warp *warp, const struct instruction *in, uint32_t lanes,
                                        const struct collective *kind) {
    unsigned mask_index = kind->destinations + kind->sources;
    for (unsigned i = 0; i < kind->sources; i++)
        bring(warp, i, source(warp, in, kind->destinations + i), lanes);
    const uint64_t *masks = in->count > mask_index ? source(warp, in, mask_index) : NULL;
    uint32_t wanted = 0;
    EACH_LANE(lane, lanes) {
        uint32_t mask = masks ? (uint32_t)masks[lane] : lanes;
        warp->kind[lane] = kind;
        warp->key[lane] = (uint64_t)in->mode << 32 | mask;
        wanted |= mask;
    }
    park(warp, in + 1);
    if (wanted & warp->live & ~lanes)
        return wait_for_others(warp, lanes);
    kind->finish(warp, lanes);
    return in + 1;
}

#define COLLECTIVE(name, destinations, sources)                                       \
    static STEP(name) {                                                               \
        static const struct collective kind = {destinations, sources, finish_##name}; \
        return gather(warp, in, lanes, &kind);                                        \
    }

static bool finish_shuffle(struct warp *warp, uint32_t lanes) {
    enum { UP, DOWN, BUTTERFLY, INDEX };
    unsigned mode = instruction_of(warp, first_of(lanes))->mode;
    EACH_LANE(lane, lanes) {
        int own = (int)lane, b = (int)(warp->brought[1][lane] & 31), segment = (int)(warp->brought[2][lane] >> 8 & 31);
        int bound = (own & segment) | ((int)(warp->brought[2][lane] & 31) & ~segment);
        int from = mode == UP          ? own - b
                   : mode == DOWN      ? own + b
                   : mode == BUTTERFLY ? own ^ b
                                       : (own & segment) | (b & ~segment);
        bool is_in_range = mode == UP ? from >= bound : from <= bound;
        give(warp, lane, 0, warp->brought[0][is_in_range ? from : own]);
        give(warp, lane, 1, is_in_range);
    }
    return true;
}
COLLECTIVE(shuffle, 2, 3)

static uint32_t lanes_that_brought_true(const struct warp *warp, uint32_t lanes) {
    uint32_t trues = 0;
    EACH_LANE(lane, lanes)
        trues |= (uint32_t)(warp->brought[0][lane] & 1) << lane;
    return trues;
}

static bool finish_vote(struct warp *warp, uint32_t lanes) {
    unsigned mode = instruction_of(warp, first_of(lanes))->mode;
    uint32_t trues = lanes_that_brought_true(warp, lanes);
    EACH_LANE(lane, lanes) {
        uint32_t members = members_of(warp, lane), ayes = trues & members;
        give(warp, lane, 0, (uint32_t[]){ayes == members, ayes != 0, ayes == members || !ayes, ayes}[mode]);
    }
    return true;
}
COLLECTIVE(vote, 1, 1)

static bool finish_match(struct warp *warp, uint32_t lanes) {
    const struct instruction *in = instruction_of(warp, first_of(lanes));
    uint64_t mask = width_of(in->type).mask;
    EACH_LANE(lane, lanes) {
        uint32_t members = members_of(warp, lane), equal = 0;
        EACH_LANE(other, members)
            equal |= (warp->brought[0][other] ^ warp->brought[0][lane]) & mask ? 0 : bit_of(other);
        give(warp, lane, 0, in->mode == 0 || equal == members ? equal : 0);
        give(warp, lane, 1, equal == members);
    }
    return true;
}
COLLECTIVE(match, 2, 1)

static bool finish_reduce(struct warp *warp, uint32_t lanes) {
    enum { MAX = 2 };
    const struct instruction *in = instruction_of(warp, first_of(lanes));
    struct width width = width_of(in->type);
    uint32_t members = 0;
    uint64_t total = 0;
    EACH_LANE(lane, lanes) {
        if (members != members_of(warp, lane)) {
            members = members_of(warp, lane);
            EACH_LANE(other, members) {
                uint64_t a = total, b = extend(width, warp->brought[0][other]);
                bool is_below = is_less(width, a, b);
                bool is_first = other == first_of(members);
                const uint64_t results[] = {a + b, is_below ? a : b, is_below ? b : a, a & b, a | b, a ^ b};
                total = in->type == F32 ? ptx_extreme_float(F32, in->flags, in->mode == MAX, is_first ? b : a, b)
                        : is_first      ? b
                                        : results[in->mode];
            }
        }
        give(warp, lane, 0, total);
    }
    return true;
}
COLLECTIVE(reduce, 1, 1)

static bool finish_elect(struct warp *warp, uint32_t lanes) {
    EACH_LANE(lane, lanes) {
        unsigned leader = first_of(members_of(warp, lane) | bit_of(lane));
        give(warp, lane, 0, leader);
        give(warp, lane, 1, lane == leader);
    }
    return true;
}
COLLECTIVE(elect, 2, 0)

static bool finish_synchronize(struct warp *warp, uint32_t lanes) {
    return true;
}
COLLECTIVE(synchronize, 0, 0)

static STEP(active_mask) {
    EACH_LANE(lane, lanes)
        destination(warp, in, 0)[lane] = lanes;
    return in + 1;
}

enum { SYNC, ARRIVE, POPC, ALL, ANY };

/* As on a GPU, a barrier for the whole block does not wait for warps that have exited. */
static void release_if_complete(struct block *block, int number) {
    struct barrier *barrier = &block->barriers[number];
    if (barrier->warps == 0 || barrier->warps < (barrier->expected ? barrier->expected : block->live_warps))
        return;
    for (struct warp *warp = block->warps; warp < block->warps + block->warp_count; warp++) {
        if (warp->barrier != number)
            continue;
        unsigned mode = instruction_of(warp, first_of(warp->live))->mode;
        EACH_LANE(lane, mode >= POPC ? warp->live : 0)
            give(warp, lane, 0,
                 mode == POPC  ? barrier->trues
                 : mode == ALL ? barrier->trues == barrier->threads
                               : barrier->trues > 0);
        warp->barrier = -1;
        warp->waiting = 0;
    }
    *barrier = (struct barrier){0};
}

static bool finish_barrier(struct warp *warp, uint32_t lanes) {
    unsigned first = first_of(lanes), mode = instruction_of(warp, first)->mode;
    int number = (int)(warp->key[first] >> 40);
    struct barrier *barrier = &warp->block->barriers[number];
    barrier->warps++;
    barrier->expected = (uint32_t)warp->brought[1][first] / LANES;
    barrier->threads += (unsigned)__builtin_popcount(lanes);
    if (mode >= POPC)
        barrier->trues += (unsigned)__builtin_popcount(lanes_that_brought_true(warp, lanes));
    if (mode != ARRIVE)
        warp->barrier = number;
    release_if_complete(warp->block, number);
    return mode == ARRIVE;
}

/* The operands are the barrier and perhaps a number of threads. A reduction adds a result and a predicate. */
static STEP(barrier) {
    static const struct collective kind = {.finish = finish_barrier};
    unsigned reduces = in->mode >= POPC, first = first_of(lanes);
    uint32_t number = (uint32_t)source(warp, in, reduces)[first];
    bool has_count = in->count > 1 + 2 * reduces;
    uint32_t threads = has_count ? (uint32_t)source(warp, in, reduces + 1)[first] : 0;
    if (number >= BARRIERS)
        return ptx_fault(warp, in, first, PTX_ABORTED, "uses barrier %u, but a block has %d", number, BARRIERS);
    if (threads % LANES)
        return ptx_fault(warp, in, first, PTX_ABORTED, "gives barrier %u %u threads, which is not a multiple of %d",
                         number, threads, LANES);
    if (reduces)
        bring(warp, 0, source(warp, in, in->count - 1u), lanes);
    park(warp, in + 1);
    warp->key[first] = (uint64_t)number << 40 | (uint64_t)in->mode << 32 | UINT32_MAX;
    warp->brought[1][first] = threads;
    if (lanes == warp->live) { /* There is nothing to gather. */
        warp->waiting = in->mode == ARRIVE ? 0 : lanes;
        finish_barrier(warp, lanes);
        return NULL;
    }
    EACH_LANE(lane, lanes) {
        warp->kind[lane] = &kind;
        warp->key[lane] = warp->key[first];
        warp->brought[1][lane] = threads;
    }
    return wait_for_others(warp, lanes);
}

void ptx_exit_lanes(struct warp *warp, uint32_t lanes) {
    warp->live &= ~lanes;
    finish_gathered(warp);
    if (warp->live)
        return;
    warp->block->live_warps--;
    for (int number = 0; number < BARRIERS; number++)
        release_if_complete(warp->block, number);
}

#define BARRIER_FORMS(name)                                                   \
    {name, "u?u", barrier, 0, "cta aligned", "sync arrive"},                  \
        {name ".red", "duu?u", barrier, T(U32), "cta aligned", "- - popc"}, { \
        name ".red", "duu?u", barrier, T(PRED), "cta aligned", "- - - and or" \
    }

const struct form ptx_collective_forms[] = {{"shfl", "deauu?u", shuffle, T(B32), "sync", "up down bfly idx"},
                                            {"vote", "du?u", vote, T(PRED), "sync", "all any uni"},
                                            {"vote", "du?u", vote, T(B32), "sync", "- - - ballot"},
                                            {"match.sync", "deau", match, T(B32) | T(B64), .choices = "any all"},
                                            {"redux.sync", "dau", reduce, T(U32) | T(S32), .choices = "add min max"},
                                            {"redux.sync", "dau", reduce, T(B32), .choices = "- - - and or xor"},
                                            {"redux.sync", "dau", reduce, T(F32), "abs NaN", "- min max"},
                                            {"elect.sync", "deu", elect},
                                            {"activemask", "d", active_mask, T(B32)},
                                            {"bar.warp.sync", "u", synchronize},
                                            BARRIER_FORMS("bar"),
                                            BARRIER_FORMS("barrier"),
                                            {0}};

/* Atomics. They are the host's own, because blocks run on several cores and other processes share the memory. */
#include "soft/ptx/machine.h"
#include "soft/ptx/real.h"

enum { ADD, MIN, MAX, INCREMENT, DECREMENT, AND, OR, XOR, EXCHANGE, SWAP_IF_EQUAL };

static uint64_t updated(const struct instruction *in, enum space space, uint64_t old, uint64_t b, uint64_t c) {
    if (in->type >= F16 && in->mode != ADD)
        return ptx_extreme_float(in->type, 0, in->mode == MAX, old, b);
    if (in->type >= F16) /* A GPU adds floats in global memory with a unit that has no subnormal numbers. */
        return ptx_add_floats(in->type, in->type == F32 && space != SHARED ? FTZ : 0, old, b);
    struct width width = width_of(in->type);
    uint64_t a = extend(width, old);
    b = extend(width, b);
    switch (in->mode) {
    case ADD:
        return a + b;
    case MIN:
    case MAX:
        return is_less(width, a, b) == (in->mode == MIN) ? a : b;
    case INCREMENT:
        return a >= b ? 0 : a + 1;
    case DECREMENT:
        return a == 0 || a > b ? b : a - 1;
    case AND:
        return a & b;
    case OR:
        return a | b;
    case XOR:
        return a ^ b;
    case EXCHANGE:
        return b;
    default:
        return a == b ? c : a;
    }
}

/* Returns the old value. */
static uint64_t update(const struct instruction *in, enum space space, void *at, uint64_t b, uint64_t c) {
#define UPDATE(type)                                                                                     \
    __extension__({                                                                                      \
        type old = __atomic_load_n((type *)at, __ATOMIC_RELAXED);                                        \
        while (!__atomic_compare_exchange_n((type *)at, &old, (type)updated(in, space, old, b, c), true, \
                                            __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))                         \
            continue;                                                                                    \
        old;                                                                                             \
    })
    return bits_of(in->type) == 32 ? UPDATE(uint32_t) : bits_of(in->type) == 64 ? UPDATE(uint64_t) : UPDATE(uint16_t);
}

/* Each element of a vector is atomic by itself. */
static const struct instruction *update_lanes(struct warp *warp, const struct instruction *in, uint32_t lanes,
                                              unsigned results) {
    size_t size = bits_of(in->type) / 8;
    struct cursor cursor = cursor_of(warp, in, results);
    char *places[LANES];
    enum space spaces[LANES];
    EACH_LANE(lane, lanes) {
        if (!(places[lane] = locate(warp, in, &cursor, lane, size * in->vector, UPDATES)))
            return NULL;
        spaces[lane] = cursor.window.space;
    }
    row olds[8];
    for (unsigned i = 0; i < in->vector; i++) {
        const uint64_t *bs = source(warp, in, results + 1 + i);
        const uint64_t *cs = in->mode == SWAP_IF_EQUAL ? source(warp, in, results + 2) : bs;
        EACH_LANE(lane, lanes)
            olds[i][lane] = update(in, spaces[lane], places[lane] + i * size, bs[lane], cs[lane]);
    }
    uint64_t seen = 0;
    for (unsigned i = 0; i < results && i < in->vector; i++)
        EACH_LANE(lane, lanes)
            seen = (uintptr_t)places[lane] + (destination(warp, in, i)[lane] = olds[i][lane]);
    if (results)
        note_poll(warp, seen);
    return in + 1;
}

static STEP(atom) {
    return update_lanes(warp, in, lanes, in->vector);
}

static STEP(red) {
    return update_lanes(warp, in, lanes, 0);
}

#define ORDERS "global shared shared::cta relaxed acquire release acq_rel cta gpu sys cluster L2::cache_hint "
#define WORDS (T(U32) | T(S32) | T(U64) | T(S64))

const struct form ptx_atomic_forms[] = {{"atom", "dma?u", atom, WORDS, ORDERS, "add min max inc dec"},
                                        {"atom", "dma?u", atom, T(B32) | T(B64), ORDERS, "- - - - - and or xor exch"},
                                        {"atom", "dmaa", atom, BITS, ORDERS, "- - - - - - - - - cas"},
                                        {"atom", "DmA?u", atom, FLOATS, ORDERS "v2 v4", "add"},
                                        {"atom.noftz", "DmA?u", atom, HALVES, ORDERS "v2 v4 v8", "add min max"},
                                        {"red", "ma?u", red, WORDS, ORDERS, "add min max inc dec"},
                                        {"red", "ma?u", red, T(B32) | T(B64), ORDERS, "- - - - - and or xor"},
                                        {"red", "mA?u", red, FLOATS, ORDERS "v2 v4", "add"},
                                        {"red.noftz", "mA?u", red, HALVES, ORDERS "v2 v4 v8", "add min max"},
                                        {0}};

/* Comparisons and selections. */
#include "soft/ptx/machine.h"
#include "soft/ptx/real.h"

/* How two numbers stand. A relation is the set of those for which it holds. */
enum { BELOW = 1, EQUAL = 2, ABOVE = 4, UNORDERED = 8 };

#define RELATIONS "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan"
enum { EQ = EQUAL, NE = BELOW | ABOVE, LT = BELOW, LE = BELOW | EQUAL, GT = ABOVE, GE = ABOVE | EQUAL, U = UNORDERED };
static const uint8_t relations[] = {EQ, NE,     LT,     LE,     GT,     GE,     LT,     LE,      GT,
                                    GE, U | EQ, U | NE, U | LT, U | LE, U | GT, U | GE, EQ | NE, U};

static inline unsigned standing(int64_t a, int64_t b) {
    return 1u << ((a >= b) + (a > b));
}

static inline unsigned standing_of_floats(enum type type, unsigned flags, uint64_t a, uint64_t b) {
    if (is_nan(type, a) || is_nan(type, b))
        return UNORDERED;
    return flags & FTZ ? standing(order_of(type, flushed(type, a)), order_of(type, flushed(type, b)))
                       : standing(order_of(type, a), order_of(type, b));
}

/* Gives the lanes in which the relation holds between operand `first` and the next, or their elements at `shift`. */
static uint32_t compare(struct warp *warp, const struct instruction *in, uint32_t lanes, enum type type, unsigned first,
                        unsigned shift) {
    const uint64_t *as = source(warp, in, first), *bs = source(warp, in, first + 1);
    uint32_t relation = relations[in->mode], holds = 0;
    if (type >= F16) {
        type = element_of(type);
        EACH_LANE(lane, lanes)
            if (standing_of_floats(type, in->flags, as[lane] >> shift, bs[lane] >> shift) & relation)
                holds |= bit_of(lane);
        return holds;
    }
    /* At the top of a word, and with an unsigned number's high bit flipped, all integers compare as signed. */
    unsigned unused = 64 - bits_of(type);
    uint64_t flip = is_signed(type) ? 0 : UINT64_C(1) << 63;
    EACH_LANE(lane, lanes) {
        unsigned found = standing((int64_t)(as[lane] << unused ^ flip), (int64_t)(bs[lane] << unused ^ flip));
        holds |= (uint32_t)((found & relation) != 0) << lane;
    }
    return holds;
}

/* Combines the lanes with the predicate that is the last operand, if the instruction has one. */
static uint32_t combined(struct warp *warp, const struct instruction *in, uint32_t lanes, uint32_t holds) {
    if (in->combination == ALONE)
        return holds;
    const uint64_t *predicates = source(warp, in, in->count - 1u);
    uint32_t others = 0;
    EACH_LANE(lane, lanes)
        others |= (uint32_t)(predicates[lane] & 1) << lane;
    return in->combination == WITH_AND ? holds & others : in->combination == WITH_OR ? holds | others : holds ^ others;
}

/* The second predicate is the opposite of the first or, for pairs, is about their high halves. */
static STEP(set_predicates) {
    uint32_t low = compare(warp, in, lanes, in->type, 2, 0);
    uint32_t high = in->type == element_of(in->type) ? ~low : compare(warp, in, lanes, in->type, 2, 16);
    uint32_t results[] = {combined(warp, in, lanes, low), combined(warp, in, lanes, high)};
    for (unsigned i = 0; i < 2; i++) {
        uint64_t *predicates = destination(warp, in, i);
        EACH_LANE(lane, in->operands[i].slot == SINK_SLOT ? 0 : lanes)
            predicates[lane] = results[i] >> lane & 1;
    }
    return in + 1;
}

/* True is 1.0 in a float, and all ones in an integer. */
static STEP(set_value) {
    bool is_pair = in->second_type != element_of(in->second_type);
    uint32_t low = combined(warp, in, lanes, compare(warp, in, lanes, in->second_type, 1, 0));
    uint32_t high = is_pair ? combined(warp, in, lanes, compare(warp, in, lanes, in->second_type, 1, 16)) : 0;
    uint64_t truth = in->type >= F16 ? one_of(element_of(in->type)) : is_pair ? UINT16_MAX : UINT32_MAX;
    EACH_LANE(lane, lanes)
        destination(warp, in, 0)[lane] = (low >> lane & 1) * truth | (high >> lane & 1) * truth << 16;
    return in + 1;
}

static bool is_at_least_zero(const struct instruction *in, uint64_t value) {
    return in->second_type == S32 ? (int32_t)value >= 0
                                  : standing_of_floats(F32, in->flags, value, 0) & (EQUAL | ABOVE);
}

/* PTX counts zero as normal. */
static bool is_in_class(const struct instruction *in, uint64_t value) {
    uint64_t magnitude = magnitude_of(in->type, value), largest = format_of(in->type)->largest;
    bool is_subnormal = flushed(in->type, magnitude) != magnitude;
    return (bool[]){magnitude <= largest,
                    magnitude == largest + 1,
                    !is_nan(in->type, value),
                    is_nan(in->type, value),
                    magnitude <= largest && !is_subnormal,
                    is_subnormal}[in->mode];
}

LANEWISE(select_by_predicate, 3, (c & 1) ? a : b)
LANEWISE(select_by_sign, 3, is_at_least_zero(in, c) ? a : b)
LANEWISE(classify, 1, is_in_class(in, a))

#define SCALARS (BITS | INTEGERS | FLOATS)

const struct form ptx_comparison_forms[] = {
    {"setp", "deaa", set_predicates, SCALARS | HALVES, "ftz", RELATIONS},
    {"setp", "deaau", set_predicates, SCALARS | HALVES, "ftz and or xor", RELATIONS},
    {"set", "dbb", set_value, INTEGERS | T(F32) | HALVES, "ftz", RELATIONS, SCALARS | HALVES},
    {"set", "dbbu", set_value, INTEGERS | T(F32) | HALVES, "ftz and or xor", RELATIONS, SCALARS | HALVES},
    {"selp", "daau", select_by_predicate, SCALARS},
    {"slct", "daab", select_by_sign, SCALARS, "ftz", .second_types = T(S32) | T(F32)},
    {"testp", "da", classify, FLOATS, .choices = "finite infinite number notanumber normal subnormal"},
    {0}};

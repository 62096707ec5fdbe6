/* Integer arithmetic. */
#include "soft/ptx/machine.h"
#include "soft/ptx/real.h"

enum { LOW, HIGH };

static uint64_t saturated(int64_t value) {
    return (uint64_t)(value < INT32_MIN ? INT32_MIN : value > INT32_MAX ? INT32_MAX : value);
}

static inline uint64_t high_product(struct width width, uint64_t a, uint64_t b) {
    if (width.bits < 64)
        return extend(width, a) * extend(width, b) >> width.bits;
    return (uint64_t)((width.sign ? (uint128)((int128)(int64_t)a * (int64_t)b) : (uint128)a * b) >> 64);
}

static uint64_t product_of_24_bits(const struct instruction *in, uint64_t a, uint64_t b) {
    struct width width = {0xffffff, is_signed(in->type) ? 0x800000 : 0};
    return extend(width, a) * extend(width, b) >> (in->mode == HIGH ? 16 : 0);
}

/* PTX leaves a division by zero open, and a GPU gives all ones. The host would raise a signal for that, and for the
 * least integer over -1. */
static uint64_t divided(struct width width, uint64_t a, uint64_t b, bool gives_remainder) {
    a = extend(width, a);
    b = extend(width, b);
    if (b == 0)
        return UINT64_MAX;
    if (!width.sign)
        return gives_remainder ? a % b : a / b;
    if (b == UINT64_MAX)
        return gives_remainder ? 0 : -a;
    return (uint64_t)(gives_remainder ? (int64_t)a % (int64_t)b : (int64_t)a / (int64_t)b);
}

static inline uint64_t extreme(struct width width, unsigned flags, bool is_max, uint64_t a, uint64_t b) {
    a = extend(width, a);
    b = extend(width, b);
    uint64_t result = is_less(width, a, b) == is_max ? b : a;
    return (flags & RELU) && (int64_t)result < 0 ? 0 : result;
}

static uint64_t extreme_of_pairs(const struct instruction *in, bool is_max, uint64_t a, uint64_t b) {
    struct width half = width_of(element_of(in->type));
    return (extreme(half, in->flags, is_max, a, b) & 0xffff) | extreme(half, in->flags, is_max, a >> 16, b >> 16) << 16;
}

static uint64_t distance(struct width width, uint64_t a, uint64_t b) {
    return extreme(width, 0, true, a, b) - extreme(width, 0, false, a, b);
}

/* As on a GPU, a subtraction adds the complement and 1, so its carry is the opposite of its borrow. */
static uint64_t add_with_carry(const struct instruction *in, bool *carry, uint64_t a, uint64_t b, bool carry_in) {
    struct width width = width_of(in->type);
    uint128 sum = (uint128)(a & width.mask) + (b & width.mask) + carry_in;
    if (in->flags & SETS_CARRY)
        *carry = sum >> width.bits;
    return (uint64_t)sum;
}

/* Multiplies the `count` parts of `a` by as many bytes of `b`, and adds them up. */
static uint64_t dot_product(const struct instruction *in, unsigned count, uint64_t a, uint64_t b) {
    struct width part = width_of(count == 4 ? (is_signed(in->type) ? S8 : U8) : is_signed(in->type) ? S16 : U16);
    struct width byte = width_of(is_signed(in->second_type) ? S8 : U8);
    uint64_t sum = 0;
    for (unsigned i = 0; i < count; i++)
        sum += extend(part, a >> i * part.bits) * extend(byte, b >> i * 8);
    return sum;
}

/* The distances between the `count` parts of `a` and of `b`: side by side or, with .add, added to `c`. */
static uint64_t distances(const struct instruction *in, unsigned count, uint64_t a, uint64_t b, uint64_t c) {
    struct width part = width_of((is_signed(in->second_type) ? S8 : U8) + (count == 2));
    uint64_t limit = in->flags & SATURATES ? part.mask >> is_signed(in->type) : part.mask;
    uint64_t result = in->flags & VARIANT ? c : 0;
    for (unsigned shift = 0; shift < 32; shift += part.bits)
        result += smaller(distance(part, a >> shift, b >> shift), limit) << (in->flags & VARIANT ? 0 : shift);
    return result;
}

#define PRODUCT (in->mode == HIGH ? high_product(width, a, b) : a * b)
#define CARRY (&warp->carry[lane])

LANEWISE(add, 2, a + b)
LANEWISE(subtract, 2, a - b)
LANEWISE(add_saturating, 2, saturated((int64_t)(int32_t)a + (int32_t)b))
LANEWISE(subtract_saturating, 2, saturated((int64_t)(int32_t)a - (int32_t)b))
LANEWISE(add_pairs, 2, ((a + b) & 0xffff) | ((a >> 16) + (b >> 16)) << 16)
LANEWISE(multiply, 2, (a * b))
LANEWISE(multiply_high, 2, high_product(width, a, b))
LANEWISE(multiply_wide, 2, extend(width, a) * extend(width, b))
LANEWISE(multiply_add, 3, (a * b + c))
LANEWISE(multiply_add_high, 3, high_product(width, a, b) + c)
LANEWISE(multiply_add_wide, 3, extend(width, a) * extend(width, b) + c)
LANEWISE(multiply_add_saturating, 3, saturated((int64_t)(int32_t)high_product(width, a, b) + (int32_t)c))
LANEWISE(multiply_24, 2, product_of_24_bits(in, a, b))
LANEWISE(multiply_add_24, 3, product_of_24_bits(in, a, b) + c)
LANEWISE(multiply_add_24_saturating, 3, saturated((int64_t)(int32_t)product_of_24_bits(in, a, b) + (int32_t)c))
LANEWISE(divide, 2, divided(width, a, b, false))
LANEWISE(take_remainder, 2, divided(width, a, b, true))
LANEWISE(minimum, 2, extreme(width, in->flags, false, a, b))
LANEWISE(maximum, 2, extreme(width, in->flags, true, a, b))
LANEWISE(minimum_of_pairs, 2, extreme_of_pairs(in, false, a, b))
LANEWISE(maximum_of_pairs, 2, extreme_of_pairs(in, true, a, b))
LANEWISE(absolute, 1, (a & width.sign) ? -a : a)
LANEWISE(negate, 1, -a)
LANEWISE(add_distance, 3, distance(width, a, b) + c)
LANEWISE(distances_2, 3, distances(in, 2, a, b, c))
LANEWISE(distances_4, 3, distances(in, 4, a, b, c))
LANEWISE(dot_4, 3, dot_product(in, 4, a, b) + c)
LANEWISE(dot_2, 3, dot_product(in, 2, a, b >> 16 * in->mode) + c)
LANEWISE(start_addition, 2, add_with_carry(in, CARRY, a, b, false))
LANEWISE(continue_addition, 2, add_with_carry(in, CARRY, a, b, *CARRY))
LANEWISE(start_subtraction, 2, add_with_carry(in, CARRY, a, ~b, true))
LANEWISE(continue_subtraction, 2, add_with_carry(in, CARRY, a, ~b, *CARRY))
LANEWISE(start_multiply_add, 3, add_with_carry(in, CARRY, PRODUCT, c, false))
LANEWISE(continue_multiply_add, 3, add_with_carry(in, CARRY, PRODUCT, c, *CARRY))

#define WORDS (T(U32) | T(S32))
#define NARROW (WORDS | T(U16) | T(S16))
#define LONG (WORDS | T(U64) | T(S64))
#define PAIRS (T(U16X2) | T(S16X2))

const struct form ptx_integer_forms[] = {
    {"add", "daa", add, INTEGERS},
    {"add", "daa", add_pairs, PAIRS},
    {"add.sat", "daa", add_saturating, T(S32)},
    {"add.cc", "daa", start_addition, LONG},
    {"addc", "daa", continue_addition, LONG, "cc"},
    {"sub", "daa", subtract, INTEGERS},
    {"sub.sat", "daa", subtract_saturating, T(S32)},
    {"sub.cc", "daa", start_subtraction, LONG},
    {"subc", "daa", continue_subtraction, LONG, "cc"},
    {"mul.lo", "daa", multiply, INTEGERS},
    {"mul.wide", "daa", multiply_wide, NARROW},
    {"mul.hi", "daa", multiply_high, INTEGERS},
    {"mad.lo", "daaa", multiply_add, INTEGERS},
    {"mad.wide", "daaa", multiply_add_wide, NARROW},
    {"mad.hi", "daaa", multiply_add_high, INTEGERS},
    {"mad.hi.sat", "daaa", multiply_add_saturating, T(S32)},
    {"mad.cc", "daaa", start_multiply_add, LONG, .choices = "lo hi"},
    {"madc", "daaa", continue_multiply_add, LONG, "cc", "lo hi"},
    {"mul24", "daa", multiply_24, WORDS, .choices = "lo hi"},
    {"mad24", "daaa", multiply_add_24, WORDS, .choices = "lo hi"},
    {"mad24.sat", "daaa", multiply_add_24_saturating, T(S32), .choices = "- hi"},
    {"div", "daa", divide, INTEGERS},
    {"rem", "daa", take_remainder, INTEGERS},
    {"min", "daa", minimum, INTEGERS, "relu"},
    {"max", "daa", maximum, INTEGERS, "relu"},
    {"min", "daa", minimum_of_pairs, PAIRS, "relu"},
    {"max", "daa", maximum_of_pairs, PAIRS, "relu"},
    {"abs", "da", absolute, SIGNED},
    {"neg", "da", negate, SIGNED},
    {"sad", "daaa", add_distance, INTEGERS},
    {"vabsdiff2", "daaa", distances_2, WORDS, "sat", .second_types = WORDS},
    {"vabsdiff4", "daaa", distances_4, WORDS, "sat", .second_types = WORDS},
    {"vabsdiff2.add", "daaa", distances_2, WORDS, .second_types = WORDS, .flags = VARIANT},
    {"vabsdiff4.add", "daaa", distances_4, WORDS, .second_types = WORDS, .flags = VARIANT},
    {"dp4a", "daaa", dot_4, WORDS, .second_types = WORDS},
    {"dp2a", "daaa", dot_2, WORDS, .choices = "lo hi", .second_types = WORDS},
    {0}};

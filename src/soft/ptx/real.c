#include "soft/ptx/real.h"

static const struct real not_a_number = {.kind = REAL_NAN};

static int length_of(uint128 x) {
    uint64_t high = (uint64_t)(x >> 64);
    return high ? 128 - __builtin_clzll(high) : x ? 64 - __builtin_clzll((uint64_t)x) : 0;
}

static bool is_zero(struct real x) {
    return x.kind == REAL_FINITE && x.significand == 0;
}

/* Gives the same number with a significand of `length` bits, which must be no fewer than it has. */
static struct real widened(struct real x, int length) {
    int shift = length - length_of(x.significand);
    x.significand <<= shift;
    x.exponent -= shift;
    return x;
}

/* Shifts right, and sets the lowest bit if any that was lost was set. */
static uint128 shift_sticky(uint128 x, int count) {
    return count >= 128 ? x != 0 : x >> count | ((x & (((uint128)1 << count) - 1)) != 0);
}

static bool rounds_outward(enum rounding rounding, bool is_negative) {
    return rounding == (is_negative ? DOWNWARD : UPWARD);
}

/* Gives x's magnitude as a whole number of units of 2^exponent. */
static uint128 in_units(struct real x, int exponent, enum rounding rounding) {
    int excess = exponent - x.exponent;
    if (excess <= 0)
        return x.significand << -excess;
    uint128 quarters = excess == 1 ? x.significand << 1 : shift_sticky(x.significand, excess - 2);
    unsigned rest = (unsigned)quarters & 3, is_odd = (unsigned)quarters >> 2 & 1;
    return (quarters >> 2) + (rounding == TO_NEAREST  ? rest + is_odd > 2
                              : rounding == TIES_AWAY ? rest >= 2
                                                      : rest && rounds_outward(rounding, x.is_negative));
}

struct real real_from(enum type type, uint64_t bits) {
    const struct format *format = format_of(type);
    uint64_t magnitude = magnitude_of(type, bits), unit = UINT64_C(1) << format->fraction_bits;
    int field = (int)(magnitude >> format->fraction_bits);
    struct real x = {(magnitude & (unit - 1)) | (field ? unit : 0),
                     (field ? field : 1) - format->bias - (int)format->fraction_bits,
                     .is_negative = bits & format->sign};
    if (magnitude > format->largest)
        x.kind = is_nan(type, bits) ? REAL_NAN : REAL_INFINITE;
    return x;
}

uint64_t real_round(enum type type, struct real x, enum rounding rounding) {
    const struct format *format = format_of(type);
    uint64_t sign = x.is_negative ? format->sign : 0;
    if (x.kind != REAL_FINITE)
        return x.kind == REAL_NAN ? nan_of(type) : sign | (format->largest + 1);
    if (x.significand == 0)
        return sign;
    int field = x.exponent + length_of(x.significand) - 1 + format->bias;
    field = field < 1 ? 1 : field;
    /* The leading bit adds 1 to the exponent's field, and so does a carry out of the rounding. */
    uint128 magnitude = ((uint128)(unsigned)(field - 1) << format->fraction_bits) +
                        in_units(x, field - format->bias - (int)format->fraction_bits, rounding);
    if (magnitude <= format->largest)
        return sign | (uint64_t)magnitude;
    bool overflows = rounding == TO_NEAREST || rounding == TIES_AWAY || rounds_outward(rounding, x.is_negative);
    return sign | (format->largest + overflows);
}

uint64_t real_round_flushing(enum type type, struct real x, enum rounding rounding) {
    uint64_t bits = flushed(type, real_round(type, x, rounding)), least = UINT64_C(1) << format_of(type)->fraction_bits;
    x.exponent++;
    bool is_tiny = magnitude_of(type, bits) == least && magnitude_of(type, real_round(type, x, rounding)) < 2 * least;
    return is_tiny ? bits - least : bits;
}

struct real real_to_integral(struct real x, enum rounding rounding) {
    if (x.kind == REAL_FINITE && x.exponent < 0) {
        x.significand = in_units(x, 0, rounding);
        x.exponent = 0;
    }
    return x;
}

struct real real_add(struct real a, struct real b, enum rounding rounding) {
    bool subtracts = a.is_negative != b.is_negative;
    if (a.kind == REAL_NAN || b.kind == REAL_NAN || (a.kind && b.kind && subtracts))
        return not_a_number;
    if (a.kind || b.kind)
        return a.kind ? a : b;
    if (is_zero(a) != is_zero(b))
        return is_zero(a) ? b : a;
    a = widened(a, 126);
    b = widened(b, 126);
    bool a_is_larger = a.exponent != b.exponent ? a.exponent > b.exponent : a.significand > b.significand;
    struct real sum = a_is_larger ? a : b, lesser = a_is_larger ? b : a;
    uint128 aligned = shift_sticky(lesser.significand, sum.exponent - lesser.exponent);
    sum.significand = subtracts ? sum.significand - aligned : sum.significand + aligned;
    if (subtracts && sum.significand == 0)
        sum.is_negative = rounding == DOWNWARD;
    return sum;
}

struct real real_multiply(struct real a, struct real b) {
    if (a.kind == REAL_NAN || b.kind == REAL_NAN || (a.kind && is_zero(b)) || (b.kind && is_zero(a)))
        return not_a_number;
    return (struct real){(uint128)(uint64_t)a.significand * (uint64_t)b.significand, a.exponent + b.exponent,
                         a.kind | b.kind, a.is_negative != b.is_negative};
}

struct real real_divide(struct real a, struct real b) {
    struct real quotient = {.is_negative = a.is_negative != b.is_negative};
    if (a.kind == REAL_NAN || b.kind == REAL_NAN || (a.kind && b.kind) || (is_zero(a) && is_zero(b)))
        return not_a_number;
    if (a.kind || b.significand == 0) {
        quotient.kind = REAL_INFINITE;
    } else if (!b.kind) {
        a = widened(a, 126);
        quotient.significand = a.significand / b.significand;
        quotient.significand |= quotient.significand * b.significand != a.significand;
        quotient.exponent = a.exponent - b.exponent;
    }
    return quotient;
}

struct real real_sqrt(struct real x) {
    if (x.kind == REAL_NAN || (x.is_negative && !is_zero(x)))
        return not_a_number;
    if (x.kind || is_zero(x))
        return x;
    x = widened(x, 120 + ((x.exponent + length_of(x.significand)) & 1)); /* which makes the exponent even */
    /* Newton's method, from above, ends at the root rounded down. */
    uint128 root = (uint128)3 << 59;
    for (uint128 next; (next = (root + x.significand / root) / 2) < root;)
        root = next;
    return (struct real){root | (root * root != x.significand), x.exponent / 2};
}

/* Each step keeps 120 bits, so only a number within about 2^-110 of a tie could round wrongly. */
struct real real_from_decimal(uint128 digits, int power_of_ten) {
    struct real x = {digits};
    for (; digits && power_of_ten != 0; power_of_ten += power_of_ten < 0 ? 1 : -1) {
        x = widened(x, 127);
        if (power_of_ten < 0) {
            x.significand = x.significand / 10 | (x.significand % 10 != 0);
        } else {
            x.significand = shift_sticky(x.significand, 4) * 10;
            x.exponent += 4;
        }
    }
    return x;
}

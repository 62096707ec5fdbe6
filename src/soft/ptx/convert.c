/* Conversions between types. An instruction's type is that of the result, and its second type that of the source. */
#include "soft/ptx/machine.h"
#include "soft/ptx/real.h"

static inline uint64_t saturated(struct width to, bool is_negative, uint128 magnitude) {
    uint64_t limit = is_negative ? to.sign : to.mask - to.sign, kept = magnitude > limit ? limit : (uint64_t)magnitude;
    return is_negative ? -kept : kept;
}

static inline struct real real_of_integer(enum type type, uint64_t value) {
    value = extend(width_of(type), value);
    bool is_negative = is_signed(type) && (int64_t)value < 0;
    uint64_t magnitude = is_negative ? -value : value;
    return (struct real){magnitude, .is_negative = is_negative};
}

static uint64_t saturated_integer(struct width to, enum type from, uint64_t value) {
    struct real whole = real_of_integer(from, value);
    return saturated(to, whole.is_negative, whole.significand);
}

static STEP(resize) {
    struct width to = width_of(in->type), from = width_of(in->second_type);
    const uint64_t *values = source(warp, in, 1);
    uint64_t *results = destination(warp, in, 0);
    EACH_LANE(lane, lanes)
        results[lane] = extend(to, extend(from, values[lane]));
    return in + 1;
}

/* Only a float's subnormal numbers are flushed, whatever the other type is. */
static inline uint64_t flushed_if_asked(const struct instruction *in, enum type type, uint64_t bits) {
    return type == F32 && (in->flags & FTZ) ? flushed(F32, bits) : bits;
}

static uint64_t integer_of_float(const struct instruction *in, struct width to, uint64_t bits) {
    enum type from = in->second_type;
    struct real x = real_to_integral(real_from(from, flushed_if_asked(in, from, bits)), in->rounding);
    if (x.kind == REAL_NAN)
        return from == F64 || to.bits == 64 ? extend(to, UINT64_C(1) << (to.bits - 1)) : 0;
    return saturated(to, x.is_negative, x.kind || x.exponent > 64 ? UINT64_MAX : x.significand << x.exponent);
}

static uint64_t float_of_integer(const struct instruction *in, uint64_t value) {
    bool is_plain = in->type == F32 && in->rounding == TO_NEAREST && bits_of(in->second_type) < 64;
    return clamped(in->type, in->flags,
                   is_plain ? float_bits((float)(int64_t)extend(width_of(in->second_type), value))
                            : real_round(in->type, real_of_integer(in->second_type, value), in->rounding));
}

/* A NaN keeps its sign and what fits of its payload if a double is involved. */
static uint64_t converted_nan(const struct instruction *in, enum type to, enum type from, uint64_t bits) {
    if (!in->flags && ((to == from && to >= F32) || (to == F32 && from == BF16))) /* A GPU only moves these bits. */
        return bits << (bits_of(to) - bits_of(from));
    if (from == F32 && (in->flags & FTZ))
        bits = nan_of(F32);
    if (to != F64 && from != F64)
        return nan_of(to);
    const struct format *target = format_of(to), *origin = format_of(from);
    uint64_t payload = bits << (64 - origin->fraction_bits) | UINT64_C(1) << 63;
    return (bits & origin->sign ? target->sign : 0) | (target->largest + 1) | payload >> (64 - target->fraction_bits);
}

static uint64_t float_of_float(const struct instruction *in, uint64_t bits) {
    enum type to = element_of(in->type), from = element_of(in->second_type);
    /* A GPU converts to a half with an instruction that cannot flush. */
    struct real x = real_from(from, to == F16 ? bits : flushed_if_asked(in, from, bits));
    if (x.kind == REAL_NAN)
        return clamped(to, in->flags, converted_nan(in, to, from, bits));
    x = in->flags & INTEGRAL ? real_to_integral(x, in->rounding) : x;
    uint64_t result = (to == F32 && (in->flags & FTZ) ? real_round_flushing : real_round)(to, x, in->rounding);
    if ((in->flags & STAYS_FINITE) && magnitude_of(to, result) > format_of(to)->largest)
        result--;
    return clamped(to, in->flags, result);
}

static uint64_t pair_of(const struct instruction *in, uint64_t high, uint64_t low) {
    return float_of_float(in, high) << bits_of(in->type) / 2 | float_of_float(in, low);
}

LANEWISE(resize_saturating, 1, saturated_integer(width, in->second_type, a))
LANEWISE(to_integer, 1, integer_of_float(in, width, a))
LANEWISE(from_integer, 1, float_of_integer(in, a))
LANEWISE(between_floats, 1, float_of_float(in, a))
LANEWISE(to_tf32, 1, float_of_float(in, a) << 13)
LANEWISE(to_pair, 2, pair_of(in, a, b))
LANEWISE(between_pairs, 1, pair_of(in, a >> bits_of(in->second_type) / 2, a))

#define WHOLE (INTEGERS | T(U8) | T(S8))
#define SCALARS (FLOATS | T(F16) | T(BF16))
#define BYTE_PAIRS (T(E4M3X2) | T(E5M2X2))
#define TO_INTEGRAL "rni rzi rmi rpi "

const struct form ptx_conversion_forms[] = {
    {"cvt", "db", resize, WHOLE, .second_types = WHOLE},
    {"cvt.sat", "db", resize_saturating, WHOLE, .second_types = WHOLE},
    {"cvt", "db", to_integer, WHOLE, "ftz sat", TO_INTEGRAL, SCALARS},
    {"cvt", "db", from_integer, SCALARS, "ftz sat", ROUNDINGS, WHOLE},
    {"cvt", "db", between_floats, SCALARS, ROUNDINGS TO_INTEGRAL "ftz sat relu satfinite", .second_types = SCALARS},
    {"cvt", "db", to_tf32, T(TF32), "relu satfinite", "rna rn rz", T(F32)},
    {"cvt", "dbb", to_pair, T(F16X2) | T(BF16X2), "relu satfinite", "rn rz", T(F32)},
    {"cvt.rn.satfinite", "dbb", to_pair, BYTE_PAIRS, "relu", .second_types = T(F32)},
    {"cvt.rn.satfinite", "db", between_pairs, BYTE_PAIRS, "relu", .second_types = T(F16X2)},
    {"cvt.rn", "db", between_pairs, T(F16X2), "relu", .second_types = BYTE_PAIRS},
    {0}};

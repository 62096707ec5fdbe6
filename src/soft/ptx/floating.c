/* Floating-point arithmetic. The host gives floats and doubles that round to nearest, and real.c gives the rest. */
#include "soft/ptx/machine.h"
#include "soft/ptx/real.h"

/* What an operation on one element needs to know. */
struct context {
    enum type type;
    enum rounding rounding;
    unsigned flags;
};

typedef uint64_t operation(struct context, uint64_t a, uint64_t b, uint64_t c);

#define REAL(bits) real_from(x.type, bits)
#define ROUNDED(real) (x.flags & FTZ ? real_round_flushing : real_round)(x.type, real, x.rounding)
#define ON_HOST(operator, exact)                                                       \
    uint64_t result = x.type == F32 ? float_bits(as_float(a) operator as_float(b))     \
                                    : double_bits(as_double(a) operator as_double(b)); \
    return host_is_right(x, result) ? result : ROUNDED(exact)
#define OPERATION(name) static inline uint64_t name(struct context x, uint64_t a, uint64_t b, uint64_t c)

/* A result that the host rounded up to the least normal number may be one that a GPU flushes. */
static inline bool host_is_right(struct context x, uint64_t result) {
    return x.rounding == TO_NEAREST &&
           (x.type == F64 ||
            (x.type == F32 && !((x.flags & FTZ) && magnitude_of(F32, result) == float_bits(0x1p-126f))));
}

OPERATION(sum) {
    ON_HOST(+, real_add(REAL(a), REAL(b), x.rounding));
}

OPERATION(difference) {
    return sum(x, a, b ^ format_of(x.type)->sign, c);
}

OPERATION(product) {
    ON_HOST(*, real_multiply(REAL(a), REAL(b)));
}

OPERATION(quotient) {
    ON_HOST(/, real_divide(REAL(a), REAL(b)));
}

/* The host's fused multiply-add is reached through assembly, because the compiler's may be a call into libm. */
#if defined(__x86_64__)
#define HOST_CAN_FUSE __builtin_cpu_supports("fma")
#define FUSE_FLOATS(a, b, sum) __asm__ volatile("vfmadd231ss %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#define FUSE_DOUBLES(a, b, sum) __asm__ volatile("vfmadd231sd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#else
#define HOST_CAN_FUSE true
#define FUSE_FLOATS(a, b, sum) __asm__("fmadd %s0, %s1, %s2, %s0" : "+w"(sum) : "w"(a), "w"(b))
#define FUSE_DOUBLES(a, b, sum) __asm__("fmadd %d0, %d1, %d2, %d0" : "+w"(sum) : "w"(a), "w"(b))
#endif

static uint64_t fused_exactly(struct context x, uint64_t a, uint64_t b, uint64_t c) {
    return ROUNDED(real_add(real_multiply(REAL(a), REAL(b)), REAL(c), x.rounding));
}

OPERATION(fused_on_host) {
    float single = as_float(c);
    double wide = as_double(c);
    if (x.type == F32)
        FUSE_FLOATS(as_float(a), as_float(b), single);
    else
        FUSE_DOUBLES(as_double(a), as_double(b), wide);
    uint64_t result = x.type == F32 ? float_bits(single) : double_bits(wide);
    return host_is_right(x, result) ? result : fused_exactly(x, a, b, c);
}

OPERATION(reciprocal) {
    return quotient(x, one_of(x.type), a, c);
}

OPERATION(square_root) {
    return ROUNDED(real_sqrt(REAL(a)));
}

OPERATION(absolute) {
    return magnitude_of(x.type, a);
}

OPERATION(negation) {
    return a ^ format_of(x.type)->sign;
}

static uint64_t extreme(struct context x, bool is_max, uint64_t a, uint64_t b) {
    uint64_t sign = format_of(x.type)->sign, signs = x.flags & XOR_SIGN ? (a ^ b) & sign : 0;
    if (x.flags & ABSOLUTE) {
        a &= ~sign;
        b &= ~sign;
    }
    if (is_nan(x.type, a) || is_nan(x.type, b))
        return x.flags & KEEPS_NAN ? nan_of(x.type) : (is_nan(x.type, a) ? b : a) | signs;
    int64_t left = order_of(x.type, a), right = order_of(x.type, b);
    bool is_below = left != right ? left < right : a & sign; /* -0 is below +0. */
    return (is_below == is_max ? b : a) | signs;
}

OPERATION(lesser) {
    return extreme(x, false, a, b);
}

OPERATION(greater) {
    return extreme(x, true, a, b);
}

OPERATION(least) {
    return extreme(x, false, extreme(x, false, a, b), c);
}

OPERATION(greatest) {
    return extreme(x, true, extreme(x, true, a, b), c);
}

/* A GPU multiplies by the reciprocal, which is 0 for a divisor past 2^126. */
OPERATION(rough_quotient) {
    return magnitude_of(F32, b) > float_bits(0x1p126f) && !is_nan(F32, b) ? product(x, a, b & 0x80000000, c)
                                                                          : quotient(x, a, b, c);
}

OPERATION(reciprocal_root) {
    return real_convert(x.type, F64, double_bits(1 / as_double(real_round(F64, real_sqrt(REAL(a)), TO_NEAREST))));
}

#define APPROXIMATION(name, function)                                                                     \
    OPERATION(name) {                                                                                     \
        return real_convert(x.type, F64, double_bits(function(as_double(real_convert(F64, x.type, a))))); \
    }
APPROXIMATION(power_of_two, real_exp2)
APPROXIMATION(logarithm, real_log2)
APPROXIMATION(sine, real_sin)
APPROXIMATION(cosine, real_cos)
APPROXIMATION(hyperbolic_tangent, real_tanh)

/* A double keeps the payload of a NaN operand, made quiet. Every other format has one NaN. */
RARE static uint64_t nan_result(operation *operate, enum type type, unsigned count, uint64_t a, uint64_t b,
                                uint64_t c) {
    const uint64_t quiet = UINT64_C(1) << 51;
    if (type != F64)
        return nan_of(type);
    if (operate == quotient && is_nan(F64, a))
        return a | quiet;
    return count > 1 && is_nan(F64, b)   ? b | quiet
           : count > 2 && is_nan(F64, c) ? c | quiet
           : is_nan(F64, a)              ? a | quiet
                                         : nan_of(F64);
}

__attribute__((always_inline)) static inline uint64_t on_element(operation *operate, unsigned count, struct context x,
                                                                 uint64_t a, uint64_t b, uint64_t c) {
    uint64_t result = x.flags & FTZ
                          ? flushed(x.type, operate(x, flushed(x.type, a), flushed(x.type, b), flushed(x.type, c)))
                          : operate(x, a, b, c);
    return clamped(x.type, x.flags, is_nan(x.type, result) ? nan_result(operate, x.type, count, a, b, c) : result);
}

static uint64_t on_any_type(operation *operate, unsigned count, struct context x, uint64_t a, uint64_t b, uint64_t c) {
    uint64_t bits = smaller(bits_of(x.type), 64);
    x.type = element_of(x.type);
    uint64_t mask = low_mask(bits_of(x.type)), result = 0;
    for (unsigned shift = 0; shift < bits; shift += bits_of(x.type))
        result |= on_element(operate, count, x, a >> shift & mask, b >> shift & mask, c >> shift & mask) << shift;
    return result;
}

#define FLOATING(name, count, operate) \
    LANEWISE(name, count, on_any_type(operate, count, (struct context){in->type, in->rounding, in->flags}, a, b, c))

/* The commonest operations also get loops of their own, for when the host's arithmetic will do. */
#define COMMON(name, count, operate, on_host, host_can)                                                        \
    FLOATING(name##_any, count, operate)                                                                       \
    LANEWISE(name##_floats, count, on_element(on_host, count, (struct context){F32}, a, b, c))                 \
    LANEWISE(name##_flushing, count, on_element(on_host, count, (struct context){F32, .flags = FTZ}, a, b, c)) \
    LANEWISE(name##_doubles, count, on_element(on_host, count, (struct context){F64}, a, b, c))                \
    static STEP(name) {                                                                                        \
        bool is_plain = in->rounding == TO_NEAREST && !(in->flags & ~FTZ) && (host_can);                       \
        return (is_plain && in->type == F32   ? (in->flags ? name##_flushing : name##_floats)                  \
                : is_plain && in->type == F64 ? name##_doubles                                                 \
                                              : name##_any)(warp, in, lanes);                                  \
    }

COMMON(add, 2, sum, sum, true)
COMMON(subtract, 2, difference, difference, true)
COMMON(multiply, 2, product, product, true)
COMMON(divide, 2, quotient, quotient, true)
COMMON(multiply_add, 3, fused_exactly, fused_on_host, HOST_CAN_FUSE)
FLOATING(take_reciprocal, 1, reciprocal)
FLOATING(take_root, 1, square_root)
FLOATING(take_absolute, 1, absolute)
FLOATING(negate, 1, negation)
FLOATING(minimum, 2, lesser)
FLOATING(maximum, 2, greater)
FLOATING(minimum_of_three, 3, least)
FLOATING(maximum_of_three, 3, greatest)
FLOATING(divide_roughly, 2, rough_quotient)
FLOATING(take_reciprocal_root, 1, reciprocal_root)
FLOATING(exponentiate, 1, power_of_two)
FLOATING(take_logarithm, 1, logarithm)
FLOATING(take_sine, 1, sine)
FLOATING(take_cosine, 1, cosine)
FLOATING(take_tanh, 1, hyperbolic_tangent)
LANEWISE(copy_sign, 2, magnitude_of(in->type, b) | (a & format_of(in->type)->sign))

/* These two forms read and write only the high word of a double. */
static uint64_t on_high_word(operation *operate, uint64_t a) {
    const uint64_t high = ~(uint64_t)UINT32_MAX;
    uint64_t result = on_any_type(operate, 1, (struct context){F64, .flags = FTZ}, a & high, 0, 0);
    return is_nan(F64, result) ? 0x7fffffff00000000 : result & high;
}
LANEWISE(estimate_reciprocal, 1, on_high_word(reciprocal, a))
LANEWISE(estimate_reciprocal_root, 1, on_high_word(reciprocal_root, a))

uint64_t ptx_add_floats(enum type type, unsigned flags, uint64_t a, uint64_t b) {
    return on_any_type(sum, 2, (struct context){type, .flags = flags}, a, b, 0);
}

uint64_t ptx_extreme_float(enum type type, unsigned flags, bool is_max, uint64_t a, uint64_t b) {
    return on_any_type(is_max ? greater : lesser, 2, (struct context){type, .flags = flags}, a, b, 0);
}

#define ALL (FLOATS | HALVES)

const struct form ptx_float_forms[] = {{"add", "daa", add, ALL | T(F32X2), ROUNDINGS "ftz sat"},
                                       {"sub", "daa", subtract, ALL | T(F32X2), ROUNDINGS "ftz sat"},
                                       {"mul", "daa", multiply, ALL | T(F32X2), ROUNDINGS "ftz sat"},
                                       {"fma", "daaa", multiply_add, ALL | T(F32X2), "ftz sat relu", ROUNDINGS},
                                       {"mad", "daaa", multiply_add, FLOATS, "ftz sat", ROUNDINGS},
                                       {"div", "daa", divide, FLOATS, "ftz", ROUNDINGS "full"},
                                       {"div.approx", "daa", divide_roughly, T(F32), "ftz"},
                                       {"rcp.approx.ftz", "da", estimate_reciprocal, T(F64)},
                                       {"rcp", "da", take_reciprocal, FLOATS, "ftz", ROUNDINGS "approx"},
                                       {"sqrt", "da", take_root, FLOATS, "ftz", ROUNDINGS "approx"},
                                       {"rsqrt.approx.ftz", "da", estimate_reciprocal_root, T(F64)},
                                       {"rsqrt.approx", "da", take_reciprocal_root, FLOATS, "ftz"},
                                       {"abs", "da", take_absolute, ALL, "ftz"},
                                       {"neg", "da", negate, ALL, "ftz"},
                                       {"min", "daa", minimum, ALL, "ftz NaN xorsign abs"},
                                       {"max", "daa", maximum, ALL, "ftz NaN xorsign abs"},
                                       {"min", "daaa", minimum_of_three, T(F32), "ftz NaN abs"},
                                       {"max", "daaa", maximum_of_three, T(F32), "ftz NaN abs"},
                                       {"copysign", "daa", copy_sign, FLOATS},
                                       {"ex2.approx", "da", exponentiate, T(F32) | HALVES, "ftz"},
                                       {"lg2.approx", "da", take_logarithm, T(F32), "ftz"},
                                       {"sin.approx", "da", take_sine, T(F32), "ftz"},
                                       {"cos.approx", "da", take_cosine, T(F32), "ftz"},
                                       {"tanh.approx", "da", take_tanh, T(F32) | HALVES},
                                       {0}};

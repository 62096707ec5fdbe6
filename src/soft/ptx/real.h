/* Floating-point arithmetic done with integers, for every format and rounding mode. An operation is exact, or keeps
 * enough bits that real_round gives the correctly rounded result. */
#pragma once

#include "soft/ptx/program.h"

__extension__ typedef unsigned __int128 uint128;
__extension__ typedef __int128 int128;

enum real_kind { REAL_FINITE, REAL_INFINITE, REAL_NAN };

/* A finite one is significand * 2^exponent. */
struct real {
    uint128 significand;
    int exponent;
    uint8_t kind;
    bool is_negative;
};

struct format {
    unsigned fraction_bits;
    int bias;
    uint64_t sign, largest; /* the sign bit, and the bits of the largest finite number */
};

/* TF32 is taken without its 13 unused low bits. */
static inline const struct format *format_of(enum type type) {
    static const struct format formats[TYPE_COUNT] = {[F16] = {10, 15, 0x8000, 0x7bff},
                                                      [BF16] = {7, 127, 0x8000, 0x7f7f},
                                                      [F32] = {23, 127, 0x80000000, 0x7f7fffff},
                                                      [F64] = {52, 1023, 0x8000000000000000, 0x7fefffffffffffff},
                                                      [TF32] = {10, 127, 0x40000, 0x3fbff},
                                                      [E4M3] = {3, 7, 0x80, 0x7e},
                                                      [E5M2] = {2, 15, 0x80, 0x7b}};
    return &formats[type];
}

static inline uint64_t magnitude_of(enum type type, uint64_t bits) {
    return bits & (format_of(type)->sign - 1);
}

/* E4M3 has no infinity, and its NaN lies where that would be. */
static inline bool is_nan(enum type type, uint64_t bits) {
    return magnitude_of(type, bits) > format_of(type)->largest + (type != E4M3);
}

/* The NaN that a GPU's operations make. */
static inline uint64_t nan_of(enum type type) {
    return type == F64 ? 0xfff8000000000000 : format_of(type)->sign - 1;
}

static inline uint64_t one_of(enum type type) {
    return (uint64_t)format_of(type)->bias << format_of(type)->fraction_bits;
}

/* Turns a subnormal number into a zero of the same sign. */
static inline uint64_t flushed(enum type type, uint64_t bits) {
    return magnitude_of(type, bits) >> format_of(type)->fraction_bits ? bits : bits & format_of(type)->sign;
}

/* An integer that orders numbers as their values do, with both zeros equal. */
static inline int64_t order_of(enum type type, uint64_t bits) {
    int64_t magnitude = (int64_t)magnitude_of(type, bits);
    return bits & format_of(type)->sign ? -magnitude : magnitude;
}

/* Applies an instruction's .sat and .relu to its result. */
static inline uint64_t clamped(enum type type, unsigned flags, uint64_t bits) {
    if (!(flags & (SATURATES | RELU)))
        return bits;
    if (is_nan(type, bits))
        return flags & SATURATES ? 0 : bits;
    return bits & format_of(type)->sign ? 0 : flags & SATURATES ? smaller(bits, one_of(type)) : bits;
}

union float_view {
    uint32_t bits;
    float value;
};
union double_view {
    uint64_t bits;
    double value;
};
#define as_float(word) ((union float_view){(uint32_t)(word)}.value)
#define as_double(word) ((union double_view){word}.value)
#define float_bits(number) ((uint64_t)(union float_view){.value = (number)}.bits)
#define double_bits(number) ((union double_view){.value = (number)}.bits)

struct real real_from(enum type type, uint64_t bits);
uint64_t real_round(enum type type, struct real x, enum rounding rounding);
/* Gives zero for a number that would be below the least normal one even with a full significand. */
uint64_t real_round_flushing(enum type type, struct real x, enum rounding rounding);
struct real real_to_integral(struct real x, enum rounding rounding);
/* `rounding` decides only the sign of a zero. */
struct real real_add(struct real a, struct real b, enum rounding rounding);
/* These take numbers of at most 64 significant bits. */
struct real real_multiply(struct real a, struct real b);
struct real real_divide(struct real a, struct real b);
struct real real_sqrt(struct real x);
struct real real_from_decimal(uint128 digits, int power_of_ten);

static inline uint64_t real_convert(enum type to, enum type from, uint64_t bits) {
    return real_round(to, real_from(from, bits), TO_NEAREST);
}

/* elementary.c: good to about 40 bits, which is far more than PTX's approximate instructions promise. */
double real_exp2(double x);
double real_log2(double x);
double real_sin(double x);
double real_cos(double x);
double real_tanh(double x);

/* floating.c: the sum that an atomic addition stores. */
uint64_t ptx_add_floats(enum type type, unsigned flags, uint64_t a, uint64_t b);
/* floating.c: the lesser or greater of two numbers, or of each half of two pairs. */
uint64_t ptx_extreme_float(enum type type, unsigned flags, bool is_max, uint64_t a, uint64_t b);

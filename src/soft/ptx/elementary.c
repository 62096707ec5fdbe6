/* The functions behind PTX's approximate instructions, from their series, because the library does not link libm. */
#include "soft/ptx/real.h"

#define LN_2 0.6931471805599453
#define PI 3.141592653589793

/* For |x| below 2^51. */
static double nearest_integer(double x) {
    return x + 0x1.8p52 - 0x1.8p52;
}

/* e^x - 1, for |x| below 1/2. */
static double small_expm1(double x) {
    double sum = 0;
    for (int n = 13; n > 0; n--)
        sum = (sum + 1) * (x / n);
    return sum;
}

double real_exp2(double x) {
    if (!(x > -1000 && x < 1000))
        return x < 0 ? 0 : x * __builtin_inf();
    double whole = nearest_integer(x);
    return (small_expm1((x - whole) * LN_2) + 1) * as_double((uint64_t)((int)whole + 1023) << 52);
}

/* `x` came from a narrower format, so it is never subnormal. */
double real_log2(double x) {
    if (!(x > 0 && x < __builtin_inf()))
        return x == 0 ? -__builtin_inf() : x > 0 ? x : __builtin_nan("");
    int64_t exponent = (int64_t)(double_bits(x * 1.4142135623730951) >> 52) - 1023;
    double near_one = as_double(double_bits(x) - ((uint64_t)exponent << 52));
    double ratio = (near_one - 1) / (near_one + 1), sum = 0;
    for (int n = 17; n > 0; n -= 2)
        sum = sum * ratio * ratio + 1.0 / n;
    return (double)exponent + 2 * ratio * sum / LN_2;
}

/* The series of the sine if `first_power` is 1, and of the cosine if it is 0. */
static double wave(double x, int first_power) {
    double turns = x / (2 * PI);
    if (!(turns > -0x1p50 && turns < 0x1p50))
        return x * 0 + !first_power; /* No digit of the angle is left, or it is not a number. */
    x -= nearest_integer(turns) * 2 * PI;
    double sum = 1;
    for (int n = 26 + first_power; n > 1; n -= 2)
        sum = 1 - sum * (x * x / (n * (n - 1)));
    return first_power ? x * sum : sum;
}

double real_sin(double x) {
    return wave(x, 1);
}

double real_cos(double x) {
    return wave(x, 0);
}

double real_tanh(double x) {
    if (x > 20 || x < -20)
        return x > 0 ? 1 : -1;
    double grown = x > -0.25 && x < 0.25 ? small_expm1(2 * x) : real_exp2(2 * x / LN_2) - 1;
    return grown / (grown + 2);
}

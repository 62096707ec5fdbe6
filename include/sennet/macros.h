/** @file
 * The preprocessor loop behind SN_ARGS() and SN_KERNEL(). Nothing here is for direct use. */
#ifndef SENNET_MACROS_H
#define SENNET_MACROS_H

/** @cond */
// clang-format off
#define SN_PASTE_(a, b) SN_PASTE_NOW_(a, b)
#define SN_PASTE_NOW_(a, b) a##b

/* Counts its arguments, from 0 to 24. C11 treats no argument as one empty argument, so that case needs a test of its
 * own: `SN_COMMA_ x()` is a comma, and `SN_COMMA_ x` is not, only when x is empty. */
#define SN_COUNT_(...) SN_PASTE_(SN_COUNT_, SN_MANY_(__VA_ARGS__))(__VA_ARGS__)
#define SN_COUNT_0(x) SN_PASTE_(SN_COUNT_IS_, SN_PASTE_(SN_MANY_(SN_COMMA_ x()), SN_MANY_(SN_COMMA_ x)))
#define SN_COUNT_IS_10 0
#define SN_COUNT_IS_00 1
#define SN_COUNT_IS_11 1
#define SN_COUNT_1(...) \
    SN_25TH_(__VA_ARGS__, 24, 23, 22, 21, 20, 19, 18, 17, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, ~)
#define SN_MANY_(...) SN_25TH_(__VA_ARGS__, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, ~)
#define SN_25TH_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, this_one, ...) this_one
#define SN_COMMA_(...) ,

/* Expands to f(position, x) for each argument x. The position is `first` for the first argument and `later` for the
 * others. */
#define SN_EACH_(f, ...) SN_PASTE_(SN_EACH_, SN_COUNT_(__VA_ARGS__))(f, first, __VA_ARGS__)
#define SN_EACH_0(f, at, x)
#define SN_EACH_1(f, at, x) f(at, x)
#define SN_EACH_2(f, at, x, ...) f(at, x) SN_EACH_1(f, later, __VA_ARGS__)
#define SN_EACH_3(f, at, x, ...) f(at, x) SN_EACH_2(f, later, __VA_ARGS__)
#define SN_EACH_4(f, at, x, ...) f(at, x) SN_EACH_3(f, later, __VA_ARGS__)
#define SN_EACH_5(f, at, x, ...) f(at, x) SN_EACH_4(f, later, __VA_ARGS__)
#define SN_EACH_6(f, at, x, ...) f(at, x) SN_EACH_5(f, later, __VA_ARGS__)
#define SN_EACH_7(f, at, x, ...) f(at, x) SN_EACH_6(f, later, __VA_ARGS__)
#define SN_EACH_8(f, at, x, ...) f(at, x) SN_EACH_7(f, later, __VA_ARGS__)
#define SN_EACH_9(f, at, x, ...) f(at, x) SN_EACH_8(f, later, __VA_ARGS__)
#define SN_EACH_10(f, at, x, ...) f(at, x) SN_EACH_9(f, later, __VA_ARGS__)
#define SN_EACH_11(f, at, x, ...) f(at, x) SN_EACH_10(f, later, __VA_ARGS__)
#define SN_EACH_12(f, at, x, ...) f(at, x) SN_EACH_11(f, later, __VA_ARGS__)
#define SN_EACH_13(f, at, x, ...) f(at, x) SN_EACH_12(f, later, __VA_ARGS__)
#define SN_EACH_14(f, at, x, ...) f(at, x) SN_EACH_13(f, later, __VA_ARGS__)
#define SN_EACH_15(f, at, x, ...) f(at, x) SN_EACH_14(f, later, __VA_ARGS__)
#define SN_EACH_16(f, at, x, ...) f(at, x) SN_EACH_15(f, later, __VA_ARGS__)
#define SN_EACH_17(f, at, x, ...) f(at, x) SN_EACH_16(f, later, __VA_ARGS__)
#define SN_EACH_18(f, at, x, ...) f(at, x) SN_EACH_17(f, later, __VA_ARGS__)
#define SN_EACH_19(f, at, x, ...) f(at, x) SN_EACH_18(f, later, __VA_ARGS__)
#define SN_EACH_20(f, at, x, ...) f(at, x) SN_EACH_19(f, later, __VA_ARGS__)
#define SN_EACH_21(f, at, x, ...) f(at, x) SN_EACH_20(f, later, __VA_ARGS__)
#define SN_EACH_22(f, at, x, ...) f(at, x) SN_EACH_21(f, later, __VA_ARGS__)
#define SN_EACH_23(f, at, x, ...) f(at, x) SN_EACH_22(f, later, __VA_ARGS__)
#define SN_EACH_24(f, at, x, ...) f(at, x) SN_EACH_23(f, later, __VA_ARGS__)
// clang-format on
/** @endcond */

#endif

/** @file
 * The types of the numbers in a frame or an array. */
#ifndef SENNET_ELEMENT_H
#define SENNET_ELEMENT_H

#include <sennet/core.h>

typedef enum sn_element {
    SN_U8 = 0,
    SN_I8 = 1,
    SN_U16 = 2,
    SN_I16 = 3,
    SN_U32 = 4,
    SN_I32 = 5,
    SN_U64 = 6,
    SN_I64 = 7,
    SN_F16 = 8,
    SN_BF16 = 9,
    SN_F32 = 10,
    SN_F64 = 11,
    SN_BOOL = 12,
    SN_C32 = 13, /**< Complex: a pair of SN_F16. The next two are pairs of SN_F32 and of SN_F64. */
    SN_C64 = 14,
    SN_C128 = 15,
    SN_F8_E3M4 = 16, /**< The small floats are as in DLPack. */
    SN_F8_E4M3 = 17,
    SN_F8_E4M3B11FNUZ = 18,
    SN_F8_E4M3FN = 19, /**< CUDA's own e4m3. */
    SN_F8_E4M3FNUZ = 20,
    SN_F8_E5M2 = 21,
    SN_F8_E5M2FNUZ = 22,
    SN_F8_E8M0FNU = 23,
    SN_F4_E2M1FN_X2 = 24 /**< Two to a byte. */
} sn_element;

/** The name that array libraries use, such as "uint8" or "bfloat16". Elements count from 0, and past the last this is
 * null. */
SN_EXPORT const char *sn_element_name(sn_element element);

/** In bytes, or 0 past the last. */
SN_EXPORT size_t sn_element_size(sn_element element);

#endif

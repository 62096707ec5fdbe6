/** @file
 * The types of the numbers in a frame or an array, and where an array of them lies in memory. */
#ifndef SENNET_ELEMENT_H
#define SENNET_ELEMENT_H

#include <sennet/core.h>

/** The most dimensions of a tensor, or of a frame's part. A scalar has none. */
#define SN_MAX_RANK 8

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

/** An element as DLPack describes it. The layout is that of DLDataType. */
typedef struct sn_dlpack_type {
    uint8_t
        code; /**< A DLDataTypeCode: 0 is a signed integer, 1 unsigned, 2 a float, 5 complex, 6 a bool, and so on. */
    uint8_t bits; /**< In each lane. */
    uint16_t lanes;
} sn_dlpack_type;

/** Gives an element's type in DLPack, or all zeros for a value that is no sn_element. */
SN_EXPORT sn_dlpack_type sn_element_dlpack(sn_element element);

/** Fills in the `rank` strides, in bytes, of a dense array whose last dimension varies fastest.
 *
 * Returns SN_OUT_OF_RANGE if a stride would not fit in 63 bits. */
SN_API sn_status sn_shape_strides(sn_element element, size_t rank, const uint64_t *shape, int64_t *strides);

/** Tells which bytes a strided array spans: from `*low` up to but not including `*high`, counted from its first
 * element.
 *
 * Strides are in bytes. A negative one makes `*low` negative, and an empty array gives 0 for both. For example, 2 x 3
 * floats with strides of -16 and 4 span -16 to 12. Returns SN_OUT_OF_RANGE if either would not fit in 63 bits. */
SN_API sn_status sn_shape_extent(sn_element element, size_t rank, const uint64_t *shape, const int64_t *strides,
                                 int64_t *low, int64_t *high);

#endif

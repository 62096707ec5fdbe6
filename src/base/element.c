#include "base/element.h"

#include "base/status.h"

/* The only table of element types: the Python package and the tool read it through the functions below. */
static const struct {
    const char *name;
    sn_dlpack_type dlpack;
} elements[] = {
    [SN_U8] = {"uint8", {1, 8, 1}},
    [SN_I8] = {"int8", {0, 8, 1}},
    [SN_U16] = {"uint16", {1, 16, 1}},
    [SN_I16] = {"int16", {0, 16, 1}},
    [SN_U32] = {"uint32", {1, 32, 1}},
    [SN_I32] = {"int32", {0, 32, 1}},
    [SN_U64] = {"uint64", {1, 64, 1}},
    [SN_I64] = {"int64", {0, 64, 1}},
    [SN_F16] = {"float16", {2, 16, 1}},
    [SN_BF16] = {"bfloat16", {4, 16, 1}},
    [SN_F32] = {"float32", {2, 32, 1}},
    [SN_F64] = {"float64", {2, 64, 1}},
    [SN_BOOL] = {"bool", {6, 8, 1}},
    [SN_C32] = {"complex32", {5, 32, 1}},
    [SN_C64] = {"complex64", {5, 64, 1}},
    [SN_C128] = {"complex128", {5, 128, 1}},
    [SN_F8_E3M4] = {"float8_e3m4", {7, 8, 1}},
    [SN_F8_E4M3] = {"float8_e4m3", {8, 8, 1}},
    [SN_F8_E4M3B11FNUZ] = {"float8_e4m3b11fnuz", {9, 8, 1}},
    [SN_F8_E4M3FN] = {"float8_e4m3fn", {10, 8, 1}},
    [SN_F8_E4M3FNUZ] = {"float8_e4m3fnuz", {11, 8, 1}},
    [SN_F8_E5M2] = {"float8_e5m2", {12, 8, 1}},
    [SN_F8_E5M2FNUZ] = {"float8_e5m2fnuz", {13, 8, 1}},
    [SN_F8_E8M0FNU] = {"float8_e8m0fnu", {14, 8, 1}},
    [SN_F4_E2M1FN_X2] = {"float4_e2m1fn_x2", {17, 4, 2}},
};

const char *sn_element_name(sn_element element) {
    return (size_t)element < COUNT_OF(elements) ? elements[element].name : NULL;
}

sn_dlpack_type sn_element_dlpack(sn_element element) {
    return (size_t)element < COUNT_OF(elements) ? elements[element].dlpack : (sn_dlpack_type){0};
}

size_t sn_element_size(sn_element element) {
    sn_dlpack_type type = sn_element_dlpack(element);
    return (size_t)type.bits * type.lanes / 8;
}

/* An empty dimension counts as 1, as it does in NumPy and PyTorch. */
bool dense_strides(sn_element element, size_t rank, const uint64_t *shape, int64_t *strides) {
    int64_t stride = (int64_t)sn_element_size(element);
    for (size_t i = rank; i-- > 0;) {
        strides[i] = stride;
        if (i > 0 && __builtin_mul_overflow(stride, shape[i] ? shape[i] : 1, &stride))
            return false;
    }
    return true;
}

bool strided_extent(sn_element element, size_t rank, const uint64_t *shape, const int64_t *strides, int64_t *low,
                    int64_t *high) {
    *low = *high = 0;
    for (size_t i = 0; i < rank; i++)
        if (shape[i] == 0)
            return true;
    int64_t below = 0, above = (int64_t)sn_element_size(element);
    for (size_t i = 0; i < rank; i++) {
        int64_t reach, *side = strides[i] < 0 ? &below : &above;
        if (__builtin_mul_overflow(shape[i] - 1, strides[i], &reach) || __builtin_add_overflow(*side, reach, side))
            return false;
    }
    *low = below;
    *high = above;
    return true;
}

static sn_status check_shape(sn_element element, size_t rank, const uint64_t *shape, const int64_t *strides) {
    if (sn_element_size(element) == 0)
        return fail(SN_INVALID_ARGUMENT, "%d is not an sn_element", element);
    if (rank > 0) {
        REQUIRE(shape);
        REQUIRE(strides);
    }
    return SN_OK;
}

static sn_status refuse_too_large(void) {
    return fail(SN_OUT_OF_RANGE, "the array would span 2^63 bytes or more");
}

sn_status sn_shape_strides(sn_element element, size_t rank, const uint64_t *shape, int64_t *strides) {
    clear_output(strides, rank * sizeof *strides);
    BEGIN();
    TRY(check_shape(element, rank, shape, strides));
    if (dense_strides(element, rank, shape, strides))
        return SN_OK;
    clear_output(strides, rank * sizeof *strides);
    return refuse_too_large();
}

sn_status sn_shape_extent(sn_element element, size_t rank, const uint64_t *shape, const int64_t *strides, int64_t *low,
                          int64_t *high) {
    CLEAR(high);
    BEGIN_WITH_OUTPUT(low);
    REQUIRE(high);
    TRY(check_shape(element, rank, shape, strides));
    return strided_extent(element, rank, shape, strides, low, high) ? SN_OK : refuse_too_large();
}

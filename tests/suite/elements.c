/* Element types, and where arrays of them lie. */
#include "harness.h"

COLD_TEST(elements_have_dlpack_types) {
    static const struct {
        sn_element element;
        sn_dlpack_type type;
        size_t size;
    } cases[] = {{SN_U8, {1, 8, 1}, 1},      {SN_I64, {0, 64, 1}, 8},       {SN_BF16, {4, 16, 1}, 2},
                 {SN_C128, {5, 128, 1}, 16}, {SN_F8_E4M3FN, {10, 8, 1}, 1}, {SN_F4_E2M1FN_X2, {17, 4, 2}, 1},
                 {SN_BOOL, {6, 8, 1}, 1},    {SN_F4_E2M1FN_X2 + 1, {0}, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        sn_dlpack_type type = sn_element_dlpack(cases[i].element);
        CHECK(memcmp(&type, &cases[i].type, sizeof type) == 0);
        EQUAL(sn_element_size(cases[i].element), cases[i].size);
    }
}

COLD_TEST(dense_strides_count_an_empty_dimension_as_one) {
    int64_t strides[3];
    OK(sn_shape_strides(SN_F32, 3, (uint64_t[]){5, 0, 3}, strides));
    CHECK(strides[0] == 12 && strides[1] == 12 && strides[2] == 4);
    OK(sn_shape_strides(SN_F32, 0, NULL, NULL));
    FAILS(SN_OUT_OF_RANGE, "2^63", sn_shape_strides(SN_F32, 3, (uint64_t[]){1, UINT64_C(1) << 60, 2}, strides));
    CHECK(strides[0] == 0 && strides[1] == 0 && strides[2] == 0);
    FAILS(SN_INVALID_ARGUMENT, "not an sn_element", sn_shape_strides((sn_element)99, 0, NULL, NULL));
}

COLD_TEST(extent_covers_every_element_and_no_more) {
    int64_t low, high;
    for (uint64_t seed = 1, round = 0; round < 1000; round++) {
        uint64_t shape[3];
        int64_t strides[3], lowest = 0, highest = 0;
        for (size_t i = 0; i < 3; i++) {
            shape[i] = 1 + next_random(&seed) % 4;
            strides[i] = (int64_t)(next_random(&seed) % 101) - 50;
        }
        for (uint64_t index = 0; index < shape[0] * shape[1] * shape[2]; index++) {
            int64_t at = (int64_t)(index % shape[0]) * strides[0] +
                         (int64_t)(index / shape[0] % shape[1]) * strides[1] +
                         (int64_t)(index / shape[0] / shape[1]) * strides[2];
            lowest = earlier(lowest, at);
            highest = later(highest, at);
        }
        OK(sn_shape_extent(SN_F16, 3, shape, strides, &low, &high));
        CHECK(low == lowest && high == highest + 2);
    }
    OK(sn_shape_extent(SN_F64, 0, NULL, NULL, &low, &high));
    CHECK(low == 0 && high == 8);
    OK(sn_shape_extent(SN_F64, 2, (uint64_t[]){UINT64_MAX, 0}, (int64_t[]){INT64_MAX, -8}, &low, &high));
    CHECK(low == 0 && high == 0);
    FAILS(SN_OUT_OF_RANGE, "2^63", sn_shape_extent(SN_U8, 1, &(uint64_t){3}, &(int64_t){INT64_MIN}, &low, &high));
    FAILS(SN_OUT_OF_RANGE, "2^63", sn_shape_extent(SN_U8, 1, &(uint64_t){2}, &(int64_t){INT64_MAX}, &low, &high));
}

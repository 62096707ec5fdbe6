#include "checkpoint/format.h"

#include "base/util.h"

static const struct dtype dtypes[] = {
    {"BF16", 16, SN_BF16},
    {"F16", 16, SN_F16},
    {"F32", 32, SN_F32},
    {"F64", 64, SN_F64},
    {"C64", 64, SN_C64},
    {"BOOL", 8, SN_BOOL},
    {"U8", 8, SN_U8},
    {"I8", 8, SN_I8},
    {"U16", 16, SN_U16},
    {"I16", 16, SN_I16},
    {"U32", 32, SN_U32},
    {"I32", 32, SN_I32},
    {"U64", 64, SN_U64},
    {"I64", 64, SN_I64},
    {"F8_E4M3", 8, SN_F8_E4M3FN}, /* Despite its name, it is the kind with no infinities. */
    {"F8_E4M3FNUZ", 8, SN_F8_E4M3FNUZ},
    {"F8_E5M2", 8, SN_F8_E5M2},
    {"F8_E5M2FNUZ", 8, SN_F8_E5M2FNUZ},
    {"F8_E8M0", 8, SN_F8_E8M0FNU},
    {"F4", 4, SN_F4_E2M1FN_X2},
    {"F6_E2M3", 6, .lacks_element = true},
    {"F6_E3M2", 6, .lacks_element = true},
};

const struct dtype *dtype_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        if (strcmp(dtypes[i].name, name) == 0)
            return &dtypes[i];
    return NULL;
}

const struct dtype *dtype_of(sn_element element) {
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        if (dtypes[i].element == element && !dtypes[i].lacks_element)
            return &dtypes[i];
    return NULL;
}

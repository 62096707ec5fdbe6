/* Reads --dtype. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "report.h"
#include "spelling.h"

enum { NAME_SIZE = 64 };

/* Each list of names is separated by spaces. A name with a module comes before the same name without one, so
 * torch.int is known although int is ambiguous. Plain float is that of C, CUDA and PyTorch. */
static const struct {
    sn_element element;
    const char *names;
} aliases[] = {
    {SN_U8, "uchar ubyte u1 |u1"},
    {SN_I8, "s8 i1 |i1 np.byte numpy.byte"},
    {SN_U16, "ushort u16 u2 <u2"},
    {SN_I16, "short i16 s16 i2 <i2"},
    {SN_U32, "u32 <u4"},
    {SN_I32, "i32 s32 <i4 torch.int"},
    {SN_U64, "ulong u64 <u8"},
    {SN_I64, "long i64 s64 <i8"},
    {SN_F16, "half __half fp16 f16 f2 <f2"},
    {SN_BF16, "bf16 bfloat __nv_bfloat16"},
    {SN_F32, "float single fp32 f32 <f4"},
    {SN_F64, "double fp64 f64 <f8"},
    {SN_BOOL, "boolean bool_ |b1"},
    {SN_C32, "chalf"},
    {SN_C64, "c64 csingle <c8 torch.cfloat"},
    {SN_C128, "c128 cdouble <c16"},
    {SN_F8_E4M3FN, "e4m3 e4m3fn fp8_e4m3 fp8_e4m3fn f8_e4m3 __nv_fp8_e4m3"},
    {SN_F8_E5M2, "e5m2 fp8_e5m2 f8_e5m2 __nv_fp8_e5m2"},
};

/* Libraries disagree about these. In u8, for example, Rust and safetensors count bits, and NumPy counts bytes. */
static const struct {
    const char *names, *choices;
} ambiguous[] = {
    {"int", "int32 or int64"},
    {"uint unsigned", "uint32 or uint64"},
    {"byte char", "uint8 or int8"},
    {"u8", "uint8 or uint64"},
    {"i8", "int8 or int64"},
    {"u4", "uint32, or uint8 for pairs of 4-bit integers"},
    {"i4", "int32, or uint8 for pairs of 4-bit integers"},
    {"f4", "float32 or float4_e2m1fn_x2"},
    {"f8", "float64, float8_e4m3fn or float8_e5m2"},
    {"fp8 float8", "float8_e4m3fn or float8_e5m2"},
    {"np.float numpy.float cp.float cupy.float", "float32 or float64"},
    {"complex cfloat", "complex64 or complex128"},
};

static const char modules[] = "torch np numpy cp cupy jnp jax.numpy ml_dtypes tf";

static bool is_among(const char *list, const char *word, size_t length) {
    for (size_t size; *list; list += size + (list[size] == ' ')) {
        size = strcspn(list, " ");
        if (size == length && memcmp(list, word, length) == 0)
            return true;
    }
    return false;
}

bool find_element(const char *name, sn_element *element) {
    for (*element = 0; sn_element_name(*element); ++*element)
        if (strcmp(name, sn_element_name(*element)) == 0)
            return true;
    return false;
}

/* `text` is what the user typed, for the message if `name` is ambiguous. */
static bool look_up(const char *name, const char *text, sn_element *element) {
    for (size_t i = 0; i < COUNT_OF(ambiguous); i++)
        if (is_among(ambiguous[i].names, name, strlen(name)))
            refuse_usage("--dtype \"%s\" is ambiguous; write %s", text, ambiguous[i].choices);
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (is_among(aliases[i].names, name, strlen(name))) {
            *element = aliases[i].element;
            return true;
        }
    return find_element(name, element);
}

/* Gives the text in lower case, without the spaces around it or the _t of uint8_t. */
static void normalize(const char *text, char name[static NAME_SIZE]) {
    while (isspace((unsigned char)*text))
        text++;
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    length = length < NAME_SIZE ? length : NAME_SIZE - 1;
    for (size_t i = 0; i < length; i++)
        name[i] = (char)tolower((unsigned char)text[i]);
    bool has_suffix = length > 2 && memcmp(name + length - 2, "_t", 2) == 0;
    name[has_suffix ? length - 2 : length] = '\0';
}

sn_element parse_dtype(const char *text) {
    char name[NAME_SIZE];
    normalize(text, name);
    const char *dot = strrchr(name, '.');
    bool has_module = dot && is_among(modules, name, (size_t)(dot - name));
    sn_element element;
    if (look_up(name, text, &element) || (has_module && look_up(dot + 1, text, &element)))
        return element;

    char names[FAILURE_SIZE / 2] = "";
    for (element = 0; sn_element_name(element); element++) {
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "", sn_element_name(element));
    }
    refuse_usage("unknown --dtype \"%.100s\"; the known ones are %s", text, names);
}

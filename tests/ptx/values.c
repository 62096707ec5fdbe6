/* The types of operands, and the values that they take: every combination of edge values, and then random ones. */
#include <math.h>
#include <string.h>

#include "forms.h"

static const struct type types[] = {
    {"s8", INTEGER, 2, 8},     {"u8", INTEGER, 2, 8},       {"b8", INTEGER, 2, 8},     {"s16", INTEGER, 2, 16},
    {"u16", INTEGER, 2, 16},   {"b16", INTEGER, 2, 16},     {"s32", INTEGER, 4, 32},   {"u32", INTEGER, 4, 32},
    {"b32", INTEGER, 4, 32},   {"s64", INTEGER, 8, 64},     {"u64", INTEGER, 8, 64},   {"b64", INTEGER, 8, 64},
    {"s16x2", INTEGER, 4, 16}, {"u16x2", INTEGER, 4, 16},   {"f16", FLOAT, 2, 16, 10}, {"f16x2", FLOAT, 4, 16, 10},
    {"bf16", FLOAT, 2, 16, 7}, {"bf16x2", FLOAT, 4, 16, 7}, {"f32", FLOAT, 4, 32, 23}, {"f64", FLOAT, 8, 64, 52},
    {"pred", PREDICATE, 1, 8}, {"count", COUNT, 4, 32},     {"random", RANDOM, 4, 32}};

const struct type *type_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (strcmp(name, types[i].name) == 0)
            return &types[i];
    return NULL;
}

uint64_t low_bits(unsigned count) {
    return count < 64 ? ((uint64_t)1 << count) - 1 : UINT64_MAX;
}

static int bias_of(const struct type *type) {
    return (int)low_bits(type->bits - type->fraction - 2);
}

double value_of(const struct type *type, uint64_t element) {
    uint64_t fraction = element & low_bits(type->fraction);
    int bias = bias_of(type), exponent = (int)((element & low_bits(type->bits - 1)) >> type->fraction);
    double value = ldexp((double)fraction, -(int)type->fraction);
    if (exponent > 2 * bias)
        value = fraction ? NAN : INFINITY;
    else
        value = exponent ? ldexp(1 + value, exponent - bias) : ldexp(value, 1 - bias);
    return element >> (type->bits - 1) & 1 ? -value : value;
}

/* The most telling values come first, because a form with many operands takes only the first few. */
struct edges {
    uint64_t values[1024];
    size_t count;
};

static void add(struct edges *edges, const uint64_t *values, size_t count) {
    memcpy(edges->values + edges->count, values, count * sizeof *values);
    edges->count += count;
}
#define ADD(...) add(edges, (uint64_t[]){__VA_ARGS__}, COUNT_OF(((uint64_t[]){__VA_ARGS__})))

static void add_integers(struct edges *edges, unsigned bits) {
    uint64_t ones = UINT64_MAX, max = low_bits(bits - 1), half = low_bits(bits / 2);
    ADD(0, 1, ones, max, max + 1, 2, half + 1, ones - 1, ones / 3, 0x800000, 0xffffff, 3, -(uint64_t)7, max - 1,
        max + 2, half, ~half, 0x7f, 0x80, 0xff, 10, 0x7fffff, ones / 3 * 2, 0x0123456789abcdef);
    /* The limits of the narrower types, and the ties of a conversion to each float. */
    static const unsigned powers[] = {7, 8, 11, 12, 15, 16, 24, 25, 30, 31, 32, 53, 54, 62, 63};
    static const unsigned precisions[] = {8, 11, 24, 53};
    for (size_t i = 0; i < COUNT_OF(powers) && powers[i] < bits; i++) {
        uint64_t power = (uint64_t)1 << powers[i];
        ADD(power - 1, power, power + 1, 1 - power, -power, -power - 1);
        for (size_t j = 0; j < COUNT_OF(precisions) && precisions[j] <= powers[i]; j++) {
            uint64_t tie = power >> precisions[j];
            ADD(power + tie, power + tie + 1, power + 3 * tie, 2 * power - tie, -power - tie, -power - 3 * tie);
        }
    }
}

static void add_floats(struct edges *edges, const struct type *type) {
    int bias = bias_of(type);
    uint64_t normal = (uint64_t)1 << type->fraction, minus = (uint64_t)1 << (type->bits - 1);
    uint64_t one = (uint64_t)bias * normal, infinity = minus - normal, half_ulp = one - (type->fraction + 1) * normal;
    ADD(0, minus, one + 1, minus | one, infinity, infinity + normal / 2, minus | (normal - 1), infinity - 1, normal,
        half_ulp, one, minus | infinity, 1, one - 1, minus | (infinity - 1), one - normal, one + normal * 3 / 2,
        minus | (one + 1), infinity + 1, UINT64_MAX, one + normal, minus | (normal + 1), normal - 1, minus | 1);
    /* The limits of every other type, and the ties of a conversion to it. */
    static const int exponents[] = {-150, -149, -134, -133, -127, -126, -25, -24, -15, -14, -1, 0,  1,  6,   7,
                                    8,    14,   15,   16,   22,   23,   30,  31,  32,  51,  62, 63, 64, 127, 128};
    static const unsigned precisions[] = {1, 2, 8, 11, 24};
    for (size_t i = 0; i < COUNT_OF(exponents); i++) {
        if (exponents[i] > bias || exponents[i] <= -bias)
            continue;
        uint64_t power = (uint64_t)(exponents[i] + bias) * normal, next = power + normal;
        ADD(power, power + 1, next - 1, minus | power, minus | (power + 1), minus | (next - 1));
        for (size_t j = 0; j < COUNT_OF(precisions) && precisions[j] <= type->fraction; j++) {
            uint64_t tie = normal >> precisions[j];
            ADD(power + tie, power + tie + 1, next - tie, minus | (power + tie));
        }
    }
}

static void list_edges(const struct type *type, struct edges *edges) {
    edges->count = 0;
    if (type->kind == INTEGER)
        add_integers(edges, type->bits);
    else if (type->kind == FLOAT)
        add_floats(edges, type);
    else if (type->kind == COUNT)
        ADD(0, 1, 31, 32, 63, 64, 8, 33, 255, 16, 15, 17, 65, 7, 24, 256, 257, 0x80000000, UINT32_MAX, 2);
    else
        ADD(0, 1);
}

static uint64_t next_random(uint64_t *state) {
    uint64_t word = *state += 0x9e3779b97f4a7c15;
    for (int round = 0; round < 2; round++)
        word = (word ^ word >> 32) * 0xd6e8feb86659fd93;
    return word ^ word >> 32;
}

/* Uniform bits would seldom be small, close to each other, or short enough to round to a tie. */
static uint64_t random_element(const struct type *type, uint64_t *state) {
    uint64_t word = next_random(state), choice = next_random(state), amount = choice >> 32;
    if (type->kind == PREDICATE)
        return word & 1;
    if (type->kind == COUNT)
        return word % 72;
    if (type->kind == RANDOM || choice % 4 == 0)
        return word;
    if (type->kind == INTEGER) {
        word = (word & low_bits(type->bits)) >> amount % type->bits;
        return choice & 4 ? -word : word;
    }
    uint64_t bias = (uint64_t)bias_of(type);
    uint64_t exponents[] = {bias - 2 + amount % 5, bias - 14 + amount % 30, amount % 4, bias - 1 + amount % 3};
    word &= ~(low_bits(type->bits - 1) ^ low_bits(type->fraction));
    if (choice & 4)
        word &= ~low_bits((unsigned)(choice >> 8) % type->fraction);
    return word | exponents[choice >> 3 & 3] << type->fraction;
}

/* Fills a register. The high half is a packed type's second element, or bits that an 8-bit instruction must ignore. */
static uint64_t join(const struct type *type, uint64_t low, uint64_t high) {
    return type->bits == 8 * type->size ? low & low_bits(type->bits)
                                        : (low & low_bits(type->bits)) | (high & low_bits(type->bits)) << type->bits;
}

size_t make_inputs(const struct form *form, struct input *inputs) {
    static const size_t most_edges[] = {0, SIZE_MAX, 24, 10, 6};
    static struct edges edges[MAX_OPERANDS];
    size_t combinations = 1;
    for (size_t k = 0; k < form->operand_count; k++) {
        list_edges(form->operands[k], &edges[k]);
        if (edges[k].count > most_edges[form->operand_count])
            edges[k].count = most_edges[form->operand_count];
        combinations *= edges[k].count;
    }
    size_t count = (combinations / BLOCK + 5) * BLOCK;
    uint64_t state = 1;
    for (size_t i = 0; i < count; i++) {
        /* The first operand changes most slowly, so that some warps and blocks agree on it. */
        for (size_t k = MAX_OPERANDS, rest = i; k-- > 0;) {
            const struct type *type = form->operands[k];
            uint64_t *word = &inputs[i].words[k];
            if (!type) {
                *word = next_random(&state);
            } else if (i < combinations && type->kind != RANDOM) {
                size_t edge = rest % edges[k].count; /* Each list has an even length. */
                *word = join(type, edges[k].values[edge], edges[k].values[edge ^ 1]);
                rest /= edges[k].count;
            } else {
                uint64_t low = random_element(type, &state);
                *word = join(type, low, random_element(type, &state));
            }
        }
    }
    return count;
}

/* Moves, logic, shifts and bit fields. */
#include "soft/ptx/machine.h"

/* Joins the sources end to end, and cuts the whole into the first `results` operands. A register of 128 bits counts
 * as two operands. */
static const struct instruction *move_parts(struct warp *warp, const struct instruction *in, uint32_t lanes,
                                            unsigned results) {
    unsigned sources = in->count - results, total = bits_of(in->type) * in->vector;
    row words[4];
    for (unsigned i = 0, bit = 0, bits = total / sources; i < sources; i++, bit += bits) {
        const uint64_t *parts = source(warp, in, results + i);
        EACH_LANE(lane, lanes)
            words[bit / 64][lane] = (bit % 64 ? words[bit / 64][lane] : 0) | (parts[lane] & low_mask(bits)) << bit % 64;
    }
    for (unsigned i = 0, bit = 0; i < results; i++, bit += total / results)
        EACH_LANE(lane, lanes)
            destination(warp, in, i)[lane] = words[bit / 64][lane] >> bit % 64;
    return in + 1;
}

static STEP(pack) {
    return move_parts(warp, in, lanes, in->type == B128 ? 2 : in->vector);
}

static STEP(unpack) {
    return move_parts(warp, in, lanes, in->count - (in->type == B128 ? 2u : 1u));
}

static inline uint64_t shifted_right(struct width width, uint64_t value, uint32_t count) {
    value = extend(width, value);
    return width.sign ? (uint64_t)((int64_t)value >> smaller(count, 63)) : count < 64 ? value >> count : 0;
}

static uint64_t clamped_or_wrapped(const struct instruction *in, uint64_t count) {
    return in->flags & VARIANT ? smaller((uint32_t)count, 32) : count & 31;
}

static uint64_t funnel_shifted(const struct instruction *in, bool is_left, uint64_t low, uint64_t high,
                               uint64_t count) {
    uint64_t both = high << 32 | (uint32_t)low;
    count = clamped_or_wrapped(in, count);
    return is_left ? both << count >> 32 : both >> count;
}

static uint64_t looked_up(uint64_t table, uint64_t a, uint64_t b, uint64_t c) {
    uint64_t result = 0;
    for (unsigned i = 0; i < 8; i++)
        result |= table >> i & 1 ? (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c) : 0;
    return result;
}

static unsigned length_of(uint64_t value) {
    return value ? 64 - (unsigned)__builtin_clzll(value) : 0;
}

static uint64_t highest_bit(const struct instruction *in, struct width width, uint64_t value) {
    unsigned length = length_of((value & width.sign ? ~value : value) & width.mask);
    return length == 0 ? UINT32_MAX : in->flags & VARIANT ? width.bits - length : length - 1;
}

static uint64_t reversed(uint64_t value) {
    value = __builtin_bswap64(value);
    value = (value & 0x0f0f0f0f0f0f0f0f) << 4 | (value >> 4 & 0x0f0f0f0f0f0f0f0f);
    value = (value & 0x3333333333333333) << 2 | (value >> 2 & 0x3333333333333333);
    return (value & 0x5555555555555555) << 1 | (value >> 1 & 0x5555555555555555);
}

static uint64_t nth_set_bit(uint64_t mask, uint32_t base, int32_t offset) {
    int64_t left = offset < 0 ? -(int64_t)offset : offset;
    if (offset == 0)
        return base < 32 && mask >> base & 1 ? base : UINT32_MAX;
    for (uint32_t at = base, stride = offset > 0 ? 1 : UINT32_MAX; at < 32; at += stride)
        if (mask >> at & 1 && --left == 0)
            return at;
    return UINT32_MAX;
}

/* Keeps the low `length` bits, and extends them as the type says. */
static uint64_t low_field(struct width width, uint64_t value, uint64_t length) {
    bool is_negative = width.sign && length > 0 && value >> (smaller(length, 64) - 1) & 1;
    return is_negative ? value | ~low_mask(length) : value & low_mask(length);
}

static uint64_t with_field(uint64_t field, uint64_t base, uint8_t start, uint8_t length) {
    return start >= 64 ? base : (base & ~(low_mask(length) << start)) | (field & low_mask(length)) << start;
}

/* Each of the selector's four digits picks a byte. With its high bit, it gives that byte's sign instead. */
static uint64_t permuted(uint64_t low, uint64_t high, uint64_t selector) {
    uint64_t both = high << 32 | (uint32_t)low, result = 0;
    for (unsigned i = 0; i < 4; i++, selector >>= 4) {
        uint64_t byte = both >> (selector & 7) * 8 & 0xff;
        result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << i * 8;
    }
    return result;
}

static const uint16_t selectors[][4] = {{0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
                                        {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
                                        {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};

LANEWISE(move, 1, a)
LANEWISE(and_bits, 2, (a & b))
LANEWISE(or_bits, 2, a | b)
LANEWISE(xor_bits, 2, a ^ b)
LANEWISE(not_bits, 1, ~a)
LANEWISE(is_zero, 1, !(a & width.mask))
LANEWISE(look_up, 4, looked_up(e, a, b, c))
LANEWISE(shift_left, 2, (uint32_t)b < 64 ? a << (uint32_t)b : 0)
LANEWISE(shift_right, 2, shifted_right(width, a, (uint32_t)b))
LANEWISE(funnel_left, 3, funnel_shifted(in, true, a, b, c))
LANEWISE(funnel_right, 3, funnel_shifted(in, false, a, b, c))
LANEWISE(count_ones, 1, (unsigned)__builtin_popcountll(a &width.mask))
LANEWISE(count_leading_zeros, 1, width.bits - length_of(a & width.mask))
LANEWISE(find_highest, 1, highest_bit(in, width, a))
LANEWISE(find_nth, 3, nth_set_bit(a, (uint32_t)b, (int32_t)c))
LANEWISE(reverse, 1, reversed(a) >> (64 - width.bits))
LANEWISE(extract_field, 3, low_field(width, shifted_right(width, a, (uint8_t)b), (uint8_t)c))
LANEWISE(insert_field, 4, with_field(a, b, (uint8_t)c, (uint8_t)e))
LANEWISE(make_mask, 2, low_mask(clamped_or_wrapped(in, b)) << clamped_or_wrapped(in, a))
LANEWISE(extend_field, 2, low_field(width, a, clamped_or_wrapped(in, b)))
LANEWISE(permute, 3, permuted(a, b, c))
LANEWISE(permute_by_mode, 3, permuted(a, b, selectors[in->mode][c & 3]))

#define LOGICAL (BITS | T(PRED))
#define LONG_BITS (T(B32) | T(B64))
#define LONG (T(U32) | T(S32) | T(U64) | T(S64))

const struct form ptx_bit_forms[] = {{"mov", "da", move, LOGICAL | INTEGERS | FLOATS},
                                     {"mov", "DW", pack, BITS | T(B128)},
                                     {"mov", "VA", unpack, BITS | T(B128)},
                                     {"mov", "DA", pack, BITS | INTEGERS | FLOATS, .choices = "v2 v4"},
                                     {"and", "daa", and_bits, LOGICAL},
                                     {"or", "daa", or_bits, LOGICAL},
                                     {"xor", "daa", xor_bits, LOGICAL},
                                     {"not", "da", not_bits, LOGICAL},
                                     {"cnot", "da", is_zero, BITS},
                                     {"lop3", "daaau", look_up, T(B32)},
                                     {"shl", "dau", shift_left, BITS},
                                     {"shr", "dau", shift_right, BITS | INTEGERS},
                                     {"shf.l", "daau", funnel_left, T(B32), .choices = "clamp wrap"},
                                     {"shf.r", "daau", funnel_right, T(B32), .choices = "clamp wrap"},
                                     {"popc", "da", count_ones, LONG_BITS},
                                     {"clz", "da", count_leading_zeros, LONG_BITS},
                                     {"bfind", "da", find_highest, LONG, "shiftamt"},
                                     {"fns", "dauu", find_nth, T(B32)},
                                     {"brev", "da", reverse, LONG_BITS},
                                     {"bfe", "dauu", extract_field, LONG},
                                     {"bfi", "daauu", insert_field, LONG_BITS},
                                     {"bmsk", "duu", make_mask, T(B32), .choices = "clamp wrap"},
                                     {"szext", "dau", extend_field, T(U32) | T(S32), .choices = "clamp wrap"},
                                     {"prmt", "daau", permute, T(B32)},
                                     {"prmt", "daau", permute_by_mode, T(B32), .choices = "f4e b4e rc8 ecl ecr rc16"},
                                     {0}};

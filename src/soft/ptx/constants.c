/* Numbers, and constant expressions. The C library's readers of numbers depend on the locale and the rounding mode. */
#include <inttypes.h>

#include "soft/ptx/parser.h"
#include "soft/ptx/real.h"

static unsigned digit_of(char c) {
    char letter = (char)(c | 0x20);
    return c >= '0' && c <= '9' ? (unsigned)(c - '0') : letter >= 'a' && letter <= 'f' ? (unsigned)(letter - 87) : 16;
}

static bool read_digits(const char *at, const char *end, unsigned base, uint64_t *out) {
    MUST(at < end);
    for (*out = 0; at < end; at++)
        MUST(digit_of(*at) < base && !__builtin_mul_overflow(*out, base, out) &&
             !__builtin_add_overflow(*out, digit_of(*at), out));
    return true;
}

static bool read_decimal(const char *at, const char *end, uint64_t *out) {
    uint128 digits = 0;
    int64_t power = 0;
    bool is_past_point = false;
    for (; at < end && (*at | 0x20) != 'e'; at++) {
        if (*at == '.' && !is_past_point) {
            is_past_point = true;
            continue;
        }
        MUST(digit_of(*at) < 10);
        bool has_room = digits >> 120 == 0;
        digits = has_room ? digits * 10 + digit_of(*at) : digits | (*at != '0');
        power += !has_room - is_past_point;
    }
    if (at < end) {
        bool is_negative = *++at == '-';
        uint64_t exponent;
        MUST(read_digits(at + (*at == '-' || *at == '+'), end, 10, &exponent) && exponent < INT32_MAX);
        power += is_negative ? -(int64_t)exponent : (int64_t)exponent;
    }
    *out = real_round(F64, real_from_decimal(digits, power < -400 ? -400 : power > 400 ? 400 : (int)power), TO_NEAREST);
    return true;
}

static bool read_number(struct token token, struct operand *out) {
    const char *at = token.text, *end = at + token.length;
    int prefix = token.length > 2 && at[0] == '0' ? at[1] | 0x20 : 0;
    *out = (struct operand){IMMEDIATE};
    if (prefix == 'f' || prefix == 'd') {
        out->type = prefix == 'f' ? F32 : F64;
        return token.length == 2 + bits_of(out->type) / 4 && read_digits(at + 2, end, 16, &out->value);
    }
    end -= end[-1] == 'U';
    if (prefix == 'x' || prefix == 'b')
        return read_digits(at + 2, end, prefix == 'x' ? 16 : 2, &out->value);
    if (at + strspn(at, "0123456789") >= end)
        return read_digits(at, end, *at == '0' ? 8 : 10, &out->value);
    out->type = F64;
    return read_decimal(at, end, &out->value);
}

static bool parse_expression(struct parser *p, int precedence, unsigned depth, struct operand *out);

static bool parse_term(struct parser *p, unsigned depth, struct operand *out) {
    MUST(depth <= PTX_MAX_NESTING || TOO_LARGE(p, "an expression nests more than %d deep", PTX_MAX_NESTING));
    if (parser_accept(p, "("))
        return parse_expression(p, 0, depth + 1, out) && parser_expect(p, ")");
    if (parser_accept(p, "WARP_SZ")) {
        *out = (struct operand){IMMEDIATE, .value = 32};
        return true;
    }
    if (p->token.kind == NUMBER) {
        struct token number = parser_take(p);
        return read_number(number, out) || MALFORMED_AT(p, number, "\"%.*s\" is not a 64-bit number", SHOWN(number));
    }
    MUST(token_index(p->token, "+ - ~ !") >= 0 || UNEXPECTED(p, "a number"));
    char sign = *parser_take(p).text;
    MUST(parse_term(p, depth + 1, out));
    if (out->type && sign == '-')
        out->value ^= format_of(out->type)->sign;
    else if (sign == '!')
        out->value = !out->value;
    else if (sign != '+')
        out->value = ~out->value + (sign == '-');
    return true;
}

static bool parse_expression(struct parser *p, int precedence, unsigned depth, struct operand *out) {
    static const int precedences[] = {1, 2, 3, 4, 4, 5, 5, 6, 6};
    MUST(parse_term(p, depth, out));
    for (int which; p->token.kind == PUNCTUATION && (which = token_index(p->token, "| ^ & << >> + - * /")) >= 0 &&
                    precedences[which] > precedence;) {
        parser_take(p);
        struct operand right;
        MUST(parse_expression(p, precedences[which], depth, &right));
        MUST(!(out->type || right.type) || MALFORMED(p, "only integers can be combined in an expression"));
        uint64_t a = out->value, b = right.value, shift = b & 63;
        MUST(which != 8 || b != 0 || MALFORMED(p, "an expression divides by zero"));
        uint64_t quotient = b ? (uint64_t)((int128)(int64_t)a / (int64_t)b) : 0;
        out->value = (uint64_t[]){a | b, a ^ b, a & b, a << shift, (uint64_t)((int64_t)a >> shift),
                                  a + b, a - b, a * b, quotient}[which];
    }
    return true;
}

bool parse_constant(struct parser *p, struct operand *out) {
    return parse_expression(p, 0, 0, out);
}

bool parse_count(struct parser *p, uint64_t limit, const char *what, uint64_t *out) {
    struct operand constant;
    MUST(parse_constant(p, &constant));
    MUST(!constant.type || MALFORMED(p, "%s must be an integer", what));
    *out = constant.value;
    return *out <= limit || TOO_LARGE(p, "%s is %" PRIu64 ", and the limit is %" PRIu64, what, *out, limit);
}

uint64_t constant_as(enum type type, struct operand constant) {
    if (type == B32 && constant.type == F64)
        type = F32;
    if (type < F16 || type > F64 || type == constant.type || (!constant.type && type < F32))
        return constant.value;
    bool is_negative = (int64_t)constant.value < 0;
    uint64_t magnitude = is_negative ? -constant.value : constant.value;
    struct real whole = {magnitude, .is_negative = is_negative};
    return real_round(type, constant.type ? real_from(constant.type, constant.value) : whole, TO_NEAREST);
}

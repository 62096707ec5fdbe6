/* Declarations of registers, variables and parameters, and the values that variables start with. */
#include "soft/ptx/parser.h"

enum { MAX_ALIGNMENT = 1 << 16, MAX_DIMENSIONS = 8, RED_ZONE = 256 };

struct declaration {
    enum space space; /* GENERIC for a register */
    enum type type;
    uint64_t alignment, vector;
    bool is_opaque; /* a texture, a surface or a sampler */
    struct token name;
    uint64_t range, size;
    /* The bytes in the whole variable, then in each of its elements, and so on down to a number's. An array of unknown
     * length has 0 for the first. */
    uint64_t strides[MAX_DIMENSIONS + 2];
    unsigned levels;
};

static bool parse_kind(struct parser *p, struct declaration *d) {
    MUST(starts_variables(p->token) || UNEXPECTED(p, "a parameter"));
    int space = token_index(parser_take(p), "reg global const shared local param");
    *d = (struct declaration){(enum space)space, .vector = 1};
    for (bool is_of_pointee = false; p->token.kind == DIRECTIVE;) {
        struct token word = parser_take(p);
        int vector = token_index(word, "v2 v4 v8");
        uint64_t alignment;
        if (token_type(word)) {
            d->type = token_type(word);
        } else if (vector >= 0) {
            d->vector = 2u << vector;
        } else if (token_is(word, ".align")) {
            MUST(parse_count(p, MAX_ALIGNMENT, "an alignment", &alignment));
            MUST(__builtin_popcountll(alignment) == 1 || MALFORMED_AT(p, word, "an alignment must be a power of 2"));
            d->alignment = is_of_pointee ? d->alignment : alignment;
        } else if (token_is(word, ".attribute")) {
            MUST(parser_skip_past(p, ")"));
        } else if (token_index(word, "texref surfref samplerref") >= 0) {
            d->is_opaque = true;
            d->type = B64;
        } else {
            is_of_pointee = token_index(word, "ptr global const shared local") >= 0;
            MUST(is_of_pointee || MALFORMED_AT(p, word, "\"%.*s\" is not a type", SHOWN(word)));
        }
    }
    MUST(d->type || UNEXPECTED(p, "a type"));
    MUST(d->type != PRED || d->space == GENERIC || MALFORMED(p, "only a register can be a predicate"));
    uint64_t natural = (bits_of(d->type) + 7) / 8 * d->vector;
    d->alignment = d->alignment > natural ? d->alignment : natural;
    return true;
}

static bool parse_name(struct parser *p, struct declaration *d) {
    MUST(parser_word(p, &d->name));
    d->range = d->levels = 0;
    if (d->space == GENERIC && parser_accept(p, "<"))
        return parse_count(p, PTX_MAX_REGISTERS, "the number of registers", &d->range) && parser_expect(p, ">");
    for (; d->space != GENERIC && parser_accept(p, "["); d->levels++) {
        MUST(d->levels < MAX_DIMENSIONS || TOO_LARGE(p, "an array has more than %d dimensions", MAX_DIMENSIONS));
        d->strides[d->levels] = 0;
        if (d->levels > 0 || !token_is(p->token, "]"))
            MUST(parse_count(p, INT64_MAX, "an array's length", &d->strides[d->levels]));
        MUST(parser_expect(p, "]"));
    }
    if (d->vector > 1)
        d->strides[d->levels++] = d->vector;
    d->strides[d->levels] = bits_of(d->type) / 8;
    for (unsigned i = d->levels; i-- > 0;)
        if (__builtin_mul_overflow(d->strides[i], d->strides[i + 1], &d->strides[i]) || d->strides[i] >> 48)
            return TOO_LARGE(p, "\"%.*s\" is larger than any memory", SHOWN(d->name));
    d->size = d->strides[0];
    return true;
}

static bool add_variable(struct parser *p, const struct declaration *d, struct operand operand) {
    struct symbol *symbol = symbol_add(p, d->name, A_VARIABLE, 0);
    MUST(symbol);
    symbol->operand = operand;
    return true;
}

/* A register has 64 bits for each lane, so one of 128 bits takes two slots, as a vector does. */
static bool add_registers(struct parser *p, const struct declaration *d, struct operand *out) {
    uint64_t vector = d->vector * (d->type == B128 ? 2 : 1), slots = (d->range ? d->range : 1) * vector;
    MUST(p->function->slots - FIRST_SLOT + slots <= PTX_MAX_REGISTERS ||
         TOO_LARGE(p, "a function has more than %d registers", PTX_MAX_REGISTERS));
    struct symbol *symbol = symbol_add(p, d->name, A_REGISTER, (uint32_t)d->range);
    MUST(symbol);
    symbol->vector = (uint32_t)vector;
    *out = symbol->operand = (struct operand){REGISTER, (uint8_t)d->type, .slot = p->function->slots};
    p->function->slots += (uint32_t)slots;
    return true;
}

/* The parameters of each call are in braces, and the next call's reuse their room. */
static bool add_to_frame(struct parser *p, const struct declaration *d, struct operand *out) {
    struct function *function = p->function;
    uint64_t alignment = d->space == PARAMETER && d->alignment < 16 ? 16 : d->alignment;
    uint64_t offset = round_up(d->space == LOCAL ? function->frame_size : p->frame_used, alignment);
    MUST(fits(offset, d->size, PTX_MAX_LOCAL) ||
         TOO_LARGE(p, "a function has more than %d bytes of local memory", PTX_MAX_LOCAL));
    p->frame_used = (uint32_t)(offset + d->size);
    function->frame_size = p->frame_used > function->frame_size ? p->frame_used : function->frame_size;
    function->frame_alignment = alignment > function->frame_alignment ? (uint32_t)alignment : function->frame_alignment;
    *out = (struct operand){IN_FRAME, .space = LOCAL, .slot = (uint32_t)d->size, .value = offset};
    return add_variable(p, d, *out);
}

static bool add_shared(struct parser *p, const struct declaration *d, bool is_extern) {
    struct ptx_module *module = p->module;
    MUST(d->size <= PTX_MAX_SHARED ||
         TOO_LARGE(p, "\"%.*s\" has more than the %d bytes of shared memory", SHOWN(d->name), PTX_MAX_SHARED));
    MUST(GROW(p, module->shared, module->shared_count, p->shared_capacity));
    module->shared[module->shared_count] =
        (struct shared_variable){(uint32_t)d->size, (uint32_t)d->alignment, is_extern && d->size == 0};
    return add_variable(p, d,
                        (struct operand){SHARED_VARIABLE, .space = SHARED, .slot = (uint32_t)module->shared_count++});
}

/* A number, or an address such as `f`, `generic(x)+4`, or `0xff00(x)` for the second byte of one. */
static bool parse_initial_value(struct parser *p, enum type type, bool is_masked, uint64_t *out) {
    struct operand constant = {IMMEDIATE};
    if (p->token.kind != WORD) {
        MUST(parse_constant(p, &constant));
        *out = constant_as(type, constant);
        if (is_masked || constant.value == 0 || !parser_accept(p, "("))
            return true;
        MUST(parse_initial_value(p, U64, true, out));
        *out = (*out & constant.value) >> __builtin_ctzll(constant.value);
        return parser_expect(p, ")");
    }
    struct token name = parser_take(p);
    if (token_is(name, "generic") && parser_accept(p, "("))
        MUST(parser_word(p, &name) && parser_expect(p, ")"));
    const struct symbol *symbol = symbol_find(p, name, &(uint32_t){0});
    if (symbol && symbol->kind == A_FUNCTION)
        *out = function_address(p, symbol);
    else if (symbol && (symbol->kind == AN_UNSUPPORTED || symbol->operand.kind == IMMEDIATE))
        *out = symbol->operand.value;
    else
        return MALFORMED_AT(p, name, "\"%.*s\" is not a global variable or a function", SHOWN(name));
    if (token_is(p->token, "+") || token_is(p->token, "-"))
        MUST(parse_constant(p, &constant));
    *out += constant.value;
    return true;
}

/* Reads the value of the part at `*offset`, and moves past it. With null for `bytes`, it only measures. */
static bool parse_initializer(struct parser *p, const struct declaration *d, unsigned level, char *bytes,
                              uint64_t *offset) {
    uint64_t start = *offset, value;
    if (level < d->levels && parser_accept(p, "{")) {
        do
            MUST(parse_initializer(p, d, level + 1, bytes, offset));
        while (parser_accept(p, ","));
        if (*offset < start + d->strides[level])
            *offset = start + d->strides[level];
        return parser_expect(p, "}");
    }
    uint64_t size = d->strides[d->levels];
    MUST(parse_initial_value(p, d->type, false, &value));
    MUST(!bytes || fits(start, size, d->size) || MALFORMED(p, "\"%.*s\" has too many values", SHOWN(d->name)));
    if (bytes)
        memcpy(bytes + start, &value, smaller(size, sizeof value));
    *offset += size;
    return true;
}

static bool add_global(struct parser *p, struct declaration *d) {
    struct ptx_module *module = p->module;
    bool has_value = parser_accept(p, "=");
    struct token first = p->token;
    if (has_value && d->size == 0) /* An array of unknown length is as long as its initializer. */
        MUST(parse_initializer(p, d, 0, NULL, &d->size) && parser_rewind(p, first));
    /* Unused bytes lie between variables, so that an access just outside one is in no other. */
    uint64_t padding = d->alignment + RED_ZONE;
    if (!fits(padding, d->size, p->memory)) {
        parser_fail(p, PTX_NO_MEMORY, d->name.line, "the device has no room for \"%.*s\"", SHOWN(d->name));
        return false;
    }
    p->memory -= padding + d->size;
    module->variable_bytes += d->size;
    module->constant_bytes += d->space == CONSTANT ? d->size : 0;
    MUST(module->constant_bytes <= PTX_MAX_CONSTANT ||
         TOO_LARGE(p, "there are more than %d bytes of constant memory", PTX_MAX_CONSTANT));
    char *bytes = parser_allocate(p, padding + d->size), *name = parser_copy(p, d->name);
    MUST(bytes && name && GROW(p, module->variables, module->variable_count, p->variable_capacity));
    bytes += -(uintptr_t)(bytes + RED_ZONE) % d->alignment + RED_ZONE;
    module->variables[module->variable_count++] = (struct ptx_variable){name, bytes, d->size, d->space == CONSTANT};
    MUST(add_variable(p, d, (struct operand){IMMEDIATE, .space = (uint8_t)d->space, .value = (uintptr_t)bytes}));
    return !has_value || parse_initializer(p, d, 0, bytes, &(uint64_t){0});
}

static bool declare(struct parser *p, struct declaration *d, bool is_extern) {
    if (d->space == SHARED)
        return add_shared(p, d, is_extern);
    if (d->is_opaque || is_extern)
        return symbol_add(p, d->name, AN_UNSUPPORTED, 0) && (!parser_accept(p, "=") || parser_skip_past(p, "}"));
    if (d->space == GLOBAL || d->space == CONSTANT)
        return add_global(p, d);
    MUST(p->function || MALFORMED_AT(p, d->name, "\"%.*s\" must be declared inside a function", SHOWN(d->name)));
    struct operand operand;
    return d->space == GENERIC ? add_registers(p, d, &operand) : add_to_frame(p, d, &operand);
}

bool parse_variables(struct parser *p, bool is_extern) {
    struct declaration d;
    MUST(parse_kind(p, &d));
    do
        MUST(parse_name(p, &d) && declare(p, &d, is_extern));
    while (parser_accept(p, ","));
    return parser_expect(p, ";");
}

bool parse_formal(struct parser *p, struct operand *out) {
    struct declaration d;
    MUST(parse_kind(p, &d) && parse_name(p, &d));
    MUST(d.space == PARAMETER || d.space == GENERIC || MALFORMED(p, "a parameter must be .param or .reg"));
    return d.space == GENERIC ? add_registers(p, &d, out) : add_to_frame(p, &d, out);
}

bool parse_kernel_parameter(struct parser *p, struct ptx_kernel *kernel, struct ptx_parameter *out) {
    struct declaration d;
    MUST(parse_kind(p, &d) && parse_name(p, &d));
    MUST(d.space == PARAMETER || MALFORMED(p, "a kernel's parameter must be .param"));
    uint64_t offset = round_up(kernel->parameter_bytes, d.alignment);
    MUST(fits(offset, d.size, PTX_MAX_PARAMETERS) ||
         TOO_LARGE(p, "a kernel has more than %d bytes of parameters", PTX_MAX_PARAMETERS));
    kernel->parameter_bytes = offset + d.size;
    *out = (struct ptx_parameter){(uint32_t)offset, (uint32_t)d.size};
    return add_variable(p, &d, (struct operand){IMMEDIATE, .space = PARAMETER, .value = PARAMETER_START + offset});
}

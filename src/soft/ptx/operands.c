/* The operands of instructions and calls. */
#include <stdio.h>

#include "soft/ptx/parser.h"

bool add_reference(struct parser *p, bool is_call, uint32_t index) {
    struct reference *reference = parser_allocate(p, sizeof *reference);
    MUST(reference);
    *reference = (struct reference){p->function->references, is_call, index};
    p->function->references = reference;
    return true;
}

uint64_t function_address(struct parser *p, const struct symbol *symbol) {
    p->module->functions[symbol->operand.slot]->address_is_taken = true;
    return symbol->operand.value;
}

static bool push(struct parser *p, struct written *w, struct operand operand) {
    MUST(w->count < MAX_OPERANDS || TOO_LARGE(p, "an instruction has more than %d operands", MAX_OPERANDS));
    w->operands[w->count++] = operand;
    return true;
}

/* A GPU's driver reserves shared memory in which cooperative groups synchronize tiles of several warps. */
static bool push_scratch(struct parser *p, struct written *w) {
    struct ptx_module *module = p->module;
    if (p->scratch.kind != SHARED_VARIABLE) {
        MUST(GROW(p, module->shared, module->shared_count, p->shared_capacity));
        module->shared[module->shared_count] = (struct shared_variable){.size = 288, .alignment = 16};
        p->scratch = (struct operand){SHARED_VARIABLE, .space = SHARED, .slot = (uint32_t)module->shared_count++};
    }
    return add_reference(p, false, p->scratch.slot) && push(p, w, p->scratch);
}

static bool parse_special(struct parser *p, struct token name, struct written *w) {
    static const char unsupported[] =
        "%clusterid %nclusterid %cluster_ctaid %cluster_nctaid %cluster_ctarank %cluster_nctarank %is_explicit_cluster "
        "%current_graph_exec %aggr_smem_size %pm0 %pm1 %pm2 %pm3 %pm4 %pm5 %pm6 %pm7 %reserved_smem_offset_begin "
        "%reserved_smem_offset_end %reserved_smem_offset_cap %reserved_smem_offset_0";
    if (token_is(name, "%reserved_smem_offset_1"))
        return push_scratch(p, w);
    struct token part = p->token.kind == DIRECTIVE ? parser_take(p) : (struct token){""};
    char whole[256];
    snprintf(whole, sizeof whole, "%.*s%.*s", SHOWN(name), SHOWN(part));
    struct operand operand = {SPECIAL};
    if (!ptx_find_special(whole, &operand.slot)) {
        MUST(token_index(name, unsupported) >= 0 || MALFORMED_AT(p, name, "\"%s\" is not declared", whole));
        MUST(note_unsupported(p, "the register", name));
    }
    return push(p, w, operand);
}

/* A vector's name stands for all of its elements, unless one is chosen. */
static bool parse_register(struct parser *p, const struct symbol *symbol, uint32_t index, struct written *w) {
    struct operand operand = symbol->operand;
    uint32_t count = symbol->vector;
    operand.slot += index * count;
    if (p->token.kind == DIRECTIVE) {
        int element = token_index(p->token, "x y z w r g b a");
        struct token selector = parser_take(p);
        if (element < 0 && strchr("bh", selector.text[1])) { /* It picks bytes or halves for a video instruction. */
            MUST(note_unsupported(p, "the selector", selector));
            element = 0;
        }
        MUST((element >= 0 && (uint32_t)element % 4 < count) ||
             MALFORMED_AT(p, selector, "the register has no element \"%.*s\"", SHOWN(selector)));
        operand.slot += (uint32_t)element % 4;
        count = 1;
    }
    for (; count > 1; count--, operand.slot++)
        MUST(push(p, w, operand));
    return push(p, w, operand);
}

static bool parse_named(struct parser *p, struct written *w) {
    struct token name = parser_take(p);
    if (token_is(name, "_"))
        return push(p, w, (struct operand){REGISTER, .slot = SINK_SLOT});
    uint32_t index;
    const struct symbol *symbol = symbol_find(p, name, &index);
    if (!symbol)
        return parse_special(p, name, w);
    switch (symbol->kind) {
    case A_REGISTER:
        return parse_register(p, symbol, index, w);
    case A_VARIABLE:
        MUST(symbol->operand.kind != SHARED_VARIABLE || add_reference(p, false, symbol->operand.slot));
        return push(p, w, symbol->operand);
    case A_FUNCTION:
        return push(p, w, (struct operand){IMMEDIATE, .value = function_address(p, symbol)});
    case AN_UNSUPPORTED:
        return note_unsupported(p, "the external variable or texture", name) && push(p, w, (struct operand){IMMEDIATE});
    default:
        return MALFORMED_AT(p, name, "\"%.*s\" is a label, which has no value", SHOWN(name));
    }
}

static bool parse_value(struct parser *p, bool is_address, struct written *w) {
    bool is_negated = parser_accept(p, "!");
    struct operand constant;
    if (p->token.kind == WORD && !token_is(p->token, "WARP_SZ"))
        MUST(parse_named(p, w));
    else
        MUST(parse_constant(p, &constant) && push(p, w, constant));
    struct operand *operand = &w->operands[w->count - 1];
    if (is_negated && operand->kind == REGISTER)
        operand->kind = NEGATED;
    else if (is_negated)
        operand->value = !operand->value;
    if ((is_address || operand->space) && (token_is(p->token, "+") || token_is(p->token, "-"))) {
        MUST(parse_constant(p, &constant));
        operand->value += constant.value;
    }
    return true;
}

static bool parse_values(struct parser *p, const char *closing, struct written *w) {
    if (parser_accept(p, closing))
        return true;
    do
        MUST(parse_value(p, false, w));
    while (parser_accept(p, ","));
    return parser_expect(p, closing);
}

bool parse_operands(struct parser *p, bool takes_label, struct written *w) {
    w->count = w->group_count = 0;
    for (bool is_after_bar = false, more = !token_is(p->token, ";"); more;) {
        MUST(w->group_count < COUNT_OF(w->groups) || MALFORMED(p, "the instruction has too many operands"));
        struct group *group = &w->groups[w->group_count++];
        *group = (struct group){is_after_bar ? AFTER_BAR : PLAIN, w->count};
        if (takes_label && p->next[strspn(p->next, " \t\r\n")] != ',') { /* A label is the last operand. */
            group->shape = A_NAME;
            MUST(parser_word(p, &group->name) && push(p, w, (struct operand){IMMEDIATE}));
        } else if (parser_accept(p, "[")) {
            group->shape = IN_BRACKETS;
            MUST(parse_value(p, true, w) && parser_expect(p, "]"));
        } else {
            MUST(parser_accept(p, "{") ? parse_values(p, "}", w) : parse_value(p, false, w));
        }
        group->count = w->count - group->first;
        is_after_bar = parser_accept(p, "|");
        more = is_after_bar || parser_accept(p, ",");
    }
    return parser_expect(p, ";");
}

static bool parse_callee(struct parser *p, const struct function **callee, struct operand *out) {
    struct token name;
    uint32_t index;
    MUST(parser_word(p, &name));
    const struct symbol *symbol = symbol_find(p, name, &index);
    MUST((symbol && (symbol->kind == A_FUNCTION || symbol->kind == A_REGISTER)) ||
         MALFORMED_AT(p, name, "there is no function \"%.*s\"", SHOWN(name)));
    *out = symbol->operand;
    if (symbol->kind == A_REGISTER) {
        out->slot += index * symbol->vector;
        p->function->calls_indirectly = true;
        return true;
    }
    *callee = p->module->functions[out->slot];
    MUST(!(*callee)->is_kernel || MALFORMED_AT(p, name, "\"%.*s\" is a kernel, which cannot be called", SHOWN(name)));
    return add_reference(p, true, out->slot);
}

/* A call's operands are the function, then the results, then the arguments. */
bool parse_call(struct parser *p, struct instruction *in) {
    struct written w;
    const struct function *callee = NULL;
    w.count = 1;
    parser_accept(p, ".uni");
    if (parser_accept(p, "("))
        MUST(parse_values(p, ")", &w) && parser_expect(p, ","));
    in->vector = (uint8_t)(w.count - 1);
    MUST(parse_callee(p, &callee, &w.operands[0]));
    bool more = parser_accept(p, ",");
    if (more && parser_accept(p, "(")) {
        MUST(parse_values(p, ")", &w));
        more = parser_accept(p, ",");
    }
    MUST(!more || parser_word(p, &(struct token){0})); /* The prototype is not needed, as each call is checked. */
    for (unsigned i = 1; i < w.count; i++) {
        enum operand_kind kind = w.operands[i].kind;
        MUST(kind == REGISTER || kind == IN_FRAME || (kind == IMMEDIATE && i > in->vector) ||
             MALFORMED(p, "a call's arguments and results must be parameters or registers"));
        MUST(kind != IN_FRAME || fits(w.operands[i].value, w.operands[i].slot, p->function->frame_size) ||
             MALFORMED(p, "a call's argument lies outside the function's memory"));
    }
    if (callee && (callee->result_count != in->vector || callee->formal_count != w.count - 1))
        return MALFORMED(p, "\"%.100s\" has %u parameters and %u results, which this call does not match", callee->name,
                         callee->formal_count - callee->result_count, callee->result_count);
    MUST(in->operands = parser_allocate(p, w.count * sizeof *in->operands));
    memcpy(in->operands, w.operands, w.count * sizeof *in->operands);
    in->count = (uint16_t)w.count;
    in->run = ptx_call;
    return parser_expect(p, ";");
}

bool parse_guard(struct parser *p, struct instruction *in) {
    struct token name;
    uint32_t index;
    in->guard_is_negated = parser_accept(p, "!");
    MUST(parser_word(p, &name));
    const struct symbol *symbol = symbol_find(p, name, &index);
    MUST((symbol && symbol->kind == A_REGISTER && symbol->operand.type == PRED) ||
         MALFORMED_AT(p, name, "\"%.*s\" is not a predicate", SHOWN(name)));
    in->guard = symbol->operand.slot + index * symbol->vector;
    return true;
}

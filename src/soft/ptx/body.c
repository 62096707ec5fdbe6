/* The statements of a function. */
#include "soft/ptx/parser.h"

static bool parse_position(struct parser *p, struct inlining *out) {
    uint64_t numbers[3];
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        MUST(parse_count(p, UINT32_MAX, "a file, line or column", &numbers[i]));
    *out = (struct inlining){{(uint32_t)numbers[0], (uint32_t)numbers[1]}, .column = (uint32_t)numbers[2]};
    return true;
}

/* The place where code was inlined may itself be inlined code. If so, a recent .loc has said where. */
static struct position outermost_of(const struct parser *p, struct inlining site) {
    for (size_t age = 1; age <= smaller(p->inlining_count, INLININGS); age++) {
        const struct inlining *known = &p->inlinings[(p->inlining_count - age) % INLININGS];
        if (known->position.file == site.position.file && known->position.line == site.position.line &&
            known->column == site.column)
            return known->outermost;
    }
    return site.position;
}

static bool parse_location(struct parser *p) {
    struct inlining here, site;
    MUST(parse_position(p, &here));
    if (parser_accept(p, ",")) {
        MUST(parser_expect(p, "function_name") && parser_skip_past(p, ",") && parser_expect(p, "inlined_at"));
        MUST(parse_position(p, &site));
        here.outermost = outermost_of(p, site);
        p->inlinings[p->inlining_count++ % INLININGS] = here;
    }
    if (here.position.line > 0) { /* Line 0 is code that the compiler made up, which belongs with what came before. */
        p->source = here.position;
        p->inlined_at = here.outermost;
    }
    return true;
}

static bool parse_table(struct parser *p, struct token name) {
    size_t first = p->jump_count;
    struct operand unplaced;
    do {
        struct token label;
        MUST(parser_word(p, &label) && jump_add(p, label, &unplaced));
    } while (parser_accept(p, ","));
    size_t count = p->jump_count - first;
    struct operand *table = parser_allocate(p, count * sizeof *table);
    struct symbol *symbol = symbol_add(p, name, A_TABLE, 0);
    MUST(table && symbol);
    for (size_t i = 0; i < count; i++) {
        table[i] = (struct operand){LABEL, .slot = (uint32_t)count};
        p->jumps[first + i].operand = &table[i];
    }
    symbol->table = table;
    return parser_expect(p, ";");
}

static bool parse_labelled(struct parser *p, struct token name) {
    if (parser_accept(p, ".branchtargets"))
        return parse_table(p, name);
    if (parser_accept(p, ".callprototype") || parser_accept(p, ".calltargets"))
        return parser_skip_past(p, ";");
    struct symbol *label = symbol_add(p, name, A_LABEL, 0);
    MUST(label);
    label->operand.value = p->length;
    return true;
}

static struct instruction next_instruction(const struct parser *p) {
    return (struct instruction){
        .line = p->token.line, .source = p->source, .inlined_at = p->inlined_at, .function = p->function};
}

static bool append(struct parser *p, struct instruction in) {
    MUST(GROW(p, p->code, p->length, p->code_capacity));
    p->code[p->length++] = in;
    return true;
}

static bool parse_braces(struct parser *p);

static bool parse_statement(struct parser *p) {
    if (token_is(p->token, "{"))
        return parse_braces(p);
    if (parser_accept(p, ";"))
        return true;
    if (parser_accept(p, ".loc"))
        return parse_location(p);
    if (parser_accept(p, ".pragma"))
        return parser_skip_past(p, ";");
    bool is_extern = parser_accept(p, ".extern");
    if (is_extern || starts_variables(p->token))
        return parse_variables(p, is_extern);
    struct instruction in = next_instruction(p);
    MUST(!parser_accept(p, "@") || parse_guard(p, &in));
    MUST(p->token.kind == WORD || UNEXPECTED(p, in.guard ? "an instruction" : "an instruction or \"}\""));
    struct token word = parser_take(p);
    if (!in.guard && parser_accept(p, ":"))
        return parse_labelled(p, word);
    return parse_instruction(p, word, &in) && append(p, in);
}

static bool parse_braces(struct parser *p) {
    struct scope scope;
    MUST(scope_open(p, &scope) && parser_expect(p, "{"));
    while (!parser_accept(p, "}"))
        MUST(parse_statement(p));
    return scope_close(p, scope);
}

bool parse_body(struct parser *p) {
    struct function *function = p->function;
    p->length = p->inlining_count = 0;
    p->source = p->inlined_at = (struct position){0};
    MUST(parse_braces(p));
    struct instruction last = next_instruction(p);
    last.run = ptx_return;
    last.flags = JUMPS;
    MUST(append(p, last) && (function->code = parser_allocate(p, p->length * sizeof *p->code)));
    memcpy(function->code, p->code, p->length * sizeof *p->code);
    function->length = p->length;
    function->is_defined = true;
    return true;
}

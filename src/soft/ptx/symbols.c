/* Names and their scopes. The symbols are a stack, through which each bucket of a hash table has a chain. */
#include "soft/ptx/parser.h"

static uint32_t *bucket_of(struct parser *p, struct token name) {
    uint32_t hash = 2166136261;
    for (uint32_t i = 0; i < name.length; i++)
        hash = (hash ^ (unsigned char)name.text[i]) * 16777619;
    return &p->buckets[hash % BUCKETS];
}

/* Finds the innermost symbol of this name that is no range or, if `least_range` is not 0, is a range that long. */
static struct symbol *find(struct parser *p, struct token name, uint32_t least_range) {
    for (uint32_t at = *bucket_of(p, name); at; at = p->symbols[at - 1].next) {
        struct symbol *symbol = &p->symbols[at - 1];
        if (symbol->name.length == name.length && memcmp(symbol->name.text, name.text, name.length) == 0 &&
            (least_range ? symbol->range >= least_range : symbol->range == 0))
            return symbol;
    }
    return NULL;
}

static bool is_in_this_scope(const struct parser *p, const struct symbol *symbol) {
    return symbol && (size_t)(symbol - p->symbols) >= p->scope_start;
}

struct symbol *symbol_add(struct parser *p, struct token name, enum symbol_kind kind, uint32_t range) {
    const struct symbol *known = find(p, name, range > 0);
    if (is_in_this_scope(p, known) && known->kind != AN_UNSUPPORTED && !token_is(name, "_"))
        MUST(MALFORMED_AT(p, name, "\"%.*s\" was already declared, on line %u", SHOWN(name), known->name.line));
    MUST(p->symbol_count < PTX_MAX_NAMES || TOO_LARGE(p, "more than %d names are in scope", PTX_MAX_NAMES));
    MUST(GROW(p, p->symbols, p->symbol_count, p->symbol_capacity));
    uint32_t *bucket = bucket_of(p, name);
    p->symbols[p->symbol_count++] = (struct symbol){name, kind, .range = range, .vector = 1, .next = *bucket};
    *bucket = (uint32_t)p->symbol_count;
    return &p->symbols[p->symbol_count - 1];
}

struct symbol *symbol_find(struct parser *p, struct token name, uint32_t *index) {
    struct symbol *best = find(p, name, 0);
    *index = 0;
    /* The name of a range may itself end with digits, so each way to split the name is tried. */
    for (uint32_t number = 0, scale = 1; name.length > 1 && scale <= PTX_MAX_REGISTERS; scale *= 10) {
        uint32_t digit = (uint32_t)(name.text[--name.length] - '0');
        if (digit > 9)
            break;
        number += digit * scale;
        struct symbol *range = digit > 0 || scale == 1 ? find(p, name, number + 1) : NULL;
        if (range && (!best || range > best)) {
            best = range;
            *index = number;
        }
    }
    return best;
}

bool scope_open(struct parser *p, struct scope *out) {
    /* A function's parameters have a scope of their own, outside its braces. */
    MUST(p->depth++ <= PTX_MAX_NESTING || TOO_LARGE(p, "braces nest more than %d deep", PTX_MAX_NESTING));
    *out = (struct scope){p->scope_start, p->jump_count, p->frame_used};
    p->scope_start = p->symbol_count;
    return true;
}

bool scope_close(struct parser *p, struct scope scope) {
    size_t left = scope.first_jump;
    for (size_t i = scope.first_jump; i < p->jump_count; i++) {
        const struct symbol *label = find(p, p->jumps[i].name, 0);
        if (is_in_this_scope(p, label) && label->kind == A_LABEL)
            p->jumps[i].operand->value = label->operand.value;
        else
            p->jumps[left++] = p->jumps[i];
    }
    p->jump_count = left;
    while (p->symbol_count > p->scope_start) {
        const struct symbol *symbol = &p->symbols[--p->symbol_count];
        *bucket_of(p, symbol->name) = symbol->next;
    }
    p->scope_start = scope.outer_start;
    p->frame_used = scope.frame_used;
    return --p->depth > 0 || left == 0 ||
           MALFORMED_AT(p, p->jumps[0].name, "there is no label \"%.*s\"", SHOWN(p->jumps[0].name));
}

bool jump_add(struct parser *p, struct token name, struct operand *operand) {
    MUST(GROW(p, p->jumps, p->jump_count, p->jump_capacity));
    *operand = (struct operand){LABEL};
    p->jumps[p->jump_count++] = (struct jump){name, operand};
    return true;
}

/* Decodes an instruction, by finding the form that its opcode, modifiers and operands fit. */
#include <stdio.h>

#include "soft/ptx/parser.h"

/* PTX has these, so they are not mistakes, but no form here does. */
static const char other_opcodes[] =
    "clusterlaunchcontrol getctarank istypep ldmatrix mapa mma movmatrix multimem setmaxnreg stmatrix suld suq sured "
    "sust tcgen05 tensormap tex tld4 txq vabsdiff vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 "
    "vmax4 vmin vmin2 vmin4 vset vset2 vset4 vshl vshr vsub vsub2 vsub4 wgmma wmma";

struct mnemonic {
    struct token opcode, whole, modifiers[24];
    enum type types[8];
    unsigned modifier_count, type_count;
};

bool note_unsupported(struct parser *p, const char *kind, struct token what) {
    enum { SIZE = 200 };
    if (p->function->unsupported)
        return true;
    char *text = parser_allocate(p, SIZE);
    MUST(text);
    snprintf(text, SIZE, "%s %.*s, on line %u of the PTX", kind, SHOWN(what), what.line);
    p->function->unsupported = text;
    return true;
}

/* Any other modifier that a form allows is a hint, or promises less than the interpreter gives anyway. */
static void apply_option(struct token word, struct instruction *in) {
    int index;
    if ((index = token_index(word, "global const shared local param")) >= 0) {
        in->space = (uint8_t)(GLOBAL + index);
    } else if ((index = token_index(word, "shared::cta shared::cluster param::entry param::func")) >= 0) {
        in->space = index < 2 ? SHARED : PARAMETER;
    } else if ((index = token_index(word, ROUNDINGS "rna rni rzi rmi rpi")) >= 0) {
        in->rounding = (uint8_t)(index % 5);
        in->flags |= index >= 5 ? INTEGRAL : 0;
    } else if ((index = token_index(word, "ftz sat relu satfinite NaN xorsign abs")) >= 0) {
        in->flags |= (uint16_t)(FTZ << index);
    } else if ((index = token_index(word, "v2 v4 v8")) >= 0) {
        in->vector = (uint8_t)(2 << index);
    } else if ((index = token_index(word, "and or xor")) >= 0) {
        in->combination = (uint8_t)(WITH_AND + index);
    } else if (token_is(word, ".cc")) {
        in->flags |= SETS_CARRY;
    } else if (token_index(word, "volatile relaxed acquire release mmio cv cg") >= 0) {
        in->flags |= ORDERED;
    } else if (token_index(word, "shiftamt clamp parity noinc") >= 0) {
        in->flags |= VARIANT;
    }
}

static bool is_in_name(const char *name, struct token word) {
    for (const char *at = name; (at = strchr(at, '.')); at++)
        if (strncmp(at, word.text, word.length) == 0 && (at[word.length] == '.' || !at[word.length]))
            return true;
    return false;
}

static bool has_opcode(const struct form *form, struct token opcode) {
    return form->name[0] == opcode.text[0] && strncmp(form->name, opcode.text, opcode.length) == 0 &&
           (form->name[opcode.length] == '.' || !form->name[opcode.length]);
}

static bool match_mnemonic(const struct form *form, const struct mnemonic *m, struct instruction *in) {
    MUST(m->type_count == (unsigned)(form->types != 0) + (form->second_types != 0));
    MUST(!form->types || form->types & T(m->types[0]));
    MUST(!form->second_types || form->second_types & T(m->types[1]));
    in->run = form->run;
    in->flags = form->flags;
    in->type = (uint8_t)m->types[0];
    in->second_type = (uint8_t)m->types[1];
    in->vector = 1;
    int missing = 0, choice = -1;
    for (const char *at = form->name; *at; at++)
        missing += *at == '.';
    for (unsigned i = 0; i < m->modifier_count; i++) {
        struct token word = m->modifiers[i];
        if (is_in_name(form->name, word))
            missing--;
        else if (choice >= 0 || (choice = token_index(word, form->choices)) < 0)
            MUST(token_index(word, form->options) >= 0);
        apply_option(word, in);
    }
    in->mode = (uint8_t)(choice < 0 ? 0 : choice);
    return missing == 0 && (!form->choices || choice >= 0);
}

static bool group_fits(char letter, const struct group *group, const struct operand *operands,
                       const struct instruction *in) {
    unsigned wanted = strchr("DA", letter) ? in->vector * (in->type == B128 ? 2u : 1u) : 1;
    MUST(strchr("VW", letter) ? group->count == 2 || group->count == 4 : group->count == wanted);
    MUST(group->shape == (letter == 'm'          ? IN_BRACKETS
                          : letter == 'e'        ? AFTER_BAR
                          : strchr("lt", letter) ? A_NAME
                                                 : PLAIN));
    for (unsigned i = 0; strchr("deDV", letter) && i < group->count; i++)
        MUST(operands[i].kind == REGISTER);
    return true;
}

static bool operands_fit(const struct form *form, const struct written *w, const struct instruction *in) {
    const struct group *group = w->groups, *end = group + w->group_count;
    bool is_optional = false;
    for (const char *letter = form->operands; *letter; letter++)
        if (*letter == '?')
            is_optional = true;
        else if (group < end && group_fits(*letter, group, &w->operands[group->first], in))
            group++;
        else
            MUST(*letter == 'e' || (is_optional && group == end));
    return group == end;
}

/* A variable's name gives its address in its own space, which an instruction may not be using. */
static void adapt_address(struct operand *address, struct instruction *in) {
    if (in->space == GENERIC)
        address->value += window_of(address->space);
    else if (in->space == PARAMETER && address->kind == IN_FRAME)
        in->space = LOCAL;
}

static bool find_table(struct parser *p, struct token name, struct instruction *in) {
    const struct symbol *symbol = symbol_find(p, name, &(uint32_t){0});
    MUST((symbol && symbol->kind == A_TABLE) ||
         MALFORMED_AT(p, name, "\"%.*s\" is not a list of branch targets", SHOWN(name)));
    in->table = symbol->table;
    p->target_count += in->table->slot;
    if (p->target_count > PTX_MAX_TARGETS)
        parser_fail(p, PTX_TOO_LARGE, name.line, "indexed branches have more than %d targets", PTX_MAX_TARGETS);
    return p->result == PTX_OK;
}

static bool store_operands(struct parser *p, const struct form *form, const struct written *w, struct instruction *in) {
    MUST(in->operands = parser_allocate(p, (w->count + 1) * sizeof *in->operands));
    const struct group *group = w->groups, *end = group + w->group_count;
    for (const char *letter = form->operands; *letter; letter++) {
        if (*letter == 'e' && (group == end || group->shape != AFTER_BAR)) {
            in->operands[in->count++] = (struct operand){REGISTER, .slot = SINK_SLOT};
            continue;
        }
        if (*letter == '?' || group == end)
            continue;
        for (unsigned i = 0; i < group->count; i++) {
            struct operand *operand = &in->operands[in->count++];
            *operand = w->operands[group->first + i];
            if (*letter == 'm')
                adapt_address(operand, in);
            else if (*letter == 'l' || *letter == 't')
                MUST(*letter == 'l' ? jump_add(p, group->name, operand) : find_table(p, group->name, in));
            else if (operand->kind == IMMEDIATE && strchr("aAb", *letter))
                operand->value = constant_as(*letter == 'b' ? in->second_type : in->type, *operand);
        }
        group++;
    }
    return true;
}

static bool parse_mnemonic(struct parser *p, struct mnemonic *m) {
    while (p->token.kind == DIRECTIVE) {
        MUST((m->modifier_count < COUNT_OF(m->modifiers) && m->type_count < COUNT_OF(m->types)) ||
             MALFORMED(p, "the instruction has too many modifiers"));
        struct token word = parser_take(p);
        enum type type = token_type(word);
        if (type)
            m->types[m->type_count++] = type;
        else
            m->modifiers[m->modifier_count++] = word;
        m->whole.length = (uint32_t)(word.text + word.length - m->whole.text);
    }
    if (m->type_count == 3 && m->types[1] == m->types[2]) /* A video instruction has a type for each source. */
        m->type_count--;
    return true;
}

bool parse_instruction(struct parser *p, struct token opcode, struct instruction *in) {
    static const struct form *const lists[] = {ptx_memory_forms,     ptx_integer_forms,    ptx_bit_forms,
                                               ptx_float_forms,      ptx_comparison_forms, ptx_control_forms,
                                               ptx_conversion_forms, ptx_atomic_forms,     ptx_collective_forms,
                                               ptx_async_forms,      ptx_stack_forms};
    if (token_is(opcode, "call"))
        return parse_call(p, in);
    struct mnemonic m = {opcode, opcode};
    MUST(parse_mnemonic(p, &m));
    struct written written;
    bool is_known = false, has_operands = false;
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const struct form *form = lists[i]; form->name; form++) {
            if (!has_opcode(form, opcode))
                continue;
            is_known = true;
            struct instruction decoded = *in;
            if (!match_mnemonic(form, &m, &decoded))
                continue;
            MUST(has_operands || parse_operands(p, strpbrk(form->operands, "lt"), &written));
            has_operands = true;
            if (operands_fit(form, &written, &decoded)) {
                *in = decoded;
                return store_operands(p, form, &written, in);
            }
        }
    MUST(!has_operands || MALFORMED_AT(p, opcode, "%.*s does not take these operands", SHOWN(m.whole)));
    MUST(is_known || p->is_newer || token_index(opcode, other_opcodes) >= 0 ||
         MALFORMED_AT(p, opcode, "\"%.*s\" is not an instruction", SHOWN(opcode)));
    return note_unsupported(p, "the instruction", m.whole) && parser_skip_past(p, ";");
}

/* What the parts of the parser share. A function that returns false or null has stored the reason in the parser. */
#pragma once

#include "base/status.h"
#include "soft/ptx/program.h"

enum token_kind { END, WORD, DIRECTIVE, NUMBER, STRING, PUNCTUATION };

/* A DIRECTIVE is any word after a dot, and its text includes the dot. */
struct token {
    const char *text;
    uint32_t length, line;
    enum token_kind kind;
};
/* The arguments of "%.*s" for a token. */
#define SHOWN(token) (int)smaller((token).length, 100), (token).text

enum symbol_kind { A_REGISTER, A_VARIABLE, A_FUNCTION, A_LABEL, A_TABLE, AN_UNSUPPORTED };

struct symbol {
    struct token name;
    enum symbol_kind kind;
    struct operand operand; /* what the name stands for. A function has its index in `slot`. */
    uint32_t range;         /* N for the registers name<N>, and otherwise 0 */
    uint32_t vector;        /* how many slots a register takes */
    uint32_t next;          /* the symbol that its bucket had before, counted from 1 */
    const struct operand *table;
};

/* A use of a label, which may come before the label does. */
struct jump {
    struct token name;
    struct operand *operand;
};

/* A `.loc` of inlined code, and the line of the function itself that it was inlined at. */
struct inlining {
    struct position position, outermost;
    uint32_t column;
};

enum { BUCKETS = 1 << 14, MAX_OPERANDS = 256, INLININGS = 256 };

struct parser {
    const char *next;
    uint32_t line;
    struct token token; /* the first that has not been taken */
    enum ptx_result result;
    char *message;

    struct ptx_module *module;
    size_t memory; /* that is left for variables */
    size_t target_count, kernel_capacity, variable_capacity, function_capacity, shared_capacity, file_capacity;
    bool is_newer; /* The PTX's version is newer than this parser, so it may have instructions that are not known. */

    struct operand scratch; /* the shared memory that is reserved for cooperative groups, once they use it */

    struct symbol *symbols;
    size_t symbol_count, symbol_capacity, scope_start;
    uint32_t buckets[BUCKETS];
    unsigned depth;

    /* The function that is being read: */
    struct function *function;
    struct instruction *code;
    struct jump *jumps;
    size_t length, code_capacity, jump_count, jump_capacity, inlining_count;
    uint32_t frame_used;
    struct position source, inlined_at;
    struct inlining inlinings[INLININGS];
};

#define MUST(condition)   \
    do {                  \
        if (!(condition)) \
            return 0;     \
    } while (0)

/* lexer.c */
/* Keeps the first failure, and ends the text. */
RARE PRINTF(4) void parser_fail(struct parser *p, enum ptx_result result, uint32_t line, const char *format, ...);
#define MALFORMED(p, ...) (parser_fail(p, PTX_MALFORMED, (p)->token.line, __VA_ARGS__), false)
#define MALFORMED_AT(p, token, ...) (parser_fail(p, PTX_MALFORMED, (token).line, __VA_ARGS__), false)
#define TOO_LARGE(p, ...) (parser_fail(p, PTX_TOO_LARGE, (p)->token.line, __VA_ARGS__), false)
#define NO_MEMORY(p) (parser_fail(p, PTX_NO_MEMORY, (p)->token.line, "the host is out of memory"), false)
#define UNEXPECTED(p, wanted) (parser_unexpected(p, wanted), false)
/* Makes room for one more item. */
#define GROW(p, array, count, capacity) (MAKE_ROOM(array, count, capacity) == SN_OK || NO_MEMORY(p))

RARE void parser_unexpected(struct parser *p, const char *wanted);
struct token parser_take(struct parser *p);
static inline bool token_is(struct token token, const char *text) {
    return token.text[0] == text[0] && strncmp(token.text, text, token.length) == 0 && !text[token.length];
}
/* Returns the word's place in a list that has spaces between its words, or -1. A directive's dot is ignored. */
int token_index(struct token token, const char *list);
enum type token_type(struct token token);
/* These take the next token if it is the one given. If it is not, parser_expect fails. */
bool parser_accept(struct parser *p, const char *text);
bool parser_expect(struct parser *p, const char *text);
bool parser_word(struct parser *p, struct token *out);
/* Takes every token up to the one given, and that one too. */
bool parser_skip_past(struct parser *p, const char *text);
/* Goes back to an earlier token, unless the parser has failed since. */
bool parser_rewind(struct parser *p, struct token token);
void *parser_allocate(struct parser *p, size_t size);
char *parser_copy(struct parser *p, struct token token);

/* constants.c */
/* Reads a constant expression. The operand's type is F32 or F64 if the value is such a number's bits. */
bool parse_constant(struct parser *p, struct operand *out);
bool parse_count(struct parser *p, uint64_t limit, const char *what, uint64_t *out);
/* Gives the bits that a constant has as a value of the type. */
uint64_t constant_as(enum type type, struct operand constant);

/* symbols.c */
/* The symbol is valid until the next one is added. */
struct symbol *symbol_add(struct parser *p, struct token name, enum symbol_kind kind, uint32_t range);
/* For one of a range of registers, `*index` says which. A name that is not found is no failure. */
struct symbol *symbol_find(struct parser *p, struct token name, uint32_t *index);
struct scope {
    size_t outer_start, first_jump;
    uint32_t frame_used;
};
bool scope_open(struct parser *p, struct scope *out);
bool scope_close(struct parser *p, struct scope scope);
/* Makes the operand a label's instruction, once the label has been seen. */
bool jump_add(struct parser *p, struct token name, struct operand *operand);

/* variables.c */
static inline bool starts_variables(struct token token) {
    return token.kind == DIRECTIVE && token_index(token, "reg global const shared local param") >= 0;
}
bool parse_variables(struct parser *p, bool is_extern);
/* These read one parameter of a function, and of a kernel. */
bool parse_formal(struct parser *p, struct operand *out);
bool parse_kernel_parameter(struct parser *p, struct ptx_kernel *kernel, struct ptx_parameter *out);

/* operands.c */
/* The operands of an instruction as they are written. A group is what lies between two commas. */
struct written {
    struct operand operands[MAX_OPERANDS];
    struct group {
        enum { PLAIN, AFTER_BAR, IN_BRACKETS, A_NAME } shape; /* A_NAME is a label or a table of them. */
        unsigned first, count;
        struct token name;
    } groups[16];
    unsigned count, group_count;
};
bool parse_operands(struct parser *p, bool takes_label, struct written *out);
bool parse_call(struct parser *p, struct instruction *in);
bool parse_guard(struct parser *p, struct instruction *in);
uint64_t function_address(struct parser *p, const struct symbol *symbol);
bool add_reference(struct parser *p, bool is_call, uint32_t index);

/* instructions.c */
bool parse_instruction(struct parser *p, struct token opcode, struct instruction *in);
/* Notes that the current function cannot run. */
bool note_unsupported(struct parser *p, const char *kind, struct token what);

/* body.c: reads a function's statements, from its opening brace. */
bool parse_body(struct parser *p);

/* Cuts PTX into tokens, and reports what the parser did not expect. */
#include <stdarg.h>
#include <stdio.h>

#include "soft/ptx/parser.h"

void parser_fail(struct parser *p, enum ptx_result result, uint32_t line, const char *format, ...) {
    if (p->result == PTX_OK) {
        int used = snprintf(p->message, PTX_MESSAGE_SIZE, "line %u of the PTX: ", line);
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(p->message + used, PTX_MESSAGE_SIZE - (size_t)used, format, arguments);
        va_end(arguments);
        p->result = result;
    }
    p->next = "";
    p->token = (struct token){p->next, 0, line, END};
}

void parser_unexpected(struct parser *p, const char *wanted) {
    if (p->token.kind == END)
        parser_fail(p, PTX_MALFORMED, p->token.line, "expected %s, but the text ends", wanted);
    else
        parser_fail(p, PTX_MALFORMED, p->token.line, "expected %s, but found \"%.*s\"", wanted, SHOWN(p->token));
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_in_word(char c) {
    return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || c == '$';
}

static void skip_space(struct parser *p) {
    for (;;) {
        const char *at = p->next, *end = at + 1;
        if (*at == '#' || (at[0] == '/' && at[1] == '/')) { /* The preprocessor leaves lines that begin with #. */
            end = at + strcspn(at, "\n");
        } else if (at[0] == '/' && at[1] == '*') {
            for (end = at + 2; *end && (end[0] != '*' || end[1] != '/');)
                end++;
            if (!*end) {
                parser_fail(p, PTX_MALFORMED, p->line, "a comment begins here and never ends");
                return;
            }
            end += 2;
        } else if (*at != ' ' && (*at < '\t' || *at > '\r')) {
            return;
        }
        for (; p->next < end; p->next++)
            p->line += *p->next == '\n';
    }
}

static const char *end_of_number(const char *start) {
    bool is_decimal = start[0] != '0' || is_digit(start[1]) || start[1] == '.' || (start[1] | 0x20) == 'e';
    const char *at = start + 1;
    while (is_in_word(*at) || *at == '.' || (is_decimal && (*at == '+' || *at == '-') && (at[-1] | 0x20) == 'e'))
        at++;
    return at;
}

struct token parser_take(struct parser *p) {
    struct token taken = p->token;
    skip_space(p);
    const char *start = p->next, *at = start + 1;
    enum token_kind kind = PUNCTUATION;
    if (!*start) {
        kind = END;
        at = start;
    } else if (is_digit(*start)) {
        kind = NUMBER;
        at = end_of_number(start);
    } else if (is_in_word(*start) || ((*start == '%' || *start == '.') && is_in_word(*at))) {
        kind = *start == '.' ? DIRECTIVE : WORD;
        while (is_in_word(*at) || (kind == DIRECTIVE && at[0] == ':' && at[1] == ':'))
            at += *at == ':' ? 2 : 1;
    } else if (*start == '"') {
        kind = STRING;
        while (*at && *at != '"' && *at != '\n')
            at += at[0] == '\\' && at[1] == '"' ? 2 : 1 + (at[0] == '\\' && at[1] == '\\');
        if (*at++ != '"')
            parser_fail(p, PTX_MALFORMED, p->line, "a string begins here and never ends");
    } else if ((*start == '<' || *start == '>') && *at == *start) {
        at++;
    } else if (*start < ' ' || *start > '~') {
        parser_fail(p, PTX_MALFORMED, p->line, "the byte 0x%02x is not allowed here", (unsigned char)*start);
    }
    if (p->result == PTX_OK) {
        p->token = (struct token){start, (uint32_t)(at - start), p->line, kind};
        p->next = at;
    }
    return taken;
}

int token_index(struct token token, const char *list) {
    const char *word = token.text + (token.kind == DIRECTIVE);
    size_t length = token.length - (token.kind == DIRECTIVE);
    for (int index = 0; list && *list; index++) {
        size_t size = 0;
        while (list[size] > ' ')
            size++;
        if (size == length && *list == *word && memcmp(list, word, size) == 0)
            return index;
        list += size + (list[size] == ' ');
    }
    return -1;
}

enum type token_type(struct token token) {
#define TYPE_NAME(constant, name, bits) name " "
    return token.kind == DIRECTIVE ? (enum type)(token_index(token, PTX_TYPES(TYPE_NAME)) + 1) : NO_TYPE;
}

bool parser_accept(struct parser *p, const char *text) {
    MUST(token_is(p->token, text));
    parser_take(p);
    return true;
}

bool parser_expect(struct parser *p, const char *text) {
    if (parser_accept(p, text))
        return true;
    char quoted[32];
    snprintf(quoted, sizeof quoted, "\"%s\"", text);
    return UNEXPECTED(p, quoted);
}

bool parser_word(struct parser *p, struct token *out) {
    MUST(p->token.kind == WORD || UNEXPECTED(p, "a name"));
    *out = parser_take(p);
    return true;
}

bool parser_skip_past(struct parser *p, const char *text) {
    while (p->token.kind != END && !token_is(p->token, text))
        parser_take(p);
    return parser_expect(p, text);
}

bool parser_rewind(struct parser *p, struct token token) {
    MUST(p->result == PTX_OK);
    p->token = token;
    p->next = token.text + token.length;
    p->line = token.line;
    return true;
}

void *parser_allocate(struct parser *p, size_t size) {
    void *memory = ptx_allocate(p->module, size);
    MUST(memory || NO_MEMORY(p));
    return memory;
}

char *parser_copy(struct parser *p, struct token token) {
    char *copy = parser_allocate(p, (size_t)token.length + 1);
    return copy ? memcpy(copy, token.text, token.length) : NULL;
}

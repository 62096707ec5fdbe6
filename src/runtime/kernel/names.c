#include "runtime/kernel/names.h"

#include <stdio.h>

#include "base/demangle.h"

enum { MAX_LISTED = 6, LISTED_LENGTH = 400, MAX_IDENTIFIER = 128 };

/* Room to demangle one symbol, and to normalize the three parts of its name. */
struct workspace {
    char room[DEMANGLING_ROOM], normal[3][2 * DEMANGLING_ROOM];
};

#define SPACES " \t\r\n"
#define DIGITS "0123456789"
#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_$" DIGITS

/* Gives the text after `tokens` if it begins with them, however it is spaced, and otherwise null. */
static const char *after_tokens(const char *text, const char *tokens) {
    for (; *tokens; tokens += *tokens == ' ') {
        text += strspn(text, SPACES);
        size_t length = strcspn(tokens, " ");
        if (strncmp(text, tokens, length) != 0 || (strchr(LETTERS, *tokens) && strspn(text, LETTERS) != length))
            return NULL;
        text += length;
        tokens += length;
    }
    return text;
}

/* Gives the text after a directive that declares a symbol of this kind, if `dot` begins one, and otherwise null. */
static const char *after_directive(const char *ptx, const char *dot, enum symbol_kind kind) {
    if (kind == SYMBOL_KERNEL)
        return after_tokens(dot + 1, "entry");
    if (dot > ptx && strchr(LETTERS, dot[-1])) /* It is part of an instruction, such as ld.global. */
        return NULL;
    const char *rest = after_tokens(dot + 1, "global");
    return rest ? rest : after_tokens(dot + 1, "const");
}

/* Gives the next symbol that is declared outside a comment or a string, or null. */
static const char *next_symbol(const char *ptx, const char *at, enum symbol_kind kind, size_t *length) {
    while (at && *(at += strcspn(at, "./\""))) {
        const char *start = at++, *rest;
        if (strncmp(start, "//", 2) == 0)
            at = strchr(at, '\n');
        else if (strncmp(start, "/*", 2) == 0)
            at = (at = strstr(at + 1, "*/")) ? at + 2 : NULL;
        else if (*start == '"')
            at = (at = strchr(at, '"')) ? at + 1 : NULL;
        else if ((rest = after_tokens(start, ". ptr ."))) /* The space that follows is a parameter's. */
            at = rest;
        else if (*start == '.' && (rest = after_directive(ptx, start, kind))) {
            at = rest + strspn(rest, SPACES);
            while (*at && strchr("." DIGITS, *at)) { /* the alignment and the type */
                at += strcspn(at, SPACES);
                at += strspn(at, SPACES);
            }
            if ((*length = strspn(at, LETTERS "%")) > 0)
                return at;
        }
    }
    return NULL;
}

sn_status ptx_symbols(const char *ptx, enum symbol_kind kind, const char ***out, size_t *count) {
    size_t most = 0, bytes = 0, length;
    for (const char *at = ptx; (at = next_symbol(ptx, at, kind, &length)); most++)
        bytes += length + 1;
    const char **symbols = *out = calloc((most + 1) * sizeof *symbols + bytes, 1);
    if (!symbols)
        return fail_no_memory();
    char *next = (char *)(symbols + most + 1);
    *count = 0;
    for (const char *at = ptx; (at = next_symbol(ptx, at, kind, &length)); next += length + 1)
        symbols[(*count)++] = memcpy(next, at, length);
    return SN_OK;
}

/* Gives the usual spellings of one name the same text, which is at most twice as long. That text has no spaces and no
 * suffixes on numbers, and each `const` follows its type. */
static const char *normalize(const char *text, char *out) {
    static const char *const synonyms[][2] = {{"( anonymous namespace ) ::", ""},
                                              {"( void )", "()"},
                                              {"__restrict__", ""},
                                              {"unsigned int", "unsigned"},
                                              {"size_t", "unsignedlong"},
                                              {"int8_t", "signedchar"},
                                              {"uint8_t", "unsignedchar"},
                                              {"int16_t", "short"},
                                              {"uint16_t", "unsignedshort"},
                                              {"int32_t", "int"},
                                              {"uint32_t", "unsigned"},
                                              {"int64_t", "long"},
                                              {"uint64_t", "unsignedlong"}};
    char *end = out;
    uint64_t consts = 0; /* a bit for each open bracket, set while a `const` waits for the end of its type */
    while (*(text += strspn(text, SPACES))) {
        const char *rest = NULL, *in_std = after_tokens(text, "std ::");
        for (size_t i = 0; i < COUNT_OF(synonyms) && !rest; i++)
            if ((rest = after_tokens(in_std ? in_std : text, synonyms[i][0])))
                end = stpcpy(end, synonyms[i][1]);
        if (!rest && end > out && strchr("<(,", end[-1]) && (rest = after_tokens(text, "const")))
            consts |= 1;
        if (rest) {
            text = rest;
            continue;
        }
        if (consts & 1 && strchr("*&,>)", *text)) {
            end = stpcpy(end, "const");
            consts--;
        }
        consts = strchr("<(", *text) ? consts << 1 : strchr(">)", *text) ? consts >> 1 : consts;
        size_t length = strspn(text, LETTERS), digits = strspn(text, DIGITS);
        bool has_suffix = digits > 0 && digits + strspn(text + digits, "ulUL") == length;
        length += length == 0;
        end = mempcpy(end, text, has_suffix ? digits : length);
        text += length;
    }
    *end = 0;
    return out;
}

static const char *after_part(const char *text, const char *part) {
    return part && strncmp(text, part, strlen(part)) == 0 ? text + strlen(part) : NULL;
}

enum match { NO_MATCH, WITHOUT_NAMESPACES, WHOLE_NAME };

/* The template's arguments and the parameters may each be left out, and so may the outer namespaces. */
static enum match match(const char *wanted, struct demangled parts, struct workspace *work) {
    const char *whole = normalize(parts.name, work->normal[0]);
    const char *arguments = parts.arguments ? normalize(parts.arguments, work->normal[1]) : NULL;
    const char *parameters = parts.parameters ? normalize(parts.parameters, work->normal[2]) : NULL;
    bool is_global = after_part(wanted, "::");
    wanted += is_global ? 2 : 0;
    for (const char *name = whole; name; name = !is_global && (name = strstr(name, "::")) ? name + 2 : NULL) {
        const char *rest = after_part(wanted, name);
        rest = rest && *rest == '<' ? after_part(rest, arguments) : rest;
        rest = rest && *rest == '(' ? after_part(rest, parameters) : rest;
        if (rest && !*rest)
            return name == whole ? WHOLE_NAME : WITHOUT_NAMESPACES;
    }
    return NO_MATCH;
}

/* Finds the identifier in a normal name: what is between its namespaces and its brackets. */
static const char *identifier_of(const char *name, size_t *length) {
    const char *end = name + strcspn(name, "<("), *start = end;
    while (start > name && start[-1] != ':')
        start--;
    *length = smaller((size_t)(end - start), MAX_IDENTIFIER);
    return start;
}

/* Counts the edits from one name's identifier to another's, whatever the case. Adding to the end of the first is
 * cheap, so that a prefix finds the names that begin with it. */
static size_t distance(const char *wanted, const char *name) {
    enum { EDIT = 8 };
    size_t rows, columns, row[MAX_IDENTIFIER + 1];
    const char *a = identifier_of(wanted, &rows), *b = identifier_of(name, &columns);
    for (size_t j = 0; j <= columns; j++)
        row[j] = j * EDIT;
    for (size_t i = 1; i <= rows; i++) {
        size_t diagonal = row[0];
        row[0] = i * EDIT;
        for (size_t j = 1; j <= columns; j++) {
            size_t replaced = diagonal + ((a[i - 1] | ' ') == (b[j - 1] | ' ') ? 0 : EDIT);
            diagonal = row[j];
            row[j] = smaller(replaced, smaller(row[j] + EDIT, row[j - 1] + (i == rows ? 1 : EDIT)));
        }
    }
    return row[columns];
}

struct candidate {
    const char *symbol;
    enum match match;
    size_t distance;
};

static int best_first(const void *first, const void *second) {
    const struct candidate *a = first, *b = second;
    return a->match != b->match         ? (a->match < b->match) - (a->match > b->match)
           : a->distance != b->distance ? (a->distance > b->distance) - (a->distance < b->distance)
                                        : strcmp(a->symbol, b->symbol);
}

static void list_candidates(const struct candidate *candidates, size_t count, enum symbol_kind kind,
                            struct workspace *work) {
    for (size_t i = 0; i < count && i < MAX_LISTED; i++) {
        struct demangled parts = demangle(candidates[i].symbol, work->room);
        char line[LISTED_LENGTH];
        int length = parts.parameters
                         ? snprintf(line, sizeof line, "%s%s%s", parts.name, parts.arguments, parts.parameters)
                     : parts.name == candidates[i].symbol
                         ? snprintf(line, sizeof line, "%s", parts.name)
                         : snprintf(line, sizeof line, "%s%s, whose symbol is %s", parts.name,
                                    parts.arguments ? parts.arguments : "", candidates[i].symbol);
        explain_more("\n    %s%s", line, length < (int)sizeof line ? "" : "...");
    }
    if (count > MAX_LISTED)
        explain_more("\n    and %zu more%s", count - MAX_LISTED,
                     kind == SYMBOL_KERNEL ? ", which sn_library_kernel_names lists" : "");
}

sn_status choose_symbol(const char *wanted, enum symbol_kind kind, const char *const *symbols, size_t count,
                        const char **out) {
    FREED struct workspace *work = malloc(sizeof *work);
    FREED struct candidate *candidates = calloc(count + 1, sizeof *candidates);
    FREED char *normal = malloc(2 * strlen(wanted) + 1);
    if (!work || !candidates || !normal)
        return fail_no_memory();
    const char *after_result = after_tokens(wanted, "void");
    normalize(after_result ? after_result : wanted, normal);
    for (size_t i = 0; i < count; i++) {
        struct demangled parts = demangle(symbols[i], work->room);
        if (strlen(parts.name) >= DEMANGLING_ROOM) /* It is the symbol itself, and has no room to be normalized. */
            parts.name = "?";
        candidates[i] = (struct candidate){symbols[i], match(normal, parts, work)};
        candidates[i].distance = distance(normal, work->normal[0]);
    }
    qsort(candidates, count, sizeof *candidates, best_first);
    size_t matches = 0;
    while (matches < count && candidates[matches].match != NO_MATCH && candidates[matches].match == candidates->match)
        matches++;
    /* PTX may declare a symbol before it defines it. */
    if (matches > 0 && strcmp(candidates->symbol, candidates[matches - 1].symbol) == 0) {
        *out = candidates->symbol;
        return SN_OK;
    }
    const char *noun = kind == SYMBOL_KERNEL ? "kernel" : "variable";
    if (matches > 1)
        explain("\"%.200s\" could be any of %zu %ss; give more of its name, or its symbol:", wanted, matches, noun);
    else
        explain("the library has no %s \"%.200s\"%s%s", noun, wanted,
                strchr(wanted, '<') ? " (does its source instantiate that template?)" : "",
                count ? "; the nearest are:" : "");
    list_candidates(candidates, matches ? matches : count, kind, work);
    return failure(matches ? SN_INVALID_ARGUMENT : SN_NOT_FOUND);
}

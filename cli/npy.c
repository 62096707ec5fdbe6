/* A .npy file has the magic, two bytes of version, the length of a text, that text, and then the array's data. The
 * length has two bytes in version 1 and four after that. The text is a Python dictionary, padded with spaces:
 *
 *     {'descr': '<f4', 'fortran_order': False, 'shape': (4, 4, 3), }
 */
#include "npy.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"
#include "spelling.h"

/* Only a structured type with very many fields comes near this. */
enum { MAX_TEXT_SIZE = 16 << 20, WORD_SIZE = 32 };

struct parser {
    const char *name; /* of the input */
    char *at;
};

static bool fail_malformed(const struct parser *parser, const char *expected) {
    return fail("the .npy header of %s is malformed: expected %s", parser->name, expected);
}

static void skip_spaces(struct parser *parser) {
    parser->at += strspn(parser->at, " \t\r\n");
}

static bool skip(struct parser *parser, const char *word) {
    skip_spaces(parser);
    bool is_there = strncmp(parser->at, word, strlen(word)) == 0;
    parser->at += is_there ? strlen(word) : 0;
    return is_there;
}

/* Only printable ASCII is let through, since the string may be quoted in a message. */
static bool parse_string(struct parser *parser, char word[static WORD_SIZE]) {
    const char *quote = skip(parser, "'") ? "'" : skip(parser, "\"") ? "\"" : NULL;
    size_t length = 0;
    while (quote && length < WORD_SIZE - 1 && *parser->at != *quote && *parser->at >= ' ' && *parser->at <= '~')
        word[length++] = *parser->at++;
    word[length] = '\0';
    return (quote && skip(parser, quote)) || fail_malformed(parser, "a short string in quotes");
}

static const char *describe_kind(char kind) {
    switch (kind) {
    case 'O':
        return "pickled Python objects";
    case 'S':
    case 'U':
        return "strings";
    case 'M':
    case 'm':
        return "dates or times";
    default:
        return "elements of an unsupported type";
    }
}

/* A type such as <f4 is a byte order, a kind, and a size in bytes. */
static bool parse_type(struct parser *parser, struct npy_header *header) {
    if (skip(parser, "[") || skip(parser, "("))
        return fail("the .npy array in %s has a structured type; save one field of it, as in array[\"x\"]",
                    parser->name);
    char type[WORD_SIZE] = "", name[WORD_SIZE], *end = NULL;
    if (!parse_string(parser, type))
        return false;
    const char *kind = type + (strspn(type, "<>|=") > 0);
    size_t digits = *kind ? strspn(kind + 1, DIGITS) : 0;
    size_t size = digits > 0 && digits < 4 ? strtoul(kind + 1, &end, 10) : 0;
    const char *family = *kind == 'u' ? "uint" : *kind == 'i' ? "int" : *kind == 'f' ? "float" : "complex";
    snprintf(name, sizeof name, "%s%zu", family, size * 8);

    bool has_size = size > 0 && !*end;
    header->untyped_size = has_size && (*kind == 'V' || strcmp(kind, "f1") == 0) ? size : 0;
    header->swap_size = *type != '>' ? 0 : *kind == 'c' ? size / 2 : size;
    bool is_number = has_size && strchr("uifc", *kind) && find_element(name, &header->element);
    bool is_bool = strcmp(kind, "b1") == 0 && find_element("bool", &header->element);
    return is_number || is_bool || header->untyped_size > 0 ||
           fail("the .npy array in %s holds %s (%s); convert it first, as in array.astype(\"float32\")", parser->name,
                describe_kind(*kind), type);
}

static bool parse_order(struct parser *parser, struct npy_header *header) {
    header->is_fortran_order = skip(parser, "True");
    return header->is_fortran_order || skip(parser, "False") || fail_malformed(parser, "True or False");
}

static bool parse_dimensions(struct parser *parser, struct npy_header *header) {
    if (!skip(parser, "("))
        return fail_malformed(parser, "a tuple for the shape");
    header->rank = 0;
    for (bool may_go_on = true; !skip(parser, ")"); may_go_on = skip(parser, ",")) {
        if (!may_go_on || strspn(parser->at, DIGITS) == 0 || header->rank == NPY_MAX_RANK)
            return fail_malformed(parser, "a shape of up to 64 whole numbers");
        header->shape[header->rank++] = strtoull(parser->at, &parser->at, 10); /* Too much becomes the maximum. */
        skip(parser, "L");                                                     /* Python 2 wrote 4L. */
    }
    return true;
}

static bool parse_dictionary(struct parser *parser, struct npy_header *header) {
    static const struct {
        const char *name;
        bool (*parse)(struct parser *parser, struct npy_header *header);
    } keys[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_dimensions}};
    static const char all_keys[] = "the keys descr, fortran_order and shape";
    if (!skip(parser, "{"))
        return fail_malformed(parser, "a dictionary");
    unsigned seen = 0;
    for (bool may_go_on = true; !skip(parser, "}"); may_go_on = skip(parser, ",")) {
        char key[WORD_SIZE];
        if (!may_go_on || !parse_string(parser, key) || !skip(parser, ":"))
            return fail_malformed(parser, "a key and its value, or a closing brace");
        size_t i = 0;
        while (i < COUNT_OF(keys) && strcmp(key, keys[i].name) != 0)
            i++;
        if (i == COUNT_OF(keys))
            return fail_malformed(parser, all_keys);
        if (!keys[i].parse(parser, header))
            return false;
        seen |= 1U << i;
    }
    skip_spaces(parser);
    return seen == (1U << COUNT_OF(keys)) - 1 || fail_malformed(parser, all_keys);
}

static bool read_exactly(struct input *input, void *bytes, size_t size) {
    size_t got;
    return input_read(input, bytes, size, &got) &&
           (got == size || fail("%s is truncated: it ends inside a .npy header", input->name));
}

bool npy_read_header(struct input *input, struct npy_header *header) {
    unsigned char start[NPY_MAGIC_SIZE + 2], length[4] = {0};
    if (!read_exactly(input, start, sizeof start))
        return false;
    unsigned major = start[NPY_MAGIC_SIZE], minor = start[NPY_MAGIC_SIZE + 1];
    if (major < 1 || major > 3 || minor != 0)
        return fail("%s has version %u.%u of the .npy format, and only 1.0, 2.0 and 3.0 are known", input->name, major,
                    minor);
    if (!read_exactly(input, length, major == 1 ? 2 : 4))
        return false;
    size_t size = length[0] | (size_t)length[1] << 8 | (size_t)length[2] << 16 | (size_t)length[3] << 24;
    if (size > MAX_TEXT_SIZE)
        return fail("the .npy header of %s is malformed: it claims to have %zu bytes", input->name, size);
    char *text = calloc(size + 1, 1);
    if (!text)
        return fail_system(ENOMEM, "cannot hold the .npy header of %s", input->name);
    struct parser parser = {input->name, text};
    *header = (struct npy_header){0};
    bool succeeded = read_exactly(input, text, size) && parse_dictionary(&parser, header) &&
                     (parser.at == text + size || fail_malformed(&parser, "only spaces after the dictionary"));
    free(text);
    return succeeded;
}

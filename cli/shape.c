/* Reads --shape. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"
#include "spelling.h"

/* Text that is copied from a web page or a paper brings no-break and thin spaces, and a real multiplication sign. */
static const char *const spaces[] = {" ", "\t", "\r", "\n", "\u00a0", "\u2009", "\u202f", NULL};
static const char *const times_signs[] = {"x", "X", "*", "\u00d7", NULL};

enum separator { COMMA = 1, TIMES = 2, SPACE = 4 };

struct reader {
    const char *text, *at;
};

static _Noreturn void refuse(const struct reader *reader, const char *why) {
    refuse_usage("--shape \"%.200s\" %s; write it like 1080,1920,3 or 1080x1920x3", reader->text, why);
}

static bool skip(struct reader *reader, const char *word) {
    bool is_there = strncmp(reader->at, word, strlen(word)) == 0;
    reader->at += is_there ? strlen(word) : 0;
    return is_there;
}

static bool skip_any(struct reader *reader, const char *const *words) {
    while (*words && !skip(reader, *words))
        words++;
    return *words != NULL;
}

static bool skip_spaces(struct reader *reader) {
    const char *start = reader->at;
    while (skip_any(reader, spaces))
        continue;
    return reader->at > start;
}

static bool is_at_end_of_list(const struct reader *reader) {
    return strchr(")]}", *reader->at) != NULL; /* The terminating zero matches too. */
}

static uint64_t read_dimension(struct reader *reader) {
    const char *start = reader->at;
    size_t length = strspn(start, DIGITS);
    if (*start == '-')
        refuse(reader, "has a negative dimension, and none can be inferred");
    if (length == 0 || start[length] == '.')
        refuse(reader, "has a dimension that is missing or not a whole number");
    if (strncmp(start, "0x", 2) == 0 || strncmp(start, "0X", 2) == 0)
        refuse(reader, "has a hexadecimal number or a dimension of 0, and neither is allowed");
    errno = 0;
    uint64_t dimension = strtoull(start, NULL, 10);
    if (dimension == 0)
        refuse(reader, "has a dimension of 0, so a frame would be empty");
    if (errno == ERANGE || dimension > PTRDIFF_MAX)
        refuse(reader, "has a dimension that is too large");
    reader->at += length;
    return dimension;
}

/* Gives 0 at the end of the list. A comma may come before that, as in Python's (4,). */
static enum separator read_separator(struct reader *reader) {
    bool has_spaces = skip_spaces(reader);
    enum separator separator = skip(reader, ",") ? COMMA : skip_any(reader, times_signs) ? TIMES : SPACE;
    skip_spaces(reader);
    if (separator != TIMES && is_at_end_of_list(reader))
        return 0;
    if (separator == SPACE && !has_spaces)
        refuse(reader, "has a dimension that is not a whole number, or a separator that is not a comma or an x");
    return separator;
}

/* Digits in groups, as in 1,080x1,920, must not pass for more dimensions. They give themselves away by a second kind
 * of separator, or by a group that begins with 0. Plain 1,080 is a valid way to write 1,80, so it only gets a note. */
static void read_list(struct reader *reader, sn_part *part) {
    unsigned separators = 0;
    bool seems_grouped = false;
    part->rank = 0;
    if (is_at_end_of_list(reader))
        refuse(reader, "has no dimensions");
    for (enum separator separator = COMMA; separator; separators |= separator) {
        if (part->rank == SN_MAX_RANK)
            refuse_usage("--shape has more than %d dimensions, which is the limit", SN_MAX_RANK);
        seems_grouped |= part->rank > 0 && separator != TIMES && *reader->at == '0' &&
                         strspn(reader->at, DIGITS) == 3 && strncmp(reader->at, "000", 3) != 0;
        part->shape[part->rank++] = read_dimension(reader);
        separator = read_separator(reader);
    }
    if (separators & (separators - 1))
        refuse(reader, "mixes separators, so its dimensions are ambiguous (leave out any between thousands)");
    if (seems_grouped && reader->text[strspn(reader->text, DIGITS ",")])
        refuse(reader, "seems to have a separator between thousands, so its dimensions are ambiguous");
    if (seems_grouped)
        note("--shape %.200s has %u dimensions: a comma never separates thousands", reader->text, part->rank);
}

/* `depth` is how many pairs of brackets may be around the list. */
static void read_bracketed(struct reader *reader, int depth, sn_part *part) {
    skip_spaces(reader);
    const char *closing = depth == 0          ? NULL
                          : skip(reader, "(") ? ")"
                          : skip(reader, "[") ? "]"
                          : skip(reader, "{") ? "}"
                                              : NULL;
    if (!closing) {
        read_list(reader, part);
        return;
    }
    read_bracketed(reader, depth - 1, part);
    if (!skip(reader, closing))
        refuse(reader, "has a bracket that is not closed");
    skip_spaces(reader);
}

void parse_shape(const char *text, sn_part *part) {
    struct reader reader = {text, text};
    skip_spaces(&reader);
    skip(&reader, "torch.Size"); /* PyTorch prints torch.Size([4, 4, 3]). */
    read_bracketed(&reader, 2, part);
    if (*reader.at)
        refuse(&reader, "has a stray bracket, or text after the last one");
}

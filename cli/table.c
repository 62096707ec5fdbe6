#include "table.h"

#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

struct cell {
    struct cell *next;
    bool is_spanning;
    char text[];
};

static int width_of(const char *text) {
    int width = INT_MAX;
    fit_text(text, &width);
    return width;
}

static void append(struct table *table, const char *raw, bool is_spanning) {
    char text[FAILURE_SIZE];
    size_t size = strlen(make_printable(raw, text, sizeof text)) + 1;
    struct cell *cell = malloc(sizeof *cell + size);
    if (!cell) {
        table->is_incomplete = true;
        return;
    }
    cell->next = NULL;
    cell->is_spanning = is_spanning;
    memcpy(cell->text, text, size);
    *(table->last ? &table->last->next : &table->first) = cell;
    table->last = cell;
    if (!is_spanning && width_of(text) > table->widths[table->column])
        table->widths[table->column] = width_of(text);
    table->column = is_spanning || !table->headings[table->column + 1] ? 0 : table->column + 1;
}

void table_add(struct table *table, const char *format, ...) {
    if (!table->first)
        for (const char *const *heading = table->headings; *heading; heading++)
            append(table, *heading + (**heading == '<'), false);
    char text[FAILURE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    append(table, text, false);
}

void table_add_count(struct table *table, bool is_known, uint64_t count) {
    if (is_known)
        table_add(table, "%" PRIu64, count);
    else
        table_add(table, "-");
}

void table_end_row(struct table *table, const char *text) {
    append(table, text, true);
}

/* Text that is cut ends in a plus sign. */
static void print_cell(const char *text, int width, bool is_left, FILE *to) {
    bool is_cut = width_of(text) > width;
    int used = width - is_cut, size = fit_text(text, &used), padding = width - is_cut - used;
    fprintf(to, "%*s%.*s%s%*s", is_left ? 0 : padding, "", size, text, is_cut ? "+" : "", is_left ? padding : 0, "");
}

static void print_rows(const struct table *table, FILE *to) {
    size_t column = 0;
    int end = 0;
    for (const struct cell *cell = table->first; cell; cell = cell->next) {
        bool is_last = cell->is_spanning || !table->headings[column + 1];
        bool is_left = cell->is_spanning || *table->headings[column] == '<';
        const char *gap = column > 0 ? "  " : "";
        end = (column > 0 ? end + 2 : 0) + (cell->is_spanning ? 0 : table->widths[column]);
        if (column == 0 || table->max_width == 0 || end <= table->max_width) { /* Half a number would mislead. */
            fputs(gap, to);
            print_cell(cell->text, is_last && is_left ? width_of(cell->text) : table->widths[column], is_left, to);
        }
        if (is_last)
            fputc('\n', to);
        column = is_last ? 0 : column + 1;
    }
}

bool table_finish(struct table *table, FILE *to) {
    if (table->max_first_width > 0 && table->widths[0] > table->max_first_width)
        table->widths[0] = table->max_first_width;
    if (!table->is_incomplete)
        print_rows(table, to);
    for (struct cell *cell = table->first, *next; cell; cell = next) {
        next = cell->next;
        free(cell);
    }
    return !table->is_incomplete || fail("out of memory");
}

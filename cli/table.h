/* A table of text whose columns are as wide as their contents. No control character gets through it. */
#pragma once

#include <stdio.h>

#include "report.h"

enum { MAX_COLUMNS = 16 };

struct table {
    /* These end with null. A column is aligned right, unless its heading begins with '<'. */
    const char *const *headings;
    int max_first_width; /* Longer text in the first column is cut. 0 is no limit. */
    int max_width;       /* Later columns that would pass this are left out. 0 is no limit. */

    struct cell *first, *last;
    size_t column; /* of the next cell */
    int widths[MAX_COLUMNS];
    bool is_incomplete;
};

/* Adds the next cell. The one in the last column ends its row. */
__attribute__((format(printf, 2, 3))) void table_add(struct table *table, const char *format, ...);

/* Adds a number, or "-" if it is not known. */
void table_add_count(struct table *table, bool is_known, uint64_t count);

/* Ends a row early, with text that runs across the remaining columns. */
void table_end_row(struct table *table, const char *text);

/* Prints the table, unless it has no rows, and frees it. */
bool table_finish(struct table *table, FILE *to);

/* Reads a size as people write it. The units are those of GNU's tools: G and GiB count in 1024s, and GB in 1000s. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "report.h"
#include "spelling.h"

/* Shareable memory comes in pages of 2 MiB, so a limit below this has lost its unit. */
#define LEAST_SIZE 1e6

/* Gives 0 for an unknown unit. */
static double bytes_in(const char *unit) {
    static const char prefixes[] = "kmgt";
    if (!*unit || strcasecmp(unit, "b") == 0 || strcasecmp(unit, "bytes") == 0)
        return 1;
    const char *prefix = strchr(prefixes, tolower((unsigned char)*unit++));
    bool is_decimal = strcasecmp(unit, "b") == 0;
    if (!prefix || (*unit && !is_decimal && strcasecmp(unit, "i") != 0 && strcasecmp(unit, "ib") != 0))
        return 0;
    double bytes = 1;
    for (const char *step = prefixes; step <= prefix; step++)
        bytes *= is_decimal ? 1000 : 1024;
    return bytes;
}

uint64_t parse_size(const char *text, const char *unit) {
    const char *digits = text + strspn(text, " ");
    char *end, word[8] = "";
    double number = strtod(digits, &end);
    if (strchr(text, ','))
        refuse_usage("--max-bytes \"%s\" has a comma, which may mean decimals or thousands; write 1.5G or 1500M", text);
    bool is_plain = end > digits && end == digits + strspn(digits, DIGITS ".");
    if (!is_plain || sscanf(unit ? unit : end, " %7s %c", word, &(char){0}) == 2 || bytes_in(word) == 0)
        refuse_usage("--max-bytes must be a size such as 80G, 1.5GiB or 500 MB, not \"%s%s%s\"", text, unit ? " " : "",
                     unit ? unit : "");
    double bytes = number * bytes_in(word);
    if (bytes >= 0x1p53)
        refuse_usage("--max-bytes is too large; leave it out for no limit");
    if (bytes > 0 && bytes < LEAST_SIZE)
        refuse_usage("--max-bytes comes to %g bytes, which can hold nothing; give a larger unit, as in 80G", bytes);
    return (uint64_t)(bytes + 0.5);
}

/* Compares and digests recorded results. Files hold what the device gave, so a change to what the table allows needs no
 * new recording. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "forms.h"

enum { MOST_SHOWN = 4 };
static struct input inputs[MAX_INPUTS];

static bool read_results(const char *folder, const struct form *form, size_t count, uint64_t *results) {
    FILE *file = open_results(folder, form, "r");
    size_t done = 0;
    memset(results, 0, count * sizeof *results);
    while (file && done < count && fread(&results[done], form->result->size, 1, file) == 1)
        done++;
    bool is_whole = file && done == count && fgetc(file) == EOF;
    if (file)
        fclose(file);
    if (!is_whole)
        fprintf(stderr, "%s: %s does not have its %zu results\n", form->name, folder, count);
    return is_whole;
}

static bool is_exact(const struct form *form) {
    return form->row->ulps == 0 && form->row->distance == 0;
}

/* Gives one value for all the results that the PTX ISA does not tell apart. */
static uint64_t specified_part(const struct form *form, const struct input *input, uint64_t result) {
    const struct type *type = form->result;
    if (form->row->is_unspecified && form->row->is_unspecified(form, input))
        return 0;
    for (unsigned shift = 0; !is_exact(form) && type->kind == FLOAT && shift < 8 * type->size; shift += type->bits)
        if (isnan(value_of(type, result >> shift)))
            result |= low_bits(type->bits) << shift;
    return result;
}

/* The stated error is from the true value, and the software device rounds that, which adds half a unit. */
static bool is_close(const struct form *form, uint64_t first, uint64_t second) {
    const struct type *type = form->result;
    for (unsigned shift = 0; shift < 8 * type->size; shift += type->bits) {
        uint64_t a = first >> shift & low_bits(type->bits), b = second >> shift & low_bits(type->bits);
        double x = value_of(type, a), y = value_of(type, b), ulps = (double)(a > b ? a - b : b - a);
        double rounding = ldexp(fmin(fabs(x), fabs(y)), -1 - (int)type->fraction);
        bool is_in_ulps = !isnan(x) && !isnan(y) && ulps <= form->row->ulps + 0.5;
        bool is_in_distance = form->row->distance > 0 && fabs(x - y) <= form->row->distance + rounding;
        if (a != b && !is_in_ulps && !is_in_distance)
            return false;
    }
    return true;
}

static void print_value(const struct type *type, uint64_t value) {
    printf(" %0*" PRIx64, 2 * (int)type->size, value);
    if (type->kind == FLOAT && type->bits == 8 * type->size)
        printf(" (%.9g)", value_of(type, value));
}

static bool compare_form(const struct form *form, const char *first, const char *second) {
    static uint64_t firsts[MAX_INPUTS], seconds[MAX_INPUTS];
    size_t count = make_inputs(form, inputs), differences = 0;
    if (!read_results(first, form, count, firsts) || !read_results(second, form, count, seconds))
        return false;
    for (size_t i = 0; i < count; i++) {
        uint64_t a = specified_part(form, &inputs[i], firsts[i]), b = specified_part(form, &inputs[i], seconds[i]);
        if (a == b || (!is_exact(form) && is_close(form, a, b)) || ++differences > MOST_SHOWN)
            continue;
        printf("%s: thread %zu:", form->name, i);
        for (size_t k = 0; k < form->operand_count; k++)
            print_value(form->operands[k], inputs[i].words[k]);
        printf(" gives");
        print_value(form->result, firsts[i]);
        printf(" and");
        print_value(form->result, seconds[i]);
        printf("\n");
    }
    if (differences > 0)
        printf("%s: %zu of %zu results differ\n", form->name, differences, count);
    return differences == 0;
}

bool compare(const char *first, const char *second) {
    size_t failures = 0;
    for (size_t i = 0; i < form_count; i++)
        failures += !compare_form(&forms[i], first, second);
    printf("%zu of %zu forms differ between %s and %s\n", failures, form_count, first, second);
    return failures == 0;
}

/* To keep the list short, the forms with the same first word and the same last type share a digest. */
bool print_digests(const char *folder) {
    static struct group {
        char pattern[32];
        uint64_t digest;
    } groups[1024];
    static uint64_t results[MAX_INPUTS];
    size_t group_count = 0;
    for (const struct form *form = forms; form < forms + form_count; form++) {
        if (!is_exact(form))
            continue;
        size_t count = make_inputs(form, inputs);
        if (!read_results(folder, form, count, results))
            return false;
        require(group_count < COUNT_OF(groups), "counting digests");
        struct group *fresh = &groups[group_count], *group = groups;
        snprintf(fresh->pattern, sizeof fresh->pattern, "%.*s.*%s*", (int)strcspn(form->name, "."), form->name,
                 form->last ? form->last->name : "");
        while (strcmp(group->pattern, fresh->pattern) != 0)
            group++;
        group_count += group == fresh;
        for (size_t i = 0; i < count; i++) {
            uint64_t mixed = (group->digest + specified_part(form, &inputs[i], results[i]) + 1) * 0x9e3779b97f4a7c15;
            group->digest = mixed ^ mixed >> 32;
        }
    }
    for (size_t i = 0; i < group_count; i++)
        printf("%s %016" PRIx64 "\n", groups[i].pattern, groups[i].digest);
    return true;
}

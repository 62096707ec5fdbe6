/* The differential test of PTX instructions. A form is one instruction with all its modifiers, such as add.rz.ftz.f32.
 * Each form gets a kernel, in which each thread computes one result from one set of operands. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
enum { MAX_OPERANDS = 4, BLOCK = 64, MAX_INPUTS = 2048 };

/* values.c */
struct type {
    const char *name;
    enum { INTEGER, FLOAT, PREDICATE, COUNT, RANDOM } kind;
    unsigned size;     /* of its register and of a recorded result, in bytes */
    unsigned bits;     /* of one element; a packed type has two */
    unsigned fraction; /* how many of a float's bits are its fraction */
};
/* What one thread reads. Words that no operand uses are random. */
struct input {
    uint64_t words[MAX_OPERANDS];
};
struct form;
/* Returns null if there is no such type. */
const struct type *type_named(const char *name);
uint64_t low_bits(unsigned count);
double value_of(const struct type *type, uint64_t element);
/* Returns how many inputs it wrote, which is a multiple of BLOCK. They depend only on the operands' types. */
size_t make_inputs(const struct form *form, struct input *inputs);

/* table.c */
struct row {
    const char *names, *types, *body;
    /* An approximate result may be this many units in the last place from the true one, or this far from it. */
    double ulps, distance;
    /* Picks the inputs for which the PTX ISA gives no result. */
    bool (*is_unspecified)(const struct form *form, const struct input *input);
};
extern const struct row rows[];
extern const size_t row_count;

/* generate.c */
struct form {
    const struct row *row;
    char *name, *body;
    const struct type *result, *operands[MAX_OPERANDS], *last; /* `last` is the type that ends the instruction */
    size_t operand_count;
};
extern struct form *forms;
extern size_t form_count;
/* Fills `forms` with those whose names match a shell pattern. */
void list_forms(const char *pattern);
/* Writes a module with the kernels of these forms. Each is named KERNEL_NAME, with its index in `forms`. */
void write_module(FILE *file, size_t first, size_t end);
#define KERNEL_NAME "form_%zu"

/* record.c */
bool record(const char *folder);

/* compare.c */
bool compare(const char *first, const char *second);
bool print_digests(const char *folder);

/* main.c */
/* Exits with the text of errno unless `holds`. */
void require(bool holds, const char *what);
/* Opens the file of a form's results. Returns null if that fails. */
FILE *open_results(const char *folder, const struct form *form, const char *mode);

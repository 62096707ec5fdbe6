/* Expands the table into forms, and writes the kernel of each. table.c describes the notation. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "forms.h"

struct form *forms;
size_t form_count;

enum { MAX_FORMS = 8192, MAX_NAME = 80 };
static const char *const operand_names[MAX_OPERANDS] = {"%a", "%b", "%c", "%e"};

/* The text of each $X, by its character. */
static char variables[128][MAX_NAME];

static void set_variable(int letter, const char *text, size_t length) {
    snprintf(variables[letter], MAX_NAME, "%.*s", (int)length, text);
}

static char *substitute(const char *text) {
    char *result;
    size_t size;
    FILE *file = open_memstream(&result, &size);
    require(file, "memory");
    for (; *text; text++)
        *text == '$' ? fputs(variables[(int)*++text], file) : fputc(*text, file);
    require(fclose(file) == 0, "memory");
    return result;
}

static void add_form(const struct row *row, const char *name) {
    require(form_count < MAX_FORMS, "counting forms");
    struct form *form = &forms[form_count++];
    set_variable('I', name, strcspn(name, "-"));
    char *instruction = variables['I'], *last = strrchr(instruction, '.'), *before = last;
    while (before > instruction && *--before != '.') {
    }
    set_variable('T', last + 1, strlen(last + 1));
    set_variable('S', before + 1, (size_t)(last - before - 1));
    *form = (struct form){row, strdup(name), .last = type_named(variables['T'])};
    snprintf(variables['W'], MAX_NAME, "%u", form->last ? 8 * form->last->size : 0);

    char *types = substitute(row->types), *rest = types;
    form->result = type_named(strsep(&rest, " "));
    require(form->name && form->result, name);
    while (rest) {
        form->operands[form->operand_count] = type_named(strsep(&rest, " "));
        require(form->operands[form->operand_count++], name);
    }
    free(types);
    static const char *const plain[] = {"$I %d;", "$I %d, %a;", "$I %d, %a, %b;", "$I %d, %a, %b, %c;",
                                        "$I %d, %a, %b, %c, %e;"};
    form->body = substitute(row->body ? row->body : plain[form->operand_count]);
}

/* Tries each choice in the first pair of braces. `group` is the digit that names it. */
static void expand(const struct row *row, const char *names, int group, const char *pattern) {
    const char *open = strchr(names, '{'), *close = strchr(names, '}');
    if (!open && fnmatch(pattern, names, 0) == 0)
        add_form(row, names);
    for (const char *choice = open; choice && choice < close; choice += 1 + strcspn(choice + 1, ",}")) {
        char expanded[512];
        set_variable(group, choice + 1, strcspn(choice + 1, ",}"));
        snprintf(expanded, sizeof expanded, "%.*s%s%s", (int)(open - names), names, variables[group], close + 1);
        expand(row, expanded, group + 1, pattern);
    }
}

void list_forms(const char *pattern) {
    static struct form all[MAX_FORMS];
    forms = all;
    for (size_t i = 0; i < row_count; i++)
        expand(&rows[i], rows[i].names, '1', pattern);
}

static void declare(FILE *file, const struct type *type, const char *name) {
    if (type->kind == PREDICATE)
        fprintf(file, ".reg .pred %s;\n", name);
    else
        fprintf(file, ".reg .%c%u %s;\n", type->kind == FLOAT && type->bits > 16 ? 'f' : 'b', 8 * type->size, name);
}

/* A kernel declares only the registers and memory that its body mentions. */
static void write_extras(FILE *file, const struct form *form) {
#define COPY_INPUT(space)                                                                      \
    "ld.global.v2.b64 {%x0, %x1}, [%global];\nst." space ".v2.b64 [%" space "], {%x0, %x1};\n" \
    "ld.global.v2.b64 {%x0, %x1}, [%global+16];\nst." space ".v2.b64 [%" space "+16], {%x0, %x1};\n"
    static const struct {
        const char *mention, *text;
    } extras[] = {
        {"%h", ".reg .b16 %h<4>;\n"},
        {"%shared", ".shared .align 16 .b8 block_bytes[2048];\n.reg .b64 %shared;\nmov.u64 %shared, block_bytes;\n"
                    "mad.wide.u32 %shared, %thread, 32, %shared;\n" COPY_INPUT("shared")},
        {"%local",
         ".local .align 16 .b8 thread_bytes[32];\n.reg .b64 %local;\nmov.u64 %local, thread_bytes;\n" COPY_INPUT(
             "local")},
        {"%const", ".reg .b64 %const;\nmov.u64 %const, constants;\nand.b32 %r0, %thread, 1;\n"
                   "mad.wide.u32 %const, %r0, 16, %const;\n"}};
    for (size_t i = 0; i < COUNT_OF(extras); i++)
        if (strstr(form->body, extras[i].mention))
            fputs(extras[i].text, file);
    if (strstr(form->body, "%v"))
        declare(file, form->last, "%v<4>");
}

static void write_kernel(FILE *file, size_t index) {
    const struct form *form = &forms[index];
    fprintf(file, "\n// %s\n.visible .entry " KERNEL_NAME, form->name, index);
    fputs("(.param .u64 inputs, .param .u64 results, .param .align 16 .b8 bytes[32])\n{\n"
          ".reg .pred %p, %q;\n.reg .b32 %thread, %r<4>;\n.reg .b64 %global, %result, %x<4>;\n"
          "mov.u32 %thread, %tid.x;\nmov.u32 %r0, %ctaid.x;\nmad.lo.u32 %r0, %r0, 64, %thread;\n"
          "ld.param.u64 %global, [inputs];\ncvta.to.global.u64 %global, %global;\n"
          "mad.wide.u32 %global, %r0, 32, %global;\n"
          "ld.param.u64 %result, [results];\ncvta.to.global.u64 %result, %result;\n",
          file);
    fprintf(file, "mad.wide.u32 %%result, %%r0, %u, %%result;\n", form->result->size);
    declare(file, form->result, "%d");
    for (size_t k = 0; k < form->operand_count; k++) {
        const char *name = operand_names[k];
        declare(file, form->operands[k], name);
        if (form->operands[k]->kind == PREDICATE)
            fprintf(file, "ld.global.b32 %%r0, [%%global+%zu];\nsetp.ne.b32 %s, %%r0, 0;\n", 8 * k, name);
        else
            fprintf(file, "ld.global.b%u %s, [%%global+%zu];\n", 8 * form->operands[k]->size, name, 8 * k);
    }
    write_extras(file, form);
    fprintf(file, "%s\n", form->body);
    if (form->result->kind == PREDICATE)
        fputs("selp.b32 %r0, 1, 0, %d;\nst.global.b8 [%result], %r0;\n", file);
    else
        fprintf(file, "st.global.b%u [%%result], %%d;\n", 8 * form->result->size);
    fputs("ret;\n}\n", file);
}

void write_module(FILE *file, size_t first, size_t end) {
    _Static_assert(BLOCK == 64 && sizeof(struct input) == 32, "the kernels' text has these sizes");
    fputs(".version 8.3\n.target sm_90\n.address_size 64\n.const .align 16 .b8 constants[48] = {1", file);
    for (int i = 1; i < 48; i++)
        fprintf(file, ", %d", (i * 151 + 1) % 256);
    fputs("};\n.func (.reg .b32 sum) doubled(.reg .b32 x) { add.u32 sum, x, x; ret; }\n", file);
    for (size_t i = first; i < end; i++)
        write_kernel(file, i);
}

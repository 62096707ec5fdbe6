/* The top level of a PTX file: its header, and the heads of its functions. */
#include <stdio.h>

#include "soft/ptx/parser.h"

enum { NEWEST_VERSION = 900 }; /* 9.0 */

static bool parse_header(struct parser *p) {
    MUST(parser_expect(p, ".version") && (p->token.kind == NUMBER || UNEXPECTED(p, "a version")));
    char *rest;
    uint64_t major = smaller(strtoul(parser_take(p).text, &rest, 10), 99);
    p->is_newer = 100 * major + (*rest == '.' ? smaller(strtoul(rest + 1, NULL, 10), 99) : 0) > NEWEST_VERSION;
    MUST(parser_expect(p, ".target"));
    do
        MUST(parser_word(p, &(struct token){0}));
    while (parser_accept(p, ","));
    if (parser_accept(p, ".address_size") && !parser_accept(p, "64"))
        parser_fail(p, PTX_UNSUPPORTED, p->token.line, "addresses must have 64 bits");
    return true;
}

static bool parse_file(struct parser *p) {
    struct ptx_module *module = p->module;
    uint64_t number;
    MUST(parse_count(p, UINT32_MAX, "a file's number", &number));
    MUST(p->token.kind == STRING || UNEXPECTED(p, "a path in quotes"));
    struct token quoted = parser_take(p);
    const char *path = parser_copy(p, (struct token){quoted.text + 1, quoted.length - 2});
    MUST(path && GROW(p, module->files, module->file_count, p->file_capacity));
    module->files[module->file_count++] = (struct source_file){(uint32_t)number, path};
    while (parser_accept(p, ","))
        MUST(parse_count(p, UINT64_MAX, "a file's time or size", &number));
    return true;
}

static bool parse_formals(struct parser *p, struct operand formals[MAX_OPERANDS]) {
    if (!parser_accept(p, "(") || parser_accept(p, ")"))
        return true;
    do {
        MUST(p->function->formal_count < MAX_OPERANDS - 1 ||
             TOO_LARGE(p, "a function has more than %d parameters and results", MAX_OPERANDS - 1));
        MUST(parse_formal(p, &formals[p->function->formal_count++]));
    } while (parser_accept(p, ","));
    return parser_expect(p, ")");
}

static bool parse_kernel_parameters(struct parser *p, struct ptx_kernel *kernel) {
    if (!parser_accept(p, "(") || parser_accept(p, ")"))
        return true;
    FREED struct ptx_parameter *list = NULL;
    size_t capacity = 0;
    do {
        MUST(GROW(p, list, kernel->parameter_count, capacity));
        MUST(parse_kernel_parameter(p, kernel, &list[kernel->parameter_count++]));
    } while (parser_accept(p, ","));
    MUST(kernel->parameters = parser_allocate(p, kernel->parameter_count * sizeof *list));
    memcpy(kernel->parameters, list, kernel->parameter_count * sizeof *list);
    return parser_expect(p, ")");
}

/* Reads directives such as `.maxntid 256, 1, 1`. Most of them only guide a GPU's compiler. */
static bool parse_tuning(struct parser *p, struct ptx_kernel *kernel) {
    static const char hints[] = "maxnreg minnctapersm maxnctapersm maxclusterrank noreturn abi_preserve "
                                "abi_preserve_control";
    for (;;) {
        struct token word = p->token;
        if (parser_accept(p, ".pragma")) {
            MUST(parser_skip_past(p, ";"));
            continue;
        }
        int which = token_index(word, "maxntid reqntid reqnctapercluster explicitcluster blocksareclusters");
        if (word.kind != DIRECTIVE || (which < 0 && token_index(word, hints) < 0))
            return true;
        parser_take(p);
        uint64_t extents[3] = {1, 1, 1};
        for (size_t i = 0; i < 3 && (i == 0 ? p->token.kind == NUMBER : parser_accept(p, ",")); i++)
            MUST(parse_count(p, UINT16_MAX, "a directive's number", &extents[i]));
        if (which == 0 || which == 1)
            kernel->max_threads = (unsigned)smaller(kernel->max_threads, extents[0] * extents[1] * extents[2]);
        for (size_t i = 0; which == 1 && i < 3; i++)
            kernel->required_block[i] = (unsigned)extents[i];
        MUST(which < 2 || note_unsupported(p, "the directive", word));
    }
}

/* Finds the function of this name, or makes it. Its symbol belongs to the module, so no scope may be open. */
static struct function *declare_function(struct parser *p, struct token name) {
    struct ptx_module *module = p->module;
    struct symbol *symbol = symbol_find(p, name, &(uint32_t){0});
    if (symbol && symbol->kind == A_FUNCTION)
        return module->functions[symbol->operand.slot];
    struct function *function = parser_allocate(p, sizeof *function);
    MUST(function && (function->name = parser_copy(p, name)) && (symbol = symbol_add(p, name, A_FUNCTION, 0)));
    MUST(make_room(&module->functions, module->function_count, &p->function_capacity, sizeof(void *)) == SN_OK ||
         NO_MEMORY(p));
    function->index = (uint32_t)module->function_count;
    module->functions[module->function_count++] = function;
    symbol->operand = (struct operand){IMMEDIATE, .slot = function->index, .value = FUNCTION_START + function->index};
    return function;
}

/* A function's results come before its name. */
static bool peek_name(struct parser *p, struct token *name) {
    struct token first = p->token;
    return (!parser_accept(p, "(") || parser_skip_past(p, ")")) && parser_word(p, name) && parser_rewind(p, first);
}

static bool parse_head(struct parser *p, struct ptx_kernel *kernel) {
    struct function *function = p->function;
    struct operand formals[MAX_OPERANDS];
    MUST(function->is_kernel || parse_formals(p, formals));
    function->result_count = function->formal_count;
    MUST(parser_word(p, &(struct token){0}));
    MUST(function->is_kernel ? parse_kernel_parameters(p, kernel) : parse_formals(p, formals));
    MUST(function->formals = parser_allocate(p, function->formal_count * sizeof *formals));
    memcpy(function->formals, formals, function->formal_count * sizeof *formals);
    return parse_tuning(p, kernel);
}

static bool parse_function(struct parser *p, bool is_kernel) {
    struct ptx_module *module = p->module;
    struct token name;
    struct scope scope;
    struct function *function, repeated;
    MUST(peek_name(p, &name) && (function = declare_function(p, name)) && scope_open(p, &scope));
    p->function = function->is_defined ? &repeated : function; /* A declaration may follow the definition. */
    *p->function =
        (struct function){function->name,      function->index,       is_kernel,
                          .slots = FIRST_SLOT, .frame_alignment = 16, .address_is_taken = function->address_is_taken};
    struct ptx_kernel kernel = {function->name, .max_threads = 1024, .function = function};
    bool is_whole = parse_head(p, &kernel), has_body = token_is(p->token, "{");
    if (is_whole && has_body)
        is_whole =
            function->is_defined ? MALFORMED_AT(p, name, "\"%.*s\" is defined twice", SHOWN(name)) : parse_body(p);
    p->function = NULL;
    MUST(is_whole && scope_close(p, scope));
    if (!has_body)
        return parser_expect(p, ";");
    MUST(ptx_rank(function) || NO_MEMORY(p));
    if (is_kernel) {
        MUST(GROW(p, module->kernels, module->kernel_count, p->kernel_capacity));
        module->kernels[module->kernel_count++] = kernel;
    }
    return true;
}

static bool parse_alias(struct parser *p) {
    struct token names[2];
    struct function *alias, *target;
    MUST(parser_word(p, &names[0]) && parser_expect(p, ",") && parser_word(p, &names[1]));
    MUST((alias = declare_function(p, names[0])) && (target = declare_function(p, names[1])));
    MUST((!alias->is_defined && target->is_defined && !target->is_kernel) ||
         MALFORMED(p, "an alias must be a new name for a function that is defined"));
    struct function copy = *target;
    copy.index = alias->index;
    copy.address_is_taken = alias->address_is_taken;
    *alias = copy;
    return parser_expect(p, ";");
}

static bool parse_directive(struct parser *p) {
    if (parser_accept(p, ".file"))
        return parse_file(p);
    if (parser_accept(p, ".section")) /* It is for debuggers. */
        return parser_skip_past(p, "}");
    if (parser_accept(p, ".pragma"))
        return parser_skip_past(p, ";");
    if (parser_accept(p, ".alias"))
        return parse_alias(p);
    bool is_extern = parser_accept(p, ".extern");
    if (p->token.kind == DIRECTIVE && token_index(p->token, "visible weak common") >= 0)
        parser_take(p);
    if (starts_variables(p->token))
        return parse_variables(p, is_extern);
    bool is_kernel = parser_accept(p, ".entry");
    MUST(is_kernel || parser_accept(p, ".func") || UNEXPECTED(p, "a function or a variable"));
    return parse_function(p, is_kernel);
}

static void parse_module(struct parser *p) {
    parser_take(p);
    for (bool is_well = parse_header(p); is_well && p->token.kind != END;)
        is_well = parse_directive(p);
    for (size_t i = 0; p->result == PTX_OK && i < p->module->function_count; i++)
        if (!p->module->functions[i]->is_defined)
            p->module->functions[i]->builtin = ptx_find_builtin(p->module->functions[i]);
}

enum ptx_result ptx_load(const char *text, size_t memory, struct ptx_module **out, char message[PTX_MESSAGE_SIZE]) {
    *message = '\0';
    if (strnlen(text, (size_t)PTX_MAX_TEXT + 1) > PTX_MAX_TEXT) {
        snprintf(message, PTX_MESSAGE_SIZE, "the PTX has more than %d MiB", PTX_MAX_TEXT >> 20);
        return PTX_TOO_LARGE;
    }
    FREED struct parser *p = calloc(1, sizeof *p);
    if (!p || !(p->module = calloc(1, sizeof *p->module)))
        return PTX_NO_MEMORY;
    p->next = text;
    p->line = 1;
    p->message = message;
    p->memory = memory;
    parse_module(p);
    free(p->symbols);
    free(p->code);
    free(p->jumps);
    if (p->result == PTX_OK)
        *out = p->module;
    else
        ptx_unload(p->module);
    return p->result;
}

/* This decodes the part of the Itanium C++ ABI's mangling that kernels use: names, types, literals and lambdas. It
 * leaves out expressions and operators. The functions are named for the ABI's grammar.
 *
 * Each function gives the text of what it has read, or null. Once one has failed, they all do. */
#include "base/demangle.h"

#include <stdarg.h>
#include <stdio.h>

enum { MAX_DEPTH = 128, MAX_SUBSTITUTIONS = 1024, MAX_TEMPLATE_ARGUMENTS = 64 };

/* In the text of an array or a function, this marks where a pointer's star belongs: "float (*@) [4]". */
#define HOLE "\1"
/* A pack's elements are joined by this, so that an expansion can take them apart. */
#define PACK "\2"

struct parser {
    const char *at;
    char *room, *room_end;
    bool has_failed, is_in_lambda;
    bool was_const; /* whether the last name was that of a const member function */
    unsigned depth;
    size_t pack_index, pack_size; /* during a pack's expansion: the element to use, and how many there are */
    struct substitution {
        const char *text;
        const char *source; /* for a type that has a template's parameter, whose meaning depends on where it is used */
    } substitutions[MAX_SUBSTITUTIONS];
    size_t substitution_count, parameters_read;
    struct template_arguments {
        const char *items[MAX_TEMPLATE_ARGUMENTS];
        size_t count;
    } arguments; /* those of the function whose type is being read */
};

static const char *type(struct parser *p);
static const char *compound_type(struct parser *p);
static const char *encoding(struct parser *p, bool is_address);
static const char *name(struct parser *p, bool is_function);
static const char *template_parameter(struct parser *p);

static const char *give_up(struct parser *p) {
    p->has_failed = true;
    return NULL;
}

PRINTF(2) static const char *text(struct parser *p, const char *format, ...) {
    if (p->has_failed)
        return NULL;
    va_list values;
    va_start(values, format);
    size_t capacity = (size_t)(p->room_end - p->room), length = (size_t)vsnprintf(p->room, capacity, format, values);
    va_end(values);
    if (length >= capacity)
        return give_up(p);
    p->room += length + 1;
    return p->room - length - 1;
}

static bool accept(struct parser *p, const char *code) {
    bool is_next = !p->has_failed && strncmp(p->at, code, strlen(code)) == 0;
    p->at += is_next ? strlen(code) : 0;
    return is_next;
}

static const char *expect(struct parser *p, const char *code, const char *result) {
    return accept(p, code) ? result : give_up(p);
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static size_t number(struct parser *p, size_t base) {
    size_t value = 0;
    for (; is_digit(*p->at) || (base == 36 && *p->at >= 'A' && *p->at <= 'Z'); p->at++)
        value = smaller(value * base + (size_t)(is_digit(*p->at) ? *p->at - '0' : *p->at - 'A' + 10), INT32_MAX);
    return value;
}

/* Reads "_" as 0, "0_" as 1, and so on. */
static size_t ordinal(struct parser *p, size_t base) {
    size_t value = *p->at == '_' ? 0 : number(p, base) + 1;
    expect(p, "_", "");
    return value;
}

static const char *remember(struct parser *p, const char *part) {
    if (!part || p->substitution_count == MAX_SUBSTITUTIONS)
        return give_up(p);
    p->substitutions[p->substitution_count++] = (struct substitution){part};
    return part;
}

/* Reads parts up to an E or the symbol's end, and joins them. */
static const char *list(struct parser *p, const char *(*read)(struct parser *), const char *separator,
                        struct template_arguments *keep) {
    const char *all = "";
    while (all && *p->at && *p->at != 'E') {
        const char *one = read(p);
        if (!one)
            return NULL;
        if (keep && keep->count < MAX_TEMPLATE_ARGUMENTS)
            keep->items[keep->count++] = one;
        bool is_pack = *one == *PACK;
        all = text(p, "%s%s%s", all, *all && one[is_pack] ? separator : "", one + is_pack);
    }
    return all;
}

/* Gives the text without its holes, and with a pack's elements as a list. */
static const char *plain(struct parser *p, const char *marked) {
    for (const char *mark; marked && *(mark = marked + strcspn(marked, HOLE PACK));)
        marked = text(p, "%.*s%s%s", (int)(mark - marked), marked, *mark == *PACK ? ", " : "", mark + 1);
    return marked;
}

static const char *parameters(struct parser *p) {
    const char *all = plain(p, list(p, type, ", ", NULL));
    return all ? text(p, "(%s)", strcmp(all, "void") == 0 ? "" : all) : NULL;
}

static const char *literal(struct parser *p) {
    static const char codes[] = "ijlmxy", *const suffixes[] = {"", "u", "l", "ul", "ll", "ull"};
    if (accept(p, "_Z"))
        return expect(p, "E", encoding(p, false));
    char code = *p->at;
    const char *kind = type(p), *sign = accept(p, "n") ? "-" : "", *digits = p->at;
    int length = (int)smaller(strspn(digits, "0123456789abcdef"), 64);
    p->at += length;
    if (!expect(p, "E", kind))
        return NULL;
    if (code == 'b')
        return *digits == '0' ? "false" : "true";
    if (strchr(codes, code))
        return text(p, "%s%.*s%s", sign, length, digits, suffixes[strchr(codes, code) - codes]);
    return length ? text(p, "(%s)%s%.*s", kind, sign, length, digits) : kind;
}

static void leave(struct parser **p) {
    (*p)->depth--;
}
/* Every cycle of calls passes through one of these. */
#define DESCEND(p)                                   \
    GUARD(struct parser *, leave) = (p);             \
    if (++(p)->depth > MAX_DEPTH || (p)->has_failed) \
    return give_up(p)

static const char *template_argument(struct parser *p) {
    DESCEND(p);
    if (accept(p, "L"))
        return literal(p);
    if (accept(p, "XadL_Z"))
        return expect(p, "EE", encoding(p, true));
    if (accept(p, "X")) /* The only other expression is a template's parameter. */
        return accept(p, "T") ? expect(p, "E", template_parameter(p)) : give_up(p);
    if (!accept(p, "J") && !accept(p, "I"))
        return type(p);
    const char *elements = expect(p, "E", list(p, template_argument, PACK, NULL));
    return elements ? text(p, PACK "%s", elements) : NULL;
}

static const char *template_arguments(struct parser *p, bool is_function) {
    struct template_arguments *kept = is_function ? &p->arguments : NULL;
    if (kept)
        kept->count = 0;
    const char *all = plain(p, expect(p, "E", list(p, template_argument, ", ", kept)));
    return all ? text(p, "<%s%s>", all, *all && all[strlen(all) - 1] == '>' ? " " : "") : NULL;
}

static const char *template_parameter(struct parser *p) {
    size_t index = ordinal(p, 10);
    p->parameters_read++;
    if (p->is_in_lambda)
        return text(p, "auto:%zu", index + 1);
    if (p->has_failed || index >= p->arguments.count)
        return give_up(p);
    const char *argument = p->arguments.items[index];
    if (*argument != *PACK)
        return argument;
    const char *element = "";
    p->pack_size = 0;
    for (const char *at = argument; argument[1] && at; at = strchr(at + 1, *PACK))
        element = p->pack_size++ == p->pack_index ? at + 1 : element;
    return text(p, "%.*s", (int)strcspn(element, PACK), element);
}

/* Reads the pattern once for each element of its pack. */
static const char *pack_expansion(struct parser *p) {
    const char *pattern = p->at, *all = "";
    size_t substitution_count = p->substitution_count;
    if (p->pack_index != SIZE_MAX)
        return give_up(p); /* Nested expansions could take exponential time. */
    p->pack_size = SIZE_MAX;
    for (p->pack_index = 0; all && p->pack_index < p->pack_size; p->pack_index++) {
        p->at = pattern;
        p->substitution_count = substitution_count;
        const char *one = type(p);
        all = one && p->pack_size != SIZE_MAX ? text(p, "%s" PACK "%s", all, p->pack_size ? one : "") : give_up(p);
    }
    p->pack_index = SIZE_MAX;
    return all;
}

static const char *source_name(struct parser *p) {
    size_t length = number(p, 10);
    if (length == 0 || strnlen(p->at, length) < length)
        return give_up(p);
    const char *identifier = p->at;
    p->at += length;
    return strncmp(identifier, "_GLOBAL__N", 10) == 0 ? "(anonymous namespace)"
                                                      : text(p, "%.*s", (int)length, identifier);
}

static const char *unqualified_name(struct parser *p) {
    if (accept(p, "Ut"))
        return text(p, "{unnamed type#%zu}", ordinal(p, 10) + 1);
    if (accept(p, "cl"))
        return "operator()";
    if (accept(p, "Ul")) {
        bool was_in_lambda = p->is_in_lambda;
        p->is_in_lambda = true;
        const char *taken = expect(p, "E", parameters(p));
        p->is_in_lambda = was_in_lambda;
        return taken ? text(p, "{lambda%s#%zu}", taken, ordinal(p, 10) + 1) : NULL;
    }
    accept(p, "L"); /* internal linkage */
    const char *identifier = source_name(p);
    while (identifier && accept(p, "B")) {
        const char *tag = source_name(p);
        identifier = tag ? text(p, "%s[abi:%s]", identifier, tag) : NULL;
    }
    return identifier;
}

static const char *substitution(struct parser *p) {
    if (accept(p, "t"))
        return "std";
    if (accept(p, "a"))
        return "std::allocator";
    size_t index = ordinal(p, 36);
    if (p->has_failed || index >= p->substitution_count)
        return give_up(p);
    if (!p->substitutions[index].source)
        return p->substitutions[index].text;
    const char *after = p->at;
    size_t count = p->substitution_count;
    p->at = p->substitutions[index].source;
    const char *meaning = compound_type(p);
    p->at = after;
    p->substitution_count = count;
    return meaning;
}

/* Reads a name's next component, and gives the name so far. */
static const char *component(struct parser *p, const char *prefix, bool is_function) {
    if (!*prefix && accept(p, "T"))
        return template_parameter(p);
    bool is_arguments = *prefix && accept(p, "I");
    const char *next = is_arguments ? template_arguments(p, is_function) : unqualified_name(p);
    return next ? text(p, "%s%s%s", prefix, is_arguments || !*prefix ? "" : "::", next) : NULL;
}

static const char *local_name(struct parser *p) {
    const char *function = expect(p, "E", encoding(p, false)), *entity = function ? name(p, false) : NULL;
    if (p->at[0] == '_' && is_digit(p->at[1])) /* This tells apart entities of one name. */
        p->at += 2;
    return entity ? text(p, "%s::%s", function, entity) : NULL;
}

/* Each prefix of a name can be substituted later. The caller decides that for the whole name. */
static const char *name(struct parser *p, bool is_function) {
    DESCEND(p);
    if (accept(p, "Z"))
        return local_name(p);
    bool is_nested = accept(p, "N");
    bool is_const = accept(p, "K");
    bool is_in_std = strncmp(p->at, "St", 2) == 0, is_known = accept(p, "S");
    const char *so_far = is_known ? substitution(p) : component(p, "", is_function);
    for (; so_far && (is_nested ? !accept(p, "E") : is_in_std || *p->at == 'I'); is_known = is_in_std = false) {
        so_far = is_known ? so_far : remember(p, so_far);
        bool is_last = !is_nested && *p->at == 'I';
        so_far = so_far ? component(p, so_far, is_function) : NULL;
        if (is_last)
            break;
    }
    p->was_const = is_const;
    return so_far;
}

/* Reads a function or a variable that is named inside a type. c++filt spells a function's address in three ways. */
static const char *encoding(struct parser *p, bool is_address) {
    struct template_arguments outer = p->arguments;
    bool is_nested = *p->at == 'N';
    const char *entity = name(p, true), *result = NULL, *taken = "";
    bool is_const = p->was_const;
    if (entity && *p->at != 'E') {
        if (*entity && entity[strlen(entity) - 1] == '>') /* Only a template's type has its result. */
            result = plain(p, type(p));
        taken = parameters(p);
    }
    p->arguments = outer;
    if (p->has_failed)
        return NULL;
    if (!is_address)
        return text(p, "%s%s%s", entity, taken, is_const ? " const" : "");
    if (result)
        return text(p, "&(%s %s%s)", result, entity, taken);
    return is_nested || !*taken ? text(p, "&%s", entity) : text(p, "&(%s%s)", entity, taken);
}

/* Makes a pointer, a reference or a qualified type. */
static const char *derive(struct parser *p, const char *suffix) {
    const char *base = type(p), *hole = base ? strchr(base, *HOLE) : NULL;
    if (!hole)
        return base ? text(p, "%s%s", base, suffix) : NULL;
    int before = (int)(hole - base);
    if (hole[1] == ')')
        return text(p, "%.*s%s%s", before, base, suffix, hole);
    if (*suffix == ' ') /* An array's qualifiers are those of its elements. */
        return text(p, "%.*s%s %s", before, base, suffix + 1, hole);
    return text(p, "%.*s(%s" HOLE ")%s%s", before, base, suffix, hole[1] == '[' ? " " : "", hole + 1);
}

/* Makes an array of a type, or a function that returns it. */
static const char *append_to_hole(struct parser *p, const char *base, const char *suffix) {
    if (!base || !suffix)
        return NULL;
    const char *hole = strchr(base, *HOLE);
    return hole ? text(p, "%.*s%s%s", (int)(hole + 1 - base), base, suffix, hole + 1)
                : text(p, "%s " HOLE "%s", base, suffix);
}

static const char *compound_type(struct parser *p) {
    static const char *const suffixes[][2] = {{"P", "*"},         {"R", "&"},
                                              {"O", "&&"},        {"rK", " const restrict"},
                                              {"r", " restrict"}, {"VK", " const volatile"},
                                              {"V", " volatile"}, {"K", " const"}};
    for (size_t i = 0; i < COUNT_OF(suffixes); i++)
        if (accept(p, suffixes[i][0]))
            return derive(p, suffixes[i][1]);
    if (accept(p, "Dp"))
        return pack_expansion(p);
    if (accept(p, "F")) {
        const char *result = type(p);
        return append_to_hole(p, result, expect(p, "E", parameters(p)));
    }
    if (accept(p, "A")) {
        const char *length = accept(p, "T") ? template_parameter(p) : text(p, "%zu", number(p, 10));
        const char *suffix = expect(p, "_", length) ? text(p, "[%s]", length) : NULL;
        return append_to_hole(p, type(p), suffix);
    }
    return name(p, false);
}

static const char *type(struct parser *p) {
    static const char *const builtins[][2] = {{"v", "void"},
                                              {"b", "bool"},
                                              {"c", "char"},
                                              {"a", "signed char"},
                                              {"h", "unsigned char"},
                                              {"s", "short"},
                                              {"t", "unsigned short"},
                                              {"i", "int"},
                                              {"j", "unsigned int"},
                                              {"l", "long"},
                                              {"m", "unsigned long"},
                                              {"x", "long long"},
                                              {"y", "unsigned long long"},
                                              {"n", "__int128"},
                                              {"o", "unsigned __int128"},
                                              {"f", "float"},
                                              {"d", "double"},
                                              {"e", "long double"},
                                              {"g", "__float128"},
                                              {"w", "wchar_t"},
                                              {"Du", "char8_t"},
                                              {"Ds", "char16_t"},
                                              {"Di", "char32_t"},
                                              {"DF16_", "_Float16"},
                                              {"Dn", "decltype(nullptr)"}};
    DESCEND(p);
    for (size_t i = 0; i < COUNT_OF(builtins); i++)
        if (accept(p, builtins[i][0]))
            return builtins[i][1];
    const char *start = p->at;
    if (start[0] == 'S' && start[1] != 't' && accept(p, "S")) {
        const char *known = substitution(p);
        if (!known || *p->at != 'I') /* A substitution by itself adds no other. */
            return known;
        p->at = start;
    }
    size_t parameters_before = p->parameters_read;
    const char *compound = remember(p, compound_type(p));
    if (compound && p->parameters_read > parameters_before)
        p->substitutions[p->substitution_count - 1].source = start;
    return compound;
}

/* A kernel cannot be a member of a class, so only namespaces come before its identifier. */
struct demangled demangle(const char *symbol, char room[DEMANGLING_ROOM]) {
    struct parser parser = {symbol, room, room + DEMANGLING_ROOM, .pack_index = SIZE_MAX}, *p = &parser;
    bool is_mangled = accept(p, "_Z"), is_nested = accept(p, "N");
    const char *so_far = is_mangled ? component(p, "", false) : NULL;
    while (so_far && is_nested && *p->at != 'I' && *p->at != 'E')
        so_far = remember(p, so_far) ? component(p, so_far, false) : NULL;
    if (!so_far)
        return (struct demangled){symbol, ""};
    struct demangled out = {so_far, ""};
    bool is_template = accept(p, "I");
    if (is_template)
        out.arguments = remember(p, so_far) ? template_arguments(p, true) : NULL;
    if (is_nested)
        expect(p, "E", "");
    if (is_template)
        type(p);
    const char *taken = *p->at ? parameters(p) : NULL;
    out.parameters = *p->at || p->has_failed ? NULL : taken;
    return out;
}

sn_status short_name(const char *symbol, char *out, size_t capacity) {
    FREED char *room = malloc(DEMANGLING_ROOM);
    if (!room)
        return fail_no_memory();
    struct demangled parts = demangle(symbol, room);
    snprintf(out, capacity, "%s%s", parts.name, parts.arguments ? parts.arguments : "<...>");
    return SN_OK;
}

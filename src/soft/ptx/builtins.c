/* The functions that the device provides: printf, a failed assert, malloc and free. Each runs for one lane. */
#include <inttypes.h>
#include <stdio.h>

#include "base/status.h"
#include "soft/ptx/machine.h"
#include "soft/ptx/real.h"

enum { MAX_STRING = 1 << 20, MAX_WIDTH = 9999 };

struct call {
    struct warp *warp;
    const struct instruction *in;
    unsigned lane;
};

/* Gives the bytes of one of the call's operands, and their number. */
static void *bytes_of(struct call call, unsigned index, size_t *size) {
    struct operand *operand = &call.in->operands[index];
    struct warp *warp = call.warp;
    *size = operand->kind == IN_FRAME ? smaller(operand->slot, 8) : 8;
    if (operand->kind == IN_FRAME)
        return warp->local + call.lane * warp->local_size + (warp->frame[call.lane] - LOCAL_START) + operand->value;
    return operand->kind == REGISTER ? &warp->registers[operand->slot][call.lane] : &operand->value;
}

static uint64_t argument(struct call call, unsigned index) {
    uint64_t value = 0;
    size_t size;
    const void *bytes = bytes_of(call, 1u + call.in->vector + index, &size);
    memcpy(&value, bytes, size);
    return value;
}

static const struct instruction *return_value(struct call call, uint64_t value) {
    size_t size;
    void *bytes = bytes_of(call, 1, &size);
    memcpy(bytes, &value, size);
    return call.in + 1;
}

static bool read_value(struct call call, uint64_t address, size_t size, uint64_t *out) {
    struct window window;
    *out = 0;
    if (!ptx_find_window(call.warp, call.in, call.lane, GENERIC, address, size, READS, &window))
        return false;
    memcpy(out, window.host + call.lane * window.stride + (address - window.start), size);
    return true;
}

/* Returns a copy on the heap, or null after a fault. */
static char *read_string(struct call call, uint64_t address, size_t limit) {
    FREED char *text = NULL;
    size_t capacity = 0;
    for (uint64_t length = 0, byte = 1; byte; length++) {
        if (MAKE_ROOM(text, length, capacity) != SN_OK) {
            ptx_fault(call.warp, call.in, call.lane, PTX_NO_MEMORY, "has a string that the host has no memory for");
            return NULL;
        }
        byte = 0;
        if (length < limit && !read_value(call, address + length, 1, &byte))
            return NULL;
        text[length] = (char)byte;
    }
    return TAKE(text);
}

struct printing {
    struct call call;
    FILE *out;
    const char *format;
    uint64_t next; /* the address of the next argument, before it is aligned */
    unsigned count;
};

static bool next_argument(struct printing *p, size_t size, uint64_t *out) {
    p->next = round_up(p->next, size) + size;
    p->count++;
    return read_value(p->call, p->next - size, size, out);
}

/* Reads a width or a precision. */
static bool read_amount(struct printing *p, int *out) {
    uint64_t amount = 0;
    if (*p->format == '*') {
        p->format++;
        if (!next_argument(p, 4, &amount))
            return false;
    }
    for (; *p->format >= '0' && *p->format <= '9'; p->format++)
        amount = smaller(10 * amount + (uint64_t)(*p->format - '0'), MAX_WIDTH);
    *out = (int32_t)amount > MAX_WIDTH ? MAX_WIDTH : (int32_t)amount < -MAX_WIDTH ? -MAX_WIDTH : (int32_t)amount;
    return true;
}

/* The format that the host's printf gets is built here, from flags and a letter that have been checked. */
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
static bool print_conversion(struct printing *p) {
    const char *start = p->format++, *flags = p->format;
    int flag_count = (int)smaller(strspn(flags, "-+ #0"), 8), width, precision = -1;
    p->format += flag_count;
    if (!read_amount(p, &width) || (*p->format == '.' && (p->format++, !read_amount(p, &precision))))
        return false;
    size_t halvings = strspn(p->format, "h"), doublings = strspn(p->format + halvings, "ljzt");
    p->format += halvings + doublings;
    char letter = *p->format, spec[32];
    p->format += letter != '\0';
    if (!letter || !strchr("diouxXcpsfFeEgGaA", letter)) { /* As on a GPU, what makes no sense is printed as it is. */
        fwrite(start, 1, letter == '%' ? 1 : (size_t)(p->format - start), p->out);
        return true;
    }
    bool is_integer = strchr("diouxX", letter);
    snprintf(spec, sizeof spec, "%%%.*s*.*%s%c", flag_count, flags, is_integer ? "ll" : "", letter);
    uint64_t value;
    if (!next_argument(p, letter == 'c' || (is_integer && !doublings) ? 4 : 8, &value))
        return false;
    if (is_integer) {
        enum type type = (strchr("di", letter) ? S8 : U8) + (doublings ? 3 : halvings > 1 ? 0 : halvings ? 1 : 2);
        fprintf(p->out, spec, width, precision, (long long)extend(width_of(type), value));
    } else if (letter == 's') {
        FREED char *text = value ? read_string(p->call, value, precision < 0 ? MAX_STRING : (size_t)precision) : NULL;
        if (value && !text)
            return false;
        fprintf(p->out, spec, width, precision, text ? text : "(null)");
    } else if (letter == 'c') {
        fprintf(p->out, spec, width, -1, (int)value);
    } else if (letter == 'p') {
        fprintf(p->out, spec, width, -1, (void *)(uintptr_t)value);
    } else {
        fprintf(p->out, spec, width, precision, as_double(value));
    }
    return true;
}

static STEP(print) {
    struct call call = {warp, in, first_of(lanes)};
    if (!argument(call, 0))
        return return_value(call, UINT64_MAX);
    FREED char *format = read_string(call, argument(call, 0), MAX_STRING), *text = NULL;
    size_t size = 0;
    struct printing p = {call, format ? open_memstream(&text, &size) : NULL, format, argument(call, 1)};
    if (!p.out)
        return format ? return_value(call, (uint64_t)-2) : NULL;
    bool is_well = true;
    while (is_well && *p.format)
        if (*p.format == '%')
            is_well = print_conversion(&p);
        else
            fputc(*p.format++, p.out);
    if (fclose(p.out) == 0 && is_well) {
        ptx_leave_memory(warp->worker);
        fwrite(text, 1, size, stdout);
        fflush(stdout);
        ptx_enter_memory(warp->worker);
    }
    return is_well ? return_value(call, p.count) : NULL;
}

static STEP(fail_assertion) {
    struct call call = {warp, in, first_of(lanes)};
    FREED char *condition = read_string(call, argument(call, 0), 300);
    FREED char *file = condition ? read_string(call, argument(call, 1), 300) : NULL;
    return file ? ptx_fault(warp, in, call.lane, PTX_ASSERTION, "fails the assertion `%s` of %s:%u", condition, file,
                            (uint32_t)argument(call, 2))
                : NULL;
}

static STEP(allocate) {
    struct call call = {warp, in, first_of(lanes)};
    const struct ptx_launch *launch = warp->block->grid->launch;
    ptx_leave_memory(warp->worker);
    uint64_t address = launch->memory->allocate(argument(call, 0), launch->device);
    ptx_enter_memory(warp->worker);
    return return_value(call, address);
}

static STEP(release) {
    struct call call = {warp, in, first_of(lanes)};
    uint64_t address = argument(call, 0);
    ptx_leave_memory(warp->worker);
    bool is_freed = !address || warp->block->grid->launch->memory->release(address);
    ptx_enter_memory(warp->worker);
    return is_freed
               ? in + 1
               : ptx_fault(warp, in, call.lane, PTX_BAD_ADDRESS,
                           "frees address 0x%" PRIx64 ", which malloc did not give, or which is free already", address);
}

step *ptx_find_builtin(const struct function *function) {
    static const struct {
        const char *name;
        uint32_t results, parameters;
        step *run;
    } builtins[] = {{"vprintf", 1, 2, print},
                    {"__assertfail", 0, 5, fail_assertion},
                    {"malloc", 1, 1, allocate},
                    {"free", 0, 1, release}};
    for (size_t i = 0; i < COUNT_OF(builtins); i++)
        if (strcmp(function->name, builtins[i].name) == 0 && function->result_count == builtins[i].results &&
            function->formal_count == builtins[i].results + builtins[i].parameters)
            return builtins[i].run;
    return NULL;
}

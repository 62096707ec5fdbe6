#include "report.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <wchar.h>

#include "command.h"

static _Thread_local char reason[FAILURE_SIZE];
static _Thread_local bool is_unsupported;

bool fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    is_unsupported = false;
    return false;
}

static const char *limit_behind(int error) {
    switch (error) {
    case EMFILE:
        return "; raise the limit on open files (ulimit -n)";
    case EFBIG:
        return "; raise the limit on file size (ulimit -f)";
    case EAGAIN:
        return "; raise the limit on processes (ulimit -u) or on memory (ulimit -v)";
    case ENOMEM:
        return "; check the limit on memory (ulimit -v)";
    default:
        return "";
    }
}

bool fail_system(int error, const char *format, ...) {
    char what[FAILURE_SIZE / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    return fail("%s: %s%s", what, strerror(error), limit_behind(error));
}

bool ok(sn_status status) {
    if (status == SN_OK)
        return true;
    fail("%s", sn_last_error());
    is_unsupported = status == SN_UNSUPPORTED;
    return false;
}

bool failure_is_unsupported(void) {
    return is_unsupported;
}

const char *failure(void) {
    return reason;
}

/* Gives the length of the UTF-8 character that `text` begins with, or 0 if it is malformed. */
static int read_character(const char *text, uint32_t *code) {
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    *code = (unsigned char)*text;
    if (*code < 0x80)
        return 1;
    if (*code < 0xC0 || *code >= 0xF8)
        return 0;
    int length = *code >= 0xF0 ? 4 : *code >= 0xE0 ? 3 : 2;
    *code &= 0x7FU >> length;
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        *code = *code << 6 | ((unsigned char)text[i] & 0x3FU);
    }
    bool is_surrogate = *code >= 0xD800 && *code <= 0xDFFF;
    return *code >= least[length] && *code <= 0x10FFFF && !is_surrogate ? length : 0;
}

/* Besides the C0 and C1 controls, these are the characters that break a line or reverse its direction. */
static bool is_control(uint32_t code) {
    return code < ' ' || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* Copies as much of `text` as fits, with a backslash before each character that is in `special`. Gives its end. */
static char *escape(const char *text, const char *special, char *out, size_t size) {
    enum { ROOM = sizeof "\\u0000" };
    const char *last = out + size - ROOM;
    *out = '\0';
    for (int length; *text && out <= last; text += length ? length : 1) {
        uint32_t code;
        if ((length = read_character(text, &code)) == 0)
            out += snprintf(out, ROOM, "\\x%02x", (unsigned char)*text);
        else if (is_control(code))
            out += snprintf(out, ROOM, "\\u%04x", (uint16_t)code);
        else
            out += snprintf(out, ROOM, "%s%.*s", strchr(special, *text) ? "\\" : "", length, text);
    }
    return out;
}

/* A note is one write, so that the notes of a producer and a consumer on the same terminal do not mix. */
__attribute__((format(printf, 1, 0))) static void write_note(const char *format, va_list arguments) {
    char raw[FAILURE_SIZE], line[FAILURE_SIZE];
    vsnprintf(raw, sizeof raw, format, arguments);
    escape(raw, "", line, sizeof line);
    fprintf(stderr, "sennet: %s\n", line);
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_note(format, arguments);
    va_end(arguments);
}

void refuse_usage(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_note(format, arguments);
    va_end(arguments);
    exit(EXIT_USAGE);
}

bool note_driver(void) {
    const char *driver;
    if (!ok(sn_driver_name(&driver)))
        return false;
    note("using the %s driver", driver);
    return true;
}

bool flush_output(void) {
    static int first_error; /* The stream remembers that it failed, but not why. */
    if ((fflush(stdout) != 0 || ferror(stdout)) && !first_error)
        first_error = errno ? errno : EIO;
    return !first_error || first_error == EPIPE || fail_system(first_error, "cannot write to standard output");
}

const char *quote(const char *name, char out[static QUOTED_SIZE]) {
    stpcpy(escape(name, "\"\\", stpcpy(out, "\""), QUOTED_SIZE - 2), "\"");
    return out;
}

const char *as_word(const char *name, char out[static QUOTED_SIZE]) {
    return strlen(quote(name, out)) == strlen(name) + 2 && !strchr(name, ' ') ? name : out;
}

const char *make_printable(const char *text, char *out, size_t size) {
    escape(text, "", out, size);
    return out;
}

int fit_text(const char *line, int *columns) {
    int size = 0, used = 0;
    uint32_t code;
    for (int length; (length = read_character(line + size, &code)) > 0 && !is_control(code); size += length) {
        int width = abs(wcwidth((wchar_t)code)); /* That is -1 for a character that the locale lacks. */
        if (width > *columns - used)
            break;
        used += width;
    }
    *columns = used;
    return size;
}

const char *format_size(double bytes, char out[static 32]) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    size_t unit = 0;
    for (; bytes >= 1000 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1000;
    snprintf(out, 32, "%.*f %s", unit > 0, bytes, units[unit]);
    return out;
}

const char *format_uuid(sn_uuid uuid, char out[static 48]) {
    char *at = stpcpy(out, "GPU");
    for (size_t i = 0; i < sizeof uuid.bytes; i++)
        at += snprintf(at, 4, "%s%02x", i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", uuid.bytes[i]);
    return out;
}

void print_json_string(const char *text) {
    if (!text) {
        printf("null");
        return;
    }
    putchar('"');
    for (int length; *text; text += length ? length : 1) {
        uint32_t code;
        if ((length = read_character(text, &code)) == 0)
            printf("\\ufffd");
        else if (is_control(code))
            printf("\\u%04x", code);
        else
            printf("%s%.*s", code == '"' || code == '\\' ? "\\" : "", length, text);
    }
    putchar('"');
}

const char *json_bool(bool value) {
    return value ? "true" : "false";
}

double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

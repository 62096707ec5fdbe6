#include "report.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "command.h"

static _Thread_local char reason[FAILURE_SIZE];

bool fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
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
    return status == SN_OK || fail("%s", sn_last_error());
}

const char *failure(void) {
    return reason;
}

/* A note is one write, so that the notes of a producer and a consumer on the same terminal do not mix. */
__attribute__((format(printf, 1, 0))) static void write_note(const char *format, va_list arguments) {
    char line[FAILURE_SIZE];
    vsnprintf(line, sizeof line, format, arguments);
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

/* Gives the length of the UTF-8 character that `text` begins with, or 0 if it is malformed. */
static int character_length(const unsigned char *text) {
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    if (*text < 0x80)
        return 1;
    if (*text < 0xC0 || *text >= 0xF8)
        return 0;
    int length = *text >= 0xF0 ? 4 : *text >= 0xE0 ? 3 : 2;
    uint32_t code = *text & (0x7FU >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3FU);
    }
    bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= least[length] && code <= 0x10FFFF && !is_surrogate ? length : 0;
}

void print_json_string(const char *text) {
    if (!text) {
        printf("null");
        return;
    }
    putchar('"');
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        int length = character_length(at);
        if (length == 0)
            printf("\\ufffd");
        else if (*at < ' ')
            printf("\\u%04x", *at);
        else
            printf("%s%.*s", *at == '"' || *at == '\\' ? "\\" : "", length, (const char *)at);
        at += length ? length : 1;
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

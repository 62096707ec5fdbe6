/* What the tool says. A function that can fail gives false, having left the reason with fail() or ok(). */
#pragma once

#include <sennet/core.h>

#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))

enum { FAILURE_SIZE = 1024 };

/* Keeps a reason for failure(), and gives false. */
PRINTF_LIKE bool fail(const char *format, ...);

/* Tells whether a call of the library's succeeded, and keeps its message if not. */
bool ok(sn_status status);

const char *failure(void);

/* Writes a line to standard error. */
PRINTF_LIKE void note(const char *format, ...);

/* Writes a line to standard error, and exits with EXIT_USAGE. */
PRINTF_LIKE _Noreturn void refuse_usage(const char *format, ...);

/* Starts the driver, and notes which it is. */
bool note_driver(void);

/* Fails if anything printed so far was lost, unless that is because the reader has left. */
bool flush_output(void);

/* Prints a JSON string, or null. Bytes that are not UTF-8 become U+FFFD. */
void print_json_string(const char *text);

const char *json_bool(bool value);

/* Of CLOCK_MONOTONIC. */
double seconds_now(void);

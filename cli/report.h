/* The tool's messages. A function that fails records the reason with fail() or ok(), and returns false. */
#pragma once

#include <sennet/store.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define DIGITS "0123456789"
#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))

/* This has room for the library's longest message, and for the tool's own words around it. */
enum { FAILURE_SIZE = 4096 + 512 };

/* Records a reason for failure(), and returns false. */
PRINTF_LIKE bool fail(const char *format, ...);

/* The same for a system call's `error`. This adds its description, and names the resource limit that can cause it. */
__attribute__((format(printf, 2, 3))) bool fail_system(int error, const char *format, ...);

/* Tells whether a library call succeeded, and records its message if not. */
bool ok(sn_status status);

/* Tells whether the reason that this thread recorded last is a library call's SN_UNSUPPORTED. */
bool failure_is_unsupported(void);

/* Gives the reason that this thread recorded last. */
const char *failure(void);

/* Writes a line to standard error, with any control characters escaped. */
PRINTF_LIKE void note(const char *format, ...);

/* Writes a line to standard error, and exits with EXIT_USAGE. */
PRINTF_LIKE _Noreturn void refuse_usage(const char *format, ...);

/* Starts the driver, and writes its name to standard error. */
bool note_driver(void);

/* Fails if anything printed so far was lost, unless that is because the reader has left. */
bool flush_output(void);

/* Writes a key or another name with quotes and escapes, so that it cannot drive a terminal. */
enum { QUOTED_SIZE = 6 * SN_STORE_MAX_KEY_SIZE + 16 };
const char *quote(const char *name, char out[static QUOTED_SIZE]);
#define QUOTED(name) quote(name, (char[QUOTED_SIZE]){0})

/* Gives the name itself if it is one plain word, or else quotes it. */
const char *as_word(const char *name, char out[static QUOTED_SIZE]);
#define WORD(name) as_word(name, (char[QUOTED_SIZE]){0})

/* Copies as much of `text` as fits, with its control characters escaped. */
const char *make_printable(const char *text, char *out, size_t size);

/* Gives how many bytes of a printable line fit in `*columns` of a terminal, and sets that to the columns that they
 * take. */
int fit_text(const char *line, int *columns);

/* Writes a size or a rate such as "1.5 GB". */
const char *format_size(double bytes, char out[static 32]);
#define SIZE_TEXT(bytes) format_size((double)(bytes), (char[32]){0})

/* Writes the form that nvidia-smi prints and CUDA_VISIBLE_DEVICES takes. */
const char *format_uuid(sn_uuid uuid, char out[static 48]);
#define UUID_TEXT(uuid) format_uuid(uuid, (char[48]){0})

/* Prints a JSON string, or null. Bytes that are not UTF-8 become U+FFFD. */
void print_json_string(const char *text);

const char *json_bool(bool value);

/* Reads CLOCK_MONOTONIC. */
double seconds_now(void);

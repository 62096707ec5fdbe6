/* A strict reader of JSON (RFC 8259), and a writer.
 *
 * The reader builds no tree: the caller asks for each value in turn, and skips those that it does not want.
 *
 *     JSON_READER(json, text, size, "the header");
 *     TRY(json_enter(&json, JSON_OBJECT));
 *     JSON_EACH(&json) {
 *         TRY(json_key_is(&json, "count") ? json_unsigned(&json, &count) : json_skip(&json));
 *     }
 *     TRY(json_finish(&json));
 *
 * Bad text is SN_BAD_MESSAGE, with the position of the byte. The caller must notice a key that appears twice. */
#pragma once

#include "base/status.h"

enum { JSON_MAX_DEPTH = 128 };
enum json_type { JSON_NONE, JSON_NULL, JSON_BOOLEAN, JSON_NUMBER, JSON_STRING, JSON_ARRAY, JSON_OBJECT };

/* Bytes that grow, and are followed by a zero. Start with all fields zero. */
struct text {
    char *bytes;
    size_t size, capacity;
    bool failed; /* memory ran out, and the text is incomplete */
};

static inline void text_free(struct text *text) {
    free(text->bytes);
}
/* Declares an empty text that is freed at the end of the scope. */
#define TEXT(name) __attribute__((cleanup(text_free))) struct text name = {0}

/* The writer. These never fail: call text_status() once, before you use the bytes. */
void text_add(struct text *text, const char *bytes, size_t size);
PRINTF(2) void text_print(struct text *text, const char *format, ...);
/* Adds a JSON string, with its quotes. A byte that is not UTF-8 becomes one of \udc80 to \udcff, as in Python, which
 * strict readers refuse: check is_utf8() first if they are to read it. */
void text_quote(struct text *text, const char *string);
sn_status text_status(const struct text *text);

bool is_utf8(const char *string);

struct json {
    const char *start, *at, *end;
    const char *what; /* begins each message, as in "the header is malformed at byte 7: ..." */
    struct text key;  /* of the last member that json_next() came to. It may hold zeros. */
    struct text string;
    size_t depth;
    bool allows_escaped_bytes; /* reads \udc80 to \udcff as one byte each; see text_quote() */
    bool just_entered;
    char closers[JSON_MAX_DEPTH];
};

static inline void json_free(struct json *json) {
    text_free(&json->key);
    text_free(&json->string);
}
/* Declares a reader of `size` bytes, which need no zero after them. */
#define JSON_READER(name, bytes, size, what) \
    __attribute__((cleanup(json_free))) struct json name = {bytes, bytes, (const char *)(bytes) + (size), what}

/* Passes any spaces, and tells by its first byte what the next value is. JSON_NONE means that no value begins there. */
enum json_type json_peek(struct json *json);
/* Goes into an array or an object. */
sn_status json_enter(struct json *json, enum json_type type);
/* Moves to the next value of the innermost array or object, reading its key if it has one, or else leaves that array or
 * object. The caller must then read or skip the value. */
sn_status json_next(struct json *json, bool *found);
/* Runs its body for each value of the array or object that was just entered, and returns any failure. */
#define JSON_EACH(json) JSON_EACH_WITH(json, PASTE(step_, __COUNTER__))
#define JSON_EACH_WITH(json, step)                                                                      \
    for (struct json_step step; step.status = json_next(json, &step.found), step.status || step.found;) \
        if (step.status)                                                                                \
            return step.status;                                                                         \
        else
struct json_step {
    sn_status status;
    bool found;
};

bool json_key_is(const struct json *json, const char *key);
/* These give a C string, so they refuse one that holds \u0000. A key lasts until the next key is read, and a string
 * until the next string is. */
sn_status json_key(struct json *json, const char **out);
sn_status json_string(struct json *json, const char **out);
/* These refuse a fraction, an exponent, and a number that does not fit. */
sn_status json_unsigned(struct json *json, uint64_t *out);
sn_status json_signed(struct json *json, int64_t *out);
/* Checks a value of any type, and passes it. It leaves `key` and `string` alone. */
sn_status json_skip(struct json *json);
/* Checks that only spaces are left. */
sn_status json_finish(struct json *json);

/* Fails at the reader's position, for a reason of the caller's. */
#define json_fail(json, ...) (json_explain(json), explain_more(__VA_ARGS__), failure(SN_BAD_MESSAGE))
RARE void json_explain(const struct json *json);

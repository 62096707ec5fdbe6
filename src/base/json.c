#include "base/json.h"

#include <stdarg.h>
#include <stdio.h>

/* Makes room for `size` more bytes and a zero. */
static bool text_reserve(struct text *text, size_t size) {
    if (text->failed || size < text->capacity - text->size)
        return !text->failed;
    size_t capacity = text->size + text->size / 2 + size + 64;
    char *bytes = realloc(text->bytes, capacity);
    text->failed = !bytes;
    if (bytes)
        *text = (struct text){bytes, text->size, capacity};
    return bytes != NULL;
}

void text_add(struct text *text, const char *bytes, size_t size) {
    if (!text_reserve(text, size))
        return;
    if (size > 0)
        memcpy(text->bytes + text->size, bytes, size);
    text->bytes[text->size += size] = '\0';
}

void text_print(struct text *text, const char *format, ...) {
    for (size_t size = 0; text_reserve(text, size);) {
        va_list arguments;
        va_start(arguments, format);
        size = (size_t)vsnprintf(text->bytes + text->size, text->capacity - text->size, format, arguments);
        va_end(arguments);
        if (size < text->capacity - text->size) {
            text->size += size;
            return;
        }
    }
}

static bool needs_escape(char byte) {
    return (unsigned char)byte < ' ' || byte == '"' || byte == '\\';
}

sn_status text_status(const struct text *text) {
    return text->failed ? fail_no_memory() : SN_OK;
}

static bool is_surrogate(uint32_t code) {
    return code >= 0xd800 && code < 0xe000;
}

/* Gives the length of the character at `at`, or 0 if it is not valid UTF-8. */
static size_t character_size(const char *at, const char *end) {
    static const uint32_t lowest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    unsigned lead = (unsigned char)*at;
    if (lead < 0x80)
        return 1;
    size_t size = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    if (lead < 0xc0 || lead >= 0xf8 || size > (size_t)(end - at))
        return 0;
    uint32_t code = lead & 0x7fU >> size;
    for (size_t i = 1; i < size; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    return code >= lowest[size] && code <= 0x10ffff && !is_surrogate(code) ? size : 0;
}

void text_quote(struct text *text, const char *string) {
    text_add(text, "\"", 1);
    for (const char *end = string + strlen(string);; string++) {
        const char *plain = string;
        for (size_t size; !needs_escape(*string) && (size = character_size(string, end)) > 0;)
            string += size;
        text_add(text, plain, (size_t)(string - plain));
        unsigned byte = (unsigned char)*string;
        if (byte == 0)
            break;
        text_print(text, byte < ' ' ? "\\u%04x" : byte < 0x80 ? "\\%c" : "\\udc%02x", byte);
    }
    text_add(text, "\"", 1);
}

bool is_utf8(const char *string) {
    size_t size = 1;
    for (const char *end = string + strlen(string); string < end && size > 0; string += size)
        size = character_size(string, end);
    return size > 0;
}

/* A surrogate here is an escaped byte. */
static void add_character(struct text *text, uint32_t code) {
    size_t size = code < 0x80 || is_surrogate(code) ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    char bytes[4];
    for (size_t i = size - 1; i > 0; i--, code >>= 6)
        bytes[i] = (char)(0x80 | (code & 0x3f));
    bytes[0] = (char)(size == 1 ? code : 0xf00U >> size | code);
    text_add(text, bytes, size);
}

void json_explain(const struct json *json) {
    explain("%s is malformed at byte %zu: ", json->what, (size_t)(json->at - json->start));
}

static sn_status refuse(const struct json *json, const char *wanted) {
    if (json->at == json->end)
        return json_fail(json, "it ends where %s should be", wanted);
    int size = 0;
    while (size < 16 && json->at + size < json->end && json->at[size] >= ' ' && json->at[size] <= '~')
        size++;
    if (size == 0)
        return json_fail(json, "%s should be there, not the byte 0x%02x", wanted, (unsigned char)*json->at);
    return json_fail(json, "%s should be there, not `%.*s`", wanted, size, json->at);
}

/* Gives the next byte, or 0 at the end. */
static char current(const struct json *json) {
    return (char)(json->at < json->end ? *json->at : 0);
}

static bool take(struct json *json, const char *word) {
    size_t size = strlen(word);
    bool found = size <= (size_t)(json->end - json->at) && memcmp(json->at, word, size) == 0;
    json->at += found ? size : 0;
    return found;
}

static char pass_spaces(struct json *json) {
    char byte;
    while ((byte = current(json)) == ' ' || byte == '\n' || byte == '\r' || byte == '\t')
        json->at++;
    return byte;
}

static bool is_digit(char byte) {
    return byte >= '0' && byte <= '9';
}

enum json_type json_peek(struct json *json) {
    switch (pass_spaces(json)) {
    case '{':
        return JSON_OBJECT;
    case '[':
        return JSON_ARRAY;
    case '"':
        return JSON_STRING;
    case 't':
    case 'f':
        return JSON_BOOLEAN;
    case 'n':
        return JSON_NULL;
    default:
        return current(json) == '-' || is_digit(current(json)) ? JSON_NUMBER : JSON_NONE;
    }
}

static sn_status read_hex(struct json *json, uint32_t *code) {
    *code = 0;
    for (int i = 0; i < 4; i++, json->at++) {
        char byte = current(json), letter = (char)(byte | 0x20);
        if (!is_digit(byte) && (letter < 'a' || letter > 'f'))
            return refuse(json, "a hexadecimal digit");
        *code = *code << 4 | (uint32_t)(is_digit(byte) ? byte - '0' : letter - 'a' + 10);
    }
    return SN_OK;
}

/* Reads what follows a backslash. */
static sn_status read_escape(struct json *json, uint32_t *code) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, current(json), sizeof letters - 1);
    if (letter) {
        json->at++;
        *code = (uint32_t)meanings[letter - letters];
        return SN_OK;
    }
    if (!take(json, "u"))
        return refuse(json, "the letter of an escape");
    TRY(read_hex(json, code));
    if (!is_surrogate(*code) || (json->allows_escaped_bytes && *code >= 0xdc80 && *code <= 0xdcff))
        return SN_OK;
    uint32_t low = 0;
    if (*code < 0xdc00 && take(json, "\\u"))
        TRY(read_hex(json, &low));
    if (low < 0xdc00 || !is_surrogate(low))
        return json_fail(json, "a string has half of a surrogate pair");
    *code = 0x10000 + ((*code & 0x3ff) << 10 | (low & 0x3ff));
    return SN_OK;
}

/* With a null `out`, this only checks the string. */
static sn_status read_string(struct json *json, struct text *out) {
    if (json_peek(json) != JSON_STRING)
        return refuse(json, "a string");
    json->at++;
    if (out)
        out->size = 0;
    for (;;) {
        const char *plain = json->at;
        for (size_t size; !needs_escape(current(json)); json->at += size)
            if ((size = character_size(json->at, json->end)) == 0)
                return json_fail(json, "a string is not UTF-8");
        if (out)
            text_add(out, plain, (size_t)(json->at - plain));
        if (take(json, "\""))
            return out ? text_status(out) : SN_OK;
        if (!take(json, "\\"))
            return json_fail(json, json->at == json->end ? "it ends inside a string"
                                                         : "a string has a control character that is not escaped");
        uint32_t code = 0;
        TRY(read_escape(json, &code));
        if (out)
            add_character(out, code);
    }
}

static sn_status as_c_string(const struct json *json, const struct text *text, const char **out) {
    *out = text->bytes;
    return strlen(*out) == text->size ? SN_OK : json_fail(json, "the string \"%.40s...\" has a zero in it", *out);
}

bool json_key_is(const struct json *json, const char *key) {
    return json->key.size == strlen(key) && strcmp(json->key.bytes, key) == 0;
}

sn_status json_key(struct json *json, const char **out) {
    return as_c_string(json, &json->key, out);
}

sn_status json_string(struct json *json, const char **out) {
    TRY(read_string(json, &json->string));
    return as_c_string(json, &json->string, out);
}

static sn_status pass_digits(struct json *json) {
    if (!is_digit(current(json)))
        return refuse(json, "a digit");
    while (is_digit(current(json)))
        json->at++;
    return SN_OK;
}

static sn_status pass_number(struct json *json) {
    take(json, "-");
    if (!take(json, "0"))
        TRY(pass_digits(json));
    if (take(json, "."))
        TRY(pass_digits(json));
    if (!take(json, "e") && !take(json, "E"))
        return SN_OK;
    if (!take(json, "+"))
        take(json, "-");
    return pass_digits(json);
}

/* Reads an integer from `-most_below` to `most_above`, and gives it in two's complement. */
static sn_status read_integer(struct json *json, uint64_t most_below, uint64_t most_above, uint64_t *out) {
    if (json_peek(json) != JSON_NUMBER)
        return refuse(json, "an integer");
    const char *start = json->at;
    TRY(pass_number(json));
    bool negative = *start == '-', valid = !negative || most_below > 0;
    uint64_t value = 0;
    for (const char *at = start + negative; valid && at < json->at; at++)
        valid = is_digit(*at) && !__builtin_mul_overflow(value, 10U, &value) &&
                !__builtin_add_overflow(value, (unsigned)(*at - '0'), &value);
    *out = negative ? -value : value;
    if (valid && value <= (negative ? most_below : most_above))
        return SN_OK;
    int size = (int)smaller((size_t)(json->at - start), 40);
    json->at = start;
    return json_fail(json, "%.*s is not %s 64-bit integer", size, start, most_below ? "a signed" : "an unsigned");
}

sn_status json_unsigned(struct json *json, uint64_t *out) {
    return read_integer(json, 0, UINT64_MAX, out);
}

sn_status json_signed(struct json *json, int64_t *out) {
    return read_integer(json, UINT64_C(1) << 63, INT64_MAX, (uint64_t *)out);
}

sn_status json_enter(struct json *json, enum json_type type) {
    if (json_peek(json) != type)
        return refuse(json, type == JSON_OBJECT ? "an object" : "an array");
    if (json->depth == JSON_MAX_DEPTH)
        return json_fail(json, "it is nested more than %d deep", JSON_MAX_DEPTH);
    json->at++;
    json->closers[json->depth++] = type == JSON_OBJECT ? '}' : ']';
    json->just_entered = true;
    return SN_OK;
}

static sn_status advance(struct json *json, struct text *key, bool *found) {
    char closer = json->closers[json->depth - 1];
    bool is_first = json->just_entered;
    json->just_entered = false;
    if (!(*found = pass_spaces(json) != closer)) {
        json->at++;
        json->depth--;
        return SN_OK;
    }
    if (!is_first && !take(json, ","))
        return refuse(json, closer == '}' ? "',' or '}'" : "',' or ']'");
    if (closer == ']')
        return SN_OK;
    TRY(read_string(json, key));
    pass_spaces(json);
    return take(json, ":") ? SN_OK : refuse(json, "':'");
}

sn_status json_next(struct json *json, bool *found) {
    return advance(json, &json->key, found);
}

/* Passes a simple value, or enters an array or an object. */
static sn_status begin_value(struct json *json) {
    enum json_type type = json_peek(json);
    if (type == JSON_ARRAY || type == JSON_OBJECT)
        return json_enter(json, type);
    if (type == JSON_STRING)
        return read_string(json, NULL);
    if (type == JSON_NUMBER)
        return pass_number(json);
    return take(json, "null") || take(json, "true") || take(json, "false") ? SN_OK : refuse(json, "a value");
}

sn_status json_skip(struct json *json) {
    size_t depth = json->depth;
    do {
        TRY(begin_value(json));
        for (bool found = false; !found && json->depth > depth;)
            TRY(advance(json, NULL, &found));
    } while (json->depth > depth);
    return SN_OK;
}

sn_status json_finish(struct json *json) {
    pass_spaces(json);
    return json->at == json->end ? SN_OK : json_fail(json, "there is more after its end");
}

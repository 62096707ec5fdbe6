#include "store/protocol.h"

#include <stdio.h>

_Static_assert(sizeof(struct store_header) == 128 && sizeof(struct listed_entry) == 64 &&
                   sizeof(struct listed_totals) == 40,
               "these layouts are version 1 of the protocol");

/* Gives the number of bytes in the UTF-8 character at `text`, and its code, or 0 if it is not valid. */
static size_t read_character(const char *text, uint32_t *code) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if ((*code = *bytes) < 0x80)
        return 1;
    size_t size = *bytes < 0xc0 || *bytes > 0xf4 ? 0 : *bytes < 0xe0 ? 2 : *bytes < 0xf0 ? 3 : 4;
    *code &= 0x7fu >> size;
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3f);
    }
    return *code < smallest[size] || *code > 0x10ffff || (*code >= 0xd800 && *code <= 0xdfff) ? 0 : size;
}

sn_status check_key(const char *key) {
    REQUIRE(key);
    if (!*key)
        return fail(SN_INVALID_ARGUMENT, "the key is empty");
    if (strnlen(key, SN_STORE_MAX_KEY_SIZE + 1) > SN_STORE_MAX_KEY_SIZE)
        return fail(SN_LIMIT, "the key %s is longer than %d bytes", QUOTED_KEY(key), SN_STORE_MAX_KEY_SIZE);
    for (size_t at = 0, size; key[at]; at += size)
        if ((size = read_character(key + at, &(uint32_t){0})) == 0)
            return fail(SN_INVALID_ARGUMENT, "the key %s is not UTF-8 text, from byte %zu on", QUOTED_KEY(key), at);
    return SN_OK;
}

const char *quote_key(const char *key, char out[static QUOTED_KEY_SIZE]) {
    char *at = stpcpy(out, "\"");
    for (size_t size; *key && at < out + QUOTED_KEY_SIZE - sizeof "\\u0000...\""; key += size ? size : 1) {
        uint32_t code;
        if ((size = read_character(key, &code)) == 0)
            at += sprintf(at, "\\x%02x", (unsigned char)*key);
        else if (code < ' ' || (code >= 0x7f && code < 0xa0))
            at += sprintf(at, "\\u%04x", code);
        else
            at = mempcpy(code == '"' || code == '\\' ? stpcpy(at, "\\") : at, key, size);
    }
    stpcpy(at, *key ? "...\"" : "\"");
    return out;
}

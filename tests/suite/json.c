/* The reader and the writer of JSON. */
#include "base/json.h"
#include "harness.h"

/* The text is copied to the heap with nothing after it, so that a sanitizer sees any read past its end. */
static sn_status check_bytes(const char *text, size_t size) {
    FREED char *copy = malloc(size + !size);
    memcpy(copy, text, size);
    JSON_READER(json, copy, size, "the text");
    TRY(json_skip(&json));
    return json_finish(&json);
}

static sn_status check_text(const char *text) {
    return check_bytes(text, strlen(text));
}

COLD_TEST(json_of_every_kind_is_read_and_no_part_of_it_is) {
    const char text[] =
        " \t\r\n{\"a\" : [0,-0,12,-1.5,2e9,2.0E-3,1e+1, true,false,null,[],{},[{}]],\"\":\"\\u0000\x7f\","
        "\"a\":\"é€😀\\\"\\\\\\/\\b\\f\\n\\r\\t\\u00Ff\\ud83d\\ude00\"}";
    OK(check_text(text));
    for (size_t size = 0; size < strlen(text); size++)
        FAILS(SN_BAD_MESSAGE, "the text is malformed at byte", check_bytes(text, size));
}

COLD_TEST(json_that_is_wrong_is_refused_with_its_place) {
    static const char *const wrong[][2] = {{"[1,]", "byte 3: a value"},
                                           {"[,1]", "byte 1: a value"},
                                           {"[1 2]", "byte 3: ',' or ']'"},
                                           {"[1}", "byte 2: ',' or ']'"},
                                           {"{\"a\":1,}", "byte 7: a string"},
                                           {"{a:1}", "byte 1: a string"},
                                           {"{\"a\" 1}", "byte 5: ':'"},
                                           {"{} {}", "byte 3: there is more"},
                                           {"01", "there is more"},
                                           {"+1", "a value"},
                                           {"-", "a digit"},
                                           {"1.e1", "a digit"},
                                           {"1e", "a digit"},
                                           {"[NaN\n]", "a value should be there, not `NaN`"},
                                           {"True", "a value"},
                                           {"'a'", "a value"},
                                           {"\f1", "not the byte 0x0c"},
                                           {"\"\n\"", "a control character"},
                                           {"\"\\x41\"", "an escape"},
                                           {"\"\\u12g4\"", "hexadecimal"},
                                           {"\"\\ud83d\"", "half of a surrogate"},
                                           {"\"\\ud83d\\u0041\"", "half of a surrogate"},
                                           {"\"\\udc80\"", "half of a surrogate"},
                                           {"\"\x80\"", "not UTF-8"},
                                           {"\"\xc3\"", "not UTF-8"},
                                           {"\"\xc0\xaf\"", "not UTF-8"},
                                           {"\"\xed\xa0\x80\"", "not UTF-8"},
                                           {"\"\xf4\x90\x80\x80\"", "not UTF-8"}};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        FAILS(SN_BAD_MESSAGE, wrong[i][1], check_text(wrong[i][0]));
    FAILS(SN_BAD_MESSAGE, "there is more", check_bytes("{}\0", 3));
}

COLD_TEST(json_nests_to_its_limit) {
    enum { DEEPER = JSON_MAX_DEPTH + 1 };
    char text[2 * DEEPER];
    memset(text, '[', DEEPER);
    memset(text + DEEPER, ']', DEEPER);
    OK(check_bytes(text + 1, sizeof text - 2));
    FAILS(SN_BAD_MESSAGE, "more than 128 deep", check_bytes(text, sizeof text));
}

static sn_status read_unsigned(const char *text, uint64_t *out) {
    JSON_READER(json, text, strlen(text), "the text");
    return json_unsigned(&json, out);
}

static sn_status read_signed(const char *text, int64_t *out) {
    JSON_READER(json, text, strlen(text), "the text");
    return json_signed(&json, out);
}

COLD_TEST(json_integers_are_exact_or_refused) {
    uint64_t large = 0;
    int64_t number = 0;
    OK(read_unsigned("18446744073709551615", &large));
    EQUAL(large, UINT64_MAX);
    OK(read_signed("-9223372036854775808", &number));
    EQUAL(number, INT64_MIN);
    OK(read_signed(" 9223372036854775807", &number));
    EQUAL(number, INT64_MAX);
    for (const char *const *text = (const char *[]){"18446744073709551616", "-1", "-0", "1.0", "1e3", NULL}; *text;
         text++)
        FAILS(SN_BAD_MESSAGE, "is not an unsigned 64-bit integer", read_unsigned(*text, &large));
    FAILS(SN_BAD_MESSAGE, "is not a signed", read_signed("9223372036854775808", &number));
    FAILS(SN_BAD_MESSAGE, "is not a signed", read_signed("-9223372036854775809", &number));
    FAILS(SN_BAD_MESSAGE, "an integer should be there", read_signed("\"1\"", &number));
}

static sn_status expect_string(const char *text, const char *wanted, bool allows_escaped_bytes) {
    JSON_READER(json, text, strlen(text), "the text");
    json.allows_escaped_bytes = allows_escaped_bytes;
    const char *string;
    TRY(json_string(&json, &string));
    CHECK(strcmp(string, wanted) == 0);
    return json_finish(&json);
}

COLD_TEST(json_strings_are_decoded) {
    OK(expect_string("\"\"", "", false));
    OK(expect_string("\"\\\"\\\\\\/\\b\\f\\n\\r\\t\"", "\"\\/\b\f\n\r\t", false));
    OK(expect_string("\"\\u0041\\u00e9\\u20AC\\ud83d\\ude00\\udbff\\udfff\"", "Aé€😀\xf4\x8f\xbf\xbf", false));
    OK(expect_string("\"\\udcff\\ud800\\udc80\"", "\xff\xf0\x90\x82\x80", true));
    FAILS(SN_BAD_MESSAGE, "has a zero in it", expect_string("\"a\\u0000\"", "", false));

    const char text[] = "{\"a\\u0000b\":0}";
    JSON_READER(json, text, strlen(text), "the text");
    OK(json_enter(&json, JSON_OBJECT));
    OK(json_next(&json, &(bool){false}));
    CHECK(!json_key_is(&json, "a"));
}

COLD_TEST(json_gives_back_any_bytes_that_were_quoted) {
    static const char *const pieces[] = {"é", "€", "😀", "\"", "\\", "\\u", "\xed\xb2\x80"};
    uint64_t seed = 1;
    for (int round = 0; round < 5000; round++) {
        TEXT(string);
        TEXT(quoted);
        text_add(&string, "", 0);
        for (uint64_t left = next_random(&seed) % 6; left > 0; left--)
            if (next_random(&seed) % 2)
                text_print(&string, "%s", pieces[next_random(&seed) % COUNT_OF(pieces)]);
            else
                text_print(&string, "%c", (int)(1 + next_random(&seed) % 255));
        text_quote(&quoted, string.bytes);
        OK(text_status(&quoted));
        OK(expect_string(quoted.bytes, string.bytes, true));
        EQUAL(check_text(quoted.bytes) == SN_OK, is_utf8(string.bytes));
    }
}

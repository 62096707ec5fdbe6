/* The item SN_PARCEL_ARRAYS: what is written, what is read, and the metadata. */
#include "share/parcel.h"
#include "tensors.h"

/* A parcel with these descriptions, and the buffers "a" and "é", of 24 bytes each. */
static sn_parcel described_by(const char *text) {
    SN_SCOPED sn_parcel parcel = new_parcel();
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, 24);
    OK(sn_parcel_put_buffer(parcel, "a", buffer, NULL));
    OK(sn_parcel_put_buffer(parcel, "é", buffer, NULL));
    OK(sn_parcel_put_bytes(parcel, SN_PARCEL_ARRAYS, text, strlen(text)));
    return through_socket(parcel);
}

static const char *expect_text(sn_parcel parcel, const char *wanted) {
    const void *bytes;
    size_t size;
    OK(sn_parcel_get_bytes(parcel, SN_PARCEL_ARRAYS, &bytes, &size));
    if (size != strlen(wanted) || memcmp(bytes, wanted, size) != 0)
        fail_test(__FILE__, __LINE__, "the text is %.*s", (int)size, (const char *)bytes);
    return bytes;
}

static void expect_pair(sn_parcel parcel, size_t index, const char *wanted_key, const char *wanted_value) {
    const char *key, *value;
    OK(sn_parcel_metadata(parcel, index, &key, &value));
    CHECK(strcmp(key, wanted_key) == 0 && strcmp(value, wanted_value) == 0);
}

TEST(arrays_are_written_as_the_format_says) {
    const char first[] = "{\"version\":1,\"arrays\":{\"a\":[[3],\"float32\",8,[-4]]},\"read_only\":[],\"metadata\":{}}";
    SN_SCOPED sn_parcel parcel = new_parcel();
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, 24);
    OK(sn_parcel_put_tensor(parcel, "a", buffer, STRIDED(SN_F32, 1, 8, {3}, {-4}), NULL));
    const char *held = expect_text(parcel, first);
    OK(sn_parcel_put_tensor(parcel, "é\xff", buffer, OPTIONS(sn_tensor_info, .read_only = true), NULL));
    OK(sn_parcel_put_metadata(parcel, "note", "\"\n"));
    SN_SCOPED sn_parcel received = through_socket(parcel);
    expect_text(received, "{\"version\":1,\"arrays\":{\"a\":[[3],\"float32\",8,[-4]],\"é\\udcff\":[[],\"uint8\",0,[]]},"
                          "\"read_only\":[\"é\\udcff\"],\"metadata\":{\"note\":\"\\\"\\u000a\"}}");
    expect_pair(received, 0, "note", "\"\n");
    CHECK(memcmp(held, first, strlen(first)) == 0);
}

TEST(arrays_of_release_0_1_0_are_read) {
    SN_SCOPED sn_parcel parcel =
        described_by("{\"version\": 1, \"arrays\": {\"a\": [[2, 3], \"bfloat16\", 12, [-12, 2]], "
                     "\"\\u00e9\": [[], \"int64\", 8, []]}, \"read_only\": [\"\\u00e9\"]}");
    expect_info(parcel, "a", STRIDED(SN_BF16, 2, 12, {2, 3}, {-12, 2}));
    expect_info(parcel, "é", STRIDED(SN_I64, 0, 8, {0}, {0}));
    CHECK(!info_of(parcel, "a").read_only && info_of(parcel, "é").read_only);
    FAILS(SN_OUT_OF_RANGE, "no pair 0", sn_parcel_metadata(parcel, 0, &(const char *){NULL}, &(const char *){NULL}));

    SN_SCOPED sn_parcel terse =
        described_by("{\"arrays\":{\"a\":[[2,3],\"int32\"],\"é\":[[6],\"int16\",2,null]},\"version\":1}");
    expect_info(terse, "a", STRIDED(SN_I32, 2, 0, {2, 3}, {12, 4}));
    expect_info(terse, "é", STRIDED(SN_I16, 1, 2, {6}, {2}));
}

TEST(arrays_keep_what_a_later_release_adds) {
#define TREE "\"tree\": {\"list\": [\"a\", 1.5, {\"version\": 9}]}"
#define LATER_TYPE "\"é\":[[1],\"posit8\",0,[1]]"
    SN_SCOPED sn_parcel parcel = described_by("{" TREE ", \"version\":1,\"arrays\":{" LATER_TYPE "}, \"z\":null}");
    SN_SCOPED sn_buffer buffer = buffer_of(parcel, "a");
    FAILS(SN_BAD_MESSAGE, "\"posit8\" is not", sn_parcel_describe_tensor(parcel, "é", DENSE(SN_U8, 0, 0)));
    OK(sn_parcel_put_tensor(parcel, "b", buffer, DENSE(SN_I8, 1, 2), NULL));
    OK(sn_parcel_put_metadata(parcel, "k", "v"));
    SN_SCOPED sn_parcel received = through_socket(parcel), copy = {0};
    OK(sn_parcel_copy(received, device, NULL, &copy));
    expect_text(copy, "{\"version\":1,\"arrays\":{" LATER_TYPE ",\"b\":[[2],\"int8\",0,[1]]},\"read_only\":[],"
                      "\"metadata\":{\"k\":\"v\"}," TREE ",\"z\":null}");

    SN_SCOPED sn_parcel later = described_by("{\"arrays\":7,\"version\":2}");
    FAILS(SN_UNSUPPORTED, "version 2; update", sn_parcel_describe_tensor(later, "a", DENSE(SN_U8, 0, 0)));
}

#define OF_A(description) "{\"version\":1,\"arrays\":{\"a\":" description "}}"

TEST(arrays_that_are_malformed_spoil_only_the_calls_that_need_them) {
    static const char *const wrong[][2] = {{"", "it ends"},
                                           {"[]", "an object"},
                                           {"{\"arrays\":{}}", "no \"version\""},
                                           {"{\"version\":1}", "no \"arrays\""},
                                           {"{\"version\":\"1\",\"arrays\":{}}", "an integer"},
                                           {"{\"version\":1,\"arrays\":[]}", "\"arrays\" in the parcel's"},
                                           {"{\"version\":1,\"arrays\":{},\"read_only\":[1]}", "\"read_only\" in"},
                                           {"{\"version\":1,\"arrays\":{}}}", "more after its end"},
                                           {OF_A("7"), "description of \"a\" is wrong"},
                                           {OF_A("[[1]]"), "not a shape, a type"},
                                           {OF_A("[[1],\"int8\",0,[1],0]"), "not a shape, a type"},
                                           {OF_A("[[7],\"int32\"]"), "28 bytes, but the buffer has 24"},
                                           {OF_A("[[-1],\"int8\",0,[0]]"), "2^63"},
                                           {OF_A("[[4294967296,4294967296],\"int8\"]"), "2^63"},
                                           {OF_A("[[1],\"int8\",-1]"), "-1 is not"},
                                           {OF_A("[[2],\"int8\",0,[-1]]"), "before the start"},
                                           {OF_A("[[2],\"int8\",0,[1,1]]"), "2 strides for 1"},
                                           {OF_A("[[1,1,1,1,1,1,1,1,1],\"int8\"]"), "more than 8"}};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        SN_SCOPED sn_parcel parcel = described_by(wrong[i][0]), copy = {0};
        SN_SCOPED sn_buffer buffer = {0};
        FAILS(SN_BAD_MESSAGE, wrong[i][1], sn_parcel_get_tensor(parcel, "a", NULL, &buffer, DENSE(SN_U8, 0, 0)));
        bool spoils_one = strstr(sn_last_error(), "description of");
        OK(sn_parcel_get_buffer(parcel, "a", NULL, &buffer));
        OK(sn_parcel_copy(parcel, device, NULL, &copy));
        expect_text(copy, wrong[i][0]);
        EQUAL(sn_parcel_describe_tensor(parcel, "é", DENSE(SN_U8, 0, 0)), spoils_one ? SN_OK : SN_BAD_MESSAGE);
        EQUAL(sn_parcel_put_tensor(parcel, "b", buffer, DENSE(SN_U8, 0, 0), NULL), spoils_one ? SN_OK : SN_BAD_MESSAGE);
    }
    SN_SCOPED sn_parcel parcel = new_parcel();
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, 1);
    OK(sn_parcel_put_buffer(parcel, SN_PARCEL_ARRAYS, buffer, NULL));
    FAILS(SN_BAD_MESSAGE, "it is not bytes", sn_parcel_put_metadata(parcel, "k", "v"));
}

TEST(arrays_may_be_put_before_their_buffers) {
    const char text[] = OF_A("[[2],\"int32\"]");
    SN_SCOPED sn_parcel parcel = new_parcel();
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, 8);
    OK(sn_parcel_put_buffer(parcel, "first", buffer, NULL));
    EQUAL(info_of(parcel, "first").element, SN_U8);
    OK(sn_parcel_put_bytes(parcel, SN_PARCEL_ARRAYS, text, strlen(text)));
    EQUAL(info_of(parcel, "first").element, SN_U8);
    OK(sn_parcel_put_buffer(parcel, "a", buffer, NULL));
    EQUAL(info_of(parcel, "a").element, SN_I32);
}

static bool keeps_a_text(sn_parcel parcel) {
    PINNED struct handle *handle = NULL;
    OK(handle_pin(parcel.id, KIND_parcel, "parcel", &handle));
    return ((struct parcel *)handle->object)->arrays.settled != NULL;
}

/* Otherwise, a parcel that is copied after each addition would take memory by the square of its size. */
TEST(arrays_keep_no_text_for_a_copy) {
    SN_SCOPED sn_parcel parcel = new_parcel(), copy = {0};
    OK(sn_parcel_put_metadata(parcel, "k", "v"));
    OK(sn_parcel_copy(parcel, device, NULL, &copy));
    expect_pair(copy, 0, "k", "v");
    CHECK(!keeps_a_text(parcel));
}

TEST(metadata_is_text_with_each_key_once) {
    SN_SCOPED sn_parcel parcel = new_parcel();
    OK(sn_parcel_put_metadata(parcel, "z", ""));
    OK(sn_parcel_put_metadata(parcel, "", "😀"));
    FAILS(SN_IN_USE, "\"z\"", sn_parcel_put_metadata(parcel, "z", "again"));
    FAILS(SN_INVALID_ARGUMENT, "key is not UTF-8", sn_parcel_put_metadata(parcel, "\xff", ""));
    FAILS(SN_INVALID_ARGUMENT, "value is not UTF-8", sn_parcel_put_metadata(parcel, "k", "\xff"));
    FREED char *large = calloc(SN_PARCEL_MAX_SIZE + 1, 1);
    FAILS(SN_LIMIT, "past 67108864 bytes", sn_parcel_put_metadata(parcel, "k", memset(large, 'x', SN_PARCEL_MAX_SIZE)));
    OK(sn_parcel_put_metadata(parcel, "k", "v"));
    SN_SCOPED sn_parcel received = through_socket(parcel);
    expect_pair(received, 0, "z", "");
    expect_pair(received, 1, "", "😀");
    expect_pair(received, 2, "k", "v");
    FAILS(SN_OUT_OF_RANGE, "no pair 3", sn_parcel_metadata(received, 3, &(const char *){NULL}, &(const char *){NULL}));

    SN_SCOPED sn_parcel twice = described_by("{\"version\":1,\"arrays\":{},\"metadata\":{\"k\":\"1\",\"k\":\"2\"}}");
    FAILS(SN_BAD_MESSAGE, "\"k\" twice", sn_parcel_put_metadata(twice, "other", ""));
    EQUAL(info_of(twice, "a").shape[0], 24);
}

/* Each allocation fails in turn, in the same parcel, until the calls get through. */
SOFT_TEST(arrays_are_as_they_were_after_a_call_runs_out_of_memory) {
    use_device();
    SN_SCOPED sn_parcel parcel = described_by("{\"version\":1,\"arrays\":{ }}");
    SN_SCOPED sn_buffer buffer = buffer_of(parcel, "a");
    char name[SN_PARCEL_MAX_NAME + 1];
    snprintf(name, sizeof name, "%0*d", SN_PARCEL_MAX_NAME, 0);
    for (int is_tensor = 0; is_tensor < 2; is_tensor++) {
        sn_status status = SN_OUT_OF_MEMORY;
        for (unsigned nth = 1; status == SN_OUT_OF_MEMORY; nth++) {
            fail_allocation(nth);
            status = is_tensor
                         ? sn_parcel_put_tensor(parcel, name, buffer, OPTIONS(sn_tensor_info, .read_only = true), NULL)
                         : sn_parcel_put_metadata(parcel, "k", name);
            fail_allocation(0);
        }
        OK(status);
    }
    TEXT(wanted);
    text_print(
        &wanted,
        "{\"version\":1,\"arrays\":{ \"%s\":[[],\"uint8\",0,[]]},\"read_only\":[\"%s\"],\"metadata\":{\"k\":\"%s\"}}",
        name, name, name);
    expect_text(parcel, wanted.bytes);
}

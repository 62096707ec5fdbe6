/* Which files load, and what is said of those that do not. */
#include <limits.h>

#include "checkpoints.h"
#include "rlimits.h"

#define A TENSOR("a", "U8", "4", 0, 4)
#define B TENSOR("b", "U8", "4", 4, 8)

static void expect_shape(sn_parcel parcel, const char *name, sn_element element, uint32_t rank, uint64_t last) {
    sn_tensor_info info = {sizeof info};
    OK(sn_parcel_describe_tensor(parcel, name, &info));
    CHECK(info.element == element && info.rank == rank && !info.strided && (rank == 0 || info.shape[rank - 1] == last));
}

TEST(checkpoint_may_be_odd_in_every_way_that_the_format_allows) {
    enter_folder();
    // clang-format off
    write_checkpoint("odd", " \n{"
        TENSOR("caf\\u00e9/\\ud83d\\ude00\\n\\\"", "F32", "2, 3", 11, 35) ","
        "\"__metadata__\" : {\"format\": \"np\", \"é\": \"\", \"format\": \"pt\"},"
        TENSOR("empty", "I64", "3,0,2", 3, 3) ","
        "\"scalar\":{\"data_offsets\":[3,11],\"later\":[{}],\"shape\":[],\"dtype\":\"F64\"},"
        TENSOR("nibbles", "F4", "1,6", 0, 3) "}    ", 35);
    // clang-format on
    SN_SCOPED sn_parcel parcel = load("odd");
    EQUAL(tensors_in(parcel), 4);
    expect_data(parcel, "café/😀\n\"", 11, 24);
    expect_data(parcel, "scalar", 3, 8);
    expect_data(parcel, "nibbles", 0, 3);
    expect_shape(parcel, "café/😀\n\"", SN_F32, 2, 3);
    expect_shape(parcel, "empty", SN_I64, 3, 2);
    expect_shape(parcel, "scalar", SN_F64, 0, 0);
    expect_shape(parcel, "nibbles", SN_F4_E2M1FN_X2, 2, 3);
    const char *key, *value;
    OK(sn_parcel_metadata(parcel, 0, &key, &value));
    CHECK(strcmp(key, "format") == 0 && strcmp(value, "pt") == 0);
    FAILS(SN_OUT_OF_RANGE, "", sn_parcel_metadata(parcel, 2, &key, &value));

    write_checkpoint("none", "{\"__metadata__\":null}", 0);
    OK(try_load("none"));
    for (size_t size = 0x280; size <= 0x580; size += 0x100) { /* These lengths begin as pickles do. */
        char header[0x600];
        snprintf(header, sizeof header, "%-*s", (int)size, "{" A "}");
        write_checkpoint("padded", header, 4);
        OK(try_load("padded"));
    }
}

static const struct wrong_header {
    const char *header;
    size_t data_size;
    sn_status status;
    const char *message;
} wrong_headers[] = {
    {"{" A "," TENSOR("b", "U8", "4", 3, 7) "}", 7, SN_BAD_MESSAGE, "\"b\" overlaps tensor \"a\""},
    {"{" A "," TENSOR("b", "U8", "0", 2, 2) "}", 4, SN_BAD_MESSAGE, "\"b\" overlaps"},
    {"{" A "," TENSOR("b", "U8", "4", 6, 10) "}", 10, SN_BAD_MESSAGE, "hole of 2 bytes before tensor \"b\""},
    {"{" A "," B "}", 7, SN_BAD_MESSAGE, "should have 121 bytes, but has 120, so tensor \"b\""},
    {"{" A "," B "}", 9, SN_BAD_MESSAGE, "should have 121 bytes, but has 122"},
    {"{" A "," TENSOR("\\u0061", "U8", "4", 4, 8) "}", 8, SN_BAD_MESSAGE, "\"a\" appears twice"},
    {"{" TENSOR("a", "U8", "4", 4, 0) "}", 4, SN_BAD_MESSAGE, "\"a\" ends at"},
    {"{" TENSOR("a", "F32", "4", 0, 4) "}", 4, SN_BAD_MESSAGE, "\"a\" needs 16 bytes"},
    {"{" TENSOR("a", "U8", "4294967296,4294967296", 0, 0) "}", 0, SN_BAD_MESSAGE, "\"a\" overflows"},
    {"{" TENSOR("a", "F64", "2305843009213693952", 0, 0) "}", 0, SN_BAD_MESSAGE, "\"a\" overflows"},
    {"{" TENSOR("a", "U8", "-4", 0, 4) "}", 4, SN_BAD_MESSAGE, "in tensor \"a\""},
    {"{" TENSOR("a", "U8", "4.0", 0, 4) "}", 4, SN_BAD_MESSAGE, "in tensor \"a\""},
    {"{" TENSOR("a", "F4", "3", 0, 2) "}", 2, SN_BAD_MESSAGE, "\"a\" has 3 values of F4"},
    {"{" TENSOR("a", "Q4", "4", 0, 4) "}", 4, SN_UNSUPPORTED, "\"a\" has the unknown type \"Q4\""},
    {"{\"a\":{\"dtype\":\"U8\",\"shape\":[]}}", 1, SN_BAD_MESSAGE, "\"data_offsets\" is missing, in tensor \"a\""},
    {"{\"a\":{\"data_offsets\":[0,1,2]}}", 1, SN_BAD_MESSAGE, "two numbers"},
    {"{\"a\":{\"shape\":[],\"shape\":[]}}", 1, SN_BAD_MESSAGE, "\"shape\" appears twice"},
    {"{\"__metadata__\":{\"step\":7}}", 0, SN_BAD_MESSAGE, "\"step\" in \"__metadata__\" should be a string"},
    {"{\"__metadata__\":[]}", 0, SN_BAD_MESSAGE, "should be an object"},
    {"{\"__metadata__\":{},\"__metadata__\":{}}", 0, SN_BAD_MESSAGE, "appears twice"},
    {"{" A "}x", 4, SN_BAD_MESSAGE, "more after its end"},
    {"{\"\xff\":0}", 0, SN_BAD_MESSAGE, "UTF-8"},
    {"[]", 0, SN_BAD_MESSAGE, "not a JSON object"},
    {"{" TENSOR("a", "F4", "2,3", 0, 3) "}", 3, SN_UNSUPPORTED, "\"a\" has rows of 3"},
    {"{" TENSOR("a", "F6_E2M3", "4", 0, 3) "}", 3, SN_UNSUPPORTED, "\"a\" is of type F6_E2M3"},
    {"{" TENSOR("a", "U8", "1,1,1,1,1,1,1,1,2", 0, 2) "}", 2, SN_LIMIT, "\"a\" has 9 dimensions"},
    {"{" TENSOR("", "U8", "2", 0, 2) "}", 2, SN_LIMIT, "has 0 bytes"},
    {"{" TENSOR("sennet.arrays", "U8", "2", 0, 2) "}", 2, SN_LIMIT, "\"sennet.arrays\" has a name that"}};

static bool keep_none(const char *name, void *argument) {
    return false;
}

TEST(checkpoint_with_a_wrong_header_is_refused_by_name) {
    enter_folder();
    for (const struct wrong_header *wrong = wrong_headers; wrong < wrong_headers + COUNT_OF(wrong_headers); wrong++) {
        write_checkpoint("wrong", wrong->header, wrong->data_size);
        FAILS(wrong->status, wrong->message, try_load("wrong"));
        bool filter_helps = strstr(sn_last_error(), "with a filter");
        CHECK(filter_helps || strstr(sn_last_error(), "download or copy it again"));
        EQUAL(try_load_with("wrong", OPTIONS(sn_load_options, .filter = keep_none)) == SN_OK, filter_helps);
    }
    TEXT(deep);
    text_print(&deep, "{\"a\":{\"later\":");
    while (deep.size < MiB)
        text_add(&deep, "[", 1);
    write_checkpoint("wrong", deep.bytes, 0);
    FAILS(SN_BAD_MESSAGE, "deep, in tensor \"a\"", try_load("wrong"));

    FREED size_t *sizes = calloc(SN_PARCEL_MAX_ITEMS, sizeof *sizes);
    write_rows("wrong", sizes, SN_PARCEL_MAX_ITEMS);
    FAILS(SN_LIMIT, "tensor \"65535\" is one more", try_load("wrong"));
}

TEST(checkpoint_that_is_cut_anywhere_gives_its_size) {
    enter_folder();
    write_checkpoint("cut", "{" A "," B "}", 8);
    for (int size = 120; size > 0; size--) {
        char found[32];
        snprintf(found, sizeof found, "but has %d", size);
        CHECK(truncate("cut", size) == 0);
        FAILS(SN_BAD_MESSAGE, found, try_load("cut"));
    }
}

TEST(checkpoint_that_is_something_else_says_what) {
#define SEEMS(message, bytes)                       \
    write_bytes("other", bytes, sizeof(bytes) - 1); \
    FAILS(SN_BAD_MESSAGE, message, try_load("other"))
    enter_folder();
    SEEMS("it is empty", "");
    SEEMS("pickle; use", "PK\3\4\0\0\10\10\0\0\0\0");
    SEEMS("a Python pickle", "\x80\2\x8a\nl\xfc\x9c"
                             "F\xf9 j\xa8");
    SEEMS("a GGUF file", "GGUF\3\0\0\0\1\0\0\0");
    SEEMS("a web page", "\n<!DOCTYPE html><html>");
    SEEMS("git lfs pull", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 7\n");
    SEEMS("`Entry not found`", "Entry not found");
    SEEMS("must end in .json", "{\"weight_map\":{}}");
    SEEMS("zeros", "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0");
    SEEMS("9223372036854775808 bytes, and the format's limit", "\0\0\0\0\0\0\0\x80{}");
    SEEMS("100000001 bytes, and the format's limit", "\1\xe1\xf5\5\0\0\0\0{}");
    CHECK(mkfifo("pipe", 0600) == 0 && mkfifo("pipe.json", 0600) == 0 && symlink("../blobs/1", "link") == 0);
    FAILS(SN_INVALID_ARGUMENT, "is a pipe", try_load("pipe"));
    FAILS(SN_INVALID_ARGUMENT, "is a pipe", try_load("pipe.json"));
    FAILS(SN_INVALID_ARGUMENT, "is a device", try_load("/dev/zero"));
    FAILS(SN_NOT_FOUND, "\"../blobs/1\", which is missing", try_load("link"));
    FAILS(SN_NOT_FOUND, "\"absent\"; check the path, and download", try_load("absent"));
    FAILS(SN_NOT_FOUND, "\"\"", try_load(""));
}

#define INDEX_PATH "model.safetensors.index.json"
#define MAP(entries) "{\"metadata\":{\"total_size\":8},\"weight_map\":{" entries "}}"

static bool keep_a(const char *name, void *argument) {
    return strcmp(name, "a") == 0;
}

TEST(checkpoint_index_decides_which_tensors_come_from_where) {
    enter_folder();
    write_checkpoint("1.safetensors", "{" A "," B "}", 8);
    write_checkpoint("2.safetensors", "{" TENSOR("b", "U8", "2", 0, 2) "," TENSOR("c", "U8", "2", 2, 4) "}", 4);
    write_text("consolidated.safetensors", "");
    write_text(INDEX_PATH, "\xef\xbb\xbf" MAP("\"b\":\"2.safetensors\",\r\n\"a\":\"1.safetensors\"") "\r\n");
    for (const char *const *path = (const char *[]){".", INDEX_PATH, folder, NULL}; *path; path++) {
        SN_SCOPED sn_parcel parcel = load(*path);
        EQUAL(tensors_in(parcel), 2);
        expect_data(parcel, "a", 0, 4);
        expect_data(parcel, "b", 0, 2);
    }
#define REFUSED(status, message, index) \
    write_text(INDEX_PATH, index);      \
    FAILS(status, message, try_load("."))
    REFUSED(SN_NOT_FOUND, "3.safetensors", MAP("\"a\":\"1.safetensors\",\"b\":\"3.safetensors\""));
    OK(try_load_with(".", OPTIONS(sn_load_options, .filter = keep_a)));
    REFUSED(SN_BAD_MESSAGE, "\"c\" in \"1.safetensors\", which lacks it", MAP("\"c\":\"1.safetensors\""));
    REFUSED(SN_BAD_MESSAGE, "\"../1\", a path that leads outside", MAP("\"a\":\"../1\""));
    REFUSED(SN_BAD_MESSAGE, "outside", MAP("\"a\":\"x/../../1\""));
    REFUSED(SN_BAD_MESSAGE, "outside", MAP("\"a\":\"/1\""));
    REFUSED(SN_BAD_MESSAGE, "\"b\" twice", MAP("\"b\":\"1.safetensors\",\"b\":\"2.safetensors\""));
    REFUSED(SN_BAD_MESSAGE, "\"a\" should be a string", MAP("\"a\":1"));
    REFUSED(SN_BAD_MESSAGE, "lists no tensor", MAP(""));
    REFUSED(SN_BAD_MESSAGE, "no \"weight_map\"", "{\"model_type\":\"gpt2\"}");
    REFUSED(SN_BAD_MESSAGE, "it ends", "{\"weight_map\":{\"a\":\"1");
    REFUSED(SN_BAD_MESSAGE, "a web page", "<html>");
    REFUSED(SN_BAD_MESSAGE, "UTF-16", "\xff\xfe{");
    write_bytes(INDEX_PATH, "{\0}\0", 4);
    FAILS(SN_BAD_MESSAGE, "UTF-16", try_load("."));
    CHECK(truncate(INDEX_PATH, 100000001) == 0);
    FAILS(SN_BAD_MESSAGE, "the limit is 100000000", try_load("."));
}

TEST(checkpoint_index_leaves_out_the_metadata_that_describes_one_shard) {
    enter_folder();
    write_checkpoint("1", "{\"__metadata__\":{\"sennet.tree\":\"a\"}," A "}", 4);
    write_checkpoint("2", "{\"__metadata__\":{\"sennet.tree\":\"b\",\"format\":\"pt\"}," A "," B "}", 8);
    write_text(INDEX_PATH, MAP("\"a\":\"1\",\"b\":\"2\""));
    SN_SCOPED sn_parcel parcel = load(".");
    const char *key, *value;
    OK(sn_parcel_metadata(parcel, 0, &key, &value));
    CHECK(strcmp(key, "format") == 0);
    FAILS(SN_OUT_OF_RANGE, "", sn_parcel_metadata(parcel, 1, &key, &value));
}

static void make_folders(const char *const *names) {
    for (; *names; names++)
        CHECK(mkdir(*names, 0700) == 0);
}

TEST(checkpoint_folder_has_one_choice_or_lists_them) {
    enter_folder();
    make_folders((const char *[]){"m", "m/unet", "m/vae", "m/tokenizer", NULL});
    write_text("m/pytorch_model.bin", "");
    FAILS(SN_NOT_FOUND, "another format: \"pytorch_model.bin\"", try_load("m"));
    write_checkpoint("m/unet/model.safetensors", "{" A "}", 4);
    write_checkpoint("m/vae/model-00001-of-00002.safetensors", "{" A "}", 4);
    FAILS(SN_INVALID_ARGUMENT, "its folders: \"unet\", \"vae\"", try_load("m"));
    FAILS(SN_INVALID_ARGUMENT, "shards but no", try_load("m/vae"));
    write_checkpoint("m/model.safetensors", "{" A "}", 4);
    write_text("m/._model.safetensors", "");
    OK(try_load("m/"));
    write_text("m/model_index.json", "{}");
    FAILS(SN_INVALID_ARGUMENT, "\"model.safetensors\", or of its folders: \"unet\"", try_load("m"));
    write_text("m/unet/model.fp16.safetensors", "");
    FAILS(SN_INVALID_ARGUMENT, "\"model.fp16.safetensors\", \"model.safetensors\"", try_load("m/unet"));
    write_text("m/unet/" INDEX_PATH, MAP("\"a\":\"model.safetensors\""));
    OK(try_load("m/unet"));
    write_text("m/unet/model.safetensors.index.fp16.json", "");
    FAILS(SN_INVALID_ARGUMENT, "index.fp16.json\", \"" INDEX_PATH, try_load("m/unet"));
}

TEST(checkpoint_is_found_in_a_model_hubs_cache) {
    enter_folder();
    make_folders((const char *[]){"blobs", "refs", "snapshots", "snapshots/new", NULL});
    write_text("blobs/1", MAP("\"a\":\"part.safetensors\""));
    write_checkpoint("blobs/2", "{" A "}", 4);
    CHECK(symlink("../../blobs/1", "snapshots/new/" INDEX_PATH) == 0);
    CHECK(symlink("../../blobs/2", "snapshots/new/part.safetensors") == 0);
    OK(try_load("."));
    make_folders((const char *[]){"snapshots/old", NULL});
    FAILS(SN_INVALID_ARGUMENT, "\"new\", \"old\"", try_load("."));
    write_text("refs/main", "gone");
    FAILS(SN_NOT_FOUND, "the snapshot \"gone\"", try_load("."));
    write_text("refs/main", "new\n");
    SN_SCOPED sn_parcel parcel = load(".");
    expect_data(parcel, "a", 0, 4);
}

static bool replace_last_shard(uint64_t done, uint64_t total, void *argument) {
    if (done > 0) /* A second new file could get the first one's inode back. */
        return true;
    write_checkpoint("new", "{" TENSOR("299", "U8", "4", 0, 4) "}", 4);
    return rename("new", "299") == 0;
}

SOFT_TEST(checkpoint_may_have_more_shards_than_the_process_has_descriptors) {
    use_device();
    enter_folder();
    TEXT(index);
    text_print(&index, "{\"weight_map\":");
    for (size_t i = 0; i < 300; i++) {
        char name[8], header[100];
        snprintf(name, sizeof name, "%zu", i);
        snprintf(header, sizeof header, "{" TENSOR("%zu", "U8", "40000", 0, 40000) "}", i);
        write_checkpoint(name, header, 40000);
        text_print(&index, "%c\"%s\":\"%s\"", i ? ',' : '{', name, name);
    }
    text_print(&index, "}}");
    write_text(INDEX_PATH, index.bytes);
    set_limit(RLIMIT_NOFILE, 64);
    SN_SCOPED sn_parcel parcel = load(".");
    EQUAL(tensors_in(parcel), 300);
    expect_data(parcel, "299", 0, 40000);
    FAILS(SN_BAD_MESSAGE, "299\" was replaced",
          try_load_with(".", OPTIONS(sn_load_options, .progress = replace_last_shard)));
    SQUEEZED(try_load("."));
}

static size_t peak_memory(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return (size_t)usage.ru_maxrss * KiB;
}

/* Writes JSON of the largest size: `head`, numbered members for as long as they fit, and `tail`. With a null `value`,
 * letters take the place of the members. */
static void write_largest(const char *path, const char *head, const char *value, const char *tail) {
    enum { LARGEST = 100000000 };
    FILE *file = fopen(path, "w");
    CHECK(file && (strstr(path, ".json") || fwrite(&(uint64_t){htole64(LARGEST)}, 8, 1, file) == 1));
    int left = LARGEST - fprintf(file, "%s", head) - (int)strlen(tail);
    for (unsigned i = 0; left > 100; i++)
        left -= value ? fprintf(file, "\"%x\":%s,", i, value) : fprintf(file, "%090u", i);
    CHECK(fprintf(file, "%s%*s", tail, left, "") > 0 && fclose(file) == 0);
}

SOFT_TEST(uninstrumented_checkpoint_with_the_largest_header_takes_little_memory) {
#ifdef INSTRUMENTED
    skip_test("a sanitizer multiplies the memory that this takes, and coverage the time");
#endif
#define EMPTY "{\"dtype\":\"U8\",\"shape\":[0],\"data_offsets\":[0,0]}"
    use_device();
    enter_folder();
    const sn_load_options *filtered = OPTIONS(sn_load_options, .filter = keep_none);
    write_largest("large", "{", EMPTY, "\"last\":" EMPTY "}");
    OK(try_load_with("large", filtered));
    write_largest("large", "{\"", NULL, "\":" EMPTY "}");
    FAILS(SN_LIMIT, "a parcel's names have 1 to 255", try_load("large"));
    write_largest("large", "{\"__metadata__\":{\"notes\":\"", NULL, "\"}}");
    FAILS(SN_LIMIT, "\"notes\" takes the metadata past", try_load("large"));
    write_largest("large.json", "{\"weight_map\":{", "\"a-shard-with-a-long-name.safetensors\"", "\"last\":\"x\"}}");
    OK(try_load_with("large.json", filtered));
    CHECK(peak_memory() < 256 * MiB);
}

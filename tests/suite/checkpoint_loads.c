/* Moving a checkpoint's bytes to the device, and what may happen meanwhile. */
#include "base/worker_pool.h"
#include "checkpoint/checkpoint.h"
#include "checkpoints.h"

/* They end on, before and after the chunks' edges, and go round the staging buffer more than once. */
static const size_t sizes[] = {MiB - 1, 0, MiB, 3, 37 * MiB + 5, 0, MiB - 256, 9 * MiB, 1, 0};

static void write_model(void) {
    enter_folder();
    write_rows("model", sizes, COUNT_OF(sizes));
}

static void expect_rows(sn_parcel parcel, const size_t *rows, size_t count, size_t step) {
    SN_SCOPED sn_buffer first = {0}; /* It keeps the memory imported. */
    OK(sn_parcel_get_buffer(parcel, "0", NULL, &first));
    EQUAL(tensors_in(parcel), (count + step - 1) / step);
    for (size_t i = 0, offset = 0; i < count; offset += rows[i++]) {
        char name[24];
        snprintf(name, sizeof name, "%zu", i);
        if (i % step == 0)
            expect_data(parcel, name, offset, rows[i]);
    }
}

static void *load_model(void *unused) {
    SN_SCOPED sn_parcel parcel = load("model");
    expect_rows(parcel, sizes, COUNT_OF(sizes), 1);
    return NULL;
}

TEST(checkpoint_loads_on_two_threads_at_once) {
    write_model();
    pthread_t other = start_thread(load_model, NULL);
    load_model(NULL);
    join_thread(other);
}

/* With this many, the calling thread leaves all the reading to the workers. */
TEST(checkpoint_loads_with_the_most_workers) {
    pretended_cpus = MAX_WORKERS;
    write_model();
    load_model(NULL);
}

COLD_TEST(checkpoint_loads_with_no_staging) {
    setenv("SENNET_COPY_THREADS", "0", 1);
    use_device();
    write_model();
    load_model(NULL);
    CHECK(!staging_buffer);
}

static bool keep_even(const char *name, void *argument) {
    return strtoul(name, NULL, 10) % 2 == 0;
}

TEST(checkpoint_of_many_small_tensors_is_aligned_with_zeros_between) {
    enum { COUNT = 20000 };
    static size_t small[COUNT];
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT; i++)
        small[i] = i == 0 ? 1 : next_random(&seed) % (i < COUNT / 2 ? 100 : 4000);
    write_model();
    OK(try_load("model")); /* It leaves its bytes in the staging buffer. */
    write_rows("small", small, COUNT);
    SN_SCOPED sn_parcel all = load("small"), half = {0};
    OK(sn_parcel_load(device, "small", OPTIONS(sn_load_options, .read_only = true, .filter = keep_even), &half));
    expect_rows(all, small, COUNT, 1);
    expect_rows(half, small, COUNT, 2);

    SN_SCOPED sn_buffer first = {0}, last = {0}, padded = {0};
    unsigned char bytes[256];
    OK(sn_parcel_get_buffer(half, "0", NULL, &first));
    OK(sn_parcel_get_buffer(half, "19998", NULL, &last));
    CHECK(describe(last).read_only && to_address(address_of(last)) % 256 == 0);
    OK(sn_buffer_wrap(device, address_of(first), sizeof bytes, NULL, &padded));
    OK(sn_buffer_download(bytes, padded, sizeof bytes, stream));
    CHECK(memcmp(bytes + 1, (char[255]){0}, 255) == 0);
}

struct reports {
    uint64_t count, done, total;
};

static bool note_progress(uint64_t done, uint64_t total, void *argument) {
    struct reports *reports = argument;
    CHECK(reports->count++ == 0 ? done == 0 : done > reports->done && total == reports->total);
    reports->done = done;
    reports->total = total;
    if (done > 0)
        OK(try_load("tiny"));
    return true;
}

static __typeof__(driver.cuMemcpyAsync) real_copy;

static CUresult copy_slowly_once(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream on) {
    static atomic_bool has_slept;
    if (!atomic_exchange(&has_slept, true))
        usleep(150000);
    return real_copy(to, from, size, on);
}

TEST(checkpoint_reports_progress_and_can_be_cancelled) {
    write_model();
    write_rows("tiny", sizes + 3, 1);
    real_copy = driver.cuMemcpyAsync;
    driver.cuMemcpyAsync = copy_slowly_once;
    struct reports reports = {0};
    SN_SCOPED sn_parcel parcel = {0};
    OK(sn_parcel_load(device, "model", OPTIONS(sn_load_options, .progress = note_progress, .argument = &reports),
                      &parcel));
    CHECK(reports.count > 2 && reports.done == reports.total && reports.total == 49 * MiB - 248);
    expect_rows(parcel, sizes, COUNT_OF(sizes), 1);
    FAILS(SN_INTERRUPTED, "sn_parcel_load: the progress callback",
          try_load_with("model", OPTIONS(sn_load_options, .progress = refuse_progress_past_0)));
}

static bool meddle(uint64_t done, uint64_t total, void *how) {
    if (done > 0)
        return true;
    if (strcmp(how, "shrink") == 0)
        return truncate("model", 20000000) == 0;
    if (strcmp(how, "overwrite") == 0)
        return utimensat(AT_FDCWD, "model", (struct timespec[]){{1}, {1}}, 0) == 0;
    write_rows("new", sizes, 1);
    return rename("new", "model") == 0;
}
#define MEDDLING(how) OPTIONS(sn_load_options, .progress = meddle, .argument = (how))

TEST(checkpoint_that_changes_during_a_load_is_whole_or_an_error) {
    pretended_cpus = MAX_WORKERS;
    write_model();
    FAILS(SN_BAD_MESSAGE, "was changed", try_load_with("model", MEDDLING("overwrite")));
    FAILS(SN_BAD_MESSAGE, "bytes, and now has 20000000", try_load_with("model", MEDDLING("shrink")));
    write_model();
    SN_SCOPED sn_parcel parcel = {0};
    OK(sn_parcel_load(device, "model", MEDDLING("replace"), &parcel));
    expect_rows(parcel, sizes, COUNT_OF(sizes), 1);
}

SOFT_TEST(checkpoint_that_fills_the_device_gives_the_sizes_and_the_memory_back) {
    setenv("SENNET_SOFT_MEMORY", "1100", 1);
    use_device();
    enter_folder();
    const char header[] = "{" TENSOR("a", "U8", "1000000000", 0, 1000000000) "," //
        TENSOR("b", "U8", "1000000000", 1000000000, 2000000000) "}";
    write_checkpoint("large", header, 0);
    CHECK(truncate("large", (off_t)(8 + strlen(header) + 2000000000)) == 0);
    size_t before = free_memory();
    FAILS(SN_OUT_OF_MEMORY, "2000000000", try_load("large"));
    EVENTUALLY(free_memory() >= before);
}

static bool has_fingerprint(char *fingerprint, const sn_load_options *options) {
    UNREFFED struct checkpoint *checkpoint = NULL;
    OK(checkpoint_open("model", options, &checkpoint));
    bool is_same = strcmp(fingerprint, checkpoint_fingerprint(checkpoint)) == 0;
    memcpy(fingerprint, checkpoint_fingerprint(checkpoint), FINGERPRINT_SIZE);
    return is_same;
}

COLD_TEST(checkpoint_fingerprint_follows_the_files_and_the_filter) {
    char last[FINGERPRINT_SIZE] = "";
    enter_folder();
    write_rows("model", sizes, 2);
    CHECK(!has_fingerprint(last, &(sn_load_options){0}) && has_fingerprint(last, &(sn_load_options){0}));
    CHECK(!has_fingerprint(last, &(sn_load_options){.filter = keep_even}));
    meddle(0, 0, "overwrite");
    CHECK(!has_fingerprint(last, &(sn_load_options){.filter = keep_even}));
}

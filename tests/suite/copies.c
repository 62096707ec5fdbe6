/* Uploads and downloads, small and staged. */
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/worker_pool.h"
#include "harness.h"

static unsigned char *random_bytes(size_t size, uint64_t seed) {
    uint64_t *words = malloc(size + 8);
    CHECK(words);
    for (size_t i = 0; i <= size / 8; i++)
        words[i] = next_random(&seed);
    return (unsigned char *)words;
}

/* Checks the bytes either side too. `size` is at most that of the buffer, less 128. */
static sn_status round_trip(sn_buffer buffer, size_t size, uint64_t seed, sn_stream on) {
    FREED unsigned char *sent = random_bytes(size + 128, seed), *got = calloc(size + 128, 1);
    size_t misalignment = seed % 64, other_misalignment = 1 + seed * 7 % 61;
    SN_SCOPED sn_buffer part = slice_of(buffer, seed % 5, size);
    TRY(sn_buffer_upload(part, sent + misalignment, size, on));
    TRY(sn_buffer_download(got + other_misalignment, part, size, on));
    CHECK(memcmp(got + other_misalignment, sent + misalignment, size) == 0 && !got[other_misalignment - 1] &&
          !got[other_misalignment + size]);
    return SN_OK;
}

/* If there are too few workers to stage a copy, the cause must lie outside the library, or the test fails. */
static void need_two_cpus(void) {
    if (worker_pool_size() >= 2)
        return;
    cpu_set_t cpus;
    CHECK(sched_getaffinity(0, sizeof cpus, &cpus) == 0);
    CHECK(CPU_COUNT(&cpus) < 2 || getenv("SENNET_COPY_THREADS") ||
          program_succeeds((const char *[]){"grep", "-rqs", "--include=cpu.max", "^[0-9]", "/sys/fs/cgroup", NULL}));
    skip_test("staging needs two CPUs");
}

TEST(large_copies_of_any_size_and_alignment_arrive_whole) {
    need_two_cpus();
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, 72 * MiB);
    size_t least = STAGING_MIN_SIZE, sizes[] = {least - 1, least, least + 4096, 32 * MiB + 4097, 71 * MiB - 3};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        OK(round_trip(buffer, sizes[i], 11 * i + 1, stream));
        EQUAL(staging_buffer != NULL, i > 1);
    }
}

/* Makes `count` copies on a pretended host, and tells how many of them were staged. */
static unsigned count_staged(unsigned count, size_t size, bool upload, int64_t staged_time, int64_t plain_time) {
    unsigned staged = 0;
    while (count-- > 0) {
        bool stages = chooser_says_stage(size, upload);
        chooser_note(size, upload, stages, stages ? staged_time : plain_time);
        staged += stages;
    }
    return staged;
}

COLD_TEST(middling_copies_go_the_quicker_way_and_follow_a_change) {
    EQUAL(count_staged(2, 8 * MiB, true, SECOND, 2 * MILLISECOND), 1); /* That one starts the workers. */
    count_staged(4, 8 * MiB, true, MILLISECOND, 2 * MILLISECOND);
    EQUAL(count_staged(64, 9 * MiB, true, MILLISECOND, 2 * MILLISECOND), 62);
    CHECK(count_staged(64, 8 * MiB, false, 2 * MILLISECOND, MILLISECOND) < 8);
    CHECK(count_staged(64, 8 * MiB, true, 3 * MILLISECOND, 2 * MILLISECOND) < 8);
    count_staged(64, 8 * MiB, true, MILLISECOND, 2 * MILLISECOND);
    EQUAL(count_staged(64, 8 * MiB, true, MILLISECOND, 2 * MILLISECOND), 62);
    EQUAL(count_staged(64, STAGING_SURE_SIZE, true, SECOND, 1), 64);
}

TEST(uploads_keep_their_order_and_are_finished_with_the_pointer) {
    SN_SCOPED sn_buffer wrong = new_counter();
    for (size_t size = 32; size <= 32 * MiB; size *= 32) {
        SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, size), pinned = new_buffer(SN_MEMORY_PINNED, size);
        FREED void *pageable = malloc(size);
        void *hosts[] = {pageable, NULL};
        OK(sn_buffer_host(pinned, &hosts[1]));
        for (size_t i = 0; i < 2; i++) {
            write_pattern(buffer, 1, stream);
            delay_stream(stream, 2000);
            check_pattern(buffer, 1, wrong, stream);
            OK(sn_buffer_upload(buffer, memset(hosts[i], 7, size), size, stream));
            memset(hosts[i], 0, size);
            CHECK(is_filled_with(buffer, 7));
            delay_stream(stream, 2000);
            OK(sn_buffer_fill(buffer, 9, stream));
            OK(sn_buffer_download(hosts[i], buffer, size, stream));
            CHECK(*(char *)hosts[i] == 9 && memcmp(hosts[i], (char *)hosts[i] + 1, size - 1) == 0);
        }
    }
    EQUAL(read_counter(wrong, stream), 0);
}

static void *copy_on(void *on) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, 34 * MiB);
    OK(round_trip(buffer, 33 * MiB, ((sn_stream *)on)->id, *(sn_stream *)on));
    return NULL;
}

TEST(threads_copy_at_once_and_a_held_stream_delays_no_other) {
    SN_SCOPED sn_stream held = new_stream(), second = new_stream();
    copy_on(&stream);
    struct gate gate = shut_gate(held);
    pthread_t waiting = start_thread(copy_on, &held), beside = start_thread(copy_on, &second);
    copy_on(&stream);
    join_thread(beside);
    open_gate(gate);
    join_thread(waiting);
}

static void expect_no_staging(void *host) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, 33 * MiB);
    OK(host ? sn_buffer_upload(buffer, host, 32 * MiB, stream) : round_trip(buffer, 32 * MiB, 1, stream));
    CHECK(!staging_buffer);
}

COLD_TEST(staging_can_be_turned_off) {
    setenv("SENNET_COPY_THREADS", "0", 1);
    use_device();
    expect_no_staging(NULL);
}

TEST(staging_is_not_for_pinned_memory_or_one_cpu) {
    void *host;
    SN_SCOPED sn_buffer pinned = new_buffer(SN_MEMORY_PINNED, 32 * MiB);
    OK(sn_buffer_host(pinned, &host));
    expect_no_staging(host);
    cpu_set_t one = {0};
    CPU_SET((size_t)sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    expect_no_staging(NULL);
}

static void set_quota(const char *group, const char *quota) {
    char path[256];
    snprintf(path, sizeof path, "%s%s", folder, group);
    mkdir(path, 0700);
    snprintf(path, sizeof path, "%s%s/cpu.max", folder, group);
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(quota, file) >= 0 && fclose(file) == 0);
}

COLD_TEST(worker_pool_keeps_to_the_tightest_quota_above_it) {
    EQUAL(cpus_in_quota(folder, (char[]){"/a/b\n"}), MAX_WORKERS);
    set_quota("", "800000 100000\n");
    set_quota("/a", "250000 100000\n");
    set_quota("/a/b", "max 100000\n");
    EQUAL(cpus_in_quota(folder, (char[]){"/a/b\n1:cpu:/other\n"}), 2);
    EQUAL(cpus_in_quota(folder, (char[]){"/\n"}), 8);
}

SOFT_TEST(staged_copy_survives_each_failing_call) {
    need_two_cpus();
    use_device();
    size_t size = STAGING_SURE_SIZE;
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, size + MiB);
    FREED void *host = calloc(size, 1);
    unsigned failures = 0;
    for (unsigned turn = 2; turn < 60; turn++) {
        sn_soft_fail_call(turn / 2);
        sn_status status =
            turn % 2 ? sn_buffer_upload(buffer, host, size, stream) : sn_buffer_download(host, buffer, size, stream);
        bool happened = sn_soft_fail_call(0) == 0;
        CHECK(status == SN_OK || (status == SN_OUT_OF_MEMORY && happened));
        failures += status != SN_OK;
    }
    CHECK(failures > 30);
    OK(round_trip(buffer, size, 1, stream));
}

static void unprotect(int signal, siginfo_t *info, void *context) {
    mprotect(to_pointer(to_address(info->si_addr) / (64 * KiB) * (64 * KiB)), 64 * KiB, PROT_READ | PROT_WRITE);
}

TEST(faults_in_the_callers_memory_reach_its_handler) {
    need_two_cpus();
    size_t size = 32 * MiB;
    FREED char *host = aligned_alloc(64 * KiB, size);
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, size);
    OK(sn_buffer_fill(buffer, 5, stream));
    CHECK(sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = unprotect, .sa_flags = SA_SIGINFO}, NULL) == 0);
    CHECK(mprotect(host + MiB, size - MiB, PROT_READ) == 0);
    OK(sn_buffer_download(host, buffer, size, stream));
    CHECK(*host == 5 && memcmp(host, host + 1, size - 1) == 0);
}

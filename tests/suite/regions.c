/* Memory that sleeps and wakes. */
#include "routes.h"
#include "stores.h"

#define BIG (128 * MiB)
#define DISCARD OPTIONS(sn_sleep_options, .discard = true)

static sn_memory_region new_region(void) {
    sn_memory_region region;
    OK(sn_memory_region_create(device, &region));
    return region;
}

static sn_buffer allocate(sn_memory_region region, size_t size, unsigned seed) {
    sn_buffer buffer;
    void *address;
    OK(sn_memory_region_allocate(region, size, &buffer, &address));
    CHECK(address == address_of(buffer));
    write_pattern(buffer, seed, stream);
    return buffer;
}

/* As a framework's array would be. */
static sn_buffer wrap_part(sn_buffer buffer, size_t offset, size_t size) {
    sn_buffer wrapped;
    OK(sn_buffer_wrap(device, (char *)address_of(buffer) + offset, size, NULL, &wrapped));
    return wrapped;
}

static sn_memory_region_info info_of(sn_memory_region region) {
    sn_memory_region_info info = {sizeof info};
    OK(sn_memory_region_describe(region, &info));
    return info;
}

static void sleep_and_wake(sn_memory_region region) {
    OK(sn_memory_region_sleep(region, NULL, PATIENCE));
    OK(sn_memory_region_wake(region, PATIENCE));
}

static void keep_content_through_sleeps(void) {
    SN_SCOPED sn_memory_region region = new_region();
    SN_SCOPED sn_buffer small = allocate(region, KiB, 1), large = allocate(region, 5 * MiB, 2);
    void *address = address_of(large);
    CHECK(describe(small).kind == SN_MEMORY_SHARED && size_of(small) == KiB && info_of(region).size == 8 * MiB);
    for (unsigned seed = 3; seed < 6; seed++) {
        write_pattern(large, seed, stream);
        OK(sn_memory_region_sleep(region, NULL, PATIENCE));
        OK(sn_memory_region_sleep(region, DISCARD, 0)); /* This changes nothing. */
        CHECK(info_of(region).is_asleep && info_of(region).host_size == 8 * MiB);
        OK(sn_memory_region_wake(region, PATIENCE));
        CHECK(!info_of(region).is_asleep && address_of(large) == address);
        CHECK(has_pattern(small, 1) && has_pattern(large, seed));
    }
    write_pattern(small, 6, stream);
    OK(sn_memory_region_wake(region, 0)); /* Nor does this. */
    SN_SCOPED sn_buffer later = allocate(region, MiB, 7);
    sleep_and_wake(region);
    CHECK(has_pattern(small, 6) && has_pattern(later, 7));
}

TEST(region_keeps_addresses_and_content_through_sleeps) {
    keep_content_through_sleeps();
}

SOFT_TEST(region_sleeps_on_a_driver_with_no_virtual_host_memory) {
    setenv("SENNET_SOFT_VERSION", "12000", 1);
    use_device();
    keep_content_through_sleeps();
}

LONE_TEST(region_gives_its_memory_back_while_it_sleeps) {
    SN_SCOPED sn_memory_region region = new_region(), other = new_region();
    SN_SCOPED sn_buffer buffer = {0}, bystander = allocate(other, KiB, 1);
    OK(sn_memory_region_allocate(region, BIG, &buffer, NULL));
    for (uint32_t discard = 0; discard < 2; discard++) {
        size_t before = free_memory();
        OK(sn_memory_region_sleep(region, OPTIONS(sn_sleep_options, .discard = discard), PATIENCE));
        CHECK(free_memory() > before + BIG * 3 / 4 && has_pattern(bystander, 1));
        OK(sn_memory_region_wake(region, PATIENCE));
        CHECK(free_memory() < before + BIG / 4);
    }
}

TEST(region_keeps_host_memory_until_it_is_trimmed) {
    SN_SCOPED sn_memory_region region = new_region();
    SN_SCOPED sn_buffer buffer = allocate(region, MiB, 1);
    OK(sn_memory_region_sleep(region, NULL, PATIENCE));
    FAILS(SN_IN_USE, "only copy", sn_memory_region_trim(region));
    OK(sn_memory_region_wake(region, PATIENCE));
    EQUAL(info_of(region).host_size, 2 * MiB);
    OK(sn_memory_region_trim(region));
    CHECK(info_of(region).host_size == 0 && has_pattern(buffer, 1));

    OK(sn_memory_region_sleep(region, DISCARD, PATIENCE));
    EQUAL(info_of(region).host_size, 0);
    OK(sn_memory_region_trim(region));
    OK(sn_memory_region_wake(region, PATIENCE));
    write_pattern(buffer, 2, stream);
    CHECK(has_pattern(buffer, 2));
}

TEST(sleeping_region_refuses_every_use_but_a_release) {
    SN_SCOPED sn_memory_region region = new_region();
    SN_SCOPED sn_buffer kept = allocate(region, MiB, 1), wrapped = wrap_part(kept, KiB, KiB);
    SN_SCOPED sn_parcel parcel = new_parcel();
    sn_buffer freed = allocate(region, MiB, 2), none;
    char *address = address_of(kept);
    FAILS(SN_OUT_OF_RANGE, "only some", sn_buffer_wrap(device, address + MiB, 2 * MiB, NULL, &none));
    FAILS(SN_INVALID_ARGUMENT, "size is 0", sn_memory_region_allocate(region, 0, &none, NULL));
    OK(sn_memory_region_sleep(region, NULL, PATIENCE));
    for (int i = 0; i < 2; i++) {
        FAILS(SN_OUT_OF_RANGE, "asleep", sn_buffer_fill(i ? wrapped : kept, 0, stream));
        FAILS(SN_OUT_OF_RANGE, "asleep", sn_buffer_download(&(char){0}, i ? wrapped : kept, 1, stream));
        FAILS(SN_OUT_OF_RANGE, "asleep", sn_parcel_put_buffer(parcel, "1", i ? wrapped : kept, NULL));
    }
    FAILS(SN_OUT_OF_RANGE, "asleep", sn_buffer_wrap(device, address, 1, NULL, &none));
    FAILS(SN_OUT_OF_RANGE, "asleep", sn_pointer_describe(address, &(sn_pointer_info){sizeof(sn_pointer_info)}));
    FAILS(SN_IN_USE, "asleep", sn_memory_region_allocate(region, 1, &none, NULL));
    OK(sn_release(freed));
    EVENTUALLY(info_of(region).size == 2 * MiB && info_of(region).host_size == 2 * MiB);
    OK(sn_memory_region_wake(region, PATIENCE));
    CHECK(has_pattern(kept, 1));
}

TEST(buffers_outlive_their_region) {
    sn_memory_region awake = new_region(), asleep = new_region();
    SN_SCOPED sn_buffer usable = allocate(awake, KiB, 1), lost = allocate(asleep, KiB, 2);
    OK(sn_memory_region_sleep(asleep, NULL, PATIENCE));
    OK(sn_release(awake) | sn_release(asleep));
    SN_SCOPED sn_parcel parcel = parcel_with(1, usable);
    CHECK(has_pattern(usable, 1));
    FAILS(SN_OUT_OF_RANGE, "asleep", sn_buffer_fill(lost, 0, stream));
}

TEST(region_sleeps_only_after_queued_work) {
    SN_SCOPED sn_memory_region region = new_region();
    SN_SCOPED sn_buffer buffer = allocate(region, KiB, 1), wrapped = wrap_part(buffer, 0, KiB);
    SN_SCOPED sn_stream other = new_stream();
    OK(sn_stream_synchronize(stream, PATIENCE));
    for (unsigned seed = 2; seed < 4; seed++) {
        struct gate gate = shut_gate(other);
        write_pattern(seed == 2 ? wrapped : buffer, seed, other);
        FAILS(SN_TIMEOUT, "still running", sn_memory_region_sleep(region, NULL, 0));
        CHECK(!info_of(region).is_asleep && address_of(buffer));
        open_gate(gate);
        sleep_and_wake(region);
        CHECK(has_pattern(buffer, seed));
    }
}

TEST(graph_replays_after_its_region_wakes) {
    SN_SCOPED sn_memory_region region = new_region();
    SN_SCOPED sn_buffer from = allocate(region, KiB, 1), to = allocate(region, KiB, 2);
    SN_SCOPED sn_graph graph = {0};
    SN_SCOPED sn_executable executable = {0};
    OK(sn_capture_begin(stream));
    OK(sn_buffer_copy(to, from, stream));
    OK(sn_capture_end(stream, &graph));
    OK(sn_graph_instantiate(graph, &executable));
    OK(sn_memory_region_sleep(region, NULL, PATIENCE));
    FAILS(SN_OUT_OF_RANGE, "asleep", sn_executable_launch(executable, stream));
    OK(sn_memory_region_wake(region, PATIENCE));
    OK(sn_executable_launch(executable, stream));
    CHECK(has_pattern(to, 1));
}

SOFT_TEST(region_stays_asleep_and_whole_on_a_full_device) {
    setenv("SENNET_SOFT_MEMORY", "64", 1);
    use_device();
    SN_SCOPED sn_memory_region region = new_region();
    SN_SCOPED sn_buffer first = allocate(region, 16 * MiB, 1), second = allocate(region, 16 * MiB, 2);
    OK(sn_memory_region_sleep(region, NULL, PATIENCE));
    sn_buffer hog = new_buffer(SN_MEMORY_SHARED, 40 * MiB);
    size_t before = free_memory();
    FAILS(SN_OUT_OF_MEMORY, "stays asleep, since it takes 33554432 bytes", sn_memory_region_wake(region, PATIENCE));
    CHECK(info_of(region).is_asleep && free_memory() >= before);
    FAILS(SN_OUT_OF_RANGE, "asleep", sn_buffer_fill(second, 0, stream));
    OK(sn_release(hog));
    OK(sn_memory_region_wake(region, PATIENCE));
    CHECK(has_pattern(first, 1) && has_pattern(second, 2));
}

SOFT_TEST(failed_sleep_or_wake_changes_nothing) {
    use_device();
    SN_SCOPED sn_memory_region region = new_region();
    SN_SCOPED sn_buffer first = allocate(region, KiB, 1), second = allocate(region, KiB, 2);
    for (int round = 0; round < 4; round++) {
        unsigned (*fail_nth)(unsigned) = round % 2 ? fail_allocation : sn_soft_fail_call;
        bool wakes = round >= 2;
        unsigned failures = 0;
        for (unsigned nth = 1, left = 0; left == 0; nth++) {
            OK(wakes ? sn_memory_region_sleep(region, NULL, PATIENCE) : sn_memory_region_trim(region));
            fail_nth(nth);
            sn_status status =
                wakes ? sn_memory_region_wake(region, PATIENCE) : sn_memory_region_sleep(region, NULL, PATIENCE);
            left = fail_nth(0);
            failures += status != SN_OK;
            EQUAL(info_of(region).is_asleep, wakes == (status != SN_OK));
            OK(sn_memory_region_wake(region, PATIENCE));
            CHECK(has_pattern(first, 1) && has_pattern(second, 2));
        }
        CHECK(failures > 0);
    }
}

TEST(region_does_not_sleep_while_it_is_held_and_says_by_what) {
    struct peer importer = start_importer();
    SN_SCOPED sn_memory_region region = new_region(), other = new_region();
    SN_SCOPED sn_buffer buffer = allocate(region, MiB, 1), wrapped = wrap_part(buffer, KiB, KiB);
    char process[32];
    snprintf(process, sizeof process, "process %d has", importer.pid);
    for (unsigned seed = 1; seed < 5; seed++) {
        sn_buffer exported = seed % 2 ? buffer : wrapped;
        write_pattern(exported, seed, stream);
        sn_parcel parcel = parcel_with(seed, exported);
        FAILS(SN_IN_USE, "a parcel in this process", sn_memory_region_sleep(region, NULL, seed == 1 ? SN_FOREVER : 0));
        sleep_and_wake(other);
        import_in(importer, parcel);
        OK(sn_release(parcel));
        FAILS(SN_IN_USE, process, sn_memory_region_sleep(region, DISCARD, 0));
        CHECK(has_pattern(exported, seed));
        release_in(importer);
        EVENTUALLY(sn_memory_region_sleep(region, NULL, PATIENCE) == SN_OK);
        OK(sn_memory_region_wake(region, PATIENCE));
    }
    sn_parcel parcel = parcel_with(4, wrapped);
    import_in(importer, parcel);
    OK(sn_release(parcel));
    peer_kill(importer);
    EVENTUALLY(sn_memory_region_sleep(region, NULL, PATIENCE) == SN_OK);
}

TEST(parcel_in_a_socket_keeps_its_region_awake) {
    SN_SCOPED sn_memory_region region = new_region();
    SN_SCOPED sn_buffer buffer = allocate(region, KiB, 1);
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    send_and_release(parcel_with(1, buffer), ends[0]);
    FAILS(SN_IN_USE, "a parcel that was sent", sn_memory_region_sleep(region, NULL, 0));
    sn_parcel received = receive(ends[1]);
    SN_SCOPED sn_buffer own = get(received, 1); /* This is one more handle to the region's buffer. */
    OK(sn_release(received));
    sleep_and_wake(region);
    CHECK(has_pattern(own, 1));
    close(ends[0]);
    close(ends[1]);
}

PEER(region_maker) {
    SN_SCOPED sn_memory_region region = new_region();
    SN_SCOPED sn_buffer buffer = allocate(region, MiB, 1);
    sleep_and_wake(region);
    send_and_release(parcel_with(1, buffer), PARENT);
    hear(PARENT);
}

TEST(region_memory_outlives_its_maker) {
    struct peer maker = peer_start(region_maker);
    SN_SCOPED sn_parcel parcel = receive(maker.socket);
    peer_kill(maker);
    SN_SCOPED sn_buffer buffer = get(parcel, 1);
    CHECK(has_pattern(buffer, 1));
}

TEST(store_takes_a_region_only_as_a_snapshot) {
    SN_SCOPED sn_store_server server = {0};
    SN_SCOPED sn_store store = {0};
    SN_SCOPED sn_memory_region region = new_region();
    SN_SCOPED sn_buffer buffer = allocate(region, KiB, 1);
    SN_SCOPED sn_parcel stored = {0};
    sn_parcel parcel = parcel_with(1, buffer);
    OK(sn_store_server_create(NULL, NULL, &server));
    OK(sn_store_open(NULL, PATIENCE, &store));
    FAILS(SN_UNSUPPORTED, "never sleep",
          sn_store_put(store, "key", parcel, OPTIONS(sn_put_options, .in_place = true), PATIENCE, NULL));
    OK(sn_store_put(store, "key", parcel, NULL, PATIENCE, NULL));
    OK(sn_release(parcel));
    OK(sn_memory_region_sleep(region, DISCARD, PATIENCE));
    OK(sn_store_get(store, "key", 0, PATIENCE, &stored, NULL));
    SN_SCOPED sn_buffer copy = get(stored, 1);
    CHECK(has_pattern(copy, 1));
}

static struct {
    sn_memory_region region;
    sn_buffer buffer;
    atomic_bool is_over;
} race;

static void *use_and_export(void *unused) {
    SN_SCOPED sn_stream own = new_stream();
    for (; !race.is_over; usleep(200)) {
        SN_SCOPED sn_parcel parcel = new_parcel();
        SN_SCOPED sn_buffer more = {0};
        sn_status status = sn_memory_region_allocate(race.region, 1, &more, NULL);
        CHECK(status == SN_OK || status == SN_IN_USE);
        status = sn_buffer_fill(race.buffer, 7, own);
        status = status ? status : sn_parcel_put_buffer(parcel, "1", race.buffer, NULL);
        CHECK(status == SN_OK || status == SN_OUT_OF_RANGE);
        CHECK(status != SN_OK || !info_of(race.region).is_asleep);
    }
    return unused;
}

TEST(region_sleeps_while_other_threads_use_and_export_it) {
    race.region = new_region();
    race.buffer = allocate(race.region, KiB, 1);
    OK(sn_buffer_fill(race.buffer, 7, stream));
    OK(sn_stream_synchronize(stream, PATIENCE));
    pthread_t user = start_thread(use_and_export, NULL);
    for (int sleeps = 0; sleeps < 50; usleep(200)) {
        sn_status status = sn_memory_region_sleep(race.region, NULL, PATIENCE);
        CHECK(status == SN_OK || status == SN_IN_USE);
        sleeps += status == SN_OK;
        OK(sn_memory_region_wake(race.region, PATIENCE));
    }
    race.is_over = true;
    join_thread(user);
    CHECK(is_filled_with(race.buffer, 7));
    OK(sn_release(race.buffer) | sn_release(race.region));
}

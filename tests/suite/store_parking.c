/* Parking a key, and bringing it back, as the store's clients see it. */
#include "stores.h"

static void park(sn_store store) {
    OK(sn_store_park(store, "key", PATIENCE));
}

/* The parker holds the version until its own buffers have been reclaimed. */
static void await_only_parked(sn_store store, uint64_t size) {
    EVENTUALLY(totals_of(store).device_bytes == 0);
    EQUAL(totals_of(store).parked_bytes, size);
}

static void expect_seed_in(struct peer holder, unsigned seed) {
    tell(holder.socket, 1);
    EQUAL(hear(holder.socket), seed);
}

TEST(store_parked_key_keeps_its_version_and_comes_back_from_a_holder) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    FAILS(SN_NOT_FOUND, "no key", sn_store_park(store, "key", PATIENCE));
    uint64_t version = put_seed(store, "key", 1), got;
    struct peer holder = start_holder(&got);
    park(store);
    count_created_bytes();
    park(store);
    FAILS(SN_TIMEOUT, "no version above", sn_store_get(store, "key", version, 0, &(sn_parcel){0}, NULL));
    struct listed parked = listed(store, "key", version);
    CHECK(parked.state == SN_ENTRY_PARKED && parked.holder_count == 1 && parked.first_holder == holder.pid);
    CHECK(totals_of(store).device_bytes == ENTRY_SIZE && totals_of(store).parked_bytes == ENTRY_SIZE);
    expect_seed_in(holder, 1);

    for (int tries = 0; tries == 0 || created_bytes > 0; tries++) { /* A busy machine can make a holder too slow. */
        CHECK(tries < 5);
        park(store);
        created_bytes = 0;
        EQUAL(seed_at(store, "key"), 1);
        EVENTUALLY(listed(store, "key", version).holder_count == 1);
    }
    CHECK(listed(store, "key", version).state == SN_ENTRY_CURRENT && totals_of(store).parked_bytes == 0);
    peer_kill(holder);
}

TEST(store_stopped_holder_neither_keeps_a_key_parked_nor_unparks_it_later) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    uint64_t version = put_seed(store, "key", 1);
    struct peer holder = start_holder(&version);
    park(store);
    stop_process(holder);
    OK(poll_key(store, "key"));
    park(store);
    int watch;
    OK(sn_store_watch(store, "key", version, &watch));
    resume_process(holder);
    expect_seed_in(holder, 1);
    CHECK(!is_readable(watch, 100) && listed(store, "key", version).state == SN_ENTRY_PARKED && close(watch) == 0);
    peer_kill(holder);
}

static __typeof__(driver.cuMemcpyAsync) real_copy;

static CUresult copy_when_told(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream on) {
    driver.cuMemcpyAsync = real_copy;
    tell(PARENT, CHOSEN);
    hear(PARENT);
    return real_copy(to, from, size, on);
}

/* It parks or gets the key. If it has to copy, it tells CHOSEN with the new memory made, and waits to hear. */
PEER(store_copier) {
    SN_SCOPED sn_store store = open_store();
    real_copy = driver.cuMemcpyAsync;
    driver.cuMemcpyAsync = copy_when_told;
    SN_SCOPED sn_parcel parcel = {0};
    OK(getenv("PARKS") ? sn_store_park(store, "key", PATIENCE)
                       : sn_store_get(store, "key", 0, SN_FOREVER, &parcel, NULL));
    driver.cuMemcpyAsync = real_copy;
    tell(PARENT, parcel.id ? checked_seed(parcel) : 0);
}

static struct peer start_parker(void) {
    struct peer parker = peer_start_with("store_copier", "PARKS=1");
    EQUAL(hear(parker.socket), CHOSEN);
    return parker;
}

static void finish_copier(struct peer copier, unsigned seed) {
    EQUAL(hear(copier.socket), seed);
    peer_finish(copier);
}

TEST(store_key_stays_whole_when_its_parker_is_killed_or_overtaken) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    put_seed(store, "key", 1);
    struct peer parker = start_parker();
    EQUAL(seed_at(store, "key"), 1);
    peer_kill(parker);
    CHECK(totals_of(store).parked_bytes == 0 && seed_at(store, "key") == 1);

    parker = start_parker();
    uint64_t newer = put_seed(store, "key", 2);
    tell(parker.socket, 0);
    finish_copier(parker, 0);
    CHECK(listed(store, "key", newer).state == SN_ENTRY_CURRENT && seed_at(store, "key") == 2);
}

TEST(store_brings_a_key_back_once_for_all_who_ask_though_the_first_is_killed) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    uint64_t version = put_seed(store, "key", 1);
    park(store);
    await_only_parked(store, ENTRY_SIZE);
    struct peer getters[4];
    size_t count = COUNT_OF(getters);
    for (size_t i = 0; i < count; i++)
        getters[i] = peer_start(store_copier);
    EVENTUALLY(totals_of(store).client_count == 1 + COUNT_OF(getters));
    peer_kill(take_chosen(getters, &count));
    struct peer second = take_chosen(getters, &count);
    char named[64];
    snprintf(named, sizeof named, "process %d is bringing it back", second.pid);
    FAILS(SN_TIMEOUT, named, poll_key(store, "key"));
    await_only_parked(store, ENTRY_SIZE);
    tell(second.socket, 0);
    finish_copier(second, 1);
    while (count > 0)
        finish_copier(getters[--count], 1);
    CHECK(listed(store, "key", version).state == SN_ENTRY_CURRENT && totals_of(store).parked_bytes == 0);
}

TEST(store_parked_key_outlasts_the_server_only_in_a_client) {
    struct peer server = start_server();
    SN_SCOPED sn_store store = open_store();
    put_seed(store, "key", 1);
    put_seed(store, "held", 2);
    put_seed(store, "lost", 3);
    SN_SCOPED sn_parcel held = get_key(store, "held");
    OK(sn_store_park(store, "held", PATIENCE) | sn_store_park(store, "lost", PATIENCE));
    park(store);
    struct peer getter = peer_start(store_copier);
    EQUAL(hear(getter.socket), CHOSEN);
    restart_server(&server);
    tell(getter.socket, 0);
    finish_copier(getter, 1);
    CHECK(seed_at(store, "key") == 1 && seed_at(store, "held") == 2);
    EVENTUALLY(poll_key(store, "lost") == SN_NOT_FOUND);
    peer_kill(server);
}

#define LARGE (128 * MiB)

LONE_TEST(store_parking_gives_the_gpu_back_and_a_full_gpu_leaves_the_host_copy) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    size_t before = free_memory(), count = 0;
    {
        SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, LARGE), head = slice_of(buffer, 0, KiB);
        write_pattern(head, 1, stream);
        SN_SCOPED sn_parcel parcel = bytes_parcel(1);
        OK(sn_parcel_put_buffer(parcel, "data", head, NULL));
        OK(sn_store_put(store, "key", parcel, OPTIONS(sn_put_options, .in_place = true), PATIENCE, NULL));
    }
    park(store);
    await_only_parked(store, LARGE);
    EVENTUALLY(free_memory() + LARGE / 2 >= before);

    sn_physical fillers[256];
    for (size_t size = 128 * LARGE; size >= LARGE / 2; size /= 2)
        while (sn_physical_create(device, size, NULL, &fillers[count]) == SN_OK)
            CHECK(++count < COUNT_OF(fillers));
    FAILS(SN_OUT_OF_MEMORY, "\"key\" stays parked", poll_key(store, "key"));
    await_only_parked(store, LARGE);
    for (size_t i = 0; i < count; i++)
        OK(sn_release(fillers[i]));
    EQUAL(seed_at(store, "key"), 1);
}

TEST(store_key_stays_parked_while_the_limit_leaves_no_room) {
    SN_SCOPED sn_store_server server = new_server(ENTRY_SIZE);
    SN_SCOPED sn_store store = open_store();
    put_seed(store, "key", 1);
    park(store);
    await_only_parked(store, ENTRY_SIZE);
    put_seed(store, "other", 2);
    FAILS(SN_LIMIT, "of \"other\" has", poll_key(store, "key"));
    OK(sn_store_remove(store, "other", PATIENCE));
    EQUAL(seed_at(store, "key"), 1);
}

TEST(store_parks_a_writable_key_only_while_nobody_could_write_to_it) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel parcel = seeded_parcel(SN_MEMORY_SHARED, 1);
    SN_SCOPED sn_buffer buffer = {0};
    uint64_t version;
    OK(sn_store_put(store, "key", parcel, OPTIONS(sn_put_options, .writable = true), PATIENCE, &version));
    struct peer holder = start_holder(&version);
    FAILS(SN_IN_USE, "parking would lose", sn_store_park(store, "key", PATIENCE));
    peer_kill(holder);
    EVENTUALLY(listed(store, "key", version).holder_count == 0);
    park(store);
    await_only_parked(store, ENTRY_SIZE);
    SN_SCOPED sn_parcel back = get_key(store, "key");
    OK(sn_parcel_get_buffer(back, "data", NULL, &buffer));
    CHECK(has_pattern(buffer, 1));
    OK(sn_buffer_fill(buffer, 0, stream));
}

/* For what a test does in the middle of a call. */
static struct {
    struct peer server;
    sn_store store;
} scene;

static void write_and_restart(void) {
    {
        SN_SCOPED sn_parcel parcel = get_key(scene.store, "key");
        SN_SCOPED sn_buffer buffer = {0};
        OK(sn_parcel_get_buffer(parcel, "data", NULL, &buffer));
        write_pattern(buffer, 2, stream);
        OK(sn_stream_synchronize(stream, PATIENCE));
    }
    reclaimer_flush();
    restart_server(&scene.server);
}

TEST(store_parks_no_writable_key_after_a_restart_has_hidden_a_writer) {
    scene.server = start_server();
    SN_SCOPED sn_store store = scene.store = open_store();
    SN_SCOPED sn_parcel parcel = seeded_parcel(SN_MEMORY_SHARED, 1);
    OK(sn_store_put(store, "key", parcel, OPTIONS(sn_put_options, .writable = true), PATIENCE, NULL));
    after_next_copy(write_and_restart);
    FAILS(SN_IN_USE, "is writable", sn_store_park(store, "key", PATIENCE));
    SN_SCOPED sn_parcel back = get_key(store, "key");
    SN_SCOPED sn_buffer buffer = {0};
    OK(sn_parcel_get_buffer(back, "data", NULL, &buffer));
    CHECK(has_pattern(buffer, 2));
    peer_kill(scene.server);
}

static bool refuse_once_parked(void *unused) {
    OK(sn_store_set_wait_callback(scene.store, NULL, NULL));
    resume_process(scene.server);
    EVENTUALLY(totals_of(scene.store).parked_bytes > 0);
    return false;
}

static void stop_server(void) {
    stop_process(scene.server);
    OK(sn_store_set_wait_callback(scene.store, refuse_once_parked, NULL));
}

TEST(store_park_that_is_interrupted_too_late_has_an_unknown_outcome) {
    scene.server = start_server();
    SN_SCOPED sn_store store = scene.store = open_store();
    put_seed(store, "key", 1);
    after_next_copy(stop_server);
    FAILS(SN_OUTCOME_UNKNOWN, "safe to repeat", sn_store_park(store, "key", PATIENCE));
    peer_kill(scene.server);
}

static void remove_key(void) {
    OK(sn_store_remove(scene.store, "key", PATIENCE));
}

static sn_status make_through_a_restart(void *unused, sn_parcel *out) {
    restart_server(&scene.server);
    EQUAL(listed(scene.store, "key", 0).state, SN_ENTRY_MAKING);
    *out = bytes_parcel(2);
    return SN_OK;
}

TEST(store_unparker_that_becomes_the_maker_stays_so_through_a_restart) {
    scene.server = start_server();
    SN_SCOPED sn_store store = scene.store = open_store();
    SN_SCOPED sn_parcel parcel = {0};
    put_seed(store, "key", 1);
    park(store);
    await_only_parked(store, ENTRY_SIZE);
    after_next_copy(remove_key);
    OK(sn_store_get_or_make(store, "key", make_through_a_restart, NULL, PATIENCE, &parcel, NULL));
    EQUAL(seed_of(parcel), 2);
    peer_kill(scene.server);
}

COLD_PEER(store_client_without_a_gpu) {
    CHECK(setenv("SENNET_DRIVER", hear(PARENT) ? "cuda" : "soft", 1) == 0);
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel parcel = get_key(store, "other");
    EQUAL(seed_of(parcel), 2);
    FAILS(SN_NO_DEVICE, "cannot see GPU-", sn_parcel_get_buffer(parcel, "data", NULL, &(sn_buffer){0}));
    FAILS(SN_NO_DEVICE, "cannot see GPU-", sn_store_park(store, "other", PATIENCE));
    FAILS(SN_NO_DEVICE, "cannot see GPU-", poll_key(store, "key"));
}

TEST(store_client_that_cannot_see_the_gpu_is_told_which_it_needs_and_harms_nothing) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    put_seed(store, "key", 1);
    put_seed(store, "other", 2);
    park(store);
    struct peer blind =
        peer_start_with("store_client_without_a_gpu", on_gpu ? "CUDA_VISIBLE_DEVICES=" : "SENNET_SOFT_DEVICES=");
    tell(blind.socket, on_gpu);
    peer_finish(blind);
    CHECK(seed_at(store, "key") == 1 && seed_at(store, "other") == 2);
}

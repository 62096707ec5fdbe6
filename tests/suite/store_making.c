/* One client makes a missing key, for all who ask. */
#include "stores.h"

enum order { SUCCEED = 1, FAIL };

static sn_status make_as_told(void *unused, sn_parcel *out) {
    tell(PARENT, CHOSEN);
    if (hear(PARENT) == FAIL)
        return SN_OUT_OF_RANGE;
    *out = bytes_parcel(5);
    return SN_OK;
}

/* It tells CHOSEN if it is, and at the end the seed that it got, or 0. Half of the workers wait in short slices. */
COLD_PEER(store_worker) {
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel parcel = {0};
    int timeout_ms = getenv("SLICED") ? 10 : SN_FOREVER;
    sn_status status;
    do
        status = sn_store_get_or_make(store, "key", make_as_told, NULL, timeout_ms, &parcel, NULL);
    while (status == SN_TIMEOUT);
    if (status != SN_OK)
        FAILS(SN_OUT_OF_RANGE, "`make` failed with SN_OUT_OF_RANGE", status);
    tell(PARENT, status == SN_OK ? seed_of(parcel) : 0);
}

static void finish_with(struct peer worker, unsigned seed) {
    EQUAL(hear(worker.socket), seed);
    peer_finish(worker);
}

static sn_status never_make(void *unused, sn_parcel *out) {
    fail_test(__FILE__, __LINE__, "a second maker was chosen");
}

COLD_TEST(store_chooses_one_maker_at_a_time_through_kills_failures_stops_and_restarts) {
    struct peer server = start_server(), workers[8];
    SN_SCOPED sn_store store = open_store();
    size_t count = COUNT_OF(workers);
    for (size_t i = 0; i < count; i++)
        workers[i] = peer_start_with("store_worker", i % 2 ? "SLICED=1" : NULL);
    peer_kill(take_chosen(workers, &count));
    struct peer maker = take_chosen(workers, &count);
    tell(maker.socket, FAIL);
    finish_with(maker, 0);

    maker = take_chosen(workers, &count);
    char named[48];
    snprintf(named, sizeof named, "being made by process %d", maker.pid);
    stop_process(maker);
    FAILS(SN_TIMEOUT, named, sn_store_get_or_make(store, "key", never_make, NULL, 30, &(sn_parcel){0}, NULL));
    FAILS(SN_NOT_FOUND, named, poll_key(store, "key"));
    resume_process(maker);

    restart_server(&server);
    FAILS(SN_TIMEOUT, named, sn_store_get_or_make(store, "key", never_make, NULL, 1200, &(sn_parcel){0}, NULL));
    struct listed making = listed(store, "key", 0);
    CHECK(making.state == SN_ENTRY_MAKING && making.first_holder == maker.pid);
    tell(maker.socket, SUCCEED);
    finish_with(maker, 5);
    while (count > 0)
        finish_with(workers[--count], 5);
    peer_kill(server);
}

struct recipe {
    sn_store store;
    sn_memory kind;
    bool is_overtaken;
};

static sn_status make_slowly(void *argument, sn_parcel *out) {
    const struct recipe *recipe = argument;
    usleep(20000);
    put_bytes(recipe->store, recipe->is_overtaken ? "key" : "other", 9);
    *out = seeded_parcel(recipe->kind, 1);
    return SN_OK;
}

static sn_status make_from_missing_key(void *store, sn_parcel *out) {
    return sn_store_get(*(sn_store *)store, "missing", 0, 0, out, NULL);
}

TEST(store_maker_may_use_the_store_and_commits_only_to_a_missing_key) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    FAILS(SN_NOT_FOUND, "sn_store_get_or_make: `make` failed: sn_store_get: there is no key \"missing\"",
          sn_store_get_or_make(store, "key", make_from_missing_key, &store, 0, &(sn_parcel){0}, NULL));
    struct recipe recipes[] = {{store, SN_MEMORY_SHARED}, {store, SN_MEMORY_LEGACY}, {store, SN_MEMORY_SHARED, true}};
    for (struct recipe *recipe = recipes; recipe < recipes + COUNT_OF(recipes); recipe++) {
        SN_SCOPED sn_parcel parcel = {0};
        OK(sn_store_get_or_make(store, "key", make_slowly, recipe, 0, &parcel, NULL));
        EQUAL(checked_seed(parcel), recipe->is_overtaken ? 9 : 1);
        OK(sn_store_remove(store, "key", 0));
    }
}

COLD_TEST(store_get_that_times_out_leaves_nothing_chosen) {
    struct peer server = start_server();
    SN_SCOPED sn_store store = open_store();
    stop_process(server);
    FAILS(SN_TIMEOUT, "not answered", sn_store_get_or_make(store, "key", never_make, NULL, 0, &(sn_parcel){0}, NULL));
    resume_process(server);
    EQUAL(listed(store, "key", 0).count, 0);
    peer_kill(server);
}

COLD_TEST(store_maker_with_a_short_timeout_commits_to_the_next_server) {
    struct peer server = start_server(), maker = peer_start_with("store_worker", "SLICED=1");
    EQUAL(hear(maker.socket), CHOSEN);
    peer_kill(server);
    tell(maker.socket, SUCCEED);
    CHECK(!is_readable(maker.socket, 100));
    server = start_server();
    finish_with(maker, 5);
    peer_kill(server);
}

struct callback {
    sn_store store;
    unsigned calls;
    bool puts; /* At its second call it puts the key, or else it ends the wait. */
};

static bool act_at_second_call(void *argument) {
    struct callback *callback = argument;
    if (++callback->calls != 2)
        return true;
    if (callback->puts)
        put_bytes(callback->store, "key", 3);
    return callback->puts;
}

COLD_TEST(store_wait_callback_may_use_the_store_or_end_any_wait) {
    struct peer server = start_server(), maker = peer_start(store_worker);
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel parcel = bytes_parcel(4), got = {0};
    struct callback callback = {store};
    OK(sn_store_set_wait_callback(store, act_at_second_call, &callback));
    EQUAL(hear(maker.socket), CHOSEN);
    FAILS(SN_INTERRUPTED, "sn_store_get_or_make: the store's callback",
          sn_store_get_or_make(store, "key", never_make, NULL, SN_FOREVER, &got, NULL));
    peer_kill(maker);
    callback = (struct callback){store, .puts = true};
    OK(sn_store_get(store, "key", 0, SN_FOREVER, &got, NULL));
    EQUAL(seed_of(got), 3);

    stop_process(server);
    callback = (struct callback){store};
    FAILS(SN_OUTCOME_UNKNOWN, "safe to repeat", sn_store_put(store, "key", parcel, NULL, SN_FOREVER, NULL));
    OK(sn_store_set_wait_callback(store, NULL, NULL));
    resume_process(server);
    EQUAL(seed_at(store, "key"), 4);
    FAILS(SN_TIMEOUT, "no key", sn_store_get(store, "other", 0, 120, &(sn_parcel){0}, NULL));
    EQUAL(callback.calls, 2);
    peer_kill(server);
}

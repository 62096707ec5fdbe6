/* One client makes a missing key, for all who ask. */
#include "stores.h"

enum order { SUCCEED = 1, FAIL };
enum { CHOSEN = 1000 };

static sn_status make_as_told(void *unused, sn_parcel *out) {
    tell(PARENT, CHOSEN);
    if (hear(PARENT) == FAIL)
        return SN_OUT_OF_RANGE;
    *out = bytes_parcel(5);
    return SN_OK;
}

/* It tells CHOSEN if it is, and at the end the seed that it got, or 0. */
COLD_PEER(store_worker) {
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel parcel = {0};
    sn_status status = sn_store_get_or_make(store, "key", make_as_told, NULL, SN_FOREVER, &parcel, NULL);
    if (status != SN_OK)
        FAILS(SN_OUT_OF_RANGE, "`make` failed with SN_OUT_OF_RANGE", status);
    tell(PARENT, status == SN_OK ? seed_of(parcel) : 0);
}

/* Waits until one of the workers is chosen, and takes it out of the array. */
static struct peer take_chosen(struct peer *workers, size_t *count) {
    size_t i = 0;
    EVENTUALLY(is_readable(workers[i = (i + 1) % *count].socket, 0));
    struct peer chosen = workers[i];
    workers[i] = workers[--*count];
    EQUAL(hear(chosen.socket), CHOSEN);
    for (i = 0; i < *count; i++)
        CHECK(!is_readable(workers[i].socket, 0));
    return chosen;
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
        workers[i] = peer_start(store_worker);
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

    peer_kill(server);
    server = start_server();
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
    SN_SCOPED sn_server server = new_server(0);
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

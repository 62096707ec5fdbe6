/* The store with a server that stays up: versions, who holds them, waiting, keys and limits. */
#include "frames.h"
#include "stores.h"

TEST(store_keeps_a_snapshot_of_any_memory) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    uint64_t last = 0;
    EACH_ROUTE(route) {
        SN_SCOPED sn_buffer source = new_shareable(route, MiB), got = {0};
        write_pattern(source, 1, stream);
        SN_SCOPED sn_parcel parcel = parcel_with(1, source), stored = {0};
        uint64_t version, version_got;
        OK(sn_store_put(store, "key", parcel, NULL, PATIENCE, &version));
        write_pattern(source, 2, stream);
        OK(sn_stream_synchronize(stream, PATIENCE));
        EQUAL(listed(store, "key", version).holder_count, 0);
        OK(sn_store_get(store, "key", last, 0, &stored, &version_got));
        CHECK(version > last && version_got == version && has_pattern(got = get(stored, 1), 1));
        FAILS(SN_DENIED, "read-only", sn_buffer_fill(got, 0, stream));
        last = version;

        sn_status status = sn_store_put(store, "own", parcel, OPTIONS(sn_put_options, .in_place = true), 0, NULL);
        if (route == SHARED || route == GROWN)
            OK(status);
        else
            FAILS(SN_UNSUPPORTED, "\"1\" cannot be stored in place", status);
    }
    OK(sn_store_remove(store, "key", 0));
    FAILS(SN_NOT_FOUND, "no key \"key\"", sn_store_remove(store, "key", 0));
    FAILS(SN_NOT_FOUND, "no key \"key\"", poll_key(store, "key"));
}

PEER(store_brief_writer) {
    SN_SCOPED sn_store store = open_store();
    put_seed(store, "key", 1);
}

COLD_TEST(store_keeps_memory_alive_in_a_process_that_never_loads_a_driver) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    peer_finish(peer_start(store_brief_writer));
    struct peer reader = start_holder(&(uint64_t){0});
    tell(reader.socket, 1);
    EQUAL(hear(reader.socket), 1);
    peer_kill(reader);
    OK(poll_key(store, "key"));
    OK(sn_store_remove(store, "key", PATIENCE));
    CHECK(!driver.cuInit);
}

TEST(store_lets_readers_write_to_a_writable_entry) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_buffer own = new_buffer(SN_MEMORY_SHARED, MiB), got = {0};
    SN_SCOPED sn_parcel parcel = parcel_with(1, own), stored = {0};
    OK(sn_store_put(store, "key", parcel, OPTIONS(sn_put_options, .in_place = true, .writable = true), 0, NULL));
    write_pattern(got = get(stored = get_key(store, "key"), 1), 5, stream);
    CHECK(has_pattern(got, 5) && has_pattern(own, 5));
}

COLD_TEST(store_put_can_name_the_version_that_it_replaces) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel parcel = bytes_parcel(1);
    uint64_t first, second;
#define PUT_OVER(old, version) \
    sn_store_put(store, "key", parcel, OPTIONS(sn_put_options, .replaces = (old)), 0, version)
    FAILS(SN_IN_USE, "is missing", PUT_OVER(7, NULL));
    OK(PUT_OVER(SN_STORE_MISSING, &first));
    FAILS(SN_IN_USE, "has version", PUT_OVER(SN_STORE_MISSING, NULL));
    OK(PUT_OVER(first, &second));
    FAILS(SN_IN_USE, "has version", PUT_OVER(first, &first));
    CHECK(first == 0 && listed(store, "key", second).is_found);
}

TEST(store_version_is_held_until_its_last_queued_work_has_run) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_buffer wrong = new_counter();
    SN_SCOPED sn_stream slow = new_stream();
    uint64_t version = put_seed(store, "key", 1);
    sn_parcel parcel = get_key(store, "key");
    sn_buffer buffer;
    OK(sn_parcel_get_buffer(parcel, "data", NULL, &buffer));
    OK(sn_store_remove(store, "key", PATIENCE));
    OK(sn_release(parcel));
    struct gate gate = shut_gate(slow);
    check_pattern(buffer, 1, wrong, slow);
    OK(sn_release(buffer));
    reclaimer_flush();
    struct listed old = listed(store, "key", version);
    CHECK(old.state == SN_ENTRY_OLD && old.holder_count == 1 && old.first_holder == getpid());
    open_gate(gate);
    EQUAL(read_counter(wrong, slow), 0);
    EVENTUALLY(totals_of(store).device_bytes == 0);
}

TEST(store_tells_apart_the_holders_of_versions_that_share_memory) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel parcel = seeded_parcel(SN_MEMORY_SHARED, 1);
    uint64_t versions[2];
    sn_buffer buffers[2];
    for (size_t i = 0; i < 2; i++) {
        OK(sn_store_put(store, "key", parcel, OPTIONS(sn_put_options, .in_place = true), 0, &versions[i]));
        SN_SCOPED sn_parcel got = get_key(store, "key");
        OK(sn_parcel_get_buffer(got, "data", NULL, &buffers[i]));
    }
    OK(sn_release(buffers[0]));
    EVENTUALLY(!listed(store, "key", versions[0]).is_found);
    EQUAL(listed(store, "key", versions[1]).holder_count, 1);
    OK(sn_release(buffers[1]));
}

TEST(store_reader_keeps_its_version_through_many_puts_until_it_is_killed) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    uint64_t first = put_seed(store, "key", 1), held;
    struct peer reader = start_holder(&held);
    EQUAL(held, first);
    SN_SCOPED sn_parcel other = seeded_parcel(SN_MEMORY_SHARED, 2);
    for (int i = 0; i < 99; i++)
        OK(sn_store_put(store, "key", other, NULL, PATIENCE, NULL));
    put_seed(store, "key", 101);
    tell(reader.socket, 1);
    EQUAL(hear(reader.socket), 1);
    struct listed old = listed(store, "key", first);
    CHECK(old.count == 2 && old.state == SN_ENTRY_OLD && old.first_holder == reader.pid);
    EQUAL(totals_of(store).device_bytes, 2 * ENTRY_SIZE);
    peer_kill(reader);
    EVENTUALLY(totals_of(store).device_bytes == ENTRY_SIZE);
    EQUAL(seed_at(store, "key"), 101);
}

TEST(store_limit_on_bytes_refuses_a_put_and_names_the_holders) {
    SN_SCOPED sn_store_server server = new_server(2 * ENTRY_SIZE);
    SN_SCOPED sn_store store = open_store();
    put_seed(store, "key", 1);
    struct peer reader = start_holder(&(uint64_t){0});
    put_seed(store, "key", 2);
    put_seed(store, "key", 3); /* It takes the room of the one that it replaces. */
    SN_SCOPED sn_parcel parcel = seeded_parcel(SN_MEMORY_SHARED, 4);
    char holder[32];
    snprintf(holder, sizeof holder, "held by process %d", reader.pid);
    FAILS(SN_LIMIT, holder, sn_store_put(store, "other", parcel, NULL, PATIENCE, NULL));
    EQUAL(seed_at(store, "key"), 3);
    peer_kill(reader);
    EVENTUALLY(sn_store_put(store, "other", parcel, NULL, PATIENCE, NULL) == SN_OK);
}

struct waiter {
    sn_store store;
    uint64_t newer_than, version;
    sn_status status;
};

static void *wait_for_version(void *argument) {
    struct waiter *waiter = argument;
    SN_SCOPED sn_parcel parcel = {0};
    waiter->status = sn_store_get(waiter->store, "key", waiter->newer_than, SN_FOREVER, &parcel, &waiter->version);
    return NULL;
}

COLD_TEST(store_get_waits_for_a_newer_version_or_a_release) {
    SN_SCOPED sn_store_server server = new_server(0);
    sn_store store = open_store();
    FAILS(SN_TIMEOUT, "no key", sn_store_get(store, "key", 0, 20, &(sn_parcel){0}, NULL));
    uint64_t first = put_bytes(store, "key", 1);
    FAILS(SN_TIMEOUT, "no version above", sn_store_get(store, "key", first, 0, &(sn_parcel){0}, NULL));
    struct waiter next = {store, first}, never = {store, UINT64_MAX};
    pthread_t threads[] = {start_thread(wait_for_version, &next), start_thread(wait_for_version, &never)};
    uint64_t second = put_bytes(store, "key", 2);
    join_thread(threads[0]);
    CHECK(next.status == SN_OK && next.version == second);
    EQUAL(listed(store, "key", second).holder_count, 0);
    OK(sn_store_release(store));
    join_thread(threads[1]);
    CHECK(never.status == SN_INTERRUPTED || never.status == SN_BAD_HANDLE);
}

TEST(store_watch_is_readable_for_a_newer_version_or_a_release) {
    SN_SCOPED sn_store_server server = new_server(0);
    sn_store store = open_store();
    uint64_t first = put_bytes(store, "key", 1);
    int past, next, never;
    OK(sn_store_watch(store, "key", 0, &past));
    OK(sn_store_watch(store, "key", first, &next));
    OK(sn_store_watch(store, "other", 0, &never));
    CHECK(is_readable(past, PATIENCE) && close(past) == 0);
    size_t before = count_descriptors();
    for (int i = 0; i < 100; i++) {
        OK(sn_store_watch(store, "other", 0, &past));
        close(past);
    }
    EVENTUALLY(count_descriptors() <= before);
    CHECK(!is_readable(next, 0));
    uint64_t second = put_bytes(store, "key", 2);
    CHECK(is_readable(next, PATIENCE) && !is_readable(never, 0) && listed(store, "key", second).holder_count == 0);
    OK(sn_store_release(store));
    CHECK(is_readable(never, 0) && close(next) == 0 && close(never) == 0);
}

static void check_order(const sn_entry_info *entry, void *last) {
    CHECK(strcmp(last, entry->key) < 0);
    snprintf(last, SN_STORE_MAX_KEY_SIZE + 1, "%s", entry->key);
}

COLD_TEST(store_keys_are_only_text) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    char longest[SN_STORE_MAX_KEY_SIZE + 2] = "", last[SN_STORE_MAX_KEY_SIZE + 1] = "";
    const char *keys[] = {"org/model:v2",
                          "../../up",
                          "/",
                          ".",
                          " ",
                          "caf\xc3\xa9",
                          "\"'\\%s%n",
                          "\x1b[2J\n",
                          "\xf0\x9f\xa6\x99",
                          memset(longest, 'k', SN_STORE_MAX_KEY_SIZE)};
    size_t files = count_entries(folder);
    for (unsigned i = 0; i < COUNT_OF(keys); i++)
        put_bytes(store, keys[i], i);
    for (unsigned i = 0; i < COUNT_OF(keys); i++)
        CHECK(seed_at(store, keys[i]) == i && listed(store, keys[i], 0).count == 1);
    EQUAL(count_entries(folder), files);
    OK(sn_store_list(store, 0, check_order, last));
    FAILS(SN_NOT_FOUND, "\"\\u001b]0;\\\"\\u009b\"", poll_key(store, "\x1b]0;\"\xc2\x9b"));
    FAILS(SN_INVALID_ARGUMENT, "empty", poll_key(store, ""));
    for (const char *const *bad = (const char *[]){"\xff", "a\xc3", "\xc0\xaf", "\xed\xa0\x80", NULL}; *bad; bad++)
        FAILS(SN_INVALID_ARGUMENT, "UTF-8", poll_key(store, *bad));
    FAILS(SN_LIMIT, "longer", poll_key(store, memset(longest, 'k', SN_STORE_MAX_KEY_SIZE + 1)));
}

static void count_name(const char *name, void *count) {
    ++*(size_t *)count;
}

TEST(store_is_neither_a_channel_nor_a_listener) {
    SN_SCOPED sn_store_server server = new_server(0);
    size_t count = 0;
    OK(sn_channel_list(count_name, &count));
    EQUAL(count, 0);
    OK(sn_store_server_list(count_name, &count));
    EQUAL(count, 1);
    FAILS(SN_IN_USE, "still running", sn_store_server_create("store", NULL, &(sn_store_server){0}));
    FAILS(SN_BAD_MESSAGE, "channel protocol", sn_consumer_open("store", NULL, PATIENCE, &(sn_consumer){0}));
    FAILS(SN_TIMEOUT, "no store at", sn_store_open("nothing", 0, &(sn_store){0}));

    SN_SCOPED sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_listener listener = {0};
    OK(sn_listener_create("listener", NULL, &listener));
    FAILS(SN_IN_USE, "is a channel", sn_store_open("frames", SN_FOREVER, &(sn_store){0}));
    FAILS(SN_IN_USE, "is a listener", sn_store_open("listener", SN_FOREVER, &(sn_store){0}));
    FAILS(SN_TIMEOUT, "nobody", sn_listener_accept(listener, 0, &(int){0}));
}

static void count_entry(const sn_entry_info *entry, void *count) {
    ++*(size_t *)count;
}

enum { KEYS = 10000, CLIENTS = 1000 };
static sn_store stores[CLIENTS];
static sn_parcel held[KEYS];

static void *put_and_hold_keys(void *next) {
    for (unsigned i; (i = atomic_fetch_add((atomic_uint *)next, 1)) < KEYS;) {
        char key[16];
        snprintf(key, sizeof key, "key %u", i);
        put_bytes(stores[i % CLIENTS], key, i);
        EQUAL(seed_of(held[i] = get_key(stores[(i + 1) % CLIENTS], key)), i);
    }
    return NULL;
}

COLD_TEST(store_takes_ten_thousand_keys_and_a_thousand_clients) {
    struct peer server = start_server();
    for (size_t i = 0; i < CLIENTS; i++)
        stores[i] = open_store();
    atomic_uint next = 0;
    pthread_t threads[16];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        threads[i] = start_thread(put_and_hold_keys, &next);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        join_thread(threads[i]);
    size_t count = 0;
    OK(sn_store_list(stores[0], PATIENCE, count_entry, &count));
    CHECK(count == KEYS && totals_of(stores[0]).client_count == CLIENTS);

    restart_server(&server);
    EVENTUALLY(totals_of(stores[0]).key_count == KEYS);
    for (size_t i = 0; i < KEYS; i++)
        OK(sn_release(held[i]));
    for (size_t i = 1; i < CLIENTS; i++)
        OK(sn_release(stores[i]));
    EVENTUALLY(totals_of(stores[0]).client_count == 1);
    EQUAL(seed_at(stores[0], "key 9999"), 9999);
    OK(sn_release(stores[0]));
    peer_kill(server);
}

static void *put_and_get(void *store) {
    char key[32];
    snprintf(key, sizeof key, "%p", (void *)key);
    for (unsigned seed = 0; seed < 200; seed++) {
        put_bytes(*(sn_store *)store, key, seed);
        EQUAL(seed_at(*(sn_store *)store, key), seed);
    }
    return NULL;
}

COLD_TEST(store_handle_is_shared_by_threads) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    pthread_t threads[8];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        threads[i] = start_thread(put_and_get, &store);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        join_thread(threads[i]);
}

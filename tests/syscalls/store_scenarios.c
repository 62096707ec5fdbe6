/* The scenarios of stores and checkpoints. Each removes the files that it is meant to leave, and no others. */
#include "checkpoints.h"
#include "stores.h"
#include "syscalls.h"

static void remove_files(const char *const *const *paths) {
    for (const char *const *path = *paths; *path; path++)
        remove(*path);
}
#define REMOVED_AT_END(...)                                                                       \
    __attribute__((cleanup(remove_files), unused)) const char *const *doomed = (const char *[]) { \
        __VA_ARGS__, NULL                                                                         \
    }

#define JOURNAL "names/.store.journal"

/* Stores */

static sn_status store_serves(int for_group) {
    REMOVED_AT_END(JOURNAL);
    RELEASED(sn_store_server, server);
    return sn_store_server_create(
        NULL, OPTIONS(sn_store_server_options, .allow_group = (uint32_t)for_group, .group = getegid()), &server);
}

static sn_status store_watches(int unused) {
    REMOVED_AT_END(JOURNAL);
    RELEASED(sn_store_server, server);
    SN_SCOPED sn_store store = {0};
    OWNED int watch = -1;
    SPARED(server = new_server(0));
    TRY(sn_store_open("./names/store", PATIENCE, &store));
    TRY(sn_store_watch(store, "key", 0, &watch));
    SN_SCOPED sn_parcel parcel = bytes_parcel(1);
    TRY(sn_store_put(store, "key", parcel, NULL, PATIENCE, NULL));
    CHECK(is_readable(watch, PATIENCE));
    return sn_store_remove(store, "key", PATIENCE);
}

/* The padding fills the socket in both directions. */
static sn_status store_parks(int unused) {
    static const char padding[MiB];
    REMOVED_AT_END(JOURNAL);
    RELEASED(sn_store_server, server);
    SN_SCOPED sn_store store = {0};
    SN_SCOPED sn_buffer buffer = {0}, back = {0};
    SN_SCOPED sn_parcel parcel = {0};
    RELEASED(sn_parcel, got);
    SPARED((server = new_server(0), buffer = new_buffer(SN_MEMORY_SHARED, KiB)));
    write_pattern(buffer, 1, stream);
    SPARED(parcel = parcel_with(1, buffer));
    OK(sn_parcel_put_bytes(parcel, "padding", padding, sizeof padding));
    TRY(sn_store_open(NULL, PATIENCE, &store));
    TRY(sn_store_put(store, "key", parcel, NULL, PATIENCE, NULL));
    TRY(sn_store_park(store, "key", PATIENCE));
    TRY(sn_store_get(store, "key", 0, PATIENCE, &got, NULL));
    spare_caller();
    CHECK(has_pattern(back = get(got, 1), 1));
    return SN_OK;
}

static sn_status store_refills(int unused) {
    REMOVED_AT_END(JOURNAL);
    RELEASED(sn_store_server, server);
    SN_SCOPED sn_store store = {0};
    SN_SCOPED sn_parcel parcel = bytes_parcel(1), held = {0};
    RELEASED(sn_parcel, got);
    SPARED(server = new_server(0));
    TRY(sn_store_open(NULL, PATIENCE, &store));
    TRY(sn_store_put(store, "key", parcel, NULL, PATIENCE, NULL));
    TRY(sn_store_get(store, "key", 0, PATIENCE, &held, NULL));
    SPARED(OK(sn_release(server)));
    TRY(sn_store_server_create(NULL, NULL, &server));
    TRY(sn_store_get(store, "key", 0, PATIENCE, &got, NULL));
    EQUAL(seed_of(got), 1);
    return SN_OK;
}

/* Checkpoints */

enum { ONE_FILE, SHARDED_FOLDER, HUB_CACHE, LAYOUT_COUNT };

static sn_status load_checkpoint(int layout) {
#define SNAPSHOT "hub/snapshots/1"
    REMOVED_AT_END(SNAPSHOT "/w.safetensors", SNAPSHOT "/w.safetensors.index.json", SNAPSHOT, "hub/snapshots",
                   "hub/refs/main", "hub/refs", "hub");
    SN_SCOPED sn_parcel parcel = {0};
    CHECK((mkdir("hub", 0700) | mkdir("hub/refs", 0700) | mkdir("hub/snapshots", 0700) | mkdir(SNAPSHOT, 0700)) == 0);
    write_text("hub/refs/main", "1");
    write_rows(SNAPSHOT "/w.safetensors", (size_t[]){KiB}, 1);
    if (layout == SHARDED_FOLDER)
        write_text(SNAPSHOT "/w.safetensors.index.json", "{\"weight_map\":{\"0\":\"w.safetensors\"}}");
    TRY(sn_parcel_load(device, (const char *[]){SNAPSHOT "/w.safetensors", SNAPSHOT, "hub"}[layout], NULL, &parcel));
    SPARED(expect_data(parcel, "0", 0, KiB));
    return SN_OK;
}

static bool is_link(const char *path) {
    struct stat file;
    return lstat(path, &file) == 0 && S_ISLNK(file.st_mode);
}

/* The second variant replaces a file through a link. A failure must leave both as they were. */
static sn_status save_checkpoint(int replaces) {
    REMOVED_AT_END("source", "old", "saved");
    SN_SCOPED sn_parcel parcel = {0}, again = {0};
    write_rows("source", (size_t[]){KiB}, 1);
    SPARED(parcel = load("source"));
    if (replaces) {
        write_rows("old", (size_t[]){1}, 1);
        CHECK(symlink("old", "saved") == 0);
    }
    sn_status status = sn_parcel_save(parcel, "saved");
    spare_caller();
    CHECK(is_link("saved") == replaces);
    if (status == SN_OK || replaces)
        expect_data(again = load("saved"), "0", 0, status == SN_OK ? KiB : 1);
    else
        CHECK(access("saved", F_OK) != 0);
    return status;
}

const struct scenario store_scenarios[] = {
    SCENARIO(store_serves, 2),
    SCENARIO(store_watches, 1),
    SCENARIO(store_parks, 1, .most = 6),
    SCENARIO(store_refills, 1),
    SCENARIO(load_checkpoint, LAYOUT_COUNT),
    SCENARIO(save_checkpoint, 2),
    {NULL},
};

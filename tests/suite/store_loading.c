/* Checkpoints in a store: who reads the files, and when. */
#include "checkpoints.h"
#include "stores.h"

enum { ROW_SIZE = 1000 };

/* The files of all models have one size, but in each the tensor "w" starts at another offset of the data. */
static void write_model(const char *path, size_t model) {
    char header[256];
    snprintf(header, sizeof header,
             "{\"a\":{\"dtype\":\"U8\",\"shape\":[%zu],\"data_offsets\":[0,%zu]},"
             "\"w\":{\"dtype\":\"U8\",\"shape\":[%d],\"data_offsets\":[%zu,%zu]},"
             "\"z\":{\"dtype\":\"U8\",\"shape\":[%zu],\"data_offsets\":[%zu,%d]}}",
             model, model, ROW_SIZE, model, model + ROW_SIZE, 9 - model, model + ROW_SIZE, ROW_SIZE + 9);
    write_checkpoint(path, header, ROW_SIZE + 9);
}

static unsigned reads;

static bool count_reads(uint64_t done, uint64_t total, void *unused) {
    reads += done == 0;
    return true;
}

static bool keep_named(const char *name, void *kept) {
    return !kept || strcmp(name, kept) == 0;
}

/* Loads the file "model", which must hold this model, and gives the version. `kept` is the only tensor, or null. */
static uint64_t load_model(sn_store store, size_t model, const char *kept) {
    SN_SCOPED sn_parcel parcel = {0};
    uint64_t version;
    OK(sn_store_load(store, "key", device, "model",
                     OPTIONS(sn_load_options, .filter = keep_named, .progress = count_reads, .argument = (void *)kept),
                     PATIENCE, &parcel, &version));
    EQUAL(tensors_in(parcel), kept ? 1 : 3);
    expect_data(parcel, "w", model, ROW_SIZE);
    FAILS(SN_OUT_OF_RANGE, "no pair", sn_parcel_metadata(parcel, 0, &(const char *){0}, &(const char *){0}));
    return version;
}

TEST(store_load_reads_the_files_only_when_they_or_the_filter_have_changed) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    enter_folder();
    FAILS(SN_NOT_FOUND, "model", sn_store_load(store, "key", device, "model", NULL, 0, &(sn_parcel){0}, NULL));
    write_model("model", 1);
    uint64_t first = load_model(store, 1, NULL);
    SN_SCOPED sn_parcel old = get_key(store, "key");
    CHECK(load_model(store, 1, NULL) == first && reads == 1);

    struct stat before;
    CHECK(stat("model", &before) == 0);
    write_model("model", 2); /* as `cp -p` would: the same inode, size and mtime */
    CHECK(utimensat(AT_FDCWD, "model", (struct timespec[]){before.st_atim, before.st_mtim}, 0) == 0);
    CHECK(load_model(store, 2, NULL) > first && reads == 2);
    write_model("draft", 3);
    CHECK(rename("draft", "model") == 0);
    uint64_t whole = load_model(store, 3, NULL), part = load_model(store, 3, "w");
    CHECK(part > whole && load_model(store, 3, "w") == part && reads == 4);
    expect_data(old, "w", 1, ROW_SIZE);

    write_text("model", "version https://git-lfs.github.com/spec/v1\n");
    FAILS(SN_BAD_MESSAGE, "model", sn_store_load(store, "key", device, "model", NULL, 0, &(sn_parcel){0}, NULL));
    EQUAL(listed(store, "key", part).state, SN_ENTRY_CURRENT);
}

TEST(store_load_does_not_take_a_put_for_the_files) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    enter_folder();
    write_model("model", 1);
    load_model(store, 1, NULL);
    SN_SCOPED sn_parcel loaded = get_key(store, "key");
    uint64_t version;
    OK(sn_store_put(store, "key", loaded, OPTIONS(sn_put_options, .writable = true), PATIENCE, &version));
    CHECK(load_model(store, 1, NULL) > version && reads == 2);
}

TEST(store_load_knows_its_files_through_parking_and_restarts) {
    struct peer server = start_server();
    SN_SCOPED sn_store store = open_store();
    enter_folder();
    write_model("model", 1);
    uint64_t version = load_model(store, 1, NULL);
    reclaimer_flush();
    OK(sn_store_park(store, "key", PATIENCE));
    EQUAL(load_model(store, 1, NULL), version);
    SN_SCOPED sn_parcel held = get_key(store, "key");
    restart_server(&server);
    CHECK(load_model(store, 1, NULL) == version && reads == 1);
    OK(sn_store_park(store, "key", PATIENCE));
    write_model("model", 2);
    CHECK(load_model(store, 2, NULL) > version && totals_of(store).parked_bytes == 0);
    peer_kill(server);
}

static bool ask_parent(uint64_t done, uint64_t total, void *unused) {
    if (done > 0)
        return true;
    reads++;
    tell(PARENT, CHOSEN);
    return hear(PARENT);
}

static bool tell_once(void *has_told) {
    if (!*(bool *)has_told)
        tell(PARENT, 0);
    return *(bool *)has_told = true;
}

/* It tells 0 once it has had to wait, CHOSEN if it reads the files, and then the version that it got, or 0. */
PEER(store_loader) {
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel parcel = {0};
    bool has_told = false;
    uint64_t version;
    OK(sn_store_set_wait_callback(store, tell_once, &has_told));
    sn_status status = sn_store_load(store, "key", device, "model", OPTIONS(sn_load_options, .progress = ask_parent),
                                     SN_FOREVER, &parcel, &version);
    if (status == SN_OK)
        expect_data(parcel, "w", 2, ROW_SIZE);
    else
        EQUAL(status, SN_INTERRUPTED);
    tell(PARENT, version);
    if (reads == 0)
        hear(PARENT);
}

TEST(store_load_has_one_reader_of_the_newest_files_among_many) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    enter_folder();
    write_model("old", 1);
    write_model("new", 2);
    CHECK(symlink("old", "model") == 0);
    struct peer first = peer_start(store_loader), others[3];
    while (hear(first.socket) != CHOSEN) {
    }
    for (size_t i = 0; i < COUNT_OF(others); i++)
        others[i] = peer_start(store_loader);
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        EQUAL(hear(others[i].socket), 0);
        tell(others[i].socket, true);
    }
    CHECK(unlink("model") == 0 && symlink("new", "model") == 0);
    tell(first.socket, false);
    EQUAL(hear(first.socket), 0);
    peer_finish(first);

    uint64_t versions[COUNT_OF(others)], chosen = 0;
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        while ((versions[i] = hear(others[i].socket)) == CHOSEN)
            chosen++;
        EQUAL(versions[i], versions[0]);
        peer_finish(others[i]);
    }
    CHECK(chosen == 1 && load_model(store, 2, NULL) == versions[0] && reads == 0);
}

/* A new server does not hear of a loader that is stopped, and so chooses a second. */
TEST(store_load_that_was_overtaken_does_not_bring_the_old_files_back) {
    struct peer server = start_server();
    SN_SCOPED sn_store store = open_store();
    enter_folder();
    write_model("old", 1);
    write_model("new", 2);
    CHECK(symlink("old", "model") == 0);
    struct peer slow = peer_start(store_loader);
    while (hear(slow.socket) != CHOSEN) {
    }
    stop_process(slow);
    restart_server(&server);
    CHECK(unlink("model") == 0 && symlink("new", "model") == 0);
    uint64_t version = load_model(store, 2, NULL), got;
    resume_process(slow);
    tell(slow.socket, true);
    if ((got = hear(slow.socket)) == 0)
        got = hear(slow.socket);
    CHECK(got == version && listed(store, "key", version).state == SN_ENTRY_CURRENT);
    peer_finish(slow);
    peer_kill(server);
}

TEST(store_load_makes_no_copy) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel parcel = {0};
    enter_folder();
    write_rows("model", (size_t[]){8 * MiB}, 1);
    count_created_bytes();
    OK(sn_store_load(store, "key", device, "model", NULL, 0, &parcel, NULL));
    CHECK(created_bytes >= 8 * MiB && created_bytes < 16 * MiB && totals_of(store).device_bytes == 8 * MiB);
    expect_data(parcel, "0", 0, 8 * MiB);
}

COLD_PEER(store_loader_for_two_gpus) {
    SN_SCOPED sn_store store = open_store();
    for (int i = 0; i < 2; i++) {
        SN_SCOPED sn_parcel parcel = {0};
        OK(sn_device_get(i, &device));
        OK(sn_store_load(store, i ? "second" : "first", device, "model", NULL, 0, &parcel, NULL));
    }
}

/* This process numbers the GPUs the other way round. */
COLD_PEER(store_loader_with_swapped_gpus) {
    SN_SCOPED sn_store store = open_store();
    sn_device devices[2];
    OK(sn_device_get(1, &devices[0]) | sn_device_get(0, &devices[1]));
    for (size_t i = 0; i < 2; i++) {
        SN_SCOPED sn_parcel parcel = {0};
        SN_SCOPED sn_buffer buffer = {0};
        const char *key = i ? "second" : "first";
        FAILS(SN_IN_USE, "another GPU", sn_store_load(store, key, devices[1 - i], "model", NULL, 0, &parcel, NULL));
        OK(sn_store_load(store, key, devices[i], "model", OPTIONS(sn_load_options, .progress = count_reads), 0, &parcel,
                         NULL));
        OK(sn_parcel_get_buffer(parcel, "w", NULL, &buffer));
        CHECK(describe(buffer).device.id == devices[i].id && reads == 0);
    }
}

SOFT_TEST(store_load_keeps_a_copy_for_each_gpu_apart) {
    CHECK(setenv("SENNET_SOFT_DEVICES", "0,1", 1) == 0);
    use_device();
    enter_folder();
    struct peer server = start_server();
    SN_SCOPED sn_store store = open_store();
    write_model("model", 1);
    peer_finish(peer_start(store_loader_for_two_gpus));
    OK(sn_store_park(store, "first", PATIENCE));
    peer_finish(peer_start_with("store_loader_with_swapped_gpus", "SENNET_SOFT_DEVICES=1,0"));
    write_model("model", 2); /* Nor is another GPU's entry replaced when it is out of date. */
    FAILS(SN_IN_USE, "one key for each GPU",
          sn_store_load(store, "second", device, "model", NULL, 0, &(sn_parcel){0}, NULL));
    peer_kill(server);
}

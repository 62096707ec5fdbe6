/* A store's key at fixed addresses, and the copying that parks it. */
#include "stores.h"

static sn_attached attach(sn_store store) {
    sn_attached attachment;
    OK(sn_store_attach(store, "key", (sn_device){0}, PATIENCE, &attachment));
    return attachment;
}

static sn_buffer tensor_of(sn_attached attachment, const char *name) {
    sn_buffer buffer;
    OK(sn_attached_get_tensor(attachment, name, &buffer, NULL));
    return buffer;
}

static uint64_t version_of(sn_attached attachment) {
    uint64_t version;
    OK(sn_attached_parcel(attachment, NULL, &version));
    return version;
}

static uint32_t holders_of(sn_store store, uint64_t version) {
    return listed(store, "key", version).holder_count;
}

/* Opens a store that has the seed 1 at "key", as version `first`, and attaches it. */
#define ATTACH_FIRST()                                        \
    SN_SCOPED sn_store_server server = new_server(0);         \
    SN_SCOPED sn_store store = open_store();                  \
    uint64_t first = put_seed(store, "key", 1);               \
    SN_SCOPED sn_attached attachment = attach(store);         \
    SN_SCOPED sn_buffer data = tensor_of(attachment, "data"); \
    EQUAL(version_of(attachment), first)

static void check_by_pointer(const void *address, unsigned seed, sn_buffer wrong, sn_stream on) {
    SN_SCOPED sn_buffer wrapped = {0};
    OK(sn_buffer_wrap(device, (void *)address, ENTRY_SIZE, NULL, &wrapped));
    check_pattern(wrapped, seed, wrong, on);
}

TEST(attachment_keeps_pointers_and_graphs_through_updates_and_sleep) {
    ATTACH_FIRST();
    SN_SCOPED sn_buffer copy = new_buffer(SN_MEMORY_SHARED, ENTRY_SIZE), wrong = new_counter();
    SN_SCOPED sn_graph graph = {0};
    SN_SCOPED sn_executable executable = {0};
    void *address = address_of(data);
    OK(sn_capture_begin(stream));
    OK(sn_buffer_copy(copy, data, stream));
    OK(sn_capture_end(stream, &graph));
    OK(sn_graph_instantiate(graph, &executable));
    for (unsigned seed = 2; seed < 6; seed++) {
        uint64_t version = put_seed(store, "key", seed), mapped;
        CHECK(has_pattern(data, seed - 1));
        if (seed % 2) {
            OK(sn_attached_sleep(attachment, PATIENCE));
            FAILS(SN_OUT_OF_RANGE, "asleep", sn_executable_launch(executable, stream));
            OK(sn_store_park(store, "key", PATIENCE));
            EVENTUALLY(totals_of(store).device_bytes == 0);
        }
        OK((seed % 2 ? sn_attached_wake : sn_attached_update)(attachment, PATIENCE, &mapped));
        OK(sn_executable_launch(executable, stream));
        check_by_pointer(address, seed, wrong, stream);
        SN_SCOPED sn_parcel parcel = {0};
        OK(sn_attached_parcel(attachment, &parcel, NULL));
        CHECK(mapped == version && has_pattern(copy, seed) && address_of(data) == address && seed_of(parcel) == seed);
    }
    EQUAL(read_counter(wrong, stream), 0);
}

TEST(attachment_moves_only_after_the_work_on_the_old_version) {
    enum { USED, RELEASED, ADDED, DEFAULT, WAY_COUNT };
    ATTACH_FIRST();
    SN_SCOPED sn_buffer wrong = new_counter();
    void *address = address_of(data);
    for (unsigned way = 0; way < WAY_COUNT; way++) {
        uint64_t old = version_of(attachment), next = put_seed(store, "key", way + 2);
        SN_SCOPED sn_stream slow = {0};
        OK(way == DEFAULT ? sn_stream_borrow(device, NULL, &slow) : sn_stream_create(device, NULL, &slow));
        if (way >= ADDED)
            OK(sn_attached_use_on(attachment, slow));
        if (way == DEFAULT) { /* The work comes through another handle than the one that was added. */
            OK(sn_release(slow));
            OK(sn_stream_borrow(device, NULL, &slow));
        }
        struct gate gate = shut_gate(slow);
        if (way >= ADDED)
            check_by_pointer(address, way + 1, wrong, slow);
        else
            check_pattern(data, way + 1, wrong, slow);
        if (way == RELEASED) {
            OK(sn_release(slow));
            slow.id = 0;
        }
        FAILS(SN_TIMEOUT, "still running", sn_attached_update(attachment, 0, NULL));
        FAILS(SN_TIMEOUT, "still running", sn_attached_sleep(attachment, 10));
        CHECK(version_of(attachment) == old && holders_of(store, old) == 1 && holders_of(store, next) == 0);
        open_gate(gate);
        OK(sn_attached_update(attachment, PATIENCE, NULL));
        CHECK(has_pattern(data, way + 2) && !listed(store, "key", old).is_found && holders_of(store, next) == 1);
        EQUAL(read_counter(wrong, stream), 0);
    }
}

/* Two tensors of 64 words, at these offsets of one allocation. */
struct shape {
    const char *refusal, *name;
    sn_tensor_info info;
    size_t offset, allocation;
    bool is_alone, is_read_only;
};

static void put_shape(sn_store store, struct shape shape, unsigned seed) {
    SN_SCOPED sn_buffer whole = new_buffer(SN_MEMORY_SHARED, shape.allocation ? shape.allocation : MiB);
    SN_SCOPED sn_buffer a = slice_of(whole, 0, 256), b = slice_of(whole, shape.offset ? shape.offset : 256, 256);
    SN_SCOPED sn_parcel parcel = new_parcel();
    sn_tensor_info usual = {sizeof usual, SN_F32, 2, .shape = {8, 8}};
    write_pattern(a, seed, stream);
    shape.info.struct_size = sizeof shape.info;
    OK(sn_parcel_put_tensor(parcel, "a", a, &usual, NULL));
    if (!shape.is_alone)
        OK(sn_parcel_put_tensor(parcel, shape.name ? shape.name : "b", b, shape.info.rank ? &shape.info : &usual,
                                NULL));
    OK(sn_store_put(store, "key", parcel, OPTIONS(sn_put_options, .in_place = true, .writable = !shape.is_read_only),
                    PATIENCE, NULL));
}

TEST(attachment_refuses_another_layout_and_changes_nothing) {
    const struct shape shapes[] = {
        {"\"c\" is new", "c"},
        {"\"b\" has another element type", .info = {0, SN_I32, 2, .shape = {8, 8}}},
        {"\"b\" has another shape", .info = {0, SN_F32, 2, .shape = {4, 16}}},
        {"\"b\" has other strides", .info = {0, SN_F32, 2, .shape = {8, 8}, .strides = {4, 32}, .strided = true}},
        {"\"b\" is at another place", .offset = 512},
        {"allocations have other sizes", .allocation = 3 * MiB},
        {"only 1 of the 2", .is_alone = true},
        {"is not writable", .is_read_only = true}};
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    put_shape(store, (struct shape){0}, 1);
    SN_SCOPED sn_attached attachment = attach(store), sleeper = attach(store);
    SN_SCOPED sn_buffer a = {0};
    sn_tensor_info info = {sizeof info};
    OK(sn_attached_get_tensor(attachment, "a", &a, &info));
    CHECK(info.element == SN_F32 && info.shape[1] == 8);
    OK(sn_attached_sleep(sleeper, 0));
    uint64_t first = version_of(attachment);
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        put_shape(store, shapes[i], 2);
        FAILS(SN_UNSUPPORTED, shapes[i].refusal, sn_attached_update(attachment, 0, NULL));
        FAILS(SN_UNSUPPORTED, shapes[i].refusal, sn_attached_wake(sleeper, 0, NULL));
        FAILS(SN_NOT_FOUND, "asleep", sn_attached_parcel(sleeper, NULL, NULL));
        CHECK(has_pattern(a, 1) && version_of(attachment) == first);
    }
    put_shape(store, (struct shape){0}, 3);
    OK(sn_attached_update(attachment, 0, NULL));
    OK(sn_attached_update(sleeper, 0, NULL));
    SN_SCOPED sn_buffer same = tensor_of(sleeper, "a");
    write_pattern(a, 4, stream);
    CHECK(has_pattern(same, 4) && address_of(same) != address_of(a));
}

TEST(attachment_refuses_what_its_memory_does_not_allow) {
    ATTACH_FIRST();
    SN_SCOPED sn_parcel parcel = new_parcel();
    SN_SCOPED sn_buffer own = new_buffer(SN_MEMORY_SHARED, ENTRY_SIZE), word = slice_of(data, 0, 4);
    FAILS(SN_DENIED, "read-only", sn_buffer_fill(data, 0, stream));
    FAILS(SN_UNSUPPORTED, "attachment's buffer cannot be exported", sn_parcel_put_buffer(parcel, "x", word, NULL));
    FAILS(SN_NOT_FOUND, "other", sn_attached_get_tensor(attachment, "other", &(sn_buffer){0}, NULL));
    FAILS(SN_TIMEOUT, "no version above", sn_attached_update(attachment, 0, NULL));
    FAILS(SN_NOT_FOUND, "no key", sn_store_attach(store, "bytes", device, 0, &(sn_attached){0}));
    put_bytes(store, "bytes", 1);
    FAILS(SN_UNSUPPORTED, "no buffers", sn_store_attach(store, "bytes", device, 0, &(sn_attached){0}));
    for (int i = 0; i < 2; i++)
        OK(sn_attached_sleep(attachment, PATIENCE));
    EQUAL(holders_of(store, first), 0);
    FAILS(SN_OUT_OF_RANGE, "asleep", sn_buffer_copy(own, data, stream));
    FAILS(SN_OUT_OF_RANGE, "asleep", sn_buffer_download(&(int){0}, word, 4, stream));
    FAILS(SN_OUT_OF_RANGE, "asleep", sn_buffer_address(word, stream, &(void *){0}));
    for (int i = 0; i < 2; i++)
        OK(sn_attached_wake(attachment, 0, NULL));
    CHECK(has_pattern(data, 1) && holders_of(store, first) == 1);
    OK(sn_store_remove(store, "key", PATIENCE));
    OK(sn_attached_sleep(attachment, PATIENCE));
    FAILS(SN_NOT_FOUND, "no key", sn_attached_wake(attachment, 0, NULL));
}

static void *update_until_released(void *attachment) {
    sn_status status = sn_attached_update(*(sn_attached *)attachment, SN_FOREVER, NULL);
    CHECK(status == SN_INTERRUPTED || status == SN_BAD_HANDLE);
    return NULL;
}

TEST(attachment_outlasts_its_store_and_its_buffers_outlast_it) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    sn_store other = open_store();
    put_seed(store, "key", 1);
    sn_attached attachment = attach(other);
    sn_buffer data = tensor_of(attachment, "data");
    OK(sn_release(other));
    uint64_t second = put_seed(store, "key", 2);
    OK(sn_attached_update(attachment, PATIENCE, NULL));
    pthread_t waiter = start_thread(update_until_released, &attachment);
    for (int i = 0; i < 10; i++) { /* A thread that waits for a version keeps no other from the attachment. */
        OK(sn_attached_sleep(attachment, PATIENCE));
        OK(sn_attached_wake(attachment, PATIENCE, NULL));
    }
    OK(sn_release(attachment));
    join_thread(waiter);
    put_seed(store, "key", 3);
    CHECK(has_pattern(data, 2) && holders_of(store, second) == 1);
    OK(sn_release(data));
    EVENTUALLY(!listed(store, "key", second).is_found);
}

static struct race {
    sn_attached attachment;
    _Atomic uint64_t last; /* the version to stop at, once it is known */
} race;

static void *update_to_the_last(void *unused) {
    for (uint64_t seen = 0, version; !race.last || seen < race.last; seen = version) {
        sn_status status = sn_attached_update(race.attachment, 0, NULL);
        CHECK(status == SN_OK || status == SN_TIMEOUT);
        CHECK((version = version_of(race.attachment)) >= seen);
    }
    return unused;
}

TEST(attachment_never_goes_back_or_mixes_while_threads_race_to_update_it) {
    ATTACH_FIRST();
    race.attachment = attachment;
    pthread_t threads[] = {start_thread(update_to_the_last, NULL), start_thread(update_to_the_last, NULL)};
    FREED uint32_t *words = malloc(ENTRY_SIZE);
    CHECK(words);
    enum { LAST_SEED = 30 };
    uint64_t version = 0;
    for (unsigned seed = 2, seen = 1; seed <= LAST_SEED; seed++) {
        version = put_seed(store, "key", seed);
        sn_status status = sn_buffer_download(words, data, ENTRY_SIZE, stream);
        if (status != SN_OK) {
            FAILS(SN_OUT_OF_RANGE, "being updated", status);
            continue;
        }
        while (words[0] != PATTERN(seen, 0))
            CHECK(++seen <= seed);
        for (size_t i = 0; i < ENTRY_SIZE / 4; i++)
            EQUAL(words[i], PATTERN(seen, i));
    }
    race.last = version;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        join_thread(threads[i]);
    CHECK(has_pattern(data, LAST_SEED) && listed(store, "key", version).count == 1);
}

static struct {
    sn_store store;
    sn_attached attachment;
    uint64_t version;
    __typeof__(driver.cuMemImportFromShareableHandle) real_import;
} rival;

static CUresult overtake_and_import(CUmemGenericAllocationHandle *out, void *handle, CUmemAllocationHandleType type) {
    driver.cuMemImportFromShareableHandle = rival.real_import;
    put_seed(rival.store, "key", 3);
    OK(sn_attached_update(rival.attachment, PATIENCE, &rival.version));
    OK(sn_attached_sleep(rival.attachment, PATIENCE));
    return rival.real_import(out, handle, type);
}

TEST(attachment_never_goes_back_when_an_update_and_a_sleep_overtake_an_update) {
    ATTACH_FIRST();
    uint64_t version = put_seed(store, "key", 2);
    rival = (__typeof__(rival)){store, attachment, 0, driver.cuMemImportFromShareableHandle};
    driver.cuMemImportFromShareableHandle = overtake_and_import;
    OK(sn_attached_update(attachment, PATIENCE, &version));
    EQUAL(version, rival.version);
    OK(sn_attached_wake(attachment, PATIENCE, &version));
    CHECK(version == rival.version && has_pattern(data, 3));
}

enum { SLOW_COPY_MS = 300 };

static void be_slow(void) {
    usleep(SLOW_COPY_MS * 1000);
}

TEST(attachment_still_has_its_timeout_for_queued_work_after_bringing_a_key_back) {
    ATTACH_FIRST();
    put_seed(store, "key", 2);
    OK(sn_store_park(store, "key", PATIENCE));
    SN_SCOPED sn_stream slow = new_stream();
    OK(sn_attached_use_on(attachment, slow));
    struct gate gate = shut_gate(slow);
    after_next_copy(be_slow);
    int64_t began = now();
    FAILS(SN_TIMEOUT, "", sn_attached_update(attachment, SLOW_COPY_MS, NULL));
    CHECK(now() - began >= MILLISECOND * 2 * SLOW_COPY_MS);
    open_gate(gate);
}

/* Has tied weights, a view of them, an empty tensor and metadata. */
static void put_model(sn_store store, unsigned seed, const char *step) {
    SN_SCOPED sn_buffer weights = new_buffer(SN_MEMORY_SHARED, 4 * KiB), row = slice_of(weights, KiB, 128);
    SN_SCOPED sn_parcel parcel = new_parcel();
    write_pattern(weights, seed, stream);
    const sn_tensor_info *square = OPTIONS(sn_tensor_info, .element = SN_F32, 2, .shape = {32, 32});
    OK(sn_parcel_put_tensor(parcel, "embedding", weights, square, NULL));
    OK(sn_parcel_put_tensor(parcel, "head", weights, square, NULL));
    OK(sn_parcel_put_tensor(parcel, "row", row, OPTIONS(sn_tensor_info, .element = SN_F32, 1, .shape = {32}), NULL));
    OK(sn_parcel_put_tensor(parcel, "empty", row, OPTIONS(sn_tensor_info, .element = SN_F16, 2, .shape = {0, 3}),
                            NULL));
    OK(sn_parcel_put_metadata(parcel, "step", step));
    OK(sn_store_put(store, "key", parcel, NULL, PATIENCE, NULL));
}

TEST(attachment_and_parking_keep_aliases_descriptions_and_metadata) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    put_model(store, 1, "9");
    SN_SCOPED sn_attached attachment = attach(store);
    put_model(store, 2, "10");
    OK(sn_store_park(store, "key", PATIENCE));
    OK(sn_attached_update(attachment, PATIENCE, NULL));
    SN_SCOPED sn_buffer embedding = tensor_of(attachment, "embedding"), head = tensor_of(attachment, "head"),
                        row = tensor_of(attachment, "row"), empty = {0};
    CHECK(has_pattern(head, 2) && address_of(embedding) == address_of(head));
    CHECK(address_of(row) == (char *)address_of(head) + KiB);
    sn_tensor_info info = {sizeof info};
    OK(sn_attached_get_tensor(attachment, "empty", &empty, &info));
    CHECK(info.element == SN_F16 && info.rank == 2 && info.shape[0] == 0 && info.shape[1] == 3);
    SN_SCOPED sn_parcel parcel = {0};
    const char *key, *value;
    OK(sn_attached_parcel(attachment, &parcel, NULL));
    OK(sn_parcel_metadata(parcel, 0, &key, &value));
    CHECK(strcmp(key, "step") == 0 && strcmp(value, "10") == 0);
}

/* Has three allocations, and one of them is in two pieces. */
static sn_parcel scattered_parcel(unsigned seed) {
    sn_parcel parcel = seeded_parcel(SN_MEMORY_SHARED, seed);
    SN_SCOPED sn_buffer grown = {0}, small = new_buffer(SN_MEMORY_SHARED, KiB), part = slice_of(small, 256, 512);
    OK(sn_buffer_create_growable(device, MiB, 4 * MiB, &grown));
    OK(sn_buffer_resize(grown, 3 * MiB, PATIENCE));
    write_pattern(grown, seed + 100, stream);
    write_pattern(part, seed + 200, stream);
    OK(sn_parcel_put_buffer(parcel, "grown", grown, NULL));
    OK(sn_parcel_put_buffer(parcel, "part", part, NULL));
    return parcel;
}

static void put_scattered(sn_store store, unsigned seed) {
    SN_SCOPED sn_parcel parcel = scattered_parcel(seed);
    OK(sn_store_put(store, "key", parcel, OPTIONS(sn_put_options, .in_place = true), PATIENCE, NULL));
}

static bool has_scattered(sn_attached attachment, unsigned seed) {
    SN_SCOPED sn_buffer data = tensor_of(attachment, "data"), grown = tensor_of(attachment, "grown"),
                        part = tensor_of(attachment, "part");
    return has_pattern(data, seed) && has_pattern(grown, seed + 100) && has_pattern(part, seed + 200);
}

SOFT_TEST(attachment_keeps_its_version_through_any_failure_of_an_update) {
    use_device();
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    unsigned seed = 1, failures = 0;
    put_scattered(store, seed);
    SN_SCOPED sn_attached attachment = attach(store);
    for (int round = 0; round < 2; round++) {
        unsigned (*fail_nth)(unsigned) = round ? fail_allocation : sn_soft_fail_call;
        for (unsigned nth = 1, left = 0; left == 0; nth++) {
            uint64_t old = version_of(attachment);
            put_scattered(store, seed + 1);
            fail_nth(nth);
            sn_status status = sn_attached_update(attachment, PATIENCE, NULL);
            left = fail_nth(0);
            seed += status == SN_OK;
            failures += status != SN_OK;
            CHECK(has_scattered(attachment, seed) && (version_of(attachment) == old) == (status != SN_OK));
            EVENTUALLY(holders_of(store, version_of(attachment)) == 1);
        }
    }
    CHECK(failures >= 12); /* Each of four pieces is imported, mapped and given access. */
}

TEST(parking_keeps_every_allocation_and_offset) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    put_scattered(store, 1);
    SN_SCOPED sn_attached attachment = attach(store);
    uint64_t version = version_of(attachment), size = totals_of(store).device_bytes;
    for (int i = 0; i < 2; i++) {
        OK(sn_attached_sleep(attachment, PATIENCE));
        OK(sn_store_park(store, "key", PATIENCE));
        EVENTUALLY(totals_of(store).device_bytes == 0 && totals_of(store).parked_bytes == size);
        OK(sn_attached_wake(attachment, PATIENCE, NULL));
        CHECK(has_scattered(attachment, 1) && version_of(attachment) == version);
    }
}

SOFT_TEST(parking_takes_no_device_memory_and_survives_a_full_device) {
    setenv("SENNET_SOFT_MEMORY", "64", 1);
    use_device();
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    put_scattered(store, 1);
    SN_SCOPED sn_attached attachment = attach(store);
    OK(sn_attached_sleep(attachment, PATIENCE));
    OK(sn_device_trim(device));
    sn_buffer filler = new_buffer(SN_MEMORY_SHARED, (free_memory() / (2 * MiB) - 2) * 2 * MiB);
    size_t before = free_memory();
    OK(sn_store_park(store, "key", PATIENCE));
    FAILS(SN_OUT_OF_MEMORY, "takes 8388608 bytes of memory, but device 0 has", sn_attached_wake(attachment, 0, NULL));
    CHECK(free_memory() == before && totals_of(store).parked_bytes == 8 * MiB);
    OK(sn_release(filler));
    OK(sn_attached_wake(attachment, PATIENCE, NULL));
    CHECK(has_scattered(attachment, 1));
}

SOFT_TEST(parking_names_the_driver_that_it_needs) {
    setenv("SENNET_SOFT_VERSION", "12000", 1);
    use_device();
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    put_seed(store, "key", 1);
    FAILS(SN_UNSUPPORTED, "12.2 or later", sn_store_park(store, "key", PATIENCE));
    EQUAL(seed_at(store, "key"), 1);
}

SOFT_TEST(attachment_and_parking_keep_to_the_entrys_device) {
    setenv("SENNET_SOFT_DEVICES", "0,1", 1);
    use_device();
    sn_device usual = device, second;
    OK(sn_device_get(1, &second));
    device = second;
    start_leak_check(); /* The library keeps a few things for each device that it has exported from. */
    device = usual;
    ATTACH_FIRST();
    SN_SCOPED sn_stream far = {0};
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_parcel parcel = new_parcel();
    OK(sn_stream_create(second, NULL, &far));
    FAILS(SN_IN_USE, "another GPU", sn_store_attach(store, "key", second, 0, &(sn_attached){0}));
    FAILS(SN_INVALID_ARGUMENT, "device 1", sn_attached_use_on(attachment, far));
    OK(sn_buffer_create(second, SN_MEMORY_SHARED, ENTRY_SIZE, &buffer));
    OK(sn_parcel_put_buffer(parcel, "data", buffer, NULL));
    OK(sn_store_put(store, "key", parcel, NULL, PATIENCE, NULL));
    FAILS(SN_IN_USE, "another GPU", sn_attached_update(attachment, 0, NULL));
    OK(sn_store_park(store, "key", PATIENCE));
    SN_SCOPED sn_attached there = attach(store);
    SN_SCOPED sn_buffer back = tensor_of(there, "data");
    CHECK(describe(back).device.id == second.id && has_pattern(data, 1));
}

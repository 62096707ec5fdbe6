/* Putting tensors into parcels, getting them out, and copying them. */
#include "tensors.h"

TEST(tensor_arrives_with_its_description) {
    const struct {
        const char *name;
        const sn_tensor_info *info;
        bool is_dense;
    } tensors[] = {{"matrix", STRIDED(SN_BF16, 2, 6, {3, 5}, {10, 2}), true},
                   {"transposed", STRIDED(SN_F32, 2, 0, {3, 5}, {4, 12})},
                   {"reversed", STRIDED(SN_I64, 2, KiB - 8, {2, 64}, {-512, -8})},
                   {"repeated", STRIDED(SN_U8, 1, 0, {UINT64_C(1) << 40}, {0})},
                   {"scalar", STRIDED(SN_C128, 0, KiB - 16, {0}, {0}), true},
                   {"empty", STRIDED(SN_F64, 3, KiB, {7, 0, 2}, {16, 16, 8}), true},
                   {"deep", STRIDED(SN_BOOL, 8, 0, {2, 2, 2, 2, 2, 2, 2, 2}, {1, 2, 4, 8, 16, 32, 64, 128})},
                   {"\"é\\\n\xff", STRIDED(SN_F4_E2M1FN_X2, 1, 0, {KiB}, {1}), true}};
    SN_SCOPED sn_parcel parcel = new_parcel();
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, KiB);
    write_pattern(buffer, 1, stream);
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        OK(sn_parcel_put_tensor(parcel, tensors[i].name, buffer, tensors[i].info, NULL));
    OK(sn_parcel_put_tensor(parcel, "dense", buffer, DENSE(SN_F16, 3, 4, 3, 2), NULL));
    OK(sn_parcel_put_buffer(parcel, "plain", buffer, NULL));

    SN_SCOPED sn_parcel received = through_socket(parcel), copy = {0};
    OK(sn_parcel_copy(received, (sn_device){0}, NULL, &copy));
    for (const sn_parcel *each = (sn_parcel[]){parcel, received, copy, {0}}; each->id; each++) {
        sn_item_info item = {sizeof item};
        for (size_t i = 0; i < COUNT_OF(tensors); i++) {
            SN_SCOPED sn_buffer got = buffer_of(*each, tensors[i].name);
            OK(sn_parcel_item(*each, i, &item));
            CHECK(strcmp(item.name, tensors[i].name) == 0 && has_pattern(got, 1));
            expect_info(*each, item.name, tensors[i].info);
            EQUAL(info_of(*each, item.name).strided, !tensors[i].is_dense);
        }
        expect_info(*each, "dense", STRIDED(SN_F16, 3, 0, {4, 3, 2}, {12, 4, 2}));
        expect_info(*each, "plain", STRIDED(SN_U8, 1, 0, {KiB}, {1}));
        OK(sn_parcel_item(*each, items_in(*each) - 1, &item));
        CHECK(strcmp(item.name, SN_PARCEL_ARRAYS) == 0 && item.kind == SN_ITEM_BYTES);
    }
}

TEST(tensor_that_is_wrong_is_refused_and_leaves_no_trace) {
#define REFUSED(status, message, name, info) \
    FAILS(status, message, sn_parcel_put_tensor(parcel, name, buffer, info, NULL))
    SN_SCOPED sn_parcel parcel = new_parcel();
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, 16), private = new_buffer(SN_MEMORY_DEVICE, 16);
    REFUSED(SN_OUT_OF_RANGE, "\"a\" takes 20 bytes, but the buffer has 16", "a", DENSE(SN_F32, 1, 5));
    REFUSED(SN_OUT_OF_RANGE, "takes 17 bytes", "a", STRIDED(SN_U8, 1, 17, {0}, {1}));
    REFUSED(SN_OUT_OF_RANGE, "before the start", "a", STRIDED(SN_F32, 1, 4, {3}, {-4}));
    REFUSED(SN_OUT_OF_RANGE, "2^63", "a", DENSE(SN_F32, 2, UINT64_C(1) << 31, UINT64_C(1) << 31));
    REFUSED(SN_OUT_OF_RANGE, "2^63", "a", STRIDED(SN_U8, 1, 0, {UINT64_MAX}, {0}));
    REFUSED(SN_OUT_OF_RANGE, "2^63", "a", STRIDED(SN_U8, 1, 0, {3}, {INT64_MIN}));
    REFUSED(SN_OUT_OF_RANGE, "2^63", "a", STRIDED(SN_U8, 0, UINT64_MAX, {0}, {0}));
    REFUSED(SN_LIMIT, "\"a\" has 9 dimensions", "a", DENSE(SN_U8, 9, 0));
    REFUSED(SN_INVALID_ARGUMENT, "not an sn_element", "a", DENSE((sn_element)99, 0, 0));
    REFUSED(SN_UNSUPPORTED, "update it", "a", OPTIONS(sn_tensor_info, .reserved = 1));
    REFUSED(SN_INVALID_ARGUMENT, "empty", "", DENSE(SN_U8, 0, 0));
    REFUSED(SN_IN_USE, "taken", SN_PARCEL_ARRAYS, DENSE(SN_U8, 0, 0));
    FAILS(SN_UNSUPPORTED, "cannot be exported", sn_parcel_put_tensor(parcel, "a", private, DENSE(SN_U8, 0, 0), NULL));
    EQUAL(items_in(parcel), 0);

    OK(sn_parcel_put_tensor(parcel, "a", buffer, DENSE(SN_F32, 1, 4), NULL));
    REFUSED(SN_IN_USE, "\"a\"", "a", DENSE(SN_U8, 0, 0));
    SN_SCOPED sn_parcel received = through_socket(parcel);
    expect_info(received, "a", STRIDED(SN_F32, 1, 0, {4}, {4}));
    sn_tensor_info info = {sizeof info, .rank = 1};
    FAILS(SN_NOT_FOUND, "\"b\"", sn_parcel_describe_tensor(received, "b", &info));
    EQUAL(info.rank, 0);
    FAILS(SN_INVALID_ARGUMENT, "is bytes",
          sn_parcel_get_tensor(received, SN_PARCEL_ARRAYS, NULL, &(sn_buffer){0}, &info));
}

static bool is_read_only(sn_parcel parcel, const char *name) {
    SN_SCOPED sn_buffer buffer = buffer_of(parcel, name);
    EQUAL(info_of(parcel, name).read_only, describe(buffer).read_only);
    return describe(buffer).read_only;
}

TEST(tensor_is_read_only_by_its_mapping_or_its_description) {
    const sn_export_options *read_only = OPTIONS(sn_export_options, .read_only = true);
    SN_SCOPED sn_parcel parcel = new_parcel(), copy = {0}, sealed = {0};
    SN_SCOPED sn_buffer shared = new_buffer(SN_MEMORY_SHARED, 4), legacy = new_buffer(SN_MEMORY_LEGACY, 4),
                        guarded = {0};
    OK(sn_buffer_wrap(device, address_of(legacy), 4, OPTIONS(sn_wrap_options, .read_only = true), &guarded));
    OK(sn_parcel_put_tensor(parcel, "mapped", shared, DENSE(SN_F32, 0, 0), read_only));
    OK(sn_parcel_put_tensor(parcel, "described", legacy, OPTIONS(sn_tensor_info, .read_only = true), NULL));
    OK(sn_parcel_put_tensor(parcel, "guarded", guarded, DENSE(SN_F32, 0, 0), NULL));
    OK(sn_parcel_put_tensor(parcel, "writable", legacy, DENSE(SN_F32, 0, 0), NULL));
    FAILS(SN_UNSUPPORTED, "read-only", sn_parcel_put_tensor(parcel, "x", legacy, DENSE(SN_F32, 0, 0), read_only));
    SN_SCOPED sn_parcel received = through_socket(parcel);
    CHECK(is_read_only(received, "mapped") && is_read_only(received, "described") && is_read_only(received, "guarded"));
    CHECK(!is_read_only(received, "writable"));
    OK(sn_parcel_copy(received, device, NULL, &copy));
    CHECK(!is_read_only(copy, "mapped") && is_read_only(copy, "described"));
    OK(sn_parcel_copy(received, device, read_only, &sealed));
    CHECK(is_read_only(sealed, "writable"));
}

/* "b" is tied to "a". "c" overlaps their second half, and "d" begins where "c" ends. */
static sn_parcel overlapping_views(sn_buffer whole) {
    static const size_t offsets[] = {4, 4, 4 + KiB, 4 + 3 * KiB};
    sn_parcel parcel = new_parcel();
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        SN_SCOPED sn_buffer slice = slice_of(whole, offsets[i], 2 * KiB);
        OK(sn_parcel_put_tensor(parcel, (char[]){(char)('a' + i), 0}, slice, DENSE(SN_F32, 1, KiB / 2), NULL));
    }
    return parcel;
}

/* The views hold `was`. This writes `byte` to "a" and "c". */
static void write_through_views(sn_parcel parcel, uint8_t was, uint8_t byte) {
    SN_SCOPED sn_buffer a = buffer_of(parcel, "a"), b = buffer_of(parcel, "b"), c = buffer_of(parcel, "c");
    SN_SCOPED sn_buffer d = buffer_of(parcel, "d"), overlap = slice_of(c, 0, KiB), rest = slice_of(c, KiB, KiB);
    OK(sn_buffer_fill(a, byte, stream));
    CHECK(is_filled_with(b, byte) && is_filled_with(overlap, byte) && is_filled_with(rest, was));
    OK(sn_buffer_fill(c, byte, stream));
    CHECK(is_filled_with(d, was));
}

PEER(writer_of_views) {
    for (uint64_t was; (was = hear(PARENT));) {
        SN_SCOPED sn_parcel parcel = receive(PARENT), copy = {0};
        OK(sn_parcel_copy(parcel, (sn_device){0}, NULL, &copy));
        write_through_views(parcel, (uint8_t)was, 7);
        write_through_views(copy, (uint8_t)was, 8);
        tell(PARENT, 0);
    }
}

TEST(tensors_that_share_memory_still_do_when_sent_or_copied) {
    struct peer writer = peer_start(writer_of_views);
    EACH_ROUTE(route) {
        SN_SCOPED sn_buffer whole = new_shareable(route, 4 * MiB), written = slice_of(whole, 4, 3 * KiB);
        OK(sn_buffer_fill(whole, 1, stream));
        SN_SCOPED sn_parcel parcel = overlapping_views(whole), copy = {0};
        OK(sn_parcel_copy(parcel, (sn_device){0}, NULL, &copy));
        for (const sn_parcel *each = (sn_parcel[]){copy, parcel, {0}}; each->id; each++) {
            CHECK(is_filled_with(written, 1));
            tell(writer.socket, 1);
            OK(sn_parcel_send(*each, writer.socket, PATIENCE));
            hear(writer.socket);
        }
        CHECK(is_filled_with(written, 7));
    }
    tell(writer.socket, 0);
    peer_finish(writer);
}

TEST(tensor_copy_keeps_the_widest_of_tied_views_aligned) {
    SN_SCOPED sn_buffer whole = new_buffer(SN_MEMORY_SHARED, KiB), odd = slice_of(whole, 1, 64);
    SN_SCOPED sn_parcel parcel = new_parcel(), copy = {0};
    OK(sn_parcel_put_tensor(parcel, "bytes", odd, DENSE(SN_U8, 1, 64), NULL));
    OK(sn_parcel_put_tensor(parcel, "floats", odd, STRIDED(SN_F32, 1, 3, {8}, {4}), NULL));
    OK(sn_parcel_copy(parcel, device, NULL, &copy));
    SN_SCOPED sn_buffer floats = buffer_of(copy, "floats");
    EQUAL((to_address(address_of(floats)) + 3) % sizeof(float), 0);
}

TEST(tensor_copy_keeps_bytes_and_refuses_events_and_pools) {
    SN_SCOPED sn_parcel parcel = new_parcel(), copy = {0}, with_pool = new_parcel();
    SN_SCOPED sn_pool pool = new_shareable_pool();
    SN_SCOPED sn_event event = {0};
    const void *bytes;
    size_t size;
    OK(sn_parcel_put_bytes(parcel, "note", "hello", 5));
    OK(sn_parcel_copy(parcel, (sn_device){0}, NULL, &copy));
    OK(sn_parcel_get_bytes(copy, "note", &bytes, &size));
    CHECK(items_in(copy) == 1 && size == 5 && memcmp(bytes, "hello", 5) == 0);
    OK(sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &event));
    OK(sn_parcel_put_event(parcel, "ready", event));
    OK(sn_parcel_put_pool(with_pool, "scratch", pool));
    FAILS(SN_UNSUPPORTED, "\"ready\" is an event", sn_parcel_copy(parcel, device, NULL, &(sn_parcel){0}));
    FAILS(SN_UNSUPPORTED, "\"scratch\" is a pool", sn_parcel_copy(with_pool, device, NULL, &(sn_parcel){0}));
}

SOFT_TEST(tensors_on_two_gpus_are_copied_to_the_one_that_is_named) {
    setenv("SENNET_SOFT_DEVICES", "0,1", 1);
    sn_device second;
    OK(sn_device_get(1, &second));
    sn_buffer first_export; /* Each device keeps some things for good, which the leak check must not count. */
    OK(sn_buffer_create(second, SN_MEMORY_SHARED, KiB, &first_export));
    OK(sn_release(parcel_with(1, first_export)));
    OK(sn_release(first_export));
    use_device();
    SN_SCOPED sn_buffer here = new_buffer(SN_MEMORY_SHARED, KiB), there = {0};
    SN_SCOPED sn_stream other = {0};
    OK(sn_buffer_create(second, SN_MEMORY_SHARED, KiB, &there));
    OK(sn_stream_create(second, NULL, &other));
    write_pattern(here, 1, stream);
    OK(sn_buffer_fill(there, 2, other));
    SN_SCOPED sn_parcel parcel = parcel_with(1, here), copy = {0};
    put(parcel, 2, there);
    FAILS(SN_INVALID_ARGUMENT, "several GPUs", sn_parcel_copy(parcel, (sn_device){0}, NULL, &copy));
    OK(sn_parcel_copy(parcel, device, NULL, &copy));
    SN_SCOPED sn_buffer stayed = get(copy, 1), moved = get(copy, 2);
    CHECK(describe(moved).device.id == device.id && has_pattern(stayed, 1) && is_filled_with(moved, 2));
}

static void release_all(const sn_buffer *buffers, size_t count) {
    for (size_t i = 0; i < count; i++)
        OK(sn_release(buffers[i]));
}

static uint64_t distance(sn_buffer from, sn_buffer to) {
    return to_address(address_of(to)) - to_address(address_of(from));
}

TEST(packed_buffers_are_aligned_with_zeros_between) {
    const uint64_t sizes[] = {1, 0, 256, 257, 1, 1024 * MiB + 1, 5};
    sn_buffer buffers[COUNT_OF(sizes)];
    OK(sn_buffer_create_packed(device, COUNT_OF(sizes), sizes, buffers));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        CHECK(size_of(buffers[i]) == sizes[i] && to_address(address_of(buffers[i])) % 256 == 0);
    CHECK(distance(buffers[0], buffers[2]) == 256 && distance(buffers[0], buffers[4]) == 1024);
    SN_SCOPED sn_buffer gap = {0};
    OK(sn_buffer_wrap(device, (char *)address_of(buffers[0]) + 1, 255, NULL, &gap));
    CHECK(is_filled_with(gap, 0));
    sn_pointer_info allocation = {sizeof allocation};
    OK(sn_pointer_describe(address_of(buffers[6]), &allocation));
    CHECK(allocation.size < 1024 * MiB);
    release_all(buffers, COUNT_OF(sizes));

    OK(sn_buffer_create_packed(device, 0, NULL, NULL));
    FAILS(SN_LIMIT, "65537 buffers", sn_buffer_create_packed(device, SN_PARCEL_MAX_ITEMS + 1, sizes, buffers));
    FAILS(SN_OUT_OF_MEMORY, "", sn_buffer_create_packed(device, 2, (uint64_t[]){1, MiB << 20}, buffers));
    CHECK(!buffers[0].id && !buffers[1].id);
}

TEST(tensors_are_added_all_or_none) {
    const sn_tensor_info *infos[] = {DENSE(SN_I32, 2, 5, 20), DENSE(SN_F64, 1, 0), STRIDED(SN_I32, 1, 8, {3}, {-4})};
    SN_SCOPED sn_parcel parcel = new_parcel();
    sn_buffer buffers[3];
    FAILS(SN_IN_USE, "\"a\"",
          sn_parcel_add_tensors(parcel, device, 3, (const char *[]){"a", "b", "a"}, infos, NULL, buffers));
    CHECK(items_in(parcel) == 0 && !buffers[0].id && !buffers[2].id);
    FAILS(SN_LIMIT, "65535",
          sn_parcel_add_tensors(parcel, device, SIZE_MAX, (const char *[]){"a"}, infos, NULL, buffers));
    OK(sn_parcel_add_tensors(parcel, device, 0, NULL, NULL, NULL, NULL));
    OK(sn_parcel_add_tensors(parcel, device, 3, (const char *[]){"a", "b", "c"}, infos,
                             OPTIONS(sn_export_options, .read_only = true), buffers));
    CHECK(size_of(buffers[0]) == 400 && size_of(buffers[1]) == 0 && size_of(buffers[2]) == 12);
    write_pattern(buffers[0], 1, stream);
    write_pattern(buffers[2], 2, stream);
    OK(sn_stream_synchronize(stream, PATIENCE));
    release_all(buffers, 3);
    FAILS(SN_IN_USE, "\"c\"",
          sn_parcel_add_tensors(parcel, device, 2, (const char *[]){"d", "c"}, infos, NULL, buffers));

    SN_SCOPED sn_parcel received = through_socket(parcel);
    SN_SCOPED sn_buffer a = buffer_of(received, "a"), c = buffer_of(received, "c");
    CHECK(items_in(received) == 4 && has_pattern(a, 1) && has_pattern(c, 2) && distance(a, c) == 512);
    CHECK(describe(a).read_only);
    expect_info(received, "c", infos[2]);
}

TEST(parcel_holds_as_many_tensors_as_it_states) {
    SN_SCOPED sn_parcel parcel = new_parcel(), copy = {0};
    SN_SCOPED sn_buffer whole = new_buffer(SN_MEMORY_SHARED, SN_PARCEL_MAX_ITEMS);
    char name[16];
    for (size_t i = 0; i < SN_PARCEL_MAX_ITEMS - 1; i++) {
        SN_SCOPED sn_buffer slice = slice_of(whole, i, 2);
        snprintf(name, sizeof name, "%zu", i);
        OK(sn_parcel_put_tensor(parcel, name, slice, STRIDED(SN_U8, 1, 0, {i}, {0}), NULL));
        EQUAL(info_of(parcel, name).shape[0], i);
    }
    FAILS(SN_LIMIT, "full", sn_parcel_put_tensor(parcel, "more", whole, DENSE(SN_U8, 0, 0), NULL));
    OK(sn_parcel_copy(parcel, device, NULL, &copy));
    for (size_t i = 0; i < SN_PARCEL_MAX_ITEMS - 1; i++) {
        snprintf(name, sizeof name, "%zu", i);
        EQUAL(info_of(copy, name).shape[0], i);
    }
}

enum { SOURCES = 2, SOURCE_SIZE = 4096, MOST_VIEWS = 12 };

struct random_view {
    size_t source, begin, size;
    sn_tensor_info info;
};

static struct random_view random_view(uint64_t *seed) {
    struct random_view view = {next_random(seed) % SOURCES};
    sn_tensor_info *info = &view.info;
    *info = (sn_tensor_info){sizeof *info, (sn_element)(next_random(seed) % (SN_F4_E2M1FN_X2 + 1)), .strided = true};
    int64_t element = (int64_t)sn_element_size(info->element), low, high;
    for (uint64_t rank = next_random(seed) % 4; info->rank < rank; info->rank++) {
        info->shape[info->rank] = next_random(seed) % 5;
        info->strides[info->rank] = ((int64_t)(next_random(seed) % 17) - 8) * element;
    }
    OK(sn_shape_extent(info->element, info->rank, info->shape, info->strides, &low, &high));
    info->offset = (uint64_t)-low;
    view.size = (size_t)(high - low) + next_random(seed) % 3 * 100;
    view.begin = next_random(seed) % (SOURCE_SIZE - view.size) / (size_t)element * (size_t)element;
    return view;
}

/* Two buffers must overlap just as their views did, and each must have its bytes and its alignment. */
static void expect_views(sn_parcel parcel, const struct random_view *views, size_t count,
                         unsigned char sources[SOURCES][SOURCE_SIZE]) {
    sn_buffer buffers[MOST_VIEWS];
    for (size_t i = 0; i < count; i++) {
        const struct random_view *view = &views[i];
        const char name[] = {(char)('a' + i), 0};
        unsigned char bytes[SOURCE_SIZE];
        expect_info(parcel, name, &view->info);
        buffers[i] = buffer_of(parcel, name);
        EQUAL(size_of(buffers[i]), view->size);
        EQUAL(to_address(address_of(buffers[i])) % sn_element_size(view->info.element), 0);
        OK(sn_buffer_download(bytes, buffers[i], view->size, stream));
        CHECK(memcmp(bytes, sources[view->source] + view->begin, view->size) == 0);
        for (size_t j = 0; j < i; j++) {
            uint64_t was = view->begin - views[j].begin, is = distance(buffers[j], buffers[i]);
            if (view->size == 0 || views[j].size == 0)
                continue;
            if (view->source == views[j].source && (was < views[j].size || -was < view->size))
                EQUAL(is, was);
            else
                CHECK(is >= views[j].size && -is >= view->size);
        }
    }
    release_all(buffers, count);
}

TEST(random_views_survive_sending_and_copying) {
    const char *setting = getenv("PROPERTY_SEED");
    uint64_t seed = setting ? strtoull(setting, NULL, 10) : 1;
    unsigned char sources[SOURCES][SOURCE_SIZE];
    SN_SCOPED sn_buffer shared = new_buffer(SN_MEMORY_SHARED, SOURCE_SIZE),
                        legacy = new_buffer(SN_MEMORY_LEGACY, SOURCE_SIZE);
    for (size_t i = 0; i < sizeof sources; i++)
        sources[i / SOURCE_SIZE][i % SOURCE_SIZE] = (unsigned char)next_random(&seed);
    OK(sn_buffer_upload(shared, sources[0], SOURCE_SIZE, stream));
    OK(sn_buffer_upload(legacy, sources[1], SOURCE_SIZE, stream));
    for (int round = 0; round < 100; round++) {
        struct random_view views[MOST_VIEWS];
        size_t count = 1 + next_random(&seed) % MOST_VIEWS;
        SN_SCOPED sn_parcel parcel = new_parcel(), copy = {0};
        for (size_t i = 0; i < count; i++) {
            views[i] = random_view(&seed);
            SN_SCOPED sn_buffer slice = slice_of(views[i].source ? legacy : shared, views[i].begin, views[i].size);
            OK(sn_parcel_put_tensor(parcel, (char[]){(char)('a' + i), 0}, slice, &views[i].info, NULL));
        }
        SN_SCOPED sn_parcel received = through_socket(parcel);
        expect_views(received, views, count, sources);
        OK(sn_parcel_copy(received, (sn_device){0}, NULL, &copy));
        expect_views(copy, views, count, sources);
    }
}

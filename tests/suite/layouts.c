/* The same tensors get the same layout, in whatever order they come and whichever call packs them. */
#include "checkpoints.h"
#include "stores.h"
#include "tensors.h"

enum route_to_store { LOAD, LOAD_SHARDS, ADD, COPY, SNAPSHOT, WAY_COUNT };

/* A row of words or bytes. Unless `tied_to` is null, it is that row's memory under another name. */
struct row {
    char name[16];
    size_t size;
    bool is_words;
    const char *tied_to;
};

struct model {
    struct row *rows;
    size_t count;
    uint64_t seed; /* It decides the bytes and the order. */
};

static void shuffle(struct model *model) {
    for (size_t i = model->count; i > 1; i--) {
        struct row *other = &model->rows[next_random(&model->seed) % i], last = model->rows[i - 1];
        model->rows[i - 1] = *other;
        *other = last;
    }
}

static unsigned char *row_bytes(const struct model *model, const struct row *row) {
    uint64_t start = model->seed % 1000;
    for (const char *at = row->tied_to ? row->tied_to : row->name; *at; at++)
        start = start * 131 + (uint64_t)*at;
    unsigned char *bytes = malloc(row->size + 1);
    CHECK(bytes);
    for (size_t i = 0; i < row->size; i++)
        bytes[i] = data_byte(start + i);
    return bytes;
}

static sn_tensor_info row_info(const struct row *row) {
    return row->is_words ? *DENSE(SN_F32, 1, row->size / 4) : *DENSE(SN_U8, 1, row->size);
}

static void write_shard(const char *path, const struct model *model, size_t first, size_t end) {
    TEXT(header);
    TEXT(data);
    for (const struct row *row = &model->rows[first]; row < &model->rows[end]; row++) {
        FREED unsigned char *bytes = row_bytes(model, row);
        text_print(&header, "%c\"%s\":{\"dtype\":\"%s\",\"shape\":[%zu],\"data_offsets\":[%zu,%zu]}",
                   header.size ? ',' : '{', row->name, row->is_words ? "F32" : "U8", (size_t)row_info(row).shape[0],
                   data.size, data.size + row->size);
        text_add(&data, (char *)bytes, row->size);
    }
    text_add(&header, "}", 1);
    write_checkpoint(path, header.bytes, 0);
    FILE *file = fopen(path, "a");
    CHECK(file && fwrite(data.bytes, 1, data.size, file) == data.size && fclose(file) == 0);
}

static sn_parcel load_shards(const struct model *model, size_t shard_count) {
    TEXT(index);
    char path[48];
    for (size_t shard = 0, i = 0; shard < shard_count; shard++) {
        size_t end = model->count * (shard + 1) / shard_count;
        snprintf(path, sizeof path, "%04zu.safetensors", shard);
        write_shard(path, model, i, end);
        for (; i < end; i++)
            text_print(&index, "%s\"%s\":\"%s\"", i ? "," : "{\"weight_map\":{", model->rows[i].name, path);
    }
    text_add(&index, "}}", 2);
    write_text("model.safetensors.index.json", index.bytes);
    return load(shard_count > 1 ? "model.safetensors.index.json" : path);
}

enum { MOST_ROWS = 16 };

static sn_parcel filled_parcel(const struct model *model, bool is_packed) {
    const char *names[MOST_ROWS] = {0};
    sn_tensor_info infos[MOST_ROWS];
    const sn_tensor_info *pointers[MOST_ROWS];
    sn_buffer buffers[MOST_ROWS] = {0};
    uint64_t sizes[MOST_ROWS];
    for (size_t i = 0; i < model->count; i++) {
        names[i] = model->rows[i].name;
        sizes[i] = model->rows[i].size;
        infos[i] = row_info(&model->rows[i]);
        pointers[i] = &infos[i];
    }
    sn_parcel parcel = new_parcel();
    OK(is_packed ? sn_parcel_add_tensors(parcel, device, model->count, names, pointers, NULL, buffers)
                 : sn_buffer_create_packed(device, model->count, sizes, buffers));
    for (size_t i = 0; i < model->count; i++) {
        FREED unsigned char *bytes = row_bytes(model, &model->rows[i]);
        OK(sn_buffer_upload(buffers[i], bytes, sizes[i], stream));
        OK(sn_stream_synchronize(stream, PATIENCE));
    }
    for (size_t i = 0; i < model->count && !is_packed; i++) {
        size_t owner = 0;
        while (strcmp(model->rows[owner].name, model->rows[i].tied_to ? model->rows[i].tied_to : names[i]) != 0)
            owner++;
        OK(sn_parcel_put_tensor(parcel, names[i], buffers[owner], &infos[i], NULL));
    }
    for (size_t i = 0; i < model->count; i++)
        OK(sn_release(buffers[i]));
    return parcel;
}

/* A file does not order an empty tensor against the one that begins at the same byte. */
static void expect_listed_in_order(sn_parcel parcel, const struct model *model) {
    size_t index = 0;
    for (const struct row *row = model->rows; row < model->rows + model->count; row++) {
        sn_item_info item = {sizeof item};
        while (row->size > 0 && item.size == 0)
            OK(sn_parcel_item(parcel, index++, &item));
        CHECK(row->size == 0 || strcmp(item.name, row->name) == 0);
    }
}

static void put_shuffled(sn_store store, struct model *model, enum route_to_store way) {
    shuffle(model);
    SN_SCOPED sn_parcel parcel =
        way <= LOAD_SHARDS ? load_shards(model, way == LOAD ? 1 : 3) : filled_parcel(model, way == ADD);
    SN_SCOPED sn_parcel copy = {0};
    if (way == COPY)
        OK(sn_parcel_copy(parcel, device, NULL, &copy));
    OK(sn_store_put(store, "key", copy.id ? copy : parcel, OPTIONS(sn_put_options, .in_place = way != SNAPSHOT),
                    PATIENCE, NULL));
    SN_SCOPED sn_parcel stored = get_key(store, "key");
    expect_listed_in_order(stored, model);
}

static void expect_row(sn_buffer buffer, const struct model *model, const struct row *row) {
    FREED unsigned char *wanted = row_bytes(model, row), *found = malloc(row->size + 1);
    EQUAL(size_of(buffer), row->size);
    OK(sn_buffer_download(found, buffer, row->size, stream));
    CHECK(memcmp(found, wanted, row->size) == 0);
}

static void follow_every_pair(struct model model, enum route_to_store first_way) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    enter_folder();
    for (enum route_to_store from = first_way; from < WAY_COUNT; from++) {
        SN_SCOPED sn_attached attachment = {0};
        put_shuffled(store, &model, from);
        OK(sn_store_attach(store, "key", device, PATIENCE, &attachment));
        for (enum route_to_store to = first_way; to < WAY_COUNT; to++) {
            put_shuffled(store, &model, to);
            OK(sn_attached_update(attachment, PATIENCE, NULL));
            for (size_t i = 0; i < model.count; i++) {
                SN_SCOPED sn_buffer buffer = {0};
                OK(sn_attached_get_tensor(attachment, model.rows[i].name, &buffer, NULL));
                expect_row(buffer, &model, &model.rows[i]);
            }
        }
    }
}

TEST(layout_is_the_same_by_every_route_and_in_any_order) {
    struct row rows[] = {{"a", 0},       {"a.1", 1000, true}, {"a.10", 1000, true}, {"a.2", 1000},
                         {"b", MiB + 3}, {"B", 256},          {"c", 0, true},       {"d", 1},
                         {"é", 4, true}};
    follow_every_pair((struct model){rows, COUNT_OF(rows), 1}, LOAD);
}

TEST(layout_of_tied_tensors_is_the_same_in_any_order) {
    struct row rows[] = {{"a", 1000, true, "m"}, {"b", 300},  {"c", 0},
                         {"m", 1000, true},      {"n", 5000}, {"o", 300, false, "b"},
                         {"z", 1000, false, "m"}};
    for (uint64_t seed = 1; seed < 5; seed++)
        follow_every_pair((struct model){rows, COUNT_OF(rows), seed}, COPY);
}

/* "b" takes an allocation of its own, and only its first bytes are ever touched. */
TEST(layout_of_several_allocations_is_the_same_in_any_order) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_attached attachment = {0};
    const sn_tensor_info *infos[] = {DENSE(SN_U8, 1, KiB), DENSE(SN_U8, 1, 1024 * MiB), DENSE(SN_U8, 1, KiB)};
    const char *const orders[][3] = {{"a", "b", "c"}, {"c", "b", "a"}};
    for (unsigned version = 0; version < COUNT_OF(orders); version++) {
        SN_SCOPED sn_parcel parcel = new_parcel();
        sn_buffer buffers[3];
        OK(sn_parcel_add_tensors(parcel, device, 3, orders[version], infos, NULL, buffers));
        for (unsigned i = 0; i < 3; i++) {
            SN_SCOPED sn_buffer whole = buffers[i], start = slice_of(whole, 0, KiB);
            write_pattern(start, 3 * version + i, stream);
        }
        OK(sn_stream_synchronize(stream, PATIENCE));
        OK(sn_store_put(store, "key", parcel, OPTIONS(sn_put_options, .in_place = true), PATIENCE, NULL));
        OK(version ? sn_attached_update(attachment, PATIENCE, NULL)
                   : sn_store_attach(store, "key", device, PATIENCE, &attachment));
        for (unsigned i = 0; i < 3; i++) {
            SN_SCOPED sn_buffer whole = {0};
            OK(sn_attached_get_tensor(attachment, orders[version][i], &whole, NULL));
            SN_SCOPED sn_buffer start = slice_of(whole, 0, KiB);
            CHECK(has_pattern(start, 3 * version + i));
        }
    }
}

TEST(layout_takes_many_small_tensors_shuffled_over_many_shards) {
    static struct row rows[20000];
    struct model model = {rows, COUNT_OF(rows), 1};
    for (size_t i = 0; i < model.count; i++) {
        snprintf(rows[i].name, sizeof rows[i].name, "%zu", i);
        rows[i].size = 1 + next_random(&model.seed) % 1000;
    }
    shuffle(&model);
    enter_folder();
    SN_SCOPED sn_parcel parcel = load_shards(&model, 400);
    SN_SCOPED sn_buffer first = buffer_of(parcel, "0"); /* It keeps the memory imported. */
    expect_listed_in_order(parcel, &model);
    for (size_t i = 0; i < model.count; i++) {
        SN_SCOPED sn_buffer buffer = buffer_of(parcel, rows[i].name);
        expect_row(buffer, &model, &rows[i]);
    }
}

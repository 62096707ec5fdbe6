/* How loading and the store scale. Each row's peer is sennet itself, with a tenth as many tensors or keys. */
#include "checkpoints.h"

enum { ROUNDS = 5, FEW_TENSORS = 2000, FEW_KEYS = 1000, BATCH = 200 };

static struct side {
    struct checkpoint checkpoint;
    struct private_store private;
    size_t key_count;
} few, many;
static double (*job)(struct side *);

static double with_many(void) {
    return job(&many);
}

static double with_few(void) {
    return job(&few);
}

static double load(struct side *side) {
    return time_load(&side->checkpoint);
}

/* From asking the store until there is a buffer for every tensor. */
static double get_tensors(struct side *side) {
    static sn_buffer buffers[10 * FEW_TENSORS];
    const struct checkpoint *checkpoint = &side->checkpoint;
    sn_parcel parcel;
    sn_tensor_info info = {.struct_size = sizeof info};
    double start = now_us();
    check(sn_store_get(side->private.store, "model", 0, PATIENCE_MS, &parcel, NULL));
    for (size_t i = 0; i < checkpoint->count; i++)
        check(sn_parcel_get_tensor(parcel, checkpoint->tensors[i].name, NULL, &buffers[i], &info));
    double time = now_us() - start;
    for (size_t i = 0; i < checkpoint->count; i++) {
        if (i % 100 == 0)
            check_tensor(&checkpoint->tensors[i], buffers[i]);
        sn_release(buffers[i]);
    }
    sn_release(parcel);
    check(sn_device_trim(device));
    return time;
}

static const char *key_at(size_t index) {
    static char key[32];
    snprintf(key, sizeof key, "org/model-%zu", index);
    return key;
}

static void put_key(struct side *side, size_t index) {
    SN_SCOPED sn_parcel parcel = {0};
    check(sn_parcel_create(&parcel));
    check(sn_parcel_put_bytes(parcel, "index", &index, sizeof index));
    check(sn_store_put(side->private.store, key_at(index), parcel, NULL, PATIENCE_MS, NULL));
}

static void get_key(struct side *side, size_t index) {
    SN_SCOPED sn_parcel parcel = {0};
    const void *bytes;
    size_t size;
    check(sn_store_get(side->private.store, key_at(index), 0, PATIENCE_MS, &parcel, NULL));
    check(sn_parcel_get_bytes(parcel, "index", &bytes, &size));
    expect(size == sizeof index && memcmp(bytes, &index, size) == 0, "checking a key");
}

static double time_keys(struct side *side, void (*use)(struct side *, size_t)) {
    static size_t turn;
    double start = now_us();
    for (size_t i = 0; i < BATCH; i++)
        use(side, turn++ * 7919 % side->key_count); /* A prime step visits every key. */
    return (now_us() - start) / BATCH;
}

static double put_keys(struct side *side) {
    return time_keys(side, put_key);
}

static double get_keys(struct side *side) {
    return time_keys(side, get_key);
}

static struct side open_side(size_t factor) {
    struct side side = {write_many("/dev/shm", factor * FEW_TENSORS), open_private_store(), factor * FEW_KEYS};
    put_checkpoint(side.private.store, "model", &side.checkpoint);
    for (size_t i = 0; i < side.key_count; i++)
        put_key(&side, i);
    return side;
}

/* A server that has no keys leaves no journal behind. */
static void close_side(struct side *side) {
    check(sn_store_remove(side->private.store, "model", PATIENCE_MS));
    for (size_t i = 0; i < side->key_count; i++)
        check(sn_store_remove(side->private.store, key_at(i), PATIENCE_MS));
    close_private_store(side->private);
    delete_checkpoint(side->checkpoint);
}

static void compare_sides(const char *name, double (*chosen)(struct side *), const char *peer, size_t rounds) {
    job = chosen;
    report(compare(name, with_many, peer, with_few, rounds), 0);
}

void bench_store_scale(void) {
    few = open_side(1);
    many = open_side(10);
    compare_sides("load_20k_tensors", load, "itself with 2,000", ROUNDS);
    compare_sides("get_20k_tensors", get_tensors, "itself with 2,000", ROUNDS);
    compare_sides("put_among_10k_keys", put_keys, "itself among 1,000", 2 * ROUNDS + 1);
    compare_sides("get_among_10k_keys", get_keys, "itself among 1,000", 2 * ROUNDS + 1);
    close_side(&few);
    close_side(&many);
}

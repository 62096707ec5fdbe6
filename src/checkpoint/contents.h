/* What a checkpoint's headers say: the tensors that are to be loaded, and the metadata. */
#pragma once

#include <sennet/tensor.h>

#include "base/status.h"

enum {
    MAX_TENSORS = SN_PARCEL_MAX_ITEMS - 1, /* Their descriptions are an item too. */
    MAX_METADATA_SIZE = 16 << 20           /* It is copied several times, and the host's memory is bounded. */
};

struct stored_tensor {
    char *name;
    size_t shard;          /* which of the checkpoint's files it is in */
    uint64_t offset, size; /* in that file */
    sn_element element;
    uint32_t rank;
    uint64_t shape[SN_MAX_RANK];
};

struct pair {
    char *key, *value;
};

/* What a pair counts for against MAX_METADATA_SIZE. That is more than its text, since small ones take memory too. */
static inline size_t pair_size(const char *key, const char *value) {
    return strlen(key) + strlen(value) + 128;
}

/* Start with all fields zero. */
struct contents {
    struct stored_tensor *tensors; /* in order of shard, and then of offset */
    size_t count, capacity;
    struct pair **pairs;
    size_t pair_count, pair_capacity, metadata_size;
    void *pairs_by_key; /* a tree for tsearch() */
};

/* Says which tensors are to be loaded. */
struct filter {
    bool (*keeps)(const char *name, void *argument);
    void *argument;
};

void contents_free(struct contents *contents);

/* Refuses a tensor that a parcel could not take, after `count` others, because of its name or their number. */
sn_status check_room_for_tensor(const char *path, const char *name, size_t count);

/* These copy the strings. A key that is there already gets the new value. `path` is for messages. */
sn_status contents_add_tensor(struct contents *contents, const char *path, const struct stored_tensor *tensor);
sn_status contents_set_metadata(struct contents *contents, const char *path, const char *key, const char *value);

/* As qsort(), but `items` may be null if there are none. */
static inline void sort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *)) {
    if (count > 1)
        qsort(items, count, size, compare);
}

#include "checkpoint/contents.h"

#include <search.h>

static void pair_free(void *item) {
    struct pair *pair = item;
    free(pair->value);
    free(pair);
}

void contents_free(struct contents *contents) {
    for (size_t i = 0; i < contents->count; i++)
        free(contents->tensors[i].name);
    free(contents->tensors);
    tdestroy(contents->pairs_by_key, pair_free);
    free(contents->pairs);
}

sn_status check_room_for_tensor(const char *path, const char *name, size_t count) {
    size_t size = strlen(name);
    if (size == 0 || size > SN_PARCEL_MAX_NAME)
        return fail(SN_LIMIT,
                    "in \"%s\", the name of tensor \"%.255s\" has %zu bytes, and a parcel's names have 1 to %d; leave "
                    "it out with a filter",
                    path, name, size, SN_PARCEL_MAX_NAME);
    if (strcmp(name, SN_PARCEL_ARRAYS) == 0)
        return fail(SN_LIMIT, "in \"%s\", tensor \"%s\" has a name that parcels reserve; leave it out with a filter",
                    path, name);
    if (count == MAX_TENSORS)
        return fail(SN_LIMIT,
                    "in \"%s\", tensor \"%s\" is one more than the %d that a parcel holds; load the checkpoint in "
                    "parts, with a filter",
                    path, name, MAX_TENSORS);
    return SN_OK;
}

sn_status contents_add_tensor(struct contents *contents, const char *path, const struct stored_tensor *tensor) {
    TRY(check_room_for_tensor(path, tensor->name, contents->count));
    TRY(MAKE_ROOM(contents->tensors, contents->count, contents->capacity));
    char *name = strdup(tensor->name);
    if (!name)
        return fail_no_memory();
    contents->tensors[contents->count] = *tensor;
    contents->tensors[contents->count++].name = name;
    return SN_OK;
}

static int compare_keys(const void *a, const void *b) {
    return strcmp(((const struct pair *)a)->key, ((const struct pair *)b)->key);
}

/* The new pair has no value yet. */
static sn_status add_pair(struct contents *contents, const char *key, struct pair **out) {
    TRY(MAKE_ROOM(contents->pairs, contents->pair_count, contents->pair_capacity));
    size_t size = strlen(key) + 1;
    FREED struct pair *pair = malloc(sizeof *pair + size);
    if (pair)
        *pair = (struct pair){memcpy(pair + 1, key, size)};
    if (!pair || !tsearch(pair, &contents->pairs_by_key, compare_keys))
        return fail_no_memory();
    *out = contents->pairs[contents->pair_count++] = TAKE(pair);
    return SN_OK;
}

sn_status contents_set_metadata(struct contents *contents, const char *path, const char *key, const char *value) {
    struct pair **found = tfind(&(struct pair){(char *)key}, &contents->pairs_by_key, compare_keys);
    struct pair *pair = found ? *found : NULL;
    contents->metadata_size += pair_size(key, value) - (pair ? pair_size(key, pair->value) : 0);
    if (contents->metadata_size > MAX_METADATA_SIZE)
        return fail(SN_LIMIT, "in \"%s\", the key \"%.255s\" takes the metadata past %d bytes; save the file with less",
                    path, key, MAX_METADATA_SIZE);
    if (!pair)
        TRY(add_pair(contents, key, &pair));
    free(pair->value);
    return (pair->value = strdup(value)) ? SN_OK : fail_no_memory();
}

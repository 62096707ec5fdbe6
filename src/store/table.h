/* A hash table whose entries are members of the structs that it finds. */
#pragma once

#include "base/util.h"

struct table_entry {
    struct link link;
    uint64_t hash;
};

/* A zeroed table is empty. It must not move once it has entries. */
struct table {
    struct link **buckets, *only_bucket;
    size_t bucket_count, count;
};

/* The table's address is the seed, which keeps a client from picking keys that collide. */
uint64_t table_hash(const struct table *table, const void *bytes, size_t size);

/* This cannot fail. If there is no memory to grow the table, look-ups only get slower. */
void table_add(struct table *table, struct table_entry *entry, uint64_t hash);
void table_remove(struct table *table, struct table_entry *entry);

/* Gives the list that has all the entries with this hash, and maybe others. */
struct link *table_bucket(const struct table *table, uint64_t hash);

static inline void table_free(struct table *table) {
    free(table->buckets);
}

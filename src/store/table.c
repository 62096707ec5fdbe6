#include "store/table.h"

uint64_t table_hash(const struct table *table, const void *bytes, size_t size) {
    uint64_t hash = (uintptr_t)table;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

struct link *table_bucket(const struct table *table, uint64_t hash) {
    return table->bucket_count ? table->buckets[hash % table->bucket_count] : table->only_bucket;
}

static void grow(struct table *table) {
    size_t count = 4 * table->count + 1;
    struct link **buckets = calloc(count, sizeof(struct link *));
    if (!buckets)
        return;
    for (size_t i = 0; i < table->bucket_count || i == 0; i++)
        EACH(table_entry, entry, table_bucket(table, i))
            link_move(&buckets[entry->hash % count], &entry->link);
    free(table->buckets);
    table->buckets = buckets;
    table->bucket_count = count;
}

void table_add(struct table *table, struct table_entry *entry, uint64_t hash) {
    if (++table->count > table->bucket_count + 8)
        grow(table);
    entry->hash = hash;
    link_add(table->bucket_count ? &table->buckets[hash % table->bucket_count] : &table->only_bucket, &entry->link);
}

void table_remove(struct table *table, struct table_entry *entry) {
    link_remove(&entry->link);
    table->count--;
}

/* A parcel in memory: its named items, and the grants that they refer to. */
#pragma once

#include "base/handle.h"
#include "share/grant.h"

struct item {
    sn_item_kind kind;
    bool read_only;
    uint32_t grant; /* its index in the grant table, unless the item is bytes */
    uint64_t offset, size;
    const char *name;
    const void *bytes;
    size_t hash; /* of the name */
};

/* Items and grants are only ever added, so pointers to them last as long as the parcel. */
struct parcel {
    struct object object;
    pthread_mutex_t lock;
    struct object *keeper; /* optional: a reference, through which a store learns that the parcel is still held */
    struct grant_table grants;
    struct item **items;
    size_t count, capacity;
    struct item **by_name; /* a hash table of the items */
    size_t places;
    size_t items_size; /* the bytes that the items take on the wire */
};

sn_status parcel_new(struct parcel **out);
/* Adds a copy of the item, with its name and bytes. */
sn_status parcel_add(struct parcel *parcel, struct item item);

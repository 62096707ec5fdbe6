/* A parcel in memory: its named items, and the grants that they refer to. */
#pragma once

#include "base/handle.h"
#include "share/arrays.h"
#include "share/grant.h"

struct item {
    sn_item_kind kind;
    bool read_only;
    uint32_t grant; /* its index in the grant table, unless the item is bytes */
    uint64_t offset, size;
    const char *name;
    const void *bytes;  /* see arrays_settle() */
    size_t hash;        /* of the name */
    size_t description; /* where that is in its section of SN_PARCEL_ARRAYS, or 0 */
    bool is_listed_read_only;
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
    struct arrays arrays;
};

sn_status parcel_new(struct parcel **out);
sn_status check_item_name(const char *name);
/* Checks the sender's word that the item, which begins at `offset`, lies within a storage of this size. */
sn_status check_item_within(const struct item *item, uint64_t offset, size_t storage_size);
/* Exports a buffer, and fills in the item's place. Only virtual memory can be mapped read-only, so a read-only handle
 * to any other is refused, unless `list_read_only` is there to be set instead. */
sn_status grant_buffer(struct parcel *parcel, sn_buffer buffer, struct item *item, struct grant **grant,
                       uint32_t *list_read_only);
/* sn_parcel_get_buffer(). `read_only` gives a read-only handle even to a writable mapping. */
sn_status parcel_get_buffer(struct parcel *parcel, const char *name, const sn_import_options *options, bool read_only,
                            sn_buffer *out);

/* Hold the parcel's lock for the rest, unless no other thread can reach it. */

/* These add a copy of the item, with its name and bytes, and leave the parcel as it was on failure. */
sn_status parcel_add(struct parcel *parcel, struct item item);
sn_status parcel_add_granted(struct parcel *parcel, struct item item, struct grant *grant);
/* Takes back the items from `count` on, which no other call has seen. */
void parcel_truncate(struct parcel *parcel, size_t count);

/* Gives null for a name that the parcel lacks. */
struct item *parcel_find(const struct parcel *parcel, const char *name);
sn_status parcel_require(const struct parcel *parcel, const char *name, sn_item_kind kind, struct item **out);
/* Gives the items in the order that users and peers see. SN_PARCEL_ARRAYS comes last, if it was written here. */
struct item *parcel_item(const struct parcel *parcel, size_t index);

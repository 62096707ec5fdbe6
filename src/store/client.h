/* The store's client, as the rest of the library uses it. */
#pragma once

#include <sennet/store.h>

#include "base/clock.h"
#include "share/parcel.h"

/* What an sn_store names. It is an object, so RESOLVE(store, ...), ref and unref work on it. A reference keeps the
 * connection, also after the handle has been released. */
struct store;

/* What a get asks for. Only `key` and `deadline` are required. */
struct store_query {
    const char *key;
    uint64_t newer_than;
    int64_t deadline;
    bool is_poll;   /* The timeout was 0, so a missing key is SN_NOT_FOUND. */
    sn_uuid device; /* Unless this is zero, an entry on another GPU is SN_IN_USE. */
    /* The wait ends with SN_INTERRUPTED once this is true and store_wake has been called. If it is null, releasing the
     * store's handle ends the wait instead. */
    const atomic_bool *stop;
    /* The reclaimer closes the version's descriptors. Closing the last ones takes a millisecond for each GiB. */
    bool is_freed_later;
};

/* As sn_store_get. The parcel's items are read-only unless the entry is writable.
 *
 * The version counts as held for as long as the parcel or any of its grants is alive, since each has a reference to its
 * `keeper`. Never drop the last of them while you hold the watcher's lock, or a lock that comes after it. */
sn_status store_get(struct store *store, const struct store_query *query, struct parcel **out, uint64_t *version);

/* Makes the calls that wait on the store look at their `stop` again. It takes the watcher's lock. */
void store_wake(struct store *store);

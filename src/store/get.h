/* Getting a key, for all the calls that begin with that. */
#pragma once

#include "store/connection.h"

/* Only `key` and the deadline are required. */
struct get {
    const char *key;
    struct patience patience; /* Its deadline moves on by the time that making or unparking takes. */
    uint64_t newer_than;
    uint32_t flags;
    sn_uuid device; /* Unless this is zero, an entry on another GPU is SN_IN_USE. */
    /* The reclaimer closes the version's descriptors. Closing the last ones takes a millisecond for each GiB. */
    bool is_freed_later;
    uint64_t source; /* Unless this is 0, a version from another source counts as missing. */
    /* Optional: makes the key, if this client is chosen for that, and gives a reference. It may change `source`, and
     * may give no parcel to ask the server again. */
    sn_status (*make)(struct get *get, struct parcel **out);
    void *argument;
};

/* Gives a parcel whose items are read-only unless the entry is writable. With STORE_FOR_PARKING, it gives null for a
 * key that is parked already.
 *
 * The version counts as held for as long as the parcel or any of its grants is alive, since each has the request as its
 * `keeper`. Never drop the last of them while you hold the watcher's lock, or a lock that comes after it. */
sn_status get_parcel(struct store *store, struct get *get, struct parcel **out, uint64_t *version);

/* The same, as the end of a public call. */
sn_status get_for_user(struct store *store, struct get *get, sn_parcel *out, uint64_t *version);

/* Encodes a parcel for the server: as it is if `in_place`, and otherwise a snapshot. The deadline is for the work that
 * is queued on its buffers. `*copying` is the time that the snapshot took, apart from the wait for that work. */
sn_status pack_for_store(struct parcel *parcel, bool in_place, int64_t deadline, int64_t *copying, struct cargo **out);
/* Checks that the parcel can be stored in place. */
sn_status check_in_place(struct parcel *parcel, int64_t deadline);

/* Moves a deadline on by the time since `began`, which does not count against it. */
static inline int64_t postponed(int64_t deadline, int64_t began) {
    return deadline == NEVER ? NEVER : deadline + (now() - began);
}

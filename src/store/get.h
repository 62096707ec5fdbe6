/* The whole of a get, for the calls that do more with one than client.h offers. */
#pragma once

#include "store/connection.h"

struct get {
    struct store_query query;
    uint32_t flags;
    uint64_t source; /* Unless this is 0, a version from another source counts as missing. */
    /* Optional: makes the key, if this client is chosen for that, and gives a reference. It may change `source`, and
     * may give no parcel to ask the server again. */
    sn_status (*make)(struct get *get, struct parcel **out);
    void *argument;
};

/* Gives a parcel whose `keeper` is its request. With STORE_FOR_PARKING, that is null for a key that is parked already.
 */
sn_status get_parcel(struct store *store, struct get get, struct parcel **out, uint64_t *version);

/* The same, as the end of a public call. */
sn_status get_for_user(struct store *store, struct get get, sn_parcel *out, uint64_t *version);

/* Encodes a parcel for the server: as it is if `in_place`, and otherwise a snapshot. The deadline is for the work that
 * is queued on its buffers. */
sn_status pack_for_store(struct parcel *parcel, bool in_place, int64_t deadline, struct cargo **out);
/* Checks that the parcel can be stored in place. */
sn_status check_in_place(struct parcel *parcel, int64_t deadline);

/* Moves a deadline on by the time since `began`, which does not count against it. */
static inline int64_t postponed(int64_t deadline, int64_t began) {
    return deadline == NEVER ? NEVER : deadline + (now() - began);
}

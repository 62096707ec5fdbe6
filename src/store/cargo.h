/* Cargo is the bytes and descriptors that travel behind a message's header. Most often it is an encoded parcel, and the
 * server keeps a version in just that form. */
#pragma once

#include "base/reclaimer.h"
#include "share/parcel.h"

struct cargo {
    struct object object;
    unsigned char *bytes;
    size_t size;
    struct parcel *owner; /* If this is set, the descriptors are that parcel's. */
    bool is_freed_later;  /* The reclaimer frees it, since its last user may be a thread that must not be held up. */
    struct job job;
    size_t fd_count;
    int fds[];
};

/* The bytes are not initialized, and each descriptor is -1. */
sn_status cargo_new(size_t size, size_t fd_count, struct cargo **out);

/* Encodes a parcel. */
sn_status cargo_pack(struct parcel *parcel, int64_t deadline, struct cargo **out);

static inline sn_status check_has_cargo(const struct cargo *cargo) {
    return cargo ? SN_OK : fail(SN_BAD_MESSAGE, "a message came without its parcel");
}

/* Decodes a parcel, which borrows the cargo's descriptors. The parcel and each of its grants take a reference to
 * `keeper`, which must keep the cargo alive. */
sn_status cargo_unpack(const struct cargo *cargo, void *keeper, struct parcel **out);

/* Checks that a store can keep the parcel as it is, and gives the size of its allocations and their GPU. */
sn_status measure_for_store(const struct parcel *parcel, uint64_t *size, sn_uuid *device);

/* A range is a storage of reserved addresses, with physical memory mapped into it. Shared buffers, growable buffers,
 * imports and channels' rings are all ranges.
 *
 * A call that uses the memory holds `layout` for reading while it checks the mappings and queues its work. A call that
 * changes the mappings holds `editing` throughout, and `layout` for writing only while it moves entries of the table.
 * Adding a mapping at the end moves none, so a buffer grows without waiting for the threads that use it. */
#pragma once

#include "runtime/core/timed_lock.h"
#include "runtime/memory/buffer.h"
#include "runtime/memory/physical.h"

struct mapping {
    size_t offset;
    struct physical *physical;
    _Atomic sn_access access; /* of the range's own device */
    atomic_bool leaving;      /* it is about to be unmapped or to lose access, so it takes no new work */
};

struct range {
    struct storage storage;
    size_t reserved;
    size_t max_size; /* of a growable buffer; otherwise 0 */
    /* In order of offset. Read `count` first, since a longer table may replace this one at any time. */
    _Atomic(struct mapping *) mappings;
    atomic_size_t count;
    size_t capacity;
    struct mapping_table *tables; /* every table that `mappings` has pointed to, since readers may still be in them */
    uint32_t version;             /* counts the changes that move entries */
    struct link *host_copies;     /* the uploads and downloads in progress, under the resource's lock */
    pthread_mutex_t editing;
    pthread_rwlock_t layout;
};

/* An upload or download that is in progress on a range. */
struct host_copy {
    struct link link;
    struct range *range;
    size_t offset, size;
};

void host_copy_begin(struct host_copy *copy, const struct span *span);
void host_copy_end(struct host_copy *copy);
/* Goes before a long copy between a checked span and the host. To the end of the scope, the span gives up its range's
 * `layout` lock, and only the mappings under the span are kept from being unmapped. */
#define HOST_COPY(span)                                                       \
    __attribute__((cleanup(host_copy_end))) struct host_copy host_copy = {0}; \
    host_copy_begin(&host_copy, span)

/* Holds the range's `editing` lock to the end of the scope, or returns SN_TIMEOUT. */
#define LOCK_EDITING(range, deadline) \
    LOCK_BY(&(range)->editing, deadline, fail(SN_TIMEOUT, "another thread is resizing or unmapping the memory"))

/* Null for any other storage. */
struct range *as_range(struct storage *storage);

/* All of these are called in the device's context. */
sn_status range_reserve(struct device *device, size_t size, size_t alignment, struct range **out);
/* Maps with access for the range's device. */
sn_status range_map(struct range *range, size_t offset, struct physical *physical, sn_access access);
/* Waits for the range's users, then unmaps `count` mappings from index `first`. Hold `editing`. */
sn_status range_unmap(struct range *range, size_t first, size_t count, int64_t deadline);
/* The same in two steps and for all the mappings, for a caller that has its own way to keep new users out. */
sn_status range_await_users(struct range *range, int64_t deadline);
void range_unmap_unused(struct range *range);
/* Waits for the range's users, then replaces all its mappings with these, which are in order and within the range. Hold
 * `editing`. A failure leaves the old ones, or none if the driver will not even map those again. */
sn_status range_replace(struct range *range, const struct mapping *mappings, size_t count, int64_t deadline);
/* Finds the mappings that the bytes touch, and fails if any is missing or leaving. `size` is not 0. */
sn_status range_find(const struct range *range, size_t offset, size_t size, size_t *first, size_t *count);

static inline size_t mapping_end(const struct mapping *mapping) {
    return mapping->offset + mapping->physical->size;
}

/* shared.c */
sn_status shared_create(struct device *device, size_t size, struct storage **out);

/* A range is one storage of reserved addresses, with physical memory mapped into it. Shared buffers, growable buffers,
 * imports and rings are all ranges. */
#pragma once

#include "runtime/memory/buffer.h"
#include "runtime/memory/physical.h"

struct mapping {
    size_t offset;
    struct physical *physical;
    sn_access access; /* of the range's own device */
    bool leaving;     /* it is about to be unmapped, so it takes no new work */
};

struct range {
    struct storage storage;
    size_t reserved;
    size_t max_size; /* of a growable buffer; otherwise 0 */
    /* Changing these takes `editing` for the whole change, and `layout` only for the moment of writing. */
    struct mapping *mappings; /* in order of offset */
    size_t count, capacity;
    uint32_t version; /* counts the changes */
    pthread_mutex_t editing;
    pthread_rwlock_t layout;
};

/* Null for any other storage. */
struct range *as_range(struct storage *storage);

/* All of these are called in the device's context. */
sn_status range_reserve(struct device *device, size_t size, size_t alignment, struct range **out);
/* Maps with access for the range's device. */
sn_status range_map(struct range *range, size_t offset, struct physical *physical, sn_access access);
/* Waits for the range's work, then unmaps `count` mappings from number `first`. */
sn_status range_unmap(struct range *range, size_t first, size_t count, int64_t deadline);
/* Finds the mappings that the bytes touch, and fails if any byte is not mapped. `size` is not 0. */
sn_status range_find(const struct range *range, size_t offset, size_t size, size_t *first, size_t *count);

static inline size_t mapping_end(const struct mapping *mapping) {
    return mapping->offset + mapping->physical->size;
}

/* shared.c */
sn_status shared_create(struct device *device, size_t size, struct storage **out);

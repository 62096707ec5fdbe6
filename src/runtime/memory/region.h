/* A region is a set of blocks that sleep and wake together. A block is one allocation: a range that has one mapping
 * while the region is awake, and none while it is asleep. share/sleep.c moves a region between those states. */
#pragma once

#include <sennet/region.h>

#include "runtime/memory/range.h"

struct memory_region {
    struct object object;
    struct device *device;
    struct object *exports; /* Each grant of the region's memory that was made here has a reference to this. */
    atomic_size_t size, host_size;
    atomic_bool is_closed; /* It takes no new work or export, from the start of a sleep to the end of the wake. */
    atomic_bool is_asleep;
    pthread_mutex_t lock; /* is held through an allocation, a sleep, a wake or a trim */
    bool has_backup;      /* It is asleep, and the blocks' backups have its content. */
};

/* The `origin` of its range. */
struct block {
    struct object object;
    struct link link;
    struct memory_region *region;
    struct range *range;    /* no reference */
    struct storage *backup; /* optional: host memory of the range's size, under the region's lock */
};

/* Gives the block that a storage is, or that it wraps a part of, or null. */
struct block *block_of(const struct storage *storage);
/* Fails unless the block's memory can be used now. Hold its range's `layout`, so that the answer lasts. */
sn_status check_awake(const struct block *block);
/* Gives a reference to the range of the block that has these bytes, or null if no region has any of them. It fails if
 * the region is asleep, or if only some are in the block. */
sn_status find_block(CUdeviceptr address, size_t size, struct range **out);

/* A region's blocks, with a reference to the range of each. */
struct blocks {
    struct block **items;
    size_t count, capacity;
};

sn_status blocks_list(const struct memory_region *region, struct blocks *out);
void blocks_free(struct blocks *blocks);
#define BLOCKS(name, region)                                        \
    __attribute__((cleanup(blocks_free))) struct blocks name = {0}; \
    TRY(blocks_list(region, &(name)))

/* Call these in the device's context, with the region's lock. */
sn_status block_map(struct block *block, int64_t deadline);
/* Does nothing to a block that has one. */
sn_status block_make_backup(struct block *block);
void block_drop_backup(struct block *block);

/* Putting a region to sleep and waking it. Each does all that can fail before it changes the region's state. */
#include "ipc/watcher.h"
#include "runtime/memory/region.h"
#include "share/lease.h"
#include "share/packing.h"

/* Resolves a region, and keeps other threads from changing it to the end of the scope. */
#define EDIT_REGION(name, public, deadline) \
    RESOLVE(memory_region, name, public);   \
    ENTER(name->device);                    \
    LOCK_BY(&name->lock, deadline, fail(SN_TIMEOUT, "another thread is putting the region to sleep or waking it"))

static sn_status refuse_if_held(struct memory_region *region, int64_t deadline) {
    for (int64_t began = now(); leases_are_held(region->exports, NULL);) {
        if (pause_polling(began, deadline))
            continue;
        pid_t importer = 0;
        if (!leases_are_held(region->exports, &importer))
            break;
        if (importer > 0)
            return fail(SN_IN_USE, "process %d has imported the region's memory; it must release that first", importer);
        if (region->exports->references > 1)
            return fail(SN_IN_USE, "a parcel in this process holds the region's memory; release it first");
        return fail(SN_IN_USE, "a parcel that was sent holds the region's memory; its receiver must release it first");
    }
    return SN_OK;
}

static void drop_backups(const struct blocks *blocks) {
    for (size_t i = 0; i < blocks->count; i++)
        block_drop_backup(blocks->items[i]);
}

static void unmap_blocks(const struct blocks *blocks) {
    for (size_t i = 0; i < blocks->count; i++)
        range_unmap_unused(blocks->items[i]->range);
}

/* Each block's backup is made while those before it are being copied. */
static sn_status save_blocks(const struct blocks *blocks) {
    SCRATCH_STREAM(stream);
    for (size_t i = 0; i < blocks->count; i++) {
        struct block *block = blocks->items[i];
        TRY(block_make_backup(block));
        TRY(DRIVER(cuMemcpyAsync, block->backup->address, block->range->storage.address, block->range->reserved,
                   stream));
    }
    return DRIVER(cuStreamSynchronize, stream);
}

/* Each block is mapped while those before it are being copied. */
static sn_status restore_blocks(const struct blocks *blocks, bool has_backup, int64_t deadline) {
    SCRATCH_STREAM(stream);
    for (size_t i = 0; i < blocks->count; i++) {
        struct block *block = blocks->items[i];
        TRY(block_map(block, deadline));
        if (has_backup)
            TRY(DRIVER(cuMemcpyAsync, block->range->storage.address, block->backup->address, block->range->reserved,
                       stream));
    }
    return DRIVER(cuStreamSynchronize, stream);
}

/* The region has been closed, so once the calls that got in before that have finished, no lease can be added. */
static sn_status prepare_to_sleep(struct memory_region *region, const struct blocks *blocks, bool keep,
                                  int64_t deadline) {
    for (size_t i = 0; i < blocks->count; i++) /* Even an idle stream takes a moment to show that it is. */
        TRY(range_await_users(blocks->items[i]->range, with_grace(deadline)));
    TRY(refuse_if_held(region, 0));
    sn_status status = keep ? save_blocks(blocks) : SN_OK;
    if (status == SN_OUT_OF_MEMORY) {
        explain_more("; sleeping with a copy takes %zu bytes of pinned host memory", (size_t)region->size);
        drop_backups(blocks);
    }
    return status;
}

sn_status sn_memory_region_sleep(sn_memory_region region, const sn_sleep_options *options, int timeout_ms) {
    BEGIN();
    READ_STRUCT(sn_sleep_options, chosen, options);
    DEADLINE(deadline, timeout_ms);
    EDIT_REGION(r, region, deadline);
    if (r->is_asleep)
        return SN_OK;
    TRY(refuse_if_held(r, earlier(with_grace(deadline), now() + QUARANTINE)));
    BLOCKS(blocks, r);
    r->is_closed = true;
    sn_status status = prepare_to_sleep(r, &blocks, !chosen.discard, deadline);
    if (status != SN_OK) {
        r->is_closed = false;
        return status;
    }
    unmap_blocks(&blocks);
    r->has_backup = !chosen.discard;
    r->is_asleep = true;
    return SN_OK;
}

static void explain_shortage(const struct memory_region *region) {
    size_t free_bytes = 0, total = 0;
    driver.cuMemGetInfo(&free_bytes, &total);
    explain_more("; the region stays asleep, since it takes %zu bytes, and device %d has %zu free, of %zu",
                 (size_t)region->size, region->device->ordinal, free_bytes, total);
}

sn_status sn_memory_region_wake(sn_memory_region region, int timeout_ms) {
    BEGIN();
    DEADLINE(deadline, timeout_ms);
    EDIT_REGION(r, region, deadline);
    if (!r->is_asleep)
        return SN_OK;
    BLOCKS(blocks, r);
    sn_status status = restore_blocks(&blocks, r->has_backup, deadline);
    if (status != SN_OK) {
        unmap_blocks(&blocks);
        if (status == SN_OUT_OF_MEMORY)
            explain_shortage(r);
        return status;
    }
    r->has_backup = false;
    r->is_closed = false;
    r->is_asleep = false;
    return SN_OK;
}

sn_status sn_memory_region_trim(sn_memory_region region) {
    BEGIN();
    EDIT_REGION(r, region, NEVER);
    if (r->has_backup)
        return fail(SN_IN_USE, "the region is asleep, and the host has the only copy of its content; wake it first");
    BLOCKS(blocks, r);
    drop_backups(&blocks);
    return SN_OK;
}

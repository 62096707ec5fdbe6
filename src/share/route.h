/* From the runtime's objects to grants, and back. */
#pragma once

#include "runtime/core/event.h"
#include "runtime/memory/pool.h"
#include "share/grant.h"

/* export.c. Each reuses a grant from the table if it can, and does not change the table. */

/* Marks the span read-only if its mapping is. */
sn_status export_buffer(struct span *span, const struct grant_table *grants, struct grant **out, uint64_t *offset);
sn_status export_pool(struct pool *pool, const struct grant_table *grants, struct grant **out);
sn_status export_event(struct event *event, const struct grant_table *grants, struct grant **out);

/* Gives the raw handle of legacy or pooled memory, and the address and size of its allocation. */
sn_status memory_handle(struct storage *storage, char handle[64], CUdeviceptr *base, size_t *size);

/* import.c */
struct import_request {
    sn_device device;
    bool read_only, allow_stream_wait, allow_record;
};

/* Gives a reference to the storage, pool or event. `*base_offset` is where the storage begins in the allocation, which
 * is 0 unless this process exported it. */
sn_status import_grant(struct grant *grant, struct import_request request, void **out, uint64_t *base_offset);

/* Takes the `origin` of a storage, pool or event. Gives a reference to the grant that it was imported from, or null if
 * it did not come in a parcel. */
struct grant *origin_grant(struct object *origin);

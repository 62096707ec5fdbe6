/* From the runtime's objects to grants, and back. */
#pragma once

#include "runtime/core/event.h"
#include "runtime/memory/pool.h"
#include "share/grant.h"

/* export.c. Each reuses a grant from the shelf if it can, and does not change the shelf. */

/* Marks the span read-only if its mapping is. */
sn_status export_buffer(struct span *span, const struct grant_table *grants, struct grant **out, uint64_t *offset);
sn_status export_pool(struct pool *pool, const struct grant_table *grants, struct grant **out);
sn_status export_event(struct event *event, const struct grant_table *grants, struct grant **out);

/* What the raw handle of a legacy or pooled buffer is, and where its allocation begins. */
sn_status memory_handle(struct storage *storage, char handle[64], CUdeviceptr *base, size_t *size);

/* import.c */
struct import_request {
    sn_device device;
    bool read_only, allow_stream_wait, allow_record;
};

/* Gives a reference to the storage, pool or event. `*skew` is how far into the allocation the storage begins. */
sn_status import_grant(struct grant *grant, struct import_request request, void **out, uint64_t *base_offset);

/* Gives a reference to the grant that something with this origin was imported from, or null if it came another way. */
struct grant *origin_grant(struct object *origin);

#include "runtime/memory/create.h"

#include "runtime/memory/plain.h"
#include "runtime/memory/pool.h"
#include "runtime/memory/range.h"

static sn_status storage_create(struct device *device, sn_memory kind, size_t size, struct storage **out) {
    if (kind == SN_MEMORY_SHARED)
        return shared_create(device, size, out);
    CUmemoryPool pool = NULL;
    if (kind == SN_MEMORY_DEVICE || kind == SN_MEMORY_PINNED)
        TRY(own_pool(device, kind, &pool));
    return pool ? own_pool_allocate(device, pool, kind, size, out) : plain_create(device, kind, size, out);
}

sn_status buffer_create(sn_device device, sn_memory kind, size_t size, sn_buffer *out) {
    RESOLVE_DEVICE(d, device);
    if ((unsigned)kind > SN_MEMORY_MANAGED)
        return fail(SN_INVALID_ARGUMENT, "%d is not an sn_memory", kind);
    TRY(check_allocation_size(size));
    ENTER(d);
    struct storage *storage;
    sn_status status = storage_create(d, kind, size, &storage);
    if (status == SN_OUT_OF_MEMORY)
        explain_more(", for %zu bytes of %s", size, memory_name(kind));
    if (status == SN_OUT_OF_MEMORY && d->external_waits > 0)
        explain_more("; some frees are put off until no stream waits for a word or a semaphore");
    TRY(status);
    return buffer_open(storage, (struct view){.size = size}, out);
}

sn_status sn_buffer_create(sn_device device, sn_memory kind, size_t size, sn_buffer *out) {
    BEGIN_WITH_OUTPUT(out);
    return buffer_create(device, kind, size, out);
}

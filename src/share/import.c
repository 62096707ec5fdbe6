/* Imports each allocation, pool and event once, however many parcels bring it. */
#include "runtime/memory/plain.h"
#include "runtime/memory/range.h"
#include "share/lease.h"
#include "share/route.h"

/* The bits of an import's mode. A process imports a grant once for each mode that it asks for. */
enum { READ_ONLY = 1, STREAMS_MAY_WAIT = 2, MAY_RECORD = 4 };

/* The `origin` of an imported storage, pool or event. It outlives that object, so its goodbye follows the unmapping. */
struct import {
    struct object object;
    struct link link;
    struct grant *grant;
    struct device *device;
    unsigned mode;
    uint64_t token;
    struct object *imported; /* no reference */
    struct job job;
};

/* `import_lock` is held through a whole import, so that two threads never make the same one. `import_table_lock` guards
 * the list. */
static pthread_mutex_t import_lock = PTHREAD_MUTEX_INITIALIZER, import_table_lock = PTHREAD_MUTEX_INITIALIZER;
static struct link *imports;

static bool say_goodbye(struct job *job) {
    struct import *import = CONTAINER_OF(job, struct import, job);
    if (import->token && !lease_goodbye(import->grant, import->token))
        return false;
    unref(import->grant);
    free(import);
    return true;
}

static void import_destroy(struct object *object) {
    struct import *import = (struct import *)object;
    {
        LOCK(&import_table_lock);
        link_remove(&import->link);
    }
    if (!say_goodbye(&import->job))
        reclaimer_submit(&import->job, say_goodbye);
}

struct grant *origin_grant(struct object *origin) {
    return origin && origin->type->destroy == import_destroy ? ref(((struct import *)origin)->grant) : NULL;
}

static void *find_import(const struct grant *grant, const struct device *device, unsigned mode) {
    LOCK(&import_table_lock);
    EACH(import, import, imports)
        if (same_id(import->grant->id, grant->id) && import->grant->kind == grant->kind && import->device == device &&
            import->mode == mode && ref_if_alive(import->imported))
            return import->imported;
    return NULL;
}

static sn_status map_pieces(const struct import *import, struct device *home, struct storage **out) {
    const struct grant *grant = import->grant;
    TRY(check_allocation_size(grant->size));
    ENTER(import->device);
    UNREFFED struct range *range = NULL;
    TRY(range_reserve(import->device, grant->size, 0, &range));
    range->storage.imported = true;
    for (size_t i = 0, offset = 0; i < grant->piece_count; offset += grant->pieces[i++].size) {
        UNREFFED struct physical *physical = NULL;
        TRY(physical_import(home, grant->pieces[i].fd, grant->pieces[i].size, &physical));
        TRY(range_map(range, offset, physical, import->mode & READ_ONLY ? SN_ACCESS_READ : SN_ACCESS_READ_WRITE));
    }
    *out = &TAKE(range)->storage;
    return SN_OK;
}

/* Opens the storage, pool or event, and gives it the import as its origin. */
static sn_status open_object(struct import *import, struct device *home, struct pool *pool) {
    const struct grant *grant = import->grant;
    struct storage *storage = NULL;
    struct event *event = NULL;
    switch (grant->kind) {
    case GRANT_POOL:
        TRY(pool_import(home, grant->pieces[0].fd, &pool));
        pool->origin = ref(import);
        import->imported = &pool->resource.object;
        return SN_OK;
    case GRANT_EVENT:
        TRY(event_import(home, *(const CUipcEventHandle *)grant->handle, &event));
        event->origin = ref(import);
        event->in_parcel = true;
        event->creator_fd = grant->lease;
        event->refuses_stream_waits = !(import->mode & STREAMS_MAY_WAIT);
        event->refuses_records = !(import->mode & MAY_RECORD);
        import->imported = &event->object;
        return SN_OK;
    case GRANT_VIRTUAL:
        TRY(map_pieces(import, home, &storage));
        break;
    case GRANT_LEGACY:
        TRY(legacy_import(import->device, *(const CUipcMemHandle *)grant->handle, &storage));
        break;
    default:
        TRY(pool_import_pointer(pool, *(const CUmemPoolPtrExportData *)grant->handle, NULL, &storage));
        pool_settle_ownership(storage, false);
    }
    storage->origin = ref(import);
    import->imported = &storage->resource.object;
    return SN_OK;
}

static sn_status open_unless_overtaken(struct import *import, struct device *home, struct pool *pool, void **out) {
    LOCK(&import_lock);
    if ((*out = find_import(import->grant, import->device, import->mode)))
        return SN_OK;
    TRY(open_object(import, home, pool));
    *out = import->imported;
    LOCK(&import_table_lock);
    link_add(&imports, &import->link);
    return SN_OK;
}

static sn_status explain_refusal(const struct grant *grant, sn_status status) {
    if (status != SN_INVALID_ARGUMENT && status != SN_DRIVER_ERROR && status != SN_SYSTEM_ERROR)
        return status;
    if (grant->kind != GRANT_VIRTUAL && exporter_is_going(grant))
        return fail(SN_PEER_GONE, "the exporter has died; only SN_MEMORY_SHARED is sure to outlive it");
    if (status == SN_SYSTEM_ERROR)
        return status;
    explain_more("; the parcel does not describe what it carries");
    if (grant->kind == GRANT_LEGACY || grant->kind == GRANT_EVENT)
        explain_more(", or this legacy handle cannot cross between namespaces");
    return SN_BAD_MESSAGE;
}

static sn_status import_once(struct grant *grant, struct device *home, struct device *device, unsigned mode,
                             struct pool *pool, void **out) {
    static const struct object_type type = {.destroy = import_destroy};
    if ((*out = find_import(grant, device, mode)))
        return SN_OK;
    NEW_OBJECT(import, import, &type);
    import->grant = ref(grant);
    import->device = device;
    import->mode = mode;
    struct id token;
    TRY(make_id(next_serial(), 0, &token));
    TRY(lease_hello(grant, token.words[0]));
    import->token = token.words[0];
    if (mode & MAY_RECORD)
        TRY(lease_announce_recorder(grant, import->token));
    return explain_refusal(grant, open_unless_overtaken(import, home, pool, out));
}

static sn_status open_own_to(struct device *device, void **storage) {
    UNREFFED struct storage *own = TAKE(*storage);
    UNREFFED struct pool *pool = NULL;
    TRY(storage_pool(own, &pool));
    if (!pool)
        return fail(SN_UNSUPPORTED, "this process's own legacy or wrapped memory cannot be mapped for another device");
    TRY(pool_set_access(pool, device, SN_ACCESS_READ_WRITE));
    *storage = TAKE(own);
    return SN_OK;
}

static unsigned mode_of(const struct grant *grant, struct import_request request) {
    if (grant->kind != GRANT_EVENT)
        return request.read_only ? READ_ONLY : 0;
    return (request.allow_stream_wait ? STREAMS_MAY_WAIT : 0U) | (request.allow_record ? MAY_RECORD : 0U);
}

sn_status import_grant(struct grant *grant, struct import_request request, void **out, uint64_t *base_offset) {
    struct device *home, *device;
    TRY(device_with_uuid(grant->device, &home));
    TRY(device_choose(request.device, home, &device));
    *base_offset = 0;
    /* The driver will not open a process's own handles, and there is no need to. */
    if (grant->lease >= 0 && (*out = lease_find(grant, base_offset)))
        return device == home || grant->kind == GRANT_EVENT ? SN_OK : open_own_to(device, out);
    UNREFFED struct pool *pool = NULL;
    if (grant->kind == GRANT_POOLED) {
        TRY(import_once(grant->pool, home, home, 0, NULL, (void **)&pool));
        if (device != home)
            TRY(pool_set_access(pool, device, SN_ACCESS_READ_WRITE));
    }
    bool maps_for_device = grant->kind == GRANT_VIRTUAL || grant->kind == GRANT_LEGACY;
    return import_once(grant, home, maps_for_device ? device : home, mode_of(grant, request), pool, out);
}

#include "store/cargo.h"

#include <unistd.h>

#include "runtime/core/timed_lock.h"
#include "share/wire.h"
#include "store/protocol.h"

/* Closing the last descriptor of a large allocation takes milliseconds. fd_close would hold a lock for that long, which
 * every thread needs to receive a message. */
static bool cargo_free(struct job *job) {
    struct cargo *cargo = CONTAINER_OF(job, struct cargo, job);
    for (size_t i = 0; !cargo->owner && i < cargo->fd_count; i++)
        if (cargo->fds[i] >= 0)
            close(fd_give(&cargo->fds[i]));
    unref(cargo->owner);
    free(cargo->bytes);
    free(cargo);
    return true;
}

static void cargo_destroy(struct object *object) {
    struct cargo *cargo = (struct cargo *)object;
    if (cargo->is_freed_later)
        reclaimer_submit(&cargo->job, cargo_free);
    else
        cargo_free(&cargo->job);
}

sn_status cargo_new(size_t size, size_t fd_count, struct cargo **out) {
    static const struct object_type type = {.destroy = cargo_destroy};
    FREED struct cargo *cargo = calloc(1, sizeof *cargo + fd_count * sizeof *cargo->fds);
    if (!cargo || !(cargo->bytes = malloc(size ? size : 1)))
        return fail_no_memory();
    object_init(&cargo->object, &type);
    cargo->size = size;
    while (cargo->fd_count < fd_count)
        cargo->fds[cargo->fd_count++] = -1;
    *out = TAKE(cargo);
    return SN_OK;
}

sn_status cargo_pack(struct parcel *parcel, int64_t deadline, struct cargo **out) {
    LOCK_BY(&parcel->lock, deadline, fail(SN_TIMEOUT, "another thread is adding to the parcel"));
    TRY(cargo_new(wire_size(parcel), parcel->grants.fd_count, out));
    (*out)->owner = ref(parcel);
    wire_encode(parcel, (*out)->bytes, (*out)->fds);
    return SN_OK;
}

sn_status cargo_unpack(const struct cargo *cargo, void *keeper, struct parcel **out) {
    int fds[SN_PARCEL_MAX_DESCRIPTORS];
    memcpy(fds, cargo->fds, cargo->fd_count * sizeof *fds);
    return wire_decode_for(keeper, cargo->bytes, cargo->size, fds, cargo->fd_count, out);
}

static const char *name_of_grant(const struct parcel *parcel, size_t grant) {
    for (size_t i = 0; i < parcel->count; i++) {
        const struct item *item = parcel->items[i];
        if (item->kind != SN_ITEM_BYTES && (item->grant == grant || parcel->grants.items[item->grant]->pool))
            return item->name;
    }
    return "";
}

sn_status measure_for_store(const struct parcel *parcel, uint64_t *size, sn_uuid *device) {
    *size = 0;
    *device = (sn_uuid){0};
    for (size_t i = 0; i < parcel->grants.count; i++) {
        const struct grant *grant = parcel->grants.items[i];
        if (grant->group)
            return fail(SN_UNSUPPORTED,
                        "%s cannot be stored in place, since its region could then never sleep; put a snapshot",
                        QUOTED_KEY(name_of_grant(parcel, i)));
        if (grant->kind == GRANT_EVENT)
            return fail(SN_UNSUPPORTED, "%s is an event, which cannot be stored; leave it out",
                        QUOTED_KEY(name_of_grant(parcel, i)));
        if (grant->kind != GRANT_VIRTUAL || grant->lease >= 0)
            return fail(SN_UNSUPPORTED,
                        "%s cannot be stored in place, since it would not outlive this process; put a snapshot, or "
                        "create it as SN_MEMORY_SHARED",
                        QUOTED_KEY(name_of_grant(parcel, i)));
        if (i > 0 && !same_uuid(grant->device, *device))
            return fail(SN_INVALID_ARGUMENT, "the parcel's buffers are on several GPUs; use one key for each GPU");
        if (!fits(*size, grant->size, MAX_ENTRY_SIZE))
            return fail(SN_LIMIT, "the parcel claims more memory than any GPU has");
        *size += grant->size;
        *device = grant->device;
    }
    return SN_OK;
}

/* A move maps the old allocations one after another in one range, and the new ones likewise in a second. */
#include "store/parking.h"

#include "runtime/memory/range.h"
#include "share/tensor.h"

/* Unmapping and freeing host memory are slow, and keep the driver busy just when the caller wants to import what it has
 * been given. So the reclaimer does them, after this long. */
#define UNMAP_DELAY (250 * MILLISECOND)

struct move {
    const struct grant_table *old_grants;
    struct grant_table new_grants;
    struct device *device;
    bool to_host;
    size_t size;
    struct range *from, *to;
};

static void move_free(struct move *move) {
    grant_table_truncate(&move->new_grants, 0);
    free(move->new_grants.items);
    unref(move->from);
    unref(move->to);
}

static sn_status explain_shortage(const struct move *move, size_t taken) {
    if (move->to_host)
        return fail(SN_OUT_OF_MEMORY, "parking takes %zu bytes of pinned host memory, but the host gave only %zu",
                    move->size, taken);
    size_t free_bytes = 0, total = 0;
    driver.cuMemGetInfo(&free_bytes, &total);
    return fail(SN_OUT_OF_MEMORY, "the parked version takes %zu bytes of memory, but device %d has %zu free, of %zu",
                move->size, move->device->ordinal, free_bytes + taken, total);
}

static sn_status make_piece(struct move *move, size_t offset, struct piece *piece) {
    UNREFFED struct physical *physical = NULL;
    sn_status status = move->to_host ? physical_create_on_host(move->device, piece->size, &physical)
                                     : physical_create(move->device, piece->size, true, &physical);
    TRY(status == SN_OUT_OF_MEMORY ? explain_shortage(move, offset) : status);
    TRY(range_map(move->to, offset, physical, SN_ACCESS_READ_WRITE));
    int fd;
    TRY(physical_export(physical, &fd));
    return fd_adopt(fd, &piece->fd);
}

/* All the new memory is made before any is filled, so that a full GPU fails at once. */
static sn_status make_grants(struct move *move) {
    for (size_t i = 0, offset = 0; i < move->old_grants->count; i++) {
        const struct grant *old = move->old_grants->items[i];
        UNREFFED struct grant *grant = NULL;
        TRY(grant_new(GRANT_VIRTUAL, old->piece_count, &grant));
        TRY(make_id(next_serial(), 0, &grant->id));
        grant->device = old->device;
        grant->size = old->size;
        for (size_t j = 0; j < old->piece_count; offset += old->pieces[j++].size) {
            grant->pieces[j].size = old->pieces[j].size;
            TRY(make_piece(move, offset, &grant->pieces[j]));
        }
        TRY(grant_table_add(&move->new_grants, grant, &(uint32_t){0}));
    }
    return SN_OK;
}

/* Each piece is imported and mapped while those before it are being copied, which takes longer. */
static sn_status copy_pieces(struct move *move) {
    SCRATCH_STREAM(stream);
    for (size_t i = 0, offset = 0; i < move->old_grants->count; i++) {
        const struct grant *old = move->old_grants->items[i];
        for (const struct piece *piece = old->pieces; piece < old->pieces + old->piece_count; piece++) {
            UNREFFED struct physical *physical = NULL;
            TRY(physical_import(move->device, piece->fd, piece->size, &physical));
            TRY(range_map(move->from, offset, physical, SN_ACCESS_READ_WRITE));
            TRY(DRIVER(cuMemcpyAsync, move->to->storage.address + offset, move->from->storage.address + offset,
                       piece->size, stream));
            offset += piece->size;
        }
    }
    return DRIVER(cuStreamSynchronize, stream);
}

/* A range has no use for its own job until its last reference has gone. */
static bool release_when_due(struct job *job) {
    if (now() - job->submitted < UNMAP_DELAY && !reclaimer_is_flushing())
        return false;
    unref(CONTAINER_OF(job, struct resource, job));
    return true;
}

static sn_status move_parcel(struct parcel *parcel, bool to_host, struct parcel **out) {
    if (parcel->grants.count == 0)
        return parcel_clone(parcel, NULL, ITEMS_UNCHANGED, out);
    __attribute__((cleanup(move_free))) struct move move = {&parcel->grants, .to_host = to_host};
    for (size_t i = 0; i < parcel->grants.count; i++)
        move.size += parcel->grants.items[i]->size;
    TRY(device_with_uuid(parcel->grants.items[0]->device, &move.device));
    TRY(reclaimer_start());
    ENTER(move.device);
    TRY(range_reserve(move.device, move.size, 0, &move.from));
    TRY(range_reserve(move.device, move.size, 0, &move.to));
    TRY(make_grants(&move));
    TRY(copy_pieces(&move));
    TRY(parcel_clone(parcel, move.new_grants.items, ITEMS_UNCHANGED, out));
    struct range *on_host = to_host ? TAKE(move.to) : TAKE(move.from);
    reclaimer_submit(&on_host->storage.resource.job, release_when_due);
    return SN_OK;
}

sn_status parcel_to_host(struct parcel *parcel, struct parcel **out) {
    return move_parcel(parcel, true, out);
}

sn_status parcel_to_device(struct parcel *parcel, struct parcel **out) {
    return move_parcel(parcel, false, out);
}

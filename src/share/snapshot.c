/* Copies of parcels: over other grants, or over new memory with the same bytes. */
#include "base/clock.h"
#include "share/route.h"
#include "share/tensor.h"

/* Hold the lock of `from`. This does not call arrays_settle(), whose text would stay for as long as that parcel. */
static sn_status copy_bytes(struct parcel *to, const struct parcel *from, struct item item) {
    if (item.bytes)
        return parcel_add(to, item);
    FREED void *text = malloc(item.size);
    if (!text)
        return fail_no_memory();
    arrays_write(&from->arrays, text);
    item.bytes = text;
    return parcel_add(to, item);
}

sn_status parcel_clone(struct parcel *parcel, struct grant *const *grants, enum item_access access,
                       struct parcel **out) {
    UNREFFED struct parcel *clone = NULL;
    TRY(parcel_new(&clone));
    LOCK(&parcel->lock);
    grants = grants ? grants : parcel->grants.items;
    for (size_t i = 0; i < parcel->grants.count; i++)
        TRY(grant_table_add(&clone->grants, grants[i], &(uint32_t){0}));
    for (size_t i = 0; i < parcel->count; i++) {
        struct item item = *parcel_item(parcel, i);
        if (item.kind == SN_ITEM_BUFFER && access != ITEMS_UNCHANGED)
            item.read_only = access == ITEMS_READ_ONLY;
        if (item.read_only && grants[item.grant]->kind != GRANT_VIRTUAL)
            return fail(SN_UNSUPPORTED, "\"%s\" cannot be mapped read-only; SN_MEMORY_SHARED can", item.name);
        TRY(item.kind == SN_ITEM_BYTES ? copy_bytes(clone, parcel, item)
                                       : parcel_add_granted(clone, item, grants[item.grant]));
    }
    *out = TAKE(clone);
    return SN_OK;
}

/* An item on its way into a snapshot. Buffers that overlap form a group, which becomes one buffer of the packing. */
struct source {
    struct item *item;
    struct storage *storage; /* null for bytes and for an empty buffer */
    CUdeviceptr address;
    struct group *group;
};

struct group {
    CUdeviceptr start, end;
    bool has_several_starts;
    size_t lead; /* the bytes before it in its packed buffer, which keep its elements aligned */
};

struct snapshot {
    struct parcel *parcel; /* a clone, which no other thread can change */
    struct mapped {
        struct storage *storage;
        uint64_t base_offset;
    } * imports; /* for each grant */
    struct source *sources, **by_address;
    size_t filled_count;  /* of `by_address`, which has the buffers that are not empty */
    struct group *groups; /* Each has the index of its buffer in the packing. */
    int64_t waited;
};

static void snapshot_free(struct snapshot *snapshot) {
    for (size_t i = 0; snapshot->imports && i < snapshot->parcel->grants.count; i++)
        unref(snapshot->imports[i].storage);
    free(snapshot->imports);
    free(snapshot->sources);
    free(snapshot->by_address);
    free(snapshot->groups);
    unref(snapshot->parcel);
}

/* Picks the device if none is given. It leaves `*device` null for a parcel of bytes, whose clone is copy enough. */
static sn_status check_items(const struct parcel *parcel, struct device **device) {
    for (size_t i = 0; i < parcel->count; i++)
        if (parcel->items[i]->kind > SN_ITEM_BUFFER)
            return fail(SN_UNSUPPORTED, "\"%s\" is %s, which cannot be copied; leave it out", parcel->items[i]->name,
                        parcel->items[i]->kind == SN_ITEM_POOL ? "a pool" : "an event");
    if (*device || parcel->grants.count == 0)
        return SN_OK;
    const sn_uuid *first = &parcel->grants.items[0]->device;
    for (size_t i = 1; i < parcel->grants.count; i++)
        if (memcmp(&parcel->grants.items[i]->device, first, sizeof *first) != 0)
            return fail(SN_INVALID_ARGUMENT, "the buffers are on several GPUs; copy them to one with sn_parcel_copy");
    return device_with_uuid(*first, device);
}

static sn_status find_source(struct snapshot *snapshot, struct source *source, int64_t deadline) {
    const struct item *item = source->item;
    struct mapped *import = &snapshot->imports[item->grant];
    if (!import->storage) {
        TRY(import_grant(snapshot->parcel->grants.items[item->grant],
                         (struct import_request){.read_only = item->read_only}, (void **)&import->storage,
                         &import->base_offset));
        int64_t began = now();
        TRY(resource_synchronize(&import->storage->resource, deadline));
        snapshot->waited += now() - began;
    }
    TRY(check_item_within(item, item->offset - import->base_offset, import->storage->size));
    source->storage = import->storage;
    source->address = import->storage->address + item->offset - import->base_offset;
    snapshot->by_address[snapshot->filled_count++] = source;
    return SN_OK;
}

static int compare_addresses(const void *a, const void *b) {
    CUdeviceptr first = (*(struct source *const *)a)->address, second = (*(struct source *const *)b)->address;
    return (first > second) - (first < second);
}

/* Addresses show overlaps that grants do not, as when the same memory was wrapped twice. */
static sn_status find_groups(struct snapshot *snapshot, int64_t deadline, size_t *group_count) {
    const struct parcel *parcel = snapshot->parcel;
    snapshot->imports = calloc(parcel->grants.count + 1, sizeof *snapshot->imports);
    snapshot->sources = calloc(parcel->count + 1, sizeof *snapshot->sources);
    snapshot->by_address = calloc(parcel->count + 1, sizeof(struct source *));
    snapshot->groups = calloc(parcel->count + 1, sizeof *snapshot->groups);
    if (!snapshot->imports || !snapshot->sources || !snapshot->by_address || !snapshot->groups)
        return fail_no_memory();
    for (size_t i = 0; i < parcel->count; i++) {
        struct source *source = &snapshot->sources[i];
        source->item = parcel->items[i];
        if (source->item->kind == SN_ITEM_BUFFER && source->item->size > 0)
            TRY(find_source(snapshot, source, deadline));
        else if (source->item->kind == SN_ITEM_BUFFER)
            source->group = &snapshot->groups[(*group_count)++];
    }
    qsort(snapshot->by_address, snapshot->filled_count, sizeof(struct source *), compare_addresses);
    struct group *group = NULL;
    for (size_t i = 0; i < snapshot->filled_count; i++) {
        struct source *source = snapshot->by_address[i];
        if (!group || source->address >= group->end)
            *(group = &snapshot->groups[(*group_count)++]) = (struct group){source->address};
        if (source->address + source->item->size > group->end)
            group->end = source->address + source->item->size;
        group->has_several_starts |= source->address != group->start;
        source->group = group;
    }
    return SN_OK;
}

/* A malformed description is copied like any other bytes. Views with no description may have elements of any size. */
static size_t alignment_of(struct parcel *parcel, const struct source *source, bool *is_readable) {
    enum { LARGEST_ELEMENT = 16 };
    sn_tensor_info info;
    if (source->group->start % LARGEST_ELEMENT == 0 || !*is_readable ||
        !(*is_readable = arrays_describe(parcel, source->item, &info) == SN_OK) ||
        (source->group->has_several_starts && !source->item->description))
        return LARGEST_ELEMENT;
    return sn_element_size(info.element);
}

/* A group goes by the least of its names, so that the layout depends neither on the order of the items nor on where the
 * sources lie. The longest lead that any of its items needs suits them all, since alignments are powers of two. */
static void describe_groups(struct snapshot *snapshot, struct packing *packing) {
    bool is_readable = true;
    for (size_t i = 0; i < snapshot->parcel->count; i++) {
        const struct source *source = &snapshot->sources[i];
        struct group *group = source->group;
        if (!group)
            continue;
        struct packed *buffer = &packing->buffers[group - snapshot->groups];
        if (!buffer->name || strcmp(source->item->name, buffer->name) < 0)
            buffer->name = source->item->name;
        size_t lead = group->start % alignment_of(snapshot->parcel, source, &is_readable);
        if (lead > group->lead)
            group->lead = lead;
        buffer->size = group->lead + group->end - group->start;
    }
}

/* Bytes that follow each other both in one source and in one allocation. */
struct run {
    const struct storage *storage;
    size_t allocation;
    CUdeviceptr to, from;
    size_t size;
};

static sn_status copy_run(const struct run *run, struct device *device, CUstream stream) {
    if (!run->storage)
        return SN_OK;
    const struct device *home = run->storage->resource.device;
    if (home == device)
        return DRIVER(cuMemcpyAsync, run->to, run->from, run->size, stream);
    return DRIVER(cuMemcpyPeerAsync, run->to, device->context, run->from, home->context, run->size, stream);
}

static sn_status copy_groups(const struct snapshot *snapshot, const struct packing *packing, struct device *device) {
    ENTER(device);
    SCRATCH_STREAM(stream);
    struct run run = {0};
    for (size_t i = 0; i < snapshot->filled_count; i++) {
        const struct source *source = snapshot->by_address[i];
        const struct group *group = source->group;
        CUdeviceptr copied = run.from + run.size, end = source->address + source->item->size;
        if (end <= copied)
            continue;
        CUdeviceptr from = source->address > copied ? source->address : copied;
        size_t index = (size_t)(group - snapshot->groups), allocation = packing->buffers[index].allocation;
        CUdeviceptr base = packed_address(packing, index), to = base + group->lead + (from - group->start);
        if (from == group->start && group->lead > 0)
            TRY(DRIVER(cuMemsetD8Async, base, 0, group->lead, stream));
        if (source->storage != run.storage || allocation != run.allocation || from != copied ||
            to != run.to + run.size) {
            TRY(copy_run(&run, device, stream));
            run = (struct run){source->storage, allocation, to, from};
        }
        run.size += end - from;
    }
    TRY(copy_run(&run, device, stream));
    return DRIVER(cuStreamSynchronize, stream);
}

static sn_status add_copy(struct parcel *copy, const struct snapshot *snapshot, const struct source *source,
                          const struct packing *packing, bool read_only) {
    struct item item = *source->item;
    const struct group *group = source->group;
    if (!group)
        return parcel_add(copy, item);
    const struct packed *buffer = &packing->buffers[group - snapshot->groups];
    item.read_only = read_only;
    item.offset = buffer->offset + group->lead + (source->address - group->start);
    return parcel_add_granted(copy, item, packing->allocations[buffer->allocation].grant);
}

sn_status parcel_copy(struct parcel *parcel, struct device *device, bool read_only, int64_t deadline, int64_t *waited,
                      struct parcel **out) {
    __attribute__((cleanup(snapshot_free))) struct snapshot snapshot = {0};
    TRY(parcel_clone(parcel, NULL, ITEMS_UNCHANGED, &snapshot.parcel));
    TRY(check_items(snapshot.parcel, &device));
    if (!device) {
        *out = TAKE(snapshot.parcel);
        return SN_OK;
    }
    size_t group_count = 0;
    TRY(find_groups(&snapshot, deadline, &group_count));
    *waited += snapshot.waited;
    PACKING(packing);
    if (group_count > 0) {
        TRY(packing_begin(&packing, group_count));
        describe_groups(&snapshot, &packing);
        TRY(packing_allocate(&packing, device));
        TRY(packing_export(&packing));
        TRY(copy_groups(&snapshot, &packing, device));
    }
    UNREFFED struct parcel *copy = NULL;
    TRY(parcel_new(&copy));
    for (size_t i = 0; i < snapshot.parcel->count; i++)
        TRY(add_copy(copy, &snapshot, &snapshot.sources[i], &packing, read_only));
    *out = TAKE(copy);
    return SN_OK;
}

sn_status sn_parcel_copy(sn_parcel parcel, sn_device device, const sn_export_options *options, sn_parcel *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(parcel, p, parcel);
    READ_STRUCT(sn_export_options, chosen, options);
    struct device *target = NULL;
    if (device.id) {
        RESOLVE_DEVICE(d, device);
        target = d;
    }
    struct parcel *copy;
    TRY(parcel_copy(p, target, chosen.read_only, NEVER, &(int64_t){0}, &copy));
    return OPEN_HANDLE(parcel, copy, out);
}

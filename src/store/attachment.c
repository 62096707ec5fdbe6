/* An attachment is a range with a version's allocations mapped one after another. The range's `origin` is that
 * version's parcel, so the version counts as held for exactly as long as it is mapped, whatever becomes of the
 * attachment. */
#include <inttypes.h>
#include <sennet/attachment.h>

#include "runtime/memory/range.h"
#include "share/tensor.h"
#include "store/get.h"

struct attached {
    struct object object;
    struct store *store;
    char *key;
    atomic_bool is_released;
    struct range *range;

    /* The first version's items, over grants that have sizes but no memory. It never changes. */
    struct parcel *layout;
    size_t tensor_count;
    struct place {
        size_t offset; /* in the range */
        sn_access access;
    } * places; /* for each grant */

    pthread_mutex_t lock; /* guards the rest, and the range's `origin` */
    uint64_t version;     /* the one that is mapped, or was last */
    struct tracker *default_stream;
};

static void attached_destroy(struct object *object) {
    struct attached *attached = (struct attached *)object;
    if (attached->default_stream)
        tracker_close(attached->default_stream);
    unref(attached->range);
    unref(attached->layout);
    unref(attached->store);
    free(attached->places);
    free(attached->key);
    free(attached);
}

static void attached_closed(struct object *object) {
    struct attached *attached = (struct attached *)object;
    attached->is_released = true;
    store_wake(attached->store);
}

static struct device *device_of(const struct attached *attached) {
    return attached->range->storage.resource.device;
}

static sn_status copy_layout(struct parcel *parcel, struct parcel **out) {
    UNREFFED struct parcel *holder = NULL; /* It owns the new grants until the clone does. */
    TRY(parcel_new(&holder));
    for (size_t i = 0; i < parcel->grants.count; i++) {
        UNREFFED struct grant *grant = NULL;
        TRY(grant_new(GRANT_VIRTUAL, 0, &grant));
        grant->id = parcel->grants.items[i]->id;
        grant->size = parcel->grants.items[i]->size;
        TRY(grant_table_add(&holder->grants, grant, &(uint32_t){0}));
    }
    return parcel_clone(parcel, holder->grants.items, ITEMS_UNCHANGED, out);
}

/* Takes the layout from the first version, and reserves the addresses for it. */
static sn_status lay_out(struct attached *attached, struct parcel *parcel) {
    const struct grant_table *grants = &parcel->grants;
    if (grants->count == 0)
        return fail(SN_UNSUPPORTED, "%s has no buffers to attach; get it instead", QUOTED_KEY(attached->key));
    TRY(copy_layout(parcel, &attached->layout));
    if (!(attached->places = calloc(grants->count, sizeof *attached->places)))
        return fail_no_memory();
    size_t size = 0;
    for (size_t i = 0; i < grants->count; size += grants->items[i++]->size)
        attached->places[i] = (struct place){size, SN_ACCESS_READ};
    for (size_t i = 0; i < parcel->count; i++) {
        const struct item *item = parcel->items[i];
        if (item->kind != SN_ITEM_BUFFER)
            continue;
        TRY(check_item_within(item, item->offset, grants->items[item->grant]->size));
        attached->tensor_count++;
        if (!item->read_only)
            attached->places[item->grant].access = SN_ACCESS_READ_WRITE;
    }
    struct device *device;
    TRY(device_with_uuid(grants->items[0]->device, &device));
    ENTER(device);
    TRY(range_reserve(device, size, 0, &attached->range));
    struct storage *storage = &attached->range->storage;
    storage->imported = storage->is_attached = true;
    storage->layout = &attached->range->layout;
    return SN_OK;
}

/* Libraries differ over a stride that leads to no element. */
static bool have_same_strides(const sn_tensor_info *a, const sn_tensor_info *b) {
    for (size_t i = 0; i < a->rank; i++)
        if (a->shape[i] > 1 && a->strides[i] != b->strides[i])
            return false;
    return true;
}

/* Says what keeps `later` from taking the place of `first`, or gives null. */
static const char *difference(const struct tensor *first, const struct tensor *later) {
    const sn_tensor_info *a = &first->info, *b = &later->info;
    if (a->element != b->element)
        return "has another element type";
    if (a->rank != b->rank || memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) != 0)
        return "has another shape";
    if (first->item->size > 0 && (a->offset != b->offset || !have_same_strides(a, b)))
        return "has other strides or another offset";
    if (first->item->size != later->item->size)
        return "has another size";
    if (!first->item->read_only && later->item->read_only)
        return "is not writable";
    return NULL;
}

/* A parcel lists its grants in the order that its items first use them. So this finds, in `grants`, the one that takes
 * the place of each of the layout's. */
static sn_status compare_layout(struct attached *attached, struct parcel *parcel, struct grant **grants) {
    FREED struct tensor *tensors = NULL;
    size_t count;
    TRY(parcel_list_tensors(parcel, &tensors, &count));
    const char *moved = NULL; /* A tensor that differs moves its neighbours, so that is looked for first. */
    for (const struct tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        struct tensor first;
        sn_status status = parcel_find_tensor(attached->layout, tensor->item->name, &first);
        if (status == SN_OUT_OF_MEMORY)
            return status;
        const char *how = status == SN_OK ? difference(&first, tensor) : "is new";
        if (how)
            return fail(SN_UNSUPPORTED, "%s %s", QUOTED_KEY(tensor->item->name), how);
        struct grant **grant = &grants[first.item->grant];
        *grant = *grant ? *grant : tensor->grant;
        if (!moved && (*grant != tensor->grant || first.item->offset != tensor->item->offset))
            moved = tensor->item->name;
    }
    if (count != attached->tensor_count)
        return fail(SN_UNSUPPORTED, "only %zu of the %zu tensors are there", count, attached->tensor_count);
    if (moved)
        return fail(SN_UNSUPPORTED, "%s is at another place in its memory", QUOTED_KEY(moved));
    const struct grant_table *ours = &attached->layout->grants;
    bool is_same = parcel->grants.count == ours->count;
    for (size_t i = 0; is_same && i < ours->count; i++) {
        grants[i] = grants[i] ? grants[i] : parcel->grants.items[i]; /* No item uses it. */
        is_same = grants[i]->size == ours->items[i]->size;
    }
    return is_same ? SN_OK : fail(SN_UNSUPPORTED, "the allocations have other sizes");
}

static sn_status check_layout(struct attached *attached, struct parcel *parcel, uint64_t version,
                              struct grant **grants) {
    sn_status status = compare_layout(attached, parcel, grants);
    if (status == SN_UNSUPPORTED)
        explain_more(" in version %" PRIu64 " of %s, so that cannot be mapped at these addresses; attach the key again",
                     version, QUOTED_KEY(attached->key));
    return status;
}

struct imports {
    struct mapping *mappings;
    size_t count;
};

static void imports_free(struct imports *imports) {
    for (size_t i = 0; i < imports->count; i++)
        unref(imports->mappings[i].physical);
    free(imports->mappings);
}

static sn_status import_pieces(const struct attached *attached, struct grant *const *grants, struct imports *imports) {
    size_t capacity = 0;
    for (size_t i = 0; i < attached->layout->grants.count; i++) {
        const struct grant *grant = grants[i];
        for (size_t j = 0, offset = attached->places[i].offset; j < grant->piece_count; j++) {
            TRY(MAKE_ROOM(imports->mappings, imports->count, capacity));
            struct physical *physical;
            TRY(physical_import(device_of(attached), grant->pieces[j].fd, grant->pieces[j].size, &physical));
            imports->mappings[imports->count++] = (struct mapping){offset, physical, attached->places[i].access};
            offset += physical->size;
        }
    }
    return SN_OK;
}

/* Gives a reference to the parcel that is mapped, or null while the attachment is asleep. */
static struct parcel *mapped_parcel(struct attached *attached, uint64_t *version) {
    LOCK(&attached->lock);
    *version = attached->version;
    return ref(attached->range->storage.origin);
}

static void note_mapped(struct attached *attached, struct parcel *parcel, uint64_t version) {
    UNREFFED struct object *old = NULL; /* It is dropped after the lock, since that may talk to the server. */
    LOCK(&attached->lock);
    old = attached->range->storage.origin;
    attached->range->storage.origin = ref(parcel);
    attached->version = parcel ? version : attached->version;
}

/* Maps a version that has the layout, or nothing if `parcel` is null. `grants` are the parcel's, in the layout's order.
 * If another thread has got further meanwhile, `*version` becomes the one that it has mapped, and a sleep that followed
 * that stands. */
static sn_status map_version(struct attached *attached, struct parcel *parcel, struct grant *const *grants,
                             int64_t deadline, uint64_t *version) {
    struct range *range = attached->range;
    ENTER(device_of(attached));
    __attribute__((cleanup(imports_free))) struct imports imports = {0};
    if (parcel)
        TRY(import_pieces(attached, grants, &imports));
    LOCK_BY(&range->editing, deadline, fail(SN_TIMEOUT, "another thread is updating the attachment"));
    if (parcel && (attached->version > *version || (attached->version == *version && range->count > 0))) {
        *version = attached->version;
        return SN_OK;
    }
    /* Even an idle stream takes a moment to show that it is, and the wait for the version may have used up the time. */
    sn_status status = range_replace(range, imports.mappings, imports.count, with_grace(deadline));
    if (status == SN_OK || range->count == 0)
        note_mapped(attached, status == SN_OK ? parcel : NULL, *version);
    return status;
}

sn_status sn_store_attach(sn_store store, const char *key, sn_device device, int timeout_ms, sn_attached *out) {
    static const struct object_type type = {attached_destroy, attached_closed};
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(store, s, store);
    DEADLINE(deadline, timeout_ms);
    struct get get = {key, {deadline, timeout_ms == 0}, .is_freed_later = true};
    if (device.id) {
        RESOLVE(device, d, device);
        get.device = d->uuid;
    }
    UNREFFED struct parcel *parcel = NULL;
    uint64_t version;
    TRY(get_parcel(s, &get, &parcel, &version));
    NEW_OBJECT(attached, attached, &type);
    pthread_mutex_init(&attached->lock, NULL);
    attached->store = ref(s);
    if (!(attached->key = strdup(key)))
        return fail_no_memory();
    TRY(lay_out(attached, parcel));
    TRY(map_version(attached, parcel, parcel->grants.items, NEVER, &version));
    return OPEN_HANDLE(attached, TAKE(attached), out);
}

sn_status sn_attached_release(sn_attached attachment) {
    return RELEASE(attached, attachment);
}

sn_status sn_attached_get_tensor(sn_attached attachment, const char *name, sn_buffer *out, sn_tensor_info *info) {
    BEGIN_WITH_OUTPUT(out);
    if (info) {
        CLEAR_STRUCT(sn_tensor_info, info);
    }
    RESOLVE(attached, a, attachment);
    struct tensor tensor;
    TRY(parcel_find_tensor(a->layout, name, &tensor));
    const struct item *item = tensor.item;
    struct view view = {a->places[item->grant].offset + item->offset, item->size,
                        item->read_only || tensor.info.read_only};
    TRY(buffer_open(ref(a->range), view, out));
    if (info)
        WRITE_STRUCT(info, tensor.info);
    return SN_OK;
}

/* The user gets a clone, so that adding to it cannot change what a later call gives. */
sn_status sn_attached_parcel(sn_attached attachment, sn_parcel *out, uint64_t *version) {
    CLEAR(out);
    CLEAR(version);
    BEGIN();
    RESOLVE(attached, a, attachment);
    uint64_t number;
    UNREFFED struct parcel *mapped = mapped_parcel(a, &number);
    if (!mapped)
        return fail(SN_NOT_FOUND, "the attachment is asleep; wake it first");
    if (out) {
        struct parcel *clone;
        TRY(parcel_clone(mapped, NULL, ITEMS_UNCHANGED, &clone));
        TRY(OPEN_HANDLE(parcel, clone, out));
    }
    if (version)
        *version = number;
    return SN_OK;
}

/* Nobody can destroy the default stream, so the attachment follows it even after the borrowed handle has gone. */
static sn_status add_default_stream(struct attached *attached) {
    ENTER(device_of(attached));
    LOCK(&attached->lock);
    if (!attached->default_stream)
        TRY(tracker_open(device_of(attached), CU_STREAM_LEGACY, false, &attached->default_stream));
    return resource_use(&attached->range->storage.resource, attached->default_stream);
}

sn_status sn_attached_use_on(sn_attached attachment, sn_stream stream) {
    BEGIN();
    RESOLVE(attached, a, attachment);
    RESOLVE(stream, s, stream);
    TRY(require_same_device("attachment", device_of(a), s));
    if (s->native == CU_STREAM_LEGACY)
        TRY(add_default_stream(a));
    return resource_use(&a->range->storage.resource, s->tracker);
}

/* Gets a version and maps it. The wait for it holds no lock, so other threads can still use the attachment. */
static sn_status advance(struct attached *attached, bool needs_newer, int timeout_ms, uint64_t *version) {
    DEADLINE(deadline, timeout_ms);
    uint64_t number;
    UNREFFED struct parcel *parcel = mapped_parcel(attached, &number);
    if (needs_newer || !parcel) {
        unref(TAKE(parcel));
        struct get get = {.key = attached->key,
                          .patience = {deadline, timeout_ms == 0, &attached->is_released},
                          .newer_than = needs_newer ? number : number - 1,
                          .device = device_of(attached)->uuid,
                          .is_freed_later = true};
        TRY(get_parcel(attached->store, &get, &parcel, &number));
        FREED struct grant **grants = calloc(attached->layout->grants.count, sizeof(struct grant *));
        if (!grants)
            return fail_no_memory();
        TRY(check_layout(attached, parcel, number, grants));
        TRY(map_version(attached, parcel, grants, get.patience.deadline, &number));
    }
    if (version)
        *version = number;
    return SN_OK;
}

sn_status sn_attached_update(sn_attached attachment, int timeout_ms, uint64_t *version) {
    CLEAR(version);
    BEGIN();
    RESOLVE(attached, a, attachment);
    return advance(a, true, timeout_ms, version);
}

sn_status sn_attached_wake(sn_attached attachment, int timeout_ms, uint64_t *version) {
    CLEAR(version);
    BEGIN();
    RESOLVE(attached, a, attachment);
    return advance(a, false, timeout_ms, version);
}

sn_status sn_attached_sleep(sn_attached attachment, int timeout_ms) {
    BEGIN();
    RESOLVE(attached, a, attachment);
    DEADLINE(deadline, timeout_ms);
    return map_version(a, NULL, NULL, deadline, &(uint64_t){0});
}

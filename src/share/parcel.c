/* Putting things into parcels, and getting them out. */
#include "share/parcel.h"

#include "base/clock.h"
#include "share/route.h"
#include "share/wire.h"

/* The parcel's address is the seed, which keeps a sender from picking names that collide. */
static size_t hash_of(const struct parcel *parcel, const char *name) {
    uint64_t hash = to_address(parcel);
    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * UINT64_C(0x100000001b3);
    return (size_t)(hash ^ hash >> 32);
}

/* Gives the item's place in the table, or the empty one where it would go. */
static struct item **place_of(const struct parcel *parcel, const char *name, size_t hash) {
    for (size_t i = hash;; i++) {
        struct item **place = &parcel->by_name[i & (parcel->places - 1)];
        if (!*place || ((*place)->hash == hash && strcmp((*place)->name, name) == 0))
            return place;
    }
}

struct item *parcel_find(const struct parcel *parcel, const char *name) {
    return parcel->count ? *place_of(parcel, name, hash_of(parcel, name)) : NULL;
}

struct item *parcel_item(const struct parcel *parcel, size_t index) {
    if (!parcel->arrays.edited || index < parcel->arrays.edited_index)
        return parcel->items[index];
    return index + 1 < parcel->count ? parcel->items[index + 1] : parcel->arrays.edited;
}

static void fill_table(struct parcel *parcel) {
    for (size_t i = 0; i < parcel->count; i++)
        *place_of(parcel, parcel->items[i]->name, parcel->items[i]->hash) = parcel->items[i];
}

void parcel_truncate(struct parcel *parcel, size_t count) {
    if (count == parcel->count)
        return;
    while (parcel->count > count) {
        struct item *item = parcel->items[--parcel->count];
        parcel->items_size -= ITEM_SIZE + strlen(item->name) + (item->kind == SN_ITEM_BYTES ? item->size : 0);
        free(item);
    }
    memset(parcel->by_name, 0, parcel->places * sizeof(struct item *));
    fill_table(parcel);
}

/* The table is never more than half full. */
static sn_status make_room_for_item(struct parcel *parcel) {
    TRY(MAKE_ROOM(parcel->items, parcel->count, parcel->capacity));
    if (2 * parcel->count < parcel->places)
        return SN_OK;
    size_t places = parcel->places ? 4 * parcel->places : 16;
    struct item **table = calloc(places, sizeof(struct item *));
    if (!table)
        return fail_no_memory();
    free(parcel->by_name);
    parcel->by_name = table;
    parcel->places = places;
    fill_table(parcel);
    return SN_OK;
}

static void parcel_destroy(struct object *object) {
    struct parcel *parcel = (struct parcel *)object;
    while (parcel->count > 0)
        free(parcel->items[--parcel->count]);
    free(parcel->by_name);
    arrays_free(&parcel->arrays);
    grant_table_truncate(&parcel->grants, 0);
    free(parcel->grants.items);
    free(parcel->items);
    unref(parcel->keeper);
    free(parcel);
}

sn_status parcel_new(struct parcel **out) {
    static const struct object_type type = {.destroy = parcel_destroy};
    NEW_OBJECT(parcel, parcel, &type);
    pthread_mutex_init(&parcel->lock, NULL);
    *out = TAKE(parcel);
    return SN_OK;
}

sn_status check_item_name(const char *name) {
    REQUIRE(name);
    if (!*name)
        return fail(SN_INVALID_ARGUMENT, "the name is empty");
    if (strnlen(name, SN_PARCEL_MAX_NAME + 1) > SN_PARCEL_MAX_NAME)
        return fail(SN_LIMIT, "the name \"%.40s...\" is longer than %d bytes", name, SN_PARCEL_MAX_NAME);
    return SN_OK;
}

sn_status parcel_add(struct parcel *parcel, struct item item) {
    TRY(check_item_name(item.name));
    if (parcel->count == SN_PARCEL_MAX_ITEMS)
        return fail(SN_LIMIT, "the parcel is full, with %d items; send another", SN_PARCEL_MAX_ITEMS);
    size_t name_size = strlen(item.name), bytes_size = item.kind == SN_ITEM_BYTES ? item.size : 0;
    if (!fits(wire_size(parcel) + ITEM_SIZE + name_size, bytes_size, SN_PARCEL_MAX_SIZE))
        return fail(SN_LIMIT, "\"%s\" would take the parcel past %d bytes; send another", item.name,
                    SN_PARCEL_MAX_SIZE);
    TRY(make_room_for_item(parcel));
    struct item **place = place_of(parcel, item.name, item.hash = hash_of(parcel, item.name));
    if (*place)
        return fail(SN_IN_USE, "the parcel already holds something named \"%s\"", item.name);
    size_t head = round_up(sizeof item, _Alignof(max_align_t));
    char *block = malloc(head + bytes_size + name_size + 1);
    if (!block)
        return fail_no_memory();
    item.description = 0;
    item.is_listed_read_only = false;
    item.name = memcpy(block + head + bytes_size, item.name, name_size + 1);
    item.bytes = bytes_size ? memcpy(block + head, item.bytes, bytes_size) : block + head;
    *place = parcel->items[parcel->count++] = memcpy(block, &item, sizeof item);
    parcel->items_size += ITEM_SIZE + name_size + bytes_size;
    return SN_OK;
}

sn_status parcel_add_granted(struct parcel *parcel, struct item item, struct grant *grant) {
    size_t before = parcel->grants.count;
    sn_status status = grant->pool ? grant_table_add(&parcel->grants, grant->pool, &item.grant) : SN_OK;
    status = status ? status : grant_table_add(&parcel->grants, grant, &item.grant);
    status = status ? status : parcel_add(parcel, item);
    if (status != SN_OK)
        grant_table_truncate(&parcel->grants, before);
    return status;
}

sn_status sn_parcel_create(sn_parcel *out) {
    BEGIN_WITH_OUTPUT(out);
    struct parcel *parcel;
    TRY(parcel_new(&parcel));
    return OPEN_HANDLE(parcel, parcel, out);
}

sn_status sn_parcel_release(sn_parcel parcel) {
    return RELEASE(parcel, parcel);
}

sn_status grant_buffer(struct parcel *parcel, sn_buffer buffer, struct item *item, struct grant **grant,
                       uint32_t *list_read_only) {
    LOCK(&parcel->lock);
    RESOLVE_SPAN(span, buffer);
    item->size = span.size;
    TRY(export_buffer(&span, &parcel->grants, grant, &item->offset));
    if (list_read_only && (*grant)->kind != GRANT_VIRTUAL)
        *list_read_only |= span.read_only;
    else
        item->read_only |= span.read_only;
    if (item->read_only && (*grant)->kind != GRANT_VIRTUAL)
        return fail(SN_UNSUPPORTED, "%s memory cannot be mapped read-only; SN_MEMORY_SHARED can",
                    memory_name(span.storage->kind));
    return SN_OK;
}

sn_status sn_parcel_put_buffer(sn_parcel parcel, const char *name, sn_buffer buffer, const sn_export_options *options) {
    BEGIN();
    RESOLVE(parcel, p, parcel);
    RESOLVE_STORAGE(storage, buffer);
    TRY(check_item_name(name));
    READ_STRUCT(sn_export_options, chosen, options);
    struct item item = {SN_ITEM_BUFFER, chosen.read_only, .name = name};
    UNREFFED struct grant *grant = NULL;
    TRY(grant_buffer(p, buffer, &item, &grant, NULL));
    if (!chosen.no_wait)
        TRY(resource_synchronize(&storage->resource, NEVER));
    LOCK(&p->lock);
    return parcel_add_granted(p, item, grant);
}

sn_status sn_parcel_put_pool(sn_parcel parcel, const char *name, sn_pool pool) {
    BEGIN();
    RESOLVE(parcel, p, parcel);
    RESOLVE(pool, imported, pool);
    LOCK(&p->lock);
    UNREFFED struct grant *grant = NULL;
    TRY(export_pool(imported, &p->grants, &grant));
    return parcel_add_granted(p, (struct item){SN_ITEM_POOL, .name = name}, grant);
}

sn_status sn_parcel_put_event(sn_parcel parcel, const char *name, sn_event event) {
    BEGIN();
    RESOLVE(parcel, p, parcel);
    RESOLVE(event, imported, event);
    LOCK(&p->lock);
    UNREFFED struct grant *grant = NULL;
    TRY(export_event(imported, &p->grants, &grant));
    return parcel_add_granted(p, (struct item){SN_ITEM_EVENT, .name = name}, grant);
}

sn_status sn_parcel_put_bytes(sn_parcel parcel, const char *name, const void *bytes, size_t size) {
    BEGIN();
    RESOLVE(parcel, p, parcel);
    if (size > 0)
        REQUIRE(bytes);
    LOCK(&p->lock);
    return parcel_add(p, (struct item){SN_ITEM_BYTES, .size = size, .name = name, .bytes = bytes});
}

static struct grant *grant_of(const struct parcel *parcel, const struct item *item) {
    return item->kind == SN_ITEM_BYTES ? NULL : parcel->grants.items[item->grant];
}

sn_status parcel_require(const struct parcel *parcel, const char *name, sn_item_kind kind, struct item **out) {
    static const char *const kinds[] = {"bytes", "a buffer", "a pool", "an event"};
    TRY(check_item_name(name));
    const struct item *item = *out = parcel_find(parcel, name);
    if (!item)
        return fail(SN_NOT_FOUND, "the parcel holds nothing named \"%s\"", name);
    return item->kind == kind ? SN_OK
                              : fail(SN_INVALID_ARGUMENT, "\"%s\" is %s, not %s", name, kinds[item->kind], kinds[kind]);
}

static sn_status find(struct parcel *parcel, const char *name, sn_item_kind kind, struct item *item,
                      struct grant **grant) {
    LOCK(&parcel->lock);
    struct item *found;
    TRY(parcel_require(parcel, name, kind, &found));
    *item = *found;
    *grant = grant_of(parcel, item);
    return SN_OK;
}

/* Gives a reference to the storage, pool or event, and the item with its offset counted from the storage's start. */
static sn_status get(struct parcel *parcel, const char *name, sn_item_kind kind, const sn_import_options *options,
                     void **out, struct item *item) {
    READ_STRUCT(sn_import_options, chosen, options);
    if (chosen.reserved)
        return fail(SN_UNSUPPORTED, "sn_import_options sets a field that this sennet does not know; update it");
    struct grant *grant;
    TRY(find(parcel, name, kind, item, &grant));
    uint64_t base_offset;
    struct import_request request = {chosen.device, item->read_only, chosen.allow_stream_wait, chosen.allow_record};
    TRY(import_grant(grant, request, out, &base_offset));
    item->offset -= base_offset;
    return SN_OK;
}

sn_status check_item_within(const struct item *item, uint64_t offset, size_t storage_size) {
    if (fits(offset, item->size, storage_size))
        return SN_OK;
    return fail(SN_BAD_MESSAGE, "\"%s\" reaches outside the memory that the parcel carries", item->name);
}

sn_status parcel_get_buffer(struct parcel *parcel, const char *name, const sn_import_options *options, bool read_only,
                            sn_buffer *out) {
    UNREFFED struct storage *storage = NULL;
    struct item item;
    TRY(get(parcel, name, SN_ITEM_BUFFER, options, (void **)&storage, &item));
    TRY(check_item_within(&item, item.offset, storage->size));
    return buffer_open(TAKE(storage), (struct view){item.offset, item.size, item.read_only || read_only}, out);
}

sn_status sn_parcel_get_buffer(sn_parcel parcel, const char *name, const sn_import_options *options, sn_buffer *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(parcel, p, parcel);
    return parcel_get_buffer(p, name, options, false, out);
}

sn_status sn_parcel_get_pool(sn_parcel parcel, const char *name, sn_pool *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(parcel, p, parcel);
    void *pool;
    TRY(get(p, name, SN_ITEM_POOL, NULL, &pool, &(struct item){0}));
    return pool_open(pool, out);
}

sn_status sn_parcel_get_event(sn_parcel parcel, const char *name, const sn_import_options *options, sn_event *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(parcel, p, parcel);
    void *event;
    TRY(get(p, name, SN_ITEM_EVENT, options, &event, &(struct item){0}));
    return OPEN_HANDLE(event, event, out);
}

sn_status sn_parcel_get_bytes(sn_parcel parcel, const char *name, const void **bytes, size_t *size) {
    CLEAR(size);
    BEGIN_WITH_OUTPUT(bytes);
    REQUIRE(size);
    RESOLVE(parcel, p, parcel);
    LOCK(&p->lock);
    struct item *item;
    TRY(parcel_require(p, name, SN_ITEM_BYTES, &item));
    TRY(arrays_settle(p, item));
    *bytes = item->bytes;
    *size = item->size;
    return SN_OK;
}

sn_status sn_parcel_count(sn_parcel parcel, size_t *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(parcel, p, parcel);
    LOCK(&p->lock);
    *out = p->count;
    return SN_OK;
}

sn_status sn_parcel_item(sn_parcel parcel, size_t index, sn_item_info *info) {
    static const sn_route routes[] = {[GRANT_VIRTUAL] = SN_ROUTE_VIRTUAL,
                                      [GRANT_LEGACY] = SN_ROUTE_LEGACY,
                                      [GRANT_POOL] = SN_ROUTE_POOL,
                                      [GRANT_POOLED] = SN_ROUTE_POOL,
                                      [GRANT_EVENT] = SN_ROUTE_LEGACY};
    BEGIN_WITH_STRUCT(sn_item_info, info);
    RESOLVE(parcel, p, parcel);
    LOCK(&p->lock);
    if (index >= p->count)
        return fail(SN_OUT_OF_RANGE, "there is no item %zu; the parcel holds %zu", index, p->count);
    const struct item *item = parcel_item(p, index);
    const struct grant *grant = grant_of(p, item);
    sn_item_info ours = {.kind = item->kind, .read_only = item->read_only, .name = item->name, .size = item->size};
    if (grant) {
        ours.route = routes[grant->kind];
        ours.device = grant->device;
    }
    WRITE_STRUCT(info, ours);
    return SN_OK;
}

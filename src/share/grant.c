#include "share/grant.h"

#include <sys/random.h>

sn_status make_id(uint64_t serial, uint64_t variant, struct id *out) {
    static pthread_mutex_t seed_lock = PTHREAD_MUTEX_INITIALIZER;
    static struct id seed;
    static bool seeded;
    LOCK(&seed_lock);
    if (!seeded && !(seeded = getrandom(&seed, sizeof seed, 0) == sizeof seed))
        return fail_errno("cannot get random bytes");
    *out = (struct id){{seed.words[0] ^ serial, seed.words[1] ^ variant}};
    return SN_OK;
}

static void grant_destroy(struct object *object) {
    struct grant *grant = (struct grant *)object;
    if (!grant->keeper) {
        for (size_t i = 0; i < grant->piece_count; i++)
            fd_close(&grant->pieces[i].fd);
        fd_close(&grant->lease);
    }
    unref(grant->keeper);
    unref(grant->group);
    unref(grant->pool);
    free(grant);
}

static sn_status check_fd_count(size_t count) {
    if (count <= SN_PARCEL_MAX_DESCRIPTORS)
        return SN_OK;
    return fail(SN_LIMIT,
                "the parcel would need %zu descriptors, and the limit is %d; send slices of fewer allocations", count,
                SN_PARCEL_MAX_DESCRIPTORS);
}

sn_status grant_new(enum grant_kind kind, size_t piece_count, struct grant **out) {
    static const struct object_type type = {.destroy = grant_destroy};
    TRY(check_fd_count(piece_count));
    struct grant *grant = *out = calloc(1, sizeof *grant + piece_count * sizeof *grant->pieces);
    if (!grant)
        return fail_no_memory();
    object_init(&grant->object, &type);
    grant->kind = kind;
    grant->lease = -1;
    grant->piece_count = piece_count;
    for (size_t i = 0; i < piece_count; i++)
        grant->pieces[i].fd = -1;
    return SN_OK;
}

static size_t place_of(const struct grant_table *grants, struct id id) {
    for (size_t i = grants->count; i-- > 0;)
        if (same_id(grants->items[i]->id, id))
            return i;
    return grants->count;
}

struct grant *grant_table_find(const struct grant_table *grants, struct id id) {
    size_t place = place_of(grants, id);
    return place < grants->count ? ref(grants->items[place]) : NULL;
}

static size_t fd_count(const struct grant *grant) {
    return grant->piece_count + (grant->lease >= 0);
}

sn_status grant_table_add(struct grant_table *grants, struct grant *grant, uint32_t *index) {
    *index = (uint32_t)place_of(grants, grant->id);
    if (*index < grants->count)
        return SN_OK;
    TRY(check_fd_count(grants->fd_count + fd_count(grant)));
    TRY(MAKE_ROOM(grants->items, grants->count, grants->capacity));
    grants->items[grants->count++] = ref(grant);
    grants->fd_count += fd_count(grant);
    return SN_OK;
}

void grant_table_truncate(struct grant_table *grants, size_t count) {
    while (grants->count > count) {
        struct grant *last = grants->items[--grants->count];
        grants->fd_count -= fd_count(last);
        unref(last);
    }
}

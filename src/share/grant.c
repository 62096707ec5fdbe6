#include "share/grant.h"

#include <sys/random.h>

sn_status make_id(uint64_t serial, uint64_t variant, struct id *out) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct id seed;
    static bool seeded;
    LOCK(&lock);
    if (!seeded && !(seeded = getrandom(&seed, sizeof seed, 0) == sizeof seed))
        return fail_errno("cannot get random bytes");
    *out = (struct id){{seed.words[0] ^ serial, seed.words[1] ^ variant}};
    return SN_OK;
}

static void grant_destroy(struct object *object) {
    struct grant *grant = (struct grant *)object;
    for (size_t i = 0; i < grant->piece_count; i++)
        fd_close(&grant->pieces[i].fd);
    fd_close(&grant->lease);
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

static size_t place_of(const struct shelf *shelf, struct id id) {
    for (size_t i = shelf->count; i-- > 0;)
        if (same_id(shelf->grants[i]->id, id))
            return i;
    return shelf->count;
}

struct grant *shelf_find(const struct shelf *shelf, struct id id) {
    size_t place = place_of(shelf, id);
    return place < shelf->count ? ref(shelf->grants[place]) : NULL;
}

static size_t fd_count(const struct grant *grant) {
    return grant->piece_count + (grant->lease >= 0);
}

sn_status shelf_add(struct shelf *shelf, struct grant *grant, uint32_t *index) {
    *index = (uint32_t)place_of(shelf, grant->id);
    if (*index < shelf->count)
        return SN_OK;
    TRY(check_fd_count(shelf->fd_count + fd_count(grant)));
    TRY(MAKE_ROOM(shelf->grants, shelf->count, shelf->capacity));
    shelf->grants[shelf->count++] = ref(grant);
    shelf->fd_count += fd_count(grant);
    return SN_OK;
}

void shelf_truncate(struct shelf *shelf, size_t count) {
    while (shelf->count > count) {
        struct grant *last = shelf->grants[--shelf->count];
        shelf->fd_count -= fd_count(last);
        unref(last);
    }
}

/* A grant is all that another process needs to import one allocation, pool or event. It never changes, and it needs no
 * driver, so any process can hold it and pass it on. */
#pragma once

#include <sennet/parcel.h>

#include "base/object.h"
#include "base/process.h"

/* Identifies an allocation, pool or event, in every parcel and every process. */
struct id {
    uint64_t words[2];
};

sn_status make_id(uint64_t serial, uint64_t variant, struct id *out);

static inline bool same_id(struct id a, struct id b) {
    return a.words[0] == b.words[0] && a.words[1] == b.words[1];
}

/* These numbers are on the wire. */
enum grant_kind { GRANT_VIRTUAL = 1, GRANT_LEGACY = 2, GRANT_POOL = 3, GRANT_POOLED = 4, GRANT_EVENT = 5 };

struct grant {
    struct object object;
    enum grant_kind kind;
    struct id id;
    sn_uuid device;
    uint64_t size;
    char handle[64];
    struct grant *pool;    /* for GRANT_POOLED, the grant of its pool */
    int lease;             /* the importers' socket (see lease.h), or -1 if the pieces alone keep the memory alive */
    struct object *keeper; /* optional: the owner of the descriptors, which the grant then only borrows */
    struct object *group;  /* optional: a reference to the `exports` of the region here that the memory is from */
    size_t piece_count;    /* the mappings of GRANT_VIRTUAL, in order, or the one descriptor of GRANT_POOL */
    struct piece {
        int fd;
        uint64_t size;
    } pieces[];
};

sn_status grant_new(enum grant_kind kind, size_t piece_count, struct grant **out);

/* The grants of one parcel. Each appears once, and a pool comes before its buffers. */
struct grant_table {
    struct grant **items;
    size_t count, capacity, fd_count;
};

/* Gives a reference, or null. */
struct grant *grant_table_find(const struct grant_table *grants, struct id id);
/* Adds a reference to the grant, unless one with its id is there already, and gives the index. */
sn_status grant_table_add(struct grant_table *grants, struct grant *grant, uint32_t *index);
void grant_table_truncate(struct grant_table *grants, size_t count);

/* Reading a sharded model's index, whose "weight_map" says which file holds each tensor. */
#pragma once

#include "checkpoint/contents.h"
#include "checkpoint/input.h"

struct index {
    /* The tensors that the filter keeps, in order of file and then of name. */
    struct listed_tensor {
        char *name;
        const char *file; /* relative to the index's folder, and never outside it */
        bool is_found;    /* for the caller */
    } * tensors;
    size_t count, capacity;
};

void index_free(struct index *index);
/* Declares an empty index that is freed at the end of the scope. */
#define INDEX(name) __attribute__((cleanup(index_free))) struct index name = {0}

sn_status index_read(const struct input *file, struct filter filter, struct index *index);

/* Gives the tensors from `first` on that are in the same file, as a view that must not be freed. */
struct index index_of_file(const struct index *index, size_t first);
/* Searches such a view, and gives null for a name that it lacks. */
struct listed_tensor *index_find(const struct index *view, const char *name);

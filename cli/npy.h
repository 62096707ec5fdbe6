/* The header of NumPy's .npy format, in versions 1 to 3. */
#pragma once

#include <sennet/element.h>

#include "files.h"

#define NPY_MAGIC "\x93NUMPY"

enum { NPY_MAGIC_SIZE = sizeof NPY_MAGIC - 1, NPY_MAX_RANK = 64 };

struct npy_header {
    sn_element element;
    /* Nonzero if the header gives only this size of an element, and no `element`. That is how NumPy saves the types
     * that it lacks, such as bfloat16. */
    size_t untyped_size;
    size_t swap_size;      /* Each group of this many bytes must be reversed. It is 0 for little-endian data. */
    bool is_fortran_order; /* The first dimension varies fastest. */
    size_t rank;
    uint64_t shape[NPY_MAX_RANK];
};

/* Reads a header from its magic on, which leaves the input at the array's data. */
bool npy_read_header(struct input *input, struct npy_header *header);

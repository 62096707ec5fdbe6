#include "dense.h"

#include <string.h>

bool dense_size(sn_element element, size_t rank, const uint64_t *shape, size_t *size) {
    bool overflows = false;
    *size = sn_element_size(element);
    for (size_t i = 0; i < rank; i++) {
        overflows |= __builtin_mul_overflow(*size, shape[i], size);
        if (shape[i] == 0)
            return true;
    }
    return !overflows && *size <= PTRDIFF_MAX;
}

/* A run is what one memcpy can move: the innermost dimensions, as far out as they lie back to back. This gives its
 * size, and how many dimensions are outside it. For pitched RGB rows, a run is a row, and one dimension is outside. */
static size_t measure_run(const sn_part *part, size_t *outer_rank) {
    size_t size = sn_element_size(part->element), rank = part->rank;
    for (; rank > 0 && (part->strides[rank - 1] == size || part->shape[rank - 1] == 1); rank--)
        size *= part->shape[rank - 1];
    *outer_rank = rank;
    return size;
}

bool is_dense(const sn_part *part) {
    size_t outer_rank;
    measure_run(part, &outer_rank);
    return outer_rank == 0;
}

void copy_to_dense(void *to, const void *from, const sn_part *part) {
    size_t outer_rank, run = measure_run(part, &outer_rank);
    uint64_t index[SN_MAX_RANK] = {0}, offset = part->offset;
    for (;;) {
        to = mempcpy(to, (const char *)from + offset, run);
        size_t i = outer_rank; /* The index counts up like an odometer. */
        for (; i > 0 && ++index[i - 1] == part->shape[i - 1]; i--) {
            offset -= (part->shape[i - 1] - 1) * part->strides[i - 1];
            index[i - 1] = 0;
        }
        if (i == 0)
            return;
        offset += part->strides[i - 1];
    }
}

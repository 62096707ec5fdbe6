/* Dense arrays: those with no padding, whose last dimension varies fastest. */
#pragma once

#include <sennet/channel.h>

/* Gives the size in bytes of a dense array, or false if that is too large for any buffer. */
bool dense_size(sn_element element, size_t rank, const uint64_t *shape, size_t *size);

/* Tells whether the strides of a part are those of a dense array. */
bool is_dense(const sn_part *part);

/* Copies the elements of `part`, whose offset counts from `from`, into a dense array at `to`. It must have some. */
void copy_to_dense(void *to, const void *from, const sn_part *part);

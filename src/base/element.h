/* Where a strided array lies in memory. These trust their arguments, and return false if the result overflows. */
#pragma once

#include <sennet/element.h>

bool dense_strides(sn_element element, size_t rank, const uint64_t *shape, int64_t *strides);
bool strided_extent(sn_element element, size_t rank, const uint64_t *shape, const int64_t *strides, int64_t *low,
                    int64_t *high);

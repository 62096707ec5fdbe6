/* Where a box lies in memory. An extent here has a height and a depth of at least 1. */
#pragma once

#include <sennet/copy.h>

#include "runtime/memory/buffer.h"

/* Fills in the layout's defaults, and gives the bytes from the box's first to its last. */
sn_status box_measure(const char *what, sn_layout *layout, sn_extent extent, size_t whole, size_t *out);
/* Narrows a span to its box. */
sn_status box_narrow(const char *what, struct span *span, sn_layout *layout, sn_extent extent);

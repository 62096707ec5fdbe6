/* Where a box lies in memory. An extent here has a height and a depth of at least 1. */
#pragma once

#include <sennet/copy.h>

#include "runtime/memory/buffer.h"

/* Fills in the layout's defaults, checks that the box fits in `whole` bytes, and gives the distance from its first byte
 * to its end. `what` names the memory in messages. */
sn_status box_measure(const char *what, sn_layout *layout, sn_extent extent, size_t whole, size_t *out);
/* Narrows a span to its box. */
sn_status box_narrow(const char *what, struct span *span, sn_layout *layout, sn_extent extent);

/* The checks that every kind of copy shares. */
#pragma once

#include "runtime/memory/buffer.h"

/* Checks that all of `from` fits at the start of `to`, and that the two do not overlap. */
sn_status check_copy(const struct span *to, const struct span *from);
/* Checks a copy between the span and plain host memory, and notes the stream's use of the span. */
sn_status begin_host_copy(const struct span *span, struct stream *stream, bool upload);

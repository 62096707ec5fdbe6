/* A buffer pool of CUDA memory or system memory, whose buffers are a writer's loans whenever they can be. */
#pragma once

#include "writer.h"

/* Gives a pool that is configured for `caps` and not yet active, or null with the reason. With no `writer`, all of its
 * buffers are ordinary memory. */
GstBufferPool *pool_new(struct gpu *gpu, struct writer *writer, GstCaps *caps, GError **error);

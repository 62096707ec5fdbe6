/* All that the plugin asks of gstreamer-cuda. Where that library is missing, no_cuda_memory.c stands in. */
#pragma once

#include "gpu.h"

extern const bool cuda_is_built;

/* Sets the GPU's `cuda_context`, if GStreamer can load CUDA. Returns the CUstream to work on, which may be null.
 *
 * The context wraps the device's primary context, which is sennet's. A context that GStreamer made by itself would
 * take turns with that one on the GPU, and sennet could not queue behind its streams. */
void *cuda_open(struct gpu *gpu, bool with_stream);
void cuda_close(struct gpu *gpu);

/* Returns GST_MAP_CUDA if `buffer` is CUDA memory of this GPU. Otherwise it returns 0, and a copy goes through the
 * host. */
GstMapFlags cuda_map_flag(struct gpu *gpu, GstBuffer *buffer);

/* The rest need a `cuda_context`. */

GstContext *cuda_share_context(struct gpu *gpu);

/* Copies an image between a slot and `mapped`, which is written if it is mapped for that, and waits. The copy runs in
 * the memory's own context and stream, behind whatever wrote it. Any context of a GPU can reach a ring. */
bool cuda_copy(void *address, const GstVideoInfo *layout, GstVideoFrame *mapped, GError **error);

/* Allocates ordinary CUDA memory, and sets where its planes lie. Returns null on failure. */
GstMemory *cuda_allocate(struct gpu *gpu, GstVideoInfo *layout);

/* Wraps a slot whose layout is that of image_lay_out_for_cuda(). */
GstMemory *cuda_wrap(struct gpu *gpu, const GstVideoInfo *layout, void *address);

/* Tells wrapped memory that its slot has a new frame, so that the copy it keeps for the host is stale. */
void cuda_renew(GstMemory *memory);

/* Queues the upload of anything that was written through a mapping for the host. */
bool cuda_flush(GstMemory *memory);

/* CUDA elements use a pool only if it is of this type and has their context. They write on the stream in its config. */
GType cuda_pool_type(void);
void cuda_prepare_pool(struct gpu *gpu, GstBufferPool *pool, GstStructure *config);

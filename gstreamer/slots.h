/* A ring's slots as GstMemory. A slot is "out" while anything refers to its memory, however many buffers share that.
 *
 * Each slot keeps one GstMemory for all of its frames. CUDA memory caches textures and a pinned copy for the host:
 * freeing it would destroy the textures under kernels that are still queued, and stall the GPU for the pinned copy. */
#pragma once

#include "gpu.h"

struct slots;

/* The memory is CUDA memory, or system memory on the software device. `anchor` is a buffer that keeps the ring mapped,
 * or the null handle. It is released when the owner has let go and no slot is out. */
struct slots *slots_new(struct gpu *gpu, const GstVideoInfo *layout, sn_buffer anchor);
void slots_unref(struct slots *slots);

/* Makes a buffer of the frame at `address`, whose slot must not be out. The frame is released when its memory is. */
GstBuffer *slots_lend(struct slots *slots, sn_buffer frame, void *address, bool read_only);

/* Takes back the frame that `buffer` was made of, and makes its memory read-only. The slot stays out. Returns the null
 * handle for any other buffer, and for one whose frame was taken before. */
sn_buffer slots_take_frame(struct slots *slots, GstBuffer *buffer);

bool slots_is_out(struct slots *slots, void *address);
guint slots_count_out(struct slots *slots);

/* Waits up to `timeout_ms` until fewer than `limit` slots are out, and returns whether they are. */
bool slots_await_fewer(struct slots *slots, guint limit, int timeout_ms);

/* For a GStreamer with no CUDA library. No GPU gets a `cuda_context`, so every buffer is in system memory. */
#include "cuda_memory.h"

const bool cuda_is_built = false;

void *cuda_open(struct gpu *gpu, bool with_stream) {
    return NULL;
}

void cuda_close(struct gpu *gpu) {}

GstMapFlags cuda_map_flag(struct gpu *gpu, GstBuffer *buffer) {
    return 0;
}

bool cuda_copy(void *address, const GstVideoInfo *layout, GstVideoFrame *mapped, GError **error) {
    g_return_val_if_reached(false);
}

GstContext *cuda_share_context(struct gpu *gpu) {
    g_return_val_if_reached(NULL);
}

GstMemory *cuda_allocate(struct gpu *gpu, GstVideoInfo *layout) {
    g_return_val_if_reached(NULL);
}

GstMemory *cuda_wrap(struct gpu *gpu, const GstVideoInfo *layout, void *address) {
    g_return_val_if_reached(NULL);
}

void cuda_renew(GstMemory *memory) {
    g_return_if_reached();
}

bool cuda_flush(GstMemory *memory) {
    g_return_val_if_reached(false);
}

GType cuda_pool_type(void) {
    g_return_val_if_reached(G_TYPE_INVALID);
}

void cuda_prepare_pool(struct gpu *gpu, GstBufferPool *pool, GstStructure *config) {
    g_return_if_reached();
}

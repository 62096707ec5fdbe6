#include "cuda_memory.h"

#include "image.h"

#define GST_USE_UNSTABLE_API
#include <gst/cuda/gstcuda.h>

const bool cuda_is_built = true;

/* Elements compare contexts by their address, so each device has one, which lasts as its primary context does. */
static GstCudaContext *context_of(sn_device device) {
    static GMutex lock;
    static GHashTable *contexts;
    void *primary;
    int number;
    if (!gst_cuda_load_library() || sn_device_native(device, &primary, &number) != SN_OK)
        return NULL;
    g_mutex_lock(&lock);
    contexts = contexts ? contexts : g_hash_table_new(NULL, NULL);
    GstCudaContext *context = g_hash_table_lookup(contexts, primary);
    if (!context && (context = gst_cuda_context_new_wrapped(primary, number))) {
        gst_cuda_memory_init_once();
        GST_OBJECT_FLAG_SET(context, GST_OBJECT_FLAG_MAY_BE_LEAKED);
        g_hash_table_insert(contexts, primary, context);
    }
    g_mutex_unlock(&lock);
    return context;
}

void *cuda_open(struct gpu *gpu, bool with_stream) {
    gpu->cuda_context = context_of(gpu->device);
    gpu->cuda_stream = gpu->cuda_context && with_stream ? gst_cuda_stream_new(gpu->cuda_context) : NULL;
    return gst_cuda_stream_get_handle(gpu->cuda_stream);
}

void cuda_close(struct gpu *gpu) {
    g_clear_pointer(&gpu->cuda_stream, gst_cuda_stream_unref);
}

static guint ordinal_of(gpointer context) {
    guint ordinal = 0;
    g_object_get(context, "cuda-device-id", &ordinal, NULL);
    return ordinal;
}

GstMapFlags cuda_map_flag(struct gpu *gpu, GstBuffer *buffer) {
    GstMemory *memory = gst_buffer_n_memory(buffer) == 1 ? gst_buffer_peek_memory(buffer, 0) : NULL;
    if (!gpu->cuda_context || !memory || !gst_is_cuda_memory(memory))
        return 0;
    return ordinal_of(GST_CUDA_MEMORY_CAST(memory)->context) == ordinal_of(gpu->cuda_context) ? GST_MAP_CUDA : 0;
}

static CUresult queue_plane(guint8 *slot, const GstVideoInfo *layout, GstVideoFrame *mapped, guint plane,
                            CUstream stream) {
    CUdeviceptr addresses[] = {(CUdeviceptr)(slot + layout->offset[plane]), (CUdeviceptr)mapped->data[plane]};
    size_t pitches[] = {(size_t)layout->stride[plane], (size_t)mapped->info.stride[plane]};
    bool to = mapped->map[0].flags & GST_MAP_WRITE;
    sn_extent extent = image_plane_extent(layout, plane);
    CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                          .srcDevice = addresses[!to],
                          .srcPitch = pitches[!to],
                          .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                          .dstDevice = addresses[to],
                          .dstPitch = pitches[to],
                          .WidthInBytes = extent.width,
                          .Height = extent.height};
    return CuMemcpy2DAsync(&copy, stream);
}

bool cuda_copy(void *address, const GstVideoInfo *layout, GstVideoFrame *mapped, GError **error) {
    GstCudaMemory *memory = GST_CUDA_MEMORY_CAST(mapped->map[0].memory);
    CUstream stream = gst_cuda_stream_get_handle(gst_cuda_memory_get_stream(memory));
    CUresult result = CUDA_ERROR_INVALID_CONTEXT;
    if (gst_cuda_context_push(memory->context)) {
        result = CUDA_SUCCESS;
        for (guint i = 0; !result && i < GST_VIDEO_INFO_N_PLANES(layout); i++)
            result = queue_plane(address, layout, mapped, i, stream);
        CUresult waited = CuStreamSynchronize(stream);
        result = result ? result : waited;
        gst_cuda_context_pop(NULL);
    }
    const char *name = "an unknown error";
    if (result) {
        CuGetErrorName(result, &name);
        g_set_error(error, GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_FAILED, "copying a frame on the GPU gave %s", name);
    }
    return !result;
}

GstContext *cuda_share_context(struct gpu *gpu) {
    return gst_context_new_cuda_context(gpu->cuda_context);
}

GstMemory *cuda_allocate(struct gpu *gpu, GstVideoInfo *layout) {
    GstMemory *memory = gst_cuda_allocator_alloc(NULL, gpu->cuda_context, gpu->cuda_stream, layout);
    if (memory)
        *layout = GST_CUDA_MEMORY_CAST(memory)->info;
    return memory;
}

/* With no such function, GStreamer would free the address. */
static void keep_address(gpointer unused) {}

GstMemory *cuda_wrap(struct gpu *gpu, const GstVideoInfo *layout, void *address) {
    /* A mapping for the host takes the length of every row from the first plane. At an odd width, that would cut off
     * the last byte of each row of interleaved chroma. */
    GstVideoInfo widened = *layout;
    widened.width += GST_VIDEO_INFO_N_PLANES(layout) == 2 && layout->width % 2;
    GstMemory *memory = gst_cuda_allocator_alloc_wrapped(NULL, gpu->cuda_context, gpu->cuda_stream, &widened,
                                                         (CUdeviceptr)address, NULL, keep_address);
    GST_CUDA_MEMORY_CAST(memory)->info = *layout;
    return memory;
}

void cuda_renew(GstMemory *memory) {
    GST_MINI_OBJECT_FLAG_UNSET(memory,
                               (guint)(GST_CUDA_MEMORY_TRANSFER_NEED_UPLOAD | GST_CUDA_MEMORY_TRANSFER_NEED_SYNC));
    GST_MINI_OBJECT_FLAG_SET(memory, GST_CUDA_MEMORY_TRANSFER_NEED_DOWNLOAD);
}

bool cuda_flush(GstMemory *memory) {
    GstMapInfo map;
    if (!GST_MEMORY_FLAG_IS_SET(memory, GST_CUDA_MEMORY_TRANSFER_NEED_UPLOAD))
        return true;
    if (!gst_memory_map(memory, &map, GST_MAP_READ | GST_MAP_CUDA))
        return false;
    gst_memory_unmap(memory, &map);
    return true;
}

GType cuda_pool_type(void) {
    return GST_TYPE_CUDA_BUFFER_POOL;
}

void cuda_prepare_pool(struct gpu *gpu, GstBufferPool *pool, GstStructure *config) {
    GST_CUDA_BUFFER_POOL(pool)->context = gst_object_ref(gpu->cuda_context);
    if (gpu->cuda_stream)
        gst_buffer_pool_config_set_cuda_stream(config, gpu->cuda_stream);
}

#include "gpu.h"

#include "cuda_memory.h"
#include "image.h"

#define CUDA_CONTEXT_TYPE "gst.cuda.context"

static void gpu_clear(gpointer data) {
    struct gpu *gpu = data;
    sn_stream_release(gpu->stream);
    cuda_close(gpu);
}

struct gpu *gpu_ref(struct gpu *gpu) {
    return g_atomic_rc_box_acquire(gpu);
}

void gpu_unref(struct gpu *gpu) {
    g_atomic_rc_box_release_full(gpu, gpu_clear);
}

struct gpu *gpu_open(sn_device device, enum gpu_role role, GError **error) {
    const char *driver;
    if (!succeeded(sn_driver_name(&driver), error))
        return NULL;
    struct gpu *gpu = g_atomic_rc_box_new0(struct gpu);
    *gpu = (struct gpu){.device = device, .is_software = strcmp(driver, "soft") == 0};
    void *native = gpu->is_software ? NULL : cuda_open(gpu, role == GPU_WRITER);
    if (succeeded(sn_stream_borrow(device, native, &gpu->stream), error))
        return gpu;
    gpu_unref(gpu);
    return NULL;
}

static struct gpu *open_chosen(GstElement *element, int ordinal, enum gpu_role role, GError **error) {
    g_autoptr(GstContext) given = gst_element_get_context(element, CUDA_CONTEXT_TYPE);
    guint chosen = (guint)MAX(ordinal, 0);
    if (given && ordinal < 0)
        gst_structure_get_uint(gst_context_get_structure(given), "cuda-device-id", &chosen);
    sn_device device;
    return succeeded(sn_device_get((int)chosen, &device), error) ? gpu_open(device, role, error) : NULL;
}

struct gpu *gpu_open_for(GstElement *element, int ordinal, enum gpu_role role, GError **error) {
    struct gpu *gpu = open_chosen(element, ordinal, role, error);
    g_autoptr(GstContext) given = gst_element_get_context(element, CUDA_CONTEXT_TYPE);
    if (gpu && gpu->cuda_context && !given)
        gst_element_post_message(element, gst_message_new_have_context(GST_OBJECT(element), cuda_share_context(gpu)));
    return gpu;
}

bool gpu_answer_query(GstElement *element, int ordinal, GstQuery *query) {
    const char *type;
    if (GST_QUERY_TYPE(query) != GST_QUERY_CONTEXT || !gst_query_parse_context_type(query, &type) ||
        strcmp(type, CUDA_CONTEXT_TYPE) != 0)
        return false;
    struct gpu *gpu = open_chosen(element, ordinal, GPU_READER, NULL); /* Starting reports any failure. */
    g_autoptr(GstContext) context = gpu && gpu->cuda_context ? cuda_share_context(gpu) : NULL;
    g_clear_pointer(&gpu, gpu_unref);
    if (context)
        gst_query_set_context(query, context);
    return context;
}

bool gpu_can_lend(const struct gpu *gpu, bool in_cuda) {
    return in_cuda ? gpu->cuda_context != NULL : gpu->is_software;
}

static bool copy_plane(struct gpu *gpu, sn_buffer frame, const GstVideoInfo *layout, GstVideoFrame *mapped, guint plane,
                       GError **error) {
    bool is_upload = !(mapped->map[0].flags & GST_MAP_WRITE);
    sn_extent extent = image_plane_extent(layout, plane);
    sn_layout ours = {layout->offset[plane], (size_t)layout->stride[plane]};
    sn_layout theirs = {0, (size_t)GST_VIDEO_FRAME_PLANE_STRIDE(mapped, plane)};
    /* The size is what the mapping really has, so that a buffer that is too short is refused. */
    const GstMapInfo *map = &mapped->map[mapped->meta ? plane : 0];
    guint8 *data = GST_VIDEO_FRAME_PLANE_DATA(mapped, plane);
    size_t size = map->size - MIN(map->size, (size_t)(data - map->data));
    return succeeded(is_upload ? sn_buffer_upload_box(frame, ours, data, size, theirs, extent, gpu->stream)
                               : sn_buffer_download_box(data, size, theirs, frame, ours, extent, gpu->stream),
                     error);
}

bool gpu_copy(struct gpu *gpu, sn_buffer frame, const GstVideoInfo *layout, GstBuffer *buffer, GstMapFlags access,
              GError **error) {
    GstVideoInfo usual; /* for a buffer with no GstVideoMeta */
    gst_video_info_set_format(&usual, GST_VIDEO_INFO_FORMAT(layout), (guint)layout->width, (guint)layout->height);
    GstMapFlags on_device = cuda_map_flag(gpu, buffer);
    GstVideoFrame mapped;
    if (!gst_video_frame_map(&mapped, &usual, buffer,
                             access | on_device | (GstMapFlags)GST_VIDEO_FRAME_MAP_FLAG_NO_REF)) {
        g_set_error(error, GST_STREAM_ERROR, GST_STREAM_ERROR_FORMAT,
                    "a buffer of %zu bytes cannot be mapped as %s of %d x %d", gst_buffer_get_size(buffer),
                    GST_VIDEO_INFO_NAME(layout), layout->width, layout->height);
        return false;
    }
    void *address;
    bool is_copied = !on_device || (succeeded(sn_buffer_address(frame, gpu->stream, &address), error) &&
                                    cuda_copy(address, layout, &mapped, error));
    for (guint i = 0; !on_device && is_copied && i < GST_VIDEO_INFO_N_PLANES(layout); i++)
        is_copied = copy_plane(gpu, frame, layout, &mapped, i, error);
    gst_video_frame_unmap(&mapped);
    return is_copied;
}

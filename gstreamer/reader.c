#include "reader.h"

#include "cuda_memory.h"
#include "image.h"
#include "pool.h"
#include "slots.h"

static void drop_pool(struct reader *reader) {
    if (reader->pool)
        gst_buffer_pool_set_active(reader->pool, FALSE);
    gst_clear_object(&reader->pool);
}

static void forget_producer(struct reader *reader) {
    drop_pool(reader);
    g_clear_pointer(&reader->slots, slots_unref);
    g_clear_pointer(&reader->gpu, gpu_unref);
    g_free((void *)reader->description.bytes);
    reader->description = (sn_description){.struct_size = sizeof reader->description};
    reader->last.size = 0;
}

bool reader_meet(struct reader *reader, sn_consumer consumer, guint lending_limit, GError **error) {
    forget_producer(reader);
    reader->lending_limit = lending_limit;
    reader->is_hoarded = false;
    sn_device device;
    g_autofree void *bytes = g_malloc(SN_MAX_DESCRIPTION_SIZE);
    if (!succeeded(sn_consumer_device(consumer, &device), error) ||
        !(reader->gpu = gpu_open(device, GPU_READER, error)) ||
        !succeeded(sn_consumer_description(consumer, &reader->description, bytes, SN_MAX_DESCRIPTION_SIZE), error))
        return false;
    reader->description.bytes = g_steal_pointer(&bytes);
    return true;
}

static void set_caps(struct reader *reader, GstBaseSrc *source, GstCaps *caps) {
    GST_OBJECT_LOCK(source);
    gst_caps_take(&reader->caps, caps);
    GST_OBJECT_UNLOCK(source);
}

void reader_clear(struct reader *reader, GstBaseSrc *source) {
    forget_producer(reader);
    set_caps(reader, source, NULL);
    gst_clear_caps(&reader->output_caps);
}

GstCaps *reader_possible_caps(struct reader *reader, GstBaseSrc *source) {
    GST_OBJECT_LOCK(source);
    GstCaps *caps = reader->caps ? gst_caps_ref(reader->caps) : NULL;
    GST_OBJECT_UNLOCK(source);
    if (!caps)
        return gst_pad_get_pad_template_caps(source->srcpad);
    return cuda_is_built ? gst_caps_merge(image_caps_in(caps, true), caps) : caps;
}

/* An element that takes anything, such as filesink, gets system memory. It would misread CUDA memory's padded rows. */
bool reader_negotiate(struct reader *reader, GstBaseSrc *source) {
    if (!reader->caps || !reader->gpu)
        return true; /* The first frame will tell. */
    g_autoptr(GstCaps) wanted = gst_pad_peer_query_caps(source->srcpad, NULL);
    g_autoptr(GstCaps) caps = image_caps_in(reader->caps, true);
    if (!reader->gpu->cuda_context || !image_caps_name_cuda(wanted) || !gst_caps_can_intersect(caps, wanted))
        gst_caps_replace(&caps, reader->caps);
    if (!gst_caps_can_intersect(caps, wanted) || !gst_base_src_set_caps(source, caps))
        return false;
    GST_INFO_OBJECT(source, "giving %" GST_PTR_FORMAT, (void *)caps);
    gst_caps_replace(&reader->output_caps, caps);
    drop_pool(reader);
    return true;
}

static bool is_like_last(const struct reader *reader, const sn_frame_info *info) {
    return info->size == reader->last.size && info->part_count == reader->last.part_count &&
           memcmp(info->parts, reader->parts, info->part_count * sizeof *info->parts) == 0;
}

/* The layout that a buffer can have with no copy and no GstVideoMeta. */
static GstVideoInfo native_layout(const struct reader *reader, bool in_cuda) {
    GstVideoInfo layout;
    gst_video_info_set_format(&layout, GST_VIDEO_INFO_FORMAT(&reader->layout), (guint)reader->layout.width,
                              (guint)reader->layout.height);
    if (in_cuda)
        image_lay_out_for_cuda(&layout);
    return layout;
}

static GError *explain_refusal(const struct reader *reader, GstBaseSrc *source) {
    g_autoptr(GstCaps) wanted = gst_pad_peer_query_caps(source->srcpad, NULL);
    g_autofree char *text = gst_caps_to_string(reader->caps);
    const char *advice = "add videoconvert or cudaconvert, and videoscale or videorate for another size or rate";
    if (image_caps_name_cuda(wanted) && !reader->gpu->cuda_context)
        advice = reader->gpu->is_software ? "it asks for CUDA memory, and the software device has only system memory"
                                          : "it asks for CUDA memory, which GStreamer cannot use here";
    return g_error_new(GST_CORE_ERROR, GST_CORE_ERROR_NEGOTIATION, "downstream does not take %s; %s", text, advice);
}

static GstFlowReturn follow_format(struct reader *reader, GstBaseSrc *source, const sn_frame_info *info) {
    GError *error = NULL;
    reader->last.size = 0;
    GstCaps *caps = image_recognize(&reader->description, info, &reader->layout, &error);
    if (!caps)
        return post_error(source, error);
    set_caps(reader, source, caps);
    /* The native layout leaves out any bytes after the image, which an element such as filesink would take for pixels.
     */
    GstVideoInfo native = native_layout(reader, reader->gpu->cuda_context);
    g_clear_pointer(&reader->slots, slots_unref);
    reader->slots =
        slots_new(reader->gpu, image_has_layout(&reader->layout, &native) ? &native : &reader->layout, (sn_buffer){0});
    if (!gst_base_src_negotiate(source)) {
        g_autoptr(GstPad) peer = gst_pad_get_peer(source->srcpad);
        if (GST_PAD_IS_FLUSHING(source->srcpad) || (peer && GST_PAD_IS_FLUSHING(peer)))
            return GST_FLOW_FLUSHING;
        return post_error(source, explain_refusal(reader, source));
    }
    reader->last = *info;
    memcpy(reader->parts, info->parts, info->part_count * sizeof *info->parts);
    return GST_FLOW_OK;
}

static bool can_lend(const struct reader *reader) {
    bool in_cuda = image_caps_name_cuda(reader->output_caps);
    if (reader->always_copies || !gpu_can_lend(reader->gpu, in_cuda))
        return false;
    GstVideoInfo native = native_layout(reader, in_cuda);
    return image_has_layout(&reader->layout, &native) || (!in_cuda && reader->takes_video_meta);
}

static bool await_lending(struct reader *reader) {
    bool has_room = slots_await_fewer(reader->slots, reader->lending_limit, reader->is_hoarded ? 0 : HOARDING_MS);
    reader->is_hoarded |= !has_room;
    return has_room;
}

static bool copy_frame(struct reader *reader, sn_buffer frame, GstBuffer **buffer, GError **error) {
    if (!reader->pool && !(reader->pool = pool_new(reader->gpu, NULL, reader->output_caps, error)))
        return false;
    g_autoptr(GstBuffer) copy = NULL;
    if (!gst_buffer_pool_set_active(reader->pool, TRUE) ||
        gst_buffer_pool_acquire_buffer(reader->pool, &copy, NULL) != GST_FLOW_OK) {
        g_set_error_literal(error, GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_NO_SPACE_LEFT, "cannot allocate a buffer");
        return false;
    }
    if (!gpu_copy(reader->gpu, frame, &reader->layout, copy, GST_MAP_WRITE, error))
        return false;
    sn_buffer_release(frame);
    *buffer = g_steal_pointer(&copy);
    return true;
}

GstFlowReturn reader_read(struct reader *reader, GstBaseSrc *source, sn_buffer frame, const sn_frame_info *info,
                          GstBuffer **buffer, bool *is_copy) {
    GstFlowReturn flow = is_like_last(reader, info) ? GST_FLOW_OK : follow_format(reader, source, info);
    if (flow != GST_FLOW_OK)
        return flow;
    GError *error = NULL;
    if ((*is_copy = !can_lend(reader) || !await_lending(reader)))
        return copy_frame(reader, frame, buffer, &error) ? GST_FLOW_OK : post_error(source, error);
    void *address;
    if (!succeeded(sn_buffer_address(frame, reader->gpu->stream, &address), &error))
        return post_error(source, error);
    *buffer = slots_lend(reader->slots, frame, address, true);
    return GST_FLOW_OK;
}

#include "image.h"

enum { TEXTURE_ALIGNMENT = 512 };

/* Parts with no caps are taken for the first of these that fits them. */
static const GstVideoFormat formats[] = {GST_VIDEO_FORMAT_NV12,      GST_VIDEO_FORMAT_I420, GST_VIDEO_FORMAT_P010_10LE,
                                         GST_VIDEO_FORMAT_RGB,       GST_VIDEO_FORMAT_RGBA, GST_VIDEO_FORMAT_GRAY8,
                                         GST_VIDEO_FORMAT_GRAY16_LE, GST_VIDEO_FORMAT_Y42B, GST_VIDEO_FORMAT_Y444,
                                         GST_VIDEO_FORMAT_RGBP,      GST_VIDEO_FORMAT_NV21, GST_VIDEO_FORMAT_P016_LE,
                                         GST_VIDEO_FORMAT_I420_10LE, GST_VIDEO_FORMAT_BGR,  GST_VIDEO_FORMAT_BGRA,
                                         GST_VIDEO_FORMAT_RGBx,      GST_VIDEO_FORMAT_BGRx};

GstCaps *image_template_caps(bool with_cuda) {
    GstCaps *caps = gst_video_make_raw_caps(formats, G_N_ELEMENTS(formats));
    return with_cuda ? gst_caps_merge(image_caps_in(caps, true), caps) : caps;
}

void image_add_pad_template(GstElementClass *class, const char *name, GstPadDirection direction, bool with_cuda) {
    g_autoptr(GstCaps) caps = image_template_caps(with_cuda);
    GST_MINI_OBJECT_FLAG_SET(caps, GST_MINI_OBJECT_FLAG_MAY_BE_LEAKED);
    gst_element_class_add_pad_template(class, gst_pad_template_new(name, direction, GST_PAD_ALWAYS, caps));
}

GstCaps *image_caps_in(const GstCaps *caps, bool in_cuda) {
    GstCaps *copy = gst_caps_copy(caps);
    gst_caps_set_features(copy, 0, in_cuda ? gst_caps_features_from_string(CUDA_FEATURE) : NULL);
    return copy;
}

bool image_caps_name_cuda(const GstCaps *caps) {
    for (guint i = 0; i < gst_caps_get_size(caps); i++) {
        const GstCapsFeatures *features = gst_caps_get_features(caps, i);
        if (!gst_caps_features_is_any(features) && gst_caps_features_contains(features, CUDA_FEATURE))
            return true;
    }
    return false;
}

static sn_element element_of(const GstVideoInfo *layout) {
    return GST_VIDEO_INFO_COMP_DEPTH(layout, 0) > 8 ? SN_U16 : SN_U8;
}

/* In each of the formats, component N is in plane N. */
static size_t pixel_size(const GstVideoInfo *layout, guint plane) {
    return (size_t)GST_VIDEO_INFO_COMP_PSTRIDE(layout, plane);
}

sn_extent image_plane_extent(const GstVideoInfo *layout, guint plane) {
    return (sn_extent){(size_t)GST_VIDEO_INFO_COMP_WIDTH(layout, plane) * pixel_size(layout, plane),
                       (size_t)GST_VIDEO_INFO_COMP_HEIGHT(layout, plane)};
}

void image_lay_out_for_cuda(GstVideoInfo *layout) {
    size_t pitch = GST_ROUND_UP_N(image_plane_extent(layout, 0).width, (size_t)TEXTURE_ALIGNMENT);
    layout->size = 0;
    for (guint i = 0; i < GST_VIDEO_INFO_N_PLANES(layout); i++) {
        layout->offset[i] = layout->size;
        layout->stride[i] = (int)pitch;
        layout->size += pitch * image_plane_extent(layout, i).height;
    }
}

bool image_has_layout(const GstVideoInfo *layout, const GstVideoInfo *wanted) {
    for (guint i = 0; i < GST_VIDEO_INFO_N_PLANES(layout); i++)
        if (layout->offset[i] != wanted->offset[i] || layout->stride[i] != wanted->stride[i])
            return false;
    return layout->size >= wanted->size;
}

/* Spells a plane's components in the order of their bytes, as in "uv". The only plane of an image has no name. */
static void name_plane(const GstVideoInfo *layout, guint plane, char *name) {
    const char *letters = GST_VIDEO_INFO_IS_RGB(layout) ? "rgba" : "yuva";
    for (guint i = 0; GST_VIDEO_INFO_N_PLANES(layout) > 1 && i < GST_VIDEO_INFO_N_COMPONENTS(layout); i++)
        if (GST_VIDEO_INFO_COMP_PLANE(layout, i) == plane)
            name[GST_VIDEO_INFO_COMP_POFFSET(layout, i) > 0] = letters[i];
}

void image_describe(const GstVideoInfo *layout, sn_part parts[GST_VIDEO_MAX_PLANES]) {
    sn_element element = element_of(layout);
    for (guint i = 0; i < GST_VIDEO_INFO_N_PLANES(layout); i++) {
        sn_extent extent = image_plane_extent(layout, i);
        size_t pixel = pixel_size(layout, i), channels = pixel / sn_element_size(element);
        parts[i] = (sn_part){.offset = layout->offset[i],
                             .element = element,
                             .rank = channels > 1 ? 3 : 2,
                             .shape = {extent.height, extent.width / pixel, channels},
                             .strides = {(size_t)layout->stride[i], pixel, sn_element_size(element)}};
        name_plane(layout, i, parts[i].name);
    }
}

/* The arrays of a frame that may be planes. A count of 0 fits no format. */
struct planes {
    guint count;
    sn_part parts[GST_VIDEO_MAX_PLANES];
};

/* A frame with no parts is the array that the description names. An array of 3 x height x width is three planes. */
static struct planes planes_of(const sn_description *description, const sn_frame_info *frame) {
    struct planes planes = {frame->part_count <= GST_VIDEO_MAX_PLANES ? frame->part_count : 0};
    sn_part *first = planes.parts;
    for (guint i = 0; i < planes.count; i++)
        planes.parts[i] = frame->parts[i];
    if (frame->part_count == 0) {
        *first = (sn_part){.element = description->element, .rank = description->rank};
        memcpy(first->shape, description->shape, sizeof first->shape);
        planes.count = sn_shape_strides(first->element, first->rank, first->shape, (int64_t *)first->strides) == SN_OK;
    }
    if (planes.count == 1 && first->rank == 3 && first->shape[0] == 3 && first->shape[2] > 4) {
        sn_part whole = *first;
        for (planes.count = 0; planes.count < 3; planes.count++)
            planes.parts[planes.count] = (sn_part){{"rgb"[planes.count]},
                                                   whole.offset + planes.count * whole.strides[0],
                                                   whole.element,
                                                   2,
                                                   {whole.shape[1], whole.shape[2]},
                                                   {whole.strides[1], whole.strides[2]}};
    }
    return planes;
}

/* Whether `part` is rows of this extent with no gap inside a row, all within `size` bytes. */
static bool is_plane(const sn_part *part, sn_extent extent, size_t size) {
    size_t row = sn_element_size(part->element);
    if (part->rank != 2 && part->rank != 3)
        return false;
    for (guint i = part->rank - 1; i > 0; i--)
        if ((part->shape[i] > 1 && part->strides[i] != row) || !g_size_checked_mul(&row, row, part->shape[i]))
            return false;
    return row == extent.width && part->shape[0] == extent.height && part->strides[0] >= row &&
           part->strides[0] <= G_MAXINT && part->offset + part->strides[0] * (extent.height - 1) + row <= size;
}

/* If the planes are those of `layout`'s format and size, sets where they lie. */
static bool fit(GstVideoInfo *layout, const struct planes *planes, size_t size) {
    if (planes->count != GST_VIDEO_INFO_N_PLANES(layout))
        return false;
    for (guint i = 0; i < planes->count; i++) {
        const sn_part *part = &planes->parts[i];
        if (part->element != element_of(layout) || !is_plane(part, image_plane_extent(layout, i), size))
            return false;
        layout->offset[i] = part->offset;
        layout->stride[i] = (int)part->strides[0];
    }
    layout->size = size;
    return true;
}

/* Names tell RGBP from Y444, and NV12 from NV21. Only parts that are named by components have a say. */
static bool contradicts_names(const GstVideoInfo *layout, const struct planes *planes) {
    sn_part usual[GST_VIDEO_MAX_PLANES];
    image_describe(layout, usual);
    for (guint i = 0; planes->count > 1 && i < planes->count; i++) {
        const char *name = planes->parts[i].name;
        if (*name && !name[strspn(name, "yuvrgbYUVRGB")] && g_ascii_strcasecmp(name, usual[i].name) != 0)
            return true;
    }
    return false;
}

static GstCaps *guess_caps(const struct planes *planes, size_t size, GstVideoInfo *layout) {
    uint64_t height = planes->parts[0].shape[0], width = planes->parts[0].shape[1];
    if (height == 0 || width == 0 || height > G_MAXUINT16 || width > G_MAXUINT16)
        return NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++)
        if (gst_video_info_set_format(layout, formats[i], (guint)width, (guint)height) && fit(layout, planes, size) &&
            !contradicts_names(layout, planes))
            return gst_video_info_to_caps(layout);
    return NULL;
}

static char *spell_parts(const sn_frame_info *frame) {
    GString *text = g_string_new(frame->part_count ? "" : "no parts");
    for (guint i = 0; i < MIN(frame->part_count, GST_VIDEO_MAX_PLANES + 1); i++) {
        const sn_part *part = &frame->parts[i];
        g_autofree char *name = g_strescape(part->name, NULL);
        g_string_append_printf(text, "%s\"%s\" of %s [", i ? ", " : "", name, sn_element_name(part->element));
        for (guint axis = 0; axis < part->rank; axis++)
            g_string_append_printf(text, "%s%zu", axis ? ", " : "", (size_t)part->shape[axis]);
        g_string_append_c(text, ']');
    }
    return g_string_free(text, FALSE);
}

static GstCaps *read_caps(const sn_description *description, GstVideoInfo *layout, GError **error) {
    g_autofree char *bytes = g_strndup(description->size ? description->bytes : "", description->size);
    g_autofree char *text = g_utf8_make_valid(bytes, -1);
    g_autoptr(GstCaps) given = gst_caps_from_string(text), known = image_template_caps(false);
    g_autoptr(GstCaps) caps = given && gst_caps_is_fixed(given) ? image_caps_in(given, false) : NULL;
    if (caps && !gst_structure_has_field(gst_caps_get_structure(caps, 0), "framerate"))
        gst_caps_set_simple(caps, "framerate", GST_TYPE_FRACTION, 0, 1, NULL);
    if (caps && gst_caps_is_subset(caps, known) && gst_video_info_from_caps(layout, caps))
        return g_steal_pointer(&caps);
    g_set_error(error, GST_STREAM_ERROR, GST_STREAM_ERROR_FORMAT, "the channel's caps %s: %s",
                given ? "are not raw video of one size, in a format that sennetsrc lists" : "cannot be parsed", text);
    return NULL;
}

GstCaps *image_recognize(const sn_description *description, const sn_frame_info *frame, GstVideoInfo *layout,
                         GError **error) {
    struct planes planes = planes_of(description, frame);
    g_autofree char *parts = spell_parts(frame);
    if (strcmp(description->media_type, CAPS_MEDIA_TYPE) != 0) {
        GstCaps *guessed = guess_caps(&planes, frame->size, layout);
        if (!guessed)
            g_set_error(error, GST_STREAM_ERROR, GST_STREAM_ERROR_FORMAT,
                        "the frame is not an image, since it has %s; send uint8 or uint16 [height, width], uint8 "
                        "[height, width, 3 or 4] or [3, height, width], or planes such as y and uv, with dense rows",
                        parts);
        return guessed;
    }
    g_autoptr(GstCaps) caps = read_caps(description, layout, error);
    if (!caps)
        return NULL;
    /* Plain bytes are in GStreamer's default layout, as in a file of raw video. */
    bool is_plain = frame->part_count <= 1 && planes.parts[0].rank <= 1 && planes.parts[0].offset == 0;
    if (is_plain ? frame->size >= layout->size : fit(layout, &planes, frame->size))
        return g_steal_pointer(&caps);
    g_autofree char *text = gst_caps_to_string(caps);
    g_set_error(error, GST_STREAM_ERROR, GST_STREAM_ERROR_FORMAT,
                "the frame has %zu bytes and %s, which does not fit the channel's caps: %s", (size_t)frame->size, parts,
                text);
    return NULL;
}

GstBuffer *image_buffer_new(GstMemory *memory, const GstVideoInfo *layout) {
    GstBuffer *buffer = gst_buffer_new();
    gst_buffer_append_memory(buffer, memory);
    GstVideoMeta *meta = gst_buffer_add_video_meta_full(
        buffer, GST_VIDEO_FRAME_FLAG_NONE, GST_VIDEO_INFO_FORMAT(layout), (guint)layout->width, (guint)layout->height,
        GST_VIDEO_INFO_N_PLANES(layout), layout->offset, layout->stride);
    GST_META_FLAG_SET(meta, GST_META_FLAG_POOLED);
    return buffer;
}

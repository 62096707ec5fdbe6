/* Images as GStreamer describes them, with caps and planes, and as a channel does, with a description and parts. */
#pragma once

#include "plugin.h"

#define CAPS_MEDIA_TYPE "application/x-gst-caps"
#define CUDA_FEATURE "memory:CUDAMemory"

/* A description cannot change, so a sink fails its channel with this reason, and starts another with the same name.
 * A source recognizes these very words. */
#define CAPS_HAVE_CHANGED "its caps have changed, and it goes on as a new producer of the same name"

/* Gives the caps of both elements' pads. */
GstCaps *image_template_caps(bool with_cuda);
void image_add_pad_template(GstElementClass *class, const char *name, GstPadDirection direction, bool with_cuda);

/* Gives a copy of fixed caps that names CUDA memory, or else system memory. */
GstCaps *image_caps_in(const GstCaps *caps, bool in_cuda);

/* Whether any structure names CUDA memory itself. Caps that take any memory do not count. */
bool image_caps_name_cuda(const GstCaps *caps);

/* Gives the size of what a plane shows, without its padding. */
sn_extent image_plane_extent(const GstVideoInfo *layout, guint plane);

/* Moves the planes to where GStreamer's CUDA elements need them: one after another, with one pitch that suits
 * textures. */
void image_lay_out_for_cuda(GstVideoInfo *layout);

/* Whether the planes of `layout` are where `wanted` has them, and its memory is at least as large. */
bool image_has_layout(const GstVideoInfo *layout, const GstVideoInfo *wanted);

/* Fills in a part for each plane. */
void image_describe(const GstVideoInfo *layout, sn_part parts[GST_VIDEO_MAX_PLANES]);

/* Works out the image in a frame. Gives its caps in system memory and its layout, or null with the reason. */
GstCaps *image_recognize(const sn_description *description, const sn_frame_info *frame, GstVideoInfo *layout,
                         GError **error);

/* Makes a buffer that takes over `memory`, with a GstVideoMeta for `layout`. */
GstBuffer *image_buffer_new(GstMemory *memory, const GstVideoInfo *layout);

/* Turns a source's frames into buffers: it follows their format, negotiates, and lends or copies each frame. */
#pragma once

#include <gst/base/gstbasesrc.h>

#include "gpu.h"

/* It belongs to the streaming thread, and starts as zeros. */
struct reader {
    bool always_copies;
    bool takes_video_meta; /* downstream */

    /* What the producer sends. `last` and `parts` are those of the frame that `caps` were worked out from. */
    struct gpu *gpu;
    sn_description description;
    GstCaps *caps; /* in system memory, under the source's lock */
    GstVideoInfo layout;
    sn_frame_info last;
    sn_part parts[GST_VIDEO_MAX_PLANES];

    /* What downstream gets. */
    GstCaps *output_caps;
    struct slots *slots;
    guint lending_limit; /* how many slots it may have at once */
    bool is_hoarded;     /* It has kept that many, so frames beyond them are copied with no wait. */
    GstBufferPool *pool; /* for copies */
};

/* Reads the device and the description of a producer that has just been joined. */
bool reader_meet(struct reader *reader, sn_consumer consumer, guint lending_limit, GError **error);
void reader_clear(struct reader *reader, GstBaseSrc *source);

GstCaps *reader_possible_caps(struct reader *reader, GstBaseSrc *source);
bool reader_negotiate(struct reader *reader, GstBaseSrc *source);

/* Makes a buffer of `frame`, and takes the frame over if it succeeds. It posts its own errors. */
GstFlowReturn reader_read(struct reader *reader, GstBaseSrc *source, sn_buffer frame, const sn_frame_info *info,
                          GstBuffer **buffer, bool *is_copy);

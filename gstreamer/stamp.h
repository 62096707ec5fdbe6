/* A buffer's timestamps and flags as a frame's user bytes, and the segments that a source puts them in. */
#pragma once

#include <gst/base/gstbasesrc.h>

#include "plugin.h"

/* docs/gstreamer.md states this layout. A later release may append fields without raising the version. */
struct stamp {
    char magic[4];
    uint32_t version;
    uint64_t pts, duration;
    uint32_t flags;
    uint32_t segment; /* changes with each of the sink's segments, as after a seek */
};

struct stamp stamp_of(GstBuffer *buffer, uint32_t segment);

/* A source keeps the producer's timestamps. Where those jump, it starts a segment, so that running time goes on. */
struct timeline {
    bool has_begun;
    bool is_broken;        /* The next frame does not follow the last. */
    uint32_t segment;      /* of the last frame */
    GstClockTime pts, end; /* of the last frame */
    int64_t first_time_ns; /* of the first frame, which is time 0 for frames with no stamp */
};

/* Gives `buffer` the frame's timestamps and flags. A live source stamps it with the time of its arrival instead.
 * A frame with no stamp lasts as long as the frame rate in `video` says. */
void timeline_place(struct timeline *timeline, GstBaseSrc *source, const sn_frame_info *frame,
                    const GstVideoInfo *video, GstBuffer *buffer);

/* Tells downstream that frames are missing from here on. */
void timeline_break(struct timeline *timeline, GstBaseSrc *source);

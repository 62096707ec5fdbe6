#include "stamp.h"

#define MAGIC "GSTF"
enum { STAMP_VERSION = 1 };
G_STATIC_ASSERT(sizeof(struct stamp) == 32);

/* The other flags describe the GstBuffer, not the picture. */
static uint32_t picture_flags(uint32_t flags) {
    return flags & ~((uint32_t)GST_MINI_OBJECT_FLAG_LAST - 1) & ~(uint32_t)GST_BUFFER_FLAG_TAG_MEMORY;
}

struct stamp stamp_of(GstBuffer *buffer, uint32_t segment) {
    return (struct stamp){MAGIC,
                          STAMP_VERSION,
                          GST_BUFFER_PTS(buffer),
                          GST_BUFFER_DURATION(buffer),
                          picture_flags(GST_BUFFER_FLAGS(buffer)),
                          segment};
}

static struct stamp read_stamp(const struct timeline *timeline, const sn_frame_info *frame, const GstVideoInfo *video) {
    struct stamp stamp = {0};
    if (frame->user_size >= sizeof stamp)
        memcpy(&stamp, frame->user, sizeof stamp);
    if (memcmp(stamp.magic, MAGIC, sizeof stamp.magic) == 0 && stamp.version == STAMP_VERSION)
        return stamp;
    uint64_t since_first = (uint64_t)MAX(frame->time_ns, timeline->first_time_ns) - (uint64_t)timeline->first_time_ns;
    GstClockTime duration =
        video->fps_n > 0 ? gst_util_uint64_scale_int(GST_SECOND, video->fps_d, video->fps_n) : GST_CLOCK_TIME_NONE;
    return (struct stamp){.pts = since_first, .duration = duration};
}

static GstClockTime running_time(GstBaseSrc *source) {
    GST_OBJECT_LOCK(source);
    bool is_playing = GST_STATE(source) == GST_STATE_PLAYING;
    GST_OBJECT_UNLOCK(source);
    GstClockTime time = gst_element_get_current_running_time(GST_ELEMENT(source));
    return (is_playing || gst_base_src_is_live(source)) && GST_CLOCK_TIME_IS_VALID(time) ? time : 0;
}

/* The segment goes on from the last frame, or from the present if that is later, so that no sink drops it as late. */
static void start_segment(const struct timeline *timeline, GstBaseSrc *source, GstClockTime pts) {
    GstSegment segment;
    gst_segment_init(&segment, GST_FORMAT_TIME);
    segment.start = segment.time = segment.position = pts;
    if (timeline->has_begun)
        segment.base = gst_segment_to_running_time(&source->segment, GST_FORMAT_TIME, timeline->end);
    GstClockTime present = running_time(source);
    segment.base = GST_CLOCK_TIME_IS_VALID(segment.base) ? MAX(segment.base, present) : present;
    gst_base_src_new_segment(source, &segment);
}

void timeline_place(struct timeline *timeline, GstBaseSrc *source, const sn_frame_info *frame,
                    const GstVideoInfo *video, GstBuffer *buffer) {
    if (!timeline->has_begun)
        timeline->first_time_ns = frame->time_ns;
    struct stamp stamp = read_stamp(timeline, frame, video);
    bool jumps = timeline->is_broken || stamp.segment != timeline->segment;
    if (gst_base_src_is_live(source))
        stamp.pts = running_time(source);
    GST_BUFFER_PTS(buffer) = stamp.pts;
    GST_BUFFER_DURATION(buffer) = stamp.duration;
    GST_BUFFER_FLAG_SET(buffer, picture_flags(stamp.flags) | (jumps || frame->missed ? GST_BUFFER_FLAG_DISCONT : 0));
    if (GST_CLOCK_TIME_IS_VALID(stamp.pts)) {
        if (!gst_base_src_is_live(source) && (!timeline->has_begun || jumps || stamp.pts < timeline->pts))
            start_segment(timeline, source, stamp.pts);
        timeline->pts = stamp.pts;
        timeline->end = stamp.pts + (GST_CLOCK_TIME_IS_VALID(stamp.duration) ? stamp.duration : 0);
    }
    timeline->has_begun = true;
    timeline->is_broken = false;
    timeline->segment = stamp.segment;
}

void timeline_break(struct timeline *timeline, GstBaseSrc *source) {
    if (timeline->has_begun && GST_CLOCK_TIME_IS_VALID(timeline->end))
        gst_pad_push_event(GST_BASE_SRC_PAD(source), gst_event_new_gap(timeline->end, GST_CLOCK_TIME_NONE));
    timeline->is_broken = true;
}

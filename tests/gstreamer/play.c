/* play PIPELINE: builds a pipeline, obeys commands from its input, and prints what happens, a line for each event.
 *
 * Commands: play, pause, ready, eos, flush, seek SECONDS, set ELEMENT PROPERTY VALUE, get ELEMENT PROPERTY, keep COUNT,
 * and kept. Each is answered with "done RESULT". At the end of its input, the program stops the pipeline and exits.
 *
 * Each buffer that reaches an element whose name begins with "out" is printed, with a checksum of its pixels. */
#include <gst/video/video.h>
#include <stdio.h>

static GstElement *pipeline;

/* The newest `keep` buffers are kept, each with the checksum that it came with. */
static GMutex lock;
static GQueue kept, kept_sums;
static guint keep;

static char *checksum(GstSample *sample) {
    GstVideoInfo info;
    GstVideoFrame frame;
    if (!gst_video_info_from_caps(&info, gst_sample_get_caps(sample)) ||
        !gst_video_frame_map(&frame, &info, gst_sample_get_buffer(sample), GST_MAP_READ))
        g_error("a buffer cannot be read");
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_MD5);
    for (guint plane = 0; plane < GST_VIDEO_FRAME_N_PLANES(&frame); plane++)
        for (gssize row = 0; row < GST_VIDEO_FRAME_COMP_HEIGHT(&frame, plane); row++)
            g_checksum_update(sum, (guint8 *)frame.data[plane] + row * frame.info.stride[plane],
                              (gssize)GST_VIDEO_FRAME_COMP_WIDTH(&frame, plane) *
                                  GST_VIDEO_FRAME_COMP_PSTRIDE(&frame, plane));
    gst_video_frame_unmap(&frame);
    return g_strdup(g_checksum_get_string(sum));
}

static void trim_kept(void) {
    while (kept.length > keep) {
        gst_sample_unref(g_queue_pop_head(&kept));
        g_free(g_queue_pop_head(&kept_sums));
    }
}

static void print_frame(GstPad *pad, GstBuffer *buffer) {
    g_autoptr(GstCaps) caps = gst_pad_get_current_caps(pad);
    g_autoptr(GstEvent) event = gst_pad_get_sticky_event(pad, GST_EVENT_SEGMENT, 0);
    const GstSegment *segment;
    gst_event_parse_segment(event, &segment);
    GstSample *sample = gst_sample_new(buffer, caps, NULL, NULL);
    char *sum = checksum(sample);
    g_autofree char *text = gst_caps_to_string(caps);
    const GstMemory *memory = gst_buffer_peek_memory(buffer, 0);
    printf("frame %s %s %" G_GINT64_FORMAT " %" G_GINT64_FORMAT " %" G_GINT64_FORMAT " %u %d %s\n",
           GST_OBJECT_NAME(GST_OBJECT_PARENT(pad)), sum, (gint64)buffer->pts, (gint64)buffer->duration,
           (gint64)gst_segment_to_running_time(segment, GST_FORMAT_TIME, buffer->pts),
           GST_BUFFER_FLAGS(buffer) & ~(guint)GST_BUFFER_FLAG_TAG_MEMORY, GST_MEMORY_IS_READONLY(memory), text);
    g_mutex_lock(&lock);
    g_queue_push_tail(&kept, sample);
    g_queue_push_tail(&kept_sums, sum);
    trim_kept();
    g_mutex_unlock(&lock);
}

static GstPadProbeReturn on_data(GstPad *pad, GstPadProbeInfo *probe, gpointer unused) {
    if (probe->type & GST_PAD_PROBE_TYPE_BUFFER)
        print_frame(pad, probe->data);
    else if (GST_EVENT_TYPE(probe->data) == GST_EVENT_GAP)
        puts("gap");
    return GST_PAD_PROBE_OK;
}

static void watch(const GValue *item, gpointer unused) {
    GstElement *element = g_value_get_object(item);
    g_autoptr(GstPad) pad = gst_element_get_static_pad(element, "sink");
    if (g_str_has_prefix(GST_OBJECT_NAME(element), "out"))
        gst_pad_add_probe(pad, GST_PAD_PROBE_TYPE_BUFFER | GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM, on_data, NULL, NULL);
}

static GstBusSyncReply on_message(GstBus *bus, GstMessage *message, gpointer unused) {
    g_autoptr(GError) error = NULL;
    if (message->type == GST_MESSAGE_ERROR)
        gst_message_parse_error(message, &error, NULL);
    else if (message->type == GST_MESSAGE_WARNING)
        gst_message_parse_warning(message, &error, NULL);
    else if (message->type == GST_MESSAGE_INFO)
        gst_message_parse_info(message, &error, NULL);
    if (error || message->type == GST_MESSAGE_EOS)
        printf("%s %s\n", GST_MESSAGE_TYPE_NAME(message), error ? error->message : "");
    gst_message_unref(message);
    return GST_BUS_DROP;
}

/* Gives the outcome once the pipeline has settled, or ASYNC after 10 seconds. */
static char *settle(gboolean has_begun) {
    GstStateChangeReturn result =
        has_begun ? gst_element_get_state(pipeline, NULL, NULL, 10 * GST_SECOND) : GST_STATE_CHANGE_FAILURE;
    return g_strdup(result == GST_STATE_CHANGE_ASYNC     ? "ASYNC"
                    : result == GST_STATE_CHANGE_FAILURE ? "FAILURE"
                                                         : "SUCCESS");
}

static char *use_property(char **words) {
    g_autoptr(GstElement) element = gst_bin_get_by_name(GST_BIN(pipeline), words[1]);
    g_auto(GValue) value = G_VALUE_INIT;
    if (words[3])
        gst_util_set_object_arg(G_OBJECT(element), words[2], words[3]);
    g_object_get_property(G_OBJECT(element), words[2], &value);
    return gst_value_serialize(&value);
}

/* Sets how many buffers to keep, if `count` is given. Gives how many are kept, and how many of those have changed. */
static char *use_kept(const char *count) {
    g_mutex_lock(&lock);
    keep = count ? (guint)atoi(count) : keep;
    trim_kept();
    guint changed = 0;
    for (guint i = 0; i < kept.length; i++) {
        g_autofree char *sum = checksum(g_queue_peek_nth(&kept, i));
        changed += strcmp(sum, g_queue_peek_nth(&kept_sums, i)) != 0;
    }
    char *answer = g_strdup_printf("%u %u", kept.length, changed);
    g_mutex_unlock(&lock);
    return answer;
}

static char *obey(char **words) {
    const char *verb = words[0];
    if (g_str_equal(verb, "play"))
        return g_strdup(gst_element_set_state(pipeline, GST_STATE_PLAYING) ? "SUCCESS" : "FAILURE");
    if (g_str_equal(verb, "pause") || g_str_equal(verb, "ready"))
        return settle(gst_element_set_state(pipeline, *verb == 'p' ? GST_STATE_PAUSED : GST_STATE_READY) !=
                      GST_STATE_CHANGE_FAILURE);
    if (g_str_equal(verb, "eos"))
        return g_strdup(gst_element_send_event(pipeline, gst_event_new_eos()) ? "SUCCESS" : "FAILURE");
    if (g_str_equal(verb, "flush"))
        return g_strdup(gst_element_send_event(pipeline, gst_event_new_flush_start()) &&
                                gst_element_send_event(pipeline, gst_event_new_flush_stop(TRUE))
                            ? "SUCCESS"
                            : "FAILURE");
    if (g_str_equal(verb, "seek"))
        return settle(
            gst_element_seek_simple(pipeline, GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH, atoi(words[1]) * GST_SECOND));
    return g_str_has_prefix(verb, "ke") ? use_kept(words[1]) : use_property(words);
}

int main(int count, char **arguments) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    gst_init(NULL, NULL);
    GError *error = NULL;
    pipeline = gst_parse_launch(arguments[count - 1], &error);
    if (error)
        g_error("%s", error->message);
    gst_object_ref_sink(pipeline);
    gst_bus_set_sync_handler(GST_ELEMENT_BUS(pipeline), on_message, NULL, NULL);
    GstIterator *elements = gst_bin_iterate_recurse(GST_BIN(pipeline));
    gst_iterator_foreach(elements, watch, NULL);
    gst_iterator_free(elements);
    for (char line[1024]; fgets(line, sizeof line, stdin);) {
        g_auto(GStrv) words = g_strsplit(g_strchomp(line), " ", 4);
        g_autofree char *answer = obey(words);
        printf("done %s\n", answer);
    }
    gst_element_set_state(pipeline, GST_STATE_NULL);
    g_free(use_kept("0"));
    gst_object_unref(pipeline);
    gst_deinit(); /* The leak tracer reports here. */
    return 0;
}

/* sennetsink: publishes each buffer as a frame of a channel. */
#include <gst/base/gstbasesink.h>

#include "cuda_memory.h"
#include "image.h"
#include "pool.h"
#include "slots.h"
#include "stamp.h"

enum { DEFAULT_SLOTS = 16 };

/* After a change of caps, how long the sink waits for those of its consumers that exceed the `consumers` property. */
#define REJOIN_PATIENCE (3 * G_TIME_SPAN_SECOND)

/* How long the sink waits before it says what for. */
#define SILENT_WAIT (3 * G_TIME_SPAN_SECOND)

G_DECLARE_FINAL_TYPE(GstSennetSink, gst_sennet_sink, GST, SENNET_SINK, GstBaseSink)

struct _GstSennetSink { // NOLINT(bugprone-reserved-identifier): GObject chooses this name.
    GstBaseSink parent;
    char *channel; /* under the object's lock */
    _Atomic guint slots, consumers;
    _Atomic int device;
    _Atomic bool is_queue;
    _Atomic guint64 published, copies;

    GstPadChainFunction base_chain;
    _Atomic bool lacks_cuda;
    struct writer *writer; /* from PAUSED on */

    /* The rest belongs to the streaming thread. */
    GstCaps *caps; /* of the next buffer, in system memory */
    uint32_t segment;
    bool cannot_open;   /* GStreamer offers the caps again with each event, and one error is enough. */
    bool has_consumers; /* The wait for them is over. */
    guint awaited;      /* `consumers`, or after a change of caps, as many as there were */
    gint64 rejoin_deadline;
    sn_buffer loan;
};

G_DEFINE_TYPE(GstSennetSink, gst_sennet_sink, GST_TYPE_BASE_SINK)

static GstFlowReturn flow_of(GstSennetSink *self, sn_status status) {
    GError *error = NULL;
    return succeeded(status, &error) ? GST_FLOW_OK : post_error(self, error);
}

/* Repeats a step while it times out. A pause suspends the wait, and a flush or a stop ends it. A long wait
 * is reported once, unless `awaited` is null.
 *
 * The preroll lock is free during a step, as it is while the base class waits for the clock. A change to PLAYING takes
 * that lock without calling unlock(), and would hang. */
static GstFlowReturn wait_until(GstSennetSink *self, sn_status (*step)(GstSennetSink *), const char *awaited) {
    GstBaseSink *base = GST_BASE_SINK(self);
    for (gint64 start = g_get_monotonic_time();;) {
        GST_BASE_SINK_PREROLL_UNLOCK(base);
        sn_status status = step(self);
        GstFlowReturn flow = status == SN_TIMEOUT ? GST_FLOW_OK : flow_of(self, status);
        if (status == SN_TIMEOUT && awaited && g_get_monotonic_time() - start > SILENT_WAIT)
            post_info(self, "waiting for %s", g_steal_pointer(&awaited));
        GST_BASE_SINK_PREROLL_LOCK(base);
        if (flow == GST_FLOW_OK)
            flow = base->flushing ? GST_FLOW_FLUSHING : gst_base_sink_do_preroll(base, NULL);
        self->writer->is_flowing = flow == GST_FLOW_OK;
        if (flow != GST_FLOW_OK || status != SN_TIMEOUT)
            return flow;
    }
}

static sn_status consumers_have_joined(GstSennetSink *self) {
    guint count = g_get_monotonic_time() < self->rejoin_deadline ? self->awaited : MIN(self->awaited, self->consumers);
    sn_status status = sn_producer_await_consumers(self->writer->ring->producer, (int)count, WAIT_SLICE_MS);
    self->has_consumers = status == SN_OK;
    return status;
}

static GstFlowReturn await_consumers(GstSennetSink *self) {
    const char *awaited = "consumers to join; with consumers=0, the sink starts without them";
    return self->has_consumers ? GST_FLOW_OK : wait_until(self, consumers_have_joined, awaited);
}

static sn_status slot_is_loaned(GstSennetSink *self) {
    return writer_loan(self->writer, &self->loan);
}

static void report_dropped(GstSennetSink *self) {
    uint64_t sequence;
    for (size_t count; sn_producer_take_dropped(self->writer->ring->producer, &sequence, 1, &count) == SN_OK && count;)
        GST_ELEMENT_WARNING(self, STREAM, FAILED,
                            ("the queue has dropped frame %zu, since no worker finished it", (size_t)sequence), (NULL));
}

static sn_status queue_is_finished(GstSennetSink *self) {
    sn_status status = sn_producer_drain(self->writer->ring->producer, WAIT_SLICE_MS);
    if (status == SN_OK)
        report_dropped(self);
    return status;
}

/* This asks that every frame has been received, not released: a pipeline keeps its last frame until the next comes. */
static sn_status consumers_have_caught_up(GstSennetSink *self) {
    sn_channel_stats stats = {.struct_size = sizeof stats};
    sn_status status = sn_producer_stats(self->writer->ring->producer, &stats);
    if (self->has_consumers)
        self->awaited = stats.consumer_count;
    for (guint i = 0; i < stats.consumer_count; i++)
        if (!stats.consumers[i].latest && stats.consumers[i].lag > 0) {
            g_usleep(G_TIME_SPAN_MILLISECOND);
            return SN_TIMEOUT;
        }
    return status;
}

static GstFlowReturn open_channel(GstSennetSink *self) {
    g_autofree char *channel = NULL;
    g_object_get(self, "channel", &channel, NULL);
    sn_producer_options options = {.struct_size = sizeof options, .slots = self->slots, .queue = self->is_queue};
    GError *error = NULL;
    if (!require_channel(channel, &error) || !writer_open(self->writer, channel, self->caps, options, &error))
        return post_error(self, error);
    self->has_consumers = false;
    self->rejoin_deadline = g_get_monotonic_time() + REJOIN_PATIENCE;
    return GST_FLOW_OK;
}

static GstFlowReturn finish_queue(GstSennetSink *self) {
    return self->is_queue ? wait_until(self, queue_is_finished, "workers to finish the queue") : GST_FLOW_OK;
}

/* Makes sure that the channel has the current caps and its consumers. Caps change here and not in set_caps, because
 * the change waits for consumers, and a sink must not wait before it has prerolled. */
static GstFlowReturn prepare_channel(GstSennetSink *self) {
    const struct ring *ring = self->writer->ring;
    GstFlowReturn flow = GST_FLOW_OK;
    if (ring && ring->caps != self->caps) {
        if ((flow = finish_queue(self)) != GST_FLOW_OK ||
            (flow = wait_until(self, consumers_have_caught_up, "consumers to take the frames of the old caps")) !=
                GST_FLOW_OK)
            return flow;
        writer_close(self->writer, CAPS_HAVE_CHANGED);
    }
    if (!self->writer->ring)
        flow = open_channel(self);
    return flow == GST_FLOW_OK ? await_consumers(self) : flow;
}

static GstFlowReturn copy_to_loan(GstSennetSink *self, GstBuffer *buffer, sn_buffer *frame) {
    GstFlowReturn flow = wait_until(self, slot_is_loaned, NULL);
    *frame = self->loan;
    if (flow != GST_FLOW_OK)
        return flow;
    self->copies++;
    GST_DEBUG_OBJECT(self, "copying %" GST_PTR_FORMAT, (void *)buffer);
    GError *error = NULL;
    bool is_copied = gpu_copy(self->writer->gpu, *frame, &self->writer->ring->layout, buffer, GST_MAP_READ, &error);
    return is_copied ? GST_FLOW_OK : post_error(self, error);
}

static GstFlowReturn render(GstBaseSink *base, GstBuffer *buffer) {
    GstSennetSink *self = GST_SENNET_SINK(base);
    self->writer->is_flowing = true;
    GstFlowReturn flow = self->caps ? prepare_channel(self) : GST_FLOW_NOT_NEGOTIATED;
    if (flow != GST_FLOW_OK)
        return flow;
    const struct ring *ring = self->writer->ring;
    sn_buffer frame = slots_take_frame(ring->slots, buffer);
    if (!frame.id)
        flow = copy_to_loan(self, buffer, &frame);
    struct stamp stamp = stamp_of(buffer, self->segment);
    sn_frame_info info = {sizeof info, GST_VIDEO_INFO_N_PLANES(&ring->layout), ring->parts, &stamp, sizeof stamp};
    if (flow == GST_FLOW_OK)
        flow = flow_of(self, sn_producer_publish(ring->producer, frame, &info));
    if (flow != GST_FLOW_OK) {
        sn_buffer_release(frame);
        return flow;
    }
    self->published++;
    if (self->is_queue)
        report_dropped(self);
    return GST_FLOW_OK;
}

static GstFlowReturn chain(GstPad *pad, GstObject *parent, GstBuffer *buffer) {
    GstSennetSink *self = GST_SENNET_SINK(parent);
    self->writer->has_buffer = true;
    GstFlowReturn flow = self->base_chain(pad, parent, buffer);
    self->writer->has_buffer = false;
    return flow;
}

static gboolean set_caps(GstBaseSink *base, GstCaps *caps) {
    GstSennetSink *self = GST_SENNET_SINK(base);
    const struct ring *ring = self->writer->ring;
    gst_caps_take(&self->caps, image_caps_in(caps, false));
    if (ring && gst_caps_is_equal(ring->caps, self->caps))
        gst_caps_replace(&self->caps, ring->caps); /* Then comparing addresses is enough for each buffer. */
    self->cannot_open = !ring && (self->cannot_open || open_channel(self) != GST_FLOW_OK);
    return !self->cannot_open;
}

static GstCaps *get_caps(GstBaseSink *base, GstCaps *filter) {
    g_autoptr(GstCaps) caps = image_template_caps(!GST_SENNET_SINK(base)->lacks_cuda);
    return filter ? gst_caps_intersect_full(filter, caps, GST_CAPS_INTERSECT_FIRST) : g_steal_pointer(&caps);
}

static gboolean propose_allocation(GstBaseSink *base, GstQuery *query) {
    struct writer *writer = GST_SENNET_SINK(base)->writer;
    GstCaps *caps;
    gboolean needs_pool;
    GstVideoInfo layout;
    gst_query_parse_allocation(query, &caps, &needs_pool);
    if (!caps || !gst_video_info_from_caps(&layout, caps))
        return FALSE;
    gst_query_add_allocation_meta(query, GST_VIDEO_META_API_TYPE, NULL);
    if (!needs_pool || !gpu_can_lend(writer->gpu, image_caps_name_cuda(caps)))
        return TRUE;
    g_autoptr(GError) error = NULL;
    g_autoptr(GstBufferPool) pool = pool_new(writer->gpu, writer, caps, &error);
    if (pool)
        gst_query_add_allocation_pool(query, pool, (guint)layout.size, 0, 0);
    else
        GST_WARNING_OBJECT(base, "offering no pool: %s", error->message);
    return TRUE;
}

static gboolean on_query(GstBaseSink *base, GstQuery *query) {
    return gpu_answer_query(GST_ELEMENT(base), GST_SENNET_SINK(base)->device, query) ||
           GST_BASE_SINK_CLASS(gst_sennet_sink_parent_class)->query(base, query);
}

static gboolean on_event(GstBaseSink *base, GstEvent *event) {
    if (GST_EVENT_TYPE(event) == GST_EVENT_SEGMENT)
        GST_SENNET_SINK(base)->segment++;
    return GST_BASE_SINK_CLASS(gst_sennet_sink_parent_class)->event(base, event);
}

/* The channel ends before the pipeline is told of EOS. Consumers are awaited even if the stream had no frame. */
static GstFlowReturn wait_event(GstBaseSink *base, GstEvent *event) {
    GstSennetSink *self = GST_SENNET_SINK(base);
    GstFlowReturn flow = GST_BASE_SINK_CLASS(gst_sennet_sink_parent_class)->wait_event(base, event);
    if (flow != GST_FLOW_OK || GST_EVENT_TYPE(event) != GST_EVENT_EOS || !self->writer->ring)
        return flow;
    if ((flow = await_consumers(self)) == GST_FLOW_OK && (flow = finish_queue(self)) == GST_FLOW_OK) {
        writer_close(self->writer, NULL);
        self->awaited = self->consumers;
    }
    return flow;
}

/* This is both unlock() and unlock_stop(), since the sink may render between the two. */
static gboolean stop_flowing(GstBaseSink *base) {
    struct writer *writer = GST_SENNET_SINK(base)->writer;
    if (writer) {
        writer->is_flowing = false;
        writer->paused_slices = 0;
    }
    return TRUE;
}

static GstStateChangeReturn change_state(GstElement *element, GstStateChange change) {
    GstSennetSink *self = GST_SENNET_SINK(element);
    if (change == GST_STATE_CHANGE_READY_TO_PAUSED) {
        GError *error = NULL;
        struct gpu *gpu = gpu_open_for(element, self->device, GPU_WRITER, &error);
        if (!gpu) {
            post_error(self, error);
            return GST_STATE_CHANGE_FAILURE;
        }
        g_clear_pointer(&self->writer, writer_unref);
        self->writer = writer_new(gpu);
        self->lacks_cuda = !gpu->cuda_context;
        self->cannot_open = false;
        self->published = self->copies = 0;
        self->awaited = self->consumers;
    }
    GstStateChangeReturn result = GST_ELEMENT_CLASS(gst_sennet_sink_parent_class)->change_state(element, change);
    if (change == GST_STATE_CHANGE_PAUSED_TO_READY) {
        writer_close(self->writer, "its pipeline has stopped before the end of the stream");
        gst_clear_caps(&self->caps);
    }
    return result;
}

/* A decoder looks for a context on its way to READY, and the pipeline takes its sinks there first. */
static gboolean start(GstBaseSink *base) {
    GError *error = NULL;
    struct gpu *gpu = gpu_open_for(GST_ELEMENT(base), GST_SENNET_SINK(base)->device, GPU_READER, &error);
    if (!gpu)
        return post_error(base, error) == GST_FLOW_OK;
    gpu_unref(gpu);
    return TRUE;
}

static gboolean stop(GstBaseSink *base) {
    g_clear_pointer(&GST_SENNET_SINK(base)->writer, writer_unref);
    return TRUE;
}

enum property { CHANNEL = 1, SLOTS, CONSUMERS, QUEUE, DEVICE, PUBLISHED, COPIES };

static void set_property(GObject *object, guint id, const GValue *value, GParamSpec *spec) {
    GstSennetSink *self = GST_SENNET_SINK(object);
    GST_OBJECT_LOCK(self);
    switch (id) {
    case CHANNEL:
        g_free(self->channel);
        self->channel = g_value_dup_string(value);
        break;
    case SLOTS:
        self->slots = g_value_get_uint(value);
        break;
    case CONSUMERS:
        self->consumers = g_value_get_uint(value);
        break;
    case QUEUE:
        self->is_queue = g_value_get_boolean(value);
        break;
    case DEVICE:
        self->device = g_value_get_int(value);
        break;
    default:
        G_OBJECT_WARN_INVALID_PROPERTY_ID(object, id, spec);
    }
    GST_OBJECT_UNLOCK(self);
}

static void get_property(GObject *object, guint id, GValue *value, GParamSpec *spec) {
    GstSennetSink *self = GST_SENNET_SINK(object);
    GST_OBJECT_LOCK(self);
    switch (id) {
    case CHANNEL:
        g_value_set_string(value, self->channel);
        break;
    case SLOTS:
        g_value_set_uint(value, self->slots);
        break;
    case CONSUMERS:
        g_value_set_uint(value, self->consumers);
        break;
    case QUEUE:
        g_value_set_boolean(value, self->is_queue);
        break;
    case DEVICE:
        g_value_set_int(value, self->device);
        break;
    case PUBLISHED:
        g_value_set_uint64(value, self->published);
        break;
    case COPIES:
        g_value_set_uint64(value, self->copies);
        break;
    default:
        G_OBJECT_WARN_INVALID_PROPERTY_ID(object, id, spec);
    }
    GST_OBJECT_UNLOCK(self);
}

static void install_properties(GObjectClass *class) {
    GParamSpec *specs[] = {
        [CHANNEL] =
            g_param_spec_string("channel", "Channel", "The channel's name, or the path of its socket", NULL, SETTING),
        [SLOTS] = g_param_spec_uint("slots", "Slots", "Frames in the ring. A deep ring is faster than a shallow one",
                                    MIN_SLOTS, SN_MAX_SLOTS, DEFAULT_SLOTS, SETTING),
        [CONSUMERS] =
            g_param_spec_uint("consumers", "Consumers", "How many consumers to wait for before the first frame", 0,
                              SN_MAX_CONSUMERS, 1, SETTING),
        [QUEUE] = g_param_spec_boolean("queue", "Queue",
                                       "Make a work queue, which keeps each frame until one worker has finished it",
                                       FALSE, SETTING),
        [DEVICE] =
            g_param_spec_int("cuda-device-id", "CUDA device",
                             "The GPU of the ring (-1 = the pipeline's, or else the first)", -1, G_MAXINT, -1, SETTING),
        [PUBLISHED] = g_param_spec_uint64("published", "Published", "Frames published since the stream started", 0,
                                          G_MAXUINT64, 0, COUNTER),
        [COPIES] = g_param_spec_uint64("copies", "Copies",
                                       "Frames that the sink copied, because upstream did not write them into the ring",
                                       0, G_MAXUINT64, 0, COUNTER)};
    for (guint id = CHANNEL; id < G_N_ELEMENTS(specs); id++)
        g_object_class_install_property(class, id, specs[id]);
}

static void finalize(GObject *object) {
    g_free(GST_SENNET_SINK(object)->channel);
    G_OBJECT_CLASS(gst_sennet_sink_parent_class)->finalize(object);
}

static void gst_sennet_sink_class_init(GstSennetSinkClass *class) {
    GObjectClass *object = G_OBJECT_CLASS(class);
    object->set_property = set_property;
    object->get_property = get_property;
    object->finalize = finalize;
    install_properties(object);

    GstElementClass *element = GST_ELEMENT_CLASS(class);
    element->change_state = change_state;
    gst_element_class_set_static_metadata(element, "sennet sink", "Sink/Video",
                                          "Publishes video to other processes through GPU memory", "sennet");
    image_add_pad_template(element, "sink", GST_PAD_SINK, cuda_is_built);

    GstBaseSinkClass *sink = GST_BASE_SINK_CLASS(class);
    sink->start = start;
    sink->stop = stop;
    sink->get_caps = get_caps;
    sink->set_caps = set_caps;
    sink->propose_allocation = propose_allocation;
    sink->query = on_query;
    sink->event = on_event;
    sink->wait_event = wait_event;
    sink->render = render;
    sink->unlock = stop_flowing;
    sink->unlock_stop = stop_flowing;
}

static void gst_sennet_sink_init(GstSennetSink *self) {
    self->slots = DEFAULT_SLOTS;
    self->consumers = 1;
    self->device = -1;
    self->lacks_cuda = !cuda_is_built;
    GstBaseSink *base = GST_BASE_SINK(self);
    gst_base_sink_set_sync(base, FALSE);                /* The consumers set the pace. */
    gst_base_sink_set_last_sample_enabled(base, FALSE); /* That would hold a slot. */
    self->base_chain = GST_PAD_CHAINFUNC(base->sinkpad);
    gst_pad_set_chain_function(base->sinkpad, chain);
}

/* sennetsrc: gives each frame of a channel as a buffer. */
#include <gst/base/gstpushsrc.h>

#include "cuda_memory.h"
#include "image.h"
#include "reader.h"
#include "slots.h"
#include "stamp.h"

/* A wait for a frame is made of steps of IDLE_MS. After ABSENT_STEPS of them, a producer counts as absent. */
enum { IDLE_MS = 100, ABSENT_STEPS = 30 };

/* How long the producer may take to tell the size of its ring. */
enum { ANSWER_MS = 1000 };

enum mode { MODE_EVERY, MODE_LATEST, MODE_WORKER };

static GType mode_type(void) {
    static const GEnumValue modes[] = {{MODE_EVERY, "Every frame, holding the producer back if need be", "every"},
                                       {MODE_LATEST, "The newest frame, never holding the producer back", "latest"},
                                       {MODE_WORKER, "A share of the frames of a work queue", "worker"},
                                       {0}};
    return g_enum_register_static("GstSennetSrcMode", modes);
}

G_DECLARE_FINAL_TYPE(GstSennetSrc, gst_sennet_src, GST, SENNET_SRC, GstPushSrc)

struct _GstSennetSrc { // NOLINT(bugprone-reserved-identifier): GObject chooses this name.
    GstPushSrc parent;
    char *channel; /* under the object's lock, as is a change of `consumer` */
    _Atomic int mode, device;
    _Atomic guint max_held;
    _Atomic bool reconnects, always_copies, is_live;
    _Atomic guint64 received, missed, copies;

    _Atomic bool is_unlocked;
    sn_consumer consumer;

    /* The rest belongs to the streaming thread. */
    char *name;
    enum { AWAITING_PRODUCER, AWAITING_NEW_CAPS, JOINED } stage;
    bool has_reported_hoarding;
    struct reader reader;
    struct timeline timeline;
};

G_DEFINE_TYPE(GstSennetSrc, gst_sennet_src, GST_TYPE_PUSH_SRC)

/* Returns whether to go on with the next producer. */
static bool survive_end(GstSennetSrc *self, const GError *end) {
    if (g_str_has_suffix(end->message, CAPS_HAVE_CHANGED)) {
        self->stage = AWAITING_NEW_CAPS;
        return true;
    }
    if (!self->reconnects)
        return false;
    self->stage = AWAITING_PRODUCER;
    GST_ELEMENT_WARNING(self, RESOURCE, READ, ("%s; waiting for another", end->message), (NULL));
    timeline_break(&self->timeline, GST_BASE_SRC(self));
    return true;
}

/* An element that keeps many buffers, as an encoder does, would fill the ring. So the consumers share half of the
 * slots, and then get copies. A copy would defeat `max-held` and `mode=latest`, and would finish a worker's frame
 * early. */
static guint lending_limit(GstSennetSrc *self) {
    sn_channel_stats stats = {.struct_size = sizeof stats};
    bool has_limit =
        self->mode == MODE_EVERY && !self->max_held && sn_channel_observe(self->name, ANSWER_MS, &stats) == SN_OK;
    guint half = stats.slots / 2, share = half / MAX(stats.consumer_count, 1);
    return has_limit ? MAX(share, MIN(half, 2)) : G_MAXUINT; /* 2, since a sink keeps a buffer until it has the next. */
}

/* Where no such limit applies, that element would otherwise hang with no word. */
static void report_if_hoarded(GstSennetSrc *self, bool is_at_max_held) {
    sn_channel_stats stats = {.struct_size = sizeof stats};
    guint held = self->reader.slots ? slots_count_out(self->reader.slots) : 0;
    self->has_reported_hoarding =
        is_at_max_held || (held > 1 && sn_channel_observe(self->name, 0, &stats) == SN_OK && stats.full);
    if (self->has_reported_hoarding)
        post_info(self,
                  "downstream holds %u frames of %s, and %s; if it needs more before it returns any, set copy=true",
                  held, self->name, is_at_max_held ? "max-held allows no more" : "the ring is full");
}

/* Called after each step in which no frame has come. Returns SN_PEER_GONE if none ever will. */
static sn_status idle(GstSennetSrc *self, int steps, bool is_at_max_held, bool *was_absent, GError **error) {
    /* A queue cannot end while a sink downstream keeps its last frame. This query makes it let go. */
    if (steps == 1 && self->mode == MODE_WORKER && self->stage == JOINED) {
        g_autoptr(GstQuery) drain = gst_query_new_drain();
        gst_pad_peer_query(GST_BASE_SRC_PAD(self), drain);
    }
    if (steps == ABSENT_STEPS && self->stage == AWAITING_PRODUCER)
        post_info(self, "waiting for a frame from %s: %s", self->name, sn_last_error());
    if (steps == ABSENT_STEPS && self->stage == JOINED && !self->has_reported_hoarding)
        report_if_hoarded(self, is_at_max_held);
    if (steps < ABSENT_STEPS || self->stage != AWAITING_NEW_CAPS)
        return SN_TIMEOUT;
    /* One more step follows the producer's absence, in which its end is seen if it had been joined. */
    if (*was_absent) {
        g_set_error(error, GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_READ,
                    "the producer of %s has gone after changing its caps", self->name);
        return SN_PEER_GONE;
    }
    sn_channel_stats stats = {.struct_size = sizeof stats};
    *was_absent = sn_channel_observe(self->name, 0, &stats) == SN_NOT_FOUND;
    return SN_TIMEOUT;
}

/* Downstream holds `max-held` frames. The descriptor becomes readable when it has returned one and a frame is there. */
static sn_status await_room(GstSennetSrc *self) {
    GPollFD ready = {.events = G_IO_IN};
    sn_status status = sn_consumer_descriptor(self->consumer, &ready.fd);
    if (status == SN_OK)
        g_poll(&ready, 1, WAIT_SLICE_MS);
    return status == SN_OK ? SN_TIMEOUT : status;
}

static GstFlowReturn receive(GstSennetSrc *self, sn_buffer *frame, sn_frame_info *info) {
    bool was_absent = false;
    for (int steps = 0; !self->is_unlocked;) {
        g_autoptr(GError) error = NULL;
        sn_status status = sn_consumer_receive(self->consumer, IDLE_MS, frame, info);
        bool is_at_max_held = status == SN_LIMIT && self->stage == JOINED;
        if (is_at_max_held)
            status = await_room(self);
        if (status == SN_CLOSED) /* A flush can restart the source, which then joins another producer. */
            self->stage = AWAITING_PRODUCER;
        if (status == SN_OK || status == SN_CLOSED)
            return status == SN_OK ? GST_FLOW_OK : GST_FLOW_EOS;
        if (status == SN_TIMEOUT)
            status = idle(self, steps += steps <= ABSENT_STEPS, is_at_max_held, &was_absent, &error);
        else
            succeeded(status, &error);
        if (status == SN_PEER_GONE && survive_end(self, error))
            steps = was_absent = false;
        else if (status != SN_TIMEOUT && status != SN_INTERRUPTED)
            return post_error(self, g_steal_pointer(&error));
    }
    return GST_FLOW_FLUSHING;
}

static GstFlowReturn create(GstPushSrc *base, GstBuffer **buffer) {
    GstSennetSrc *self = GST_SENNET_SRC(base);
    sn_buffer frame;
    sn_frame_info info = {.struct_size = sizeof info};
    GstFlowReturn flow = receive(self, &frame, &info);
    if (flow != GST_FLOW_OK)
        return flow;
    GError *error = NULL;
    if (self->stage != JOINED && !reader_meet(&self->reader, self->consumer, lending_limit(self), &error))
        flow = post_error(self, error);
    /* A copy releases the frame, and its user bytes with it. */
    struct stamp user;
    info.user_size = MIN(info.user_size, sizeof user);
    info.user = memcpy(&user, info.user, info.user_size);
    bool is_copy = false;
    if (flow == GST_FLOW_OK) {
        self->stage = JOINED;
        flow = reader_read(&self->reader, GST_BASE_SRC(self), frame, &info, buffer, &is_copy);
    }
    if (flow != GST_FLOW_OK) {
        if (self->mode != MODE_WORKER || sn_frame_hand_back(frame) != SN_OK)
            sn_buffer_release(frame);
        return flow;
    }
    timeline_place(&self->timeline, GST_BASE_SRC(self), &info, &self->reader.layout, *buffer);
    self->received++;
    self->missed += info.missed;
    self->copies += is_copy;
    return GST_FLOW_OK;
}

static GstCaps *get_caps(GstBaseSrc *base, GstCaps *filter) {
    g_autoptr(GstCaps) caps = reader_possible_caps(&GST_SENNET_SRC(base)->reader, base);
    return filter ? gst_caps_intersect_full(filter, caps, GST_CAPS_INTERSECT_FIRST) : g_steal_pointer(&caps);
}

static gboolean negotiate(GstBaseSrc *base) {
    return reader_negotiate(&GST_SENNET_SRC(base)->reader, base);
}

/* The source uses no pool of downstream's, so the base class must not start one. */
static gboolean decide_allocation(GstBaseSrc *base, GstQuery *query) {
    GST_SENNET_SRC(base)->reader.takes_video_meta =
        gst_query_find_allocation_meta(query, GST_VIDEO_META_API_TYPE, NULL);
    while (gst_query_get_n_allocation_pools(query) > 0)
        gst_query_remove_nth_allocation_pool(query, 0);
    return TRUE;
}

/* The base class asks about allocation even before there are caps, which some sinks cannot bear. */
static GstPadProbeReturn drop_early_allocation(GstPad *pad, GstPadProbeInfo *probe, gpointer unused) {
    bool is_early = GST_QUERY_TYPE(probe->data) == GST_QUERY_ALLOCATION && !gst_pad_has_current_caps(pad);
    return is_early ? GST_PAD_PROBE_DROP : GST_PAD_PROBE_OK;
}

static gboolean on_query(GstBaseSrc *base, GstQuery *query) {
    if (GST_QUERY_TYPE(query) == GST_QUERY_LATENCY) {
        /* The channel keeps frames while downstream waits. The base class would say that none can wait. */
        gst_query_set_latency(query, gst_base_src_is_live(base), 0, GST_CLOCK_TIME_NONE);
        return TRUE;
    }
    return gpu_answer_query(GST_ELEMENT(base), GST_SENNET_SRC(base)->device, query) ||
           GST_BASE_SRC_CLASS(gst_sennet_src_parent_class)->query(base, query);
}

static void set_consumer(GstSennetSrc *self, sn_consumer consumer) {
    GST_OBJECT_LOCK(self);
    sn_consumer old = self->consumer;
    self->consumer = consumer;
    GST_OBJECT_UNLOCK(self);
    sn_consumer_release(old);
}

static gboolean stop(GstBaseSrc *base) {
    GstSennetSrc *self = GST_SENNET_SRC(base);
    set_consumer(self, (sn_consumer){0});
    reader_clear(&self->reader, base);
    g_clear_pointer(&self->name, g_free);
    return TRUE;
}

/* The consumer always reconnects. Then starting does not wait, and a change of caps can be followed. */
static bool open_consumer(GstSennetSrc *self, GError **error) {
    sn_consumer_options options = {.struct_size = sizeof options,
                                   .latest = self->mode == MODE_LATEST,
                                   .worker = self->mode == MODE_WORKER,
                                   .max_held = self->max_held,
                                   .reconnect = true};
    struct gpu *gpu = gpu_open_for(GST_ELEMENT(self), self->device, GPU_READER, error);
    if (!gpu)
        return false;
    if (self->device >= 0)
        options.device = gpu->device;
    gpu_unref(gpu);
    sn_consumer consumer;
    if (!succeeded(sn_consumer_open(self->name, &options, 0, &consumer), error))
        return false;
    set_consumer(self, consumer);
    return true;
}

static gboolean start(GstBaseSrc *base) {
    GstSennetSrc *self = GST_SENNET_SRC(base);
    self->stage = AWAITING_PRODUCER;
    self->has_reported_hoarding = false;
    self->timeline = (struct timeline){0};
    self->reader.always_copies = self->always_copies;
    self->received = self->missed = self->copies = 0;
    g_object_get(self, "channel", &self->name, NULL);
    GError *error = NULL;
    if (require_channel(self->name, &error) && open_consumer(self, &error))
        return TRUE;
    post_error(self, error);
    stop(base);
    return FALSE;
}

static gboolean unlock(GstBaseSrc *base) {
    GstSennetSrc *self = GST_SENNET_SRC(base);
    self->is_unlocked = true;
    GST_OBJECT_LOCK(self);
    sn_consumer consumer = self->consumer;
    GST_OBJECT_UNLOCK(self);
    return !consumer.id || sn_consumer_interrupt(consumer) == SN_OK;
}

static gboolean unlock_stop(GstBaseSrc *base) {
    GST_SENNET_SRC(base)->is_unlocked = false;
    return TRUE;
}

enum property { CHANNEL = 1, MODE, RECONNECT, IS_LIVE, MAX_HELD, COPY, DEVICE, RECEIVED, MISSED, COPIES };

static void set_property(GObject *object, guint id, const GValue *value, GParamSpec *spec) {
    GstSennetSrc *self = GST_SENNET_SRC(object);
    switch (id) {
    case CHANNEL:
        GST_OBJECT_LOCK(self);
        g_free(self->channel);
        self->channel = g_value_dup_string(value);
        GST_OBJECT_UNLOCK(self);
        break;
    case MODE:
        self->mode = g_value_get_enum(value);
        break;
    case RECONNECT:
        self->reconnects = g_value_get_boolean(value);
        break;
    case IS_LIVE:
        self->is_live = g_value_get_boolean(value);
        break;
    case MAX_HELD:
        self->max_held = g_value_get_uint(value);
        break;
    case COPY:
        self->always_copies = g_value_get_boolean(value);
        break;
    case DEVICE:
        self->device = g_value_get_int(value);
        break;
    default:
        G_OBJECT_WARN_INVALID_PROPERTY_ID(object, id, spec);
    }
    gst_base_src_set_live(GST_BASE_SRC(self), self->is_live || self->mode == MODE_LATEST);
}

static void get_property(GObject *object, guint id, GValue *value, GParamSpec *spec) {
    GstSennetSrc *self = GST_SENNET_SRC(object);
    switch (id) {
    case CHANNEL:
        GST_OBJECT_LOCK(self);
        g_value_set_string(value, self->channel);
        GST_OBJECT_UNLOCK(self);
        break;
    case MODE:
        g_value_set_enum(value, self->mode);
        break;
    case RECONNECT:
        g_value_set_boolean(value, self->reconnects);
        break;
    case IS_LIVE:
        g_value_set_boolean(value, self->is_live);
        break;
    case MAX_HELD:
        g_value_set_uint(value, self->max_held);
        break;
    case COPY:
        g_value_set_boolean(value, self->always_copies);
        break;
    case DEVICE:
        g_value_set_int(value, self->device);
        break;
    case RECEIVED:
        g_value_set_uint64(value, self->received);
        break;
    case MISSED:
        g_value_set_uint64(value, self->missed);
        break;
    case COPIES:
        g_value_set_uint64(value, self->copies);
        break;
    default:
        G_OBJECT_WARN_INVALID_PROPERTY_ID(object, id, spec);
    }
}

static void install_properties(GObjectClass *class) {
    GParamSpec *specs[] = {
        [CHANNEL] =
            g_param_spec_string("channel", "Channel", "The channel's name, or the path of its socket", NULL, SETTING),
        [MODE] = g_param_spec_enum("mode", "Mode", "Which frames to take", mode_type(), MODE_EVERY, SETTING),
        [RECONNECT] =
            g_param_spec_boolean("reconnect", "Reconnect",
                                 "When the producer dies or fails, send a gap and wait for another", FALSE, SETTING),
        [IS_LIVE] = g_param_spec_boolean("is-live", "Is live",
                                         "Be a live source, and stamp frames as they arrive. mode=latest implies this",
                                         FALSE, SETTING),
        [MAX_HELD] = g_param_spec_uint("max-held", "Maximum held",
                                       "How many slots downstream may hold at once (0 = 2 with mode=latest, or else "
                                       "a share of half of the ring, and then copies)",
                                       0, SN_MAX_SLOTS, 0, SETTING),
        [COPY] =
            g_param_spec_boolean("copy", "Copy", "Copy each frame, so that downstream holds no slot", FALSE, SETTING),
        [DEVICE] = g_param_spec_int("cuda-device-id", "CUDA device",
                                    "The GPU that reads the frames (-1 = the producer's)", -1, G_MAXINT, -1, SETTING),
        [RECEIVED] = g_param_spec_uint64("received", "Received", "Frames received since the stream started", 0,
                                         G_MAXUINT64, 0, COUNTER),
        [MISSED] =
            g_param_spec_uint64("missed", "Missed", "Frames that mode=latest has skipped", 0, G_MAXUINT64, 0, COUNTER),
        [COPIES] = g_param_spec_uint64("copies", "Copies", "Frames that the source copied out of the ring", 0,
                                       G_MAXUINT64, 0, COUNTER)};
    for (guint id = CHANNEL; id < G_N_ELEMENTS(specs); id++)
        g_object_class_install_property(class, id, specs[id]);
}

static void finalize(GObject *object) {
    g_free(GST_SENNET_SRC(object)->channel);
    G_OBJECT_CLASS(gst_sennet_src_parent_class)->finalize(object);
}

static void gst_sennet_src_class_init(GstSennetSrcClass *class) {
    GObjectClass *object = G_OBJECT_CLASS(class);
    object->set_property = set_property;
    object->get_property = get_property;
    object->finalize = finalize;
    install_properties(object);

    GstElementClass *element = GST_ELEMENT_CLASS(class);
    gst_element_class_set_static_metadata(element, "sennet source", "Source/Video",
                                          "Receives video from another process through GPU memory", "sennet");
    image_add_pad_template(element, "src", GST_PAD_SRC, cuda_is_built);

    GstBaseSrcClass *source = GST_BASE_SRC_CLASS(class);
    source->start = start;
    source->stop = stop;
    source->get_caps = get_caps;
    source->negotiate = negotiate;
    source->decide_allocation = decide_allocation;
    source->query = on_query;
    source->unlock = unlock;
    source->unlock_stop = unlock_stop;
    GST_PUSH_SRC_CLASS(class)->create = create;
}

static void gst_sennet_src_init(GstSennetSrc *self) {
    self->device = -1;
    gst_base_src_set_format(GST_BASE_SRC(self), GST_FORMAT_TIME);
    gst_pad_add_probe(GST_BASE_SRC_PAD(self), GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM, drop_early_allocation, NULL, NULL);
}

#include "writer.h"

#include "image.h"
#include "slots.h"

/* How many slices of waiting it takes to conclude that upstream will return no slot, and that a pause will last. */
enum { HOARDING_SLICES = HOARDING_MS / WAIT_SLICE_MS, PAUSE_SLICES = 50 };

static void ring_clear(gpointer data) {
    struct ring *ring = data;
    g_clear_pointer(&ring->slots, slots_unref);
    gst_caps_unref(ring->caps);
}

static void ring_unref(struct ring *ring) {
    g_atomic_rc_box_release_full(ring, ring_clear);
}

struct writer *writer_new(struct gpu *gpu) {
    struct writer *writer = g_atomic_rc_box_new0(struct writer);
    writer->gpu = gpu;
    g_mutex_init(&writer->lock);
    return writer;
}

struct writer *writer_ref(struct writer *writer) {
    return g_atomic_rc_box_acquire(writer);
}

static void writer_clear(gpointer data) {
    struct writer *writer = data;
    gpu_unref(writer->gpu);
    g_mutex_clear(&writer->lock);
}

void writer_unref(struct writer *writer) {
    g_atomic_rc_box_release_full(writer, writer_clear);
}

static void set_ring(struct writer *writer, struct ring *ring) {
    g_mutex_lock(&writer->lock);
    struct ring *old = writer->ring;
    writer->ring = ring;
    g_mutex_unlock(&writer->lock);
    g_clear_pointer(&old, ring_unref);
}

bool writer_open(struct writer *writer, const char *name, GstCaps *caps, sn_producer_options options, GError **error) {
    struct ring ring = {.lending_limit = options.slots / 4};
    g_autofree char *text = gst_caps_to_string(caps);
    if (!gst_video_info_from_caps(&ring.layout, caps)) {
        g_set_error(error, GST_STREAM_ERROR, GST_STREAM_ERROR_FORMAT, "the caps describe no image: %s", text);
        return false;
    }
    image_lay_out_for_cuda(&ring.layout);
    image_describe(&ring.layout, ring.parts);
    sn_description description = {sizeof description, (uint32_t)strlen(text), text, CAPS_MEDIA_TYPE};
    if (GST_VIDEO_INFO_N_PLANES(&ring.layout) == 1) { /* Only then is a frame one array. */
        description.element = ring.parts[0].element;
        description.rank = ring.parts[0].rank;
        memcpy(description.shape, ring.parts[0].shape, description.rank * sizeof *description.shape);
    }
    options.description = &description;
    /* Beside upstream's loans, there is one for the sink's copies and one that is never published. That one keeps the
     * ring mapped after the channel has ended, for as long as upstream may read a buffer that it has pushed. */
    options.loans = ring.lending_limit + 2;
    sn_buffer anchor;
    if (!succeeded(sn_producer_create(writer->gpu->device, name, ring.layout.size, &options, &ring.producer), error) ||
        !succeeded(sn_producer_loan(ring.producer, 0, &anchor), error)) {
        sn_producer_release(ring.producer);
        return false;
    }
    ring.caps = gst_caps_ref(caps);
    ring.slots = slots_new(writer->gpu, &ring.layout, anchor);
    set_ring(writer, g_atomic_rc_box_dup(sizeof ring, &ring));
    GST_INFO("opened %s with %u slots of %zu bytes for %s", name, options.slots, ring.layout.size, text);
    return true;
}

void writer_close(struct writer *writer, const char *failure) {
    if (!writer->ring)
        return;
    GST_INFO("ending the channel: %s", failure ? failure : "the stream has ended");
    if (failure && sn_producer_fail(writer->ring->producer, failure) != SN_OK)
        GST_WARNING("%s", sn_last_error());
    sn_producer_release(writer->ring->producer);
    set_ring(writer, NULL);
}

/* The channel frees a slot when its consumers are done, but upstream may still read the buffer that it pushed. Such a
 * slot is passed over. */
static sn_status loan_unused_slot(struct writer *writer, struct ring *ring, sn_buffer *frame, void **address) {
    for (guint tries = 0; tries <= ring->lending_limit; tries++) {
        sn_status status = sn_producer_loan(ring->producer, WAIT_SLICE_MS, frame);
        if (status == SN_OK)
            status = sn_buffer_address(*frame, writer->gpu->stream, address);
        if (status == SN_OK && !slots_is_out(ring->slots, *address))
            return SN_OK;
        sn_buffer_release(*frame);
        if (status != SN_OK && status != SN_LIMIT) /* Two pools at once can exceed the limit for a moment. */
            return status;
    }
    g_usleep(G_TIME_SPAN_MILLISECOND);
    return SN_TIMEOUT;
}

sn_status writer_loan(struct writer *writer, sn_buffer *frame) {
    void *address;
    return loan_unused_slot(writer, writer->ring, frame, &address);
}

enum obstacle { NO_OBSTACLE, NO_RING, UPSTREAM_HAS_ENOUGH, CONSUMERS_HAVE_ALL };

static enum obstacle try_lending(struct writer *writer, const GstVideoInfo *image, int patience_ms,
                                 GstBuffer **buffer) {
    g_mutex_lock(&writer->lock);
    struct ring *ring = writer->ring ? g_atomic_rc_box_acquire(writer->ring) : NULL;
    g_mutex_unlock(&writer->lock);
    enum obstacle obstacle = NO_RING;
    if (ring && ring->layout.finfo == image->finfo && ring->layout.width == image->width &&
        ring->layout.height == image->height)
        obstacle = slots_await_fewer(ring->slots, ring->lending_limit, patience_ms) ? NO_OBSTACLE : UPSTREAM_HAS_ENOUGH;
    if (obstacle == NO_OBSTACLE) {
        sn_buffer frame;
        void *address;
        sn_status status = loan_unused_slot(writer, ring, &frame, &address);
        if (status == SN_OK)
            *buffer = slots_lend(ring->slots, frame, address, false);
        else /* The sink will meet any failure too, and report it. */
            obstacle = status == SN_TIMEOUT ? CONSUMERS_HAVE_ALL : NO_RING;
    }
    g_clear_pointer(&ring, ring_unref);
    return obstacle;
}

GstBuffer *writer_lend(struct writer *writer, GstBufferPool *pool, const GstVideoInfo *image,
                       _Atomic bool *is_hoarded) {
    GstBuffer *buffer = NULL;
    for (int idle_slices = 0; !GST_BUFFER_POOL_IS_FLUSHING(pool);) {
        enum obstacle obstacle = try_lending(writer, image, *is_hoarded ? 0 : WAIT_SLICE_MS, &buffer);
        bool has_buffer = writer->has_buffer;
        idle_slices = obstacle == UPSTREAM_HAS_ENOUGH && !has_buffer ? idle_slices + 1 : 0;
        if (idle_slices == HOARDING_SLICES)
            *is_hoarded = true;
        bool waits = obstacle == UPSTREAM_HAS_ENOUGH  ? !*is_hoarded
                     : obstacle == CONSUMERS_HAVE_ALL ? has_buffer || writer->is_flowing
                                                      : obstacle == NO_RING && has_buffer;
        /* Another branch of the pipeline may need more frames from this thread before the pause can end. */
        if (!waits || (has_buffer && !writer->is_flowing && ++writer->paused_slices > PAUSE_SLICES))
            break;
        if (obstacle == NO_RING)
            g_usleep(WAIT_SLICE_MS * G_TIME_SPAN_MILLISECOND);
    }
    return buffer;
}

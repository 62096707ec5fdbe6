#include "slots.h"

#include "cuda_memory.h"
#include "image.h"

struct slots {
    struct gpu *gpu;
    GstVideoInfo layout;
    sn_buffer anchor;
    GMutex lock; /* for the rest, and for each slot */
    GCond returned;
    GHashTable *by_address;
    guint out_count;
};

/* It belongs to its memory. While it is out, it has a reference to `owner`. Otherwise `owner` has one to the memory. */
struct slot {
    struct slots *owner;
    GstMemory *memory;
    sn_buffer frame;
    bool is_out;
};

static GQuark slot_quark(void) {
    return g_quark_from_static_string("sennet-slot");
}

static struct slot *slot_of(GstMemory *memory) {
    return gst_mini_object_get_qdata(GST_MINI_OBJECT(memory), slot_quark());
}

static void free_slot(gpointer data) {
    GstMemory *memory = ((struct slot *)data)->memory;
    GST_MINI_OBJECT(memory)->dispose = NULL;
    gst_memory_unref(memory);
}

struct slots *slots_new(struct gpu *gpu, const GstVideoInfo *layout, sn_buffer anchor) {
    struct slots *slots = g_atomic_rc_box_new0(struct slots);
    *slots =
        (struct slots){gpu_ref(gpu), *layout, anchor, .by_address = g_hash_table_new_full(NULL, NULL, NULL, free_slot)};
    g_mutex_init(&slots->lock);
    g_cond_init(&slots->returned);
    return slots;
}

static void slots_clear(gpointer data) {
    struct slots *slots = data;
    if (slots->gpu->cuda_context && sn_stream_synchronize(slots->gpu->stream, SN_FOREVER) != SN_OK)
        GST_WARNING("%s", sn_last_error());
    g_hash_table_unref(slots->by_address);
    sn_buffer_release(slots->anchor);
    gpu_unref(slots->gpu);
    g_cond_clear(&slots->returned);
    g_mutex_clear(&slots->lock);
}

void slots_unref(struct slots *slots) {
    g_atomic_rc_box_release_full(slots, slots_clear);
}

/* The memory's last reference has gone. This takes a new one, so that the memory is not freed. */
static gboolean on_unused(GstMiniObject *memory) {
    struct slot *slot = slot_of(GST_MEMORY_CAST(gst_mini_object_ref(memory)));
    struct slots *slots = slot->owner;
    g_mutex_lock(&slots->lock);
    sn_buffer_release(slot->frame);
    slot->frame = (sn_buffer){0};
    slot->is_out = false;
    slots->out_count--;
    g_cond_broadcast(&slots->returned);
    g_mutex_unlock(&slots->lock);
    slots_unref(slots);
    return FALSE;
}

static struct slot *add_slot(struct slots *slots, void *address) {
    size_t size = slots->layout.size;
    GstMemory *memory = slots->gpu->cuda_context ? cuda_wrap(slots->gpu, &slots->layout, address)
                                                 : gst_memory_new_wrapped(0, address, size, 0, size, NULL, NULL);
    struct slot *slot = g_new(struct slot, 1);
    *slot = (struct slot){slots, memory};
    gst_mini_object_set_qdata(GST_MINI_OBJECT(memory), slot_quark(), slot, g_free);
    GST_MINI_OBJECT(memory)->dispose = on_unused;
    g_hash_table_insert(slots->by_address, address, slot);
    return slot;
}

GstBuffer *slots_lend(struct slots *slots, sn_buffer frame, void *address, bool read_only) {
    g_mutex_lock(&slots->lock);
    struct slot *slot = g_hash_table_lookup(slots->by_address, address);
    slot = slot ? slot : add_slot(slots, address);
    *slot = (struct slot){g_atomic_rc_box_acquire(slots), slot->memory, frame, true};
    slots->out_count++;
    g_mutex_unlock(&slots->lock);
    GstMemory *memory = slot->memory;
    memory->offset = 0; /* The last user may have resized it. */
    memory->size = slots->layout.size;
    if (slots->gpu->cuda_context)
        cuda_renew(memory);
    GST_MINI_OBJECT_FLAG_UNSET(memory, (guint)GST_MEMORY_FLAG_READONLY);
    GST_MINI_OBJECT_FLAG_SET(memory, read_only ? GST_MEMORY_FLAG_READONLY : 0);
    return image_buffer_new(memory, &slots->layout);
}

/* An element may have cropped or flipped the image by changing only its GstVideoMeta. */
static bool has_own_layout(const struct slots *slots, GstBuffer *buffer) {
    const GstVideoMeta *meta = gst_buffer_get_video_meta(buffer);
    if (!meta || gst_buffer_get_size(buffer) != slots->layout.size)
        return false;
    GstVideoInfo layout = slots->layout;
    memcpy(layout.offset, meta->offset, sizeof layout.offset);
    memcpy(layout.stride, meta->stride, sizeof layout.stride);
    return image_has_layout(&layout, &slots->layout);
}

sn_buffer slots_take_frame(struct slots *slots, GstBuffer *buffer) {
    struct slot *slot = gst_buffer_n_memory(buffer) == 1 ? slot_of(gst_buffer_peek_memory(buffer, 0)) : NULL;
    if (!slot || slot->owner != slots || !has_own_layout(slots, buffer) ||
        (slots->gpu->cuda_context && !cuda_flush(slot->memory)))
        return (sn_buffer){0};
    g_mutex_lock(&slots->lock);
    sn_buffer frame = slot->frame;
    slot->frame = (sn_buffer){0};
    GST_MINI_OBJECT_FLAG_SET(slot->memory, GST_MEMORY_FLAG_READONLY);
    g_mutex_unlock(&slots->lock);
    return frame;
}

bool slots_is_out(struct slots *slots, void *address) {
    g_mutex_lock(&slots->lock);
    const struct slot *slot = g_hash_table_lookup(slots->by_address, address);
    bool is_out = slot && slot->is_out;
    g_mutex_unlock(&slots->lock);
    return is_out;
}

guint slots_count_out(struct slots *slots) {
    g_mutex_lock(&slots->lock);
    guint count = slots->out_count;
    g_mutex_unlock(&slots->lock);
    return count;
}

bool slots_await_fewer(struct slots *slots, guint limit, int timeout_ms) {
    gint64 deadline = g_get_monotonic_time() + timeout_ms * G_TIME_SPAN_MILLISECOND;
    g_mutex_lock(&slots->lock);
    while (slots->out_count >= limit && g_cond_wait_until(&slots->returned, &slots->lock, deadline)) {
    }
    bool are_fewer = slots->out_count < limit;
    g_mutex_unlock(&slots->lock);
    return are_fewer;
}

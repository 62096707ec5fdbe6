/* A loan loses its slot when it is published, so each is a new buffer that is never reused. The ordinary buffers are
 * kept and reused by GstBufferPool. */
#include "pool.h"

#include "cuda_memory.h"
#include "image.h"

/* The pool has one of two parent types, so its own fields are attached to it. */
struct pool {
    struct gpu *gpu;
    struct writer *writer;
    bool in_cuda;
    GstVideoInfo usual_layout;
    bool lends;
    _Atomic bool is_hoarded;
};

static GstBufferPoolClass *base_class; /* The CUDA pool's own methods are bypassed. */
static GQuark fields_quark, loan_quark;

static struct pool *fields_of(GstBufferPool *pool) {
    return g_object_get_qdata(G_OBJECT(pool), fields_quark);
}

static void free_fields(gpointer data) {
    struct pool *self = data;
    g_clear_pointer(&self->writer, writer_unref);
    gpu_unref(self->gpu);
    g_free(self);
}

static const char **get_options(GstBufferPool *pool) {
    static const char *options[] = {GST_BUFFER_POOL_OPTION_VIDEO_META, NULL};
    return options;
}

static GstFlowReturn alloc_buffer(GstBufferPool *pool, GstBuffer **buffer, GstBufferPoolAcquireParams *params) {
    struct pool *self = fields_of(pool);
    GstVideoInfo layout = self->usual_layout;
    GstMemory *memory =
        self->in_cuda ? cuda_allocate(self->gpu, &layout) : gst_allocator_alloc(NULL, layout.size, NULL);
    *buffer = memory ? image_buffer_new(memory, &layout) : NULL;
    return memory ? GST_FLOW_OK : GST_FLOW_ERROR;
}

static gboolean set_config(GstBufferPool *pool, GstStructure *config) {
    struct pool *self = fields_of(pool);
    GstCaps *caps;
    guint min;
    g_autoptr(GstBuffer) sample = NULL;
    if (!gst_buffer_pool_config_get_params(config, &caps, NULL, &min, NULL) || !caps ||
        image_caps_name_cuda(caps) != self->in_cuda || !gst_video_info_from_caps(&self->usual_layout, caps) ||
        alloc_buffer(pool, &sample, NULL) != GST_FLOW_OK)
        return FALSE;
    /* A loan's rows are padded, which only an element that reads GstVideoMeta can know. All CUDA elements do. */
    self->lends = self->writer && gpu_can_lend(self->gpu, self->in_cuda) &&
                  (self->in_cuda || gst_buffer_pool_config_has_option(config, GST_BUFFER_POOL_OPTION_VIDEO_META));
    gst_buffer_pool_config_set_params(config, caps, (guint)gst_buffer_get_size(sample), min, 0);
    return base_class->set_config(pool, config);
}

static GstFlowReturn acquire_buffer(GstBufferPool *pool, GstBuffer **buffer, GstBufferPoolAcquireParams *params) {
    struct pool *self = fields_of(pool);
    *buffer = self->lends ? writer_lend(self->writer, pool, &self->usual_layout, &self->is_hoarded) : NULL;
    if (!*buffer)
        return base_class->acquire_buffer(pool, buffer, params);
    gst_mini_object_set_qdata(GST_MINI_OBJECT(*buffer), loan_quark, pool, NULL);
    return GST_FLOW_OK;
}

static bool is_loan(GstBuffer *buffer) {
    return gst_mini_object_get_qdata(GST_MINI_OBJECT(buffer), loan_quark);
}

static void reset_buffer(GstBufferPool *pool, GstBuffer *buffer) {
    if (!is_loan(buffer))
        base_class->reset_buffer(pool, buffer);
}

static void release_buffer(GstBufferPool *pool, GstBuffer *buffer) {
    if (is_loan(buffer))
        gst_buffer_unref(buffer);
    else
        base_class->release_buffer(pool, buffer);
}

static void init_class(gpointer data, gpointer unused) {
    GstBufferPoolClass *class = data;
    base_class = g_type_class_peek(GST_TYPE_BUFFER_POOL);
    fields_quark = g_quark_from_static_string("sennet-pool");
    loan_quark = g_quark_from_static_string("sennet-loan");
    class->get_options = get_options;
    class->set_config = set_config;
    class->start = base_class->start;
    class->stop = base_class->stop;
    class->alloc_buffer = alloc_buffer;
    class->acquire_buffer = acquire_buffer;
    class->reset_buffer = reset_buffer;
    class->release_buffer = release_buffer;
}

static GType pool_type(bool in_cuda) {
    static gsize types[2];
    if (g_once_init_enter(&types[in_cuda])) {
        GTypeQuery parent;
        g_type_query(in_cuda ? cuda_pool_type() : GST_TYPE_BUFFER_POOL, &parent);
        g_once_init_leave(&types[in_cuda],
                          g_type_register_static_simple(parent.type, in_cuda ? "GstSennetCudaPool" : "GstSennetPool",
                                                        parent.class_size, init_class, parent.instance_size, NULL, 0));
    }
    return types[in_cuda];
}

GstBufferPool *pool_new(struct gpu *gpu, struct writer *writer, GstCaps *caps, GError **error) {
    struct pool *self = g_new(struct pool, 1);
    *self = (struct pool){gpu_ref(gpu), writer ? writer_ref(writer) : NULL,
                          gpu->cuda_context && image_caps_name_cuda(caps)};
    GstBufferPool *pool = gst_object_ref_sink(g_object_new(pool_type(self->in_cuda), NULL));
    g_object_set_qdata_full(G_OBJECT(pool), fields_quark, self, free_fields);
    GstStructure *config = gst_buffer_pool_get_config(pool);
    gst_buffer_pool_config_set_params(config, caps, 0, 0, 0);
    if (self->in_cuda)
        cuda_prepare_pool(gpu, pool, config);
    if (gst_buffer_pool_set_config(pool, config))
        return pool;
    gst_object_unref(pool);
    g_autofree char *text = gst_caps_to_string(caps);
    g_set_error(error, GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_NO_SPACE_LEFT, "cannot allocate a buffer for %s", text);
    return NULL;
}

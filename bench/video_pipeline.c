/* video_pipeline send SINK FRAMES FPS TIMES, or video_pipeline receive SOURCE FRAMES 0 TIMES: one side of the benchmark
 * of GStreamer's elements. It is the same code for sennet's elements and for cudaipc's. With "find" for its role, it
 * looks for an element.
 *
 * The sender takes each 1080p NV12 buffer from the sink's pool and fills it on the GPU, as a converter would. The
 * receiver queues a copy of each frame's first bytes. Neither waits for the GPU. */
#define GST_USE_UNSTABLE_API
#include <dlfcn.h>
#include <gst/cuda/gstcuda.h>
#include <stdio.h>
#include <unistd.h>

#include "video.h"

#define CAPS "video/x-raw(memory:CUDAMemory), format=NV12, width=1920, height=1080, framerate=60/1"

static struct video_times times;
static guint frame_count;

static void expect(gboolean holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "video_pipeline: %s failed\n", what);
        _exit(1);
    }
}

static double now_us(void) {
    return (double)gst_util_get_timestamp() / 1e3;
}

static void say(void) {
    expect(write(VIDEO_SOCKET, "", 1) == 1, "writing to the benchmark");
}

static void await_word(void) {
    expect(read(VIDEO_SOCKET, &(char){0}, 1) == 1, "reading from the benchmark");
}

static GstBusSyncReply on_message(GstBus *bus, GstMessage *message, gpointer unused) {
    GError *error;
    if (GST_MESSAGE_TYPE(message) == GST_MESSAGE_ERROR) {
        gst_message_parse_error(message, &error, NULL);
        expect(FALSE, error->message);
    }
    return GST_BUS_PASS;
}

static GstElement *build(const char *before, const char *after) {
    g_autofree char *text = g_strconcat(before, after, NULL);
    GError *error = NULL;
    GstElement *pipeline = gst_parse_launch(text, &error);
    expect(!error, error ? error->message : "");
    gst_bus_set_sync_handler(GST_ELEMENT_BUS(pipeline), on_message, NULL, NULL);
    return pipeline;
}

static GstPad *pad_named(GstElement *pipeline, const char *element, const char *pad) {
    return gst_element_get_static_pad(gst_bin_get_by_name(GST_BIN(pipeline), element), pad);
}

/* Maps a buffer and enters its context. */
static CUstream enter(GstBuffer *buffer, GstMapInfo *map, GstMapFlags access) {
    expect(gst_buffer_map(buffer, map, access | GST_MAP_CUDA) && gst_is_cuda_memory(map->memory), "mapping a buffer");
    gst_cuda_context_push(GST_CUDA_MEMORY_CAST(map->memory)->context);
    return gst_cuda_stream_get_handle(gst_cuda_memory_get_stream(GST_CUDA_MEMORY_CAST(map->memory)));
}

static void leave(GstBuffer *buffer, GstMapInfo *map) {
    gst_cuda_context_pop(NULL);
    gst_buffer_unmap(buffer, map);
}

static GstBufferPool *negotiate(GstPad *pad) {
    GstCaps *caps = gst_caps_from_string(CAPS);
    GstSegment segment;
    gst_segment_init(&segment, GST_FORMAT_TIME);
    GstQuery *query = gst_query_new_allocation(caps, TRUE);
    expect(gst_pad_send_event(pad, gst_event_new_stream_start("bench")) &&
               gst_pad_send_event(pad, gst_event_new_caps(caps)) &&
               gst_pad_send_event(pad, gst_event_new_segment(&segment)) && gst_pad_query(pad, query) &&
               gst_query_get_n_allocation_pools(query) > 0,
           "negotiating");
    GstBufferPool *pool;
    gst_query_parse_nth_allocation_pool(query, 0, &pool, NULL, NULL, NULL);
    expect(pool && gst_buffer_pool_set_active(pool, TRUE), "starting the sink's pool");
    return pool;
}

/* gstreamer-cuda does not wrap this call. */
typedef CUresult fill_function(CUdeviceptr, unsigned, size_t, CUstream);
static fill_function *find_fill(void) {
    union {
        gpointer address;
        fill_function *function;
    } fill;
    expect((fill.address = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemsetD32Async")) != NULL, "loading the driver");
    return fill.function;
}

static void send_frames(const char *sink, guint fps) {
    GstElement *pipeline = build("identity name=first silent=true ! ", sink);
    expect(gst_element_set_state(pipeline, GST_STATE_PLAYING) != GST_STATE_CHANGE_FAILURE, "starting");
    GstPad *pad = pad_named(pipeline, "first", "sink");
    GstBufferPool *pool = negotiate(pad);
    fill_function *fill = find_fill();
    say();
    await_word();
    for (guint number = 1; number <= frame_count; number++) {
        GstBuffer *buffer;
        GstMapInfo map;
        if (fps || number <= VIDEO_WARM_UP)
            g_usleep(G_USEC_PER_SEC / (fps ? fps : 200));
        expect(gst_buffer_pool_acquire_buffer(pool, &buffer, NULL) == GST_FLOW_OK, "taking a buffer");
        times.of_frame[number] = now_us();
        CUstream stream = enter(buffer, &map, GST_MAP_WRITE);
        expect(!fill((CUdeviceptr)map.data, number, map.size / 4, stream), "filling a frame");
        leave(buffer, &map);
        expect(gst_pad_chain(pad, buffer) == GST_FLOW_OK, "pushing a buffer");
    }
    say();
}

static struct {
    GMutex lock;
    GstCudaContext *context;
    CUdeviceptr numbers;
    double times[VIDEO_MAX_FRAMES];
    guint count;
} arrivals;

static GstPadProbeReturn on_buffer(GstPad *pad, GstPadProbeInfo *probe, gpointer unused) {
    g_mutex_lock(&arrivals.lock);
    expect(arrivals.count < frame_count, "counting frames");
    arrivals.times[arrivals.count] = now_us();
    GstMapInfo map;
    CUstream stream = enter(probe->data, &map, GST_MAP_READ);
    if (!arrivals.context) {
        arrivals.context = GST_CUDA_MEMORY_CAST(map.memory)->context;
        expect(!CuMemAlloc(&arrivals.numbers, frame_count * 4), "allocating");
    }
    CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                          .srcDevice = (CUdeviceptr)map.data,
                          .srcPitch = 4,
                          .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                          .dstDevice = arrivals.numbers + 4ULL * arrivals.count++,
                          .dstPitch = 4,
                          .WidthInBytes = 4,
                          .Height = 1};
    expect(!CuMemcpy2DAsync(&copy, stream), "reading a frame");
    leave(probe->data, &map);
    g_mutex_unlock(&arrivals.lock);
    return GST_PAD_PROBE_OK;
}

static void receive_frames(const char *source) {
    GstElement *pipeline =
        build(source,
              " ! video/x-raw(memory:CUDAMemory) ! fakesink name=last sync=false async=false enable-last-sample=false");
    gst_pad_add_probe(pad_named(pipeline, "last", "sink"), GST_PAD_PROBE_TYPE_BUFFER, on_buffer, NULL, NULL);
    expect(gst_element_set_state(pipeline, GST_STATE_PLAYING) != GST_STATE_CHANGE_FAILURE, "starting");
    say();
    await_word();
    g_usleep(G_USEC_PER_SEC / 10); /* for the last frames */
    g_mutex_lock(&arrivals.lock);  /* No more frames count. */
    static guint32 numbers[VIDEO_MAX_FRAMES];
    CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                          .srcDevice = arrivals.numbers,
                          .srcPitch = 4,
                          .dstMemoryType = CU_MEMORYTYPE_HOST,
                          .dstHost = numbers,
                          .dstPitch = 4,
                          .WidthInBytes = 4,
                          .Height = arrivals.count};
    expect(arrivals.context && gst_cuda_context_push(arrivals.context), "receiving any frame");
    expect(!CuMemcpy2DAsync(&copy, NULL) && !CuStreamSynchronize(NULL), "reading the frames' numbers");
    /* A frame that was overwritten before it was read shows a number twice, and counts once. */
    for (guint i = arrivals.count; i-- > 0;)
        times.of_frame[numbers[i] <= frame_count ? numbers[i] : 0] = arrivals.times[i];
}

int main(int count, char **arguments) {
    gst_init(NULL, NULL);
    expect(count == 6, "reading the arguments");
    if (strcmp(arguments[1], "find") == 0)
        return !gst_element_factory_find(arguments[2]);
    frame_count = (guint)CLAMP(atoi(arguments[3]), 1, VIDEO_MAX_FRAMES);
    if (strcmp(arguments[1], "send") == 0)
        send_frames(arguments[2], (guint)atoi(arguments[4]));
    else
        receive_frames(arguments[2]);
    expect(g_file_set_contents(arguments[5], (const char *)&times, sizeof times, NULL), "writing the times");
    say();
    await_word();
    _exit(0); /* The benchmark kills it first. */
}

/* An element's hold on a device: its stream, its GStreamer CUDA context, and copies between frames and buffers. */
#pragma once

#include "plugin.h"

/* It is counted, since buffers can outlive their element. */
struct gpu {
    sn_device device;
    sn_stream stream;
    bool is_software;      /* Then a frame's address is system memory. */
    gpointer cuda_context; /* a GstCudaContext, or null if GStreamer cannot use CUDA memory here */
    gpointer cuda_stream;  /* the GstCudaStream behind `stream`, or null for the default stream */
};

enum gpu_role {
    /* A stream of its own, which upstream elements are asked to write on. */
    GPU_WRITER,
    /* The default stream. An element reads a buffer on any stream that it likes, and drops the buffer while that work
     * is still queued. But every GstCudaStream is a blocking stream, so the default stream waits for them all. */
    GPU_READER
};

struct gpu *gpu_open(sn_device device, enum gpu_role role, GError **error);

/* Opens the device that an element's `cuda-device-id` names. For -1, that is the device of the pipeline's CUDA context,
 * or else the first. A pipeline with no CUDA context is given this one. */
struct gpu *gpu_open_for(GstElement *element, int ordinal, enum gpu_role role, GError **error);

struct gpu *gpu_ref(struct gpu *gpu);
void gpu_unref(struct gpu *gpu);

/* Answers a query for the CUDA context, and returns false for any other. It works before the element has started,
 * because a neighbour may start first. */
bool gpu_answer_query(GstElement *element, int ordinal, GstQuery *query);

/* Whether a frame's own bytes can be a buffer of this kind of memory. */
bool gpu_can_lend(const struct gpu *gpu, bool in_cuda);

/* Copies an image between a frame that has `layout` and any buffer, and waits for the copy. `access` is GST_MAP_READ
 * to copy from the buffer, and GST_MAP_WRITE to copy into it. */
bool gpu_copy(struct gpu *gpu, sn_buffer frame, const GstVideoInfo *layout, GstBuffer *buffer, GstMapFlags access,
              GError **error);

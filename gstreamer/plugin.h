/* What every file of the plugin shares: the debug category, and the way from an sn_status to an error on the bus. */
#pragma once

#include <gst/video/video.h>
#include <sennet/sennet.h>

GST_DEBUG_CATEGORY_EXTERN(sennet_debug);
#define GST_CAT_DEFAULT sennet_debug

/* The flags of a property that is set before the element starts, and of one that is only read. */
#define SETTING (G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS | GST_PARAM_MUTABLE_READY)
#define COUNTER (G_PARAM_READABLE | G_PARAM_STATIC_STRINGS)

/* A wait that something other than the channel may end looks at that condition this often. */
enum { WAIT_SLICE_MS = 20 };

/* A neighbour that has returned none of its slots for this long is taken to need more buffers before it does. */
enum { HOARDING_MS = 200 };

GType gst_sennet_sink_get_type(void);
GType gst_sennet_src_get_type(void);

/* Returns whether `status` is SN_OK. If not, sets `error` to sn_last_error(). */
bool succeeded(sn_status status, GError **error);

/* Posts `error` on the bus, frees it, and returns GST_FLOW_ERROR. */
GstFlowReturn post_error(gpointer element, GError *error);

/* Says on the bus why the element waits. */
void post_info(gpointer element, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Returns whether the `channel` property has been set. If not, sets `error`. */
bool require_channel(const char *channel, GError **error);

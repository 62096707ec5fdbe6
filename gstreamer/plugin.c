#include "plugin.h"

GST_DEBUG_CATEGORY(sennet_debug);

static GstResourceError code_of(sn_status status) {
    switch (status) {
    case SN_PEER_GONE:
    case SN_BAD_MESSAGE:
        return GST_RESOURCE_ERROR_READ;
    case SN_IN_USE:
        return GST_RESOURCE_ERROR_BUSY;
    case SN_DENIED:
        return GST_RESOURCE_ERROR_NOT_AUTHORIZED;
    case SN_OUT_OF_MEMORY:
        return GST_RESOURCE_ERROR_NO_SPACE_LEFT;
    case SN_NO_DRIVER:
    case SN_NO_DEVICE:
    case SN_NOT_FOUND:
        return GST_RESOURCE_ERROR_NOT_FOUND;
    case SN_INVALID_ARGUMENT:
    case SN_LIMIT:
    case SN_UNSUPPORTED:
        return GST_RESOURCE_ERROR_SETTINGS;
    default:
        return GST_RESOURCE_ERROR_FAILED;
    }
}

bool succeeded(sn_status status, GError **error) {
    if (status != SN_OK) {
        g_autofree char *message = g_utf8_make_valid(sn_last_error(), -1);
        g_set_error_literal(error, GST_RESOURCE_ERROR, (int)code_of(status), message);
    }
    return status == SN_OK;
}

GstFlowReturn post_error(gpointer element, GError *error) {
    GST_ERROR_OBJECT(element, "%s", error->message);
    gst_element_post_message(element, gst_message_new_error(element, error, NULL));
    g_error_free(error);
    return GST_FLOW_ERROR;
}

void post_info(gpointer element, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *bytes = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *text = g_utf8_make_valid(bytes, -1);
    g_autoptr(GError) info = g_error_new_literal(GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_BUSY, text);
    gst_element_post_message(element, gst_message_new_info(element, info, text)); /* gst-launch prints only `text`. */
}

bool require_channel(const char *channel, GError **error) {
    if (!channel)
        g_set_error_literal(error, GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_SETTINGS,
                            "the element has no channel; name one, as in channel=camera");
    return channel;
}

static gboolean register_elements(GstPlugin *plugin) {
    GST_DEBUG_CATEGORY_INIT(sennet_debug, "sennet", 0, "sennetsink and sennetsrc");
    /* A decoder's caps name this type. The parser of caps finds it by itself only if the plugin pbtypes is there. */
    g_type_ensure(GST_TYPE_VIDEO_MULTIVIEW_FLAGSET);
    return gst_element_register(plugin, "sennetsink", GST_RANK_NONE, gst_sennet_sink_get_type()) &&
           gst_element_register(plugin, "sennetsrc", GST_RANK_NONE, gst_sennet_src_get_type());
}

#define PACKAGE "sennet"
#define VERSION G_STRINGIFY(SN_VERSION_MAJOR) "." G_STRINGIFY(SN_VERSION_MINOR) "." G_STRINGIFY(SN_VERSION_PATCH)
GST_PLUGIN_DEFINE(GST_VERSION_MAJOR, GST_VERSION_MINOR, sennet, "Video between processes, through GPU memory",
                  register_elements, VERSION, "MIT/X11", PACKAGE, PACKAGE)

/* A plugin with its own copy of the library, from libsennet.a. */
#include <sennet/sennet.h>

sn_status plugin_listen(const char *name, sn_listener *out);
sn_status plugin_release(sn_listener listener);
const char *plugin_error(void);
sn_status plugin_use_a_channel(void);

sn_status plugin_listen(const char *name, sn_listener *out) {
    return sn_listener_create(name, NULL, out);
}

sn_status plugin_release(sn_listener listener) {
    return sn_listener_release(listener);
}

const char *plugin_error(void) {
    return sn_last_error();
}

/* This starts each of the library's threads that run for good. */
sn_status plugin_use_a_channel(void) {
    sn_device device;
    SN_SCOPED sn_producer producer = {0};
    SN_SCOPED sn_consumer consumer = {0};
    sn_status status = sn_device_get(0, &device);
    status = status ? status : sn_producer_create(device, "plugin", 1, NULL, &producer);
    return status ? status : sn_consumer_open("plugin", NULL, 20000, &consumer);
}

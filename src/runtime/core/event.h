#pragma once

#include <sennet/event.h>

#include "runtime/core/device.h"

struct event {
    struct object object;
    struct device *device;
    CUevent native;
    uint64_t serial;
    _Atomic uint64_t capture; /* the one of ours that it was last recorded in, or 0 */
    unsigned flags;           /* unknown, and so 0, for a borrowed one */
    bool owned, imported, refuses_stream_waits;
    int recorder_fd;       /* hangs up when another process's recorder is gone, or -1; `origin` owns it */
    struct object *origin; /* optional: let go of after the event has gone */
};

sn_status check_recordable(const struct event *event);
sn_status check_awaitable(const struct event *event);

sn_status event_import(struct device *device, CUipcEventHandle handle, struct event **out);
sn_status event_export(struct event *event, CUipcEventHandle *out);

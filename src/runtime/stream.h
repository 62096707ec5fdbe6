#pragma once

#include <sennet/stream.h>

#include "runtime/lane.h"

struct stream {
    struct object object;
    struct device *device;
    CUstream native;
    bool owned;
    struct lane *lane;
};

/* Fails with SN_IN_USE while the stream is being captured. `what` is what cannot be done then. */
sn_status refuse_if_capturing(struct stream *stream, const char *what);
sn_status require_same_device(const char *what, struct device *device, struct stream *stream);

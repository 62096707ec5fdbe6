#pragma once

#include <sennet/stream.h>

#include "runtime/core/resource.h"

struct stream {
    struct object object;
    struct device *device;
    CUstream native;
    bool owned;
    atomic_size_t handles;
    struct tracker *tracker;
    struct resource *partition; /* that it runs on, or null */
    struct capture *capture;    /* the capture that began on this stream, or null; see capture.c */
};

/* A user's function. It does not free itself when it runs, since after a fault it never does. */
struct callback {
    struct resource resource;
    void (*function)(void *);
    void *argument;
    bool at_retirement; /* that is when to call it */
};

sn_status callback_new(struct device *device, void (*function)(void *), void *argument, struct callback **out);
void callback_run(void *callback);

/* Call it before queueing a wait for a word or a semaphore, and drop what it gives afterwards. Until the stream has got
 * that far, the reclaimer makes no stalling call. */
sn_status begin_external_wait(struct stream *stream, struct callback **out);

/* Gives one that has neither a native stream nor a lane yet. */
sn_status stream_new(struct device *device, struct stream **out);
/* Makes a handle, which takes over one reference. */
sn_status stream_open(struct stream *stream, sn_stream *out);

/* Fails with SN_IN_USE while the stream is being captured. `what` is what cannot be done then. */
sn_status refuse_if_capturing(struct stream *stream, const char *what);
sn_status require_same_device(const char *what, struct device *device, struct stream *stream);

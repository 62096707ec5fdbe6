/* Streams, and the host functions that are queued on them. */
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
    struct resource *partition; /* the partition that it runs on, or null */
    struct capture *capture;    /* the capture that began on this stream, or null; see capture.c */
};

/* A user's function, as a resource. It is freed when it is retired and not when it runs, since after a device fault it
 * never runs. */
struct callback {
    struct resource resource;
    void (*function)(void *);
    void *argument;
    bool at_retirement; /* call it when it is retired, not from the stream */
};

sn_status callback_new(struct device *device, void (*function)(void *), void *argument, struct callback **out);
void callback_run(void *callback);

/* An external wait is a stream's wait for a value or a semaphore, which the host or another process must end. Call this
 * before queueing one, and drop the reference in `*out` afterwards. Until the stream has got past the wait, the
 * reclaimer makes no stalling call. */
sn_status begin_external_wait(struct stream *stream, struct callback **out);

/* Gives a stream object that has neither a native stream nor a tracker yet. */
sn_status stream_new(struct device *device, struct stream **out);
/* Makes a handle, which takes over one reference. */
sn_status stream_open(struct stream *stream, sn_stream *out);

/* Fails with SN_IN_USE while the stream is being captured. `what` is what cannot be done then. */
sn_status refuse_if_capturing(struct stream *stream, const char *what);
sn_status require_same_device(const char *what, struct device *device, struct stream *stream);

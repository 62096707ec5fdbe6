/* The captures that sn_capture_begin has opened. While a stream is being captured, each resource that its work uses
 * becomes a hold of that capture (see hold.h). graph/capture.c makes a graph of the result. */
#pragma once

#include "runtime/core/hold.h"
#include "runtime/core/stream.h"

extern atomic_size_t open_captures;

sn_status capture_begin(struct stream *stream);
/* Ends the capture that began on this stream. The caller owns `*graph` and `*holds` even if this fails. */
sn_status capture_end(struct stream *stream, CUgraph *graph, struct holds *holds);
/* Ends the capture that began on this stream, if there is one, and throws its work away. */
void capture_abandon(struct stream *stream);

/* Gives the id of the capture that the stream is in, or 0 if it is in none that sennet began. */
sn_status capture_of(struct stream *stream, uint64_t *out);
/* Makes a stream join a capture, by waiting for an event that was recorded in it. */
sn_status capture_fork(uint64_t id, struct stream *stream, CUevent event);
sn_status refuse_during_captures(void);

sn_status capture_use(struct stream *stream, struct hold hold);
/* Notes that work on the stream uses a resource, or adds `hold` to the capture if that work is being captured. It is a
 * macro so that the hold is built only while a capture is open. */
#define STREAM_USE(stream, resource, hold) \
    (open_captures ? capture_use(stream, hold) : resource_use(resource, (stream)->tracker))

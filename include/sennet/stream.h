/** @file
 * Streams: queues of work that run in order. */
#ifndef SENNET_STREAM_H
#define SENNET_STREAM_H

#include <sennet/core.h>

typedef struct sn_stream_options {
    uint32_t struct_size;
    int32_t priority;  /**< Lower numbers run first, and 0 is the least urgent. Clamped to the device's range. */
    uint32_t blocking; /**< Nonzero orders it with the default stream, as cudaStreamCreate does. Not on the software
                          device. */
} sn_stream_options;

/** Creates a stream, which by default does not synchronize with the default stream. */
SN_API sn_status sn_stream_create(sn_device device, const sn_stream_options *options, sn_stream *out);

/** Makes a handle for someone else's cudaStream_t or CUstream, which must live until the handle is released.
 *
 * Null means the legacy default stream. The per-thread default stream is refused, as is a stream of another context. */
SN_API sn_status sn_stream_borrow(sn_device device, void *cuda_stream, sn_stream *out);

/** Gives a second owner a handle of its own. The stream lives until both are released. */
SN_API sn_status sn_stream_retain(sn_stream stream, sn_stream *out);

/** Queued work still runs. The owner of a borrowed stream may destroy it once its last handle is released, provided
 * that no call on it is running, and no imported pointer or open capture keeps it. */
SN_EXPORT sn_status sn_stream_release(sn_stream stream);

/** Gives the cudaStream_t, which is a CUstream too. It is valid while you hold the handle. */
SN_API sn_status sn_stream_native(sn_stream stream, void **out);

/** Gives the device that the stream's work runs on. */
SN_API sn_status sn_stream_device(sn_stream stream, sn_device *out);

/** Fills in the options that the stream has, whose `struct_size` you have set. */
SN_API sn_status sn_stream_describe(sn_stream stream, sn_stream_options *options);

/** Tells whether all queued work has finished. */
SN_API sn_status sn_stream_query(sn_stream stream, bool *finished);

/** Waits until all queued work has finished, or returns SN_TIMEOUT. A stream that is being captured is refused. */
SN_API sn_status sn_stream_synchronize(sn_stream stream, int timeout_ms);

/** Makes later work on the stream wait for the event's latest record. The host does not wait. */
SN_API sn_status sn_stream_wait_event(sn_stream stream, sn_event event);

/** Makes later work on the stream wait for all that is now queued on the other streams that have used the buffer's
 * memory. It gives SN_IN_USE if any of those streams, or this one, is being captured.
 *
 * The host does not wait, unless one of those streams was released during a capture or in a callback. It then waits for
 * the whole device. */
SN_API sn_status sn_stream_wait_buffer(sn_stream stream, sn_buffer buffer);

/** Queues a call to `function`, on a thread of the driver's. Later work waits for it to return.
 *
 * The function may release handles. Any other sennet call fails there, and CUDA calls are not allowed. It must not wait
 * for other streams, whose callbacks may be queued behind it. It is not called after a device fault.
 *
 * The call can be captured by sn_capture_begin(). In a capture that other code began, it gives SN_IN_USE. */
SN_API sn_status sn_stream_call(sn_stream stream, void (*function)(void *), void *argument);

#endif

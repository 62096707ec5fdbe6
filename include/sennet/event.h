/** @file
 * Events: points in a stream's work, to wait for and to time. */
#ifndef SENNET_EVENT_H
#define SENNET_EVENT_H

#include <sennet/core.h>

typedef enum sn_event_flags {
    SN_EVENT_BLOCKING = 1,    /**< A wait without a timeout sleeps, where it would otherwise spin. */
    SN_EVENT_NO_TIMING = 2,   /**< Cheaper to record, but of no use to sn_event_elapsed_ms(). */
    SN_EVENT_INTERPROCESS = 4 /**< Can be shared with other processes. Implies SN_EVENT_NO_TIMING. */
} sn_event_flags;

typedef struct sn_event_options {
    uint32_t struct_size;
    uint32_t flags; /**< Any of sn_event_flags. By default, an event with timing. */
} sn_event_options;

/** Creates an event, which counts as finished until it is recorded. */
SN_API sn_status sn_event_create(sn_device device, const sn_event_options *options, sn_event *out);

/** Makes a handle for someone else's cudaEvent_t or CUevent. Keep that alive until you have released the handle, and
 * every graph or executable that uses the event. */
SN_API sn_status sn_event_borrow(sn_device device, void *cuda_event, sn_event *out);

/** Gives a second owner a handle of its own. The event lives until both are released. */
SN_API sn_status sn_event_retain(sn_event event, sn_event *out);

/** Returns at once. A stream that is waiting for the event goes on waiting. */
SN_EXPORT sn_status sn_event_release(sn_event event);

/** Gives the cudaEvent_t, which is a CUevent too. It is valid while you hold the handle. */
SN_API sn_status sn_event_native(sn_event event, void **out);

/** Makes the event stand for the work now queued on `stream`, which must be on the event's device. */
SN_API sn_status sn_event_record(sn_event event, sn_stream stream);

/** Tells whether the recorded work has finished. An event that was never recorded counts as finished. */
SN_API sn_status sn_event_query(sn_event event, bool *finished);

/** Waits until the recorded work has finished, or returns SN_TIMEOUT.
 *
 * For an event that was shared in a parcel, this and sn_event_query() return SN_PEER_GONE if it is unfinished and may
 * never fire. An importer is told so when the creator dies or faults, and the creator when an importer with
 * `allow_record` dies. If the unfinished record is a living process's, the event fires after all, and that death is
 * not reported again. */
SN_API sn_status sn_event_synchronize(sn_event event, int timeout_ms);

/** Gives the time between two recorded events that have timing. Returns SN_TIMEOUT until both have finished. */
SN_API sn_status sn_event_elapsed_ms(sn_event start, sn_event end, float *out);

#endif

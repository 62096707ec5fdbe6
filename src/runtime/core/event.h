/* Events: our own, borrowed ones, and those of other processes. */
#pragma once

#include <sennet/event.h>

#include "base/reclaimer.h"
#include "runtime/core/device.h"

struct event {
    struct object object;
    struct device *device;
    CUevent native;
    uint64_t serial;
    _Atomic uint64_t capture; /* the id of sennet's capture that it was last recorded in, or 0 */
    unsigned flags;           /* unknown, and so 0, for a borrowed event */
    bool owned, imported, refuses_stream_waits, refuses_records;
    struct object *origin; /* optional: a reference that is dropped after the event is destroyed */

    /* The rest is for an event in a parcel, which never fires if another process records it and then dies. */
    atomic_bool in_parcel;
    int creator_fd;              /* in an importer: hangs up when the creator is gone; `origin` owns it. Else -1 */
    atomic_uint lost_importers;  /* in the creator: how many importers that could record it have died */
    atomic_uint harmless_losses; /* how many recorders had been lost when it was last seen to have fired */
    atomic_bool check_is_due;    /* `check` has been submitted, and has yet to run */
    struct job check;
};

/* Counts the death of an importer that could record the event. It does not call the driver. */
void event_note_lost_importer(struct event *event);

sn_status check_recordable(const struct event *event);
sn_status check_awaitable(const struct event *event);

sn_status event_import(struct device *device, CUipcEventHandle handle, struct event **out);
sn_status event_export(struct event *event, CUipcEventHandle *out);

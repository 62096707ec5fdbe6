/* A lease keeps an exporter's memory, pool or event alive while any process can still use it.
 *
 * It is a socket pair. The exporter reads one socket and parcels carry the other, so the kernel counts the holders, and
 * no crash can corrupt that count. An importer sends a hello note with its pidfd before it maps, and a goodbye note
 * after it unmaps. The exporter drops its reference at end of file, once each importer has said goodbye or died. */
#pragma once

#include "base/reclaimer.h"
#include "runtime/core/device.h"
#include "share/grant.h"

/* Gives the grant a lease on `held`. For a storage, `base_offset` is where it begins in its allocation. If `recorder`
 * is not null, importers see the lease hang up when that device faults. */
sn_status lease_open(struct grant *grant, void *held, uint64_t base_offset, struct device *recorder);

/* Gives a reference to what a grant stands for if this process exported it, or null. */
void *lease_find(const struct grant *grant, uint64_t *base_offset);

/* Whether anything still holds a grant of this group. If `importer` is not null and points to 0, that becomes a process
 * that has imported one, if any is known. */
bool leases_are_held(const struct object *group, pid_t *importer);

/* Tells the exporter of an import. `token` tells this import from all others. */
sn_status lease_hello(const struct grant *grant, uint64_t token);
/* Tells an event's creator that this import may record the event, so that the importer's death ends waits for it. */
sn_status lease_announce_recorder(const struct grant *grant, uint64_t token);
/* Tells the exporter that an import is over. Returns false if the note must be sent again later. */
bool lease_goodbye(const struct grant *grant, uint64_t token);

/* Whether the exporter has died. Its handles stop working before its lease hangs up, so this waits up to half a
 * second. */
bool exporter_is_going(const struct grant *grant);

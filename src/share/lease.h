/* Leases keep an exporter's memory, pool or event alive while any process can still use it.
 *
 * A lease is a socket pair. Parcels carry one end, so the kernel keeps a count that no crash can corrupt. An importer
 * sends its pidfd down it before mapping, and says goodbye after unmapping. The exporter lets go at end of file, once
 * each importer has said goodbye or died. */
#pragma once

#include "base/reclaimer.h"
#include "runtime/core/device.h"
#include "share/grant.h"

/* Gives the grant a lease on `held`. `skew` is how far into the allocation that storage begins. With a `recorder`
 * device, importers see the lease hang up if it faults. */
sn_status lease_open(struct grant *grant, void *held, uint64_t base_offset, struct device *recorder);

/* Gives a reference to what a grant stands for if this process exported it, or null. */
void *lease_find(const struct grant *grant, uint64_t *base_offset);

/* The importer's side. `token` tells this import from all others. */
sn_status lease_hello(const struct grant *grant, uint64_t token);
/* Tells an event's creator that this import may record the event, so that the importer's death ends waits for it. */
sn_status lease_announce_recorder(const struct grant *grant, uint64_t token);
/* Returns false if it must be tried again. */
bool lease_goodbye(const struct grant *grant, uint64_t token);

/* A dying exporter's handles fail before its lease hangs up, so this waits a moment for that. */
bool exporter_is_going(const struct grant *grant);

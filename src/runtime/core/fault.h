/* Noticing a device fault. A process can outlive a fault while its peers wait for work that will never finish, so the
 * reclaimer checks each watched device twice a second. */
#pragma once

#include "runtime/core/device.h"

struct fault_watch {
    struct link link;
    struct device *device;
    void (*faulted)(struct fault_watch *); /* called at most once, on the reclaimer */
};

sn_status fault_watch_start(struct fault_watch *watch, struct device *device, void (*faulted)(struct fault_watch *));
/* Does nothing to a watch that is still zeroed. On return, `faulted` is not running and will not be called. */
void fault_watch_stop(struct fault_watch *watch);

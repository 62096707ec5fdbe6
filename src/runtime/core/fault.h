/* A process can outlive a device fault, so those whose peers wait on their work have the device looked at regularly. */
#pragma once

#include "runtime/core/device.h"

struct fault_watch {
    struct link link;
    struct device *device;
    void (*faulted)(struct fault_watch *); /* called at most once, on the reclaimer */
};

sn_status fault_watch_start(struct fault_watch *watch, struct device *device, void (*faulted)(struct fault_watch *));
/* Accepts one that is zeroed. `faulted` is not running afterwards. */
void fault_watch_stop(struct fault_watch *watch);

#include "runtime/memory/pressure.h"

#include "runtime/memory/pool.h"

void device_count_frees(struct device *device) {
    flush_caches(device);
    trackers_poll_all(device);
    driver.cuStreamSynchronize(device->housekeeping);
}

bool device_make_room(struct device *device) {
    bool had_waits = device->external_waits > 0;
    reclaimer_flush();
    if (had_waits) /* That may only have found that they have ended. */
        reclaimer_flush();
    device_count_frees(device);
    if (driver.cuDeviceGraphMemTrim)
        driver.cuDeviceGraphMemTrim(device->native);
    trim_pools(device);
    return true;
}

sn_status sn_device_trim(sn_device device) {
    BEGIN();
    RESOLVE_DEVICE(d, device);
    ENTER(d);
    device_make_room(d);
    return SN_OK;
}

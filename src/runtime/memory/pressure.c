#include "runtime/memory/pressure.h"

#include "runtime/core/timed_lock.h"
#include "runtime/memory/pool.h"

void device_count_frees(struct device *device) {
    flush_caches(device);
    trackers_poll_all(device);
    driver.cuStreamSynchronize(device->housekeeping);
}

bool device_make_room(struct device *device, int64_t deadline) {
    deadline = with_grace(deadline);
    bool had_waits = device->external_waits > 0;
    reclaimer_flush_by(deadline);
    if (had_waits) /* The first flush may only have seen the waits end. The second makes the frees that they put off. */
        reclaimer_flush_by(deadline);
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
    device_make_room(d, NEVER);
    return SN_OK;
}

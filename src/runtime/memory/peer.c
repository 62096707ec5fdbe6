/* Letting one device use the memory of another. */
#include "runtime/memory/pool.h"

sn_status sn_device_can_access_peer(sn_device device, sn_device peer, bool *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(device, d, device);
    RESOLVE(device, other, peer);
    int reaches = 1;
    if (d != other)
        TRY(DRIVER(cuDeviceCanAccessPeer, &reaches, d->native, other->native));
    *out = reaches;
    return SN_OK;
}

sn_status sn_device_set_peer_access(sn_device device, sn_device peer, bool enabled) {
    BEGIN();
    RESOLVE_DEVICE(d, device);
    RESOLVE_DEVICE(other, peer);
    if (d == other)
        return fail(SN_INVALID_ARGUMENT, "a device always has access to its own memory");
    TRY(device_choose(device, other, &d));
    ENTER(d);
    CUmemoryPool pool;
    TRY(own_pool(other, SN_MEMORY_DEVICE, &pool));
    LOCK(&d->lock);
    uint64_t bit = UINT64_C(1) << other->ordinal;
    d->peers &= enabled ? UINT64_MAX : ~bit;
    CUresult result =
        enabled ? driver.cuCtxEnablePeerAccess(other->context, 0) : driver.cuCtxDisablePeerAccess(other->context);
    if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED && result != CUDA_ERROR_PEER_ACCESS_NOT_ENABLED)
        TRY(driver_check(result, enabled ? "cuCtxEnablePeerAccess" : "cuCtxDisablePeerAccess"));
    CUmemAccessDesc access = {device_location(d), enabled ? SN_ACCESS_READ_WRITE : SN_ACCESS_NONE};
    if (pool)
        TRY(DRIVER(cuMemPoolSetAccess, pool, &access, 1));
    d->peers |= enabled ? bit : 0;
    return SN_OK;
}

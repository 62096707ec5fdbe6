/* Stands in for parking.c and snapshot.c until they are written. */
#include "store/get.h"

__attribute__((weak)) sn_status parcel_to_host(struct parcel *parcel, struct parcel **out) {
    return fail(SN_UNSUPPORTED, "parking is not built yet");
}

__attribute__((weak)) sn_status parcel_to_device(struct parcel *parcel, struct parcel **out) {
    return fail(SN_UNSUPPORTED, "parking is not built yet");
}

__attribute__((weak)) sn_status parcel_copy(struct parcel *parcel, struct device *device, bool read_only,
                                            int64_t deadline, struct parcel **out) {
    if (parcel->grants.count > 0)
        return fail(SN_UNSUPPORTED, "snapshots are not built yet");
    *out = ref(parcel);
    return SN_OK;
}

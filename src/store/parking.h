/* The copying that parks a version in host memory, and brings it back.
 *
 * Both calls take a parcel that has passed measure_for_store() and that no other thread changes. They give one with the
 * same items at the same offsets, over new allocations of the same sizes, and return once the bytes are there. A parked
 * parcel's grants still name the GPU that it came from. A failure gives back all that the call had taken. */
#pragma once

#include "share/parcel.h"

sn_status parcel_to_host(struct parcel *parcel, struct parcel **out);
sn_status parcel_to_device(struct parcel *parcel, struct parcel **out);

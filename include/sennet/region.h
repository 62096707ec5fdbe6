/** @file
 * Regions: shareable memory that can sleep, which gives it back to the GPU, and then wake at the same addresses.
 *
 * Pointers and captured graphs outlast a sleep. While the region is asleep, sennet's own calls on its memory fail with
 * SN_OUT_OF_RANGE, putting it into a parcel included, but work that uses a raw pointer faults the device. A buffer that
 * sn_buffer_wrap() makes of a region's memory follows the same rules as the region's own.
 *
 * The handle is sn_memory_region: sn_region, in array.h, is a box of texels. */
#ifndef SENNET_REGION_H
#define SENNET_REGION_H

#include <sennet/device.h>

/** Makes a region that is empty and awake. */
SN_API sn_status sn_memory_region_create(sn_device device, sn_memory_region *out);

/** Its buffers stay valid, and each keeps its host memory. If the region is asleep, they can never be woken. */
SN_EXPORT sn_status sn_memory_region_release(sn_memory_region region);

/** Allocates `size` bytes of SN_MEMORY_SHARED, in whole pages. While the region is asleep, this is SN_IN_USE.
 *
 * Release the buffer whenever you like, asleep or awake. It goes into parcels in place and outlives this process. A
 * store takes it only as a snapshot, since the region could never sleep while the store held it.
 *
 * `address` may be null. It is for an allocator that cannot know which streams will use the memory, and so must wait
 * for them itself before a sleep or a release. Otherwise take the address from sn_buffer_address(). */
SN_API sn_status sn_memory_region_allocate(sn_memory_region region, size_t size, sn_buffer *out, void **address);

typedef struct sn_sleep_options {
    uint32_t struct_size;
    uint32_t discard; /**< Nonzero makes no copy on the host, so the content is unspecified after waking. */
} sn_sleep_options;

/** Waits for the streams that have used the buffers, copies the memory to the host, and gives it back to the GPU.
 *
 * While a parcel or another process holds any of the memory, this is SN_IN_USE, and the message names the holder. A
 * holder that is letting go gets up to half a second of the timeout. The copy does not count against the timeout.
 *
 * After any failure the region is awake and whole. A region that is already asleep stays as it is. The host's memory is
 * pinned, which is slow, so the region keeps it for the next sleep until sn_memory_region_trim(). */
SN_API sn_status sn_memory_region_sleep(sn_memory_region region, const sn_sleep_options *options, int timeout_ms);

/** Puts memory at every address again, with the content that was kept. It is ready for any stream on return.
 *
 * After any failure, such as SN_OUT_OF_MEMORY, the region is asleep and whole, so the call can be repeated. A region
 * that is already awake stays as it is. The timeout is for another thread's sleep or wake. */
SN_API sn_status sn_memory_region_wake(sn_memory_region region, int timeout_ms);

/** Frees the host memory that was kept for the next sleep. While that has the only copy, this is SN_IN_USE. */
SN_API sn_status sn_memory_region_trim(sn_memory_region region);

typedef struct sn_memory_region_info {
    uint32_t struct_size;
    uint32_t is_asleep;
    sn_device device;
    uint64_t size;      /**< The device memory that it takes when it is awake. */
    uint64_t host_size; /**< The pinned host memory that it has. */
} sn_memory_region_info;

/** Fills `info`, whose `struct_size` you have set. */
SN_API sn_status sn_memory_region_describe(sn_memory_region region, sn_memory_region_info *info);

#endif

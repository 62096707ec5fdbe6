/** @file
 * Pools: memory that is allocated and freed in a stream's order. To share one, see parcel.h or ipc.h. */
#ifndef SENNET_POOL_H
#define SENNET_POOL_H

#include <sennet/device.h>

typedef struct sn_pool_options {
    uint32_t struct_size;
    uint32_t shareable; /**< Nonzero lets the pool and its buffers be exported. */
    uint64_t max_size;  /**< The most it may reserve, rounded up. 0 leaves it to the driver. Needs driver 12.2. */
} sn_pool_options;

/** Creates a pool that keeps what is freed, until you trim it, lower its threshold, or memory runs out. */
SN_API sn_status sn_pool_create(sn_device device, const sn_pool_options *options, sn_pool *out);

/** Gives a handle to the driver's own pool for the device. */
SN_API sn_status sn_pool_default(sn_device device, sn_pool *out);

/** Gives a handle to the pool that cudaMallocAsync now uses. If other code made it, that code must keep it alive. */
SN_API sn_status sn_pool_current(sn_device device, sn_pool *out);

/** Makes cudaMallocAsync use this pool, until it is gone or another is made current. */
SN_API sn_status sn_pool_make_current(sn_pool pool);

/** The pool stays until its buffers are gone. */
SN_EXPORT sn_status sn_pool_release(sn_pool pool);

/** Gives the cudaMemPool_t, which is a CUmemoryPool too. It is valid while you hold the handle. */
SN_API sn_status sn_pool_native(sn_pool pool, void **out);

typedef struct sn_pool_info {
    uint32_t struct_size;
    uint16_t shareable; /**< Always 0 for a pool that other code made. */
    uint16_t imported;
    sn_device device;
    uint64_t used;      /**< Bytes in live allocations. These three are 0 for an imported pool. */
    uint64_t reserved;  /**< Bytes taken from the device. */
    uint64_t threshold; /**< See sn_pool_set_threshold(). */
} sn_pool_info;

/** Fills `info`, whose `struct_size` you have set. */
SN_API sn_status sn_pool_describe(sn_pool pool, sn_pool_info *info);

/** Sets how many reserved bytes the pool may keep. It gives back the unused rest when a stream is next synchronized. */
SN_API sn_status sn_pool_set_threshold(sn_pool pool, uint64_t bytes);

/** Gives unused memory back to the device now, keeping at least `keep` bytes reserved. */
SN_API sn_status sn_pool_trim(sn_pool pool, size_t keep);

/** Lets another device use the pool's buffers, or stops it. Pools have no SN_ACCESS_READ. */
SN_API sn_status sn_pool_set_access(sn_pool pool, sn_device device, sn_access access);
SN_API sn_status sn_pool_access(sn_pool pool, sn_device device, sn_access *out);

/** Allocates in the stream's order, without waiting. Another stream that uses the buffer waits until it is ready.
 *
 * An imported pool cannot allocate, and a stream that is being captured is refused. */
SN_API sn_status sn_pool_allocate(sn_pool pool, size_t size, sn_stream stream, sn_buffer *out);

/** Releases a buffer. Its memory is freed after the work now queued on `stream`, and on the streams that have used it.
 *
 * If no other stream has used it, and nothing else holds the memory, the next allocation on `stream` can reuse the
 * bytes without waiting. */
SN_API sn_status sn_buffer_release_on(sn_buffer buffer, sn_stream stream);

/** Gives a new handle to the pool that a buffer came from, or SN_NOT_FOUND. */
SN_API sn_status sn_buffer_pool(sn_buffer buffer, sn_pool *out);

#endif

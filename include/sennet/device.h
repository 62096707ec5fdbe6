/** @file
 * Devices. sennet works in each device's primary context, as cudart, PyTorch and CuPy do. */
#ifndef SENNET_DEVICE_H
#define SENNET_DEVICE_H

#include <sennet/core.h>

/** Names a GPU in every process, whatever CUDA_VISIBLE_DEVICES says. */
typedef struct sn_uuid {
    uint8_t bytes[16];
} sn_uuid;

/** Sizes are in bytes, and features are 0 or 1. sn_device_attribute() reads anything that is not here. */
typedef struct sn_device_info {
    uint32_t struct_size;
    int32_t ordinal;
    int32_t compute_major; /**< The compute capability. */
    int32_t compute_minor;
    sn_uuid uuid;
    char name[256];
    char pci_address[16]; /**< As in "0000:3B:00.0". */
    uint64_t total_memory;
    int32_t multiprocessors, warp_size, clock_khz;
    int32_t max_threads_per_block, max_block[3], max_grid[3];
    int32_t max_threads_per_multiprocessor, max_blocks_per_multiprocessor;
    int32_t registers_per_block, registers_per_multiprocessor;
    int32_t shared_per_block, shared_per_block_opt_in, shared_per_multiprocessor, constant_memory;
    int32_t l2_cache, max_persisting_l2_cache, memory_clock_khz, memory_bus_bits, max_pitch, copy_engines;
    int32_t compute_mode; /**< A CUcomputemode. */
    int32_t integrated, ecc, kernel_timeout, concurrent_kernels, cooperative_launch, cluster_launch;
    int32_t managed_memory, concurrent_managed_access, pageable_access, memory_pools;
    uint32_t reserved;
} sn_device_info;

/** What a device may do with a piece of memory. */
typedef enum sn_access { SN_ACCESS_NONE = 0, SN_ACCESS_READ = 1, SN_ACCESS_READ_WRITE = 3 } sn_access;

/** Counts the visible GPUs. With none, returns SN_NO_DEVICE or SN_NO_DRIVER. */
SN_API sn_status sn_device_count(int *out);

/** Gives the same handle every time, or SN_NO_DEVICE. The device's context starts when something first needs it. */
SN_API sn_status sn_device_get(int ordinal, sn_device *out);

/** Returns SN_NO_DEVICE when no visible GPU has this UUID. */
SN_API sn_status sn_device_find(sn_uuid uuid, sn_device *out);

/** Finds a device by its PCI address, or returns SN_NO_DEVICE. */
SN_API sn_status sn_device_find_pci(const char *address, sn_device *out);

/** Fills `info`, whose `struct_size` you have set. It can take milliseconds, but starts no context. */
SN_API sn_status sn_device_describe(sn_device device, sn_device_info *info);

/** Reads one attribute, by its number in CUdevice_attribute or cudaDeviceAttr. */
SN_API sn_status sn_device_attribute(sn_device device, int attribute, int *out);

/** Gives the device's free and total memory, in bytes. What a pool keeps for reuse is not free. */
SN_API sn_status sn_device_memory(sn_device device, size_t *free_bytes, size_t *total_bytes);

/** Returns to the device the released memory that pools keep for reuse: sennet's own pools, and those from
 * sn_pool_create(). An allocation does this by itself before it reports SN_OUT_OF_MEMORY.
 *
 * Memory that queued work still uses stays. Frees that were put off are made now, which can stall launches. */
SN_API sn_status sn_device_trim(sn_device device);

/** Waits for all of this process's work on the device. It gives SN_IN_USE while a capture from sn_capture_begin() is
 * open, and it ruins any capture that other code has open. */
SN_API sn_status sn_device_synchronize(sn_device device);

/** Makes the device's primary context current on this thread, for `<<<>>>` and other libraries. sennet itself never
 * needs that. */
SN_API sn_status sn_device_make_current(sn_device device);

/** Gives the device of this thread's context, or SN_NOT_FOUND when the thread has none. */
SN_API sn_status sn_device_current(sn_device *out);

/** Gives the primary context as a CUcontext, and the CUdevice. */
SN_API sn_status sn_device_native(sn_device device, void **context, int *cu_device);

/** Gives the numbers of the least and the most urgent stream priority. */
SN_API sn_status sn_device_priorities(sn_device device, int *least, int *most);

typedef enum sn_limit {
    SN_LIMIT_STACK = 0,  /**< For each thread. */
    SN_LIMIT_PRINTF = 1, /**< The buffer of kernels' printf. Set this and the next before any kernel uses them. */
    SN_LIMIT_HEAP = 2,   /**< For kernels' malloc. */
    SN_LIMIT_PENDING_LAUNCHES = 4,
    SN_LIMIT_L2_FETCH = 5,
    SN_LIMIT_PERSISTING_L2 = 6
} sn_limit;

/** Setting a limit may wait for the device, and the driver may round the value. */
SN_API sn_status sn_device_set_limit(sn_device device, sn_limit limit, size_t value);
SN_API sn_status sn_device_limit(sn_device device, sn_limit limit, size_t *out);

/** What a thread does in a wait that has no timeout. */
typedef enum sn_scheduling {
    SN_SCHEDULE_AUTO = 0,
    SN_SCHEDULE_SPIN = 1,
    SN_SCHEDULE_YIELD = 2,
    SN_SCHEDULE_SLEEP = 4
} sn_scheduling;

/** This holds for the whole process, other CUDA libraries included. */
SN_API sn_status sn_device_set_scheduling(sn_device device, sn_scheduling scheduling);
SN_API sn_status sn_device_scheduling(sn_device device, sn_scheduling *out);

/** Tells whether `device` can be given access to memory on `peer`. */
SN_API sn_status sn_device_can_access_peer(sn_device device, sn_device peer, bool *out);

/** Lets work on `device` use the SN_MEMORY_DEVICE and SN_MEMORY_LEGACY buffers of `peer`, or ends that access.
 *
 * Let such work finish before you end the access. Pools and ranges that you made have their own access settings, and
 * sn_buffer_copy() needs no access. */
SN_API sn_status sn_device_set_peer_access(sn_device device, sn_device peer, bool enabled);

#endif

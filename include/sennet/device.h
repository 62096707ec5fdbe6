/** @file
 * Devices. sennet works in each device's primary context, as cudart, PyTorch and CuPy do. */
#ifndef SENNET_DEVICE_H
#define SENNET_DEVICE_H

#include <sennet/core.h>

/** Names a GPU in every process, whatever CUDA_VISIBLE_DEVICES says. */
typedef struct sn_uuid {
    uint8_t bytes[16];
} sn_uuid;

typedef struct sn_device_info {
    uint32_t struct_size;
    int32_t ordinal;
    int32_t compute_major; /**< The compute capability. */
    int32_t compute_minor;
    sn_uuid uuid;
    char name[256];
} sn_device_info;

/** What a device may do with a piece of memory. */
typedef enum sn_access { SN_ACCESS_NONE = 0, SN_ACCESS_READ = 1, SN_ACCESS_READ_WRITE = 3 } sn_access;

/** Counts the visible GPUs. With none, returns SN_NO_DEVICE or SN_NO_DRIVER. */
SN_API sn_status sn_device_count(int *out);

/** Gives the same handle every time, or SN_NO_DEVICE. The device's context starts when something first needs it. */
SN_API sn_status sn_device_get(int ordinal, sn_device *out);

/** Returns SN_NO_DEVICE when no visible GPU has this UUID. */
SN_API sn_status sn_device_find(sn_uuid uuid, sn_device *out);

/** Fills `info`, whose `struct_size` you have set. */
SN_API sn_status sn_device_describe(sn_device device, sn_device_info *info);

/** Common attributes. The numbers are those of CUdevice_attribute and cudaDeviceAttr. */
enum {
    SN_DEVICE_MAX_THREADS_PER_BLOCK = 1,
    SN_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK = 8,
    SN_DEVICE_WARP_SIZE = 10,
    SN_DEVICE_MULTIPROCESSOR_COUNT = 16
};

/** Reads an attribute: one of those above, or any other CUdevice_attribute. */
SN_API sn_status sn_device_attribute(sn_device device, int attribute, int *out);

/** Gives the device's free and total memory, in bytes. What a pool keeps for reuse is not free. */
SN_API sn_status sn_device_memory(sn_device device, size_t *free_bytes, size_t *total_bytes);

/** Gives the device back the released memory that sennet's pools, yours included, keep for reuse. An allocation does
 * this by itself before it reports SN_OUT_OF_MEMORY. Memory that queued work still uses stays. */
SN_API sn_status sn_device_trim(sn_device device);

/** Waits for all of this process's work on the device. It is refused during a capture of sennet's, and ruins anyone
 * else's. */
SN_API sn_status sn_device_synchronize(sn_device device);

/** Makes the device's primary context this thread's, for `<<<>>>` and other libraries. sennet itself never needs it. */
SN_API sn_status sn_device_make_current(sn_device device);

/** Gives the device of this thread's context, or SN_NOT_FOUND when the thread has none. */
SN_API sn_status sn_device_current(sn_device *out);

#endif

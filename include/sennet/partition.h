/** @file
 * Partitions, which CUDA calls green contexts: some of a device's multiprocessors, with streams that run on only those.
 *
 * Such a stream takes the device's kernels, memory and events like any other. They need driver 12.5, and the software
 * device has none. */
#ifndef SENNET_PARTITION_H
#define SENNET_PARTITION_H

#include <sennet/stream.h>

#define SN_MAX_PARTITIONS 128

/** Makes `count` equal partitions that share no multiprocessor, or returns SN_LIMIT if the device has too few.
 *
 * Each has `multiprocessors`, rounded up to the device's step, which is 8 from compute capability 9 on. Unless `rest`
 * is null, it gets a partition of the multiprocessors that are left over, or the null handle if there are none. Nothing
 * is reserved: the device's other streams, and partitions from another call, run on the same multiprocessors. */
SN_API sn_status sn_device_split(sn_device device, int multiprocessors, sn_partition *partitions, size_t count,
                                 sn_partition *rest);

/** The partition's streams, and graphs that were captured on them, stay valid. */
SN_EXPORT sn_status sn_partition_release(sn_partition partition);

typedef struct sn_partition_info {
    uint32_t struct_size;
    int32_t multiprocessors;
    sn_device device;
} sn_partition_info;

/** Fills `info`, whose `struct_size` you have set. */
SN_API sn_status sn_partition_describe(sn_partition partition, sn_partition_info *info);

/** Creates a stream whose kernels run on the partition. It cannot be `blocking`.
 *
 * A graph's kernels run where they were captured, whichever stream replays it. */
SN_API sn_status sn_partition_create_stream(sn_partition partition, const sn_stream_options *options, sn_stream *out);

#endif

/** @file
 * Loading and saving safetensors checkpoints. The tensors are read as in tensor.h. */
#ifndef SENNET_CHECKPOINT_H
#define SENNET_CHECKPOINT_H

#include <sennet/tensor.h>

/** Both callbacks run on the calling thread. */
typedef struct sn_load_options {
    uint32_t struct_size;
    uint32_t read_only; /**< Nonzero makes every user of the parcel map it read-only. */
    /** Optional: returns whether to load a tensor. One that it leaves out may be of any type, rank or name. */
    bool (*filter)(const char *name, void *argument);
    /** Optional: is told the bytes loaded so far, first 0, then about ten times a second, and last `total`. Returning
     * false cancels the load, which gives SN_INTERRUPTED. */
    bool (*progress)(uint64_t done, uint64_t total, void *argument);
    void *argument;
} sn_load_options;

/** Reads a checkpoint into a few large shareable allocations, which can be used, sent or stored as they are.
 *
 * `path` is a .safetensors file, the .safetensors.index.json of a sharded model, or a model's folder. The tensors are
 * whole when this returns. A file that is damaged or of another format is SN_BAD_MESSAGE, and the message says what it
 * seems to be. The load needs less than 256 MiB of host memory, whatever the size of the files. */
SN_API sn_status sn_parcel_load(sn_device device, const char *path, const sn_load_options *options, sn_parcel *out);

/** Writes a parcel's tensors and metadata to one safetensors file, each tensor dense and under each of its names.
 *
 * The file appears whole or not at all, even if the process is killed. An item that the format cannot hold, such as an
 * event, is refused by name. Synchronize the streams that have written the buffers since they were put in. */
SN_API sn_status sn_parcel_save(sn_parcel parcel, const char *path);

typedef struct sn_save_options {
    uint32_t struct_size;
    uint32_t reserved;                                               /**< Leave it 0. */
    bool (*progress)(uint64_t done, uint64_t total, void *argument); /**< As for loading. */
    void *argument;
} sn_save_options;

/** As sn_parcel_save(), with a progress callback that can cancel it. */
SN_API sn_status sn_parcel_save_with(sn_parcel parcel, const char *path, const sn_save_options *options);

#endif

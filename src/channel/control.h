/* The memory of control blocks: one's own, which the GPU can write to, a peer's, which can only be read, and a work
 * queue's board, which all can write to. */
#pragma once

#include <sys/mman.h>

#include "runtime/core/resource.h"

struct control_block {
    struct resource resource;
    struct link link; /* among the spares */
    int fd;
    void *words;
    size_t size;
    CUdeviceptr on_device;
};

/* Makes a zeroed block of `size` bytes, of which the GPU can write to the first `for_device`. */
sn_status control_create(struct device *device, const char *name, size_t size, size_t for_device,
                         struct control_block **out);

/* Freeing a block stalls all of the process's launches until the GPU is idle. So a consumer that leaves keeps its block
 * as a spare, and the next consumer reuses that. A producer cannot, since its consumers read its block after it has
 * gone. */
sn_status control_reuse_or_create(struct device *device, size_t size, struct control_block **out);
/* Takes over the caller's reference, or null. The GPU must have finished with the block. */
void control_keep_as_spare(struct control_block *control);

/* For the tests, which must not take a spare for a leak. */
extern atomic_size_t control_spare_count;
void control_free_spares(void);

/* Makes a zeroed, sealed file that other processes can map, and write to if `is_shared`. Even on failure, `*fd` and
 * `*words` are the caller's to give up. */
sn_status control_file_create(const char *name, size_t size, bool is_shared, int *fd, void **words);

/* `protection` is mmap's. */
sn_status peer_control_map(int fd, size_t size, int protection, const void **out);
/* Accepts null. */
void peer_control_unmap(const void *words, size_t size);

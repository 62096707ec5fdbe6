/* Downloading a tensor of any strides as dense bytes, a block at a time. */
#pragma once

#include <sennet/tensor.h>

#include "runtime/memory/buffer.h"

enum { MAX_BLOCK = 8 << 20 };

/* Part of a tensor. Its last dimension counts bytes, and so has a stride of 1. */
struct block {
    int64_t offset; /* of its first byte, in the buffer */
    size_t rank;
    uint64_t shape[SN_MAX_RANK + 1];
    int64_t strides[SN_MAX_RANK + 1];
};

/* The whole of a tensor that is not empty, and whose dense size fits in 63 bits. */
struct block whole_block(const sn_tensor_info *info);
uint64_t block_size(const struct block *block);
/* Cuts a block of more than one byte in two. Its dense bytes are those of `first`, followed by those of `second`. */
void block_halve(const struct block *block, struct block *first, struct block *second);

/* Writes the dense bytes of a block of at most MAX_BLOCK. Call it in the context of the buffer's device. */
sn_status block_download(const struct block *block, CUdeviceptr buffer, CUstream stream, char *to);

/* The host memory that a frame passes through between a file and the GPU. */
#pragma once

#include <sennet/core.h>

/* Pinned memory with its own stream, so that waiting for its copy waits for no other. Initialize it to zeros. */
struct stage {
    sn_stream stream;
    sn_buffer buffer;
    void *bytes;
    size_t size;
};

/* Makes the stage hold at least `size` bytes. Its old bytes may be lost. */
bool stage_reserve(struct stage *stage, sn_device device, size_t size);

void stage_release(struct stage *stage);

/* A frame's way between a standard descriptor and the GPU. */
#pragma once

#include <sennet/core.h>

/* Pinned memory with a stream to itself, so that waiting for its copy waits for no other. It starts as zeros. */
struct stage {
    sn_stream stream;
    sn_buffer buffer;
    void *bytes;
    size_t size;
};

/* Makes the stage hold at least `size` bytes. Its old bytes may be lost. */
bool stage_reserve(struct stage *stage, sn_device device, size_t size);

void stage_release(struct stage *stage);

/* Reads all `size` bytes, or sets `*got` to less if the input ends first. */
bool read_input(void *bytes, size_t size, size_t *got);

/* Writes all `size` bytes, or sets `*reader_has_left`. */
bool write_output(const void *bytes, size_t size, bool *reader_has_left);

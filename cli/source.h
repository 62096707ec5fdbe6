/* Cuts the input of `send` into frames. The input is raw frames, or one .npy array after another. */
#pragma once

#include "command.h"
#include "files.h"
#include "npy.h"

struct source {
    const struct request *request;
    struct input input;
    enum { FORMAT_UNKNOWN, FORMAT_RAW, FORMAT_NPY } format;
    sn_part part; /* describes each frame */
    size_t frame_size;
    uint64_t next_frame; /* counts from 0, in the raw input or in the current array */

    struct npy_header array; /* the current one */
    size_t array_size;
    void *whole_array; /* An array in Fortran order is read whole, since each frame is spread all over it. */
};

/* Opens the input and settles `frame_size`. Without --shape, that means waiting for a .npy header. */
bool source_open(struct source *source, const struct request *request);

/* Reads the next frame into `frame_size` bytes, dense and little-endian, or sets `*has_ended`. */
bool source_read(struct source *source, void *frame, bool *has_ended);

void source_release(struct source *source);

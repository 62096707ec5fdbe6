/* The input of `send` and the output of `receive`. A path that is null or "-" means the standard one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

bool is_standard(const char *path);

struct input {
    int fd;
    const char *name; /* for messages */
    bool has_ended;
    size_t peeked_size;
    unsigned char peeked[512]; /* Bytes that input_peek() has read, and input_read() has yet to give out. */
};

bool input_open(struct input *input, const char *path);

/* Tells whether a read would return at once, after waiting up to `timeout_ms` for that. */
bool input_is_ready(const struct input *input, int timeout_ms);

/* Waits until `peeked` has `size` bytes, which must fit in it, or the input has ended. It may get more. */
bool input_peek(struct input *input, size_t size);

/* Reads `size` bytes, or sets `*got` to less if the input ends first. */
bool input_read(struct input *input, void *bytes, size_t size, size_t *got);

/* Gives how many bytes are left in a regular file, and 0 for any other input. */
uint64_t input_remaining(const struct input *input);

struct output {
    int fd;
    const char *name;
    bool reader_has_left; /* The output is a pipe whose other end was closed, which is no failure. */
    bool is_file, is_pipe;
    off_t frame_start; /* the file's size at output_begin_frame() */
};

/* Creates the file if need be, but leaves its contents for output_clear(). */
bool output_open(struct output *output, const char *path);

/* Keeps other processes of the tool off a worker's file. This fails if the file has a worker, or was named and is not
 * empty: finished frames are never delivered again, so it may have their only copy. */
bool output_claim(const struct output *output);

/* Empties a regular file that output_open() opened, unless a worker has claimed it. */
bool output_clear(const struct output *output);

/* Writes all `size` bytes, or sets `reader_has_left`. */
bool output_write(struct output *output, const void *bytes, size_t size);

/* A worker writes each frame between these two calls. Workers that share a pipe take turns. */
bool output_begin_frame(struct output *output);

/* If the frame `is_written`, this waits until the disk or the pipe's reader has it, or sets `reader_has_left`.
 * After any failure it gives false, and cuts a file back to its last whole frame. */
bool output_end_frame(struct output *output, bool is_written);

/* Some file systems, such as NFS, report a failed write only here. */
bool output_close(const struct output *output);

/* Tells whether `path` ends in `extension`, in any letter case. */
bool has_extension(const char *path, const char *extension);

/* A regular file that is being read, and must stay as it was when it was opened. */
#pragma once

#include <sys/stat.h>
#include <sys/uio.h>

#include "base/process.h"

struct input {
    char *path;
    int fd; /* It may be closed to save descriptors. Each read then opens the path, and checks that it is this file. */
    struct stat status;
};

void input_close(struct input *input);
/* Declares an input that is not yet open, and is closed at the end of the scope. */
#define INPUT(name) __attribute__((cleanup(input_close))) struct input name = {.fd = -1}

/* Refuses anything but a regular file, without waiting for it. Close the input even if this fails. */
sn_status input_open(struct input *input, const char *path);

static inline uint64_t input_size(const struct input *input) {
    return (uint64_t)input->status.st_size;
}

/* These read all of the bytes, or fail. Any thread may call them. input_scatter() overwrites `parts`. */
sn_status input_read(const struct input *input, uint64_t offset, void *to, size_t size);
sn_status input_scatter(const struct input *input, uint64_t offset, struct iovec *parts, size_t count);

/* Fails if the file has been written to since it was opened. */
sn_status input_check(const struct input *input);

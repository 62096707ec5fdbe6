/* A file that takes its name only once it is whole and on the disk. Until then, any old file is as it was. */
#pragma once

#include <limits.h>

#include "base/process.h"

struct output {
    int fd, folder;
    const char *path; /* as the user gave it */
    uint64_t size, written;
    char target[PATH_MAX]; /* the path, with any symbolic links at its end followed */
    char temporary[48];    /* its name in the folder meanwhile, or empty if it has none */
};

/* Throws the file away, unless it has been committed. */
void output_close(struct output *output);
/* Declares an output that is not yet open, and is closed at the end of the scope. */
#define OUTPUT(name) __attribute__((cleanup(output_close))) struct output name = {-1, -1}

/* Reserves `size` bytes where the file system can, so that a lack of room shows at once. */
sn_status output_open(struct output *output, const char *path, uint64_t size);
sn_status output_write(struct output *output, const void *bytes, size_t size);
/* Waits until the bytes are on the disk. */
sn_status output_sync(struct output *output);
/* Gives the file its name. */
sn_status output_commit(struct output *output);

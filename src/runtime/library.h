#pragma once

#include <sennet/launch.h>
#include <sennet/library.h>

#include "runtime/resource.h"

struct library {
    struct resource resource;
    CUlibrary native;
    char *ptx; /* the image, if it is text */
    /* The driver compiles lazily, and keeps pointers to these. */
    CUjit_option options[2];
    void *values[2];
    char log[3072];
};

struct kernel {
    struct object object;
    struct library *library;
    CUfunction function;
    size_t parameter_count; /* SIZE_MAX when it is unknown */
    bool knows_sizes;
    uint32_t sizes[SN_MAX_ARGS];
    char name[128]; /* for messages */
};

/* Refuses an image that the driver, which is not told the size, would read past the end of. */
sn_status check_image(const void *image, size_t size, bool *is_ptx);

/* Counts a kernel's parameters, or gives SIZE_MAX where its declaration is not plain enough to be sure. */
size_t ptx_parameter_count(const char *ptx, const char *kernel);

/* Libraries, kernels and checked launches, which graph nodes use too. */
#pragma once

#include <sennet/launch.h>
#include <sennet/library.h>

#include "runtime/memory/buffer.h"

struct library {
    struct resource resource;
    CUlibrary native; /* null if the library only stands for the code of a borrowed kernel */
    char *binary;     /* kept only if it is PTX, or if sn_library_compile made it */
    size_t binary_size;
    bool is_ptx, was_compiled;
    /* The driver compiles lazily and keeps pointers to these three, so they must live as long as the library. */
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

/* Gives a library with no code. */
sn_status library_new(struct device *device, struct library **out);
/* Lists the symbols of a library's kernels, in one allocation. The caller frees `*out` even if this fails. */
sn_status library_symbols(const struct library *library, const char ***out, size_t *count);

/* Loads a binary from the heap, which must have a zero after its `size` bytes. If the library keeps the binary, it sets
 * `*binary` to null. */
sn_status library_load(struct device *device, char **binary, size_t size, bool was_compiled, sn_library *out);

/* A launch whose arguments have been checked, and whose buffers are held open until launch_close. The struct is large,
 * so declare it without an initializer: launch_prepare sets what it needs. */
struct launch {
    size_t span_count;
    struct span spans[2 * SN_MAX_ARGS]; /* A texture or a surface takes two. */
    void *values[SN_MAX_ARGS];
    CUlaunchConfig config;
    CUlaunchAttribute attributes[3];
    bool has_priority;
};

static inline struct hold hold_of_launch(const struct launch *launch, const struct kernel *kernel) {
    return (struct hold){&kernel->library->resource.object, HOLD_RESOURCE, .has_priority = launch->has_priority};
}

sn_status launch_prepare(struct launch *launch, struct kernel *kernel, const sn_launch_config *config, sn_args args);
void launch_close(struct launch *launch);

/* The driver is not told a binary's size. This refuses a binary that would make it read past the end. */
sn_status check_binary(const void *binary, size_t size, bool *is_ptx);

/* Returns the compute capability that PTX was built for, such as 75 for 7.5, or 0 if it does not say. */
int ptx_target(const char *ptx);

/* Counts a kernel's parameters in PTX. Returns SIZE_MAX if the declaration is not simple enough to be sure. */
size_t ptx_parameter_count(const char *ptx, const char *kernel);

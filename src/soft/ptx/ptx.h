/* The PTX interpreter, as the rest of the software device sees it. A module is decoded once, each of its kernels is
 * linked when it is first looked up, and a launch runs to its end on the calling thread and a few helpers. */
#pragma once

#include "base/util.h"

enum {
    PTX_MESSAGE_SIZE = 2048,
    PTX_MAX_TEXT = 256 << 20,
    PTX_MAX_NESTING = 64,        /* of braces, and of parentheses */
    PTX_MAX_REGISTERS = 1 << 18, /* that a function declares, and that a thread's open calls do together */
    PTX_MAX_NAMES = 1 << 20,     /* that are in scope at once */
    PTX_MAX_TARGETS = 1 << 24,   /* of all a module's indexed branches together */
    PTX_MAX_CALL_DEPTH = 1024,
    PTX_MAX_LOCAL = 512 << 10,   /* bytes for each thread */
    PTX_MAX_SHARED = 227 << 10,  /* bytes for each block, static and dynamic together */
    PTX_MAX_CONSTANT = 64 << 10, /* bytes for a module */
    PTX_MAX_PARAMETERS = 32764,  /* bytes for a kernel */
    PTX_MAX_RESIDENT = 64        /* Blocks that wait for each other can all finish, if there are at most this many. */
};

enum ptx_result {
    PTX_OK,
    PTX_NO_MEMORY,
    PTX_MALFORMED,
    PTX_TOO_LARGE,
    PTX_UNSUPPORTED,
    /* The faults: */
    PTX_BAD_ADDRESS,
    PTX_MISALIGNED,
    PTX_STACK_OVERFLOW,
    PTX_ASSERTION,
    PTX_ABORTED, /* a trap, or a barrier that cannot complete */
    PTX_STOPPED  /* Another launch has faulted. */
};

/* A variable in global or constant memory. */
struct ptx_variable {
    const char *name;
    char *bytes;
    size_t size;
    bool is_constant;
};

struct ptx_parameter {
    uint32_t offset, size;
};

struct ptx_kernel {
    const char *name;
    struct ptx_parameter *parameters;
    size_t parameter_count, parameter_bytes;
    unsigned max_threads, required_block[3]; /* The latter is zero unless the kernel names its block's shape. */
    size_t local_bytes, shared_bytes;        /* ptx_link sets these. */
    /* The rest is the interpreter's own. */
    const struct function *function;
    char short_name[200];       /* for messages */
    uint32_t *shared_addresses; /* of each of the module's shared variables, and null until the kernel is linked */
    struct ptx_extent *shared_extents; /* in order of address. That of the dynamic memory has size 0. */
    uint32_t shared_extent_count;
};

struct ptx_module {
    struct ptx_kernel *kernels;
    struct ptx_variable *variables;
    size_t kernel_count, variable_count, variable_bytes, constant_bytes;
    /* The rest is the interpreter's own. */
    struct function **functions;
    struct shared_variable *shared;
    struct source_file *files;
    size_t function_count, shared_count, file_count;
    struct chunk *chunks;
};

/* Decodes text that ends with a zero. Its variables may take `memory` bytes. A failure's message begins with a line. */
enum ptx_result ptx_load(const char *text, size_t memory, struct ptx_module **out, char message[PTX_MESSAGE_SIZE]);
void ptx_unload(struct ptx_module *module);

/* Readies a kernel for launches, unless it can reach something that the interpreter does not support. */
enum ptx_result ptx_link(struct ptx_module *module, struct ptx_kernel *kernel, char message[PTX_MESSAGE_SIZE]);

struct ptx_allocation {
    uint64_t start, size;
    bool is_writable, is_constant;
};

/* How a launch finds global memory. Each of its threads works between `enter` and `leave`, and no allocation may change
 * meanwhile. A thread that sees `is_changing` soon leaves, and enters again. */
struct ptx_memory {
    void (*enter)(void), (*leave)(void);
    const atomic_bool *is_changing;
    bool (*find)(uint64_t address, int device, struct ptx_allocation *out);
    /* Says where an address that was not found lies, as a phrase that can follow "is". */
    void (*describe)(uint64_t address, char *out, size_t capacity);
    /* A kernel's malloc and free, which a thread calls after it has left. They return 0 and false on failure. */
    uint64_t (*allocate)(uint64_t size, int device);
    bool (*release)(uint64_t address);
};

struct ptx_launch {
    const struct ptx_module *module;
    const struct ptx_kernel *kernel;
    unsigned grid[3], block[3], shared_bytes;
    bool is_cooperative;
    char *parameters;
    int device;
    const struct ptx_memory *memory;
    atomic_bool *has_faulted; /* The first launch to fault sets it, which stops all that share it. */
};

enum ptx_result ptx_run(const struct ptx_launch *launch, char message[PTX_MESSAGE_SIZE]);

/* Libraries are shared objects built from <sennet/kernel.h> sources, and a launch is a call into one. */
#include <dlfcn.h>
#include <link.h>
#include <sennet/kernel.h>
#include <stdio.h>
#include <unistd.h>

#include "soft/soft.h"

enum { MAX_PARAMETERS = 24, ARGUMENT_ALIGNMENT = 16 };

struct cu_library {
    void *object;
    int fd; /* stays open, because the dynamic loader knows the object by this descriptor's path */
    char path[32];
};

static CUresult refuse_binary(CUresult result, const char *why, CUjit_option *options, void **values, unsigned count) {
    char *log = NULL;
    size_t capacity = 0;
    for (unsigned i = 0; i < count; i++)
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER)
            log = values[i];
        else if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            capacity = to_address(values[i]);
    if (log)
        snprintf(log, capacity, "%s", why);
    return result;
}

static bool is_ptx_for_newer_gpu(const char *binary) {
    const char *target = strstr(binary, ".target sm_");
    return target && strtol(target + strlen(".target sm_"), NULL, 10) > 10L * compute_major();
}

CUresult soft_cuLibraryLoadData(CUlibrary *out, const void *image, CUjit_option *jit_options, void **jit_values,
                                unsigned jit_count, CUlibraryOption *options, void **values, unsigned count) {
    SOFT_CALL(0);
    const ElfW(Ehdr) *header = image;
    if (compute_major() > 0 && is_ptx_for_newer_gpu(image))
        return refuse_binary(CUDA_ERROR_INVALID_PTX, "the PTX's .target is newer than the device", jit_options,
                             jit_values, jit_count);
    if (strncmp(image, ELFMAG, SELFMAG) != 0 || header->e_type != ET_DYN)
        return refuse_binary(CUDA_ERROR_NO_BINARY_FOR_GPU,
                             "the software device interprets no PTX or GPU code; it loads the host build of a "
                             "<sennet/kernel.h> source (cc -x c -shared -fPIC)",
                             jit_options, jit_values, jit_count);
    size_t size = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;
    FREED SOFT_NEW(cu_library, library);
    CLOSED int fd = new_file(size);
    ONLY_IF_GRANTED(fd >= 0 && write(fd, image, size) == (ssize_t)size);
    snprintf(library->path, sizeof library->path, "/proc/self/fd/%d", fd);
    if (!(library->object = dlopen(library->path, RTLD_NOW | RTLD_LOCAL)))
        return refuse_binary(descriptors_are_exhausted() ? CUDA_ERROR_UNKNOWN : CUDA_ERROR_INVALID_IMAGE, dlerror(),
                             jit_options, jit_values, jit_count);
    library->fd = fd_take(&fd);
    soft.live_objects++;
    *out = TAKE(library);
    return CUDA_SUCCESS;
}

/* glibc knows an object by its path, so one that cannot unload keeps that path for good. musl unloads nothing, but it
 * knows an object by its inode. */
static bool path_is_still_taken(const char *path) {
#ifdef __GLIBC__
    return dlopen(path, RTLD_NOW | RTLD_NOLOAD) != NULL;
#else
    return false;
#endif
}

CUresult soft_cuLibraryUnload(CUlibrary library) {
    SOFT_CALL(GIVES_BACK | UNSAFE);
    stall();
    dlclose(library->object);
    if (!path_is_still_taken(library->path))
        fd_close(&library->fd);
    free(library);
    soft.live_objects--;
    return CUDA_SUCCESS;
}

CUresult soft_cuLibraryGetModule(CUmodule *out, CUlibrary library) {
    SOFT_CALL(NEEDS_CONTEXT);
    *out = library;
    return CUDA_SUCCESS;
}

/* A CUkernel is the address of the sn_host_kernel that its library exports. */
CUresult soft_cuLibraryGetKernel(CUkernel *out, CUlibrary library, const char *name) {
    SOFT_CALL(0);
    char symbol[1024];
    ONLY_IF((size_t)snprintf(symbol, sizeof symbol, "sn_kernel_v1_%s", name) < sizeof symbol, NOT_FOUND);
    ONLY_IF(*out = dlsym(library->object, symbol), NOT_FOUND);
    return CUDA_SUCCESS;
}

CUresult soft_cuKernelGetFunction(CUfunction *out, CUkernel kernel) {
    SOFT_CALL(NEEDS_CONTEXT);
    *out = kernel;
    return CUDA_SUCCESS;
}

CUresult soft_cuFuncLoad(CUfunction function) {
    SOFT_CALL(NEEDS_CONTEXT);
    return CUDA_SUCCESS;
}

CUresult soft_cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *size) {
    SOFT_CALL(0);
    const size_t *sizes = ((const sn_host_kernel *)kernel)->sizes;
    for (*offset = 0; *sizes && index > 0; index--)
        *offset += round_up(*sizes++, ARGUMENT_ALIGNMENT);
    *size = *sizes;
    return *sizes ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static void launch(struct operation *operation) {
    const sn_host_kernel *kernel = operation->source;
    const unsigned *shape = operation->shape;
    char *next = operation->target ? operation->target : operation->arguments;
    void *arguments[MAX_PARAMETERS];
    for (size_t i = 0; kernel->sizes[i]; next += round_up(kernel->sizes[i++], ARGUMENT_ALIGNMENT))
        arguments[i] = next;
    int trapped = 0;
    DO_WORK(trapped = kernel->run((sn_host_dim){shape[0], shape[1], shape[2]},
                                  (sn_host_dim){shape[3], shape[4], shape[5]}, arguments));
    while (trapped && soft.working > 0) /* A fault must mean that all work has stopped, so wait for it. */
        pthread_cond_wait(&soft.progress, &soft.lock);
    if (trapped)
        soft.fault = CUDA_ERROR_LAUNCH_FAILED;
    free(operation->target);
}

CUresult soft_cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                             unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream,
                             void **arguments, void **extra) {
    SOFT_CALL(0);
    CHECK(find_stream(&stream));
    ONLY_IF(shared_bytes == 0 && !extra, NOT_SUPPORTED);
    ONLY_IF(grid_x - 1 < INT32_MAX && grid_y - 1 < 65535 && grid_z - 1 < 65535, INVALID_VALUE);
    ONLY_IF(block_x - 1 < 1024 && block_y - 1 < 1024 && block_z - 1 < 64, INVALID_VALUE);
    ONLY_IF(block_x * block_y * block_z <= 1024, INVALID_VALUE);
    const sn_host_kernel *kernel = (const sn_host_kernel *)function;
    struct operation operation = {launch, NULL, kernel, .shape = {grid_x, grid_y, grid_z, block_x, block_y, block_z}};
    size_t total = 0;
    for (const size_t *size = kernel->sizes; *size; size++)
        total += round_up(*size, ARGUMENT_ALIGNMENT);
    if (total > sizeof operation.arguments)
        ONLY_IF(operation.target = malloc(operation.owned = total), OUT_OF_MEMORY);
    char *next = operation.target ? operation.target : operation.arguments;
    for (size_t i = 0; kernel->sizes[i]; next += round_up(kernel->sizes[i++], ARGUMENT_ALIGNMENT))
        memcpy(next, arguments[i], kernel->sizes[i]);
    return enqueue(stream, &operation);
}

CUresult soft_cuOccupancyMaxPotentialBlockSize(int *blocks, int *threads, CUfunction function,
                                               size_t (*shared_for)(int), size_t shared_bytes, int limit) {
    SOFT_CALL(NEEDS_CONTEXT);
    *blocks = 1;
    *threads = shared_bytes ? 0 : 256; /* Any size is as good as another here. */
    return CUDA_SUCCESS;
}

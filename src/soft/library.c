/* Libraries, with their kernels and variables. A library is PTX, or a shared object that was built from a
 * <sennet/kernel.h> source. */
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <unistd.h>

#include "soft/soft.h"

#define FATBIN_MAGIC "\x50\xed\x55\xba"

struct log {
    char *text;
    size_t capacity;
};

static CUresult refuse_binary(CUresult result, const char *why, struct log log) {
    if (log.text)
        snprintf(log.text, log.capacity, "%s", why);
    return result;
}

static CUresult refuse_ptx(enum ptx_result result, const char *message) {
    return refuse_because(result == PTX_UNSUPPORTED ? CUDA_ERROR_NOT_SUPPORTED
                          : result == PTX_TOO_LARGE ? CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
                                                    : CUDA_ERROR_OUT_OF_MEMORY,
                          "%s", message);
}

static bool is_ptx_for_newer_gpu(const char *binary) {
    const char *target = strstr(binary, ".target sm_");
    return target && strtol(target + strlen(".target sm_"), NULL, 10) > 10L * compute_major();
}

static CUresult load_host_build(CUlibrary library, const ElfW(Ehdr) * header, struct log log) {
    size_t size = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;
    CLOSED int fd = new_file(size);
    ONLY_IF_GRANTED(fd >= 0 && write(fd, header, size) == (ssize_t)size);
    snprintf(library->path, sizeof library->path, "/proc/self/fd/%d", fd);
    if (!(library->object = dlopen(library->path, RTLD_NOW | RTLD_LOCAL)))
        return refuse_binary(descriptors_are_exhausted() ? CUDA_ERROR_UNKNOWN : CUDA_ERROR_INVALID_IMAGE, dlerror(),
                             log);
    library->fd = fd_take(&fd);
    return CUDA_SUCCESS;
}

/* Each variable is an allocation of its own. */
static CUresult add_variables(CUlibrary library) {
    CHECK(take_memory(library->device, library->module->variable_bytes));
    library->device_bytes = library->module->variable_bytes;
    HOLD_KERNELS();
    for (size_t i = 0; i < library->module->variable_count; i++) {
        const struct ptx_variable *variable = &library->module->variables[i];
        if (variable->size == 0)
            continue;
        struct region *region = region_add((struct region){variable->bytes, variable->size, VARIABLE, library->device,
                                                           .fd = -1, .is_read_only = variable->is_constant});
        ONLY_IF(region, OUT_OF_MEMORY);
        link_add(&library->variables, &region->link);
    }
    return CUDA_SUCCESS;
}

static CUresult load_ptx(CUlibrary library, const char *text, struct log log) {
    if (compute_major() > 0 && is_ptx_for_newer_gpu(text))
        return refuse_binary(CUDA_ERROR_INVALID_PTX, "the PTX's .target is newer than the device", log);
    char message[PTX_MESSAGE_SIZE];
    size_t memory = soft.memory - soft.devices[library->device].used;
    pthread_mutex_unlock(&soft.lock);
    enum ptx_result result = ptx_load(text, memory, &library->module, message);
    pthread_mutex_lock(&soft.lock);
    if (result != PTX_OK)
        return result == PTX_MALFORMED ? refuse_binary(CUDA_ERROR_INVALID_PTX, message, log)
                                       : refuse_ptx(result, message);
    struct ptx_module *module = library->module;
    ONLY_IF(library->kernels = calloc(module->kernel_count + 1, sizeof *library->kernels), OUT_OF_MEMORY);
    for (size_t i = 0; i < module->kernel_count; i++)
        library->kernels[i] = (struct cu_kernel){.library = library, .ptx = &module->kernels[i], .carveout = -1};
    return add_variables(library);
}

static void free_library(CUlibrary library) {
    HOLD_KERNELS();
    EACH(region, variable, library->variables)
        region_remove(variable);
    EACH(cu_kernel, kernel, library->host_kernels)
        free(kernel);
    soft.devices[library->device].used -= library->device_bytes;
    if (library->module)
        ptx_unload(library->module);
    free(library->kernels);
    free(library);
}

static CUresult load(CUlibrary library, const void *image, struct log log) {
    bool is_elf = strncmp(image, ELFMAG, SELFMAG) == 0;
    if (is_elf && ((const ElfW(Ehdr) *)image)->e_type == ET_DYN)
        return load_host_build(library, image, log);
    if (!is_elf && strncmp(image, FATBIN_MAGIC, strlen(FATBIN_MAGIC)) != 0)
        return load_ptx(library, image, log);
    return refuse_binary(CUDA_ERROR_NO_BINARY_FOR_GPU,
                         "the software device runs no cubin or fatbin; it loads PTX (nvcc -ptx), or the host build of "
                         "a <sennet/kernel.h> source (cc -x c -shared -fPIC)",
                         log);
}

CUresult soft_cuLibraryLoadData(CUlibrary *out, const void *image, CUjit_option *jit_options, void **jit_values,
                                unsigned jit_count, CUlibraryOption *options, void **values, unsigned count) {
    SOFT_CALL(0);
    struct log log = {0};
    for (unsigned i = 0; i < jit_count; i++)
        if (jit_options[i] == CU_JIT_ERROR_LOG_BUFFER)
            log.text = jit_values[i];
        else if (jit_options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            log.capacity = to_address(jit_values[i]);
    SOFT_NEW(cu_library, library);
    library->device = current_context() ? current_context()->device : 0;
    CUresult result = load(library, image, log);
    if (result != CUDA_SUCCESS) {
        free_library(library);
        return result;
    }
    soft.live_objects++;
    *out = library;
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
    if (library->object) {
        dlclose(library->object);
        if (!path_is_still_taken(library->path))
            fd_close(&library->fd);
    }
    free_library(library);
    soft.live_objects--;
    return CUDA_SUCCESS;
}

CUresult soft_cuLibraryGetModule(CUmodule *out, CUlibrary library) {
    SOFT_CALL(NEEDS_CONTEXT);
    *out = library;
    return CUDA_SUCCESS;
}

static CUresult find_host_kernel(CUkernel *out, CUlibrary library, const char *name) {
    char symbol[1024];
    ONLY_IF((size_t)snprintf(symbol, sizeof symbol, "sn_kernel_v1_%s", name) < sizeof symbol, NOT_FOUND);
    const sn_host_kernel *host = dlsym(library->object, symbol);
    ONLY_IF(host, NOT_FOUND);
    EACH(cu_kernel, known, library->host_kernels)
        if (known->host == host) {
            *out = known;
            return CUDA_SUCCESS;
        }
    SOFT_NEW(cu_kernel, kernel);
    *kernel = (struct cu_kernel){.library = library, .host = host};
    link_add(&library->host_kernels, &kernel->link);
    *out = kernel;
    return CUDA_SUCCESS;
}

CUresult soft_cuLibraryGetKernel(CUkernel *out, CUlibrary library, const char *name) {
    SOFT_CALL(0);
    if (!library->module)
        return find_host_kernel(out, library, name);
    for (size_t i = 0; i < library->module->kernel_count; i++)
        if (strcmp(library->module->kernels[i].name, name) == 0) {
            *out = &library->kernels[i];
            return CUDA_SUCCESS;
        }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult link_kernel(CUkernel kernel) {
    if (!kernel->ptx || kernel->is_linked)
        return CUDA_SUCCESS;
    char message[PTX_MESSAGE_SIZE];
    enum ptx_result result = ptx_link(kernel->library->module, kernel->ptx, message);
    if (result != PTX_OK)
        return refuse_ptx(result, message);
    kernel->max_dynamic_shared = USUAL_SHARED - smaller(kernel->ptx->shared_bytes, USUAL_SHARED);
    kernel->is_linked = true;
    return CUDA_SUCCESS;
}

CUresult soft_cuKernelGetFunction(CUfunction *out, CUkernel kernel) {
    SOFT_CALL(NEEDS_CONTEXT);
    CHECK(link_kernel(kernel));
    *out = kernel;
    return CUDA_SUCCESS;
}

CUresult soft_cuFuncLoad(CUfunction function) {
    SOFT_CALL(NEEDS_CONTEXT);
    return link_kernel(function);
}

CUresult require_ptx(CUlibrary library) {
    return library->module
               ? CUDA_SUCCESS
               : refuse_because(CUDA_ERROR_NOT_SUPPORTED, "a host build cannot tell this; load PTX instead");
}

CUresult soft_cuLibraryGetKernelCount(unsigned *out, CUlibrary library) {
    SOFT_CALL(0);
    CHECK(require_ptx(library));
    *out = (unsigned)library->module->kernel_count;
    return CUDA_SUCCESS;
}

CUresult soft_cuLibraryEnumerateKernels(CUkernel *out, unsigned capacity, CUlibrary library) {
    SOFT_CALL(0);
    CHECK(require_ptx(library));
    for (size_t i = 0; i < capacity && i < library->module->kernel_count; i++)
        out[i] = &library->kernels[i];
    return CUDA_SUCCESS;
}

CUresult soft_cuKernelGetName(const char **out, CUkernel kernel) {
    SOFT_CALL(0);
    CHECK(require_ptx(kernel->library));
    *out = kernel->ptx->name;
    return CUDA_SUCCESS;
}

CUresult soft_cuLibraryGetGlobal(CUdeviceptr *address, size_t *size, CUlibrary library, const char *name) {
    SOFT_CALL(NEEDS_CONTEXT);
    CHECK(require_ptx(library));
    for (size_t i = 0; i < library->module->variable_count; i++) {
        const struct ptx_variable *variable = &library->module->variables[i];
        if (strcmp(variable->name, name) != 0)
            continue;
        if (address)
            *address = to_address(variable->bytes);
        if (size)
            *size = variable->size;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

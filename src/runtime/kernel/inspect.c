/* Queries: a library's kernels and variables, and a kernel's attributes and occupancy. */
#include "runtime/kernel/library.h"
#include "runtime/kernel/names.h"
#include "runtime/memory/plain.h"

/* The strings are the driver's, and last as long as the library. */
static sn_status ask_for_symbols(const struct library *library, const char ***out, size_t *count) {
    unsigned total;
    TRY(DRIVER(cuLibraryGetKernelCount, &total, library->native));
    FREED CUkernel *kernels = calloc((size_t)total + 1, sizeof(CUkernel));
    if (!kernels || !(*out = calloc((size_t)total + 1, sizeof **out)))
        return fail_no_memory();
    if (total > 0)
        TRY(DRIVER(cuLibraryEnumerateKernels, kernels, total, library->native));
    for (size_t i = 0; i < total; i++)
        TRY(DRIVER(cuKernelGetName, &(*out)[i], kernels[i]));
    *count = total;
    return SN_OK;
}

sn_status library_symbols(const struct library *library, const char ***out, size_t *count) {
    return library->is_ptx ? ptx_symbols(library->binary, SYMBOL_KERNEL, out, count)
                           : ask_for_symbols(library, out, count);
}

sn_status sn_library_kernel_names(sn_library library, const char **names, size_t capacity, size_t *count) {
    BEGIN_WITH_OUTPUT(count);
    RESOLVE(library, l, library);
    if (capacity > 0)
        REQUIRE(names);
    ENTER(l->resource.device);
    FREED const char **symbols = NULL;
    TRY(ask_for_symbols(l, &symbols, count));
    for (size_t i = 0; i < *count && i < capacity; i++)
        names[i] = symbols[i];
    return SN_OK;
}

static sn_status find_variable(const struct library *library, const char *name, CUdeviceptr *address, size_t *size) {
    if (!driver.cuLibraryGetGlobal)
        return failure(driver_lacks("cuLibraryGetGlobal"));
    CUresult result = driver.cuLibraryGetGlobal(address, size, library->native, name);
    if (result != CUDA_ERROR_NOT_FOUND && result != CUDA_ERROR_INVALID_VALUE) /* A kernel's name gives the latter. */
        return driver_check(result, "cuLibraryGetGlobal");
    if (!library->is_ptx)
        return fail(SN_NOT_FOUND,
                    "the library has no variable \"%.200s\"; a cubin or a fatbin needs the exact symbol, "
                    "which is mangled for a variable in a namespace",
                    name);
    FREED const char **symbols = NULL;
    size_t count;
    TRY(ptx_symbols(library->binary, SYMBOL_VARIABLE, &symbols, &count));
    TRY(choose_symbol(name, SYMBOL_VARIABLE, symbols, count, &name));
    return DRIVER(cuLibraryGetGlobal, address, size, library->native, name);
}

sn_status sn_library_global(sn_library library, const char *name, sn_buffer *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(library, l, library);
    REQUIRE(name);
    ENTER(l->resource.device);
    CUdeviceptr address;
    size_t size;
    TRY(find_variable(l, name, &address, &size));
    sn_status status = wrap(l->resource.device, SN_MEMORY_DEVICE, address, size,
                            (sn_wrap_options){.done = unref, .argument = ref(l)}, out);
    if (status != SN_OK)
        unref(l);
    return status;
}

sn_status sn_library_native(sn_library library, void **out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(library, l, library);
    *out = l->native;
    return SN_OK;
}

#define RESOLVE_KERNEL(name, public) \
    RESOLVE(kernel, name, public);   \
    ENTER(name->library->resource.device)

sn_status sn_kernel_native(sn_kernel kernel, void **out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(kernel, k, kernel);
    *out = k->function;
    return SN_OK;
}

sn_status sn_kernel_attribute(sn_kernel kernel, int attribute, int *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_KERNEL(k, kernel);
    sn_status status = DRIVER(cuFuncGetAttribute, out, (CUfunction_attribute)attribute, k->function);
    return status == SN_INVALID_ARGUMENT ? fail(status, "this driver knows no attribute %d", attribute) : status;
}

sn_status sn_kernel_set_attribute(sn_kernel kernel, int attribute, int value) {
    BEGIN();
    RESOLVE_KERNEL(k, kernel);
    sn_status status = DRIVER(cuFuncSetAttribute, k->function, (CUfunction_attribute)attribute, value);
    if (status == SN_INVALID_ARGUMENT)
        explain_more("; attribute %d of \"%s\" cannot be set, or not to %d on this device", attribute, k->name, value);
    return status;
}

sn_status sn_kernel_occupancy(sn_kernel kernel, int threads, size_t shared_bytes, int *blocks) {
    BEGIN_WITH_OUTPUT(blocks);
    RESOLVE_KERNEL(k, kernel);
    if (threads <= 0)
        return fail(SN_INVALID_ARGUMENT, "a block cannot have %d threads", threads);
    return DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor, blocks, k->function, threads, shared_bytes);
}

static sn_status suggest(sn_kernel kernel, size_t shared_bytes, int *threads, int *blocks) {
    RESOLVE_KERNEL(k, kernel);
    TRY(DRIVER(cuOccupancyMaxPotentialBlockSize, blocks, threads, k->function, NULL, shared_bytes, 0));
    if (*threads > 0)
        return SN_OK;
    return fail(SN_LIMIT, "no block of \"%s\" can have %zu shared bytes; see SN_KERNEL_MAX_DYNAMIC_SHARED", k->name,
                shared_bytes);
}

sn_status sn_kernel_suggest(sn_kernel kernel, size_t shared_bytes, int *threads, int *blocks) {
    CLEAR(blocks);
    BEGIN_WITH_OUTPUT(threads);
    REQUIRE(blocks);
    return suggest(kernel, shared_bytes, threads, blocks);
}

sn_status sn_launch_shape(sn_kernel kernel, size_t count, sn_launch_config *config) {
    BEGIN_WITH_STRUCT(sn_launch_config, config);
    int suggested;
    TRY(suggest(kernel, 0, &suggested, &(int){0}));
    size_t threads = (size_t)suggested, blocks = count / threads + (count % threads != 0);
    if (blocks == 0 || blocks > INT32_MAX)
        return fail(SN_OUT_OF_RANGE, "%zu elements would take %zu blocks, but a launch has 1 to %d", count, blocks,
                    INT32_MAX);
    sn_launch_config ours = {.grid = {(uint32_t)blocks, 1, 1}, .block = {(uint32_t)threads, 1, 1}};
    WRITE_STRUCT(config, ours);
    return SN_OK;
}

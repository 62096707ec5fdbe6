/* Making kernels: by finding them in a library, or by borrowing them from other code. */
#include <stdio.h>

#include "base/demangle.h"
#include "driver/file_signal.h"
#include "runtime/kernel/library.h"
#include "runtime/kernel/names.h"

static void kernel_destroy(struct object *object) {
    unref(((struct kernel *)object)->library);
    free(object);
}

/* Learns the number and sizes of a kernel's parameters. The driver reveals the number only by refusing the index after
 * the last, which compute-sanitizer reports as an error. So for PTX, the number is read from the text instead. */
static sn_status read_parameters(struct kernel *kernel, CUkernel native, const char *symbol) {
    size_t count = kernel->library->is_ptx ? ptx_parameter_count(kernel->library->binary, symbol) : SIZE_MAX;
    if (native ? !driver.cuKernelGetParamInfo : !driver.cuFuncGetParamInfo) {
        kernel->parameter_count = count;
        return SN_OK;
    }
    for (kernel->knows_sizes = true; kernel->parameter_count < count; kernel->parameter_count++) {
        size_t index = kernel->parameter_count, offset, size;
        CUresult result = native ? driver.cuKernelGetParamInfo(native, index, &offset, &size)
                                 : driver.cuFuncGetParamInfo(kernel->function, index, &offset, &size);
        if (result == CUDA_ERROR_INVALID_VALUE) /* past the last */
            return SN_OK;
        TRY(driver_check(result, native ? "cuKernelGetParamInfo" : "cuFuncGetParamInfo"));
        if (index == SN_MAX_ARGS)
            return fail(SN_LIMIT, "kernel \"%s\" has more than %d parameters; pass a struct", kernel->name,
                        SN_MAX_ARGS);
        kernel->sizes[index] = (uint32_t)size;
    }
    return SN_OK;
}

/* Makes a kernel of `native`, or of `function` if that is null. */
static sn_status kernel_open(struct library *library, CUkernel native, CUfunction function, const char *symbol,
                             sn_kernel *out) {
    static const struct object_type type = {.destroy = kernel_destroy};
    NEW_OBJECT(kernel, kernel, &type);
    kernel->library = ref(library);
    kernel->function = function;
    TRY(short_name(symbol, kernel->name, sizeof kernel->name));
    if (native)
        TRY(DRIVER(cuKernelGetFunction, &kernel->function, native));
    if (driver.cuFuncLoad)
        TRY(DRIVER(cuFuncLoad, kernel->function));
    TRY(read_parameters(kernel, native, symbol));
    return OPEN_HANDLE(kernel, TAKE(kernel), out);
}

sn_status sn_library_kernel(sn_library library, const char *name, sn_kernel *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(library, l, library);
    REQUIRE(name);
    ENTER(l->resource.device);
    WITHOUT_FILE_SIGNAL();
    CUkernel native;
    FREED const char **symbols = NULL;
    CUresult result = *name ? driver.cuLibraryGetKernel(&native, l->native, name) : CUDA_ERROR_NOT_FOUND;
    if (result == CUDA_ERROR_NOT_FOUND) {
        size_t count;
        sn_status status = library_symbols(l, &symbols, &count);
        if (status == SN_UNSUPPORTED)
            return fail(SN_NOT_FOUND,
                        "the library has no kernel \"%.200s\"; give the exact symbol, since this driver cannot list "
                        "the kernels of such a binary",
                        name);
        TRY(status);
        TRY(choose_symbol(name, SYMBOL_KERNEL, symbols, count, &name));
        result = driver.cuLibraryGetKernel(&native, l->native, name);
    }
    TRY(driver_check(result, "cuLibraryGetKernel"));
    return kernel_open(l, native, NULL, name, out);
}

static sn_status require_gpu(void) {
    if (strcmp(driver.provider.name, "soft") != 0)
        return SN_OK;
    return fail(SN_UNSUPPORTED, "the software device cannot run a kernel that is linked in or borrowed; embed its PTX "
                                "with CMake's sennet_add_kernels(), and load that with sn_library_load");
}

static sn_status borrow(struct device *device, CUkernel native, CUfunction function, sn_kernel *out) {
    UNREFFED struct library *library = NULL;
    TRY(library_new(device, &library));
    const char *symbol = "(borrowed)";
    if (native && driver.cuKernelGetName)
        TRY(DRIVER(cuKernelGetName, &symbol, native));
    if (!native && driver.cuFuncGetName)
        TRY(DRIVER(cuFuncGetName, &symbol, function));
    return kernel_open(library, native, function, symbol, out);
}

sn_status sn_kernel_borrow(sn_device device, sn_native_kind kind, void *native, sn_kernel *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    REQUIRE(native);
    if (kind != SN_NATIVE_FUNCTION && kind != SN_NATIVE_KERNEL)
        return fail(SN_INVALID_ARGUMENT, "%d is not an sn_native_kind", kind);
    TRY(require_gpu());
    ENTER(d);
    WITHOUT_FILE_SIGNAL();
    return kind == SN_NATIVE_KERNEL ? borrow(d, native, NULL, out) : borrow(d, NULL, native, out);
}

sn_status sn_kernel_borrow_symbol(sn_device device, const void *symbol,
                                  const char *(*find)(const void *symbol, void **function), sn_kernel *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    REQUIRE(symbol);
    REQUIRE(find);
    TRY(require_gpu());
    ENTER(d);
    WITHOUT_FILE_SIGNAL();
    void *function = NULL;
    const char *why = find(symbol, &function);
    if (why || !function)
        return fail(SN_NOT_FOUND,
                    "the CUDA runtime has no such kernel for device %d (%s); pass a __global__ function that this "
                    "program or shared library defines, built for this GPU",
                    d->ordinal, why ? why : "it gave null");
    TRY(borrow(d, NULL, function, out));
    handle_make_permanent(out->id);
    return SN_OK;
}

sn_status sn_kernel_release(sn_kernel kernel) {
    return RELEASE(kernel, kernel);
}

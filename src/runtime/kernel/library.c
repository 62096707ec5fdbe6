/* Loading libraries. */
#include "runtime/kernel/library.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/process.h"
#include "driver/file_signal.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static void retire(struct resource *resource, enum outcome outcome) {
    struct library *library = (struct library *)resource;
    if (library->native)
        driver.cuLibraryUnload(library->native);
    free(library->binary);
    resource_free(resource);
}

sn_status library_new(struct device *device, struct library **out) {
    static const struct resource_type type = {RESOURCE_OBJECT, .retire = retire};
    NEW_RESOURCE(library, library, &type, device);
    *out = TAKE(library);
    return SN_OK;
}

static sn_status compile(struct library *library, const char *binary) {
    library->options[0] = CU_JIT_ERROR_LOG_BUFFER;
    library->values[0] = library->log;
    library->options[1] = CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES;
    library->values[1] = to_pointer(sizeof library->log - 1);
    WITHOUT_FILE_SIGNAL(); /* The driver caches what it compiles. */
    TRY(DRIVER(cuLibraryLoadData, &library->native, binary, library->options, library->values, 2, NULL, NULL, 0));
    library->resource.stalls = true;
    /* The driver loads lazily. Asking for the module makes it report any error now. */
    return DRIVER(cuLibraryGetModule, &(CUmodule){0}, library->native);
}

/* The driver calls PTX for a newer GPU invalid, as it does PTX with a mistake. This tells the two apart. */
static sn_status check_target(const struct device *device, const char *ptx) {
    int major, minor, target = ptx_target(ptx);
    TRY(DRIVER(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device->native));
    TRY(DRIVER(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device->native));
    if (major == 0 || target <= 10 * major + minor)
        return SN_OK;
    return fail(SN_UNSUPPORTED,
                "the PTX needs compute capability %d.%d, but device %d has %d.%d; build it with -arch=compute_%d%d",
                target / 10, target % 10, device->ordinal, major, minor, major, minor);
}

sn_status library_load(struct device *device, char **binary, size_t size, bool was_compiled, sn_library *out) {
    if (strncmp(*binary, BYTE_ORDER_MARK, 3) == 0)
        memset(*binary, ' ', 3);
    bool is_ptx;
    TRY(check_binary(*binary, size, &is_ptx));
    ENTER(device);
    UNREFFED struct library *library = NULL;
    TRY(library_new(device, &library));
    sn_status status = compile(library, *binary);
    if (status != SN_OK && is_ptx)
        TRY(check_target(device, *binary));
    if (status != SN_OK && is_ptx && !strstr(*binary, ".version"))
        explain_more("; this text is not PTX: a path needs sn_library_load_file, and CUDA source needs nvcc -ptx or "
                     "sn_library_compile");
    if (status != SN_OK && library->log[0])
        explain_more("\n%s", library->log);
    TRY(status);
    library->binary = is_ptx || was_compiled ? TAKE(*binary) : NULL;
    library->binary_size = size;
    library->is_ptx = is_ptx;
    library->was_compiled = was_compiled;
    return OPEN_HANDLE(library, TAKE(library), out);
}

static sn_status allocate_binary(size_t size, char **out) {
    if (size > SN_MAX_IMAGE_SIZE)
        return fail(SN_LIMIT, "the binary has %zu bytes, and the limit is %zu", size, SN_MAX_IMAGE_SIZE);
    return (*out = calloc(size + 1, 1)) ? SN_OK : fail_no_memory();
}

sn_status sn_library_load(sn_device device, const void *image, size_t size, sn_library *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    REQUIRE(image);
    FREED char *copy = NULL;
    TRY(allocate_binary(size, &copy));
    memcpy(copy, image, size);
    return library_load(d, &copy, size, false, out);
}

sn_status sn_library_load_file(sn_device device, const char *path, sn_library *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    REQUIRE(path);
    CLOSED int fd = FD_OPEN(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat file;
    if (fd < 0 || fstat(fd, &file) != 0)
        return fail_errno("cannot open \"%s\"", path);
    if (!S_ISREG(file.st_mode))
        return fail(SN_INVALID_ARGUMENT, "\"%s\" is not a regular file", path);
    FREED char *binary = NULL;
    TRY(allocate_binary((size_t)file.st_size, &binary));
    size_t size = 0;
    for (ssize_t got; (got = read(fd, binary + size, (size_t)file.st_size - size)) != 0;)
        if (got > 0)
            size += (size_t)got;
        else if (errno != EINTR)
            return fail_errno("cannot read \"%s\"", path);
    sn_status status = library_load(d, &binary, size, false, out);
    if (status != SN_OK)
        explain_more(" [in \"%s\"]", path);
    return status;
}

sn_status sn_library_release(sn_library library) {
    return RELEASE(library, library);
}

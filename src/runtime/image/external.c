/* Vulkan's memory and semaphores. The driver takes over a descriptor that it imports, so sennet gives it a copy and the
 * user keeps the original. */
#include <sennet/external.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "runtime/image/array.h"
#include "runtime/memory/plain.h"

/* An imported Vulkan allocation. It is the origin of the one storage that is mapped from it, and so outlives that
 * storage. */
struct allocation {
    struct object object;
    CUexternalMemory native;
};

struct semaphore {
    struct resource resource;
    CUexternalSemaphore native;
    sn_semaphore_kind kind;
};

/* Held from copying a descriptor until the copy is imported or closed. If the driver closed the copy, another thread's
 * import would otherwise get the same number for the same file. */
static pthread_mutex_t copy_lock = PTHREAD_MUTEX_INITIALIZER;

/* Prefers a high number, which another thread's next open is unlikely to reuse if the driver closes the copy. */
static sn_status copy_descriptor(int fd, int *out) {
    if ((*out = fcntl(fd, F_DUPFD_CLOEXEC, 512)) >= 0 || (*out = fcntl(fd, F_DUPFD_CLOEXEC, 3)) >= 0)
        return SN_OK;
    return errno == EBADF ? fail(SN_INVALID_ARGUMENT, "descriptor %d is not open", fd)
                          : fail_errno("cannot copy descriptor %d", fd);
}

/* Whether two descriptors share one open file. Inodes cannot tell: every export has the inode of the driver's device,
 * or under WSL 2 that of every eventfd. So this changes a setting of one open file, and looks for it in the other. The
 * setting is the signal for asynchronous I/O, where 0 and SIGIO both mean SIGIO. */
static bool is_copy_of(int copy, int fd) {
    int setting = fcntl(fd, F_GETSIG), mark = setting == 0 ? SIGIO : 0;
    if (setting < 0 || fcntl(copy, F_GETSIG) != setting || fcntl(fd, F_SETSIG, mark) != 0)
        return false;
    bool follows = fcntl(copy, F_GETSIG) == mark;
    fcntl(fd, F_SETSIG, setting);
    return follows;
}

/* Some failed imports close the copy and some do not. Once it is closed, its number may be another thread's file. */
static sn_status settle_import(sn_status status, int copy, int fd) {
    if (status != SN_OK && is_copy_of(copy, fd))
        close(copy);
    return BLAME_ARGUMENT(status, "; descriptor %d is not what Vulkan exports for this, on this GPU", fd);
}

static void allocation_destroy(struct object *object) {
    struct allocation *allocation = (struct allocation *)object;
    if (allocation->native)
        driver.cuDestroyExternalMemory(allocation->native);
    free(allocation);
}

/* The allocation must have at least `needed` bytes after the offset in the options. */
static sn_status import_memory(struct storage *storage, int fd, size_t size, size_t needed,
                               sn_external_options options) {
    static const struct object_type type = {.destroy = allocation_destroy};
    TRY(check_allocation_size(size));
    TRY(check_within("the allocation", options.offset, needed, size));
    NEW_OBJECT(allocation, allocation, &type);
    CUDA_EXTERNAL_MEMORY_HANDLE_DESC description = {CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD, .size = size,
                                                    .flags = options.dedicated ? CUDA_EXTERNAL_MEMORY_DEDICATED : 0};
    LOCK(&copy_lock);
    int copy;
    TRY(copy_descriptor(fd, &copy));
    description.handle.fd = copy;
    TRY(settle_import(DRIVER(cuImportExternalMemory, &allocation->native, &description), copy, fd));
    storage->origin = &TAKE(allocation)->object;
    storage->borrowed = true;
    return SN_OK;
}

static CUexternalMemory memory_of(const struct storage *storage) {
    return ((struct allocation *)storage->origin)->native;
}

/* The whole allocation is mapped, because the driver has its own alignment rules for mapping a part. */
sn_status sn_external_import_buffer(sn_device device, int fd, size_t size, const sn_external_options *options,
                                    sn_buffer *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    READ_STRUCT(sn_external_options, chosen, options);
    ENTER(d);
    NEW_STORAGE(plain, plain, &plain_type, d);
    struct storage *storage = &plain->storage;
    size_t length = chosen.length ? chosen.length : size - smaller(chosen.offset, size);
    TRY(import_memory(storage, fd, size, length ? length : 1, chosen));
    TRY(DRIVER(cuExternalMemoryGetMappedBuffer, &storage->address, memory_of(storage),
               &(CUDA_EXTERNAL_MEMORY_BUFFER_DESC){.size = size}));
    free_with(plain, driver.cuMemFree);
    storage->size = size;
    return buffer_open(TAKE(plain), (struct view){chosen.offset, length, chosen.read_only}, out);
}

sn_status sn_external_import_array(sn_device device, int fd, size_t size, const sn_format *format,
                                   const sn_external_options *options, sn_array *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    READ_STRUCT(sn_external_options, chosen, options);
    ENTER(d);
    NEW_STORAGE(array, array, &array_type, d);
    TRY(format_read(format, &array->format));
    size_t needed = 0;
    for (unsigned i = 0; i < array->format.levels; i++) {
        sn_format level;
        TRY(format_of_level(array->format, i, &level));
        needed += format_size(level);
    }
    TRY(import_memory(&array->storage, fd, size, needed, chosen));
    unsigned flags =
        (chosen.read_only ? 0 : CUDA_ARRAY3D_SURFACE_LDST) | (chosen.render_target ? CUDA_ARRAY3D_COLOR_ATTACHMENT : 0);
    CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC description = {chosen.offset, format_to_driver(array->format, flags),
                                                             array->format.levels};
    TRY(BLAME_ARGUMENT(
        DRIVER(cuExternalMemoryGetMappedMipmappedArray, &array->native, memory_of(&array->storage), &description),
        "; the format and the options must be those of the image"));
    TRY(array_find_levels(array));
    return array_open(TAKE(array), chosen.read_only, out);
}

static void retire_semaphore(struct resource *resource, enum outcome outcome) {
    struct semaphore *semaphore = (struct semaphore *)resource;
    if (semaphore->native)
        driver.cuDestroyExternalSemaphore(semaphore->native);
    resource_free(resource);
}

sn_status sn_external_import_semaphore(sn_device device, int fd, sn_semaphore_kind kind, sn_semaphore *out) {
    static const struct resource_type type = {RESOURCE_OBJECT, .retire = retire_semaphore};
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    if ((unsigned)kind > SN_SEMAPHORE_TIMELINE)
        return fail(SN_INVALID_ARGUMENT, "%d is not an sn_semaphore_kind", kind);
    ENTER(d);
    NEW_RESOURCE(semaphore, semaphore, &type, d);
    CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC description = {kind == SN_SEMAPHORE_BINARY
                                                           ? CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD
                                                           : CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD};
    LOCK(&copy_lock);
    int copy;
    TRY(copy_descriptor(fd, &copy));
    description.handle.fd = copy;
    TRY(settle_import(DRIVER(cuImportExternalSemaphore, &semaphore->native, &description), copy, fd));
    semaphore->kind = kind;
    semaphore->resource.stalls = true; /* The driver does not promise that destroying it never waits. */
    return OPEN_HANDLE(semaphore, TAKE(semaphore), out);
}

sn_status sn_semaphore_release(sn_semaphore semaphore) {
    return RELEASE(semaphore, semaphore);
}

static sn_status queue(sn_semaphore semaphore, uint64_t value, sn_stream stream, bool signal) {
    RESOLVE(semaphore, sem, semaphore);
    RESOLVE(stream, s, stream);
    TRY(require_same_device("semaphore", sem->resource.device, s));
    if (sem->kind == SN_SEMAPHORE_BINARY && value != 0)
        return fail(SN_INVALID_ARGUMENT, "a binary semaphore's value is always 0; is this one a timeline?");
    if (sem->kind == SN_SEMAPHORE_TIMELINE && value == 0 && signal)
        return fail(SN_INVALID_ARGUMENT, "a signal must raise a timeline's value, which 0 cannot");
    TRY(refuse_if_capturing(s, "use a semaphore")); /* Every replay would have the same value. */
    TRY(resource_use(&sem->resource, s->tracker));
    UNREFFED struct callback *wait = NULL;
    if (!signal)
        TRY(begin_external_wait(s, &wait));
    ENTER_TO_QUEUE(s->device);
    CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS parameters = {.params.fence.value = value};
    return signal ? DRIVER(cuSignalExternalSemaphoresAsync, &sem->native, &parameters, 1, s->native)
                  : DRIVER(cuWaitExternalSemaphoresAsync, &sem->native, &parameters, 1, s->native);
}

sn_status sn_semaphore_signal(sn_semaphore semaphore, uint64_t value, sn_stream stream) {
    BEGIN();
    return queue(semaphore, value, stream, true);
}

sn_status sn_stream_wait_semaphore(sn_stream stream, sn_semaphore semaphore, uint64_t value) {
    BEGIN();
    return queue(semaphore, value, stream, false);
}

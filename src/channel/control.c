#include "channel/control.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/process.h"

static void retire(struct resource *resource, enum outcome outcome) {
    struct control_block *control = (struct control_block *)resource;
    if (resource->stalls)
        driver.cuMemHostUnregister(control->words);
    peer_control_unmap(control->words, control->size);
    fd_close(&control->fd);
    resource_free(resource);
}

sn_status control_create(struct device *device, const char *name, size_t size, size_t for_device,
                         struct control_block **out) {
    static const struct resource_type type = {RESOURCE_OBJECT, .retire = retire};
    NEW_RESOURCE(control_block, control, &type, device);
    control->size = size;
    control->fd = FD_OPEN(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    void *words = MAP_FAILED;
    if (control->fd < 0 || ftruncate(control->fd, (off_t)size) != 0 ||
        (words = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, control->fd, 0)) == MAP_FAILED)
        return fail_errno("cannot create a page of control words");
    control->words = words;
    fcntl(control->fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE); /* Linux 5.1 on. It guards only against accidents. */
    if (fcntl(control->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
        return fail_errno("cannot seal a page of control words");
    TRY(DRIVER(cuMemHostRegister, words, for_device, CU_MEMHOSTREGISTER_DEVICEMAP));
    control->resource.stalls = true;
    TRY(DRIVER(cuMemHostGetDevicePointer, &control->on_device, words, 0));
    *out = TAKE(control);
    return SN_OK;
}

/* A file that could shrink would turn a read into SIGBUS. */
sn_status peer_control_map(int fd, size_t size, const void **out) {
    struct stat file;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) != 0 || (size_t)file.st_size < size)
        return fail(SN_BAD_MESSAGE, "the other process's control words are not a sealed file of %zu bytes", size);
    void *words = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
    if (words == MAP_FAILED)
        return fail_errno("cannot map the other process's control words");
    *out = words;
    return SN_OK;
}

void peer_control_unmap(const void *words, size_t size) {
    if (words)
        munmap((void *)words, size);
}

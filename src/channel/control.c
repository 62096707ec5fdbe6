#include "channel/control.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/process.h"

#ifndef F_SEAL_FUTURE_WRITE
#define F_SEAL_FUTURE_WRITE 0x10 /* The headers of kernels before 5.1 lack it. */
#endif

/* Spares beyond this many are freed, at a moment when the streams that sennet knows are idle. */
enum { SPARES_TO_KEEP = 4 };

static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;
static struct link *spares;
atomic_size_t control_spare_count;
static bool is_trimming;

static void retire(struct resource *resource, enum outcome outcome) {
    struct control_block *control = (struct control_block *)resource;
    if (resource->stalls)
        driver.cuMemHostUnregister(control->words);
    peer_control_unmap(control->words, control->size);
    fd_close(&control->fd);
    resource_free(resource);
}

sn_status control_file_create(const char *name, size_t size, bool is_shared, int *fd, void **words) {
    *fd = FD_OPEN(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    void *mapped = MAP_FAILED;
    if (*fd < 0 || file_resize(*fd, size) != 0 ||
        (mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0)) == MAP_FAILED)
        return fail_errno("cannot create the channel's control block");
    *words = mapped;
    if (!is_shared)
        fcntl(*fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE); /* only against accidents, so it may fail */
    if (fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
        return fail_errno("cannot seal the channel's control block");
    return SN_OK;
}

sn_status control_create(struct device *device, const char *name, size_t size, size_t for_device,
                         struct control_block **out) {
    static const struct resource_type type = {RESOURCE_OBJECT, .retire = retire};
    NEW_RESOURCE(control_block, control, &type, device);
    control->size = size;
    TRY(control_file_create(name, size, false, &control->fd, &control->words));
    TRY(DRIVER(cuMemHostRegister, control->words, for_device, CU_MEMHOSTREGISTER_DEVICEMAP));
    control->resource.stalls = true;
    TRY(DRIVER(cuMemHostGetDevicePointer, &control->on_device, control->words, 0));
    *out = TAKE(control);
    return SN_OK;
}

/* A null device matches any. */
static struct control_block *take_spare(const struct device *device, size_t size) {
    LOCK(&spares_lock);
    EACH(control_block, spare, spares)
        if ((!device || spare->resource.device == device) && spare->size >= size) {
            link_remove(&spare->link);
            control_spare_count--;
            return spare;
        }
    return NULL;
}

sn_status control_reuse_or_create(struct device *device, size_t size, struct control_block **out) {
    size = round_up(size, (size_t)getpagesize());
    if (!(*out = take_spare(device, size)))
        return control_create(device, "sennet-consumer", size, size, out);
    memset((*out)->words, 0, (*out)->size);
    return SN_OK;
}

/* Gives null, and ends the trimming, once there is no surplus. */
static struct device *device_of_surplus(void) {
    LOCK(&spares_lock);
    is_trimming = control_spare_count > SPARES_TO_KEEP;
    return is_trimming ? CONTAINER_OF(spares, struct control_block, link)->resource.device : NULL;
}

static bool trim_spares(struct job *job) {
    for (struct device *device; (device = device_of_surplus()); unref(take_spare(device, 0)))
        if (!trackers_poll_all(device))
            return false;
    return true;
}

void control_keep_as_spare(struct control_block *control) {
    static struct job job = {.period = 100 * MILLISECOND};
    if (!control)
        return;
    LOCK(&spares_lock);
    link_add(&spares, &control->link);
    if (++control_spare_count > SPARES_TO_KEEP && !is_trimming) {
        is_trimming = true;
        reclaimer_submit(&job, trim_spares);
    }
}

void control_free_spares(void) {
    for (struct control_block *spare; (spare = take_spare(NULL, 0));)
        unref(spare);
}

/* A file that could shrink would turn a read into SIGBUS. */
sn_status peer_control_map(int fd, size_t size, int protection, const void **out) {
    struct stat file;
    int seals = fcntl(fd, F_GET_SEALS);
    if ((seals < 0 && errno != EINVAL) || fstat(fd, &file) != 0)
        return fail_errno("cannot look at the other process's control block");
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || (size_t)file.st_size < size)
        return fail(SN_BAD_MESSAGE, "the other process's control block is not a sealed file of %zu bytes", size);
    void *words = mmap(NULL, size, protection, MAP_SHARED, fd, 0);
    if (words == MAP_FAILED)
        return fail_errno("cannot map the other process's control block");
    *out = words;
    return SN_OK;
}

void peer_control_unmap(const void *words, size_t size) {
    if (words)
        munmap((void *)words, size);
}

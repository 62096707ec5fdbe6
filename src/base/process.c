#include "base/process.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

bool forked;

static pthread_mutex_t fds_lock = PTHREAD_MUTEX_INITIALIZER;
static bool *is_ours; /* by descriptor */
static size_t fds_capacity;

/* Our threads and exit handlers run until the process ends. So a plugin that has libsennet.a linked into it must stay
 * in memory after dlclose. In a program, this finds nothing to open. */
__attribute__((constructor)) static void stay_loaded(void) {
    Dl_info ours;
    if (dladdr(&forked, &ours) && !dlopen(ours.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE))
        dlerror();
}

static void before_fork(void) {
    pthread_mutex_lock(&fds_lock);
}

static void in_parent(void) {
    pthread_mutex_unlock(&fds_lock);
}

/* The child only closes its descriptors. A shutdown or an EPOLL_CTL_DEL would act on the parent too. */
static void in_child(void) {
    forked = true;
    for (size_t fd = 0; fd < fds_capacity; fd++)
        if (is_ours[fd])
            close((int)fd);
    fds_capacity = 0;
    pthread_mutex_unlock(&fds_lock);
}

static void add_fork_handlers(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}

void guard_against_fork(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, add_fork_handlers);
}

void fd_lock(void) {
    guard_against_fork();
    pthread_mutex_lock(&fds_lock);
}

int fd_note(int fd) {
    if (fd < 0)
        return -1;
    if ((size_t)fd >= fds_capacity) {
        size_t capacity = 2 * (size_t)fd + 64;
        bool *grown = realloc(is_ours, capacity);
        if (!grown) {
            close(fd);
            errno = ENOMEM;
            return -1;
        }
        memset(grown + fds_capacity, 0, capacity - fds_capacity);
        is_ours = grown;
        fds_capacity = capacity;
    }
    is_ours[fd] = true;
    return fd;
}

int fd_unlock_with(int fd) {
    fd = fd_note(fd);
    pthread_mutex_unlock(&fds_lock);
    return fd;
}

sn_status fd_adopt(int fd, int *out) {
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return (*out = FD_OPEN(fd)) >= 0 ? SN_OK : fail_no_memory();
}

int fd_give(int *fd) {
    LOCK(&fds_lock);
    is_ours[*fd] = false;
    return fd_take(fd);
}

bool fd_is_ours(int fd) {
    LOCK(&fds_lock);
    return (size_t)fd < fds_capacity && is_ours[fd];
}

void fd_close(int *fd) {
    if (*fd < 0)
        return;
    int code = errno;
    LOCK(&fds_lock);
    is_ours[*fd] = false;
    close(fd_take(fd));
    errno = code;
}

bool descriptors_are_fewer_than(size_t wanted) {
    int code = errno, probes[64];
    size_t count = 0;
    LOCK(&fds_lock); /* so that no forked child inherits a probe */
    while (count < wanted && (probes[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
        count++;
    bool exhausted = count < wanted && (errno == EMFILE || errno == ENFILE);
    while (count > 0)
        close(probes[--count]);
    errno = code;
    return exhausted;
}

int file_resize(int fd, size_t size) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur)
        return ftruncate(fd, (off_t)size);
    errno = EFBIG;
    return -1;
}

bool thread_start(const char *name, void *(*run)(void *), void *argument) {
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    pthread_t thread;
    int code = pthread_create(&thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (code == 0) {
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    }
    errno = code;
    return code == 0;
}

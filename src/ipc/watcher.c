#include "ipc/watcher.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

pthread_mutex_t watcher_lock = PTHREAD_MUTEX_INITIALIZER;
static int epoll = -1;

/* An event is taken only under the lock, so its watch cannot have been closed in between. */
static void *watch_all(void *unused) {
    while (await_fd(epoll, POLLIN, NEVER)) {
        LOCK(&watcher_lock);
        struct epoll_event event;
        if (epoll_wait(epoll, &event, 1, 0) == 1)
            ((struct watch *)event.data.ptr)->ready(event.data.ptr);
    }
    return unused;
}

static sn_status start(void) {
    if (epoll >= 0)
        return SN_OK;
    epoll = FD_OPEN(epoll_create1(EPOLL_CLOEXEC));
    if (epoll >= 0 && !thread_start("sennet-watch", watch_all, NULL))
        fd_close(&epoll);
    return epoll >= 0 ? SN_OK : fail_errno("cannot start the thread that watches other processes");
}

sn_status watch_open(struct watch *watch, int fd, void (*ready)(struct watch *)) {
    CLOSED int owned = fd;
    *watch = (struct watch){-1, ready};
    TRY(start());
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN | EPOLLET, {.ptr = watch}}) != 0)
        return fail_errno("cannot watch a descriptor");
    watch->fd = fd_take(&owned);
    return SN_OK;
}

sn_status watch_timer(struct watch *watch, int64_t delay, void (*ready)(struct watch *)) {
    int timer = FD_OPEN(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
    if (timer < 0)
        return fail_errno("cannot create a timer");
    timerfd_settime(timer, 0, &(struct itimerspec){.it_value = to_timespec(delay)}, NULL);
    return watch_open(watch, timer, ready);
}

void watch_close(struct watch *watch) {
    if (watch->fd >= 0) /* Closing alone would leave it in the set while another process has a copy. */
        epoll_ctl(epoll, EPOLL_CTL_DEL, watch->fd, NULL);
    fd_close(&watch->fd);
}

int own_pidfd(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int pidfd = -1;
    LOCK(&lock);
    if (pidfd < 0)
        pidfd = FD_OPEN((int)syscall(SYS_pidfd_open, getpid(), 0));
    return pidfd;
}

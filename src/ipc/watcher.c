#include "ipc/watcher.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434 /* The headers of kernels before 5.3 lack it. */
#endif

#define RETRY_DELAY (20 * MILLISECOND)

pthread_mutex_t watcher_lock = PTHREAD_MUTEX_INITIALIZER;
static int epoll = -1;
static struct link *timers;
static struct watch alarm_clock = {.fd = -1}; /* a timerfd, set no later than the first timer is due */
static int64_t alarm_time = NEVER;

/* An event is taken only under the lock, so its watch cannot have been closed in between. */
static void *watch_all(void *unused) {
    while (await_fd(epoll, POLLIN, NEVER)) {
        LOCK(&watcher_lock);
        struct epoll_event event;
        if (epoll_wait(epoll, &event, 1, 0) != 1)
            continue;
        struct watch *watch = event.data.ptr;
        watch->has_hung_up = event.events & (EPOLLHUP | EPOLLERR);
        watch->ready(watch);
    }
    return unused;
}

static void set_alarm(int64_t time) {
    alarm_time = time;
    struct itimerspec setting = {.it_value = to_timespec(time == NEVER ? 0 : time)};
    timerfd_settime(alarm_clock.fd, TFD_TIMER_ABSTIME, &setting, NULL);
}

static struct timer *first_timer(void) {
    struct timer *first = NULL;
    EACH(timer, timer, timers)
        first = first && first->due <= timer->due ? first : timer;
    return first;
}

static void run_timers(struct watch *watch) {
    struct timer *first;
    for (int64_t time = now(); (first = first_timer()) && first->due <= time;) {
        timer_stop(first);
        first->expired(first);
    }
    set_alarm(first ? first->due : NEVER);
}

void timer_start(struct timer *timer, int64_t delay, void (*expired)(struct timer *)) {
    timer->due = now() + delay;
    timer->expired = expired;
    link_move(&timers, &timer->link);
    if (timer->due < alarm_time)
        set_alarm(timer->due);
}

void timer_stop(struct timer *timer) {
    link_remove(&timer->link);
}

static bool add_to_epoll(struct watch *watch, int fd) {
    return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN | EPOLLET, {.ptr = watch}}) == 0;
}

sn_status watcher_start(void) {
    if (epoll >= 0)
        return SN_OK;
    alarm_clock.ready = run_timers;
    if ((epoll = FD_OPEN(epoll_create1(EPOLL_CLOEXEC))) >= 0 &&
        (alarm_clock.fd = FD_OPEN(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC))) >= 0 &&
        add_to_epoll(&alarm_clock, alarm_clock.fd) && thread_start("sennet-watch", watch_all, NULL))
        return SN_OK;
    fd_close(&alarm_clock.fd);
    fd_close(&epoll);
    return fail_errno("cannot start the thread that watches other processes");
}

sn_status watch_take(struct watch *watch, int *fd, void (*ready)(struct watch *)) {
    *watch = (struct watch){-1, ready};
    TRY(watcher_start());
    if (!add_to_epoll(watch, *fd))
        return fail_errno("cannot watch a descriptor");
    watch->fd = fd_take(fd);
    return SN_OK;
}

sn_status watch_open(struct watch *watch, int fd, void (*ready)(struct watch *)) {
    CLOSED int owned = fd;
    return watch_take(watch, &owned, ready);
}

static void run_again(struct timer *timer) {
    struct watch *watch = CONTAINER_OF(timer, struct watch, retry);
    watch->ready(watch);
}

void watch_retry(struct watch *watch) {
    timer_start(&watch->retry, RETRY_DELAY, run_again);
}

bool watch_writes(struct watch *watch, bool is_wanted) {
    uint32_t events = EPOLLIN | EPOLLET | (is_wanted ? EPOLLOUT : 0U);
    return epoll_ctl(epoll, EPOLL_CTL_MOD, watch->fd, &(struct epoll_event){events, {.ptr = watch}}) == 0;
}

void watch_close(struct watch *watch) {
    timer_stop(&watch->retry);
    if (watch->fd >= 0) /* Closing alone would leave it in the set while another process has a copy. */
        epoll_ctl(epoll, EPOLL_CTL_DEL, watch->fd, NULL);
    fd_close(&watch->fd);
}

int own_pidfd(void) {
    static pthread_mutex_t pidfd_lock = PTHREAD_MUTEX_INITIALIZER;
    static int pidfd = -1;
    LOCK(&pidfd_lock);
    if (pidfd < 0)
        pidfd = FD_OPEN((int)syscall(SYS_pidfd_open, getpid(), 0));
    return pidfd;
}

#include "channel/end.h"

#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

#include "share/name.h"

/* In a steady stream the next frame is often this close, and then the peer is spared a system call. */
#define IDLE_SPIN (20 * MICROSECOND)

sn_status end_init(struct end *end, look_function *look) {
    pthread_mutex_init(&end->lock, NULL);
    condition_init(&end->woken);
    end->look = look;
    end->epoll = end->timer = -1;
    end->bell = FD_OPEN(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
    return end->bell >= 0 ? SN_OK : fail_errno("cannot create an eventfd");
}

void end_clear(struct end *end) {
    fd_close(&end->epoll);
    fd_close(&end->timer);
    fd_close(&end->bell);
}

bool bell_accept(struct bell *bell, int fd) {
    *bell = (struct bell){.fd = fd};
    struct stat status;
    return fstat(fd, &status) == 0 && !S_ISFIFO(status.st_mode) && !S_ISSOCK(status.st_mode) &&
           (fcntl(fd, F_GETFL) & O_NONBLOCK);
}

void bell_ring(int fd) {
    eventfd_write(fd, 1);
}

/* News from before this is seen by the next look, and news from after it rings. */
static void arm(struct end *end) {
    end->armed = true;
    if (end->asleep)
        *end->asleep = ++end->naps;
}

static void disarm(struct end *end) {
    end->armed = false;
    if (end->asleep)
        *end->asleep = 0;
    eventfd_read(end->bell, &(eventfd_t){0});
}

void end_use_page(struct end *end, _Atomic uint64_t *asleep) {
    end->asleep = asleep;
    if (end->armed)
        arm(end);
    end_wake(end);
}

void end_wake(struct end *end) {
    if (end->armed)
        bell_ring(end->bell);
}

/* How long until the next look that no bell will prompt, or 0 for never. */
static int64_t delay_for(enum outlook outlook, int64_t waited) {
    return outlook == READY ? 1 : outlook == PENDING ? back_off(waited) : outlook == ABSENT ? NAME_RETRY : 0;
}

static void set_timer(struct end *end, int64_t delay) {
    if (end->timer >= 0)
        timerfd_settime(end->timer, 0, &(struct itimerspec){.it_value = to_timespec(delay)}, NULL);
}

/* Leaves the descriptor readable if the next call would not wait, and otherwise sure to become so. */
static void settle(struct end *end) {
    if (end->epoll < 0)
        return;
    if (!end->sleeping)
        disarm(end);
    enum outlook outlook = end->interrupt_is_owed ? READY : end->look(end, NULL);
    if (outlook == FULL) {
        end->armed = true; /* but peers are not asked to ring */
    } else if (outlook != READY && !end->armed) {
        arm(end);
        outlook = end->look(end, NULL);
    }
    if (outlook == READY)
        bell_ring(end->bell);
    end->pending_since = outlook != PENDING ? 0 : end->pending_since ? end->pending_since : now();
    set_timer(end, delay_for(outlook, now() - end->pending_since));
}

static void sleep_until(struct end *end, int64_t time) {
    if (end->sleeping) {
        condition_wait(&end->woken, &end->lock, time);
        return;
    }
    end->sleeping = true;
    pthread_mutex_unlock(&end->lock);
    await_fd(end->bell, POLLIN, time);
    pthread_mutex_lock(&end->lock);
    end->sleeping = false;
    disarm(end);
    set_timer(end, 1); /* The ring may have been for a thread that polls the descriptor. */
    pthread_cond_broadcast(&end->woken);
}

static sn_status wait_until_ready(struct end *end, look_function *look, void *request, int64_t deadline) {
    int64_t since = 0;
    uint64_t interrupts = end->interrupts - end->interrupt_is_owed;
    end->interrupt_is_owed = false;
    for (enum outlook before = READY;;) {
        if (end->released || end->interrupts != interrupts)
            return fail(SN_INTERRUPTED,
                        end->released ? "the handle was released" : "another thread interrupted the wait");
        enum outlook outlook = look(end, request);
        if (outlook == READY)
            return SN_OK;
        int64_t time = now();
        if (time >= deadline)
            return SN_TIMEOUT;
        since = outlook == before ? since : time;
        before = outlook;
        if (time - since < (outlook == PENDING ? SPIN_TIME : outlook == IDLE ? IDLE_SPIN : 0)) {
            pthread_mutex_unlock(&end->lock);
            sched_yield();
            pthread_mutex_lock(&end->lock);
        } else if (!end->armed) {
            arm(end);
        } else {
            sleep_until(end, outlook == IDLE ? deadline : earlier(time + delay_for(outlook, time - since), deadline));
        }
    }
}

sn_status end_wait(struct end *end, look_function *look, void *request, int64_t deadline) {
    end->waiters++;
    sn_status status = wait_until_ready(end, look, request, deadline);
    end->waiters--;
    if (status == SN_OK)
        end->pending_since = 0;
    if (end->armed && end->waiters == 0 && end->epoll < 0)
        disarm(end);
    settle(end);
    return status;
}

void end_release(struct end *end) {
    end->released = true;
    fd_close(&end->epoll);
    fd_close(&end->timer);
    end_wake(end);
}

void end_interrupt(struct end *end) {
    LOCK(&end->lock);
    end->interrupts++;
    end->interrupt_is_owed = end->waiters == 0;
    end_wake(end);
}

sn_status end_descriptor(struct end *end, int *out) {
    LOCK(&end->lock);
    if (end->released)
        return fail(SN_BAD_HANDLE, "the handle has just been released");
    if (end->epoll < 0) {
        CLOSED int epoll = FD_OPEN(epoll_create1(EPOLL_CLOEXEC));
        CLOSED int timer = epoll < 0 ? -1 : FD_OPEN(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
        struct epoll_event readable = {.events = EPOLLIN};
        if (timer < 0 || epoll_ctl(epoll, EPOLL_CTL_ADD, timer, &readable) != 0 ||
            epoll_ctl(epoll, EPOLL_CTL_ADD, end->bell, &readable) != 0)
            return fail_errno("cannot create the descriptor");
        end->epoll = fd_take(&epoll);
        end->timer = fd_take(&timer);
        settle(end);
    }
    *out = end->epoll;
    return SN_OK;
}

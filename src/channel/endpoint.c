#include "channel/endpoint.h"

#include <sched.h>
#include <sennet/channel.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

#include "ipc/name.h"

/* How long to spin before sleeping. In a steady stream the next frame often comes this soon, and then the peer is
 * spared the system call that would wake us. */
#define IDLE_SPIN (20 * MICROSECOND)

sn_status endpoint_init(struct endpoint *endpoint, poll_function *check) {
    pthread_mutex_init(&endpoint->lock, NULL);
    condition_init(&endpoint->woken);
    endpoint->check = check;
    endpoint->epoll = endpoint->timer = -1;
    endpoint->wake_fd = FD_OPEN(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
    return endpoint->wake_fd >= 0 ? SN_OK : fail_errno("cannot create an eventfd");
}

void endpoint_clear(struct endpoint *endpoint) {
    fd_close(&endpoint->epoll);
    fd_close(&endpoint->timer);
    fd_close(&endpoint->wake_fd);
}

sn_status waker_adopt(struct waker *waker, int fd) {
    *waker = (struct waker){.fd = fd};
    struct stat status;
    int flags = fcntl(fd, F_GETFL);
    if (flags < 0 || fstat(fd, &status) != 0)
        return fail_errno("cannot look at the other process's wake-up descriptor");
    if (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode) || !(flags & O_NONBLOCK))
        return fail(SN_BAD_MESSAGE, "the handshake is malformed: its wake-up descriptor is not a non-blocking eventfd");
    return SN_OK;
}

void wake_fd_signal(int fd) {
    eventfd_write(fd, 1);
}

/* Asks peers to wake us. Check once more afterwards, since news that came just before this wakes nobody. */
static void arm(struct endpoint *endpoint) {
    endpoint->armed = true;
    if (endpoint->asleep)
        *endpoint->asleep = ++endpoint->sleep_count;
}

static void disarm(struct endpoint *endpoint) {
    endpoint->armed = false;
    if (endpoint->asleep)
        *endpoint->asleep = 0;
    eventfd_read(endpoint->wake_fd, &(eventfd_t){0});
}

void endpoint_set_sleep_word(struct endpoint *endpoint, _Atomic uint64_t *asleep) {
    endpoint->asleep = asleep;
    if (endpoint->armed)
        arm(endpoint);
    endpoint_wake(endpoint);
}

void endpoint_wake(struct endpoint *endpoint) {
    if (endpoint->armed)
        wake_fd_signal(endpoint->wake_fd);
}

/* How long until we must check again without being woken, or 0 for never. */
static int64_t delay_for(enum readiness readiness, int64_t waited) {
    return readiness == READY ? 1 : readiness == PENDING ? back_off(waited) : readiness == ABSENT ? NAME_RETRY : 0;
}

static void set_timer(struct endpoint *endpoint, int64_t delay) {
    if (endpoint->timer >= 0)
        timerfd_settime(endpoint->timer, 0, &(struct itimerspec){.it_value = to_timespec(delay)}, NULL);
}

/* Makes the user's descriptor readable if the next call would not wait. Otherwise arranges that it becomes readable
 * when there is news. */
static void update_descriptor(struct endpoint *endpoint) {
    if (endpoint->epoll < 0)
        return;
    if (!endpoint->sleeping)
        disarm(endpoint);
    enum readiness readiness = endpoint->interrupt_is_owed ? READY : endpoint->check(endpoint, NULL);
    if (readiness == FULL) {
        endpoint->armed = true; /* Our own threads may wake us, but peers do so only at an end. */
    } else if (readiness != READY && !endpoint->armed) {
        arm(endpoint);
        readiness = endpoint->check(endpoint, NULL);
    }
    if (readiness == READY)
        wake_fd_signal(endpoint->wake_fd);
    endpoint->pending_since = readiness != PENDING ? 0 : endpoint->pending_since ? endpoint->pending_since : now();
    set_timer(endpoint, delay_for(readiness, now() - endpoint->pending_since));
}

static void end_sleep(struct endpoint *endpoint) {
    endpoint->sleeping = false;
    disarm(endpoint);
    set_timer(endpoint, 1); /* The signal may have been meant for a thread that polls the descriptor. */
    pthread_cond_broadcast(&endpoint->woken);
}

static void sleep_until(struct endpoint *endpoint, int64_t time) {
    if (endpoint->sleeping) {
        condition_wait(&endpoint->woken, &endpoint->lock, time);
        return;
    }
    endpoint->sleeping = true;
    pthread_mutex_unlock(&endpoint->lock);
    await_fd(endpoint->wake_fd, POLLIN, time);
    pthread_mutex_lock(&endpoint->lock);
    end_sleep(endpoint);
}

/* Gives the count of interrupts that are not meant for this wait. */
static uint64_t begin_wait(struct endpoint *endpoint) {
    uint64_t interrupts = endpoint->interrupts - endpoint->interrupt_is_owed;
    endpoint->interrupt_is_owed = false;
    endpoint->waiters++;
    return interrupts;
}

static sn_status check_interrupts(const struct endpoint *endpoint, uint64_t interrupts) {
    if (endpoint->released)
        return fail(SN_INTERRUPTED, "the handle was released");
    return endpoint->interrupts == interrupts ? SN_OK : fail(SN_INTERRUPTED, "another thread interrupted the wait");
}

static void end_wait(struct endpoint *endpoint, uint64_t interrupts, sn_status status) {
    /* A wait can miss an interrupt while it has let go of the lock, so the next wait gets that. */
    endpoint->interrupt_is_owed |= status != SN_INTERRUPTED && endpoint->interrupts != interrupts;
    endpoint->waiters--;
    if (status == SN_OK)
        endpoint->pending_since = 0;
    if (endpoint->armed && endpoint->waiters == 0 && endpoint->epoll < 0)
        disarm(endpoint);
    update_descriptor(endpoint);
}

/* How long a wait has found the same thing. */
struct patience {
    enum readiness readiness;
    int64_t since;
};

static bool should_spin(struct patience *patience, enum readiness readiness, int64_t time) {
    if (readiness != patience->readiness)
        *patience = (struct patience){readiness, time};
    return time - patience->since < (readiness == PENDING ? SPIN_TIME : readiness == IDLE ? IDLE_SPIN : 0);
}

static int64_t next_check(struct patience patience, int64_t time, int64_t deadline) {
    int64_t delay = delay_for(patience.readiness, time - patience.since);
    return delay ? earlier(time + delay, deadline) : deadline;
}

static sn_status wait_until_ready(struct endpoint *endpoint, uint64_t interrupts, poll_function *check, void *request,
                                  int64_t deadline) {
    for (struct patience patience = {READY};;) {
        TRY(check_interrupts(endpoint, interrupts));
        enum readiness readiness = check(endpoint, request);
        if (readiness == READY)
            return SN_OK;
        int64_t time = now();
        if (time >= deadline)
            return SN_TIMEOUT;
        if (should_spin(&patience, readiness, time)) {
            pthread_mutex_unlock(&endpoint->lock);
            sched_yield();
            pthread_mutex_lock(&endpoint->lock);
        } else if (!endpoint->armed) {
            arm(endpoint);
        } else {
            sleep_until(endpoint, next_check(patience, time, deadline));
        }
    }
}

sn_status endpoint_wait(struct endpoint *endpoint, poll_function *check, void *request, int64_t deadline) {
    uint64_t interrupts = begin_wait(endpoint);
    sn_status status = wait_until_ready(endpoint, interrupts, check, request, deadline);
    end_wait(endpoint, interrupts, status);
    return status;
}

/* A wait on several endpoints. It holds one lock at a time. */
struct group {
    struct endpoint *const *endpoints;
    size_t count;
    uint64_t interrupts[SN_MAX_SOURCES];
    struct pollfd sleeps[SN_MAX_SOURCES]; /* the `wake_fd` of each endpoint whose sleeping thread we are, or else -1 */
};

static sn_status check_group(struct group *group, poll_function *check, void *request, size_t *found,
                             enum readiness *soonest) {
    *soonest = FULL;
    for (size_t i = 0; i < group->count && *soonest != READY; i++) {
        struct endpoint *endpoint = group->endpoints[ *found = i];
        LOCK(&endpoint->lock);
        TRY(check_interrupts(endpoint, group->interrupts[i]));
        *soonest = soonest_of(*soonest, check(endpoint, request));
    }
    return SN_OK;
}

/* Returns false if another thread already sleeps on one of the endpoints. That thread takes the signals, so we poll. */
static bool begin_group_sleep(struct group *group) {
    bool has_all = true;
    for (size_t i = 0; i < group->count; i++) {
        struct endpoint *endpoint = group->endpoints[i];
        LOCK(&endpoint->lock);
        group->sleeps[i] = (struct pollfd){.fd = endpoint->sleeping ? -1 : endpoint->wake_fd, .events = POLLIN};
        has_all &= !endpoint->sleeping;
        endpoint->sleeping = true;
        arm(endpoint);
    }
    return has_all;
}

static void end_group_sleep(struct group *group) {
    for (size_t i = 0; i < group->count; i++)
        if (group->sleeps[i].fd >= 0) {
            LOCK(&group->endpoints[i]->lock);
            end_sleep(group->endpoints[i]);
        }
}

static sn_status wait_for_group(struct group *group, poll_function *check, void *request, int64_t deadline,
                                size_t *found) {
    for (struct patience patience = {READY};;) {
        enum readiness readiness;
        TRY(check_group(group, check, request, found, &readiness));
        if (readiness == READY || readiness == FULL)
            return readiness == READY ? SN_OK : SN_LIMIT;
        int64_t time = now();
        if (time >= deadline)
            return SN_TIMEOUT;
        if (should_spin(&patience, readiness, time)) {
            sched_yield();
            continue;
        }
        int64_t until =
            next_check(patience, time, begin_group_sleep(group) ? deadline : earlier(time + MILLISECOND, deadline));
        sn_status status = check_group(group, check, request, found, &readiness);
        if (status == SN_OK && readiness == patience.readiness)
            await_fds(group->sleeps, group->count, until);
        end_group_sleep(group);
        if (status != SN_OK || readiness == READY)
            return status;
    }
}

sn_status endpoint_wait_any(struct endpoint *const *endpoints, size_t count, poll_function *check, void *request,
                            int64_t deadline, size_t *found) {
    struct group group;
    group.endpoints = endpoints;
    group.count = count;
    for (size_t i = 0; i < count; i++) {
        LOCK(&endpoints[i]->lock);
        group.interrupts[i] = begin_wait(endpoints[i]);
    }
    sn_status status = wait_for_group(&group, check, request, deadline, found);
    for (size_t i = 0; i < count; i++) {
        LOCK(&endpoints[i]->lock);
        end_wait(endpoints[i], group.interrupts[i], status == SN_OK && i != *found ? SN_TIMEOUT : status);
    }
    return status;
}

void endpoint_release(struct endpoint *endpoint) {
    endpoint->released = true;
    fd_close(&endpoint->epoll);
    fd_close(&endpoint->timer);
    endpoint_wake(endpoint);
}

void endpoint_interrupt(struct endpoint *endpoint) {
    LOCK(&endpoint->lock);
    endpoint->interrupts++;
    endpoint->interrupt_is_owed = endpoint->waiters == 0;
    endpoint_wake(endpoint);
}

sn_status endpoint_descriptor(struct endpoint *endpoint, int *out) {
    LOCK(&endpoint->lock);
    if (endpoint->released)
        return fail(SN_BAD_HANDLE, "the handle has just been released");
    if (endpoint->epoll < 0) {
        CLOSED int epoll = FD_OPEN(epoll_create1(EPOLL_CLOEXEC));
        CLOSED int timer = epoll < 0 ? -1 : FD_OPEN(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
        struct epoll_event readable = {.events = EPOLLIN};
        if (timer < 0 || epoll_ctl(epoll, EPOLL_CTL_ADD, timer, &readable) != 0 ||
            epoll_ctl(epoll, EPOLL_CTL_ADD, endpoint->wake_fd, &readable) != 0)
            return fail_errno("cannot create the descriptor");
        endpoint->epoll = fd_take(&epoll);
        endpoint->timer = fd_take(&timer);
        update_descriptor(endpoint);
    }
    *out = endpoint->epoll;
    return SN_OK;
}

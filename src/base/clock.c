#include "base/clock.h"

#include <errno.h>
#include <sched.h>

int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

struct timespec to_timespec(int64_t nanoseconds) {
    return (struct timespec){nanoseconds / SECOND, nanoseconds % SECOND};
}

sn_status deadline_after(int timeout_ms, int64_t *out) {
    if (timeout_ms < SN_FOREVER)
        return fail(SN_INVALID_ARGUMENT, "the timeout is %d ms; give 0 or more, or SN_FOREVER", timeout_ms);
    *out = timeout_ms == SN_FOREVER ? NEVER : now() + timeout_ms * MILLISECOND;
    return SN_OK;
}

int64_t back_off(int64_t waited) {
    return earlier(later(waited / 16, 50 * MICROSECOND), 2 * MILLISECOND);
}

void pause_until(int64_t time) {
    struct timespec end = to_timespec(time);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR) {
    }
}

bool pause_polling(int64_t began, int64_t deadline) {
    int64_t time = now();
    if (time >= deadline)
        return false;
    if (time - began < SPIN_TIME)
        sched_yield();
    else
        pause_until(earlier(time + back_off(time - began), deadline));
    return true;
}

bool await_fds(struct pollfd *entries, size_t count, int64_t deadline) {
    for (int64_t left; (left = deadline - now()) > 0;) {
        struct timespec timeout = to_timespec(left);
        int ready = ppoll(entries, count, deadline == NEVER ? NULL : &timeout, NULL);
        if (ready == 0 || (ready < 0 && errno == EINTR))
            continue;
        if (ready < 0)
            pause_until(earlier(now() + MILLISECOND, deadline));
        return true;
    }
    return false;
}

bool await_fd(int fd, short events, int64_t deadline) {
    return await_fds(&(struct pollfd){.fd = fd, .events = events}, 1, deadline);
}

bool fd_has_event(int fd, short events) {
    return poll(&(struct pollfd){fd, events, 0}, 1, 0) > 0;
}

void condition_init(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
}

bool condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline) {
    if (deadline == NEVER)
        return pthread_cond_wait(condition, mutex) == 0;
    struct timespec time = to_timespec(deadline);
    return pthread_cond_timedwait(condition, mutex, &time) == 0;
}

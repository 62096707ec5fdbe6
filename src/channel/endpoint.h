/* Waiting, for producers and consumers alike.
 *
 * A store by the GPU cannot wake a thread. So an endpoint sleeps only until a peer's host says that work has been
 * queued, and from then on it polls until the GPU has finished. Before it sleeps, it writes `asleep` in its control
 * block. A peer that has news and sees that word signals the endpoint's wake-up descriptor, which is an eventfd. */
#pragma once

#include "base/clock.h"
#include "base/handle.h"

/* What a waiting call has found. */
enum readiness {
    READY,   /* The call can return. */
    PENDING, /* Something is on its way that will wake nobody, so poll. */
    ABSENT,  /* Nobody has the name yet, so try again in a while. */
    IDLE,    /* Nothing can change until a peer wakes us, so sleep. */
    FULL     /* No frame can be had until the user gives one back. */
};

static inline enum readiness soonest_of(enum readiness a, enum readiness b) {
    return a < b ? a : b;
}
static inline enum readiness latest_of(enum readiness a, enum readiness b) {
    return a > b ? a : b;
}

struct endpoint;
/* Checks the channel, with the lock held. Given a request, it also carries that out if it can. Given null, it changes
 * nothing that the user would see. */
typedef enum readiness poll_function(struct endpoint *endpoint, void *request);

/* The part that a producer and a consumer have in common. */
struct endpoint {
    struct object object;
    pthread_mutex_t lock;
    pthread_cond_t woken;
    poll_function *check; /* tells whether the user's descriptor should be readable */
    int wake_fd;
    int epoll, timer;         /* the user's descriptor, and the timerfd in it that makes the user poll; or -1 */
    _Atomic uint64_t *asleep; /* in our control block, while we have one */
    uint64_t sleep_count;
    int64_t pending_since;
    size_t waiters;
    bool armed;    /* News will signal `wake_fd`. */
    bool sleeping; /* One thread is waiting on `wake_fd`, and any others on `woken`. */
    uint64_t interrupts;
    bool interrupt_is_owed; /* An interrupt came while nobody was waiting, so the next wait gets it. */
    bool released;
};

/* Call endpoint_clear even if this fails. */
sn_status endpoint_init(struct endpoint *endpoint, poll_function *check);
void endpoint_clear(struct endpoint *endpoint);

/* These three take the locks themselves. */
/* As endpoint_wait, for up to SN_MAX_SOURCES endpoints, which it checks in order. It gives the one that was READY or
 * was interrupted. Gives SN_LIMIT, with no message, if all are FULL. */
sn_status endpoint_wait_any(struct endpoint *const *endpoints, size_t count, poll_function *check, void *request,
                            int64_t deadline, size_t *found);
sn_status endpoint_descriptor(struct endpoint *endpoint, int *out);
void endpoint_interrupt(struct endpoint *endpoint);

/* Hold the lock for the rest. */

/* Gives SN_OK once `check` says READY, SN_INTERRUPTED, or SN_TIMEOUT with no message. */
sn_status endpoint_wait(struct endpoint *endpoint, poll_function *check, void *request, int64_t deadline);
/* Makes this process's waiters check again. */
void endpoint_wake(struct endpoint *endpoint);
void endpoint_release(struct endpoint *endpoint);
void endpoint_set_sleep_word(struct endpoint *endpoint, _Atomic uint64_t *asleep);

/* The means of waking a peer. */
struct waker {
    int fd;             /* the peer's wake-up descriptor */
    uint64_t woken_for; /* the value of its `asleep` when we last looked, so that one sleep gets one signal */
};

/* Takes over a descriptor, and tells whether writing to it can neither block nor raise a signal. */
sn_status waker_adopt(struct waker *waker, int fd);
void wake_fd_signal(int fd);

/* Call this after a sequentially consistent store of the news. */
static inline void wake_if_asleep(struct waker *waker, const _Atomic uint64_t *asleep) {
    uint64_t sleep_number = *asleep;
    if (sleep_number != 0 && sleep_number != waker->woken_for)
        wake_fd_signal(waker->fd);
    waker->woken_for = sleep_number;
}

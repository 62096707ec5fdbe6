/* Waiting at either end of a channel.
 *
 * A GPU's store wakes nobody. So a peer's host says that work is on its way, and rings our bell if we have said that we
 * are asleep. We poll only from then until the work is done. */
#pragma once

#include "base/clock.h"
#include "base/handle.h"

enum readiness {
    READY,   /* the call can return */
    PENDING, /* something is on its way that will not ring */
    ABSENT,  /* nobody has the name yet */
    IDLE,    /* nothing will change without the bell */
    FULL     /* nothing will change until the user gives a frame back */
};

struct endpoint;
/* Looks, with the lock held. With a request it also acts, and with null it changes nothing that the user would see. */
typedef enum readiness poll_function(struct endpoint *endpoint, void *request);

struct endpoint {
    struct object object;
    pthread_mutex_t lock;
    pthread_cond_t woken;
    poll_function *check; /* what the descriptor stands for */
    int wake_fd, epoll, timer;
    _Atomic uint64_t *asleep; /* in our page, while we have one */
    uint64_t sleep_count;
    int64_t pending_since;
    size_t waiters;
    bool armed;    /* peers will ring */
    bool sleeping; /* a thread is waiting on the bell, and any others on `woken` */
    uint64_t interrupts;
    bool interrupt_is_owed; /* to the next wait, since there was none */
    bool released;
};

/* Call end_clear even if this fails. */
sn_status endpoint_init(struct endpoint *endpoint, poll_function *check);
void endpoint_clear(struct endpoint *endpoint);

/* These take the lock themselves. */
sn_status endpoint_descriptor(struct endpoint *endpoint, int *out);
void endpoint_interrupt(struct endpoint *endpoint);

/* Hold the lock for these. Waiting gives SN_OK once `look` is READY, SN_INTERRUPTED, or SN_TIMEOUT with no message. */
sn_status endpoint_wait(struct endpoint *endpoint, poll_function *check, void *request, int64_t deadline);
void endpoint_wake(struct endpoint *endpoint);
void endpoint_release(struct endpoint *endpoint);
void endpoint_set_sleep_word(struct endpoint *endpoint, _Atomic uint64_t *asleep);

/* Another end's bell. */
struct waker {
    int fd;
    uint64_t woken_for; /* the nap that it was last rung for */
};

/* Takes over a descriptor, and tells whether ringing it can neither block nor raise a signal. */
bool waker_adopt(struct waker *waker, int fd);
void wake_fd_signal(int fd);

/* Call this after a sequentially consistent store of the news. */
static inline void wake_if_asleep(struct waker *waker, const _Atomic uint64_t *asleep) {
    uint64_t sleep_number = *asleep;
    if (sleep_number != 0 && sleep_number != waker->woken_for)
        wake_fd_signal(waker->fd);
    waker->woken_for = sleep_number;
}

/* Waiting at either end of a channel.
 *
 * A GPU's store wakes nobody. So a peer's host says that work is on its way, and rings our bell if we have said that we
 * are asleep. We poll only from then until the work is done. */
#pragma once

#include "base/clock.h"
#include "base/handle.h"

enum outlook {
    READY,   /* the call can return */
    PENDING, /* something is on its way that will not ring */
    ABSENT,  /* nobody has the name yet */
    IDLE,    /* nothing will change without the bell */
    FULL     /* nothing will change until the user gives a frame back */
};

struct end;
/* Looks, with the lock held. With a request it also acts, and with null it changes nothing that the user would see. */
typedef enum outlook look_function(struct end *end, void *request);

struct end {
    struct object object;
    pthread_mutex_t lock;
    pthread_cond_t woken;
    look_function *look; /* what the descriptor stands for */
    int bell, epoll, timer;
    _Atomic uint64_t *asleep; /* in our page, while we have one */
    uint64_t naps;
    int64_t pending_since;
    size_t waiters;
    bool armed;    /* peers will ring */
    bool sleeping; /* a thread is waiting on the bell, and any others on `woken` */
    uint64_t interrupts;
    bool interrupt_is_owed; /* to the next wait, since there was none */
    bool released;
};

/* Call end_clear even if this fails. */
sn_status end_init(struct end *end, look_function *look);
void end_clear(struct end *end);

/* These take the lock themselves. */
sn_status end_descriptor(struct end *end, int *out);
void end_interrupt(struct end *end);

/* Hold the lock for these. Waiting gives SN_OK once `look` is READY, SN_INTERRUPTED, or SN_TIMEOUT with no message. */
sn_status end_wait(struct end *end, look_function *look, void *request, int64_t deadline);
void end_wake(struct end *end);
void end_release(struct end *end);
void end_use_page(struct end *end, _Atomic uint64_t *asleep);

/* Another end's bell. */
struct bell {
    int fd;
    uint64_t rung; /* the nap that it was last rung for */
};

/* Takes over a descriptor, and tells whether ringing it can neither block nor raise a signal. */
bool bell_accept(struct bell *bell, int fd);
void bell_ring(int fd);

/* Call this after a sequentially consistent store of the news. */
static inline void bell_ring_if_asleep(struct bell *bell, const _Atomic uint64_t *asleep) {
    uint64_t nap = *asleep;
    if (nap != 0 && nap != bell->rung)
        bell_ring(bell->fd);
    bell->rung = nap;
}

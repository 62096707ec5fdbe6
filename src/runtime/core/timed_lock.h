/* Taking a lock in a call that has a timeout, where the lock's holder may itself be waiting for the GPU. */
#pragma once

#include "base/clock.h"

/* Gives the deadline, but at least 50 ms from now. That lets a thread that holds a lock only briefly finish with it, so
 * that ordinary contention does not fail a call whose timeout is 0. */
static inline int64_t with_grace(int64_t deadline) {
    return later(deadline, now() + 50 * MILLISECOND);
}

/* Each gives the lock, or null if it is still held at with_grace(deadline). */
pthread_mutex_t *lock_by(pthread_mutex_t *mutex, int64_t deadline);
pthread_rwlock_t *write_lock_by(pthread_rwlock_t *lock, int64_t deadline);

static inline void unlock_if_held(pthread_mutex_t **mutex) {
    if (*mutex)
        pthread_mutex_unlock(*mutex);
}

/* Holds a mutex to the end of the scope, or returns `otherwise` from the function. */
#define LOCK_BY(mutex, deadline, otherwise)                                                         \
    __attribute__((cleanup(unlock_if_held))) pthread_mutex_t *held_lock = lock_by(mutex, deadline); \
    if (!held_lock)                                                                                 \
    return (otherwise)

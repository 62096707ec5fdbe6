#include "runtime/core/timed_lock.h"

/* Before glibc 2.30, a timed lock follows only the wall clock, which can jump. So each try is short, and the deadline
 * is checked on our own clock. */
static struct timespec end_of_try(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return to_timespec(time.tv_sec * SECOND + time.tv_nsec + 5 * MILLISECOND);
}

pthread_mutex_t *lock_by(pthread_mutex_t *mutex, int64_t deadline) {
    if (pthread_mutex_trylock(mutex) == 0)
        return mutex;
    for (deadline = with_grace(deadline); now() < deadline;) {
        struct timespec end = end_of_try();
        if (pthread_mutex_timedlock(mutex, &end) == 0)
            return mutex;
    }
    return NULL;
}

pthread_rwlock_t *write_lock_by(pthread_rwlock_t *lock, int64_t deadline) {
    for (deadline = with_grace(deadline); now() < deadline;) {
        struct timespec end = end_of_try();
        if (pthread_rwlock_timedwrlock(lock, &end) == 0)
            return lock;
    }
    return NULL;
}

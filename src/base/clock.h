/* Monotonic time, deadlines, and polling for things that cannot wake us. */
#pragma once

#include <poll.h>
#include <time.h>

#include "base/status.h"

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define NEVER INT64_MAX

/* Nanoseconds of CLOCK_MONOTONIC. A deadline is such a time, or NEVER. */
int64_t now(void);
struct timespec to_timespec(int64_t nanoseconds);

static inline int64_t earlier(int64_t a, int64_t b) {
    return a < b ? a : b;
}
static inline int64_t later(int64_t a, int64_t b) {
    return a > b ? a : b;
}

sn_status deadline_after(int timeout_ms, int64_t *out);
/* Checks a public timeout, and declares its deadline. */
#define DEADLINE(name, timeout_ms) \
    int64_t name;                  \
    TRY(deadline_after(timeout_ms, &(name)))

/* How long to poll before sleeping. The shortest sleep lasts about 60 us, a large share of any shorter wait. */
#define SPIN_TIME MILLISECOND

/* How long to sleep before polling again, after waiting for `waited` so far. It is a small share of that time. */
int64_t back_off(int64_t waited);

void pause_until(int64_t time);

/* Pauses between two polls of the GPU's progress. Returns false once the deadline has passed. */
bool pause_polling(int64_t began, int64_t deadline);

/* Sleeps until `fd` may have one of poll's `events`. Returns false at the deadline. If the system refuses to poll, as
 * under `ulimit -n 0`, this returns true after a short pause. So try the operation, and wait again if it would block.
 */
bool await_fd(int fd, short events, int64_t deadline);
bool await_fds(struct pollfd *entries, size_t count, int64_t deadline);
/* Whether `fd` is known to have one of the events now. A hang-up always counts. */
bool fd_has_event(int fd, short events);

void condition_init(pthread_cond_t *condition);
/* Returns false at the deadline. */
bool condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline);

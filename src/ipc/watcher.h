/* The watcher: a background thread that notices what other processes do. It never calls the driver. */
#pragma once

#include "base/clock.h"
#include "base/process.h"

/* A killed process's kernels run on for some milliseconds after its sockets have closed. Its pidfd becomes readable
 * once they have stopped. If it sent no pidfd, we wait this long instead. */
#define QUARANTINE (500 * MILLISECOND)

/* The watcher holds this while it runs any callback. Hold it to call the watch_ and timer_ functions. */
extern pthread_mutex_t watcher_lock;

/* Starts the thread, unless it is running. Opening a watch starts it too. */
sn_status watcher_start(void);

/* A timer needs no descriptor and no memory of its own, so starting one cannot fail. A zeroed one is stopped. */
struct timer {
    struct link link;
    int64_t due;
    void (*expired)(struct timer *);
};

/* Has the watcher, which must be running, call `expired` once after `delay`. This replaces an earlier start. */
void timer_start(struct timer *timer, int64_t delay, void (*expired)(struct timer *));
void timer_stop(struct timer *timer);

struct watch {
    int fd;
    void (*ready)(struct watch *);
    bool has_hung_up;
    struct timer retry;
};
#define NO_WATCH ((struct watch){.fd = -1})

/* Takes over `fd`, even on failure. `ready` runs whenever something new arrives there, and must read all of it. */
sn_status watch_open(struct watch *watch, int fd, void (*ready)(struct watch *));
/* The same, but on failure `*fd` stays the caller's. */
sn_status watch_take(struct watch *watch, int *fd, void (*ready)(struct watch *));
/* Runs `ready` again shortly. It calls this if a failure kept it from reading everything, since no event would follow.
 */
void watch_retry(struct watch *watch);
/* Sets whether `ready` also runs whenever the socket has new room to write. Returns whether that worked. */
bool watch_writes(struct watch *watch, bool is_wanted);
void watch_close(struct watch *watch);

/* Gives the descriptor that a peer can watch to learn of this process's death, or -1 if the kernel has none to give.
 * It stays open, and the caller needs no lock. */
int own_pidfd(void);

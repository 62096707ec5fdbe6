/* The watcher: a background thread that notices what other processes do. It never calls the driver. */
#pragma once

#include "base/clock.h"
#include "base/process.h"

/* A killed process's kernels run on for some milliseconds after its sockets have closed. Its pidfd shows when they have
 * stopped. Where there is none, we wait this long instead. */
#define QUARANTINE (500 * MILLISECOND)

struct watch {
    int fd;
    void (*ready)(struct watch *);
};
#define NO_WATCH ((struct watch){.fd = -1})

/* Held while any `ready` runs, and by whoever calls the functions below. */
extern pthread_mutex_t watcher_lock;

/* Takes over `fd`, even on failure. `ready` runs whenever something new arrives there, and must take it all. */
sn_status watch_open(struct watch *watch, int fd, void (*ready)(struct watch *));
sn_status watch_timer(struct watch *watch, int64_t delay, void (*ready)(struct watch *));
void watch_close(struct watch *watch);

/* What a peer can watch to learn of this process's death, or -1. It needs no lock, and stays open. */
int own_pidfd(void);

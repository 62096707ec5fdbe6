/* What the library takes from its process: descriptors and threads, and what becomes of them in a fork. */
#pragma once

#include <fcntl.h>

#include "base/status.h"

/* From now on, a forked child closes our descriptors and refuses every call. */
void guard_against_fork(void);

/* Runs a call that gives a new descriptor or -1, and notes the descriptor as ours. Forks are held off meanwhile, so the
 * call must not block. Close the result with fd_close. */
#define FD_OPEN(call) (fd_lock(), fd_unlock_with(call))
#define FD_COPY(fd) FD_OPEN(fcntl(fd, F_DUPFD_CLOEXEC, 3))

/* The same in steps, for calls that give several. */
void fd_lock(void);
int fd_note(int fd);
int fd_unlock_with(int fd);

/* Makes a descriptor from the driver ours, and close-on-exec. It is closed on failure. */
sn_status fd_adopt(int fd, int *out);
/* Hands one of ours to the user: a forked child keeps it, and `*fd` becomes -1. */
int fd_give(int *fd);

/* Whether the library holds this descriptor. The tests find leaks with it. */
bool fd_is_ours(int fd);

/* Closes one of ours, unless it is -1, and sets it to -1. */
void fd_close(int *fd);
/* Closes a descriptor variable at the end of the scope. */
#define CLOSED __attribute__((cleanup(fd_close), unused))

static inline int fd_take(int *variable) {
    int fd = *variable;
    *variable = -1;
    return fd;
}

/* Whether the process has room for fewer than `wanted` more descriptors, which is at most 64. */
bool descriptors_are_fewer_than(size_t wanted);
/* The driver reports a nearly full table as some other error. */
static inline bool descriptors_are_exhausted(void) {
    return descriptors_are_fewer_than(8);
}

/* As ftruncate, but a size past `ulimit -f` only fails with EFBIG, and raises no SIGXFSZ. */
int file_resize(int fd, size_t size);

/* Starts a detached thread that takes no signals. Returns false and sets errno on failure. */
bool thread_start(const char *name, void *(*run)(void *), void *argument);

/* Bytes and descriptors over a Unix socket. Neither call blocks or raises a signal. */
#pragma once

#include <errno.h>
#include <sys/types.h>

#include "base/process.h"

enum { MAX_MESSAGE_FDS = 253 }; /* the kernel's limit */

struct fds {
    size_t count;
    int items[MAX_MESSAGE_FDS];
};

/* Closes those that have not been taken. */
void fds_close(struct fds *fds);
#define RECEIVED_FDS(name)                               \
    __attribute__((cleanup(fds_close))) struct fds name; \
    (name).count = 0

/* Gives -1 past the end. */
static inline int fds_take(struct fds *fds, size_t index) {
    return index < fds->count ? fd_take(&fds->items[index]) : -1;
}

/* As send. A -1 at the end of `fds` is left out, which suits a pidfd that may be missing. */
ssize_t message_send(int socket, const void *bytes, size_t size, const int *fds, size_t count);

/* As recv. A packet longer than `capacity` is EMSGSIZE. `*lost` tells that the kernel dropped some of the descriptors,
 * because this process has too many open. */
ssize_t message_receive(int socket, void *bytes, size_t capacity, struct fds *fds, bool *lost);

/* The same in two steps, so that a full descriptor table loses nothing. Peeking gives the bytes and copies of the
 * descriptors, and leaves the message in the socket. Consuming takes the `size` bytes that were peeked out of it. */
ssize_t message_peek(int socket, void *bytes, size_t capacity, struct fds *fds, bool *lost);
ssize_t message_consume(int socket, void *bytes, size_t size);

#include <errno.h>
#include <poll.h>
#include <sennet/socket.h>
#include <sys/socket.h>

#include "base/handle.h"
#include "ipc/name.h"

struct listener {
    struct object object;
    struct owned_name owned;
    int socket;
    atomic_bool released;
};

static void listener_closed(struct object *object) {
    struct listener *listener = (struct listener *)object;
    listener->released = true;
    name_release(&listener->owned);
    shutdown(listener->socket, SHUT_RDWR); /* Wakes those who wait. */
}

static void listener_destroy(struct object *object) {
    struct listener *listener = (struct listener *)object;
    name_release(&listener->owned);
    fd_close(&listener->socket);
    free(listener);
}

sn_status sn_listener_create(const char *name, const sn_listener_options *options, sn_listener *out) {
    static const struct object_type type = {listener_destroy, listener_closed};
    BEGIN_WITH_OUTPUT(out);
    READ_STRUCT(sn_listener_options, chosen, options);
    NEW_OBJECT(listener, listener, &type);
    listener->owned = NO_NAME;
    listener->socket = -1;
    TRY(name_take(&listener->owned, name, chosen.allow_group, chosen.group, &listener->socket));
    return OPEN_HANDLE(listener, TAKE(listener), out);
}

sn_status sn_listener_release(sn_listener listener) {
    return RELEASE(listener, listener);
}

sn_status sn_listener_accept(sn_listener listener, int timeout_ms, int *unix_socket) {
    BEGIN_WITH_DESCRIPTOR(unix_socket);
    RESOLVE(listener, l, listener);
    DEADLINE(deadline, timeout_ms);
    for (;;) {
        CLOSED int peer = FD_OPEN(accept4(l->socket, NULL, NULL, SOCK_CLOEXEC));
        if (l->released)
            return fail(SN_INTERRUPTED, "the listener was released");
        if (peer >= 0 && name_admits(&l->owned, peer, &(pid_t){0})) {
            *unix_socket = fd_give(&peer);
            return SN_OK;
        }
        if (peer < 0 && errno != EAGAIN && errno != ECONNABORTED)
            return fail_errno("cannot accept a connection");
        if (peer < 0 && !await_fd(l->socket, POLLIN, deadline))
            return fail(SN_TIMEOUT, "nobody has connected in %d ms", timeout_ms);
    }
}

sn_status sn_listener_descriptor(sn_listener listener, int *fd) {
    BEGIN_WITH_DESCRIPTOR(fd);
    RESOLVE(listener, l, listener);
    *fd = l->socket;
    return SN_OK;
}

sn_status sn_listener_connect(const char *name, int timeout_ms, int *unix_socket) {
    BEGIN_WITH_DESCRIPTOR(unix_socket);
    DEADLINE(deadline, timeout_ms);
    struct sockaddr_un address;
    TRY(name_resolve(name, &address));
    for (int peer;; await_fd(-1, 0, earlier(now() + NAME_RETRY, deadline))) {
        TRY(name_connect(&address, &peer));
        if (peer >= 0) {
            fcntl(peer, F_SETFL, 0);
            *unix_socket = fd_give(&peer);
            return SN_OK;
        }
        if (now() >= deadline)
            return fail(SN_TIMEOUT, "nobody is listening at %s after %d ms", address.sun_path, timeout_ms);
    }
}

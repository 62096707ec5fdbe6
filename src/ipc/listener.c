#include <poll.h>
#include <sennet/socket.h>

#include "base/handle.h"
#include "ipc/owned_name.h"

struct listener {
    struct object object;
    struct owned_name name;
};

static void listener_closed(struct object *object) {
    LOCK(&watcher_lock);
    name_release(&((struct listener *)object)->name);
}

static void listener_destroy(struct object *object) {
    LOCK(&watcher_lock);
    name_close(&((struct listener *)object)->name);
    free(object);
}

sn_status sn_listener_create(const char *name, const sn_listener_options *options, sn_listener *out) {
    static const struct object_type type = {listener_destroy, listener_closed};
    BEGIN_WITH_OUTPUT(out);
    READ_STRUCT(sn_listener_options, chosen, options);
    NEW_OBJECT(listener, listener, &type);
    listener->name = NO_NAME;
    TRY(name_take(&listener->name, name, NAME_OF_LISTENER, (struct access){chosen.allow_group, chosen.group}));
    return OPEN_HANDLE(listener, TAKE(listener), out);
}

sn_status sn_listener_release(sn_listener listener) {
    return RELEASE(listener, listener);
}

/* Gives SN_TIMEOUT with no message if nobody was waiting, or it was a stranger who has been turned away. */
static sn_status accept_admitted(struct owned_name *name, int *out) {
    LOCK(&watcher_lock);
    if (name->loss == SN_INTERRUPTED)
        return fail(SN_INTERRUPTED, "the listener was released");
    CLOSED int peer = -1;
    TRY(name_accept(name, &peer));
    bool is_admitted;
    TRY(name_admits(name, peer, &(pid_t){0}, &is_admitted));
    if (!is_admitted)
        return SN_TIMEOUT;
    *out = fd_give(&peer);
    return SN_OK;
}

sn_status sn_listener_accept(sn_listener listener, int timeout_ms, int *unix_socket) {
    BEGIN_WITH_DESCRIPTOR(unix_socket);
    RESOLVE(listener, l, listener);
    DEADLINE(deadline, timeout_ms);
    sn_status status;
    while ((status = accept_admitted(&l->name, unix_socket)) == SN_TIMEOUT)
        if (!await_fd(l->name.ready.fd, POLLIN, deadline))
            return fail(SN_TIMEOUT, "nobody has connected in %d ms", timeout_ms);
    return status;
}

sn_status sn_listener_descriptor(sn_listener listener, int *fd) {
    BEGIN_WITH_DESCRIPTOR(fd);
    RESOLVE(listener, l, listener);
    *fd = l->name.ready.fd;
    return SN_OK;
}

sn_status sn_listener_connect(const char *name, int timeout_ms, int *unix_socket) {
    BEGIN_WITH_DESCRIPTOR(unix_socket);
    DEADLINE(deadline, timeout_ms);
    struct address address;
    TRY(name_resolve(name, &address));
    CLOSED int peer = -1;
    TRY(name_connect(&address, &peer));
    while (peer < 0 && now() < deadline) {
        pause_until(earlier(now() + NAME_RETRY, deadline));
        TRY(name_connect(&address, &peer));
    }
    if (peer < 0) {
        explain("nobody is listening at %s after %d ms", address.socket.sun_path, timeout_ms);
        explain_slash(&address);
        return SN_TIMEOUT;
    }
    if (fcntl(peer, F_SETFL, 0) != 0)
        return fail_errno("cannot make the socket blocking");
    *unix_socket = fd_give(&peer);
    return SN_OK;
}

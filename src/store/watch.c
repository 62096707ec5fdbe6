/* A watch is a socket pair. The user polls one end, and the other tells the watcher when the user has closed it. */
#include <sys/socket.h>

#include "store/connection.h"

void watch_finish(struct request *request) {
    shutdown(request->user.fd, SHUT_RDWR); /* Closing alone would not show while a child has the descriptor. */
    watch_close(&request->user);
    request_end(request);
    request->store = NULL;
    unref(request);
}

static void on_user_event(struct watch *watch) {
    if (watch->has_hung_up)
        watch_finish(CONTAINER_OF(watch, struct request, user));
}

/* Releasing the store finishes its watches, so they need no reference to it. The caller's pin keeps it for now. */
static sn_status begin_watch(struct request **request, int *ours) {
    struct store *store = (*request)->store;
    LOCK(&watcher_lock);
    TRY(watch_open(&(*request)->user, fd_take(ours), on_user_event));
    unref(store);
    if (store->is_released) {
        watch_finish(TAKE(*request));
    } else {
        (*request)->has_ticket = true;
        request_begin(TAKE(*request));
    }
    return SN_OK;
}

sn_status sn_store_watch(sn_store store, const char *key, uint64_t newer_than, int *fd) {
    BEGIN_WITH_DESCRIPTOR(fd);
    RESOLVE(store, s, store);
    TRY(check_key(key));
    int ends[2] = {-1, -1};
    fd_lock();
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
    CLOSED int ours = fd_note(ends[0]), theirs = fd_unlock_with(ends[1]);
    if (ours < 0 || theirs < 0)
        return fail_errno("cannot make the watch's descriptor");
    UNREFFED struct request *request = NULL;
    TRY(request_new(s, key, &request));
    request->message = (struct store_header){.type = STORE_WATCH, .condition = newer_than};
    TRY(begin_watch(&request, &ours));
    *fd = fd_give(&theirs);
    return SN_OK;
}

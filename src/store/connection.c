/* Opening a store, and keeping its connection up through restarts of the server. */
#include "store/connection.h"

#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

/* How often to look for a server while no call is waiting. A new one waits a second for what its clients hold. */
#define IDLE_RETRY (100 * MILLISECOND)
#define STALL_RETRY (2 * MILLISECOND)
enum { MAX_LISTING_SIZE = 1 << 30 };

static void on_retry(struct timer *timer);

static void retry_later(struct store *store) {
    timer_start(&store->retry, store->call_count ? NAME_RETRY : IDLE_RETRY, on_retry);
}

/* The watcher then reads what answers there are, sees the end, and connects again. */
static void break_connection(struct store *store) {
    shutdown(store->socket.fd, SHUT_RDWR);
}

static void flush(struct store *store) {
    enum flow flow = transport_send(&store->transport, SIZE_MAX);
    bool is_full = flow == FLOW_FULL;
    if (store->watches_writes != is_full && watch_writes(&store->socket, is_full))
        store->watches_writes = is_full;
    if (flow == FLOW_STALLED || (is_full && !store->watches_writes))
        timer_start(&store->retry, STALL_RETRY, on_retry);
    if (flow == FLOW_BROKEN)
        break_connection(store);
}

bool store_try_send(struct store *store, struct store_header message, const char *key, struct cargo *cargo) {
    if (!store->is_welcomed)
        return true;
    if (!transport_queue(&store->transport, message, key, cargo))
        return false;
    flush(store);
    return true;
}

void store_send(struct store *store, struct store_header message, const char *key, struct cargo *cargo) {
    if (!store_try_send(store, message, key, cargo))
        break_connection(store);
}

static void close_socket(struct store *store) {
    if (store->socket.fd >= 0) /* The server must see the end, even if a child has the socket. */
        break_connection(store);
    watch_close(&store->socket);
    watch_close(&store->pidfd);
    transport_clear(&store->transport);
    store->is_welcomed = store->watches_writes = false;
}

static void fail_calls(struct store *store, sn_status status) {
    EACH(request, request, store->requests)
        if (is_awaited(request))
            request_fail(request, status);
}

/* A put or a remove is never sent twice, since another client's change may have come in between. */
static void fail_unanswered_changes(struct store *store) {
    EACH(request, request, store->requests)
        if (is_change(&request->message) && !transport_withdraw(&store->transport, request->id))
            request_fail(request, fail(SN_OUTCOME_UNKNOWN,
                                       "the connection to %s broke before the server answered, so the change to %s may "
                                       "or may not have happened; it is safe to repeat",
                                       store->address.socket.sun_path, QUOTED_KEY(request->key)));
}

/* `status` is SN_CLOSED if the server has merely gone. Any other is a failure for the calls that wait. */
static void disconnect(struct store *store, sn_status status) {
    char reason[MAX_TEXT_SIZE] = "";
    if (status != SN_CLOSED)
        snprintf(reason, sizeof reason, "%s", failure_reason());
    bool was_welcomed = store->is_welcomed;
    if (was_welcomed)
        fail_unanswered_changes(store);
    close_socket(store);
    if (status != SN_CLOSED)
        fail_calls(store, fail(status, "%s [store %s]", reason, store->address.socket.sun_path));
    EACH(request, request, store->requests) {
        request->has_ticket = false;
        if (is_awaited(request))
            request->answer.type = 0;
    }
    if (was_welcomed && status == SN_CLOSED && store->requests)
        store_connect(store);
    else
        retry_later(store);
    pthread_cond_broadcast(&store->answered);
}

static sn_status read_answers(struct store *store);

static void on_death(struct watch *watch) {
    struct store *store = CONTAINER_OF(watch, struct store, pidfd);
    sn_status status = read_answers(store);
    if (status != SN_INTERRUPTED)
        disconnect(store, status == SN_TIMEOUT ? SN_CLOSED : status);
    else
        watch_retry(watch);
}

/* What this client holds or makes goes first, so that the server knows of it when it serves the rest. */
static sn_status take_welcome(struct store *store, struct store_message *welcome) {
    if (welcome->header.type != STORE_WELCOME)
        return fail(SN_BAD_MESSAGE, "the server's first message is not a welcome");
    TRY(check_not_lost(welcome->loss, "this process"));
    if (welcome->cargo && welcome->cargo->fd_count > 0)
        TRY(watch_open(&store->pidfd, fd_take(&welcome->cargo->fds[0]), on_death));
    store->is_welcomed = true;
    for (int pass = 0; pass < 2; pass++)
        EACH(request, request, store->requests)
            if (request->message.type == STORE_HELLO) {
                request_receive(request, &(struct store_message){.header.type = STORE_RESULT});
            } else if (request->message.type && is_awaited(request) == (pass == 1)) {
                request->has_ticket = !is_awaited(request);
                store_send(store, request->message, request->key, request->cargo);
            }
    return SN_OK;
}

static sn_status take_answer(struct store *store, struct store_message *answer) {
    const struct store_header *header = &answer->header;
    if (header->type == STORE_RESULT && header->id == 0) {
        bool is_known = header->status > SN_PEER_GONE && header->status <= SN_SYSTEM_ERROR;
        return fail(is_known ? (sn_status)header->status : SN_BAD_MESSAGE, "%s", answer->text);
    }
    if (!store->is_welcomed)
        return take_welcome(store, answer);
    if (header->version > store->highest_version && header->version < VERSION_LIMIT / 2)
        store->highest_version = header->version;
    struct request *request = request_find(store, header->id);
    if (request)
        request_receive(request, answer);
    return SN_OK;
}

/* Gives SN_TIMEOUT once all have been read, or SN_INTERRUPTED to be called again. */
static sn_status read_answers(struct store *store) {
    for (;;) {
        struct store_message *answer;
        TRY(transport_receive(&store->transport, &answer));
        if (!answer)
            continue;
        sn_status status = take_answer(store, answer);
        unref(TAKE(answer->cargo));
        TRY(status);
    }
}

static void on_socket_event(struct watch *watch) {
    struct store *store = CONTAINER_OF(watch, struct store, socket);
    sn_status status = read_answers(store);
    if (status == SN_TIMEOUT)
        flush(store);
    else if (status == SN_INTERRUPTED)
        watch_retry(watch);
    else
        disconnect(store, status);
}

/* A server that refuses may hang up before the hello is sent. Its refusal is then there to read. */
static sn_status try_connecting(struct store *store) {
    if (store->address.place == IN_DEFAULT_FOLDER)
        TRY(make_default_folder());
    TRY(check_name_is_for_store(&store->address));
    lstat(store->address.socket.sun_path, &store->socket_file);
    CLOSED int socket = -1;
    TRY(name_connect(&store->address, &socket));
    store->is_turned_away = socket < 0 && errno == EAGAIN;
    if (socket < 0)
        return SN_OK;
    struct store_header hello = {.type = STORE_HELLO, .version = store->highest_version};
    if (!send_greeting(socket, hello) && errno != EPIPE && errno != ECONNRESET)
        return fail_errno("cannot write to the store's server");
    store->transport.socket = socket;
    return watch_open(&store->socket, fd_take(&socket), on_socket_event);
}

void store_connect(struct store *store) {
    sn_status status = store->socket.fd < 0 ? try_connecting(store) : SN_OK;
    if (status != SN_OK)
        fail_calls(store, status);
    if (!store->is_welcomed)
        retry_later(store);
}

/* A dead server's forked child can keep its socket open, and never answers. The next server makes a new socket. */
static void on_retry(struct timer *timer) {
    struct store *store = CONTAINER_OF(timer, struct store, retry);
    if (store->is_welcomed) {
        flush(store);
    } else if (store->requests) {
        if (store->socket.fd >= 0 && file_has_gone(AT_FDCWD, store->address.socket.sun_path, &store->socket_file))
            close_socket(store);
        store_connect(store);
    }
}

static void store_closed(struct object *object) {
    struct store *store = (struct store *)object;
    LOCK(&watcher_lock);
    store->is_released = true;
    EACH(request, request, store->requests)
        if (request->message.type == STORE_WATCH)
            watch_finish(request);
    pthread_cond_broadcast(&store->answered);
}

static void store_destroy(struct object *object) {
    struct store *store = (struct store *)object;
    LOCK(&watcher_lock);
    close_socket(store);
    timer_stop(&store->retry);
    table_free(&store->requests_by_id);
    pthread_cond_destroy(&store->answered);
    free(store);
}

/* The process may change its working directory before it has to connect again. A path that would get too long stays. */
static sn_status make_absolute(struct address *address) {
    char folder[NAME_SIZE], whole[2 * NAME_SIZE], *path = address->socket.sun_path;
    if (*path == '/')
        return SN_OK;
    if (!getcwd(folder, sizeof folder))
        return errno == ERANGE ? SN_OK : fail_errno("cannot find the working directory, for %s", path);
    if (sprintf(whole, "%s/%s", folder, path) < NAME_SIZE)
        memcpy(path, whole, strlen(whole) + 1);
    return SN_OK;
}

static sn_status start_watching(void) {
    own_pidfd(); /* Open it now, while there is likely to be room. */
    LOCK(&watcher_lock);
    return watcher_start();
}

sn_status sn_store_open(const char *name, int timeout_ms, sn_store *out) {
    static const struct object_type type = {store_destroy, store_closed};
    BEGIN_WITH_OUTPUT(out);
    DEADLINE(deadline, timeout_ms);
    NEW_OBJECT(store, store, &type);
    store->socket = store->pidfd = NO_WATCH;
    store->transport.max_cargo_size = MAX_LISTING_SIZE;
    condition_init(&store->answered);
    TRY(name_resolve(name ? name : DEFAULT_STORE_NAME, &store->address));
    size_t given_size = strlen(store->address.socket.sun_path);
    TRY(make_absolute(&store->address));
    store->prefix_size = strlen(store->address.socket.sun_path) - given_size;
    TRY(start_watching());
    UNREFFED struct request *hello = NULL;
    TRY(request_new(store, NULL, &hello));
    TRY(request_call(hello, (struct store_header){.type = STORE_HELLO}, NULL, (struct patience){deadline}));
    return OPEN_HANDLE(store, TAKE(store), out);
}

sn_status sn_store_release(sn_store store) {
    return RELEASE(store, store);
}

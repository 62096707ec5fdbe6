/* Starting and stopping a server, and its thread. */
#include "store/server.h"

#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#define CHECK_PERIOD (500 * MILLISECOND)
#define TICK (5 * MILLISECOND) /* between looks at the keys and clients that wait for a time */
#define SILENCE_LIMIT SECOND

/* The `data` of the events that are not a client's. */
enum { NAME_EVENT = 2, STOP_EVENT = 4 };

static bool listen_to(struct server *server, int operation, int fd, uint32_t events, uint64_t data) {
    return epoll_ctl(server->epoll, operation, fd, &(struct epoll_event){events, {.u64 = data}}) == 0;
}

static sn_status accept_next(struct server *server, int *socket) {
    LOCK(&watcher_lock);
    return name_accept(&server->name, socket);
}

/* Connections that never say hello must not lock others out, so they make way when there is no room. */
static bool drop_silent_strangers(struct server *server) {
    size_t before = server->client_count;
    EACH(client, stranger, server->strangers)
        if (now() - stranger->connected_at > SILENCE_LIMIT)
            client_drop(stranger);
    return server->client_count < before;
}

/* Gives SN_TIMEOUT if nobody is waiting. With no descriptor free, this uses the spare one to tell the client so. */
static sn_status accept_one(struct server *server) {
    CLOSED int socket = -1;
    sn_status status = accept_next(server, &socket);
    if ((status == SN_LIMIT || server->client_count == SN_STORE_MAX_CLIENTS) && drop_silent_strangers(server) &&
        socket < 0)
        return SN_OK;
    if (status == SN_LIMIT) {
        fd_close(&server->spare_fd);
        TRY(accept_next(server, &socket));
        status = check_not_lost(SN_LIMIT, "the server");
    } else {
        TRY(status);
        status = client_add(server, &socket);
    }
    if (status != SN_OK)
        send_refusal(socket, status);
    return SN_OK;
}

static sn_status check_name_is_ours(struct server *server) {
    LOCK(&watcher_lock);
    return server->name.loss ? fail(server->name.loss, "%s", server->name.loss_reason) : SN_OK;
}

/* If accepting fails, the name stays readable. It is then ignored for a while, or this thread would spin. */
static sn_status accept_some(struct server *server) {
    sn_status status = SN_OK;
    for (int i = 0; i < 64 && status == SN_OK; i++) {
        status = accept_one(server);
        if (server->spare_fd < 0)
            server->spare_fd = FD_COPY(server->stop_fd);
    }
    if (status != SN_OK && status != SN_TIMEOUT) {
        listen_to(server, EPOLL_CTL_MOD, server->name.ready.fd, 0, NAME_EVENT);
        server->accepts_at = now() + NAME_RETRY;
    }
    return check_name_is_ours(server);
}

static void run_timers_of_keys(struct server *server, int64_t time) {
    EACH_THROUGH(timer, key, key, server->timed_keys) {
        int64_t *times[] = {&key->pending_until, &key->asked_until, &key->unparking_until};
        bool is_due = false, has_more = false;
        for (size_t i = 0; i < COUNT_OF(times); i++) {
            is_due |= *times[i] && *times[i] <= time;
            has_more |= (*times[i] = *times[i] > time ? *times[i] : 0) != 0;
        }
        if (!has_more)
            link_remove(&key->timer);
        if (is_due)
            key_advance(key);
    }
}

static void run_timers(struct server *server) {
    int64_t time = now();
    if (server->accepts_at && time >= server->accepts_at &&
        listen_to(server, EPOLL_CTL_MOD, server->name.ready.fd, EPOLLIN, NAME_EVENT))
        server->accepts_at = 0;
    if (time >= server->next_tick) {
        run_timers_of_keys(server, time);
        server->next_tick = time + TICK;
    }
    if (time >= server->next_check) {
        catalog_mend_journal(server); /* If this fails, the next change tries again and reports it. */
        server->next_check = time + CHECK_PERIOD;
    }
}

sn_status server_turn(struct server *server, int64_t deadline) {
    bool is_ticking = server->timed_keys || server->delayed_clients || server->accepts_at;
    int64_t wait = earlier(deadline, is_ticking ? server->next_tick : server->next_check) - now();
    struct epoll_event events[64];
    int count = epoll_wait(server->epoll, events, COUNT_OF(events), wait > 0 ? (int)(wait / MILLISECOND) + 1 : 0);
    bool has_newcomers = false;
    for (int i = 0; i < count; i++)
        if (events[i].data.u64 == STOP_EVENT)
            return fail(SN_INTERRUPTED, "the server was released");
        else if (events[i].data.u64 == NAME_EVENT)
            has_newcomers = true;
        else
            client_handle_event(events[i].data.u64, events[i].events);
    clients_catch_up(server);
    run_timers(server);
    return has_newcomers ? accept_some(server) : SN_OK;
}

/* The journal is closed first, so that it still has the makers. The name is given up before the clients are, so that
 * they do not connect again. Both are done before a successor can begin. */
static void stop_serving(struct server *server) {
    journal_close(&server->journal, !catalog_needs_journal(server));
    {
        LOCK(&watcher_lock);
        name_close(&server->name);
    }
    server->is_stopping = true;
    EACH(client, client, server->strangers)
        client_drop(client);
    EACH(client, client, server->clients)
        client_drop(client);
    catalog_close(server);
    fd_close(&server->spare_fd);
    fd_close(&server->epoll);
}

static void *serve(void *argument) {
    struct server *server = argument;
    sn_status status;
    while ((status = server_turn(server, NEVER)) == SN_OK) {
    }
    snprintf(server->ending_reason, sizeof server->ending_reason, "%s", failure_reason());
    stop_serving(server);
    LOCK(&watcher_lock);
    server->ending = status;
    server->is_running = false;
    pthread_cond_broadcast(&server->stopped);
    return NULL;
}

static void server_closed(struct object *object) {
    struct server *server = (struct server *)object;
    LOCK(&watcher_lock);
    if (server->is_running)
        eventfd_write(server->stop_fd, 1);
    while (server->is_running)
        condition_wait(&server->stopped, &watcher_lock, NEVER);
}

static void server_destroy(struct object *object) {
    struct server *server = (struct server *)object;
    server_closed(object);
    stop_serving(server);
    fd_close(&server->stop_fd);
    table_free(&server->tickets);
    table_free(&server->keys_by_name);
    pthread_cond_destroy(&server->stopped);
    free(server);
}

sn_status server_open(const char *name, const sn_store_server_options *options, struct server **out) {
    static const struct object_type type = {server_destroy, server_closed};
    READ_STRUCT(sn_store_server_options, chosen, options);
    if (chosen.reserved)
        return fail(SN_UNSUPPORTED, "sn_store_server_options sets a field that this sennet does not know; update it");
    NEW_OBJECT(server, server, &type);
    server->name = NO_NAME;
    server->journal.fd = server->epoll = server->stop_fd = server->spare_fd = -1;
    server->max_bytes = chosen.max_bytes;
    condition_init(&server->stopped);
    own_pidfd(); /* Open it now, while there is likely to be room. */
    TRY(reclaimer_start());
    TRY(name_take(&server->name, name ? name : DEFAULT_STORE_NAME, NAME_OF_STORE,
                  (struct access){chosen.allow_group, chosen.group}));
    if ((server->epoll = FD_OPEN(epoll_create1(EPOLL_CLOEXEC))) < 0 ||
        (server->stop_fd = FD_OPEN(eventfd(0, EFD_CLOEXEC))) < 0 ||
        !listen_to(server, EPOLL_CTL_ADD, server->stop_fd, EPOLLIN, STOP_EVENT) ||
        !listen_to(server, EPOLL_CTL_ADD, server->name.ready.fd, EPOLLIN, NAME_EVENT))
        return fail_errno("cannot make the server's descriptors");
    TRY(catalog_open(server));
    if (server->spare_fd < 0)
        return fail_errno("cannot reserve a descriptor");
    *out = TAKE(server);
    return SN_OK;
}

static sn_status start_thread_of(struct server *server) {
    LOCK(&watcher_lock);
    server->is_running = thread_start("sennet-store", serve, server);
    return server->is_running ? SN_OK : fail_errno("cannot start the server's thread");
}

sn_status sn_store_server_create(const char *name, const sn_store_server_options *options, sn_store_server *out) {
    BEGIN_WITH_OUTPUT(out);
    UNREFFED struct server *server = NULL;
    TRY(server_open(name, options, &server));
    TRY(start_thread_of(server));
    return OPEN_HANDLE(store_server, TAKE(server), out);
}

sn_status sn_store_server_release(sn_store_server server) {
    return RELEASE(store_server, server);
}

sn_status sn_store_server_wait(sn_store_server server, int timeout_ms) {
    BEGIN();
    RESOLVE_AS(store_server, server, s, server);
    DEADLINE(deadline, timeout_ms);
    LOCK(&watcher_lock);
    while (s->is_running && condition_wait(&s->stopped, &watcher_lock, deadline)) {
    }
    return s->is_running ? fail(SN_TIMEOUT, "the server is still running") : fail(s->ending, "%s", s->ending_reason);
}

sn_status sn_store_server_list(void (*found)(const char *name, void *argument), void *argument) {
    BEGIN();
    REQUIRE(found);
    return list_names(NAME_OF_STORE, found, argument);
}

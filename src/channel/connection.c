/* The producer's side of the handshake, and of each consumer's end. It all runs on the watcher, so consumers come and
 * go whatever the producer's own threads are doing. */
#include <stdio.h>
#include <sys/socket.h>

#include "channel/producer.h"

enum { MAX_CONNECTIONS = 4 * SN_MAX_CONSUMERS };
#define SILENCE_LIMIT (2 * SECOND)
#define EXEC_QUARANTINE (900 * MILLISECOND)

static void drop(struct connection *connection) {
    struct producer *producer = connection->producer;
    {
        LOCK(&producer->endpoint.lock);
        ledger_remove(producer, connection);
    }
    watch_close(&connection->socket);
    watch_close(&connection->death);
    fd_close(&connection->waker.fd);
    peer_control_unmap(connection->control, consumer_control_size(&producer->ring.geometry));
    link_remove(&connection->link);
    producer->connection_count--;
    free(connection);
}

static void on_death(struct watch *watch) {
    drop(CONTAINER_OF(watch, struct connection, death));
}

static void on_quarantine_over(struct watch *watch) {
    drop(CONTAINER_OF(watch, struct connection, socket));
}

/* A dying process's kernels outlive its socket. They may write to its frames, or make something of them that a later
 * stage will take for whole, so its slots stay its own until they have stopped. Its pidfd tells when, unless it has
 * none or has called exec. */
static bool linger(struct connection *connection) {
    LOCK(&connection->producer->endpoint.lock);
    if (!connection->next_wanted || connection->control->faulted || frames_held_by(connection) == 0)
        return false;
    connection->next_wanted = HAS_LEFT;
    connection->is_dying = true;
    endpoint_wake(&connection->producer->endpoint);
    watch_close(&connection->socket);
    return watch_timer(&connection->socket, connection->death.fd < 0 ? QUARANTINE : EXEC_QUARANTINE,
                       on_quarantine_over) == SN_OK;
}

static sn_status send_ring(struct connection *connection) {
    struct producer *producer = connection->producer;
    connection->has_asked = true;
    watch_close(&connection->death); /* Starting CUDA and mapping the ring may take it a long time. */
    struct message answer = {.type = RING};
    answer.ring = producer->ring.geometry;
    int fds[] = {producer->ring_fd, producer->ring.control->fd, producer->endpoint.wake_fd, own_pidfd()};
    return channel_send(connection->socket.fd, &answer, fds, COUNT_OF(fds)) ? SN_OK
                                                                            : fail_errno("it cannot send the ring");
}

static sn_status welcome(struct connection *connection, struct terms terms, struct fds *fds) {
    struct producer *producer = connection->producer;
    if (!waker_adopt(&connection->waker, fds_take(fds, 1)) || (terms.latest && terms.max_held == 0))
        return fail(SN_BAD_MESSAGE, "the request to join is malformed");
    TRY(peer_control_map(fds->items[0], consumer_control_size(&producer->ring.geometry),
                         (const void **)&connection->control));
    if (fds->count > 2)
        TRY(watch_open(&connection->death, fds_take(fds, 2), on_death));
    connection->terms = terms;
    LOCK(&producer->endpoint.lock);
    TRY(ledger_add(producer, connection));
    struct message answer = {.type = WELCOME};
    answer.first_sequence = connection->next_wanted;
    return channel_send(connection->socket.fd, &answer, NULL, 0) ? SN_OK : SN_CLOSED;
}

static sn_status send_stats(struct connection *connection) {
    struct message answer = {.type = STATS};
    LOCK(&connection->producer->endpoint.lock);
    ledger_stats(connection->producer, &answer.stats);
    channel_send(connection->socket.fd, &answer, NULL, 0);
    return SN_CLOSED;
}

static sn_status serve(struct connection *connection) {
    struct producer *producer = connection->producer;
    RECEIVED_FDS(fds);
    struct message request;
    TRY(channel_receive(connection->socket.fd, &request, &fds));
    if (connection->control)
        return fail(SN_BAD_MESSAGE, "a member has nothing to say");
    if (!name_admits(&producer->name, connection->socket.fd, &connection->process))
        return fail(SN_DENIED, "it admits only its own user%s", producer->name.allow_group ? " and group" : "");
    if (request.type == OBSERVE)
        return send_stats(connection);
    if (producer->control->ending != OPEN || producer->ring.faulted) /* It will try again, and find our successor. */
        return SN_CLOSED;
    if (request.type == ASK && !connection->has_asked)
        return send_ring(connection);
    if (request.type == JOIN && connection->has_asked)
        return welcome(connection, request.join, &fds);
    return fail(SN_BAD_MESSAGE, "message %u is out of turn", request.type);
}

static void on_message(struct watch *watch) {
    struct connection *connection = CONTAINER_OF(watch, struct connection, socket);
    sn_status status;
    while ((status = serve(connection)) == SN_OK) {
    }
    if (status == SN_TIMEOUT)
        return;
    if (status != SN_CLOSED) {
        struct message answer = {.type = REFUSED, .status = status};
        snprintf(answer.reason, sizeof answer.reason, "%s", failure_reason());
        channel_send(watch->fd, &answer, NULL, 0);
    }
    if (!linger(connection))
        drop(connection);
}

static sn_status add_connection(struct producer *producer, int *socket) {
    struct connection *oldest = NULL;
    EACH(connection, waiting, producer->connection_count == MAX_CONNECTIONS ? producer->connections : NULL)
        oldest = waiting->control ? oldest : waiting;
    if (oldest)
        drop(oldest);
    NEW(connection, connection);
    *connection = (struct connection){.producer = producer, .socket = NO_WATCH, .death = NO_WATCH, .waker.fd = -1};
    link_add(&producer->connections, &connection->link);
    if (++producer->connection_count > MAX_CONNECTIONS ||
        watch_open(&connection->socket, fd_take(socket), on_message) != SN_OK ||
        watch_timer(&connection->death, SILENCE_LIMIT, on_death) != SN_OK)
        drop(connection);
    return SN_OK;
}

/* Whoever is turned away or left waiting here tries again by itself. */
static void on_connect(struct watch *watch) {
    for (;;) {
        CLOSED int socket = FD_OPEN(accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC));
        if (socket < 0)
            return;
        add_connection(CONTAINER_OF(watch, struct producer, listener), &socket);
    }
}

sn_status producer_listen(struct producer *producer, int listener) {
    LOCK(&watcher_lock);
    return watch_open(&producer->listener, listener, on_connect);
}

void producer_disconnect(struct producer *producer, bool everyone) {
    name_release(&producer->name);
    LOCK(&watcher_lock);
    watch_close(&producer->listener);
    EACH(connection, connection, producer->connections)
        if (everyone || !connection->control)
            drop(connection);
}

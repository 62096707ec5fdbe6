/* The producer's side of the handshake, and of each consumer's departure. All of it runs on the watcher, so consumers
 * come and go whatever the producer's own threads are doing. */
#include <stdio.h>

#include "channel/producer.h"

enum { MAX_CONNECTIONS = 4 * SN_MAX_CONSUMERS };
#define SILENCE_LIMIT (2 * SECOND)
/* How long to wait for the pidfd of a process that has hung up. If it has called exec, that never becomes readable. */
#define EXEC_QUARANTINE (900 * MILLISECOND)

static void drop(struct connection *connection) {
    struct producer *producer = connection->producer;
    {
        LOCK(&producer->endpoint.lock);
        ledger_remove(producer, connection);
    }
    watch_close(&connection->socket);
    watch_close(&connection->pidfd);
    timer_stop(&connection->timer);
    fd_close(&connection->waker.fd);
    peer_control_unmap(connection->control, consumer_control_size(&producer->ring.geometry));
    link_remove(&connection->link);
    producer->connection_count--;
    free(connection);
}

static void on_death(struct watch *watch) {
    drop(CONTAINER_OF(watch, struct connection, pidfd));
}

static void on_timer(struct timer *timer) {
    drop(CONTAINER_OF(timer, struct connection, timer));
}

/* A dying process's kernels run on after its socket has closed. They may write to its frames, or compute from them
 * something that a later stage will take for whole. So a member that hangs up while it holds slots keeps them until its
 * kernels have stopped. Returns false if the connection can be dropped at once. */
static bool begin_quarantine(struct connection *connection) {
    LOCK(&connection->producer->endpoint.lock);
    if (!connection->next_wanted || connection->control->faulted || frames_held_by(connection) == 0)
        return false;
    connection->next_wanted = HAS_LEFT;
    connection->is_dying = true;
    endpoint_wake(&connection->producer->endpoint);
    watch_close(&connection->socket);
    timer_start(&connection->timer, connection->pidfd.fd < 0 ? QUARANTINE : EXEC_QUARANTINE, on_timer);
    return true;
}

/* Passes this thread's latest failure on to a client. */
static void refuse(int socket, sn_status status, bool is_temporary) {
    struct message answer = {.type = REFUSED, .status = status};
    snprintf(answer.refusal.reason, REASON_SIZE, "%s", failure_reason());
    answer.refusal.is_temporary = is_temporary;
    channel_send(socket, &answer, NULL, 0);
}

/* From here on, SN_CLOSED hangs up on the client with no refusal. */
static sn_status send_ring(struct connection *connection) {
    struct producer *producer = connection->producer;
    connection->has_asked = true;
    timer_stop(&connection->timer); /* Starting CUDA and mapping the ring may take the client a long time. */
    struct message answer = {.type = RING};
    answer.ring = producer->ring.geometry;
    int fds[] = {producer->ring_fd, producer->ring.control->fd, producer->endpoint.wake_fd, own_pidfd()};
    if (channel_send(connection->socket.fd, &answer, fds, COUNT_OF(fds)))
        return SN_OK;
    bool is_temporary = errno == ETOOMANYREFS;
    refuse(connection->socket.fd, fail_errno("it cannot send the ring"), is_temporary);
    return SN_CLOSED;
}

/* A client that gives up first shuts its socket for reading. Then the welcome cannot be sent, and since the lock is
 * held throughout, nobody has counted that client. */
static sn_status admit(struct connection *connection) {
    struct producer *producer = connection->producer;
    LOCK(&producer->endpoint.lock);
    TRY(ledger_add(producer, connection));
    struct message answer = {.type = WELCOME};
    answer.welcome.first_sequence = connection->next_wanted;
    answer.welcome.worker_number = connection->worker_number;
    if (channel_send(connection->socket.fd, &answer, &producer->queue.board_fd, connection->terms.worker ? 1 : 0))
        return SN_OK;
    bool is_temporary = errno == ETOOMANYREFS;
    refuse(connection->socket.fd, fail_errno("it cannot send the welcome"), is_temporary);
    ledger_remove(producer, connection);
    return SN_CLOSED;
}

static sn_status welcome(struct connection *connection, const struct message *request, struct fds *fds) {
    TRY(check_terms_are_known(request));
    struct terms terms = connection->terms = request->join;
    if (fds->count < 2 || (terms.latest && (terms.max_held == 0 || terms.worker)))
        return fail(SN_BAD_MESSAGE, "the request to join is malformed");
    TRY(waker_adopt(&connection->waker, fds_take(fds, 1)));
    TRY(peer_control_map(fds->items[0], consumer_control_size(&connection->producer->ring.geometry), PROT_READ,
                         (const void **)&connection->control));
    if (fds->count > 2)
        TRY(watch_open(&connection->pidfd, fds_take(fds, 2), on_death));
    return admit(connection);
}

/* An observer of release 0.1.0 gets the fields that it knows. */
static bool send_first_stats(int socket, sn_channel_stats *stats) {
    struct message answer = {.type = STATS};
    stats->struct_size = sizeof answer.stats;
    memcpy(answer.stats, stats, sizeof answer.stats);
    return channel_send(socket, &answer, NULL, 0);
}

static sn_status send_report(struct connection *connection, enum topic topic) {
    struct producer *producer = connection->producer;
    const struct geometry *geometry = &producer->ring.geometry;
    FREED NEW(report, report);
    LOCK(&producer->endpoint.lock);
    bool is_sent;
    if (topic == TOPIC_DESCRIPTION) {
        memcpy(&report->description, (char *)producer->control + description_offset(geometry),
               geometry->description_size);
        is_sent = channel_send_report(connection->socket.fd, report, geometry->description_size);
    } else {
        producer_stats(producer, &report->stats);
        is_sent = topic == TOPIC_STATS ? channel_send_report(connection->socket.fd, report, sizeof report->stats)
                                       : send_first_stats(connection->socket.fd, &report->stats);
    }
    return is_sent ? SN_CLOSED : fail_errno("it cannot send its report");
}

static void settle_queue(struct timer *timer) {
    struct producer *producer = CONTAINER_OF(timer, struct producer, queue.timer);
    LOCK(&producer->endpoint.lock);
    ledger_count(producer); /* That removes the workers that have faulted. */
    bool is_awaited = queue_awaits_hand_back(producer);
    queue_settle_all(producer);
    if (is_awaited)
        timer_start(timer, back_off(now() - producer->queue.nudged_at), settle_queue);
}

/* A frame must reach another worker even while the producer's own threads make no call. */
static sn_status heed_nudge(struct producer *producer) {
    producer->queue.nudged_at = now();
    settle_queue(&producer->queue.timer);
    return SN_OK;
}

static sn_status serve(struct connection *connection) {
    struct producer *producer = connection->producer;
    RECEIVED_FDS(fds);
    struct message request;
    sn_status status = channel_receive(connection->socket.fd, &request, &fds);
    if (status == SN_OUT_OF_MEMORY && connection->control) { /* A living worker must keep its frames. */
        watch_retry(&connection->socket);
        return SN_TIMEOUT;
    }
    TRY(status);
    if (connection->control && connection->terms.worker && request.type == NUDGE)
        return heed_nudge(producer);
    if (connection->control)
        return fail(SN_BAD_MESSAGE, "a consumer sent a message after its welcome");
    bool is_admitted;
    TRY(name_admits(&producer->name, connection->socket.fd, &connection->process, &is_admitted));
    if (!is_admitted)
        return fail(SN_DENIED, "it admits only its own user%s", producer->name.access.allow_group ? " and group" : "");
    if (request.type == OBSERVE)
        return send_report(connection, request.topic);
    if (producer_has_stopped(producer))
        return SN_CLOSED; /* The client will try again, and may find our successor. */
    if (request.type == ASK && !connection->has_asked)
        return send_ring(connection);
    if (request.type == JOIN && connection->has_asked)
        return welcome(connection, &request, &fds);
    return fail(SN_BAD_MESSAGE, "message %u is out of turn", request.type);
}

static void on_message(struct watch *watch) {
    struct connection *connection = CONTAINER_OF(watch, struct connection, socket);
    sn_status status;
    while ((status = serve(connection)) == SN_OK) {
    }
    if (status == SN_TIMEOUT)
        return;
    if (status != SN_CLOSED)
        refuse(watch->fd, status, false);
    if (!begin_quarantine(connection))
        drop(connection);
}

/* Clients that never finish their handshake must not lock others out, so the oldest of them makes way. */
static sn_status make_room_for_connection(struct producer *producer) {
    if (producer->connection_count < MAX_CONNECTIONS)
        return SN_OK;
    struct connection *oldest = NULL;
    EACH(connection, waiting, producer->connections)
        oldest = waiting->control ? oldest : waiting;
    if (!oldest)
        return fail(SN_LIMIT, "it has %d connections, which is the limit", MAX_CONNECTIONS);
    drop(oldest);
    return SN_OK;
}

static sn_status add_connection(struct producer *producer, int *socket) {
    TRY(make_room_for_connection(producer));
    FREED NEW(connection, connection);
    *connection = (struct connection){.producer = producer, .pidfd = NO_WATCH, .waker.fd = -1};
    TRY(watch_take(&connection->socket, socket, on_message));
    timer_start(&connection->timer, SILENCE_LIMIT, on_timer);
    link_add(&producer->connections, &TAKE(connection)->link);
    producer->connection_count++;
    return SN_OK;
}

/* With no descriptor free, this uses the spare one to tell the client so. Gives SN_TIMEOUT if nobody is waiting. */
static sn_status accept_one(struct producer *producer) {
    if (producer->spare_fd < 0)
        producer->spare_fd = FD_COPY(producer->name.folder);
    CLOSED int socket = -1;
    sn_status status = name_accept(&producer->name, &socket);
    sn_status refusal = status == SN_OK ? add_connection(producer, &socket) : SN_OK;
    if (refusal != SN_OK)
        refuse(socket, refusal, refusal == SN_LIMIT);
    if (status != SN_LIMIT)
        return status;
    fd_close(&producer->spare_fd);
    if ((status = name_accept(&producer->name, &socket)) == SN_OK)
        refuse(socket, SN_LIMIT, false);
    fd_close(&socket);
    producer->spare_fd = FD_COPY(producer->name.folder);
    return status;
}

static void on_connect(struct watch *watch) {
    struct producer *producer = CONTAINER_OF(watch, struct producer, name.ready);
    sn_status status;
    while ((status = accept_one(producer)) == SN_OK) {
    }
    if (status != SN_TIMEOUT && producer->name.loss == SN_OK)
        watch_retry(watch);
    if (producer->name.loss != SN_OK) {
        LOCK(&producer->endpoint.lock);
        producer->name_loss = producer->name.loss;
        endpoint_wake(&producer->endpoint);
    }
}

sn_status producer_listen(struct producer *producer) {
    own_pidfd(); /* Open it now, while there is likely to be room. */
    LOCK(&watcher_lock);
    if ((producer->spare_fd = FD_COPY(producer->name.folder)) < 0)
        return fail_errno("cannot reserve a descriptor");
    return watch_open(&producer->name.ready, producer->name.ready.fd, on_connect);
}

void producer_disconnect(struct producer *producer, bool everyone) {
    LOCK(&watcher_lock);
    name_close(&producer->name);
    fd_close(&producer->spare_fd);
    EACH(connection, connection, producer->connections)
        if (everyone || !connection->control)
            drop(connection);
    if (everyone)
        timer_stop(&producer->queue.timer);
}

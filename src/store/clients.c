/* The server's side of each connection: its greeting, its queue, and its end. */
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "store/server.h"

/* One client gets this many packets read, and as many written, before the others have their turn. */
enum { PACKETS_IN_A_TURN = 16 };
/* Once this many bytes are queued for a client, its requests are left unread until it has caught up. */
enum { MAX_QUEUED_SIZE = 256 << 10 };
/* An event's `data` is the client's address, with this bit set for its pidfd. */
enum { OF_PIDFD = 1 };

static bool watch_client(struct client *client, int operation, int fd, uint32_t events) {
    struct epoll_event event = {events, {.u64 = (uintptr_t)client | (fd == client->pidfd ? OF_PIDFD : 0)}};
    return epoll_ctl(client->server->epoll, operation, fd, &event) == 0;
}

/* The limit on descriptors in flight is `ulimit -n`. A client can always be sent one packet's worth. */
static size_t share_of_descriptors(void) {
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return (size_t)limit.rlim_cur / 16 + 1;
}

sn_status client_add(struct server *server, int *socket) {
    if (server->client_count == SN_STORE_MAX_CLIENTS)
        return fail(SN_LIMIT, "the server has %d clients, which is the limit", SN_STORE_MAX_CLIENTS);
    FREED NEW(client, client);
    bool is_admitted;
    TRY(name_admits(&server->name, *socket, &client->process, &is_admitted));
    if (!is_admitted)
        return fail(SN_DENIED, "the server admits only its own user%s",
                    server->name.access.allow_group ? " and group" : "");
    client->server = server;
    client->pidfd = -1;
    client->connected_at = now();
    if (!watch_client(client, EPOLL_CTL_ADD, *socket, client->events = EPOLLIN))
        return fail_errno("the server cannot watch another client");
    client->transport.socket = fd_take(socket);
    client->transport.max_cargo_size = SN_PARCEL_MAX_SIZE;
    client->transport.frees_later = true;
    client->transport.max_unread_fds = share_of_descriptors();
    link_add(&server->strangers, &TAKE(client)->link);
    server->client_count++;
    return SN_OK;
}

/* Closing alone would leave the descriptor in the epoll set while another process has a copy. */
static void close_watched(struct client *client, int *fd) {
    if (*fd >= 0)
        watch_client(client, EPOLL_CTL_DEL, *fd, 0);
    fd_close(fd);
}

static bool is_copying(const struct client *client) {
    EACH(ticket, ticket, client->tickets)
        if (ticket == ticket->key->maker || ticket == ticket->key->unparker)
            return true;
    return false;
}

/* A dying process closes its socket before it frees its GPU memory. If it was making a key, the next maker may need
 * that memory, so the client is dropped only once its pidfd shows that it has gone. */
static void hang_up(struct client *client, bool has_died) {
    if (client->transport.socket >= 0)
        shutdown(client->transport.socket, SHUT_RDWR);
    close_watched(client, &client->transport.socket);
    client->drop_at = now() + (!has_died && client->pidfd >= 0 && is_copying(client) ? QUARANTINE : 0);
    link_move(&client->server->delayed_clients, &client->delay);
}

void client_drop(struct client *client) {
    hang_up(client, true);
    close_watched(client, &client->pidfd);
    tickets_end(client);
    transport_clear(&client->transport);
    link_remove(&client->link);
    link_remove(&client->delay);
    client->server->client_count--;
    free(client);
}

static void flush(struct client *client) {
    enum flow flow = transport_send(&client->transport, PACKETS_IN_A_TURN);
    bool has_more = flow == FLOW_FULL || (flow == FLOW_DONE && client->is_owed_reasons);
    uint32_t events = (client->transport.queued_size < MAX_QUEUED_SIZE ? EPOLLIN : 0U) | (has_more ? EPOLLOUT : 0U);
    if (flow == FLOW_STALLED)
        link_move(&client->server->delayed_clients, &client->delay);
    else
        link_remove(&client->delay);
    if (flow == FLOW_BROKEN ||
        (events != client->events && !watch_client(client, EPOLL_CTL_MOD, client->transport.socket, events)))
        hang_up(client, false);
    client->events = events;
}

void client_send(struct client *client, struct store_header header, const char *text, struct cargo *cargo) {
    if (client->drop_at)
        return;
    if (transport_queue(&client->transport, header, text, cargo))
        flush(client);
    else
        hang_up(client, false);
}

void client_answer(struct client *client, uint64_t id, sn_status status, uint64_t version, struct cargo *cargo) {
    client_send(client, (struct store_header){.type = STORE_RESULT, .status = status, .id = id, .version = version},
                status == SN_OK ? NULL : failure_reason(), cargo);
}

/* A client's hello has the highest version that it has seen. So versions grow even if the journal was lost and the
 * clock set back. */
static sn_status greet(struct client *client, struct store_message *hello) {
    struct server *server = client->server;
    if (hello->header.type != STORE_HELLO || hello->header.version >= VERSION_LIMIT / 2)
        return fail(SN_BAD_MESSAGE, "the first message is not a hello");
    TRY(check_not_lost(hello->loss, "the server"));
    if (hello->cargo && hello->cargo->fd_count > 0) {
        hello->cargo->is_freed_later = false;
        client->pidfd = fd_take(&hello->cargo->fds[0]);
        if (!watch_client(client, EPOLL_CTL_ADD, client->pidfd, EPOLLIN))
            return fail_errno("the server cannot watch the client's process");
    }
    if (hello->header.version > server->counter)
        server->counter = hello->header.version;
    client->has_greeted = true;
    link_move(&server->clients, &client->link);
    return send_greeting(client->transport.socket, (struct store_header){.type = STORE_WELCOME}) ? SN_OK : SN_CLOSED;
}

static sn_status read_packet(struct client *client) {
    struct store_message *message;
    TRY(transport_receive(&client->transport, &message));
    if (!message)
        return SN_OK;
    sn_status status = SN_OK;
    if (client->has_greeted)
        serve_request(client, message);
    else
        status = greet(client, message);
    unref(TAKE(message->cargo));
    return status;
}

static void read_some(struct client *client) {
    sn_status status = SN_OK;
    for (int i = 0; i < PACKETS_IN_A_TURN && status == SN_OK && !client->drop_at && (client->events & EPOLLIN); i++)
        status = read_packet(client);
    if (status == SN_OK || status == SN_TIMEOUT || status == SN_INTERRUPTED)
        return;
    if (status != SN_CLOSED && !client->transport.first)
        send_refusal(client->transport.socket, status);
    hang_up(client, false);
}

/* A request from a client that has gone is not served, since nobody can be counting on it. */
void client_handle_event(uint64_t data, uint32_t events) {
    struct client *client = (struct client *)(uintptr_t)(data & ~(uint64_t)OF_PIDFD);
    if (data & OF_PIDFD)
        hang_up(client, true);
    if (!client->drop_at && (events & (EPOLLHUP | EPOLLERR)))
        hang_up(client, false);
    if (!client->drop_at && client->is_owed_reasons && !client->transport.first)
        tell_owed_reasons(client);
    if (!client->drop_at && (events & EPOLLOUT))
        flush(client);
    if (events & EPOLLIN)
        read_some(client);
}

/* Dropping one client can send to any other, and so change the list. It is therefore taken apart from its head. */
void clients_catch_up(struct server *server) {
    struct link *delayed = NULL;
    while (server->delayed_clients)
        link_move(&delayed, server->delayed_clients);
    while (delayed) {
        struct client *client = CONTAINER_OF(delayed, struct client, delay);
        link_move(&server->delayed_clients, &client->delay);
        if (client->drop_at && now() >= client->drop_at)
            client_drop(client);
        else if (!client->drop_at && now() >= server->next_tick)
            flush(client);
    }
}

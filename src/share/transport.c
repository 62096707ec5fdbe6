/* Sending and receiving parcels, in as many messages as it takes. */
#include <poll.h>
#include <sys/socket.h>

#include "ipc/message.h"
#include "runtime/core/timed_lock.h"
#include "share/wire.h"

/* A message that leaves descriptors for later ones is short, since each of those needs bytes to travel with. Every
 * descriptor has 8 bytes in the parcel, so short messages never use the bytes up first. */
enum { MESSAGE_SIZE = 32 << 10, SHORT_MESSAGE_SIZE = 1024 };
#define RETRY_PERIOD (2 * MILLISECOND)

struct transfer {
    int socket;
    bool is_packet, finished;
    int64_t deadline;
    int64_t moved_at, stall_limit; /* when the parcel last moved, and how long it may then stand still */
    unsigned char *bytes;
    size_t size, moved, message_size;
    int *fds;
    size_t fd_count, fds_moved;
    bool owns_fds;
};

/* If a parcel stops half-way, the socket is shut down, or the rest of it would be taken for the next parcel. */
static void transfer_end(struct transfer *transfer) {
    if (transfer->moved > 0 && !transfer->finished)
        shutdown(transfer->socket, SHUT_RDWR);
    while (transfer->owns_fds && transfer->fds_moved > 0)
        fd_close(&transfer->fds[--transfer->fds_moved]);
    free(transfer->bytes);
    free(transfer->fds);
}

static sn_status transfer_begin(struct transfer *transfer, int socket, int timeout_ms) {
    int domain = 0, type = 0;
    if ((getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof domain}) != 0 ||
         getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) != 0) &&
        errno != EBADF && errno != ENOTSOCK)
        return fail_errno("cannot look at descriptor %d", socket);
    if (domain != AF_UNIX || (type != SOCK_STREAM && type != SOCK_SEQPACKET))
        return fail(SN_INVALID_ARGUMENT, "descriptor %d is not a Unix socket of type SOCK_STREAM or SOCK_SEQPACKET",
                    socket);
    transfer->socket = socket;
    transfer->message_size = MESSAGE_SIZE;
    transfer->is_packet = type == SOCK_SEQPACKET;
    transfer->stall_limit = later(timeout_ms * MILLISECOND, SECOND);
    return deadline_after(timeout_ms, &transfer->deadline);
}

#define TRANSFER(name, socket, timeout_ms)                             \
    __attribute__((cleanup(transfer_end))) struct transfer name = {0}; \
    TRY(transfer_begin(&(name), socket, timeout_ms))

static sn_status transfer_allocate(struct transfer *transfer, size_t size, size_t fd_count) {
    unsigned char *bytes = realloc(transfer->bytes, size);
    transfer->bytes = bytes ? bytes : transfer->bytes;
    int *fds = realloc(transfer->fds, (fd_count + MAX_MESSAGE_FDS) * sizeof *fds);
    transfer->fds = fds ? fds : transfer->fds;
    transfer->size = size;
    transfer->fd_count = fd_count;
    return bytes && fds ? SN_OK : fail_no_memory();
}

static void transfer_advance(struct transfer *transfer, size_t size, size_t fd_count) {
    transfer->moved += size;
    transfer->fds_moved += fd_count;
    transfer->moved_at = now();
    if (transfer->deadline != NEVER)
        transfer->deadline = transfer->moved_at + transfer->stall_limit;
}

static sn_status transfer_wait(struct transfer *transfer, short events) {
    if (await_fd(transfer->socket, events, transfer->deadline))
        return SN_OK;
    if (transfer->moved == 0)
        return fail(SN_TIMEOUT, events == POLLIN ? "no parcel has arrived" : "the peer is not reading");
    return fail(SN_PEER_GONE, "the peer stood still after %zu bytes of a parcel, so the socket is shut down",
                transfer->moved);
}

/* Only the first message may be short of descriptors. Linux checks the limit on descriptors in flight before it adds a
 * message's own, so a parcel needs the least room when its last message is full. */
static size_t next_fd_count(size_t fds_left) {
    return fds_left == 0 ? 0 : (fds_left - 1) % MAX_MESSAGE_FDS + 1;
}

/* Returns 0 or an errno, as the next two functions do. */
static int send_message(struct transfer *transfer) {
    size_t fds_left = transfer->fd_count - transfer->fds_moved, fd_count = next_fd_count(fds_left);
    size_t size =
        smaller(transfer->size - transfer->moved, fd_count < fds_left ? SHORT_MESSAGE_SIZE : transfer->message_size);
    ssize_t sent = message_send(transfer->socket, transfer->bytes + transfer->moved, size,
                                transfer->fds + transfer->fds_moved, fd_count);
    if (sent >= 0)
        transfer_advance(transfer, (size_t)sent, fd_count);
    else if (errno == EMSGSIZE && size > SHORT_MESSAGE_SIZE) /* The socket's owner has made its buffer small. */
        transfer->message_size /= 2;
    else
        return errno;
    return 0;
}

/* Linux lets a user have only `ulimit -n` descriptors in flight, and does not say how many are left. So this sends the
 * parcel's descriptors into a socket of our own, to learn whether they would all get through. */
static int rehearse(const struct transfer *transfer) {
    int ends[2] = {-1, -1};
    fd_lock();
    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
    CLOSED int in = fd_note(ends[0]), out = fd_unlock_with(ends[1]);
    if (in < 0 || out < 0) /* Sending needs no new descriptor, so a full table only costs this check. */
        return errno == EMFILE ? 0 : errno;
    for (size_t sent = 0, count; (count = next_fd_count(transfer->fd_count - sent)) > 0; sent += count)
        if (message_send(in, "", 1, transfer->fds + sent, count) < 0)
            return errno;
    return 0;
}

/* A parcel that stops half-way costs its socket, so one of several messages begins only if all its descriptors fit in
 * flight. The lock keeps other threads from taking that room in between. Nothing under it blocks. */
static int send_descriptors(struct transfer *transfer) {
    static pthread_mutex_t in_flight_lock = PTHREAD_MUTEX_INITIALIZER;
    LOCK(&in_flight_lock);
    bool could_stall = transfer->moved == 0 && transfer->fd_count > MAX_MESSAGE_FDS && transfer->deadline != NEVER;
    int code = could_stall ? rehearse(transfer) : 0;
    while (code == 0 && transfer->fds_moved < transfer->fd_count)
        code = send_message(transfer);
    return code;
}

static sn_status fail_closed(void) {
    return fail(SN_CLOSED, "the peer has closed its socket");
}

/* Nothing signals that another process has made room, by reading descriptors or closing them, so this only pauses. */
static sn_status await_room_in_flight(struct transfer *transfer) {
    if (now() < transfer->deadline) {
        pause_until(earlier(now() + RETRY_PERIOD, transfer->deadline));
        return fd_has_event(transfer->socket, 0) ? fail_closed() : SN_OK;
    }
    explain("this user has too many descriptors in sockets that have not been read; let the receivers catch up, or "
            "raise the limit on open files (ulimit -n)");
    if (transfer->moved == 0)
        return SN_TIMEOUT;
    explain_more("; part of the parcel was sent, so the socket is shut down");
    return SN_PEER_GONE;
}

static sn_status send_more(struct transfer *transfer) {
    int code = transfer->fds_moved < transfer->fd_count ? send_descriptors(transfer) : send_message(transfer);
    switch (code) {
    case 0:
        return SN_OK;
    case EAGAIN:
        return transfer_wait(transfer, POLLOUT);
    case ETOOMANYREFS:
        return await_room_in_flight(transfer);
    case EPIPE:
    case ECONNRESET:
        return fail_closed();
    default:
        errno = code;
        return fail_errno("cannot send the parcel");
    }
}

static sn_status pack(struct transfer *transfer, struct parcel *parcel) {
    LOCK_BY(&parcel->lock, transfer->deadline, fail(SN_TIMEOUT, "another thread is adding to the parcel"));
    TRY(transfer_allocate(transfer, wire_size(parcel), parcel->grants.fd_count));
    wire_encode(parcel, transfer->bytes, transfer->fds);
    return SN_OK;
}

sn_status sn_parcel_send(sn_parcel parcel, int unix_socket, int timeout_ms) {
    BEGIN();
    RESOLVE(parcel, p, parcel);
    TRANSFER(transfer, unix_socket, timeout_ms);
    TRY(pack(&transfer, p));
    while (transfer.moved < transfer.size)
        TRY(send_more(&transfer));
    transfer.finished = true;
    return SN_OK;
}

static bool has_room_for(int socket, size_t count) {
    int copies[SN_PARCEL_MAX_DESCRIPTORS];
    size_t made = 0;
    while (made < count && (copies[made] = FD_COPY(socket)) >= 0)
        made++;
    for (size_t i = 0; i < made; i++)
        fd_close(&copies[i]);
    return made == count;
}

/* Given a parcel's first message, tells whether the descriptors of its later messages will fit in this process. */
static bool has_room_for_rest(const struct transfer *transfer, size_t size, size_t fds_taken) {
    size_t fd_count;
    if (size < HEADER_SIZE || wire_measure(transfer->bytes, &(size_t){0}, &fd_count) != SN_OK)
        return true; /* It is not a parcel that we could take, which reading on will show. */
    return fd_count <= fds_taken || has_room_for(transfer->socket, fd_count - fds_taken);
}

/* Before the first message is consumed, the parcel can stay in the socket for another try. Later, it can only be that
 * another thread took the room, which it may give back. */
static sn_status await_room_in_table(struct transfer *transfer) {
    if (transfer->moved > 0 && now() < transfer->moved_at + transfer->stall_limit)
        return pause_until(now() + RETRY_PERIOD), SN_OK;
    return fail(
        SN_LIMIT, "there is no room for the parcel's descriptors, %s; raise the limit on open files (ulimit -n)",
        transfer->moved == 0 ? "so it stays in the socket" : "and part of it was read, so the socket is shut down");
}

static sn_status receive_more(struct transfer *transfer) {
    RECEIVED_FDS(fds);
    bool lost, peeks = transfer->fds_moved < transfer->fd_count;
    unsigned char *place = transfer->bytes + transfer->moved;
    ssize_t size = (peeks ? message_peek : message_receive)(transfer->socket, place, transfer->size - transfer->moved,
                                                            &fds, &lost);
    if (size < 0 && errno == EAGAIN)
        return transfer_wait(transfer, POLLIN);
    if (size < 0 && errno == EMSGSIZE) {
        if (peeks) /* Otherwise every later call would find it again, and never SN_CLOSED. */
            message_consume(transfer->socket, place, 1);
        transfer->moved++;
        return fail(SN_BAD_MESSAGE, "a message is longer than the parcel that it is part of");
    }
    if (size < 0)
        return fail_errno("cannot receive a parcel");
    if (peeks && size > 0 && (lost || (transfer->moved == 0 && !has_room_for_rest(transfer, (size_t)size, fds.count))))
        return await_room_in_table(transfer);
    if (peeks && (size = message_consume(transfer->socket, place, size > 0 ? (size_t)size : 1)) < 0)
        return fail_errno("cannot receive a parcel");
    if (size == 0)
        return transfer->moved ? fail(SN_BAD_MESSAGE, "the parcel was cut short after %zu bytes", transfer->moved)
                               : fail_closed();
    for (size_t i = 0; i < fds.count; i++)
        transfer->fds[transfer->fds_moved + i] = fds_take(&fds, i);
    transfer_advance(transfer, (size_t)size, fds.count);
    if (lost || transfer->fds_moved > transfer->fd_count)
        return fail(SN_BAD_MESSAGE, "the parcel has too many descriptors");
    return SN_OK;
}

sn_status sn_parcel_receive(int unix_socket, int timeout_ms, sn_parcel *out) {
    BEGIN_WITH_OUTPUT(out);
    TRANSFER(transfer, unix_socket, timeout_ms);
    transfer.owns_fds = true;
    /* A packet must be read whole, and a stream no further than this parcel. */
    TRY(transfer_allocate(&transfer, transfer.is_packet ? MESSAGE_SIZE : HEADER_SIZE, MAX_MESSAGE_FDS));
    while (transfer.moved < HEADER_SIZE)
        TRY(receive_more(&transfer));
    size_t size, fd_count;
    TRY(wire_measure(transfer.bytes, &size, &fd_count));
    if (transfer.moved <= size && transfer.fds_moved <= fd_count) {
        TRY(transfer_allocate(&transfer, size, fd_count));
        while (transfer.moved < size)
            TRY(receive_more(&transfer));
    }
    struct parcel *parcel;
    TRY(wire_decode(transfer.bytes, transfer.moved, transfer.fds, transfer.fds_moved, &parcel));
    transfer.finished = true;
    return OPEN_HANDLE(parcel, parcel, out);
}

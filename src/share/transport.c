/* Sending and receiving parcels, in as many messages as it takes. */
#include <poll.h>
#include <sys/socket.h>

#include "ipc/message.h"
#include "runtime/core/timed_lock.h"
#include "share/wire.h"

/* Every descriptor has 8 bytes in the parcel, so short messages never use the bytes up before the descriptors. */
enum { MESSAGE_SIZE = 32 << 10, SHORT_MESSAGE_SIZE = 1024 };

struct transfer {
    int socket;
    bool is_packet, finished;
    int64_t deadline, stall_limit;
    unsigned char *bytes;
    size_t size, moved, message_size;
    int *fds;
    size_t fd_count, fds_moved;
    bool owns_fds;
};

/* Whatever stops a parcel half-way must stop the socket too, or the rest would be taken for the next one. */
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
    getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof domain});
    getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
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
    if (transfer->deadline != NEVER)
        transfer->deadline = now() + transfer->stall_limit;
}

static sn_status transfer_wait(struct transfer *transfer, short events) {
    if (await_fd(transfer->socket, events, transfer->deadline))
        return SN_OK;
    if (transfer->moved == 0)
        return fail(SN_TIMEOUT, events == POLLIN ? "no parcel has arrived" : "the peer is not reading");
    return fail(SN_PEER_GONE, "the peer stood still after %zu bytes of a parcel, so the socket is shut down",
                transfer->moved);
}

static sn_status send_more(struct transfer *transfer) {
    size_t fds_left = transfer->fd_count - transfer->fds_moved, fd_count = smaller(fds_left, MAX_MESSAGE_FDS);
    size_t size =
        smaller(transfer->size - transfer->moved, fd_count < fds_left ? SHORT_MESSAGE_SIZE : transfer->message_size);
    ssize_t sent = message_send(transfer->socket, transfer->bytes + transfer->moved, size,
                                transfer->fds + transfer->fds_moved, fd_count);
    if (sent >= 0) {
        transfer_advance(transfer, (size_t)sent, fd_count);
        return SN_OK;
    }
    if (errno == EMSGSIZE && size > SHORT_MESSAGE_SIZE) { /* The socket's owner has made its buffer small. */
        transfer->message_size /= 2;
        return SN_OK;
    }
    if (errno == EAGAIN)
        return transfer_wait(transfer, POLLOUT);
    if (errno == EPIPE || errno == ECONNRESET)
        return fail(SN_CLOSED, "the peer has closed its socket");
    /* Too many descriptors are in flight. Nothing signals that the peer has read some. */
    if (errno == ETOOMANYREFS && now() < transfer->deadline)
        return await_fd(-1, 0, now() + MILLISECOND), SN_OK;
    return fail_errno("cannot send the parcel");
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

static sn_status receive_more(struct transfer *transfer) {
    RECEIVED_FDS(fds);
    bool lost;
    ssize_t size = message_receive(transfer->socket, transfer->bytes + transfer->moved,
                                   transfer->size - transfer->moved, &fds, &lost);
    if (size < 0 && errno == EAGAIN)
        return transfer_wait(transfer, POLLIN);
    if (size < 0 && errno == EMSGSIZE) {
        transfer->moved++;
        return fail(SN_BAD_MESSAGE, "a message is longer than the parcel that it is part of");
    }
    if (size < 0)
        return fail_errno("cannot receive a parcel");
    if (size == 0)
        return transfer->moved ? fail(SN_BAD_MESSAGE, "the parcel was cut short after %zu bytes", transfer->moved)
                               : fail(SN_CLOSED, "the peer has closed its socket");
    for (size_t i = 0; i < fds.count; i++)
        transfer->fds[transfer->fds_moved + i] = fds_take(&fds, i);
    transfer_advance(transfer, (size_t)size, fds.count);
    if (lost)
        return fail(SN_LIMIT,
                    "there is no room for the parcel's descriptors; raise the limit on open files (ulimit -n)");
    return transfer->fds_moved <= transfer->fd_count ? SN_OK
                                                     : fail(SN_BAD_MESSAGE, "the parcel has too many descriptors");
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

/* Sending and receiving parcels, in as many messages as it takes. */
#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "share/message.h"
#include "share/wire.h"

/* Every descriptor has 8 bytes in the parcel, so short messages never use the bytes up before the descriptors. */
enum { MESSAGE_SIZE = 32 << 10, SHORT_MESSAGE_SIZE = 1024 };

struct trip {
    int socket;
    bool is_packet, finished;
    int64_t deadline, patience;
    unsigned char *bytes;
    size_t size, moved, message_size;
    int *fds;
    size_t fd_count, fds_moved;
    bool owns_fds;
};

/* Whatever stops a parcel half-way must stop the socket too, or the rest would be taken for the next one. */
static void trip_end(struct trip *trip) {
    if (trip->moved > 0 && !trip->finished)
        shutdown(trip->socket, SHUT_RDWR);
    while (trip->owns_fds && trip->fds_moved > 0)
        fd_close(&trip->fds[--trip->fds_moved]);
    free(trip->bytes);
    free(trip->fds);
}

static sn_status trip_begin(struct trip *trip, int socket, int timeout_ms) {
    int domain = 0, type = 0;
    getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof domain});
    getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    if (domain != AF_UNIX || (type != SOCK_STREAM && type != SOCK_SEQPACKET))
        return fail(SN_INVALID_ARGUMENT, "descriptor %d is not a Unix socket of type SOCK_STREAM or SOCK_SEQPACKET",
                    socket);
    trip->socket = socket;
    trip->message_size = MESSAGE_SIZE;
    trip->is_packet = type == SOCK_SEQPACKET;
    trip->patience = later(timeout_ms * MILLISECOND, SECOND);
    return deadline_after(timeout_ms, &trip->deadline);
}

#define TRIP(name, socket, timeout_ms)                         \
    __attribute__((cleanup(trip_end))) struct trip name = {0}; \
    TRY(trip_begin(&(name), socket, timeout_ms))

static sn_status trip_allocate(struct trip *trip, size_t size, size_t fd_count) {
    unsigned char *bytes = realloc(trip->bytes, size);
    trip->bytes = bytes ? bytes : trip->bytes;
    int *fds = realloc(trip->fds, (fd_count + MAX_MESSAGE_FDS) * sizeof *fds);
    trip->fds = fds ? fds : trip->fds;
    trip->size = size;
    trip->fd_count = fd_count;
    return bytes && fds ? SN_OK : fail_no_memory();
}

static void trip_advance(struct trip *trip, size_t size, size_t fd_count) {
    trip->moved += size;
    trip->fds_moved += fd_count;
    if (trip->deadline != NEVER)
        trip->deadline = now() + trip->patience;
}

static sn_status trip_wait(struct trip *trip, short events) {
    if (await_fd(trip->socket, events, trip->deadline))
        return SN_OK;
    if (trip->moved == 0)
        return fail(SN_TIMEOUT, events == POLLIN ? "no parcel has arrived" : "the peer is not reading");
    return fail(SN_PEER_GONE, "the peer stood still after %zu bytes of a parcel, so the socket is shut down",
                trip->moved);
}

static sn_status send_more(struct trip *trip) {
    size_t fds_left = trip->fd_count - trip->fds_moved, fd_count = smaller(fds_left, MAX_MESSAGE_FDS);
    size_t size = smaller(trip->size - trip->moved, fd_count < fds_left ? SHORT_MESSAGE_SIZE : trip->message_size);
    ssize_t sent = message_send(trip->socket, trip->bytes + trip->moved, size, trip->fds + trip->fds_moved, fd_count);
    if (sent >= 0) {
        trip_advance(trip, (size_t)sent, fd_count);
        return SN_OK;
    }
    if (errno == EMSGSIZE && size > SHORT_MESSAGE_SIZE) { /* The socket's owner has made its buffer small. */
        trip->message_size /= 2;
        return SN_OK;
    }
    if (errno == EAGAIN)
        return trip_wait(trip, POLLOUT);
    if (errno == EPIPE || errno == ECONNRESET)
        return fail(SN_CLOSED, "the peer has closed its socket");
    /* Too many descriptors are in flight. Nothing signals that the peer has read some. */
    if (errno == ETOOMANYREFS && now() < trip->deadline)
        return await_fd(-1, 0, now() + MILLISECOND), SN_OK;
    return fail_errno("cannot send the parcel");
}

static sn_status pack(struct trip *trip, struct parcel *parcel) {
    LOCK(&parcel->lock);
    TRY(trip_allocate(trip, wire_size(parcel), parcel->shelf.fd_count));
    wire_encode(parcel, trip->bytes, trip->fds);
    return SN_OK;
}

sn_status sn_parcel_send(sn_parcel parcel, int unix_socket, int timeout_ms) {
    BEGIN();
    RESOLVE(parcel, p, parcel);
    TRIP(trip, unix_socket, timeout_ms);
    TRY(pack(&trip, p));
    while (trip.moved < trip.size)
        TRY(send_more(&trip));
    trip.finished = true;
    return SN_OK;
}

static sn_status receive_more(struct trip *trip) {
    RECEIVED_FDS(fds);
    bool lost;
    ssize_t size = message_receive(trip->socket, trip->bytes + trip->moved, trip->size - trip->moved, &fds, &lost);
    if (size < 0 && errno == EAGAIN)
        return trip_wait(trip, POLLIN);
    if (size < 0 && errno == EMSGSIZE) {
        trip->moved++;
        return fail(SN_BAD_MESSAGE, "a message is longer than the parcel that it is part of");
    }
    if (size < 0)
        return fail_errno("cannot receive a parcel");
    if (size == 0)
        return trip->moved ? fail(SN_BAD_MESSAGE, "the parcel was cut short after %zu bytes", trip->moved)
                           : fail(SN_CLOSED, "the peer has closed its socket");
    for (size_t i = 0; i < fds.count; i++)
        trip->fds[trip->fds_moved + i] = fds_take(&fds, i);
    trip_advance(trip, (size_t)size, fds.count);
    if (lost)
        return fail(SN_LIMIT,
                    "there is no room for the parcel's descriptors; raise the limit on open files (ulimit -n)");
    return trip->fds_moved <= trip->fd_count ? SN_OK : fail(SN_BAD_MESSAGE, "the parcel has too many descriptors");
}

sn_status sn_parcel_receive(int unix_socket, int timeout_ms, sn_parcel *out) {
    BEGIN_WITH_OUTPUT(out);
    TRIP(trip, unix_socket, timeout_ms);
    trip.owns_fds = true;
    /* A packet must be read whole, and a stream no further than this parcel. */
    TRY(trip_allocate(&trip, trip.is_packet ? MESSAGE_SIZE : HEADER_SIZE, MAX_MESSAGE_FDS));
    while (trip.moved < HEADER_SIZE)
        TRY(receive_more(&trip));
    size_t size, fd_count;
    TRY(wire_measure(trip.bytes, &size, &fd_count));
    if (trip.moved <= size && trip.fds_moved <= fd_count) {
        TRY(trip_allocate(&trip, size, fd_count));
        while (trip.moved < size)
            TRY(receive_more(&trip));
    }
    struct parcel *parcel;
    TRY(wire_decode(trip.bytes, trip.moved, trip.fds, trip.fds_moved, &parcel));
    trip.finished = true;
    return OPEN_HANDLE(parcel, parcel, out);
}

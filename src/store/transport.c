#include "store/transport.h"

#include <sys/ioctl.h>

#include "ipc/message.h"
#include "ipc/watcher.h"

/* A packet that leaves descriptors for later ones is short, since each of those needs bytes to travel with. Every
 * descriptor has 8 bytes in a parcel, so short packets never use the bytes up first. */
enum { PACKET_SIZE = 32 << 10, SHORT_PACKET_SIZE = 1024 };

struct outgoing {
    struct outgoing *next;
    struct cargo *cargo;
    bool has_begun;
    size_t size_sent, fds_sent;
    struct store_header header;
    char text[]; /* The header and the text are the first packet. */
};

static struct store_header stamped(struct store_header header, const char *text, const struct cargo *cargo) {
    header.magic = STORE_MAGIC;
    header.format = STORE_FORMAT;
    header.text_size = text ? (uint32_t)strnlen(text, MAX_TEXT_SIZE) : 0;
    header.cargo_size = cargo ? cargo->size : 0;
    header.fd_count = cargo ? (uint32_t)cargo->fd_count : 0;
    return header;
}

bool send_greeting(int socket, struct store_header header) {
    int pidfd = own_pidfd();
    header = stamped(header, NULL, NULL);
    header.features = STORE_FEATURES;
    header.fd_count = pidfd >= 0;
    if (message_send(socket, &header, sizeof header, &pidfd, 1) > 0)
        return true;
    header.fd_count = 0;
    return errno == ETOOMANYREFS && message_send(socket, &header, sizeof header, NULL, 0) > 0;
}

void send_refusal(int socket, sn_status status) {
    struct store_message refusal = {
        stamped((struct store_header){.type = STORE_RESULT, .status = status}, failure_reason(), NULL)};
    memcpy(refusal.text, failure_reason(), refusal.header.text_size);
    message_send(socket, &refusal, sizeof refusal.header + refusal.header.text_size, NULL, 0);
}

static size_t size_in_queue(const struct outgoing *message) {
    return sizeof *message + message->header.text_size + message->header.cargo_size;
}

bool transport_queue(struct transport *transport, struct store_header header, const char *text, struct cargo *cargo) {
    header = stamped(header, text, cargo);
    struct outgoing *message = malloc(sizeof *message + header.text_size);
    if (!message)
        return false;
    *message = (struct outgoing){.cargo = ref(cargo), .header = header};
    memcpy(message->text, text ? text : "", header.text_size);
    *(transport->last ? &transport->last->next : &transport->first) = message;
    transport->last = message;
    transport->queued_size += size_in_queue(message);
    return true;
}

/* Drops the message that follows `before`, or the first one if that is null. */
static void drop_after(struct transport *transport, struct outgoing *before) {
    struct outgoing **place = before ? &before->next : &transport->first, *message = *place;
    *place = message->next;
    if (transport->last == message)
        transport->last = before;
    transport->queued_size -= size_in_queue(message);
    unref(message->cargo);
    free(message);
}

bool transport_withdraw(struct transport *transport, uint64_t id) {
    size_t size = transport->queued_size;
    for (struct outgoing *message = transport->first, *before = NULL, *next; message; message = next) {
        next = message->next;
        if (message->header.id == id && !message->has_begun)
            drop_after(transport, before);
        else
            before = message;
    }
    return transport->queued_size < size;
}

void transport_clear(struct transport *transport) {
    while (transport->first)
        drop_after(transport, NULL);
    unref(TAKE(transport->incoming.cargo));
    transport->has_header = false;
}

/* Linux limits the descriptors that one user has in unread messages, so a peer that has stopped reading must not be
 * sent more than its share. */
static bool has_room_in_flight(struct transport *transport, size_t fd_count) {
    int unread_size = 0;
    if (fd_count == 0 || !transport->max_unread_fds || transport->unread_fds + fd_count <= transport->max_unread_fds)
        return true;
    if (ioctl(transport->socket, TIOCOUTQ, &unread_size) != 0 || unread_size == 0)
        transport->unread_fds = 0;
    errno = ETOOMANYREFS;
    return transport->unread_fds == 0;
}

/* Returns false and sets errno on failure. A header waits for room for the descriptors behind it, since the socket is
 * no longer empty once the header is in it. */
static bool send_packet(struct transport *transport, struct outgoing *message) {
    int socket = transport->socket;
    size_t fds_left = message->header.fd_count - message->fds_sent, fd_count = smaller(fds_left, MAX_MESSAGE_FDS);
    if (!has_room_in_flight(transport, fd_count))
        return false;
    if (!message->has_begun)
        return message->has_begun = message_send(socket, &message->header,
                                                 sizeof message->header + message->header.text_size, NULL, 0) > 0;
    const struct cargo *cargo = message->cargo;
    size_t size = smaller(cargo->size - message->size_sent, fd_count < fds_left ? SHORT_PACKET_SIZE : PACKET_SIZE);
    if (message_send(socket, cargo->bytes + message->size_sent, size, cargo->fds + message->fds_sent, fd_count) < 0)
        return false;
    message->size_sent += size;
    message->fds_sent += fd_count;
    transport->unread_fds += fd_count;
    return true;
}

enum flow transport_send(struct transport *transport, size_t max_packets) {
    for (struct outgoing *message; (message = transport->first); max_packets--) {
        if (max_packets == 0)
            return FLOW_FULL;
        if (!send_packet(transport, message))
            return errno == EAGAIN                                                ? FLOW_FULL
                   : errno == ETOOMANYREFS || errno == ENOBUFS || errno == ENOMEM ? FLOW_STALLED
                                                                                  : FLOW_BROKEN;
        if (message->size_sent == message->header.cargo_size)
            drop_after(transport, NULL);
    }
    return FLOW_DONE;
}

static sn_status fail_foreign(void) {
    return fail(SN_BAD_MESSAGE, "the other process does not speak sennet's store protocol");
}

static sn_status begin_message(struct transport *transport, size_t size) {
    struct store_message *message = &transport->incoming;
    const struct store_header *header = &message->header;
    if (size < offsetof(struct store_header, type) || header->magic != STORE_MAGIC)
        return fail_foreign();
    if (header->format != STORE_FORMAT)
        return fail(SN_UNSUPPORTED,
                    "one side speaks version %u of the store protocol, the other %d; update the older sennet",
                    header->format, STORE_FORMAT);
    if (size < sizeof *header || size - sizeof *header != header->text_size ||
        memchr(message->text, 0, header->text_size) || header->cargo_size > transport->max_cargo_size ||
        header->fd_count > SN_PARCEL_MAX_DESCRIPTORS)
        return fail(SN_BAD_MESSAGE, "a message's header is malformed");
    message->text[header->text_size] = '\0';
    message->loss = SN_OK;
    if (header->cargo_size > 0 || header->fd_count > 0)
        message->loss = cargo_new(header->cargo_size, header->fd_count, &message->cargo);
    if (message->cargo)
        message->cargo->is_freed_later = transport->frees_later;
    transport->has_header = true;
    transport->size_received = transport->fds_received = 0;
    return SN_OK;
}

static sn_status take_descriptors(struct transport *transport, struct fds *fds, bool lost) {
    struct store_message *message = &transport->incoming;
    if (fds->count + lost > message->header.fd_count - transport->fds_received)
        return fail(SN_BAD_MESSAGE, "a message has too many descriptors");
    for (size_t i = 0; message->cargo && i < fds->count; i++)
        message->cargo->fds[transport->fds_received++] = fds_take(fds, i);
    if (lost && message->cargo) {
        message->cargo->is_freed_later = false; /* The room is needed now. */
        unref(TAKE(message->cargo));
        message->loss = SN_LIMIT;
    }
    return SN_OK;
}

sn_status transport_receive(struct transport *transport, struct store_message **out) {
    struct store_message *message = &transport->incoming;
    unsigned char skipped[PACKET_SIZE];
    void *place = message;
    size_t capacity = sizeof message->header + MAX_TEXT_SIZE;
    if (transport->has_header) {
        place = message->cargo ? message->cargo->bytes + transport->size_received : skipped;
        capacity = smaller(message->header.cargo_size - transport->size_received, PACKET_SIZE);
    }
    *out = NULL;
    RECEIVED_FDS(fds);
    bool lost;
    ssize_t size = message_receive(transport->socket, place, capacity, &fds, &lost);
    if (size == 0 || (size < 0 && errno == EAGAIN))
        return size == 0 ? SN_CLOSED : SN_TIMEOUT;
    if (size < 0 && (errno == ENOMEM || errno == ENOBUFS))
        return SN_INTERRUPTED;
    if (size < 0)
        return errno == EMSGSIZE ? fail_foreign() : fail_errno("cannot read from the other process");
    if (transport->has_header)
        transport->size_received += (size_t)size;
    else
        TRY(begin_message(transport, (size_t)size));
    TRY(take_descriptors(transport, &fds, lost));
    if (transport->size_received < message->header.cargo_size)
        return SN_OK;
    if (message->cargo && transport->fds_received < message->header.fd_count)
        return fail(SN_BAD_MESSAGE, "a message lacks some of its descriptors");
    transport->has_header = false;
    *out = message;
    return SN_OK;
}

sn_status check_not_lost(sn_status loss, const char *who) {
    if (loss == SN_LIMIT)
        return fail(SN_LIMIT, "%s has no room for more descriptors; raise its limit on open files (ulimit -n)", who);
    return loss == SN_OK ? SN_OK : fail(loss, "%s is out of host memory", who);
}

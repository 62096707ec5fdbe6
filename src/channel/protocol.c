#include "channel/protocol.h"

_Static_assert(sizeof(struct message) == 2576 && sizeof(struct geometry) == 64 && sizeof(sn_part) == 256 &&
                   sizeof(struct record) == 32 && sizeof(struct producer_control) == 320 &&
                   sizeof(struct consumer_control) == 64 && sizeof(struct board) == 320 && DESCRIPTION_HEAD == 336,
               "these layouts are version 1 of the protocol");

static struct message *stamped(struct message *message) {
    message->magic = CHANNEL_MAGIC;
    message->version = CHANNEL_VERSION;
    return message;
}

bool channel_send(int socket, struct message *message, const int *fds, size_t count) {
    return message_send(socket, stamped(message), sizeof *message, fds, count) > 0;
}

bool channel_send_report(int socket, struct report *report, size_t body_size) {
    report->head.type = REPORT;
    return message_send(socket, stamped(&report->head), sizeof report->head + body_size, NULL, 0) > 0;
}

sn_status channel_request(int socket, struct message *message, const int *fds, size_t count) {
    if (channel_send(socket, message, fds, count) || errno == EPIPE || errno == ECONNRESET)
        return SN_OK;
    return fail_errno("cannot write to the producer");
}

static sn_status receive(int socket, struct message *message, size_t capacity, struct fds *fds, size_t *body_size) {
    bool lost;
    ssize_t size = message_receive(socket, message, capacity, fds, &lost);
    if (size < 0 && errno == EAGAIN)
        return SN_TIMEOUT;
    if (size == 0)
        return SN_CLOSED;
    if (size < 0 && errno != EMSGSIZE)
        return fail_errno("cannot read from the other process");
    if (size < (ssize_t)sizeof *message || message->magic != CHANNEL_MAGIC)
        return fail(SN_BAD_MESSAGE, "the other process does not speak sennet's channel protocol");
    if (message->type == REFUSED) {
        bool is_known = message->status > SN_PEER_GONE && message->status <= SN_SYSTEM_ERROR;
        return fail(is_known ? (sn_status)message->status : SN_BAD_MESSAGE, "the producer refused: %.*s", REASON_SIZE,
                    message->refusal.reason);
    }
    if (message->version != CHANNEL_VERSION)
        return fail(SN_UNSUPPORTED,
                    "one side speaks version %u of the channel protocol, the other %d; update the older sennet",
                    message->version, CHANNEL_VERSION);
    *body_size = (size_t)size - sizeof *message;
    return lost ? fail(SN_LIMIT, "there is no room for more descriptors; raise the limit on open files (ulimit -n)")
                : SN_OK;
}

sn_status channel_receive(int socket, struct message *message, struct fds *fds) {
    return receive(socket, message, sizeof *message, fds, &(size_t){0});
}

sn_status channel_receive_report(int socket, struct report *report, size_t *body_size) {
    RECEIVED_FDS(fds);
    return receive(socket, &report->head, sizeof *report, &fds, body_size);
}

static sn_status check_limit(const char *what, size_t value, size_t limit) {
    return value <= limit ? SN_OK : fail(SN_LIMIT, "%s is %zu, and the limit is %zu", what, value, limit);
}

sn_status check_geometry(const struct geometry *geometry) {
    TRY(check_limit("slots", geometry->slots, SN_MAX_SLOTS));
    TRY(check_limit("max_parts", geometry->max_parts, SN_MAX_PARTS));
    TRY(check_limit("max_user_size", geometry->max_user_size, SN_MAX_USER_SIZE));
    TRY(check_limit("the description's size", geometry->description_size, sizeof(struct description)));
    if (geometry->slots == 0 || geometry->frame_size == 0 || geometry->frame_size > geometry->stride ||
        geometry->stride > geometry->ring_size / geometry->slots)
        return fail(SN_BAD_MESSAGE, "the ring's slots do not fit in it");
    return SN_OK;
}

sn_status check_features(const struct geometry *geometry, struct terms terms) {
    const struct {
        enum feature feature;
        bool is_needed;
        const char *option;
    } needs[] = {{FEATURE_LATEST, terms.latest, "latest"},
                 {FEATURE_WRITABLE, terms.writable, "writable"},
                 {FEATURE_WORKER, terms.worker, "worker"}};
    uint32_t features = geometry->features ? geometry->features : FEATURES_OF_0_1;
    for (size_t i = 0; i < COUNT_OF(needs); i++)
        if (needs[i].is_needed && !(features & needs[i].feature))
            return fail(SN_UNSUPPORTED, "the producer does not offer the `%s` option; update its sennet",
                        needs[i].option);
    return SN_OK;
}

sn_status check_terms_are_known(const struct message *join) {
    for (size_t i = sizeof join->join; i < sizeof join->bytes; i++)
        if (join->bytes[i])
            return fail(SN_UNSUPPORTED, "it does not know one of the consumer's options; update its sennet");
    return SN_OK;
}

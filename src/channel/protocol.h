/* The channel protocol: the messages of the handshake, and the control blocks that the two sides share afterwards.
 * docs/formats.md explains it, and tests/model checks it. Both sides are on one machine, so all is in its byte order.
 *
 * The version stays 1. The protocol grows through spare bytes, which every release sends as zeros. */
#pragma once

#include <sennet/channel.h>
#include <sennet/device.h>

#include "base/structs.h"
#include "ipc/message.h"

enum { CHANNEL_MAGIC = 0x68434e53, CHANNEL_VERSION = 1, REASON_SIZE = 256 };

/* What a producer can do. Release 0.1.0 ignores a term that it does not know, so a consumer checks before it asks. */
enum feature { FEATURE_LATEST = 1, FEATURE_WRITABLE = 2, FEATURE_WORKER = 4 };
enum {
    FEATURES_OF_0_1 = FEATURE_LATEST | FEATURE_WRITABLE, /* That release sends 0. */
    OUR_FEATURES = FEATURES_OF_0_1 | FEATURE_WORKER
};

/* The producer's description of its ring. */
struct geometry {
    uint32_t slots, max_parts, max_user_size;
    uint32_t features;
    uint64_t frame_size;
    uint64_t stride; /* from one slot to the next */
    uint64_t ring_size;
    sn_uuid device;
    uint64_t description_size; /* of the `struct description` that ends its control block, or 0 */
};

/* The options of a consumer that the producer must know. A new one goes at the end, and gets a feature. */
struct terms {
    uint32_t latest, max_held, writable, worker;
};

struct refusal {
    char reason[REASON_SIZE];
    uint32_t is_temporary; /* The client should try again until its timeout. */
};

enum message_type {
    ASK = 1,     /* answered by RING */
    RING = 2,    /* with the ring, and the producer's control block, wake-up descriptor and pidfd, if it has one */
    JOIN = 3,    /* with the consumer's control block, wake-up descriptor and pidfd; answered by WELCOME */
    WELCOME = 4, /* to a worker, with the board */
    OBSERVE = 5, /* answered by REPORT if it has a topic that the producer knows, or else by STATS */
    STATS = 6,
    REFUSED = 7, /* may answer anything, or come unasked */
    REPORT = 8,
    NUDGE = 9 /* from a worker that has handed a frame back or has faulted; not answered */
};

enum topic { NO_TOPIC, TOPIC_STATS, TOPIC_DESCRIPTION };

struct message {
    uint32_t magic, version, type;
    uint32_t status; /* of REFUSED */
    union {
        char bytes[2560];
        struct geometry ring;
        struct terms join;
        struct welcome {
            uint64_t first_sequence;
            uint32_t worker_number;
        } welcome;
        uint32_t topic;
        char stats[FIRST_SIZE_sn_channel_stats];
        struct refusal refusal;
    };
};

/* An sn_description as it is shared. Only `size` of the bytes are there. */
struct description {
    uint32_t size, element, rank, reserved;
    uint64_t shape[SN_MAX_RANK];
    char media_type[256];
    char bytes[SN_MAX_DESCRIPTION_SIZE];
};
#define DESCRIPTION_HEAD offsetof(struct description, bytes)

/* The only message with a body after it, in the same packet. */
struct report {
    struct message head;
    union {
        sn_channel_stats stats;
        struct description description;
    };
};

/* Returns false and sets errno on failure. So few messages are sent that the socket always has room. */
bool channel_send(int socket, struct message *message, const int *fds, size_t count);
bool channel_send_report(int socket, struct report *report, size_t body_size);
/* The same for a client. A producer that has hung up is no failure here, since it may have left a refusal to read. */
sn_status channel_request(int socket, struct message *message, const int *fds, size_t count);
/* Gives SN_TIMEOUT if nothing has come and SN_CLOSED if the peer has hung up, both with no message. A refusal becomes
 * its own status and message. */
sn_status channel_receive(int socket, struct message *message, struct fds *fds);
/* The same, but it also accepts a REPORT. */
sn_status channel_receive_report(int socket, struct report *report, size_t *body_size);

/* How long a client waits for each answer however short its timeout is. Otherwise a timeout of 0 could never succeed.
 */
#define ANSWER_GRACE (100 * MILLISECOND)

/* Control blocks. Each process writes only its own. In each slot, the host first writes the number that `done` is to
 * become, and the GPU writes `done` when the frame's work has finished. So the work is running while the two differ. */

enum ending { OPEN, ENDED_WELL, ENDED_BADLY };

struct producer_control {
    _Atomic uint64_t asleep;    /* 0, or a new number each time that it asks to be woken */
    _Atomic uint64_t published; /* the latest sequence number, whose work may still be running */
    _Atomic uint32_t ending, faulted;
    char reason[REASON_SIZE]; /* written before `ending` */
    struct producer_slot {
        _Alignas(64) _Atomic uint64_t sequence; /* of the frame in it, or 0 while it is withdrawn or on loan */
        _Atomic uint64_t done;                  /* The frame is whole when this equals `sequence`. */
    } slots[];
    /* Then comes a record for each slot, and then the description. */
};

/* A frame's information. It is followed by room for `max_parts` parts, and then for `max_user_size` bytes. */
struct record {
    uint64_t size;
    int64_t time_ns;
    uint32_t part_count, user_size;
    uint64_t reserved;
};

#define HAS_LEFT UINT64_MAX

struct consumer_control {
    _Atomic uint64_t asleep;
    _Atomic uint64_t next_wanted; /* the lowest sequence number that it may still take, or HAS_LEFT */
    _Atomic uint64_t missed;
    _Atomic uint32_t magic, faulted;
    _Atomic uint64_t received, redelivered; /* These three are only for statistics. */
    _Atomic int64_t age_ns;
    struct consumer_slot {
        _Alignas(64) _Atomic uint64_t claim; /* It holds the slot while this differs from `done`. */
        _Atomic uint64_t released;           /* equals `claim` once the write of `done` has been queued */
        _Atomic uint64_t done;
        _Atomic uint64_t handed_back; /* equals `claim`, before `done` does, if the frame is not to count as finished */
        _Atomic uint64_t finished;    /* equals `claim` if a worker has finished the frame, and may still hold it */
    } slots[];                        /* A claim is a sequence number, or for a worker, a ticket. */
};

/* A work queue's board, which the producer and all its workers can write to. It has a ticket for each slot, which is 0
 * unless the slot's frame is unfinished. A worker takes a frame by putting its number on the ticket with one
 * compare-and-swap, so whenever it dies, the ticket tells whether it had the frame. Only the producer changes a ticket
 * that has a worker. */
struct board {
    _Atomic uint64_t workers; /* how many there are */
    /* Each worker's number, at that number modulo the count. One that the producer has dropped is no longer here. */
    _Atomic uint32_t seats[SN_MAX_CONSUMERS];
    _Alignas(64) _Atomic uint64_t tickets[];
};

/* A ticket has the low 32 bits of the frame's sequence number, 8 bits for the number of this delivery, and 24 bits for
 * the worker's number, which are 0 while the frame waits. */
enum { MAX_WORKER_NUMBER = 0xffffff };
static inline uint64_t make_ticket(uint64_t sequence, uint32_t delivery) {
    return sequence << 32 | (uint64_t)delivery << 24;
}
static inline uint32_t ticket_sequence(uint64_t ticket) {
    return (uint32_t)(ticket >> 32);
}
static inline uint32_t ticket_delivery(uint64_t ticket) {
    return ticket >> 24 & SN_MAX_DELIVERIES;
}
static inline uint32_t ticket_worker(uint64_t ticket) {
    return ticket & MAX_WORKER_NUMBER;
}
static inline bool ticket_is_waiting(uint64_t ticket) {
    return ticket != 0 && ticket_worker(ticket) == 0;
}

static inline size_t record_size(const struct geometry *geometry) {
    return round_up(sizeof(struct record) + geometry->max_parts * sizeof(sn_part) + geometry->max_user_size, 64);
}
static inline size_t records_offset(const struct geometry *geometry) {
    return sizeof(struct producer_control) + geometry->slots * sizeof(struct producer_slot);
}
static inline size_t description_offset(const struct geometry *geometry) {
    return records_offset(geometry) + geometry->slots * record_size(geometry);
}
static inline size_t producer_control_size(const struct geometry *geometry) {
    return description_offset(geometry) + geometry->description_size;
}
static inline size_t board_size(const struct geometry *geometry) {
    return sizeof(struct board) + geometry->slots * sizeof(uint64_t);
}
static inline size_t consumer_control_size(const struct geometry *geometry) {
    return sizeof(struct consumer_control) + geometry->slots * sizeof(struct consumer_slot);
}

sn_status check_geometry(const struct geometry *geometry);
/* The consumer checks that the producer has the features that its terms need. */
sn_status check_features(const struct geometry *geometry, struct terms terms);
/* The producer checks that a JOIN has no term from a later release. */
sn_status check_terms_are_known(const struct message *join);

/* Checks a frame's information, and writes it as a record. */
sn_status record_write(const struct geometry *geometry, const sn_frame_info *info, struct record *record);
/* Checks another process's record, and makes a copy of it that `info` points into. */
sn_status record_read(const struct geometry *geometry, const struct record *theirs, struct record *copy,
                      sn_frame_info *info);

/* description.c */
/* Checks a user's description. */
sn_status description_check(const sn_description *given);
/* Writes one that has been checked. */
void description_write(const sn_description *given, struct description *out);
/* Checks `size` bytes that came from another process, and gives them to the user. A size of 0 is an empty description.
 */
sn_status description_read(const struct description *from, size_t size, sn_description *to, void *bytes,
                           size_t capacity);

/* What a producer and its consumers say to each other and see of each other. docs/formats.md tells the story, and
 * tests/model/slots.pml checks it. Both sides are on one machine, so everything is in its byte order. */
#pragma once

#include <sennet/channel.h>
#include <sennet/device.h>

#include "ipc/message.h"

enum { CHANNEL_MAGIC = 0x68434e53, CHANNEL_VERSION = 1, REASON_SIZE = 256 };

struct geometry {
    uint32_t slots, max_parts, max_user_size, reserved;
    uint64_t frame_size;
    uint64_t stride; /* from one slot to the next */
    uint64_t ring_size;
    sn_uuid device;
};

struct terms {
    uint32_t latest, max_held, writable;
};

enum message_type {
    ASK = 1,  /* answered by RING */
    RING = 2, /* with the ring, the producer's page, its bell, and its pidfd if it has one */
    JOIN = 3, /* with the consumer's page, bell and pidfd; answered by WELCOME */
    WELCOME = 4,
    OBSERVE = 5, /* answered by STATS */
    STATS = 6,
    REFUSED = 7 /* may answer anything */
};

struct message {
    uint32_t magic, version, type;
    uint32_t status; /* of REFUSED */
    union {
        char bytes[2560];
        struct geometry ring;
        struct terms join;
        uint64_t first_sequence;
        sn_channel_stats stats; /* Later fields fit in the bytes after it, which an earlier producer leaves 0. */
        char reason[REASON_SIZE];
    };
};

/* Returns false and sets errno on failure. A socket this idle always has room. */
bool channel_send(int socket, struct message *message, const int *fds, size_t count);
/* Gives SN_TIMEOUT and SN_CLOSED with no message. A refusal becomes its own status and message. */
sn_status channel_receive(int socket, struct message *message, struct fds *fds);

/* Each process writes only its own page. A word that `done` is compared with is set before the work is queued, and
 * `done` itself by the GPU, behind that work. */

enum ending { OPEN, ENDED_WELL, ENDED_BADLY };

struct producer_control {
    _Atomic uint64_t asleep;    /* 0, or a new number each time that it wants its bell rung */
    _Atomic uint64_t published; /* the latest sequence number, whose work may still be running */
    _Atomic uint32_t ending, faulted;
    char reason[REASON_SIZE]; /* written before `ending` */
    struct producer_slot {
        _Alignas(64) _Atomic uint64_t sequence; /* of the frame in it, or 0 while it is withdrawn or on loan */
        _Atomic uint64_t done;                  /* the frame is whole when this is its sequence number */
    } slots[];
    /* Then a record for each slot. */
};

/* A frame's information. Room for the most parts follows, and then for the most user bytes. */
struct record {
    uint64_t size;
    int64_t time_ns;
    uint32_t part_count, user_size;
    uint64_t reserved;
};

#define HAS_LEFT UINT64_MAX

struct consumer_control {
    _Atomic uint64_t asleep;
    _Atomic uint64_t next_wanted; /* the next sequence number that it would take, or HAS_LEFT */
    _Atomic uint64_t missed;
    _Atomic uint32_t magic, faulted;
    struct consumer_slot {
        _Alignas(64) _Atomic uint64_t claim; /* it holds the slot while this differs from `done` */
        _Atomic uint64_t released;           /* equals `claim` once `done` is on its way */
        _Atomic uint64_t done;
    } slots[];
};

static inline size_t record_size(const struct geometry *geometry) {
    return round_up(sizeof(struct record) + geometry->max_parts * sizeof(sn_part) + geometry->max_user_size, 64);
}
static inline size_t records_offset(const struct geometry *geometry) {
    return sizeof(struct producer_control) + geometry->slots * sizeof(struct producer_slot);
}
static inline size_t producer_control_size(const struct geometry *geometry) {
    return records_offset(geometry) + geometry->slots * record_size(geometry);
}
static inline size_t consumer_control_size(const struct geometry *geometry) {
    return sizeof(struct consumer_control) + geometry->slots * sizeof(struct consumer_slot);
}

sn_status check_geometry(const struct geometry *geometry);

/* Checks a frame's information, and writes it as a record. */
sn_status record_write(const struct geometry *geometry, const sn_frame_info *info, struct record *record);
/* Checks another process's record, and makes a copy of it that `info` points into. */
sn_status record_read(const struct geometry *geometry, const struct record *theirs, struct record *copy,
                      sn_frame_info *info);

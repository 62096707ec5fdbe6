/* The consumer's parts: consumer.c has the public calls, receive.c picks and claims frames, worker.c does that for a
 * work queue, and session.c joins and leaves producers. */
#pragma once

#include "channel/endpoint.h"
#include "channel/ring.h"
#include "ipc/name.h"
#include "ipc/watcher.h"

/* A consumer's connection to one producer. Its frames keep it alive after the consumer has left. */
struct session {
    struct object object;
    struct consumer *consumer; /* a reference */
    struct ring ring;
    enum {
        ASKED,   /* It has sent ASK. */
        MAPPING, /* One thread is mapping the ring, without the consumer's lock. */
        APPLIED, /* It has sent JOIN. */
        JOINED
    } stage;
    int64_t asked_at;
    struct watch socket, pidfd; /* Both are watched only once it has joined. */
    atomic_bool producer_is_gone;
    const struct producer_control *theirs;
    struct consumer_control *ours;
    struct waker waker;
    char *records;       /* our copies, which the producer cannot change under the user */
    struct board *board; /* a worker's, from its welcome on */
    _Atomic uint32_t worker_number;
    /* Under the consumer's lock. */
    uint64_t next_wanted;
    size_t held, next_slot;
    sn_status ended; /* the status that the channel's end was reported with, or SN_OK */
};

struct consumer {
    struct endpoint endpoint;
    struct address address;
    sn_consumer_options options;
    struct session *session;
    struct device *device;           /* of the latest session */
    struct description *description; /* likewise: a copy of `description_size` bytes */
    size_t description_size;
    _Atomic uint64_t served; /* when sn_consumer_receive_any last chose it, on a count that the whole process shares */
    atomic_bool is_spent;    /* sn_consumer_receive_any has reported its end. */
    int64_t retry_at;        /* after a refusal */
    int64_t next_pause;      /* after the next hang-up on JOIN */
    char obstacle[2 * REASON_SIZE]; /* why the latest try to join did not succeed, if there was a producer */
};

static inline struct session *session_of(struct ring *ring) {
    return CONTAINER_OF(ring, struct session, ring);
}

static inline bool consumer_has_joined(const struct consumer *consumer) {
    return consumer->session && consumer->session->stage == JOINED;
}

/* A whole frame that a consumer may claim. */
struct offer {
    size_t slot;
    uint64_t sequence;
    uint64_t claim; /* the sequence number, or for a worker, the ticket with its number on it */
};

/* session.c. Hold the consumer's lock for these. */

/* Takes the handshake as far as it goes without waiting, and may let go of the lock meanwhile. Says READY once the
 * consumer has joined, or `*status` is a failure. */
enum readiness session_advance(struct consumer *consumer, sn_status *status);
/* The same for the last time. Afterwards the consumer has joined, or the producer can no longer admit it. */
enum readiness session_advance_last(struct consumer *consumer, sn_status *status);
void session_leave(struct consumer *consumer);
/* Explains why the consumer has not joined, and gives SN_TIMEOUT. */
sn_status session_explain_absence(const struct consumer *consumer, int timeout_ms);

/* receive.c: a consumer's poll_function. */
enum readiness consumer_poll(struct endpoint *endpoint, void *request);

/* worker.c. Hold the consumer's lock for the first two. */

/* Says READY and gives the oldest whole frame that waits, or PENDING if one cannot be taken yet, or else IDLE. If the
 * producer `is_gone`, frames that are not whole never will be, so they count only for `any_left`. */
enum readiness worker_find_frame(const struct session *session, bool is_gone, struct offer *offer, bool *any_left);
/* Returns false if another worker was quicker. */
bool worker_claim(struct session *session, struct offer offer);
/* Marks a frame that is in use, so that releasing it will not finish it. Does nothing unless it is a worker's. */
void worker_disown(struct frame *frame);
/* Has the producer's watcher look at our control block. Does nothing unless the session is a worker's. */
void worker_nudge(struct session *session);

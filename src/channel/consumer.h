/* The consumer's parts: consumer.c has the public calls and takes frames, and session.c joins and leaves producers. */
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
    char *records; /* our copies, which the producer cannot change under the user */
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
    struct device *device;          /* of the latest session */
    int64_t retry_at;               /* after a refusal */
    char obstacle[2 * REASON_SIZE]; /* why the latest try to join did not succeed, if there was a producer */
};

/* Hold the consumer's lock for these. */

/* Takes the handshake as far as it goes without waiting, and may let go of the lock meanwhile. Says READY once the
 * consumer has joined, or `*status` is a failure. */
enum readiness session_advance(struct consumer *consumer, sn_status *status);
/* The same for the last time. Afterwards the consumer has joined, or the producer can no longer admit it. */
enum readiness session_advance_last(struct consumer *consumer, sn_status *status);
void session_leave(struct consumer *consumer);

/* The consumer's parts: consumer.c has the public calls and takes frames, and session.c joins and leaves producers. */
#pragma once

#include "channel/endpoint.h"
#include "channel/ring.h"
#include "ipc/name.h"
#include "ipc/watcher.h"

/* What a producer gets for each answer, however short the timeout, or a timeout of 0 could never succeed. */
#define ANSWER_GRACE (100 * MILLISECOND)

/* The tie to one producer. Frames keep it alive after the consumer has moved on. */
struct session {
    struct object object;
    struct consumer *consumer; /* a reference */
    struct ring ring;
    enum { ASKED, APPLIED, JOINED } stage;
    int64_t asked_at;
    int socket, pidfd; /* until they are watched */
    struct watch hang_up, death;
    atomic_bool producer_is_gone;
    const struct producer_control *theirs;
    struct consumer_control *ours;
    struct waker waker;
    char *records; /* our copies */
    /* Under the consumer's lock. */
    uint64_t next_wanted;
    size_t held, next_slot;
    sn_status ended; /* once an end has been reported */
};

struct consumer {
    struct endpoint endpoint;
    struct sockaddr_un address;
    sn_consumer_options options;
    struct session *session;
    int64_t retry_at;      /* after a refusal */
    struct device *device; /* of the latest session */
};

/* Hold the consumer's lock for both. */

/* Takes the handshake as far as it goes without waiting. It is READY once it has joined or `*status` is a failure. */
enum readiness session_advance(struct consumer *consumer, sn_status *status);
void session_leave(struct consumer *consumer);

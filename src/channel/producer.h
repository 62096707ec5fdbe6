/* The producer's parts: producer.c has the public calls, ledger.c knows who holds which slot, and door.c talks to those
 * who connect. The watcher's lock is always taken before the producer's. */
#pragma once

#include "channel/endpoint.h"
#include "channel/ring.h"
#include "ipc/name.h"
#include "ipc/watcher.h"

/* Anyone who has connected. The watcher owns it. It is a member, too, from its welcome until it is dismissed. */
struct connection {
    struct link link;
    struct producer *producer;
    struct watch socket;
    struct watch death; /* its pidfd, or a timer */
    pid_t process;
    bool has_asked, is_dying;
    const struct consumer_control *control;
    struct waker waker;
    struct terms terms;
    uint64_t next_wanted; /* the most that its page has said, or 0 if it was never a member */
};

struct producer {
    struct endpoint endpoint;
    struct ring ring;
    struct producer_control *control;
    sn_producer_options options;
    /* Under the watcher's lock. */
    struct owned_name name;
    struct watch listener;
    struct link *connections;
    size_t connection_count;
    int ring_fd;
    /* Under the end's lock. */
    struct connection *members[SN_MAX_CONSUMERS];
    size_t member_count;
    uint64_t published, loans_made;
    size_t loans_out, next_slot;
};

/* door.c */
sn_status producer_listen(struct producer *producer, int listener);
/* Stops admitting, and with `everyone` drops those who are in. */
void producer_disconnect(struct producer *producer, bool everyone);

/* ledger.c. Hold the producer's lock. */
sn_status ledger_add(struct producer *producer, struct connection *connection);
/* Does nothing to one that is not a member. */
void ledger_remove(struct producer *producer, struct connection *connection);
/* Counts the members that have not left. */
size_t ledger_count(struct producer *producer);
size_t frames_held_by(const struct connection *member);
/* READY if a slot is free. With `taken`, that slot is also withdrawn from the consumers. */
enum readiness ledger_find_slot(struct producer *producer, size_t *taken);
void ledger_wake_members(struct producer *producer);
void ledger_stats(struct producer *producer, sn_channel_stats *stats);

/* The producer's parts: producer.c has the public calls, ledger.c knows who holds which slot, and door.c talks to those
 * who connect. The watcher's lock is always taken before the producer's. */
#pragma once

#include "channel/end.h"
#include "channel/ring.h"
#include "share/name.h"
#include "share/watcher.h"

/* Anyone who has connected. The watcher owns it. It is a member, too, from its welcome until it is dismissed. */
struct guest {
    struct link link;
    struct producer *producer;
    struct watch socket;
    struct watch death; /* its pidfd, or a timer */
    pid_t process;
    bool has_asked, is_dying;
    const struct consumer_page *page;
    struct bell bell;
    struct terms terms;
    uint64_t wants; /* the most that its page has said, or 0 if it was never a member */
};

struct producer {
    struct end end;
    struct ring ring;
    struct producer_page *page;
    sn_producer_options options;
    /* Under the watcher's lock. */
    struct claim claim;
    struct watch door;
    struct link *guests;
    size_t guest_count;
    int ring_fd;
    /* Under the end's lock. */
    struct guest *members[SN_MAX_CONSUMERS];
    size_t member_count;
    uint64_t published, loans_made;
    size_t loans_out, next_slot;
};

/* door.c */
sn_status door_open(struct producer *producer, int listener);
/* Stops admitting, and with `everyone` drops those who are in. */
void door_close(struct producer *producer, bool everyone);

/* ledger.c. Hold the producer's lock. */
sn_status ledger_admit(struct producer *producer, struct guest *guest);
/* Does nothing to one that is not a member. */
void ledger_dismiss(struct producer *producer, struct guest *guest);
/* Counts the members that have not left. */
size_t ledger_count(struct producer *producer);
size_t frames_held_by(const struct guest *member);
/* READY if a slot is free. With `taken`, that slot is also withdrawn from the consumers. */
enum outlook ledger_find_slot(struct producer *producer, size_t *taken);
void ledger_ring_members(struct producer *producer);
void ledger_stats(struct producer *producer, sn_channel_stats *stats);

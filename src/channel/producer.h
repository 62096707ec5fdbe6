/* The producer's parts: producer.c has the public calls, ledger.c knows who holds which slot, queue.c which frames are
 * unfinished, stats.c tells who is behind, and connection.c talks to those who connect. */
#pragma once

#include "channel/endpoint.h"
#include "channel/ring.h"
#include "ipc/owned_name.h"

/* A process that has connected. The watcher owns this. From its welcome until the ledger removes it, it is a member. */
struct connection {
    struct link link;
    struct producer *producer;
    struct watch socket, pidfd;
    struct timer timer; /* drops it if it says nothing at first, or some time after it has hung up */
    pid_t process;
    bool has_asked, is_dying;
    const struct consumer_control *control;
    struct waker waker;
    struct terms terms;
    uint64_t next_wanted;   /* the most that its control block has said, or 0 if it was never a member */
    uint32_t worker_number; /* 0 unless it is a worker */
};

/* What only a work queue has. */
struct queue {
    struct board *board; /* null if the channel is no queue */
    int board_fd;
    struct timer timer; /* runs while a frame that was handed back waits for its work; under the watcher's lock */
    int64_t nudged_at;  /* likewise */
    /* Under the endpoint's lock. */
    uint32_t last_worker_number;
    uint64_t finished, redelivered, dropped;
    uint64_t *drops;       /* a ring of the latest SN_MAX_DROPPED sequence numbers */
    uint64_t drops_passed; /* how many of them the user has taken, or can no longer take */
};

struct producer {
    struct endpoint endpoint;
    struct ring ring;
    struct producer_control *control;
    sn_producer_options options;
    struct queue queue;
    /* Under the watcher's lock. */
    struct owned_name name;
    struct link *connections;
    size_t connection_count;
    int ring_fd;
    int spare_fd; /* closed when there is no other room to accept a client, so that the client can be told why */
    /* Under the endpoint's lock. */
    struct connection *members[SN_MAX_CONSUMERS];
    size_t member_count;
    uint64_t published, loans_made;
    size_t loans_out, next_slot;
    sn_status name_loss; /* a copy of the name's `loss` */
};

static inline bool producer_has_stopped(const struct producer *producer) {
    return producer->ring.faulted || producer->control->ending != OPEN;
}

/* connection.c */
sn_status producer_listen(struct producer *producer);
/* Gives up the name, and drops the connections that have yet to join. With `everyone`, it drops the members too. */
void producer_disconnect(struct producer *producer, bool everyone);

/* ledger.c. Hold the endpoint's lock. */
sn_status ledger_add(struct producer *producer, struct connection *connection);
/* Does nothing to a connection that is not a member. */
void ledger_remove(struct producer *producer, struct connection *connection);
/* Counts the members that have not left. */
size_t ledger_count(struct producer *producer);
size_t frames_held_by(const struct connection *member);
/* Says READY if a slot is free. With `taken`, it also withdraws that slot from the consumers, and gives its index. */
enum readiness ledger_find_slot(struct producer *producer, size_t *taken);
/* Wakes the members that are waiting for a frame. */
void ledger_wake_members(struct producer *producer);
/* Wakes every member and this process's own waiters. One that holds all the frames it may does not ask to be woken, yet
 * it must hear of the end. */
void ledger_wake_for_end(struct producer *producer);
/* Says READY once the every-frame members have finished with every frame. */
enum readiness ledger_find_drained(struct producer *producer);

/* queue.c. Hold the endpoint's lock for all but the first two. They do nothing unless the channel is a queue. */
sn_status queue_create(struct producer *producer);
void queue_destroy(struct producer *producer);
/* Call these two while the connection is among the members. */
void queue_add_worker(struct producer *producer, struct connection *worker);
void queue_remove_worker(struct producer *producer, struct connection *worker);
/* Puts a frame that has just got its sequence number on the board. */
void queue_offer(struct producer *producer, size_t slot);
/* Acts on what a worker has done with a slot's frame. Says READY if the slot has no unfinished frame. */
enum readiness queue_settle(struct producer *producer, size_t slot);
/* The same for every slot. */
enum readiness queue_settle_all(struct producer *producer);
/* Whether a frame has been handed back and not yet settled. */
bool queue_awaits_hand_back(const struct producer *producer);
uint64_t queue_count_finished(const struct producer *producer);
size_t queue_count_waiting(const struct producer *producer);
size_t queue_take_dropped(struct producer *producer, uint64_t *sequences, size_t capacity);

/* stats.c. Hold the endpoint's lock. */
void producer_stats(struct producer *producer, sn_channel_stats *stats);
/* Adds to the message of a timeout who has the frames. */
void producer_explain_delay(struct producer *producer);

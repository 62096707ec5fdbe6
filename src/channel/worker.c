/* A worker's side of a work queue: taking frames from the board, and handing them back. */
#include "channel/consumer.h"

/* How long a worker leaves a frame that it has handed back to the others. Otherwise a broken worker, which is always
 * the first to ask, would use up the frame's deliveries alone. The time is limited because the others may all be
 * stopped. */
#define OTHERS_FIRST (100 * MILLISECOND)

static bool can_take(const struct session *session, size_t slot, uint64_t ticket) {
    const struct frame *frame = &session->ring.frames[slot];
    bool was_ours = frame->done_value != 0 && ticket_sequence(frame->done_value) == ticket_sequence(ticket);
    return !frame->in_use && !(was_ours && session->board->workers > 1 && now() - frame->returned_at < OTHERS_FIRST);
}

/* Sequence numbers on tickets wrap around. */
static bool is_older(uint64_t ticket, uint64_t other) {
    return (int32_t)(ticket_sequence(ticket) - ticket_sequence(other)) < 0;
}

/* The frames that a worker has released, and whose work is still running. */
struct backlog {
    size_t count;
    bool has_redelivery;
};

/* Releasing returns at once, so without a limit a worker with slow kernels would gather the whole ring. Its share is
 * as large as it can be, because a GPU is fastest when each process runs many frames in its turn.
 *
 * A frame that has come back runs alone. If its work kills workers, it then uses up no other frame's deliveries. */
static bool has_room(const struct session *session, struct backlog backlog, uint64_t ticket) {
    if (backlog.count == 0)
        return true;
    if (backlog.has_redelivery || ticket_delivery(ticket) > 1)
        return false;
    size_t max_held = session->consumer->options.max_held;
    return max_held ? session->held + backlog.count < max_held
                    : (backlog.count + 1) * session->board->workers <= session->ring.geometry.slots;
}

enum readiness worker_find_frame(const struct session *session, bool is_gone, struct offer *offer, bool *any_left) {
    enum readiness readiness = IDLE;
    struct backlog backlog = {0};
    /* A worker that has been dropped must take nothing, since the producer would deliver that again at once. */
    if ((*any_left = session->board->seats[session->worker_number % SN_MAX_CONSUMERS] != session->worker_number))
        return IDLE;
    for (size_t slot = 0; slot < session->ring.geometry.slots; slot++) {
        uint64_t ticket = session->board->tickets[slot];
        const struct frame *frame = &session->ring.frames[slot];
        if (ticket_worker(ticket) == session->worker_number && !frame->in_use && frame_is_busy(frame)) {
            backlog.count++;
            backlog.has_redelivery |= ticket_delivery(ticket) > 1;
        }
        if (!ticket_is_waiting(ticket) || (readiness == READY && !is_older(ticket, offer->claim)))
            continue;
        const struct producer_slot *theirs = &session->theirs->slots[slot];
        uint64_t sequence = theirs->sequence;
        bool is_whole = (uint32_t)sequence == ticket_sequence(ticket) && sequence == theirs->done;
        *any_left = true;
        if (is_whole && can_take(session, slot, ticket)) {
            *offer = (struct offer){slot, sequence, ticket | session->worker_number};
            readiness = READY;
        } else if (is_whole || !is_gone) {
            readiness = soonest_of(readiness, PENDING);
        }
    }
    return readiness == READY && !has_room(session, backlog, offer->claim) ? PENDING : readiness;
}

bool worker_claim(struct session *session, struct offer offer) {
    /* Tickets come again after 2^32 frames, so old marks must go. The compare-and-swap orders these writes. */
    struct consumer_slot *words = &session->ours->slots[offer.slot];
    atomic_store_explicit(&words->handed_back, 0, memory_order_relaxed);
    atomic_store_explicit(&words->finished, 0, memory_order_relaxed);
    uint64_t waiting = offer.claim & ~(uint64_t)MAX_WORKER_NUMBER;
    if (!atomic_compare_exchange_strong(&session->board->tickets[offer.slot], &waiting, offer.claim))
        return false;
    words->claim = offer.claim;
    return true;
}

void worker_disown(struct frame *frame) {
    struct session *session = session_of(frame->ring);
    if (session->board)
        session->ours->slots[frame - session->ring.frames].handed_back = frame->done_value;
}

/* If the socket is full, the producer has nudges yet to read. If it is closed, there is nobody to tell. */
void worker_nudge(struct session *session) {
    if (session->worker_number)
        channel_send(session->socket.fd, &(struct message){.type = NUDGE}, NULL, 0);
}

static bool is_workers_frame(struct storage *storage) {
    struct frame *frame = (struct frame *)storage;
    return storage->is_frame && frame->ring->type->is_consumers && session_of(frame->ring)->board;
}

sn_status sn_frame_finish(sn_buffer frame, int timeout_ms) {
    BEGIN();
    RESOLVE_STORAGE(storage, frame);
    DEADLINE(deadline, timeout_ms);
    if (!is_workers_frame(storage))
        return fail(SN_INVALID_ARGUMENT, "`frame` is not a worker's frame, so nobody waits for it to be finished");
    struct frame *held = (struct frame *)storage;
    struct session *session = session_of(held->ring);
    struct consumer_slot *words = &session->ours->slots[held - session->ring.frames];
    if (words->handed_back == held->done_value)
        return fail(SN_INVALID_ARGUMENT, "`frame` has been handed back, through a slice of it");
    TRY(resource_synchronize(&storage->resource, deadline));
    LOCK(&session->consumer->endpoint.lock);
    words->finished = held->done_value;
    wake_if_asleep(&session->waker, &session->theirs->asleep);
    return SN_OK;
}

sn_status sn_frame_hand_back(sn_buffer frame) {
    BEGIN();
    RESOLVE_STORAGE(storage, frame);
    if (!is_workers_frame(storage))
        return fail(SN_INVALID_ARGUMENT, "`frame` is not a worker's frame, so nobody else could get it; release it");
    if (!handle_close(frame.id))
        return fail(SN_BAD_HANDLE, "`frame` has just been released");
    worker_disown((struct frame *)storage); /* This call's pin keeps the frame until it returns. */
    return SN_OK;
}

/* The ledger: which consumers are members, and which slots they hold. What each holds is read from its own control
 * block, so there is no shared count for a crash to leave wrong. Nothing read there is used as an index or a size, and
 * a member whose control block makes no sense is removed. */
#include <sys/socket.h>

#include "channel/producer.h"

void ledger_remove(struct producer *producer, struct connection *connection) {
    for (size_t i = 0; i < producer->member_count; i++)
        if (producer->members[i] == connection) {
            queue_remove_worker(producer, connection);
            producer->members[i] = producer->members[--producer->member_count];
            shutdown(connection->socket.fd, SHUT_RDWR); /* That makes the watcher free it. */
            endpoint_wake(&producer->endpoint);
        }
}

/* Also gives the sum of the claims, which tells whether two counts saw the same ones. */
static size_t count_claims(const struct connection *member, uint64_t *sum) {
    size_t held = 0;
    for (size_t i = *sum = 0; i < member->producer->ring.geometry.slots; i++) {
        uint64_t claim = member->control->slots[i].claim;
        held += claim != member->control->slots[i].done;
        *sum += claim;
    }
    return held;
}

size_t frames_held_by(const struct connection *member) {
    return count_claims(member, &(uint64_t){0});
}

/* Removes the members that have left or are broken. Gives the oldest frame that an every-frame member has yet to take.
 */
static uint64_t refresh_members(struct producer *producer, bool *any_latest) {
    uint64_t oldest = HAS_LEFT;
    for (size_t i = producer->member_count; i-- > 0;) {
        struct connection *member = producer->members[i];
        uint64_t next_wanted = member->control->next_wanted;
        member->next_wanted = next_wanted > member->next_wanted ? next_wanted : member->next_wanted;
        if (member->control->magic != CHANNEL_MAGIC || member->control->faulted ||
            (member->next_wanted == HAS_LEFT ? frames_held_by(member) == 0
                                             : member->next_wanted > producer->published + 1))
            ledger_remove(producer, member);
        else if (member->terms.latest)
            *any_latest = true;
        else if (!member->terms.worker)
            oldest = smaller(oldest, member->next_wanted);
    }
    return oldest;
}

size_t ledger_count(struct producer *producer) {
    refresh_members(producer, &(bool){false});
    size_t count = 0;
    for (size_t i = 0; i < producer->member_count; i++)
        count += producer->members[i]->next_wanted != HAS_LEFT;
    return count;
}

/* Latest-frame consumers must never hold the producer back. That takes a slot for each loan, one for the newest frame,
 * and one for each frame that they may hold. An every-frame consumer that holds a window of frames needs those too. */
static size_t slots_needed(const struct producer *producer, const struct connection *joiner) {
    size_t latest = 0, window = 0;
    for (size_t i = 0; i <= producer->member_count; i++) {
        struct terms terms = (i < producer->member_count ? producer->members[i] : joiner)->terms;
        latest += terms.latest ? terms.max_held : 0;
        window = !terms.latest && terms.max_held > window ? terms.max_held : window;
    }
    return latest ? producer->options.loans + 1 + latest + window : 0;
}

static sn_status check_terms(const sn_producer_options *options, struct terms terms) {
    if (terms.writable && options->keep_last)
        return fail(SN_UNSUPPORTED, "it keeps its last frame for late joiners, so frames cannot be writable");
    if (terms.writable && options->queue)
        return fail(SN_UNSUPPORTED,
                    "it is a work queue, which may deliver a frame again, so frames cannot be writable");
    if (terms.worker && !options->queue)
        return fail(SN_UNSUPPORTED, "it is no work queue; give the producer the `queue` option, or leave out `worker`");
    return SN_OK;
}

static sn_status check_room(const struct producer *producer, const struct connection *connection) {
    if (producer->member_count == SN_MAX_CONSUMERS)
        return fail(SN_LIMIT, "the channel has %d consumers, which is the limit", SN_MAX_CONSUMERS);
    if (producer->member_count > 0 && (connection->terms.writable || producer->members[0]->terms.writable))
        return fail(SN_IN_USE, "a consumer with writable frames must be the only one, and process %d has joined",
                    producer->members[0]->process);
    if (slots_needed(producer, connection) > producer->ring.geometry.slots)
        return fail(SN_LIMIT,
                    "with this consumer the ring would need %zu slots, and it has %u; add slots or lower max_held",
                    slots_needed(producer, connection), producer->ring.geometry.slots);
    return SN_OK;
}

/* Whether a member has gone, and holds slots only until its GPU work ends. */
static bool is_draining(const struct connection *member) {
    for (size_t i = 0; i < member->producer->ring.geometry.slots; i++)
        if (member->control->slots[i].claim != member->control->slots[i].released)
            return member->is_dying;
    return member->next_wanted == HAS_LEFT;
}

sn_status ledger_add(struct producer *producer, struct connection *connection) {
    TRY(check_terms(&producer->options, connection->terms));
    refresh_members(producer, &(bool){false});
    sn_status status = check_room(producer, connection);
    for (size_t i = 0; status != SN_OK && i < producer->member_count; i++)
        if (is_draining(producer->members[i]))
            return SN_CLOSED; /* There will soon be room, and a client that is hung up on tries again. */
    TRY(status);
    connection->next_wanted = producer->published + !(producer->options.keep_last && producer->published > 0);
    producer->members[producer->member_count++] = connection;
    queue_add_worker(producer, connection);
    endpoint_wake(&producer->endpoint);
    return SN_OK;
}

static enum readiness claim_readiness(const struct consumer_slot *words) {
    uint64_t claim = words->claim;
    return claim == words->done ? READY : claim == words->released ? PENDING : IDLE;
}

/* Workers are left out, since their tickets speak for them. */
static enum readiness check_claims(struct producer *producer, size_t slot) {
    enum readiness readiness = READY;
    for (size_t i = producer->member_count; i-- > 0 && readiness != IDLE;) {
        if (producer->members[i]->terms.worker)
            continue;
        const struct consumer_slot *words = &producer->members[i]->control->slots[slot];
        if (words->claim > producer->published)
            ledger_remove(producer, producer->members[i]);
        else
            readiness = latest_of(readiness, claim_readiness(words));
    }
    return readiness;
}

static uint64_t newest_finished(const struct producer *producer) {
    uint64_t newest = 0;
    for (size_t i = 0; i < producer->ring.geometry.slots; i++) {
        uint64_t sequence = producer->control->slots[i].sequence;
        if (sequence > newest && sequence == producer->control->slots[i].done)
            newest = sequence;
    }
    return newest;
}

/* A count can be too high if the claims change while they are read, so it must come out the same twice. */
static bool remove_members_over_limit(struct producer *producer) {
    size_t before = producer->member_count;
    for (size_t i = before; i-- > 0;) {
        struct connection *member = producer->members[i];
        uint64_t first, second;
        if (member->terms.latest && count_claims(member, &first) > member->terms.max_held &&
            count_claims(member, &second) > member->terms.max_held && first == second)
            ledger_remove(producer, member);
    }
    return producer->member_count < before;
}

/* A latest-frame consumer claims a slot and then looks at it again. We withdraw it and then look at the claims again.
 * All four steps are sequentially consistent, so at least one side sees the other. */
static enum readiness withdraw(struct producer *producer, size_t slot) {
    _Atomic uint64_t *sequence = &producer->control->slots[slot].sequence;
    uint64_t was = atomic_exchange(sequence, 0);
    enum readiness readiness = check_claims(producer, slot);
    if (readiness != READY)
        *sequence = was;
    return readiness;
}

/* A slot is free when nobody holds or wants its frame, no worker has yet to finish it, and it is not on offer. The
 * frame on offer is the newest whole one, which is kept for latest-frame consumers and for `keep_last`. */
enum readiness ledger_find_slot(struct producer *producer, size_t *taken) {
    bool keeps = producer->options.keep_last;
    uint64_t wanted = refresh_members(producer, &keeps), offered = keeps ? newest_finished(producer) : HAS_LEFT;
    enum readiness best = IDLE;
    size_t slots = producer->ring.geometry.slots;
    for (size_t tried = 0, slot = producer->next_slot; tried < slots; tried++, slot = slot + 1 < slots ? slot + 1 : 0) {
        const struct frame *frame = &producer->ring.frames[slot];
        uint64_t sequence = producer->control->slots[slot].sequence;
        enum readiness readiness;
        if (sequence > offered || (!frame->in_use && sequence < wanted && frame_is_busy(frame)))
            readiness = PENDING; /* When this frame finishes, either it or the one on offer becomes free. */
        else if (frame->in_use || (sequence > 0 && sequence >= smaller(wanted, offered)))
            readiness = IDLE;
        else if ((readiness = queue_settle(producer, slot)) == READY &&
                 (readiness = check_claims(producer, slot)) == READY && taken)
            readiness = withdraw(producer, *taken = slot);
        if (readiness == READY)
            return READY;
        best = soonest_of(best, readiness);
    }
    return keeps && remove_members_over_limit(producer) ? PENDING : best;
}

void ledger_wake_members(struct producer *producer) {
    for (size_t i = 0; i < producer->member_count; i++)
        wake_if_asleep(&producer->members[i]->waker, &producer->members[i]->control->asleep);
}

void ledger_wake_for_end(struct producer *producer) {
    for (size_t i = 0; i < producer->member_count; i++)
        wake_fd_signal(producer->members[i]->waker.fd);
    endpoint_wake(&producer->endpoint);
}

enum readiness ledger_find_drained(struct producer *producer) {
    uint64_t wanted = refresh_members(producer, &(bool){false});
    if (producer->options.queue)
        return queue_settle_all(producer);
    enum readiness readiness = wanted <= producer->published ? IDLE : READY;
    for (size_t i = 0; i < producer->member_count; i++) {
        const struct connection *member = producer->members[i];
        for (size_t slot = 0; !member->terms.latest && slot < producer->ring.geometry.slots; slot++)
            readiness = latest_of(readiness, claim_readiness(&member->control->slots[slot]));
    }
    return readiness;
}

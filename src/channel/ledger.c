/* Who holds which slot. It is read from the consumers' own pages, so it is right whenever one of them dies. No word in
 * them is used as an index or a size, and a member whose words make no sense is dismissed. */
#include <sys/socket.h>
#include <unistd.h>

#include "channel/producer.h"

void ledger_dismiss(struct producer *producer, struct guest *guest) {
    for (size_t i = 0; i < producer->member_count; i++)
        if (producer->members[i] == guest) {
            producer->members[i] = producer->members[--producer->member_count];
            shutdown(guest->socket.fd, SHUT_RDWR); /* That makes the watcher free it. */
            end_wake(&producer->end);
        }
}

/* `*sum` is of the claims, to tell whether two counts saw the same ones. */
static size_t count_claims(const struct guest *member, uint64_t *sum) {
    size_t held = 0;
    for (size_t i = *sum = 0; i < member->producer->ring.geometry.slots; i++) {
        uint64_t claim = member->page->slots[i].claim;
        held += claim != member->page->slots[i].done;
        *sum += claim;
    }
    return held;
}

size_t frames_held_by(const struct guest *member) {
    return count_claims(member, &(uint64_t){0});
}

/* Dismisses those who are done or broken, and gives the oldest frame that an every-frame member has yet to take. */
static uint64_t survey(struct producer *producer, bool *any_latest) {
    uint64_t oldest = HAS_LEFT;
    for (size_t i = producer->member_count; i-- > 0;) {
        struct guest *member = producer->members[i];
        uint64_t wants = member->page->wants;
        member->wants = wants > member->wants ? wants : member->wants;
        if (member->page->magic != CHANNEL_MAGIC || member->page->faulted ||
            (member->wants == HAS_LEFT ? frames_held_by(member) == 0 : member->wants > producer->published + 1))
            ledger_dismiss(producer, member);
        else if (member->terms.latest)
            *any_latest = true;
        else
            oldest = smaller(oldest, member->wants);
    }
    return oldest;
}

size_t ledger_count(struct producer *producer) {
    survey(producer, &(bool){false});
    size_t count = 0;
    for (size_t i = 0; i < producer->member_count; i++)
        count += producer->members[i]->wants != HAS_LEFT;
    return count;
}

/* An every-frame consumer that holds a window of frames needs that many slots that latest-frame ones cannot take. */
static size_t slots_needed(const struct producer *producer, const struct guest *joiner) {
    size_t latest = 0, window = 0;
    for (size_t i = 0; i <= producer->member_count; i++) {
        struct terms terms = (i < producer->member_count ? producer->members[i] : joiner)->terms;
        latest += terms.latest ? terms.max_held : 0;
        window = !terms.latest && terms.max_held > window ? terms.max_held : window;
    }
    return latest ? producer->options.loans + 1 + latest + window : 0;
}

static sn_status check_room(const struct producer *producer, const struct guest *guest) {
    if (producer->member_count == SN_MAX_CONSUMERS)
        return fail(SN_LIMIT, "the channel has %d consumers, which is the limit", SN_MAX_CONSUMERS);
    if (producer->member_count > 0 && (guest->terms.writable || producer->members[0]->terms.writable))
        return fail(SN_IN_USE, "a consumer with writable frames must be the only one, and process %d has joined",
                    producer->members[0]->process);
    if (guest->terms.writable && producer->options.keep_last)
        return fail(SN_UNSUPPORTED, "it keeps its last frame for late joiners, so frames cannot be writable");
    if (slots_needed(producer, guest) > producer->ring.geometry.slots)
        return fail(SN_LIMIT,
                    "with this consumer the ring would need %zu slots, and it has %u; add slots or lower max_held",
                    slots_needed(producer, guest), producer->ring.geometry.slots);
    return SN_OK;
}

/* Only its work is still running. */
static bool is_draining(const struct guest *member) {
    for (size_t i = 0; i < member->producer->ring.geometry.slots; i++)
        if (member->page->slots[i].claim != member->page->slots[i].released)
            return member->is_dying;
    return member->wants == HAS_LEFT;
}

sn_status ledger_admit(struct producer *producer, struct guest *guest) {
    survey(producer, &(bool){false});
    sn_status status = check_room(producer, guest);
    for (size_t i = 0; status != SN_OK && i < producer->member_count; i++)
        if (is_draining(producer->members[i]))
            return SN_CLOSED; /* It will try again. */
    TRY(status);
    guest->wants = producer->published + !(producer->options.keep_last && producer->published > 0);
    producer->members[producer->member_count++] = guest;
    end_wake(&producer->end);
    return SN_OK;
}

static enum outlook sooner(enum outlook a, enum outlook b) {
    return a < b ? a : b;
}

static enum outlook check_claims(struct producer *producer, size_t slot) {
    enum outlook outlook = READY;
    for (size_t i = producer->member_count; i-- > 0 && outlook != IDLE;) {
        const struct consumer_slot *words = &producer->members[i]->page->slots[slot];
        uint64_t claim = words->claim;
        if (claim > producer->published)
            ledger_dismiss(producer, producer->members[i]);
        else if (claim != words->done)
            outlook = claim == words->released ? PENDING : IDLE;
    }
    return outlook;
}

static uint64_t newest_finished(const struct producer *producer) {
    uint64_t newest = 0;
    for (size_t i = 0; i < producer->ring.geometry.slots; i++) {
        uint64_t sequence = producer->page->slots[i].sequence;
        if (sequence > newest && sequence == producer->page->slots[i].done)
            newest = sequence;
    }
    return newest;
}

/* A count can overstate while the claims move under it, so only one that repeats exactly is believed. */
static bool dismiss_hoarders(struct producer *producer) {
    size_t before = producer->member_count;
    for (size_t i = before; i-- > 0;) {
        struct guest *member = producer->members[i];
        uint64_t first, second;
        if (member->terms.latest && count_claims(member, &first) > member->terms.max_held &&
            count_claims(member, &second) > member->terms.max_held && first == second)
            ledger_dismiss(producer, member);
    }
    return producer->member_count < before;
}

/* A latest-frame consumer claims a slot and then looks at it again. We withdraw it and then look at the claims again.
 * All four steps are sequentially consistent, so at least one side sees the other. */
static enum outlook withdraw(struct producer *producer, size_t slot) {
    _Atomic uint64_t *sequence = &producer->page->slots[slot].sequence;
    uint64_t was = atomic_exchange(sequence, 0);
    enum outlook outlook = check_claims(producer, slot);
    if (outlook != READY)
        *sequence = was;
    return outlook;
}

enum outlook ledger_find_slot(struct producer *producer, size_t *taken) {
    bool keeps = producer->options.keep_last;
    uint64_t wanted = survey(producer, &keeps), offered = keeps ? newest_finished(producer) : HAS_LEFT;
    enum outlook best = IDLE;
    size_t slots = producer->ring.geometry.slots;
    for (size_t tried = 0, slot = producer->next_slot; tried < slots; tried++, slot = slot + 1 < slots ? slot + 1 : 0) {
        const struct frame *frame = &producer->ring.frames[slot];
        uint64_t sequence = producer->page->slots[slot].sequence;
        enum outlook outlook;
        if (sequence > offered || (!frame->out && sequence < wanted && frame_is_busy(frame)))
            outlook = PENDING; /* When a frame finishes, it frees itself or the one that was on offer. */
        else if (frame->out || (sequence > 0 && sequence >= smaller(wanted, offered)))
            outlook = IDLE;
        else if ((outlook = check_claims(producer, slot)) == READY && taken)
            outlook = withdraw(producer, *taken = slot);
        if (outlook == READY)
            return READY;
        best = sooner(best, outlook);
    }
    return keeps && dismiss_hoarders(producer) ? PENDING : best;
}

void ledger_ring_members(struct producer *producer) {
    for (size_t i = 0; i < producer->member_count; i++)
        bell_ring_if_asleep(&producer->members[i]->bell, &producer->members[i]->page->asleep);
}

void ledger_stats(struct producer *producer, sn_channel_stats *stats) {
    survey(producer, &(bool){false});
    *stats = (sn_channel_stats){.struct_size = sizeof *stats,
                                .slots = producer->ring.geometry.slots,
                                .frame_size = producer->ring.geometry.frame_size,
                                .max_parts = producer->ring.geometry.max_parts,
                                .max_user_size = producer->ring.geometry.max_user_size,
                                .published = producer->published,
                                .process = getpid(),
                                .consumer_count = (uint32_t)producer->member_count};
    for (size_t i = 0; i < producer->member_count; i++) {
        const struct guest *member = producer->members[i];
        stats->consumers[i] =
            (sn_consumer_stats){.process = member->process,
                                .latest = member->terms.latest != 0,
                                .writable = member->terms.writable != 0,
                                .lag = member->wants == HAS_LEFT ? 0 : producer->published + 1 - member->wants,
                                .held = frames_held_by(member),
                                .missed = member->page->missed};
    }
}

/* What a producer can tell about its channel: the statistics, and who is holding it back. */
#include <unistd.h>

#include "channel/producer.h"

static size_t count_unwritten(const struct producer *producer) {
    size_t count = 0;
    for (size_t i = 0; i < producer->ring.geometry.slots; i++)
        count += frame_is_busy(&producer->ring.frames[i]);
    return count;
}

static void describe_member(const struct connection *member, sn_channel_stats *stats, size_t index) {
    const struct consumer_control *control = member->control;
    uint64_t lag = member->terms.worker ? stats->waiting : stats->published + 1 - member->next_wanted;
    stats->consumers[index] = (sn_consumer_stats){.process = member->process,
                                                  .latest = member->terms.latest != 0,
                                                  .writable = member->terms.writable != 0,
                                                  .lag = member->next_wanted == HAS_LEFT ? 0 : lag,
                                                  .held = frames_held_by(member),
                                                  .missed = control->missed};
    stats->details[index] = (sn_consumer_details){.worker = member->terms.worker != 0,
                                                  .received = control->received,
                                                  .redelivered = control->redelivered,
                                                  .age_ns = control->age_ns};
}

/* How many slots a consumer keeps from the producer. Workers keep theirs together. */
static uint64_t slots_kept(const sn_channel_stats *stats, size_t index) {
    const sn_consumer_stats *one = &stats->consumers[index];
    if (one->latest || one->lag + one->held == 0)
        return 0;
    uint64_t unfinished = stats->published - stats->finished - stats->dropped;
    if (stats->details[index].worker)
        return unfinished > one->held ? unfinished : one->held;
    return one->lag + one->held;
}

/* In a full ring, those that keep the most slots are to blame, unless most of those frames are not even whole yet. */
static void mark_blockers(const struct producer *producer, sn_channel_stats *stats) {
    uint64_t most = stats->waiting;
    for (size_t i = 0; i < stats->consumer_count; i++)
        most = slots_kept(stats, i) > most ? slots_kept(stats, i) : most;
    bool is_their_fault = stats->full && most > 0 && most >= 2 * count_unwritten(producer);
    for (size_t i = 0; i < stats->consumer_count; i++)
        stats->details[i].blocking = is_their_fault && slots_kept(stats, i) == most;
}

void producer_stats(struct producer *producer, sn_channel_stats *stats) {
    const struct geometry *geometry = &producer->ring.geometry;
    bool is_full = ledger_find_slot(producer, NULL) != READY;
    queue_settle_all(producer);
    *stats = (sn_channel_stats){.struct_size = sizeof *stats,
                                .slots = geometry->slots,
                                .frame_size = geometry->frame_size,
                                .max_parts = geometry->max_parts,
                                .max_user_size = geometry->max_user_size,
                                .published = producer->published,
                                .process = getpid(),
                                .consumer_count = (uint32_t)producer->member_count,
                                .device_bytes = geometry->ring_size,
                                .full = is_full,
                                .queue = producer->options.queue != 0,
                                .waiting = queue_count_waiting(producer),
                                .finished = queue_count_finished(producer),
                                .dropped = producer->queue.dropped,
                                .redelivered = producer->queue.redelivered};
    for (size_t i = 0; i < producer->member_count; i++)
        describe_member(producer->members[i], stats, i);
    mark_blockers(producer, stats);
}

void producer_explain_delay(struct producer *producer) {
    sn_channel_stats stats;
    producer_stats(producer, &stats);
    bool has_worker = false;
    for (size_t i = 0; i < stats.consumer_count; i++) {
        const sn_consumer_stats *one = &stats.consumers[i];
        bool is_worker = stats.details[i].worker;
        has_worker |= is_worker && producer->members[i]->next_wanted != HAS_LEFT;
        if ((one->latest || is_worker) && one->held > 0)
            explain_more("; process %d, %s, holds %zu frames", one->process,
                         is_worker ? "a worker" : "which takes the latest", (size_t)one->held);
        else if (!one->latest && !is_worker && one->held + one->lag > 0)
            explain_more("; process %d holds %zu frames and has %zu to receive", one->process, (size_t)one->held,
                         (size_t)one->lag);
    }
    if (stats.waiting > 0)
        explain_more("; %zu frames wait for a worker%s", (size_t)stats.waiting,
                     has_worker ? "" : ", and there is no worker");
    if (count_unwritten(producer) > 0)
        explain_more("; the producer has yet to finish %zu frames", count_unwritten(producer));
}

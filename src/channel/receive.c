/* Receiving: how a consumer picks and claims a frame, from one producer or from the first of several. */
#include "channel/consumer.h"

/* A new frame's age counts for one part in this many of the average. */
enum { AGE_WEIGHT = 16 };

struct request {
    sn_status status;
    struct frame *frame;
    sn_frame_info info;
};

/* Finds the whole frame that is due: the next one, or the newest. */
static bool find_due_frame(const struct session *session, struct offer *offer) {
    bool latest = session->consumer->options.latest;
    size_t slots = session->ring.geometry.slots;
    uint64_t best = 0;
    for (size_t tried = 0, slot = session->next_slot; tried < slots; tried++, slot = slot + 1 < slots ? slot + 1 : 0) {
        uint64_t sequence = session->theirs->slots[slot].sequence;
        if (latest ? sequence < session->next_wanted || sequence <= best : sequence != session->next_wanted)
            continue;
        if (session->theirs->slots[slot].done == sequence)
            *offer = (struct offer){slot, best = sequence, sequence};
        if (!latest)
            break;
    }
    return best != 0;
}

/* A released frame counts against a latest-frame consumer's limit until its work is done. */
static bool can_take(const struct session *session, size_t slot) {
    const struct frame *frames = session->ring.frames;
    size_t held = 0;
    for (size_t i = 0; session->consumer->options.latest && i < session->ring.geometry.slots; i++)
        held += frame_is_busy(&frames[i]);
    return !frames[slot].in_use && (held == 0 || held < session->consumer->options.max_held);
}

/* As worker_find_frame, for any consumer. */
static enum readiness find_frame(const struct session *session, bool is_gone, struct offer *offer, bool *any_left) {
    if (session->board)
        return worker_find_frame(session, is_gone, offer, any_left);
    if (!(*any_left = session->theirs->published >= session->next_wanted))
        return IDLE;
    if (find_due_frame(session, offer))
        return can_take(session, offer->slot) ? READY : PENDING;
    return is_gone ? IDLE : PENDING;
}

/* Claims a slot, and then checks that the producer has not withdrawn it: see `withdraw` in ledger.c. Only a
 * latest-frame consumer can lose a slot so, since a frame that an every-frame consumer wants is never withdrawn. */
static bool claim(struct session *session, struct offer offer) {
    if (session->board)
        return worker_claim(session, offer);
    session->ours->slots[offer.slot].claim = offer.claim;
    if (session->theirs->slots[offer.slot].sequence == offer.sequence)
        return true;
    session->ours->slots[offer.slot].claim = session->ring.frames[offer.slot].done_value;
    wake_if_asleep(&session->waker, &session->theirs->asleep);
    return false;
}

/* We alone write these words and nothing depends on them, so they need no order. */
#define SET_STATISTIC(word, value) atomic_store_explicit(&(word), value, memory_order_relaxed)

static void count_receipt(struct consumer_control *ours, const sn_frame_info *info) {
    int64_t time = now(), age = time - later(earlier(info->time_ns, time), 0);
    SET_STATISTIC(ours->age_ns, ours->received ? ours->age_ns + (age - ours->age_ns) / AGE_WEIGHT : age);
    SET_STATISTIC(ours->received, ours->received + 1);
    SET_STATISTIC(ours->redelivered, ours->redelivered + (info->deliveries > 1));
    SET_STATISTIC(ours->missed, ours->missed + info->missed);
}

static sn_status take(struct session *session, struct offer offer, struct request *request) {
    const struct geometry *geometry = &session->ring.geometry;
    request->frame = &session->ring.frames[offer.slot];
    frame_acquire(request->frame, offer.claim);
    session->held++;
    uint64_t missed = 0;
    if (!session->board) {
        missed = offer.sequence - session->next_wanted;
        session->next_slot = (offer.slot + 1) % geometry->slots;
        session->ours->next_wanted = session->next_wanted = offer.sequence + 1;
    }
    size_t at = offer.slot * record_size(geometry);
    if (record_read(geometry, (const void *)((const char *)session->theirs + records_offset(geometry) + at),
                    (void *)(session->records + at), &request->info) != SN_OK)
        return fail(SN_BAD_MESSAGE, "the producer's information on frame %zu is malformed: %s", (size_t)offer.sequence,
                    failure_reason());
    request->info.sequence = offer.sequence;
    request->info.missed = missed;
    request->info.deliveries = session->board ? ticket_delivery(offer.claim) : 1;
    count_receipt(session->ours, &request->info);
    return SN_OK;
}

static sn_status report_end(struct session *session) {
    const struct producer_control *theirs = session->theirs;
    const char *path = session->consumer->address.socket.sun_path;
    if (session->ended == SN_CLOSED)
        return fail(SN_CLOSED, "the producer of %s has ended, and there are no more frames", path);
    if (theirs->ending == ENDED_BADLY)
        return fail(SN_PEER_GONE, "the producer of %s failed: %.*s", path, REASON_SIZE - 1, theirs->reason);
    if (theirs->faulted)
        return fail(SN_PEER_GONE, "a kernel has faulted in the producer of %s", path);
    return fail(SN_PEER_GONE, "the producer of %s has died, or has dropped this consumer", path);
}

/* Gives READY, and the result to the request. With no request, `result` is not evaluated. */
#define ANSWER(result) (request ? (request->status = (result), READY) : READY)

static enum readiness poll_ring(struct session *session, struct request *request) {
    /* The producer writes these after its frames, so no frame is missed by seeing the end first. */
    bool is_gone = session->producer_is_gone || session->theirs->faulted, any_left = false;
    enum ending ending = session->theirs->ending;
    size_t limit = session->consumer->options.max_held;
    for (struct offer offer; !session->ended;) {
        enum readiness readiness = find_frame(session, is_gone, &offer, &any_left);
        if (readiness == IDLE && (is_gone || ending != OPEN))
            break;
        if (limit > 0 && session->held == limit)
            return FULL;
        if (readiness != READY)
            return readiness;
        if (!request || claim(session, offer))
            return ANSWER(take(session, offer, request));
    }
    if (request && !session->ended)
        session->ended = ending == ENDED_WELL && !any_left ? SN_CLOSED : SN_PEER_GONE;
    return ANSWER(report_end(session));
}

enum readiness consumer_poll(struct endpoint *endpoint, void *argument) {
    struct consumer *consumer = (struct consumer *)endpoint;
    struct request *request = argument;
    if (!consumer_has_joined(consumer)) {
        enum readiness readiness = request             ? session_advance(consumer, &request->status)
                                   : consumer->session ? PENDING
                                                       : ABSENT;
        if (!consumer_has_joined(consumer))
            return readiness;
    }
    if (consumer->session->ring.faulted)
        return ANSWER(fail_faulted());
    enum readiness readiness = poll_ring(consumer->session, request);
    if (consumer->session->ended && consumer->options.reconnect)
        session_leave(consumer);
    return readiness;
}

/* Gives the user the frame that a wait has taken, if it has. Hold no lock, since dropping a frame takes one. */
static sn_status deliver(struct request *request, sn_buffer *out, sn_frame_info *info) {
    UNREFFED struct frame *frame = request->frame;
    sn_status status = request->status;
    if (!frame)
        return status;
    bool read_only = !session_of(frame->ring)->consumer->options.writable;
    status = status ? status : buffer_open(ref(frame), (struct view){0, request->info.size, read_only}, out);
    if (status != SN_OK)
        worker_disown(frame);
    else if (info)
        WRITE_STRUCT(info, request->info);
    return status;
}

static enum readiness poll_alone(struct endpoint *endpoint, void *argument) {
    struct request *request = argument;
    enum readiness readiness = consumer_poll(endpoint, request);
    if (readiness != FULL)
        return readiness;
    request->status = fail(SN_LIMIT, "the consumer holds %u frames, which is its max_held; release one",
                           ((struct consumer *)endpoint)->options.max_held);
    return READY;
}

static sn_status await_frame(struct consumer *consumer, int timeout_ms, struct request *request) {
    DEADLINE(deadline, timeout_ms);
    LOCK(&consumer->endpoint.lock);
    sn_status status = endpoint_wait(&consumer->endpoint, poll_alone, request, deadline);
    if (status != SN_TIMEOUT)
        return status;
    return consumer_has_joined(consumer) ? fail(SN_TIMEOUT, "no frame has come in %d ms", timeout_ms)
                                         : session_explain_absence(consumer, timeout_ms);
}

sn_status sn_consumer_receive(sn_consumer consumer, int timeout_ms, sn_buffer *frame, sn_frame_info *info) {
    BEGIN_WITH_OUTPUT(frame);
    if (info)
        CLEAR_STRUCT(sn_frame_info, info);
    RESOLVE(consumer, c, consumer);
    struct request request = {0};
    TRY(await_frame(c, timeout_ms, &request));
    return deliver(&request, frame, info);
}

/* The consumers of one sn_consumer_receive_any, from the one whose turn it is. */
struct sources {
    size_t count;
    struct handle *pins[SN_MAX_SOURCES];
    struct endpoint *endpoints[SN_MAX_SOURCES];
    size_t indices[SN_MAX_SOURCES];
};

static void sources_unpin(struct sources *sources) {
    for (size_t i = 0; i < sources->count; i++)
        handle_unpin(&sources->pins[i]);
}

static uint64_t served_at(const struct endpoint *endpoint) {
    return ((const struct consumer *)endpoint)->served;
}

/* Keeps the sources sorted, so that the one that has waited longest comes first. */
static sn_status add_source(struct sources *sources, sn_consumer consumer, size_t index) {
    RESOLVE(consumer, c, consumer);
    size_t at = sources->count++;
    sources->pins[at] = TAKE(c_pin);
    for (; at > 0 && served_at(sources->endpoints[at - 1]) > c->served; at--) {
        sources->endpoints[at] = sources->endpoints[at - 1];
        sources->indices[at] = sources->indices[at - 1];
    }
    sources->endpoints[at] = &c->endpoint;
    sources->indices[at] = index;
    return SN_OK;
}

static size_t count_unspent(const struct sources *sources) {
    size_t count = 0;
    for (size_t i = 0; i < sources->count; i++)
        count += !((const struct consumer *)sources->endpoints[i])->is_spent;
    return count;
}

/* A consumer whose end has been reported stays in the wait, so that interrupting it still ends that. */
static enum readiness poll_in_turn(struct endpoint *endpoint, void *argument) {
    static _Atomic uint64_t turns;
    struct consumer *consumer = (struct consumer *)endpoint;
    struct request *request = argument;
    enum readiness readiness = consumer->is_spent ? FULL : consumer_poll(endpoint, request);
    if (readiness == READY) {
        consumer->served = ++turns;
        consumer->is_spent =
            consumer_has_joined(consumer) && (consumer->session->ended || request->status == SN_DEVICE_FAULT);
    }
    return readiness;
}

sn_status sn_consumer_receive_any(const sn_consumer *consumers, size_t count, int timeout_ms, size_t *source,
                                  sn_buffer *frame, sn_frame_info *info) {
    if (source)
        *source = count;
    BEGIN_WITH_OUTPUT(frame);
    if (info)
        CLEAR_STRUCT(sn_frame_info, info);
    REQUIRE(source);
    DEADLINE(deadline, timeout_ms);
    if (count > SN_MAX_SOURCES)
        return fail(SN_LIMIT, "there are %zu consumers, and the limit is %d", count, SN_MAX_SOURCES);
    __attribute__((cleanup(sources_unpin))) struct sources sources;
    sources.count = 0;
    for (size_t i = 0; i < count; i++) {
        REQUIRE(consumers);
        if (consumers[i].id)
            TRY(add_source(&sources, consumers[i], i));
    }
    struct request request = {0};
    size_t found;
    sn_status status = endpoint_wait_any(sources.endpoints, sources.count, poll_in_turn, &request, deadline, &found);
    if (status == SN_TIMEOUT)
        return fail(SN_TIMEOUT, "no frame has come from any of %zu consumers in %d ms", count_unspent(&sources),
                    timeout_ms);
    if (status == SN_LIMIT && count_unspent(&sources) == 0)
        return fail(SN_NOT_FOUND, "no consumer is left whose producer has not ended");
    if (status == SN_LIMIT)
        return fail(SN_LIMIT, "every consumer holds its max_held frames; release one");
    *source = sources.indices[found];
    return status ? status : deliver(&request, frame, info);
}

/* The consumer's public calls, and how it picks and claims a frame. */
#include "channel/consumer.h"

struct request {
    sn_status status;
    struct frame *frame;
    sn_frame_info info;
};

/* Finds the whole frame that is due: the next one, or the newest. Gives its sequence number, or 0. */
static uint64_t find_frame(const struct session *session, size_t *found) {
    bool latest = session->consumer->options.latest;
    size_t slots = session->ring.geometry.slots;
    uint64_t best = 0;
    for (size_t tried = 0, slot = session->next_slot; tried < slots; tried++, slot = slot + 1 < slots ? slot + 1 : 0) {
        uint64_t sequence = session->theirs->slots[slot].sequence;
        if (latest ? sequence < session->next_wanted || sequence <= best : sequence != session->next_wanted)
            continue;
        if (session->theirs->slots[slot].done == sequence) {
            best = sequence;
            *found = slot;
        }
        if (!latest)
            break;
    }
    return best;
}

/* A released frame counts against a latest-frame consumer's limit until its work is done. */
static bool can_take(const struct session *session, size_t slot) {
    const struct frame *frames = session->ring.frames;
    size_t held = 0;
    for (size_t i = 0; session->consumer->options.latest && i < session->ring.geometry.slots; i++)
        held += frame_is_busy(&frames[i]);
    return !frames[slot].in_use && (held == 0 || held < session->consumer->options.max_held);
}

/* Claims a slot, and then checks that the producer has not withdrawn it: see `withdraw` in ledger.c. Only a
 * latest-frame consumer can fail here, since a frame that an every-frame consumer wants is never withdrawn. */
static bool claim(struct session *session, size_t slot, uint64_t sequence) {
    session->ours->slots[slot].claim = sequence;
    if (session->theirs->slots[slot].sequence == sequence)
        return true;
    session->ours->slots[slot].claim = session->ring.frames[slot].done_value;
    wake_if_asleep(&session->waker, &session->theirs->asleep);
    return false;
}

static sn_status take(struct session *session, size_t slot, uint64_t sequence, struct request *request) {
    const struct geometry *geometry = &session->ring.geometry;
    request->frame = &session->ring.frames[slot];
    frame_acquire(request->frame, sequence);
    session->held++;
    session->next_slot = (slot + 1) % geometry->slots;
    uint64_t missed = sequence - session->next_wanted;
    session->ours->next_wanted = session->next_wanted = sequence + 1;
    if (missed > 0)
        session->ours->missed += missed;
    size_t at = slot * record_size(geometry);
    if (record_read(geometry, (const void *)((const char *)session->theirs + records_offset(geometry) + at),
                    (void *)(session->records + at), &request->info) != SN_OK)
        return fail(SN_BAD_MESSAGE, "the producer's information on frame %zu is malformed: %s", (size_t)sequence,
                    failure_reason());
    request->info.sequence = sequence;
    request->info.missed = missed;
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
    /* The producer writes these in the opposite order, so no frame is missed by seeing the end first. */
    bool gone = session->producer_is_gone || session->theirs->faulted;
    enum ending ending = session->theirs->ending;
    bool any_left = session->theirs->published >= session->next_wanted;
    size_t limit = session->consumer->options.max_held, slot = 0;
    bool may_get_more = gone ? any_left && find_frame(session, &slot) : any_left || ending == OPEN;
    if (limit > 0 && session->held == limit && !session->ended && may_get_more)
        return request
                   ? ANSWER(fail(SN_LIMIT, "the consumer holds %zu frames, which is its max_held; release one", limit))
                   : FULL;
    for (uint64_t sequence; any_left && !session->ended && (sequence = find_frame(session, &slot));) {
        if (!can_take(session, slot))
            return PENDING;
        if (!request || claim(session, slot, sequence))
            return ANSWER(take(session, slot, sequence, request));
    }
    if (!session->ended && !gone && (any_left || ending == OPEN))
        return any_left ? PENDING : IDLE;
    if (request && !session->ended)
        session->ended = ending == ENDED_WELL && !any_left ? SN_CLOSED : SN_PEER_GONE;
    return ANSWER(report_end(session));
}

static bool has_joined(const struct consumer *consumer) {
    return consumer->session && consumer->session->stage == JOINED;
}

static enum readiness poll_frame(struct endpoint *endpoint, void *argument) {
    struct consumer *consumer = (struct consumer *)endpoint;
    struct request *request = argument;
    if (!has_joined(consumer)) {
        enum readiness readiness = request             ? session_advance(consumer, &request->status)
                                   : consumer->session ? PENDING
                                                       : ABSENT;
        if (!has_joined(consumer))
            return readiness;
    }
    if (consumer->session->ring.faulted)
        return ANSWER(fail_faulted());
    enum readiness readiness = poll_ring(consumer->session, request);
    if (consumer->session->ended && consumer->options.reconnect)
        session_leave(consumer);
    return readiness;
}

static enum readiness poll_producer(struct endpoint *endpoint, void *status) {
    return session_advance((struct consumer *)endpoint, status);
}

static sn_status refuse_absent(const struct consumer *consumer, int timeout_ms) {
    explain("no producer has answered at %s in %d ms", consumer->address.socket.sun_path, timeout_ms);
    if (*consumer->obstacle)
        explain_more("; %s", consumer->obstacle);
    explain_slash(&consumer->address);
    return SN_TIMEOUT;
}

static void consumer_destroy(struct object *object) {
    endpoint_clear((struct endpoint *)object);
    free(object);
}

static void consumer_closed(struct object *object) {
    struct consumer *consumer = (struct consumer *)object;
    LOCK(&consumer->endpoint.lock);
    session_leave(consumer);
    endpoint_release(&consumer->endpoint);
}

static sn_status join(struct consumer *consumer, int timeout_ms, int64_t deadline) {
    LOCK(&consumer->endpoint.lock);
    sn_status joined = SN_OK, status = endpoint_wait(&consumer->endpoint, poll_producer, &joined, deadline);
    for (unsigned stage = ASKED; stage < JOINED;
         stage++) /* A handshake that has begun gets a moment for each answer. */
        if (status == SN_TIMEOUT && consumer->session && consumer->session->stage == stage)
            status = endpoint_wait(&consumer->endpoint, poll_producer, &joined, now() + ANSWER_GRACE);
    if (status == SN_TIMEOUT && session_advance_last(consumer, &joined) != READY)
        return refuse_absent(consumer, timeout_ms);
    return joined;
}

sn_status sn_consumer_open(const char *name, const sn_consumer_options *options, int timeout_ms, sn_consumer *out) {
    static const struct object_type type = {consumer_destroy, consumer_closed};
    BEGIN_WITH_OUTPUT(out);
    DEADLINE(deadline, timeout_ms);
    READ_STRUCT(sn_consumer_options, chosen, options);
    if (chosen.reserved)
        return fail(SN_INVALID_ARGUMENT, "the `reserved` option is not 0");
    if (chosen.device.id) {
        RESOLVE(device, checked, options->device);
        (void)checked;
    }
    NEW_OBJECT(consumer, consumer, &type);
    consumer->options = chosen;
    if (chosen.latest && chosen.max_held == 0)
        consumer->options.max_held = 2;
    TRY(endpoint_init(&consumer->endpoint, poll_frame));
    TRY(name_resolve(name, &consumer->address));
    sn_status status = chosen.reconnect ? SN_OK : join(consumer, timeout_ms, deadline);
    status = status ? status : OPEN_HANDLE(consumer, ref(consumer), out);
    if (status != SN_OK)
        consumer_closed(&consumer->endpoint.object);
    return status;
}

sn_status sn_consumer_release(sn_consumer consumer) {
    return RELEASE(consumer, consumer);
}

sn_status sn_consumer_device(sn_consumer consumer, sn_device *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(consumer, c, consumer);
    LOCK(&c->endpoint.lock);
    *out = c->device ? c->device->handle : c->options.device;
    return out->id ? SN_OK : fail(SN_NOT_FOUND, "the consumer has yet to meet a producer; receive a frame first");
}

sn_status sn_consumer_receive(sn_consumer consumer, int timeout_ms, sn_buffer *frame, sn_frame_info *info) {
    BEGIN_WITH_OUTPUT(frame);
    if (info)
        CLEAR_STRUCT(sn_frame_info, info);
    RESOLVE(consumer, c, consumer);
    DEADLINE(deadline, timeout_ms);
    UNREFFED struct frame *taken = NULL; /* declared before the lock, which dropping a frame takes */
    LOCK(&c->endpoint.lock);
    struct request request = {0};
    sn_status status = endpoint_wait(&c->endpoint, poll_frame, &request, deadline);
    taken = request.frame;
    if (status == SN_TIMEOUT)
        return has_joined(c) ? fail(SN_TIMEOUT, "no frame has come in %d ms", timeout_ms)
                             : refuse_absent(c, timeout_ms);
    TRY(status ? status : request.status);
    TRY(buffer_open(ref(taken), (struct view){0, request.info.size, !c->options.writable}, frame));
    if (info)
        WRITE_STRUCT(info, request.info);
    return SN_OK;
}

sn_status sn_consumer_descriptor(sn_consumer consumer, int *fd) {
    BEGIN_WITH_DESCRIPTOR(fd);
    RESOLVE(consumer, c, consumer);
    return endpoint_descriptor(&c->endpoint, fd);
}

sn_status sn_consumer_interrupt(sn_consumer consumer) {
    BEGIN();
    RESOLVE(consumer, c, consumer);
    endpoint_interrupt(&c->endpoint);
    return SN_OK;
}

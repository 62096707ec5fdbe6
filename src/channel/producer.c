/* The producer's public calls: creating a channel, lending frames, publishing them, and ending. */
#include "channel/producer.h"

#include <stdio.h>

enum { SLOT_ALIGNMENT = 512 };

/* A loan's done value has this bit until it is published. So if the loan is released instead, what the GPU writes to
 * `done` equals no sequence number, and no consumer mistakes the slot for a finished frame. */
#define ABANDONED (UINT64_C(1) << 63)

/* A frame's `done` cannot be queued on a stream that is being captured. Releasing the producer waits only this long for
 * such a frame, because the capture may be the caller's own. */
#define CAPTURE_PATIENCE SECOND

static struct producer *producer_of(struct ring *ring) {
    return CONTAINER_OF(ring, struct producer, ring);
}

static void close_loan(struct producer *producer, struct frame *frame) {
    producer->loans_out -= frame->loan != 0;
    frame->loan = 0;
    frame->slice_count = 0;
    endpoint_wake(&producer->endpoint);
}

static void on_returned(struct frame *frame) {
    struct producer *producer = producer_of(frame->ring);
    LOCK(&producer->endpoint.lock);
    frame->in_use = false;
    close_loan(producer, frame);
}

/* Publishing invalidates a loan's slices, so the loan keeps a list of them. */
static sn_status on_sliced(struct storage *storage, uint64_t id) {
    struct frame *frame = (struct frame *)storage;
    LOCK(&producer_of(frame->ring)->endpoint.lock);
    if (!frame->loan)
        return fail(SN_BAD_HANDLE, "`buffer` has just been published");
    for (size_t i = frame->slice_count == frame->slice_capacity ? frame->slice_count : 0; i-- > 0;)
        if (!handle_is_live(frame->slices[i]))
            frame->slices[i] = frame->slices[--frame->slice_count];
    TRY(MAKE_ROOM(frame->slices, frame->slice_count, frame->slice_capacity));
    frame->slices[frame->slice_count++] = id;
    return SN_OK;
}

static void on_faulted(struct ring *ring) {
    struct producer *producer = producer_of(ring);
    LOCK(&producer->endpoint.lock);
    producer->control->faulted = true;
    ledger_wake_for_end(producer);
}

static void on_idle(struct ring *ring) {
    struct producer *producer = producer_of(ring);
    producer_disconnect(producer, true);
    fd_close(&producer->ring_fd);
    queue_destroy(producer);
    ring_clear(ring);
    endpoint_clear(&producer->endpoint);
    free(producer);
}

static void producer_destroy(struct object *object) {
    ring_when_idle(&((struct producer *)object)->ring);
}

static void announce_end(struct producer *producer, enum ending ending, const char *reason) {
    if (producer->control->ending == OPEN) {
        snprintf(producer->control->reason, REASON_SIZE, "%s", reason);
        producer->control->ending = ending;
    }
    ledger_wake_for_end(producer);
}

static void await_frame(const struct producer *producer, size_t index, int64_t began) {
    const struct producer_slot *slot = &producer->control->slots[index];
    const struct resource *frame = &producer->ring.frames[index].storage.resource;
    while (slot->sequence && slot->sequence != slot->done && !producer->ring.faulted &&
           pause_polling(began, frame->awaits_capture ? began + CAPTURE_PATIENCE : NEVER)) {
    }
}

/* The process may exit next, so this waits until the published frames are whole. A release in a stream's callback
 * runs on the reclaimer, which must not wait, since it may be the thread that has to finish those frames. */
static void producer_closed(struct object *object) {
    struct producer *producer = (struct producer *)object;
    {
        LOCK(&producer->endpoint.lock);
        endpoint_release(&producer->endpoint);
        announce_end(producer, ENDED_WELL, "");
    }
    producer_disconnect(producer, false);
    int64_t began = now();
    for (size_t i = 0; i < producer->ring.geometry.slots && !on_reclaimer(); i++)
        await_frame(producer, i, began);
}

static sn_status check_running(const struct producer *producer) {
    if (producer->ring.faulted)
        return fail_faulted();
    return producer_has_stopped(producer) ? fail(SN_CLOSED, "the channel has been ended") : SN_OK;
}

/* Whether the producer has fewer than `count` consumers and can never get more, because it has lost its name. */
static bool is_cut_off(struct producer *producer, size_t count) {
    return producer->name_loss != SN_OK && ledger_count(producer) < count;
}

static sn_status check_reachable(struct producer *producer, size_t count) {
    TRY(check_running(producer));
    return is_cut_off(producer, count) ? fail(producer->name_loss, "%s", producer->name.loss_reason) : SN_OK;
}

struct loan_request {
    sn_status status;
    struct frame *frame;
};

/* With no request, this only tells the user's descriptor whether a loan would wait. */
static enum readiness poll_slot(struct endpoint *endpoint, void *argument) {
    struct producer *producer = (struct producer *)endpoint;
    struct loan_request *request = argument;
    bool at_limit = producer->loans_out == producer->options.loans;
    if (!request)
        return producer_has_stopped(producer) || is_cut_off(producer, 1) ? READY
               : at_limit                                                ? FULL
                                                                         : ledger_find_slot(producer, NULL);
    request->status = check_reachable(producer, 1);
    if (request->status == SN_OK && at_limit)
        request->status =
            fail(SN_LIMIT, "the `loans` option is %zu, and all are out; publish or release one", producer->loans_out);
    if (request->status != SN_OK)
        return READY;
    size_t slot;
    enum readiness readiness = ledger_find_slot(producer, &slot);
    if (readiness == READY) {
        request->frame = &producer->ring.frames[slot];
        frame_acquire(request->frame, ABANDONED | ++producer->loans_made);
        request->frame->loan = UINT64_MAX; /* until it has a handle */
        producer->loans_out++;
        producer->next_slot = (slot + 1) % producer->ring.geometry.slots;
    }
    return readiness;
}

static sn_status check_queue_options(const sn_producer_options *options) {
    if (options->queue && options->keep_last)
        return fail(SN_INVALID_ARGUMENT, "a work queue cannot have `keep_last`");
    if (!options->queue && options->max_deliveries)
        return fail(SN_INVALID_ARGUMENT, "`max_deliveries` is only for a work queue; set `queue` too");
    if (options->max_deliveries > SN_MAX_DELIVERIES)
        return fail(SN_LIMIT, "max_deliveries is %u, and the limit is %d", options->max_deliveries, SN_MAX_DELIVERIES);
    return SN_OK;
}

static sn_status choose_geometry(struct producer *producer, size_t frame_size, const sn_description *description) {
    sn_producer_options *options = &producer->options;
    const struct device *device = producer->ring.device;
    TRY(check_allocation_size(frame_size));
    options->loans = options->loans ? options->loans : 1;
    options->max_deliveries = options->max_deliveries ? options->max_deliveries : 3;
    struct geometry geometry = {.slots = options->slots ? options->slots : 8,
                                .max_parts = options->max_parts ? options->max_parts : 8,
                                .max_user_size = options->max_user_size ? options->max_user_size : 256,
                                .features = OUR_FEATURES,
                                .frame_size = frame_size,
                                .stride = round_up(frame_size, SLOT_ALIGNMENT),
                                .device = device->uuid,
                                .description_size = DESCRIPTION_HEAD + description->size};
    geometry.ring_size = round_up(geometry.stride * geometry.slots, device->page_size);
    TRY(check_geometry(&geometry));
    if ((size_t)options->loans + (options->keep_last != 0) > geometry.slots)
        return fail(SN_INVALID_ARGUMENT, "%u slots are too few for %u loans%s", geometry.slots, options->loans,
                    options->keep_last ? " and a kept frame" : "");
    producer->ring.geometry = geometry;
    return SN_OK;
}

static sn_status make_ring(struct producer *producer) {
    struct ring *ring = &producer->ring;
    ENTER(ring->device);
    UNREFFED struct physical *memory = NULL;
    TRY(physical_create(ring->device, ring->geometry.ring_size, true, &memory));
    int exported;
    TRY(physical_export(memory, &exported));
    TRY(fd_adopt(exported, &producer->ring_fd));
    TRY(control_create(ring->device, "sennet-producer", producer_control_size(&ring->geometry),
                       records_offset(&ring->geometry), &ring->control));
    producer->control = ring->control->words;
    producer->endpoint.asleep = &producer->control->asleep;
    return ring_start(ring, memory, SN_ACCESS_READ_WRITE, &producer->control->slots[0].done);
}

sn_status sn_producer_create(sn_device device, const char *name, size_t frame_size, const sn_producer_options *options,
                             sn_producer *out) {
    static const struct object_type type = {producer_destroy, producer_closed};
    static const struct ring_type ring_type = {FRAME_TYPE(on_sliced), on_returned, on_faulted, on_idle};
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    READ_STRUCT(sn_producer_options, chosen, options);
    READ_STRUCT(sn_description, description, chosen.description);
    TRY(check_queue_options(&chosen));
    TRY(description_check(&description));
    NEW_OBJECT(producer, producer, &type);
    producer->ring = (struct ring){&ring_type, &producer->endpoint.object, .device = d};
    producer->options = chosen;
    producer->name = NO_NAME;
    producer->ring_fd = producer->spare_fd = producer->queue.board_fd = -1;
    TRY(endpoint_init(&producer->endpoint, poll_slot));
    TRY(choose_geometry(producer, frame_size, &description));
    TRY(name_take(&producer->name, name, NAME_OF_CHANNEL, (struct access){chosen.allow_group, chosen.group}));
    TRY(make_ring(producer));
    description_write(&description, (void *)((char *)producer->control + description_offset(&producer->ring.geometry)));
    TRY(queue_create(producer));
    TRY(producer_listen(producer));
    return OPEN_HANDLE(producer, TAKE(producer), out);
}

sn_status sn_producer_release(sn_producer producer) {
    return RELEASE(producer, producer);
}

sn_status sn_producer_fail(sn_producer producer, const char *reason) {
    BEGIN();
    RESOLVE(producer, p, producer);
    REQUIRE(reason);
    LOCK(&p->endpoint.lock);
    announce_end(p, ENDED_BADLY, reason);
    return SN_OK;
}

static enum readiness poll_consumers(struct endpoint *endpoint, void *count) {
    struct producer *producer = (struct producer *)endpoint;
    return producer_has_stopped(producer) || producer->name_loss || ledger_count(producer) >= *(size_t *)count ? READY
                                                                                                               : IDLE;
}

sn_status sn_producer_await_consumers(sn_producer producer, int count, int timeout_ms) {
    BEGIN();
    RESOLVE(producer, p, producer);
    DEADLINE(deadline, timeout_ms);
    if (count < 0 || count > SN_MAX_CONSUMERS)
        return fail(SN_INVALID_ARGUMENT, "the count is %d, but a channel has 0 to %d consumers", count,
                    SN_MAX_CONSUMERS);
    LOCK(&p->endpoint.lock);
    sn_status status = endpoint_wait(&p->endpoint, poll_consumers, &(size_t){(size_t)count}, deadline);
    if (status == SN_TIMEOUT)
        return fail(SN_TIMEOUT, "%zu of %d consumers have joined after %d ms", ledger_count(p), count, timeout_ms);
    return status ? status : check_reachable(p, (size_t)count);
}

static sn_status explain_no_slot(struct producer *producer, int timeout_ms) {
    explain("none of the %u slots came free in %d ms", producer->ring.geometry.slots, timeout_ms);
    producer_explain_delay(producer);
    return SN_TIMEOUT;
}

sn_status sn_producer_loan(sn_producer producer, int timeout_ms, sn_buffer *frame) {
    BEGIN_WITH_OUTPUT(frame);
    RESOLVE(producer, p, producer);
    DEADLINE(deadline, timeout_ms);
    UNREFFED struct frame *taken = NULL; /* declared before the lock, which dropping a frame takes */
    LOCK(&p->endpoint.lock);
    struct loan_request request;
    sn_status status = endpoint_wait(&p->endpoint, poll_slot, &request, deadline);
    TRY(status == SN_TIMEOUT ? explain_no_slot(p, timeout_ms) : status ? status : request.status);
    taken = request.frame;
    TRY(buffer_open(ref(taken), (struct view){.size = p->ring.geometry.frame_size}, frame));
    taken->loan = frame->id;
    return SN_OK;
}

static sn_status publish(sn_producer producer, sn_buffer frame, const sn_frame_info *info, uint64_t *sequence) {
    RESOLVE(producer, p, producer);
    /* This pin is the frame's last reference. Dropping it, when the call returns, queues the write of `done`. */
    RESOLVE_STORAGE(storage, frame);
    READ_STRUCT(sn_frame_info, given, info);
    LOCK(&p->endpoint.lock);
    struct frame *loan = (struct frame *)storage;
    if (!storage->is_frame || loan->ring != &p->ring || loan->loan != frame.id)
        return fail(SN_INVALID_ARGUMENT,
                    "`frame` is not a loan from this producer (for a part of one, set the info's size)");
    TRY(check_running(p));
    if (!resource_is_used(&storage->resource))
        return fail(SN_INVALID_ARGUMENT,
                    "no stream has used the frame; name the one that writes it, with sn_buffer_address");
    const struct geometry *geometry = &p->ring.geometry;
    size_t slot = (size_t)(loan - p->ring.frames);
    TRY(record_write(geometry, &given,
                     (void *)((char *)p->control + records_offset(geometry) + slot * record_size(geometry))));
    for (size_t i = 0; i < loan->slice_count; i++)
        handle_close(loan->slices[i]);
    handle_close(frame.id);
    close_loan(p, loan);
    p->control->slots[slot].sequence = loan->done_value = ++p->published;
    queue_offer(p, slot);
    p->control->published = *sequence = p->published;
    ledger_wake_members(p);
    return SN_OK;
}

sn_status sn_producer_publish(sn_producer producer, sn_buffer frame, const sn_frame_info *info) {
    BEGIN();
    return publish(producer, frame, info, &(uint64_t){0});
}

sn_status sn_producer_publish_numbered(sn_producer producer, sn_buffer frame, const sn_frame_info *info,
                                       uint64_t *sequence) {
    BEGIN_WITH_OUTPUT(sequence);
    return publish(producer, frame, info, sequence);
}

static enum readiness poll_drained(struct endpoint *endpoint, void *argument) {
    struct producer *producer = (struct producer *)endpoint;
    sn_status *status = argument;
    enum readiness readiness = ledger_find_drained(producer);
    *status = readiness == READY ? check_running(producer) : check_reachable(producer, 1);
    return *status == SN_OK ? readiness : READY;
}

sn_status sn_producer_drain(sn_producer producer, int timeout_ms) {
    BEGIN();
    RESOLVE(producer, p, producer);
    DEADLINE(deadline, timeout_ms);
    LOCK(&p->endpoint.lock);
    sn_status found = SN_OK, status = endpoint_wait(&p->endpoint, poll_drained, &found, deadline);
    if (status == SN_TIMEOUT) {
        explain("some frames are still unfinished after %d ms", timeout_ms);
        producer_explain_delay(p);
    }
    return status ? status : found;
}

sn_status sn_producer_take_dropped(sn_producer producer, uint64_t *sequences, size_t capacity, size_t *count) {
    BEGIN_WITH_OUTPUT(count);
    RESOLVE(producer, p, producer);
    REQUIRE(sequences);
    LOCK(&p->endpoint.lock);
    *count = queue_take_dropped(p, sequences, capacity);
    return SN_OK;
}

sn_status sn_producer_descriptor(sn_producer producer, int *fd) {
    BEGIN_WITH_DESCRIPTOR(fd);
    RESOLVE(producer, p, producer);
    return endpoint_descriptor(&p->endpoint, fd);
}

sn_status sn_producer_interrupt(sn_producer producer) {
    BEGIN();
    RESOLVE(producer, p, producer);
    endpoint_interrupt(&p->endpoint);
    return SN_OK;
}

sn_status sn_producer_stats(sn_producer producer, sn_channel_stats *stats) {
    BEGIN_WITH_STRUCT(sn_channel_stats, stats);
    RESOLVE(producer, p, producer);
    sn_channel_stats ours;
    LOCK(&p->endpoint.lock);
    producer_stats(p, &ours);
    WRITE_STRUCT(stats, ours);
    return SN_OK;
}

/* The producer's side of a work queue: putting frames on the board, and settling them once their workers are done.
 *
 * Any worker can write to the board, so nothing read from it is used as an index or a size. */
#include "channel/producer.h"

sn_status queue_create(struct producer *producer) {
    struct queue *queue = &producer->queue;
    if (!producer->options.queue)
        return SN_OK;
    if (!(queue->drops = malloc(SN_MAX_DROPPED * sizeof *queue->drops)))
        return fail_no_memory();
    return control_file_create("sennet-board", board_size(&producer->ring.geometry), true, &queue->board_fd,
                               (void **)&queue->board);
}

void queue_destroy(struct producer *producer) {
    peer_control_unmap(producer->queue.board, board_size(&producer->ring.geometry));
    fd_close(&producer->queue.board_fd);
    free(producer->queue.drops);
}

static size_t ticket_count(const struct producer *producer) {
    return producer->queue.board ? producer->ring.geometry.slots : 0;
}

/* Gives null if that worker has gone. The number is not 0. */
static const struct connection *find_worker(const struct producer *producer, uint32_t number) {
    for (size_t i = 0; i < producer->member_count; i++)
        if (producer->members[i]->worker_number == number)
            return producer->members[i];
    return NULL;
}

static bool is_seat_taken(const struct producer *producer, uint32_t number) {
    for (size_t i = 0; i < producer->member_count; i++) {
        uint32_t other = producer->members[i]->worker_number;
        if (other != 0 && other % SN_MAX_CONSUMERS == number % SN_MAX_CONSUMERS)
            return true;
    }
    return false;
}

void queue_add_worker(struct producer *producer, struct connection *worker) {
    struct queue *queue = &producer->queue;
    if (!worker->terms.worker)
        return;
    do
        queue->last_worker_number = queue->last_worker_number % MAX_WORKER_NUMBER + 1;
    while (is_seat_taken(producer, queue->last_worker_number));
    worker->worker_number = queue->last_worker_number;
    queue->board->seats[worker->worker_number % SN_MAX_CONSUMERS] = worker->worker_number;
    queue->board->workers++;
}

/* Gives the worker that has finished a slot's frame and still keeps the slot, or null. */
static const struct connection *find_keeper(const struct producer *producer, size_t slot) {
    uint64_t ticket = producer->queue.board->tickets[slot];
    const struct connection *worker = ticket_worker(ticket) ? find_worker(producer, ticket_worker(ticket)) : NULL;
    return worker && worker->control->slots[slot].finished == ticket ? worker : NULL;
}

static enum readiness clear_ticket(struct producer *producer, size_t slot) {
    producer->queue.board->tickets[slot] = 0;
    endpoint_wake(&producer->endpoint);
    return READY;
}

/* What the worker has finished counts first. The rest then has no worker, and is put back. */
void queue_remove_worker(struct producer *producer, struct connection *worker) {
    if (!worker->worker_number)
        return;
    if (!producer_has_stopped(producer)) /* After the end, workers go on with what remains. */
        producer->queue.board->seats[worker->worker_number % SN_MAX_CONSUMERS] = 0;
    queue_settle_all(producer);
    for (size_t slot = 0; slot < ticket_count(producer); slot++)
        if (find_keeper(producer, slot) == worker) {
            producer->queue.finished++;
            clear_ticket(producer, slot);
        }
    worker->worker_number = 0;
    producer->queue.board->workers--;
    queue_settle_all(producer);
}

void queue_offer(struct producer *producer, size_t slot) {
    if (producer->queue.board)
        producer->queue.board->tickets[slot] = make_ticket(producer->control->slots[slot].sequence, 1);
}

/* Once the channel has ended, its workers may have seen the end and left, so no frame is put back. */
static enum readiness put_back_or_drop(struct producer *producer, size_t slot, uint32_t deliveries) {
    struct queue *queue = &producer->queue;
    uint64_t sequence = producer->control->slots[slot].sequence;
    if (deliveries >= producer->options.max_deliveries || producer_has_stopped(producer)) {
        queue->drops[queue->dropped++ % SN_MAX_DROPPED] = sequence;
        return clear_ticket(producer, slot);
    }
    queue->redelivered++;
    queue->board->tickets[slot] = make_ticket(sequence, deliveries + 1);
    ledger_wake_members(producer);
    return IDLE;
}

enum readiness queue_settle(struct producer *producer, size_t slot) {
    uint64_t ticket = producer->queue.board ? producer->queue.board->tickets[slot] : 0;
    if (ticket_worker(ticket) == 0)
        return ticket == 0 ? READY : IDLE;
    const struct connection *worker = find_worker(producer, ticket_worker(ticket));
    const struct consumer_slot *words = worker ? &worker->control->slots[slot] : NULL;
    if (words && words->done != ticket)
        return words->released == ticket ? PENDING : IDLE;
    if (!words || (words->handed_back == ticket && words->finished != ticket))
        return put_back_or_drop(producer, slot, ticket_delivery(ticket));
    producer->queue.finished++;
    return clear_ticket(producer, slot);
}

/* A frame that is PENDING wakes nobody when it finishes, but while another is IDLE that does not matter. */
enum readiness queue_settle_all(struct producer *producer) {
    enum readiness readiness = READY;
    for (size_t slot = 0; slot < ticket_count(producer); slot++) {
        enum readiness settled = queue_settle(producer, slot);
        readiness = latest_of(readiness, find_keeper(producer, slot) ? READY : settled);
    }
    return readiness;
}

bool queue_awaits_hand_back(const struct producer *producer) {
    for (size_t slot = 0; slot < ticket_count(producer); slot++) {
        uint64_t ticket = producer->queue.board->tickets[slot];
        const struct connection *worker = ticket_worker(ticket) ? find_worker(producer, ticket_worker(ticket)) : NULL;
        if (worker && worker->control->slots[slot].handed_back == ticket &&
            worker->control->slots[slot].released == ticket)
            return true;
    }
    return false;
}

uint64_t queue_count_finished(const struct producer *producer) {
    uint64_t count = producer->queue.finished;
    for (size_t slot = 0; slot < ticket_count(producer); slot++)
        count += find_keeper(producer, slot) != NULL;
    return count;
}

size_t queue_count_waiting(const struct producer *producer) {
    size_t count = 0;
    for (size_t slot = 0; slot < ticket_count(producer); slot++)
        count += ticket_is_waiting(producer->queue.board->tickets[slot]);
    return count;
}

size_t queue_take_dropped(struct producer *producer, uint64_t *sequences, size_t capacity) {
    struct queue *queue = &producer->queue;
    queue_settle_all(producer);
    queue->drops_passed = queue->dropped - smaller(queue->dropped - queue->drops_passed, SN_MAX_DROPPED);
    size_t count = smaller(queue->dropped - queue->drops_passed, capacity);
    for (size_t i = 0; i < count; i++)
        sequences[i] = queue->drops[queue->drops_passed++ % SN_MAX_DROPPED];
    return count;
}

/* The producer's side of the handshake, and of each consumer's end. It all runs on the watcher, so consumers come and
 * go whatever the producer's own threads are doing. */
#include <stdio.h>
#include <sys/socket.h>

#include "channel/producer.h"

enum { MAX_GUESTS = 4 * SN_MAX_CONSUMERS };
#define SILENCE_LIMIT (2 * SECOND)
#define EXEC_QUARANTINE (900 * MILLISECOND)

static void drop(struct guest *guest) {
    struct producer *producer = guest->producer;
    {
        LOCK(&producer->end.lock);
        ledger_dismiss(producer, guest);
    }
    watch_close(&guest->socket);
    watch_close(&guest->death);
    fd_close(&guest->bell.fd);
    peer_page_unmap(guest->page, consumer_page_size(&producer->ring.geometry));
    link_remove(&guest->link);
    producer->guest_count--;
    free(guest);
}

static void on_death(struct watch *watch) {
    drop(CONTAINER_OF(watch, struct guest, death));
}

static void on_quarantine_over(struct watch *watch) {
    drop(CONTAINER_OF(watch, struct guest, socket));
}

/* A dying process's kernels outlive its socket. They may write to its frames, or make something of them that a later
 * stage will take for whole, so its slots stay its own until they have stopped. Its pidfd tells when, unless it has
 * none or has called exec. */
static bool linger(struct guest *guest) {
    LOCK(&guest->producer->end.lock);
    if (!guest->wants || guest->page->faulted || frames_held_by(guest) == 0)
        return false;
    guest->wants = HAS_LEFT;
    guest->is_dying = true;
    end_wake(&guest->producer->end);
    watch_close(&guest->socket);
    return watch_timer(&guest->socket, guest->death.fd < 0 ? QUARANTINE : EXEC_QUARANTINE, on_quarantine_over) == SN_OK;
}

static sn_status send_ring(struct guest *guest) {
    struct producer *producer = guest->producer;
    guest->has_asked = true;
    watch_close(&guest->death); /* Starting CUDA and mapping the ring may take it a long time. */
    struct message answer = {.type = RING};
    answer.ring = producer->ring.geometry;
    int fds[] = {producer->ring_fd, producer->ring.page->fd, producer->end.bell, own_pidfd()};
    return channel_send(guest->socket.fd, &answer, fds, COUNT_OF(fds)) ? SN_OK : fail_errno("it cannot send the ring");
}

static sn_status welcome(struct guest *guest, struct terms terms, struct fds *fds) {
    struct producer *producer = guest->producer;
    if (!bell_accept(&guest->bell, fds_take(fds, 1)) || (terms.latest && terms.max_held == 0))
        return fail(SN_BAD_MESSAGE, "the request to join is malformed");
    TRY(peer_page_map(fds->items[0], consumer_page_size(&producer->ring.geometry), (const void **)&guest->page));
    if (fds->count > 2)
        TRY(watch_open(&guest->death, fds_take(fds, 2), on_death));
    guest->terms = terms;
    LOCK(&producer->end.lock);
    TRY(ledger_admit(producer, guest));
    struct message answer = {.type = WELCOME};
    answer.first_sequence = guest->wants;
    return channel_send(guest->socket.fd, &answer, NULL, 0) ? SN_OK : SN_CLOSED;
}

static sn_status send_stats(struct guest *guest) {
    struct message answer = {.type = STATS};
    LOCK(&guest->producer->end.lock);
    ledger_stats(guest->producer, &answer.stats);
    channel_send(guest->socket.fd, &answer, NULL, 0);
    return SN_CLOSED;
}

static sn_status serve(struct guest *guest) {
    struct producer *producer = guest->producer;
    RECEIVED_FDS(fds);
    struct message request;
    TRY(channel_receive(guest->socket.fd, &request, &fds));
    if (guest->page)
        return fail(SN_BAD_MESSAGE, "a member has nothing to say");
    if (!claim_admits(&producer->claim, guest->socket.fd, &guest->process))
        return fail(SN_DENIED, "it admits only its own user%s", producer->claim.allow_group ? " and group" : "");
    if (request.type == OBSERVE)
        return send_stats(guest);
    if (producer->page->ending != OPEN || producer->ring.faulted) /* It will try again, and find our successor. */
        return SN_CLOSED;
    if (request.type == ASK && !guest->has_asked)
        return send_ring(guest);
    if (request.type == JOIN && guest->has_asked)
        return welcome(guest, request.join, &fds);
    return fail(SN_BAD_MESSAGE, "message %u is out of turn", request.type);
}

static void on_message(struct watch *watch) {
    struct guest *guest = CONTAINER_OF(watch, struct guest, socket);
    sn_status status;
    while ((status = serve(guest)) == SN_OK) {
    }
    if (status == SN_TIMEOUT)
        return;
    if (status != SN_CLOSED) {
        struct message answer = {.type = REFUSED, .status = status};
        snprintf(answer.reason, sizeof answer.reason, "%s", failure_reason());
        channel_send(watch->fd, &answer, NULL, 0);
    }
    if (!linger(guest))
        drop(guest);
}

static sn_status add_guest(struct producer *producer, int *socket) {
    struct guest *oldest = NULL;
    EACH(guest, waiting, producer->guest_count == MAX_GUESTS ? producer->guests : NULL)
        oldest = waiting->page ? oldest : waiting;
    if (oldest)
        drop(oldest);
    NEW(guest, guest);
    *guest = (struct guest){.producer = producer, .socket = NO_WATCH, .death = NO_WATCH, .bell.fd = -1};
    link_add(&producer->guests, &guest->link);
    if (++producer->guest_count > MAX_GUESTS || watch_open(&guest->socket, fd_take(socket), on_message) != SN_OK ||
        watch_timer(&guest->death, SILENCE_LIMIT, on_death) != SN_OK)
        drop(guest);
    return SN_OK;
}

/* Whoever is turned away or left waiting here tries again by itself. */
static void on_knock(struct watch *watch) {
    for (;;) {
        CLOSED int socket = FD_OPEN(accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC));
        if (socket < 0)
            return;
        add_guest(CONTAINER_OF(watch, struct producer, door), &socket);
    }
}

sn_status door_open(struct producer *producer, int listener) {
    LOCK(&watcher_lock);
    return watch_open(&producer->door, listener, on_knock);
}

void door_close(struct producer *producer, bool everyone) {
    claim_drop(&producer->claim);
    LOCK(&watcher_lock);
    watch_close(&producer->door);
    EACH(guest, guest, producer->guests)
        if (everyone || !guest->page)
            drop(guest);
}

#include <poll.h>

#include "channel/consumer.h"

/* A dead producer's forked child can keep its socket open and never answer. */
#define ANSWER_LIMIT SECOND
/* A whole handshake is costly for both sides. */
#define PAUSE_AFTER_REFUSAL (250 * MILLISECOND)

static struct session *session_of(struct ring *ring) {
    return CONTAINER_OF(ring, struct session, ring);
}

static void on_returned(struct frame *frame) {
    struct session *session = session_of(frame->ring);
    LOCK(&session->consumer->endpoint.lock);
    frame->in_use = false;
    session->held--;
    session->ours->slots[frame - session->ring.frames].released = frame->done_value;
    wake_if_asleep(&session->waker, &session->theirs->asleep);
    if (session->held + 1 == session->consumer->options.max_held)
        endpoint_wake(&session->consumer->endpoint);
}

/* This and the next run without the consumer's lock, which a handshake holds while it is in the driver. */
static void on_faulted(struct ring *ring) {
    struct session *session = session_of(ring);
    session->ours->faulted = true;
    wake_fd_signal(session->waker.fd);
    wake_fd_signal(session->consumer->endpoint.wake_fd);
}

static void note_gone(struct session *session) {
    session->producer_is_gone = true;
    wake_fd_signal(session->consumer->endpoint.wake_fd);
}

static void on_hang_up(struct watch *watch) {
    note_gone(CONTAINER_OF(watch, struct session, hang_up));
}

static void on_death(struct watch *watch) {
    note_gone(CONTAINER_OF(watch, struct session, death));
}

static void on_idle(struct ring *ring) {
    struct session *session = session_of(ring);
    {
        LOCK(&watcher_lock);
        watch_close(&session->hang_up);
        watch_close(&session->death);
    }
    fd_close(&session->socket);
    fd_close(&session->pidfd);
    fd_close(&session->waker.fd);
    peer_control_unmap(session->theirs, producer_control_size(&ring->geometry));
    ring_clear(ring);
    free(session->records);
    unref(session->consumer);
    free(session);
}

static void session_destroy(struct object *object) {
    ring_when_idle(&((struct session *)object)->ring);
}

void session_leave(struct consumer *consumer) {
    struct session *session = TAKE(consumer->session);
    if (session && session->stage == JOINED) {
        session->ours->next_wanted = HAS_LEFT;
        session->ours->asleep = 0;
        wake_if_asleep(&session->waker, &session->theirs->asleep);
        endpoint_set_sleep_word(&consumer->endpoint, NULL);
    }
    unref(session);
}

static sn_status say(int socket, struct message *message, const int *fds, size_t count) {
    if (channel_send(socket, message, fds, count))
        return SN_OK;
    return errno == EPIPE || errno == ECONNRESET ? SN_CLOSED : fail_errno("cannot write to the producer");
}

/* Here and below, SN_CLOSED means that there is no producer for now, and SN_TIMEOUT that it has yet to answer. */
static sn_status ask(struct consumer *consumer) {
    static const struct object_type type = {.destroy = session_destroy};
    static const struct ring_type ring_type = {FRAME_TYPE(NULL), on_returned, on_faulted, on_idle};
    CLOSED int socket = -1;
    if (now() >= consumer->retry_at)
        TRY(name_connect(&consumer->address, &socket));
    if (socket < 0)
        return SN_CLOSED;
    NEW(session, session);
    *session = (struct session){.consumer = ref(consumer),
                                .ring = {&ring_type, &session->object},
                                .asked_at = now(),
                                .socket = fd_take(&socket),
                                .pidfd = -1,
                                .hang_up = NO_WATCH,
                                .death = NO_WATCH,
                                .waker.fd = -1};
    object_init(&session->object, &type);
    consumer->session = session;
    return say(session->socket, &(struct message){.type = ASK}, NULL, 0);
}

static sn_status map_ring(struct session *session, int fd) {
    struct ring *ring = &session->ring;
    const sn_consumer_options *options = &session->consumer->options;
    struct device *home;
    TRY(device_with_uuid(ring->geometry.device, &home));
    TRY(device_choose(options->device, home, &ring->device));
    ENTER(ring->device);
    size_t size = consumer_control_size(&ring->geometry);
    TRY(control_create(ring->device, "sennet-consumer", size, size, &ring->control));
    session->ours = ring->control->words;
    session->ours->magic = CHANNEL_MAGIC;
    UNREFFED struct physical *memory = NULL;
    sn_status status = physical_import(home, fd, ring->geometry.ring_size, &memory);
    status = status ? status
                    : ring_start(ring, memory, options->writable ? SN_ACCESS_READ_WRITE : SN_ACCESS_READ,
                                 &session->ours->slots[0].done);
    return status == SN_INVALID_ARGUMENT ? SN_BAD_MESSAGE : status;
}

static sn_status apply(struct session *session, const struct geometry *geometry, struct fds *fds) {
    const struct consumer *consumer = session->consumer;
    if (check_geometry(geometry) != SN_OK || !waker_adopt(&session->waker, fds_take(fds, 2)))
        return fail(SN_BAD_MESSAGE, "the producer's description of its ring is malformed");
    session->ring.geometry = *geometry;
    session->pidfd = fds_take(fds, 3);
    TRY(peer_control_map(fds->items[1], producer_control_size(geometry), (const void **)&session->theirs));
    // NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): a record is never empty
    if (!(session->records = calloc(geometry->slots, record_size(geometry))))
        return fail_no_memory();
    TRY(map_ring(session, fds->items[0]));
    session->stage = APPLIED;
    struct message request = {.type = JOIN};
    request.join = (struct terms){consumer->options.latest, consumer->options.max_held, consumer->options.writable};
    CLOSED int control = fd_take(&session->ring.control->fd);
    int ours[] = {control, consumer->endpoint.wake_fd, own_pidfd()};
    return say(session->socket, &request, ours, COUNT_OF(ours));
}

static sn_status watch_producer(struct session *session) {
    LOCK(&watcher_lock);
    TRY(watch_open(&session->hang_up, fd_take(&session->socket), on_hang_up));
    return session->pidfd < 0 ? SN_OK : watch_open(&session->death, fd_take(&session->pidfd), on_death);
}

static sn_status step(struct consumer *consumer) {
    struct session *session = consumer->session;
    if (!session)
        return ask(consumer);
    RECEIVED_FDS(fds);
    struct message answer;
    /* In this order, a welcome from a producer that has ended since is still read. */
    bool hopeless = session->stage == ASKED ? now() - session->asked_at > ANSWER_LIMIT
                                            : poll(&(struct pollfd){session->pidfd, POLLIN, 0}, 1, 0) > 0;
    sn_status status = channel_receive(session->socket, &answer, &fds);
    if (status == SN_TIMEOUT && hopeless)
        return SN_CLOSED;
    TRY(status);
    if (answer.type != (session->stage == ASKED ? RING : WELCOME))
        return fail(SN_BAD_MESSAGE, "the producer's message %u is out of turn", answer.type);
    if (answer.type == RING)
        return apply(session, &answer.ring, &fds);
    TRY(watch_producer(session));
    session->next_wanted = answer.first_sequence ? answer.first_sequence : 1;
    session->stage = JOINED;
    consumer->device = session->ring.device;
    endpoint_set_sleep_word(&consumer->endpoint, &session->ours->asleep);
    return SN_OK;
}

enum readiness session_advance(struct consumer *consumer, sn_status *status) {
    sn_status result = SN_OK;
    while (result == SN_OK && (!consumer->session || consumer->session->stage != JOINED))
        result = step(consumer);
    if (result == SN_TIMEOUT)
        return PENDING;
    if (result != SN_OK && (result != SN_CLOSED || (consumer->session && consumer->session->stage == APPLIED)))
        consumer->retry_at = now() + PAUSE_AFTER_REFUSAL;
    if (result != SN_OK)
        session_leave(consumer);
    if (result == SN_CLOSED)
        return ABSENT;
    if (result != SN_OK)
        explain_more(" [channel %s]", consumer->address.sun_path);
    *status = result;
    return READY;
}

sn_status sn_channel_observe(const char *name, int timeout_ms, sn_channel_stats *stats) {
    BEGIN_WITH_STRUCT(sn_channel_stats, stats);
    DEADLINE(deadline, timeout_ms);
    struct sockaddr_un address;
    TRY(name_resolve(name, &address));
    CLOSED int socket = -1;
    TRY(name_connect(&address, &socket));
    struct message message = {.type = OBSERVE};
    sn_status status = socket >= 0 ? say(socket, &message, NULL, 0) : errno == EAGAIN ? SN_TIMEOUT : SN_CLOSED;
    RECEIVED_FDS(fds);
    if (status == SN_OK) {
        await_fd(socket, POLLIN, later(deadline, now() + ANSWER_GRACE));
        status = channel_receive(socket, &message, &fds);
    }
    if (status == SN_CLOSED)
        return fail(SN_NOT_FOUND, "there is no producer at %s", address.sun_path);
    if (status == SN_TIMEOUT)
        return fail(SN_TIMEOUT, "the producer at %s has not answered in %d ms", address.sun_path, timeout_ms);
    TRY(status);
    if (message.type != STATS || message.stats.consumer_count > SN_MAX_CONSUMERS)
        return fail(SN_BAD_MESSAGE, "the producer's statistics are malformed");
    WRITE_STRUCT(stats, message.stats);
    return SN_OK;
}

sn_status sn_channel_list(void (*found)(const char *name, void *argument), void *argument) {
    BEGIN();
    REQUIRE(found);
    return list_channels(found, argument);
}

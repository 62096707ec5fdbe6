/* The consumer's side of the handshake, and of leaving. */
#include <stdio.h>
#include <sys/socket.h>

#include "channel/consumer.h"

/* How long to wait for RING before connecting again. A dead producer's forked child can keep its socket open. */
#define ANSWER_LIMIT SECOND
/* A whole handshake is costly for both sides, so it is not repeated at once. */
#define PAUSE_AFTER_REFUSAL (250 * MILLISECOND)

#define SILENT_OWNER "a process has the name, but it may be busy, stopped, or out of descriptors (ulimit -n)"

static void on_returned(struct frame *frame) {
    struct session *session = session_of(frame->ring);
    LOCK(&session->consumer->endpoint.lock);
    frame->in_use = false;
    session->held--;
    struct consumer_slot *words = &session->ours->slots[frame - session->ring.frames];
    words->released = frame->done_value;
    wake_if_asleep(&session->waker, &session->theirs->asleep);
    if (words->handed_back == frame->done_value) {
        frame->returned_at = now();
        worker_nudge(session);
    }
    if (session->held + 1 == session->consumer->options.max_held)
        endpoint_wake(&session->consumer->endpoint);
}

/* This and note_gone cannot take the consumer's lock, which comes before the locks that their callers hold. */
static void on_faulted(struct ring *ring) {
    struct session *session = session_of(ring);
    session->ours->faulted = true;
    wake_fd_signal(session->waker.fd);
    worker_nudge(session);
    wake_fd_signal(session->consumer->endpoint.wake_fd);
}

static void note_gone(struct session *session) {
    session->producer_is_gone = true;
    wake_fd_signal(session->consumer->endpoint.wake_fd);
}

/* Only a hang-up counts. The socket is also readable if session_advance_last has shut it for reading. */
static void on_socket_event(struct watch *watch) {
    if (watch->has_hung_up)
        note_gone(CONTAINER_OF(watch, struct session, socket));
}

static void on_death(struct watch *watch) {
    note_gone(CONTAINER_OF(watch, struct session, pidfd));
}

static void on_idle(struct ring *ring) {
    struct session *session = session_of(ring);
    {
        LOCK(&watcher_lock);
        if (session->socket.fd >= 0) /* The producer must stop reading our block, even if a child has the socket. */
            shutdown(session->socket.fd, SHUT_RDWR);
        watch_close(&session->socket);
        watch_close(&session->pidfd);
    }
    fd_close(&session->waker.fd);
    peer_control_unmap(session->theirs, producer_control_size(&ring->geometry));
    peer_control_unmap(session->board, board_size(&ring->geometry));
    control_keep_as_spare(TAKE(ring->control));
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

/* From here on, SN_CLOSED means that there is no producer to join for now, and SN_TIMEOUT that it has yet to answer. */

/* Turns a failure that should pass by itself into SN_CLOSED, and keeps its message in case the time runs out. */
static sn_status try_again_later(struct consumer *consumer) {
    snprintf(consumer->obstacle, sizeof consumer->obstacle, "%s", failure_reason());
    consumer->retry_at = now() + NAME_RETRY;
    return SN_CLOSED;
}

static sn_status ask(struct consumer *consumer) {
    static const struct object_type type = {.destroy = session_destroy};
    static const struct ring_type ring_type = {FRAME_TYPE(NULL), on_returned, on_faulted, on_idle, true};
    if (now() < consumer->retry_at)
        return SN_CLOSED;
    CLOSED int socket = -1;
    TRY(name_connect(&consumer->address, &socket));
    if (socket < 0 || !*consumer->obstacle) /* The cause of a refusal stands until this try has its own outcome. */
        snprintf(consumer->obstacle, sizeof consumer->obstacle, "%s",
                 socket >= 0 || errno == EAGAIN ? SILENT_OWNER : "");
    if (socket < 0)
        return SN_CLOSED;
    NEW(session, session);
    *session = (struct session){.consumer = ref(consumer),
                                .ring = {&ring_type, &session->object},
                                .asked_at = now(),
                                .socket.fd = fd_take(&socket),
                                .pidfd = NO_WATCH,
                                .waker.fd = -1};
    object_init(&session->object, &type);
    consumer->session = session;
    return channel_request(session->socket.fd, &(struct message){.type = ASK}, NULL, 0);
}

static sn_status map_ring(struct session *session, int fd) {
    struct ring *ring = &session->ring;
    const sn_consumer_options *options = &session->consumer->options;
    struct device *home;
    TRY(device_with_uuid(ring->geometry.device, &home));
    TRY(device_choose(options->device, home, &ring->device));
    ENTER(ring->device);
    TRY(control_reuse_or_create(ring->device, consumer_control_size(&ring->geometry), &ring->control));
    session->ours = ring->control->words;
    session->ours->magic = CHANNEL_MAGIC;
    UNREFFED struct physical *memory = NULL;
    sn_status status = physical_import(home, fd, ring->geometry.ring_size, &memory);
    status = status ? status
                    : ring_start(ring, memory, options->writable ? SN_ACCESS_READ_WRITE : SN_ACCESS_READ,
                                 &session->ours->slots[0].done);
    return status == SN_INVALID_ARGUMENT ? SN_BAD_MESSAGE : status;
}

/* Mapping may have to start CUDA, which takes long. The consumer's other threads must keep their timeouts meanwhile. */
static sn_status map_ring_unlocked(struct session *session, int fd) {
    struct consumer *consumer = session->consumer;
    UNREFFED struct session *kept = ref(session);
    session->stage = MAPPING;
    pthread_mutex_unlock(&consumer->endpoint.lock);
    sn_status status = map_ring(session, fd);
    pthread_mutex_lock(&consumer->endpoint.lock);
    return consumer->session == session ? status : SN_CLOSED;
}

static sn_status apply(struct session *session, const struct geometry *geometry, struct fds *fds) {
    struct consumer *consumer = session->consumer;
    struct message request = {.type = JOIN};
    const sn_consumer_options *options = &consumer->options;
    request.join = (struct terms){options->latest, options->max_held, options->writable, options->worker};
    if (check_geometry(geometry) != SN_OK || fds->count < 3)
        return fail(SN_BAD_MESSAGE, "the producer's description of its ring is malformed");
    TRY(waker_adopt(&session->waker, fds_take(fds, 2)));
    TRY(check_features(geometry, request.join));
    session->ring.geometry = *geometry;
    session->pidfd.fd = fds_take(fds, 3);
    TRY(peer_control_map(fds->items[1], producer_control_size(geometry), PROT_READ, (const void **)&session->theirs));
    // NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): a record is never empty
    if (!(session->records = calloc(geometry->slots, record_size(geometry))))
        return fail_no_memory();
    TRY(map_ring_unlocked(session, fds->items[0]));
    session->stage = APPLIED;
    int ours[] = {session->ring.control->fd, consumer->endpoint.wake_fd, own_pidfd()};
    sn_status status = channel_request(session->socket.fd, &request, ours, COUNT_OF(ours));
    return status != SN_OK && errno == ETOOMANYREFS ? try_again_later(consumer) : status;
}

static sn_status watch_producer(struct session *session) {
    LOCK(&watcher_lock);
    TRY(watch_open(&session->socket, session->socket.fd, on_socket_event));
    return session->pidfd.fd < 0 ? SN_OK : watch_open(&session->pidfd, session->pidfd.fd, on_death);
}

static sn_status receive_answer(struct session *session, struct message *answer, struct fds *fds) {
    /* This is asked first, so that a welcome from a producer that has ended since is still read. */
    bool is_hopeless =
        session->stage == ASKED ? now() - session->asked_at > ANSWER_LIMIT : fd_has_event(session->pidfd.fd, POLLIN);
    answer->type = 0;
    sn_status status = channel_receive(session->socket.fd, answer, fds);
    if (status == SN_CLOSED || (status == SN_TIMEOUT && is_hopeless)) {
        snprintf(session->consumer->obstacle, sizeof session->consumer->obstacle, "%s",
                 status == SN_CLOSED ? "" : SILENT_OWNER);
        return SN_CLOSED;
    }
    if (status == SN_LIMIT && answer->type == REFUSED && answer->refusal.is_temporary)
        return try_again_later(session->consumer);
    TRY(status);
    if (answer->type != (session->stage == ASKED ? RING : WELCOME))
        return fail(SN_BAD_MESSAGE, "the producer's message %u is out of turn", answer->type);
    return SN_OK;
}

static sn_status copy_description(struct session *session) {
    struct consumer *consumer = session->consumer;
    size_t size = session->ring.geometry.description_size;
    struct description *copy = realloc(consumer->description, size + 1);
    if (!copy)
        return fail_no_memory();
    consumer->description =
        memcpy(copy, (const char *)session->theirs + description_offset(&session->ring.geometry), size);
    consumer->description_size = size;
    return SN_OK;
}

static sn_status accept_welcome(struct session *session, struct welcome welcome, const struct fds *fds) {
    struct consumer *consumer = session->consumer;
    if (consumer->options.worker) {
        if (fds->count < 1 || welcome.worker_number == 0 || welcome.worker_number > MAX_WORKER_NUMBER)
            return fail(SN_BAD_MESSAGE, "the producer's welcome is malformed");
        TRY(peer_control_map(fds->items[0], board_size(&session->ring.geometry), PROT_READ | PROT_WRITE,
                             (const void **)&session->board));
    }
    TRY(watch_producer(session));
    TRY(copy_description(session));
    session->worker_number = consumer->options.worker ? welcome.worker_number : 0;
    session->next_wanted = welcome.first_sequence ? welcome.first_sequence : 1;
    session->stage = JOINED;
    consumer->device = session->ring.device;
    consumer->next_pause = 0;
    strcpy(consumer->obstacle, "");
    endpoint_set_sleep_word(&consumer->endpoint, &session->ours->asleep);
    return SN_OK;
}

static sn_status step(struct consumer *consumer) {
    struct session *session = consumer->session;
    if (!session)
        return ask(consumer);
    if (session->stage == MAPPING)
        return SN_TIMEOUT;
    RECEIVED_FDS(fds);
    struct message answer;
    TRY(receive_answer(session, &answer, &fds));
    return answer.type == RING ? apply(session, &answer.ring, &fds) : accept_welcome(session, answer.welcome, &fds);
}

/* A producer that hangs up on JOIN has no room yet, or has just died. Its successor must not be kept waiting, so the
 * pause begins at nothing, and grows each time. */
static void pause_after_hang_up(struct consumer *consumer) {
    consumer->retry_at = later(consumer->retry_at, now() + consumer->next_pause);
    consumer->next_pause = earlier(later(2 * consumer->next_pause, NAME_RETRY), PAUSE_AFTER_REFUSAL);
}

enum readiness session_advance(struct consumer *consumer, sn_status *status) {
    sn_status result = SN_OK;
    while (result == SN_OK && (!consumer->session || consumer->session->stage != JOINED))
        result = step(consumer);
    if (result == SN_TIMEOUT)
        return PENDING;
    if (result != SN_OK && result != SN_CLOSED)
        consumer->retry_at = now() + PAUSE_AFTER_REFUSAL;
    if (result == SN_CLOSED && consumer->session && consumer->session->stage == APPLIED)
        pause_after_hang_up(consumer);
    if (result != SN_OK)
        session_leave(consumer);
    if (result == SN_CLOSED)
        return ABSENT;
    if (result == SN_BAD_MESSAGE)
        explain_if_store(&consumer->address);
    if (result != SN_OK)
        explain_more(" [channel %s]", consumer->address.socket.sun_path);
    *status = result;
    return READY;
}

/* Once the socket is shut for reading, either the welcome is in it or sending one fails. */
enum readiness session_advance_last(struct consumer *consumer, sn_status *status) {
    struct session *session = consumer->session;
    if (!session || session->stage != APPLIED)
        return ABSENT;
    shutdown(session->socket.fd, SHUT_RD);
    return session_advance(consumer, status);
}

sn_status session_explain_absence(const struct consumer *consumer, int timeout_ms) {
    explain("no producer has answered at %s in %d ms", consumer->address.socket.sun_path, timeout_ms);
    if (*consumer->obstacle)
        explain_more("; %s", consumer->obstacle);
    explain_slash(&consumer->address);
    return SN_TIMEOUT;
}

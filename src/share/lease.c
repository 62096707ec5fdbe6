#include "share/lease.h"

#include <endian.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "ipc/message.h"
#include "ipc/watcher.h"
#include "runtime/core/event.h"
#include "runtime/core/fault.h"

enum { NOTE_VERSION = 1, HELLO = 1, GOODBYE = 2, RECORDER = 3 };

/* What an importer sends to the exporter. The version and the type are little-endian. */
struct note {
    uint32_t version, type;
    uint64_t token;
};

struct lease {
    struct link link;
    struct id id;
    enum grant_kind kind;
    struct object *held;
    const struct object *group; /* the grant's, which `held` keeps alive */
    uint64_t base_offset;
    struct watch socket;
    struct link *holders;
    size_t unwatched;      /* importers with no pidfd that have not said goodbye */
    bool has_unread_notes; /* of another version, so there may be importers that we know nothing of */
    struct fault_watch fault;
    struct job job;
};

/* One import, by a process whose pidfd we have. */
struct holder {
    struct link link;
    struct lease *lease;
    uint64_t token;
    bool may_record;
    struct watch death;
};

static struct link *leases; /* watcher_lock guards the list, and every lease in it */

static bool let_go(struct job *job) {
    struct lease *lease = CONTAINER_OF(job, struct lease, job);
    if ((lease->unwatched > 0 || lease->has_unread_notes) && now() - job->submitted < QUARANTINE)
        return false;
    fault_watch_stop(&lease->fault);
    unref(lease->held);
    free(lease);
    return true;
}

static void end_if_unheld(struct lease *lease) {
    if (lease->socket.fd >= 0 || lease->holders)
        return;
    link_remove(&lease->link);
    reclaimer_submit(&lease->job, let_go);
}

static void drop_holder(struct holder *holder) {
    watch_close(&holder->death);
    link_remove(&holder->link);
    free(holder);
}

static void holder_died(struct watch *watch) {
    struct holder *holder = CONTAINER_OF(watch, struct holder, death);
    struct lease *lease = holder->lease;
    if (holder->may_record)
        event_note_lost_importer((struct event *)lease->held);
    drop_holder(holder);
    end_if_unheld(lease);
}

static sn_status add_holder(struct lease *lease, uint64_t token, struct fds *fds) {
    FREED NEW(holder, holder);
    holder->lease = lease;
    holder->token = token;
    TRY(watch_open(&holder->death, fds_take(fds, 0), holder_died));
    link_add(&lease->holders, &TAKE(holder)->link);
    return SN_OK;
}

static struct holder *find_holder(struct lease *lease, uint64_t token) {
    EACH(holder, holder, lease->holders)
        if (holder->token == token)
            return holder;
    return NULL;
}

/* A type that we do not know is ignored, which lets version 1 grow. */
static void take_note(struct lease *lease, const struct note *note, struct fds *fds) {
    uint32_t type = le32toh(note->type);
    if (type == HELLO) {
        lease->unwatched += add_holder(lease, note->token, fds) != SN_OK;
        return;
    }
    struct holder *holder = find_holder(lease, note->token);
    if (type == RECORDER && holder)
        holder->may_record = lease->kind == GRANT_EVENT;
    else if (type == GOODBYE && holder)
        drop_holder(holder);
    else if (type == GOODBYE && lease->unwatched > 0)
        lease->unwatched--;
}

static void read_notes(struct watch *watch) {
    struct lease *lease = CONTAINER_OF(watch, struct lease, socket);
    for (ssize_t size = 1; size != 0;) {
        RECEIVED_FDS(fds);
        struct note note;
        size = message_receive(watch->fd, &note, sizeof note, &fds, &(bool){false});
        if (size < 0 && errno != EMSGSIZE) {
            if (errno != EAGAIN)
                watch_retry(watch);
            return;
        }
        if (size == sizeof note && le32toh(note.version) == NOTE_VERSION)
            take_note(lease, &note, &fds);
        else if (size != 0)
            lease->has_unread_notes = true;
    }
    watch_close(watch);
    end_if_unheld(lease);
}

static void hang_up(struct fault_watch *fault) {
    LOCK(&watcher_lock);
    shutdown(CONTAINER_OF(fault, struct lease, fault)->socket.fd, SHUT_WR);
}

sn_status lease_open(struct grant *grant, void *held, uint64_t base_offset, struct device *recorder) {
    TRY(reclaimer_start());
    FREED NEW(lease, made);
    int ends[2] = {-1, -1};
    fd_lock();
    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
    grant->lease = fd_note(ends[0]);
    CLOSED int ours = fd_unlock_with(ends[1]);
    if (ours < 0 || grant->lease < 0)
        return fail_errno("cannot create a lease");
    struct lease *lease = made;
    {
        LOCK(&watcher_lock);
        *lease =
            (struct lease){.id = grant->id, .kind = grant->kind, .group = grant->group, .base_offset = base_offset};
        TRY(watch_open(&lease->socket, fd_take(&ours), read_notes));
        lease->held = ref(held);
        link_add(&leases, &TAKE(made)->link);
    }
    /* The grant holds the other socket, so the lease cannot end during this call. */
    return recorder ? fault_watch_start(&lease->fault, recorder, hang_up) : SN_OK;
}

void *lease_find(const struct grant *grant, uint64_t *base_offset) {
    LOCK(&watcher_lock);
    EACH(lease, lease, leases)
        if (same_id(lease->id, grant->id) && lease->kind == grant->kind) {
            *base_offset = lease->base_offset;
            return ref(lease->held);
        }
    return NULL;
}

/* Gives the number that a process has in our namespace, or 0 if it has none or the system will not say. */
static pid_t process_of(int pidfd) {
    char path[64], text[512] = "";
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", pidfd);
    CLOSED int file = FD_OPEN(open(path, O_RDONLY | O_CLOEXEC));
    const char *line = file >= 0 && read(file, text, sizeof text - 1) > 0 ? strstr(text, "\nPid:") : NULL;
    return line ? (pid_t)later(strtol(line + strlen("\nPid:"), NULL, 10), 0) : 0;
}

bool leases_are_held(const struct object *group, pid_t *importer) {
    LOCK(&watcher_lock);
    EACH(lease, lease, leases) /* The watcher may not have seen the latest notes and hang-ups yet. */
        if (lease->group == group && lease->socket.fd >= 0)
            read_notes(&lease->socket);
    bool is_held = false;
    EACH(lease, lease, leases) {
        is_held |= lease->group == group;
        if (lease->group == group && lease->holders && importer && !*importer)
            *importer = process_of(CONTAINER_OF(lease->holders, struct holder, link)->death.fd);
    }
    return is_held;
}

/* Returns false with errno set if the note could not be sent. If the exporter has gone, that counts as sent. */
static bool send_note(const struct grant *grant, uint32_t type, uint64_t token, int fd) {
    struct note note = {htole32(NOTE_VERSION), htole32(type), token};
    return grant->lease < 0 || message_send(grant->lease, &note, sizeof note, &fd, 1) > 0 || errno == EPIPE ||
           errno == ECONNRESET || errno == ENOTCONN;
}

static sn_status deliver_note(const struct grant *grant, uint32_t type, uint64_t token, int pidfd) {
    for (int64_t deadline = now() + SECOND; !send_note(grant, type, token, pidfd);)
        if (errno == ETOOMANYREFS) /* With no pidfd to watch, the exporter waits out the quarantine instead. */
            pidfd = -1;
        else if (errno != EAGAIN)
            return fail_errno("cannot tell the exporter of the import");
        else if (!await_fd(grant->lease, POLLOUT, deadline))
            return fail(SN_TIMEOUT, "the exporter is not taking note of imports; is it stopped?");
    return SN_OK;
}

sn_status lease_hello(const struct grant *grant, uint64_t token) {
    return deliver_note(grant, HELLO, token, own_pidfd());
}

sn_status lease_announce_recorder(const struct grant *grant, uint64_t token) {
    return deliver_note(grant, RECORDER, token, -1);
}

bool lease_goodbye(const struct grant *grant, uint64_t token) {
    return send_note(grant, GOODBYE, token, -1) || (errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM);
}

bool exporter_is_going(const struct grant *grant) {
    for (int64_t deadline = now() + QUARANTINE; await_fd(grant->lease, POLLRDHUP, deadline);)
        if (fd_has_event(grant->lease, POLLRDHUP))
            return true;
    return false;
}

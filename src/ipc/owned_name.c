/* A folder or a socket is made under another name, and renamed once it has its group and mode. So a client sees either
 * all of it or nothing. */
#include "ipc/owned_name.h"

#include <limits.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#ifndef SO_PEERGROUPS
#define SO_PEERGROUPS 59 /* The headers of kernels before 4.13 lack it. */
#endif

#define CHECK_PERIOD (500 * MILLISECOND)
enum { MAX_FAILED_REPAIRS = 4, DRAFT_SIZE = 32 };

static const char *path_of(const struct owned_name *owned) {
    return owned->address.socket.sun_path;
}

static sn_status refuse_taken(const struct owned_name *owned) {
    return fail(SN_IN_USE,
                "%s belongs to a process that is still running, perhaps this one; stop its owner, or use another name",
                path_of(owned));
}

/* The folder gets the mode and group of `like`. Another process may make it first, which is no failure. */
static sn_status make_folder(const char *path, const struct stat *like) {
    char draft[PATH_MAX];
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    snprintf(draft, sizeof draft, "%.*s.XXXXXX", (int)length, path);
    if (!mkdtemp(draft))
        return fail_errno("cannot create the folder %s", path);
    bool group_matters = (like->st_mode >> 3 ^ like->st_mode) & 07;
    if ((!group_matters || chown(draft, (uid_t)-1, like->st_gid) == 0) && chmod(draft, like->st_mode & 07777) == 0 &&
        rename(draft, path) == 0)
        return SN_OK;
    sn_status status = fail_errno("cannot create the folder %s", path);
    rmdir(draft);
    return access(path, F_OK) == 0 ? SN_OK : status;
}

/* A folder of names is made if it is missing. The folder of a path is the user's to make. */
static sn_status open_folder(struct owned_name *owned, const char *path) {
    if (owned->address.place == IN_DEFAULT_FOLDER)
        TRY(make_default_folder());
    CLOSED int folder = FD_OPEN(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (folder < 0 && errno == ENOENT && owned->address.place == IN_CHOSEN_FOLDER) {
        TRY(make_folder(path, &owned->folder_file));
        folder = FD_OPEN(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));
    }
    if (folder < 0 || fstat(folder, &owned->folder_file) != 0)
        return fail_errno("cannot open the folder %s", path);
    fd_close(&owned->folder);
    owned->folder = fd_take(&folder);
    return SN_OK;
}

/* There is no bindat or connectat. A path that is relative, or too long for an address, is reached through /proc. A
 * draft always fits there. The socket's own name may not, and then its path is used as the user gave it. */
static struct sockaddr_un address_in_folder(const struct owned_name *owned, const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if ((path_of(owned)[0] == '/' &&
         snprintf(address.sun_path, NAME_SIZE, "%s%s", owned->folder_path, name) < NAME_SIZE) ||
        snprintf(address.sun_path, NAME_SIZE, "/proc/thread-self/fd/%d/%s", owned->folder, name) < NAME_SIZE)
        return address;
    return owned->address.socket;
}

/* Only a socket may be replaced. Unless a lock file has shown that its owner was sennet and is dead, it is asked. */
static sn_status check_replaceable(const struct owned_name *owned, bool owner_is_dead) {
    struct stat file;
    if (fstatat(owned->folder, owned->socket_name, &file, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT ? SN_OK : fail_errno("cannot look at %s", path_of(owned));
    if (!S_ISSOCK(file.st_mode))
        return fail(SN_IN_USE, "%s exists and is not a socket; use another name", path_of(owned));
    if (owner_is_dead)
        return SN_OK;
    CLOSED int probe = -1;
    TRY(new_socket(&probe));
    struct sockaddr_un address = address_in_folder(owned, owned->socket_name);
    /* EPROTOTYPE comes from a live socket of another type, and EACCES from one that is closed to this user. */
    if (connect(probe, (struct sockaddr *)&address, sizeof address) == 0 || errno == EAGAIN || errno == EPROTOTYPE ||
        errno == EACCES)
        return refuse_taken(owned);
    return errno == ECONNREFUSED || errno == ENOENT ? SN_OK : fail_errno("cannot tell if %s is in use", path_of(owned));
}

static sn_status listen_at_draft(struct owned_name *owned, int socket, const char *draft, struct stat *file) {
    struct sockaddr_un address = address_in_folder(owned, draft);
    if (bind(socket, (struct sockaddr *)&address, sizeof address) != 0)
        return fail_errno("cannot create the socket %s", path_of(owned));
    if (owned->access.allow_group && fchownat(owned->folder, draft, (uid_t)-1, owned->access.group, 0) != 0)
        return fail_errno("cannot give %s to group %u", path_of(owned), owned->access.group);
    if (fchmodat(owned->folder, draft, owned->access.allow_group ? 0660 : 0600, 0) != 0 ||
        fstatat(owned->folder, draft, file, AT_SYMLINK_NOFOLLOW) != 0 || listen(socket, SOMAXCONN) != 0 ||
        epoll_ctl(owned->ready.fd, EPOLL_CTL_ADD, socket, &(struct epoll_event){.events = EPOLLIN}) != 0)
        return fail_errno("cannot listen at %s", path_of(owned));
    return SN_OK;
}

static sn_status explain_denial(const struct owned_name *owned, sn_status status) {
    if (status == SN_DENIED && (owned->folder_file.st_mode & S_ISVTX))
        explain_more("; in a folder with the sticky bit, only the user who left a name can replace it");
    else if (status == SN_DENIED)
        explain_more("; this user must be able to write to the folder, and be in the group that the name allows");
    return status;
}

/* A socket that is closed stays in an epoll set for as long as a forked child has it. */
static void close_socket(struct owned_name *owned, int *socket) {
    if (*socket >= 0)
        epoll_ctl(owned->ready.fd, EPOLL_CTL_DEL, *socket, NULL);
    fd_close(socket);
}

static sn_status make_socket(struct owned_name *owned) {
    char draft[DRAFT_SIZE]; /* It is named after the lock file, so the next owner removes one that a crash has left. */
    snprintf(draft, sizeof draft, ".%jx.new", (uintmax_t)owned->lock->file.st_ino);
    unlinkat(owned->folder, draft, 0);
    CLOSED int socket = -1;
    TRY(new_socket(&socket));
    struct stat file;
    sn_status status = listen_at_draft(owned, socket, draft, &file);
    if (status == SN_OK && renameat(owned->folder, draft, owned->folder, owned->socket_name) != 0)
        status = explain_denial(owned, fail_errno("cannot put a socket at %s", path_of(owned)));
    if (status != SN_OK) {
        unlinkat(owned->folder, draft, 0);
        return status;
    }
    close_socket(owned, &owned->old_socket);
    owned->old_socket = owned->socket;
    owned->socket = fd_take(&socket);
    owned->socket_file = file;
    return SN_OK;
}

static bool socket_is_in_place(const struct owned_name *owned) {
    return owned->socket >= 0 && !file_has_gone(owned->folder, owned->socket_name, &owned->socket_file);
}

/* Makes whichever of the lock file and the socket is not in place. */
static sn_status make_files(struct owned_name *owned) {
    bool took_over = false;
    if (!lock_file_is_in_place(owned->lock, owned->folder, owned->lock_name)) {
        lock_file_release(&owned->lock, owned->folder, owned->lock_name);
        if (!lock_file_take(owned->folder, owned->lock_name, owned->access, owned->kind, &took_over, &owned->lock))
            return errno == EAGAIN
                       ? refuse_taken(owned)
                       : explain_denial(owned, fail_errno("cannot take the lock file of %s", path_of(owned)));
    }
    if (socket_is_in_place(owned))
        return SN_OK;
    TRY(check_replaceable(owned, took_over));
    return make_socket(owned);
}

/* The path ends with a slash, so a symbolic link to the folder is followed. */
static bool folder_has_gone(const struct owned_name *owned) {
    return file_has_gone(AT_FDCWD, owned->folder_path, &owned->folder_file);
}

sn_status name_repair(struct owned_name *owned) {
    if (owned->loss)
        return fail(owned->loss, "%s", owned->loss_reason);
    if (folder_has_gone(owned))
        TRY(open_folder(owned, owned->folder_path));
    return make_files(owned);
}

static void give_up(struct owned_name *owned, sn_status loss) {
    timer_stop(&owned->next_check);
    if (owned->socket >= 0 && file_is_at(owned->folder, owned->socket_name, &owned->socket_file))
        unlinkat(owned->folder, owned->socket_name, 0);
    lock_file_release(&owned->lock, owned->folder, owned->lock_name);
    if (owned->socket >= 0)
        shutdown(owned->socket, SHUT_RDWR); /* That makes it readable for good. */
    owned->loss = loss;
}

/* A cleaner of /tmp can delete the files at any time. While the socket is there, clients can still find us. */
static void check_files(struct timer *timer) {
    struct owned_name *owned = CONTAINER_OF(timer, struct owned_name, next_check);
    sn_status status = name_repair(owned);
    bool is_reachable = status == SN_OK || (!folder_has_gone(owned) && socket_is_in_place(owned));
    owned->failed_repairs = is_reachable ? 0 : owned->failed_repairs + 1;
    if (is_reachable || (status != SN_IN_USE && owned->failed_repairs < MAX_FAILED_REPAIRS)) {
        timer_start(timer, CHECK_PERIOD, check_files);
        return;
    }
    snprintf(owned->loss_reason, sizeof owned->loss_reason,
             "the name is lost: its socket was deleted, and cannot be made again, since %s", failure_reason());
    give_up(owned, status);
}

static sn_status open_first_folder(struct owned_name *owned, const char *folder) {
    if (owned->access.allow_group && owned->address.place == IN_DEFAULT_FOLDER)
        return fail(SN_INVALID_ARGUMENT, "no group can enter %s; set SENNET_DIR to a folder that it can", folder);
    FREED char *start = *folder == '/' ? NULL : getcwd(NULL, 0);
    if ((*folder != '/' && !start) ||
        asprintf(&owned->folder_path, "%s%s%s", start ? start : "", start ? "/" : "", folder) < 0) {
        owned->folder_path = NULL;
        return fail_errno("cannot find the folder %s", folder);
    }
    /* A group that may write to the folder can take over the name when its owner has died. */
    owned->folder_file.st_mode = owned->access.allow_group ? 0771 : 0700;
    owned->folder_file.st_gid = owned->access.group;
    return open_folder(owned, folder);
}

sn_status name_take(struct owned_name *owned, const char *name, enum name_kind kind, struct access access) {
    char folder[NAME_SIZE];
    TRY(name_resolve(name, &owned->address));
    const char *last = address_split(&owned->address, folder);
    snprintf(owned->socket_name, sizeof owned->socket_name, "%s", last);
    snprintf(owned->lock_name, sizeof owned->lock_name, LOCK_FILE_NAME, last);
    owned->kind = kind;
    owned->access = access;
    if ((owned->ready.fd = FD_OPEN(epoll_create1(EPOLL_CLOEXEC))) < 0)
        return fail_errno("cannot create an epoll descriptor");
    sn_status status = open_first_folder(owned, folder);
    /* Processes that make the folder at once can each replace another's while it is empty. */
    while (status == SN_OK && (status = make_files(owned)) == SN_NOT_FOUND && folder_has_gone(owned))
        status = open_folder(owned, owned->folder_path);
    if (status != SN_OK) {
        explain_slash(&owned->address);
        return status;
    }
    LOCK(&watcher_lock);
    TRY(watcher_start());
    timer_start(&owned->next_check, CHECK_PERIOD, check_files);
    return SN_OK;
}

/* A socket that has been shut down gives EINVAL when no connection is waiting. */
static sn_status accept_from(int socket, int *out) {
    do
        *out = FD_OPEN(accept4(socket, NULL, NULL, SOCK_CLOEXEC));
    while (*out < 0 && errno == ECONNABORTED);
    if (*out >= 0)
        return SN_OK;
    return errno == EAGAIN || errno == EINVAL ? SN_TIMEOUT : fail_errno("cannot accept a connection");
}

sn_status name_accept(struct owned_name *owned, int *out) {
    sn_status status = owned->old_socket >= 0 ? accept_from(owned->old_socket, out) : SN_TIMEOUT;
    if (status != SN_TIMEOUT)
        return status;
    close_socket(owned, &owned->old_socket);
    status = accept_from(owned->socket, out);
    return status == SN_TIMEOUT && owned->loss ? fail(owned->loss, "%s", owned->loss_reason) : status;
}

void name_release(struct owned_name *owned) {
    give_up(owned, SN_INTERRUPTED);
}

void name_close(struct owned_name *owned) {
    name_release(owned);
    watch_close(&owned->ready);
    fd_close(&owned->old_socket);
    fd_close(&owned->socket);
    fd_close(&owned->folder);
    free(TAKE(owned->folder_path));
}

static sn_status is_in_group(int socket, gid_t group, bool *out) {
    gid_t groups[1024];
    socklen_t size = sizeof groups;
    /* If the kernel is too old to list the groups, or they are too many, the peer counts as no member. */
    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &size) != 0)
        return errno == ENOPROTOOPT || errno == ERANGE ? SN_OK : fail_errno("cannot learn the groups of a client");
    for (size_t i = 0; i < size / sizeof *groups; i++)
        *out |= groups[i] == group;
    return SN_OK;
}

sn_status name_admits(const struct owned_name *owned, int socket, pid_t *process, bool *is_admitted) {
    struct ucred peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0)
        return fail_errno("cannot learn who has connected");
    *process = peer.pid;
    struct access access = owned->access;
    *is_admitted = peer.uid == geteuid() || (access.allow_group && peer.gid == access.group);
    return *is_admitted || !access.allow_group ? SN_OK : is_in_group(socket, access.group, is_admitted);
}

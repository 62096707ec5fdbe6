/* A name is owned through an F_SETLK lock on a file beside its socket. Unlike a socket or a flock, that dies with its
 * process even when a forked child lives on. */
#include "ipc/name.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* Such a lock does not exclude its own process, and closing any descriptor of its file drops it. */
static pthread_mutex_t names_lock = PTHREAD_MUTEX_INITIALIZER;
static struct link *owned_names;

static const char *chosen_folder(void) {
    const char *folder = secure_getenv("SENNET_DIR");
    return folder && *folder ? folder : NULL;
}

/* Anyone can make a folder in /tmp, so ours might be someone else's trap. */
static sn_status make_default_folder(const char *folder) {
    struct stat status;
    if ((mkdir(folder, 0700) != 0 && errno != EEXIST) || lstat(folder, &status) != 0)
        return fail_errno("cannot create %s (SENNET_DIR can name another folder)", folder);
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 077))
        return fail(SN_DENIED, "%s is not a folder of this user's alone; remove it, or set SENNET_DIR", folder);
    return SN_OK;
}

sn_status name_resolve(const char *name, struct sockaddr_un *out) {
    REQUIRE(name);
    *out = (struct sockaddr_un){.sun_family = AF_UNIX};
    size_t length = strnlen(name, sizeof out->sun_path);
    if (length == 0)
        return fail(SN_INVALID_ARGUMENT, "the name is empty");
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)name[i] < ' ')
            return fail(SN_INVALID_ARGUMENT, "the name is not valid: byte %zu is a control character", i);
    char fallback[32];
    snprintf(fallback, sizeof fallback, "/tmp/sennet-%u", geteuid());
    const char *folder = memchr(name, '/', length) ? "" : chosen_folder() ? chosen_folder() : fallback;
    size_t total = (size_t)snprintf(out->sun_path, sizeof out->sun_path, "%s%s%.*s", folder, *folder ? "/" : "",
                                    (int)length, name);
    if (total >= sizeof out->sun_path)
        return fail(SN_LIMIT, "the name is too long for a socket, whose path has at most %zu bytes: \"%s...\"",
                    sizeof out->sun_path - 1, out->sun_path);
    char first = strrchr(out->sun_path, '/')[1];
    if (first == '.' || first == '\0')
        return fail(SN_INVALID_ARGUMENT, "the name \"%s\" is not valid: its last part is empty or begins with a dot",
                    name);
    return folder == fallback ? make_default_folder(folder) : SN_OK;
}

static sn_status new_socket(int *out) {
    *out = FD_OPEN(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    return *out >= 0 ? SN_OK : fail_errno("cannot create a socket");
}

sn_status name_connect(const struct sockaddr_un *address, int *out) {
    TRY(new_socket(out));
    if (connect(*out, (const struct sockaddr *)address, sizeof *address) == 0)
        return SN_OK;
    fd_close(out);
    if (errno == ENOENT || errno == ECONNREFUSED || errno == EAGAIN)
        return SN_OK;
    return fail_errno("cannot connect to %s", address->sun_path);
}

static bool is_lock_of(const struct owned_name *owned, const struct stat *file) {
    return file->st_dev == owned->lock_device && file->st_ino == owned->lock_inode;
}

static sn_status refuse_taken(const char *path) {
    return fail(SN_IN_USE, "%s belongs to a process that is still running; stop it, or use another name", path);
}

/* An owner removes the file before letting go, so a lock counts only if its file is still there afterwards. */
static sn_status take_lock(struct owned_name *owned, const char *path, bool *existed) {
    for (struct stat file;;) {
        *existed = fstatat(owned->folder, owned->lock_name, &file, AT_SYMLINK_NOFOLLOW) == 0;
        EACH(owned_name, other, owned_names)
            if (*existed && is_lock_of(other, &file))
                return refuse_taken(path);
        CLOSED int fd = FD_OPEN(
            openat(owned->folder, owned->lock_name, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600));
        if (fd < 0 || fstat(fd, &file) != 0)
            return fail_errno("cannot create the lock file of %s", path);
        if (fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0)
            return errno == EAGAIN || errno == EACCES ? refuse_taken(path) : fail_errno("cannot lock %s", path);
        owned->lock_device = file.st_dev;
        owned->lock_inode = file.st_ino;
        if (fstatat(owned->folder, owned->lock_name, &file, AT_SYMLINK_NOFOLLOW) == 0 && is_lock_of(owned, &file)) {
            owned->lock = fd_take(&fd);
            link_add(&owned_names, &owned->link);
            return SN_OK;
        }
    }
}

/* Only a socket is removed, and without a lock file to show that it was sennet's, only a dead one. */
static sn_status clear_the_way(struct owned_name *owned, const struct sockaddr_un *address, bool was_ours) {
    struct stat file;
    if (fstatat(owned->folder, owned->socket_name, &file, AT_SYMLINK_NOFOLLOW) != 0)
        return SN_OK;
    if (!S_ISSOCK(file.st_mode))
        return fail(SN_IN_USE, "%s exists and is not a socket; use another name", address->sun_path);
    if (!was_ours) {
        CLOSED int probe = -1;
        TRY(new_socket(&probe));
        if (connect(probe, (const struct sockaddr *)address, sizeof *address) == 0 || errno != ECONNREFUSED)
            return refuse_taken(address->sun_path);
    }
    unlinkat(owned->folder, owned->socket_name, 0);
    return SN_OK;
}

static sn_status open_folder(struct owned_name *owned, const char *name, struct sockaddr_un address) {
    char *last = strrchr(address.sun_path, '/') + 1;
    snprintf(owned->socket_name, sizeof owned->socket_name, "%s", last);
    snprintf(owned->lock_name, sizeof owned->lock_name, ".%s.lock", last);
    *last = '\0';
    if (!strchr(name, '/')) {
        if (owned->allow_group && !chosen_folder())
            return fail(SN_INVALID_ARGUMENT, "no group can enter %s; set SENNET_DIR to a folder that it can",
                        address.sun_path);
        mkdir(address.sun_path, owned->allow_group ? 0711 : 0700);
    }
    owned->folder = FD_OPEN(open(address.sun_path, O_PATH | O_DIRECTORY | O_CLOEXEC));
    return owned->folder >= 0 ? SN_OK : fail_errno("cannot open the folder %s", address.sun_path);
}

sn_status name_take(struct owned_name *owned, const char *name, bool allow_group, gid_t group, int *out) {
    struct sockaddr_un address;
    TRY(name_resolve(name, &address));
    owned->allow_group = allow_group;
    owned->group = group;
    TRY(open_folder(owned, name, address));
    LOCK(&names_lock);
    bool was_ours;
    TRY(take_lock(owned, address.sun_path, &was_ours));
    TRY(clear_the_way(owned, &address, was_ours));
    if (ftruncate(owned->lock, owned->is_channel) != 0)
        return fail_errno("cannot write the lock file of %s", address.sun_path);
    CLOSED int listener = -1;
    TRY(new_socket(&listener));
    owned->bound = bind(listener, (struct sockaddr *)&address, sizeof address) == 0;
    if (owned->bound && allow_group && fchownat(owned->folder, owned->socket_name, (uid_t)-1, group, 0) != 0)
        return fail_errno("cannot give %s to group %u", address.sun_path, group);
    if (!owned->bound || fchmodat(owned->folder, owned->socket_name, allow_group ? 0660 : 0600, 0) != 0 ||
        listen(listener, SOMAXCONN) != 0)
        return fail_errno("cannot listen at %s", address.sun_path);
    *out = fd_take(&listener);
    return SN_OK;
}

void name_release(struct owned_name *owned) {
    LOCK(&names_lock);
    if (owned->lock >= 0 && owned->bound)
        unlinkat(owned->folder, owned->socket_name, 0);
    if (owned->lock >= 0)
        unlinkat(owned->folder, owned->lock_name, 0);
    link_remove(&owned->link);
    fd_close(&owned->lock);
    fd_close(&owned->folder);
}

bool name_admits(const struct owned_name *owned, int socket, pid_t *process) {
    struct ucred peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0)
        return false;
    *process = peer.pid;
    if (peer.uid == geteuid() || (owned->allow_group && peer.gid == owned->group))
        return true;
    gid_t groups[1024];
    socklen_t size = sizeof groups;
    if (!owned->allow_group || getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &size) != 0)
        return false;
    for (size_t i = 0; i < size / sizeof *groups; i++)
        if (groups[i] == owned->group)
            return true;
    return false;
}

/* Asking a listener what it is would hand its owner a connection, so a channel's lock file has a size of 1. */
static bool is_channel(const char *folder, const char *name) {
    char lock[sizeof(struct sockaddr_un) + NAME_MAX + 8];
    struct stat file;
    snprintf(lock, sizeof lock, "%s.%s.lock", folder, name);
    return lstat(lock, &file) == 0 && file.st_size == 1;
}

sn_status list_channels(void (*found)(const char *name, void *argument), void *argument) {
    struct sockaddr_un folder;
    TRY(name_resolve("x", &folder));
    *strrchr(folder.sun_path, 'x') = '\0';
    FREED struct dirent **entries = NULL;
    int count = scandir(folder.sun_path, &entries, NULL, alphasort);
    if (count < 0 && errno != ENOENT)
        return fail_errno("cannot read the folder %s", folder.sun_path);
    for (int i = 0; i < count; i++) {
        if (is_channel(folder.sun_path, entries[i]->d_name))
            found(entries[i]->d_name, argument);
        free(entries[i]);
    }
    return SN_OK;
}

/* The owner of a lock file holds two locks on it.
 *
 * - An F_SETLK lock keeps other processes out. Unlike a socket or a flock, it ends with its process even when a forked
 *   child lives on. But it does not exclude its own process, and closing any descriptor of the file drops it.
 * - An F_OFD_SETLK lock, on the byte whose offset is the process id, keeps out the other copies of the library in this
 *   process. A copy that meets this lock must keep its descriptor open for as long as the owner is there.
 *
 * Release 0.1.0 puts one F_SETLK lock on the whole file, which conflicts with both. */
#include "ipc/lock_file.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

enum { PAST_PROCESS_IDS = 1 << 23 };

static pthread_mutex_t lock_files_lock = PTHREAD_MUTEX_INITIALIZER;
static struct link *lock_files;

static bool exclude_other_copies(int fd) {
    return fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = getpid(), .l_len = 1}) == 0;
}

static bool exclude_other_processes(int fd) {
    return fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = PAST_PROCESS_IDS}) == 0;
}

static void close_file(struct lock_file *lock) {
    int code = errno;
    link_remove(&lock->link);
    fd_close(&lock->fd);
    free(lock);
    errno = code;
}

static void close_files_of_past_owners(void) {
    EACH(lock_file, lock, lock_files)
        if (!lock->is_ours && exclude_other_copies(lock->fd))
            close_file(lock);
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool file_is_at(int folder, const char *name, const struct stat *file) {
    struct stat there;
    if (fstatat(folder, name, &there, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    errno = ENOENT;
    return is_same_file(&there, file);
}

/* Returns false with EAGAIN if the file is open here already. */
static bool may_open(int folder, const char *name) {
    struct stat file;
    if (fstatat(folder, name, &file, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT;
    errno = EAGAIN;
    EACH(lock_file, lock, lock_files)
        if (is_same_file(&lock->file, &file))
            return false;
    return true;
}

static void remove_draft(int folder, const char *draft) {
    int code = errno;
    unlinkat(folder, draft, 0);
    errno = code;
}

/* An owner removes its file before it lets go, so a lock counts only if the file is still there afterwards. */
static struct lock_file *open_and_lock(int folder, const char *name, int flags) {
    while (may_open(folder, name)) {
        struct lock_file *lock = calloc(1, sizeof *lock);
        if (!lock)
            return NULL;
        link_add(&lock_files, &lock->link);
        lock->fd = FD_OPEN(openat(folder, name, flags | O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600));
        bool is_open = lock->fd >= 0 && fstat(lock->fd, &lock->file) == 0;
        bool is_alone = is_open && exclude_other_copies(lock->fd);
        if (is_open && !is_alone && errno == EAGAIN)
            return NULL; /* It stays in the list. */
        bool is_locked = lock->is_ours = is_alone && exclude_other_processes(lock->fd);
        if (is_locked && file_is_at(folder, name, &lock->file))
            return lock;
        bool has_gone = is_locked && errno == ENOENT;
        if ((flags & O_CREAT) && lock->fd >= 0 && !has_gone && errno != EAGAIN)
            remove_draft(folder, name);
        close_file(lock);
        if (!has_gone)
            return NULL;
    }
    return NULL;
}

/* A file that another user left keeps its mode, since only its owner may change that. */
static bool prepare(const struct lock_file *lock, struct access access, size_t size) {
    if (file_resize(lock->fd, size) != 0)
        return false;
    if (lock->file.st_uid != geteuid())
        return true;
    return (!access.allow_group || fchown(lock->fd, (uid_t)-1, access.group) == 0) &&
           fchmod(lock->fd, access.allow_group ? 0660 : 0600) == 0;
}

/* The file is made under another name, so that the group never finds it with the wrong mode. If a crash leaves that
 * draft behind, this user's next try uses it again. */
static struct lock_file *create(int folder, const char *name, struct access access, size_t size) {
    char draft[NAME_MAX + 1];
    snprintf(draft, sizeof draft, "%s.%u", name, geteuid());
    struct lock_file *lock = open_and_lock(folder, draft, O_CREAT);
    if (!lock)
        return NULL;
    bool is_made = prepare(lock, access, size) && linkat(folder, draft, folder, name, 0) == 0;
    remove_draft(folder, draft);
    if (!is_made)
        close_file(TAKE(lock));
    return lock;
}

bool lock_file_take(int folder, const char *name, struct access access, size_t size, bool *existed,
                    struct lock_file **out) {
    LOCK(&lock_files_lock);
    close_files_of_past_owners();
    do {
        *out = open_and_lock(folder, name, 0);
        *existed = *out != NULL;
        if (!*existed && errno == ENOENT)
            *out = create(folder, name, access, size);
    } while (!*out && errno == EEXIST);
    if (*existed && !prepare(*out, access, size))
        close_file(TAKE(*out));
    return *out != NULL;
}

/* Locking again mends what other code in this process breaks by opening and closing the file. */
bool lock_file_is_in_place(const struct lock_file *lock, int folder, const char *name) {
    return lock && !file_has_gone(folder, name, &lock->file) && exclude_other_processes(lock->fd);
}

void lock_file_release(struct lock_file **lock, int folder, const char *name) {
    LOCK(&lock_files_lock);
    if (*lock && exclude_other_processes((*lock)->fd) && file_is_at(folder, name, &(*lock)->file))
        unlinkat(folder, name, 0);
    if (*lock)
        close_file(TAKE(*lock));
    close_files_of_past_owners();
}

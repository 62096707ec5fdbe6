/* Lock files, which decide who owns a name. One is held until it is released or its process dies. */
#pragma once

#include <errno.h>
#include <sys/stat.h>

#include "base/process.h"

/* Who may use a file or a socket: its owner, and with `allow_group` the members of `group`. */
struct access {
    bool allow_group;
    gid_t group;
};

struct lock_file {
    struct link link;
    int fd;
    struct stat file;
    bool is_ours; /* If not, it is open only because closing it might drop the lock of another copy. */
};

/* Locks the file `name` in `folder`, making it if need be, and gives it `size` bytes. `*existed` tells that a dead
 * process had left it. Returns false and sets errno on failure: EAGAIN if the file is held, by another process or by
 * any copy of the library in this one. */
bool lock_file_take(int folder, const char *name, struct access access, size_t size, bool *existed,
                    struct lock_file **out);

/* Whether the lock is still held, on the file that `name` leads to. */
bool lock_file_is_in_place(const struct lock_file *lock, int folder, const char *name);

/* Removes the file if it is still ours, lets go of it, and clears `*lock`, which may be null already. */
void lock_file_release(struct lock_file **lock, int folder, const char *name);

/* Whether `name` in `folder` has been deleted, or leads to another file than `file` describes. */
static inline bool file_has_gone(int folder, const char *name, const struct stat *file) {
    struct stat there;
    if (fstatat(folder, name, &there, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT;
    return there.st_dev != file->st_dev || there.st_ino != file->st_ino;
}

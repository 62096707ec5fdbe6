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

/* Whether `name` in `folder` is known to be the file that `file` describes. Only then may its owner remove it. If not,
 * errno is ENOENT for a name that is deleted or leads to another file, and otherwise tells why that is unknown. */
bool file_is_at(int folder, const char *name, const struct stat *file);

/* Whether the name is known not to be that file. Only then does its owner make it again. */
static inline bool file_has_gone(int folder, const char *name, const struct stat *file) {
    return !file_is_at(folder, name, file) && errno == ENOENT;
}

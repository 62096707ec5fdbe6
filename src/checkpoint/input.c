#include "checkpoint/input.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <unistd.h>

void input_close(struct input *input) {
    fd_close(&input->fd);
    free(input->path);
}

static sn_status refuse_to_open(const char *path) {
    int code = errno;
    char target[PATH_MAX];
    ssize_t size = code == ENOENT ? readlink(path, target, sizeof target) : 0;
    if (size > 0)
        return fail(SN_NOT_FOUND,
                    "\"%s\" is a symbolic link to \"%.*s\", which is missing; download it again, or if you copied or "
                    "mounted a snapshot from a model hub's cache, bring its blobs folder too",
                    path, (int)size, target);
    errno = code;
    return fail_errno("cannot open \"%s\"", path);
}

static sn_status require_regular(const char *path, mode_t mode) {
    if (S_ISREG(mode))
        return SN_OK;
    if (S_ISDIR(mode))
        return fail(SN_INVALID_ARGUMENT, "\"%s\" is a folder, not a file", path);
    const char *kind = S_ISFIFO(mode) ? "a pipe" : S_ISSOCK(mode) ? "a socket" : "a device";
    return fail(SN_INVALID_ARGUMENT, "\"%s\" is %s, not a regular file; copy the checkpoint to a file", path, kind);
}

/* Opening a device can itself have effects, so this looks first. The flags are for a path that changes in between. */
static sn_status open_regular(const char *path, int *fd, struct stat *status) {
    if (stat(path, status) != 0)
        return refuse_to_open(path);
    TRY(require_regular(path, status->st_mode));
    int opened = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY); /* It may be slow, so not in FD_OPEN. */
    if (opened < 0)
        return refuse_to_open(path);
    TRY(fd_adopt(opened, fd));
    if (fstat(*fd, status) != 0)
        return fail_errno("cannot examine \"%s\"", path);
    posix_fadvise(*fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    return require_regular(path, status->st_mode);
}

sn_status input_open(struct input *input, const char *path) {
    *input = (struct input){strdup(path), -1};
    return input->path ? open_regular(path, &input->fd, &input->status) : fail_no_memory();
}

/* This leaves out ctime, which also changes when a new file takes the name. The open file is still whole then. */
static sn_status require_unchanged(const struct input *input, const struct stat *is) {
    const struct stat *was = &input->status;
    bool is_same_file = is->st_dev == was->st_dev && is->st_ino == was->st_ino;
    if (is_same_file && is->st_size == was->st_size && is->st_mtim.tv_sec == was->st_mtim.tv_sec &&
        is->st_mtim.tv_nsec == was->st_mtim.tv_nsec)
        return SN_OK;
    return fail(SN_BAD_MESSAGE,
                "\"%s\" was %s while it was being loaded: it had %" PRIu64 " bytes, and now has %" PRIu64
                "; load it again once it is complete",
                input->path, is_same_file ? "changed" : "replaced", input_size(input), (uint64_t)is->st_size);
}

static sn_status reopen(const struct input *input, int *fd) {
    struct stat status;
    TRY(open_regular(input->path, fd, &status));
    return require_unchanged(input, &status);
}

sn_status input_check(const struct input *input) {
    struct stat status;
    if ((input->fd >= 0 ? fstat(input->fd, &status) : stat(input->path, &status)) != 0)
        return fail_errno("cannot examine \"%s\"", input->path);
    return require_unchanged(input, &status);
}

sn_status input_scatter(const struct input *input, uint64_t offset, struct iovec *parts, size_t count) {
    CLOSED int reopened = -1;
    if (input->fd < 0)
        TRY(reopen(input, &reopened));
    while (count > 0) {
        ssize_t got = preadv(input->fd < 0 ? reopened : input->fd, parts, (int)count, (off_t)offset);
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return fail_errno("cannot read \"%s\" at byte %" PRIu64, input->path, offset);
        if (got == 0) {
            TRY(input_check(input));
            return fail(SN_BAD_MESSAGE, "\"%s\" should have %" PRIu64 " bytes, but has none from byte %" PRIu64,
                        input->path, input_size(input), offset);
        }
        size_t left = (size_t)got;
        for (offset += left; count > 0 && left >= parts->iov_len; count--)
            left -= parts++->iov_len;
        if (count > 0)
            *parts = (struct iovec){(char *)parts->iov_base + left, parts->iov_len - left};
    }
    return SN_OK;
}

sn_status input_read(const struct input *input, uint64_t offset, void *to, size_t size) {
    return input_scatter(input, offset, &(struct iovec){to, size}, size > 0);
}

/* The file is made with O_TMPFILE, so a process that is killed leaves nothing behind. Where the file system lacks that,
 * it is made under a hidden name. */
#include "checkpoint/output.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/clock.h"
#include "checkpoint/folder.h"
#include "driver/file_signal.h"

enum { MOST_LINKS = 40 }; /* in a row, as in Linux */
#define ACCESS_LIST "system.posix_acl_access"

void output_close(struct output *output) {
    if (*output->temporary)
        unlinkat(output->folder, output->temporary, 0);
    fd_close(&output->fd);
    fd_close(&output->folder);
}

static const char *final_name(const struct output *output) {
    const char *slash = strrchr(output->target, '/');
    return slash ? slash + 1 : output->target;
}

static sn_status refuse_for_room(const struct output *output, bool is_quota) {
    struct statvfs disk;
    explain("there is no room for the %" PRIu64 " bytes of \"%s\": ", output->size, output->path);
    if (!is_quota && fstatvfs(output->folder, &disk) == 0)
        explain_more("the disk has space for %" PRIu64, (uint64_t)disk.f_bavail * disk.f_frsize + output->written);
    else
        explain_more(is_quota ? "this user's disk quota is used up" : "the disk is full");
    explain_more("; free some space, or save it elsewhere");
    return SN_LIMIT;
}

static sn_status refuse(const struct output *output) {
    int code = errno;
    if (code == ENOSPC || code == EDQUOT)
        return refuse_for_room(output, code == EDQUOT);
    sn_status status = fail_errno("cannot write the %" PRIu64 " bytes of \"%s\"", output->size, output->path);
    if (code == ENOENT && *output->path)
        explain_more("; make its folder first");
    if (code == EACCES)
        explain_more("; both the file and its folder must be writable, since a new file takes its place");
    return status;
}

/* Saving to a symbolic link replaces the file that it leads to, which need not exist yet. */
static sn_status find_target(struct output *output) {
    char link[PATH_MAX], next[PATH_MAX];
    TRY(path_beside("", output->path, output->target));
    for (int i = 0; i < MOST_LINKS; i++) {
        ssize_t size = readlink(output->target, link, sizeof link - 1);
        if (size < 0) /* EINVAL: it is no link. */
            return errno == EINVAL || errno == ENOENT ? SN_OK : refuse(output);
        link[size] = '\0';
        TRY(path_beside(*link == '/' ? "" : output->target, link, next));
        memcpy(output->target, next, sizeof next);
    }
    errno = ELOOP;
    return refuse(output);
}

/* Gives the file that is to be replaced, whose `st_mode` is 0 if there is none. */
static sn_status examine_old(const struct output *output, struct stat *old) {
    if (stat(output->path, old) != 0) {
        old->st_mode = 0;
        return errno == ENOENT && *final_name(output) ? SN_OK : refuse(output);
    }
    if (!S_ISREG(old->st_mode))
        return fail(SN_INVALID_ARGUMENT, "\"%s\" is %s; give the path of a regular file", output->path,
                    S_ISDIR(old->st_mode) ? "a folder" : "a pipe, a socket or a device");
    return faccessat(AT_FDCWD, output->path, W_OK, AT_EACCESS) == 0 ? SN_OK : refuse(output);
}

/* Opening may be slow, so it is not done in FD_OPEN. */
static sn_status adopt(const struct output *output, int fd, int *out) {
    return fd < 0 ? refuse(output) : fd_adopt(fd, out);
}

/* The path through which a file with no name can be given one. */
static const char *proc_path(int fd, char out[32]) {
    snprintf(out, 32, "/proc/self/fd/%d", fd);
    return out;
}

/* Links the open file under a hidden name, or makes a new file there if none is open. Returns as that call does. */
static int take_temporary_name(struct output *output, mode_t mode) {
    for (;;) {
        char name[sizeof output->temporary], proc[32];
        snprintf(name, sizeof name, ".sennet-%d-%" PRIx64 ".tmp", getpid(), (uint64_t)now());
        int result = output->fd >= 0
                         ? linkat(AT_FDCWD, proc_path(output->fd, proc), output->folder, name, AT_SYMLINK_FOLLOW)
                         : openat(output->folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (result >= 0)
            memcpy(output->temporary, name, sizeof name);
        if (result >= 0 || errno != EEXIST)
            return result;
    }
}

static sn_status create(struct output *output, mode_t mode) {
    char proc[32];
    bool can_link = access(proc_path(output->folder, proc), F_OK) == 0;
    int fd = can_link ? openat(output->folder, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, mode) : -1;
    return adopt(output, fd >= 0 ? fd : take_temporary_name(output, mode), &output->fd);
}

/* Only root can give a file away, and some file systems have no owners or modes, so this does what it can. If the old
 * group or access control list cannot be kept, the group gets no more rights than others have. (With such a list, the
 * mode's group bits are the most that anyone on it has, and not the group's own.) */
static void inherit_permissions(const struct output *output, const struct stat *old) {
    int fd = output->fd;
    bool has_group = fchown(fd, old->st_uid, old->st_gid) == 0 || fchown(fd, (uid_t)-1, old->st_gid) == 0;
    char list[4096];
    ssize_t size = getxattr(output->path, ACCESS_LIST, list, sizeof list);
    bool had_no_list = size < 0 && (errno == ENODATA || errno == ENOTSUP);
    if (has_group && size > 0 && fsetxattr(fd, ACCESS_LIST, list, (size_t)size, 0) == 0)
        return;                             /* That has set the mode too. */
    fsetxattr(fd, ACCESS_LIST, list, 0, 0); /* This removes any list that came from the folder. */
    mode_t mode = old->st_mode & 0777;
    fchmod(fd, has_group && had_no_list ? mode : mode & (0707 | (mode & 07) << 3));
}

sn_status output_open(struct output *output, const char *path, uint64_t size) {
    output->path = path;
    output->size = size;
    char folder[PATH_MAX];
    struct stat old;
    TRY(find_target(output));
    TRY(examine_old(output, &old));
    TRY(path_beside(output->target, ".", folder));
    TRY(adopt(output, open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC), &output->folder));
    TRY(create(output, old.st_mode ? 0600 : 0666));
    if (old.st_mode)
        inherit_permissions(output, &old);
    struct statvfs disk; /* Reserving too much would fill the disk for others before it failed. */
    if (fstatvfs(output->fd, &disk) == 0 && disk.f_blocks > 0 && disk.f_bfree > 0 &&
        size / or_one((unsigned)disk.f_frsize) > disk.f_bfree)
        return refuse_for_room(output, false);
    WITHOUT_FILE_SIGNAL();
    if (file_resize(output->fd, size) != 0 ||
        (fallocate(output->fd, 0, 0, (off_t)size) != 0 && (errno == ENOSPC || errno == EDQUOT)))
        return refuse(output);
    return SN_OK;
}

sn_status output_write(struct output *output, const void *bytes, size_t size) {
    WITHOUT_FILE_SIGNAL();
    uint64_t begin = output->written;
    for (size_t done = 0; done < size; done = output->written - begin) {
        ssize_t count = write(output->fd, (const char *)bytes + done, size - done);
        if (count < 0 && errno != EINTR)
            return refuse(output);
        output->written += count > 0 ? (uint64_t)count : 0;
    }
    /* The disk starts on these bytes while the next are fetched, so output_sync() has less to wait for. */
    sync_file_range(output->fd, (off_t)begin, (off_t)size, SYNC_FILE_RANGE_WRITE);
    return SN_OK;
}

sn_status output_sync(struct output *output) {
    return fsync(output->fd) == 0 || errno == EINVAL ? SN_OK : refuse(output); /* EINVAL: it has no such thing. */
}

/* A link cannot replace a file. So where there is an old one, the new one briefly has a hidden name. */
static bool give_name(struct output *output) {
    char proc[32];
    if (!*output->temporary) {
        if (linkat(AT_FDCWD, proc_path(output->fd, proc), output->folder, final_name(output), AT_SYMLINK_FOLLOW) == 0)
            return true;
        if (errno != EEXIST || take_temporary_name(output, 0) != 0)
            return false;
    }
    return renameat(output->folder, output->temporary, output->folder, final_name(output)) == 0;
}

sn_status output_commit(struct output *output) {
    if (!give_name(output))
        return refuse(output);
    *output->temporary = '\0';
    /* The file is in place, so nothing may fail from here on. */
    CLOSED int folder = FD_OPEN(openat(output->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (folder >= 0)
        fsync(folder);
    return SN_OK;
}

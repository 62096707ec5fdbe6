/* Stands between the library and the C library. Only the library's objects are linked to these wrappers, so the calls
 * of the software device and of the test itself never fail. */
#include <dirent.h>
#include <dlfcn.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include "rlimits.h"
#include "syscalls.h"

enum { SEAL_FUTURE_WRITE = 0x10, PIDFD_OPEN = 434 }; /* Old headers lack these. */

const struct fault faults[] = {
#define PLAIN(name, code, ...) {#name, code},
#define BY_HAND(name, code) {#name, code},
#define ALSO(text, code) {text, code},
#include "calls.h"
#undef PLAIN
#undef BY_HAND
#undef ALSO
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_armed, was_idle[FAULT_COUNT][SIDE_COUNT];
static struct plan plan;
static struct tally tally;
static rlim_t usual_file_limit; /* not 0 while the limit is lowered */
static _Thread_local enum side side = LIBRARY_THREADS;
bool caller_is_spared;

void start_failing(struct plan chosen) {
    LOCK(&lock);
    plan = chosen;
    side = CALLER;
    is_armed = true;
}

void spare_caller(void) {
    caller_is_spared = true;
    if (usual_file_limit)
        set_limit(RLIMIT_NOFILE, usual_file_limit);
}

struct tally stop_failing(void) {
    LOCK(&lock);
    is_armed = false;
    return tally;
}

static bool is_counted(size_t row, const char *call) {
    return is_armed && !(side == CALLER && caller_is_spared) && strcmp(faults[row].call, call) == 0;
}

/* Counts a call. If it is the one to fail, this sets errno and returns true. */
static bool fails(const char *call) {
    LOCK(&lock);
    for (size_t row = 0; row < FAULT_COUNT; row++) {
        if (!is_counted(row, call))
            continue;
        unsigned nth = ++tally.calls[row][side];
        if (plan.fault == &faults[row] && (plan.lasts || (plan.side == side && plan.nth == nth && !tally.failures))) {
            tally.failures++;
            tally.during = side == CALLER ? this_thread.call : NULL;
            errno = faults[row].code;
            return true;
        }
    }
    return false;
}

/* How often a wait polls depends on timing. So a run of calls that all find nothing counts as one call. */
static ssize_t polled(const char *call, ssize_t result) {
    bool is_idle = strstr(call, "poll") ? result == 0 : result < 0 && errno == EAGAIN;
    LOCK(&lock);
    for (size_t row = 0; row < FAULT_COUNT; row++)
        if (is_counted(row, call)) {
            tally.calls[row][side] -= is_idle && was_idle[row][side];
            was_idle[row][side] = is_idle;
        }
    return result;
}

#define WRAP(type, name, parameters) \
    type __wrap_##name parameters;   \
    type __wrap_##name parameters

#define PLAIN(name, code, type, parameters, arguments) \
    WRAP(type, name, parameters) {                     \
        return fails(#name) ? -1 : name arguments;     \
    }
#define BY_HAND(name, code)
#define ALSO(text, code)
#include "calls.h"

/* Declares `name` as the one argument that follows `last`, or as 0 if the caller passed none. */
#define EXTRA_ARGUMENT(type, name, last, was_passed) \
    va_list rest;                                    \
    va_start(rest, last);                            \
    type name = was_passed ? va_arg(rest, type) : 0; \
    va_end(rest)

WRAP(int, accept4, (int fd, struct sockaddr *from, socklen_t *size, int flags)) {
    return fails("accept4") ? -1 : (int)polled("accept4", accept4(fd, from, size, flags));
}

WRAP(ssize_t, recvmsg, (int fd, struct msghdr *message, int flags)) {
    return fails("recvmsg") ? -1 : polled("recvmsg", recvmsg(fd, message, flags));
}

WRAP(int, poll, (struct pollfd * fds, nfds_t count, int timeout)) {
    return fails("poll") ? -1 : (int)polled("poll", poll(fds, count, timeout));
}

WRAP(int, ppoll, (struct pollfd * fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask)) {
    return fails("ppoll") ? -1 : (int)polled("ppoll", ppoll(fds, count, timeout, mask));
}

static bool send_fails(const struct msghdr *message) {
    return fails("sendmsg") || (message->msg_controllen > 0 && fails("sendmsg of descriptors"));
}

WRAP(ssize_t, sendmsg, (int fd, const struct msghdr *message, int flags)) {
    return send_fails(message) ? -1 : sendmsg(fd, message, flags);
}

/* Removing a descriptor from its set cannot fail. */
WRAP(int, epoll_ctl, (int epoll, int operation, int fd, struct epoll_event *event)) {
    return operation != EPOLL_CTL_DEL && fails("epoll_ctl") ? -1 : epoll_ctl(epoll, operation, fd, event);
}

WRAP(int, fcntl, (int fd, int command, ...)) {
    if (command == F_SETLK || command == F_OFD_SETLK) {
        EXTRA_ARGUMENT(struct flock *, range, command, true);
        return fails("fcntl to lock") ? -1 : fcntl(fd, command, range);
    }
    EXTRA_ARGUMENT(int, value, command, command != F_GETFL && command != F_GET_SEALS && command != F_GETSIG);
    if (command == F_SETFD || command == F_GETSIG || command == F_SETSIG) /* On an open descriptor these cannot fail. */
        return fcntl(fd, command, value);
    const char *call = command == F_DUPFD_CLOEXEC                             ? "fcntl to copy"
                       : command == F_ADD_SEALS && value == SEAL_FUTURE_WRITE ? "fcntl to seal against writes"
                                                                              : "fcntl";
    return fails(call) ? -1 : fcntl(fd, command, value);
}

WRAP(int, fsync, (int fd)) {
    struct stat file;
    return fails(fstat(fd, &file) == 0 && S_ISDIR(file.st_mode) ? "fsync of a folder" : "fsync") ? -1 : fsync(fd);
}

WRAP(int, open, (const char *path, int flags, ...)) {
    EXTRA_ARGUMENT(mode_t, mode, flags, (flags & O_CREAT));
    return fails("open") ? -1 : open(path, flags, mode);
}

WRAP(int, openat, (int at, const char *path, int flags, ...)) {
    EXTRA_ARGUMENT(mode_t, mode, flags, (flags & O_CREAT));
    return fails("openat") ? -1 : openat(at, path, flags, mode);
}

/* The library calls pidfd_open in this way, and gettid, which cannot fail. With musl it also calls sendmsg. */
WRAP(long, syscall, (long number, ...)) {
    if (number == SYS_gettid)
        return syscall(number);
    va_list rest;
    va_start(rest, number);
    int first = va_arg(rest, int);
    const struct msghdr *message = number == SYS_sendmsg ? va_arg(rest, struct msghdr *) : NULL;
    int flags = va_arg(rest, int);
    va_end(rest);
    if (message)
        return send_fails(message) ? -1 : syscall(number, first, message, flags);
    EQUAL(number, PIDFD_OPEN);
    return fails("syscall") ? -1 : syscall(number, first, flags);
}

/* dlopen gives no errno, so the library looks at the descriptor table itself. That stays full until spare_caller. */
WRAP(void *, dlopen, (const char *path, int flags)) {
    if (!fails("dlopen"))
        return dlopen(path, flags);
    usual_file_limit = set_limit(RLIMIT_NOFILE, 0);
    return NULL;
}

WRAP(char *, getcwd, (char *out, size_t size)) {
    return fails("getcwd") ? NULL : getcwd(out, size);
}

WRAP(char *, mkdtemp, (char *pattern)) {
    return fails("mkdtemp") ? NULL : mkdtemp(pattern);
}

WRAP(void *, mmap, (void *at, size_t size, int protection, int flags, int fd, off_t offset)) {
    return fails("mmap") ? MAP_FAILED : mmap(at, size, protection, flags, fd, offset);
}

WRAP(int, pthread_create, (pthread_t * out, const pthread_attr_t *attributes, void *(*run)(void *), void *argument)) {
    return fails("pthread_create") ? errno : pthread_create(out, attributes, run, argument);
}

WRAP(int, pthread_setname_np, (pthread_t thread, const char *name)) {
    return fails("pthread_setname_np") ? errno : pthread_setname_np(thread, name);
}

#define PRINT_OR_FAIL(out, format)                                      \
    va_list rest;                                                       \
    va_start(rest, format);                                             \
    int length = fails("asprintf") ? -1 : vasprintf(out, format, rest); \
    va_end(rest);                                                       \
    return length

PRINTF(2) WRAP(int, asprintf, (char **out, const char *format, ...)) {
    PRINT_OR_FAIL(out, format);
}

/* glibc's headers turn some calls into these, which take other arguments: the first two with _FORTIFY_SOURCE, and the
 * rest before glibc 2.33. */
PRINTF(3) WRAP(int, __asprintf_chk, (char **out, int level, const char *format, ...)) {
    PRINT_OR_FAIL(out, format);
}

WRAP(ssize_t, __recv_chk, (int fd, void *out, size_t size, size_t capacity, int flags)) {
    return __wrap_recv(fd, out, size, flags);
}

WRAP(int, __fxstat, (int version, int fd, struct stat *out)) {
    return __wrap_fstat(fd, out);
}

WRAP(int, __fxstatat, (int version, int at, const char *path, struct stat *out, int flags)) {
    return __wrap_fstatat(at, path, out, flags);
}

WRAP(int, __lxstat, (int version, const char *path, struct stat *out)) {
    return __wrap_lstat(path, out);
}

WRAP(int, __xstat, (int version, const char *path, struct stat *out)) {
    return __wrap_stat(path, out);
}

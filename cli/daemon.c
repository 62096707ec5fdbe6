#include "daemon.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "report.h"
#include "signals.h"

/* A caller that reads this command's output waits until every process has closed the pipe. */
static bool drop_descriptors(int kept) {
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return fail_system(errno, "cannot read /proc/self/fd");
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (*entry->d_name != '.' && fd != kept && fd != dirfd(folder))
            close(fd);
    }
    closedir(folder);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (open("/dev/null", O_RDWR) < 0)
            return fail_system(errno, "cannot open /dev/null");
    return true;
}

/* The report is the reason for failing, which is empty after a good start, and a null byte. The working folder is left
 * last, since `start` may use paths that are relative to it. */
static _Noreturn void run_detached(bool (*start)(const void *), bool (*run)(void), const void *argument, int report) {
    setsid();
    signal(SIGTERM, SIG_DFL); /* The caller may have been ignoring it. */
    catch_signals();
    bool started =
        drop_descriptors(report) && start(argument) && (chdir("/") == 0 || fail_system(errno, "cannot enter /"));
    const char *reason = started ? "" : failure();
    send(report, reason, strlen(reason) + 1, 0);
    close(report);
    exit(started && run() ? EXIT_SUCCESS : EXIT_FAILURE);
}

static bool await_report(int report) {
    char reason[FAILURE_SIZE];
    if (recv(report, reason, sizeof reason, 0) <= 0)
        return fail("the server died as it started; run it without --detach to see why");
    return !*reason || fail("%s", reason);
}

bool daemon_detach(bool (*start)(const void *argument), bool (*run)(void), const void *argument, pid_t *process) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return fail_system(errno, "cannot create a socket");
    if ((*process = fork()) == 0)
        run_detached(start, run, argument, ends[1]);
    bool forked = *process > 0 || fail_system(errno, "cannot start a process");
    close(ends[1]);
    bool started = forked && await_report(ends[0]);
    close(ends[0]);
    return started;
}

bool daemon_notify_ready(void) {
    static const char ready[] = "READY=1";
    const char *path = getenv("NOTIFY_SOCKET");
    if (!path || !*path)
        return true;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(path);
    if (length > sizeof address.sun_path)
        return fail("NOTIFY_SOCKET is too long for the path of a socket");
    memcpy(address.sun_path, path, length);
    if (*path == '@') /* an abstract address */
        *address.sun_path = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return fail_system(errno, "cannot create a socket");
    bool sent = sendto(fd, ready, sizeof ready - 1, 0, (struct sockaddr *)&address,
                       (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length)) >= 0 ||
                fail_system(errno, "cannot tell %s (NOTIFY_SOCKET) that the store is ready", path);
    close(fd);
    return sent;
}

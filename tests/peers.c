/* Other processes and threads in a test. */
#include <dirent.h>
#include <spawn.h>
#include <sys/wait.h>

#include "harness.h"
#include "ipc/message.h"

struct peer program_start(const char *const *command, const char *setting) {
    char *environment[1024] = {(char *)setting};
    size_t count = setting != NULL, prefix = setting ? strcspn(setting, "=") + 1 : 0;
    for (char **old = environ; *old && count + 1 < COUNT_OF(environment); old++)
        if (!setting || strncmp(*old, setting, prefix) != 0)
            environment[count++] = *old;
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0);
    posix_spawn_file_actions_t actions;
    CHECK(posix_spawn_file_actions_init(&actions) == 0 &&
          posix_spawn_file_actions_adddup2(&actions, ends[1], PARENT) == 0);
    struct peer peer = {.socket = ends[0]};
    if (posix_spawnp(&peer.pid, command[0], &actions, NULL, (char **)command, environment) != 0)
        peer.pid = -1;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    return peer;
}

struct peer peer_start_with(const char *name, const char *setting) {
    struct peer peer = program_start((const char *[]){"/proc/self/exe", name, folder, NULL}, setting);
    CHECK(peer.pid > 0);
    return peer;
}

bool program_succeeds(const char *const *command) {
    struct peer peer = program_start(command, NULL);
    close(peer.socket);
    int status;
    return peer.pid > 0 && waitpid(peer.pid, &status, 0) == peer.pid && status == 0;
}

void peer_finish(struct peer peer) {
    int status;
    CHECK(waitpid(peer.pid, &status, 0) == peer.pid);
    EQUAL(status, 0);
    close(peer.socket);
}

void peer_kill(struct peer peer) {
    int status;
    CHECK(kill(peer.pid, SIGKILL) == 0 && waitpid(peer.pid, &status, 0) == peer.pid);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    close(peer.socket);
}

void send_bytes(int socket, const void *bytes, size_t size, int fd) {
    CHECK(await_fd(socket, POLLOUT, now() + PATIENCE * MILLISECOND));
    EQUAL(message_send(socket, bytes, size, &fd, 1), size);
}

int receive_bytes(int socket, void *bytes, size_t size) {
    RECEIVED_FDS(fds);
    CHECK(is_readable(socket, 3 * PATIENCE));
    EQUAL(message_receive(socket, bytes, size, &fds, &(bool){false}), size);
    return fds.count > 0 ? fd_give(&fds.items[0]) : -1;
}

void tell(int socket, uint64_t value) {
    send_bytes(socket, &value, sizeof value, -1);
}

uint64_t hear(int socket) {
    uint64_t value;
    receive_bytes(socket, &value, sizeof value);
    return value;
}

pthread_t start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, argument) == 0);
    return thread;
}

void join_thread(pthread_t thread) {
    CHECK(pthread_join(thread, NULL) == 0);
}

size_t count_entries(const char *path) {
    DIR *directory = opendir(path);
    CHECK(directory);
    size_t count = 0;
    while (readdir(directory))
        count++;
    closedir(directory);
    return count - 2;
}

size_t count_descriptors(void) {
    return count_entries("/proc/self/fd");
}

bool is_readable(int fd, int timeout_ms) {
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms) > 0;
}

uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 33;
}

uint64_t number_from(const char *variable, uint64_t fallback) {
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : fallback;
}

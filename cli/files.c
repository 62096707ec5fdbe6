#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <strings.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "progress.h"
#include "report.h"

/* The most that one system call moves, so that progress shows inside a very large frame. */
enum { MAX_STEP = 16 << 20 };

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

bool is_standard(const char *path) {
    return !path || strcmp(path, "-") == 0;
}

static bool await_event(int fd, short event, int timeout_ms) {
    return poll(&(struct pollfd){.fd = fd, .events = event}, 1, timeout_ms) > 0;
}

/* Another process that shares a standard descriptor may have made it non-blocking, and may need it to stay so. */
static bool can_retry(int fd, short event) {
    return (errno == EAGAIN && await_event(fd, event, -1)) || errno == EINTR;
}

bool input_open(struct input *input, const char *path) {
    *input = is_standard(path) ? (struct input){STDIN_FILENO, "standard input"}
                               : (struct input){open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC), path};
    return input->fd >= 0 || fail_system(errno, "cannot open \"%s\"", path);
}

bool input_is_ready(const struct input *input, int timeout_ms) {
    return await_event(input->fd, POLLIN, timeout_ms);
}

/* Adds to `*filled` what one read gives, or sets `has_ended`. */
static bool read_some(struct input *input, unsigned char *bytes, size_t size, size_t *filled) {
    ssize_t count;
    while ((count = read(input->fd, bytes + *filled, smaller(size - *filled, MAX_STEP))) < 0)
        if (!can_retry(input->fd, POLLIN))
            return fail_system(errno, "cannot read %s", input->name);
    input->has_ended = count == 0;
    *filled += (size_t)count;
    return true;
}

bool input_peek(struct input *input, size_t size) {
    while (input->peeked_size < size && !input->has_ended)
        if (!read_some(input, input->peeked, sizeof input->peeked, &input->peeked_size))
            return false;
    return true;
}

bool input_read(struct input *input, void *bytes, size_t size, size_t *got) {
    *got = smaller(size, input->peeked_size);
    memcpy(bytes, input->peeked, *got);
    input->peeked_size -= *got;
    memmove(input->peeked, input->peeked + *got, input->peeked_size);
    for (size_t counted = 0;;) {
        if (*got > counted)
            progress_add_bytes(*got - counted);
        counted = *got;
        if (*got == size || input->has_ended)
            return true;
        if (!read_some(input, bytes, size, got))
            return false;
    }
}

uint64_t input_remaining(const struct input *input) {
    struct stat file;
    off_t position = lseek(input->fd, 0, SEEK_CUR);
    if (position < 0 || fstat(input->fd, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size < position)
        return 0;
    return (uint64_t)(file.st_size - position) + input->peeked_size;
}

bool output_open(struct output *output, const char *path) {
    *output = is_standard(path) ? (struct output){STDOUT_FILENO, "standard output"}
                                : (struct output){open(path, O_WRONLY | O_CREAT | O_NOCTTY | O_CLOEXEC, 0666), path};
    struct stat file;
    if (output->fd < 0 || fstat(output->fd, &file) != 0)
        return fail_system(errno, "cannot create \"%s\"", output->name);
    output->is_file = S_ISREG(file.st_mode);
    output->is_pipe = S_ISFIFO(file.st_mode);
    return true;
}

static bool fail_to_write(const struct output *output) {
    return fail_system(errno, "cannot write to %s", output->name);
}

/* This kind of lock belongs to a process, so it also separates workers that inherited one descriptor. */
static bool set_lock(const struct output *output, int command, short type) {
    return fcntl(output->fd, command, &(struct flock){.l_type = type}) == 0;
}

static bool check_unclaimed(const struct output *output) {
    struct flock lock = {.l_type = F_RDLCK};
    return fcntl(output->fd, F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK ||
           fail("process %d is writing to %s; give each worker a file of its own", lock.l_pid, output->name);
}

bool output_claim(const struct output *output) {
    if (!output->is_file)
        return true;
    if (!set_lock(output, F_SETLK, F_WRLCK)) {
        fail_system(errno, "cannot lock %s", output->name);
        check_unclaimed(output); /* This has the better message, if another worker is the cause. */
        return false;
    }
    return output->fd == STDOUT_FILENO || lseek(output->fd, 0, SEEK_END) == 0 ||
           fail("%s is not empty, and a worker never replaces frames; name a new file, or append to this one with >>",
                output->name);
}

bool output_clear(const struct output *output) {
    return !output->is_file || output->fd == STDOUT_FILENO ||
           (check_unclaimed(output) && (ftruncate(output->fd, 0) == 0 || fail_to_write(output)));
}

bool output_write(struct output *output, const void *bytes, size_t size) {
    for (size_t done = 0; done < size && !output->reader_has_left;) {
        ssize_t count = write(output->fd, (const char *)bytes + done, smaller(size - done, MAX_STEP));
        if (count >= 0) {
            done += (size_t)count;
            progress_add_bytes((size_t)count);
        } else if (errno == EPIPE) {
            output->reader_has_left = true;
        } else if (!can_retry(output->fd, POLLOUT)) {
            return fail_to_write(output);
        }
    }
    return true;
}

bool output_begin_frame(struct output *output) {
    if (output->is_pipe)
        set_lock(output, F_SETLKW, F_WRLCK); /* Some sandboxes cannot lock a pipe, which one worker does not need. */
    return !output->is_file || (output->frame_start = lseek(output->fd, 0, SEEK_END)) >= 0 || fail_to_write(output);
}

/* What is still in a pipe is lost when its reader leaves. No event tells that a pipe is empty, so this polls. */
static void await_reader(struct output *output) {
    enum { FIRST_PAUSE_NS = 20000, LONGEST_PAUSE_NS = 5000000 };
    struct pollfd end = {.fd = output->fd};
    struct timespec pause = {.tv_nsec = FIRST_PAUSE_NS};
    for (int unread; !output->reader_has_left && ioctl(output->fd, FIONREAD, &unread) == 0 && unread > 0;) {
        output->reader_has_left = end.revents != 0;
        ppoll(&end, 1, &pause, NULL);
        pause.tv_nsec += pause.tv_nsec < LONGEST_PAUSE_NS ? pause.tv_nsec / 2 : 0;
    }
}

bool output_end_frame(struct output *output, bool is_written) {
    if (output->is_pipe) {
        if (is_written)
            await_reader(output);
        set_lock(output, F_SETLK, F_UNLCK);
    }
    if (!output->is_file)
        return is_written;
    if (is_written && (fdatasync(output->fd) == 0 || fail_to_write(output)))
        return true;
    if (ftruncate(output->fd, output->frame_start) != 0)
        note("%s may end in part of a frame, since it cannot be cut back: %s", output->name, strerror(errno));
    return false;
}

bool output_close(const struct output *output) {
    return output->fd == STDOUT_FILENO || close(output->fd) == 0 || fail_to_write(output);
}

bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

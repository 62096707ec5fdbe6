#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "progress.h"
#include "report.h"

/* The most that one system call moves, so that progress shows inside a very large frame. */
enum { MAX_STEP = 16 << 20 };

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

static bool is_standard(const char *path) {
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
    return output->fd >= 0 || fail_system(errno, "cannot create \"%s\"", path);
}

static bool fail_to_write(const struct output *output) {
    return fail_system(errno, "cannot write to %s", output->name);
}

bool output_clear(const struct output *output) {
    struct stat file;
    bool is_our_file = output->fd != STDOUT_FILENO && fstat(output->fd, &file) == 0 && S_ISREG(file.st_mode);
    return !is_our_file || ftruncate(output->fd, 0) == 0 || fail_to_write(output);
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

bool output_close(const struct output *output) {
    return output->fd == STDOUT_FILENO || close(output->fd) == 0 || fail_to_write(output);
}

bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

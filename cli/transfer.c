#include "transfer.h"

#include <errno.h>
#include <poll.h>
#include <sennet/sennet.h>
#include <string.h>
#include <unistd.h>

#include "report.h"

bool stage_reserve(struct stage *stage, sn_device device, size_t size) {
    if (size <= stage->size)
        return true;
    stage_release(stage);
    if (!ok(sn_stream_create(device, NULL, &stage->stream)) ||
        !ok(sn_buffer_create(device, SN_MEMORY_PINNED, size, &stage->buffer)) ||
        !ok(sn_buffer_host(stage->buffer, &stage->bytes)))
        return false;
    stage->size = size;
    return true;
}

void stage_release(struct stage *stage) {
    sn_release(stage->buffer);
    sn_release(stage->stream);
    *stage = (struct stage){0};
}

/* Whoever shares a standard descriptor may have made it non-blocking, and that is not ours to undo. */
static bool can_retry(int fd, short event) {
    if (errno == EAGAIN && poll(&(struct pollfd){.fd = fd, .events = event}, 1, -1) > 0)
        return true;
    return errno == EINTR;
}

bool read_input(void *bytes, size_t size, size_t *got) {
    for (*got = 0; *got < size;) {
        ssize_t count = read(STDIN_FILENO, (char *)bytes + *got, size - *got);
        if (count == 0)
            break;
        if (count > 0)
            *got += (size_t)count;
        else if (!can_retry(STDIN_FILENO, POLLIN))
            return fail("cannot read standard input: %s", strerror(errno));
    }
    return true;
}

bool write_output(const void *bytes, size_t size, bool *reader_has_left) {
    *reader_has_left = false;
    for (size_t done = 0; done < size && !*reader_has_left;) {
        ssize_t count = write(STDOUT_FILENO, (const char *)bytes + done, size - done);
        if (count >= 0)
            done += (size_t)count;
        else if (errno == EPIPE)
            *reader_has_left = true;
        else if (!can_retry(STDOUT_FILENO, POLLOUT))
            return fail("cannot write to standard output: %s", strerror(errno));
    }
    return true;
}

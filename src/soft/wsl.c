/* Exports as WSL 2's driver makes them: anonymous inodes, which have no file type and all share one inode number.
 *
 * An eventfd is such a descriptor, but it cannot carry a file. So its counter names a descriptor that the exporting
 * process keeps open, and the importer opens that through /proc. Unlike on WSL 2, the exporter must still be alive. */
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "soft/soft.h"

#define COUNTER_FIELD "eventfd-count:"

/* The eventfd's counter. The low bits of the file's inode show whether the descriptor's number has been reused. */
union reference {
    uint64_t counter;
    __extension__ struct { uint64_t inode : 20, fd : 21, process : 22; };
};
enum { INODE_MASK = (1 << 20) - 1, FD_MASK = (1 << 21) - 1, PROCESS_MASK = (1 << 22) - 1 };

struct export {
    struct link link;
    int file;
    int epoll; /* reports the eventfd as writable until the last copy of it is closed, in any process */
};

static struct link *exports;

void close_unused_exports(void) {
    EACH(export, export, exports)
        if (epoll_wait(export->epoll, &(struct epoll_event){0}, 1, 0) == 0) {
            fd_close(&export->file);
            fd_close(&export->epoll);
            link_remove(&export->link);
            free(export);
        }
}

CUresult export_anonymously(int fd, int *out) {
    close_unused_exports();
    FREED SOFT_NEW(export, export);
    CLOSED int file = FD_COPY(fd);
    CLOSED int epoll = FD_OPEN(epoll_create1(EPOLL_CLOEXEC));
    CLOSED int exported = FD_OPEN(eventfd(0, EFD_CLOEXEC));
    ONLY_IF_GRANTED(file >= 0 && epoll >= 0 && exported >= 0);
    union reference reference = {0};
    reference.inode = inode_of(file) & INODE_MASK;
    reference.fd = (unsigned)file & FD_MASK;
    reference.process = (unsigned)getpid() & PROCESS_MASK;
    ONLY_IF_GRANTED(write(exported, &reference, sizeof reference) == sizeof reference);
    ONLY_IF_GRANTED(epoll_ctl(epoll, EPOLL_CTL_ADD, exported, &(struct epoll_event){EPOLLOUT}) == 0);
    export->file = fd_take(&file);
    export->epoll = fd_take(&epoll);
    link_add(&exports, &TAKE(export)->link);
    *out = fd_give(&exported);
    return CUDA_SUCCESS;
}

/* Reading the eventfd itself would reset its counter for every other importer. */
static CUresult read_counter(int exported, uint64_t *out) {
    char path[64], text[512] = "";
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", exported);
    CLOSED int info = FD_OPEN(open(path, O_RDONLY | O_CLOEXEC));
    ONLY_IF_GRANTED(info >= 0 && read(info, text, sizeof text - 1) >= 0);
    const char *field = strstr(text, COUNTER_FIELD);
    ONLY_IF(field, UNKNOWN);
    *out = strtoull(field + strlen(COUNTER_FIELD), NULL, 16);
    return CUDA_SUCCESS;
}

CUresult import_anonymous(int exported, int *out) {
    union reference reference;
    CHECK(read_counter(exported, &reference.counter));
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)reference.process, (int)reference.fd);
    struct stat status;
    ONLY_IF(stat(path, &status) == 0 && S_ISREG(status.st_mode) && (status.st_ino & INODE_MASK) == reference.inode,
            UNKNOWN);
    ONLY_IF_GRANTED((*out = FD_OPEN(open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK))) >= 0);
    return CUDA_SUCCESS;
}

#include "ipc/message.h"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SENDERS_PIDFD = 4 }; /* SCM_PIDFD, which the socket's owner may have asked for */

union control {
    struct cmsghdr header;
    /* The rest is for what the socket's owner may have asked for as well, such as credentials. */
    char bytes[CMSG_SPACE(MAX_MESSAGE_FDS * sizeof(int)) + 512];
};

void fds_close(struct fds *fds) {
    while (fds->count > 0)
        fd_close(&fds->items[--fds->count]);
}

ssize_t message_send(int socket, const void *bytes, size_t size, const int *fds, size_t count) {
    union control control;
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes, size}, .msg_iovlen = 1};
    count -= count > 0 && fds[count - 1] < 0;
    if (count > 0) {
        message.msg_controllen = (socklen_t)CMSG_SPACE(count * sizeof *fds);
        message.msg_control = memset(&control, 0, message.msg_controllen);
        control.header = (struct cmsghdr){
            .cmsg_len = (socklen_t)CMSG_LEN(count * sizeof *fds), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&control.header), fds, count * sizeof *fds);
    }
#ifdef __GLIBC__
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
#else
    /* musl's sendmsg refuses more than 1024 bytes of control data, which is too little for MAX_MESSAGE_FDS. */
    return syscall(SYS_sendmsg, socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
#endif
}

static bool note_rights(struct cmsghdr *header, struct fds *fds) {
    bool all = true;
    for (size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
        int fd;
        memcpy(&fd, CMSG_DATA(header) + at, sizeof fd);
        if (fd_note(fd) >= 0)
            fds->items[fds->count++] = fd;
        else
            all = false;
    }
    return all;
}

static ssize_t receive(int socket, void *bytes, size_t capacity, int flags, struct fds *fds, bool *lost) {
    union control control;
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, capacity},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    fd_lock();
    ssize_t size = recvmsg(socket, &message, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    /* A peer that closes with our messages unread causes this once, ahead of what it had sent. */
    if (size < 0 && errno == ECONNRESET)
        size = recvmsg(socket, &message, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    *lost = size >= 0 && (message.msg_flags & MSG_CTRUNC);
    for (struct cmsghdr *header = size < 0 ? NULL : CMSG_FIRSTHDR(&message); header;
         header = CMSG_NXTHDR(&message, header))
        if (header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS)
            *lost |= !note_rights(header, fds);
        else if (header->cmsg_level == SOL_SOCKET && header->cmsg_type == SENDERS_PIDFD)
            close(*(int *)(void *)CMSG_DATA(header));
    fd_unlock_with(-1);
    if (size < 0 || !(message.msg_flags & MSG_TRUNC))
        return size;
    errno = EMSGSIZE;
    return -1;
}

ssize_t message_receive(int socket, void *bytes, size_t capacity, struct fds *fds, bool *lost) {
    return receive(socket, bytes, capacity, 0, fds, lost);
}

ssize_t message_peek(int socket, void *bytes, size_t capacity, struct fds *fds, bool *lost) {
    return receive(socket, bytes, capacity, MSG_PEEK, fds, lost);
}

ssize_t message_consume(int socket, void *bytes, size_t size) {
    ssize_t taken = recv(socket, bytes, size, MSG_DONTWAIT);
    return taken < 0 && errno == ECONNRESET ? recv(socket, bytes, size, MSG_DONTWAIT) : taken;
}

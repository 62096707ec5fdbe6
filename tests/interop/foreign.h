/* Helpers for the test programs that use CUDA directly. A peer's socket to the test is descriptor 3. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "../pattern.h"

#define WORDS 1024
#define BYTES (WORDS * sizeof(uint32_t))

/* Checks any call that returns 0 on success. */
#define MUST(call) must((int)(call), #call, __LINE__)
static inline void must(int result, const char *call, int line) {
    if (result != 0) {
        fprintf(stderr, "line %d: %s gave %d\n", line, call, result);
        exit(1);
    }
}

static inline const uint32_t *pattern(unsigned seed) {
    static uint32_t words[WORDS];
    for (size_t i = 0; i < WORDS; i++)
        words[i] = PATTERN(seed, i);
    return words;
}

struct raw_memory {
    char handle[64];
    uint64_t offset, size;
};

/* Sends bytes and any `fd`, or receives them and gives the descriptor. */
static inline int exchange(int sending, void *bytes, size_t size, int fd) {
    union {
        size_t alignment;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = {0};
    struct iovec part = {bytes, size};
    struct msghdr message;
    memset(&message, 0, sizeof message);
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    message.msg_control = &control;
    message.msg_controllen = sending && fd < 0 ? 0 : sizeof control;
    struct cmsghdr *header = (struct cmsghdr *)&control;
    header->cmsg_len = CMSG_LEN(sizeof fd);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), &fd, sizeof fd);
    MUST((sending ? sendmsg(3, &message, 0) : recvmsg(3, &message, 0)) != (ssize_t)size);
    memcpy(&fd, CMSG_DATA(header), sizeof fd);
    return fd;
}
#define SEND(thing, fd) exchange(1, &(thing), sizeof(thing), fd)
#define RECEIVE(thing) exchange(0, &(thing), sizeof(thing), -1)

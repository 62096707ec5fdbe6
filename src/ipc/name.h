/* Names: where their sockets are, who owns them, and who may connect. */
#pragma once

#include <sys/un.h>

#include "base/clock.h"
#include "base/process.h"

/* How often to try a name that nobody has yet. */
#define NAME_RETRY (20 * MILLISECOND)

sn_status name_resolve(const char *name, struct sockaddr_un *out);

/* Gives a non-blocking packet socket, or -1 with SN_OK if nobody is listening there now. Then errno is EAGAIN if
 * someone is, but is not answering. */
sn_status name_connect(const struct sockaddr_un *address, int *out);

struct owned_name {
    struct link link;
    int folder, lock;
    dev_t lock_device;
    ino_t lock_inode;
    char socket_name[sizeof(struct sockaddr_un)], lock_name[sizeof(struct sockaddr_un) + 8];
    bool is_channel; /* set it before claiming */
    bool bound, allow_group;
    gid_t group;
};
#define NO_NAME ((struct owned_name){.folder = -1, .lock = -1})

/* Takes a name, and gives its non-blocking listening socket. Drop the claim even if this fails. */
sn_status name_take(struct owned_name *owned, const char *name, bool allow_group, gid_t group, int *out);
void name_release(struct owned_name *owned);

/* Checks the credentials of whoever has connected. */
bool name_admits(const struct owned_name *owned, int socket, pid_t *process);

sn_status list_channels(void (*found)(const char *name, void *argument), void *argument);

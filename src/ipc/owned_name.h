/* Owning a name: holding its lock file, listening at its socket, and making both again if they are deleted. */
#pragma once

#include "ipc/lock_file.h"
#include "ipc/name.h"
#include "ipc/watcher.h"

/* Once the name is taken, the watcher's lock guards all that changes here. */
struct owned_name {
    struct address address;
    enum name_kind kind;
    struct access access;
    char socket_name[NAME_SIZE], lock_name[NAME_SIZE + sizeof LOCK_FILE_NAME];
    char *folder_path; /* absolute, since the process may change its working directory */
    int folder;
    struct stat folder_file, socket_file;
    struct lock_file *lock;
    int socket;
    int old_socket;     /* the one before its file was deleted, until its waiting connections are accepted */
    struct watch ready; /* an epoll descriptor for both, readable while name_accept has something to tell */
    struct timer next_check;
    unsigned failed_repairs;
    sn_status loss; /* SN_OK while the name is ours */
    char loss_reason[512];
};
#define NO_NAME ((struct owned_name){.folder = -1, .socket = -1, .old_socket = -1, .ready.fd = -1})

/* Takes a name, or takes it over from a dead process. `*owned` starts as NO_NAME. Call name_close even on failure. */
sn_status name_take(struct owned_name *owned, const char *name, enum name_kind kind, struct access access);

/* Checks the credentials of whoever has connected, and gives their process id. */
sn_status name_admits(const struct owned_name *owned, int socket, pid_t *process, bool *is_admitted);

/* Hold the watcher's lock for the rest. */

/* Gives a blocking socket for the next connection, or SN_TIMEOUT with no message if none is waiting. Once the name has
 * been lost or released and none is waiting, it fails with `loss`. */
sn_status name_accept(struct owned_name *owned, int *out);
/* Makes the folder and the files again now, if they have been deleted. It fails unless the name is then ours. */
sn_status name_repair(struct owned_name *owned);
/* Gives the name up, and leaves `ready` readable to wake those who wait. Then `loss` is SN_INTERRUPTED. */
void name_release(struct owned_name *owned);
/* Releases the name and closes its descriptors. Both may be called again. */
void name_close(struct owned_name *owned);

/** @file
 * Finding another process by name, for those who have no Unix socket of their own to send parcels over.
 *
 * A name, here and for channels, is a socket in the folder $SENNET_DIR, or in /tmp/sennet-UID without that. A name with
 * a slash in it is the path of the socket, so write a topic such as /camera/image as "camera.image". The whole path may
 * have 107 bytes, and its last part may not begin with a dot. A client waits even if the path's folder is missing, and
 * only a timeout's message points that out. So give a timeout for a name that a user has typed.
 *
 * If the socket is deleted while its owner runs, the owner makes it again within a second. When that cannot be done, as
 * when another process has taken the name meanwhile, the name is lost, and the owner's next wait says so. */
#ifndef SENNET_SOCKET_H
#define SENNET_SOCKET_H

#include <sennet/core.h>

typedef struct sn_listener_options {
    uint32_t struct_size;
    uint32_t allow_group; /**< Nonzero admits the members of `group`. Otherwise only this user may connect. */
    uint32_t group;
} sn_listener_options;

/** Takes a name. If its owner has died, it is taken over. If its owner is running, the status is SN_IN_USE. */
SN_API sn_status sn_listener_create(const char *name, const sn_listener_options *options, sn_listener *out);

/** Gives the name up. A blocked sn_listener_accept() returns SN_INTERRUPTED. */
SN_EXPORT sn_status sn_listener_release(sn_listener listener);

/** Waits for a connection, and gives a blocking SOCK_SEQPACKET socket that you close, or -1. Once the name is lost, it
 * fails with the cause, such as SN_IN_USE. */
SN_API sn_status sn_listener_accept(sn_listener listener, int timeout_ms, int *unix_socket);

/** Gives a descriptor for poll or epoll, or -1. Do not read or close it: releasing the listener does that.
 *
 * It is readable while sn_listener_accept() would not wait, and sometimes earlier: accept with a timeout of 0, and
 * expect SN_TIMEOUT. */
SN_API sn_status sn_listener_descriptor(sn_listener listener, int *fd);

/** Waits for a listener to take the name, and gives a socket of the same kind, or -1. */
SN_API sn_status sn_listener_connect(const char *name, int timeout_ms, int *unix_socket);

#endif

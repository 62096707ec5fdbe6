/* Names: where their sockets are, and how a client finds them. owned_name.h is the owner's side. */
#pragma once

#include <sys/un.h>

#include "base/clock.h"
#include "base/process.h"

/* How often a client tries a name that nobody has yet. */
#define NAME_RETRY (20 * MILLISECOND)

/* The lock file beside a name's socket, as a format for that name's last part. */
#define LOCK_FILE_NAME ".%s.lock"
/* Asking a listener what it is would hand its owner a connection, so the size of the lock file tells instead. */
enum name_kind { NAME_OF_LISTENER = 0, NAME_OF_CHANNEL = 1, NAME_OF_STORE = 2 };

enum { NAME_SIZE = sizeof((struct sockaddr_un){0}.sun_path) };

/* Where a name leads. */
struct address {
    struct sockaddr_un socket;
    enum {
        IN_DEFAULT_FOLDER, /* /tmp/sennet-UID */
        IN_CHOSEN_FOLDER,  /* $SENNET_DIR */
        AT_PATH            /* The name has a slash. */
    } place;
};

sn_status name_resolve(const char *name, struct address *out);
/* Makes the folder for IN_DEFAULT_FOLDER if it is missing, and checks that it is this user's alone. */
sn_status make_default_folder(void);
/* Writes the folder of the address, with its last slash, and gives the part of the name that follows it. */
const char *address_split(const struct address *address, char folder[static NAME_SIZE]);

/* Adds to the message of a failure, if the name has a slash but seems not to be meant as a path, like a ROS topic. */
void explain_slash(const struct address *address);

/* Gives a non-blocking packet socket that is not connected. */
sn_status new_socket(int *out);
/* Gives one that is connected, or -1 with SN_OK if it cannot be had now. Then errno is EAGAIN if someone is listening
 * there, but is not answering. */
sn_status name_connect(const struct address *address, int *out);

/* Adds to the message of a channel's client that was not understood, if the name is a store's. */
void explain_if_store(const struct address *address);

/* Fails with SN_IN_USE if a living channel or listener has the name. Its owner notices nothing. */
sn_status check_name_is_for_store(const struct address *address);

sn_status list_names(enum name_kind kind, void (*found)(const char *name, void *argument), void *argument);

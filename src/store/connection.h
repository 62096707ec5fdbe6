/* A client's connection to its server, and the requests on it.
 *
 * Any thread sends, and the watcher reads the answers. Each request keeps the message that describes it as it stands,
 * so after a restart the new server is simply sent them all. The watcher's lock guards everything here. */
#pragma once

#include "ipc/lock_file.h"
#include "ipc/name.h"
#include "ipc/watcher.h"
#include "store/table.h"
#include "store/transport.h"

/* What an sn_store names. A reference keeps the connection, also after the handle has been released. */
struct store {
    struct object object;
    struct address address;
    size_t prefix_size;      /* of the working folder that was put before a relative path */
    struct stat socket_file; /* that it has connected to */
    struct watch socket, pidfd;
    struct transport transport;
    bool is_welcomed, watches_writes;
    bool is_turned_away; /* A process listens at the name, but its queue of connections is full. */
    struct timer retry;

    struct link *requests;
    struct table requests_by_id;
    size_t call_count; /* of the calls that wait */
    pthread_cond_t answered;
    uint64_t highest_version;
    atomic_bool is_released;
    struct wait_callback {
        bool (*keep_waiting)(void *argument);
        void *argument;
    } callback;
};

/* A request lasts from its first message until its last reference has gone, which tells the server that it has ended. A
 * get that has been answered lives on as the `keeper` of its parcel. */
struct request {
    struct object object;
    struct table_entry entry;
    struct link link;
    struct store *store; /* a reference, unless this is a watch */
    uint64_t id;

    /* What a new server must be sent. Its type is 0 if there is nothing. */
    struct store_header message;
    struct cargo *cargo;
    bool has_ticket; /* The server may have a record of it. */

    /* The latest answer, whose type is 0 if there is none. Only STORE_WAITING is followed by another. */
    struct store_header answer;
    struct cargo *answer_cargo;
    sn_status loss;
    char *reason;

    struct watch user; /* for a watch, the other end of the user's descriptor */
    char key[];
};

/* How long a call waits, and what else ends its wait. */
struct patience {
    int64_t deadline;
    bool is_poll; /* The timeout was 0, so a missing key is SN_NOT_FOUND. */
    /* The wait ends with SN_INTERRUPTED once this is true and store_wake has been called. If it is null, releasing the
     * store's handle ends the wait instead. */
    const atomic_bool *stop;
};

/* request.c */

/* `key` may be null. */
sn_status request_new(struct store *store, const char *key, struct request **out);
/* Sends a message, and waits for an answer other than STORE_WAITING, which it leaves in the request. A STORE_RESULT
 * that is not SN_OK becomes this call's failure. `cargo` may be null. */
sn_status request_call(struct request *request, struct store_header message, struct cargo *cargo,
                       struct patience patience);
/* Makes the calls that wait on the store look at their `stop` again. */
void store_wake(struct store *store);

/* Hold the watcher's lock for the rest. */

/* Sends `request->message` now, or once there is a server. */
void request_begin(struct request *request);
/* Takes the request off its connection, and ends it at the server. */
void request_end(struct request *request);
/* Gives the request that an answer is for, unless it has ended. */
struct request *request_find(struct store *store, uint64_t id);
/* Takes an answer. It takes over the message's cargo. */
void request_receive(struct request *request, struct store_message *answer);
/* Answers a request with this thread's latest failure. */
void request_fail(struct request *request, sn_status status);

static inline bool is_change(const struct store_header *message) {
    return message->type == STORE_PUT || message->type == STORE_REMOVE;
}

/* Whether a call is waiting for an answer to the request. */
static inline bool is_awaited(const struct request *request) {
    const struct store_header *message = &request->message;
    return message->type && message->type != STORE_HOLD && message->type != STORE_WATCH &&
           !(message->flags & STORE_IS_MAKING);
}

/* connection.c */

/* Tries to connect now, unless there is a socket. It goes on trying for as long as there are requests. */
void store_connect(struct store *store);
/* Sends a message if a server has welcomed this client, and otherwise does nothing. Returns false if memory is short.
 */
bool store_try_send(struct store *store, struct store_header message, const char *key, struct cargo *cargo);
/* The same, for a message whose failure no call could report. If memory is short, it starts a new connection, which
 * puts the server's records right. */
void store_send(struct store *store, struct store_header message, const char *key, struct cargo *cargo);

/* watch.c */

/* Makes the user's descriptor readable, and frees the request. */
void watch_finish(struct request *request);

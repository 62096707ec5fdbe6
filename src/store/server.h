/* The store's server. One thread runs all of it, so only its start and its end need a lock. It never calls the driver,
 * and never waits for a client.
 *
 * server.c has the thread, clients.c the sockets, and requests.c what each message means. catalog.c keeps the keys and
 * their versions, and waiting.c decides what happens to the gets that wait for a key. */
#pragma once

#include "store/journal.h"
#include "store/table.h"
#include "store/transport.h"

/* How long a key from the journal waits for its holders and its maker to connect again. */
#define PENDING_TIME SECOND

struct server {
    struct object object;
    struct owned_name name;
    struct journal journal;
    int epoll, stop_fd;
    int spare_fd; /* closed to make room, when a client must be refused or the journal rewritten */
    int64_t next_tick, next_check, accepts_at;
    bool is_stopping;

    struct link *clients, *strangers; /* those that have said hello, and those that have not */
    struct link *delayed_clients;     /* those to look at again soon, through their `delay` */
    size_t client_count;
    struct table tickets;

    struct link *keys, *timed_keys;
    struct table keys_by_name;
    uint64_t counter; /* the highest version so far */
    size_t key_count; /* of those that a get would find */
    uint64_t device_bytes, parked_bytes, max_bytes;

    /* The watcher's lock guards these. */
    pthread_cond_t stopped;
    bool is_running;
    sn_status ending;
    char ending_reason[512];
};

struct client {
    struct link link, delay;
    struct server *server;
    struct transport transport;
    int pidfd;
    pid_t process;
    uint32_t events; /* what epoll watches its socket for */
    bool has_greeted;
    bool is_owed_reasons; /* A reason for waiting changed while its queue was busy. */
    int64_t connected_at;
    int64_t drop_at; /* 0 while the connection is good */
    struct link *tickets;
    size_t ticket_count;
};

/* One version of a key. It lasts while it is current and in the store, or while a client holds it. */
struct version {
    struct link link;
    uint64_t number, size, source;
    sn_uuid device;
    bool is_writable;
    struct cargo *on_device, *on_host; /* at most one, and only while the version is current */
    struct link *holders;              /* tickets, through their `place` */
    struct ticket *only_holder;        /* set if this server knows that no other has held it since this one got it */
    uint64_t counted_on_device, counted_on_host;
};

struct key {
    struct table_entry entry;
    struct link link, timer, batch; /* `batch` is used only while a client's tickets are being ended */
    struct server *server;
    /* The version that the journal calls current, or 0. After a restart, `current` is null until a holder turns up. */
    uint64_t number;
    struct version *current;
    struct link *versions;
    bool is_counted;

    struct link *waiters; /* tickets, through their `place`, the newest first */
    struct ticket *maker, *unparker;
    size_t ticket_count;
    bool journal_has_maker;
    bool has_asked_holders; /* on behalf of those who now wait for it to be unparked */
    /* Until these times, the key waits: for the clients of an earlier server, for the holders that were asked to send
     * it back, and for its unparker. */
    int64_t pending_until, asked_until, unparking_until;
    char name[];
};

/* The server's record of a get or a watch, from its request until it ends. */
struct ticket {
    struct table_entry entry;
    struct link link, place;
    struct client *client;
    struct key *key;
    struct store_header request;
    struct version *held;
    struct version *made;        /* what a commit has brought, until it can be stored */
    bool was_asked, has_replied; /* about sending `held` back */
    uint64_t told;               /* which reason for waiting the client was last given */
    bool is_owed_reason;
};

static inline bool is_stored(const struct key *key) {
    return key->current && (key->current->on_device || key->current->on_host);
}

/* Whether the key's current version is not in the store, but may soon be. */
static inline bool is_pending(const struct key *key) {
    return key->number && !is_stored(key) && key->pending_until;
}

/* Loops over the tickets of a list that goes through their `place`. The body may end the current one. */
#define EACH_TICKET(name, list) EACH_THROUGH(place, ticket, name, list)

/* server.c */
/* Takes the name and reads its journal, but starts no thread. Drop the reference to close it. */
sn_status server_open(const char *name, const sn_store_server_options *options, struct server **out);
/* Serves what is ready, after waiting for something until the deadline. It fails once the server must stop. */
sn_status server_turn(struct server *server, int64_t deadline);

/* clients.c */
/* Takes over the socket on success. */
sn_status client_add(struct server *server, int *socket);
void client_drop(struct client *client);
/* Handles an event of epoll, whose `data` client_add set. It frees no client. */
void client_handle_event(uint64_t data, uint32_t events);
/* Drops the clients that have gone, and tries again for those that are stalled. */
void clients_catch_up(struct server *server);
/* Queues a message. If that fails, the client is dropped later. */
void client_send(struct client *client, struct store_header header, const char *text, struct cargo *cargo);
/* Sends STORE_RESULT. Unless the status is SN_OK, this thread's message is the reason. */
void client_answer(struct client *client, uint64_t id, sn_status status, uint64_t version, struct cargo *cargo);

/* requests.c */
void serve_request(struct client *client, const struct store_message *message);

/* catalog.c */
sn_status catalog_open(struct server *server);
void catalog_close(struct server *server);
/* Writes the journal anew if it has been deleted. */
sn_status catalog_mend_journal(struct server *server);
/* Tells whether a successor would learn of any key. One that was removed does not count, even while it is held. */
bool catalog_needs_journal(const struct server *server);
/* Finds a key, or adds one that has nothing yet. Call key_advance when you have finished with it. */
sn_status key_open(struct server *server, const char *name, struct key **out);
void key_free_if_unused(struct key *key);
/* Has key_advance called at each of the key's times. */
void key_start_timer(struct key *key);
/* Tells the journal whether the key has a maker, if that has changed. */
void key_note_maker(struct key *key, bool has_maker);

/* Checks the parcel that a message has brought, and gives a version of no key that has it `on_device`. */
sn_status version_receive(const struct store_message *message, struct version **out);
void version_free(struct version **version);
#define RECEIVED_VERSION(name, message)                                 \
    __attribute__((cleanup(version_free))) struct version *name = NULL; \
    TRY(version_receive(message, &(name)))

/* Each of these changes all or nothing. */
/* Numbers `*fresh`, takes it over, and makes it current. */
sn_status key_store(struct key *key, struct version **fresh);
sn_status key_remove(struct key *key);
/* Keeps the parcel of `copy` as the current version's, on the GPU or on the host, in place of any other. */
sn_status key_move(struct key *key, struct version *copy, bool to_host);
/* Fails if the limit on bytes leaves no room to have the current version on the GPU. */
sn_status key_check_room(const struct key *key);

/* Finds the version that a holder describes, or adds it. */
sn_status version_open(struct key *key, const struct store_header *description, struct version **out);
/* Brings the totals up to date after a change to the version, and frees it if nothing keeps it. */
void version_settle(struct key *key, struct version *version);

/* listing.c */
sn_status list_entries(const struct server *server, struct cargo **out);
sn_status list_totals(const struct server *server, struct cargo **out);
/* Adds to this thread's message who holds which versions. */
void explain_holders(const struct server *server);

/* waiting.c */
struct ticket *ticket_find(const struct client *client, uint64_t id);
/* Makes a ticket that neither waits nor holds yet, in place of any that has the request's id. */
sn_status ticket_open(struct client *client, struct key *key, const struct store_header *request, struct ticket **out);
void ticket_hold(struct ticket *ticket, struct version *version);
/* Frees the ticket, and advances its key. */
void ticket_end(struct ticket *ticket);
/* The same for all of a client's tickets. Each key is advanced only once. */
void tickets_end(struct client *client);
/* Sends the reasons for waiting that were held back while the client's queue was busy. */
void tell_owed_reasons(struct client *client);
/* Does all that can be done for the key's waiters now. It frees the key if nothing is left of it. */
void key_advance(struct key *key);

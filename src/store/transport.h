/* A store's messages over one socket, in as many packets as each takes. Nothing here waits. */
#pragma once

#include "store/cargo.h"
#include "store/protocol.h"

struct store_message {
    struct store_header header;
    char text[MAX_TEXT_SIZE + 1];
    struct cargo *cargo; /* or null */
    /* SN_LIMIT or SN_OUT_OF_MEMORY if there was no room for the cargo. It was skipped, so the socket is still good. */
    sn_status loss;
};

struct transport {
    int socket;
    size_t max_cargo_size; /* to receive */
    bool frees_later;      /* the cargo that it receives */

    size_t max_unread_fds; /* to send; 0 is no limit */

    size_t unread_fds; /* at most this many are in the socket */
    struct outgoing *first, *last;
    size_t queued_size;

    struct store_message incoming;
    bool has_header;
    size_t size_received, fds_received;
};

/* Drops what is queued or half received. The socket is the caller's to close. */
void transport_clear(struct transport *transport);

/* Sends the first message of a new socket, with this process's pidfd if it can. Returns false and sets errno on
 * failure. */
bool send_greeting(int socket, struct store_header header);
/* Answers a greeting with this thread's latest failure. */
void send_refusal(int socket, sn_status status);

/* Queues a message, with a reference to the cargo. `text` and `cargo` may be null. Returns false if memory is short. */
bool transport_queue(struct transport *transport, struct store_header header, const char *text, struct cargo *cargo);

/* Takes the messages with this id out of the queue, unless they have begun. Returns whether there were any. */
bool transport_withdraw(struct transport *transport, uint64_t id);

enum flow {
    FLOW_DONE,    /* The queue is empty. */
    FLOW_FULL,    /* Go on when the socket is writable. */
    FLOW_STALLED, /* Too many descriptors are in flight. Nothing tells when that ends, so try again in a while. */
    FLOW_BROKEN
};

/* Sends up to `max_packets` from the queue. */
enum flow transport_send(struct transport *transport, size_t max_packets);

/* Reads one packet. If that completes a message, `*out` points to it until the next call, and its cargo is the caller's
 * to drop. Gives SN_TIMEOUT if no packet is waiting, SN_INTERRUPTED if the kernel lacks the memory to deliver it just
 * now, and SN_CLOSED at the end, all with no message. After any other failure, the socket is of no more use. */
sn_status transport_receive(struct transport *transport, struct store_message **out);

/* Gives a message's `loss` as a failure of this thread. `who` is the receiver. */
sn_status check_not_lost(sn_status loss, const char *who);

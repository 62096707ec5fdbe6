/* What the server does with each of a client's messages. */
#include <inttypes.h>

#include "store/server.h"

static bool is_current(const struct key *key, uint64_t version) {
    return version != 0 && version == key->number;
}

/* Takes a copy on the GPU, if it is of the current version and the store has none. */
static sn_status take_back(struct key *key, const struct store_message *message) {
    RECEIVED_VERSION(copy, message);
    bool is_needed = is_current(key, message->header.version) && !(key->current && key->current->on_device);
    return is_needed ? key_move(key, copy, false) : SN_OK;
}

/* A holder that was stopped may answer long after it was asked, when the key has been parked on purpose. A failure is
 * of no use to the holder, which keeps the version either way. */
static void serve_supply(struct client *client, struct key *key, const struct store_message *message) {
    struct ticket *holder = ticket_find(client, message->header.id);
    if (holder)
        holder->has_replied = true;
    if (!is_stored(key) || key->has_asked_holders || key->unparker)
        take_back(key, message);
}

/* While a slow client was copying a writable version, another may have brought it back and written to it. */
static bool may_restore(struct client *client, const struct key *key, uint64_t id) {
    return !key->current || !key->current->is_writable || (key->unparker && key->unparker == ticket_find(client, id));
}

/* Serves every request that waits for a key. */
static sn_status serve_get(struct client *client, struct key *key, const struct store_message *message) {
    const struct store_header *request = &message->header;
    __attribute__((cleanup(version_free))) struct version *made = NULL;
    if (request->type == STORE_COMMIT)
        TRY(version_receive(message, &made));
    if (request->type == STORE_RESTORE && may_restore(client, key, request->id))
        TRY(take_back(key, message));
    struct ticket *ticket;
    TRY(ticket_open(client, key, request, &ticket));
    ticket->made = TAKE(made);
    if (request->type == STORE_WATCH)
        ticket->request.flags = 0;
    if (!(ticket->request.flags & STORE_IS_MAKING))
        link_add(&key->waiters, &ticket->place);
    else if (!key->maker)
        key->maker = ticket;
    return SN_OK;
}

static sn_status serve_hold(struct client *client, struct key *key, const struct store_header *request) {
    if (request->version == 0 || request->size > MAX_ENTRY_SIZE)
        return fail(SN_BAD_MESSAGE, "there can be no such version");
    struct ticket *ticket;
    struct version *version;
    TRY(ticket_open(client, key, request, &ticket));
    TRY(version_open(key, request, &version));
    ticket_hold(ticket, version);
    return SN_OK;
}

/* A version that the journal calls current counts as there until it is known to be lost. */
static uint64_t version_of(const struct key *key) {
    return is_stored(key) || is_pending(key) ? key->number : SN_STORE_MISSING;
}

static sn_status serve_put(struct key *key, const struct store_message *message) {
    RECEIVED_VERSION(fresh, message);
    uint64_t expected = message->header.condition, found = version_of(key);
    if (expected == 0 || expected == found)
        return key_store(key, &fresh);
    if (found == SN_STORE_MISSING)
        return fail(SN_IN_USE, "%s is missing, so it does not have version %" PRIu64, QUOTED_KEY(key->name), expected);
    return fail(SN_IN_USE, "%s has version %" PRIu64 ", which is not what this put replaces", QUOTED_KEY(key->name),
                found);
}

/* A key that was lost is removed too, or a late holder could bring it back. */
static sn_status serve_remove(struct key *key) {
    bool is_missing = version_of(key) == SN_STORE_MISSING;
    if (key->number)
        TRY(key_remove(key));
    return is_missing ? fail(SN_NOT_FOUND, "there is no key %s", QUOTED_KEY(key->name)) : SN_OK;
}

/* If the key has changed since the client got it, that is as if it had been parked just before the change. */
static sn_status serve_park(struct client *client, struct key *key, const struct store_message *message) {
    RECEIVED_VERSION(copy, message);
    const struct version *version = key->current;
    if (!is_current(key, message->header.version) || (version && version->on_host))
        return SN_OK;
    if (version && version->is_writable &&
        (!version->only_holder || version->only_holder != ticket_find(client, message->header.condition)))
        return fail(SN_IN_USE, "%s is writable, and another client may have had it while it was being parked",
                    QUOTED_KEY(key->name));
    return key_move(key, copy, true);
}

static void advance_at_exit(struct key **key) {
    if (*key)
        key_advance(*key);
}

/* Gives SN_OK once the request has been answered, or needs no answer yet. */
static sn_status serve_for_key(struct client *client, const struct store_message *message) {
    const struct store_header *request = &message->header;
    TRY(check_key(message->text));
    __attribute__((cleanup(advance_at_exit))) struct key *key = NULL;
    TRY(key_open(client->server, message->text, &key));
    sn_status status;
    switch (request->type) {
    case STORE_HOLD:
        return serve_hold(client, key, request);
    case STORE_SUPPLY:
        serve_supply(client, key, message);
        return SN_OK;
    case STORE_PUT:
        status = serve_put(key, message);
        break;
    case STORE_REMOVE:
        status = serve_remove(key);
        break;
    case STORE_PARK:
        status = serve_park(client, key, message);
        break;
    default:
        if ((status = serve_get(client, key, message)) == SN_OK)
            return SN_OK;
    }
    client_answer(client, request->id, status, key->number, NULL);
    return SN_OK;
}

static sn_status serve_listing(struct client *client, const struct store_header *request) {
    UNREFFED struct cargo *cargo = NULL;
    TRY((request->type == STORE_LIST ? list_entries : list_totals)(client->server, &cargo));
    client_answer(client, request->id, SN_OK, 0, cargo);
    return SN_OK;
}

static sn_status check_known(const struct store_header *request) {
    static const unsigned char zeros[sizeof request->spare];
    if (request->type <= STORE_HELLO || request->type > STORE_OBSERVE ||
        (request->flags & ~(uint32_t)STORE_KNOWN_FLAGS) || memcmp(request->spare, zeros, sizeof zeros) != 0)
        return fail(SN_UNSUPPORTED, "the server does not know this request; update its sennet");
    return SN_OK;
}

static sn_status dispatch(struct client *client, const struct store_message *message) {
    const struct store_header *request = &message->header;
    TRY(check_known(request));
    if (request->type == STORE_LIST || request->type == STORE_OBSERVE)
        return serve_listing(client, request);
    if (request->type != STORE_END)
        return serve_for_key(client, message);
    struct ticket *ticket = ticket_find(client, request->id);
    if (ticket)
        ticket_end(ticket);
    return SN_OK;
}

void serve_request(struct client *client, const struct store_message *message) {
    sn_status status = dispatch(client, message);
    if (status != SN_OK)
        client_answer(client, message->header.id, status, 0, NULL);
}

/* The gets and watches that wait for a key: handing out versions, and choosing who makes one or brings one back. */
#include <inttypes.h>

#include "store/server.h"

enum { MAX_TICKETS = 4 * SN_STORE_MAX_KEYS, MAX_HOLDERS_ASKED = 8 };

/* How long the holders of a parked version get to send it back, before a client is told to copy it instead. */
#define HOLDER_PATIENCE (200 * MILLISECOND)
/* How long an unparker gets before a second is chosen beside it. It also gets a nanosecond for each byte. */
#define UNPARKER_PATIENCE (10 * SECOND)

static uint64_t hash_of(const struct client *client, uint64_t id) {
    return table_hash(&client->server->tickets, (uint64_t[]){(uintptr_t)client, id}, 2 * sizeof id);
}

struct ticket *ticket_find(const struct client *client, uint64_t id) {
    EACH(table_entry, entry, table_bucket(&client->server->tickets, hash_of(client, id))) {
        struct ticket *ticket = CONTAINER_OF(entry, struct ticket, entry);
        if (ticket->client == client && ticket->request.id == id)
            return ticket;
    }
    return NULL;
}

static void resign(struct ticket *ticket) {
    struct key *key = ticket->key;
    if (key->maker == ticket)
        key->maker = NULL;
    if (key->unparker == ticket) {
        key->unparker = NULL;
        key->unparking_until = 0;
    }
}

static void ticket_free(struct ticket *ticket) {
    resign(ticket);
    link_remove(&ticket->place);
    if (ticket->held && ticket->held->only_holder == ticket)
        ticket->held->only_holder = NULL;
    if (ticket->held)
        version_settle(ticket->key, ticket->held);
    version_free(&ticket->made);
    link_remove(&ticket->link);
    table_remove(&ticket->client->server->tickets, &ticket->entry);
    ticket->client->ticket_count--;
    ticket->key->ticket_count--;
    free(ticket);
}

void ticket_end(struct ticket *ticket) {
    struct key *key = ticket->key;
    ticket_free(ticket);
    key_advance(key);
}

void tickets_end(struct client *client) {
    struct link *keys = NULL;
    EACH(ticket, ticket, client->tickets) {
        link_move(&keys, &ticket->key->batch);
        ticket_free(ticket);
    }
    EACH_THROUGH(batch, key, key, keys) {
        link_remove(&key->batch);
        key_advance(key);
    }
}

sn_status ticket_open(struct client *client, struct key *key, const struct store_header *request, struct ticket **out) {
    struct ticket *earlier_one = ticket_find(client, request->id);
    if (earlier_one && earlier_one->key != key)
        return fail(SN_BAD_MESSAGE, "two requests have one id");
    if (earlier_one)
        ticket_free(earlier_one);
    if (client->ticket_count == MAX_TICKETS)
        return fail(SN_LIMIT, "this client holds or waits for %d parcels, which is the limit", MAX_TICKETS);
    NEW(ticket, ticket);
    *ticket = (struct ticket){.client = client, .key = key, .request = *request};
    table_add(&client->server->tickets, &ticket->entry, hash_of(client, request->id));
    link_add(&client->tickets, &ticket->link);
    client->ticket_count++;
    key->ticket_count++;
    *out = ticket;
    return SN_OK;
}

/* A client that brings its hold from an earlier server may have shared the version with anyone. */
void ticket_hold(struct ticket *ticket, struct version *version) {
    version->only_holder = version->holders || ticket->request.type == STORE_HOLD ? NULL : ticket;
    ticket->held = version;
    link_move(&version->holders, &ticket->place);
    version_settle(ticket->key, version);
}

static void finish(struct ticket *ticket, sn_status status) {
    client_answer(ticket->client, ticket->request.id, status, ticket->key->number, NULL);
    ticket_free(ticket);
}

/* Sends the ticket a message about the key's current version, if it has one. */
static void tell(struct ticket *ticket, enum store_message_type type, struct cargo *cargo) {
    struct store_header header = {.type = (uint16_t)type, .id = ticket->request.id};
    const struct version *version = ticket->key->current;
    if (version) {
        header.flags = version->is_writable ? STORE_WRITABLE : 0;
        header.source = version->source;
        header.version = version->number;
        header.size = version->size;
        header.device = version->device;
    }
    client_send(ticket->client, header, NULL, cargo);
}

static bool is_on_another_gpu(const struct ticket *waiter) {
    sn_uuid wanted = waiter->request.device, found = waiter->key->current->device, none = {0};
    return !same_uuid(wanted, none) && !same_uuid(found, none) && !same_uuid(wanted, found);
}

/* A loader replaces what came from other files, but not what is on another GPU. That is news, and will be refused. */
static bool has_news(const struct ticket *waiter) {
    const struct key *key = waiter->key;
    uint64_t source = waiter->request.wanted_source;
    return is_stored(key) && key->number > waiter->request.condition &&
           (!source || source == key->current->source || is_on_another_gpu(waiter));
}

static bool needs_making(const struct ticket *waiter) {
    return !has_news(waiter) && !(is_pending(waiter->key) && waiter->key->number > waiter->request.condition);
}

/* A loader that was stopped during a restart may find that a second has been chosen, and has stored other files. Those
 * may be the newer ones, so the first must look at the files again. */
static bool was_overtaken(const struct ticket *waiter) {
    const struct key *key = waiter->key;
    return is_stored(key) && key->current->source && key->number != waiter->request.version;
}

/* Asks a few holders of the current version for its parcel. Returns whether any had not been asked before. */
static bool ask_holders(struct key *key) {
    size_t count = 0;
    EACH_TICKET(holder, key->current->holders)
        if (!holder->was_asked && !holder->client->drop_at && count++ < MAX_HOLDERS_ASKED) {
            holder->was_asked = true;
            holder->has_replied = false;
            tell(holder, STORE_SEND_BACK, NULL);
        }
    if (count > 0) {
        key->asked_until = now() + HOLDER_PATIENCE;
        key_start_timer(key);
    }
    return count > 0;
}

/* After a restart, the holders have the only copies. One whose copy found no room in the server is asked again while
 * someone waits for the key. */
static void refill(struct key *key) {
    if (key->asked_until)
        return;
    EACH_TICKET(holder, key->waiters ? key->current->holders : NULL)
        holder->was_asked &= !holder->has_replied;
    if (ask_holders(key))
        key->pending_until = now() + PENDING_TIME;
}

static sn_status check_wanted(const struct ticket *waiter) {
    const struct key *key = waiter->key;
    const struct version *version = key->current;
    if (is_on_another_gpu(waiter)) {
        explain("%s is on another GPU, GPU-", QUOTED_KEY(key->name));
        for (size_t i = 0; i < sizeof version->device.bytes; i++)
            explain_more("%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", version->device.bytes[i]);
        explain_more("; use one key for each GPU");
        return SN_IN_USE;
    }
    if ((waiter->request.flags & STORE_FOR_PARKING) && version->on_device && version->is_writable && version->holders)
        return fail(SN_IN_USE, "%s is writable, and process %d holds it; parking would lose what its holders write",
                    QUOTED_KEY(key->name), CONTAINER_OF(version->holders, struct ticket, place)->client->process);
    return SN_OK;
}

/* Answers a waiter that has news, unless it needs the version brought back first. */
static bool answer(struct ticket *waiter) {
    struct version *version = waiter->key->current;
    sn_status status = check_wanted(waiter);
    bool needs_no_parcel =
        waiter->request.type == STORE_WATCH || (version->on_host && (waiter->request.flags & STORE_FOR_PARKING));
    if (status == SN_OK && !needs_no_parcel)
        status = key_check_room(waiter->key);
    if (status != SN_OK || needs_no_parcel) {
        finish(waiter, status);
        return true;
    }
    if (!version->on_device)
        return false;
    ticket_hold(waiter, version);
    tell(waiter, STORE_PARCEL, version->on_device);
    version_free(&waiter->made);
    return true;
}

static void bring_back(struct key *key, struct version *version, struct ticket *waiter) {
    if (key->unparking_until || (key->asked_until && version->holders))
        return;
    if (!key->has_asked_holders) {
        EACH_TICKET(holder, version->holders)
            holder->was_asked &= !holder->has_replied;
        if ((key->has_asked_holders = ask_holders(key)))
            return;
    }
    key->unparker = waiter;
    key->unparking_until = now() + UNPARKER_PATIENCE + (int64_t)version->size;
    key_start_timer(key);
    link_remove(&waiter->place);
    tell(waiter, STORE_UNPARK, version->on_host);
}

static void choose_maker(struct key *key, struct ticket *waiter) {
    key->maker = waiter;
    key_note_maker(key, true);
    link_remove(&waiter->place);
    tell(waiter, STORE_MAKE, NULL);
}

static bool awaits_maker(const struct key *key) {
    return key->journal_has_maker && key->pending_until && !key->maker;
}

enum reason { BEING_UNPARKED = 1, AWAITS_A_CLIENT, BEING_MADE, NOT_NEWER, MISSING };

static enum reason reason_for(const struct ticket *waiter) {
    const struct key *key = waiter->key;
    if (has_news(waiter) && key->unparker)
        return BEING_UNPARKED;
    if (!needs_making(waiter) || (awaits_maker(key) && (waiter->request.flags & STORE_MAY_MAKE)))
        return AWAITS_A_CLIENT;
    if (key->maker)
        return BEING_MADE;
    return is_stored(key) || is_pending(key) ? NOT_NEWER : MISSING;
}

static void explain_wait(const struct ticket *waiter, enum reason reason, pid_t process) {
    const char *name = QUOTED_KEY(waiter->key->name);
    if (reason == BEING_UNPARKED)
        explain("%s is parked, and process %d is bringing it back", name, process);
    else if (reason == AWAITS_A_CLIENT)
        explain("the server is waiting for a client that has %s; that client may be stopped, or the server out of "
                "descriptors (ulimit -n)",
                name);
    else if (reason == BEING_MADE)
        explain("%s is being made by process %d", name, process);
    else if (reason == NOT_NEWER)
        explain("%s has no version above %" PRIu64, name, waiter->request.condition);
    else
        explain("there is no key %s", name);
}

/* A client keeps the latest reason for the message of its timeout. One that is not reading gets only the first,
 * and the latest once it has caught up. */
static void tell_reason(struct ticket *waiter) {
    const struct key *key = waiter->key;
    enum reason reason = reason_for(waiter);
    const struct ticket *worker = reason == BEING_UNPARKED ? key->unparker : key->maker;
    pid_t process = worker ? worker->client->process : 0;
    bool is_missing = reason != AWAITS_A_CLIENT && !is_stored(key) && !is_pending(key);
    uint64_t told = (uint64_t)process << 8 | (uint64_t)reason << 1 | is_missing;
    waiter->is_owed_reason = told != waiter->told && waiter->told && waiter->client->transport.first;
    waiter->client->is_owed_reasons |= waiter->is_owed_reason;
    if (told == waiter->told || waiter->is_owed_reason)
        return;
    waiter->told = told;
    explain_wait(waiter, reason, process);
    struct store_header header = {.type = STORE_WAITING,
                                  .flags = reason == AWAITS_A_CLIENT ? STORE_BRIEFLY : 0,
                                  .status = is_missing ? SN_NOT_FOUND : SN_TIMEOUT,
                                  .id = waiter->request.id};
    client_send(waiter->client, header, failure_reason(), NULL);
}

void tell_owed_reasons(struct client *client) {
    client->is_owed_reasons = false;
    EACH(ticket, ticket, client->tickets)
        if (ticket->is_owed_reason && ticket->place.back && !ticket->held) {
            ticket->told = 0;
            tell_reason(ticket);
        }
}

static void serve_waiters(struct key *key) {
    EACH_TICKET(waiter, key->waiters) {
        if (was_overtaken(waiter))
            version_free(&waiter->made);
        sn_status status = waiter->made && needs_making(waiter) ? key_store(key, &waiter->made) : SN_OK;
        if (status != SN_OK)
            finish(waiter, status);
    }
    struct ticket *unparker = NULL, *maker = NULL; /* the oldest of each that could be */
    EACH_TICKET(waiter, key->waiters)
        if (waiter->client->drop_at)
            continue;
        else if (has_news(waiter))
            unparker = answer(waiter) ? unparker : waiter;
        else if ((waiter->request.flags & STORE_MAY_MAKE) && needs_making(waiter))
            maker = waiter;
        else if ((waiter->request.flags & STORE_FOR_PARKING) && needs_making(waiter))
            finish(waiter, fail(SN_NOT_FOUND, "there is no key %s", QUOTED_KEY(key->name)));
    if (unparker && key->current)
        bring_back(key, key->current, unparker);
    else
        key->has_asked_holders = false;
    if (maker && !key->maker && !awaits_maker(key))
        choose_maker(key, maker);
    EACH_TICKET(waiter, key->waiters)
        tell_reason(waiter);
}

void key_advance(struct key *key) {
    if (!key->server->is_stopping) {
        if (key->current && !is_stored(key))
            refill(key);
        serve_waiters(key);
        if (!awaits_maker(key))
            key_note_maker(key, key->maker != NULL);
    }
    key_free_if_unused(key);
}

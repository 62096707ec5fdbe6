/* The server's keys and versions, what they add up to, and the journal's record of them. */
#include <inttypes.h>

#include "store/server.h"

/* Closing a parcel up to these sizes takes no longer than serving a request, and its descriptors are free at once. */
enum { SMALL_SIZE = 16 << 20, SMALL_FD_COUNT = 16 };

sn_status key_open(struct server *server, const char *name, struct key **out) {
    size_t size = strlen(name) + 1;
    uint64_t hash = table_hash(&server->keys_by_name, name, size);
    EACH(table_entry, entry, table_bucket(&server->keys_by_name, hash))
        if (entry->hash == hash && strcmp((*out = CONTAINER_OF(entry, struct key, entry))->name, name) == 0)
            return SN_OK;
    struct key *key = *out = calloc(1, sizeof *key + size);
    if (!key)
        return fail_no_memory();
    key->server = server;
    memcpy(key->name, name, size);
    table_add(&server->keys_by_name, &key->entry, hash);
    link_add(&server->keys, &key->link);
    return SN_OK;
}

void key_start_timer(struct key *key) {
    if (!key->timer.back)
        link_add(&key->server->timed_keys, &key->timer);
}

static bool has_note(const struct key *key) {
    return key->number || key->journal_has_maker;
}

bool catalog_needs_journal(const struct server *server) {
    EACH(key, key, server->keys)
        if (has_note(key))
            return true;
    return false;
}

static sn_status rewrite_journal(struct server *server) {
    FREED struct note *notes = malloc((server->keys_by_name.count + 1) * sizeof *notes);
    if (!notes)
        return fail_no_memory();
    size_t count = 0;
    EACH(key, key, server->keys)
        if (has_note(key))
            notes[count++] = (struct note){key->name, key->number, key->journal_has_maker};
    fd_close(&server->spare_fd);
    sn_status status = journal_rewrite(&server->journal, server->counter, notes, count);
    server->spare_fd = FD_COPY(server->stop_fd);
    return status;
}

static sn_status check_name_is_kept(struct server *server) {
    LOCK(&watcher_lock);
    return name_repair(&server->name);
}

/* The folder may have gone with the journal, and the name may be another server's by now. */
sn_status catalog_mend_journal(struct server *server) {
    if (journal_is_in_place(&server->journal))
        return SN_OK;
    TRY(check_name_is_kept(server));
    return rewrite_journal(server);
}

/* A rewrite that fails does no harm, since the old file stays. One that works may make room for the note. */
static sn_status write_note(struct key *key, uint64_t number, bool has_maker) {
    struct server *server = key->server;
    struct note note = {key->name, number, has_maker};
    TRY(catalog_mend_journal(server));
    if (journal_is_long(&server->journal))
        rewrite_journal(server);
    if (journal_append(&server->journal, note) != SN_OK) {
        TRY(rewrite_journal(server));
        TRY(journal_append(&server->journal, note));
    }
    key->number = number;
    key->journal_has_maker = has_maker;
    return SN_OK;
}

/* Without this note, the worst that can happen is a second maker after a restart. So a failure is not reported. */
void key_note_maker(struct key *key, bool has_maker) {
    if (has_maker != key->journal_has_maker && write_note(key, key->number, has_maker) != SN_OK)
        key->journal_has_maker = has_maker;
}

/* A key that was lost in a restart keeps its number, since a holder that was stopped may yet turn up. Such keys are
 * forgotten only when there are very many, and then by the journal too, since no remove would reach it later. */
void key_free_if_unused(struct key *key) {
    struct server *server = key->server;
    if (key->versions || key->ticket_count || key->pending_until)
        return;
    bool is_crowded = server->keys_by_name.count > server->key_count + SN_STORE_MAX_KEYS;
    if (key->number && (!is_crowded || server->is_stopping || write_note(key, 0, false) != SN_OK))
        return;
    table_remove(&server->keys_by_name, &key->entry);
    link_remove(&key->link);
    link_remove(&key->timer);
    free(key);
}

static sn_status recall(void *server, struct note note) {
    struct key *key;
    TRY(key_open(server, note.key, &key));
    key->number = note.version;
    key->journal_has_maker = note.is_being_made;
    key->pending_until = note.version || note.is_being_made ? now() + PENDING_TIME : 0;
    key_start_timer(key);
    key_free_if_unused(key);
    return SN_OK;
}

/* No server gives out a version in every microsecond. So the clock is ahead of all that an earlier one gave, even if
 * its journal is lost. */
sn_status catalog_open(struct server *server) {
    TRY(journal_open(&server->journal, &server->name, recall, server, &server->counter));
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    server->counter = (uint64_t)later((int64_t)server->counter, time.tv_sec * 1000000 + time.tv_nsec / 1000);
    return rewrite_journal(server);
}

static void drop_parcel(struct version *version) {
    unref(TAKE(version->on_device));
    unref(TAKE(version->on_host));
}

void version_free(struct version **version) {
    if (*version)
        drop_parcel(*version);
    free(TAKE(*version));
}

void version_settle(struct key *key, struct version *version) {
    struct server *server = key->server;
    server->device_bytes -= version->counted_on_device;
    server->parked_bytes -= version->counted_on_host;
    server->key_count -= key->is_counted;
    server->device_bytes += version->counted_on_device = version->on_device || version->holders ? version->size : 0;
    server->parked_bytes += version->counted_on_host = version->on_host ? version->size : 0;
    server->key_count += key->is_counted = is_stored(key);
    if (version->on_device || version->on_host || version->holders)
        return;
    if (key->current == version)
        key->current = NULL;
    link_remove(&version->link);
    free(version);
}

/* What the key was waiting for no longer matters once it has changed. */
static void stop_waiting(struct key *key) {
    key->pending_until = key->asked_until = key->unparking_until = 0;
    key->unparker = NULL;
    key->has_asked_holders = false;
}

static void retire_current(struct key *key) {
    struct version *old = TAKE(key->current);
    stop_waiting(key);
    if (old) {
        drop_parcel(old);
        version_settle(key, old);
    }
}

void catalog_close(struct server *server) {
    EACH(key, key, server->keys) {
        retire_current(key);
        key->number = 0;
        key_free_if_unused(key);
    }
}

sn_status version_receive(const struct store_message *message, struct version **out) {
    TRY(check_not_lost(message->loss, "the server"));
    TRY(check_has_cargo(message->cargo));
    UNREFFED struct parcel *parcel = NULL;
    TRY(cargo_unpack(message->cargo, message->cargo, &parcel));
    FREED NEW(version, version);
    TRY(measure_for_store(parcel, &version->size, &version->device));
    version->is_writable = message->header.flags & STORE_WRITABLE;
    version->source = message->header.source;
    struct cargo *cargo = version->on_device = ref(message->cargo);
    cargo->is_freed_later = version->size + cargo->size > SMALL_SIZE || cargo->fd_count > SMALL_FD_COUNT;
    *out = TAKE(version);
    return SN_OK;
}

sn_status version_open(struct key *key, const struct store_header *description, struct version **out) {
    EACH(version, version, key->versions)
        if ((*out = version)->number == description->version)
            return SN_OK;
    NEW(version, version);
    *version = (struct version){.number = description->version,
                                .size = description->size,
                                .source = description->source,
                                .device = description->device,
                                .is_writable = description->flags & STORE_WRITABLE};
    link_add(&key->versions, &version->link);
    if (version->number == key->number)
        key->current = version;
    *out = version;
    return SN_OK;
}

static sn_status check_room(const struct key *key, uint64_t size, uint64_t freed) {
    const struct server *server = key->server;
    if (!server->max_bytes || size <= freed || fits(server->device_bytes - freed, size, server->max_bytes))
        return SN_OK;
    if (size > server->max_bytes)
        return fail(SN_LIMIT,
                    "%s needs %" PRIu64 " bytes, which is more than the store's whole limit of %" PRIu64
                    "; restart the server with a higher one",
                    QUOTED_KEY(key->name), size, server->max_bytes);
    explain("%s needs %" PRIu64 " bytes, but the store has %" PRIu64 " in use and a limit of %" PRIu64
            "; remove or park a key, or have a holder let go",
            QUOTED_KEY(key->name), size, server->device_bytes, server->max_bytes);
    explain_holders(server);
    return SN_LIMIT;
}

sn_status key_check_room(const struct key *key) {
    return key->current ? check_room(key, key->current->size, key->current->counted_on_device) : SN_OK;
}

sn_status key_store(struct key *key, struct version **fresh) {
    struct server *server = key->server;
    const struct version *old = key->current;
    if (!is_stored(key) && server->key_count >= SN_STORE_MAX_KEYS)
        return fail(SN_LIMIT, "the store has %d keys, which is the limit; remove some", SN_STORE_MAX_KEYS);
    TRY(check_room(key, (*fresh)->size, old && !old->holders ? old->counted_on_device : 0));
    TRY(write_note(key, server->counter + 1, key->maker != NULL));
    retire_current(key);
    key->current = TAKE(*fresh);
    key->current->number = ++server->counter;
    link_add(&key->versions, &key->current->link);
    version_settle(key, key->current);
    return SN_OK;
}

sn_status key_remove(struct key *key) {
    TRY(write_note(key, 0, key->maker != NULL));
    retire_current(key);
    return SN_OK;
}

sn_status key_move(struct key *key, struct version *copy, bool to_host) {
    if (key->current && (copy->size != key->current->size || !same_uuid(copy->device, key->current->device)))
        return fail(SN_BAD_MESSAGE, "the copy of %s has another size or GPU than the original", QUOTED_KEY(key->name));
    if (!to_host)
        TRY(key_check_room(key));
    struct store_header description = {.flags = copy->is_writable ? STORE_WRITABLE : 0,
                                       .version = key->number,
                                       .size = copy->size,
                                       .device = copy->device,
                                       .source = copy->source};
    struct version *version;
    TRY(version_open(key, &description, &version));
    drop_parcel(version);
    *(to_host ? &version->on_host : &version->on_device) = TAKE(copy->on_device);
    int64_t pending_until = key->journal_has_maker ? key->pending_until : 0;
    stop_waiting(key);
    key->pending_until = pending_until;
    version_settle(key, version);
    return SN_OK;
}

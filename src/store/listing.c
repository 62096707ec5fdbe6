/* What the server tells of its contents. The client does the sorting, so that a long listing holds nobody up. */
#include <inttypes.h>
#include <unistd.h>

#include "store/server.h"

/* Writes one record at `out`, unless that is null, and gives its size. */
static size_t write_entry(unsigned char *out, const struct key *key, const struct version *version) {
    struct listed_entry entry = {.state = SN_ENTRY_MAKING, .holder_count = 1};
    if (version) {
        entry = (struct listed_entry){.state = version != key->current ? SN_ENTRY_OLD
                                               : version->on_host      ? SN_ENTRY_PARKED
                                                                       : SN_ENTRY_CURRENT,
                                      .version = version->number,
                                      .size = version->size,
                                      .device = version->device,
                                      .flags = version->is_writable ? STORE_WRITABLE : 0};
        EACH_TICKET(holder, version->holders)
            entry.holder_count++;
    }
    size_t key_size = strlen(key->name) + 1;
    entry.record_size = (uint32_t)round_up(sizeof entry + entry.holder_count * sizeof(int32_t) + key_size, 8);
    if (!out)
        return entry.record_size;
    out = mempcpy(memset(out, 0, entry.record_size), &entry, sizeof entry);
    if (!version)
        out = mempcpy(out, &key->maker->client->process, sizeof(int32_t));
    EACH_TICKET(holder, version ? version->holders : NULL)
        out = mempcpy(out, &holder->client->process, sizeof(int32_t));
    memcpy(out, key->name, key_size);
    return entry.record_size;
}

static size_t write_entries(unsigned char *out, const struct server *server) {
    size_t size = 0;
    EACH(key, key, server->keys) {
        if (key->maker)
            size += write_entry(out ? out + size : NULL, key, NULL);
        EACH(version, version, key->versions)
            size += write_entry(out ? out + size : NULL, key, version);
    }
    return size;
}

sn_status list_entries(const struct server *server, struct cargo **out) {
    TRY(cargo_new(write_entries(NULL, server), 0, out));
    write_entries((*out)->bytes, server);
    return SN_OK;
}

sn_status list_totals(const struct server *server, struct cargo **out) {
    struct listed_totals totals = {.process = getpid(),
                                   .key_count = (uint32_t)server->key_count,
                                   .client_count = (uint32_t)server->client_count,
                                   .device_bytes = server->device_bytes,
                                   .parked_bytes = server->parked_bytes,
                                   .max_bytes = server->max_bytes};
    TRY(cargo_new(sizeof totals, 0, out));
    memcpy((*out)->bytes, &totals, sizeof totals);
    return SN_OK;
}

static void explain_version(const struct key *key, const struct version *version) {
    enum { MAX_NAMED = 8 };
    explain_more("; %sversion %" PRIu64 " of %s has %" PRIu64 " bytes", version == key->current ? "" : "old ",
                 version->number, QUOTED_KEY(key->name), version->size);
    pid_t named[MAX_NAMED];
    size_t count = 0;
    EACH_TICKET(holder, version->holders) {
        size_t place = 0;
        while (place < count && named[place] != holder->client->process)
            place++;
        if (place == MAX_NAMED) {
            explain_more(" and more");
            return;
        }
        if (place == count) {
            explain_more(count == 0 ? ", held by process %d" : ", %d", holder->client->process);
            named[count++] = holder->client->process;
        }
    }
}

/* Old versions come first, since only their holders keep them, and those that nobody holds come last. */
void explain_holders(const struct server *server) {
    size_t left = 6;
    for (int rank = 0; rank < 3; rank++)
        EACH(key, key, server->keys)
            EACH(version, version, key->versions) {
                if (!version->counted_on_device || rank != (version != key->current ? 0 : version->holders ? 1 : 2))
                    continue;
                if (left-- == 0) {
                    explain_more("; list the store for the rest");
                    return;
                }
                explain_version(key, version);
            }
}

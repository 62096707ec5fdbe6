/* sennet store, and its commands park and rm. */
#include "store.h"

#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "report.h"

enum { DEFAULT_TIMEOUT_MS = 10000 };

/* If this fails, the call that runs out of descriptors names the limit. */
void raise_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

bool open_store(const struct request *request, sn_store *store) {
    raise_descriptor_limit();
    return ok(sn_store_open(request->store, request->given & OPTION_TIMEOUT ? request->timeout_ms : 0, store));
}

int answer_timeout(const struct request *request) {
    return request->given & OPTION_TIMEOUT ? request->timeout_ms : DEFAULT_TIMEOUT_MS;
}

const char *format_totals(const sn_store_stats *stats, char out[static TOTALS_SIZE]) {
    char limit[48] = "";
    if (stats->max_bytes)
        snprintf(limit, sizeof limit, " (limit %s)", SIZE_TEXT(stats->max_bytes));
    snprintf(out, TOTALS_SIZE, "%u key%s: %s on GPUs%s, %s parked. The server is process %d.", stats->key_count,
             stats->key_count == 1 ? "" : "s", SIZE_TEXT(stats->device_bytes), limit, SIZE_TEXT(stats->parked_bytes),
             stats->process);
    return out;
}

static void note_holders(const sn_entry_info *entry, void *key) {
    bool is_one = entry->holder_count == 1;
    if (strcmp(entry->key, key) == 0 && entry->holder_count > 0 && entry->size > 0 &&
        (entry->state == SN_ENTRY_PARKED || entry->state == SN_ENTRY_OLD))
        note("%s is parked, but %s%s stays on the GPU until %u holder%s let%s go; see `sennet store ls`", QUOTED(key),
             SIZE_TEXT(entry->size), entry->state == SN_ENTRY_OLD ? " of an old version" : "", entry->holder_count,
             is_one ? "" : "s", is_one ? "s" : "");
}

static bool park(const struct request *request) {
    SN_SCOPED sn_store store = {0};
    if (!open_store(request, &store) || !note_driver() ||
        !ok(sn_store_park(store, request->names[0], answer_timeout(request))))
        return false;
    if (!ok(sn_store_list(store, answer_timeout(request), note_holders, (void *)request->names[0])))
        note("the key is parked, but its holders are unknown: %s", failure());
    return true;
}

static bool remove_key(const struct request *request) {
    SN_SCOPED sn_store store = {0};
    return open_store(request, &store) && ok(sn_store_remove(store, request->names[0], answer_timeout(request)));
}

static const struct command park_command = {
    .name = "store park",
    .synopsis = "KEY [OPTIONS]",
    .summary = "Move a key to host memory, to give the GPU back",
    .details = "The key keeps its version, and the next process that gets it brings it back. Its GPU memory is\n"
               "freed once its holders have let go.",
    .arguments = KEY,
    .options = OPTION_NAME | OPTION_TIMEOUT,
    .run = park,
};

static const struct command rm_command = {
    .name = "store rm",
    .synopsis = "KEY [OPTIONS]",
    .summary = "Remove a key",
    .details = "Its holders keep what they have, and its memory is freed once they have let go.",
    .arguments = KEY,
    .options = OPTION_NAME | OPTION_TIMEOUT,
    .run = remove_key,
};

const struct command store_command = {
    .name = "store",
    .synopsis = "COMMAND [OPTIONS]",
    .summary = "Keep weights on the GPU, for processes that come and go",
    .details = "A KEY is any text, such as org/model:v2. One that begins with a dash goes after --.\n"
               "To stop a server, kill the process that `sennet store ls` names.\n"
               "--name chooses the store. With no server there, a command fails at once, or waits for --timeout.",
    .subcommands = (const struct command *const[]){&store_serve_command, &store_load_command, &store_save_command,
                                                   &store_ls_command, &park_command, &rm_command, NULL},
};

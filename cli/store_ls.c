/* sennet store ls */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"
#include "store.h"

struct listing {
    const char *key; /* the only one to show, or null */
    bool is_json;
    size_t count;
    bool is_on_gpu; /* of that key */
};

static const char *state_name(sn_entry_state state) {
    static const char *const names[] = {[SN_ENTRY_CURRENT] = "current",
                                        [SN_ENTRY_PARKED] = "parked",
                                        [SN_ENTRY_OLD] = "old",
                                        [SN_ENTRY_MAKING] = "making"};
    return (size_t)state < COUNT_OF(names) ? names[state] : "unknown";
}

static bool has_device(const sn_entry_info *entry) {
    return memcmp(&entry->device, &(sn_uuid){0}, sizeof entry->device) != 0;
}

/* The name comes last, so that a long or wide one spoils no column. */
static void print_row(const sn_entry_info *entry, bool is_first) {
    enum { HOLDERS_WIDTH = 16 };
    if (is_first)
        printf("%16s  STATE         SIZE  GPU           %-*s KEY\n", "VERSION", HOLDERS_WIDTH, "HOLDERS");
    printf("%16" PRIu64 "  %-7s  %9s  %-12.12s  ", entry->version, state_name(entry->state), SIZE_TEXT(entry->size),
           has_device(entry) ? UUID_TEXT(entry->device) : "-");
    int width = entry->holder_count ? 0 : printf("-");
    for (uint32_t i = 0; i < entry->holder_count; i++) /* 0 is any process that the server cannot see. */
        width += entry->holders[i] ? printf("%s%d", i ? "," : "", entry->holders[i]) : printf("%s?", i ? "," : "");
    printf("%*s ", width < HOLDERS_WIDTH ? HOLDERS_WIDTH - width : 0, "");
    puts(WORD(entry->key));
}

static void print_json_entry(const sn_entry_info *entry, bool is_first) {
    printf("%s{\"key\": ", is_first ? "" : ", ");
    print_json_string(entry->key);
    printf(", \"version\": %" PRIu64 ", \"state\": \"%s\", \"size\": %" PRIu64 ", \"device\": ", entry->version,
           state_name(entry->state), entry->size);
    print_json_string(has_device(entry) ? UUID_TEXT(entry->device) : NULL);
    printf(", \"writable\": %s, \"holders\": [", json_bool(entry->writable));
    for (uint32_t i = 0; i < entry->holder_count; i++)
        printf("%s%d", i ? ", " : "", entry->holders[i]);
    printf("]}");
}

static void on_entry(const sn_entry_info *entry, void *argument) {
    struct listing *listing = argument;
    if (listing->key && strcmp(entry->key, listing->key) != 0)
        return;
    listing->is_on_gpu |= listing->key && entry->state == SN_ENTRY_CURRENT;
    if (listing->is_json && listing->count == 0)
        printf("{\"entries\": [");
    (listing->is_json ? print_json_entry : print_row)(entry, listing->count++ == 0);
}

static void print_tensor(const sn_item_info *item, const sn_tensor_info *tensor, bool is_json, bool is_first) {
    char shape[SN_MAX_RANK * sizeof "18446744073709551615, "] = "[", *end = shape + 1;
    for (uint32_t i = 0; i < tensor->rank; i++)
        end += sprintf(end, "%s%" PRIu64, i ? ", " : "", tensor->shape[i]);
    stpcpy(end, "]");
    const char *type = sn_element_name(tensor->element);
    if (!is_json) {
        if (is_first)
            printf("%-13s  %-20s  %9s  TENSOR\n", "TYPE", "SHAPE", "SIZE");
        printf("%-13s  %-20s  %9s  ", type, shape, SIZE_TEXT(item->size));
        puts(WORD(item->name));
        return;
    }
    printf("%s{\"name\": ", is_first ? "" : ", ");
    print_json_string(item->name);
    printf(", \"dtype\": \"%s\", \"shape\": %s, \"size\": %" PRIu64 "}", type, shape, item->size);
}

static bool print_tensors(sn_parcel parcel, bool is_json) {
    size_t count;
    if (!ok(sn_parcel_count(parcel, &count)))
        return false;
    for (size_t i = 0, shown = 0; i < count; i++) {
        sn_item_info item = {.struct_size = sizeof item};
        sn_tensor_info tensor = {.struct_size = sizeof tensor};
        if (!ok(sn_parcel_item(parcel, i, &item)))
            return false;
        if (item.kind != SN_ITEM_BUFFER)
            continue;
        if (!ok(sn_parcel_describe_tensor(parcel, item.name, &tensor)))
            return false;
        print_tensor(&item, &tensor, is_json, shown++ == 0);
    }
    return true;
}

/* If the key has been parked since it was listed, a get would bring it back. With no driver to start, it fails. */
static bool print_current(sn_store store, const struct listing *listing) {
    SN_SCOPED sn_parcel parcel = {0};
    uint64_t version;
    sn_status status = sn_store_get(store, listing->key, 0, 0, &parcel, &version);
    if (status == SN_NOT_FOUND || status == SN_INVALID_ARGUMENT)
        return fail("%s was parked or removed while it was being listed; try again", QUOTED(listing->key));
    if (!ok(status))
        return false;
    printf(listing->is_json ? ", \"current\": {\"version\": %" PRIu64 ", \"tensors\": [" : "\nVersion %" PRIu64 ":\n",
           version);
    bool succeeded = print_tensors(parcel, listing->is_json);
    printf("%s", listing->is_json ? "]}" : "");
    return succeeded;
}

static bool run(const struct request *request) {
    struct listing listing = {request->name_count ? request->names[0] : NULL, request->given & OPTION_JSON};
    sn_store_stats stats = {.struct_size = sizeof stats};
    SN_SCOPED sn_store store = {0};
    setenv("SENNET_DRIVER", "none",
           1); /* for print_current(), and before the store's thread can read the environment */
    if (!open_store(request, &store) || !ok(sn_store_observe(store, answer_timeout(request), &stats)) ||
        !ok(sn_store_list(store, answer_timeout(request), on_entry, &listing)))
        return false;
    if (listing.key && listing.count == 0)
        return fail("there is no key %s; `sennet store ls` lists them", QUOTED(listing.key));
    if (listing.is_json)
        printf("%s], \"process\": %d, \"device_bytes\": %" PRIu64 ", \"parked_bytes\": %" PRIu64
               ", \"max_bytes\": %" PRIu64,
               listing.count ? "" : "{\"entries\": [", stats.process, stats.device_bytes, stats.parked_bytes,
               stats.max_bytes);
    else if (!listing.key)
        puts(TOTALS_TEXT(&stats));
    bool succeeded = !listing.is_on_gpu || print_current(store, &listing);
    printf("%s", listing.is_json ? "}\n" : "");
    return succeeded;
}

const struct command store_ls_command = {
    .name = "store ls",
    .synopsis = "[KEY] [OPTIONS]",
    .summary = "List the keys and who holds them, or one key's tensors",
    .details = "A version is current, parked in host memory, old but still held, or in the making. A holder is a\n"
               "process, or ? for any that the server's PID namespace hides. A parked key's tensors are not shown.\n"
               "This never starts CUDA.",
    .arguments = KEY_OR_NOTHING,
    .options = OPTION_JSON | OPTION_NAME | OPTION_TIMEOUT,
    .run = run,
};

/* A client's side of listing and describing a store. */
#include "store/connection.h"

static sn_status ask_for(struct store *store, enum store_message_type type, int timeout_ms, struct cargo **out) {
    DEADLINE(deadline, timeout_ms);
    UNREFFED struct request *request = NULL;
    TRY(request_new(store, NULL, &request));
    TRY(request_call(request, (struct store_header){.type = (uint16_t)type}, NULL, (struct patience){deadline}));
    *out = ref(request->answer_cargo);
    return SN_OK;
}

static int compare_processes(const void *a, const void *b) {
    int32_t first = *(const int32_t *)a, second = *(const int32_t *)b;
    return (first > second) - (first < second);
}

/* The server lists a process once for each get that it holds. This gives how many different ones there are. */
static uint32_t sort_without_repeats(int32_t *processes, uint32_t count) {
    qsort(processes, count, sizeof *processes, compare_processes);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++)
        if (kept == 0 || processes[i] != processes[kept - 1])
            processes[kept++] = processes[i];
    return kept;
}

static sn_status read_entry(const struct cargo *cargo, size_t *at, sn_entry_info *out) {
    struct listed_entry entry = {0};
    memcpy(&entry, cargo->bytes + *at, smaller(sizeof entry, cargo->size - *at));
    size_t key_at = *at + sizeof entry + entry.holder_count * sizeof(int32_t), end = *at + entry.record_size;
    if (entry.record_size % 8 != 0 || end > cargo->size || key_at >= end || cargo->bytes[end - 1] != '\0')
        return fail(SN_BAD_MESSAGE, "the server's listing is malformed");
    int32_t *holders = (int32_t *)(void *)(cargo->bytes + *at + sizeof entry);
    *out = (sn_entry_info){.struct_size = sizeof *out,
                           .state = (sn_entry_state)entry.state,
                           .key = (const char *)cargo->bytes + key_at,
                           .version = entry.version,
                           .size = entry.size,
                           .device = entry.device,
                           .writable = entry.flags & STORE_WRITABLE,
                           .holder_count = sort_without_repeats(holders, entry.holder_count),
                           .holders = holders};
    *at = end;
    return SN_OK;
}

static int compare_entries(const void *a, const void *b) {
    const sn_entry_info *first = a, *second = b;
    int order = strcmp(first->key, second->key);
    return order ? order : (first->version > second->version) - (first->version < second->version);
}

sn_status sn_store_list(sn_store store, int timeout_ms, void (*found)(const sn_entry_info *entry, void *argument),
                        void *argument) {
    BEGIN();
    RESOLVE(store, s, store);
    REQUIRE(found);
    UNREFFED struct cargo *cargo = NULL;
    TRY(ask_for(s, STORE_LIST, timeout_ms, &cargo));
    FREED sn_entry_info *entries = NULL;
    size_t count = 0, capacity = 0;
    for (size_t at = 0; cargo && at < cargo->size; count++) {
        TRY(MAKE_ROOM(entries, count, capacity));
        TRY(read_entry(cargo, &at, &entries[count]));
    }
    if (entries)
        qsort(entries, count, sizeof *entries, compare_entries);
    for (size_t i = 0; i < count; i++)
        found(&entries[i], argument);
    return SN_OK;
}

sn_status sn_store_observe(sn_store store, int timeout_ms, sn_store_stats *stats) {
    BEGIN_WITH_STRUCT(sn_store_stats, stats);
    RESOLVE(store, s, store);
    UNREFFED struct cargo *cargo = NULL;
    TRY(ask_for(s, STORE_OBSERVE, timeout_ms, &cargo));
    struct listed_totals totals;
    if (!cargo || cargo->size < sizeof totals)
        return fail(SN_BAD_MESSAGE, "the server's totals are malformed");
    memcpy(&totals, cargo->bytes, sizeof totals);
    sn_store_stats ours = {.process = totals.process,
                           .key_count = totals.key_count,
                           .client_count = totals.client_count,
                           .device_bytes = totals.device_bytes,
                           .parked_bytes = totals.parked_bytes,
                           .max_bytes = totals.max_bytes};
    WRITE_STRUCT(stats, ours);
    return SN_OK;
}

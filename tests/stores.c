#include "stores.h"

#include <sys/wait.h>

sn_store_server new_server(uint64_t max_bytes) {
    sn_store_server server;
    OK(sn_store_server_create(NULL, OPTIONS(sn_store_server_options, .max_bytes = max_bytes), &server));
    return server;
}

COLD_PEER(store_server_process) {
    SN_SCOPED sn_store_server server = new_server(0);
    tell(PARENT, 0);
    await_fd(PARENT, POLLIN, NEVER);
}

struct peer start_server(void) {
    struct peer server = peer_start(store_server_process);
    hear(server.socket);
    return server;
}

void restart_server(struct peer *server) {
    peer_kill(*server);
    *server = start_server();
}

sn_store open_store(void) {
    sn_store store;
    OK(sn_store_open(NULL, PATIENCE, &store));
    return store;
}

sn_parcel bytes_parcel(unsigned seed) {
    sn_parcel parcel = new_parcel();
    OK(sn_parcel_put_bytes(parcel, "seed", &seed, sizeof seed));
    return parcel;
}

sn_parcel seeded_parcel(sn_memory kind, unsigned seed) {
    SN_SCOPED sn_buffer buffer = new_buffer(kind, ENTRY_SIZE);
    write_pattern(buffer, seed, stream);
    sn_parcel parcel = bytes_parcel(seed);
    OK(sn_parcel_put_buffer(parcel, "data", buffer, NULL));
    return parcel;
}

unsigned seed_of(sn_parcel parcel) {
    const void *seed;
    OK(sn_parcel_get_bytes(parcel, "seed", &seed, &(size_t){0}));
    return *(const unsigned *)seed;
}

unsigned checked_seed(sn_parcel parcel) {
    size_t count;
    OK(sn_parcel_count(parcel, &count));
    SN_SCOPED sn_buffer buffer = {0};
    if (count > 1) {
        OK(sn_parcel_get_buffer(parcel, "data", NULL, &buffer));
        CHECK(has_pattern(buffer, seed_of(parcel)));
    }
    return seed_of(parcel);
}

static uint64_t put_and_release(sn_store store, const char *key, sn_parcel parcel) {
    uint64_t version;
    OK(sn_store_put(store, key, parcel, NULL, PATIENCE, &version));
    OK(sn_release(parcel));
    return version;
}

uint64_t put_seed(sn_store store, const char *key, unsigned seed) {
    return put_and_release(store, key, seeded_parcel(SN_MEMORY_SHARED, seed));
}

uint64_t put_bytes(sn_store store, const char *key, unsigned seed) {
    return put_and_release(store, key, bytes_parcel(seed));
}

sn_parcel get_key(sn_store store, const char *key) {
    sn_parcel parcel;
    OK(sn_store_get(store, key, 0, PATIENCE, &parcel, NULL));
    return parcel;
}

unsigned seed_at(sn_store store, const char *key) {
    SN_SCOPED sn_parcel parcel = get_key(store, key);
    return checked_seed(parcel);
}

sn_status poll_key(sn_store store, const char *key) {
    SN_SCOPED sn_parcel parcel = {0};
    return sn_store_get(store, key, 0, 0, &parcel, NULL);
}

sn_store_stats totals_of(sn_store store) {
    sn_store_stats stats = {sizeof stats};
    OK(sn_store_observe(store, PATIENCE, &stats));
    return stats;
}

struct search {
    const char *key;
    uint64_t version;
    struct listed found;
};

static void look_at(const sn_entry_info *entry, void *argument) {
    struct search *search = argument;
    if (strcmp(entry->key, search->key) != 0)
        return;
    search->found.count++;
    if (entry->version == search->version)
        search->found = (struct listed){search->found.count, true, entry->state, entry->holder_count,
                                        entry->holder_count ? entry->holders[0] : 0};
}

struct listed listed(sn_store store, const char *key, uint64_t version) {
    struct search search = {key, version};
    OK(sn_store_list(store, PATIENCE, look_at, &search));
    return search.found;
}

PEER(store_holder_process) {
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel parcel = {0};
    uint64_t version;
    OK(sn_store_get(store, "key", 0, PATIENCE, &parcel, &version));
    tell(PARENT, version);
    for (;;) {
        hear(PARENT);
        tell(PARENT, checked_seed(parcel));
    }
}

struct peer start_holder(uint64_t *version) {
    struct peer holder = peer_start(store_holder_process);
    *version = hear(holder.socket);
    return holder;
}

struct peer take_chosen(struct peer *peers, size_t *count) {
    size_t i = 0;
    EVENTUALLY(is_readable(peers[i = (i + 1) % *count].socket, 0));
    struct peer chosen = peers[i];
    peers[i] = peers[--*count];
    EQUAL(hear(chosen.socket), CHOSEN);
    for (i = 0; i < *count; i++)
        CHECK(!is_readable(peers[i].socket, 0));
    return chosen;
}

static __typeof__(driver.cuMemCreate) real_create;
size_t created_bytes;

static CUresult count_and_create(CUmemGenericAllocationHandle *out, size_t size, const CUmemAllocationProp *properties,
                                 unsigned long long flags) {
    created_bytes += properties->requestedHandleTypes ? size : 0;
    return real_create(out, size, properties, flags);
}

void count_created_bytes(void) {
    real_create = driver.cuMemCreate;
    driver.cuMemCreate = count_and_create;
}

static __typeof__(driver.cuStreamSynchronize) real_synchronize;
static void (*next_act)(void);

static CUresult synchronize_and_act(CUstream copier) {
    driver.cuStreamSynchronize = real_synchronize;
    CUresult result = real_synchronize(copier);
    next_act();
    return result;
}

void after_next_copy(void (*act)(void)) {
    next_act = act;
    real_synchronize = driver.cuStreamSynchronize;
    driver.cuStreamSynchronize = synchronize_and_act;
}

void stop_process(struct peer peer) {
    int status;
    CHECK(kill(peer.pid, SIGSTOP) == 0 && waitpid(peer.pid, &status, WUNTRACED) == peer.pid && WIFSTOPPED(status));
}

void resume_process(struct peer peer) {
    CHECK(kill(peer.pid, SIGCONT) == 0);
}

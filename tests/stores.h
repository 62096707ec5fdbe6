/* Tools for the tests of the store. In their parcels, the buffer "data" has a pattern, and the bytes "seed" its seed.
 */
#pragma once

#include "routes.h"

#define ENTRY_SIZE (2 * MiB)

/* Serves the default store in this process, or in one of its own that never starts CUDA. */
sn_store_server new_server(uint64_t max_bytes);
struct peer start_server(void);
void restart_server(struct peer *server);
sn_store open_store(void);

sn_parcel seeded_parcel(sn_memory kind, unsigned seed);
sn_parcel bytes_parcel(unsigned seed);
unsigned seed_of(sn_parcel parcel);
/* Checks the parcel's pattern, and gives its seed. */
unsigned checked_seed(sn_parcel parcel);

/* These give the new version. */
uint64_t put_seed(sn_store store, const char *key, unsigned seed);
uint64_t put_bytes(sn_store store, const char *key, unsigned seed);
sn_parcel get_key(sn_store store, const char *key);
/* Gets the key, checks it, lets go of it, and gives its seed. */
unsigned seed_at(sn_store store, const char *key);
/* Gets the key with a timeout of 0, and lets go of it. */
sn_status poll_key(sn_store store, const char *key);

sn_store_stats totals_of(sn_store store);
struct listed {
    size_t count; /* of the key's entries */
    bool is_found;
    sn_entry_state state;
    uint32_t holder_count;
    int32_t first_holder;
};
/* What the listing says of one version of a key. */
struct listed listed(sn_store store, const char *key, uint64_t version);

/* A process that gets "key", tells its version, and holds it. Each number that it hears makes it check and tell the
 * seed again. */
struct peer start_holder(uint64_t *version);

/* Waits until one of the peers tells CHOSEN, and takes it out of the array. The rest must have told nothing. */
enum { CHOSEN = 1000 };
struct peer take_chosen(struct peer *peers, size_t *count);

/* From now on, adds the size of each shareable allocation that this process makes to `created_bytes`. */
void count_created_bytes(void);
extern size_t created_bytes;

/* Runs `act` once, when this process has next made a copy for a put, a park or a get, and before it tells the server.
 */
void after_next_copy(void (*act)(void));

/* Stops a process, and returns once it has stopped. */
void stop_process(struct peer peer);
void resume_process(struct peer peer);

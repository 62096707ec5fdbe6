/* Makers, readers and parkers that check every byte of a store, while they and its server are killed at random.
 *
 * A leak dies with its process, so the first half of the run spares one client of each kind, and the second spares the
 * server. Each half ends with the clients' own leak checks, and with the store's memory as it was at the start. */
#include <inttypes.h>
#include <sys/mman.h>

#include "stores.h"

enum kind { MAKER, READER, ATTACHED_READER, PARKER, KIND_COUNT }; /* A client's kind is its role, modulo their count. */
enum { ROLES = 2 * KIND_COUNT, SERVER = ROLES, SPARES = 5, PARTS = 3, PART_SIZE = 64 << 10 };

/* Makers keep changing the first two keys. Parkers put the third, and nobody holds it for long, so only a copy brings
 * it back. The last is put only once, so it is never missing unless the store has lost it. */
enum key { IN_PLACE, SNAPSHOT, UNHELD, KEPT, KEY_COUNT };
static const char *const keys[] = {"in place", "snapshot", "unheld", "kept"}, *const parts[] = {"a", "b", "c"};

static struct board {
    atomic_bool is_over;
    _Atomic uint64_t rounds[ROLES];
    _Atomic uint64_t newest[KEY_COUNT]; /* the highest version that any client has been told of */
    _Atomic uint64_t wrong, puts, makes, reads, updates, parks, unparked_allocations;
} * board;

static sn_store store;
static sn_buffer wrong;
static uint64_t random_state;

static void open_board(void) {
    char path[256];
    snprintf(path, sizeof path, "%s/board", folder);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    CHECK(ftruncate(fd, sizeof *board) == 0);
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(board != MAP_FAILED && close(fd) == 0);
}

static unsigned below(unsigned limit) {
    return (unsigned)next_random(&random_state) % limit;
}

/* Some are so short that the call gives up halfway. */
static int some_timeout(void) {
    return below(4) ? 100 : 1;
}

/* Fails the run on any status but those that a missing server or key explains. */
static bool succeeded(sn_status status) {
    if (status != SN_TIMEOUT && status != SN_OUTCOME_UNKNOWN && status != SN_NOT_FOUND)
        OK(status);
    return status == SN_OK;
}

static bool is_sabotaged(const char *step) {
    const char *chosen = getenv("TORTURE_MIX");
    return chosen && strcmp(chosen, step) == 0;
}

/* `known` is the key's newest version from before the call that gave this one. */
static void note_version(enum key key, uint64_t known, uint64_t version) {
    CHECK(key == KEPT && known ? version == known : version >= known);
    while (known < version && !atomic_compare_exchange_weak(&board->newest[key], &known, version)) {
    }
}

/* Each part is an allocation of its own, and has the pattern of the parcel's seed plus its index. */
static sn_parcel new_version(sn_buffer buffers[PARTS]) {
    unsigned seed = below(UINT32_MAX);
    sn_parcel parcel = bytes_parcel(seed);
    for (unsigned i = 0; i < PARTS; i++)
        write_pattern(buffers[i] = new_buffer(SN_MEMORY_SHARED, PART_SIZE), seed + i, stream);
    for (unsigned i = 0; i < PARTS; i++)
        OK(sn_parcel_put_buffer(parcel, parts[i], buffers[i], NULL));
    return parcel;
}

static void release_parts(sn_buffer buffers[PARTS]) {
    for (size_t i = 0; i < PARTS; i++)
        OK(sn_release(buffers[i]));
}

/* The check starts late, so that it is often still queued when its version is released or replaced. */
static void queue_check(sn_buffer buffers[PARTS], unsigned seed) {
    delay_stream(stream, below(500));
    for (unsigned i = 0; i < PARTS; i++)
        check_pattern(buffers[i], seed + i, wrong, stream);
}

static void check_parcel(sn_parcel parcel) {
    sn_buffer buffers[PARTS];
    for (size_t i = 0; i < PARTS; i++)
        OK(sn_parcel_get_buffer(parcel, parts[i], NULL, &buffers[i]));
    queue_check(buffers, seed_of(parcel));
    release_parts(buffers);
}

static bool put_version(enum key key, int timeout_ms) {
    sn_buffer buffers[PARTS];
    SN_SCOPED sn_parcel parcel = new_version(buffers);
    uint64_t known = board->newest[key], version;
    bool is_put = succeeded(sn_store_put(store, keys[key], parcel, OPTIONS(sn_put_options, .in_place = key != SNAPSHOT),
                                         timeout_ms, &version));
    if (key == SNAPSHOT || (key == IN_PLACE && is_sabotaged("put")))
        write_pattern(buffers[below(PARTS)], 0, stream);
    release_parts(buffers);
    if (is_put) {
        CHECK(version > known);
        note_version(key, known, version);
        board->puts++;
    }
    return is_put;
}

/* Checks the key's current version, and keeps it in `held` after a last check of what was there. */
static bool read_version(enum key key, int timeout_ms, sn_parcel *held) {
    sn_parcel parcel;
    uint64_t known = board->newest[key], version;
    if (!succeeded(sn_store_get(store, keys[key], 0, timeout_ms, &parcel, &version)))
        return false;
    note_version(key, known, version);
    check_parcel(parcel);
    if (held->id)
        check_parcel(*held);
    OK(sn_release(*held));
    *held = parcel;
    board->reads++;
    return true;
}

static bool glance_at(enum key key, int timeout_ms) {
    SN_SCOPED sn_parcel parcel = {0};
    return read_version(key, timeout_ms, &parcel);
}

static bool read_a_key(sn_parcel *held) {
    enum key key = below(KEY_COUNT);
    return key == UNHELD ? glance_at(key, some_timeout()) : read_version(key, some_timeout(), held);
}

static sn_status make_version(void *unused, sn_parcel *out) {
    sn_buffer buffers[PARTS];
    *out = new_version(buffers);
    release_parts(buffers);
    board->makes++;
    return SN_OK;
}

static bool remove_and_make(void) {
    succeeded(sn_store_remove(store, keys[IN_PLACE], some_timeout()));
    SN_SCOPED sn_parcel parcel = {0};
    uint64_t known = board->newest[IN_PLACE], version;
    if (!succeeded(sn_store_get_or_make(store, keys[IN_PLACE], make_version, NULL, some_timeout(), &parcel, &version)))
        return false;
    note_version(IN_PLACE, known, version);
    check_parcel(parcel);
    return true;
}

static bool park_a_key(void) {
    enum key key = below(KEY_COUNT);
    if (key == UNHELD)
        put_version(key, some_timeout());
    bool is_parked = succeeded(sn_store_park(store, keys[key], some_timeout()));
    board->parks += is_parked;
    return is_parked && (below(2) || glance_at(key, some_timeout()));
}

/* Counts a client's round if it did its job, and returns whether there is to be another. */
static bool end_round(size_t role, bool did_its_job) {
    if (read_counter(wrong, stream) > 0)
        board->wrong++;
    board->rounds[role] += did_its_job;
    usleep(below(20000));
    return !board->is_over;
}

static __typeof__(driver) real;
static CUdeviceptr stuck_address;

static CUresult count_copy(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream on) {
    board->unparked_allocations += size >= 2 * MiB;
    return real.cuMemcpyAsync(to, from, size, on);
}

static CUresult unmap_unless_stuck(CUdeviceptr address, size_t size) {
    return address == stuck_address ? CUDA_SUCCESS : real.cuMemUnmap(address, size);
}

static CUresult map_unless_stuck(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                                 unsigned long long flags) {
    return address == stuck_address ? CUDA_SUCCESS : real.cuMemMap(address, size, offset, handle, flags);
}

static void check_attached(sn_attached attachment, sn_buffer buffers[PARTS]) {
    SN_SCOPED sn_parcel parcel = {0};
    OK(sn_attached_parcel(attachment, &parcel, NULL));
    queue_check(buffers, seed_of(parcel));
}

static void read_attached(size_t role, enum key key) {
    SN_SCOPED sn_attached attachment = {0};
    sn_buffer buffers[PARTS];
    OK(sn_store_attach(store, keys[key], device, SN_FOREVER, &attachment));
    for (size_t i = 0; i < PARTS; i++)
        OK(sn_attached_get_tensor(attachment, parts[i], &buffers[i], NULL));
    if (key == IN_PLACE && is_sabotaged("update")) {
        stuck_address = (CUdeviceptr)address_of(buffers[1]);
        driver.cuMemUnmap = unmap_unless_stuck;
        driver.cuMemMap = map_unless_stuck;
    }
    bool is_asleep = false, has_moved;
    do {
        if (!is_asleep)
            check_attached(attachment, buffers);
        if (below(4) == 0)
            is_asleep = succeeded(sn_attached_sleep(attachment, PATIENCE));
        uint64_t known = board->newest[key], version;
        has_moved =
            succeeded((is_asleep ? sn_attached_wake : sn_attached_update)(attachment, some_timeout(), &version));
        if (has_moved) {
            note_version(key, known, version);
            check_attached(attachment, buffers);
            is_asleep = false;
            board->updates++;
        }
    } while (end_round(role, has_moved));
    release_parts(buffers);
}

/* Every reader holds the kept key for life, and the run never kills them all at once. */
static void read_all(size_t role) {
    real = driver;
    driver.cuMemcpyAsync = count_copy;
    SN_SCOPED sn_parcel kept = {0}, held = {0};
    CHECK(read_version(KEPT, SN_FOREVER, &kept));
    if (role % KIND_COUNT == ATTACHED_READER)
        read_attached(role, role < KIND_COUNT ? IN_PLACE : SNAPSHOT);
    else
        while (end_round(role, read_a_key(&held))) {
        }
    check_parcel(kept);
    end_round(role, false);
}

PEER(store_victim) {
    open_board();
    wrong = new_counter();
    tell(PARENT, 0);
    size_t role;
    CHECK(read(PARENT, &role, sizeof role) == sizeof role);
    random_state = hear(PARENT);
    store = open_store();
    if (role % KIND_COUNT == MAKER)
        while (end_round(role,
                         below(8) ? put_version(below(2) ? IN_PLACE : SNAPSHOT, some_timeout()) : remove_and_make())) {
        }
    else if (role % KIND_COUNT == PARKER)
        while (end_round(role, park_a_key())) {
        }
    else
        read_all(role);
    OK(sn_release(store) | sn_release(wrong));
}

static struct run {
    uint64_t kills, server_kills, stops;
    struct peer players[ROLES + 1], spares[SPARES]; /* Spares start CUDA ahead of need. */
    size_t next_spare;
    int64_t slowest;
} run;

static void assign(size_t role) {
    hear(run.players[role].socket);
    tell(run.players[role].socket, role);
    tell(run.players[role].socket, next_random(&random_state));
}

static void cast(size_t role) {
    if (role == SERVER) {
        run.players[role] = peer_start(store_server_process);
        return;
    }
    struct peer *spare = &run.spares[run.next_spare++ % SPARES];
    run.players[role] = *spare;
    *spare = peer_start(store_victim);
    assign(role);
}

/* Waits until the kept key is there, and every client has done its job once more. */
static void await_flow(void) {
    int64_t began = now();
    uint64_t rounds[ROLES];
    for (size_t role = 0; role < ROLES; role++)
        rounds[role] = board->rounds[role];
    for (size_t role = 0; role < ROLES; role++)
        while (board->rounds[role] == rounds[role])
            if (is_readable(run.players[role].socket, 1) || now() - began > PATIENCE * MILLISECOND)
                fail_test(__FILE__, __LINE__, "client %zu has hung or failed, after %" PRIu64 " kills", role,
                          run.kills);
    SN_SCOPED sn_parcel kept = {0};
    uint64_t version;
    OK(sn_store_get(store, keys[KEPT], 0, PATIENCE, &kept, &version));
    EQUAL(version, board->newest[KEPT]);
    run.slowest = later(run.slowest, now() - began);
}

static void kill_player(size_t role) {
    peer_kill(run.players[role]);
    run.kills++;
    run.server_kills += role == SERVER;
}

static size_t pick_victim(bool spares_server) {
    return spares_server ? below(ROLES) : below(2) ? SERVER : KIND_COUNT + below(KIND_COUNT);
}

static void torment(bool spares_server, uint64_t kills) {
    size_t role = pick_victim(spares_server), second = pick_victim(spares_server);
    unsigned choice = below(8);
    usleep(below(10000));
    if (choice < 2) {
        stop_process(run.players[role]);
        run.stops++;
        usleep(below(30000));
    }
    if (choice == 0) {
        resume_process(run.players[role]);
    } else {
        kill_player(role);
        cast(role);
    }
    if (choice >= 5 && run.kills < kills) { /* while the first is starting, or the store is being refilled */
        usleep(below(10000));
        kill_player(second);
        cast(second);
    }
    await_flow();
}

struct usage {
    size_t descriptors, free_memory;
    uint64_t stored;
};

/* With no client left, leaves only the kept key in the store, and on the GPU. */
static struct usage measure(void) {
    for (enum key key = 0; key < KEPT; key++)
        succeeded(sn_store_remove(store, keys[key], PATIENCE));
    CHECK(glance_at(KEPT, PATIENCE));
    EQUAL(read_counter(wrong, stream), 0);
    reclaimer_flush();
    EVENTUALLY(listed(store, keys[KEPT], board->newest[KEPT]).holder_count == 0);
    sn_store_stats totals = totals_of(store);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd", run.players[SERVER].pid);
    return (struct usage){count_entries(path), free_memory(), totals.device_bytes + totals.parked_bytes};
}

static struct usage begin_run(void) {
    run = (struct run){0};
    random_state = number_from("TORTURE_SEED", 1);
    open_board();
    memset(board, 0, sizeof *board);
    wrong = new_counter();
    cast(SERVER);
    store = open_store();
    CHECK(put_version(KEPT, PATIENCE));
    OK(sn_store_park(store, keys[KEPT], PATIENCE)); /* The driver may keep memory after the first of each copy. */
    return measure();
}

static void start_clients(void) {
    board->is_over = false;
    for (size_t i = 0; i < ROLES + SPARES; i++)
        *(i < ROLES ? &run.players[i] : &run.spares[i - ROLES]) = peer_start(store_victim);
    for (size_t role = 0; role < ROLES; role++)
        assign(role);
}

static void end_run(void) {
    OK(sn_release(store) | sn_release(wrong));
    peer_kill(run.players[SERVER]);
}

static void torment_until(uint64_t kills, bool spares_server, struct usage before) {
    start_clients();
    for (await_flow(); run.kills < kills;)
        torment(spares_server, kills);
    board->is_over = true;
    for (size_t i = 0; i < SPARES; i++)
        peer_kill(run.spares[i]);
    for (size_t role = 0; role < ROLES; role++) {
        CHECK(is_readable(run.players[role].socket, PATIENCE));
        peer_finish(run.players[role]);
    }
    struct usage after = {0};
    bool flat = false;
    for (int64_t began = now(); !flat && now() - began < PATIENCE * MILLISECOND; usleep(1000)) {
        after = measure();
        flat = after.descriptors <= before.descriptors && after.stored == before.stored &&
               after.free_memory + MiB >= before.free_memory; /* An allocation takes 2 MiB. */
    }
    printf("spared %s: %zu -> %zu descriptors in the server, %" PRIu64 " -> %" PRIu64
           " MiB stored, %zu -> %zu MiB of device memory free\n",
           spares_server ? "the server" : "four clients", before.descriptors, after.descriptors, before.stored / MiB,
           after.stored / MiB, before.free_memory / MiB, after.free_memory / MiB);
    CHECK(flat);
}

LONE_TEST(store_torture) {
    uint64_t kills = number_from("TORTURE_KILLS", on_gpu ? 10 : 40);
    struct usage before = begin_run();
    torment_until(kills / 2, false, before);
    torment_until(kills, true, before);
    end_run();
    printf("%" PRIu64 " puts, %" PRIu64 " makes, %" PRIu64 " gets, %" PRIu64 " updates, %" PRIu64 " parks, %" PRIu64
           " allocations unparked by readers\n",
           board->puts, board->makes, board->reads, board->updates, board->parks, board->unparked_allocations);
    printf("%" PRIu64 " kills (%" PRIu64 " of the server), %" PRIu64 " stops, %" PRIu64
           " wrong, no hang, slowest recovery %" PRId64 " ms\n",
           run.kills, run.server_kills, run.stops, board->wrong, run.slowest / MILLISECOND);
    EQUAL(board->wrong, 0);
}

LONE_TEST(store_torture_notices_a_mixed_version) {
    for (int step = 0; step < 2; step++) {
        setenv("TORTURE_MIX", step ? "update" : "put", 1);
        begin_run();
        start_clients();
        EVENTUALLY(board->wrong > 0);
        for (size_t i = 0; i < ROLES + SPARES; i++)
            peer_kill(i < ROLES ? run.players[i] : run.spares[i - ROLES]);
        end_run();
    }
}

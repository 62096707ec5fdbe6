/* The store when its server or its clients die, stop, or run out of something. */
#include <sys/stat.h>
#include <sys/syscall.h>

#include "ipc/message.h"
#include "ipc/owned_name.h"
#include "rlimits.h"
#include "store/journal.h"
#include "store/protocol.h"
#include "stores.h"

static const char *in_folder(const char *name) {
    static char path[256];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}
#define JOURNAL in_folder(".store.journal")

static sn_status never_make(void *unused, sn_parcel *out) {
    fail_test(__FILE__, __LINE__, "the key was made a second time");
}

TEST(store_gets_back_only_current_versions_after_a_restart) {
    struct peer server = start_server();
    SN_SCOPED sn_store store = open_store(), late = {0};
    uint64_t current = put_seed(store, "current", 1), replaced = put_seed(store, "replaced", 2), version;
    put_seed(store, "removed", 3);
    SN_SCOPED sn_parcel old = get_key(store, "replaced"), removed = get_key(store, "removed"), again = {0};
    SN_SCOPED sn_buffer buffer = {0};
    { /* A buffer alone holds a version, even after the release of its parcel and its store. */
        SN_SCOPED sn_store brief = open_store();
        SN_SCOPED sn_parcel parcel = get_key(brief, "current");
        OK(sn_parcel_get_buffer(parcel, "data", NULL, &buffer));
    }
    uint64_t last = put_seed(store, "replaced", 4);
    OK(sn_store_remove(store, "removed", PATIENCE));
    restart_server(&server);

    OK(sn_store_get_or_make(late = open_store(), "current", never_make, NULL, PATIENCE, &again, &version));
    CHECK(version == current && checked_seed(again) == 1 && checked_seed(old) == 2 && checked_seed(removed) == 3);
    FAILS(SN_NOT_FOUND, "removed", poll_key(late, "removed"));
    EVENTUALLY(poll_key(late, "replaced") == SN_NOT_FOUND && listed(late, "replaced", replaced).is_found);
    EQUAL(listed(late, "replaced", replaced).state, SN_ENTRY_OLD);
    CHECK(put_seed(store, "removed", 5) > last);
    peer_kill(server);
}

TEST(store_takes_a_late_offer_unless_the_key_has_changed) {
    struct peer server = start_server();
    SN_SCOPED sn_store store = open_store();
    for (int removes = 0; removes < 2; removes++) {
        uint64_t version = put_seed(store, "key", 1);
        struct peer holder = start_holder(&version);
        stop_process(holder);
        restart_server(&server);
        EVENTUALLY(poll_key(store, "key") == SN_NOT_FOUND);
        if (removes)
            FAILS(SN_NOT_FOUND, "no key", sn_store_remove(store, "key", PATIENCE));
        resume_process(holder);
        EVENTUALLY(listed(store, "key", version).is_found);
        EQUAL(poll_key(store, "key"), removes ? SN_NOT_FOUND : SN_OK);
        peer_kill(holder);
    }
    peer_kill(server);
}

static size_t read_journal(char *bytes, size_t capacity) {
    int fd = open(JOURNAL, O_RDONLY);
    ssize_t size = read(fd, bytes, capacity);
    CHECK(size > 0 && close(fd) == 0);
    return (size_t)size;
}

static void write_journal(const char *bytes, size_t size) {
    int fd = open(JOURNAL, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    CHECK(write(fd, bytes, size) == (ssize_t)size && close(fd) == 0);
}

COLD_TEST(store_reads_a_journal_that_is_cut_at_any_byte_and_doubts_a_damaged_one) {
    sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    char bytes[256];
    uint64_t version = put_bytes(store, "key", 1);
    SN_SCOPED sn_parcel held = get_key(store, "key");
    size_t with_key = read_journal(bytes, sizeof bytes);
    OK(sn_store_remove(store, "key", PATIENCE));
    uint64_t last = version;
    size_t whole = read_journal(bytes, sizeof bytes);
    for (size_t size = 0; size <= whole + 1; size++) {
        OK(sn_release(server));
        if (size > whole) /* The record that removes the key is spoilt, but must not be overlooked. */
            bytes[whole - 1] ^= 1;
        write_journal(bytes, smaller(size, whole));
        server = new_server(0);
        EQUAL(poll_key(store, "key"), size >= with_key && size < whole ? SN_OK : SN_NOT_FOUND);
        uint64_t next = put_bytes(store, "other", 2);
        CHECK(next > last);
        last = next;
    }
    OK(sn_release(server));
}

static sn_status skip_note(void *unused, struct note note) {
    return SN_OK;
}

/* Writes a journal in which "key" has this version, among as many other keys as a server remembers once they are lost.
 */
static void write_crowded_journal(uint64_t version) {
    static char keys[SN_STORE_MAX_KEYS][8];
    static struct note notes[SN_STORE_MAX_KEYS];
    for (unsigned i = 0; i < SN_STORE_MAX_KEYS; i++) {
        snprintf(keys[i], sizeof keys[i], "%u", i);
        notes[i] = (struct note){i ? keys[i] : "key", version};
    }
    struct owned_name name = NO_NAME;
    struct journal journal = {.fd = -1};
    OK(name_take(&name, "store", NAME_OF_STORE, (struct access){0}));
    OK(journal_open(&journal, &name, skip_note, NULL, &(uint64_t){0}));
    OK(journal_rewrite(&journal, version, notes, SN_STORE_MAX_KEYS));
    journal_close(&journal, false);
    LOCK(&watcher_lock);
    name_close(&name);
}

TEST(store_never_takes_back_a_lost_key_that_it_has_forgotten) {
    struct peer server = start_server();
    SN_SCOPED sn_store store = open_store();
    uint64_t version = put_bytes(store, "key", 1);
    struct peer holder = start_holder(&version);
    stop_process(holder);
    peer_kill(server);
    write_crowded_journal(version);
    server = start_server();
    EVENTUALLY(poll_key(store, "key") == SN_NOT_FOUND);
    int watch;
    OK(sn_store_watch(store, "one too many", 0, &watch));
    EQUAL(poll_key(store, "key"), SN_NOT_FOUND);
    FAILS(SN_NOT_FOUND, "no key", sn_store_remove(store, "key", PATIENCE));
    restart_server(&server);
    resume_process(holder);
    EVENTUALLY(listed(store, "key", version).is_found);
    CHECK(listed(store, "key", version).state == SN_ENTRY_OLD && close(watch) == 0);
    peer_kill(holder);
    peer_kill(server);
}

COLD_TEST(store_journal_stays_short_and_comes_back_when_deleted) {
    struct peer server = start_server();
    SN_SCOPED sn_store store = open_store();
    char key[SN_STORE_MAX_KEY_SIZE + 1] = "";
    memset(key, 'k', SN_STORE_MAX_KEY_SIZE);
    for (unsigned seed = 0; seed < 1000; seed++)
        put_bytes(store, key, seed);
    struct stat file;
    CHECK(stat(JOURNAL, &file) == 0 && (size_t)file.st_size < 100 * KiB && (file.st_mode & 0777) == 0600);
    SN_SCOPED sn_parcel held = get_key(store, key), other = {0};
    CHECK(unlink(JOURNAL) == 0);
    EVENTUALLY(access(JOURNAL, F_OK) == 0);
    CHECK(program_succeeds((const char *[]){"rm", "-rf", folder, NULL}) || access(folder, F_OK) == 0);
    put_bytes(store, "other", 7);
    other = get_key(store, "other");
    restart_server(&server);
    CHECK(seed_at(store, key) == 999 && seed_at(store, "other") == 7);
    peer_kill(server);
}

COLD_TEST(store_journal_has_the_rights_of_the_socket) {
    SN_SCOPED sn_store_server server = {0};
    OK(sn_store_server_create(NULL, OPTIONS(sn_store_server_options, .allow_group = true, .group = getegid()),
                              &server));
    struct stat journal, socket;
    CHECK(stat(JOURNAL, &journal) == 0 && stat(in_folder("store"), &socket) == 0);
    CHECK((journal.st_mode & 0777) == 0660 && (socket.st_mode & 0777) == 0660 && journal.st_gid == socket.st_gid);
}

/* Anyone may leave files in a folder like /tmp, under the journal's names too. */
COLD_TEST(store_journal_in_a_shared_folder_follows_no_link_and_waits_on_no_pipe) {
    char name[256], bytes[256];
    snprintf(name, sizeof name, "%s", in_folder("store"));
    CHECK(chmod(folder, 01777) == 0 && chdir(folder) == 0);
    sn_store_server server;
    OK(sn_store_server_create(name, NULL, &server));
    SN_SCOPED sn_store store = open_store();
    put_bytes(store, "key", 1);
    SN_SCOPED sn_parcel held = get_key(store, "key");
    OK(sn_release(server));
    OK(sn_store_server_create(name, NULL, &server));
    EQUAL(seed_at(store, "key"), 1);
    OK(sn_release(server));

    size_t size = read_journal(bytes, sizeof bytes);
    CHECK(rename(JOURNAL, "other") == 0);
    for (int is_pipe = 0; is_pipe < 2; is_pipe++) {
        CHECK((is_pipe ? mkfifo(JOURNAL, 0666) : symlink("other", JOURNAL)) == 0);
        CHECK(symlink("other", ".store.journal.new") == 0);
        OK(sn_store_server_create(name, NULL, &server));
        FAILS(SN_NOT_FOUND, "no key", poll_key(store, "key"));
        put_bytes(store, "new", 2);
        OK(sn_release(server));
        struct stat other;
        CHECK(stat("other", &other) == 0 && (size_t)other.st_size == size && unlink(JOURNAL) == 0);
    }
}

COLD_TEST(store_believes_no_journal_of_another_user) {
    need_other_users();
    sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    put_bytes(store, "key", 1);
    SN_SCOPED sn_parcel held = get_key(store, "key");
    OK(sn_release(server));
    CHECK(chown(JOURNAL, 61001, 61001) == 0);
    server = new_server(0);
    FAILS(SN_NOT_FOUND, "no key", poll_key(store, "key"));
    OK(sn_release(server));
}

COLD_TEST(store_refuses_a_change_that_it_cannot_note) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel parcel = bytes_parcel(2);
    put_bytes(store, "key", 1);
    rlim_t before = set_limit(RLIMIT_FSIZE, 1);
    sn_status put = sn_store_put(store, "key", parcel, NULL, PATIENCE, NULL),
              removed = sn_store_remove(store, "key", 0);
    set_limit(RLIMIT_FSIZE, before);
    FAILS(SN_LIMIT, "ulimit -f", put);
    FAILS(SN_LIMIT, "journal", removed);
    EQUAL(seed_at(store, "key"), 1);
    OK(sn_store_remove(store, "key", 0));
}

COLD_TEST(store_change_that_gets_no_answer_has_an_unknown_outcome) {
    struct peer server = start_server();
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel parcel = bytes_parcel(2);
    uint64_t first = put_bytes(store, "key", 1);
    stop_process(server);
    FAILS(SN_TIMEOUT, "has not answered", poll_key(store, "key"));
    FAILS(SN_OUTCOME_UNKNOWN, "safe to repeat", sn_store_put(store, "key", parcel, NULL, 0, NULL));
    resume_process(server);
    CHECK(seed_at(store, "key") == 2 && !listed(store, "key", first).is_found);
    peer_kill(server);
    EVENTUALLY(poll_key(store, "key") == SN_TIMEOUT && strstr(sn_last_error(), "no store at"));
    FAILS(SN_TIMEOUT, "no store at", sn_store_put(store, "key", parcel, NULL, 50, NULL));
}

/* A child that is made without fork's handlers keeps all of its parent's sockets. It ends with the test. */
static void leave_a_raw_child(void) {
    if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) != 0)
        return;
    syscall(SYS_ppoll, &(struct pollfd){PARENT, 0, 0}, 1, NULL, NULL, 0);
    syscall(SYS_exit, 0);
}

COLD_PEER(store_peer_with_a_raw_child) {
    SN_SCOPED sn_store_server server = hear(PARENT) ? new_server(0) : (sn_store_server){0};
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel held = get_key(store, "key");
    leave_a_raw_child();
    tell(PARENT, 0);
    pause();
}

static int kill_but_not_its_child(struct peer peer) {
    hear(peer.socket);
    int kept = dup(peer.socket);
    peer_kill(peer);
    return kept;
}

COLD_TEST(store_notices_a_death_though_a_child_keeps_the_socket) {
    struct peer server = peer_start(store_peer_with_a_raw_child), client = peer_start(store_peer_with_a_raw_child);
    tell(server.socket, true);
    SN_SCOPED sn_store store = open_store();
    uint64_t version = put_bytes(store, "key", 1);
    SN_SCOPED sn_parcel held = get_key(store, "key");
    int first = kill_but_not_its_child(server);
    FAILS(SN_TIMEOUT, "", sn_store_observe(store, 0, OPTIONS(sn_store_stats, 0)));
    SN_SCOPED sn_store_server successor = new_server(0);
    tell(client.socket, false);
    int second = kill_but_not_its_child(client);
    EVENTUALLY(listed(store, "key", version).holder_count == 1);
    CHECK(close(first) == 0 && close(second) == 0);
}

/* The child outlives its parent, and tells whether it was refused the store. */
COLD_PEER(store_peer_that_forks) {
    SN_SCOPED sn_store_server server = hear(PARENT) ? new_server(0) : (sn_store_server){0};
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel held = get_key(store, "key");
    pid_t brief = fork();
    if (brief == 0) {
        sn_release(held);
        sn_release(store);
        sn_release(server);
        exit(0);
    }
    peer_finish((struct peer){brief, -1});
    if (fork() == 0) {
        uint64_t is_refused = poll_key(store, "key") != SN_OK && strstr(sn_last_error(), "fork");
        _exit(write(PARENT, &is_refused, sizeof is_refused) < 0 || read(PARENT, &is_refused, 1) < 0);
    }
    pause();
}

COLD_TEST(store_is_neither_used_nor_disturbed_nor_held_by_a_forked_child) {
    struct peer server = peer_start(store_peer_that_forks), client = peer_start(store_peer_that_forks);
    tell(server.socket, true);
    SN_SCOPED sn_store store = open_store();
    uint64_t version = put_bytes(store, "key", 1);
    tell(client.socket, false);
    CHECK(hear(server.socket) && hear(client.socket) && access(JOURNAL, F_OK) == 0);
    EQUAL(listed(store, "key", version).holder_count, 2);
    int children[] = {dup(server.socket), dup(client.socket)};
    peer_kill(server);
    SN_SCOPED sn_store_server successor = new_server(0);
    EQUAL(seed_at(store, "key"), 1);
    peer_kill(client);
    EVENTUALLY(listed(store, "key", version).holder_count == 0);
    CHECK(close(children[0]) == 0 && close(children[1]) == 0);
}

/* A parcel of slices of many small allocations, and `size` plain bytes. */
static sn_parcel wide_parcel(unsigned count, size_t size) {
    sn_parcel parcel = new_parcel();
    for (unsigned seed = 0; seed < count; seed++) {
        SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, KiB);
        if (seed + 1 == count)
            write_pattern(buffer, seed, stream);
        put(parcel, seed, buffer);
    }
    FREED char *bytes = calloc(size, 1);
    CHECK(bytes);
    bytes[size - 1] = 7;
    OK(sn_parcel_put_bytes(parcel, "bytes", bytes, size));
    return parcel;
}

static void check_wide(sn_store store, const char *key, unsigned count, size_t size) {
    SN_SCOPED sn_parcel parcel = get_key(store, key);
    SN_SCOPED sn_buffer last = get(parcel, count - 1);
    const void *bytes;
    OK(sn_parcel_get_bytes(parcel, "bytes", &bytes, &(size_t){0}));
    CHECK(has_pattern(last, count - 1) && ((const char *)bytes)[size - 1] == 7);
}

#define IN_PLACE OPTIONS(sn_put_options, .in_place = true)

enum { THOUSANDS = 2000 };

PEER(store_holder_of_thousands) {
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel parcel = {0};
    static sn_buffer buffers[THOUSANDS];
    OK(sn_store_get(store, "key", 0, 0, &parcel, NULL));
    for (unsigned i = 0; i < THOUSANDS; i++)
        buffers[i] = get(parcel, i);
    tell(PARENT, has_pattern(buffers[THOUSANDS - 1], THOUSANDS - 1));
    pause();
}

static size_t descriptors_of(struct peer peer) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/fd", peer.pid);
    return count_entries(path);
}

LONE_TEST(store_takes_the_largest_parcel) {
    struct peer server = start_server();
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel parcel = wide_parcel(SN_PARCEL_MAX_DESCRIPTORS, 63 * MiB);
    OK(sn_store_put(store, "key", parcel, IN_PLACE, PATIENCE, NULL));
    check_wide(store, "key", SN_PARCEL_MAX_DESCRIPTORS, 63 * MiB);
    OK(sn_store_remove(store, "key", PATIENCE));
    EVENTUALLY(descriptors_of(server) < 100);
    peer_kill(server);
}

/* Each worker joins with a timeout of 0, while the one before it is still dying. */
LONE_TEST(store_stays_flat_through_ten_restarts_of_a_worker_with_thousands_of_allocations) {
    struct peer server = start_server(), workers[10];
    SN_SCOPED sn_store store = open_store();
    size_t empty = free_memory(), slack = 256 * MiB;
    sn_parcel parcel = wide_parcel(THOUSANDS, 1);
    uint64_t version;
    OK(sn_store_put(store, "key", parcel, IN_PLACE, PATIENCE, &version));
    size_t descriptors = descriptors_of(server), bytes = totals_of(store).device_bytes, full = free_memory();
    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        workers[i] = peer_start(store_holder_of_thousands);
        CHECK(hear(workers[i].socket) && kill(workers[i].pid, SIGKILL) == 0);
    }
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        peer_kill(workers[i]);
    EVENTUALLY(listed(store, "key", version).holder_count == 0 && descriptors_of(server) <= descriptors);
    EVENTUALLY(totals_of(store).device_bytes == bytes && free_memory() + slack >= full);
    OK(sn_release(parcel));
    OK(sn_store_remove(store, "key", PATIENCE));
    EVENTUALLY(descriptors_of(server) < 100 && free_memory() + slack >= empty);
    peer_kill(server);
}

PEER(store_endless_writer) {
    SN_SCOPED sn_store store = open_store();
    FREED char *padding = calloc(MiB, 1); /* so that a put takes many packets */
    for (unsigned seed = 1;; seed++) {
        SN_SCOPED sn_parcel parcel = seeded_parcel(SN_MEMORY_SHARED, seed);
        OK(sn_parcel_put_bytes(parcel, "padding", padding, MiB));
        OK(sn_store_put(store, "key", parcel, seed % 2 ? IN_PLACE : NULL, PATIENCE, NULL));
        if (seed == 1)
            tell(PARENT, 0);
    }
}

TEST(store_readers_get_a_whole_version_whenever_the_writer_is_stopped_or_killed) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    uint64_t random = 1;
    for (int round = 0; round < 8; round++) {
        struct peer writer = peer_start(store_endless_writer);
        hear(writer.socket);
        for (int stops = 0; stops < 5; stops++) {
            resume_process(writer);
            usleep((useconds_t)(next_random(&random) % 5000));
            stop_process(writer);
            seed_at(store, "key");
        }
        peer_kill(writer);
        seed_at(store, "key");
    }
    EVENTUALLY(totals_of(store).device_bytes == ENTRY_SIZE && totals_of(store).client_count == 1);
}

/* A connection to the test's server that speaks the protocol by hand. */
static int connect_by_hand(void) {
    int socket;
    OK(sn_listener_connect("store", PATIENCE, &socket));
    return socket;
}

static bool say(int socket, struct store_header header, const char *key) {
    struct {
        struct store_header header;
        char key[16];
    } message = {header};
    message.header.magic = STORE_MAGIC;
    message.header.format = header.format ? header.format : STORE_FORMAT;
    message.header.text_size = (uint32_t)snprintf(message.key, sizeof message.key, "%s", key);
    return message_send(socket, &message, sizeof header + message.header.text_size, NULL, 0) > 0;
}

static struct store_header next_answer(int socket) {
    struct store_header header;
    CHECK(is_readable(socket, PATIENCE) && recv(socket, &header, sizeof header, 0) == sizeof header);
    return header;
}

static int greeted(void) {
    int socket = connect_by_hand();
    CHECK(say(socket, (struct store_header){.type = STORE_HELLO}, "") && next_answer(socket).type == STORE_WELCOME);
    return socket;
}

COLD_TEST(store_client_that_is_silent_or_never_reads_delays_nobody) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    char key[SN_STORE_MAX_KEY_SIZE] = "";
    for (unsigned i = 0; i < 1000; i++) {
        snprintf(key, sizeof key, "%01000u", i);
        put_bytes(store, key, i);
    }
    int silent = connect_by_hand(), half_way = greeted(), deaf = greeted();
    CHECK(say(half_way, (struct store_header){.type = STORE_PUT, .id = 1, .cargo_size = MiB}, "key"));
    send_bytes(half_way, key, sizeof key, -1);
    size_t sent = 0;
    for (; say(deaf, (struct store_header){.type = STORE_LIST, .id = 1}, ""); sent++) {
        put_bytes(store, "key", (unsigned)sent);
        CHECK(seed_at(store, "key") == sent && sent < 100000); /* The server stops reading, so its queue is bounded. */
    }
    EQUAL(totals_of(store).client_count, 4);
    CHECK(close(silent) == 0 && close(half_way) == 0 && close(deaf) == 0);
    EVENTUALLY(totals_of(store).client_count == 1);
}

/* Root may have any number of descriptors in flight, so this runs as another user. */
SOFT_TEST(store_client_that_never_reads_leaves_room_for_descriptors_in_flight) {
    use_device();
    SN_SCOPED sn_parcel parcel = wide_parcel(100, 1);
    CHECK(chmod(folder, 0777) == 0);
    set_limit(RLIMIT_NOFILE, 1024);
    set_privileged(false);
    {
        SN_SCOPED sn_store_server server = new_server(0);
        SN_SCOPED sn_store store = open_store();
        OK(sn_store_put(store, "key", parcel, IN_PLACE, PATIENCE, NULL));
        int deaf = greeted();
        for (uint64_t id = 1; id <= 50; id++)
            CHECK(say(deaf, (struct store_header){.type = STORE_GET, .id = id}, "key"));
        for (int i = 0; i < 20; i++)
            OK(sn_release(get_key(store, "key")));
        close(deaf);
    }
    set_privileged(true);
}

COLD_TEST(store_server_refuses_what_a_later_release_may_send) {
    SN_SCOPED sn_store_server server = new_server(0);
    int socket = greeted();
    const struct store_header unknown[] = {{.type = 40, .id = 1},
                                           {.type = STORE_GET, .id = 2, .flags = 1 << 20},
                                           {.type = STORE_GET, .id = 3, .spare[23] = 1},
                                           {.type = STORE_GET, .format = 2}};
    for (size_t i = 0; i < COUNT_OF(unknown); i++) {
        CHECK(say(socket, unknown[i], "key"));
        struct store_header answer = next_answer(socket);
        CHECK(answer.type == STORE_RESULT && answer.status == SN_UNSUPPORTED && answer.id == unknown[i].id);
    }
    close(socket);
}

COLD_PEER(store_server_with_a_full_table) {
    SN_SCOPED sn_store_server server = new_server(0);
    for (uint64_t room; tell(PARENT, 0), (room = hear(PARENT)) != 0;) {
        fill_table();
        free_descriptors(room - 1);
    }
}

static void leave_room_in(struct peer server, size_t room) {
    tell(server.socket, room + 1);
    hear(server.socket);
}

TEST(store_says_when_either_side_is_out_of_descriptors) {
    struct peer server = peer_start(store_server_with_a_full_table);
    hear(server.socket);
    SN_SCOPED sn_store store = open_store(), second = {0};
    SN_SCOPED sn_parcel parcel = wide_parcel(300, 1), got = {0};
    for (size_t room = 0; room < 2; room++) {
        leave_room_in(server, room);
        FAILS(SN_LIMIT, "ulimit -n", sn_store_open(NULL, PATIENCE, &second));
    }
    leave_room_in(server, 280);
    FAILS(SN_LIMIT, "the server has no room", sn_store_put(store, "key", parcel, IN_PLACE, PATIENCE, NULL));
    leave_room_in(server, 320);
    uint64_t version;
    OK(sn_store_put(store, "key", parcel, IN_PLACE, PATIENCE, &version));

    SQUEEZED(sn_store_open(NULL, PATIENCE, &second));
    SQUEEZED(sn_store_get(store, "key", 0, PATIENCE, &got, NULL));
    OK(sn_release(got));
    got.id = 0;
    EQUAL(listed(store, "key", version).holder_count, 0);
    int watch;
    SQUEEZED(sn_store_watch(store, "key", 0, &watch));
    close(watch);
    SN_SCOPED sn_store_server other = {0};
    SQUEEZED(sn_store_server_create("other", NULL, &other));
    peer_kill(server);
}

COLD_TEST(store_server_ends_when_its_name_is_lost) {
    SN_SCOPED sn_store_server server = new_server(0);
    FAILS(SN_TIMEOUT, "still running", sn_store_server_wait(server, 0));
    char draft[256];
    snprintf(draft, sizeof draft, "%s", in_folder("draft"));
    CHECK(mkfifo(draft, 0600) == 0 && rename(draft, in_folder("store")) == 0);
    FAILS(SN_IN_USE, "the name is lost", sn_store_server_wait(server, PATIENCE));
}

/* How long shared things live, whoever lets go or dies. */
#include "runtime/core/event.h" /* before the harness, whose `device` it would shadow */
#include <endian.h>

#include "ipc/watcher.h"
#include "routes.h"
#include "share/parcel.h"

#define BIG (128 * MiB)

static bool memory_is_back(size_t before) {
    return free_memory() + BIG / 4 >= before;
}

/* Only its start has the pattern, and only that is in the parcel. */
static sn_parcel big_export(enum route route) {
    SN_SCOPED sn_buffer buffer = new_shareable(route, BIG), head = slice_of(buffer, 0, KiB);
    write_pattern(head, 1, stream);
    return parcel_with(1, head);
}

LONE_TEST(memory_comes_back_after_any_number_of_imports) {
    struct peer importers[] = {start_importer(), start_importer(), start_importer()};
    size_t before = free_memory();
    EACH_ROUTE(route)
        for (size_t count = 0; count <= 3; count = 2 * count + 1) {
            sn_parcel parcel = big_export(route);
            for (size_t i = 0; i < count; i++)
                import_in(importers[i], parcel);
            CHECK(route <= GROWN || !memory_is_back(before));
            OK(sn_release(parcel));
            for (size_t i = 0; i < count; i++)
                release_in(importers[i]);
            EVENTUALLY(memory_is_back(before));
        }
    for (size_t i = 0; i < 3; i++)
        dismiss(importers[i]);
}

static CUresult refuse_handle(CUdeviceptr *out, CUipcMemHandle handle, unsigned flags) {
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult refuse_pointer(CUdeviceptr *out, CUmemoryPool pool, CUmemPoolPtrExportData *data) {
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult refuse_access(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count) {
    return CUDA_ERROR_OUT_OF_MEMORY;
}

PEER(failing_importer) {
    driver.cuIpcOpenMemHandle = refuse_handle;
    driver.cuMemPoolImportPointer = refuse_pointer;
    driver.cuMemSetAccess = refuse_access;
    tell(PARENT, 0);
    EACH_ROUTE(route) {
        SN_SCOPED sn_parcel parcel = receive(PARENT);
        FAILS(SN_OUT_OF_MEMORY, "", sn_parcel_get_buffer(parcel, "1", NULL, &(sn_buffer){0}));
    }
    hear(PARENT);
}

LONE_TEST(memory_comes_back_after_a_failed_import) {
    struct peer peer = peer_start(failing_importer);
    hear(peer.socket);
    size_t before = free_memory();
    EACH_ROUTE(route) {
        send_and_release(big_export(route), peer.socket);
        EVENTUALLY(memory_is_back(before));
    }
    tell(peer.socket, 0);
    peer_finish(peer);
}

static void kill_an_importer(void) {
    size_t before = free_memory();
    struct peer importer = start_importer();
    sn_parcel parcel = new_parcel();
    EACH_ROUTE(route) {
        SN_SCOPED sn_buffer buffer = new_shareable(route, BIG), head = slice_of(buffer, 0, KiB);
        write_pattern(head, route, stream);
        put(parcel, route, head);
    }
    import_in(importer, parcel);
    OK(sn_release(parcel));
    peer_kill(importer);
    EVENTUALLY(memory_is_back(before));
}

LONE_TEST(memory_comes_back_after_its_importer_is_killed) {
    kill_an_importer();
    setenv("WITHOUT_PIDFD", "1", 1);
    kill_an_importer();
}

LONE_TEST(memory_comes_back_while_an_unrelated_program_lives) {
    size_t before = free_memory();
    sn_parcel parcels[ROUTE_COUNT];
    EACH_ROUTE(route)
        parcels[route] = big_export(route);
    struct peer sleeper = program_start((const char *[]){"sleep", "60", NULL}, NULL), forked_child = {.socket = -1};
    CHECK(sleeper.pid > 0);
    if ((forked_child.pid = fork()) == 0) {
        execlp("sleep", "sleep", "60", NULL);
        _exit(1);
    }
    EACH_ROUTE(route)
        OK(sn_release(parcels[route]));
    EVENTUALLY(memory_is_back(before));
    peer_kill(sleeper);
    peer_kill(forked_child);
}

TEST(exporter_reuses_nothing_that_an_importer_holds) {
    struct peer importer = start_importer();
    SN_SCOPED sn_pool pool = new_shareable_pool();
    for (enum route route = SHARED; route <= ROUTE_COUNT; route++)
        for (unsigned round = 1; round <= 3; round++) {
            SN_SCOPED sn_buffer buffer = {0};
            if (route == ROUTE_COUNT) /* One pool is where reuse is likeliest. */
                OK(sn_pool_allocate(pool, MiB, stream, &buffer));
            else
                buffer = new_shareable(route, MiB);
            write_pattern(buffer, round, stream);
            SN_SCOPED sn_parcel parcel = parcel_with(round, buffer);
            if (round == 1)
                import_in(importer, parcel);
            if (round == 3)
                release_in(importer);
            sn_release(parcel);
            sn_release(buffer);
            usleep(5000);
            reclaimer_flush();
        }
    dismiss(importer);
}

TEST(stopped_importer_keeps_its_lease) {
    struct peer importer = start_importer();
    sn_buffer buffer = new_shareable(LEGACY, MiB);
    write_pattern(buffer, 1, stream);
    sn_parcel parcel = parcel_with(1, buffer);
    import_in(importer, parcel);
    CHECK(kill(importer.pid, SIGSTOP) == 0);
    OK(sn_release(parcel));
    OK(sn_release(buffer));
    usleep(1200000);
    SN_SCOPED sn_buffer next = new_shareable(LEGACY, MiB);
    write_pattern(next, 2, stream);
    OK(sn_stream_synchronize(stream, PATIENCE));
    CHECK(kill(importer.pid, SIGCONT) == 0);
    release_in(importer);
    dismiss(importer);
}

TEST(killed_exporter_leaves_right_bytes_or_says_so) {
    struct peer exporter = start_exporter();
    sn_parcel late[ROUTE_COUNT];
    sn_buffer early[ROUTE_COUNT];
    EACH_ROUTE(route) {
        SN_SCOPED sn_parcel parcel = export_from(exporter, route);
        early[route] = get(parcel, 1);
        late[route] = export_from(exporter, route);
    }
    CHECK(kill(exporter.pid, SIGKILL) == 0); /* It may still be dying during what follows. */
    for (enum route route = ROUTE_COUNT; route-- > 0;) {
        CHECK(has_pattern(early[route], 1));
        SN_SCOPED sn_buffer buffer = {0};
        sn_status status = sn_parcel_get_buffer(late[route], "1", NULL, &buffer);
        if (status == SN_OK || route <= GROWN)
            CHECK(has_pattern(buffer, 1));
        else
            FAILS(SN_PEER_GONE, "exporter has died", status);
        OK(sn_release(early[route]));
        OK(sn_release(late[route]));
    }
    peer_kill(exporter);
}

enum fate { OPENS, HANGS, FAULTS };

PEER(recorder) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, KiB);
    sn_event event;
    sn_parcel parcel = parcel_with(1, buffer);
    enum fate fate = (enum fate)hear(PARENT);
    OK(sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &event));
    struct gate gate = shut_gate(stream);
    write_pattern(buffer, 1, stream);
    if (fate == FAULTS)
        fault_the_device(stream);
    OK(sn_event_record(event, stream));
    OK(sn_parcel_put_event(parcel, "ready", event));
    OK(sn_release(event));
    send_and_release(parcel, PARENT);
    hear(PARENT);
    open_gate(gate);
    hear(PARENT);
}

TEST(event_orders_another_process_after_its_exporter_let_go) {
    struct peer peer = peer_start(recorder);
    tell(peer.socket, OPENS);
    sn_parcel parcel = receive(peer.socket);
    usleep(1000000);
    sn_event for_host, for_stream;
    SN_SCOPED sn_buffer buffer = get(parcel, 1), wrong = new_counter();
    OK(sn_parcel_get_event(parcel, "ready", NULL, &for_host));
    OK(sn_parcel_get_event(parcel, "ready", OPTIONS(sn_import_options, .allow_stream_wait = true), &for_stream));
    OK(sn_release(parcel));
    FAILS(SN_DENIED, "allow_stream_wait", sn_stream_wait_event(stream, for_host));
    FAILS(SN_DENIED, "created the event", sn_event_record(for_stream, stream));
    FAILS(SN_TIMEOUT, "", sn_event_synchronize(for_host, 10));
    OK(sn_stream_wait_event(stream, for_stream));
    check_pattern(buffer, 1, wrong, stream);
    OK(sn_release(for_stream));
    FAILS(SN_TIMEOUT, "", sn_stream_synchronize(stream, 10));
    tell(peer.socket, 0);
    OK(sn_event_synchronize(for_host, SN_FOREVER));
    EQUAL(read_counter(wrong, stream), 0);
    OK(sn_release(for_host));
    tell(peer.socket, 0);
    peer_finish(peer);
}

TEST(wait_for_a_killed_or_faulted_recorder_ends) {
    for (enum fate fate = HANGS; fate <= FAULTS; fate++) {
        struct peer peer = peer_start(recorder);
        tell(peer.socket, fate);
        SN_SCOPED sn_parcel parcel = receive(peer.socket);
        SN_SCOPED sn_event event = {0};
        OK(sn_parcel_get_event(parcel, "ready", NULL, &event));
        if (fate == FAULTS)
            tell(peer.socket, 0);
        else
            CHECK(kill(peer.pid, SIGKILL) == 0);
        FAILS(SN_PEER_GONE, "recorder", sn_event_synchronize(event, SN_FOREVER));
        FAILS(SN_PEER_GONE, "recorder", sn_event_query(event, &(bool){false}));
        peer_kill(peer);
    }
}

/* Records its parent's event behind a gate, whenever the parent asks. */
PEER(recording_importer) {
    SN_SCOPED sn_parcel parcel = receive(PARENT);
    SN_SCOPED sn_buffer buffer = get(parcel, 1);
    SN_SCOPED sn_event plain = {0}, event = {0};
    OK(sn_parcel_get_event(parcel, "done", OPTIONS(sn_import_options, .allow_record = true), &event));
    OK(sn_parcel_get_event(parcel, "done", NULL, &plain));
    FAILS(SN_DENIED, "allow_record", sn_event_record(plain, stream));
    FAILS(SN_DENIED, "allow_stream_wait", sn_stream_wait_event(stream, event));
    struct gate gate = shut_gate(stream);
    write_pattern(buffer, 2, stream);
    OK(sn_event_record(event, stream));
    tell(PARENT, 0);
    hear(PARENT);
    open_gate(gate);
    OK(sn_event_synchronize(event, PATIENCE));
    hear(PARENT);
}

/* Creates the event first, if it is null. */
static struct peer have_peer_record(sn_buffer buffer, sn_event *event) {
    struct peer peer = peer_start(recording_importer);
    if (!event->id) {
        OK(sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), event));
        OK(sn_event_record(*event, stream));
        OK(sn_stream_synchronize(stream, PATIENCE));
    }
    sn_parcel parcel = parcel_with(1, buffer);
    OK(sn_parcel_put_event(parcel, "done", *event));
    send_and_release(parcel, peer.socket);
    hear(peer.socket);
    FAILS(SN_TIMEOUT, "", sn_event_synchronize(*event, 10));
    return peer;
}

static sn_status read_losses(sn_event event, unsigned *out) {
    RESOLVE(event, e, event);
    *out = e->lost_importers;
    return SN_OK;
}

static unsigned count_lost_importers(sn_event event) {
    unsigned count = 0;
    OK(read_losses(event, &count));
    return count;
}

TEST(importer_that_opts_in_records_an_event_for_its_creator) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, KiB), wrong = new_counter();
    SN_SCOPED sn_event event = {0};
    struct peer peer = have_peer_record(buffer, &event);
    OK(sn_stream_wait_event(stream, event));
    check_pattern(buffer, 2, wrong, stream);
    FAILS(SN_TIMEOUT, "", sn_stream_synchronize(stream, 10));
    tell(peer.socket, 0);
    OK(sn_event_synchronize(event, SN_FOREVER));
    EQUAL(read_counter(wrong, stream), 0);
    tell(peer.socket, 0);
    peer_finish(peer);
}

TEST(creators_wait_ends_when_a_recording_importer_is_killed) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, KiB);
    SN_SCOPED sn_event event = {0};
    peer_kill(have_peer_record(buffer, &event));
    FAILS(SN_PEER_GONE, "recorder", sn_event_synchronize(event, SN_FOREVER));
    FAILS(SN_PEER_GONE, "create another", sn_event_record(event, stream));
    OK(sn_stream_synchronize(stream, PATIENCE));
}

TEST(event_that_had_fired_outlives_a_recording_importer) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, KiB);
    SN_SCOPED sn_event event = {0};
    struct peer peer = have_peer_record(buffer, &event);
    tell(peer.socket, 0);
    OK(sn_event_synchronize(event, PATIENCE));
    peer_kill(peer);
    EVENTUALLY(count_lost_importers(event) == 1);
    struct gate gate = shut_gate(stream);
    OK(sn_event_record(event, stream));
    FAILS(SN_TIMEOUT, "", sn_event_synchronize(event, 0));
    open_gate(gate);
    OK(sn_event_synchronize(event, PATIENCE));
}

TEST(importer_that_died_idle_is_not_blamed_for_its_successors_record) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, KiB);
    SN_SCOPED sn_event event = {0};
    for (unsigned deaths = 1; deaths <= 2; deaths++) {
        struct peer peer = have_peer_record(buffer, &event);
        tell(peer.socket, 0);
        OK(sn_event_synchronize(event, PATIENCE));
        peer_kill(peer);
        EVENTUALLY(count_lost_importers(event) == deaths);
        reclaimer_flush();
    }
    peer_kill(have_peer_record(buffer, &event));
    FAILS(SN_PEER_GONE, "recorder", sn_event_synchronize(event, SN_FOREVER));
}

static sn_status copy_lease(sn_parcel parcel, int *out) {
    RESOLVE(parcel, p, parcel);
    *out = dup(p->grants.items[0]->lease);
    return SN_OK;
}

/* A note as docs/formats.md gives it, with a token of 7. */
static void send_note(int lease, uint32_t version, uint32_t type, int fd) {
    send_bytes(lease, (uint32_t[]){htole32(version), htole32(type), 7, 0}, 16, fd);
}

TEST(lease_note_of_an_unknown_version_frees_nothing) {
    enum { HELLO = 1, GOODBYE = 2 };
    SN_SCOPED sn_buffer owner = new_buffer(SN_MEMORY_LEGACY, KiB);
    for (uint32_t version = 0; version <= 2; version++) {
        atomic_int done = 0;
        sn_buffer wrapped;
        OK(sn_buffer_wrap(device, address_of(owner), KiB, OPTIONS(sn_wrap_options, .done = count_call, &done),
                          &wrapped));
        sn_parcel parcel = parcel_with(1, wrapped);
        int lease = -1, alive[2]; /* Like a pidfd, the pipe becomes readable when the importer "dies". */
        OK(copy_lease(parcel, &lease));
        CHECK(pipe(alive) == 0);
        send_note(lease, 1, HELLO, alive[0]);
        send_note(lease, version, GOODBYE, -1);
        OK(sn_release(parcel));
        OK(sn_release(wrapped));
        close(lease);
        if (version == 1) {
            EVENTUALLY(done == 1);
        } else {
            usleep((QUARANTINE + 200 * MILLISECOND) / MICROSECOND);
            EQUAL(done, 0);
        }
        close(alive[0]);
        close(alive[1]);
        EVENTUALLY(done == 1);
    }
}

static size_t count_mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    size_t count = 0;
    for (int byte; (byte = getc(maps)) != EOF;)
        count += byte == '\n';
    fclose(maps);
    return count;
}

/* Both sides run this, and each watches itself. */
static void stay_flat(int socket, bool exports) {
    SN_SCOPED sn_pool pool = new_shareable_pool();
    SN_SCOPED sn_pool held = {0};
    size_t memory = 0, descriptors = 0, mappings = 0;
    for (int round = -300; round < 10000; round++) {
        if (round == 0) {
            memory = free_memory();
            descriptors = count_descriptors();
            mappings = count_mappings();
        }
        SN_SCOPED sn_buffer buffer = {0};
        if (exports) {
            if (round % 3 == 0)
                OK(sn_pool_allocate(pool, 64 * KiB, stream, &buffer));
            else
                buffer = new_shareable(round % 2 ? SHARED : LEGACY, 64 * KiB);
            send_and_release(parcel_with(1, buffer), socket);
            hear(socket);
        } else {
            SN_SCOPED sn_parcel parcel = receive(socket);
            EQUAL(size_of(buffer = get(parcel, 1)), 64 * KiB);
            if (round == -300)
                OK(sn_buffer_pool(buffer, &held));
            tell(socket, 0);
        }
    }
    EVENTUALLY(memory_is_back(memory) && count_descriptors() <= descriptors + 4 && count_mappings() <= mappings + 100);
    tell(socket, 0);
    hear(socket);
}

PEER(flat_importer) {
    stay_flat(PARENT, false);
}

LONE_TEST(ten_thousand_rounds_leave_nothing_behind) {
    struct peer peer = peer_start(flat_importer);
    stay_flat(peer.socket, true);
    peer_finish(peer);
}

/* The limits of the process: on descriptors, descriptors in flight, file size, threads and locked memory. A call that
 * runs into one names it, leaks nothing, and works once there is room. A GPU's driver needs fewer files and threads
 * than the software device does, so where a call may also succeed, the tests accept that. */
#include <sys/mman.h>

#include "rlimits.h"
#include "routes.h"

TEST(creating_with_a_full_descriptor_table_names_the_limit) {
    for (sn_memory kind = SN_MEMORY_DEVICE; kind <= SN_MEMORY_MANAGED; kind++) {
        SN_SCOPED sn_buffer buffer = {0};
        SQUEEZED(sn_buffer_create(device, kind, KiB, &buffer));
    }
    SN_SCOPED sn_buffer pinned = {0}, growable = {0};
    SN_SCOPED sn_pool pool = {0};
    SN_SCOPED sn_event event = {0};
    SN_SCOPED sn_physical physical = {0}, imported = {0};
    SN_SCOPED sn_library library = {0};
    int fd;
    SQUEEZED(sn_buffer_create_pinned(device, KiB, 0, &pinned));
    SQUEEZED(sn_buffer_create_growable(device, KiB, 64 * MiB, &growable));
    SQUEEZED(sn_buffer_resize(growable, 32 * MiB, 0));
    SQUEEZED(sn_pool_create(device, OPTIONS(sn_pool_options, .shareable = true), &pool));
    SQUEEZED(sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &event));
    SQUEEZED(sn_library_load_file(device, kernels_path(), &library));
    SQUEEZED(sn_physical_create(device, 2 * MiB, OPTIONS(sn_physical_options, .exportable = true), &physical));
    SQUEEZED(sn_physical_export(physical, &fd));
    SQUEEZED(sn_physical_import(device, fd, 2 * MiB, &imported));
    close(fd);
    SQUEEZED(sn_pool_export(pool, &fd));
    close(fd);
    CHECK(refusals >= 2);
}

PEER(squeezed_importer) {
    SN_SCOPED sn_parcel parcel = {0};
    SN_SCOPED sn_event event = {0};
    SQUEEZED(sn_parcel_receive(PARENT, PATIENCE, &parcel));
    CHECK(refusals >= ROUTE_COUNT);
    EACH_ROUTE(route) {
        SN_SCOPED sn_buffer buffer = {0};
        SQUEEZED(sn_parcel_get_buffer(parcel, (char[]){(char)('0' + route), 0}, NULL, &buffer));
        CHECK(has_pattern(buffer, route));
    }
    SQUEEZED(sn_parcel_get_event(parcel, "event", NULL, &event));
    OK(sn_event_synchronize(event, PATIENCE));
}

TEST(sharing_with_full_descriptor_tables_names_the_limit_at_each_step) {
    struct peer peer = peer_start(squeezed_importer);
    SN_SCOPED sn_parcel parcel = new_parcel();
    SN_SCOPED sn_event event = {0};
    EACH_ROUTE(route) {
        SN_SCOPED sn_buffer buffer = new_shareable(route, MiB);
        write_pattern(buffer, route, stream);
        SQUEEZED(sn_parcel_put_buffer(parcel, (char[]){(char)('0' + route), 0}, buffer, NULL));
    }
    CHECK(refusals >= ROUTE_COUNT);
    OK(sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &event));
    SQUEEZED(sn_parcel_put_event(parcel, "event", event));
    fill_table(); /* The exporter has no room for the importer's pidfd either. */
    OK(sn_parcel_send(parcel, peer.socket, PATIENCE));
    peer_finish(peer);
    free_descriptors(SIZE_MAX);
}

/* More descriptors than one message carries. */
enum { MANY = 300 };

static sn_parcel parcel_of_many(void) {
    sn_parcel parcel = new_parcel();
    for (unsigned i = 0; i < MANY; i++) {
        SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, sizeof i);
        OK(sn_buffer_upload(buffer, &i, sizeof i, stream));
        put(parcel, i, buffer);
    }
    return parcel;
}

static void expect_many_and_release(sn_parcel parcel) {
    for (unsigned i = 0; i < MANY; i += 23) {
        SN_SCOPED sn_buffer buffer = get(parcel, i);
        EQUAL(read_counter(buffer, stream), i);
    }
    OK(sn_release(parcel));
}

TEST(parcel_of_several_messages_stays_in_the_socket_until_all_of_it_fits) {
    SN_SCOPED sn_parcel parcel = parcel_of_many();
    for (int round = 0; round < 2; round++) {
        int ends[2];
        sn_parcel received;
        CHECK(socketpair(AF_UNIX, round ? SOCK_STREAM : SOCK_SEQPACKET, 0, ends) == 0);
        fill_table(); /* Only the receiver needs room. */
        OK(sn_parcel_send(parcel, ends[0], 0));
        free_descriptors(SIZE_MAX);
        OK(sn_parcel_send(parcel, ends[0], 0));
        close(ends[0]);
        refusals = 0;
        SQUEEZED(sn_parcel_receive(ends[1], 0, &received));
        CHECK(refusals > MANY / 2);
        expect_many_and_release(received);
        expect_many_and_release(receive(ends[1]));
        close(ends[1]);
    }
}

static void *receive_and_release(void *socket) {
    OK(sn_release(receive(*(int *)socket)));
    return NULL;
}

LONE_TEST(too_many_descriptors_in_flight_cost_no_socket) {
    enum { WORKERS = 16 };
    SN_SCOPED sn_parcel parcel = parcel_of_many();
    int ends[WORKERS][2];
    for (size_t i = 0; i < WORKERS; i++)
        CHECK(socketpair(AF_UNIX, i % 2 ? SOCK_STREAM : SOCK_SEQPACKET, 0, ends[i]) == 0);
    /* The limit falls in the middle of a parcel: its first message would fit, and its second would not. */
    set_limit(RLIMIT_NOFILE, 8 * MANY + 20);
    set_privileged(false);
    size_t sent = 0;
    sn_status status;
    while ((status = sn_parcel_send(parcel, ends[sent][0], 20)) == SN_OK)
        CHECK(++sent < WORKERS - 1);
    FAILS(SN_TIMEOUT, "ulimit -n", status);
    CHECK(sent > 0 && !is_readable(ends[sent][1], 0));
    CHECK(shutdown(ends[sent + 1][1], SHUT_RDWR) == 0);
    FAILS(SN_CLOSED, "closed", sn_parcel_send(parcel, ends[sent + 1][0], PATIENCE));
    pthread_t reader = start_thread(receive_and_release, &ends[0][1]);
    OK(sn_parcel_send(parcel, ends[sent][0], PATIENCE));
    join_thread(reader);
    set_privileged(true);
    for (size_t i = 1; i <= sent; i++)
        expect_many_and_release(receive(ends[i][1]));
    for (size_t i = 0; i < WORKERS; i++)
        close(ends[i][0]), close(ends[i][1]);
}

static void works_or_names(const char *limit, sn_status status) {
    if (status != SN_OK)
        FAILS(SN_LIMIT, limit, status);
    refusals += status != SN_OK;
}

/* Gives how many of the calls were refused. */
static size_t create_things_with_files(void) {
    SN_SCOPED sn_pool pool = {0};
    SN_SCOPED sn_event event = {0};
    SN_SCOPED sn_library library = {0};
    refusals = 0;
    for (sn_memory kind = SN_MEMORY_DEVICE; kind <= SN_MEMORY_MANAGED; kind++) {
        SN_SCOPED sn_buffer buffer = {0};
        works_or_names("ulimit -f", sn_buffer_create(device, kind, 2 * MiB, &buffer));
    }
    works_or_names("ulimit -f", sn_pool_create(device, OPTIONS(sn_pool_options, .shareable = true), &pool));
    works_or_names("ulimit -f",
                   sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &event));
    works_or_names("ulimit -f", sn_library_load_file(device, kernels_path(), &library));
    return refusals;
}

TEST(limit_on_file_size_is_a_status_and_no_signal) {
    static const rlim_t limits[] = {4 * KiB, 2 * MiB};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        rlim_t old = set_limit(RLIMIT_FSIZE, limits[i]);
        size_t refused = create_things_with_files();
        set_limit(RLIMIT_FSIZE, old);
        CHECK(on_gpu || refused > 0);
    }
    EQUAL(create_things_with_files(), 0);
}

static CUresult create_event_in_large_file(CUevent *out, unsigned flags) {
    int fd = memfd_create("event", MFD_CLOEXEC);
    CHECK(ftruncate(fd, 2 * MiB) != 0);
    close(fd);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

TEST(file_of_the_drivers_own_raises_no_signal) {
    __typeof__(driver.cuEventCreate) real_create = driver.cuEventCreate;
    driver.cuEventCreate = create_event_in_large_file;
    rlim_t old = set_limit(RLIMIT_FSIZE, MiB);
    FAILS(SN_LIMIT, "ulimit -f",
          sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &(sn_event){0}));
    set_limit(RLIMIT_FSIZE, old);
    driver.cuEventCreate = real_create;
    sigset_t blocked;
    CHECK(pthread_sigmask(SIG_BLOCK, NULL, &blocked) == 0 && !sigismember(&blocked, SIGXFSZ));
}

/* It is cold so that the library's own threads have yet to start. */
COLD_TEST(limit_on_threads_is_a_status_and_delays_only_clean_up) {
    enum { LARGE = 40 * MiB };
    SN_SCOPED sn_stream first = {0}, second = {0};
    SN_SCOPED sn_parcel parcel = new_parcel();
    sn_buffer buffer, wrapped;
    void *address;
    FREED char *bytes = calloc(LARGE, 1);
    OK(sn_device_get(0, &device));
    OK(sn_stream_create(device, NULL, &first));
    OK(sn_buffer_create(device, SN_MEMORY_LEGACY, LARGE, &buffer));
    OK(sn_buffer_address(buffer, first, &address));
    set_privileged(false);
    rlim_t old = set_limit(RLIMIT_NPROC, 1);
    works_or_names("ulimit -u", sn_stream_create(device, NULL, &second));
    FAILS(SN_LIMIT, "ulimit -u", sn_parcel_put_buffer(parcel, "buffer", buffer, NULL));
    bytes[LARGE - 1] = 7; /* A large copy makes do without the worker pool. */
    OK(sn_buffer_upload(buffer, bytes, LARGE, first));
    bytes[LARGE - 1] = 0;
    OK(sn_buffer_download(bytes, buffer, LARGE, first));
    EQUAL(bytes[LARGE - 1], 7);
    atomic_int done = 0;
    OK(sn_buffer_register(device, bytes, KiB, OPTIONS(sn_wrap_options, .done = count_call, &done), &wrapped));
    OK(sn_release(wrapped));
    set_limit(RLIMIT_NPROC, old);
    set_privileged(true);
    OK(sn_device_trim(device));
    EVENTUALLY(done == 1);
    OK(sn_parcel_put_buffer(parcel, "buffer", buffer, NULL));
    OK(sn_release(buffer));
}

/* Pinning does not count against the limit, but after mlockall every new mapping does. */
SOFT_TEST(uninstrumented_limit_on_locked_memory_is_a_status) {
#ifdef INSTRUMENTED
    skip_test("a sanitizer maps memory of its own at any moment, and aborts if the limit refuses it");
#endif
    use_device();
    set_privileged(false);
    rlim_t old = set_limit(RLIMIT_MEMLOCK, 64 * KiB);
    SN_SCOPED sn_buffer pinned = {0};
    OK(sn_buffer_create_pinned(device, 8 * MiB, 0, &pinned));
    CHECK(mlockall(MCL_FUTURE) == 0);
    for (sn_memory kind = SN_MEMORY_SHARED; kind <= SN_MEMORY_LEGACY; kind++)
        FAILS(SN_LIMIT, "ulimit -l", sn_buffer_create(device, kind, 8 * MiB, &(sn_buffer){0}));
    CHECK(munlockall() == 0);
    set_limit(RLIMIT_MEMLOCK, old);
    set_privileged(true);
    OK(sn_release(new_buffer(SN_MEMORY_SHARED, 8 * MiB)));
}

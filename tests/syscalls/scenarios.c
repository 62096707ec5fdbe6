/* Uses of the library that reach its system calls. Each runs in an empty working directory, and its names go in the
 * folder "names" there, which does not exist at first. */
#include <dlfcn.h>
#include <grp.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "frames.h"
#include "ipc/message.h"
#include "routes.h"
#include "stand_ins.h"
#include "syscalls.h"

static struct peer partner;

void dismiss_partner(void) {
    if (partner.pid)
        dismiss(partner);
}

/* Names */

static sn_status meet(sn_listener listener, const char *name) {
    OWNED int caller = -1, called = -1;
    TRY(sn_listener_connect(name, PATIENCE, &caller));
    TRY(sn_listener_accept(listener, PATIENCE, &called));
    CHECK(!(fcntl(caller, F_GETFL) & O_NONBLOCK) && write(caller, "x", 1) == 1 && read(called, &(char){0}, 1) == 1);
    return SN_OK;
}

enum { PLAIN_NAME, GROUP_NAME, RELATIVE_PATH, NAME_VARIANTS };

static sn_status listen_at_name(int variant) {
    RELEASED(sn_listener, listener);
    const char *name = variant == RELATIVE_PATH ? "./meeting" : "meeting";
    TRY(sn_listener_create(name, OPTIONS(sn_listener_options, .allow_group = variant == GROUP_NAME, .group = getegid()),
                           &listener));
    struct stat file;
    CHECK(stat(variant == RELATIVE_PATH ? name : "names/meeting", &file) == 0);
    EQUAL(file.st_mode & 0777, variant == GROUP_NAME ? 0660 : 0600);
    TRY(refused(SN_TIMEOUT, "nobody has connected", sn_listener_accept(listener, 1, &(int){0})));
    return meet(listener, name);
}

/* Leaves what a dead owner would: a socket that nobody listens at, with or without a lock file. */
static sn_status take_over_name(int has_lock_file) {
    OWNED int dead = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    OWNED int lock = has_lock_file ? open(".meeting.lock", O_WRONLY | O_CREAT, 0600) : -1;
    struct sockaddr_un address = {AF_UNIX, "meeting"};
    CHECK(bind(dead, (struct sockaddr *)&address, sizeof address) == 0 || errno == EADDRINUSE);
    RELEASED(sn_listener, listener);
    sn_status status = sn_listener_create("./meeting", NULL, &listener);
    if (status == SN_OK)
        return SPARED(OK(meet(listener, "./meeting"))), SN_OK;
    unlink("meeting");
    unlink(".meeting.lock");
    return status;
}

static sn_status refuse_names(int unused) {
    RELEASED(sn_listener, owner);
    sn_listener other;
    SPARED(OK(sn_listener_create("meeting", NULL, &owner)));
    TRY(refused(SN_IN_USE, "still running", sn_listener_create("meeting", NULL, &other)));
    return refused(SN_NOT_FOUND, "for a plain name", sn_listener_create("camera/image", NULL, &other));
}

/* The first folder is the default one, where no name is made. The second is blocked by a link that leads nowhere. */
static sn_status refuse_folders(int unused) {
    sn_listener listener;
    CHECK(unsetenv("SENNET_DIR") == 0);
    TRY(refused(SN_INVALID_ARGUMENT, "no group can enter",
                sn_listener_create("meeting", OPTIONS(sn_listener_options, .allow_group = true), &listener)));
    CHECK(setenv("SENNET_DIR", "names", 1) == 0 && (symlink("nowhere", "names") == 0 || errno == EEXIST));
    return refused(SN_SYSTEM_ERROR, strerror(ENOTDIR), sn_listener_create("meeting", NULL, &listener));
}

static bool has_both_files(void) {
    return access("names/meeting", F_OK) == 0 && access("names/.meeting.lock", F_OK) == 0;
}

static sn_status repair_name(int unused) {
    RELEASED(sn_listener, listener);
    spare_caller();
    OK(sn_listener_create("meeting", NULL, &listener));
    char away[] = "../gone-XXXXXX";
    CHECK(mkdtemp(away) && rename("names", away) == 0);
    EVENTUALLY(has_both_files());
    return meet(listener, "meeting");
}

/* The listener's process is another user for a moment, so it admits the caller only for a supplementary group. */
static sn_status admit_group_member(int unused) {
    enum { OTHER_USER = 61021, GROUP = 61022 };
    RELEASED(sn_listener, listener);
    OWNED int caller = -1, called = -1;
    CHECK(setgroups(1, &(gid_t){GROUP}) == 0);
    SPARED(OK(
        sn_listener_create("meeting", OPTIONS(sn_listener_options, .allow_group = true, .group = GROUP), &listener)));
    SPARED(OK(sn_listener_connect("meeting", 0, &caller)));
    CHECK(seteuid(OTHER_USER) == 0);
    sn_status status = sn_listener_accept(listener, 0, &called);
    CHECK(seteuid(0) == 0);
    return status;
}

/* Channels */

static sn_status produce(int is_queue) {
    RELEASED(sn_producer, producer);
    int fd;
    TRY(sn_producer_create(device, "frames", FRAME_SIZE, OPTIONS(sn_producer_options, .queue = is_queue != 0),
                           &producer));
    TRY(sn_producer_descriptor(producer, &fd));
    CHECK(is_readable(fd, PATIENCE));
    return refused(SN_TIMEOUT, "0 of 1", sn_producer_await_consumers(producer, 1, 1));
}

static sn_status pass_frame(sn_producer producer, sn_consumer consumer) {
    SN_SCOPED sn_buffer frame = {0};
    int fd;
    TRY(sn_consumer_descriptor(consumer, &fd));
    publish(producer, 1);
    CHECK(is_readable(fd, PATIENCE));
    TRY(sn_consumer_receive(consumer, PATIENCE, &frame, NULL));
    CHECK(has_pattern(frame, 1));
    return SN_OK;
}

static sn_status consume(int is_queue) {
    RELEASED(sn_producer, producer);
    SN_SCOPED sn_consumer consumer = {0};
    SPARED(producer = PRODUCER(.queue = is_queue != 0));
    TRY(sn_consumer_open("frames", OPTIONS(sn_consumer_options, .worker = is_queue != 0), PATIENCE, &consumer));
    TRY(pass_frame(producer, consumer));
    SPARED(OK(sn_release(producer)));
    return refused(SN_CLOSED, "has ended", sn_consumer_receive(consumer, PATIENCE, &(sn_buffer){0}, NULL));
}

static sn_status reconnect(int unused) {
    SN_SCOPED sn_consumer consumer = {0};
    TRY(sn_consumer_open("frames", OPTIONS(sn_consumer_options, .reconnect = true), 0, &consumer));
    for (int round = 0; round < 2; round++) {
        RELEASED(sn_producer, producer);
        SN_SCOPED sn_buffer frame = {0};
        SPARED(producer = PRODUCER(.keep_last = true));
        SPARED(publish(producer, 1));
        sn_status status = sn_consumer_receive(consumer, PATIENCE, &frame, NULL);
        if (status != SN_OK) { /* The same consumer must work on the next call. */
            struct thread_state failed = this_thread;
            expect_frames(consumer, 1, 1);
            this_thread = failed;
            return status;
        }
        CHECK(has_pattern(frame, 1));
        SPARED(OK(sn_release(producer)));
        TRY(refused(SN_CLOSED, "has ended", sn_consumer_receive(consumer, PATIENCE, &(sn_buffer){0}, NULL)));
    }
    return SN_OK;
}

PEER(producer_to_kill) {
    without_pidfd = true;
    SN_SCOPED sn_producer producer = new_producer(NULL);
    tell(PARENT, 0);
    hear(PARENT);
}

static sn_status outlive_producer(int unused) {
    SN_SCOPED sn_consumer consumer = {0};
    spare_caller();
    struct peer producer = peer_start(producer_to_kill);
    hear(producer.socket);
    consumer = new_consumer(NULL);
    peer_kill(producer);
    CHECK(unlink("names/frames") == 0 && unlink("names/.frames.lock") == 0);
    return refused(SN_PEER_GONE, "has died", sn_consumer_receive(consumer, PATIENCE, &(sn_buffer){0}, NULL));
}

static void count_channel(const char *name, void *count) {
    *(int *)count += strcmp(name, "frames") == 0;
}

static sn_status observe(int unused) {
    RELEASED(sn_producer, producer);
    sn_channel_stats stats = {.struct_size = sizeof stats};
    int count = 0;
    SPARED(producer = new_producer(NULL));
    TRY(sn_channel_list(count_channel, &count));
    TRY(sn_channel_observe("frames", PATIENCE, &stats));
    CHECK(count == 1 && stats.frame_size == FRAME_SIZE);
    spare_caller();
    return SN_OK;
}

/* Parcels and raw handles */

static sn_status pass_parcel(sn_parcel parcel, int type, sn_parcel *out) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, type, 0, ends) == 0);
    OWNED int sender = ends[0], receiver = ends[1];
    TRY(refused(SN_TIMEOUT, "no parcel", sn_parcel_receive(receiver, 1, out)));
    TRY(sn_parcel_send(parcel, sender, PATIENCE));
    return sn_parcel_receive(receiver, PATIENCE, out);
}

/* The routes take turns at the two types of socket. */
static sn_status export_and_pass(int route) {
    SN_SCOPED sn_buffer buffer = {0}, got = {0};
    SN_SCOPED sn_parcel parcel = new_parcel(), received = {0};
    SPARED(buffer = new_shareable((enum route)route, MiB));
    write_pattern(buffer, 1, stream);
    TRY(sn_parcel_put_buffer(parcel, "1", buffer, NULL));
    TRY(pass_parcel(parcel, route % 2 ? SOCK_STREAM : SOCK_SEQPACKET, &received));
    TRY(sn_parcel_get_buffer(received, "1", NULL, &got));
    CHECK(has_pattern(got, 1));
    return SN_OK;
}

static sn_status pass_many_descriptors(int is_stream) {
    SN_SCOPED sn_parcel parcel = new_parcel(), received = {0};
    size_t count;
    for (unsigned i = 0; i <= MAX_MESSAGE_FDS; i++) {
        SN_SCOPED sn_buffer buffer = {0};
        SPARED(put(parcel, i, buffer = new_buffer(SN_MEMORY_SHARED, 1)));
    }
    TRY(pass_parcel(parcel, is_stream ? SOCK_STREAM : SOCK_SEQPACKET, &received));
    OK(sn_parcel_count(received, &count));
    EQUAL(count, MAX_MESSAGE_FDS + 1);
    return SN_OK;
}

static void start_importing_partner(void) {
    partner = start_importer();
}

/* The leak check shows that the lease has ended. */
static sn_status export_to_peer(int unused) {
    spare_caller();
    SN_SCOPED sn_buffer buffer = new_shareable(POOLED, MiB);
    write_pattern(buffer, 1, stream);
    SN_SCOPED sn_parcel parcel = parcel_with(1, buffer);
    EQUAL(import_in(partner, parcel), MiB);
    release_in(partner);
    return SN_OK;
}

static sn_status sleep_while_imported(int unused) {
    SN_SCOPED sn_memory_region region = {0};
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_parcel parcel = new_parcel();
    TRY(sn_memory_region_create(device, &region));
    SPARED(OK(sn_memory_region_allocate(region, KiB, &buffer, NULL)));
    write_pattern(buffer, 1, stream);
    TRY(sn_parcel_put_buffer(parcel, "1", buffer, NULL));
    SPARED(import_in(partner, parcel));
    OK(sn_release(parcel));
    sn_status status = refused(SN_IN_USE, "the region's memory", sn_memory_region_sleep(region, NULL, 0));
    spare_caller();
    release_in(partner);
    EVENTUALLY(sn_memory_region_sleep(region, NULL, PATIENCE) == SN_OK);
    return status;
}

static void start_exporting_partner(void) {
    partner = start_exporter();
}

static sn_status import_from_peer(int route) {
    SN_SCOPED sn_parcel parcel = {0};
    RELEASED(sn_buffer, buffer);
    SPARED(parcel = export_from(partner, (enum route)route));
    TRY(sn_parcel_get_buffer(parcel, "1", NULL, &buffer));
    CHECK(has_pattern(buffer, 1));
    return SN_OK;
}

PEER(event_exporter) {
    while (read(PARENT, &(uint64_t){0}, sizeof(uint64_t)) > 0) {
        SN_SCOPED sn_event event = {0};
        sn_parcel parcel = new_parcel();
        OK(sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &event));
        OK(sn_parcel_put_event(parcel, "event", event));
        send_and_release(parcel, PARENT);
    }
}

static void start_event_exporter(void) {
    partner = peer_start(event_exporter);
}

static sn_status import_event(int unused) {
    SN_SCOPED sn_parcel parcel = {0};
    RELEASED(sn_event, event);
    SPARED((tell(partner.socket, 0), parcel = receive(partner.socket)));
    TRY(sn_parcel_get_event(parcel, "event", OPTIONS(sn_import_options, .allow_record = true), &event));
    TRY(sn_event_record(event, stream));
    return sn_event_synchronize(event, PATIENCE);
}

static sn_status use_raw_handles(int unused) {
    SN_SCOPED sn_physical physical = {0}, imported = {0};
    SN_SCOPED sn_pool pool = {0};
    SN_SCOPED sn_buffer legacy = {0};
    RELEASED(sn_buffer, external);
    OWNED int memory_fd = -1, pool_fd = -1;
    TRY(sn_physical_create(device, 2 * MiB, OPTIONS(sn_physical_options, .exportable = true), &physical));
    TRY(sn_physical_export(physical, &memory_fd));
    TRY(sn_physical_import(device, memory_fd, 2 * MiB, &imported));
    TRY(sn_pool_create(device, OPTIONS(sn_pool_options, .shareable = true), &pool));
    TRY(sn_pool_export(pool, &pool_fd));
    TRY(sn_buffer_create(device, SN_MEMORY_LEGACY, KiB, &legacy));
    TRY(sn_ipc_export_memory(legacy, &(sn_ipc_memory){0}));
    use_stand_ins();
    return sn_external_import_buffer(device, memory_fd, KiB, NULL, &external);
}

/* Files, and what the library starts or loads once */

static CUresult print_dot(CUgraph graph, const char *path, unsigned flags) {
    return unlink(path) == 0 ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

/* The software device writes no dot files. Its stand-in only needs to find the file that the library has opened. */
static sn_status use_files(int unused) {
    SN_SCOPED sn_library library = {0};
    SN_SCOPED sn_kernel kernel = {0};
    RELEASED(sn_graph, graph);
    TRY(sn_library_load_file(device, kernels_path(), &library));
    TRY(sn_library_kernel(library, "scale", &kernel));
    driver.cuGraphDebugDotPrint = print_dot;
    TRY(sn_capture_begin(stream));
    TRY(sn_capture_end(stream, &graph));
    return sn_graph_write_dot(graph, "graph.dot");
}

static CUresult give_seven(int *out, CUdevice_attribute attribute, CUdevice native) {
    *out = 7;
    return CUDA_SUCCESS;
}

/* The library looks for NVRTC only if the device has a compute capability. */
static sn_status load_compiler(int unused) {
    driver.cuDeviceGetAttribute = give_seven;
    CHECK(setenv("SENNET_NVRTC", "./missing.so", 1) == 0);
    return refused(SN_UNSUPPORTED, "cannot load NVRTC", sn_library_compile(device, "", NULL, &(sn_library){0}));
}

static sn_status use_profiler(int unused) {
    CHECK(setenv("NVTX_INJECTION64_PATH", "./missing.so", 1) == 0);
    this_thread.call = "sn_trace_mark"; /* A function that cannot fail does not record itself. */
    sn_trace_mark("mark");
    return SN_OK;
}

/* A stub that is loaded already hides any real driver, so the library goes on to the software device. */
static void load_stub_driver(void) {
    CHECK(setenv("SENNET_DRIVER", "auto", 1) == 0 && setenv("FAKE_DRIVER", "stub", 1) == 0);
    CHECK(dlopen(FAKE_DRIVER_FILE, RTLD_NOW));
}

static sn_status load_driver(int unused) {
    const char *name;
    TRY(sn_driver_name(&name));
    CHECK(strcmp(name, "soft") == 0);
    return SN_OK;
}

/* The harness edits the driver table, which it must do before the library has threads that read it. */
static void load_driver_alone(void) {
    OK(sn_driver_name(&(const char *){NULL}));
    record_driver_objects();
}

/* A lease starts the reclaimer and the watcher, and needs the first random bytes. */
static sn_status export_first(int unused) {
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_parcel parcel = new_parcel();
    TRY(sn_device_get(0, &device));
    TRY(sn_buffer_create(device, SN_MEMORY_LEGACY, KiB, &buffer));
    return sn_parcel_put_buffer(parcel, "1", buffer, NULL);
}

/* The first export is made beforehand, since the software device's calls in it are no system calls of the library. */
static sn_status produce_first(int unused) {
    SN_SCOPED sn_buffer buffer = {0};
    RELEASED(sn_producer, producer);
    SPARED(OK(sn_device_get(0, &device)));
    SPARED(OK(sn_buffer_create(device, SN_MEMORY_SHARED, 1, &buffer)));
    SN_SCOPED sn_parcel parcel = new_parcel();
    SPARED(OK(sn_parcel_put_buffer(parcel, "1", buffer, NULL)));
    return sn_producer_create(device, "frames", FRAME_SIZE, NULL, &producer);
}

static sn_status copy_with_workers(int unused) {
    size_t size = STAGING_SURE_SIZE + MiB;
    SN_SCOPED sn_buffer buffer = {0};
    FREED char *bytes = malloc(size);
    CHECK(bytes);
    SPARED(buffer = new_buffer(SN_MEMORY_DEVICE, size));
    TRY(sn_buffer_upload(buffer, memset(bytes, 7, size), size, stream));
    spare_caller();
    CHECK(is_filled_with(buffer, 7));
    return SN_OK;
}

const struct scenario scenarios[] = {
    SCENARIO(listen_at_name, NAME_VARIANTS, .is_cold = true),
    SCENARIO(take_over_name, 2),
    SCENARIO(refuse_names, 1),
    SCENARIO(refuse_folders, 1),
    SCENARIO(repair_name, 1),
    SCENARIO(produce, 2),
    SCENARIO(consume, 2),
    SCENARIO(reconnect, 1),
    SCENARIO(outlive_producer, 1),
    SCENARIO(observe, 1),
    SCENARIO(export_and_pass, ROUTE_COUNT),
    SCENARIO(pass_many_descriptors, 2, .most = 3),
    SCENARIO(export_to_peer, 1, .set_up = start_importing_partner),
    SCENARIO(sleep_while_imported, 1, .set_up = start_importing_partner, .most = 3),
    SCENARIO(import_from_peer, ROUTE_COUNT, .set_up = start_exporting_partner),
    SCENARIO(import_event, 1, .set_up = start_event_exporter),
    SCENARIO(use_raw_handles, 1),
    SCENARIO(use_files, 1),
    SCENARIO(load_compiler, 1),
    SCENARIO(use_profiler, 1, .is_cold = true),
    SCENARIO(load_driver, 1, .is_cold = true, .set_up = load_stub_driver),
    SCENARIO(export_first, 1, .is_cold = true, .set_up = load_driver_alone),
    SCENARIO(produce_first, 1, .is_cold = true, .set_up = load_driver_alone),
    SCENARIO(copy_with_workers, 1),
    {NULL},
};

const struct scenario scenarios_as_root[] = {SCENARIO(admit_group_member, 1), {NULL}};

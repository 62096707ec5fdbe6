/* Fails each driver call, and each allocation, of each scenario in turn. The status must say so, and nothing may leak.
 * The heap is checked by LeakSanitizer. */
#include "checkpoints.h"
#include "routes.h"
#include "stand_ins.h"

static sn_parcel foreign[ROUTE_COUNT], foreign_rest;

static sn_status make_basics(int unused) {
    SN_SCOPED sn_stream made = {0}, borrowed = {0};
    SN_SCOPED sn_event event = {0};
    SN_SCOPED sn_library library = {0};
    SN_SCOPED sn_kernel kernel = {0};
    SN_SCOPED sn_listener listener = {0};
    TRY(sn_stream_create(device, NULL, &made));
    TRY(sn_stream_borrow(device, NULL, &borrowed));
    TRY(sn_event_create(device, NULL, &event));
    TRY(sn_stream_call(made, free, NULL));
    TRY(sn_listener_create("listener", NULL, &listener));
    TRY(sn_library_load_file(device, kernels_path(), &library));
    return sn_library_kernel(library, "scale", &kernel);
}

static sn_status use_buffer(int kind) {
    SN_SCOPED sn_stream other = {0};
    SN_SCOPED sn_buffer buffer = {0}, wrapped = {0};
    void *address;
    TRY(sn_stream_create(device, NULL, &other));
    TRY(sn_buffer_create(device, (sn_memory)kind, KiB, &buffer));
    TRY(sn_buffer_fill(buffer, 0, other));
    TRY(sn_buffer_synchronize(buffer, PATIENCE));
    TRY(sn_buffer_address(buffer, stream, &address));
    TRY(sn_buffer_wrap(device, address, KiB, NULL, &wrapped));
    SN_SCOPED sn_parcel parcel = {0};
    TRY(sn_parcel_create(&parcel));
    if (kind != SN_MEMORY_SHARED && kind != SN_MEMORY_LEGACY)
        return SN_OK;
    TRY(sn_parcel_put_buffer(parcel, "own", buffer, NULL));
    return sn_parcel_put_buffer(parcel, "wrapped", wrapped, NULL);
}

static sn_status use_virtual_memory(int unused) {
    SN_SCOPED sn_range range = {0};
    SN_SCOPED sn_physical physical = {0}, retained = {0}, imported = {0};
    SN_SCOPED sn_buffer growable = {0};
    void *address;
    int fd;
    TRY(sn_range_reserve(device, 4 * MiB, 0, &range));
    TRY(sn_physical_create(device, 2 * MiB, OPTIONS(sn_physical_options, .exportable = true), &physical));
    TRY(sn_physical_export(physical, &fd));
    sn_status status = sn_physical_import(device, fd, 2 * MiB, &imported);
    close(fd);
    TRY(status);
    TRY(sn_range_map(range, 0, imported));
    TRY(sn_range_set_access(range, 0, 2 * MiB, device, SN_ACCESS_READ));
    TRY(sn_range_address(range, &address));
    TRY(sn_physical_retain_at(device, address, &retained));
    TRY(sn_range_unmap(range, 0, 2 * MiB, 0));
    TRY(sn_buffer_create_growable(device, 1, 8 * MiB, &growable));
    TRY(sn_buffer_resize(growable, 8 * MiB, 0));
    TRY(sn_buffer_fill(growable, 0, stream));
    return sn_buffer_resize(growable, 1, PATIENCE);
}

static sn_status use_region(int unused) {
    SN_SCOPED sn_memory_region region = {0};
    SN_SCOPED sn_buffer buffer = {0}, wrapped = {0};
    SN_SCOPED sn_parcel parcel = {0};
    void *address;
    TRY(sn_memory_region_create(device, &region));
    TRY(sn_memory_region_allocate(region, KiB, &buffer, NULL));
    TRY(sn_buffer_address(buffer, stream, &address));
    TRY(sn_buffer_wrap(device, address, KiB, NULL, &wrapped));
    TRY(sn_memory_region_sleep(region, NULL, PATIENCE));
    TRY(sn_memory_region_wake(region, PATIENCE));
    TRY(sn_memory_region_trim(region));
    TRY(sn_parcel_create(&parcel));
    return sn_parcel_put_buffer(parcel, "wrapped", wrapped, NULL);
}

static sn_status export_and_send(int unused) {
    SN_SCOPED sn_pool pool = {0};
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_event event = {0};
    SN_SCOPED sn_parcel parcel = {0}, received = {0};
    TRY(sn_pool_create(device, OPTIONS(sn_pool_options, .shareable = true), &pool));
    TRY(sn_pool_allocate(pool, KiB, stream, &buffer));
    TRY(sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &event));
    TRY(sn_parcel_create(&parcel));
    TRY(sn_parcel_put_buffer(parcel, "buffer", buffer, NULL));
    TRY(sn_parcel_put_event(parcel, "event", event));
    TRY(sn_parcel_put_bytes(parcel, "bytes", "x", 1));
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    sn_status status = sn_parcel_send(parcel, ends[0], 0);
    status = status ? status : sn_parcel_receive(ends[1], 0, &received);
    close(ends[0]);
    close(ends[1]);
    return status;
}

static sn_status export_raw(int unused) {
    SN_SCOPED sn_pool pool = {0}, current = {0};
    SN_SCOPED sn_buffer pooled = {0}, legacy = {0};
    SN_SCOPED sn_event event = {0}, borrowed = {0};
    SN_SCOPED sn_parcel parcel = {0};
    sn_ipc_memory memory;
    void *native;
    int fd;
    TRY(sn_pool_current(device, &current));
    TRY(sn_pool_create(device, OPTIONS(sn_pool_options, .shareable = true), &pool));
    TRY(sn_pool_export(pool, &fd));
    close(fd);
    TRY(sn_pool_allocate(pool, KiB, stream, &pooled));
    TRY(sn_pool_export_pointer(pooled, &memory));
    TRY(sn_buffer_create(device, SN_MEMORY_LEGACY, KiB, &legacy));
    TRY(sn_ipc_export_memory(legacy, &memory));
    TRY(sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &event));
    TRY(sn_event_native(event, &native));
    TRY(sn_event_borrow(device, native, &borrowed));
    TRY(sn_ipc_export_event(borrowed, &memory.handle));
    TRY(sn_parcel_create(&parcel));
    return sn_parcel_put_pool(parcel, "pool", pool);
}

/* A handle that could not be adopted is still ours to release. */
static sn_status adopt(int unused) {
    SN_SCOPED sn_physical physical = {0};
    CUmemGenericAllocationHandle native;
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    TRY(DRIVER(cuMemCreate, &native, 2 * MiB, &properties, 0));
    sn_status status = sn_physical_adopt(device, native, 2 * MiB, &physical);
    if (status != SN_OK)
        EQUAL(driver.cuMemRelease(native), CUDA_SUCCESS);
    return status;
}

static struct raw_handles {
    sn_ipc_memory legacy, pooled;
    sn_ipc_handle event;
    int pool;
} raw;

static sn_status import_raw(int unused) {
    SN_SCOPED sn_buffer legacy = {0}, pooled = {0};
    SN_SCOPED sn_event event = {0};
    SN_SCOPED sn_pool pool = {0}, from_parcel = {0};
    TRY(sn_ipc_import_memory(device, &raw.legacy, &legacy));
    TRY(sn_ipc_import_event(device, &raw.event, &event));
    TRY(sn_pool_import(device, raw.pool, &pool));
    TRY(sn_pool_import_pointer(pool, &raw.pooled, OPTIONS(sn_pointer_options, .stream = stream), &pooled));
    return sn_parcel_get_pool(foreign_rest, "pool", &from_parcel);
}

static sn_status import(int route) {
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_event event = {0};
    TRY(sn_parcel_get_event(foreign_rest, "event", NULL, &event));
    return sn_parcel_get_buffer(foreign[route], "1", NULL, &buffer);
}

static sn_status pass_a_frame(int is_queue) {
    SN_SCOPED sn_producer producer = {0};
    SN_SCOPED sn_consumer consumer = {0};
    SN_SCOPED sn_buffer frame = {0}, part = {0};
    TRY(sn_producer_create(device, "frames", KiB, OPTIONS(sn_producer_options, .queue = is_queue != 0), &producer));
    TRY(sn_consumer_open("frames", OPTIONS(sn_consumer_options, .worker = is_queue != 0), PATIENCE, &consumer));
    TRY(sn_consumer_descriptor(consumer, &(int){0}));
    TRY(sn_producer_loan(producer, 0, &frame));
    TRY(sn_buffer_slice(frame, 0, 1, &part));
    TRY(sn_buffer_fill(part, 7, stream));
    TRY(sn_producer_publish(producer, frame, NULL));
    TRY(sn_consumer_receive(consumer, PATIENCE, &frame, NULL));
    char byte;
    TRY(sn_buffer_download(&byte, frame, 1, stream));
    EQUAL(byte, 7);
    return SN_OK;
}

static void ignore_name(const char *name, void *unused) {}

static sn_status hand_back_and_finish(int unused) {
    static const sn_description given = {sizeof given, 2, "{}", "application/json"};
    SN_SCOPED sn_producer producer = {0};
    SN_SCOPED sn_consumer worker = {0};
    SN_SCOPED sn_buffer frame = {0};
    uint64_t sequence;
    size_t count;
    TRY(sn_producer_create(device, "jobs", KiB, OPTIONS(sn_producer_options, .queue = true, .description = &given),
                           &producer));
    TRY(sn_channel_list(ignore_name, NULL));
    TRY(sn_store_server_list(ignore_name, NULL));
    TRY(sn_channel_description("jobs", PATIENCE, OPTIONS(sn_description, .size = 0), NULL, 0));
    TRY(sn_consumer_open("jobs", OPTIONS(sn_consumer_options, .worker = true), PATIENCE, &worker));
    TRY(sn_consumer_description(worker, OPTIONS(sn_description, .size = 0), NULL, 0));
    TRY(sn_producer_loan(producer, 0, &frame));
    TRY(sn_buffer_fill(frame, 7, stream));
    TRY(sn_producer_publish_numbered(producer, frame, NULL, &sequence));
    TRY(sn_consumer_receive_any(&worker, 1, PATIENCE, &count, &frame, NULL));
    TRY(sn_buffer_address(frame, stream, &(void *){0}));
    TRY(sn_frame_hand_back(frame));
    TRY(sn_consumer_receive_any(&worker, 1, PATIENCE, &count, &frame, NULL));
    TRY(sn_buffer_address(frame, stream, &(void *){0}));
    TRY(sn_frame_finish(frame, PATIENCE));
    TRY(sn_producer_drain(producer, PATIENCE));
    TRY(sn_producer_take_dropped(producer, &sequence, 1, &count));
    EQUAL(count, 0);
    return SN_OK;
}

static sn_status use_details(int unused) {
    static char host[4096];
    SN_SCOPED sn_buffer pitched = {0}, pinned = {0}, registered = {0};
    sn_layout layout;
    sn_extent box = {8, 2, 2};
    TRY(sn_device_describe(device, OPTIONS(sn_device_info, .ecc = 0)));
    TRY(sn_buffer_create_pitched(device, SN_MEMORY_DEVICE, box, &layout, &pitched));
    TRY(sn_buffer_create_pinned(device, KiB, SN_PINNED_PORTABLE, &pinned));
    TRY(sn_buffer_fill_box(pitched, layout, box, 1, 2, stream));
    TRY(sn_buffer_copy_box(pinned, (sn_layout){0}, pitched, layout, box, stream));
    TRY(sn_buffer_fill32(pitched, 1, stream));
    TRY(sn_buffer_upload_box(pitched, layout, host, sizeof host, (sn_layout){0}, box, stream));
    void *address;
    TRY(sn_buffer_address(pitched, stream, &address));
    TRY(sn_pointer_describe(address, OPTIONS(sn_pointer_info, .size = 0)));
    TRY(sn_stream_describe(stream, OPTIONS(sn_stream_options, .priority = 0)));
    TRY(sn_launch_shape(kernel_named("scale"), 1, OPTIONS(sn_launch_config, .priority = 0)));
    TRY(sn_stream_values(stream, &(sn_value_step){.bits = 64, .buffer = pinned}, 1));
    TRY(sn_buffer_download_box(host, sizeof host, (sn_layout){0}, pitched, layout, box, stream));
    TRY(sn_buffer_register(device, host, sizeof host, NULL, &registered));
    return sn_buffer_unregister(registered, PATIENCE);
}

static sn_status capture_and_replay(int unused) {
    SN_SCOPED sn_stream own = {0}; /* Releasing it ends a capture that a failure has left open. */
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_graph graph = {0};
    SN_SCOPED sn_executable executable = {0};
    TRY(sn_stream_create(device, NULL, &own));
    TRY(sn_buffer_create(device, SN_MEMORY_DEVICE, KiB, &buffer));
    TRY(sn_capture_begin(own));
    TRY(sn_buffer_fill(buffer, 1, own));
    TRY(sn_stream_call(own, free, NULL));
    TRY(sn_capture_end(own, &graph));
    TRY(sn_graph_own(graph, free, NULL));
    TRY(sn_graph_instantiate(graph, &executable));
    TRY(sn_executable_update(executable, graph));
    TRY(sn_executable_upload(executable, own));
    return sn_executable_launch(executable, own);
}

static sn_status bind_and_replay(int unused) {
    SN_SCOPED sn_stream own = {0};
    SN_SCOPED sn_buffer in = {0}, buffer = {0}, other = {0};
    SN_SCOPED sn_graph graph = {0};
    SN_SCOPED sn_executable executable = {0};
    TRY(sn_stream_create(device, NULL, &own));
    TRY(sn_buffer_create_stand_in(device, KiB, &in));
    TRY(sn_buffer_create(device, SN_MEMORY_DEVICE, KiB, &buffer));
    TRY(sn_buffer_create(device, SN_MEMORY_DEVICE, KiB, &other));
    TRY(sn_capture_begin(own));
    TRY(sn_buffer_fill(in, 1, own));
    TRY(sn_launch(kernel_named("count_threads"), OPTIONS(sn_launch_config, .grid = {1}, .block = {1}), own,
                  SN_ARGS(in)));
    TRY(sn_buffer_copy(other, in, own));
    TRY(sn_capture_end(own, &graph));
    TRY(sn_graph_instantiate(graph, &executable));
    return sn_executable_launch_bound(executable, &(sn_binding){in, buffer}, 1, own);
}

static sn_status make_entry(void *unused, sn_parcel *out) {
    return sn_parcel_create(out);
}

static void ignore_entry(const sn_entry_info *entry, void *unused) {}

/* A message that cannot be queued breaks the connection, and the call then goes on over a new one. */
static sn_status use_store(int unused) {
    SN_SCOPED sn_store_server server = {0};
    SN_SCOPED sn_store store = {0};
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_parcel parcel = {0}, got = {0}, made = {0};
    int watch;
    char name[32]; /* A new name has no journal, so no key is pending. */
    snprintf(name, sizeof name, "store%jd", (intmax_t)now());
    TRY(sn_store_server_create(name, NULL, &server));
    TRY(sn_store_open(name, PATIENCE, &store));
    TRY(sn_store_watch(store, "key", 0, &watch));
    close(watch);
    TRY(sn_buffer_create(device, SN_MEMORY_SHARED, KiB, &buffer));
    TRY(sn_parcel_create(&parcel));
    TRY(sn_parcel_put_buffer(parcel, "buffer", buffer, NULL));
    TRY(sn_store_put(store, "key", parcel, NULL, PATIENCE, NULL));
    TRY(sn_store_get(store, "key", 0, PATIENCE, &got, NULL));
    TRY(sn_store_remove(store, "key", PATIENCE));
    TRY(sn_store_get_or_make(store, "key", make_entry, NULL, PATIENCE, &made, NULL));
    TRY(sn_store_list(store, PATIENCE, ignore_entry, NULL));
    return sn_store_remove(store, "key", PATIENCE);
}

static sn_status attach_and_park(int unused) {
    SN_SCOPED sn_store_server server = {0};
    SN_SCOPED sn_store store = {0};
    SN_SCOPED sn_stream legacy = {0};
    SN_SCOPED sn_buffer buffer = {0}, fixed = {0};
    SN_SCOPED sn_parcel parcel = {0};
    SN_SCOPED sn_attached attachment = {0};
    char name[32];
    snprintf(name, sizeof name, "store%jd", (intmax_t)now());
    TRY(sn_store_server_create(name, NULL, &server));
    TRY(sn_store_open(name, PATIENCE, &store));
    TRY(sn_buffer_create(device, SN_MEMORY_SHARED, KiB, &buffer));
    TRY(sn_parcel_create(&parcel));
    TRY(sn_parcel_put_buffer(parcel, "buffer", buffer, NULL));
    TRY(sn_store_put(store, "key", parcel, OPTIONS(sn_put_options, .in_place = true), PATIENCE, NULL));
    TRY(sn_store_attach(store, "key", device, PATIENCE, &attachment));
    TRY(sn_attached_get_tensor(attachment, "buffer", &fixed, NULL));
    TRY(sn_stream_borrow(device, NULL, &legacy));
    TRY(sn_attached_use_on(attachment, legacy));
    TRY(sn_attached_sleep(attachment, PATIENCE));
    TRY(sn_store_park(store, "key", PATIENCE));
    sn_status status = sn_attached_wake(attachment, PATIENCE, NULL);
    reclaimer_flush();
    return status;
}

static void sweep(sn_status (*scenario)(int), int variants) {
    for (int round = 0; round < 2 * variants; round++) {
        unsigned (*fail_nth)(unsigned) = round % 2 ? fail_allocation : sn_soft_fail_call;
        unsigned failures = 0;
        for (unsigned nth = 1, left = 0; left == 0; nth++) {
            fail_nth(nth);
            sn_status status = scenario(round / 2);
            left = fail_nth(0);
            if (status != SN_OK) /* Some failures are retried, and some fall on clean-up. */
                FAILS(left == 0 ? SN_OUT_OF_MEMORY : SN_OK, "memory", status);
            failures += status != SN_OK;
            expect_no_leaks();
        }
        CHECK(failures > 0);
    }
}

SOFT_TEST(failed_creation_and_export_leak_nothing) {
    use_device();
    sweep(make_basics, 1);
    sweep(use_buffer, SN_MEMORY_MANAGED + 1);
    sweep(use_virtual_memory, 1);
    sweep(use_region, 1);
    sweep(export_and_send, 1);
    sweep(export_raw, 1);
    sweep(adopt, 1);
    sweep(pass_a_frame, 2);
    sweep(hand_back_and_finish, 1);
    sweep(use_details, 1);
    sweep(capture_and_replay, 1);
    sweep(bind_and_replay, 1);
}

SOFT_TEST(failed_store_calls_leak_nothing) {
    use_device();
    sweep(use_store, 1);
    sweep(attach_and_park, 1);
}

static sn_status use_tensors(int unused) {
    static const char later[] = "{\"version\":1,\"arrays\":{},\"metadata\":{\"k\":\"v\"},\"later\":[]}";
    sn_tensor_info info = {sizeof info, SN_F32, 1, .read_only = true, .shape = {3}};
    SN_SCOPED sn_parcel parcel = {0}, copy = {0};
    SN_SCOPED sn_buffer packed = {0}, added = {0}, got = {0};
    TRY(sn_parcel_create(&parcel));
    TRY(sn_parcel_put_bytes(parcel, SN_PARCEL_ARRAYS, later, strlen(later)));
    TRY(sn_buffer_create_packed(device, 1, &(uint64_t){12}, &packed));
    TRY(sn_parcel_put_tensor(parcel, "put", packed, &info, NULL));
    TRY(sn_parcel_add_tensors(parcel, device, 1, (const char *[]){"added"}, (const sn_tensor_info *[]){&info}, NULL,
                              &added));
    TRY(sn_parcel_put_metadata(parcel, "key", "value"));
    TRY(sn_parcel_copy(parcel, device, NULL, &copy));
    TRY(sn_parcel_metadata(copy, 1, &(const char *){NULL}, &(const char *){NULL}));
    return sn_parcel_get_tensor(copy, "added", NULL, &got, &info);
}

SOFT_TEST(failed_tensor_calls_leak_nothing) {
    use_device();
    sweep(use_tensors, 1);
}

/* The first variant loads enough to use the workers. The second also saves, with strides. */
static sn_status use_checkpoint(int variant) {
    SN_SCOPED sn_parcel parcel = {0};
    SN_SCOPED sn_buffer buffer = {0};
    TRY(sn_parcel_load(device, variant ? "." : "large", NULL, &parcel));
    if (variant == 0)
        return SN_OK;
    TRY(sn_parcel_get_buffer(parcel, "a", NULL, &buffer));
    TRY(sn_parcel_put_tensor(parcel, "b", buffer,
                             OPTIONS(sn_tensor_info, .rank = 1, .shape = {2}, .strides = {2}, .strided = true), NULL));
    return sn_parcel_save(parcel, "saved");
}

static sn_status load_into_store(int unused) {
    SN_SCOPED sn_store_server server = {0};
    SN_SCOPED sn_store store = {0};
    SN_SCOPED sn_parcel parcel = {0};
    char name[32];
    snprintf(name, sizeof name, "store%jd", (intmax_t)now());
    TRY(sn_store_server_create(name, NULL, &server));
    TRY(sn_store_open(name, PATIENCE, &store));
    return sn_store_load(store, "key", device, "small", NULL, PATIENCE, &parcel, NULL);
}

SOFT_TEST(failed_load_and_save_leak_nothing) {
    use_device();
    enter_folder();
    write_rows("large", &(size_t){8 * MiB}, 1);
    write_checkpoint("small", "{\"__metadata__\":{\"k\":\"v\"}," TENSOR("a", "U8", "4", 0, 4) "}", 4);
    write_text("model.safetensors.index.json", "{\"weight_map\":{\"a\":\"small\"}}");
    sweep(use_checkpoint, 2);
    sweep(load_into_store, 1);
}

static sn_status use_images(int unused) {
    SN_SCOPED sn_array array = {0}, imported = {0};
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_texture texture = {0}, over = {0};
    SN_SCOPED sn_surface surface = {0};
    SN_SCOPED sn_semaphore semaphore = {0};
    const sn_format *format = FORMAT(.width = 32, .height = 2);
    char host[64];
    TRY(sn_array_create(device, format, NULL, &array));
    TRY(sn_external_import_array(device, STDERR_FILENO, KiB, format, NULL, &imported));
    TRY(sn_external_import_buffer(device, STDERR_FILENO, KiB, NULL, &buffer));
    TRY(sn_external_import_semaphore(device, STDERR_FILENO, SN_SEMAPHORE_TIMELINE, &semaphore));
    TRY(sn_texture_create(array, NULL, &texture));
    TRY(sn_texture_create_over(buffer, PACKED, format, NULL, &over));
    TRY(sn_surface_create(imported, 0, &surface));
    TRY(sn_texture_native(over, stream, &(uint64_t){0}));
    TRY(sn_semaphore_signal(semaphore, 1, stream));
    TRY(sn_stream_wait_semaphore(stream, semaphore, 1));
    TRY(sn_array_copy_from_buffer(imported, WHOLE_LEVEL, buffer, PACKED, stream));
    TRY(sn_array_copy(array, WHOLE_LEVEL, imported, WHOLE_LEVEL, stream));
    return sn_array_download(host, sizeof host, PACKED, array, WHOLE_LEVEL, stream);
}

static sn_status map_and_unmap(bool is_image) {
    SN_SCOPED sn_gl gl = {0};
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_array array = {0};
    TRY(is_image ? sn_gl_register_image(device, 1, GL_2D, OPTIONS(sn_gl_options, .levels = 2), &gl)
                 : sn_gl_register_buffer(device, 1, NULL, &gl));
    TRY(is_image ? sn_gl_map_image(gl, stream, &array) : sn_gl_map_buffer(gl, stream, &buffer));
    TRY(sn_gl_unmap(gl, stream));
    return sn_gl_unregister(gl, PATIENCE);
}

/* Finishing its release is no part of the scenario, so nothing fails meanwhile. */
static sn_status use_opengl(int is_image) {
    sn_status status = map_and_unmap(is_image);
    unsigned calls = sn_soft_fail_call(0), allocations = fail_allocation(0);
    finish_gl_releases();
    sn_soft_fail_call(calls);
    fail_allocation(allocations);
    return status;
}

static sn_status use_partitions(int unused) {
    SN_SCOPED sn_partition partition = {0}, rest = {0};
    SN_SCOPED sn_stream own = {0};
    SN_SCOPED sn_graph graph = {0};
    TRY(sn_device_split(device, 8, &partition, 1, &rest));
    TRY(sn_partition_create_stream(partition, NULL, &own));
    TRY(sn_capture_begin(own));
    return sn_capture_end(own, &graph);
}

SOFT_TEST(failed_images_and_interop_leak_nothing) {
    use_device();
    use_stand_ins();
    sweep(use_images, 1);
    sweep(use_opengl, 2);
    sweep(use_partitions, 1);
}

PEER(exporter_of_the_rest) {
    SN_SCOPED sn_event event = {0};
    SN_SCOPED sn_pool pool = new_shareable_pool();
    SN_SCOPED sn_buffer legacy = new_buffer(SN_MEMORY_LEGACY, KiB), pooled = {0};
    sn_parcel parcel = new_parcel();
    OK(sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &event));
    OK(sn_parcel_put_event(parcel, "event", event));
    OK(sn_parcel_put_pool(parcel, "pool", pool));
    send_and_release(parcel, PARENT);
    OK(sn_pool_export(pool, &raw.pool));
    OK(sn_pool_allocate(pool, KiB, stream, &pooled));
    OK(sn_pool_export_pointer(pooled, &raw.pooled));
    OK(sn_ipc_export_memory(legacy, &raw.legacy));
    OK(sn_ipc_export_event(event, &raw.event));
    send_bytes(PARENT, &raw, sizeof raw, raw.pool);
    close(raw.pool);
    EQUAL(read(PARENT, &(char){0}, 1), 0);
}

/* The exporters check for themselves that every lease has ended. */
SOFT_TEST(failed_import_leaks_nothing) {
    struct peer exporter = start_exporter(), recorder = peer_start(exporter_of_the_rest);
    EACH_ROUTE(route)
        foreign[route] = export_from(exporter, route);
    foreign_rest = receive(recorder.socket);
    raw.pool = receive_bytes(recorder.socket, &raw, sizeof raw);
    use_device();
    sweep(import, ROUTE_COUNT);
    sweep(import_raw, 1);
    EACH_ROUTE(route)
        OK(sn_release(foreign[route]));
    OK(sn_release(foreign_rest));
    dismiss(exporter);
    dismiss(recorder);
}

SOFT_TEST(failed_start_can_be_tried_again) {
    SN_SCOPED sn_buffer buffer = {0};
    unsigned nth = 0;
    do
        sn_soft_fail_call(++nth);
    while (sn_device_get(0, &device) != SN_OK || sn_buffer_create(device, SN_MEMORY_PINNED, 1, &buffer) != SN_OK);
    sn_soft_fail_call(0);
    CHECK(nth > 3);
    EQUAL(sn_soft_live_objects(), 3); /* the device's stream, a pool, and the buffer */
}

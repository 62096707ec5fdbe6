/* Every public struct that begins with `struct_size`, in every size that a program may have been built with. Each lies
 * just before a page that cannot be touched, so that reading or writing past its size is a crash.
 *
 * tests/growth also runs this file against a library whose structs all have one more field. */
#include <sys/mman.h>

#include "base/structs.h"
#include "frames.h"
#include "routes.h"
#include "stand_ins.h"

static bool as_first_released;
static char types_used[8192];

static void *fence(const char *type, const void *value, size_t size) {
    size_t page = (size_t)getpagesize(), length = round_up(size, page), used = strlen(types_used);
    char *pages = mmap(NULL, length + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED && mprotect(pages + length, page, PROT_NONE) == 0);
    uint32_t *copy = memcpy(pages + length - size, value, size);
    *copy = (uint32_t)size;
    snprintf(types_used + used, sizeof types_used - used, "<%s>", type);
    return copy;
}

#define FENCED(type, ...) \
    ((type *)fence(#type, &(type){__VA_ARGS__}, as_first_released ? FIRST_SIZE_##type : sizeof(type)))

static void use_devices_and_streams(void) {
    sn_device_info *info = FENCED(sn_device_info, 0);
    OK(sn_device_describe(device, info));
    CHECK(info->warp_size == 32 && info->memory_pools);

    SN_SCOPED sn_stream made = {0};
    sn_stream_options *described = FENCED(sn_stream_options, 0);
    OK(sn_stream_create(device, FENCED(sn_stream_options, .priority = -1), &made));
    OK(sn_stream_describe(made, described));
    EQUAL(described->priority, -1);

    SN_SCOPED sn_event event = {0};
    OK(sn_event_create(device, FENCED(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &event));
    OK(sn_ipc_export_event(event, &(sn_ipc_handle){0}));

    SN_SCOPED sn_partition partition = {0};
    sn_partition_info *part = FENCED(sn_partition_info, 0);
    OK(sn_device_split(device, 8, &partition, 1, NULL));
    OK(sn_partition_describe(partition, part));
    EQUAL(part->device.id, device.id);
}

static void use_memory(void) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_LEGACY, KiB), wrapped = {0};
    sn_buffer_info *info = FENCED(sn_buffer_info, 0);
    OK(sn_buffer_wrap(device, address_of(buffer), KiB, FENCED(sn_wrap_options, .read_only = true), &wrapped));
    OK(sn_buffer_describe(wrapped, info));
    CHECK(info->read_only && info->borrowed);

    sn_pointer_info *pointer = FENCED(sn_pointer_info, 0);
    OK(sn_pointer_describe(address_of(buffer), pointer));
    EQUAL(pointer->size, KiB);

    SN_SCOPED sn_pool pool = {0};
    sn_pool_info *pool_info = FENCED(sn_pool_info, 0);
    OK(sn_pool_create(device, FENCED(sn_pool_options, .shareable = true), &pool));
    OK(sn_pool_describe(pool, pool_info));
    CHECK(pool_info->shareable);
    FAILS(SN_BAD_HANDLE, "stream",
          sn_pool_import_pointer(pool, &(sn_ipc_memory){.size = 1}, FENCED(sn_pointer_options, .stream = {pool.id}),
                                 &(sn_buffer){0}));

    SN_SCOPED sn_physical physical = {0};
    sn_physical_info *physical_info = FENCED(sn_physical_info, 0);
    OK(sn_physical_create(device, 2 * MiB, FENCED(sn_physical_options, .exportable = true), &physical));
    OK(sn_physical_describe(physical, physical_info));
    CHECK(physical_info->exportable && physical_info->native);

    SN_SCOPED sn_memory_region region = {0};
    sn_memory_region_info *region_info = FENCED(sn_memory_region_info, 0);
    OK(sn_memory_region_create(device, &region));
    OK(sn_memory_region_sleep(region, FENCED(sn_sleep_options, .discard = true), 0));
    OK(sn_memory_region_describe(region, region_info));
    CHECK(region_info->is_asleep && region_info->host_size == 0);
}

static void use_kernels(void) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, KiB);
    sn_kernel kernel = kernel_named("write_pattern");
    sn_launch_config *config = FENCED(sn_launch_config, 0);
    OK(sn_launch_shape(kernel, KiB / 4, config));
    OK(sn_launch(kernel, config, stream, SN_ARGS(buffer, KiB / 4, 1u)));
    CHECK(has_pattern(buffer, 1));

    /* The software device compiles nothing and adds no nodes, but these refusals show that the struct was read. */
    FAILS(SN_INVALID_ARGUMENT, "flag 0",
          sn_library_compile(device, "", FENCED(sn_compile_options, .flag_count = 1), &(sn_library){0}));
    SN_SCOPED sn_graph graph = {0};
    OK(sn_capture_begin(stream));
    OK(sn_capture_end(stream, &graph));
    FAILS(SN_BAD_HANDLE, "event",
          sn_graph_add(graph, FENCED(sn_node_spec, .kind = SN_NODE_WAIT, .event = {graph.id}), &(sn_node){0}));
}

static void use_images(void) {
    SN_SCOPED sn_array array = {0};
    SN_SCOPED sn_texture texture = {0};
    sn_format *format = FENCED(sn_format, 0);
    sn_texture_options *sampling = FENCED(sn_texture_options, 0);
    OK(sn_array_create(device, FENCED(sn_format, .width = 8, .height = 8, .levels = 2), FENCED(sn_array_options, 0),
                       &array));
    OK(sn_texture_create(array, FENCED(sn_texture_options, .normalized = true, .anisotropy = 4), &texture));
    OK(sn_texture_describe(texture, format, sampling));
    CHECK(format->levels == 2 && sampling->anisotropy == 4);

    SN_SCOPED sn_buffer imported = {0};
    OK(sn_external_import_buffer(device, STDERR_FILENO, KiB, FENCED(sn_external_options, .read_only = true),
                                 &imported));
    CHECK(describe(imported).read_only);

    sn_gl gl;
    OK(sn_gl_register_image(device, 1, GL_2D, FENCED(sn_gl_options, .levels = 2), &gl));
    OK(sn_gl_unregister(gl, PATIENCE));
}

static void use_parcels(void) {
    SN_SCOPED sn_listener listener = {0};
    OK(sn_listener_create("listener", FENCED(sn_listener_options, 0), &listener));

    SN_SCOPED sn_parcel parcel = new_parcel();
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, KiB), got = {0};
    sn_item_info *item = FENCED(sn_item_info, 0);
    OK(sn_parcel_put_buffer(parcel, "buffer", buffer, FENCED(sn_export_options, .read_only = true)));
    OK(sn_parcel_item(parcel, 0, item));
    CHECK(item->read_only && item->size == KiB);
    OK(sn_parcel_get_buffer(parcel, "buffer", FENCED(sn_import_options, .device = device), &got));
    EQUAL(size_of(got), KiB);

    SN_SCOPED sn_parcel loaded = {0};
    char path[256];
    snprintf(path, sizeof path, "%s/saved", folder);
    OK(sn_parcel_save_with(parcel, path, FENCED(sn_save_options, 0)));
    OK(sn_parcel_load(device, path, FENCED(sn_load_options, .read_only = true), &loaded));
    OK(sn_parcel_item(loaded, 0, item));
    CHECK(item->read_only && item->size == KiB);

    SN_SCOPED sn_buffer added = {0};
    sn_tensor_info *tensor = FENCED(sn_tensor_info, .element = SN_F32, .rank = 1, .shape = {3});
    OK(sn_parcel_put_tensor(parcel, "put", buffer, tensor, NULL));
    OK(sn_parcel_add_tensors(parcel, device, 1, (const char *[]){"added"}, (const sn_tensor_info *[]){tensor}, NULL,
                             &added));
    OK(sn_parcel_describe_tensor(parcel, "added", tensor));
    CHECK(tensor->shape[0] == 3 && tensor->strides[0] == 4 && size_of(added) == 12);
}

static void use_channels(void) {
    SN_SCOPED sn_producer producer = new_producer(FENCED(sn_producer_options, .slots = 3));
    SN_SCOPED sn_consumer consumer = new_consumer(FENCED(sn_consumer_options, .writable = true));
    SN_SCOPED sn_buffer frame = {0};
    sn_frame_info *info = FENCED(sn_frame_info, 0);
    sn_buffer loaned = loan(producer);
    write_pattern(loaned, 1, stream);
    OK(sn_producer_publish(producer, loaned, FENCED(sn_frame_info, .time_ns = 7)));
    OK(sn_consumer_receive(consumer, PATIENCE, &frame, info));
    CHECK(info->time_ns == 7 && info->sequence == 1);

    sn_channel_stats *own = FENCED(sn_channel_stats, 0), *observed = FENCED(sn_channel_stats, 0);
    OK(sn_producer_stats(producer, own));
    OK(sn_channel_observe("frames", PATIENCE, observed));
    CHECK(own->slots == 3 && own->consumers[0].writable && observed->slots == 3 && observed->consumers[0].writable);

    SN_SCOPED sn_producer described = {0};
    sn_description *description = FENCED(sn_description, 0);
    OK(sn_producer_create(device, "described", 1,
                          OPTIONS(sn_producer_options, .description = FENCED(sn_description, .rank = 1)), &described));
    OK(sn_channel_description("described", PATIENCE, description, NULL, 0));
    EQUAL(description->rank, 1);
}

/* The library owns an sn_entry_info, so a program may read all of the first release's fields from it. */
static void read_entry(const sn_entry_info *entry, void *copy) {
    CHECK(entry->struct_size >= sizeof *entry);
    memcpy(copy, entry, ((sn_entry_info *)copy)->struct_size);
}

static void use_a_store(void) {
    SN_SCOPED sn_store_server server = {0};
    SN_SCOPED sn_store store = {0};
    SN_SCOPED sn_parcel parcel = new_parcel();
    sn_store_stats *stats = FENCED(sn_store_stats, 0);
    sn_entry_info *entry = FENCED(sn_entry_info, 0);
    OK(sn_store_server_create(NULL, FENCED(sn_store_server_options, .max_bytes = 7), &server));
    OK(sn_store_open(NULL, PATIENCE, &store));
    FAILS(SN_IN_USE, "version 5", sn_store_put(store, "none", parcel, FENCED(sn_put_options, .replaces = 5), 0, NULL));
    OK(sn_store_put(store, "key", parcel, FENCED(sn_put_options, .writable = true), 0, NULL));
    OK(sn_store_observe(store, 0, stats));
    OK(sn_store_list(store, 0, read_entry, entry));
    CHECK(stats->max_bytes == 7 && entry->writable);
}

SOFT_TEST(every_struct_works_in_each_released_size) {
    use_device();
    use_stand_ins();
    for (int round = 0; round < 2; round++) {
        as_first_released = round == 0;
        use_devices_and_streams();
        use_memory();
        use_kernels();
        use_images();
        use_parcels();
        use_channels();
        use_a_store();
    }
    const char *const types[] = {SIZED_STRUCTS};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (!strstr(types_used, types[i]))
            fail_test(__FILE__, __LINE__, "this test must use %s", types[i]);
}

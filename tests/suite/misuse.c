/* Every public function, with each of its handles and pointers spoiled in turn. Add a row for each new function. */
#include "routes.h"
#include "stand_ins.h"
#include "stores.h"

enum way { NULLED, RELEASED, WRONG_KIND, MADE_UP, WAY_COUNT };

static struct things {
    sn_device device;
    sn_stream stream;
    sn_event event;
    sn_buffer buffer;
    sn_pool pool;
    sn_range range;
    sn_physical physical;
    sn_library library;
    sn_kernel kernel;
    sn_graph graph;
    sn_executable executable;
    sn_parcel parcel;
    sn_listener listener;
    sn_producer producer;
    sn_consumer consumer;
    sn_array array;
    sn_texture texture;
    sn_surface surface;
    sn_semaphore semaphore;
    sn_gl gl;
    sn_partition partition;
    sn_store_server store_server;
    sn_store store;
    sn_attached attached;
    sn_memory_region memory_region;
} live, dead;

static struct {
    const char *function;
    int target, position; /* the argument to spoil, and the one being evaluated */
    enum way way;
    sn_status wanted;
    size_t output_size;
    _Alignas(16) unsigned char output[4096];
} sweep;
static char functions_seen[8192];
static bool in_forked_child;

static uint64_t spoil_handle(uint64_t good, uint64_t released) {
    if (sweep.position++ != sweep.target)
        return good;
    sweep.wanted = sweep.way == NULLED && strstr(sweep.function, "_release") && !strstr(sweep.function, "_on")
                       ? SN_OK
                       : SN_BAD_HANDLE;
    uint64_t other = good == live.event.id ? live.stream.id : live.event.id;
    return (uint64_t[]){0, released, other, good ^ 0xabcdef}[sweep.way];
}

static void *spoil_pointer(const void *good) {
    if (sweep.position++ != sweep.target)
        return (void *)good;
    sweep.wanted = SN_INVALID_ARGUMENT;
    return NULL;
}

static void *output(size_t size) {
    void *pointer = spoil_pointer(memset(sweep.output, 0xee, size));
    sweep.output_size = pointer ? size : 0;
    return pointer;
}

#define H(kind) ((sn_##kind){spoil_handle(live.kind.id, dead.kind.id)})
#define IN(...) spoil_pointer(__VA_ARGS__)
#define OUT(type) output(sizeof(type)) /* must be zeroed */
#define FD spoil_pointer(&(int){0})
#define SIZE spoil_pointer(&(size_t){0})
#define INFO(type) spoil_pointer(&(type){sizeof(type)})

static void begin_row(const char *function) {
    snprintf(functions_seen + strlen(functions_seen), 64, " %s ", function);
    sweep.function = function;
    sweep.target = sweep.position = 0;
    sweep.way = NULLED;
    sweep.output_size = 0;
}

/* Checks one call, and tells whether there is another to make. */
static bool judge(sn_status status) {
    sn_status wanted = in_forked_child && sweep.wanted != SN_OK ? SN_FORKED : sweep.wanted;
    if (status != wanted || (status != SN_OK && strstr(sn_last_error(), sweep.function) != sn_last_error()))
        fail_test(__FILE__, __LINE__, "%s gave %s for argument %d, way %d", sweep.function, sn_status_name(status),
                  sweep.target, sweep.way);
    for (size_t i = 0; i < sweep.output_size; i++)
        if (sweep.output[i] != 0)
            fail_test(__FILE__, __LINE__, "%s did not zero its output", sweep.function);
    int arguments = sweep.position;
    sweep.position = 0;
    sweep.way = (sweep.way + 1) % WAY_COUNT;
    return sweep.way != NULLED || ++sweep.target < arguments;
}

#define ROW(function, ...)                                    \
    for (begin_row(#function); judge(function(__VA_ARGS__));) \
    (void)0

static void ignore_name(const char *name, void *argument) {}

static const char *find_nothing(const void *symbol, void **function) {
    return "no";
}

static void misuse_runtime(void) {
    ROW(sn_shape_strides, SN_U8, 1, IN(&(uint64_t){1}), OUT(int64_t));
    ROW(sn_shape_extent, SN_U8, 1, IN(&(uint64_t){1}), IN(&(int64_t){1}), OUT(int64_t), IN(&(int64_t){0}));
    ROW(sn_driver_name, OUT(char *));
    ROW(sn_driver_version, OUT(int));
    ROW(sn_driver_lookup, IN("cuInit"), 12000, OUT(sn_driver_function));
    ROW(sn_device_count, OUT(int));
    ROW(sn_device_get, 0, OUT(sn_device));
    ROW(sn_device_find, (sn_uuid){0}, OUT(sn_device));
    ROW(sn_device_describe, H(device), INFO(sn_device_info));
    ROW(sn_device_attribute, H(device), 1, OUT(int));
    ROW(sn_device_memory, H(device), OUT(size_t), SIZE);
    ROW(sn_device_trim, H(device));
    ROW(sn_device_synchronize, H(device));
    ROW(sn_device_make_current, H(device));
    ROW(sn_device_current, OUT(sn_device));
    ROW(sn_stream_create, H(device), NULL, OUT(sn_stream));
    ROW(sn_stream_borrow, H(device), NULL, OUT(sn_stream));
    ROW(sn_stream_retain, H(stream), OUT(sn_stream));
    ROW(sn_stream_release, H(stream));
    ROW(sn_stream_native, H(stream), OUT(void *));
    ROW(sn_stream_device, H(stream), OUT(sn_device));
    ROW(sn_stream_query, H(stream), OUT(bool));
    ROW(sn_stream_synchronize, H(stream), 0);
    ROW(sn_stream_wait_event, H(stream), H(event));
    ROW(sn_stream_wait_buffer, H(stream), H(buffer));
    ROW(sn_stream_call, H(stream), IN("") ? free : NULL, NULL);
    ROW(sn_event_create, H(device), NULL, OUT(sn_event));
    ROW(sn_event_borrow, H(device), IN(&live), OUT(sn_event));
    ROW(sn_event_retain, H(event), OUT(sn_event));
    ROW(sn_event_release, H(event));
    ROW(sn_event_native, H(event), OUT(void *));
    ROW(sn_event_record, H(event), H(stream));
    ROW(sn_event_query, H(event), OUT(bool));
    ROW(sn_event_synchronize, H(event), 0);
    ROW(sn_event_elapsed_ms, H(event), H(event), OUT(float));
    ROW(sn_library_load, H(device), IN("x"), 1, OUT(sn_library));
    ROW(sn_library_load_file, H(device), IN("x"), OUT(sn_library));
    ROW(sn_library_release, H(library));
    ROW(sn_library_kernel, H(library), IN("x"), OUT(sn_kernel));
    ROW(sn_kernel_borrow, H(device), SN_NATIVE_KERNEL, IN(&live), OUT(sn_kernel));
    ROW(sn_kernel_borrow_symbol, H(device), IN(&live), IN("") ? find_nothing : NULL, OUT(sn_kernel));
    ROW(sn_kernel_release, H(kernel));
    ROW(sn_launch, H(kernel), IN(OPTIONS(sn_launch_config, .grid = {1}, .block = {1})), H(stream),
        (sn_args){&(sn_arg){(sn_buffer[]){H(buffer)}, sizeof(sn_buffer), SN_ARG_BUFFER}, 1});
}

static void misuse_memory(void) {
    ROW(sn_buffer_create, H(device), SN_MEMORY_DEVICE, 1, OUT(sn_buffer));
    ROW(sn_buffer_create_growable, H(device), 1, 1, OUT(sn_buffer));
    ROW(sn_buffer_resize, H(buffer), 1, 0);
    ROW(sn_buffer_wrap, H(device), IN(&live), 1, NULL, OUT(sn_buffer));
    ROW(sn_buffer_slice, H(buffer), 0, 1, OUT(sn_buffer));
    ROW(sn_buffer_release, H(buffer));
    ROW(sn_buffer_release_on, live.buffer, H(stream));
    ROW(sn_buffer_size, H(buffer), OUT(size_t));
    ROW(sn_buffer_describe, H(buffer), INFO(sn_buffer_info));
    ROW(sn_buffer_address, H(buffer), H(stream), OUT(void *));
    ROW(sn_buffer_host, H(buffer), OUT(void *));
    ROW(sn_buffer_synchronize, H(buffer), 0);
    ROW(sn_buffer_fill, H(buffer), 0, H(stream));
    ROW(sn_buffer_copy, H(buffer), H(buffer), H(stream));
    ROW(sn_buffer_upload, H(buffer), IN("x"), 1, H(stream));
    ROW(sn_buffer_download, SIZE, H(buffer), 1, H(stream));
    ROW(sn_buffer_pool, H(buffer), OUT(sn_pool));
    ROW(sn_pool_create, H(device), NULL, OUT(sn_pool));
    ROW(sn_pool_default, H(device), OUT(sn_pool));
    ROW(sn_pool_current, H(device), OUT(sn_pool));
    ROW(sn_pool_make_current, H(pool));
    ROW(sn_pool_release, H(pool));
    ROW(sn_pool_native, H(pool), OUT(void *));
    ROW(sn_pool_describe, H(pool), INFO(sn_pool_info));
    ROW(sn_pool_set_threshold, H(pool), 0);
    ROW(sn_pool_trim, H(pool), 0);
    ROW(sn_pool_set_access, H(pool), H(device), SN_ACCESS_READ_WRITE);
    ROW(sn_pool_access, H(pool), H(device), OUT(sn_access));
    ROW(sn_pool_allocate, H(pool), 1, H(stream), OUT(sn_buffer));
    ROW(sn_vmm_granularity, H(device), OUT(size_t), SIZE);
    ROW(sn_physical_create, H(device), 2 * MiB, NULL, OUT(sn_physical));
    ROW(sn_physical_adopt, H(device), to_address(IN(&live)), 2 * MiB, OUT(sn_physical));
    ROW(sn_physical_retain_at, H(device), IN(&live), OUT(sn_physical));
    ROW(sn_physical_release, H(physical));
    ROW(sn_physical_describe, H(physical), INFO(sn_physical_info));
    ROW(sn_physical_export, H(physical), FD);
    ROW(sn_physical_import, H(device), 0, 2 * MiB, OUT(sn_physical));
    ROW(sn_range_reserve, H(device), 2 * MiB, 0, OUT(sn_range));
    ROW(sn_range_release, H(range));
    ROW(sn_range_address, H(range), OUT(void *));
    ROW(sn_range_map, H(range), 0, H(physical));
    ROW(sn_range_unmap, H(range), 0, 2 * MiB, 0);
    ROW(sn_range_set_access, H(range), 0, 2 * MiB, H(device), SN_ACCESS_READ);
    ROW(sn_range_access, H(range), 0, H(device), OUT(sn_access));
    ROW(sn_range_buffer, H(range), 0, 1, OUT(sn_buffer));
}

static void misuse_details(void) {
    sn_layout tight = {0};
    sn_extent one = {1};
    ROW(sn_device_find_pci, IN("x"), OUT(sn_device));
    ROW(sn_device_native, H(device), OUT(void *), FD);
    ROW(sn_device_priorities, H(device), OUT(int), FD);
    ROW(sn_device_set_limit, H(device), SN_LIMIT_STACK, 1);
    ROW(sn_device_limit, H(device), SN_LIMIT_STACK, OUT(size_t));
    ROW(sn_device_set_scheduling, H(device), SN_SCHEDULE_AUTO);
    ROW(sn_device_scheduling, H(device), OUT(sn_scheduling));
    ROW(sn_device_can_access_peer, H(device), H(device), OUT(bool));
    ROW(sn_device_set_peer_access, H(device), H(device), true);
    ROW(sn_stream_describe, H(stream), INFO(sn_stream_options));
    ROW(sn_stream_values, H(stream), IN(&(sn_value_step){.bits = 32, .buffer = H(buffer)}), 1);
    ROW(sn_buffer_create_pinned, H(device), 1, 0, OUT(sn_buffer));
    ROW(sn_buffer_register, H(device), SIZE, 1, NULL, OUT(sn_buffer));
    ROW(sn_buffer_unregister, H(buffer), 0);
    ROW(sn_buffer_prefetch, H(buffer), device, H(stream));
    ROW(sn_buffer_advise, H(buffer), SN_ADVISE_READ_MOSTLY, device);
    ROW(sn_buffer_attach, H(buffer), SN_ATTACH_HOST, H(stream));
    ROW(sn_memory_region_create, H(device), OUT(sn_memory_region));
    ROW(sn_memory_region_release, H(memory_region));
    ROW(sn_memory_region_allocate, H(memory_region), 1, OUT(sn_buffer), NULL);
    ROW(sn_memory_region_sleep, H(memory_region), NULL, 0);
    ROW(sn_memory_region_wake, H(memory_region), 0);
    ROW(sn_memory_region_trim, H(memory_region));
    ROW(sn_memory_region_describe, H(memory_region), INFO(sn_memory_region_info));
    ROW(sn_pointer_describe, &live, INFO(sn_pointer_info));
    ROW(sn_buffer_create_pitched, H(device), SN_MEMORY_DEVICE, one, spoil_pointer(&tight), OUT(sn_buffer));
    ROW(sn_buffer_fill16, H(buffer), 0, H(stream));
    ROW(sn_buffer_fill32, H(buffer), 0, H(stream));
    ROW(sn_buffer_fill_box, H(buffer), tight, one, 0, 1, H(stream));
    ROW(sn_buffer_copy_box, H(buffer), tight, H(buffer), tight, one, H(stream));
    ROW(sn_buffer_upload_box, H(buffer), tight, IN("x"), 1, tight, one, H(stream));
    ROW(sn_buffer_download_box, SIZE, 1, tight, H(buffer), tight, one, H(stream));
    ROW(sn_library_compile, H(device), IN(""), NULL, OUT(sn_library));
    ROW(sn_library_image, H(library), OUT(void *), SIZE);
    ROW(sn_library_kernel_names, H(library), SIZE, 1, OUT(size_t));
    ROW(sn_library_global, H(library), IN("x"), OUT(sn_buffer));
    ROW(sn_library_native, H(library), OUT(void *));
    ROW(sn_kernel_native, H(kernel), OUT(void *));
    ROW(sn_kernel_attribute, H(kernel), 0, OUT(int));
    ROW(sn_kernel_set_attribute, H(kernel), 0, 0);
    ROW(sn_kernel_occupancy, H(kernel), 1, 0, OUT(int));
    ROW(sn_kernel_suggest, H(kernel), 0, OUT(int), FD);
    ROW(sn_launch_shape, H(kernel), 1, INFO(sn_launch_config));
    ROW(sn_trace_name_stream, H(stream), IN("x"));
    ROW(sn_trace_name_event, H(event), IN("x"));
    ROW(sn_profiler_start, H(device));
    ROW(sn_profiler_stop, H(device));
}

static void misuse_graphs(void) {
    sn_node none = {0};
    ROW(sn_capture_begin, H(stream));
    ROW(sn_capture_end, H(stream), OUT(sn_graph));
    ROW(sn_graph_create, H(device), OUT(sn_graph));
    ROW(sn_graph_release, H(graph));
    ROW(sn_graph_add, H(graph), IN(OPTIONS(sn_node_spec, .kind = SN_NODE_FILL, .to = H(buffer))), OUT(sn_node));
    ROW(sn_graph_add, live.graph, OPTIONS(sn_node_spec, .kernel = H(kernel)), OUT(sn_node));
    ROW(sn_graph_add, live.graph, OPTIONS(sn_node_spec, .kind = SN_NODE_CHILD, .child = H(graph)), OUT(sn_node));
    ROW(sn_graph_add, live.graph, OPTIONS(sn_node_spec, .kind = SN_NODE_WAIT, .event = H(event)), OUT(sn_node));
    ROW(sn_graph_allocate, H(graph), NULL, 0, 1, SIZE, OUT(sn_node));
    ROW(sn_graph_condition, H(graph), 0, OUT(uint64_t));
    ROW(sn_graph_branch, H(graph), NULL, 0, SN_BRANCH_IF, 0, SIZE, 1, OUT(sn_node));
    ROW(sn_graph_own, H(graph), IN("") ? free : NULL, NULL);
    ROW(sn_graph_nodes, H(graph), SIZE, 1, OUT(size_t));
    ROW(sn_node_kind_of, H(graph), none, OUT(sn_node_kind));
    ROW(sn_node_native, H(graph), none, OUT(void *));
    ROW(sn_graph_write_dot, H(graph), IN("x"));
    ROW(sn_graph_native, H(graph), OUT(void *));
    ROW(sn_graph_instantiate, H(graph), OUT(sn_executable));
    ROW(sn_executable_release, H(executable));
    ROW(sn_executable_upload, H(executable), H(stream));
    ROW(sn_executable_launch, H(executable), H(stream));
    ROW(sn_buffer_create_stand_in, H(device), 1, OUT(sn_buffer));
    ROW(sn_executable_launch_bound, H(executable), IN(&(sn_binding){0}), 1, H(stream));
    ROW(sn_executable_launch_bound, live.executable, &(sn_binding){H(buffer), live.buffer}, 1, live.stream);
    ROW(sn_executable_update, H(executable), H(graph));
    ROW(sn_executable_update_node, H(executable), none, IN(OPTIONS(sn_node_spec, .byte = 0)));
    ROW(sn_executable_enable_node, H(executable), none, true);
    ROW(sn_executable_native, H(executable), OUT(void *));
}

static void misuse_sharing(void) {
    ROW(sn_ipc_export_memory, H(buffer), OUT(sn_ipc_memory));
    ROW(sn_ipc_import_memory, H(device), IN(&(sn_ipc_memory){0}), OUT(sn_buffer));
    ROW(sn_ipc_export_event, H(event), OUT(sn_ipc_handle));
    ROW(sn_ipc_import_event, H(device), IN(&(sn_ipc_handle){0}), OUT(sn_event));
    ROW(sn_ipc_import_recordable_event, H(device), IN(&(sn_ipc_handle){0}), OUT(sn_event));
    ROW(sn_pool_export, H(pool), FD);
    ROW(sn_pool_import, H(device), 0, OUT(sn_pool));
    ROW(sn_pool_export_pointer, H(buffer), OUT(sn_ipc_memory));
    ROW(sn_pool_import_pointer, H(pool), IN(&(sn_ipc_memory){0}), NULL, OUT(sn_buffer));
    ROW(sn_pool_pointer_stream, H(buffer), OUT(sn_stream));
    ROW(sn_parcel_create, OUT(sn_parcel));
    ROW(sn_parcel_release, H(parcel));
    ROW(sn_parcel_put_buffer, H(parcel), IN("x"), H(buffer), NULL);
    ROW(sn_parcel_put_pool, H(parcel), IN("x"), H(pool));
    ROW(sn_parcel_put_event, H(parcel), IN("x"), H(event));
    ROW(sn_parcel_put_bytes, H(parcel), IN("x"), IN("x"), 1);
    ROW(sn_parcel_get_buffer, H(parcel), IN("x"), NULL, OUT(sn_buffer));
    ROW(sn_parcel_get_pool, H(parcel), IN("x"), OUT(sn_pool));
    ROW(sn_parcel_get_event, H(parcel), IN("x"), NULL, OUT(sn_event));
    ROW(sn_parcel_get_bytes, H(parcel), IN("x"), OUT(void *), SIZE);
    ROW(sn_parcel_count, H(parcel), OUT(size_t));
    ROW(sn_parcel_item, H(parcel), 0, INFO(sn_item_info));
    ROW(sn_parcel_send, H(parcel), 0, 0);
    ROW(sn_parcel_receive, 0, 0, OUT(sn_parcel));
    ROW(sn_parcel_put_tensor, H(parcel), IN("x"), H(buffer), INFO(sn_tensor_info), NULL);
    ROW(sn_buffer_create_packed, H(device), 1, IN(&(uint64_t){1}), OUT(sn_buffer));
    ROW(sn_parcel_add_tensors, H(parcel), H(device), 1, IN((const char *[]){IN("x")}),
        IN((const sn_tensor_info *[]){INFO(sn_tensor_info)}), NULL, OUT(sn_buffer));
    ROW(sn_parcel_describe_tensor, H(parcel), IN("x"), INFO(sn_tensor_info));
    ROW(sn_parcel_get_tensor, H(parcel), IN("x"), NULL, OUT(sn_buffer), NULL);
    ROW(sn_parcel_copy, H(parcel), (sn_device){0}, NULL, OUT(sn_parcel));
    ROW(sn_parcel_put_metadata, H(parcel), IN("x"), IN("x"));
    ROW(sn_parcel_metadata, H(parcel), 0, OUT(char *), IN(&(const char *){NULL}));
    ROW(sn_parcel_load, H(device), IN("x"), NULL, OUT(sn_parcel));
    ROW(sn_parcel_save, H(parcel), IN("x"));
    ROW(sn_parcel_save_with, H(parcel), IN("x"), NULL);
    ROW(sn_listener_create, IN("x"), NULL, OUT(sn_listener));
    ROW(sn_listener_release, H(listener));
    ROW(sn_listener_accept, H(listener), 0, FD);
    ROW(sn_listener_descriptor, H(listener), FD);
    ROW(sn_listener_connect, IN("x"), 0, FD);
    ROW(sn_producer_create, H(device), IN("x"), 1, NULL, OUT(sn_producer));
    ROW(sn_producer_release, H(producer));
    ROW(sn_producer_fail, H(producer), IN("x"));
    ROW(sn_producer_await_consumers, H(producer), 1, 0);
    ROW(sn_producer_loan, H(producer), 0, OUT(sn_buffer));
    ROW(sn_producer_publish, H(producer), H(buffer), NULL);
    ROW(sn_producer_publish_numbered, H(producer), H(buffer), NULL, OUT(uint64_t));
    ROW(sn_producer_drain, H(producer), 0);
    ROW(sn_producer_take_dropped, H(producer), IN(&(uint64_t){0}), 1, OUT(size_t));
    ROW(sn_producer_descriptor, H(producer), FD);
    ROW(sn_producer_interrupt, H(producer));
    ROW(sn_producer_stats, H(producer), INFO(sn_channel_stats));
    ROW(sn_consumer_open, IN("x"), NULL, 0, OUT(sn_consumer));
    ROW(sn_consumer_release, H(consumer));
    ROW(sn_consumer_device, H(consumer), OUT(sn_device));
    ROW(sn_consumer_receive, H(consumer), 0, OUT(sn_buffer), NULL);
    ROW(sn_consumer_receive_any, IN(&live.consumer), 1, 0, SIZE, OUT(sn_buffer), NULL);
    ROW(sn_frame_hand_back, H(buffer));
    ROW(sn_frame_finish, H(buffer), 0);
    ROW(sn_consumer_description, H(consumer), INFO(sn_description), NULL, 0);
    ROW(sn_channel_description, IN("x"), 0, INFO(sn_description), NULL, 0);
    ROW(sn_consumer_descriptor, H(consumer), FD);
    ROW(sn_consumer_interrupt, H(consumer));
    ROW(sn_channel_list, IN("") ? ignore_name : NULL, NULL);
    ROW(sn_channel_observe, IN("x"), 0, INFO(sn_channel_stats));
}

static void misuse_images(void) {
    const sn_format *one = FORMAT(.width = 1);
    const sn_launch_config *config = OPTIONS(sn_launch_config, .grid = {1}, .block = {1});
    ROW(sn_array_create, H(device), IN(one), NULL, OUT(sn_array));
    ROW(sn_array_release, H(array));
    ROW(sn_array_describe, H(array), INFO(sn_format));
    ROW(sn_array_native, H(array), 0, H(stream), OUT(void *));
    ROW(sn_array_copy, H(array), WHOLE_LEVEL, H(array), WHOLE_LEVEL, H(stream));
    ROW(sn_array_copy_from_buffer, H(array), WHOLE_LEVEL, H(buffer), PACKED, H(stream));
    ROW(sn_array_copy_to_buffer, H(buffer), PACKED, H(array), WHOLE_LEVEL, H(stream));
    ROW(sn_array_upload, H(array), WHOLE_LEVEL, IN("x"), 1, PACKED, H(stream));
    ROW(sn_array_download, SIZE, 1, PACKED, H(array), WHOLE_LEVEL, H(stream));
    ROW(sn_texture_create, H(array), NULL, OUT(sn_texture));
    ROW(sn_texture_create_over, H(buffer), PACKED, IN(one), NULL, OUT(sn_texture));
    ROW(sn_texture_release, H(texture));
    ROW(sn_texture_describe, H(texture), INFO(sn_format), INFO(sn_texture_options));
    ROW(sn_texture_native, H(texture), H(stream), OUT(uint64_t));
    ROW(sn_surface_create, H(array), 0, OUT(sn_surface));
    ROW(sn_surface_release, H(surface));
    ROW(sn_surface_describe, H(surface), INFO(sn_format));
    ROW(sn_surface_native, H(surface), H(stream), OUT(uint64_t));
    ROW(sn_launch, live.kernel, config, live.stream, SN_ARGS(H(texture)));
    ROW(sn_launch, live.kernel, config, live.stream, SN_ARGS(H(surface)));
    ROW(sn_external_import_buffer, H(device), 0, 1, NULL, OUT(sn_buffer));
    ROW(sn_external_import_array, H(device), 0, 1, IN(one), NULL, OUT(sn_array));
    ROW(sn_external_import_semaphore, H(device), 0, SN_SEMAPHORE_BINARY, OUT(sn_semaphore));
    ROW(sn_semaphore_release, H(semaphore));
    ROW(sn_semaphore_signal, H(semaphore), 0, H(stream));
    ROW(sn_stream_wait_semaphore, H(stream), H(semaphore), 0);
    ROW(sn_gl_register_buffer, H(device), 1, NULL, OUT(sn_gl));
    ROW(sn_gl_register_image, H(device), 1, GL_2D, NULL, OUT(sn_gl));
    ROW(sn_gl_unregister, H(gl), 0);
    ROW(sn_gl_release, H(gl));
    ROW(sn_gl_map_buffer, H(gl), H(stream), OUT(sn_buffer));
    ROW(sn_gl_map_image, H(gl), H(stream), OUT(sn_array));
    ROW(sn_gl_unmap, H(gl), H(stream));
    ROW(sn_device_split, H(device), 8, OUT(sn_partition), 1, NULL);
    ROW(sn_partition_release, H(partition));
    ROW(sn_partition_describe, H(partition), INFO(sn_partition_info));
    ROW(sn_partition_create_stream, H(partition), NULL, OUT(sn_stream));
}

static void ignore_entry(const sn_entry_info *entry, void *argument) {}

static sn_status make_empty(void *argument, sn_parcel *out) {
    return sn_parcel_create(out);
}

static void misuse_store(void) {
    ROW(sn_store_server_create, NULL, NULL, OUT(sn_store_server));
    ROW(sn_store_server_release, H(store_server));
    ROW(sn_store_server_list, IN("") ? ignore_name : NULL, NULL);
    ROW(sn_store_server_wait, H(store_server), 0);
    ROW(sn_store_open, NULL, 0, OUT(sn_store));
    ROW(sn_store_release, H(store));
    ROW(sn_store_put, H(store), IN("x"), H(parcel), NULL, 0, NULL);
    ROW(sn_store_get, H(store), IN("x"), 0, 0, OUT(sn_parcel), NULL);
    ROW(sn_store_get_or_make, H(store), IN("x"), IN("") ? make_empty : NULL, NULL, 0, OUT(sn_parcel), NULL);
    ROW(sn_store_load, H(store), IN("x"), H(device), IN("x"), NULL, 0, OUT(sn_parcel), NULL);
    ROW(sn_store_set_wait_callback, H(store), NULL, NULL);
    ROW(sn_store_remove, H(store), IN("x"), 0);
    ROW(sn_store_park, H(store), IN("x"), 0);
    ROW(sn_store_watch, H(store), IN("x"), 0, FD);
    ROW(sn_store_list, H(store), 0, IN("") ? ignore_entry : NULL, NULL);
    ROW(sn_store_observe, H(store), 0, INFO(sn_store_stats));
    ROW(sn_store_attach, H(store), IN("x"), (sn_device){0}, 0, OUT(sn_attached));
    ROW(sn_attached_release, H(attached));
    ROW(sn_attached_get_tensor, H(attached), IN("data"), OUT(sn_buffer), NULL);
    ROW(sn_attached_parcel, H(attached), NULL, NULL);
    ROW(sn_attached_use_on, H(attached), H(stream));
    ROW(sn_attached_update, H(attached), 0, NULL);
    ROW(sn_attached_sleep, H(attached), 0);
    ROW(sn_attached_wake, H(attached), 0, NULL);
}

static struct things make_things(void) {
    struct things made = {device, new_stream(), .buffer = new_buffer(SN_MEMORY_SHARED, KiB),
                          .pool = new_shareable_pool(), .parcel = new_parcel()};
    OK(sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &made.event));
    OK(sn_range_reserve(device, 2 * MiB, 0, &made.range));
    OK(sn_physical_create(device, 2 * MiB, NULL, &made.physical));
    OK(sn_library_load_file(device, kernels_path(), &made.library));
    OK(sn_library_kernel(made.library, "count_threads", &made.kernel));
    OK(sn_capture_begin(made.stream));
    OK(sn_capture_end(made.stream, &made.graph));
    OK(sn_graph_instantiate(made.graph, &made.executable));
    OK(sn_listener_create("listener", NULL, &made.listener));
    OK(sn_producer_create(device, "frames", 1, NULL, &made.producer));
    OK(sn_consumer_open("frames", NULL, PATIENCE, &made.consumer));
    OK(sn_array_create(device, FORMAT(.width = 1), NULL, &made.array));
    OK(sn_texture_create(made.array, NULL, &made.texture));
    OK(sn_surface_create(made.array, 0, &made.surface));
    OK(sn_external_import_semaphore(device, STDERR_FILENO, SN_SEMAPHORE_BINARY, &made.semaphore));
    OK(sn_gl_register_buffer(device, 1, NULL, &made.gl));
    OK(sn_device_split(device, 8, &made.partition, 1, NULL));
    OK(sn_store_server_create(NULL, NULL, &made.store_server));
    OK(sn_store_open(NULL, PATIENCE, &made.store));
    put_seed(made.store, "attached", 1);
    OK(sn_store_attach(made.store, "attached", device, PATIENCE, &made.attached));
    OK(sn_memory_region_create(device, &made.memory_region));
    return made;
}

static void release_things(struct things things) {
    OK(sn_release(things.stream) | sn_release(things.event) | sn_release(things.buffer) | sn_release(things.pool) |
       sn_release(things.range) | sn_release(things.physical) | sn_release(things.library) | sn_release(things.kernel) |
       sn_release(things.graph) | sn_release(things.executable) | sn_release(things.parcel) |
       sn_release(things.listener) | sn_release(things.producer) | sn_release(things.consumer) |
       sn_release(things.array) | sn_release(things.texture) | sn_release(things.surface) |
       sn_release(things.semaphore) | sn_release(things.gl) | sn_release(things.partition));
    OK(sn_release(things.attached) | sn_release(things.store) | sn_release(things.store_server) |
       sn_release(things.memory_region));
    finish_gl_releases();
}

static void misuse_everything(void) {
    misuse_runtime();
    misuse_memory();
    misuse_details();
    misuse_graphs();
    misuse_sharing();
    misuse_images();
    misuse_store();
}

TEST(every_function_refuses_misuse_and_forked_children) {
    use_stand_ins();
    release_things(dead = make_things());
    dead.device.id += UINT64_C(1) << 24; /* A device is never released, so this is one of another generation. */
    live = make_things();                /* They take over the dead ones' slots. */
    pid_t child = fork();
    in_forked_child = child == 0;
    misuse_everything();
    if (in_forked_child)
        _exit(0);
    peer_finish((struct peer){child, -1});
    release_things(live);

    for (const char *const *function = (const char *[]){PUBLIC_FUNCTIONS, NULL}; *function; function++) {
        char wanted[80];
        snprintf(wanted, sizeof wanted, " %s ", *function);
        if (!strstr(functions_seen, wanted))
            fail_test(__FILE__, __LINE__, "%s is not in the table", *function);
    }
}

COLD_TEST(every_status_has_its_name) {
    CHECK(strcmp(sn_last_error(), "") == 0 && strcmp(sn_status_name(SN_PEER_GONE), "SN_PEER_GONE") == 0);
    for (int status = SN_OK; status <= SN_OUTCOME_UNKNOWN + 1; status++)
        EQUAL(strncmp(sn_status_name((sn_status)status), "SN_", 3) == 0, status <= SN_OUTCOME_UNKNOWN);
}

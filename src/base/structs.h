/* Reading and filling the public structs that begin with `struct_size`. The caller may have been built against older or
 * newer headers than the library, so its struct may be shorter or longer than ours. */
#pragma once

#include "base/status.h"

/* The size that each struct had in the first release that had it, which is the smallest that a caller may state. Add a
 * line for a new struct, and never change one. */
enum {
    FIRST_SIZE_sn_array_options = 8,
    FIRST_SIZE_sn_buffer_info = 40,
    FIRST_SIZE_sn_channel_stats = 2088,
    FIRST_SIZE_sn_compile_options = 32,
    FIRST_SIZE_sn_consumer_options = 32,
    FIRST_SIZE_sn_description = 344,
    FIRST_SIZE_sn_device_info = 456,
    FIRST_SIZE_sn_entry_info = 64,
    FIRST_SIZE_sn_event_options = 8,
    FIRST_SIZE_sn_export_options = 12,
    FIRST_SIZE_sn_external_options = 32,
    FIRST_SIZE_sn_format = 28,
    FIRST_SIZE_sn_frame_info = 64,
    FIRST_SIZE_sn_gl_options = 12,
    FIRST_SIZE_sn_import_options = 16,
    FIRST_SIZE_sn_item_info = 48,
    FIRST_SIZE_sn_launch_config = 52,
    FIRST_SIZE_sn_listener_options = 12,
    FIRST_SIZE_sn_load_options = 32,
    FIRST_SIZE_sn_memory_region_info = 32,
    FIRST_SIZE_sn_node_spec = 112,
    FIRST_SIZE_sn_partition_info = 16,
    FIRST_SIZE_sn_physical_info = 32,
    FIRST_SIZE_sn_physical_options = 8,
    FIRST_SIZE_sn_pointer_info = 32,
    FIRST_SIZE_sn_pointer_options = 16,
    FIRST_SIZE_sn_pool_info = 40,
    FIRST_SIZE_sn_pool_options = 16,
    FIRST_SIZE_sn_producer_options = 32,
    FIRST_SIZE_sn_put_options = 24,
    FIRST_SIZE_sn_save_options = 24,
    FIRST_SIZE_sn_sleep_options = 8,
    FIRST_SIZE_sn_store_server_options = 24,
    FIRST_SIZE_sn_store_stats = 40,
    FIRST_SIZE_sn_stream_options = 12,
    FIRST_SIZE_sn_tensor_info = 160,
    FIRST_SIZE_sn_texture_options = 72,
    FIRST_SIZE_sn_wrap_options = 24,
};

/* Declares `name` as a copy of the caller's struct. The fields that the caller lacks are zero, as are all of them if
 * `theirs` is null. A field that we lack must be zero, or the call returns SN_UNSUPPORTED. */
#define READ_STRUCT(type, name, theirs)                    \
    type name;                                             \
    if ((theirs) && (theirs)->struct_size == sizeof(type)) \
        name = *(theirs);                                  \
    else                                                   \
        TRY(read_struct(&(name), sizeof(type), theirs, FIRST_SIZE_##type, #type))

/* To fill the caller's struct, clear it, fill a struct of our own, and write that over it. Never assign to a field of
 * the caller's struct, which may be too short to have that field. */
#define CLEAR_STRUCT(type, theirs) TRY(clear_struct(theirs, FIRST_SIZE_##type, #type))
#define WRITE_STRUCT(theirs, ours) write_struct(theirs, &(ours), sizeof(ours))

/* Begins a public function that fills the caller's struct, which stays zeroed if the function fails. */
#define BEGIN_WITH_STRUCT(type, theirs) \
    BEGIN();                            \
    CLEAR_STRUCT(type, theirs)

sn_status read_struct(void *ours, size_t size, const void *theirs, size_t first_size, const char *type);
sn_status clear_struct(void *theirs, size_t first_size, const char *type);
void write_struct(void *theirs, const void *ours, size_t size);

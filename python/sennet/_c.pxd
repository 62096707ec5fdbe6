# The part of the C library that the binding uses. The compiler takes the layouts from the headers.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef extern from "<sennet/sennet.h>" nogil:
    ctypedef bint c_bool "bool"
    enum:
        SN_FOREVER, SN_MAX_RANK, SN_MAX_CONSUMERS, SN_MAX_DESCRIPTION_SIZE, SN_MAX_SOURCES
        SN_EVENT_NO_TIMING, SN_EVENT_INTERPROCESS

    ctypedef enum sn_status:
        SN_OK, SN_TIMEOUT, SN_INTERRUPTED, SN_BAD_HANDLE, SN_OUT_OF_RANGE, SN_LIMIT, SN_NOT_FOUND, SN_DEVICE_FAULT
        SN_OUTCOME_UNKNOWN, SN_CLOSED, SN_PEER_GONE, SN_IN_USE
    ctypedef enum sn_memory:
        SN_MEMORY_PINNED
    ctypedef enum sn_item_kind:
        SN_ITEM_BYTES, SN_ITEM_BUFFER, SN_ITEM_EVENT
    ctypedef enum sn_arg_kind:
        SN_ARG_VALUE
    ctypedef enum sn_element:
        pass

    ctypedef struct sn_device:
        uint64_t id
    ctypedef struct sn_stream:
        uint64_t id
    ctypedef struct sn_event:
        uint64_t id
    ctypedef struct sn_buffer:
        uint64_t id
    ctypedef struct sn_library:
        uint64_t id
    ctypedef struct sn_kernel:
        uint64_t id
    ctypedef struct sn_parcel:
        uint64_t id
    ctypedef struct sn_listener:
        uint64_t id
    ctypedef struct sn_producer:
        uint64_t id
    ctypedef struct sn_consumer:
        uint64_t id
    ctypedef struct sn_store_server:
        uint64_t id
    ctypedef struct sn_store:
        uint64_t id
    ctypedef struct sn_attached:
        uint64_t id
    ctypedef struct sn_memory_region:
        uint64_t id

    const char *sn_version()
    const char *sn_status_name(sn_status)
    const char *sn_last_error()
    void sn_release_if_live(const void *)
    sn_status sn_driver_name(const char **)

    ctypedef struct sn_uuid:
        uint8_t bytes[16]
    ctypedef struct sn_device_info:
        uint32_t struct_size
        int32_t ordinal, compute_major, compute_minor
        sn_uuid uuid
        char name[256]
    sn_status sn_device_count(int *)
    sn_status sn_device_get(int, sn_device *)
    sn_status sn_device_describe(sn_device, sn_device_info *)
    sn_status sn_device_memory(sn_device, size_t *, size_t *)

    ctypedef struct sn_stream_options:
        uint32_t struct_size
        int32_t priority
    sn_status sn_stream_create(sn_device, const sn_stream_options *, sn_stream *)
    sn_status sn_stream_borrow(sn_device, void *, sn_stream *)
    sn_status sn_stream_retain(sn_stream, sn_stream *)
    sn_status sn_stream_device(sn_stream, sn_device *)
    sn_status sn_stream_native(sn_stream, void **)
    sn_status sn_stream_synchronize(sn_stream, int)
    sn_status sn_stream_wait_event(sn_stream, sn_event)
    sn_status sn_stream_wait_buffer(sn_stream, sn_buffer)

    ctypedef struct sn_event_options:
        uint32_t struct_size, flags
    sn_status sn_event_create(sn_device, const sn_event_options *, sn_event *)
    sn_status sn_event_retain(sn_event, sn_event *)
    sn_status sn_event_record(sn_event, sn_stream)
    sn_status sn_event_synchronize(sn_event, int)
    sn_status sn_event_elapsed_ms(sn_event, sn_event, float *)

    ctypedef struct sn_buffer_info:
        uint32_t struct_size, read_only
        sn_memory kind
        sn_device device
        uint64_t size
    ctypedef struct sn_wrap_options:
        uint32_t struct_size
        void (*done)(void *) noexcept nogil
        void *argument
    ctypedef struct sn_pointer_info:
        uint32_t struct_size
        sn_memory kind
        sn_device device
        void *base
    sn_status sn_buffer_create(sn_device, sn_memory, size_t, sn_buffer *)
    sn_status sn_buffer_wrap(sn_device, void *, size_t, const sn_wrap_options *, sn_buffer *)
    sn_status sn_buffer_slice(sn_buffer, size_t, size_t, sn_buffer *)
    sn_status sn_buffer_describe(sn_buffer, sn_buffer_info *)
    sn_status sn_buffer_address(sn_buffer, sn_stream, void **)
    sn_status sn_buffer_host(sn_buffer, void **)
    sn_status sn_buffer_synchronize(sn_buffer, int)
    sn_status sn_buffer_fill(sn_buffer, uint8_t, sn_stream)
    sn_status sn_buffer_copy(sn_buffer, sn_buffer, sn_stream)
    sn_status sn_buffer_download(void *, sn_buffer, size_t, sn_stream)
    sn_status sn_buffer_upload(sn_buffer, const void *, size_t, sn_stream)
    sn_status sn_pointer_describe(const void *, sn_pointer_info *)

    ctypedef struct sn_launch_config:
        uint32_t struct_size
        uint32_t grid[3]
        uint32_t block[3]
    ctypedef struct sn_arg:
        const void *value
        uint32_t size
        sn_arg_kind kind
    ctypedef struct sn_args:
        const sn_arg *items
        size_t count
    sn_status sn_library_load_file(sn_device, const char *, sn_library *)
    sn_status sn_library_kernel(sn_library, const char *, sn_kernel *)
    sn_status sn_launch(sn_kernel, const sn_launch_config *, sn_stream, sn_args)

    ctypedef struct sn_export_options:
        uint32_t struct_size, read_only, no_wait
    ctypedef struct sn_import_options:
        uint32_t struct_size, allow_stream_wait, allow_record
    ctypedef struct sn_item_info:
        uint32_t struct_size
        sn_item_kind kind
        const char *name
        sn_uuid device
    ctypedef struct sn_listener_options:
        uint32_t struct_size, allow_group, group
    sn_status sn_device_find(sn_uuid, sn_device *)
    sn_status sn_parcel_create(sn_parcel *)
    sn_status sn_parcel_put_event(sn_parcel, const char *, sn_event)
    sn_status sn_parcel_put_bytes(sn_parcel, const char *, const void *, size_t)
    sn_status sn_parcel_get_event(sn_parcel, const char *, const sn_import_options *, sn_event *)
    sn_status sn_parcel_get_bytes(sn_parcel, const char *, const void **, size_t *)
    sn_status sn_parcel_count(sn_parcel, size_t *)
    sn_status sn_parcel_item(sn_parcel, size_t, sn_item_info *)
    sn_status sn_parcel_send(sn_parcel, int, int)
    sn_status sn_parcel_receive(int, int, sn_parcel *)
    sn_status sn_listener_create(const char *, const sn_listener_options *, sn_listener *)
    sn_status sn_listener_accept(sn_listener, int, int *)
    sn_status sn_listener_descriptor(sn_listener, int *)
    sn_status sn_listener_connect(const char *, int, int *)

    ctypedef struct sn_dlpack_type:
        uint8_t code, bits
        uint16_t lanes
    const char *sn_element_name(sn_element)
    size_t sn_element_size(sn_element)
    sn_dlpack_type sn_element_dlpack(sn_element)
    sn_status sn_shape_strides(sn_element, size_t, const uint64_t *, int64_t *)
    sn_status sn_shape_extent(sn_element, size_t, const uint64_t *, const int64_t *, int64_t *, int64_t *)

    const char *SN_PARCEL_ARRAYS
    ctypedef struct sn_tensor_info:
        uint32_t struct_size, rank, read_only, strided
        sn_element element
        uint64_t offset
        uint64_t shape[SN_MAX_RANK]
        int64_t strides[SN_MAX_RANK]
    sn_status sn_buffer_create_packed(sn_device, size_t, const uint64_t *, sn_buffer *)
    sn_status sn_parcel_put_tensor(
        sn_parcel, const char *, sn_buffer, const sn_tensor_info *, const sn_export_options *
    )
    sn_status sn_parcel_get_tensor(sn_parcel, const char *, const sn_import_options *, sn_buffer *, sn_tensor_info *)
    sn_status sn_parcel_put_metadata(sn_parcel, const char *, const char *)
    sn_status sn_parcel_metadata(sn_parcel, size_t, const char **, const char **)

    ctypedef struct sn_load_options:
        uint32_t struct_size, read_only
        c_bool (*filter)(const char *, void *) noexcept nogil
        c_bool (*progress)(uint64_t, uint64_t, void *) noexcept nogil
        void *argument
    ctypedef struct sn_save_options:
        uint32_t struct_size
        c_bool (*progress)(uint64_t, uint64_t, void *) noexcept nogil
        void *argument
    sn_status sn_parcel_load(sn_device, const char *, const sn_load_options *, sn_parcel *)
    sn_status sn_parcel_save_with(sn_parcel, const char *, const sn_save_options *)

    ctypedef struct sn_part:
        char name[112]
        uint64_t offset
        sn_element element
        uint32_t rank
        uint64_t shape[SN_MAX_RANK]
        uint64_t strides[SN_MAX_RANK]
    ctypedef struct sn_frame_info:
        uint32_t struct_size, part_count
        const sn_part *parts
        const void *user
        uint64_t user_size, size, sequence, missed, deliveries
        int64_t time_ns
    ctypedef struct sn_description:
        uint32_t struct_size, size, rank
        const void *bytes
        char media_type[256]
        sn_element element
        uint64_t shape[SN_MAX_RANK]
    ctypedef struct sn_producer_options:
        uint32_t struct_size, slots, loans, max_parts, max_user_size, keep_last, allow_group, group
        uint32_t queue, max_deliveries
        const sn_description *description
    ctypedef struct sn_consumer_options:
        uint32_t struct_size, latest, max_held, writable, reconnect, worker
        sn_device device
    ctypedef struct sn_consumer_stats:
        int32_t process
        uint16_t latest, writable
        uint64_t lag, held, missed
    ctypedef struct sn_consumer_details:
        uint32_t worker, blocking
        uint64_t received, redelivered
        int64_t age_ns
    ctypedef struct sn_channel_stats:
        uint32_t struct_size, slots, max_parts, max_user_size, consumer_count, full, queue
        uint64_t frame_size, published, device_bytes, waiting, finished, dropped, redelivered
        int32_t process
        sn_consumer_stats consumers[SN_MAX_CONSUMERS]
        sn_consumer_details details[SN_MAX_CONSUMERS]
    sn_status sn_producer_create(sn_device, const char *, size_t, const sn_producer_options *, sn_producer *)
    sn_status sn_producer_fail(sn_producer, const char *)
    sn_status sn_producer_await_consumers(sn_producer, int, int)
    sn_status sn_producer_loan(sn_producer, int, sn_buffer *)
    sn_status sn_producer_publish_numbered(sn_producer, sn_buffer, const sn_frame_info *, uint64_t *)
    sn_status sn_producer_drain(sn_producer, int)
    sn_status sn_producer_take_dropped(sn_producer, uint64_t *, size_t, size_t *)
    sn_status sn_producer_descriptor(sn_producer, int *)
    sn_status sn_producer_stats(sn_producer, sn_channel_stats *)
    sn_status sn_consumer_open(const char *, const sn_consumer_options *, int, sn_consumer *)
    sn_status sn_consumer_receive(sn_consumer, int, sn_buffer *, sn_frame_info *)
    sn_status sn_consumer_receive_any(const sn_consumer *, size_t, int, size_t *, sn_buffer *, sn_frame_info *)
    sn_status sn_frame_finish(sn_buffer, int)
    sn_status sn_frame_hand_back(sn_buffer)
    sn_status sn_consumer_descriptor(sn_consumer, int *)
    sn_status sn_consumer_device(sn_consumer, sn_device *)
    sn_status sn_consumer_interrupt(sn_consumer)
    sn_status sn_consumer_description(sn_consumer, sn_description *, void *, size_t)
    sn_status sn_channel_description(const char *, int, sn_description *, void *, size_t)
    sn_status sn_channel_observe(const char *, int, sn_channel_stats *)

    const uint64_t SN_STORE_MISSING
    ctypedef struct sn_store_server_options:
        uint32_t struct_size, allow_group, group
        uint64_t max_bytes
    ctypedef struct sn_put_options:
        uint32_t struct_size, in_place, writable
        uint64_t replaces
    ctypedef struct sn_entry_info:
        int state
        const char *key
        uint64_t version, size
        sn_uuid device
        uint32_t writable, holder_count
        const int32_t *holders
    ctypedef struct sn_store_stats:
        uint32_t struct_size, key_count, client_count
        int32_t process
        uint64_t device_bytes, parked_bytes, max_bytes
    sn_status sn_store_server_create(const char *, const sn_store_server_options *, sn_store_server *)
    sn_status sn_store_server_wait(sn_store_server, int)
    sn_status sn_store_open(const char *, int, sn_store *)
    sn_status sn_store_set_wait_callback(sn_store, c_bool (*)(void *) noexcept nogil, void *)
    sn_status sn_store_put(sn_store, const char *, sn_parcel, const sn_put_options *, int, uint64_t *)
    sn_status sn_store_get(sn_store, const char *, uint64_t, int, sn_parcel *, uint64_t *)
    sn_status sn_store_get_or_make(
        sn_store, const char *, sn_status (*)(void *, sn_parcel *) noexcept nogil, void *, int, sn_parcel *, uint64_t *
    )
    sn_status sn_store_load(
        sn_store, const char *, sn_device, const char *, const sn_load_options *, int, sn_parcel *, uint64_t *
    )
    sn_status sn_store_remove(sn_store, const char *, int)
    sn_status sn_store_park(sn_store, const char *, int)
    sn_status sn_store_watch(sn_store, const char *, uint64_t, int *)
    sn_status sn_store_list(sn_store, int, void (*)(const sn_entry_info *, void *) noexcept nogil, void *)
    sn_status sn_store_observe(sn_store, int, sn_store_stats *)
    sn_status sn_store_attach(sn_store, const char *, sn_device, int, sn_attached *)
    sn_status sn_attached_get_tensor(sn_attached, const char *, sn_buffer *, sn_tensor_info *)
    sn_status sn_attached_parcel(sn_attached, sn_parcel *, uint64_t *)
    sn_status sn_attached_use_on(sn_attached, sn_stream)
    sn_status sn_attached_update(sn_attached, int, uint64_t *)
    sn_status sn_attached_sleep(sn_attached, int)
    sn_status sn_attached_wake(sn_attached, int, uint64_t *)

    ctypedef struct sn_sleep_options:
        uint32_t struct_size, discard
    ctypedef struct sn_memory_region_info:
        uint32_t struct_size, is_asleep
        uint64_t size, host_size
    sn_status sn_memory_region_create(sn_device, sn_memory_region *)
    sn_status sn_memory_region_sleep(sn_memory_region, const sn_sleep_options *, int)
    sn_status sn_memory_region_wake(sn_memory_region, int)
    sn_status sn_memory_region_trim(sn_memory_region)
    sn_status sn_memory_region_describe(sn_memory_region, sn_memory_region_info *)

/** @file
 * Parcels: named buffers, pools, events and bytes, handed to another process with no copy of the GPU's memory.
 *
 * What is in a parcel stays alive while any process holds the parcel or anything taken from it, so the sender may
 * release its own handles at once. Receiving, listing and sending on do not start CUDA. */
#ifndef SENNET_PARCEL_H
#define SENNET_PARCEL_H

#include <sennet/device.h>

/* The limits of one parcel. Passing one is SN_LIMIT when putting, and SN_BAD_MESSAGE when receiving. */
#define SN_PARCEL_MAX_NAME 255         /**< Bytes in a name, which has at least one. */
#define SN_PARCEL_MAX_ITEMS 65536      /**< Named things. */
#define SN_PARCEL_MAX_DESCRIPTORS 4096 /**< One for each allocation, event and step of growth, and two for a pool. */
#define SN_PARCEL_MAX_SIZE (64 << 20)  /**< Bytes on the wire: names, plain bytes, and a record for each thing. */

/** Makes an empty parcel. It needs no device. */
SN_API sn_status sn_parcel_create(sn_parcel *out);

/** What was taken from the parcel stays valid. */
SN_EXPORT sn_status sn_parcel_release(sn_parcel parcel);

typedef struct sn_export_options {
    uint32_t struct_size;
    uint32_t read_only; /**< Nonzero makes importers map it read-only. Only SN_ROUTE_VIRTUAL can. */
    uint32_t no_wait;   /**< Nonzero skips the wait for queued work. Use it for later slices of one buffer, or when the
                           importer waits for an event. */
} sn_export_options;

/** Adds a buffer, after waiting for the work queued on it. A name that is taken is SN_IN_USE.
 *
 * The memory decides the route: see sn_route. Any other memory is SN_UNSUPPORTED. An imported buffer can be passed on.
 * The importer can reach the whole allocation that a slice is in. */
SN_API sn_status sn_parcel_put_buffer(sn_parcel parcel, const char *name, sn_buffer buffer,
                                      const sn_export_options *options);

/** Adds a shareable pool. A pool's buffers bring it along by themselves. */
SN_API sn_status sn_parcel_put_pool(sn_parcel parcel, const char *name, sn_pool pool);

/** Adds an SN_EVENT_INTERPROCESS event. Its creator may record it before or after sending. An importer may record it
 * only if it asks for `allow_record`. */
SN_API sn_status sn_parcel_put_event(sn_parcel parcel, const char *name, sn_event event);

/** Adds a copy of host bytes. */
SN_API sn_status sn_parcel_put_bytes(sn_parcel parcel, const char *name, const void *bytes, size_t size);

typedef struct sn_import_options {
    uint32_t struct_size;
    /** Nonzero allows sn_stream_wait_event() on an event. If its recorder dies first, that stream never runs again. */
    uint32_t allow_stream_wait;
    sn_device device; /**< Another GPU to use a buffer from, by peer access. By default, the one that it is on. */
    /** Nonzero allows sn_event_record() on an event, so that its creator can wait for this process's work. */
    uint32_t allow_record;
    uint32_t reserved; /**< Leave it 0. */
} sn_import_options;

/** Each of these gives a new handle. However many buffers lie in one allocation, a process imports it once.
 *
 * They return SN_NOT_FOUND for an unknown name, SN_NO_DEVICE if this process cannot see the GPU, and SN_PEER_GONE if
 * the exporter has died and the route does not survive that. The exporter must read a note about each import, so if it
 * is stopped, imports give SN_TIMEOUT once some hundreds of notes are waiting. */
SN_API sn_status sn_parcel_get_buffer(sn_parcel parcel, const char *name, const sn_import_options *options,
                                      sn_buffer *out);
SN_API sn_status sn_parcel_get_pool(sn_parcel parcel, const char *name, sn_pool *out);
SN_API sn_status sn_parcel_get_event(sn_parcel parcel, const char *name, const sn_import_options *options,
                                     sn_event *out);

/** Points to the parcel's own copy, which is aligned for any type and valid while you hold the parcel. */
SN_API sn_status sn_parcel_get_bytes(sn_parcel parcel, const char *name, const void **bytes, size_t *size);

typedef enum sn_item_kind { SN_ITEM_BYTES = 0, SN_ITEM_BUFFER = 1, SN_ITEM_POOL = 2, SN_ITEM_EVENT = 3 } sn_item_kind;

typedef enum sn_route {
    SN_ROUTE_NONE = 0,    /**< Plain bytes. */
    SN_ROUTE_VIRTUAL = 1, /**< SN_MEMORY_SHARED, growable buffers, and mappings of exportable physical memory. */
    SN_ROUTE_POOL = 2,    /**< Shareable pools and their buffers. */
    SN_ROUTE_LEGACY = 3   /**< SN_MEMORY_LEGACY, wrapped cudaMalloc memory, and events. */
} sn_route;

typedef struct sn_item_info {
    uint32_t struct_size;
    sn_item_kind kind;
    sn_route route;
    uint32_t read_only;
    const char *name; /**< Valid while you hold the parcel. */
    uint64_t size;    /**< Of a buffer or of bytes. */
    sn_uuid device;   /**< Zero for bytes. */
} sn_item_info;

/** Counts the items, of all kinds. */
SN_API sn_status sn_parcel_count(sn_parcel parcel, size_t *out);

/** Fills `info`, whose `struct_size` you have set. Items are in the order that they were put in. */
SN_API sn_status sn_parcel_item(sn_parcel parcel, size_t index, sn_item_info *info);

/** Sends the parcel, which stays yours, over a connected SOCK_STREAM or SOCK_SEQPACKET socket.
 *
 * One thread at a time may send on a socket, and one receive. SN_TIMEOUT means that nothing was sent, so you may try
 * again. Besides a full socket, the call waits out Linux's limit on descriptors that are sent but not yet received,
 * which is `ulimit -n` for each user.
 *
 * Once begun, a parcel goes on for as long as it keeps moving. If it stands still for `timeout_ms`, or a second if that
 * is longer, the socket is shut down, so that no half parcel is ever read as a whole one, and the status is
 * SN_PEER_GONE. A peer that has closed its socket gives SN_CLOSED. */
SN_API sn_status sn_parcel_send(sn_parcel parcel, int unix_socket, int timeout_ms);

/** Receives one parcel, with timeouts as for sending. A peer that closed between parcels gives SN_CLOSED.
 *
 * If this process has no room for the parcel's descriptors, the status is SN_LIMIT and the parcel stays in the socket,
 * so call again once there is room. A parcel that is cut short or malformed gives SN_BAD_MESSAGE, and one of a later
 * version SN_UNSUPPORTED. After any failure but SN_TIMEOUT and SN_LIMIT, the socket is of no more use. */
SN_API sn_status sn_parcel_receive(int unix_socket, int timeout_ms, sn_parcel *out);

#endif

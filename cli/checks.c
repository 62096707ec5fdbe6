/* A side waits for the other only by reading their socket, and a side that fails records why before its socket closes.
 * So neither is left waiting, and the first failure that is recorded is always the cause. */
#include "checks.h"

#include <errno.h>
#include <sennet/sennet.h>
#include <stdlib.h>
#include <unistd.h>

#include "report.h"

/* The shared bytes start inside their allocation and cross a 2 MiB page, since each route handles those in its own way.
 */
enum { OFFSET = 4352, SIZE = 3 << 20, WHOLE = OFFSET + SIZE, FIRST_STEP = 1 << 20 };
enum { SLOTS = 2, FRAMES = SLOTS + 1 };
enum { OFFER, REPLY };

/* This memory is not static, because the kernel kills a program whose static data exceeds `ulimit -d` as it starts. A
 * side's process ends with its check, so the memory is never freed. */
static uint8_t *host;

static bool allocate_host(void) {
    host = host ? host : malloc(SIZE);
    return host || fail_system(ENOMEM, "cannot hold the test pattern");
}

static bool notify_peer(const struct side *side) {
    return write(side->socket, "", 1) == 1 || fail("the other process has gone");
}

static bool await_peer(const struct side *side) {
    return read(side->socket, &(char){0}, 1) == 1 || fail("the other process has gone");
}

static uint8_t pattern(const struct side *side, unsigned round, uint32_t offset) {
    uint32_t mixed = (offset ^ (side->seed * FRAMES + round) * 0x9E3779B1U) * 0x85EBCA6BU;
    return (uint8_t)((mixed ^ mixed >> 15) * 0xC2B2AE35U >> 24);
}

static bool write_pattern(const struct side *side, sn_buffer buffer, unsigned round) {
    if (!allocate_host())
        return false;
    for (uint32_t i = 0; i < SIZE; i++)
        host[i] = pattern(side, round, i);
    return ok(sn_buffer_upload(buffer, host, SIZE, side->stream));
}

static bool verify_pattern(const struct side *side, sn_buffer buffer, unsigned round) {
    if (!allocate_host() || !ok(sn_buffer_download(host, buffer, SIZE, side->stream)))
        return false;
    for (uint32_t i = 0; i < SIZE; i++)
        if (host[i] != pattern(side, round, i))
            return fail("byte %u is 0x%02x, but the other process wrote 0x%02x", i, host[i], pattern(side, round, i));
    return true;
}

static bool listen_by_name(const struct side *side) {
    SN_SCOPED sn_listener listener = {0};
    int socket;
    if (!ok(sn_listener_create(side->name, NULL, &listener)) || !notify_peer(side) || !await_peer(side) ||
        !ok(sn_listener_accept(listener, SN_FOREVER, &socket)))
        return false;
    close(socket);
    return notify_peer(side);
}

static bool connect_by_name(const struct side *side) {
    int socket;
    if (!await_peer(side) || !ok(sn_listener_connect(side->name, 0, &socket)))
        return false;
    bool succeeded = notify_peer(side) && await_peer(side);
    close(socket);
    return succeeded;
}

/* The importer writes a reply into the memory, which shows that it has the memory itself and not a copy. */
static bool offer(const struct side *side, sn_buffer whole, bool read_only) {
    sn_export_options options = {.struct_size = sizeof options, .read_only = read_only};
    SN_SCOPED sn_buffer part = {0};
    SN_SCOPED sn_parcel parcel = {0};
    return ok(sn_buffer_slice(whole, OFFSET, SIZE, &part)) && write_pattern(side, part, OFFER) &&
           ok(sn_parcel_create(&parcel)) && ok(sn_parcel_put_buffer(parcel, "memory", part, &options)) &&
           ok(sn_parcel_send(parcel, side->socket, SN_FOREVER)) && await_peer(side) &&
           verify_pattern(side, part, read_only ? OFFER : REPLY);
}

static bool offer_new(const struct side *side, sn_memory kind, bool read_only) {
    SN_SCOPED sn_buffer buffer = {0};
    return ok(sn_buffer_create(side->device, kind, WHOLE, &buffer)) && offer(side, buffer, read_only);
}

static bool offer_virtual(const struct side *side) {
    return offer_new(side, SN_MEMORY_SHARED, false);
}

static bool offer_read_only(const struct side *side) {
    return offer_new(side, SN_MEMORY_SHARED, true);
}

static bool offer_legacy(const struct side *side) {
    return offer_new(side, SN_MEMORY_LEGACY, false);
}

static bool offer_growable(const struct side *side) {
    SN_SCOPED sn_buffer buffer = {0};
    return ok(sn_buffer_create_growable(side->device, FIRST_STEP, WHOLE, &buffer)) &&
           ok(sn_buffer_resize(buffer, WHOLE, SN_FOREVER)) && offer(side, buffer, false);
}

static bool offer_pooled(const struct side *side) {
    sn_pool_options options = {.struct_size = sizeof options, .shareable = true};
    SN_SCOPED sn_pool pool = {0};
    SN_SCOPED sn_buffer buffer = {0};
    return ok(sn_pool_create(side->device, &options, &pool)) &&
           ok(sn_pool_allocate(pool, WHOLE, side->stream, &buffer)) && offer(side, buffer, false);
}

static bool take(const struct side *side, sn_buffer *buffer) {
    SN_SCOPED sn_parcel parcel = {0};
    return ok(sn_parcel_receive(side->socket, SN_FOREVER, &parcel)) &&
           ok(sn_parcel_get_buffer(parcel, "memory", NULL, buffer)) && verify_pattern(side, *buffer, OFFER);
}

static bool take_writable(const struct side *side) {
    SN_SCOPED sn_buffer buffer = {0};
    return take(side, &buffer) && write_pattern(side, buffer, REPLY) && notify_peer(side);
}

static bool take_read_only(const struct side *side) {
    SN_SCOPED sn_buffer buffer = {0};
    return take(side, &buffer) &&
           (sn_buffer_fill(buffer, 0, side->stream) == SN_DENIED || fail("a write to the memory was not refused")) &&
           notify_peer(side);
}

static void hold_stream(void *side) {
    await_peer(side);
}

/* An event that is not shared at all reads as finished, so the stream is held until the importer has seen it pending.
 */
static bool record_event(const struct side *side) {
    sn_event_options options = {.struct_size = sizeof options, .flags = SN_EVENT_INTERPROCESS};
    SN_SCOPED sn_event event = {0};
    SN_SCOPED sn_parcel parcel = {0};
    return ok(sn_event_create(side->device, &options, &event)) && ok(sn_parcel_create(&parcel)) &&
           ok(sn_parcel_put_event(parcel, "event", event)) && ok(sn_parcel_send(parcel, side->socket, SN_FOREVER)) &&
           await_peer(side) && ok(sn_stream_call(side->stream, hold_stream, (void *)side)) &&
           ok(sn_event_record(event, side->stream)) && notify_peer(side) &&
           ok(sn_stream_synchronize(side->stream, SN_FOREVER)) && await_peer(side);
}

static bool await_event(const struct side *side) {
    SN_SCOPED sn_parcel parcel = {0};
    SN_SCOPED sn_event event = {0};
    bool finished;
    return ok(sn_parcel_receive(side->socket, SN_FOREVER, &parcel)) &&
           ok(sn_parcel_get_event(parcel, "event", NULL, &event)) && notify_peer(side) && await_peer(side) &&
           ok(sn_event_query(event, &finished)) && (!finished || fail("the event fired before its work had run")) &&
           notify_peer(side) && ok(sn_event_synchronize(event, SN_FOREVER)) && notify_peer(side);
}

static bool produce(const struct side *side) {
    sn_producer_options options = {.struct_size = sizeof options, .slots = SLOTS};
    SN_SCOPED sn_producer producer = {0};
    if (!ok(sn_producer_create(side->device, side->name, SIZE, &options, &producer)) || !notify_peer(side) ||
        !await_peer(side))
        return false;
    for (unsigned round = 0; round < FRAMES; round++) {
        SN_SCOPED sn_buffer frame = {0};
        if (!ok(sn_producer_loan(producer, SN_FOREVER, &frame)) || !write_pattern(side, frame, round) ||
            !ok(sn_producer_publish(producer, frame, NULL)) || !notify_peer(side) || !await_peer(side))
            return false;
    }
    return true;
}

static bool consume(const struct side *side) {
    SN_SCOPED sn_consumer consumer = {0};
    if (!await_peer(side) || !ok(sn_consumer_open(side->name, NULL, SN_FOREVER, &consumer)) || !notify_peer(side))
        return false;
    for (unsigned round = 0; round < FRAMES; round++) {
        SN_SCOPED sn_buffer frame = {0};
        if (!await_peer(side) || !ok(sn_consumer_receive(consumer, SN_FOREVER, &frame, NULL)) ||
            !verify_pattern(side, frame, round) || !notify_peer(side))
            return false;
    }
    return true;
}

static bool put_and_await(const struct side *side, sn_store store) {
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_parcel parcel = {0};
    return ok(sn_buffer_create(side->device, SN_MEMORY_SHARED, SIZE, &buffer)) && write_pattern(side, buffer, OFFER) &&
           ok(sn_parcel_create(&parcel)) && ok(sn_parcel_put_buffer(parcel, "memory", buffer, NULL)) &&
           ok(sn_store_put(store, "key", parcel, NULL, SN_FOREVER, NULL)) && notify_peer(side) && await_peer(side);
}

/* A server that stops with a key leaves its journal behind, so the key is removed after a failure too. */
static bool serve_key(const struct side *side) {
    SN_SCOPED sn_store_server server = {0};
    SN_SCOPED sn_store store = {0};
    if (!ok(sn_store_server_create(side->name, NULL, &server)) || !ok(sn_store_open(side->name, SN_FOREVER, &store)))
        return false;
    bool succeeded = put_and_await(side, store);
    sn_status removal = sn_store_remove(store, "key", SN_FOREVER);
    return succeeded && ok(removal);
}

static bool get_key(const struct side *side) {
    SN_SCOPED sn_store store = {0};
    SN_SCOPED sn_parcel parcel = {0};
    SN_SCOPED sn_buffer buffer = {0};
    return await_peer(side) && ok(sn_store_open(side->name, SN_FOREVER, &store)) &&
           ok(sn_store_get(store, "key", 0, SN_FOREVER, &parcel, NULL)) &&
           ok(sn_parcel_get_buffer(parcel, "memory", NULL, &buffer)) && verify_pattern(side, buffer, OFFER) &&
           notify_peer(side);
}

static bool has_no_pools(const sn_device_info *device) {
    return !device->memory_pools;
}

static bool is_integrated(const sn_device_info *device) {
    return device->integrated;
}

const struct check checks[] = {
    {"names", "the folder of names", "Set SENNET_DIR to a short path, of a folder that this user can write to.", false,
     listen_by_name, connect_by_name},
    {"virtual", "virtual memory", "Update the driver, or share from a pool or SN_MEMORY_LEGACY instead.", true,
     offer_virtual, take_writable},
    {"read-only", "read-only virtual memory", "Fix `virtual` if that fails too. Otherwise export without read_only.",
     true, offer_read_only, take_read_only},
    {"growable", "growable virtual memory", "Fix `virtual` if that fails too. Otherwise allocate the full size.", true,
     offer_growable, take_writable},
    {"pool", "a shareable pool", "Update the driver, or share SN_MEMORY_SHARED instead.", true, offer_pooled,
     take_writable, has_no_pools},
    {"legacy", "legacy memory",
     "Share SN_MEMORY_SHARED instead. In a container, try the host's IPC and PID namespaces.", true, offer_legacy,
     take_writable, is_integrated},
    {"event", "an interprocess event",
     "Use a channel, which needs no events. In a container, try the host's IPC and PID namespaces.", true, record_event,
     await_event},
    {"channel", "a channel", "Fix `names` and `virtual` if they fail too. Otherwise update the driver.", true, produce,
     consume},
    {"store", "a store of its own", "Fix `names` and `virtual` if they fail too. Otherwise update the driver.", true,
     serve_key, get_key},
};

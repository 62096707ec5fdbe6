#include "routes.h"

static void release_owner(void *owner) {
    OK(sn_release((sn_buffer){to_address(owner)}));
}

sn_pool new_shareable_pool(void) {
    sn_pool pool;
    OK(sn_pool_create(device, OPTIONS(sn_pool_options, .shareable = true), &pool));
    return pool;
}

sn_buffer new_shareable(enum route route, size_t size) {
    sn_buffer buffer;
    if (route == SHARED || route == LEGACY)
        return new_buffer(route == SHARED ? SN_MEMORY_SHARED : SN_MEMORY_LEGACY, size);
    if (route == GROWN) {
        OK(sn_buffer_create_growable(device, size / 3, 2 * size, &buffer));
        OK(sn_buffer_resize(buffer, size, 0));
    } else if (route == POOLED) {
        SN_SCOPED sn_pool pool = new_shareable_pool();
        OK(sn_pool_allocate(pool, size, stream, &buffer));
    } else { /* The buffer begins inside its allocation, as a tensor from a caching allocator does. */
        sn_buffer owner = new_shareable(route - WRAPPED_SHARED + GROWN, size + KiB);
        OK(sn_buffer_wrap(device, (char *)address_of(owner) + KiB, size,
                          OPTIONS(sn_wrap_options, .done = release_owner, .argument = to_pointer(owner.id)), &buffer));
    }
    return buffer;
}

sn_parcel new_parcel(void) {
    sn_parcel parcel;
    OK(sn_parcel_create(&parcel));
    return parcel;
}

static const char *name_for(unsigned seed) {
    static char name[16];
    snprintf(name, sizeof name, "%u", seed);
    return name;
}

void put(sn_parcel parcel, unsigned seed, sn_buffer buffer) {
    OK(sn_parcel_put_buffer(parcel, name_for(seed), buffer, NULL));
}

sn_buffer get(sn_parcel parcel, unsigned seed) {
    sn_buffer buffer;
    OK(sn_parcel_get_buffer(parcel, name_for(seed), NULL, &buffer));
    return buffer;
}

sn_parcel parcel_with(unsigned seed, sn_buffer buffer) {
    sn_parcel parcel = new_parcel();
    put(parcel, seed, buffer);
    return parcel;
}

void send_and_release(sn_parcel parcel, int socket) {
    OK(sn_parcel_send(parcel, socket, PATIENCE));
    OK(sn_release(parcel));
}

sn_parcel receive(int socket) {
    sn_parcel parcel;
    OK(sn_parcel_receive(socket, PATIENCE, &parcel));
    return parcel;
}

static void hold_buffers(sn_parcel parcel) {
    sn_buffer buffers[512];
    unsigned seeds[COUNT_OF(buffers)];
    size_t count, total = 0;
    OK(sn_parcel_count(parcel, &count));
    CHECK(count <= COUNT_OF(buffers));
    for (size_t i = 0; i < count; i++) {
        sn_item_info item = {.struct_size = sizeof item};
        OK(sn_parcel_item(parcel, i, &item));
        buffers[i] = get(parcel, seeds[i] = (unsigned)strtoul(item.name, NULL, 10));
        CHECK(size_of(buffers[i]) == item.size && describe(buffers[i]).imported && has_pattern(buffers[i], seeds[i]));
        total += item.size;
    }
    OK(sn_release(parcel));
    tell(PARENT, total);
    hear(PARENT);
    for (size_t i = 0; i < count; i++) {
        CHECK(has_pattern(buffers[i], seeds[i]));
        OK(sn_release(buffers[i]));
    }
    tell(PARENT, 0);
}

PEER(import_parcels) {
    without_pidfd = getenv("WITHOUT_PIDFD");
    tell(PARENT, 0);
    sn_parcel parcel;
    sn_status status;
    while ((status = sn_parcel_receive(PARENT, SN_FOREVER, &parcel)) == SN_OK)
        hold_buffers(parcel);
    EQUAL(status, SN_CLOSED);
}

struct peer start_importer(void) {
    struct peer peer = peer_start(import_parcels);
    hear(peer.socket);
    return peer;
}

size_t import_in(struct peer importer, sn_parcel parcel) {
    OK(sn_parcel_send(parcel, importer.socket, PATIENCE));
    return hear(importer.socket);
}

void release_in(struct peer importer) {
    tell(importer.socket, 0);
    hear(importer.socket);
}

PEER(export_parcels) {
    tell(PARENT, 0);
    for (uint64_t route; read(PARENT, &route, sizeof route) > 0;) {
        SN_SCOPED sn_buffer buffer = new_shareable((enum route)route, MiB);
        write_pattern(buffer, 1, stream);
        send_and_release(parcel_with(1, buffer), PARENT);
    }
}

struct peer start_exporter(void) {
    struct peer peer = peer_start(export_parcels);
    hear(peer.socket);
    return peer;
}

sn_parcel export_from(struct peer exporter, enum route route) {
    tell(exporter.socket, route);
    return receive(exporter.socket);
}

void dismiss(struct peer peer) {
    reclaimer_flush();
    CHECK(shutdown(peer.socket, SHUT_WR) == 0);
    peer_finish(peer);
}

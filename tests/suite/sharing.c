/* What crosses in a parcel, and what the importer sees. */
#include "routes.h"

static sn_item_info item_of(sn_parcel parcel, size_t index) {
    sn_item_info info = {.struct_size = sizeof info};
    OK(sn_parcel_item(parcel, index, &info));
    return info;
}

TEST(slices_cross_by_every_route) {
    static const sn_route taken[] = {SN_ROUTE_VIRTUAL, SN_ROUTE_VIRTUAL, SN_ROUTE_POOL,  SN_ROUTE_LEGACY,
                                     SN_ROUTE_VIRTUAL, SN_ROUTE_POOL,    SN_ROUTE_LEGACY};
    struct peer importer = start_importer();
    EACH_ROUTE(route) {
        SN_SCOPED sn_buffer whole = new_shareable(route, 5 * MiB), empty = slice_of(whole, 5 * MiB, 0);
        SN_SCOPED sn_parcel parcel = parcel_with(9, empty);
        for (unsigned i = 0; i < 4; i++) {
            SN_SCOPED sn_buffer slice = slice_of(whole, i * (MiB + 400), MiB + 4 * (size_t)i);
            write_pattern(slice, i, stream);
            put(parcel, i, slice);
        }
        EQUAL(item_of(parcel, 4).route, taken[route]);
        EQUAL(import_in(importer, parcel), 4 * MiB + 24);
        release_in(importer);
    }
    dismiss(importer);
}

TEST(growable_buffer_crosses_at_the_size_it_then_has) {
    struct peer importer = start_importer();
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_parcel parcel = new_parcel();
    OK(sn_buffer_create_growable(device, MiB, 1024 * MiB, &buffer));
    put(parcel, 1, buffer);
    for (size_t size = 2 * MiB; size <= 600 * MiB; size += 2 * MiB) /* More steps than one message has descriptors. */
        OK(sn_buffer_resize(buffer, size, 0));
    SN_SCOPED sn_buffer head = slice_of(buffer, 0, MiB), tail = slice_of(buffer, 595 * MiB, 5 * MiB);
    write_pattern(head, 1, stream);
    write_pattern(tail, 2, stream);
    put(parcel, 2, tail);
    OK(sn_buffer_resize(buffer, 0, PATIENCE));
    EQUAL(import_in(importer, parcel), 6 * MiB);
    release_in(importer);
    dismiss(importer);
}

static void *open_soon(void *gate) {
    usleep(50000);
    open_gate(*(struct gate *)gate);
    return NULL;
}

TEST(putting_waits_for_queued_work_unless_told_not_to) {
    struct peer importer = start_importer();
    EACH_ROUTE(route) {
        SN_SCOPED sn_buffer buffer = new_shareable(route, KiB);
        SN_SCOPED sn_parcel hasty = new_parcel();
        struct gate gate = shut_gate(stream);
        write_pattern(buffer, route, stream);
        OK(sn_parcel_put_buffer(hasty, "early", buffer, OPTIONS(sn_export_options, .no_wait = true)));
        pthread_t opener = start_thread(open_soon, &gate);
        SN_SCOPED sn_parcel parcel = parcel_with(route, buffer);
        CHECK(*gate.flag);
        import_in(importer, parcel);
        release_in(importer);
        join_thread(opener);
    }
    dismiss(importer);
}

TEST(importing_twice_and_importing_ones_own_both_work) {
    struct peer exporter = start_exporter();
    EACH_ROUTE(route) {
        SN_SCOPED sn_parcel theirs = export_from(exporter, route);
        sn_buffer first = get(theirs, 1);
        SN_SCOPED sn_buffer second = get(theirs, 1), own = new_shareable(route, KiB), part = slice_of(own, 64, 64);
        CHECK(address_of(first) == address_of(second));
        OK(sn_release(first));
        reclaimer_flush();
        CHECK(has_pattern(second, 1));
        OK(sn_release(second));
        second = get(theirs, 1); /* The first import may still be on its way out. */
        reclaimer_flush();
        CHECK(has_pattern(second, 1));

        SN_SCOPED sn_parcel ours = parcel_with(2, part);
        SN_SCOPED sn_buffer again = get(ours, 2);
        write_pattern(again, 2, stream);
        CHECK(has_pattern(part, 2));
    }
    dismiss(exporter);
}

COLD_PEER(courier) {
    for (int i = 0; i < ROUTE_COUNT; i++) {
        sn_parcel parcel = receive(PARENT);
        EQUAL(item_of(parcel, 0).size, MiB);
        send_and_release(parcel, PARENT);
    }
    CHECK(!driver.cuInit);
}

TEST(holders_pass_things_on_with_or_without_cuda) {
    struct peer exporter = start_exporter(), importer = start_importer(), courier = peer_start(courier);
    EACH_ROUTE(route) {
        send_and_release(export_from(exporter, route), courier.socket);
        sn_parcel original = receive(courier.socket);
        sn_buffer imported = get(original, 1), part = slice_of(imported, KiB, KiB);
        write_pattern(part, 2, stream);
        sn_parcel onward = parcel_with(2, part);
        OK(sn_release(original));
        OK(sn_release(imported));
        OK(sn_release(part));
        reclaimer_flush();
        EQUAL(import_in(importer, onward), KiB);
        OK(sn_release(onward));
        usleep(20000);
        release_in(importer);
    }
    peer_finish(courier);
    dismiss(importer);
    dismiss(exporter);
}

TEST(what_cannot_be_exported_says_what_to_do) {
    SN_SCOPED sn_parcel parcel = new_parcel();
    SN_SCOPED sn_buffer plain = new_buffer(SN_MEMORY_DEVICE, 1), pinned = new_buffer(SN_MEMORY_PINNED, 1);
    SN_SCOPED sn_buffer managed = new_buffer(SN_MEMORY_MANAGED, 1), legacy = new_buffer(SN_MEMORY_LEGACY, 1);
    SN_SCOPED sn_buffer pooled = {0}, frame = {0};
    SN_SCOPED sn_pool pool = {0};
    SN_SCOPED sn_event event = {0};
    SN_SCOPED sn_producer producer = {0};
    OK(sn_pool_create(device, NULL, &pool));
    OK(sn_pool_allocate(pool, 1, stream, &pooled));
    OK(sn_event_create(device, NULL, &event));
    OK(sn_producer_create(device, "frames", 1, NULL, &producer));
    OK(sn_producer_loan(producer, 0, &frame));
    FAILS(SN_UNSUPPORTED, "SN_MEMORY_DEVICE memory cannot be exported; create it as SN_MEMORY_SHARED",
          sn_parcel_put_buffer(parcel, "a", plain, NULL));
    FAILS(SN_UNSUPPORTED, "SN_MEMORY_PINNED", sn_parcel_put_buffer(parcel, "a", pinned, NULL));
    FAILS(SN_UNSUPPORTED, "SN_MEMORY_MANAGED", sn_parcel_put_buffer(parcel, "a", managed, NULL));
    FAILS(SN_UNSUPPORTED, "`shareable`", sn_parcel_put_buffer(parcel, "a", pooled, NULL));
    FAILS(SN_UNSUPPORTED, "`shareable`", sn_parcel_put_pool(parcel, "a", pool));
    FAILS(SN_UNSUPPORTED, "frame", sn_parcel_put_buffer(parcel, "a", frame, NULL));
    FAILS(SN_UNSUPPORTED, "SN_EVENT_INTERPROCESS", sn_parcel_put_event(parcel, "a", event));
    FAILS(SN_UNSUPPORTED, "read-only",
          sn_parcel_put_buffer(parcel, "a", legacy, OPTIONS(sn_export_options, .read_only = true)));
    FAILS(SN_UNSUPPORTED, "SN_MEMORY_LEGACY", sn_ipc_export_memory(plain, &(sn_ipc_memory){0}));
    FAILS(SN_UNSUPPORTED, "shareable", sn_pool_export_pointer(pooled, &(sn_ipc_memory){0}));
    FAILS(SN_UNSUPPORTED, "shareable", sn_pool_export_pointer(legacy, &(sn_ipc_memory){0}));
    FAILS(SN_OUT_OF_RANGE, "holds 0", sn_parcel_item(parcel, 0, OPTIONS(sn_item_info, .size = 0)));
}

TEST(read_only_export_stays_read_only) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, KiB);
    SN_SCOPED sn_parcel parcel = parcel_with(2, buffer);
    write_pattern(buffer, 1, stream);
    OK(sn_parcel_put_buffer(parcel, "1", buffer, OPTIONS(sn_export_options, .read_only = true)));
    SN_SCOPED sn_buffer guarded = get(parcel, 1), open = get(parcel, 2);
    SN_SCOPED sn_parcel onward = parcel_with(1, guarded);
    CHECK(has_pattern(guarded, 1) && item_of(onward, 0).read_only && !describe(open).read_only);
    FAILS(SN_DENIED, "read-only", sn_buffer_fill(guarded, 0, stream));
    unsigned long long access;
    OK(sn_device_make_current(device));
    EQUAL(driver.cuMemGetAccess(&access, &(CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                to_address(address_of(guarded))),
          CUDA_SUCCESS);
    EQUAL(access, CU_MEM_ACCESS_FLAGS_PROT_READ);
}

TEST(range_exports_only_what_is_touched_with_its_access) {
    SN_SCOPED sn_range range = {0};
    SN_SCOPED sn_physical shared = {0}, private = {0};
    SN_SCOPED sn_buffer part = {0}, empty = {0}, nothing = {0};
    OK(sn_range_reserve(device, 6 * MiB, 0, &range));
    OK(sn_physical_create(device, 2 * MiB, OPTIONS(sn_physical_options, .exportable = true), &shared));
    OK(sn_physical_create(device, 2 * MiB, NULL, &private));
    OK(sn_range_map(range, 2 * MiB, shared) | sn_range_map(range, 4 * MiB, private));
    OK(sn_range_set_access(range, 2 * MiB, 2 * MiB, device, SN_ACCESS_READ));
    OK(sn_range_buffer(range, 3 * MiB, 16, &part) | sn_range_buffer(range, 2 * MiB, 0, &empty));
    SN_SCOPED sn_parcel parcel = parcel_with(1, part);
    put(parcel, 2, empty);
    CHECK(item_of(parcel, 0).read_only);
    OK(sn_buffer_create_growable(device, 0, MiB, &nothing));
    FAILS(SN_OUT_OF_RANGE, "grow it", sn_parcel_put_buffer(parcel, "3", nothing, NULL));
}

PEER(lister) {
    SN_SCOPED sn_parcel parcel = receive(PARENT);
    sn_device_info gpu = {.struct_size = sizeof gpu};
    OK(sn_device_describe(device, &gpu));
    const char *names[] = {"note %s", "pool", "event", "1"};
    const sn_item_kind kinds[] = {SN_ITEM_BYTES, SN_ITEM_POOL, SN_ITEM_EVENT, SN_ITEM_BUFFER};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        sn_item_info item = item_of(parcel, i);
        CHECK(strcmp(item.name, names[i]) == 0 && item.kind == kinds[i]);
        CHECK((memcmp(&item.device, &gpu.uuid, sizeof gpu.uuid) == 0) == (i > 0));
    }
    const void *bytes;
    size_t size;
    OK(sn_parcel_get_bytes(parcel, "note %s", &bytes, &size));
    CHECK(size == 3 && memcmp(bytes, "a\0b", 3) == 0 && to_address(bytes) % 16 == 0);
    FAILS(SN_NOT_FOUND, "\"%n\"", sn_parcel_get_bytes(parcel, "%n", &bytes, &size));
    FAILS(SN_INVALID_ARGUMENT, "is a pool, not bytes", sn_parcel_get_bytes(parcel, "pool", &bytes, &size));

    SN_SCOPED sn_pool pool = {0}, its = {0};
    SN_SCOPED sn_buffer buffer = get(parcel, 1);
    void *natives[2];
    sn_pool_info info = {.struct_size = sizeof info};
    OK(sn_parcel_get_pool(parcel, "pool", &pool));
    OK(sn_buffer_pool(buffer, &its));
    OK(sn_pool_native(pool, &natives[0]));
    OK(sn_pool_native(its, &natives[1]));
    OK(sn_pool_describe(pool, &info));
    CHECK(natives[0] == natives[1] && info.imported && has_pattern(buffer, 1));
    FAILS(SN_DENIED, "imported", sn_pool_allocate(pool, 1, stream, &(sn_buffer){0}));

    SN_SCOPED sn_event event = {0};
    sn_parcel back = new_parcel();
    OK(sn_parcel_get_event(parcel, "event", NULL, &event));
    OK(sn_parcel_put_pool(back, "pool", pool));
    OK(sn_parcel_put_event(back, "event", event));
    send_and_release(back, PARENT);
}

TEST(parcel_lists_and_gives_every_kind_of_thing) {
    struct peer peer = peer_start(lister);
    SN_SCOPED sn_pool pool = new_shareable_pool(), returned_pool = {0};
    SN_SCOPED sn_event event = {0}, returned_event = {0};
    SN_SCOPED sn_buffer buffer = {0};
    sn_parcel parcel = new_parcel();
    OK(sn_event_create(device, OPTIONS(sn_event_options, .flags = SN_EVENT_INTERPROCESS), &event));
    OK(sn_pool_allocate(pool, KiB, stream, &buffer));
    write_pattern(buffer, 1, stream);
    OK(sn_parcel_put_bytes(parcel, "note %s", "a\0b", 3));
    OK(sn_parcel_put_pool(parcel, "pool", pool));
    OK(sn_parcel_put_event(parcel, "event", event));
    FAILS(SN_IN_USE, "\"pool\"", sn_parcel_put_buffer(parcel, "pool", buffer, NULL));
    put(parcel, 1, buffer);
    send_and_release(parcel, peer.socket);
    SN_SCOPED sn_parcel back = receive(peer.socket);
    OK(sn_parcel_get_pool(back, "pool", &returned_pool));
    OK(sn_parcel_get_event(back, "event", NULL, &returned_event));
    OK(sn_event_record(returned_event, stream)); /* They are our own again. */
    OK(sn_pool_trim(returned_pool, 0));
    peer_finish(peer);
}

static atomic_int imports;
static __typeof__(driver.cuMemImportFromShareableHandle) real_import;

static CUresult count_import(CUmemGenericAllocationHandle *out, void *fd, CUmemAllocationHandleType type) {
    imports++;
    return real_import(out, fd, type);
}

enum { SLICES = 20000 };

PEER(slice_counter) {
    real_import = driver.cuMemImportFromShareableHandle;
    driver.cuMemImportFromShareableHandle = count_import;
    size_t descriptors = count_descriptors();
    static sn_buffer slices[SLICES];
    for (unsigned half = 0; half < 2; half++) {
        SN_SCOPED sn_parcel parcel = receive(PARENT);
        for (unsigned i = half; i < SLICES; i += 2)
            slices[i] = get(parcel, i);
    }
    EQUAL(imports, 1);
    CHECK(count_descriptors() <= descriptors + 4);
    for (unsigned i = 0; i < SLICES; i++) {
        if (i % 997 == 0)
            EQUAL(read_counter(slices[i], stream), PATTERN(1, i));
        OK(sn_release(slices[i]));
    }
}

TEST(many_slices_of_one_allocation_are_one_import) {
    struct peer peer = peer_start(slice_counter);
    SN_SCOPED sn_buffer whole = new_buffer(SN_MEMORY_SHARED, 4 * (size_t)SLICES);
    write_pattern(whole, 1, stream);
    for (unsigned half = 0; half < 2; half++) {
        sn_parcel parcel = new_parcel();
        for (unsigned i = half; i < SLICES; i += 2) {
            SN_SCOPED sn_buffer slice = slice_of(whole, 4 * (size_t)i, 4);
            put(parcel, i, slice);
        }
        send_and_release(parcel, peer.socket);
    }
    peer_finish(peer);
}

PEER(other_order) {
    sn_device home, other = device;
    SN_SCOPED sn_stream there = {0};
    OK(sn_device_get(1, &home));
    OK(sn_stream_create(home, NULL, &there));
    EACH_ROUTE(route) {
        SN_SCOPED sn_parcel parcel = receive(PARENT);
        SN_SCOPED sn_buffer buffer = get(parcel, 1), across = {0};
        EQUAL(describe(buffer).device.id, home.id);
        EQUAL(read_counter(buffer, there), PATTERN(1, 0));
        OK(sn_parcel_get_buffer(parcel, "1", OPTIONS(sn_import_options, .device = other), &across));
        CHECK(has_pattern(across, 1));
    }
    tell(PARENT, 0);
    _exit(0); /* The second device's stream and pools would count as leaks. */
}

PEER(blind) {
    EACH_ROUTE(route) {
        SN_SCOPED sn_parcel parcel = receive(PARENT);
        FAILS(SN_NO_DEVICE, "cannot see GPU-302d7365-", sn_parcel_get_buffer(parcel, "1", NULL, &(sn_buffer){0}));
    }
}

COLD_PEER(without_any_gpu) {
    setenv("SENNET_DRIVER", hear(PARENT) ? "cuda" : "soft", 1);
    SN_SCOPED sn_parcel parcel = receive(PARENT);
    sn_uuid uuid = item_of(parcel, 0).device;
    char name[32];
    snprintf(name, sizeof name, "cannot see GPU-%02x%02x", uuid.bytes[0], uuid.bytes[1]);
    FAILS(SN_NO_DEVICE, name, sn_parcel_get_buffer(parcel, "1", NULL, &(sn_buffer){0}));
}

TEST(importer_with_every_gpu_hidden_is_told_which_it_needs) {
    struct peer peer = peer_start_with("without_any_gpu", on_gpu ? "CUDA_VISIBLE_DEVICES=" : "SENNET_SOFT_DEVICES=");
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, KiB);
    tell(peer.socket, on_gpu);
    send_and_release(parcel_with(1, buffer), peer.socket);
    peer_finish(peer);
}

SOFT_TEST(gpu_is_found_by_uuid_or_named) {
    use_device();
    struct peer swapped = peer_start_with("other_order", "SENNET_SOFT_DEVICES=1,0");
    struct peer without = peer_start_with("blind", "SENNET_SOFT_DEVICES=1");
    EACH_ROUTE(route) {
        SN_SCOPED sn_buffer buffer = new_shareable(route, KiB);
        write_pattern(buffer, 1, stream);
        send_and_release(parcel_with(1, buffer), swapped.socket);
        send_and_release(parcel_with(1, buffer), without.socket);
    }
    hear(swapped.socket);
    peer_finish(swapped);
    peer_finish(without);
}

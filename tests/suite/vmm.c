/* Virtual memory and growable buffers. */
#include "harness.h"

static size_t page(void) {
    size_t minimum, recommended;
    OK(sn_vmm_granularity(device, &minimum, &recommended));
    CHECK(minimum > 0 && recommended % minimum == 0);
    return minimum;
}

static sn_range new_range(size_t pages) {
    sn_range range;
    OK(sn_range_reserve(device, pages * page(), 0, &range));
    return range;
}

static sn_physical new_physical(size_t pages) {
    sn_physical physical;
    OK(sn_physical_create(device, pages * page(), NULL, &physical));
    return physical;
}

static void map_new(sn_range range, size_t at, size_t pages) {
    SN_SCOPED sn_physical physical = new_physical(pages);
    OK(sn_range_map(range, at * page(), physical));
    OK(sn_range_set_access(range, at * page(), pages * page(), device, SN_ACCESS_READ_WRITE));
}

static sn_buffer buffer_at(sn_range range, size_t offset, size_t size) {
    sn_buffer buffer;
    OK(sn_range_buffer(range, offset, size, &buffer));
    return buffer;
}

static sn_physical_info info_of(sn_physical physical) {
    sn_physical_info info = {.struct_size = sizeof info};
    OK(sn_physical_describe(physical, &info));
    return info;
}

TEST(one_physical_mapped_twice_wraps_around) {
    sn_range range;
    void *address;
    OK(sn_range_reserve(device, 2 * page(), 1024 * MiB, &range));
    OK(sn_range_address(range, &address));
    EQUAL(to_address(address) % (1024 * MiB), 0);
    SN_SCOPED sn_physical physical = new_physical(1);
    OK(sn_range_map(range, page(), physical));
    OK(sn_range_map(range, 0, physical));
    OK(sn_range_set_access(range, 0, 2 * page(), device, SN_ACCESS_READ_WRITE));
    SN_SCOPED sn_buffer across = buffer_at(range, page() - 2, 4), start = buffer_at(range, 0, 2);
    OK(sn_release(range));
    CHECK(address_of(start) == address);
    char bytes[2];
    OK(sn_buffer_upload(across, "abcd", 4, stream));
    OK(sn_buffer_download(bytes, start, 2, stream));
    CHECK(memcmp(bytes, "cd", 2) == 0);
}

TEST(bad_maps_give_their_numbers) {
    SN_SCOPED sn_range range = new_range(4);
    SN_SCOPED sn_physical two = new_physical(2);
    EQUAL(page(), 2097152);
    OK(sn_range_map(range, page(), two));
    FAILS(SN_IN_USE, "at offset 0 overlap the 4194304 that are mapped at offset 2097152", sn_range_map(range, 0, two));
    FAILS(SN_IN_USE, "overlap", sn_range_map(range, 2 * page(), two));
    FAILS(SN_OUT_OF_RANGE, "4194304 bytes at offset 6291456", sn_range_map(range, 3 * page(), two));
    FAILS(SN_INVALID_ARGUMENT, "4096, which is not a multiple of the granularity, 2097152",
          sn_range_map(range, 4096, two));
    FAILS(SN_INVALID_ARGUMENT, "split a mapping", sn_range_unmap(range, page(), page(), 0));
    FAILS(SN_INVALID_ARGUMENT, "size is 0", sn_range_unmap(range, page(), 0, 0));
    FAILS(SN_OUT_OF_RANGE, "mapped at offset 0", sn_range_unmap(range, 0, 3 * page(), 0));
    FAILS(SN_OUT_OF_RANGE, "mapped at offset 6291456", sn_range_buffer(range, page(), 2 * page() + 1, &(sn_buffer){0}));
    FAILS(SN_OUT_OF_RANGE, "mapped", sn_range_access(range, 0, device, &(sn_access){0}));
    FAILS(SN_INVALID_ARGUMENT, "size is 5", sn_range_reserve(device, 5, 0, &(sn_range){0}));
    FAILS(SN_INVALID_ARGUMENT, "power of two", sn_range_reserve(device, page(), 3, &(sn_range){0}));
    FAILS(SN_INVALID_ARGUMENT, "size is 5", sn_physical_create(device, 5, NULL, &(sn_physical){0}));
}

TEST(access_is_enforced_as_it_is_set) {
    SN_SCOPED sn_range range = new_range(1);
    SN_SCOPED sn_physical physical = new_physical(1);
    OK(sn_range_map(range, 0, physical));
    SN_SCOPED sn_buffer buffer = buffer_at(range, 0, KiB);
    FAILS(SN_DENIED, "may not read", sn_buffer_address(buffer, stream, &(void *){NULL}));
    const sn_access steps[] = {SN_ACCESS_READ_WRITE, SN_ACCESS_READ, SN_ACCESS_NONE};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        sn_access access;
        OK(sn_range_set_access(range, 0, page(), device, steps[i]));
        OK(sn_range_access(range, 5, device, &access));
        EQUAL(access, steps[i]);
        if (i == 1)
            CHECK(is_filled_with(buffer, 3));
        delay_stream(stream, 10000); /* Taking access away must wait for the fill. */
        EQUAL(sn_buffer_fill(buffer, 3, stream), i == 0 ? SN_OK : SN_DENIED);
    }
}

TEST(unmap_waits_for_queued_work) {
    SN_SCOPED sn_range range = new_range(2);
    map_new(range, 0, 1);
    map_new(range, 1, 1);
    SN_SCOPED sn_buffer kept = buffer_at(range, 0, KiB), going = buffer_at(range, page(), KiB);
    struct gate gate = shut_gate(stream);
    write_pattern(going, 1, stream);
    FAILS(SN_TIMEOUT, "still running", sn_range_unmap(range, page(), page(), 10));
    OK(sn_buffer_copy(kept, going, stream));
    open_gate(gate);
    OK(sn_range_unmap(range, page(), page(), PATIENCE));
    CHECK(has_pattern(kept, 1));
    FAILS(SN_OUT_OF_RANGE, "nothing is mapped", sn_buffer_fill(going, 0, stream));
    map_new(range, 1, 1);
    OK(sn_buffer_fill(going, 2, stream));
    CHECK(is_filled_with(going, 2));
}

static void expect_pattern_in(sn_physical physical, unsigned seed) {
    SN_SCOPED sn_range range = new_range(2);
    OK(sn_range_map(range, 0, physical));
    OK(sn_range_set_access(range, 0, 2 * page(), device, SN_ACCESS_READ));
    SN_SCOPED sn_buffer buffer = buffer_at(range, 0, 2 * page());
    CHECK(has_pattern(buffer, seed));
}

TEST(physical_can_be_retained_adopted_and_exported) {
    sn_buffer shared = new_buffer(SN_MEMORY_SHARED, 2 * page());
    write_pattern(shared, 6, stream);
    OK(sn_stream_synchronize(stream, PATIENCE));
    SN_SCOPED sn_physical retained = {0}, adopted = {0}, imported = {0}, private = new_physical(1);
    CUmemGenericAllocationHandle native;
    OK(sn_physical_retain_at(device, (char *)address_of(shared) + page() + 1, &retained));
    OK(sn_device_make_current(device));
    EQUAL(driver.cuMemRetainAllocationHandle(&native, address_of(shared)), CUDA_SUCCESS);
    OK(sn_physical_adopt(device, native, 2 * page(), &adopted));
    OK(sn_release(shared));
    sn_physical_info info = info_of(retained);
    CHECK(info.size == 2 * page() && info.exportable && info.device.id == device.id && info.native == native);
    CHECK(info_of(adopted).exportable && !info_of(private).exportable);
    expect_pattern_in(retained, 6);
    expect_pattern_in(adopted, 6);

    int fd;
    OK(sn_physical_export(adopted, &fd));
    OK(sn_physical_import(device, fd, 2 * page(), &imported));
    expect_pattern_in(imported, 6);
    SN_SCOPED sn_physical misjudged = {0};
    SN_SCOPED sn_range range = new_range(1);
    OK(sn_physical_import(device, fd, page(), &misjudged));
    FAILS(SN_INVALID_ARGUMENT, "not 2097152 bytes", sn_range_map(range, 0, misjudged));
    CHECK(close(fd) == 0);
    FAILS(SN_UNSUPPORTED, "`exportable`", sn_physical_export(private, &fd));
    EQUAL(fd, -1);
    FAILS(SN_UNSUPPORTED, "pass that on", sn_physical_export(imported, &fd));
    FAILS(SN_INVALID_ARGUMENT, "descriptor 2 is not", sn_physical_import(device, 2, page(), &(sn_physical){0}));
    FAILS(SN_NOT_FOUND, "no virtual memory", sn_physical_retain_at(device, &fd, &(sn_physical){0}));
}

TEST(growing_moves_nothing_and_waits_for_nothing) {
    SN_SCOPED sn_buffer buffer = {0};
    OK(sn_buffer_create_growable(device, 0, 8 * page(), &buffer));
    void *address = address_of(buffer);
    OK(sn_buffer_resize(buffer, 1000, 0));
    SN_SCOPED sn_buffer head = slice_of(buffer, 0, 1000);
    struct gate gate = shut_gate(stream);
    write_pattern(head, 1, stream);
    for (size_t size = 2000; size < 8 * page(); size = 3 * size) {
        OK(sn_buffer_resize(buffer, size, 0));
        EQUAL(size_of(buffer), size);
    }
    OK(sn_buffer_resize(buffer, 8 * page(), 0));
    FAILS(SN_OUT_OF_RANGE, "max_size", sn_buffer_resize(buffer, 8 * page() + 1, 0));
    FAILS(SN_INVALID_ARGUMENT, "growable", sn_buffer_resize(head, 1, 0));
    open_gate(gate);
    CHECK(address_of(buffer) == address && has_pattern(head, 1));
    write_pattern(buffer, 2, stream);
    CHECK(has_pattern(buffer, 2));
    FAILS(SN_OUT_OF_RANGE, "max_size", sn_buffer_create_growable(device, 2, 1, &(sn_buffer){0}));
}

static void *download_a_byte(void *buffer) {
    OK(sn_buffer_download(&(char){0}, *(sn_buffer *)buffer, 1, stream));
    return NULL;
}

TEST(resizing_keeps_to_its_timeout_beside_a_blocked_download) {
    SN_SCOPED sn_buffer buffer = {0};
    OK(sn_buffer_create_growable(device, page(), 2 * page(), &buffer));
    struct gate gate = shut_gate(stream);
    OK(sn_buffer_fill(buffer, 1, stream));
    pthread_t thread = start_thread(download_a_byte, &buffer);
    usleep(20000);
    OK(sn_buffer_resize(buffer, 2 * page(), 0));
    FAILS(SN_TIMEOUT, "", sn_buffer_resize(buffer, page(), 0));
    open_gate(gate);
    join_thread(thread);
}

LONE_TEST(shrinking_waits_and_gives_memory_back) {
    SN_SCOPED sn_buffer buffer = {0};
    OK(sn_buffer_create_growable(device, page(), 512 * MiB, &buffer));
    write_pattern(buffer, 1, stream);
    OK(sn_buffer_resize(buffer, 512 * MiB, 0));
    SN_SCOPED sn_buffer tail = slice_of(buffer, 511 * MiB, KiB);
    size_t before = free_memory();
    struct gate gate = shut_gate(stream);
    write_pattern(tail, 2, stream);
    FAILS(SN_TIMEOUT, "", sn_buffer_resize(buffer, KiB, 10));
    EQUAL(size_of(buffer), 512 * MiB);
    open_gate(gate);
    OK(sn_buffer_resize(buffer, KiB, PATIENCE));
    CHECK(size_of(buffer) == KiB && has_pattern(buffer, 1));
    FAILS(SN_OUT_OF_RANGE, "slice", sn_buffer_fill(tail, 0, stream));
    EVENTUALLY(free_memory() >= before + 500 * MiB);
}

TEST(shared_memory_is_as_nccl_wants_it) {
    size_t page;
    int has_rdma;
    CUmemAllocationProp properties;
    sn_physical_info info = {.struct_size = sizeof info};
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, 1);
    SN_SCOPED sn_physical physical = {0};
    OK(sn_vmm_granularity(device, &(size_t){0}, &page));
    OK(sn_device_attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, &has_rdma));
    OK(sn_physical_retain_at(device, address_of(buffer), &physical));
    OK(sn_physical_describe(physical, &info));
    EQUAL(driver.cuMemGetAllocationPropertiesFromHandle(&properties, info.native), CUDA_SUCCESS);
    EQUAL(info.size, page);
    EQUAL(to_address(address_of(buffer)) % page, 0);
    EQUAL(properties.allocFlags.gpuDirectRDMACapable, has_rdma);
}

SOFT_TEST(growing_runs_at_most_an_eighth_ahead_and_only_into_free_memory) {
    setenv("SENNET_SOFT_MEMORY", "512", 1);
    use_device();
    SN_SCOPED sn_buffer buffer = {0};
    size_t before = free_memory(), steps = 0;
    OK(sn_buffer_create_growable(device, 0, 1024 * MiB, &buffer));
    for (size_t size = page(), taken = 0; size <= before; size += page()) {
        OK(sn_buffer_resize(buffer, size, 0));
        steps += before - free_memory() > taken;
        taken = before - free_memory();
        CHECK(taken <= size + size / 8);
    }
    CHECK(steps < before / page() / 3);
}

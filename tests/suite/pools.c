#include "harness.h"

static sn_pool_info info_of(sn_pool pool) {
    sn_pool_info info = {.struct_size = sizeof info};
    OK(sn_stream_synchronize(stream, SN_FOREVER));
    OK(sn_pool_describe(pool, &info));
    return info;
}

static void *native_of(sn_pool pool) {
    void *native;
    OK(sn_pool_native(pool, &native));
    OK(sn_release(pool));
    return native;
}

TEST(pool_counts_keeps_and_gives_back_memory) {
    SN_SCOPED sn_pool pool = {0};
    sn_buffer buffer;
    OK(sn_pool_create(device, NULL, &pool));
    sn_pool_info info = info_of(pool);
    CHECK(!info.shareable && !info.imported && info.device.id == device.id && info.threshold == UINT64_MAX);
    for (int by_threshold = 0; by_threshold < 2; by_threshold++) {
        OK(sn_pool_allocate(pool, 40 * MiB, stream, &buffer));
        EQUAL(info_of(pool).used, 40 * MiB);
        OK(sn_buffer_release_on(buffer, stream));
        EQUAL(info_of(pool).used, 0);
        CHECK(info_of(pool).reserved >= 40 * MiB);
        OK(by_threshold ? sn_pool_set_threshold(pool, 0) : sn_pool_trim(pool, 0));
        if (by_threshold) {
            OK(sn_pool_allocate(pool, 1, stream, &buffer));
            OK(sn_release(buffer));
        }
        EQUAL(info_of(pool).reserved, 0);
    }
    EQUAL(info_of(pool).threshold, 0);
}

/* Driver 580 crashes in a later call if pools are destroyed with frees that the host has only queried. */
TEST(pools_come_and_go_on_a_stream_that_is_never_synchronized) {
    sn_buffer buffers[8] = {0};
    uint64_t state = 1;
    for (int i = 0; i < 300; i++) {
        SN_SCOPED sn_pool pool = {0};
        sn_buffer *buffer = &buffers[next_random(&state) % COUNT_OF(buffers)];
        OK(sn_release(*buffer));
        OK(sn_pool_create(device, NULL, &pool));
        OK(sn_pool_allocate(pool, KiB, stream, buffer));
        delay_stream(stream, 100);
        OK(sn_buffer_fill(*buffer, 1, stream));
        for (bool idle = i % 4; !idle;)
            OK(sn_stream_query(stream, &idle));
    }
    SN_SCOPED sn_pool last = {0};
    OK(sn_buffer_pool(buffers[0], &last));
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        OK(sn_release(buffers[i]));
    sn_pool_info info = {.struct_size = sizeof info};
    EVENTUALLY(sn_pool_trim(last, 0) == SN_OK && sn_pool_describe(last, &info) == SN_OK && info.reserved == 0);
}

TEST(pool_keeps_to_its_limit_and_reuses_in_stream_order) {
    SN_SCOPED sn_pool pool = {0};
    SN_SCOPED sn_buffer wrong = new_counter();
    OK(sn_pool_create(device, OPTIONS(sn_pool_options, .max_size = 64 * MiB), &pool));
    struct gate gate = shut_gate(stream);
    for (unsigned i = 0; i < 4; i++) {
        SN_SCOPED sn_buffer buffer = {0};
        OK(sn_pool_allocate(pool, 48 * MiB, stream, &buffer));
        FAILS(SN_OUT_OF_MEMORY, "", sn_pool_allocate(pool, 48 * MiB, stream, &(sn_buffer){0}));
        SN_SCOPED sn_buffer head = slice_of(buffer, 0, KiB);
        write_pattern(head, i, stream);
        check_pattern(head, i, wrong, stream);
    }
    open_gate(gate);
    EQUAL(read_counter(wrong, stream), 0);
}

TEST(other_streams_wait_for_an_allocation_and_its_free_for_them) {
    SN_SCOPED sn_pool pool = {0}, its = {0};
    SN_SCOPED sn_stream other = new_stream();
    sn_buffer buffer;
    OK(sn_pool_create(device, NULL, &pool));
    struct gate gate = shut_gate(other);
    OK(sn_pool_allocate(pool, KiB, other, &buffer));
    write_pattern(buffer, 1, stream);
    FAILS(SN_TIMEOUT, "", sn_stream_synchronize(stream, 10));
    open_gate(gate);
    CHECK(has_pattern(buffer, 1));
    OK(sn_buffer_pool(buffer, &its));
    SN_SCOPED sn_stream third = new_stream();
    gate = shut_gate(third);
    OK(sn_buffer_release_on(buffer, third));
    reclaimer_flush();
    CHECK(info_of(its).used > 0);
    open_gate(gate);
    EVENTUALLY(info_of(pool).used == 0);
    SN_SCOPED sn_buffer plain = new_buffer(SN_MEMORY_DEVICE, 1);
    FAILS(SN_NOT_FOUND, "pool", sn_buffer_pool(plain, &(sn_pool){0}));
}

TEST(current_pool_is_the_default_unless_another_lives) {
    sn_pool made, pool;
    SN_SCOPED sn_buffer buffer = {0};
    OK(sn_pool_default(device, &pool));
    OK(sn_pool_allocate(pool, KiB, stream, &buffer));
    void *standard = native_of(pool);
    write_pattern(buffer, 1, stream);
    CHECK(has_pattern(buffer, 1));
    OK(sn_pool_create(device, NULL, &made));
    OK(sn_pool_make_current(made));
    OK(sn_pool_current(device, &pool));
    void *native = native_of(made);
    EQUAL(info_of(pool).threshold, UINT64_MAX);
    CHECK(native_of(pool) == native && native != standard);
    OK(sn_pool_current(device, &pool));
    CHECK(native_of(pool) == standard);
}

TEST(released_current_pool_is_not_handed_out) {
    sn_pool made, pool;
    sn_buffer buffer;
    OK(sn_pool_default(device, &pool));
    void *standard = native_of(pool);
    OK(sn_pool_create(device, NULL, &made));
    OK(sn_pool_make_current(made));
    struct gate gate = shut_gate(stream);
    OK(sn_pool_allocate(made, KiB, stream, &buffer));
    OK(sn_release(buffer) | sn_release(made) | sn_buffer_release_on((sn_buffer){0}, stream));
    OK(sn_pool_current(device, &pool));
    CHECK(native_of(pool) == standard);
    open_gate(gate);
}

TEST(pool_is_open_to_its_own_device) {
    SN_SCOPED sn_pool pool = {0};
    sn_access access;
    OK(sn_pool_create(device, NULL, &pool));
    OK(sn_pool_set_access(pool, device, SN_ACCESS_READ_WRITE));
    OK(sn_pool_access(pool, device, &access));
    EQUAL(access, SN_ACCESS_READ_WRITE);
    FAILS(SN_INVALID_ARGUMENT, "own device", sn_pool_set_access(pool, device, SN_ACCESS_NONE));
    FAILS(SN_UNSUPPORTED, "read-only", sn_pool_set_access(pool, device, SN_ACCESS_READ));
    FAILS(SN_INVALID_ARGUMENT, "sn_access", sn_pool_set_access(pool, device, (sn_access)2));
}

SOFT_TEST(pool_and_range_can_be_opened_to_another_device) {
    setenv("SENNET_SOFT_DEVICES", "0,1", 1);
    use_device();
    sn_device second;
    sn_access access;
    SN_SCOPED sn_stream there = {0};
    SN_SCOPED sn_pool pool = {0};
    SN_SCOPED sn_range range = {0};
    SN_SCOPED sn_physical physical = {0};
    SN_SCOPED sn_buffer pooled = {0}, mapped = {0};
    OK(sn_device_get(1, &second));
    OK(sn_stream_create(second, NULL, &there));
    OK(sn_pool_create(device, NULL, &pool));
    OK(sn_pool_allocate(pool, KiB, stream, &pooled));
    OK(sn_range_reserve(device, 2 * MiB, 0, &range));
    OK(sn_physical_create(device, 2 * MiB, NULL, &physical));
    OK(sn_range_map(range, 0, physical));
    OK(sn_range_set_access(range, 0, 2 * MiB, device, SN_ACCESS_READ_WRITE));
    OK(sn_range_buffer(range, 0, KiB, &mapped));
    OK(sn_buffer_fill(mapped, 4, stream));
    OK(sn_stream_synchronize(stream, PATIENCE));
    FAILS(SN_INVALID_ARGUMENT, "device 1", sn_buffer_fill(pooled, 0, there));
    OK(sn_pool_set_access(pool, second, SN_ACCESS_READ_WRITE));
    OK(sn_pool_access(pool, second, &access));
    EQUAL(access, SN_ACCESS_READ_WRITE);
    FAILS(SN_DENIED, "may not read", sn_buffer_address(mapped, there, &(void *){NULL}));
    OK(sn_buffer_fill(pooled, 0, there));
    OK(sn_range_set_access(range, 0, 2 * MiB, second, SN_ACCESS_READ));
    FAILS(SN_DENIED, "may not write", sn_buffer_fill(mapped, 0, there));
    OK(sn_buffer_copy(pooled, mapped, there));
    OK(sn_stream_synchronize(there, PATIENCE));
    CHECK(is_filled_with(pooled, 4));
}

static uintptr_t allocate_and_release(sn_pool pool, size_t size, sn_stream on, unsigned seed, sn_buffer wrong) {
    SN_SCOPED sn_buffer buffer = {0};
    void *address;
    OK(sn_pool_allocate(pool, size, on, &buffer));
    OK(sn_buffer_address(buffer, on, &address));
    write_pattern(buffer, seed, on);
    check_pattern(buffer, seed, wrong, on);
    return (uintptr_t)address;
}

TEST(steady_allocations_reach_neither_the_heap_nor_the_drivers_pool) {
    SN_SCOPED sn_pool pool = {0};
    SN_SCOPED sn_buffer wrong = new_counter();
    OK(sn_pool_create(device, NULL, &pool));
    uintptr_t first[2];
    for (size_t i = 0; i < 2; i++)
        first[i] = allocate_and_release(pool, KiB << i, stream, 0, wrong);
    reclaimer_flush();
    struct driver whole = driver;
    driver.cuMemAllocFromPoolAsync = NULL, driver.cuMemFreeAsync = NULL, driver.cuEventCreate = NULL;
    size_t allocations = allocation_count;
    for (unsigned i = 1; i < 1000; i++)
        EQUAL(allocate_and_release(pool, KiB << i % 2, stream, i, wrong), first[i % 2]);
    EQUAL(allocation_count, allocations);
    driver = whole;
    EQUAL(read_counter(wrong, stream), 0);
}

TEST(memory_that_a_stream_keeps_is_ordered_like_any_other) {
    SN_SCOPED sn_pool pool = {0};
    SN_SCOPED sn_stream other = new_stream();
    SN_SCOPED sn_buffer wrong = new_counter(), again = {0};
    OK(sn_pool_create(device, NULL, &pool));
    allocate_and_release(pool, KiB, stream, 0, wrong);
    struct gate gate = shut_gate(stream);
    uintptr_t kept = allocate_and_release(pool, KiB, stream, 1, wrong);
    CHECK(allocate_and_release(pool, KiB, other, 2, wrong) != kept);
    OK(sn_stream_synchronize(other, PATIENCE));
    OK(sn_pool_allocate(pool, KiB, stream, &again));
    write_pattern(again, 3, other);
    FAILS(SN_TIMEOUT, "", sn_stream_synchronize(other, 20));
    open_gate(gate);
    OK(sn_stream_synchronize(other, PATIENCE));
    CHECK(has_pattern(again, 3) && read_counter(wrong, stream) == 0);
}

SOFT_TEST(trimming_or_running_short_gives_back_what_pools_and_streams_keep) {
    setenv("SENNET_SOFT_MEMORY", "256", 1);
    use_device();
    SN_SCOPED sn_pool pool = {0};
    OK(sn_pool_create(device, NULL, &pool));
    OK(sn_device_trim(device));
    size_t before = free_memory();
    for (int by_pressure = 0; by_pressure < 2; by_pressure++) {
        sn_buffer buffer;
        OK(sn_pool_allocate(pool, 60 * MiB, stream, &buffer));
        OK(sn_release(buffer));
        OK(sn_release(new_buffer(SN_MEMORY_DEVICE, 60 * MiB)));
        CHECK(free_memory() <= before - 120 * MiB);
        OK(by_pressure ? sn_release(new_buffer(SN_MEMORY_SHARED, 220 * MiB)) : sn_device_trim(device));
        EQUAL(free_memory(), before);
    }
}

SOFT_TEST(stream_keeps_only_its_latest_memory_and_gives_it_up_while_busy) {
    use_device();
    sn_pool_info info = {.struct_size = sizeof info};
    SN_SCOPED sn_pool pool = {0};
    OK(sn_pool_create(device, NULL, &pool));
    for (size_t size = MiB; size <= 40 * MiB; size += MiB) {
        SN_SCOPED sn_buffer buffer = {0};
        OK(sn_pool_allocate(pool, size, stream, &buffer));
    }
    OK(sn_stream_synchronize(stream, PATIENCE));
    void *native;
    uint64_t used;
    OK(sn_pool_native(pool, &native));
    EQUAL(driver.cuMemPoolGetAttribute(native, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used), CUDA_SUCCESS);
    EQUAL(used, 40 * MiB);
    struct gate gate = shut_gate(stream);
    OK(sn_pool_trim(pool, 0));
    OK(sn_pool_describe(pool, &info));
    open_gate(gate);
    EQUAL(info.reserved, 0);
}

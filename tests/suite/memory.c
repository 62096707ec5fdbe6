/* Pinned and managed memory, boxes, words, and a device's details. */
#include <sys/mman.h>

#include "harness.h"

static void *host_of(sn_buffer buffer) {
    void *host;
    OK(sn_buffer_host(buffer, &host));
    return host;
}

TEST(pinned_memory_of_each_flag_is_seen_by_both_sides) {
    const unsigned flags[] = {0, SN_PINNED_PORTABLE, SN_PINNED_WRITE_COMBINED};
    SN_SCOPED sn_buffer wrong = new_counter();
    for (unsigned i = 0; i < COUNT_OF(flags); i++) {
        SN_SCOPED sn_buffer buffer = {0};
        OK(sn_buffer_create_pinned(device, KiB, flags[i], &buffer));
        SN_SCOPED sn_buffer part = slice_of(buffer, 64, 8);
        memcpy(host_of(part), (uint32_t[]){PATTERN(i, 0), PATTERN(i, 1)}, 8);
        check_pattern(part, i, wrong, stream);
        EQUAL(read_counter(wrong, stream), 0);
    }
    FAILS(SN_INVALID_ARGUMENT, "0x8", sn_buffer_create_pinned(device, 1, 8, &(sn_buffer){0}));
}

TEST(registered_memory_is_the_users_again_when_told) {
    static uint32_t words[4096];
    atomic_int done = 0;
    for (int round = 0; round < 2; round++) {
        sn_buffer buffer;
        OK(sn_buffer_register(device, words, sizeof words,
                              OPTIONS(sn_wrap_options, .done = count_call, .argument = &done), &buffer));
        FAILS(SN_IN_USE, "pinned already", sn_buffer_register(device, words, sizeof words, NULL, &(sn_buffer){0}));
        sn_buffer part = slice_of(buffer, 4, 4);
        CHECK(host_of(part) == &words[1]);
        struct gate gate = shut_gate(stream);
        write_pattern(buffer, (unsigned)round, stream);
        FAILS(SN_IN_USE, "slice", sn_buffer_unregister(buffer, 0));
        OK(sn_release(part));
        FAILS(SN_TIMEOUT, "", sn_buffer_unregister(buffer, 1));
        open_gate(gate);
        OK(round ? sn_release(buffer) : sn_buffer_unregister(buffer, PATIENCE));
        EVENTUALLY(done == round + 1);
        EQUAL(words[4095], PATTERN(round, 4095));
        FAILS(SN_NOT_FOUND, "", sn_pointer_describe(words, OPTIONS(sn_pointer_info, .size = 0)));
    }
}

static void *fill_until_released(void *buffer) {
    while (sn_buffer_fill(*(sn_buffer *)buffer, 1, stream) == SN_OK)
        usleep(20);
    return NULL;
}

TEST(unregistering_waits_for_calls_on_other_threads) {
    for (int round = 0; round < 50; round++) {
        FREED char *bytes = malloc(4096);
        sn_buffer buffer;
        OK(sn_buffer_register(device, bytes, 4096, NULL, &buffer));
        pthread_t thread = start_thread(fill_until_released, &buffer);
        usleep(100);
        OK(sn_buffer_unregister(buffer, PATIENCE));
        bytes[0] = 0;
        join_thread(thread);
        OK(sn_stream_synchronize(stream, PATIENCE));
        EQUAL(bytes[0], 0);
    }
}

TEST(memory_that_the_host_cannot_write_can_be_registered) {
    uint32_t *words = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    SN_SCOPED sn_buffer copy = new_counter();
    sn_buffer buffer;
    words[0] = 77;
    CHECK(mprotect(words, 4096, PROT_READ) == 0);
    CHECK(sn_buffer_register(device, words, 4, NULL, &buffer) != SN_OK);
    OK(sn_buffer_register(device, words, 4, OPTIONS(sn_wrap_options, .read_only = true), &buffer));
    OK(sn_buffer_copy(copy, buffer, stream));
    OK(sn_buffer_unregister(buffer, PATIENCE));
    EQUAL(read_counter(copy, stream), 77);
}

static int managed_attribute(sn_buffer buffer, int attribute) {
    sn_driver_function function;
    int value = -99;
    OK(sn_driver_lookup("cuMemRangeGetAttribute", 8000, &function));
    OK(sn_device_make_current(device));
    EQUAL(((int (*)(void *, size_t, int, void *, size_t))function)(&value, sizeof value, attribute, address_of(buffer),
                                                                   size_of(buffer)),
          0);
    return value;
}

TEST(managed_memory_takes_hints) {
    enum { READ_MOSTLY = 1, PREFERRED = 2, ACCESSED_BY = 3, LAST_PREFETCH = 4 };
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_MANAGED, 64 * KiB), part = slice_of(buffer, 0, 4),
                        plain = new_counter();
    sn_device host = {0};
    FAILS(SN_INVALID_ARGUMENT, "not SN_MEMORY_MANAGED", sn_buffer_prefetch(plain, device, stream));
    FAILS(SN_INVALID_ARGUMENT, "sn_advice", sn_buffer_advise(buffer, (sn_advice)7, device));
    FAILS(SN_INVALID_ARGUMENT, "slice", sn_buffer_attach(part, SN_ATTACH_STREAM, stream));
    need_gpu("only a GPU moves managed memory");
    for (int on_host = 0; on_host < 2; on_host++) {
        OK(sn_buffer_advise(buffer, SN_ADVISE_PREFERRED_LOCATION, on_host ? host : device));
        OK(sn_buffer_advise(buffer, on_host ? SN_ADVISE_NOT_READ_MOSTLY : SN_ADVISE_READ_MOSTLY, host));
        OK(sn_buffer_attach(buffer, on_host ? SN_ATTACH_GLOBAL : SN_ATTACH_STREAM, stream));
        write_pattern(buffer, (unsigned)on_host, stream);
        OK(sn_buffer_prefetch(buffer, on_host ? host : device, stream));
        OK(sn_buffer_synchronize(buffer, PATIENCE));
        EQUAL(((uint32_t *)host_of(buffer))[9], PATTERN(on_host, 9));
        EQUAL(managed_attribute(buffer, READ_MOSTLY), !on_host);
        EQUAL(managed_attribute(buffer, PREFERRED), -on_host);
        EQUAL(managed_attribute(buffer, LAST_PREFETCH), -on_host);
    }
    OK(sn_buffer_advise(buffer, SN_ADVISE_ACCESSED_BY, device));
    EQUAL(managed_attribute(buffer, ACCESSED_BY), 0);
}

TEST(any_pointer_can_be_described) {
    for (sn_memory kind = SN_MEMORY_DEVICE; kind <= SN_MEMORY_MANAGED; kind++) {
        SN_SCOPED sn_buffer buffer = new_buffer(kind, 2 * MiB);
        sn_pointer_info info = {.struct_size = sizeof info};
        OK(sn_pointer_describe((char *)address_of(buffer) + 1000, &info));
        CHECK(info.kind == kind && info.device.id == device.id && info.base == address_of(buffer) &&
              info.size == 2 * MiB);
    }
    FAILS(SN_NOT_FOUND, "CUDA knows", sn_pointer_describe(NULL, OPTIONS(sn_pointer_info, .size = 0)));
}

static size_t place(sn_layout layout, sn_extent extent, size_t index) {
    size_t row = index / extent.width;
    return layout.offset + (row / extent.height * layout.rows + row % extent.height) * layout.pitch +
           index % extent.width;
}

TEST(random_boxes_are_filled_and_copied_as_on_the_host) {
    enum { SIZE = 4096 };
    SN_SCOPED sn_buffer a = new_buffer(SN_MEMORY_DEVICE, SIZE), b = new_buffer(SN_MEMORY_SHARED, SIZE);
    static uint8_t source[SIZE], model[SIZE], got[SIZE], wanted[SIZE];
    uint64_t state = 1;
#define UP_TO(count) (next_random(&state) % (count))
    OK(sn_buffer_fill(b, 0, stream));
    for (int round = 0; round < 200; round++) {
        unsigned size = 1u << UP_TO(3);
        sn_extent box = {4 * (1 + UP_TO(8)), 1 + UP_TO(5), 1 + UP_TO(4)};
        sn_layout at[4];
        for (size_t i = 0; i < COUNT_OF(at); i++)
            at[i] = (sn_layout){4 * UP_TO(100), box.width + 4 * UP_TO(9), box.height + UP_TO(3)};
        for (size_t i = 0; i < SIZE; i++)
            source[i] = (uint8_t)UP_TO(256);
        OK(sn_buffer_upload_box(a, at[1], source, SIZE, at[0], box, stream));
        OK(sn_buffer_copy_box(b, at[2], a, at[1], box, stream));
        uint32_t value = 0x04030201u & (UINT32_MAX >> (32 - 8 * size));
        OK(sn_buffer_fill_box(b, at[3], box, value, size, stream));
        size_t count = box.width * box.height * box.depth;
        for (size_t i = 0; i < count; i++)
            model[place(at[2], box, i)] = source[place(at[0], box, i)];
        for (size_t i = 0; i < count; i++)
            model[place(at[3], box, i)] = (uint8_t)(1 + i % size);
        OK(sn_buffer_download(got, b, SIZE, stream));
        CHECK(memcmp(got, model, SIZE) == 0);
        memcpy(wanted, got, SIZE);
        for (size_t i = 0; i < count; i++)
            wanted[i] = model[place(at[2], box, i)];
        OK(sn_buffer_download_box(got, count, (sn_layout){0}, b, at[2], box, stream));
        CHECK(memcmp(got, wanted, SIZE) == 0);
    }
}

TEST(pitched_buffers_and_wide_fills_keep_to_their_bounds) {
    SN_SCOPED sn_buffer buffer = {0};
    sn_layout layout, tight = {0};
    char host[8];
    OK(sn_buffer_create_pitched(device, SN_MEMORY_DEVICE, (sn_extent){600, 3}, &layout, &buffer));
    CHECK(layout.pitch == 1024 && layout.rows == 3 && size_of(buffer) == 3072);
    SN_SCOPED sn_buffer half = slice_of(buffer, 2, 2), odd = slice_of(buffer, 1, 2);
    OK(sn_buffer_fill32(buffer, 0x11223344, stream));
    OK(sn_buffer_fill16(half, 0x5566, stream));
    EQUAL(read_counter(buffer, stream), 0x55663344);
    FAILS(SN_INVALID_ARGUMENT, "multiples of 2", sn_buffer_fill16(odd, 0, stream));
    FAILS(SN_INVALID_ARGUMENT, "256 is not", sn_buffer_fill_box(buffer, layout, (sn_extent){1}, 256, 1, stream));
    FAILS(SN_OUT_OF_RANGE, "rows of 1025 bytes", sn_buffer_fill_box(buffer, layout, (sn_extent){1025}, 0, 1, stream));
    FAILS(SN_OUT_OF_RANGE, "which has 3072", sn_buffer_fill_box(buffer, layout, (sn_extent){1, 1, 2}, 0, 1, stream));
    FAILS(SN_OUT_OF_RANGE, "`from`",
          sn_buffer_copy_box(buffer, tight, buffer, (sn_layout){0, SIZE_MAX / 2}, (sn_extent){1, 4}, stream));
    FAILS(SN_OUT_OF_RANGE, "host memory",
          sn_buffer_download_box(host, sizeof host, tight, buffer, layout, (sn_extent){3, 3}, stream));
    FAILS(SN_OUT_OF_MEMORY, "",
          sn_buffer_create_pitched(device, SN_MEMORY_DEVICE, (sn_extent){1, MiB << 20, MiB << 20}, &layout,
                                   &(sn_buffer){0}));
}

TEST(streams_write_and_wait_for_words) {
    SN_SCOPED sn_buffer buffer = {0}, pooled = new_counter();
    OK(sn_buffer_create_pinned(device, 16, 0, &buffer));
    FAILS(SN_UNSUPPORTED, "SN_MEMORY_SHARED", sn_stream_values(stream, &(sn_value_step){.bits = 32, pooled}, 1));
    _Atomic uint64_t *words = host_of(buffer);
    const struct {
        sn_value_action action;
        uint64_t value, holding, freeing;
    } waits[] = {{SN_VALUE_WAIT_AT_LEAST, 5, 4, 6},
                 {SN_VALUE_WAIT_EQUAL, 5, 6, 5},
                 {SN_VALUE_WAIT_ANY_BIT, 6, 1, 2},
                 {SN_VALUE_WAIT_CLEAR_BIT, 1, UINT64_MAX - 1, 0}};
    for (size_t i = 0; i < 2 * COUNT_OF(waits); i++) {
        uint32_t bits = i % 2 ? 64 : 32;
        uint64_t written = UINT64_C(0x123456789abcdef) >> (64 - bits);
        words[0] = waits[i / 2].holding;
        words[1] = 0;
        sn_value_step steps[] = {{waits[i / 2].action, bits, buffer, 0, waits[i / 2].value},
                                 {SN_VALUE_WRITE, bits, buffer, 8, written}};
        OK(sn_stream_values(stream, steps, 2));
        sn_status held = sn_stream_synchronize(stream, 5);
        words[0] = waits[i / 2].freeing;
        OK(sn_stream_synchronize(stream, PATIENCE));
        CHECK(held == SN_TIMEOUT && words[1] == written);
    }
    FAILS(SN_OUT_OF_RANGE, "(step 0)", sn_stream_values(stream, &(sn_value_step){.bits = 64, buffer, 12}, 1));
    FAILS(SN_INVALID_ARGUMENT, "aligned", sn_stream_values(stream, &(sn_value_step){.bits = 64, buffer, 4}, 1));
    FAILS(SN_INVALID_ARGUMENT, "32 or 64",
          sn_stream_values(stream, &(sn_value_step){.bits = 32, buffer, 0, MiB << 12}, 1));
    FAILS(SN_LIMIT, "255", sn_stream_values(stream, &(sn_value_step){0}, 256));
}

TEST(device_gives_its_properties_and_priorities) {
    sn_device_info properties = {.struct_size = sizeof properties};
    sn_stream_options options = {.struct_size = sizeof options};
    SN_SCOPED sn_stream urgent = {0};
    int least, most, number;
    void *context, *current;
    OK(sn_device_describe(device, &properties));
    CHECK(properties.warp_size == 32 && properties.max_block[2] == 64 && properties.max_grid[1] == 65535);
    CHECK(properties.total_memory > free_memory() && properties.managed_memory == 1);
    OK(sn_device_priorities(device, &least, &most));
    OK(sn_stream_create(device, OPTIONS(sn_stream_options, .priority = -100), &urgent));
    OK(sn_stream_describe(urgent, &options));
    CHECK(least == 0 && most < 0 && options.priority == most && !options.blocking);
    OK(sn_device_native(device, &context, &number));
    OK(sn_device_make_current(device));
    CHECK(driver.cuCtxGetCurrent((CUcontext *)&current) == CUDA_SUCCESS && current == context && number == 0);
}

TEST(gpu_takes_limits_scheduling_and_blocking_streams) {
    need_gpu("only a GPU has these settings");
    sn_device_info properties = {.struct_size = sizeof properties};
    sn_device found;
    size_t stack;
    OK(sn_device_describe(device, &properties));
    OK(sn_device_find_pci(properties.pci_address, &found));
    EQUAL(found.id, device.id);
    FAILS(SN_NO_DEVICE, "\"%s\"", sn_device_find_pci("%s", &found));
    OK(sn_device_set_limit(device, SN_LIMIT_STACK, 2048));
    OK(sn_device_limit(device, SN_LIMIT_STACK, &stack));
    EQUAL(stack, 2048);
    for (sn_scheduling wanted = SN_SCHEDULE_SPIN, got; wanted <= SN_SCHEDULE_SLEEP; wanted *= 2) {
        OK(sn_device_set_scheduling(device, wanted));
        OK(sn_device_scheduling(device, &got));
        EQUAL(got, wanted);
    }
    SN_SCOPED sn_stream blocking = {0}, legacy = {0};
    SN_SCOPED sn_buffer counter = new_counter();
    OK(sn_stream_create(device, OPTIONS(sn_stream_options, .blocking = true), &blocking));
    OK(sn_stream_borrow(device, NULL, &legacy));
    delay_stream(legacy, 20000);
    OK(sn_buffer_fill32(counter, 9, legacy));
    EQUAL(read_counter(counter, blocking), 9);
}

SOFT_TEST(copies_cross_devices_and_peer_access_lets_work_do_so) {
    setenv("SENNET_SOFT_DEVICES", "0,1", 1);
    use_device();
    sn_device second;
    bool reaches;
    SN_SCOPED sn_stream there = {0};
    SN_SCOPED sn_buffer here = new_buffer(SN_MEMORY_DEVICE, KiB), back = new_buffer(SN_MEMORY_SHARED, KiB), far = {0},
                        portable = {0};
    OK(sn_device_get(1, &second));
    OK(sn_stream_create(second, NULL, &there));
    OK(sn_buffer_create(second, SN_MEMORY_SHARED, KiB, &far));
    OK(sn_buffer_create_pinned(second, KiB, SN_PINNED_PORTABLE, &portable));
    write_pattern(here, 1, stream);
    OK(sn_buffer_copy(far, here, stream));
    OK(sn_buffer_copy(portable, far, stream));
    OK(sn_buffer_copy(back, portable, stream));
    CHECK(has_pattern(back, 1));
    OK(sn_device_can_access_peer(second, device, &reaches));
    CHECK(reaches);
    for (int enabled = 1; enabled >= 0; enabled--) {
        OK(sn_device_set_peer_access(second, device, enabled));
        EQUAL(sn_buffer_fill(here, 5, there), enabled ? SN_OK : SN_INVALID_ARGUMENT);
        OK(sn_stream_synchronize(there, PATIENCE));
    }
    CHECK(is_filled_with(here, 5));
}

/* Queues a wait on the test's stream, and gives the word that ends it by becoming 1. */
static _Atomic uint32_t *wait_for_word(sn_buffer word) {
    _Atomic uint32_t *flag = host_of(word);
    *flag = 0;
    OK(sn_stream_values(stream, &(sn_value_step){SN_VALUE_WAIT_EQUAL, 32, word, 0, 1}, 1));
    return flag;
}

static void end_the_wait(_Atomic uint32_t *flag) {
    *flag = 1;
    OK(sn_stream_synchronize(stream, PATIENCE));
}

static void release_stream(void *borrowed) {
    sn_release(*(sn_stream *)borrowed);
}

TEST(stalling_calls_are_put_off_while_a_stream_waits_for_a_word) {
    SN_SCOPED sn_stream other = new_stream();
    SN_SCOPED sn_buffer word = {0}, filled = new_buffer(SN_MEMORY_DEVICE, KiB);
    sn_buffer legacy = new_buffer(SN_MEMORY_LEGACY, KiB);
    sn_stream lost;
    void *native;
    OK(sn_buffer_create_pinned(device, 4, 0, &word));
    OK(sn_stream_native(other, &native));
    OK(sn_stream_borrow(device, native, &lost));
    OK(sn_buffer_fill(filled, 0, other));
    _Atomic uint32_t *flag = wait_for_word(word);
    OK(sn_release(legacy));
    OK(sn_stream_call(other, release_stream, &lost));
    OK(sn_stream_synchronize(other, PATIENCE));
    reclaimer_flush();
    OK(sn_buffer_fill(filled, 1, other));
    OK(sn_stream_synchronize(other, PATIENCE));
    end_the_wait(flag);
}

SOFT_TEST(frees_that_were_put_off_come_before_running_out) {
    setenv("SENNET_SOFT_MEMORY", "64", 1);
    use_device();
    SN_SCOPED sn_buffer word = {0};
    OK(sn_buffer_create_pinned(device, 4, 0, &word));
    for (int round = 0; round < 20; round++) {
        SN_SCOPED sn_buffer legacy = new_buffer(SN_MEMORY_LEGACY, 40 * MiB);
        end_the_wait(wait_for_word(word));
    }
}

static void wait_in_done(void *stage) {
    *(atomic_int *)stage = 1;
    EVENTUALLY(*(atomic_int *)stage == 2);
}

TEST(owner_that_is_being_told_holds_up_no_wait) {
    static atomic_int stage;
    static uint32_t memory;
    SN_SCOPED sn_buffer word = {0};
    sn_buffer registered;
    OK(sn_buffer_create_pinned(device, 4, 0, &word));
    OK(sn_buffer_register(device, &memory, 4, OPTIONS(sn_wrap_options, .done = wait_in_done, &stage), &registered));
    OK(sn_release(registered));
    EVENTUALLY(stage == 1);
    end_the_wait(wait_for_word(word));
    stage = 2;
}

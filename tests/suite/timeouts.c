/* A call keeps its timeout whatever other threads are waiting for. In each test a gate holds the other thread until
 * the call has returned, so a call that waited for that thread would outlast the gate, and fail the test. */
#include "routes.h"

#define STEP (2 * MiB)

/* Three steps, of which the last two can be given back. */
static sn_buffer new_grown(void) {
    sn_buffer buffer;
    OK(sn_buffer_create_growable(device, STEP, 64 * STEP, &buffer));
    OK(sn_buffer_resize(buffer, 2 * STEP, 0));
    OK(sn_buffer_resize(buffer, 3 * STEP, 0));
    return buffer;
}

/* Stands for a driver call that blocks, as a long copy does, or any call that finds its stream's queue full. */
static _Thread_local bool is_slow_thread;
static atomic_bool is_blocked, may_go_on;

static void block_if_slow(void) {
    if (!is_slow_thread)
        return;
    is_blocked = true;
    EVENTUALLY(may_go_on);
}

static struct driver real;

static CUresult slow_copy(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream on) {
    block_if_slow();
    return real.cuMemcpyAsync(to, from, size, on);
}

static CUresult slow_fill(CUdeviceptr to, unsigned char byte, size_t size, CUstream on) {
    block_if_slow();
    return real.cuMemsetD8Async(to, byte, size, on);
}

static CUresult slow_wait(CUstream on, CUevent event, unsigned flags) {
    block_if_slow();
    return real.cuStreamWaitEvent(on, event, flags);
}

static CUresult slow_free(CUdeviceptr address, CUstream on) {
    block_if_slow();
    return real.cuMemFreeAsync(address, on);
}

static CUresult slow_export(void *fd, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                            unsigned long long flags) {
    block_if_slow();
    return real.cuMemExportToShareableHandle(fd, handle, type, flags);
}

enum slow_call { UPLOAD, UPLOAD_BOX, FILL, JOIN, RELEASE, PUT };

static struct {
    enum slow_call call;
    sn_buffer buffer;
    sn_parcel parcel;
    pthread_t thread;
} slow;

static void *make_slow_call(void *unused) {
    static const char bytes[KiB] = {5};
    SN_SCOPED sn_stream own = new_stream();
    is_slow_thread = true;
    switch (slow.call) {
    case UPLOAD:
        OK(sn_buffer_upload(slow.buffer, bytes, KiB, own));
        break;
    case UPLOAD_BOX:
        OK(sn_buffer_upload_box(slow.buffer, (sn_layout){0}, bytes, KiB, (sn_layout){0}, (sn_extent){KiB}, own));
        break;
    case FILL:
        OK(sn_buffer_fill(slow.buffer, 5, own));
        break;
    case JOIN:
        OK(sn_stream_wait_buffer(own, slow.buffer));
        break;
    case RELEASE:
        OK(sn_release(slow.buffer));
        break;
    case PUT:
        put(slow.parcel, 1, slow.buffer);
    }
    OK(sn_stream_synchronize(own, PATIENCE));
    return unused;
}

/* Returns once another thread is stuck in the driver, in the middle of that call. */
static void block_in(enum slow_call call, sn_buffer buffer) {
    if (!real.cuMemcpyAsync) {
        real = driver;
        driver.cuMemcpyAsync = slow_copy;
        driver.cuMemsetD8Async = slow_fill;
        driver.cuStreamWaitEvent = slow_wait;
        driver.cuMemFreeAsync = slow_free;
        driver.cuMemExportToShareableHandle = slow_export;
    }
    is_blocked = may_go_on = false;
    slow.call = call;
    slow.buffer = buffer;
    slow.thread = start_thread(make_slow_call, NULL);
    EVENTUALLY(is_blocked);
}

static void unblock(void) {
    may_go_on = true;
    join_thread(slow.thread);
}

TEST(growing_succeeds_and_shrinking_times_out_while_another_thread_uses_the_end) {
    for (enum slow_call call = UPLOAD; call <= FILL; call++) {
        SN_SCOPED sn_buffer buffer = new_grown(), tail = slice_of(buffer, 2 * STEP, KiB);
        block_in(call, tail);
        for (size_t steps = 4; steps <= 20; steps++)
            OK(sn_buffer_resize(buffer, steps * STEP, 0));
        FAILS(SN_TIMEOUT, "another thread", sn_buffer_resize(buffer, STEP, 0));
        EQUAL(size_of(buffer), 20 * STEP);
        unblock();
        char first;
        OK(sn_buffer_download(&first, tail, 1, stream));
        EQUAL(first, 5);
        OK(sn_buffer_resize(buffer, STEP, PATIENCE));
    }
}

TEST(shrinking_does_not_wait_for_an_upload_to_the_part_that_stays) {
    SN_SCOPED sn_buffer buffer = new_grown();
    block_in(UPLOAD, buffer);
    OK(sn_buffer_resize(buffer, STEP, PATIENCE));
    unblock();
}

static void *shrink_patiently(void *buffer) {
    OK(sn_buffer_resize(*(sn_buffer *)buffer, STEP, SN_FOREVER));
    return NULL;
}

TEST(resizing_times_out_behind_another_threads_shrink) {
    SN_SCOPED sn_buffer buffer = new_grown(), tail = slice_of(buffer, 2 * STEP, KiB);
    struct gate gate = shut_gate(stream);
    OK(sn_buffer_fill(tail, 1, stream));
    pthread_t thread = start_thread(shrink_patiently, &buffer);
    EVENTUALLY(sn_buffer_address(tail, stream, &(void *){NULL}) == SN_OUT_OF_RANGE);
    FAILS(SN_TIMEOUT, "another thread is resizing", sn_buffer_resize(buffer, 4 * STEP, 0));
    FAILS(SN_TIMEOUT, "still running", sn_buffer_synchronize(buffer, 0));
    open_gate(gate);
    join_thread(thread);
    EQUAL(size_of(buffer), STEP);
}

static void *take_access_away(void *range) {
    OK(sn_range_set_access(*(sn_range *)range, STEP, STEP, device, SN_ACCESS_NONE));
    return NULL;
}

TEST(range_answers_while_another_thread_waits_to_take_access_away) {
    SN_SCOPED sn_range range = {0};
    SN_SCOPED sn_physical physical = {0};
    SN_SCOPED sn_buffer whole = {0}, tail = {0};
    OK(sn_range_reserve(device, 2 * STEP, 0, &range));
    OK(sn_physical_create(device, STEP, NULL, &physical));
    OK(sn_range_map(range, STEP, physical));
    OK(sn_range_map(range, 0, physical));
    OK(sn_range_set_access(range, 0, 2 * STEP, device, SN_ACCESS_READ_WRITE));
    OK(sn_range_buffer(range, STEP, KiB, &tail));
    struct gate gate = shut_gate(stream);
    OK(sn_buffer_fill(tail, 1, stream));
    pthread_t thread = start_thread(take_access_away, &range);
    EVENTUALLY(sn_buffer_address(tail, stream, &(void *){NULL}) == SN_OUT_OF_RANGE);
    FAILS(SN_TIMEOUT, "another thread", sn_range_unmap(range, 0, STEP, 0));
    OK(sn_range_buffer(range, 0, 2 * STEP, &whole));
    sn_access access;
    OK(sn_range_access(range, STEP, device, &access));
    EQUAL(access, SN_ACCESS_READ_WRITE);
    open_gate(gate);
    join_thread(thread);
}

static void *grow_and_shrink(void *buffer) {
    for (size_t round = 0; round < 200; round++)
        OK(sn_buffer_resize(*(sn_buffer *)buffer, (round % 20 + 1) * STEP, PATIENCE));
    may_go_on = true;
    return NULL;
}

TEST(copies_arrive_whole_while_another_thread_resizes) {
    SN_SCOPED sn_buffer buffer = new_grown();
    pthread_t thread = start_thread(grow_and_shrink, &buffer);
    for (unsigned round = 0, got; !may_go_on; round++) {
        OK(sn_buffer_upload(buffer, &round, sizeof round, stream));
        OK(sn_buffer_download(&got, buffer, sizeof got, stream));
        EQUAL(got, round);
    }
    join_thread(thread);
}

TEST(unregistering_times_out_behind_other_streams_and_threads) {
    static char memory[4 * KiB];
    sn_buffer buffer;
    OK(sn_buffer_register(device, memory, sizeof memory, NULL, &buffer));
    struct gate gate = shut_gate(stream); /* It has never used the buffer. */
    FAILS(SN_TIMEOUT, "whole device", sn_buffer_unregister(buffer, 0));
    open_gate(gate);
    block_in(UPLOAD, buffer);
    FAILS(SN_TIMEOUT, "", sn_buffer_unregister(buffer, 0));
    unblock();
    OK(sn_buffer_unregister(buffer, PATIENCE));
    EQUAL(memory[0], 5);
}

/* On a GPU, even an idle stream takes a moment to reach an event. */
static _Thread_local bool has_just_recorded;

static CUresult noted_record(CUevent event, CUstream on) {
    has_just_recorded = true;
    return real.cuEventRecord(event, on);
}

static CUresult lagging_query(CUevent event) {
    bool is_too_soon = has_just_recorded;
    has_just_recorded = false;
    return is_too_soon ? CUDA_ERROR_NOT_READY : real.cuEventQuery(event);
}

TEST(unregistering_on_an_idle_device_needs_no_timeout) {
    static char memory[4 * KiB];
    sn_buffer buffer;
    OK(sn_buffer_register(device, memory, sizeof memory, NULL, &buffer));
    real = driver;
    driver.cuEventRecord = noted_record;
    driver.cuEventQuery = lagging_query;
    OK(sn_buffer_unregister(buffer, 0));
}

TEST(waits_succeed_while_another_stream_is_slow_to_join) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, KiB);
    SN_SCOPED sn_stream other = new_stream();
    OK(sn_buffer_fill(buffer, 1, stream));
    block_in(JOIN, buffer);
    OK(sn_buffer_fill(buffer, 2, other));
    OK(sn_stream_synchronize(stream, PATIENCE));
    OK(sn_buffer_synchronize(buffer, PATIENCE));
    unblock();
}

TEST(waits_time_out_while_a_release_is_stuck_in_their_stream) {
    SN_SCOPED sn_buffer kept = new_buffer(SN_MEMORY_DEVICE, KiB);
    sn_buffer released = new_buffer(SN_MEMORY_DEVICE, KiB);
    OK(sn_buffer_copy(kept, released, stream));
    block_in(RELEASE, released);
    FAILS(SN_TIMEOUT, "", sn_stream_synchronize(stream, 0));
    FAILS(SN_TIMEOUT, "", sn_buffer_synchronize(kept, 0));
    OK(sn_device_trim(device));
    unblock();
    OK(sn_buffer_synchronize(kept, PATIENCE));
}

TEST(sending_times_out_while_another_thread_adds_to_the_parcel) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, KiB);
    SN_SCOPED sn_parcel parcel = slow.parcel = new_parcel();
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    block_in(PUT, buffer);
    FAILS(SN_TIMEOUT, "another thread", sn_parcel_send(parcel, ends[0], 0));
    unblock();
    OK(sn_parcel_send(parcel, ends[0], 0));
    close(ends[0]);
    close(ends[1]);
}

static void block_in_done(void *unused) {
    is_blocked = true;
    EVENTUALLY(may_go_on);
}

SOFT_TEST(growing_out_of_memory_does_not_wait_for_a_busy_reclaimer) {
    static uint32_t memory;
    setenv("SENNET_SOFT_MEMORY", "64", 1);
    use_device();
    SN_SCOPED sn_buffer buffer = new_grown();
    sn_buffer registered;
    OK(sn_buffer_register(device, &memory, 4, OPTIONS(sn_wrap_options, .done = block_in_done), &registered));
    OK(sn_release(registered));
    EVENTUALLY(is_blocked);
    /* Were each to wait its second for the reclaimer, they would outlast block_in_done's patience. */
    for (int i = 0; i <= PATIENCE / 1000; i++)
        FAILS(SN_OUT_OF_MEMORY, "", sn_buffer_resize(buffer, 64 * STEP, 0));
    may_go_on = true;
}

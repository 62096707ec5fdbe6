/* Streams and events. */
#include <sys/time.h>

#include "harness.h"

static bool is_idle(sn_stream which) {
    bool finished;
    OK(sn_stream_query(which, &finished));
    return finished;
}

static sn_event new_event(unsigned flags) {
    sn_event event;
    OK(sn_event_create(device, OPTIONS(sn_event_options, .flags = flags), &event));
    return event;
}

TEST(stream_waits_time_out_and_then_succeed) {
    struct gate gate = shut_gate(stream);
    CHECK(!is_idle(stream));
    FAILS(SN_TIMEOUT, "0 ms", sn_stream_synchronize(stream, 0));
    FAILS(SN_INVALID_ARGUMENT, "SN_FOREVER", sn_stream_synchronize(stream, -2));
    open_gate(gate);
    OK(sn_stream_synchronize(stream, SN_FOREVER));
    CHECK(is_idle(stream));
    OK(sn_stream_synchronize(stream, 0));
}

static void on_alarm(int signal) {}

TEST(signals_do_not_end_a_wait) {
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL) == 0);
    struct gate gate = shut_gate(stream);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL) == 0);
    int64_t start = now();
    FAILS(SN_TIMEOUT, "", sn_stream_synchronize(stream, 50));
    FAILS(SN_TIMEOUT, "", sn_consumer_open("nobody", NULL, 50, &(sn_consumer){0}));
    CHECK(now() - start >= 100 * MILLISECOND);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0);
    open_gate(gate);
}

TEST(stream_has_its_priority_and_device) {
    SN_SCOPED sn_stream urgent = {0};
    void *native;
    int priority;
    sn_device its;
    OK(sn_stream_create(device, OPTIONS(sn_stream_options, .priority = -1), &urgent));
    OK(sn_stream_native(urgent, &native));
    EQUAL(FOREIGN(cuStreamGetPriority)(native, &priority), CUDA_SUCCESS);
    EQUAL(priority, -1);
    OK(sn_stream_device(urgent, &its));
    EQUAL(its.id, device.id);
}

TEST(retained_handles_outlive_the_first) {
    sn_stream first = new_stream();
    sn_event first_event = new_event(0);
    SN_SCOPED sn_stream second = {0};
    SN_SCOPED sn_event second_event = {0};
    OK(sn_stream_retain(first, &second));
    OK(sn_event_retain(first_event, &second_event));
    OK(sn_release(first));
    OK(sn_release(first_event));
    FAILS(SN_BAD_HANDLE, "released", sn_stream_synchronize(first, 0));
    OK(sn_event_record(second_event, second));
    OK(sn_event_synchronize(second_event, PATIENCE));
}

TEST(borrowed_stream_can_be_destroyed_once_released) {
    CUstream foreign;
    sn_stream borrowed;
    OK(sn_device_make_current(device));
    EQUAL(driver.cuStreamCreateWithPriority(&foreign, CU_STREAM_NON_BLOCKING, 0), CUDA_SUCCESS);
    OK(sn_stream_borrow(device, foreign, &borrowed));
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, KiB);
    struct gate gate = shut_gate(borrowed);
    write_pattern(buffer, 1, borrowed);
    OK(sn_release(borrowed));
    EQUAL(driver.cuStreamDestroy(foreign), CUDA_SUCCESS);
    FAILS(SN_TIMEOUT, "", sn_buffer_synchronize(buffer, 5));
    open_gate(gate);
    OK(sn_buffer_synchronize(buffer, PATIENCE));
    CHECK(has_pattern(buffer, 1));
}

TEST(default_stream_can_be_borrowed_but_not_others) {
    SN_SCOPED sn_stream legacy = {0};
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, KiB);
    OK(sn_stream_borrow(device, NULL, &legacy));
    write_pattern(buffer, 2, legacy);
    OK(sn_stream_synchronize(legacy, PATIENCE));
    CHECK(has_pattern(buffer, 2));
    FAILS(SN_INVALID_ARGUMENT, "per-thread", sn_stream_borrow(device, CU_STREAM_PER_THREAD, &(sn_stream){0}));
    CUcontext context;
    CUstream elsewhere;
    EQUAL(FOREIGN(cuCtxCreate)(&context, 0, 0), CUDA_SUCCESS);
    EQUAL(driver.cuStreamCreateWithPriority(&elsewhere, CU_STREAM_NON_BLOCKING, 0), CUDA_SUCCESS);
    FAILS(SN_INVALID_ARGUMENT, "primary context", sn_stream_borrow(device, elsewhere, &(sn_stream){0}));
    EQUAL(driver.cuStreamDestroy(elsewhere), CUDA_SUCCESS);
    EQUAL(FOREIGN(cuCtxDestroy)(context), CUDA_SUCCESS);
}

struct visit {
    sn_buffer buffer;
    atomic_int calls;
};

static void visit(void *argument) {
    struct visit *it = argument;
    FAILS(SN_INVALID_ARGUMENT, "callback", sn_buffer_fill(it->buffer, 0, stream));
    OK(sn_release(it->buffer));
    it->calls++;
}

TEST(callback_runs_in_order_and_may_only_release) {
    struct visit it = {new_buffer(SN_MEMORY_LEGACY, KiB)};
    struct gate gate = shut_gate(stream);
    OK(sn_buffer_fill(it.buffer, 1, stream));
    OK(sn_stream_call(stream, visit, &it));
    FAILS(SN_TIMEOUT, "", sn_stream_synchronize(stream, 10));
    EQUAL(it.calls, 0);
    open_gate(gate);
    OK(sn_stream_synchronize(stream, PATIENCE));
    EQUAL(it.calls, 1);
    FAILS(SN_BAD_HANDLE, "released", sn_release(it.buffer));
}

static void release_stream(void *handle) {
    OK(sn_release(*(sn_stream *)handle));
}

TEST(borrowed_stream_can_be_released_in_its_own_callback) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, KiB);
    OK(sn_device_make_current(device));
    for (int i = 0; i < 50; i++) {
        CUstream foreign;
        sn_stream borrowed;
        EQUAL(driver.cuStreamCreateWithPriority(&foreign, CU_STREAM_NON_BLOCKING, 0), CUDA_SUCCESS);
        OK(sn_stream_borrow(device, foreign, &borrowed));
        OK(sn_buffer_fill(buffer, 1, borrowed));
        OK(sn_stream_call(borrowed, release_stream, &borrowed));
        EQUAL(driver.cuStreamSynchronize(foreign) | driver.cuStreamDestroy(foreign), CUDA_SUCCESS);
    }
    OK(sn_buffer_synchronize(buffer, PATIENCE));
}

TEST(polling_and_releasing_never_fill_a_streams_queue) {
    static sn_buffer buffers[3000];
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        OK(sn_buffer_fill(buffers[i] = new_buffer(SN_MEMORY_DEVICE, 1), 0, stream));
    OK(sn_stream_synchronize(stream, PATIENCE));
    struct gate gate = shut_gate(stream);
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        EQUAL(sn_stream_synchronize(stream, 0), SN_TIMEOUT);
        EQUAL(sn_buffer_synchronize(buffers[i], 0), SN_TIMEOUT);
        OK(sn_release(buffers[i]));
    }
    open_gate(gate);
}

TEST(event_of_each_kind_orders_streams_and_the_host) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, KiB), wrong = new_counter();
    SN_SCOPED sn_stream other = new_stream();
    for (unsigned flags = 0; flags < 8; flags++) {
        SN_SCOPED sn_event event = new_event(flags);
        bool finished;
        OK(sn_event_query(event, &finished));
        CHECK(finished);
        struct gate gate = shut_gate(stream);
        write_pattern(buffer, flags, stream);
        OK(sn_event_record(event, stream));
        OK(sn_stream_wait_event(other, event));
        check_pattern(buffer, flags, wrong, other);
        OK(sn_event_query(event, &finished));
        CHECK(!finished);
        FAILS(SN_TIMEOUT, "5 ms", sn_event_synchronize(event, 5));
        open_gate(gate);
        OK(sn_event_synchronize(event, flags % 2 ? SN_FOREVER : PATIENCE));
        EQUAL(read_counter(wrong, other), 0);
    }
    FAILS(SN_INVALID_ARGUMENT, "0x8", sn_event_create(device, OPTIONS(sn_event_options, .flags = 8), &(sn_event){0}));
}

TEST(stream_waits_for_the_others_that_used_a_buffer) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, KiB), wrong = new_counter();
    SN_SCOPED sn_stream reader = new_stream();
    for (unsigned released = 0; released < 2; released++) {
        SN_SCOPED sn_stream writer = new_stream();
        struct gate gate = shut_gate(writer);
        write_pattern(buffer, released + 1, writer);
        if (released)
            sn_release(writer);
        OK(sn_stream_wait_buffer(reader, buffer));
        check_pattern(buffer, released + 1, wrong, reader);
        FAILS(SN_TIMEOUT, "", sn_stream_synchronize(reader, 20));
        open_gate(gate);
        EQUAL(read_counter(wrong, reader), 0);
    }
}

TEST(events_time_the_work_between_them) {
    SN_SCOPED sn_event start = new_event(0), end = new_event(0), untimed = new_event(SN_EVENT_NO_TIMING);
    float elapsed;
    FAILS(SN_INVALID_ARGUMENT, "recorded", sn_event_elapsed_ms(start, end, &elapsed));
    OK(sn_event_record(start, stream));
    delay_stream(stream, 20000);
    struct gate gate = shut_gate(stream);
    OK(sn_event_record(untimed, stream));
    OK(sn_event_record(end, stream));
    FAILS(SN_TIMEOUT, "", sn_event_elapsed_ms(start, end, &elapsed));
    open_gate(gate);
    OK(sn_event_synchronize(end, PATIENCE));
    OK(sn_event_elapsed_ms(start, end, &elapsed));
    CHECK(elapsed >= 19 && elapsed < PATIENCE);
    FAILS(SN_INVALID_ARGUMENT, "timing", sn_event_elapsed_ms(start, untimed, &elapsed));
}

TEST(borrowed_event_stays_its_owners) {
    SN_SCOPED sn_event owner = new_event(0);
    sn_event borrowed;
    void *native;
    OK(sn_event_native(owner, &native));
    OK(sn_event_borrow(device, native, &borrowed));
    struct gate gate = shut_gate(stream);
    OK(sn_event_record(borrowed, stream));
    OK(sn_release(borrowed));
    FAILS(SN_TIMEOUT, "", sn_event_synchronize(owner, 0));
    open_gate(gate);
    OK(sn_event_synchronize(owner, PATIENCE));
}

TEST(things_released_in_any_order_finish_their_work) {
    sn_stream own = new_stream();
    sn_library library;
    sn_kernel kernel;
    sn_pool pool;
    sn_buffer pooled;
    SN_SCOPED sn_event event = new_event(0);
    SN_SCOPED sn_buffer result = new_buffer(SN_MEMORY_DEVICE, KiB);
    OK(sn_library_load_file(device, kernels_path(), &library));
    OK(sn_library_kernel(library, "write_pattern", &kernel));
    OK(sn_pool_create(device, NULL, &pool));
    OK(sn_pool_allocate(pool, KiB, own, &pooled));
    OK(sn_release(pool));
    OK(sn_release(library));
    struct gate gate = shut_gate(own);
    OK(sn_launch(kernel, OPTIONS(sn_launch_config, .grid = {1}, .block = {32}), own, SN_ARGS(pooled, KiB / 4, 9u)));
    OK(sn_buffer_copy(result, pooled, own));
    OK(sn_event_record(event, own));
    OK(sn_release(kernel));
    OK(sn_release(pooled));
    OK(sn_release(own));
    open_gate(gate);
    OK(sn_event_synchronize(event, PATIENCE));
    CHECK(has_pattern(result, 9));
}

static _Atomic uint64_t contested;

static void *use_contested(void *stop) {
    while (!*(atomic_bool *)stop) {
        sn_status status = sn_buffer_fill((sn_buffer){contested}, 1, stream);
        CHECK(status == SN_OK || status == SN_BAD_HANDLE);
    }
    return NULL;
}

TEST(handle_can_be_released_while_other_threads_use_it) {
    atomic_bool stop = false;
    pthread_t users[] = {start_thread(use_contested, &stop), start_thread(use_contested, &stop)};
    for (int i = 0; i < 500; i++)
        OK(sn_release((sn_buffer){atomic_exchange(&contested, new_buffer(SN_MEMORY_DEVICE, 64).id)}));
    stop = true;
    join_thread(users[0]);
    join_thread(users[1]);
    OK(sn_release((sn_buffer){contested}));
    OK(sn_stream_synchronize(stream, PATIENCE));
}

SOFT_TEST(default_stream_waits_for_a_buffer_on_another_device) {
    setenv("SENNET_SOFT_DEVICES", "0,1", 1);
    use_device();
    sn_device second;
    SN_SCOPED sn_stream theirs = {0};
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_MANAGED, KiB);
    OK(sn_device_get(1, &second));
    OK(sn_stream_borrow(second, NULL, &theirs));
    struct gate gate = shut_gate(stream);
    OK(sn_buffer_fill(buffer, 1, stream));
    OK(sn_stream_wait_buffer(theirs, buffer));
    FAILS(SN_TIMEOUT, "", sn_stream_synchronize(theirs, 20));
    open_gate(gate);
    OK(sn_stream_synchronize(theirs, PATIENCE));
}

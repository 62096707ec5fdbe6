/* Buffers, patterns and gates. */
#include "harness.h"

enum { MAX_GATES = 64, GATE_LIMIT_US = 15000000 };

static const char *const kernel_names[] = {"wait_for_flag", "write_pattern", "check_pattern", "scale",
                                           "count_threads", "add_up",        "fault"};
static sn_kernel kernels[COUNT_OF(kernel_names)];
static sn_buffer flags; /* One flag for each gate. The first is never set, and delay_stream waits on it. */
static const sn_launch_config one_thread = {sizeof one_thread, .grid = {1}, .block = {1}};

const char *kernels_path(void) {
    return on_gpu ? KERNELS_PTX : KERNELS_SOFT;
}

/* Loading a kernel waits until the device is idle, so all of them are loaded before a test can shut a gate. */
void work_start(void) {
    SN_SCOPED sn_library library = {0};
    OK(sn_library_load_file(device, kernels_path(), &library));
    for (size_t i = 0; i < COUNT_OF(kernels); i++)
        OK(sn_library_kernel(library, kernel_names[i], &kernels[i]));
    flags = new_buffer(SN_MEMORY_PINNED, MAX_GATES * sizeof(unsigned));
    OK(sn_buffer_fill(flags, 0, stream));
    OK(sn_stream_synchronize(stream, PATIENCE));
}

void work_stop(void) {
    for (size_t i = 0; i < COUNT_OF(kernels); i++)
        OK(sn_release(kernels[i]));
    OK(sn_release(flags));
    OK(sn_release(stream));
}

sn_kernel kernel_named(const char *name) {
    size_t i = 0;
    while (strcmp(kernel_names[i], name) != 0)
        CHECK(++i < COUNT_OF(kernels));
    return kernels[i];
}

sn_stream new_stream(void) {
    sn_stream made;
    OK(sn_stream_create(device, NULL, &made));
    return made;
}

sn_buffer new_buffer(sn_memory kind, size_t size) {
    sn_buffer buffer;
    OK(sn_buffer_create(device, kind, size, &buffer));
    return buffer;
}

sn_buffer slice_of(sn_buffer buffer, size_t offset, size_t size) {
    sn_buffer slice;
    OK(sn_buffer_slice(buffer, offset, size, &slice));
    return slice;
}

size_t size_of(sn_buffer buffer) {
    size_t size;
    OK(sn_buffer_size(buffer, &size));
    return size;
}

void *address_of(sn_buffer buffer) {
    void *address;
    OK(sn_buffer_address(buffer, stream, &address));
    return address;
}

sn_buffer_info describe(sn_buffer buffer) {
    sn_buffer_info info = {.struct_size = sizeof info};
    OK(sn_buffer_describe(buffer, &info));
    return info;
}

size_t free_memory(void) {
    size_t free_bytes;
    OK(sn_device_memory(device, &free_bytes, &(size_t){0}));
    return free_bytes;
}

static sn_launch_config pattern_shape(void) {
    return (sn_launch_config){sizeof(sn_launch_config), .grid = {on_gpu ? 32 : 1}, .block = {on_gpu ? 256 : 2}};
}

void write_pattern(sn_buffer buffer, unsigned seed, sn_stream on) {
    sn_launch_config shape = pattern_shape();
    OK(sn_launch(kernel_named("write_pattern"), &shape, on, SN_ARGS(buffer, size_of(buffer) / 4, seed)));
}

void check_pattern(sn_buffer buffer, unsigned seed, sn_buffer wrong, sn_stream on) {
    sn_launch_config shape = pattern_shape();
    OK(sn_launch(kernel_named("check_pattern"), &shape, on, SN_ARGS(buffer, size_of(buffer) / 4, seed, wrong)));
}

static void *download(sn_buffer buffer) {
    void *bytes = malloc(size_of(buffer) + 1);
    CHECK(bytes);
    OK(sn_buffer_download(bytes, buffer, size_of(buffer), stream));
    return bytes;
}

bool has_pattern(sn_buffer buffer, unsigned seed) {
    FREED uint32_t *words = download(buffer);
    for (size_t i = size_of(buffer) / 4; i-- > 0;)
        if (words[i] != PATTERN(seed, i))
            return false;
    return true;
}

bool is_filled_with(sn_buffer buffer, uint8_t byte) {
    FREED uint8_t *bytes = download(buffer);
    return bytes[0] == byte && memcmp(bytes, bytes + 1, size_of(buffer) - 1) == 0;
}

sn_buffer new_counter(void) {
    sn_buffer counter = new_buffer(SN_MEMORY_DEVICE, sizeof(unsigned));
    OK(sn_buffer_upload(counter, &(unsigned){0}, sizeof(unsigned), stream));
    return counter;
}

unsigned read_counter(sn_buffer counter, sn_stream on) {
    unsigned value;
    OK(sn_buffer_download(&value, counter, sizeof value, on));
    return value;
}

void need_gpu(const char *what) {
    if (!on_gpu)
        skip_test(what);
}

void count_call(void *atomic_counter) {
    ++*(atomic_int *)atomic_counter;
}

void fault_the_device(sn_stream on) {
    OK(sn_launch(kernel_named("fault"), &one_thread, on, SN_ARGS(1)));
}

static _Atomic unsigned *hold_stream(sn_stream on, size_t index, unsigned limit_us) {
    SN_SCOPED sn_buffer flag = slice_of(flags, index * sizeof(unsigned), sizeof(unsigned));
    OK(sn_launch(kernel_named("wait_for_flag"), &one_thread, on, SN_ARGS(flag, limit_us)));
    void *host;
    OK(sn_buffer_host(flag, &host));
    return host;
}

struct gate shut_gate(sn_stream on) {
    static atomic_size_t count;
    size_t index = ++count;
    CHECK(index < MAX_GATES);
    int64_t gives_way = now() + GATE_LIMIT_US * MICROSECOND;
    return (struct gate){hold_stream(on, index, GATE_LIMIT_US), gives_way};
}

void open_gate(struct gate gate) {
    CHECK(now() < gate.gives_way);
    *gate.flag = 1;
}

void delay_stream(sn_stream on, unsigned microseconds) {
    hold_stream(on, 0, microseconds);
}

sn_driver_function foreign_call(const char *name) {
    sn_driver_function function = NULL;
#define CALL(need, call, version, ...) \
    if (strcmp(name, #call) == 0)      \
        OK(sn_driver_lookup(name, version, &function));
#include "driver/calls.h"
    return function;
}

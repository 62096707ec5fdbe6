/* Kernels that nvcc has linked in, launched by sennet and captured with stand-ins. */
#include <sennet/linked.h>
#include <sennet/sennet.h>

#include <thread>

#include "foreign.h"

#define OK(call) expect(SN_OK, "", call, __LINE__)
#define FAILS(status, text, call) expect(status, text, call, __LINE__)
static void expect(sn_status wanted, const char *text, sn_status status, int line) {
    must(status != wanted || !strstr(sn_last_error(), text), sn_last_error(), line);
}

namespace maths {
template <typename T> __global__ void slowly_add(T *to, const T *from, T amount) {
    __nanosleep(1000000);
    to[threadIdx.x] = from[threadIdx.x] + amount;
}
} // namespace maths

namespace {
struct view {
    int padding;
    uint32_t *begin, *end;
};

__global__ void write_words(char, view words, unsigned seed) {
    if (words.begin + threadIdx.x < words.end)
        words.begin[threadIdx.x] = PATTERN(seed, threadIdx.x);
}
} // namespace

#include "manual/runtime.2.cuda"

static void not_a_kernel(int) {}

static const sn_launch_config config = {sizeof config, {1}, {WORDS}};

static void expect_words(sn_buffer buffer, unsigned seed, uint32_t added, sn_stream stream) {
    uint32_t words[WORDS];
    OK(sn_buffer_download(words, buffer, BYTES, stream));
    for (size_t i = 0; i < WORDS; i++)
        MUST(words[i] != PATTERN(seed, i) + added);
}

static void launch_on(sn_device device) {
    SN_SCOPED sn_stream stream = {}, other = {};
    SN_SCOPED sn_buffer buffer = {};
    SN_SCOPED sn_kernel kernel = {}, wide = {}, by_kernel = {}, by_function = {};
    OK(sn_stream_create(device, nullptr, &stream));
    OK(sn_stream_create(device, nullptr, &other));
    OK(sn_buffer_create(device, SN_MEMORY_DEVICE, BYTES, &buffer));
    OK(sn_buffer_upload(buffer, pattern(1), BYTES, stream));
    OK(sn_kernel_of(device, maths::slowly_add<uint32_t>, &kernel));
    OK(sn_kernel_of(device, maths::slowly_add<double>, &wide));
    FAILS(SN_INVALID_ARGUMENT, "\"maths::slowly_add<double>\" takes 8 bytes for argument 2",
          sn_launch(wide, &config, stream, SN_ARGS(buffer, buffer, 1u)));
    FAILS(SN_INVALID_ARGUMENT, "takes 3 arguments", sn_launch(kernel, &config, stream, SN_ARGS(buffer)));
    sn_kernel again;
    OK(sn_kernel_release(kernel));
    OK(sn_kernel_of(device, maths::slowly_add<uint32_t>, &again));
    MUST(again.id != kernel.id);

    cudaKernel_t native;
    void *function;
    MUST(cudaGetKernel(&native, maths::slowly_add<uint32_t>));
    OK(sn_kernel_borrow(device, SN_NATIVE_KERNEL, native, &by_kernel));
    OK(sn_kernel_native(kernel, &function));
    OK(sn_kernel_borrow(device, SN_NATIVE_FUNCTION, function, &by_function));
    for (sn_kernel one : {kernel, by_kernel, by_function})
        OK(sn_launch(one, &config, stream, SN_ARGS(buffer, buffer, 2u)));
    OK(sn_buffer_synchronize(buffer, 10000)); /* This waits only if the launches were tracked. */
    expect_words(buffer, 1, 6, other);
    uint32_t first;
    OK(triple(device, other, buffer, 1));
    OK(sn_buffer_download(&first, buffer, sizeof first, other));
    MUST(first != 3 * (PATTERN(1, 0) + 6));
}

/* The runtime's own launch, fill and copy are redirected too, and so are the pointers in a struct. */
static void bind_on(sn_device device) {
    SN_SCOPED sn_stream stream = {};
    SN_SCOPED sn_buffer middle = {}, out = {};
    SN_SCOPED sn_graph graph = {};
    SN_SCOPED sn_executable executable = {};
    sn_kernel add;
    cudaStream_t native;
    uint32_t *raw_middle, *raw_out;
    OK(sn_stream_create(device, nullptr, &stream));
    OK(sn_stream_native(stream, (void **)&native));
    OK(sn_buffer_create_stand_in(device, BYTES, &middle));
    OK(sn_buffer_create_stand_in(device, BYTES, &out));
    OK(sn_capture_begin(stream));
    OK(sn_buffer_address(middle, stream, (void **)&raw_middle));
    OK(sn_buffer_address(out, stream, (void **)&raw_out));
    MUST(cudaMemsetAsync(raw_out, 0, BYTES, native));
    write_words<<<1, WORDS, 0, native>>>(0, view{0, raw_middle, raw_middle + WORDS}, 3);
    MUST(cudaMemcpyAsync(raw_out, raw_middle, BYTES, cudaMemcpyDeviceToDevice, native));
    OK(sn_kernel_of(device, maths::slowly_add<uint32_t>, &add));
    OK(sn_launch(add, &config, stream, SN_ARGS(out, out, 5u)));
    OK(sn_capture_end(stream, &graph));
    OK(sn_graph_instantiate(graph, &executable));
    sn_buffer buffers[8];
    for (size_t i = 0; i < 8; i++)
        OK(sn_buffer_create(device, i < 4 ? SN_MEMORY_SHARED : SN_MEMORY_DEVICE, BYTES, &buffers[i]));
    for (size_t i = 0; i < 8; i += 2) {
        sn_binding bindings[] = {{middle, buffers[i]}, {out, buffers[i + 1]}};
        OK(sn_executable_launch_bound(executable, bindings, 2, stream));
    }
    for (size_t i = 0; i < 8; i++) {
        expect_words(buffers[i], 3, i % 2 ? 5 : 0, stream);
        OK(sn_release(buffers[i]));
    }
}

int main() {
    const char *driver;
    int count;
    sn_device device;
    sn_kernel kernel;
    OK(sn_driver_name(&driver));
    OK(sn_device_count(&count));
    OK(sn_device_get(0, &device));
    if (strcmp(driver, "soft") == 0) {
        FAILS(SN_UNSUPPORTED, "sennet_add_kernels()", sn_kernel_of(device, write_words, &kernel));
        return 0;
    }
    for (int i = count < 2 ? 0 : 1; i >= 0; i--) {
        OK(sn_device_get(i, &device));
        std::thread(launch_on, device).join(); /* A new thread has no current context. */
    }
    bind_on(device);
    FAILS(SN_NOT_FOUND, "pass a __global__ function", sn_kernel_of(device, not_a_kernel, &kernel));
    MUST(cudaGetLastError());
}

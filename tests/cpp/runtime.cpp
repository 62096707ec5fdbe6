// Buffers, launches, graphs and the allocator.
#include "harness.hpp"

#include <array>

TEST(cpp_buffers_count_in_elements_and_copy_containers) {
    sennet::buffer values(floats{1, 2, 3, 4, 5, 6}, stream);
    CHECK(values.size() == 6 && values.size_bytes() == 24 && values.as<const std::byte>().size() == 24);
    values.slice(1, 2).upload(std::array<float, 2>{20, 30}, stream);
    values.slice(3, 1).fill(-1, stream);
    values.slice(4, 1).zero(stream);
    values.slice(5, 1).copy(values.slice(0, 1), stream);
    CHECK(values.download(stream) == floats{1, 20, 30, -1, 0, 1});
    float two[2];
    values.slice(2, 4).download(two, stream);
    CHECK(two[0] == 30 && two[1] == -1);

    sennet::buffer<int16_t> shorts(device, 2, SN_MEMORY_PINNED);
    shorts.fill(-2, stream);
    shorts.as<char>().slice(2, 2).fill(1, stream);
    shorts.synchronize(20s);
    CHECK(shorts.host()[0] == -2 && shorts.host()[1] == 0x101);

    auto growing = sennet::buffer<double>::growable(device, 0, 100);
    growing.resize(100);
    CHECK(growing.size_bytes() == 800 && sennet::buffer<int>(sennet::pool(device), 3, stream).size() == 3);
    CHECK(sennet::buffer(floats(), stream).download(stream).empty());
}

TEST(cpp_buffers_refuse_what_does_not_fit) {
    sennet::buffer<float> values(device, 3);
    THROWS(SN_OUT_OF_RANGE, "", values.slice(2, 2));
    THROWS(SN_OUT_OF_RANGE, "", values.upload(floats(4), stream));
    THROWS(SN_OUT_OF_RANGE, "", values.download(floats(4), stream));
    THROWS(SN_OUT_OF_RANGE, "do not fit in a size_t", values.slice(SIZE_MAX / 4 + 1, 1));
    THROWS(SN_OUT_OF_RANGE, "negative", sennet::buffer<float>(device, size_t(-1)));
    THROWS(SN_INVALID_ARGUMENT, "whole number", values.as<double>());
    auto read_only = sennet::buffer<const float>::wrap(device, values.address(stream), 3);
    THROWS(SN_DENIED, "buffer<const T>", sennet::buffer<float>(read_only.detach()));
}

TEST(cpp_launch_converts_integers_that_fit_and_tracks_buffers) {
    auto scale = scale_kernel();
    sennet::buffer in(floats{1, 2, 3}, stream);
    sennet::buffer<float> out(device, 3);
    sennet::stream other(device);
    gate shut = shut_gate(other);
    sennet::launch(scale, {1, 32}, other, out, in, 2.0f, in.size());
    THROWS(SN_TIMEOUT, "", out.synchronize(0s));
    open_gate(shut);
    sennet::launch(scale, sennet::launch_shape(2), other, out.address(other), out, 10.0f, 2);
    sennet::launch(scale, sennet::launch_shape(0), other, out, out, 0.0f, 3);
    CHECK(out.download(other) == floats{20, 40, 6});

    THROWS(SN_OUT_OF_RANGE, "argument 3 is -1, but must be from 0",
           sennet::launch(scale, {1, 1}, stream, out, in, 2.0f, -1));
    THROWS(SN_OUT_OF_RANGE, "is 4294967296", sennet::launch(scale, {1, 1}, stream, out, in, 2.0f, 1L << 32));
    THROWS(SN_OUT_OF_RANGE, "along y is -2", sennet::launch(scale, {{1, -2}, 1}, stream, out, in, 2.0f, 3));
    THROWS(SN_INVALID_ARGUMENT, "0 along x", sennet::launch(scale, {0, 1}, stream, out, in, 2.0f, 3));
    THROWS(SN_INVALID_ARGUMENT, "along y is 0", sennet::launch(scale, {{1, 0}, 1}, stream, out, in, 2.0f, 3));
    THROWS(SN_INVALID_ARGUMENT, "along z is 0", sennet::launch(scale, {1, {1, 1, 0}}, stream, out, in, 2.0f, 3));
}

TEST(cpp_library_kernels_are_checked_at_run_time) {
    auto library = sennet::library::load_file(device, kernels_path());
    sennet::buffer values(floats{1, 2}, stream);
    auto untyped = library.kernel("scale");
    sennet::launch(untyped, {1, 2}, stream, values, values, 3.0f, 2U);
    CHECK(values.download(stream) == floats{3, 6});
    THROWS(SN_INVALID_ARGUMENT, "argument 2", sennet::launch(untyped, {1, 2}, stream, values, values, 3.0, 2U));
    THROWS(SN_INVALID_ARGUMENT, "4 arguments", sennet::launch(untyped, {1, 2}, stream, values));
    auto mistyped = library.kernel<void(float *, const float *, float, size_t)>("scale");
    THROWS(SN_INVALID_ARGUMENT, "argument 3", sennet::launch(mistyped, {1, 2}, stream, values, values, 3.0f, 2));
    THROWS(SN_NOT_FOUND, "scael", library.kernel("scael"));
}

TEST(cpp_capture_ends_even_if_its_work_throws) {
    sennet::buffer values(floats{1}, stream);
    auto scale = scale_kernel();
    auto twice = [&] { sennet::launch(scale, {1, 1}, stream, values, values, 2.0f, 1); };
    PASSES_MISHAP_ON(sennet::capture(stream, [&] { twice(), throw mishap(); }));
    sennet::executable replay(sennet::capture(stream, twice));
    replay.launch(stream);
    replay.launch(stream);
    CHECK(values.download(stream) == floats{4});
}

TEST(cpp_replay_takes_a_vector_of_bindings) {
    sennet::stream other(device);
    auto out = sennet::buffer<int>::stand_in(device, 1);
    sennet::buffer<int> value(device, 1);
    std::vector bindings{sennet::binding(out, value)};
    sennet::executable(sennet::capture(stream, [&] { out.fill(7, stream); })).launch(bindings, stream);
    CHECK(value.download(stream).at(0) == 7);
    sennet::executable empty(sennet::capture(stream, [&] { out.fill(7, other); }));
    THROWS(SN_INVALID_ARGUMENT, "on the captured stream", empty.launch(bindings, stream));
}

TEST(cpp_allocator_gives_memory_that_buffers_can_keep) {
    sennet::allocator<float> shareable(stream, SN_MEMORY_SHARED);
    sennet::allocator<char> copy = shareable;
    CHECK(copy == shareable && copy != sennet::allocator<float>(device));
    float *first = shareable.allocate(4), *second = shareable.allocate(4);
    shareable.buffer_of(first, 4).upload(floats{1, 2, 3, 4}, stream);
    sennet::launch(scale_kernel(), {1, 4}, stream, second, first, 2.0f, 4);
    sennet::buffer<float> kept = shareable.buffer_of(second + 1, 3);
    CHECK(kept.describe().kind == SN_MEMORY_SHARED && shareable.buffer_of(nullptr, 0).size() == 0);
    THROWS(SN_OUT_OF_RANGE, "", shareable.buffer_of(second + 1, 4));
    THROWS(SN_NOT_FOUND, "this allocator", shareable.buffer_of(second + 4, 1));
    copy.deallocate(reinterpret_cast<char *>(second), 16);
    THROWS(SN_NOT_FOUND, "this allocator", shareable.buffer_of(second, 1));
    CHECK(kept.download(stream) == floats{4, 6, 8});
} // `first` goes with the allocator.

TEST(cpp_allocator_on_a_stream_frees_behind_its_work) {
    sennet::stream busy(device);
    auto scale = scale_kernel();
    sennet::allocator<float> scratch(busy);
    sennet::buffer values(floats{1, 2}, busy);
    float *middle = scratch.allocate(2);
    gate shut = shut_gate(busy);
    sennet::launch(scale, {1, 2}, busy, middle, values, 2.0f, 2);
    sennet::launch(scale, {1, 2}, busy, values, middle, 2.0f, 2);
    THROWS(SN_TIMEOUT, "", scratch.buffer_of(middle, 2).synchronize(0s));
    scratch.deallocate(middle, 2);
    open_gate(shut);
    CHECK(values.download(busy) == floats{4, 8});
}

// Doubles the values twice, through memory that the stream's work alone refers to. Shared memory is unmapped when it is
// freed, so a kernel that came too late would fault.
static float *queue_work_on(const sennet::allocator<float> &scratch, const sennet::buffer<float> &values,
                            const sennet::kernel<void(float *, const float *, float, unsigned)> &scale, sn_stream on) {
    float *middle = scratch.allocate(2);
    delay_stream(on, 100000);
    sennet::launch(scale, {1, 2}, on, middle, values, 2.0f, 2);
    sennet::launch(scale, {1, 2}, on, values, middle, 2.0f, 2);
    return middle;
}

TEST(cpp_allocator_on_a_device_never_frees_under_any_streams_work) {
    sennet::stream busy(device);
    auto scale = scale_kernel();
    sennet::buffer values(floats{1, 2}, busy);
    auto new_allocator = [] { return sennet::allocator<float>(device, SN_MEMORY_SHARED); };
    queue_work_on(new_allocator(), values, scale, busy); // The allocator ends with its memory still allocated.
    CHECK(busy.query());

    std::optional scratch = new_allocator();
    float *middle = queue_work_on(*scratch, values, scale, busy);
    sennet::capture(stream, [&] { scratch->deallocate(middle, 2), scratch.reset(); });
    CHECK(values.download(busy) == floats{16, 32});

    scratch = new_allocator(); // Its deallocation frees `middle` too, or the check for leaks fails.
    scratch->deallocate(queue_work_on(*scratch, values, scale, busy), 2);
    CHECK(busy.query());
}

#pragma GCC diagnostic ignored "-Wshadow" // The manual makes a device and a stream of its own.
TEST(cpp_manual_launches_a_kernel_of_a_library) {
    const char *path = kernels_path();
    floats result = [&] {
#include "manual/cpp.1.cpp"
        return doubled;
    }();
    CHECK(result == floats{2, 4, 6, 8});
}

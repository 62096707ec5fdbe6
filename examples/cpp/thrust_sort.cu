// Thrust sorts a vector, CUB finds its largest key, and a second process reads it in place. It needs a GPU.
// Build: nvcc -std=c++17 thrust_sort.cu -lsennet
#include "example.hpp"

#include <sennet/thrust.hpp>

#include <cub/device/device_reduce.cuh>
#include <thrust/sort.h>

static void find_largest(const int *keys, int count, int *largest, const sennet::stream &stream) {
    sennet::allocator<char> scratch(stream);
    size_t bytes = 0;
    cub::DeviceReduce::Max(nullptr, bytes, keys, largest, count, stream.native());
    char *temporary = scratch.allocate(bytes);
    cudaError_t status = cub::DeviceReduce::Max(temporary, bytes, keys, largest, count, stream.native());
    scratch.deallocate(temporary, bytes); // The memory goes when the kernels have finished.
    if (status != cudaSuccess)
        throw std::runtime_error(cudaGetErrorString(status));
}

constexpr int count = 1 << 20;

static bool sort_keys(const std::string &name) {
    sennet::stream stream(sennet::device(0));
    sennet::device_vector<int> largest(1);
    std::vector<int> shuffled(count);
    for (int i = 0; i < count; i++)
        shuffled[i] = i * 1021 % count;

    sennet::thrust_allocator<int> shareable(stream, SN_MEMORY_SHARED);
    sennet::device_vector<int> keys(shuffled.begin(), shuffled.end(), shareable);
    thrust::sort(sennet::par_nosync(stream), keys.begin(), keys.end());
    find_largest(keys.data().get(), count, largest.data().get(), stream);
    auto parcel = sennet::parcel::create();
    parcel.put_tensor("keys", sennet::buffer_of(keys), {keys.size()}); // Waits for the stream.

    sennet::descriptor socket = sennet::listener(name).accept(20s);
    parcel.send(socket);
    sennet::parcel::receive(socket, 20s);            // The reader has finished.
    return largest[0] == count - 1 && keys[0] == -1; // The reader's mark is in this vector, so nothing was copied.
}

static bool read_keys(const std::string &name) {
    sennet::stream stream(sennet::device(0));
    sennet::descriptor socket = sennet::listener::connect(name, 60s);
    auto keys = sennet::parcel::receive(socket, 20s).get_tensor<int>("keys");
    int right = 0, expected = 0;
    for (int key : keys.download(stream))
        right += key == expected++;
    std::printf("%d of %d keys are in their place\n", right, count);

    keys.slice(0, 1).fill(-1, stream);
    stream.synchronize();
    sennet::parcel::create().send(socket);
    return right == count;
}

int main() {
    return run_both(sort_keys, read_keys);
}

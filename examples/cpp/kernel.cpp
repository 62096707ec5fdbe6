// Launches a kernel that sennet_add_kernels() has embedded, on a GPU or on the software device.
#include "example.hpp"
#include "saxpy_ptx.h"

static bool compute() {
    sennet::device device(0);
    sennet::stream stream(device);
    auto library = sennet::library::load(device, saxpy_ptx);
    auto saxpy = library.kernel<void(size_t, float, const float *, float *)>("saxpy<float>");

    sennet::buffer x(std::vector<float>{1, 2, 3, 4}, stream);
    sennet::buffer<float> y(device, x.size());
    y.fill(0.5f, stream);
    sennet::launch(saxpy, sennet::launch_shape(x.size()), stream, x.size(), 2.0f, x, y);

    std::vector<float> result = y.download(stream);
    for (float value : result)
        std::printf("%g\n", value);
    return result == std::vector<float>{2.5, 4.5, 6.5, 8.5};
}

int main() {
    return run(compute);
}

// Launches a __global__ function of this program, with its arguments checked at compile time. It needs a GPU.
// Build: nvcc -std=c++17 linked_kernel.cu -lsennet
#include "example.hpp"
#include "saxpy.cu"

static bool compute() {
    sennet::stream stream(sennet::device(0));
    sennet::buffer y(std::vector<float>{10, 20, 30, 40}, stream);
    {
        sennet::buffer<const float> x = sennet::buffer(std::vector<float>{1, 2}, stream);
        // 2 for 2.0f would not compile, and neither would x in the place of y.
        sennet::launch(saxpy<float>, {1, 32}, stream, x.size(), 2.0f, x, y.slice(2, 2));
    } // x is released here, and its memory goes when the kernel has finished.

    std::vector<float> result = y.download(stream);
    for (float value : result)
        std::printf("%g\n", value);
    return result == std::vector<float>{10, 20, 32, 44};
}

int main() {
    return run(compute);
}

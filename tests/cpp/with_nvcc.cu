// Launches of linked-in kernels, and each step of the manual's page on porting. It needs a GPU.
#include <sennet/sennet.hpp>

#include "../interop/foreign.h"

#define CHECK(...) must(!(__VA_ARGS__), #__VA_ARGS__, __LINE__)
#define CUDA(call) MUST(call)
using floats = std::vector<float>;

#include "manual/porting.1.cuda"

static void port_step_by_step() {
    const floats xs{1, 2, 3}, wanted{3, 6, 9};
    const size_t count = xs.size(), bytes = count * sizeof(float);
    const unsigned blocks = 1;
    {
        floats ys = xs;
#include "manual/porting.2.cuda"
        CHECK(ys == wanted);
    }
    {
        floats ys = xs;
#include "manual/porting.3.cuda"
        CHECK(ys == wanted);
    }
    {
        floats ys = xs;
#include "manual/porting.4.cuda"
        CHECK(ys == wanted);
    }
    {
        floats ys = xs;
#include "manual/porting.5.cuda"
        CHECK(ys == wanted);
    }
}

struct affine {
    double factor, offset;
};

template <typename T> __global__ void slowly_map(T *__restrict__ values, affine by, short count) {
    __nanosleep(1000000);
    if (threadIdx.x < count)
        values[threadIdx.x] = values[threadIdx.x] * by.factor + by.offset;
}

static void launch_linked_kernels(const sennet::stream &stream) {
    sennet::buffer values(floats{1, 2, 3}, stream);
    sennet::launch(slowly_map<float>, {dim3(1), dim3(32)}, stream, values, affine{2, 1}, values.size());
    for (int i = 0; i < 2; i++) // The first owner's end must not release the kernel.
        sennet::launch(sennet::kernel_of(stream.device(), slowly_map<float>), sennet::launch_shape(2), stream, values,
                       affine{1, 10}, 2);
    values.synchronize(); // This waits only if the launches were tracked.
    CHECK(values.download(sennet::stream(stream.device())) == floats{23, 25, 7});
}

int main() {
    launch_linked_kernels(sennet::stream(sennet::device(0)));
    port_step_by_step();
}

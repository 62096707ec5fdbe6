/* y = a * x + y, from source that is compiled at run time. It needs a GPU and NVRTC. */
#include "example.h"

enum { COUNT = 1000 };
static const char source[] = "extern \"C\" __global__ void saxpy(float a, const float *x, float *y, int count) {\n"
                             "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
                             "    if (i < count) y[i] += a * x[i];\n"
                             "}\n";

int main(void) {
    sn_device device = first_device();
    SN_SCOPED sn_library library = {0};
    SN_SCOPED sn_kernel saxpy = {0};
    SN_SCOPED sn_stream stream = {0};
    SN_SCOPED sn_buffer x = {0}, y = {0};
    sn_launch_config config = {.struct_size = sizeof config};
    float values[COUNT];
    int wrong = 0;
    for (int i = 0; i < COUNT; i++)
        values[i] = (float)i;

    check(sn_library_compile(device, source, NULL, &library));
    check(sn_library_kernel(library, "saxpy", &saxpy));
    check(sn_stream_create(device, NULL, &stream));
    check(sn_buffer_create(device, SN_MEMORY_DEVICE, sizeof values, &x));
    check(sn_buffer_create(device, SN_MEMORY_DEVICE, sizeof values, &y));
    check(sn_buffer_upload(x, values, sizeof values, stream));
    check(sn_buffer_copy(y, x, stream));
    check(sn_launch_shape(saxpy, COUNT, &config));
    check(sn_launch(saxpy, &config, stream, SN_ARGS(2.0f, x, y, COUNT)));
    check(sn_buffer_download(values, y, sizeof values, stream));

    for (int i = 0; i < COUNT; i++)
        wrong += values[i] != 3.0f * (float)i;
    return printf("%d of %d values are wrong\n", wrong, COUNT), wrong != 0;
}

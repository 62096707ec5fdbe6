/* A user's program whose kernels sennet_add_kernels has embedded. */
#include <sennet/sennet.h>
#include <stdio.h>

#if __has_include("saxpy_ptx.h") /* The linter reads this file without building it. */
#include "saxpy_ptx.h"

int main(void) {
    sn_device device;
    SN_SCOPED sn_stream stream = {0};
    SN_SCOPED sn_library library = {0};
    SN_SCOPED sn_kernel kernel = {0};
    SN_SCOPED sn_buffer buffer = {0};
    float x[4] = {1, 2, 3, 4};
    sn_launch_config config = {.struct_size = sizeof config, .grid = {1}, .block = {4}};
    if (sn_device_get(0, &device) || sn_stream_create(device, NULL, &stream) ||
        sn_library_load(device, saxpy_ptx, sizeof saxpy_ptx, &library) ||
        sn_library_kernel(library, "blas::saxpy<float>", &kernel) ||
        sn_buffer_create(device, SN_MEMORY_DEVICE, sizeof x, &buffer) ||
        sn_buffer_upload(buffer, x, sizeof x, stream) ||
        sn_launch(kernel, &config, stream, SN_ARGS(2.0f, buffer, buffer)) ||
        sn_buffer_download(x, buffer, sizeof x, stream)) {
        fprintf(stderr, "%s\n", sn_last_error());
        return 1;
    }
    printf("%g %g %g %g\n", x[0], x[1], x[2], x[3]);
    return 0;
}
#endif

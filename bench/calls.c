/* What a launch with two buffers and a number costs the host. */
#include "bench.h"

/* A batch is well short of the driver's queue, so that the time is the host's and not the GPU's. */
enum { BATCH = 200, ROUNDS = 501 };

void bench_launch(void) {
    SN_SCOPED sn_kernel kernel = load_kernel(device, "nothing");
    SN_SCOPED sn_buffer out = {0}, in = {0};
    void *function = raw_kernel(kernel), *native, *raw_out, *raw_in;
    check(sn_stream_native(stream, &native));
    check(sn_buffer_create(device, SN_MEMORY_DEVICE, KiB, &out));
    check(sn_buffer_create(device, SN_MEMORY_DEVICE, KiB, &in));
    check(sn_buffer_address(out, stream, &raw_out));
    check(sn_buffer_address(in, stream, &raw_in));
    sn_launch_config config = {.struct_size = sizeof config, .grid = {1}, .block = {1}};

    double times[2][ROUNDS];
    for (int turn = 0; turn < 2 * ROUNDS; turn++) {
        double start = now_us();
        for (unsigned i = 0; i < BATCH; i++)
            if (turn % 2)
                check(sn_launch(kernel, &config, stream, SN_ARGS(out, in, i)));
            else
                RAW(cuLaunchKernel, function, 1, 1, 1, 1, 1, 1, 0, native, (void *[]){&raw_out, &raw_in, &i}, NULL);
        times[turn % 2][turn / 2] = (now_us() - start) / BATCH;
        check(sn_stream_synchronize(stream, SN_FOREVER));
    }
    double bare = median(times[0], ROUNDS), ours = median(times[1], ROUNDS);
    printf("\nlaunch with three arguments: cuLaunchKernel %.3f us, sn_launch %.3f us, ratio %.3f (goal 1.05)\n", bare,
           ours, ours / bare);
}

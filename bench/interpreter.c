/* The speed of the software device's PTX interpreter, at a tiled product of two matrices on two cores. A process has
 * only one driver, so the kernel runs in a second process. */
#include <sched.h>

#include "bench.h"

enum { SIDE = 512, CELLS = SIDE * SIDE, TILE = 16, ROUNDS = 5, CORES = 2, GOAL_SECONDS = 2 };
static float left[CELLS], right[CELLS], wanted[CELLS], result[CELLS];
static int interpreter;

/* The cells are integers so small that no sum rounds. */
static void make_matrices(void) {
    uint32_t state = 1;
    for (size_t i = 0; i < CELLS; i++) {
        state = state * 1664525 + 1013904223;
        left[i] = (float)(state >> 26) - 32;
        right[i] = (float)(state >> 20 & 63) - 32;
    }
}

static double multiply_in_c(void) {
    double start = now_us();
    memset(wanted, 0, sizeof wanted);
    for (size_t row = 0; row < SIDE; row++)
        for (size_t k = 0; k < SIDE; k++)
            for (size_t column = 0; column < SIDE; column++)
                wanted[row * SIDE + column] += left[row * SIDE + k] * right[k * SIDE + column];
    return now_us() - start;
}

static sn_buffer buffer_of(const float *cells) {
    sn_buffer buffer;
    check(sn_buffer_create(device, SN_MEMORY_DEVICE, sizeof left, &buffer));
    check(sn_buffer_upload(buffer, cells, sizeof left, stream));
    return buffer;
}

void play_interpreter(void) {
    expect(!on_gpu, "choosing the software device");
    make_matrices();
    multiply_in_c();
    SN_SCOPED sn_library library = {0};
    SN_SCOPED sn_kernel kernel = {0};
    SN_SCOPED sn_buffer a = buffer_of(left), b = buffer_of(right), out = buffer_of(result);
    check(sn_library_load_file(device, KERNELS_PTX, &library));
    check(sn_library_kernel(library, "tiled_product", &kernel));
    sn_launch_config config = {.struct_size = sizeof config, .grid = {SIDE / TILE, SIDE / TILE}, .block = {TILE, TILE}};
    while (hear(PARENT)) {
        check(sn_buffer_fill(out, 0xff, stream));
        check(sn_stream_synchronize(stream, PATIENCE_MS));
        double start = now_us();
        check(sn_launch(kernel, &config, stream, SN_ARGS(out, a, b, (int)SIDE)));
        check(sn_stream_synchronize(stream, PATIENCE_MS));
        double time = now_us() - start;
        check(sn_buffer_download(result, out, sizeof result, stream));
        check(sn_stream_synchronize(stream, PATIENCE_MS));
        for (size_t i = 0; i < CELLS; i++)
            expect(result[i] == wanted[i], "checking the product");
        tell(PARENT, (size_t)time);
    }
}

static double multiply_in_ptx(void) {
    tell(interpreter, 1);
    return (double)hear(interpreter);
}

/* The new process inherits the environment, and this thread's CPUs. Returns how many it got. */
static int start_interpreter(void) {
    cpu_set_t all, few;
    expect(sched_getaffinity(0, sizeof all, &all) == 0, "listing CPUs");
    CPU_ZERO(&few);
    for (size_t cpu = 0; cpu < CPU_SETSIZE && CPU_COUNT(&few) < CORES; cpu++)
        if (CPU_ISSET(cpu, &all))
            CPU_SET(cpu, &few);
    expect(setenv("SENNET_DRIVER", "soft", 1) == 0 && sched_setaffinity(0, sizeof few, &few) == 0, "choosing CPUs");
    interpreter = spawn("--interpreter");
    expect(setenv("SENNET_DRIVER", on_gpu ? "cuda" : "soft", 1) == 0 && sched_setaffinity(0, sizeof all, &all) == 0,
           "restoring CPUs");
    return CPU_COUNT(&few);
}

void bench_interpreter(void) {
    int cores = start_interpreter();
    make_matrices();
    struct row row = compare("interpreted 512x512 product", multiply_in_ptx, "plain C", multiply_in_c, ROUNDS);
    tell(interpreter, 0);
    await_children();
    close(interpreter);
    report(row, 0);
    double seconds = row.ours.median / 1e6;
    printf("  The software device took %.2f s on %d cores. The goal is under %d s%s.\n", seconds, cores, GOAL_SECONDS,
           seconds < GOAL_SECONDS ? "" : ": MISSED");
}

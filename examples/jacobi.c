/* Heat spreading from one edge of a plate. Twenty Jacobi steps are captured once, replayed, and checked on the CPU. */
#include "example.h"

enum { SIDE = 64, CELLS = SIDE * SIDE, STEPS = 20, REPLAYS = 50 };

static void solve_on_device(float plate[CELLS]) {
    sn_device device = first_device();
    SN_SCOPED sn_kernel relax = load_kernel(device, "relax");
    SN_SCOPED sn_stream stream = {0};
    SN_SCOPED sn_buffer even = {0}, odd = {0};
    SN_SCOPED sn_graph graph = {0};
    SN_SCOPED sn_executable steps = {0};
    sn_launch_config config = {.struct_size = sizeof config};
    check(sn_launch_shape(relax, CELLS, &config));
    check(sn_stream_create(device, NULL, &stream));
    check(sn_buffer_create(device, SN_MEMORY_DEVICE, CELLS * sizeof *plate, &even));
    check(sn_buffer_create(device, SN_MEMORY_DEVICE, CELLS * sizeof *plate, &odd));
    check(sn_buffer_upload(even, plate, CELLS * sizeof *plate, stream));
    check(sn_buffer_copy(odd, even, stream));

    check(sn_capture_begin(stream));
    for (int i = 0; i < STEPS; i++)
        check(sn_launch(relax, &config, stream, SN_ARGS(i % 2 ? even : odd, i % 2 ? odd : even, SIDE)));
    check(sn_capture_end(stream, &graph));
    check(sn_graph_instantiate(graph, &steps));

    for (int i = 0; i < REPLAYS; i++)
        check(sn_executable_launch(steps, stream));
    check(sn_buffer_download(plate, even, CELLS * sizeof *plate, stream));
}

int main(void) {
    static float plate[CELLS], cpu[2][CELLS];
    for (int x = 0; x < SIDE; x++)
        plate[x] = cpu[0][x] = cpu[1][x] = 100;
    solve_on_device(plate);

    for (int step = 0; step < STEPS * REPLAYS; step++) {
        const float *old = cpu[step % 2];
        for (int i = SIDE; i < CELLS - SIDE; i++)
            if (i % SIDE > 0 && i % SIDE < SIDE - 1)
                cpu[1 - step % 2][i] = (old[i - 1] + old[i + 1] + old[i - SIDE] + old[i + SIDE]) / 4;
    }
    int wrong = 0;
    for (int i = 0; i < CELLS; i++)
        wrong += !(plate[i] - cpu[0][i] < 1e-4f && cpu[0][i] - plate[i] < 1e-4f);
    printf("the middle is at %.3f degrees, and %d cells differ from the CPU's\n", plate[CELLS / 2 + SIDE / 2], wrong);
    return wrong != 0;
}

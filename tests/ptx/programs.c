/* ptx_programs FILE: runs the kernels in a PTX build of programs.cu, and checks each against plain C. The inputs are
 * integers so small that no sum rounds, so every result is exact in any order. */
#include <sennet/sennet.h>
#include <stdio.h>
#include <stdlib.h>

#include "programs.h"

enum { CELLS = SIDE * SIDE, COUNT = 2 * CELLS, ALL_THREADS = BLOCKS * THREADS, BLOCK_ITEMS = THREADS * ITEMS };
enum { ALL_ITEMS = BLOCKS * BLOCK_ITEMS, PATIENCE_MS = 60000 };
enum type { INT, FLOAT, DOUBLE };

/* Results that a kernel should not write stay zero. */
static double in[COUNT], wanted[COUNT];

/* These compute `wanted` from the first `count` inputs, taken in runs of `run`. */
static void sum(int count, int run) {
    for (int i = 0; i < count; i++)
        wanted[i / run] += in[i];
}

static void max(int count, int run) {
    for (int i = 0; i < count; i++)
        if (i % run == 0 || in[i] > wanted[i / run])
            wanted[i / run] = in[i];
}

static void scan(int count, int run) {
    for (int i = 0; i < count; i++)
        wanted[i] = i % run ? wanted[i - 1] + in[i - 1] : 0;
}

static int in_order(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void sort(int count, int run) {
    for (int i = 0; i < count; i++)
        wanted[i] = in[i];
    for (int i = 0; i < count; i += run)
        qsort(wanted + i, (size_t)run, sizeof *wanted, in_order);
}

static void histogram(int count, int run) {
    for (int i = 0; i < count; i++)
        wanted[i / run * BINS + ((int)in[i] & (BINS - 1))]++;
}

static void product(int count, int run) {
    for (int i = 0; i < count; i++)
        for (int k = 0; k < run; k++)
            wanted[i] += in[i / run * run + k] * in[count + k * run + i % run];
}

static void transpose(int count, int run) {
    for (int i = 0; i < count; i++)
        wanted[i] = in[i % run * run + i / run];
}

static void stencil(int count, int run) {
    static const double weights[3][3] = STENCIL_WEIGHTS;
    for (int i = 0; i < count; i++)
        for (int k = 0; k < 9; k++) {
            int row = i / run + k / 3 - 1, column = i % run + k % 3 - 1;
            if (row >= 0 && row < run && column >= 0 && column < run)
                wanted[i] += weights[k / 3][k % 3] * in[row * run + column];
        }
}

static const struct program {
    const char *name;
    enum type type;
    void (*compute)(int count, int run);
    int count, run;
} programs[] = {
    {"block_sum_by_warps", INT, sum, ALL_ITEMS, BLOCK_ITEMS},
    {"block_sum_by_raking", DOUBLE, sum, ALL_ITEMS, BLOCK_ITEMS},
    {"block_max", FLOAT, max, ALL_ITEMS, BLOCK_ITEMS},
    {"block_scan_by_warps", FLOAT, scan, ALL_ITEMS, BLOCK_ITEMS},
    {"block_scan_by_raking", INT, scan, ALL_ITEMS, BLOCK_ITEMS},
    {"block_sort_ints", INT, sort, ALL_ITEMS, BLOCK_ITEMS},
    {"block_sort_floats", FLOAT, sort, ALL_ITEMS, BLOCK_ITEMS},
    {"block_histogram_by_sorting", INT, histogram, ALL_ITEMS, BLOCK_ITEMS},
    {"block_histogram_by_atomics", INT, histogram, ALL_ITEMS, BLOCK_ITEMS},
    {"warp_sum_of_32", INT, sum, ALL_THREADS, 32},
    {"warp_sum_of_8", FLOAT, sum, ALL_THREADS, 8},
    {"warp_scan_of_32", DOUBLE, scan, ALL_THREADS, 32},
    {"warp_scan_of_8", INT, scan, ALL_THREADS, 8},
    {"warp_sort", INT, sort, ALL_ITEMS, 32 * ITEMS},
    {"product", FLOAT, product, CELLS, SIDE},
    {"transpose", INT, transpose, CELLS, SIDE},
    {"stencil", DOUBLE, stencil, CELLS, SIDE},
};

static union {
    int ints[COUNT];
    float floats[COUNT];
    double doubles[COUNT];
} data;

static void make_inputs(enum type type) {
    uint32_t state = 1;
    for (int i = 0; i < COUNT; i++) {
        state = state * 1664525 + 1013904223;
        int value = (int)(state >> 22) - 512;
        in[i] = value;
        wanted[i] = 0;
        if (type == INT)
            data.ints[i] = value;
        else if (type == FLOAT)
            data.floats[i] = (float)value;
        else
            data.doubles[i] = value;
    }
}

static sn_device device;
static sn_stream stream;

static bool succeeds(sn_status status) {
    if (status != SN_OK)
        printf("%s: %s\n", sn_status_name(status), sn_last_error());
    return status == SN_OK;
}

/* Replaces the inputs in `data` with the kernel's results. */
static bool launch(sn_library library, const struct program *program) {
    enum { TILES = (SIDE + TILE - 1) / TILE };
    sn_launch_config line = {.struct_size = sizeof line, .grid = {BLOCKS}, .block = {THREADS}};
    sn_launch_config square = {sizeof square, {TILES, TILES}, {TILE, TILE}, sizeof(int[TILE][TILE + 1])};
    SN_SCOPED sn_kernel kernel = {0};
    SN_SCOPED sn_buffer from = {0}, to = {0};
    return succeeds(sn_library_kernel(library, program->name, &kernel)) &&
           succeeds(sn_buffer_create(device, SN_MEMORY_DEVICE, sizeof data, &from)) &&
           succeeds(sn_buffer_create(device, SN_MEMORY_DEVICE, sizeof data, &to)) &&
           succeeds(sn_buffer_upload(from, &data, sizeof data, stream)) && succeeds(sn_buffer_fill(to, 0, stream)) &&
           succeeds(sn_launch(kernel, program->count == CELLS ? &square : &line, stream, SN_ARGS(to, from))) &&
           succeeds(sn_stream_synchronize(stream, PATIENCE_MS)) &&
           succeeds(sn_buffer_download(&data, to, sizeof data, stream)) &&
           succeeds(sn_stream_synchronize(stream, PATIENCE_MS));
}

static bool is_right(sn_library library, const struct program *program) {
    make_inputs(program->type);
    program->compute(program->count, program->run);
    if (!launch(library, program))
        return false;
    for (int i = 0; i < COUNT; i++) {
        double result = program->type == DOUBLE  ? data.doubles[i]
                        : program->type == FLOAT ? (double)data.floats[i]
                                                 : data.ints[i];
        if (result != wanted[i]) {
            printf("result %d is %.17g, not %.17g\n", i, result, wanted[i]);
            return false;
        }
    }
    return true;
}

int main(int count, char **arguments) {
    if (count != 2) {
        fprintf(stderr, "usage: ptx_programs FILE\n");
        return 2;
    }
    setvbuf(stdout, NULL, _IONBF, 0);
    SN_SCOPED sn_library library = {0};
    if (!succeeds(sn_device_get(0, &device)) || !succeeds(sn_stream_create(device, NULL, &stream)) ||
        !succeeds(sn_library_load_file(device, arguments[1], &library)))
        return 1;
    int status = 0;
    for (size_t i = 0; i < sizeof programs / sizeof *programs; i++) {
        printf("%s: ", programs[i].name);
        if (is_right(library, &programs[i]))
            printf("right\n");
        else
            status = 1;
    }
    return status;
}

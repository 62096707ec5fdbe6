/* Libraries and launches. */
#include <fcntl.h>

#include "runtime/kernel/library.h"

#include "harness.h"

static const sn_launch_config small = {sizeof small, .grid = {2}, .block = {32}};

static char *read_file(const char *path, size_t *size) {
    char *bytes = calloc(MiB, 1);
    int fd = open(path, O_RDONLY);
    CHECK(bytes && fd >= 0);
    *size = (size_t)read(fd, bytes, MiB);
    close(fd);
    return bytes;
}

static void expect_scaling(sn_library library) {
    SN_SCOPED sn_kernel scale = {0};
    SN_SCOPED sn_buffer in = new_buffer(SN_MEMORY_DEVICE, 12), out = new_buffer(SN_MEMORY_DEVICE, 12);
    float values[] = {1, 2, 3};
    OK(sn_library_kernel(library, "scale", &scale));
    OK(sn_release(library));
    FAILS(SN_INVALID_ARGUMENT, "takes 4 arguments", sn_launch(scale, &small, stream, SN_ARGS(out)));
    OK(sn_buffer_upload(in, values, sizeof values, stream));
    OK(sn_launch(scale, &small, stream, SN_ARGS(out, in, 2.5f, 3)));
    OK(sn_buffer_download(values, out, sizeof values, stream));
    CHECK(values[0] == 2.5f && values[1] == 5 && values[2] == 7.5f);
}

static void expect_image_loads(const char *path, bool is_text) {
    size_t size;
    FREED char *image = read_file(path, &size);
    sn_library library;
    OK(sn_library_load_file(device, path, &library));
    expect_scaling(library);
    if (!is_text)
        FAILS(SN_INVALID_ARGUMENT, "cut short", sn_library_load(device, image, size / 2, &library));
    OK(sn_library_load(device, image, size, &library));
    memset(image, 0, size);
    expect_scaling(library);
}

TEST(library_loads_from_a_file_or_memory) {
    expect_image_loads(kernels_path(), on_gpu);
}

TEST(cubin_and_fatbin_load) {
    if (!on_gpu || access(IMAGES ".fatbin", R_OK) != 0)
        skip_test("this needs a GPU and nvcc");
    expect_image_loads(IMAGES ".fatbin", false);
    sn_device_info info = {.struct_size = sizeof info};
    OK(sn_device_describe(device, &info));
    char path[1024];
    snprintf(path, sizeof path, IMAGES ".sm_%d0.cubin", info.compute_major);
    if (access(path, R_OK) == 0)
        expect_image_loads(path, false);
    if (info.compute_major != 7)
        FAILS(SN_UNSUPPORTED, "no code for this device",
              sn_library_load_file(device, IMAGES ".sm_75.cubin", &(sn_library){0}));
}

TEST(ptx_loads_as_windows_saves_it) {
    size_t size;
    FREED char *image = read_file(KERNELS_PTX, &size), *saved = malloc(2 * size + 3);
    CHECK(saved);
    char *end = mempcpy(saved, "\xef\xbb\xbf", 3);
    for (size_t i = 0; i < size; *end++ = image[i++])
        if (image[i] == '\n')
            *end++ = '\r';
    sn_library library;
    OK(sn_library_load(device, saved, (size_t)(end - saved), &library));
    expect_scaling(library);
}

COLD_TEST(ptx_parameters_are_counted_only_when_plain) {
    const char *ptx = ".entry none()\n.entry two_more(.param .u8 a)\n.visible .entry two(\n.param .u64 two_param_0,\n"
                      ".param .align 8 .b8 b[16]\n)\n// .entry twice(.param .u8 a)\n.entry twice()\n"
                      ".entry noted(/* .param */)\n.entry cut(.param";
    const char *kernels[] = {"none", "two", "twice", "noted", "cut", "absent"};
    for (size_t i = 0; i < COUNT_OF(kernels); i++)
        EQUAL(ptx_parameter_count(ptx, kernels[i]), i < 2 ? 2 * i : SIZE_MAX);
}

TEST(bad_image_is_explained) {
    static const char ptx[] = ".version 8.0\n.target sm_75\n.address_size 64\n.entry k() { frobnicate; }\n";
    sn_library library;
    FAILS(SN_INVALID_ARGUMENT, "frobnicate", sn_library_load(device, ptx, sizeof ptx - 1, &library));
    FAILS(SN_INVALID_ARGUMENT, "empty", sn_library_load(device, "", 0, &library));
    FAILS(SN_INVALID_ARGUMENT, "cut short", sn_library_load(device, "\177ELF", 4, &library));
    FAILS(SN_INVALID_ARGUMENT, "UTF-8", sn_library_load(device, "\xff\xfe.\0v\0e\0r\0", 10, &library));
    FAILS(SN_LIMIT, "limit", sn_library_load(device, ptx, SN_MAX_IMAGE_SIZE + 1, &library));
    FAILS(SN_NOT_FOUND, "\"/no/%s/file\"", sn_library_load_file(device, "/no/%s/file", &library));
    FAILS(SN_INVALID_ARGUMENT, "regular file", sn_library_load_file(device, folder, &library));
    OK(sn_library_load_file(device, kernels_path(), &library));
    FAILS(SN_NOT_FOUND, "no kernel \"%n\"", sn_library_kernel(library, "%n", &(sn_kernel){0}));
    FAILS(SN_NOT_FOUND, "no kernel", sn_library_kernel(library, "", &(sn_kernel){0}));
    OK(sn_release(library));
}

TEST(wrong_arguments_launch_nothing) {
    sn_kernel scale = kernel_named("scale");
    SN_SCOPED sn_buffer in = new_buffer(SN_MEMORY_DEVICE, 4), out = new_buffer(SN_MEMORY_DEVICE, 4);
    OK(sn_buffer_fill(in, 0, stream));
    OK(sn_buffer_fill(out, 7, stream));
    FAILS(SN_INVALID_ARGUMENT, "argument 3 is missing", sn_launch(scale, &small, stream, SN_ARGS(out, in, 2.0f)));
    FAILS(SN_INVALID_ARGUMENT, "argument 0 is missing", sn_launch(scale, &small, stream, SN_ARGS()));
    FAILS(SN_INVALID_ARGUMENT, "argument 4 is one too many",
          sn_launch(scale, &small, stream, SN_ARGS(out, in, 2.0f, 1, 1)));
    FAILS(SN_INVALID_ARGUMENT, "\"scale\" takes 4 bytes for argument 2, but 8 were passed (a double for a float",
          sn_launch(scale, &small, stream, SN_ARGS(out, in, 2.0, 1)));
    FAILS(SN_INVALID_ARGUMENT, "a buffer for a value", sn_launch(scale, &small, stream, SN_ARGS(out, in, 2.0f, in)));
    FAILS(SN_BAD_HANDLE, "argument 1", sn_launch(scale, &small, stream, SN_ARGS(out, (sn_buffer){0}, 2.0f, 1)));
    FAILS(SN_INVALID_ARGUMENT, "no kernel can use",
          sn_launch(scale, &small, stream, SN_ARGS(out, (sn_memory_region){0}, 2.0f, 1)));
    FAILS(SN_INVALID_ARGUMENT, "args.items", sn_launch(scale, &small, stream, (sn_args){NULL, 4}));
    FAILS(SN_LIMIT, "64", sn_launch(scale, &small, stream, (sn_args){NULL, 65}));
    FAILS(SN_INVALID_ARGUMENT, "grid is 0",
          sn_launch(scale, OPTIONS(sn_launch_config, .block = {1}), stream, SN_ARGS(out, in, 2.0f, 1)));
    FAILS(SN_INVALID_ARGUMENT, "2048 x 1 x 1 threads",
          sn_launch(scale, OPTIONS(sn_launch_config, .grid = {1}, .block = {2048}), stream, SN_ARGS(out, in, 2.0f, 1)));
    CHECK(is_filled_with(out, 7));
}

TEST(arguments_of_any_size_arrive) {
    struct big_argument big;
    for (int i = 0; i < 100; i++)
        big.values[i] = i;
    SN_SCOPED sn_buffer result = new_buffer(SN_MEMORY_DEVICE, sizeof(double));
    short evaluations = 0;
    OK(sn_launch(kernel_named("add_up"), OPTIONS(sn_launch_config, .grid = {1}, .block = {1}), stream,
                 SN_ARGS(address_of(result), (char)49, big, ++evaluations)));
    double sum;
    OK(sn_buffer_download(&sum, result, sizeof sum, stream));
    CHECK(sum == 5000 && evaluations == 1);
}

TEST(launch_has_three_dimensions) {
    unsigned counts[4 * 7];
    SN_SCOPED sn_buffer layers = new_buffer(SN_MEMORY_DEVICE, sizeof counts);
    OK(sn_buffer_fill(layers, 0, stream));
    OK(sn_launch(kernel_named("count_threads"), OPTIONS(sn_launch_config, .grid = {2, 3, 4}, .block = {5, 6, 7}),
                 stream, SN_ARGS(layers)));
    OK(sn_buffer_download(counts, layers, sizeof counts, stream));
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        EQUAL(counts[i], 2 * 3 * 5 * 6);
}

TEST(launches_make_no_other_driver_call) {
    SN_SCOPED sn_buffer counter = new_counter();
    reclaimer_flush();
    struct driver whole = driver; /* Any other call now fails, or crashes. */
    driver = (struct driver){.cuLaunchKernel = whole.cuLaunchKernel,
                             .cuCtxGetCurrent = whole.cuCtxGetCurrent,
                             .cuCtxPushCurrent = whole.cuCtxPushCurrent,
                             .cuCtxPopCurrent = whole.cuCtxPopCurrent};
    size_t allocations = allocation_count;
    sn_kernel kernel = kernel_named("count_threads");
    for (int i = 0; i < 100000; i++)
        OK(sn_launch(kernel, OPTIONS(sn_launch_config, .grid = {1}, .block = {1}), stream, SN_ARGS(counter)));
    EQUAL(allocation_count, allocations);
    driver = whole;
    EQUAL(read_counter(counter, stream), 100000);
}

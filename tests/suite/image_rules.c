/* The checks and lifetimes of arrays, textures and surfaces, which need no GPU. */
#include "frames.h"
#include "stand_ins.h"

static void start(void) {
    use_device();
    use_stand_ins();
}

static sn_array new_array(const sn_format *format) {
    sn_array array;
    OK(sn_array_create(device, format, NULL, &array));
    return array;
}

static sn_texture texture_over(sn_buffer buffer) {
    sn_texture texture;
    OK(sn_texture_create_over(buffer, PACKED, FORMAT(.width = 32, .height = 8), NULL, &texture));
    return texture;
}

/* The kernel treats the texture as a pointer, and is told to write 0 words through it. */
#define LAUNCH_WITH(texture_object, on)                                                                \
    sn_launch(kernel_named("write_pattern"), OPTIONS(sn_launch_config, .grid = {1}, .block = {1}), on, \
              SN_ARGS(texture_object, (size_t)0, 0u))

SOFT_TEST(software_device_says_that_it_has_no_images) {
    use_device();
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, KiB);
    FAILS(SN_UNSUPPORTED, "use a GPU", sn_array_create(device, FORMAT(.width = 1), NULL, &(sn_array){0}));
    FAILS(SN_UNSUPPORTED, "use a GPU",
          sn_texture_create_over(buffer, PACKED, FORMAT(.width = 1), NULL, &(sn_texture){0}));
    FAILS(SN_UNSUPPORTED, "use a GPU", sn_external_import_buffer(device, STDERR_FILENO, KiB, NULL, &(sn_buffer){0}));
    FAILS(SN_UNSUPPORTED, "use a GPU",
          sn_external_import_semaphore(device, STDERR_FILENO, SN_SEMAPHORE_BINARY, &(sn_semaphore){0}));
    FAILS(SN_UNSUPPORTED, "use a GPU", sn_gl_register_buffer(device, 1, NULL, &(sn_gl){0}));
    FAILS(SN_UNSUPPORTED, "use a GPU", sn_device_split(device, 8, &(sn_partition){0}, 1, NULL));
}

TEST(impossible_formats_are_refused) {
    sn_array array;
    FAILS(SN_INVALID_ARGUMENT, "cannot hold",
          sn_array_create(device, FORMAT(.element = SN_U64, .width = 1), NULL, &array));
    FAILS(SN_INVALID_ARGUMENT, "cannot hold",
          sn_array_create(device, FORMAT(.element = (sn_element)-1, .width = 1), NULL, &array));
    FAILS(SN_INVALID_ARGUMENT, "not 3", sn_array_create(device, FORMAT(.components = 3, .width = 1), NULL, &array));
    FAILS(SN_INVALID_ARGUMENT, "needs a width", sn_array_create(device, FORMAT(.height = 1), NULL, &array));
    FAILS(SN_INVALID_ARGUMENT, "a height", sn_array_create(device, FORMAT(.width = 1, .depth = 1), NULL, &array));
    FAILS(SN_INVALID_ARGUMENT, "at most 4 levels",
          sn_array_create(device, FORMAT(.width = 3, .height = 15, .levels = 5), NULL, &array));
    FAILS(SN_OUT_OF_MEMORY, "no device",
          sn_array_create(device, FORMAT(.width = ~0u, .height = ~0u, .depth = ~0u), NULL, &array));
}

TEST(impossible_textures_are_refused) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, 4 * KiB);
#define REFUSED(status, text, layout, format, options) \
    FAILS(status, text, sn_texture_create_over(buffer, layout, format, options, &(sn_texture){0}))
    const sn_format *bytes = FORMAT(.width = 32, .height = 2),
                    *floats = FORMAT(.element = SN_F32, .width = 8, .height = 2);
    REFUSED(SN_OUT_OF_RANGE, "do not fit", PACKED, FORMAT(.width = 64, .height = 65), NULL);
    REFUSED(SN_OUT_OF_RANGE, "do not fit", (sn_layout){.pitch = 16}, bytes, NULL);
    REFUSED(SN_INVALID_ARGUMENT, "address must be a multiple", (sn_layout){.offset = 4}, bytes, NULL);
    REFUSED(SN_INVALID_ARGUMENT, "pitch must be a multiple", (sn_layout){.pitch = 36}, bytes, NULL);
    REFUSED(SN_INVALID_ARGUMENT, "no depth", PACKED, FORMAT(.width = 32, .height = 1, .depth = 1), NULL);
    REFUSED(SN_INVALID_ARGUMENT, "one level", PACKED, FORMAT(.width = 32, .levels = 2), NULL);
    REFUSED(SN_INVALID_ARGUMENT, "by index", PACKED, FORMAT(.width = 32), SAMPLING(.normalized = true));
    REFUSED(SN_INVALID_ARGUMENT, "cannot be filtered", PACKED, bytes, SAMPLING(.filter = SN_FILTER_LINEAR));
    REFUSED(SN_INVALID_ARGUMENT, "fractions", PACKED, floats, SAMPLING(.reading = SN_READ_FRACTION));
    REFUSED(SN_INVALID_ARGUMENT, "sRGB", PACKED, floats, SAMPLING(.reading = SN_READ_SRGB));
    REFUSED(SN_INVALID_ARGUMENT, "`normalized`", PACKED, bytes, SAMPLING(.edges[1] = SN_EDGE_MIRROR));
    REFUSED(SN_INVALID_ARGUMENT, "enumeration", PACKED, bytes, SAMPLING(.edges[2] = (sn_edge)4));
    REFUSED(SN_INVALID_ARGUMENT, "at most 16", PACKED, bytes, SAMPLING(.anisotropy = 17));
}

SOFT_TEST(regions_and_levels_are_checked_and_described) {
    start();
    SN_SCOPED sn_array array =
        new_array(FORMAT(.element = SN_U16, .components = 2, .width = 10, .height = 6, .levels = 4));
    SN_SCOPED sn_array bytes = new_array(FORMAT(.width = 40));
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, 239), constant = {0};
    SN_SCOPED sn_surface surface = {0};
    SN_SCOPED sn_texture texture = {0};
    OK(sn_array_copy_from_buffer(array, (sn_region){1, .x = 2, .y = 1}, buffer, (sn_layout){.pitch = 16}, stream));
    CUDA_MEMCPY3D c = stand_in.copy;
    CHECK(c.dstXInBytes == 8 && c.dstY == 1 && c.WidthInBytes == 12 && c.Height == 2 && c.Depth == 1 &&
          c.srcPitch == 16);
    FAILS(SN_OUT_OF_RANGE, "240 bytes", sn_array_copy_to_buffer(buffer, PACKED, array, WHOLE_LEVEL, stream));
    FAILS(SN_OUT_OF_RANGE, "host memory", sn_array_upload(array, WHOLE_LEVEL, "", 1, PACKED, stream));
    const sn_region outside[] = {{4},      {.x = 10},         {.x = 1, .width = ~0u, 1}, {1, .y = 1, .width = 1, 3},
                                 {.z = 1}, {.width = 1, 1, 2}};
    for (size_t i = 0; i < COUNT_OF(outside); i++)
        FAILS(SN_OUT_OF_RANGE, "level", sn_array_copy_to_buffer(buffer, PACKED, array, outside[i], stream));
    OK(sn_buffer_wrap(device, address_of(buffer), 239, OPTIONS(sn_wrap_options, .read_only = true), &constant));
    FAILS(SN_DENIED, "read-only", sn_array_copy_to_buffer(constant, PACKED, bytes, WHOLE_LEVEL, stream));
    FAILS(SN_INVALID_ARGUMENT, "1 bytes in `to`", sn_array_copy(bytes, WHOLE_LEVEL, array, (sn_region){3}, stream));
    FAILS(SN_OUT_OF_RANGE, "`to_region`", sn_array_copy(array, (sn_region){1}, array, WHOLE_LEVEL, stream));
    FAILS(SN_INVALID_ARGUMENT, "overlap", sn_array_copy(array, WHOLE_LEVEL, array, (sn_region){.x = 4}, stream));
    OK(sn_array_copy(array, WHOLE_LEVEL, array, (sn_region){.x = 5}, stream));

    sn_format format = {sizeof format};
    sn_texture_options options = {sizeof options};
    FAILS(SN_OUT_OF_RANGE, "no level 4", sn_array_native(array, 4, stream, &(void *){NULL}));
    FAILS(SN_OUT_OF_RANGE, "no level 4", sn_surface_create(array, 4, &surface));
    OK(sn_surface_create(array, 2, &surface));
    OK(sn_surface_describe(surface, &format));
    CHECK(memcmp(&format, &(sn_format){sizeof format, SN_U16, 2, 2, 1, 0, 1}, sizeof format) == 0);
    FAILS(SN_INVALID_ARGUMENT, "several levels", sn_texture_create(array, NULL, &texture));
    OK(sn_texture_create(array, SAMPLING(.normalized = true, .edges[1] = SN_EDGE_MIRROR), &texture));
    OK(sn_texture_describe(texture, &format, &options));
    CHECK(format.levels == 4 && format.width == 10 && options.normalized && options.edges[1] == SN_EDGE_MIRROR);
    OK(sn_array_describe(bytes, &format));
    CHECK(memcmp(&format, &(sn_format){sizeof format, SN_U8, 1, 40, 0, 0, 1}, sizeof format) == 0);
}

SOFT_TEST(images_stay_on_their_device) {
    setenv("SENNET_SOFT_DEVICES", "0,1", 1);
    sn_device second;
    OK(sn_device_get(0, &device) | sn_device_get(1, &second));
    OK(sn_device_set_peer_access(device, second, true));
    start();
    SN_SCOPED sn_array array = {0};
    SN_SCOPED sn_surface surface = {0};
    SN_SCOPED sn_semaphore semaphore = {0};
    sn_gl gl;
    OK(sn_array_create(second, FORMAT(.width = 1), NULL, &array));
    OK(sn_surface_create(array, 0, &surface));
    OK(sn_external_import_semaphore(second, STDERR_FILENO, SN_SEMAPHORE_BINARY, &semaphore));
    OK(sn_gl_register_buffer(second, 1, NULL, &gl));
    FAILS(SN_INVALID_ARGUMENT, "on device 1", sn_array_upload(array, WHOLE_LEVEL, "", 1, PACKED, stream));
    FAILS(SN_INVALID_ARGUMENT, "on device 1", LAUNCH_WITH(surface, stream));
    FAILS(SN_INVALID_ARGUMENT, "on device 1", sn_semaphore_signal(semaphore, 0, stream));
    FAILS(SN_INVALID_ARGUMENT, "on device 1", sn_gl_map_buffer(gl, stream, &(sn_buffer){0}));
    OK(sn_gl_unregister(gl, 0));
}

static void expect_alive(int arrays, int texture_objects) {
    reclaimer_flush();
    EQUAL(stand_in.arrays, arrays);
    EQUAL(stand_in.texture_objects, texture_objects);
}

SOFT_TEST(launches_and_graphs_keep_textures_and_their_arrays) {
    start();
    for (int captured = 0; captured < 2; captured++) {
        sn_array array = new_array(FORMAT(.width = 8));
        sn_texture texture;
        sn_surface surface;
        sn_graph graph = {0};
        sn_executable executable = {0};
        OK(sn_texture_create(array, NULL, &texture) | sn_surface_create(array, 0, &surface));
        OK(sn_release(array));
        struct gate gate = shut_gate(stream);
        if (captured)
            OK(sn_capture_begin(stream));
        OK(LAUNCH_WITH(texture, stream) | LAUNCH_WITH(surface, stream));
        OK(sn_release(texture) | sn_release(surface));
        FAILS(SN_BAD_HANDLE, "argument 0", LAUNCH_WITH(texture, stream));
        if (captured) {
            OK(sn_capture_end(stream, &graph));
            OK(sn_graph_instantiate(graph, &executable));
            OK(sn_executable_launch(executable, stream));
            OK(sn_release(graph) | sn_release(executable));
        }
        expect_alive(1, 2);
        open_gate(gate);
        OK(sn_stream_synchronize(stream, PATIENCE));
        EVENTUALLY(stand_in.arrays == 0 && stand_in.texture_objects == 0);
    }
}

SOFT_TEST(texture_is_a_use_of_its_buffer_and_follows_a_resize) {
    start();
    SN_SCOPED sn_buffer buffer = {0};
    OK(sn_buffer_create_growable(device, KiB, MiB, &buffer));
    SN_SCOPED sn_texture texture = texture_over(buffer);
    struct gate gate = shut_gate(stream);
    OK(LAUNCH_WITH(texture, stream));
    FAILS(SN_TIMEOUT, "still running", sn_buffer_synchronize(buffer, 0));
    open_gate(gate);
    OK(sn_buffer_resize(buffer, 0, PATIENCE));
    FAILS(SN_OUT_OF_RANGE, "argument 0", LAUNCH_WITH(texture, stream));
}

SOFT_TEST(texture_ends_with_its_loan_and_keeps_a_received_frame) {
    start();
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 1);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    sn_buffer frame = loan(producer);
    SN_SCOPED sn_texture over_loan = texture_over(frame);
    write_pattern(frame, 1, stream);
    OK(sn_producer_publish(producer, frame, NULL));
    FAILS(SN_BAD_HANDLE, "published", LAUNCH_WITH(over_loan, stream));
    FAILS(SN_BAD_HANDLE, "published", sn_texture_native(over_loan, stream, &(uint64_t){0}));

    frame = take(consumer, 1);
    sn_texture over_frame = texture_over(frame);
    SN_SCOPED sn_graph graph = {0};
    OK(sn_release(frame));
    OK(sn_capture_begin(stream));
    FAILS(SN_IN_USE, "frame", LAUNCH_WITH(over_frame, stream));
    OK(sn_capture_end(stream, &graph));
    expect_no_slot(producer);
    struct gate gate = shut_gate(stream);
    OK(LAUNCH_WITH(over_frame, stream));
    OK(sn_release(over_frame));
    expect_no_slot(producer);
    open_gate(gate);
    OK(sn_release(loan(producer)));
}

SOFT_TEST(slips_that_the_driver_would_take_are_refused) {
    start();
    SN_SCOPED sn_array array = new_array(FORMAT(.width = 8, .height = 8));
    char host[64];
    FAILS(SN_INVALID_ARGUMENT, "a texture or a surface", LAUNCH_WITH(array, stream));
    FAILS(SN_INVALID_ARGUMENT, "empty",
          sn_array_download(host, sizeof host, PACKED, array, (sn_region){.height = 3}, stream));
    FAILS(SN_INVALID_ARGUMENT, "empty",
          sn_array_download(host, sizeof host, PACKED, array, (sn_region){.width = 3}, stream));
    FAILS(SN_INVALID_ARGUMENT, "gives integers",
          sn_texture_create(array, OPTIONS(sn_texture_options, .border = {0.5}), &(sn_texture){0}));
    FAILS(SN_INVALID_ARGUMENT, "two dimensions",
          sn_array_create(device, FORMAT(.width = 8), OPTIONS(sn_array_options, .gather = true), &(sn_array){0}));
    FAILS(SN_INVALID_ARGUMENT, "several levels",
          sn_gl_register_buffer(device, 1, OPTIONS(sn_gl_options, .levels = 2), &(sn_gl){0}));
}

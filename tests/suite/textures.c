/* Arrays, textures and surfaces on a GPU, against the same sampling done on the host. */
#include "frames.h"
#include "pictures.h"

enum { POINTS = 256, MAX_TEXELS = 1024 };

/* The error allowed in a filtered value, which has up to three weights of 8 bits each. Neighbouring texels differ by a
 * third on average, so reading the wrong one is far outside it. */
#define TOLERANCE 0.016

static uint8_t byte_at(unsigned level, size_t texel, size_t component) {
    uint64_t mixed = (((texel * 4 + component) << 8) + level + 1) * UINT64_C(0x9e3779b97f4a7c15);
    return (uint8_t)(((mixed ^ mixed >> 29) * UINT64_C(0xbf58476d1ce4e5b9)) >> 56);
}

static int side_of(const sn_format *format, int axis, unsigned level) {
    return (int)or_one((uint32_t[]){format->width, format->height, format->depth}[axis] >> level);
}

static int dimensions_of(const sn_format *format) {
    return format->depth ? 3 : format->height ? 2 : 1;
}

/* Four components of SN_U8, or of SN_F32 with the same fractions. Gives the size. */
static size_t make_level(const sn_format *format, unsigned level, const void **out) {
    static uint8_t bytes[4 * MAX_TEXELS];
    static float floats[4 * MAX_TEXELS];
    size_t count = 4;
    for (int axis = 0; axis < 3; axis++)
        count *= (size_t)side_of(format, axis, level);
    CHECK(count <= COUNT_OF(bytes));
    for (size_t i = 0; i < count; i++)
        floats[i] = (float)(bytes[i] = byte_at(level, i / 4, i % 4)) / 255;
    *out = format->element == SN_U8 ? (void *)bytes : floats;
    return count * sn_element_size(format->element);
}

/* Gives -1 for the border. */
static int beyond_edge(int index, int side, sn_edge edge) {
    int folded = (index % (2 * side) + 2 * side) % (2 * side);
    if (edge == SN_EDGE_REPEAT)
        return folded % side;
    if (edge == SN_EDGE_MIRROR)
        return folded < side ? folded : 2 * side - 1 - folded;
    return index >= 0 && index < side ? index : edge == SN_EDGE_BORDER ? -1 : index < 0 ? 0 : side - 1;
}

static int round_down(double x) {
    return (int)(x + 1024) - 1024;
}

static double sample_level(const sn_format *format, const sn_texture_options *o, const float *point, unsigned level,
                           size_t component) {
    double sum = 0;
    for (int corner = 0; corner < 1 << dimensions_of(format); corner++) {
        double weight = 1;
        int texel = 0;
        bool outside = false;
        for (int axis = dimensions_of(format); axis-- > 0;) {
            int side = side_of(format, axis, level), is_far = corner >> axis & 1;
            double x = (double)point[axis] * (o->normalized ? side : 1) - (o->filter ? 0.5 : 0);
            double share = o->filter ? x - round_down(x) : 0;
            int index = beyond_edge(round_down(x) + is_far, side, o->edges[axis]);
            weight *= is_far ? share : 1 - share;
            outside |= index < 0;
            texel = texel * side + index;
        }
        sum += weight * (outside ? o->border[component] : byte_at(level, (size_t)texel, component) / 255.0);
    }
    return sum;
}

static double reference(const sn_format *format, const sn_texture_options *o, const float *point, size_t component) {
    unsigned level = (unsigned)(point[3] + (o->level_filter ? 0 : 0.5));
    double share = o->level_filter ? point[3] - (float)level : 0;
    return (1 - share) * sample_level(format, o, point, level, component) +
           share * sample_level(format, o, point, level + 1, component);
}

/* Samples at odd sixteenths of a texel, so that no point lies exactly between two texels. The points reach past each
 * edge, unless they are indices. */
static void compare(const char *what, sn_texture texture, bool by_index) {
    sn_format format = {sizeof format};
    sn_texture_options o = {sizeof o};
    OK(sn_texture_describe(texture, &format, &o));
    float points[POINTS][4] = {{0}}, got[POINTS][4];
    uint64_t random = 1;
    for (size_t i = 0; i < POINTS; i++) {
        for (int axis = 0; axis < dimensions_of(&format); axis++) {
            int side = side_of(&format, axis, 0), margin = by_index ? 0 : 2;
            int eighths = (int)(next_random(&random) % (uint64_t)(8 * (side + 2 * margin))) - 8 * margin;
            points[i][axis] = (float)(2 * eighths + 1) / 16 / (float)(o.normalized ? side : 1);
        }
        if (format.levels > 1)
            points[i][3] = (float)(next_random(&random) % (format.levels - 1)) + (i % 2 ? 0.25f : 0.75f);
    }
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, sizeof points);
    OK(sn_buffer_upload(buffer, points, sizeof points, stream));
    OK(sn_launch(sample_kernel, OPTIONS(sn_launch_config, .grid = {1}, .block = {POINTS}), stream,
                 SN_ARGS(texture, by_index ? 0 : dimensions_of(&format), (int)(format.levels > 1), buffer)));
    OK(sn_stream_synchronize(stream, PATIENCE));
    OK(sn_buffer_download(got, buffer, sizeof got, stream));
    int wrong = 0;
    for (size_t i = 0; i < sizeof got / sizeof(float); i++) {
        const float *p = points[i / 4];
        double value = got[i / 4][i % 4], wanted = reference(&format, &o, p, i % 4);
        if (!(value > wanted - TOLERANCE && value < wanted + TOLERANCE) && wrong++ < 6)
            printf("(%g, %g, %g) at level %g has %.4f in component %zu, wanted %.4f\n", p[0], p[1], p[2], p[3], value,
                   i % 4, wanted);
    }
    if (wrong)
        fail_test(__FILE__, __LINE__, "%s: %d of %d values are wrong", what, wrong, 4 * POINTS);
}

static void compare_array(const char *what, const sn_format *format, const sn_texture_options *options) {
    sn_array array;
    SN_SCOPED sn_texture texture = {0};
    OK(sn_array_create(device, format, NULL, &array));
    for (unsigned level = 0; level < or_one(format->levels); level++) {
        const void *texels;
        size_t size = make_level(format, level, &texels);
        OK(sn_array_upload(array, (sn_region){level}, texels, size, PACKED, stream));
    }
    OK(sn_texture_create(array, options, &texture));
    OK(sn_release(array));
    compare(what, texture, false);
}

#define FLOATS(...) FORMAT(.element = SN_F32, .components = 4, __VA_ARGS__)
#define LINEAR(...) SAMPLING(.filter = SN_FILTER_LINEAR, __VA_ARGS__)

TEST(texture_filters_match_the_host_in_each_dimension) {
    need_image_kernels();
    compare_array("nearest", FLOATS(.width = 13, .height = 7), NULL);
    compare_array("2D", FLOATS(.width = 13, .height = 7), LINEAR());
    compare_array("3D", FLOATS(.width = 5, .height = 6, .depth = 7), LINEAR());
    compare_array("fractions", FORMAT(.components = 4, .width = 13, .height = 7), LINEAR(.reading = SN_READ_FRACTION));
    compare_array("1D", FLOATS(.width = 37), LINEAR());
}

TEST(texture_edges_match_the_host) {
    need_image_kernels();
    const sn_format *format = FLOATS(.width = 16, .height = 8);
    compare_array("repeat and mirror", format, LINEAR(.normalized = true, .edges = {SN_EDGE_REPEAT, SN_EDGE_MIRROR}));
    compare_array("border", format,
                  LINEAR(.edges = {SN_EDGE_BORDER, SN_EDGE_CLAMP}, .border = {0.25f, 0.5f, 0.75f, 1}));
}

TEST(texture_mipmaps_match_the_host) {
    need_image_kernels();
    const sn_format *format = FLOATS(.width = 32, .height = 16, .levels = 6);
    compare_array("nearest level", format, LINEAR(.normalized = true));
    compare_array("blended levels", format, LINEAR(.normalized = true, .level_filter = SN_FILTER_LINEAR));
}

TEST(texture_over_a_buffer_matches_the_host) {
    need_image_kernels();
    for (uint32_t height = 0; height <= 7; height += 7) {
        const sn_format *format = FLOATS(.width = 13, .height = height);
        sn_extent extent = {sizeof(float[13][4]), height};
        sn_layout layout;
        sn_buffer buffer;
        SN_SCOPED sn_texture texture = {0};
        const void *texels;
        size_t size = make_level(format, 0, &texels);
        OK(sn_buffer_create_pitched(device, SN_MEMORY_DEVICE, extent, &layout, &buffer));
        OK(sn_buffer_upload_box(buffer, layout, texels, size, PACKED, extent, stream));
        OK(sn_texture_create_over(buffer, layout, format, height ? LINEAR() : NULL, &texture));
        OK(sn_release(buffer));
        compare(height ? "pitched" : "by index", texture, height == 0);
    }
}

TEST(texture_over_a_frame_reads_it) {
    need_image_kernels();
    SN_SCOPED sn_producer producer = PRODUCER(.slots = 2);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    SN_SCOPED sn_buffer seen = new_buffer(SN_MEMORY_DEVICE, PICTURE_SIZE);
    for (unsigned sequence = 1; sequence <= 4; sequence++) {
        SN_SCOPED sn_texture texture = {0};
        publish(producer, 1);
        sn_buffer frame = take(consumer, sequence);
        OK(sn_texture_create_over(frame, PACKED, PICTURE, NULL, &texture));
        OK(sn_release(frame));
        scan(seen, texture, stream);
        EXPECT_PICTURE(pixels_in(seen), sequence);
    }
}

TEST(surface_write_reads_back) {
    need_image_kernels();
    static uint32_t pixels[PICTURE_PIXELS];
    SN_SCOPED sn_array array = {0}, mipmap = {0};
    SN_SCOPED sn_surface surface = {0};
    OK(sn_array_create(device, PICTURE, NULL, &array));
    paint(array, 1, stream);
    EXPECT_PICTURE(pixels_seen_in(array), 1);
    OK(sn_array_create(device,
                       FORMAT(.components = 4, .width = 2 * PICTURE_WIDTH, .height = 2 * PICTURE_HEIGHT, .levels = 3),
                       NULL, &mipmap));
    OK(sn_surface_create(mipmap, 1, &surface));
    OK(sn_launch(paint_kernel, OPTIONS(sn_launch_config, .grid = {PICTURE_HEIGHT}, .block = {PICTURE_WIDTH}), stream,
                 SN_ARGS(surface, 2u)));
    OK(sn_array_download(pixels, sizeof pixels, PACKED, mipmap, (sn_region){1}, stream));
    EXPECT_PICTURE(pixels, 2);
    FAILS(SN_INVALID_ARGUMENT, "longer than",
          sn_array_create(device, FORMAT(.width = 1 << 20, .height = 1), NULL, &(sn_array){0}));
}

TEST(array_regions_copy_the_right_texels) {
    need_gpu("the software device has no arrays");
    uint16_t cube[8][8][8], got[2][3][4];
    for (size_t i = 0; i < 512; i++)
        cube[i / 64][i / 8 % 8][i % 8] = (uint16_t)i;
    const sn_format *format = FORMAT(.element = SN_U16, .width = 8, .height = 8, .depth = 8);
    const sn_layout spaced = {6, 32, 5};
    SN_SCOPED sn_array first = {0}, second = {0};
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, KiB);
    OK(sn_array_create(device, format, NULL, &first) | sn_array_create(device, format, NULL, &second));
    OK(sn_array_upload(first, WHOLE_LEVEL, cube, sizeof cube, PACKED, stream));
    OK(sn_array_copy(second, (sn_region){0, 4, 5, 6}, first, (sn_region){0, 1, 2, 3, 4, 3, 2}, stream));
    OK(sn_array_copy_to_buffer(buffer, spaced, second, (sn_region){0, 4, 5, 6}, stream));
    OK(sn_array_copy_from_buffer(first, (sn_region){0, 2, 1, 0, 4, 3, 2}, buffer, spaced, stream));
    OK(sn_array_download(got, sizeof got, PACKED, first, (sn_region){0, 2, 1, 0, 4, 3, 2}, stream));
    for (size_t i = 0; i < 24; i++)
        EQUAL(got[i / 12][i / 4 % 3][i % 4], cube[3 + i / 12][2 + i / 4 % 3][1 + i % 4]);
}

TEST(texture_is_held_by_captures_and_nodes) {
    need_image_kernels();
    for (int by_node = 0; by_node < 2; by_node++) {
        SN_SCOPED sn_buffer seen = new_buffer(SN_MEMORY_DEVICE, PICTURE_SIZE);
        SN_SCOPED sn_executable executable = {0};
        sn_array array;
        sn_texture texture;
        sn_graph graph;
        OK(sn_array_create(device, PICTURE, NULL, &array));
        OK(sn_texture_create(array, NULL, &texture));
        paint(array, 3 + (unsigned)by_node, stream);
        if (by_node) {
            const sn_launch_config *config =
                OPTIONS(sn_launch_config, .grid = {PICTURE_HEIGHT}, .block = {PICTURE_WIDTH});
            OK(sn_graph_create(device, &graph));
            OK(sn_graph_add(
                graph, OPTIONS(sn_node_spec, .kernel = scan_kernel, .config = config, .args = SN_ARGS(texture, seen)),
                &(sn_node){0}));
        } else {
            OK(sn_capture_begin(stream));
            scan(seen, texture, stream);
            OK(sn_capture_end(stream, &graph));
        }
        OK(sn_graph_instantiate(graph, &executable));
        OK(sn_release(array) | sn_release(texture) | sn_release(graph));
        OK(sn_stream_synchronize(stream, PATIENCE));
        reclaimer_flush();
        OK(sn_executable_launch(executable, stream));
        EXPECT_PICTURE(pixels_in(seen), 3 + (unsigned)by_node);
    }
}

/* A call that waited for the device would last as long as the gate does. */
TEST(texture_and_array_releases_wait_for_no_work) {
    need_image_kernels();
    SN_SCOPED sn_buffer seen = new_buffer(SN_MEMORY_DEVICE, PICTURE_SIZE);
    sn_array array, idle_array;
    sn_texture texture, idle_texture;
    sn_surface idle_surface;
    OK(sn_array_create(device, PICTURE, NULL, &array) | sn_array_create(device, PICTURE, NULL, &idle_array));
    OK(sn_texture_create(array, NULL, &texture) | sn_texture_create(idle_array, NULL, &idle_texture));
    OK(sn_surface_create(idle_array, 0, &idle_surface));
    paint(array, 5, stream);
    struct gate gate = shut_gate(stream);
    scan(seen, texture, stream);
    OK(sn_release(array) | sn_release(texture));
    OK(sn_release(idle_array) | sn_release(idle_texture) | sn_release(idle_surface));
    open_gate(gate);
    EXPECT_PICTURE(pixels_in(seen), 5);
}

/* Runs a kernel on one thread, over a texture of 2 x 2 texels. */
static void read_small(sn_kernel kernel, const sn_format *format, const sn_texture_options *options, const void *texels,
                       void *out, size_t size) {
    SN_SCOPED sn_array array = {0};
    SN_SCOPED sn_texture texture = {0};
    SN_SCOPED sn_buffer seen = new_buffer(SN_MEMORY_DEVICE, 32);
    OK(sn_array_create(device, format, OPTIONS(sn_array_options, .gather = kernel.id == gather_kernel.id), &array));
    OK(sn_array_upload(array, WHOLE_LEVEL, texels, 32, PACKED, stream));
    OK(sn_texture_create(array, options, &texture));
    OK(sn_launch(kernel, OPTIONS(sn_launch_config, .grid = {1}, .block = {1}), stream, SN_ARGS(texture, seen)));
    OK(sn_buffer_download(out, seen, size, stream));
}

TEST(texture_gathers_integers_and_reads_halves_and_srgb) {
    need_image_kernels();
    int32_t numbers[5];
    read_small(gather_kernel, FORMAT(.element = SN_I32, .width = 2, .height = 2),
               OPTIONS(sn_texture_options, .edges = {SN_EDGE_BORDER, SN_EDGE_BORDER}, .border = {-2000000001}),
               (int32_t[8]){1, 20, 300, 4000}, numbers, sizeof numbers);
    EQUAL(numbers[0] + numbers[1] + numbers[2] + numbers[3], 4321);
    EQUAL(numbers[4], -2000000001);
    float seen[4];
    read_small(corner_kernel, FORMAT(.element = SN_F16, .components = 4, .width = 2, .height = 2), NULL,
               (uint16_t[16]){0x3c00, 0xc000}, seen, sizeof seen);
    CHECK(seen[0] == 1 && seen[1] == -2);
    read_small(corner_kernel, FORMAT(.components = 4, .width = 2, .height = 2),
               OPTIONS(sn_texture_options, .reading = SN_READ_SRGB), (uint8_t[32]){128, 255, 0, 128}, seen,
               sizeof seen);
    CHECK(seen[0] > 0.21 && seen[0] < 0.22 && seen[1] == 1 && seen[3] > 0.49);
}

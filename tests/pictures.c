#include "pictures.h"

sn_kernel sample_kernel, paint_kernel, scan_kernel, corner_kernel, gather_kernel, multiprocessor_kernel;
static const sn_launch_config each_pixel = {sizeof each_pixel, .grid = {PICTURE_HEIGHT}, .block = {PICTURE_WIDTH}};

void need_image_kernels(void) {
    if (!on_gpu || access(IMAGE_KERNELS, R_OK) != 0)
        skip_test("this needs a GPU, and a build with the CUDA toolkit and no sanitizer");
    alarm(30); /* Some of the driver's waits take no timeout. */
    SN_SCOPED sn_library library = {0};
    OK(sn_library_load_file(device, IMAGE_KERNELS, &library));
    OK(sn_library_kernel(library, "sample", &sample_kernel));
    OK(sn_library_kernel(library, "paint", &paint_kernel));
    OK(sn_library_kernel(library, "scan", &scan_kernel));
    OK(sn_library_kernel(library, "corner", &corner_kernel));
    OK(sn_library_kernel(library, "gather", &gather_kernel));
    OK(sn_library_kernel(library, "note_multiprocessor", &multiprocessor_kernel));
    forget_driver_objects(); /* The kernels stay loaded. */
}

void draw_picture(uint32_t *pixels, unsigned seed) {
    for (size_t i = 0; i < PICTURE_PIXELS; i++)
        pixels[i] = PATTERN(seed, i);
}

void expect_picture(const char *file, int line, const uint32_t *pixels, unsigned seed) {
    for (size_t i = 0; i < PICTURE_PIXELS; i++)
        if (pixels[i] != PATTERN(seed, i))
            fail_test(file, line, "pixel (%zu, %zu) is %08x, wanted %08x", i % PICTURE_WIDTH, i / PICTURE_WIDTH,
                      pixels[i], PATTERN(seed, i));
}

void paint(sn_array array, unsigned seed, sn_stream on) {
    SN_SCOPED sn_surface surface = {0};
    OK(sn_surface_create(array, 0, &surface));
    OK(sn_launch(paint_kernel, &each_pixel, on, SN_ARGS(surface, seed)));
}

void scan(sn_buffer to, sn_texture from, sn_stream on) {
    OK(sn_launch(scan_kernel, &each_pixel, on, SN_ARGS(from, to)));
}

const uint32_t *pixels_in(sn_buffer buffer) {
    static uint32_t pixels[PICTURE_PIXELS];
    OK(sn_stream_synchronize(stream, PATIENCE));
    OK(sn_buffer_download(pixels, buffer, sizeof pixels, stream));
    return pixels;
}

const uint32_t *pixels_seen_in(sn_array array) {
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, PICTURE_SIZE);
    SN_SCOPED sn_texture texture = {0};
    OK(sn_texture_create(array, NULL, &texture));
    scan(buffer, texture, stream);
    return pixels_in(buffer);
}

/* One process renders 1080p frames, and another checks every pixel of them, with no copy in between. */
#include <time.h>

#include "example.h"

enum { WIDTH = 1920, HEIGHT = 1080, FRAME_SIZE = WIDTH * HEIGHT * 4, FRAMES = 400, PATIENCE_MS = 60000 };
static const sn_launch_config rows = {.struct_size = sizeof rows, .grid = {HEIGHT}, .block = {128}};

static int produce(const char *name) {
    sn_device device = first_device();
    SN_SCOPED sn_kernel render = load_kernel(device, "render");
    SN_SCOPED sn_stream stream = {0};
    SN_SCOPED sn_producer producer = {0};
    check(sn_stream_create(device, NULL, &stream));
    sn_producer_options options = {.struct_size = sizeof options, .slots = 16};
    check(sn_producer_create(device, name, FRAME_SIZE, &options, &producer));
    check(sn_producer_await_consumers(producer, 1, PATIENCE_MS));
    for (unsigned number = 0; number < FRAMES; number++) {
        sn_buffer frame;
        check(sn_producer_loan(producer, PATIENCE_MS, &frame));
        check(sn_launch(render, &rows, stream, SN_ARGS(frame, WIDTH, number)));
        check(sn_producer_publish(producer, frame, NULL));
    }
    return 0;
}

static int save_picture(const char *path, sn_buffer frame, sn_stream stream) {
    static uint8_t pixels[WIDTH * HEIGHT][4];
    check(sn_buffer_download(pixels, frame, sizeof pixels, stream));
    FILE *file = fopen(path, "wb");
    if (file) {
        fprintf(file, "P6\n%d %d\n255\n", WIDTH, HEIGHT);
        for (size_t i = 0; i < sizeof pixels / sizeof *pixels; i++)
            fwrite(pixels[i], 3, 1, file);
    }
    if (!file || fclose(file) != 0)
        return perror(path), 1;
    return printf("last frame:   %s\n", path), 0;
}

static int consume(const char *name) {
    sn_device device = first_device();
    SN_SCOPED sn_kernel inspect = load_kernel(device, "inspect");
    SN_SCOPED sn_stream stream = {0};
    SN_SCOPED sn_buffer counts = {0}, frame = {0};
    SN_SCOPED sn_consumer consumer = {0};
    unsigned wrong_pixels[FRAMES], wrong_frames = 0;
    check(sn_stream_create(device, NULL, &stream));
    check(sn_buffer_create(device, SN_MEMORY_DEVICE, sizeof wrong_pixels, &counts));
    check(sn_buffer_fill(counts, 0, stream));
    check(sn_consumer_open(name, NULL, PATIENCE_MS, &consumer));

    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (unsigned number = 0; number < FRAMES; number++) {
        sn_release(frame); /* The slot goes back when the kernel on it has finished. */
        check(sn_consumer_receive(consumer, PATIENCE_MS, &frame, NULL));
        check(sn_launch(inspect, &rows, stream, SN_ARGS(frame, WIDTH, number, counts)));
    }
    check(sn_buffer_download(wrong_pixels, counts, sizeof wrong_pixels, stream));
    clock_gettime(CLOCK_MONOTONIC, &end);

    for (unsigned number = 0; number < FRAMES; number++)
        wrong_frames += wrong_pixels[number] > 0;
    double seconds = (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) / 1e9;
    sn_device_info info = {.struct_size = sizeof info};
    check(sn_device_describe(device, &info));
    printf("device:       %s\n", info.name);
    printf("frames:       %d of %d x %d RGBA\n", FRAMES, WIDTH, HEIGHT);
    printf("speed:        %.0f frames per second, %.1f microseconds per frame\n", FRAMES / seconds,
           1e6 * seconds / FRAMES);
    printf("wrong frames: %u\n", wrong_frames);
    return save_picture("demo.ppm", frame, stream) || wrong_frames > 0;
}

int main(void) {
    return run_both(consume, produce);
}

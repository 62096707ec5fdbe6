/* Squares a large array in chunks. While one stream computes a chunk, the others copy theirs up and down. */
#include "example.h"

enum { STREAMS = 3, CHUNKS = 12, CHUNK = 1 << 19 };

int main(void) {
    sn_device device = first_device();
    SN_SCOPED sn_kernel square = load_kernel(device, "square");
    SN_SCOPED sn_buffer array = {0};
    size_t count = (size_t)CHUNKS * CHUNK, bytes = CHUNK * sizeof(float), wrong = 0;
    float *values;
    check(sn_buffer_create(device, SN_MEMORY_PINNED, CHUNKS * bytes, &array)); /* Pinned copies do not wait. */
    check(sn_buffer_host(array, (void **)&values));
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(i % 1000);

    sn_stream streams[STREAMS];
    sn_buffer scratch[STREAMS];
    sn_launch_config config = {.struct_size = sizeof config};
    check(sn_launch_shape(square, CHUNK, &config));
    for (int i = 0; i < STREAMS; i++) {
        check(sn_stream_create(device, NULL, &streams[i]));
        check(sn_buffer_create(device, SN_MEMORY_DEVICE, bytes, &scratch[i]));
    }
    for (size_t chunk = 0; chunk < CHUNKS; chunk++) {
        size_t i = chunk % STREAMS;
        SN_SCOPED sn_buffer part = {0};
        check(sn_buffer_slice(array, chunk * bytes, bytes, &part));
        check(sn_buffer_copy(scratch[i], part, streams[i]));
        check(sn_launch(square, &config, streams[i], SN_ARGS(scratch[i], (size_t)CHUNK)));
        check(sn_buffer_copy(part, scratch[i], streams[i]));
    }
    for (int i = 0; i < STREAMS; i++) { /* The work that is queued on them still runs. */
        sn_release(scratch[i]);
        sn_release(streams[i]);
    }
    check(sn_buffer_synchronize(array, SN_FOREVER));

    for (size_t i = 0; i < count; i++)
        wrong += values[i] != (float)(i % 1000 * (i % 1000));
    printf("%zu of %zu values are wrong\n", wrong, count);
    return wrong != 0;
}

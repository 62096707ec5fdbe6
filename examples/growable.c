/* A cache that grows in place: its address never moves, and nothing is copied. */
#include "example.h"

enum { STEP = 4 << 20, STEPS = 8 };

int main(void) {
    sn_device device = first_device();
    SN_SCOPED sn_stream stream = {0};
    SN_SCOPED sn_buffer cache = {0};
    check(sn_stream_create(device, NULL, &stream));
    check(sn_buffer_create_growable(device, 0, (size_t)64 << 30, &cache)); /* 64 GiB of addresses, and no memory yet. */

    void *before, *after;
    check(sn_buffer_address(cache, stream, &before));
    for (size_t i = 0; i < STEPS; i++) {
        SN_SCOPED sn_buffer added = {0};
        check(sn_buffer_resize(cache, (i + 1) * STEP, SN_FOREVER)); /* Earlier fills may still be running. */
        check(sn_buffer_slice(cache, i * STEP, STEP, &added));
        check(sn_buffer_fill(added, (uint8_t)(i + 1), stream));
    }
    check(sn_buffer_address(cache, stream, &after));

    uint8_t first;
    check(sn_buffer_resize(cache, STEP, SN_FOREVER)); /* Waits for the fills, then frees all but the first step. */
    check(sn_buffer_download(&first, cache, 1, stream));
    printf("grew from %p to %p, and still begins with %d\n", before, after, first);
    return before != after || first != 1;
}

/* The examples' kernels. This one source builds for a GPU and for the software device. */
#include <sennet/kernel.h>

/* Rings that drift outwards over a gradient. Every pixel depends on both its place and the frame's number. */
SN_DEVICE_FUNCTION uint32_t pixel(unsigned x, unsigned y, unsigned width, unsigned height, unsigned number) {
    unsigned dx = x - width / 2, dy = y - height / 2;
    unsigned red = (x + 4 * number) / 8, green = (y + 2 * number) / 5, blue = (dx * dx + dy * dy) / 1024 - 3 * number;
    return (red & 255) | (green & 255) << 8 | (blue & 255) << 16 | 255u << 24;
}

/* In `render` and `inspect`, each block handles one row of the frame. */
SN_KERNEL(render, (uint32_t *, frame), (unsigned, width), (unsigned, number)) {
    for (unsigned x = threadIdx.x, y = blockIdx.x, step = blockDim.x, height = gridDim.x; x < width; x += step)
        frame[y * width + x] = pixel(x, y, width, height, number);
}

SN_KERNEL(inspect, (const uint32_t *, frame), (unsigned, width), (unsigned, number), (unsigned *, wrong_pixels)) {
    for (unsigned x = threadIdx.x, y = blockIdx.x, step = blockDim.x, height = gridDim.x; x < width; x += step)
        if (frame[y * width + x] != pixel(x, y, width, height, number))
            sn_atomic_add(&wrong_pixels[number], 1);
}

SN_KERNEL(square, (float *, values), (size_t, count)) {
    for (size_t i = sn_thread_index(); i < count; i += sn_thread_count())
        values[i] *= values[i];
}

/* One Jacobi step for the heat equation. The edges stay as they are. */
SN_KERNEL(relax, (float *, next), (const float *, old), (unsigned, side)) {
    size_t i = sn_thread_index(), x = i % side, y = i / side;
    if (x > 0 && y > 0 && x < side - 1 && y < side - 1)
        next[i] = (old[i - 1] + old[i + 1] + old[i - side] + old[i + side]) / 4;
}

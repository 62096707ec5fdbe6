#include <sennet/kernel.h>

typedef struct __attribute__((aligned(16))) quad {
    unsigned x, y, z, w;
} quad;

SN_KERNEL(tally, (unsigned *, total), (volatile unsigned *, scratch), (unsigned, value)) {
    *scratch = value;
    *total += *scratch;
}

SN_KERNEL(increment, (unsigned *, to), (const unsigned *, from)) {
    to[threadIdx.x] = from[threadIdx.x] + 1;
}

SN_KERNEL(fill, (quad *, frame), (size_t, count), (unsigned, value)) {
    quad four = {value, value, value, value};
    for (size_t i = sn_thread_index(); i < count; i += sn_thread_count())
        frame[i] = four;
}

SN_KERNEL(verify, (const quad *, frame), (size_t, count), (unsigned, value), (unsigned *, wrong)) {
    for (size_t i = sn_thread_index(); i < count; i += sn_thread_count()) {
        quad four = frame[i];
        if (four.x != value || four.w != value)
            sn_atomic_add(wrong, 1);
    }
}

#ifdef __CUDACC__ /* A host build has no shared memory. */
/* Multiplies square matrices, in blocks of 16 by 16 threads. `side` is a multiple of 16. */
SN_KERNEL(tiled_product, (float *, out), (const float *, a), (const float *, b), (int, side)) {
    enum { TILE = 16 };
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
    float sum = 0;
    for (int start = 0; start < side; start += TILE) {
        left[y][x] = a[row * side + start + x];
        right[y][x] = b[(start + y) * side + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++)
            sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    out[row * side + column] = sum;
}
#endif

/* Kernels that only a GPU can run. */
#include <stdint.h>

#include "pattern.h"

#define KERNEL extern "C" __global__ void

/* Each thread samples one point, whose `w` is the mipmap level. With 0 dimensions, it fetches by index. */
KERNEL sample(cudaTextureObject_t texture, int dimensions, int has_levels, float4 *points) {
    float4 p = points[threadIdx.x];
    points[threadIdx.x] = has_levels        ? tex2DLod<float4>(texture, p.x, p.y, p.w)
                          : dimensions == 0 ? tex1Dfetch<float4>(texture, (int)p.x)
                          : dimensions == 1 ? tex1D<float4>(texture, p.x)
                          : dimensions == 2 ? tex2D<float4>(texture, p.x, p.y)
                                            : tex3D<float4>(texture, p.x, p.y, p.z);
}

/* These two take a block for each row, and a thread for each pixel of four bytes. */
KERNEL paint(cudaSurfaceObject_t surface, unsigned seed) {
    uint32_t pixel = PATTERN(seed, blockIdx.x * blockDim.x + threadIdx.x);
    surf2Dwrite(pixel, surface, threadIdx.x * sizeof pixel, blockIdx.x);
}

KERNEL scan(cudaTextureObject_t texture, uchar4 *pixels) {
    pixels[blockIdx.x * blockDim.x + threadIdx.x] = tex2D<uchar4>(texture, threadIdx.x + 0.5f, blockIdx.x + 0.5f);
}

/* Each block runs for a while, so that the next one is scheduled on another multiprocessor. */
KERNEL note_multiprocessor(unsigned char *seen) {
    unsigned id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    seen[id] = 1;
    for (long long began = clock64(); clock64() - began < 50000;) {
    }
}

KERNEL corner(cudaTextureObject_t texture, float4 *out) {
    *out = tex2D<float4>(texture, 0.5f, 0.5f);
}

KERNEL gather(cudaTextureObject_t texture, int4 *out) {
    out[0] = tex2Dgather<int4>(texture, 1.0f, 1.0f);
    out[1].x = tex2D<int>(texture, -5.0f, 0.5f);
}

/* Whole kernels as users write them, most of them CUB's. programs.c checks their results. */
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

#include "programs.h"

#define KERNEL(name, type) extern "C" __global__ void name(type *out, const type *in)

struct larger {
    template <typename T> __device__ T operator()(T a, T b) const { return a < b ? b : a; }
};

struct is_less {
    __device__ bool operator()(int a, int b) const { return a < b; }
};

static __device__ unsigned thread_index() {
    return blockIdx.x * THREADS + threadIdx.x;
}

template <typename T> __device__ void load(T (&items)[ITEMS], const T *in) {
    for (int i = 0; i < ITEMS; i++)
        items[i] = in[thread_index() * ITEMS + i];
}

template <typename T> __device__ void store(T *out, const T (&items)[ITEMS]) {
    for (int i = 0; i < ITEMS; i++)
        out[thread_index() * ITEMS + i] = items[i];
}

template <cub::BlockReduceAlgorithm algorithm, typename T> __device__ void block_sum(T *out, const T *in) {
    using Reduce = cub::BlockReduce<T, THREADS, algorithm>;
    __shared__ typename Reduce::TempStorage storage;
    T items[ITEMS];
    load(items, in);
    T sum = Reduce(storage).Sum(items);
    if (threadIdx.x == 0)
        out[blockIdx.x] = sum;
}

template <cub::BlockScanAlgorithm algorithm, typename T> __device__ void block_scan(T *out, const T *in) {
    using Scan = cub::BlockScan<T, THREADS, algorithm>;
    __shared__ typename Scan::TempStorage storage;
    T items[ITEMS];
    load(items, in);
    Scan(storage).ExclusiveSum(items, items);
    store(out, items);
}

template <typename T> __device__ void block_sort(T *out, const T *in) {
    using Sort = cub::BlockRadixSort<T, THREADS, ITEMS>;
    __shared__ typename Sort::TempStorage storage;
    T items[ITEMS];
    load(items, in);
    Sort(storage).Sort(items);
    store(out, items);
}

template <cub::BlockHistogramAlgorithm algorithm> __device__ void block_histogram(int *out, const int *in) {
    using Histogram = cub::BlockHistogram<unsigned char, THREADS, ITEMS, BINS, algorithm>;
    __shared__ typename Histogram::TempStorage storage;
    __shared__ unsigned bins[BINS];
    unsigned char items[ITEMS];
    for (int i = 0; i < ITEMS; i++)
        items[i] = in[thread_index() * ITEMS + i] & (BINS - 1);
    Histogram(storage).Histogram(items, bins);
    __syncthreads();
    if (threadIdx.x < BINS)
        out[blockIdx.x * BINS + threadIdx.x] = bins[threadIdx.x];
}

template <int lanes, typename T> __device__ void warp_sum(T *out, const T *in) {
    using Reduce = cub::WarpReduce<T, lanes>;
    __shared__ typename Reduce::TempStorage storage[THREADS / lanes];
    T sum = Reduce(storage[threadIdx.x / lanes]).Sum(in[thread_index()]);
    if (threadIdx.x % lanes == 0)
        out[thread_index() / lanes] = sum;
}

template <int lanes, typename T> __device__ void warp_scan(T *out, const T *in) {
    using Scan = cub::WarpScan<T, lanes>;
    __shared__ typename Scan::TempStorage storage[THREADS / lanes];
    Scan(storage[threadIdx.x / lanes]).ExclusiveSum(in[thread_index()], out[thread_index()]);
}

// clang-format off
KERNEL(block_sum_by_warps, int) { block_sum<cub::BLOCK_REDUCE_WARP_REDUCTIONS>(out, in); }
KERNEL(block_sum_by_raking, double) { block_sum<cub::BLOCK_REDUCE_RAKING>(out, in); }
KERNEL(block_scan_by_warps, float) { block_scan<cub::BLOCK_SCAN_WARP_SCANS>(out, in); }
KERNEL(block_scan_by_raking, int) { block_scan<cub::BLOCK_SCAN_RAKING>(out, in); }
KERNEL(block_sort_ints, int) { block_sort(out, in); }
KERNEL(block_sort_floats, float) { block_sort(out, in); }
KERNEL(block_histogram_by_sorting, int) { block_histogram<cub::BLOCK_HISTO_SORT>(out, in); }
KERNEL(block_histogram_by_atomics, int) { block_histogram<cub::BLOCK_HISTO_ATOMIC>(out, in); }
KERNEL(warp_sum_of_32, int) { warp_sum<32>(out, in); }
KERNEL(warp_sum_of_8, float) { warp_sum<8>(out, in); }
KERNEL(warp_scan_of_32, double) { warp_scan<32>(out, in); }
KERNEL(warp_scan_of_8, int) { warp_scan<8>(out, in); }
// clang-format on

KERNEL(block_max, float) {
    using Reduce = cub::BlockReduce<float, THREADS>;
    __shared__ Reduce::TempStorage storage;
    float items[ITEMS];
    load(items, in);
    float max = Reduce(storage).Reduce(items, larger());
    if (threadIdx.x == 0)
        out[blockIdx.x] = max;
}

KERNEL(warp_sort, int) {
    using Sort = cub::WarpMergeSort<int, ITEMS>;
    __shared__ Sort::TempStorage storage[THREADS / 32];
    int items[ITEMS];
    load(items, in);
    Sort(storage[threadIdx.x / 32]).Sort(items, is_less());
    store(out, items);
}

/* The rest take square matrices, in blocks of TILE by TILE threads. This one multiplies the two that `in` holds. */
KERNEL(product, float) {
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
    float sum = 0;
    for (int start = 0; start < SIDE; start += TILE) {
        left[y][x] = row < SIDE && start + x < SIDE ? in[row * SIDE + start + x] : 0;
        right[y][x] = column < SIDE && start + y < SIDE ? in[(SIDE + start + y) * SIDE + column] : 0;
        __syncthreads();
        for (int k = 0; k < TILE; k++)
            sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    if (row < SIDE && column < SIDE)
        out[row * SIDE + column] = sum;
}

KERNEL(transpose, int) {
    extern __shared__ int tile[][TILE + 1];
    int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * TILE, top = blockIdx.y * TILE;
    if (left + x < SIDE && top + y < SIDE)
        tile[y][x] = in[(top + y) * SIDE + left + x];
    __syncthreads();
    if (top + x < SIDE && left + y < SIDE)
        out[(left + y) * SIDE + top + x] = tile[x][y];
}

__constant__ double weights[3][3] = STENCIL_WEIGHTS;

/* Cells outside the matrix count as zero. */
KERNEL(stencil, double) {
    enum { PADDED = TILE + 2 };
    __shared__ double tile[PADDED][PADDED];
    int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * TILE, top = blockIdx.y * TILE;
    for (int i = y * TILE + x; i < PADDED * PADDED; i += TILE * TILE) {
        unsigned row = top + i / PADDED - 1, column = left + i % PADDED - 1;
        tile[i / PADDED][i % PADDED] = row < SIDE && column < SIDE ? in[row * SIDE + column] : 0;
    }
    __syncthreads();
    if (left + x >= SIDE || top + y >= SIDE)
        return;
    double sum = 0;
    for (int i = 0; i < 9; i++)
        sum += weights[i / 3][i % 3] * tile[y + i / 3][x + i % 3];
    out[(top + y) * SIDE + left + x] = sum;
}

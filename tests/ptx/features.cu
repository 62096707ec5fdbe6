/* Kernels that use CUDA's language and headers as programs do. Each checks itself with assert, and is launched as a
 * cooperative grid of BLOCKS blocks of THREADS threads, with WORDS zeroed words. */
#include <cassert>
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "features.h"

namespace cg = cooperative_groups;

#define FEATURE(name) extern "C" __global__ void name(int *words)
#define TID int(threadIdx.x)
#define LANE (TID % 32)

FEATURE(groups) {
    __shared__ cg::block_tile_memory<THREADS> scratch;
    auto block = cg::this_thread_block(scratch);
    assert(cg::reduce(cg::tiled_partition<8>(block), LANE % 8, cg::plus<int>()) == 28);
    assert(cg::reduce(cg::tiled_partition<64>(block), TID, cg::greater<int>()) == (TID | 63));
    auto thirds = cg::labeled_partition(cg::tiled_partition<32>(block), LANE % 3);
    assert(cg::inclusive_scan(thirds, 2) == 2 * (LANE / 3 + 1));
    if (LANE % 5 == 0) {
        auto active = cg::coalesced_threads();
        assert(active.shfl(LANE, active.thread_rank()) == LANE);
    }
}

FEATURE(grid_barrier) {
    for (int round = 1; round <= 3; round++) {
        atomicAdd(words, 1);
        cg::this_grid().sync();
        assert(words[0] == round * BLOCKS * THREADS);
        cg::this_grid().sync();
    }
}

FEATURE(spin_lock_in_every_thread) {
    cuda::atomic_ref<int, cuda::thread_scope_device> lock(words[0]);
    while (lock.exchange(1, cuda::memory_order_acquire))
        continue;
    words[1]++;
    lock.store(0, cuda::memory_order_release);
    __syncwarp(); /* The grid's barrier needs whole warps, and with -G nothing else gathers the lanes. */
    cg::this_grid().sync();
    assert(words[1] == BLOCKS * THREADS);
}

FEATURE(lanes_wait_for_later_lanes) {
    volatile int *turn = words + blockIdx.x;
    while (*turn != THREADS - 1 - TID)
        __nanosleep(20);
    *turn = THREADS - TID;
}

FEATURE(blocks_look_back) {
    cuda::atomic_ref<int> before(words[blockIdx.x]), after(words[blockIdx.x + 1]);
    if (TID == 0) {
        while (blockIdx.x > 0 && before.load() == 0)
            continue;
        after.store(before.load() + 7);
    }
    __syncthreads();
    assert(after.load() == 7 * int(blockIdx.x + 1));
}

__device__ __noinline__ int swap_with_neighbour(int value) {
    return __shfl_xor_sync(~0u, value, 1);
}

FEATURE(shuffles_meet_across_branches) {
    int got = LANE & 1 ? swap_with_neighbour(LANE + 100) : __shfl_xor_sync(~0u, LANE + words[0], 1);
    assert(got == (LANE & 1 ? LANE - 1 : LANE + 101));
    assert(__match_any_sync(~0u, LANE / 8) == 0xffu << (LANE & 24));
}

FEATURE(named_barriers) {
    __shared__ volatile int slot;
    assert(__syncthreads_count(TID % 4 == 0) == THREADS / 4);
    if (TID < 32) {
        slot = 5;
        asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else if (TID < 64) {
        asm volatile("bar.sync 1, 64;" ::: "memory");
        assert(slot == 5);
    }
}

FEATURE(asynchronous_copies) {
    __shared__ int4 copy[THREADS / 4];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    auto block = cg::this_thread_block();
    int *own = words + blockIdx.x * THREADS;
    own[TID] = 3 * TID;
    if (TID == 0)
        init(&barrier, THREADS);
    __threadfence();
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async;" ::: "memory");
#endif
    block.sync();
    cuda::memcpy_async(block, copy, (int4 *)own, cuda::aligned_size_t<16>(sizeof copy), barrier);
    barrier.arrive_and_wait();
    assert(((int *)copy)[TID ^ 77] == 3 * (TID ^ 77));
    block.sync();
    cg::memcpy_async(block, (int *)copy, own + 1, 40);
    cg::wait(block);
    assert(((int *)copy)[TID % 10] == 3 * (TID % 10 + 1));
}

struct Record {
    char tag[5];
    double weight;
};

__device__ __noinline__ Record deepen(Record record, int depth) {
    record.tag[depth % 5]++;
    record.weight *= 2;
    if (depth > 0)
        record = deepen(record, depth - 1);
    record.weight++;
    return record;
}

struct Shape {
    __device__ virtual int sides() const = 0;
    __device__ virtual ~Shape() {}
};
template <int N> struct Polygon : Shape {
    __device__ int sides() const override { return N; }
};

__device__ int twice(int x) {
    return 2 * x;
}
__device__ int squared(int x) {
    return x * x;
}
__device__ int (*operations[])(int) = {twice, squared};
__device__ int primes[] = {2, 3, 5, 7};
__device__ int *third_prime = &primes[2];
__constant__ short steps[2][2] = {{1, -2}, {3, -4}};

FEATURE(calls_and_variables) {
    int depth = LANE % 4;
    Record record = deepen({{0}, 1}, depth);
    assert(record.weight == (2 << depth) + depth + 1 && record.tag[depth] == 1 && record.tag[4] == 0);
    assert(operations[LANE % 2](LANE) == (LANE % 2 ? LANE * LANE : 2 * LANE));
    assert(third_prime[depth - 2] == primes[depth] &&
           steps[depth / 2][depth % 2] == (depth % 2 ? -1 : 1) * (depth + 1));
    Shape *shape = LANE % 3 ? (Shape *)new Polygon<3> : new Polygon<4>;
    assert(shape->sides() == (LANE % 3 ? 3 : 4));
    delete shape;
    volatile int *room = (int *)alloca(4 * (depth + 1));
    room[depth] = LANE;
    assert(room[depth] == LANE);
}

__device__ bool is_near(double value, double wanted, double error) {
    return fabs(value - wanted) <= error * fabs(wanted);
}

FEATURE(mathematics) {
    double x = 0.5 + words[0];
    float y = x;
    assert(is_near(sin(x), 0.479425538604203, 1e-14) && is_near(sin(x * 2e22), -0.8522008497671888, 1e-14));
    assert(is_near(exp(x), 1.6487212707001282, 1e-14) && is_near(pow(x, 1.5), 0.3535533905932738, 1e-14));
    assert(is_near(tgamma(x), 1.772453850905516, 1e-14) && is_near(rsqrt(x), 1.4142135623730951, 1e-14));
    assert(is_near(log(x + 1), 0.4054651081081644, 1e-14) && is_near(atan2(x, 2.0), 0.24497866312686414, 1e-14));
    assert(is_near(sinf(y), 0.47942554, 1e-5) && is_near(powf(y, 1.5f), 0.35355339, 1e-5));
    assert(is_near(erff(y), 0.52049988, 1e-5) && is_near(__expf(y), 1.64872127, 1e-5));
    __int128 big = (__int128)(3 + words[0]) << 100;
    assert(big / (7 + words[0]) * 7 + big % 7 == big);
    assert(__vsadu4(0x01ff0304 + words[0], 0x05000301) == 262 && __dp4a(0x01020304 + words[0], -1, 3) == -7);
}

FEATURE(narrow_floats) {
    float y = 0.5f + words[0];
    __half2 pair = __hfma2(__floats2half2_rn(y, 3), __float2half2_rn(4), __float2half2_rn(1));
    assert(__low2float(pair) == 3 && __high2float(pair) == 13 && is_near(float(hexp(__half(y))), 1.64872, 1e-3));
    __nv_bfloat16 brain = __nv_bfloat16(y) * __nv_bfloat16(514.0f) + __nv_bfloat16(1.0f);
    assert(float(brain) == 256 && is_near(float(hlog(brain)), 5.545, 1e-2));
    assert(float(__nv_fp8_e4m3(y * 2000)) == 448 && float(__nv_fp8_e5m2(y * 2.3f)) == 1.25f);
    atomicAdd((__half *)(words + 1) + LANE % 2, __half(1.0f));
    cg::this_grid().sync();
    assert(float(*(__half *)(words + 1)) == BLOCKS * THREADS / 2);
}

#include <sennet/kernel.h>

#ifdef __CUDACC__
SN_DEVICE_FUNCTION uint64_t tell_time(void) {
    uint64_t nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

/* It spins, because __nanosleep needs compute capability 7.0. */
SN_DEVICE_FUNCTION uint64_t pause_and_tell_time(void) {
    uint64_t end = tell_time() + 10000;
    while (tell_time() < end) {
    }
    return end;
}
#define READ_FLAG(flag) (*(const volatile unsigned *)(flag))
#else
#include <time.h>
SN_DEVICE_FUNCTION uint64_t pause_and_tell_time(void) {
    struct timespec time = {0, 10000};
    nanosleep(&time, NULL);
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}
#define READ_FLAG(flag) __atomic_load_n(flag, __ATOMIC_ACQUIRE)
#endif

#include "pattern.h"

/* Holds its stream until the host sets the flag. It always ends by itself. */
SN_KERNEL(wait_for_flag, (const unsigned *, flag), (unsigned, limit_us)) {
    uint64_t end = pause_and_tell_time() + (uint64_t)limit_us * 1000;
    while (!READ_FLAG(flag) && pause_and_tell_time() < end) {
    }
}

SN_KERNEL(write_pattern, (uint32_t *, words), (size_t, count), (unsigned, seed)) {
    for (size_t i = sn_thread_index(); i < count; i += sn_thread_count())
        words[i] = PATTERN(seed, i);
}

SN_KERNEL(check_pattern, (const uint32_t *, words), (size_t, count), (unsigned, seed), (unsigned *, wrong)) {
    for (size_t i = sn_thread_index(); i < count; i += sn_thread_count())
        if (words[i] != PATTERN(seed, i)) {
            sn_atomic_add(wrong, 1);
            return;
        }
}

SN_KERNEL(scale, (float *, out), (const float *, in), (float, factor), (unsigned, count)) {
    for (size_t i = sn_thread_index(); i < count; i += sn_thread_count())
        out[i] = factor * in[i];
}

SN_KERNEL(count_threads, (unsigned *, by_layer)) {
    sn_atomic_add(&by_layer[blockIdx.z * blockDim.z + threadIdx.z], 1);
}

SN_KERNEL(add_up, (double *, sum), (char, tiny), (struct big_argument, big), (short, small)) {
    *sum = tiny + small;
    for (int i = 0; i < 100; i++)
        *sum += big.values[i];
}

SN_KERNEL(fault, (int, really)) {
    if (really)
        sn_trap();
}

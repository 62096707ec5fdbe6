/* Each benchmark times sennet beside the bare driver calls for the same job, turn about, and reports medians. */
#pragma once

#include <string.h>
#include <time.h>

#include "../examples/example.h"

#define KiB ((size_t)1 << 10)
#define MiB ((size_t)1 << 20)

extern sn_device device;
extern sn_stream stream;
extern bool on_gpu;

double time_us(clockid_t clock);
#define now_us() time_us(CLOCK_MONOTONIC)
double median(double *values, size_t count);

/* Runs this program again in another role, and gives a socket to it. That process has the other end as PARENT. */
int spawn(const char *role);
enum { PARENT = 3 };
void tell(int socket, size_t value);
size_t hear(int socket);
void await_children(void);

void bench_launch(void);
void bench_ring(void);
void bench_fan_out(void);
void bench_idle(void);
void play_idle_consumer(void);
void bench_grow(void);
void bench_slices(void);
void play_ring_consumer(void);
void play_fan_out_consumer(void);
void play_slice_receiver(void);

/* The driver's calls, with no sennet in between. Addresses and allocation handles are passed as pointers. */
struct location {
    int type, id;
};
extern struct raw {
    int (*cuLaunchKernel)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **,
                          void **);
    int (*cuStreamWriteValue64)(void *, void *, uint64_t, unsigned);
    int (*cuMemHostRegister)(void *, size_t, unsigned);
    int (*cuMemHostGetDevicePointer)(void **, void *, unsigned);
    int (*cuMemAddressReserve)(char **, size_t, size_t, void *, uint64_t);
    int (*cuMemAddressFree)(char *, size_t);
    int (*cuMemCreate)(void **, size_t, const void *, uint64_t);
    int (*cuMemRelease)(void *);
    int (*cuMemMap)(char *, size_t, size_t, void *, uint64_t);
    int (*cuMemUnmap)(char *, size_t);
    int (*cuMemSetAccess)(char *, size_t, const void *, size_t);
} raw;

void raw_load(void);
void *raw_kernel(sn_kernel kernel);
void raw_failed(const char *call, int result);
#define RAW(call, ...)                      \
    do {                                    \
        int result = raw.call(__VA_ARGS__); \
        if (result != 0)                    \
            raw_failed(#call, result);      \
    } while (0)

/* Each benchmark times sennet and a peer, such as the CUDA runtime, at the same job. The two take turns, and the
 * results of both are checked. */
#pragma once

#include <string.h>
#include <time.h>

#include "../examples/example.h"
#include "cudart.h"

#define KiB ((size_t)1 << 10)
#define MiB ((size_t)1 << 20)
#define GiB ((size_t)1 << 30)
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define PATIENCE_MS 60000

/* main.c */
extern sn_device device;
extern sn_stream stream;
extern bool on_gpu;

double time_us(clockid_t clock);
#define now_us() time_us(CLOCK_MONOTONIC)
/* Stops the benchmark unless `holds`. */
void expect(bool holds, const char *what);

/* Runs this program again in another role, and returns a socket to it. In that process, the socket is PARENT. */
int spawn(const char *role);
enum { PARENT = 3 };
int spawn_command(char *const *command, pid_t *child);
void tell(int socket, size_t value);
size_t hear(int socket);
void await_children(void);

/* report.c */
struct spread {
    double low, median, high; /* the 10th, 50th and 90th percentiles */
};
struct row {
    char name[40];
    const char *peer;
    struct spread ours, theirs; /* `theirs` is zero where the peer cannot run */
};
/* Does one round of a job. Returns its time in microseconds, or 0 if the job cannot run on this machine. */
typedef double round_function(void);

/* Computes the percentiles, and leaves `values` sorted. */
struct spread spread_of(double *values, size_t count);
/* Times both sides for `rounds` rounds, after one round each to warm up. */
struct row compare(const char *name, round_function *ours, const char *peer, round_function *theirs, size_t rounds);
double ratio_of(const struct row *row);
/* Reports a row. `goal` is the highest acceptable ratio of sennet's time to the peer's. A row with a goal is a
 * headline, and appears in the chart. Pass 0 for a row of detail. */
void report(struct row row, double goal);
void report_as(const char *name, struct row row, double goal);
void write_reports(const char *device_name);

/* peers.c */
extern const struct cudart *cudart; /* null without a GPU or a toolkit */
/* The driver's calls, with no sennet in between. Addresses are passed as pointers. */
extern struct raw {
    int (*cuLaunchKernel)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **,
                          void **);
    int (*cuStreamWriteValue64)(void *, void *, uint64_t, unsigned);
    int (*cuMemHostRegister)(void *, size_t, unsigned);
    int (*cuMemHostGetDevicePointer)(void **, void *, unsigned);
} raw;
#define RAW(call, ...) expect(raw.call(__VA_ARGS__) == 0, #call)
void load_driver_calls(void);
void load_cudart(void);
/* Builds the Python package, the first time. Returns false if there is no Python to build it for. */
bool install_python(void);
bool python_has(const char *module);
/* Runs Python with that package and at most eight arguments, as spawn_command does. */
int spawn_python(char *const *arguments, pid_t *child);
/* Runs one round of a job in peers.py. */
double python_round(const char *job);
void stop_python(void);

void bench_calls(void), bench_scale(void), bench_copies(void), bench_grow(void), bench_rings(void), bench_latency(void),
    bench_fan_out(void), bench_idle(void), bench_python(void), bench_sharing(void), bench_weights(void),
    bench_sleep(void), bench_store_scale(void), bench_queue_balance(void), bench_queue_workers(void),
    bench_interpreter(void), bench_linked(void), bench_gstreamer(void);
void play_ring_consumer(void), play_camera_consumer(void), play_fan_out_consumer(void), play_idle_consumer(void),
    play_parcel_receiver(void), play_queue_worker(void), play_interpreter(void);

/* The tools that tests are written with. Each test runs in a process of its own, as `suite NAME`, and ends with a check
 * for leaks. The sections below are named for the files that define them. */
#pragma once

#include <poll.h>
#include <sennet/sennet.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/process.h"
#include "base/reclaimer.h"
#include "driver/driver.h"
#include "pattern.h"
#include "runtime/copy/staging.h"

#define KiB ((size_t)1 << 10)
#define MiB ((size_t)1 << 20)
#define PATIENCE 20000 /* the timeout, in ms, for something that should happen at once */

/* Makes the options of a call, with `struct_size` set: OPTIONS(sn_pool_options, .shareable = true). */
#define OPTIONS(type, ...) (&(type){.struct_size = sizeof(type), __VA_ARGS__})

/* main.c */
enum start { WARM, COLD, SOFT };
void register_entry(const char *name, void (*run)(void), enum start start, bool is_test);
#define ENTRY(name, start, is_test)                                  \
    static void name(void);                                          \
    __attribute__((constructor)) static void register_##name(void) { \
        register_entry(#name, name, start, is_test);                 \
    }                                                                \
    static void name(void)

/* A test that begins with `device` and `stream` ready. */
#define TEST(name) ENTRY(name, WARM, true)
/* A test that begins before any call to sennet. It calls use_device if it needs the device. */
#define COLD_TEST(name) ENTRY(name, COLD, true)
/* A COLD_TEST that runs on the software device, even where there is a GPU. */
#define SOFT_TEST(name) ENTRY(name, SOFT, true)
/* A TEST that measures the whole device or machine, so that no other test may run beside it. */
#define LONE_TEST(name) ENTRY(name, WARM, true)
/* The body of another process, which a test starts with peer_start. It begins like a TEST or a COLD_TEST. */
#define PEER(name) ENTRY(name, WARM, false)
#define COLD_PEER(name) ENTRY(name, COLD, false)

extern sn_device device;
extern sn_stream stream;
extern bool on_gpu;
extern const char *folder; /* a temporary folder for this test, which is also its SENNET_DIR */
/* Makes `device` and `stream` ready, loads the tests' kernels, and starts the leak check. */
void use_device(void);

PRINTF(3) _Noreturn void fail_test(const char *file, int line, const char *format, ...);
/* The test fails instead, unless a list in tests/skips allows the skip. */
_Noreturn void skip_test(const char *why);
void expect_status(const char *file, int line, sn_status status, sn_status wanted, const char *text);
void expect_equal(const char *file, int line, const char *what, uint64_t value, uint64_t wanted);

#define CHECK(condition) ((condition) ? (void)0 : fail_test(__FILE__, __LINE__, "%s", #condition))
#define EQUAL(value, wanted) expect_equal(__FILE__, __LINE__, #value, (uint64_t)(value), (uint64_t)(wanted))
#define OK(call) expect_status(__FILE__, __LINE__, call, SN_OK, "")
#define check(call) OK(call) /* as the manual spells it */
/* The call must return `status`, with `text` somewhere in its message. */
#define FAILS(status, text, call) expect_status(__FILE__, __LINE__, call, status, text)
/* Polls until the condition holds, and fails if that takes longer than PATIENCE. */
#define EVENTUALLY(condition)                                                                             \
    do {                                                                                                  \
        int64_t give_up = now() + PATIENCE * MILLISECOND;                                                 \
        while (!(condition))                                                                              \
            now() < give_up ? (void)usleep(500) : fail_test(__FILE__, __LINE__, "never: %s", #condition); \
    } while (0)

/* leaks.c */
/* Starts the leak check. Whatever is alive at this point never counts as a leak. */
void start_leak_check(void);
/* Describes one thing that was made since then and is still alive, or returns null. For a driver object, the
 * description is the name of the call that made it. */
const char *find_leak(void);
/* Fails unless all such things are gone within a few seconds. Every test that used the device ends with this. */
void expect_no_leaks(void);

/* driver_objects.c */
void record_driver_objects(void);
void forget_driver_objects(void);
/* Returns the name of a call, other than `except`, that made an object that is still alive, or null. */
const char *maker_of_live_object(const char *except);

/* peers.c */
struct peer {
    pid_t pid;
    int socket;
};
enum { PARENT = 3 }; /* In a peer, this descriptor is the other end of `socket`. */
/* Starts a PEER. `setting` is a NAME=VALUE to put in its environment, or null. */
struct peer peer_start_with(const char *name, const char *setting);
#define peer_start(name) peer_start_with(#name, NULL)
/* Starts any program in the same way. The pid is -1 if the program is not found. */
struct peer program_start(const char *const *command, const char *setting);
bool program_succeeds(const char *const *command);
/* Waits for the peer, which must exit with 0. */
void peer_finish(struct peer peer);
void peer_kill(struct peer peer);
/* These pass a number, or bytes, between a test and its peer. `fd` is a descriptor to send along, or -1. */
void tell(int socket, uint64_t value);
uint64_t hear(int socket);
void send_bytes(int socket, const void *bytes, size_t size, int fd);
/* Returns the descriptor that came with the bytes, or -1. */
int receive_bytes(int socket, void *bytes, size_t size);
pthread_t start_thread(void *(*run)(void *), void *argument);
void join_thread(pthread_t thread);
size_t count_entries(const char *path);
size_t count_descriptors(void);
bool is_readable(int fd, int timeout_ms);
uint64_t next_random(uint64_t *state);
/* Reads a number from the environment. */
uint64_t number_from(const char *variable, uint64_t fallback);

/* hooks.c */
/* Makes this thread's `nth` heap allocation from now fail. It counts and returns as sn_soft_fail_call does. */
unsigned fail_allocation(unsigned nth);
extern atomic_size_t allocation_count, wake_count;
extern bool without_pidfd;    /* Set it to act like a kernel that has no pidfds. */
extern size_t pretended_cpus; /* Set it to use as many workers as a larger machine would. */

/* work.c */
const char *kernels_path(void);
sn_kernel kernel_named(const char *name); /* The harness releases it. */
sn_stream new_stream(void);
sn_buffer new_buffer(sn_memory kind, size_t size);
sn_buffer slice_of(sn_buffer buffer, size_t offset, size_t size);
size_t size_of(sn_buffer buffer);
void *address_of(sn_buffer buffer);
sn_buffer_info describe(sn_buffer buffer);
size_t free_memory(void);
/* Queues a kernel that fills the buffer with the pattern of this seed, which pattern.h defines. */
void write_pattern(sn_buffer buffer, unsigned seed, sn_stream on);
/* Queues a kernel that adds to the counter `wrong` if the buffer does not hold the pattern. */
void check_pattern(sn_buffer buffer, unsigned seed, sn_buffer wrong, sn_stream on);
bool has_pattern(sn_buffer buffer, unsigned seed);
bool is_filled_with(sn_buffer buffer, uint8_t byte);
sn_buffer new_counter(void);
unsigned read_counter(sn_buffer counter, sn_stream on);
/* Skips the test on the software device, with `what` as the reason. */
void need_gpu(const char *what);
void count_call(void *atomic_counter);
void fault_the_device(sn_stream on);

/* A gate is a kernel that blocks its stream until the test opens it, so that a test can act while work is pending
 * without sleeping. A gate also gives way by itself after 15 s, and open_gate fails if that has happened. */
struct gate {
    _Atomic unsigned *flag;
    int64_t gives_way;
};
struct gate shut_gate(sn_stream on);
void open_gate(struct gate gate);
void delay_stream(sn_stream on, unsigned microseconds);

/* Looks up a driver call as another library in the process would: FOREIGN(cuCtxCreate)(&context, 0, 0). That bypasses
 * the driver table, and also reaches the calls that sennet never makes. */
#define FOREIGN(call) ((__typeof__(driver.call))foreign_call(#call))
sn_driver_function foreign_call(const char *name);

void work_start(void);
void work_stop(void);

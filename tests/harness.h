/* Each test runs in a process of its own: `suite NAME`. At its end, the software device must have nothing left alive.
 */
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
#define PATIENCE 20000 /* ms, for what should happen at once */

/* For the options of a call: OPTIONS(sn_pool_options, .shareable = true). */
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

#define TEST(name) ENTRY(name, WARM, true)      /* begins with `device` and `stream` ready */
#define COLD_TEST(name) ENTRY(name, COLD, true) /* begins before any call to sennet */
#define SOFT_TEST(name)                                                                                              \
    ENTRY(name, SOFT, true)                     /* the same, and needs the software device even where there is a GPU \
                                                 */
#define LONE_TEST(name) ENTRY(name, WARM, true) /* measures the whole device or machine, so nothing runs beside it */
#define PEER(name) ENTRY(name, WARM, false)     /* another process in a test */
#define COLD_PEER(name) ENTRY(name, COLD, false)

extern sn_device device;
extern sn_stream stream;
extern bool on_gpu;
extern const char *folder; /* the test's own, which is SENNET_DIR too */
void use_device(void);

PRINTF(3) _Noreturn void fail_test(const char *file, int line, const char *format, ...);
_Noreturn void skip_test(const char *why);
void expect_status(const char *file, int line, sn_status status, sn_status wanted, const char *text);
void expect_equal(const char *file, int line, const char *what, uint64_t value, uint64_t wanted);

#define CHECK(condition) ((condition) ? (void)0 : fail_test(__FILE__, __LINE__, "%s", #condition))
#define EQUAL(value, wanted) expect_equal(__FILE__, __LINE__, #value, (uint64_t)(value), (uint64_t)(wanted))
#define OK(call) expect_status(__FILE__, __LINE__, call, SN_OK, "")
#define check(call) OK(call) /* as the manual spells it */
/* `text` must be in the message. */
#define FAILS(status, text, call) expect_status(__FILE__, __LINE__, call, status, text)
#define EVENTUALLY(condition)                                                                             \
    do {                                                                                                  \
        int64_t give_up = now() + PATIENCE * MILLISECOND;                                                 \
        while (!(condition))                                                                              \
            now() < give_up ? (void)usleep(500) : fail_test(__FILE__, __LINE__, "never: %s", #condition); \
    } while (0)

/* leaks.c */
/* Whatever is alive now is not a leak. use_device calls this. */
void start_leak_check(void);
/* Names one thing that was made since then and is still alive, or returns null. A driver object goes by its call. */
const char *find_leak(void);
/* Waits a few seconds for all such things to go. Every test that has a device ends with this. */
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
enum { PARENT = 3 }; /* a peer's end of that socket */
/* `setting` is NAME=VALUE for its environment, or null. */
struct peer peer_start_with(const char *name, const char *setting);
#define peer_start(name) peer_start_with(#name, NULL)
/* The same for any command, with a pid of -1 if there is none such. */
struct peer program_start(const char *const *command, const char *setting);
bool program_succeeds(const char *const *command);
void peer_finish(struct peer peer);
void peer_kill(struct peer peer);
void tell(int socket, uint64_t value);
uint64_t hear(int socket);
void send_bytes(int socket, const void *bytes, size_t size, int fd);
/* Gives the descriptor that came with them, or -1. */
int receive_bytes(int socket, void *bytes, size_t size);
pthread_t start_thread(void *(*run)(void *), void *argument);
void join_thread(pthread_t thread);
size_t count_entries(const char *path);
size_t count_descriptors(void);
bool is_readable(int fd, int timeout_ms);
uint64_t next_random(uint64_t *state);

/* hooks.c */
/* Like sn_soft_fail_call, for the heap. */
unsigned fail_allocation(unsigned nth);
extern atomic_size_t allocation_count, wake_count;
extern bool without_pidfd;

/* work.c */
const char *kernels_path(void);
sn_kernel kernel_named(const char *name); /* stays the harness's */
sn_stream new_stream(void);
sn_buffer new_buffer(sn_memory kind, size_t size);
sn_buffer slice_of(sn_buffer buffer, size_t offset, size_t size);
size_t size_of(sn_buffer buffer);
void *address_of(sn_buffer buffer);
sn_buffer_info describe(sn_buffer buffer);
size_t free_memory(void);
void write_pattern(sn_buffer buffer, unsigned seed, sn_stream on);
/* Adds to the first word of `wrong` if the buffer does not hold the pattern. */
void check_pattern(sn_buffer buffer, unsigned seed, sn_buffer wrong, sn_stream on);
bool has_pattern(sn_buffer buffer, unsigned seed);
bool is_filled_with(sn_buffer buffer, uint8_t byte);
sn_buffer new_counter(void);
unsigned read_counter(sn_buffer counter, sn_stream on);
void need_gpu(const char *what);
void count_call(void *atomic_counter);
void fault_the_device(sn_stream on);

/* Holds a stream until it is opened. Opening checks that it was still holding. */
struct gate {
    _Atomic unsigned *flag;
    int64_t gives_way;
};
struct gate shut_gate(sn_stream on);
void open_gate(struct gate gate);
void delay_stream(sn_stream on, unsigned microseconds);

/* Any driver call, the FOREIGN ones too, as other code in the process would make it. */
#define FOREIGN(call) ((__typeof__(driver.call))foreign_call(#call))
sn_driver_function foreign_call(const char *name);

void work_start(void);
void work_stop(void);

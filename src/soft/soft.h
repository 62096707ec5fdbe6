/* The software device, which implements the driver's calls on the CPU. `soft.lock` guards all of its state. */
#pragma once

#include <errno.h>
#include <sennet/kernel.h>

#include "base/clock.h"
#include "base/process.h"
#include "driver/types.h"
#include "soft/ptx/ptx.h"

#define CALL(need, name, version, ...) CUresult soft_##name(__VA_ARGS__);
#include "driver/calls.h"
#undef CALL

/* Only the newer signatures mention these structs, and the software device reads none of them. */
typedef struct cu_affinity CUexecAffinityParam;
typedef struct cu_context_parameters CUctxCreateParams;
typedef struct cu_edge CUgraphEdgeData;

#define NEWER_CALL(name, version, ...) CUresult soft_##name##_v##version(__VA_ARGS__);
#include "soft/newer_calls.h"
#undef NEWER_CALL

enum { MAX_DEVICES = 2, GRANULARITY = 2 << 20 };
/* What the one multiprocessor holds, and the shared memory that a block may have without asking for more. */
enum { RESIDENT_BLOCKS = 32, RESIDENT_THREADS = 2048, USUAL_SHARED = 48 << 10 };

/* The kinds of machine that SENNET_SOFT_MACHINE can choose. <sennet/soft.h> says how each one differs. */
enum machine { MACHINE_USUAL, MACHINE_VGPU, MACHINE_WSL, MACHINE_JETSON, MACHINE_PASCAL, MACHINE_VOLTA };

struct cu_context {
    CUdevice device;
};

struct soft_device {
    int identity; /* the same in every process, whereas the ordinal depends on SENNET_SOFT_DEVICES */
    size_t used;
    struct cu_context primary;
    CUstream default_stream;
    CUmemoryPool default_pool, current_pool;
};

extern struct soft {
    pthread_mutex_t lock;
    pthread_cond_t progress; /* signalled whenever a stream finishes an operation */
    int version, device_count;
    int working; /* how many threads are inside DO_WORK */
    enum machine machine;
    struct soft_device devices[MAX_DEVICES];
    size_t memory, live_objects;
    struct link *streams;
    CUresult fault;
    atomic_bool is_faulting; /* Interpreted kernels stop once it is set, which is before `fault` is. */
    char fault_message[PTX_MESSAGE_SIZE];
} soft;

#define CHECK(expression)                \
    do {                                 \
        CUresult checked = (expression); \
        if (checked != CUDA_SUCCESS)     \
            return checked;              \
    } while (0)
#define ONLY_IF(condition, error) CHECK((condition) ? CUDA_SUCCESS : CUDA_ERROR_##error)

/* The result for a system call that has just failed. As with a GPU's driver, only errno says which limit it met. */
static inline CUresult system_refusal(void) {
    bool is_limit = errno == EMFILE || errno == ENFILE || errno == EFBIG || errno == EAGAIN;
    return is_limit ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_ERROR_OUT_OF_MEMORY;
}
#define ONLY_IF_GRANTED(condition) CHECK((condition) ? CUDA_SUCCESS : system_refusal())

enum rule {
    GIVES_BACK = 1,    /* The call frees something, so neither sn_soft_fail_call nor a fault makes it fail. */
    NEEDS_CONTEXT = 2, /* The call fails unless the thread has a current context. */
    UNSAFE = 4         /* The call ruins any global-mode capture, unless this thread's mode is relaxed. */
};
CUresult check_rules(unsigned rules);

/* The first line of each driver call: takes the lock, and checks the rules. A forked child is refused first, because a
 * thread that it did not inherit may hold the lock. */
#define SOFT_CALL(rules)               \
    ONLY_IF(!forked, NOT_INITIALIZED); \
    LOCK(&soft.lock);                  \
    CHECK(check_rules(rules))

#define SOFT_NEW(kind, name)                       \
    struct kind *name = calloc(1, sizeof *(name)); \
    ONLY_IF(name, OUT_OF_MEMORY)

/* context.c */
CUcontext current_context(void);
bool is_device(CUdevice device);
CUresult ordinal_of(int identity, CUdevice *out);
CUresult take_memory(CUdevice device, size_t size);
/* The major compute capability, which is 0 unless the machine is an old GPU. */
int compute_major(void);
/* Returns `result`, and keeps a cause that says more than its code. The provider's `explain` gives that cause. */
PRINTF(2) CUresult refuse_because(CUresult result, const char *format, ...);
const char *cause_of(CUresult result);

/* stream.c */
struct operation {
    /* Runs on the stream's thread with the lock held, even after a fault. */
    void (*run)(struct operation *);
    void *target;
    const void *source;
    uint64_t number;
    size_t owned;      /* the size of `target` if the operation must free it, and otherwise 0 */
    unsigned shape[7]; /* For a launch: the grid, the block, and the device. */
    _Alignas(16) char arguments[256];
};
enum { QUEUE_DEPTH = 1024 };

struct cu_stream {
    struct link link;
    CUcontext context;
    int priority, references;
    bool destroyed;
    pthread_cond_t work;
    uint64_t queued, done;
    struct link *frees; /* regions to free, each when `done` reaches its `ticket` */
    CUgraph capture;
    size_t captured, joined; /* operations captured, and how many of them another stream has waited for */
    struct operation queue[QUEUE_DEPTH];
};

/* Runs a statement without the lock, unless a kernel has faulted. */
#define DO_WORK(statement)                              \
    do {                                                \
        if (!soft.fault) {                              \
            soft.working++;                             \
            pthread_mutex_unlock(&soft.lock);           \
            statement;                                  \
            pthread_mutex_lock(&soft.lock);             \
            if (--soft.working == 0)                    \
                pthread_cond_broadcast(&soft.progress); \
        }                                               \
    } while (0)

CUresult find_stream(CUstream *stream);
#define STREAM_CALL(rules, stream) \
    SOFT_CALL(rules);              \
    CHECK(find_stream(&(stream)))
void stream_unref(CUstream stream);
/* Adds an operation to the stream's queue. If the queue is full, this waits for room, as the driver does. */
CUresult enqueue(CUstream stream, const struct operation *operation);
CUresult enqueue_wait(CUstream stream, CUstream other, uint64_t ticket);
/* A ticket is a count of a stream's operations. This waits until that many have finished. */
CUresult await_ticket(CUstream stream, uint64_t ticket);
/* Waits until every stream is idle, and lets nothing be queued meanwhile. */
void stall(void);

/* graph.c */
CUresult capture_operation(CUstream stream, const struct operation *operation);
CUresult refuse_capture(CUstream stream);
CUresult ruin_captures(bool only_global);
uint64_t capture_id(CUstream stream);
/* Makes `stream` wait for an event when a capture is involved. The event was recorded in capture `id` (0 for none),
 * after `position` operations of the stream `recorder`. */
CUresult capture_wait(CUstream stream, uint64_t id, CUstream recorder, size_t position);
void leave_capture(CUstream stream);

/* node.c, and what it needs from copy.c */
CUresult change_node(struct operation *operation, const CUgraphNodeParams *parameters, bool is_instantiated);
/* Describes a copy or a fill. Of any other operation, it gives only the type. */
CUgraphNodeParams describe_operation(const struct operation *operation);

/* memory.c */
enum region_kind { LEGACY, OPENED, MANAGED, HOST, REGISTERED, POOLED, MAPPED, VARIABLE, HEAP };

struct region {
    char *base;
    size_t size;
    enum region_kind kind;
    CUdevice device;
    int fd, opens;
    uint64_t key; /* identifies the memory: the inode of its file, or its offset in a pool */
    uint64_t ticket;
    bool freed, is_read_only; /* For virtual memory, `access` says the latter. */
    CUmemoryPool pool;
    struct physical *physical;
    CUmemAccess_flags access[MAX_DEVICES];
    struct link link;
};

struct region *region_at(CUdeviceptr address, size_t size);
/* Adds a copy of the region to the registry, and returns the copy. Returns null on failure. */
struct region *region_add(struct region region);
void region_remove(struct region *region);
/* Overwrites freed memory, so that a use after the free reads wrong bytes. */
void poison(void *base, size_t size);

/* kernel_memory.c */
extern const struct ptx_memory kernel_memory;
int hold_kernels(void);
void resume_kernels(int *unused);
/* Keeps interpreted kernels from touching memory until the scope ends. The scope must not let go of `soft.lock`. */
#define HOLD_KERNELS() GUARD(int, resume_kernels) = hold_kernels()
void remember_freed(const struct region *region);

/* library.c */
struct cu_library {
    CUdevice device;
    /* PTX has these: */
    struct ptx_module *module;
    struct cu_kernel *kernels;
    struct link *variables; /* their regions */
    size_t device_bytes;
    /* A host build has these: */
    void *object;
    int fd; /* stays open, because the dynamic loader knows the object by this descriptor's path */
    char path[32];
    struct link *host_kernels; /* those that have been looked up */
};

/* It has either `ptx` or `host`. */
struct cu_kernel {
    struct link link;
    CUlibrary library;
    struct ptx_kernel *ptx;
    const sn_host_kernel *host;
    bool is_linked;
    size_t max_dynamic_shared;
    int carveout;
};

CUresult require_ptx(CUlibrary library);
/* Fails if the kernel can reach something that the interpreter does not support. */
CUresult link_kernel(CUkernel kernel);

/* file.c */
/* On failure, these return -1 or null and set errno. Check the result with ONLY_IF_GRANTED. */
int new_file(size_t size);
void *map_file(int fd, size_t offset, size_t size); /* With an `fd` of -1, it maps new memory. */
uint64_t inode_of(int fd);

/* A legacy handle names a descriptor in the exporting process. The importer opens that descriptor through /proc. */
struct legacy_handle {
    uint32_t magic;
    int32_t process, fd, identity;
    uint64_t inode, size;
};
void write_legacy_handle(char bytes[64], uint32_t magic, int fd, CUdevice device, size_t size);
CUresult open_legacy_handle(const char bytes[64], uint32_t magic, struct legacy_handle *handle, int *fd);

/* A file that can be exported ends with a label: `magic`, which says what the file holds, and its device. */
int new_labelled_file(size_t size, uint32_t magic, CUdevice device);
CUresult export_file(void *out, int fd, CUmemAllocationHandleType type);
/* Opens the file behind an exported descriptor, and reads its label. Close `*fd` even if this fails. */
CUresult import_file(int exported, uint32_t magic, int *fd, size_t *size, CUdevice *device);

/* wsl.c */
CUresult export_anonymously(int fd, int *out);
CUresult import_anonymous(int exported, int *out);
/* Closes the files whose exported descriptors every process has closed. */
void close_unused_exports(void);

/* pool.c */
bool pool_is_on_host(CUmemoryPool pool);
/* Frees the regions that are due. A free has no entry in the stream's queue, so the stream calls this after each
 * operation. */
void finish_frees(CUstream stream);

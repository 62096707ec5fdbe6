/** @file
 * Statuses, handles, and the rules that hold for every call.
 *
 * - Any thread may make any call. Only sn_device_make_current() changes the thread's CUDA context.
 * - A call that fails zeroes its outputs (a descriptor becomes -1) and leaves a message in sn_last_error().
 * - Timeouts are in milliseconds. 0 does not wait, and SN_FOREVER waits without limit. A signal does not end a wait.
 * - A struct that begins with `struct_size` may gain fields in a later release. Set `struct_size` to `sizeof` the
 *   struct. Any other field that you leave at zero takes its default, and a null options pointer selects all the
 *   defaults. */
#ifndef SENNET_CORE_H
#define SENNET_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/** The version of these headers. */
#define SN_VERSION_MAJOR 0
#define SN_VERSION_MINOR 2
#define SN_VERSION_PATCH 0

#ifdef __cplusplus
#define SN_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define SN_EXPORT __attribute__((visibility("default")))
#endif
#define SN_API SN_EXPORT __attribute__((warn_unused_result))

/** A timeout that never ends. */
#define SN_FOREVER (-1)

typedef enum sn_status {
    SN_OK = 0,
    SN_TIMEOUT = 1,          /**< The timeout passed. Nothing changed, so the call can be repeated. */
    SN_INTERRUPTED = 2,      /**< Another thread ended the wait. */
    SN_CLOSED = 3,           /**< The other side ended normally. */
    SN_PEER_GONE = 4,        /**< The other side died or failed. */
    SN_INVALID_ARGUMENT = 5, /**< An argument is wrong. The message names it. */
    SN_BAD_HANDLE = 6,       /**< A handle is null, released, or of another kind. */
    SN_OUT_OF_RANGE = 7,     /**< A range reaches outside its buffer. */
    SN_OUT_OF_MEMORY = 8,    /**< The device or the host is out of memory. */
    SN_LIMIT = 9,            /**< A limit of sennet or of the process was reached, such as open files. */
    SN_NOT_FOUND = 10,       /**< Nothing has that name. */
    SN_IN_USE = 11,          /**< The object or name is taken: for example, the stream is being captured. */
    SN_DENIED = 12,          /**< Permission is missing, or the memory is read-only. */
    SN_BAD_MESSAGE = 13,     /**< Another process sent something malformed. */
    SN_UNSUPPORTED = 14,     /**< The device or driver lacks the feature. The message gives the remedy. */
    SN_NO_DRIVER = 15,       /**< No usable NVIDIA driver is installed. */
    SN_NO_DEVICE = 16,       /**< There is no such GPU. */
    SN_FORKED = 17,          /**< This process was forked from one that had used CUDA or sennet. */
    SN_DEVICE_FAULT = 18,    /**< A kernel faulted. Only releases work from now on. */
    SN_DRIVER_ERROR = 19,    /**< Any other driver failure. The message has its call and code. */
    SN_SYSTEM_ERROR = 20,    /**< Any other system call failure. */
    SN_OUTCOME_UNKNOWN = 21  /**< A store did not answer a change, which may or may not have happened. Repeat it. */
} sn_status;

/** Returns the version of the library that is running, such as "0.1.0". It may be later than that of the headers. */
SN_EXPORT const char *sn_version(void);

/** Returns the name of a status, such as "SN_TIMEOUT". The result is never null. */
SN_EXPORT const char *sn_status_name(sn_status status);

/** Returns the message of the latest call that failed on this thread, or "". The message stays until the next failure
 * on this thread. */
SN_EXPORT const char *sn_last_error(void);

/* Handles are passed by value. Zero is the null handle, and releasing it does nothing. Releasing any other handle makes
 * it, and every copy of it, invalid at once. The object behind it is destroyed later, when queued work and other
 * objects have finished with it. */
// clang-format off
typedef struct sn_device { uint64_t id; } sn_device;     /**< A GPU. It is never released. */
typedef struct sn_stream { uint64_t id; } sn_stream;     /**< A queue of work on one device. */
typedef struct sn_event { uint64_t id; } sn_event;       /**< A point in a stream's work. */
typedef struct sn_buffer { uint64_t id; } sn_buffer;     /**< A range of memory that a device can reach. */
typedef struct sn_pool { uint64_t id; } sn_pool;         /**< Memory that is allocated and freed in stream order. */
typedef struct sn_range { uint64_t id; } sn_range;       /**< Device addresses, with or without memory behind them. */
typedef struct sn_physical { uint64_t id; } sn_physical; /**< Device memory that has no address of its own. */
typedef struct sn_library { uint64_t id; } sn_library;   /**< Device code, loaded on one device. */
typedef struct sn_kernel { uint64_t id; } sn_kernel;     /**< One function of a library. */
typedef struct sn_graph { uint64_t id; } sn_graph;       /**< Work to replay, and the order to run it in. */
typedef struct sn_executable { uint64_t id; } sn_executable; /**< A graph that is ready to replay. */
typedef struct sn_parcel { uint64_t id; } sn_parcel;     /**< Named buffers, pools and events to send. */
typedef struct sn_listener { uint64_t id; } sn_listener; /**< A name that other processes can connect to. */
typedef struct sn_producer { uint64_t id; } sn_producer; /**< The writing side of a channel. */
typedef struct sn_consumer { uint64_t id; } sn_consumer; /**< A reading side of a channel. */
typedef struct sn_array { uint64_t id; } sn_array;       /**< An image in the device's own layout. */
typedef struct sn_texture { uint64_t id; } sn_texture;   /**< A way for kernels to sample an array or a buffer. */
typedef struct sn_surface { uint64_t id; } sn_surface;   /**< A way for kernels to read and write an array. */
typedef struct sn_semaphore { uint64_t id; } sn_semaphore; /**< Orders streams with Vulkan's queues. */
typedef struct sn_gl { uint64_t id; } sn_gl;             /**< An OpenGL buffer or image, registered with CUDA. */
typedef struct sn_partition { uint64_t id; } sn_partition; /**< Some of a device's multiprocessors. */
typedef struct sn_store_server { uint64_t id; } sn_store_server; /**< A store that this process serves. */
typedef struct sn_store { uint64_t id; } sn_store;       /**< A client's connection to a store. */
typedef struct sn_attached { uint64_t id; } sn_attached; /**< A store's key at fixed addresses. */
typedef struct sn_memory_region { uint64_t id; } sn_memory_region; /**< Memory that can sleep and wake. */

/** @cond */
#define SN_RELEASABLE_(X) X(stream) X(event) X(buffer) X(pool) X(range) X(physical) \
    X(library) X(kernel) X(graph) X(executable) X(parcel) X(listener) X(producer) X(consumer) \
    X(array) X(texture) X(surface) X(semaphore) X(gl) X(partition) X(store_server) X(store) X(attached) \
    X(memory_region)
#define SN_HANDLES_(X) X(device) SN_RELEASABLE_(X)
/** @endcond */
// clang-format on

#endif

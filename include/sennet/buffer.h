/** @file
 * Buffers: ranges of memory that know which streams have used them.
 *
 * Release a buffer whenever you like. Its memory goes once its slices are released too and those streams have finished
 * what they had queued by then. sennet does not order streams among themselves: use events for that. */
#ifndef SENNET_BUFFER_H
#define SENNET_BUFFER_H

#include <sennet/core.h>

typedef enum sn_memory {
    SN_MEMORY_DEVICE = 0, /**< From the library's pool, which keeps freed memory for reuse: the fast default. */
    SN_MEMORY_SHARED = 1, /**< Virtual memory that can be exported. It takes whole pages, usually of 2 MiB. */
    SN_MEMORY_LEGACY = 2, /**< As from cudaMalloc, for peers that speak only legacy IPC. Freeing it stalls launches. */
    SN_MEMORY_PINNED = 3, /**< Host memory that the device can reach. */
    SN_MEMORY_MANAGED = 4 /**< Memory that moves between host and device on demand. Keep it small. */
} sn_memory;

/** Allocates `size` bytes, at least one, of unspecified content. They are usable at once, on any stream. */
SN_API sn_status sn_buffer_create(sn_device device, sn_memory kind, size_t size, sn_buffer *out);

/** Allocates SN_MEMORY_SHARED that sn_buffer_resize() can grow up to `max_size`. `size` may be 0. The buffer takes
 * device memory as it grows, at most an eighth more than its size. */
SN_API sn_status sn_buffer_create_growable(sn_device device, size_t size, size_t max_size, sn_buffer *out);

/** Changes a growable buffer's size in place. Its address and the bytes that remain stay as they are.
 *
 * Growing does not wait for queued work, or for other threads that are using the buffer. Shrinking frees each step of
 * growth that is wholly past the new end. It first waits up to `timeout_ms` for the work queued on the buffer, and for
 * other threads' uploads and downloads of those steps. Using bytes past the new end gives SN_OUT_OF_RANGE, during that
 * wait too.
 *
 * Resizes of one buffer take turns, so either kind gives SN_TIMEOUT if another thread's shrink is still waiting. */
SN_API sn_status sn_buffer_resize(sn_buffer buffer, size_t size, int timeout_ms);

typedef struct sn_wrap_options {
    uint32_t struct_size;
    uint32_t read_only; /**< Nonzero makes sennet refuse to write to it. */
    /** Called once, on any thread, when sennet is done with the memory. It is not called if wrapping fails. It may free
     * the memory and call sennet, but should not wait long. */
    void (*done)(void *argument);
    void *argument;
} sn_wrap_options;

/** Makes a buffer of device, pinned or managed memory that someone else allocated. sennet never frees it. */
SN_API sn_status sn_buffer_wrap(sn_device device, void *address, size_t size, const sn_wrap_options *options,
                                sn_buffer *out);

/** Makes a view of a part of `buffer`, which may be empty. It keeps the memory alive by itself. */
SN_API sn_status sn_buffer_slice(sn_buffer buffer, size_t offset, size_t size, sn_buffer *out);

/** Returns at once. Releasing a channel's frame gives its slot back. */
SN_EXPORT sn_status sn_buffer_release(sn_buffer buffer);

/** Gives the size in bytes. For a growable buffer, that is the size that it was last resized to. */
SN_API sn_status sn_buffer_size(sn_buffer buffer, size_t *out);

typedef struct sn_buffer_info {
    uint32_t struct_size;
    sn_memory kind;
    sn_device device;
    uint64_t size;
    uint32_t read_only;
    uint32_t is_frame; /**< Nonzero for a channel's frame, or a slice of one. */
    uint32_t imported; /**< Nonzero for memory that another process allocated. */
    uint32_t borrowed; /**< Nonzero for memory that sennet will not free. */
} sn_buffer_info;

/** Fills `info`, whose `struct_size` you have set. */
SN_API sn_status sn_buffer_describe(sn_buffer buffer, sn_buffer_info *info);

/** Gives the device address, for kernels and libraries that sennet does not launch.
 *
 * Call it once for each stream that will use the address. Queue that work before you release either handle. */
SN_API sn_status sn_buffer_address(sn_buffer buffer, sn_stream used_on, void **out);

/** Gives the host address of pinned or managed memory. It is valid while you hold the handle. */
SN_API sn_status sn_buffer_host(sn_buffer buffer, void **out);

/** Waits for all that is now queued on the streams that have used this memory, or returns SN_TIMEOUT. */
SN_API sn_status sn_buffer_synchronize(sn_buffer buffer, int timeout_ms);

/** Queues setting every byte. */
SN_API sn_status sn_buffer_fill(sn_buffer buffer, uint8_t byte, sn_stream stream);

/** Queues copying all of `from` to the start of `to`. They must not overlap, but may be on any devices. Pinned memory
 * must be the stream's device's, or portable. */
SN_API sn_status sn_buffer_copy(sn_buffer to, sn_buffer from, sn_stream stream);

/** Copies host memory to the start of `to`, in the stream's order.
 *
 * The bytes have arrived on return, so this waits for the stream. To avoid that, copy from a pinned buffer.
 *
 * Large copies of pageable memory, in either direction, go through a pinned staging buffer on several threads. The
 * environment variable SENNET_COPY_THREADS limits the number of threads, and 0 turns staging off. */
SN_API sn_status sn_buffer_upload(sn_buffer to, const void *from, size_t size, sn_stream stream);

/** Copies the start of `from` to host memory, in the stream's order. The bytes are there on return. */
SN_API sn_status sn_buffer_download(void *to, sn_buffer from, size_t size, sn_stream stream);

#endif

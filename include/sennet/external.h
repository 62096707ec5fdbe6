/** @file
 * Importing memory and semaphores that Vulkan has exported as opaque file descriptors.
 *
 * The Vulkan device must be the GPU that has the sennet device's UUID. A descriptor stays yours whether the import
 * succeeds or fails, and you may close it as soon as the call returns. The software device cannot import from
 * Vulkan. */
#ifndef SENNET_EXTERNAL_H
#define SENNET_EXTERNAL_H

#include <sennet/array.h>

/** How Vulkan made the memory. The driver cannot check these options, and a wrong one scrambles an image. */
typedef struct sn_external_options {
    uint32_t struct_size;
    uint32_t dedicated;     /**< Nonzero if it was allocated with a VkMemoryDedicatedAllocateInfo. */
    uint64_t offset;        /**< Where in the allocation the buffer or image is bound. */
    uint64_t length;        /**< A buffer's size. By default, the rest of the allocation. */
    uint32_t render_target; /**< Nonzero for an image that can be a colour attachment. */
    uint32_t read_only;     /**< Nonzero makes sennet refuse to write to it. */
} sn_external_options;

/** Imports a Vulkan allocation of `size` bytes, and gives a buffer in it.
 *
 * Each import maps the whole allocation. If it holds several buffers, import it once and slice the result. Freeing the
 * memory later stalls launches. */
SN_API sn_status sn_external_import_buffer(sn_device device, int fd, size_t size, const sn_external_options *options,
                                           sn_buffer *out);

/** Imports a Vulkan allocation of `size` bytes, and gives an array for an image in it that has optimal tiling. */
SN_API sn_status sn_external_import_array(sn_device device, int fd, size_t size, const sn_format *format,
                                          const sn_external_options *options, sn_array *out);

typedef enum sn_semaphore_kind {
    SN_SEMAPHORE_BINARY = 0,  /**< Each wait takes one signal, which must be queued first. The value is 0. */
    SN_SEMAPHORE_TIMELINE = 1 /**< Each signal raises the value. A wait ends when the value reaches its own. */
} sn_semaphore_kind;

/** Imports a Vulkan semaphore. `kind` must be the kind that Vulkan created it as. */
SN_API sn_status sn_external_import_semaphore(sn_device device, int fd, sn_semaphore_kind kind, sn_semaphore *out);

/** Releases a semaphore. Signals and waits that are already queued still happen. */
SN_EXPORT sn_status sn_semaphore_release(sn_semaphore semaphore);

/** Queues a signal after the stream's work so far. Returns SN_IN_USE while the stream is being captured. */
SN_API sn_status sn_semaphore_signal(sn_semaphore semaphore, uint64_t value, sn_stream stream);

/** Makes later work on the stream wait for a signal. The host does not wait. Returns SN_IN_USE while the stream is
 * being captured.
 *
 * Only a signal ends the wait, even if the exporting process dies. Until then, any driver call that stalls, such as
 * cudaFree(), waits too. sennet puts off its own such calls. */
SN_API sn_status sn_stream_wait_semaphore(sn_stream stream, sn_semaphore semaphore, uint64_t value);

#endif

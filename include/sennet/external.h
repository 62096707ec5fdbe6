/** @file
 * Memory and semaphores that Vulkan has exported as opaque file descriptors, on the GPU with the device's UUID.
 *
 * A descriptor stays yours, whether the import succeeds or fails, and you may close it on return. The software device
 * imports none. */
#ifndef SENNET_EXTERNAL_H
#define SENNET_EXTERNAL_H

#include <sennet/array.h>

/** How the exporter made the memory. The driver cannot check these, and a wrong one scrambles an image. */
typedef struct sn_external_options {
    uint32_t struct_size;
    uint32_t dedicated;     /**< Nonzero if it was allocated with a VkMemoryDedicatedAllocateInfo. */
    uint64_t offset;        /**< Where the buffer or image is bound. */
    uint64_t length;        /**< Of a buffer. By default, the rest of the allocation. */
    uint32_t render_target; /**< Nonzero for an image that can be a colour attachment. */
    uint32_t read_only;     /**< Nonzero makes sennet refuse to write to it. */
} sn_external_options;

/** Makes a buffer in an allocation of `size` bytes, which is all mapped: for several, import it once and slice that.
 * Freeing it stalls launches. */
SN_API sn_status sn_external_import_buffer(sn_device device, int fd, size_t size, const sn_external_options *options,
                                           sn_buffer *out);

/** Makes an array of an image with optimal tiling, in an allocation of `size` bytes. */
SN_API sn_status sn_external_import_array(sn_device device, int fd, size_t size, const sn_format *format,
                                          const sn_external_options *options, sn_array *out);

typedef enum sn_semaphore_kind {
    SN_SEMAPHORE_BINARY = 0,  /**< Each signal ends one wait, and must be queued before it. Its value is always 0. */
    SN_SEMAPHORE_TIMELINE = 1 /**< Each signal raises its value, and a wait ends once that is at least its own. */
} sn_semaphore_kind;

/** `kind` must be the one that it was made as. */
SN_API sn_status sn_external_import_semaphore(sn_device device, int fd, sn_semaphore_kind kind, sn_semaphore *out);

/** Queued signals and waits still happen. */
SN_EXPORT sn_status sn_semaphore_release(sn_semaphore semaphore);

/** Queues a signal, behind the stream's work. A capture refuses this and the next. */
SN_API sn_status sn_semaphore_signal(sn_semaphore semaphore, uint64_t value, sn_stream stream);

/** Makes later work on the stream wait for a signal. The host does not wait.
 *
 * Only a signal ends the wait, even if the exporter dies. Until then every stalling call waits too, so sennet puts
 * off its own. */
SN_API sn_status sn_stream_wait_semaphore(sn_stream stream, sn_semaphore semaphore, uint64_t value);

#endif

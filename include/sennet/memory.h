/** @file
 * Pinned and managed memory in detail, and asking what a pointer is. */
#ifndef SENNET_MEMORY_H
#define SENNET_MEMORY_H

#include <sennet/buffer.h>

typedef enum sn_pinned_flags {
    SN_PINNED_PORTABLE = 1,      /**< Every device can reach it. */
    SN_PINNED_WRITE_COMBINED = 4 /**< Quick for the host to write and the device to read. The host reads it slowly. */
} sn_pinned_flags;

/** Allocates SN_MEMORY_PINNED with any of sn_pinned_flags. Freeing it stalls launches.
 *
 * sn_buffer_host() gives the host's address, and sn_buffer_address() the device's, which may differ. */
SN_API sn_status sn_buffer_create_pinned(sn_device device, size_t size, unsigned flags, sn_buffer *out);

/** Pins your own memory, and makes a buffer of it. Keep the memory until sn_buffer_unregister() has returned, or until
 * `done` is called, which happens however the buffer is released. Bytes that are pinned already give SN_IN_USE. */
SN_API sn_status sn_buffer_register(sn_device device, void *host, size_t size, const sn_wrap_options *options,
                                    sn_buffer *out);

/** Waits for the buffer's work, then releases and unpins it. The memory is yours again on return.
 *
 * The driver unpins only on an idle device, and stalls launches until then. So this also waits for the work now queued
 * on sennet's other streams, within `timeout_ms`. Work on streams that sennet does not know can hold it up for longer.
 *
 * It gives SN_IN_USE while a slice or a graph holds the memory. After that or SN_TIMEOUT, the buffer is as it was. Only
 * if another thread takes the buffer up during the call can SN_IN_USE leave it released; `done` then says when the
 * memory is free. */
SN_API sn_status sn_buffer_unregister(sn_buffer buffer, int timeout_ms);

/** Queues moving managed memory to a device, or with the null device to the host. */
SN_API sn_status sn_buffer_prefetch(sn_buffer buffer, sn_device to, sn_stream stream);

typedef enum sn_advice {
    SN_ADVISE_READ_MOSTLY = 1, /**< Each reader keeps a copy. */
    SN_ADVISE_NOT_READ_MOSTLY = 2,
    SN_ADVISE_PREFERRED_LOCATION = 3, /**< It stays on the device where it can. */
    SN_ADVISE_NO_PREFERRED_LOCATION = 4,
    SN_ADVISE_ACCESSED_BY = 5, /**< The device keeps it mapped, wherever it is. */
    SN_ADVISE_NOT_ACCESSED_BY = 6
} sn_advice;

/** Says how managed memory will be used. The null device means the host. */
SN_API sn_status sn_buffer_advise(sn_buffer buffer, sn_advice advice, sn_device device);

typedef enum sn_attachment {
    SN_ATTACH_GLOBAL = 1, /**< Any stream may use it, as at first. */
    SN_ATTACH_HOST = 2,   /**< Only the host will. */
    SN_ATTACH_STREAM = 4  /**< Only this stream will, so the host may touch it while other streams run. */
} sn_attachment;

/** Queues a promise about who will use a whole managed allocation. */
SN_API sn_status sn_buffer_attach(sn_buffer buffer, sn_attachment attachment, sn_stream stream);

typedef struct sn_pointer_info {
    uint32_t struct_size;
    sn_memory kind; /**< SN_MEMORY_DEVICE is any pool's, and SN_MEMORY_SHARED any virtual memory. */
    sn_device device;
    void *base; /**< Of the allocation or mapping that it is in. */
    uint64_t size;
} sn_pointer_info;

/** Fills `info`, whose `struct_size` you have set, for anyone's memory. Plain host memory is SN_NOT_FOUND. */
SN_API sn_status sn_pointer_describe(const void *pointer, sn_pointer_info *info);

#endif

/** @file
 * CUDA's own IPC handles, for peers that do not use sennet. Virtual memory descriptors are in vmm.h.
 *
 * These carry no lease, so nothing tells the exporter when a peer is done: keep what you exported until the peer says
 * that it has closed it. Exporting does not wait for queued work. Between sennet processes, use parcel.h instead. */
#ifndef SENNET_IPC_H
#define SENNET_IPC_H

#include <sennet/core.h>

/** 64 bytes that only the driver understands. */
typedef struct sn_ipc_handle {
    uint8_t bytes[64];
} sn_ipc_handle;

/** A handle always names a whole allocation, so the buffer's place in it goes alongside. */
typedef struct sn_ipc_memory {
    sn_ipc_handle handle;
    uint64_t offset;
    uint64_t size;
} sn_ipc_memory;

/** Gives the cudaIpcMemHandle_t of SN_MEMORY_LEGACY or wrapped cudaMalloc memory. */
SN_API sn_status sn_ipc_export_memory(sn_buffer buffer, sn_ipc_memory *out);

/** Opens another process's cudaIpcMemHandle_t. It is closed when the buffer goes. */
SN_API sn_status sn_ipc_import_memory(sn_device device, const sn_ipc_memory *memory, sn_buffer *out);

/** Gives the cudaIpcEventHandle_t of an SN_EVENT_INTERPROCESS event. */
SN_API sn_status sn_ipc_export_event(sn_event event, sn_ipc_handle *out);

/** Opens another process's cudaIpcEventHandle_t, to wait for. If that process dies first, the event never fires. */
SN_API sn_status sn_ipc_import_event(sn_device device, const sn_ipc_handle *handle, sn_event *out);

/** As sn_ipc_import_event(), but this process may also record the event. If it dies before its record has been reached,
 * the event never fires for the others. */
SN_API sn_status sn_ipc_import_recordable_event(sn_device device, const sn_ipc_handle *handle, sn_event *out);

/** Gives a descriptor for cudaMemPoolImportFromShareableHandle, or -1. You close it. */
SN_API sn_status sn_pool_export(sn_pool pool, int *fd);

/** Opens a descriptor from cudaMemPoolExportToShareableHandle, which stays yours. */
SN_API sn_status sn_pool_import(sn_device device, int fd, sn_pool *out);

/** Gives the cudaMemPoolPtrExportData of a buffer from a shareable pool. Export the pool first. */
SN_API sn_status sn_pool_export_pointer(sn_buffer buffer, sn_ipc_memory *out);

typedef struct sn_pointer_options {
    uint32_t struct_size;
    uint32_t borrowed; /**< Nonzero when other code in this process frees the pointer, so that sennet must not. */
    sn_stream stream;  /**< Free it behind this stream's work too. The buffer keeps the stream alive. */
} sn_pointer_options;

/** Opens a cudaMemPoolPtrExportData in the imported pool that it came from. The buffer keeps the pool alive.
 *
 * Every import of one pointer has the same address. It is freed once, after the last, unless all were borrowed. */
SN_API sn_status sn_pool_import_pointer(sn_pool pool, const sn_ipc_memory *memory, const sn_pointer_options *options,
                                        sn_buffer *out);

/** Gives a new handle to the stream in an imported pointer's options, or SN_NOT_FOUND. */
SN_API sn_status sn_pool_pointer_stream(sn_buffer buffer, sn_stream *out);

#endif

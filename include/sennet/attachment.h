/** @file
 * Attachments: a store's key at fixed addresses, so that pointers, tensors and captured graphs outlast its versions.
 *
 * Moving to another version or going to sleep changes the memory under those addresses. Each first waits on the host
 * for the streams that have used the attachment's buffers, and for those given to sn_attached_use_on(). Queue no work
 * on its memory during a move, or while it is asleep: sennet's own calls then fail with SN_OUT_OF_RANGE, but a raw
 * pointer faults the device.
 *
 * The memory is read-only unless the entry is writable. The store lists the version that is mapped as held.
 * `version` outputs may be null. The handle is sn_attached: sn_attachment, in memory.h, is about managed memory. */
#ifndef SENNET_ATTACHMENT_H
#define SENNET_ATTACHMENT_H

#include <sennet/store.h>

/** Gets the key as sn_store_get() does, and maps it at addresses of its own. An entry that is on another GPU than
 * `device` is SN_IN_USE. A null device takes the entry's. An entry with no buffers is SN_UNSUPPORTED. The attachment
 * goes on working after `store` is released. */
SN_API sn_status sn_store_attach(sn_store store, const char *key, sn_device device, int timeout_ms, sn_attached *out);

/** Its buffers stay valid, with the version that they have now. Calls that are waiting for a version return
 * SN_INTERRUPTED. */
SN_EXPORT sn_status sn_attached_release(sn_attached attachment);

/** As sn_parcel_get_tensor(), at the fixed address. The buffer cannot be exported. `info` may be null. */
SN_API sn_status sn_attached_get_tensor(sn_attached attachment, const char *name, sn_buffer *out, sn_tensor_info *info);

/** Gives the version that is mapped as a parcel, for its names, bytes and metadata. Release it, or it keeps that
 * version alive. While the attachment is asleep, this is SN_NOT_FOUND. `out` may be null. */
SN_API sn_status sn_attached_parcel(sn_attached attachment, sn_parcel *out, uint64_t *version);

/** Makes every move wait for this stream too. Use it for work that reaches the memory by raw pointers or a graph.
 *
 * Once the stream is released, a move waits only for what was queued before that, so keep the handle of a borrowed
 * stream. The default stream is an exception: it is waited for as long as the attachment lives. */
SN_API sn_status sn_attached_use_on(sn_attached attachment, sn_stream stream);

/** Waits for a newer version, and maps it at the same addresses.
 *
 * A version with other names, types, shapes or places is SN_UNSUPPORTED. After any failure, SN_TIMEOUT included, the
 * old version is still mapped. An attachment that is asleep wakes with the newer version. */
SN_API sn_status sn_attached_update(sn_attached attachment, int timeout_ms, uint64_t *version);

/** Unmaps the memory and lets go of the version, but keeps the addresses.
 *
 * The store still has the version on the GPU, so park the key to give that memory back. */
SN_API sn_status sn_attached_sleep(sn_attached attachment, int timeout_ms);

/** Maps the key's current version at those addresses again. It fails as an update does, and then stays asleep.
 * An attachment that is awake keeps the version that it has. */
SN_API sn_status sn_attached_wake(sn_attached attachment, int timeout_ms, uint64_t *version);

#endif

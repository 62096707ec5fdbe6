/** @file
 * Releasing a handle of any kind. */
#ifndef SENNET_RELEASE_H
#define SENNET_RELEASE_H

#include <sennet/array.h>
#include <sennet/buffer.h>
#include <sennet/channel.h>
#include <sennet/event.h>
#include <sennet/external.h>
#include <sennet/gl.h>
#include <sennet/graph.h>
#include <sennet/library.h>
#include <sennet/parcel.h>
#include <sennet/partition.h>
#include <sennet/pool.h>
#include <sennet/socket.h>
#include <sennet/stream.h>
#include <sennet/texture.h>
#include <sennet/vmm.h>

/** Releases the handle that `handle` points to, unless it is null or already dead. Leaves sn_last_error() alone. */
SN_EXPORT void sn_release_if_live(const void *handle);

/** Releases a handle variable when its scope ends, if it is still live. Give the variable an initial value:
 *
 *     SN_SCOPED sn_buffer frame = {0};
 */
#define SN_SCOPED __attribute__((cleanup(sn_release_if_live), unused))

/** @cond */
// clang-format off
#define SN_RELEASABLE_(X) X(stream) X(event) X(buffer) X(pool) X(range) X(physical) \
    X(library) X(kernel) X(graph) X(executable) X(parcel) X(listener) X(producer) X(consumer) \
    X(array) X(texture) X(surface) X(semaphore) X(gl) X(partition)
// clang-format on
/** @endcond */

#ifdef __cplusplus
/** @cond */
#define SN_RELEASE_CASE_(kind)                      \
    inline sn_status sn_release(sn_##kind handle) { \
        return sn_##kind##_release(handle);         \
    }
SN_RELEASABLE_(SN_RELEASE_CASE_)
/** @endcond */
#else
/** @cond */
#define SN_RELEASE_CASE_(kind) , sn_##kind : sn_##kind##_release
/** @endcond */

/** Calls the release function that suits the handle's type. */
#define sn_release(handle) _Generic((handle)SN_RELEASABLE_(SN_RELEASE_CASE_))(handle)
#endif

#endif

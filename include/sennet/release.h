/** @file
 * Releasing a handle of any kind. */
#ifndef SENNET_RELEASE_H
#define SENNET_RELEASE_H

#include <sennet/array.h>
#include <sennet/attachment.h>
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
#include <sennet/region.h>
#include <sennet/socket.h>
#include <sennet/store.h>
#include <sennet/stream.h>
#include <sennet/texture.h>
#include <sennet/vmm.h>

/** Releases the handle that `handle` points to, unless it is null or was released before. This call never changes
 * sn_last_error(). */
SN_EXPORT void sn_release_if_live(const void *handle);

/** Releases a handle variable when its scope ends, unless you have released it already. Give the variable an initial
 * value:
 *
 *     SN_SCOPED sn_buffer frame = {0};
 *
 * The variable must be one handle. An array of handles does not compile, since only its first element would be
 * released. Clang can make this check only when it optimizes. */
#define SN_SCOPED __attribute__((cleanup(sn_release_one_handle_not_an_array), unused))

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

/** Releases a handle of any kind, by calling the release function for its type. */
#define sn_release(handle) _Generic((handle)SN_RELEASABLE_(SN_RELEASE_CASE_))(handle)
#endif

/** @cond */
/* The function behind SN_SCOPED. Each compiler needs its own check, and the names here appear in its error. */
// clang-format off
#ifdef __clang__
/* Clang accepts no conversion but that to `void *`, which loses the type. The variable's size is still known. */
#if __has_attribute(error)
__attribute__((error("SN_SCOPED takes one handle, not an array; release the elements in a loop")))
#endif
__attribute__((nothrow)) void sn_scoped_is_on_an_array_(void);
/* This is not static, since a C function that is `inline` alone may not call a static one. It is never emitted. */
extern inline __attribute__((gnu_inline, always_inline)) void sn_release_one_handle_not_an_array(const void *variable) {
    if (__builtin_object_size(variable, 2) > sizeof(sn_buffer))
        sn_scoped_is_on_an_array_();
    sn_release_if_live(variable);
}
#elif defined(__cplusplus)
struct sn_one_handle_not_an_array_ {
    const void *address;
#define SN_ONE_HANDLE_(kind) \
    sn_one_handle_not_an_array_(const sn_##kind *handle) : address(handle) {}
    SN_HANDLES_(SN_ONE_HANDLE_)
};
inline void sn_release_one_handle_not_an_array(sn_one_handle_not_an_array_ variable) {
    sn_release_if_live(variable.address);
}
#else
#if __INCLUDE_LEVEL__ > 0
#pragma GCC system_header /* Otherwise -Wpedantic reports each use of the transparent union. */
#endif
#define SN_ONE_HANDLE_(kind) const sn_##kind *to_##kind;
typedef union __attribute__((transparent_union)) {
    SN_HANDLES_(SN_ONE_HANDLE_)
} sn_one_handle_not_an_array_;
static inline void sn_release_one_handle_not_an_array(sn_one_handle_not_an_array_ variable) {
    sn_release_if_live(variable.to_buffer);
}
#endif
// clang-format on
/** @endcond */

#endif

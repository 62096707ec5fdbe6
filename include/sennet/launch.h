/** @file
 * Launching kernels, with their arguments checked.
 *
 *     sn_launch_config config = {.struct_size = sizeof config, .grid = {blocks}, .block = {256}};
 *     status = sn_launch(kernel, &config, stream, SN_ARGS(out_buffer, in_buffer, 2.0f, count));
 */
#ifndef SENNET_LAUNCH_H
#define SENNET_LAUNCH_H

#include <sennet/core.h>
#include <sennet/macros.h>

/** The most arguments in one launch. SN_ARGS() takes up to 24 in C. */
#define SN_MAX_ARGS 64

typedef struct sn_launch_config {
    uint32_t struct_size;
    uint32_t grid[3];      /**< Blocks along x, y and z. x must be set; y and z default to 1. */
    uint32_t block[3];     /**< Threads in a block, likewise. */
    uint32_t shared_bytes; /**< Dynamic shared memory for each block. */
    uint32_t cluster[3];   /**< Blocks in a cluster, which must divide the grid. Needs compute capability 9. */
    uint32_t cooperative;  /**< Nonzero lets the whole grid synchronize. It must fit on the device at once. */
    int32_t priority;      /**< As for a stream. 0 takes the stream's. */
} sn_launch_config;

typedef enum sn_arg_kind {
    SN_ARG_VALUE = 0,   /**< The kernel gets these bytes. */
    SN_ARG_BUFFER = 1,  /**< The bytes are an sn_buffer. The kernel gets its address, and the launch counts as a use. */
    SN_ARG_TEXTURE = 2, /**< Likewise an sn_texture, for a cudaTextureObject_t. */
    SN_ARG_SURFACE = 3, /**< Likewise an sn_surface, for a cudaSurfaceObject_t. */
    SN_ARG_MISTAKE = -1 /**< Any other handle, which means nothing to a kernel. It is refused. */
} sn_arg_kind;

/** One argument. SN_ARGS() makes these; fill them yourself when the list is only known at run time. */
typedef struct sn_arg {
    const void *value;
    uint32_t size;
    sn_arg_kind kind;
} sn_arg;

typedef struct sn_args {
    const sn_arg *items;
    size_t count;
} sn_args;

/** Queues a kernel. The arguments are finished with on return.
 *
 * A wrong count or size of arguments is SN_INVALID_ARGUMENT, and nothing is launched. Before driver 12.4, only the
 * count is checked, and only for PTX. Types of one size, such as int and float, cannot be told apart. A buffer inside a
 * struct is only bytes: give the struct the result of sn_buffer_address(). */
SN_API sn_status sn_launch(sn_kernel kernel, const sn_launch_config *config, sn_stream stream, sn_args args);

/** Fills `config`, whose `struct_size` you have set, with a thread for each of `count` elements, in blocks of the
 * suggested size.
 *
 * The last block may have threads to spare. Past 2^31 blocks, or with no element, it is SN_OUT_OF_RANGE. */
SN_API sn_status sn_launch_shape(sn_kernel kernel, size_t count, sn_launch_config *config);

/** @cond */
// clang-format off
#define SN_ARG_KINDS_(X) X(buffer, BUFFER) X(texture, TEXTURE) X(surface, SURFACE) X(array, MISTAKE) X(gl, MISTAKE) \
    X(range, MISTAKE) X(physical, MISTAKE) X(pool, MISTAKE) X(stream, MISTAKE) X(event, MISTAKE) X(device, MISTAKE) \
    X(library, MISTAKE) X(kernel, MISTAKE) X(graph, MISTAKE) X(executable, MISTAKE) X(parcel, MISTAKE) \
    X(listener, MISTAKE) X(producer, MISTAKE) X(consumer, MISTAKE) X(semaphore, MISTAKE) X(partition, MISTAKE)
// clang-format on
/** @endcond */

/** @def SN_ARGS
 * The arguments of one sn_launch() call: buffers, textures, surfaces, and values of any other type. Each is evaluated
 * once. */
#ifdef __cplusplus
#define SN_ARGS(...) sn_args_of_(__VA_ARGS__)

/** @cond */
template <size_t N> struct sn_arg_list_ {
    sn_arg items[N + 1];
    operator sn_args() const {
        return sn_args{items, N};
    }
};
#define SN_ARG_CASE_(type, kind)                              \
    inline sn_arg sn_arg_of_(const sn_##type &handle) {       \
        return sn_arg{&handle, sizeof handle, SN_ARG_##kind}; \
    }
SN_ARG_KINDS_(SN_ARG_CASE_)
template <typename T> sn_arg sn_arg_of_(const T &value) {
    return sn_arg{&value, sizeof(T), SN_ARG_VALUE};
}
template <typename T, size_t N> sn_arg sn_arg_of_(const T (&)[N]) = delete; /* Pass &array[0]. */
template <typename... T> sn_arg_list_<sizeof...(T)> sn_args_of_(const T &...values) {
    return {{sn_arg_of_(values)..., sn_arg{nullptr, 0, SN_ARG_VALUE}}};
}
/** @endcond */
#else
#define SN_ARGS(...) \
    ((sn_args){(const sn_arg[]){SN_EACH_(SN_ARG_, __VA_ARGS__){NULL, 0, SN_ARG_VALUE}}, SN_COUNT_(__VA_ARGS__)})

/** @cond */
/* An array of one element gives any expression an address, and the comma makes an array decay to a pointer. */
#define SN_ARG_TYPE_(x) __typeof__((void)0, (x))
// clang-format off
#define SN_ARG_CASE_(type, kind) sn_##type: SN_ARG_##kind,
#define SN_ARG_(position, x) \
    {(SN_ARG_TYPE_(x)[1]){x}, sizeof(SN_ARG_TYPE_(x)), \
     _Generic((x), SN_ARG_KINDS_(SN_ARG_CASE_) default: SN_ARG_VALUE)},
// clang-format on
/** @endcond */
#endif

#endif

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
    uint32_t block[3];     /**< Threads in a block, with the same defaults. */
    uint32_t shared_bytes; /**< Dynamic shared memory for each block. */
    uint32_t cluster[3];   /**< Blocks in a cluster, which must divide the grid. Needs compute capability 9. */
    uint32_t cooperative;  /**< Nonzero lets the whole grid synchronize. All its blocks must fit at once. */
    int32_t priority;      /**< As for a stream. 0 uses the priority of the stream. */
} sn_launch_config;

typedef enum sn_arg_kind {
    SN_ARG_VALUE = 0,   /**< The kernel gets these bytes. */
    SN_ARG_BUFFER = 1,  /**< An sn_buffer. The kernel gets its address, and sennet tracks the use. */
    SN_ARG_TEXTURE = 2, /**< An sn_texture. The kernel gets a cudaTextureObject_t. */
    SN_ARG_SURFACE = 3, /**< An sn_surface. The kernel gets a cudaSurfaceObject_t. */
    SN_ARG_MISTAKE = -1 /**< Any other handle. No kernel can use one, so the launch is refused. */
} sn_arg_kind;

/** One argument of a kernel. SN_ARGS() makes these. Fill them yourself when the list is known only at run time. */
typedef struct sn_arg {
    const void *value;
    uint32_t size;
    sn_arg_kind kind;
} sn_arg;

typedef struct sn_args {
    const sn_arg *items;
    size_t count;
} sn_args;

/** Queues a kernel on a stream. The arguments are copied, so they need not outlive the call.
 *
 * If the number of arguments or the size of one is wrong, the call returns SN_INVALID_ARGUMENT and launches nothing.
 * Before driver 12.4, only the number is checked, and only for PTX. The check cannot tell apart two types of the same
 * size, such as int and float.
 *
 * sennet does not look inside a struct. To pass a buffer in one, store the result of sn_buffer_address() there. */
SN_API sn_status sn_launch(sn_kernel kernel, const sn_launch_config *config, sn_stream stream, sn_args args);

/** Fills `config` with a grid that has one thread for each of `count` elements, in blocks of the size that
 * sn_kernel_suggest() gives. Set `config->struct_size` first.
 *
 * The last block may have more threads than elements, so the kernel must check its index. Returns SN_OUT_OF_RANGE if
 * `count` is 0 or needs 2^31 blocks or more. */
SN_API sn_status sn_launch_shape(sn_kernel kernel, size_t count, sn_launch_config *config);

/** @def SN_ARGS
 * The arguments of one sn_launch() call: buffers, textures, surfaces, and values of any other type. Each is evaluated
 * once.
 *
 * Arguments that can only be mistakes do not compile:
 *
 * - a pointer to a handle, or an array of handles. Write `SN_ARGS(buffer)`, not `SN_ARGS(&buffer)`;
 * - in C++, an object with a destructor, such as a std::vector or a smart pointer. Pass the buffer or the device
 *   pointer that it owns;
 * - in C++, an object that only stands for handles, such as `std::ref(buffer)` or a std::array of buffers. */
#ifdef __cplusplus
#include <type_traits>

#define SN_ARGS(...) sn_args_of_(__VA_ARGS__)

/** @cond */
template <size_t N> struct sn_arg_list_ {
    sn_arg items[N + 1];
    operator sn_args() const { return sn_args{items, N}; }
};

/* Whether T is a handle, or leads to one through any depth of pointers and arrays. */
template <typename T> struct sn_leads_to_handle_;
template <typename T> struct sn_is_handle_ : std::false_type {};
template <typename T> struct sn_is_handle_<T *> : sn_leads_to_handle_<T> {};
template <typename T>
struct sn_leads_to_handle_ : sn_is_handle_<typename std::remove_cv<typename std::remove_all_extents<T>::type>::type> {};

template <typename Handle> constexpr sn_arg_kind sn_arg_kind_of_() {
    return std::is_same<Handle, sn_buffer>::value    ? SN_ARG_BUFFER
           : std::is_same<Handle, sn_texture>::value ? SN_ARG_TEXTURE
           : std::is_same<Handle, sn_surface>::value ? SN_ARG_SURFACE
                                                     : SN_ARG_MISTAKE;
}

#define SN_ARG_CASE_(type)                                                   \
    template <> struct sn_is_handle_<sn_##type> : std::true_type {};         \
    inline sn_arg sn_arg_of_(const sn_##type &handle) {                      \
        return sn_arg{&handle, sizeof handle, sn_arg_kind_of_<sn_##type>()}; \
    }
SN_HANDLES_(SN_ARG_CASE_)

/* Whether T converts to a handle. A type that converts to anything at all does not count. */
#define SN_OR_CONVERTS_(type) || std::is_convertible<T &, sn_##type>::value
template <typename T> constexpr bool sn_converts_to_handle_() {
    return (false SN_HANDLES_(SN_OR_CONVERTS_)) && !std::is_convertible<T &, sn_args>::value;
}

/* Whether T is a container of handles, or an iterator over them. */
template <typename T> sn_leads_to_handle_<typename T::value_type> sn_holds_handles_(int);
template <typename T> std::false_type sn_holds_handles_(...);

/* What a std::reference_wrapper refers to. Any other type stands for itself. */
template <typename T> struct sn_type_ { typedef T type; };
template <typename T>
typename std::enable_if<std::is_convertible<T, typename T::type &>::value, sn_type_<typename T::type>>::type
sn_referent_(int);
template <typename T> sn_type_<T> sn_referent_(...);

/* nvcc gives a `__host__ __device__` lambda a destructor, although the lambda is a value. */
#ifdef __CUDACC_EXTENDED_LAMBDA__
#define SN_IS_NVCC_LAMBDA_(T) __nv_is_extended_host_device_lambda_closure_type(T)
#else
#define SN_IS_NVCC_LAMBDA_(T) false
#endif

template <typename T> sn_arg sn_arg_of_(const T &value) {
    static_assert(!sn_leads_to_handle_<T>::value,
                  "SN_ARGS: pass the handle itself, not a pointer to a handle or an array of handles");
    static_assert(!std::is_array<T>::value || sn_leads_to_handle_<T>::value,
                  "SN_ARGS: a kernel cannot take an array; pass &array[0], or put the array in a struct");
    typedef typename decltype(sn_referent_<T>(0))::type referent;
    static_assert(std::is_trivially_destructible<referent>::value || SN_IS_NVCC_LAMBDA_(T),
                  "SN_ARGS: a kernel cannot take an object with a destructor; pass the buffer or pointer that it owns");
    static_assert(!sn_converts_to_handle_<T>() && !decltype(sn_holds_handles_<referent>(0))::value,
                  "SN_ARGS: pass the handle itself, not an object that wraps it");
    return sn_arg{&value, sizeof(T), SN_ARG_VALUE};
}
template <typename... T> sn_arg_list_<sizeof...(T)> sn_args_of_(const T &...values) {
    return {{sn_arg_of_(values)..., sn_arg{nullptr, 0, SN_ARG_VALUE}}};
}
/** @endcond */
#else
#define SN_ARGS(...) \
    ((sn_args){(const sn_arg[]){SN_EACH_(SN_ARG_, __VA_ARGS__){NULL, 0, SN_ARG_VALUE}}, SN_COUNT_(__VA_ARGS__)})

/** @cond */
/* A pointer to a handle selects this struct in place of an sn_arg_kind, so the compiler's error shows its name. */
struct sn_pass_the_handle_not_a_pointer_to_it {
    char unused;
};
// clang-format off
#define SN_REFUSE_(type) type: (struct sn_pass_the_handle_not_a_pointer_to_it){0},
#define SN_REFUSE_POINTERS_(type) SN_REFUSE_(type *) SN_REFUSE_(type **) SN_REFUSE_(type *const *) SN_REFUSE_(type (*)[])
#define SN_ARG_CASE_(type) sn_##type: SN_ARG_MISTAKE, SN_REFUSE_POINTERS_(sn_##type) \
    SN_REFUSE_POINTERS_(const sn_##type) SN_REFUSE_(volatile sn_##type *) SN_REFUSE_(const volatile sn_##type *)

/* The comma makes an array decay to a pointer. An array of one element then gives any expression an address. */
#define SN_ARG_TYPE_(x) __typeof__((void)0, (x))
#define SN_ARG_(position, x) \
    {(SN_ARG_TYPE_(x)[1]){x}, sizeof(SN_ARG_TYPE_(x)), \
     _Generic((x), sn_buffer: SN_ARG_BUFFER, sn_texture: SN_ARG_TEXTURE, sn_surface: SN_ARG_SURFACE, \
              default: _Generic((x), SN_HANDLES_(SN_ARG_CASE_) default: SN_ARG_VALUE))},
// clang-format on
/** @endcond */
#endif

#endif

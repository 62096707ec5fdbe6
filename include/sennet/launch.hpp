/** @file
 * Launches whose arguments are checked at compile time.
 *
 *     sennet::launch(scale<float>, {blocks, 256}, stream, values, 2.0f, values.size());
 *
 * | parameter | what it takes |
 * | --- | --- |
 * | `T *` | A `buffer<T>`, an untyped sn_buffer, a `T *` or `nullptr`. |
 * | `const T *` | Those, a `buffer<const T>`, a frame or a `const T *`. |
 * | An integer | Any integer. A value that does not fit is SN_OUT_OF_RANGE at run time. |
 * | `double` | A `double` or a `float`. |
 * | `cudaTextureObject_t` | A texture or a surface, besides an integer. |
 * | Any other type | That type alone. |
 *
 * An array, a container or a smart pointer is refused as host memory. A plain pointer is taken on trust, as by
 * `<<<>>>`. */
#ifndef SENNET_LAUNCH_HPP
#define SENNET_LAUNCH_HPP

#include <limits>
#include <optional>
#include <sennet/buffer.hpp>
#include <sennet/linked.h>

namespace sennet {

/** @cond */
namespace detail {

/* Converts an integer, and refuses a value that would change. */
template <typename To, typename From> To narrow(From from, const char *what, int index = -1) {
    auto value = +from;
    To result = static_cast<To>(value);
    if (static_cast<decltype(value)>(result) == value && (result > 0) == (value > 0))
        return result;
    using std::to_string;
    throw error(SN_OUT_OF_RANGE, "sennet::launch: " + (what + (index < 0 ? "" : " " + to_string(index))) + " is " +
                                     to_string(value) + ", but must be from " +
                                     to_string(std::numeric_limits<To>::min()) + " to " +
                                     to_string(std::numeric_limits<To>::max()));
}

template <typename T> inline constexpr bool is_integer = std::is_integral_v<T> && !std::is_same_v<T, bool>;

/* An integer, or a constant from a plain enum. */
template <typename T>
inline constexpr bool counts_as_integer = is_integer<T> || (std::is_enum_v<T> && std::is_convertible_v<T, int>);

/* Arrays, containers and smart pointers keep their elements on the host. Thrust's containers give no plain pointer. */
template <typename T> auto is_on_host(const T *from) -> std::is_pointer<decltype(std::data(*from))>;
template <typename T, typename = decltype(std::declval<T &>().reset())>
auto is_on_host(const T *from) -> std::is_pointer<decltype(from->get())>;
std::false_type is_on_host(...);

template <typename Signature> inline constexpr bool is_signature = std::is_void_v<Signature>;
template <typename... Parameters>
inline constexpr bool is_signature<void(Parameters...)> = !(std::is_reference_v<Parameters> || ...);

/* The pointer that a kernel gets for a buffer, or void for any other type. */
template <typename Buffer> auto pointer_for(const Buffer *memory) -> decltype(memory->host());
void pointer_for(...);

/* The C handle of an owner. Any other value stands for itself. */
template <typename Handle> Handle handle_for(const owner<Handle> *);
void handle_for(...);
template <typename T> decltype(auto) unwrap(const T &value) {
    if constexpr (std::is_void_v<decltype(detail::handle_for(&value))>)
        return value;
    else
        return value.handle();
}

/* Gives what sn_launch() needs for one argument. The compiler's error shows these three template arguments. */
template <int Index, typename Parameter, typename Argument> decltype(auto) argument(const Argument &value) {
    using pointer = decltype(detail::pointer_for(&value));
    using plain = std::remove_cv_t<std::remove_reference_t<decltype(detail::unwrap(value))>>;
    if constexpr (std::is_same_v<plain, sn_buffer>) {
        static_assert(std::is_pointer_v<Parameter>,
                      "sennet::launch: a buffer was passed for a parameter that is no pointer");
        if constexpr (std::is_pointer_v<Parameter> && !std::is_void_v<pointer>) {
            using given = std::remove_pointer_t<pointer>;
            using wanted = std::remove_pointer_t<Parameter>;
            static_assert(std::is_void_v<wanted> || std::is_same_v<std::remove_cv_t<given>, std::remove_cv_t<wanted>>,
                          "sennet::launch: the buffer has another element type than the parameter points to");
            static_assert(std::is_const_v<wanted> || !std::is_const_v<given>,
                          "sennet::launch: a buffer<const T> or a frame was passed for a T *, which may write to it");
        }
        return detail::unwrap(value);
    } else if constexpr (std::is_same_v<plain, sn_texture> || std::is_same_v<plain, sn_surface>) {
        static_assert(std::is_same_v<Parameter, unsigned long long>,
                      "sennet::launch: a texture or a surface was passed for a parameter of another type");
        return detail::unwrap(value);
    } else if constexpr (std::is_same_v<Argument, Parameter>) {
        return value;
    } else if constexpr (is_integer<Parameter> && counts_as_integer<Argument>) {
        return detail::narrow<Parameter>(value, "argument", Index);
    } else if constexpr ((std::is_same_v<Parameter, double> && std::is_same_v<Argument, float>) ||
                         (std::is_pointer_v<Parameter> && std::is_scalar_v<Argument> &&
                          std::is_convertible_v<Argument, Parameter>)) {
        return static_cast<Parameter>(value);
    } else {
        constexpr bool int_for_float = std::is_floating_point_v<Parameter> && counts_as_integer<Argument>;
        constexpr bool double_for_float = std::is_same_v<Parameter, float> && std::is_same_v<Argument, double>;
        constexpr bool host_memory = std::is_pointer_v<Parameter> && decltype(detail::is_on_host(&value))::value;
        constexpr bool wrapper = std::is_pointer_v<Parameter> && std::is_class_v<Argument> && !host_memory;
        static_assert(!wrapper, "sennet::launch: an object was passed for a pointer; pass the buffer or the device "
                                "pointer that it holds, as with *optional or thrust::raw_pointer_cast()");
        static_assert(!host_memory, "sennet::launch: host memory was passed for a pointer; upload it to a buffer");
        static_assert(!int_for_float,
                      "sennet::launch: an integer was passed for a floating-point parameter; write 2.0f, not 2");
        static_assert(!double_for_float, "sennet::launch: a double was passed for a float; write 2.0f, not 2.0");
        static_assert(wrapper || host_memory || int_for_float || double_for_float,
                      "sennet::launch: the argument has another type than the parameter");
        return 0;
    }
}

} // namespace detail
/** @endcond */

/** The size of a grid or of a block: `n`, `{x, y}`, `{x, y, z}` or a dim3. No size can be 0. */
struct dimensions {
    template <typename X, typename Y = int, typename Z = int,
              typename = std::enable_if_t<std::is_scalar_v<X> && std::is_convertible_v<X, int>>>
    dimensions(X width, Y height = 1, Z depth = 1)
        : x(detail::narrow<uint32_t>(width, "the size along x")),
          y(detail::narrow<uint32_t>(height, "the size along y")),
          z(detail::narrow<uint32_t>(depth, "the size along z")) {
        static_assert(detail::counts_as_integer<X> && detail::counts_as_integer<Y> && detail::counts_as_integer<Z>,
                      "sennet::launch: a grid's or a block's size must be an integer; round up with (n + 255) / 256");
        if (y == 0 || z == 0) // C would take 0 for its default, which is 1.
            throw error(SN_INVALID_ARGUMENT,
                        std::string("sennet::launch: the size along ") + (y ? "z" : "y") + " is 0");
    }
    template <typename Dim3, typename = decltype(Dim3::z)>
    dimensions(const Dim3 &size) : dimensions(size.x, size.y, size.z) {}

    uint32_t x, y, z;
};

/** `{grid, block}` or `{grid, block, shared_bytes}`, as between `<<<` and `>>>`. Set any other field by name. */
struct launch_config : sn_launch_config {
    launch_config(const sn_launch_config &config) : sn_launch_config(config) { struct_size = sizeof config; }
    launch_config(dimensions blocks, dimensions threads, size_t shared = 0)
        : launch_config(sn_launch_config{0,
                                         {blocks.x, blocks.y, blocks.z},
                                         {threads.x, threads.y, threads.z},
                                         detail::narrow<uint32_t>(shared, "shared_bytes"),
                                         {},
                                         0,
                                         0}) {}

    /** If set, the grid and the block come from sn_launch_shape(). */
    std::optional<size_t> count;
};

/** One thread for each of `count` elements, and perhaps some more. With a count of 0, nothing is launched. */
inline launch_config launch_shape(size_t count) {
    launch_config config(1, 1);
    config.count = count;
    return config;
}

/** A kernel of a library. With a signature, such as `void(float *, int)`, its launches are checked at compile time
 * against that signature. With or without one, sn_launch() checks the sizes against the kernel itself. */
template <typename Signature = void> class kernel : public owner<sn_kernel> {
    static_assert(detail::is_signature<Signature>,
                  "sennet::kernel: write the signature as in void(float *, int), with no references");

public:
    using owner::owner;

    int attribute(int which) const { return detail::get<int>(sn_kernel_attribute, *this, which); }
    void set_attribute(int which, int value) const { check(sn_kernel_set_attribute(*this, which, value)); }
};

class library : public owner<sn_library> {
public:
    using owner::owner;

    static library load(sn_device on, const void *image, size_t size) {
        return library(detail::get<sn_library>(sn_library_load, on, image, size));
    }
    /** Takes a container of bytes, or the array that sennet_add_kernels() embeds. */
    template <typename Bytes> static library load(sn_device on, const Bytes &image) {
        return load(on, std::data(image), std::size(image) * sizeof *std::data(image));
    }
    static library load_file(sn_device on, text path) {
        return library(detail::get<sn_library>(sn_library_load_file, on, path));
    }
    static library compile(sn_device on, text source, sn_compile_options options = {}) {
        return library(detail::get<sn_library>(sn_library_compile, on, source, detail::sized(options)));
    }

    template <typename Signature = void> sennet::kernel<Signature> kernel(text name) const {
        return sennet::kernel<Signature>(detail::get<sn_kernel>(sn_library_kernel, *this, name));
    }
    template <typename T> buffer<T> global(text name) const {
        return buffer<T>(detail::get<sn_buffer>(sn_library_global, *this, name));
    }
};

/** Queues a kernel that has no signature. Each argument must already have its parameter's type. */
template <typename... Arguments>
void launch(sn_kernel function, const launch_config &config, sn_stream on, const Arguments &...arguments) {
    sn_launch_config settings = static_cast<const sn_launch_config &>(config);
    if (config.count) {
        if (*config.count == 0)
            return;
        auto shape = detail::describe<sn_launch_config>(sn_launch_shape, function, *config.count);
        std::memcpy(settings.grid, shape.grid, sizeof shape.grid);
        std::memcpy(settings.block, shape.block, sizeof shape.block);
    }
    check(sn_launch(function, &settings, on, SN_ARGS(detail::unwrap(arguments)...)));
}

/** @cond */
namespace detail {
template <typename... Parameters, size_t... Index, typename... Arguments>
void launch_as(void (*)(Parameters...), std::index_sequence<Index...>, [[maybe_unused]] sn_kernel function,
               const launch_config &config, [[maybe_unused]] sn_stream on, const Arguments &...arguments) {
    static_assert(sizeof...(Arguments) >= sizeof...(Parameters), "sennet::launch: too few arguments for the kernel");
    static_assert(sizeof...(Arguments) <= sizeof...(Parameters), "sennet::launch: too many arguments for the kernel");
    if constexpr (sizeof...(Arguments) == sizeof...(Parameters))
        sennet::launch(function, config, on, detail::argument<int{Index}, Parameters>(arguments)...);
}
} // namespace detail

template <typename Kernel, typename Other, typename... Arguments>
std::enable_if_t<!std::is_convertible_v<Other, sn_stream>> launch(const Kernel &, const launch_config &, Other &&,
                                                                  const Arguments &...) {
    static_assert(std::is_convertible_v<Other, sn_stream>,
                  "sennet::launch: a sennet stream must follow {grid, block}; for a cudaStream_t, see stream::borrow");
}
/** @endcond */

/** Queues a kernel that has a signature. */
template <typename... Parameters, typename... Arguments>
void launch(const kernel<void(Parameters...)> &function, const launch_config &config, sn_stream on,
            const Arguments &...arguments) {
    detail::launch_as(static_cast<void (*)(Parameters...)>(nullptr), std::index_sequence_for<Arguments...>(), function,
                      config, on, arguments...);
}

#if defined(__CUDACC__) || defined(__CUDA_RUNTIME_API_H__)
/** Gives the kernel of a `__global__` function, as sn_kernel_of() does. */
template <typename... Parameters>
static kernel<void(Parameters...)> kernel_of(sn_device on, void (*function)(Parameters...)) {
    sn_kernel found;
    check(sn_kernel_of(on, function, &found));
    return kernel<void(Parameters...)>(found);
}

/** Queues a `__global__` function on the stream's device. Only its first launch there allocates. */
template <typename... Parameters, typename... Arguments>
static void launch(void (*function)(Parameters...), const launch_config &config, sn_stream on,
                   const Arguments &...arguments) {
    sn_kernel found;
    check(sn_kernel_of(detail::get<sn_device>(sn_stream_device, on), function, &found));
    detail::launch_as(function, std::index_sequence_for<Arguments...>(), found, config, on, arguments...);
}
#endif

} // namespace sennet

#endif

/** @file
 * Typed buffers. Every size and offset counts elements.
 *
 * As with a pointer, `const buffer<T>` can still be written through, and `buffer<const T>` cannot. A `buffer<T>` is a
 * `buffer<const T>` too, so a function that only reads takes `const buffer<const T> &`. */
#ifndef SENNET_BUFFER_HPP
#define SENNET_BUFFER_HPP

#include <cstddef>
#include <cstring>
#include <iterator>
#include <sennet/stream.hpp>
#include <vector>

namespace sennet {

template <typename T> class buffer;
template <typename T> class frame;

/** @cond */
namespace detail {

template <typename T> size_t bytes(size_t count) {
    if (count > SIZE_MAX / sizeof(T))
        throw error(SN_OUT_OF_RANGE, std::to_string(count) + " elements of " + std::to_string(sizeof(T)) +
                                         " bytes do not fit in a size_t; was the count negative?");
    return count * sizeof(T);
}

/* The type of the elements of a container or an array that keeps them side by side. */
template <typename Container>
using element_in = std::remove_const_t<std::remove_pointer_t<decltype(std::data(std::declval<Container &>()))>>;

/* C allocates at least one byte, so an empty buffer is a slice of that. */
template <typename Allocate> sn_buffer allocate(size_t size, Allocate call) {
    owner<sn_buffer> whole(call(size ? size : 1));
    return size ? whole.detach() : get<sn_buffer>(sn_buffer_slice, whole, size, size);
}

template <typename T> inline constexpr int element_number = -1;
template <> inline constexpr int element_number<bool> = SN_BOOL;
template <> inline constexpr int element_number<float> = SN_F32;
template <> inline constexpr int element_number<double> = SN_F64;

/* Gives the sn_element of a built-in number, or -1. */
template <typename T> constexpr int element_of() {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool> && sizeof(T) <= 8)
        return (sizeof(T) == 1   ? SN_U8
                : sizeof(T) == 2 ? SN_U16
                : sizeof(T) == 4 ? SN_U32
                                 : SN_U64) +
               std::is_signed_v<T>;
    else
        return element_number<T>;
}

/* Refuses a built-in number of another kind. Any other type, such as __half or std::byte, is the caller's word. */
template <typename T> void expect_element(const char *name, sn_element found) {
    constexpr int asked = element_of<std::remove_const_t<T>>();
    if constexpr (asked >= 0)
        if (asked != found)
            throw error(SN_INVALID_ARGUMENT, "\"" + std::string(name) + "\" holds " + sn_element_name(found) +
                                                 ", not " + sn_element_name(static_cast<sn_element>(asked)) +
                                                 "; ask for that type, or for std::byte");
}

} // namespace detail
/** @endcond */

/** A buffer to read. */
template <typename T> class buffer<const T> : public owner<sn_buffer> {
    static_assert(std::is_trivially_destructible_v<T> && !std::is_polymorphic_v<T>,
                  "sennet::buffer: elements are copied as bytes, so they can have no destructor or virtual function");

public:
    buffer() = default;

    /** Takes a C handle over, even if this throws because its size is not a whole number of elements. */
    template <typename Exactly, typename = std::enable_if_t<std::is_same_v<Exactly, sn_buffer>>>
    explicit buffer(const Exactly &handle) : owner(handle) {
        expect_whole_elements();
    }

    /** A worker's frame would no longer be handed back by an exception. Keep it as a frame. */
    buffer(frame<T> &&) = delete;
    buffer &operator=(frame<T> &&) = delete;

    static buffer wrap(sn_device on, const T *address, size_t count, sn_wrap_options options = {}) {
        options.read_only = 1;
        return buffer(detail::get<sn_buffer>(sn_buffer_wrap, on, const_cast<T *>(address), detail::bytes<T>(count),
                                             detail::sized(options)));
    }
    static buffer stand_in(sn_device on, size_t count) {
        return buffer(detail::get<sn_buffer>(sn_buffer_create_stand_in, on, detail::bytes<T>(count)));
    }

    /** These are 0 for a null buffer. */
    size_t size_bytes() const { return *this ? detail::get<size_t>(sn_buffer_size, *this) : 0; }
    size_t size() const { return size_bytes() / sizeof(T); }

    sn_buffer_info describe() const { return detail::describe<sn_buffer_info>(sn_buffer_describe, *this); }
    void synchronize(timeout wait = forever) const { check(sn_buffer_synchronize(*this, wait.ms())); }
    const T *address(sn_stream used_on) const {
        return static_cast<T *>(detail::get<void *>(sn_buffer_address, *this, used_on));
    }
    const T *host() const { return static_cast<T *>(detail::get<void *>(sn_buffer_host, *this)); }

    buffer slice(size_t offset, size_t count) const { return buffer(view(offset, count)); }

    /** Gives a slice of all the bytes, as elements of another type. They must be aligned for that type. */
    template <typename U> buffer<U> as() const {
        static_assert(std::is_const_v<U>, "sennet::buffer: as() cannot take const away; ask for as<const U>()");
        return buffer<U>(view(0, size()));
    }

    /** Fills a std::vector, a std::array or the like from the buffer's start. The container keeps its size. */
    template <typename Container, typename = detail::element_in<Container>>
    void download(Container &&to, sn_stream on) const {
        static_assert(!std::is_const_v<std::remove_pointer_t<decltype(std::data(to))>>,
                      "sennet::buffer: download() writes to the container, which is const");
        static_assert(std::is_same_v<detail::element_in<Container>, T>,
                      "sennet::buffer: the container has another element type than the buffer");
        download(std::data(to), std::size(to), on);
    }
    void download(T *to, size_t count, sn_stream on) const {
        check(sn_buffer_download(to, *this, detail::bytes<T>(count), on));
    }
    std::vector<T> download(sn_stream on) const {
        std::vector<T> values(size());
        download(values, on);
        return values;
    }

protected:
    sn_buffer view(size_t offset, size_t count) const {
        return detail::get<sn_buffer>(sn_buffer_slice, *this, detail::bytes<T>(offset), detail::bytes<T>(count));
    }

    void expect_whole_elements() const {
        if (size_t total = size_bytes(); total % sizeof(T) != 0)
            throw error(SN_INVALID_ARGUMENT, "a buffer of " + std::to_string(total) +
                                                 " bytes is not a whole number of elements of " +
                                                 std::to_string(sizeof(T)) + " bytes; is the element type right?");
    }
};

/** @cond */
template <typename T> using readable_ = buffer<const T>; // Doxygen refuses a class that names itself as its base.
/** @endcond */

/** A buffer to read and write. It has the members of `buffer<const T>` too. */
template <typename T> class buffer : public readable_<T> {
    using readable = buffer<const T>;

public:
    buffer() = default;

    /** Takes a C handle over, even if this throws. Read-only memory is SN_DENIED. */
    template <typename Exactly, typename = std::enable_if_t<std::is_same_v<Exactly, sn_buffer>>>
    explicit buffer(const Exactly &handle) : readable(handle) {
        if (*this && this->describe().read_only)
            throw error(SN_DENIED, "the memory is read-only, so ask for const elements, as in buffer<const T> or "
                                   "get_tensor<const T>()");
    }

    /** Allocates `count` elements, which may be 0, of unspecified content. */
    buffer(sn_device on, size_t count, sn_memory kind = SN_MEMORY_DEVICE)
        : readable(detail::allocate(detail::bytes<T>(count), [&](size_t size) {
              return detail::get<sn_buffer>(sn_buffer_create, on, kind, size);
          })) {}
    buffer(sn_pool from, size_t count, sn_stream on)
        : readable(detail::allocate(detail::bytes<T>(count), [&](size_t size) {
              return detail::get<sn_buffer>(sn_pool_allocate, from, size, on);
          })) {}

    /** Allocates on the stream's device, and uploads a container. */
    template <typename Container, typename = detail::element_in<const Container>>
    buffer(const Container &from, sn_stream on, sn_memory kind = SN_MEMORY_DEVICE)
        : buffer(detail::get<sn_device>(sn_stream_device, on), std::size(from), kind) {
        upload(from, on);
    }

    static buffer growable(sn_device on, size_t count, size_t max_count) {
        return buffer(detail::get<sn_buffer>(sn_buffer_create_growable, on, detail::bytes<T>(count),
                                             detail::bytes<T>(max_count)));
    }
    static buffer wrap(sn_device on, T *address, size_t count, sn_wrap_options options = {}) {
        return buffer(
            detail::get<sn_buffer>(sn_buffer_wrap, on, address, detail::bytes<T>(count), detail::sized(options)));
    }
    static buffer stand_in(sn_device on, size_t count) { return buffer(readable::stand_in(on, count).detach()); }

    void resize(size_t count, timeout wait = forever) const {
        check(sn_buffer_resize(*this, detail::bytes<T>(count), wait.ms()));
    }
    T *address(sn_stream used_on) const { return const_cast<T *>(readable::address(used_on)); }
    T *host() const { return const_cast<T *>(readable::host()); }
    buffer slice(size_t offset, size_t count) const { return buffer(this->view(offset, count)); }
    template <typename U> buffer<U> as() const { return buffer<U>(this->view(0, this->size())); }

    /** These copy to the buffer's start. */
    template <typename Container, typename = detail::element_in<const Container>>
    void upload(const Container &from, sn_stream on) const {
        static_assert(std::is_same_v<detail::element_in<const Container>, T>,
                      "sennet::buffer: the container has another element type than the buffer");
        upload(std::data(from), std::size(from), on);
    }
    void upload(const T *from, size_t count, sn_stream on) const {
        check(sn_buffer_upload(*this, from, detail::bytes<T>(count), on));
    }
    void copy(const readable &from, sn_stream on) const { check(sn_buffer_copy(*this, from, on)); }

    /** Queues setting every element, which has 1, 2 or 4 bytes. */
    void fill(const T &value, sn_stream on) const {
        static_assert(sizeof(T) == 1 || sizeof(T) == 2 || sizeof(T) == 4,
                      "sennet::buffer: fill() takes elements of 1, 2 or 4 bytes; use zero(), or a kernel");
        std::conditional_t<sizeof(T) == 1, uint8_t, std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>> bits;
        std::memcpy(&bits, &value, sizeof bits);
        if constexpr (sizeof(T) == 1)
            check(sn_buffer_fill(*this, bits, on));
        else if constexpr (sizeof(T) == 2)
            check(sn_buffer_fill16(*this, bits, on));
        else
            check(sn_buffer_fill32(*this, bits, on));
    }

    /** Queues setting every byte to 0. */
    void zero(sn_stream on) const { check(sn_buffer_fill(*this, 0, on)); }
};

/** @cond */
template <typename Container> buffer(const Container &, sn_stream) -> buffer<detail::element_in<const Container>>;
template <typename Container>
buffer(const Container &, sn_stream, sn_memory) -> buffer<detail::element_in<const Container>>;
/** @endcond */

} // namespace sennet

#endif

/** @file
 * Errors, timeouts and owners, and the rules that hold for all of the C++ interface.
 *
 * - A call that fails throws sennet::error. Destructors and moves never throw.
 * - A timeout is any std::chrono duration. One that is left out never ends.
 * - Options are the C structs. Start from `{}`, and leave `struct_size` to the call.
 * - A function that you put in a C struct, or give to a C call, must not throw.
 * - Threads may share an owner, as long as none of them moves, assigns or releases it. */
#ifndef SENNET_CORE_HPP
#define SENNET_CORE_HPP

#if __cplusplus < 201703L
#error "sennet's C++ headers need C++17: compile with -std=c++17, or use <sennet/sennet.h>"
#endif

#include <chrono>
#include <climits>
#include <exception>
#include <sennet/sennet.h>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

namespace sennet {

/** A failure. what() is the message, as sn_last_error() gives it. */
class error : public std::runtime_error {
public:
    error(sn_status status, const std::string &message) : std::runtime_error(message), status_(status) {}
    sn_status status() const noexcept { return status_; }

private:
    sn_status status_;
};

/** @cond */
namespace detail {

[[noreturn]] inline void throw_last_error(sn_status status) {
    throw error(status, sn_last_error());
}

inline void throw_unless_ok(sn_status status) {
    if (status != SN_OK)
        throw_last_error(status);
}

/* For a failure that a destructor, or the handler of another exception, cannot report. */
inline void ignore(sn_status) noexcept {}

/* Makes a C call whose last parameter is its output, and returns that output. */
template <typename Output, typename Call, typename... Arguments> Output get(Call call, const Arguments &...arguments) {
    Output out{};
    throw_unless_ok(call(arguments..., &out));
    return out;
}

/* The same for an output that begins with `struct_size`. */
template <typename Info, typename Call, typename... Arguments> Info describe(Call call, const Arguments &...arguments) {
    Info info{};
    info.struct_size = sizeof info;
    throw_unless_ok(call(arguments..., &info));
    return info;
}

template <typename Options> const Options *sized(Options &options) {
    options.struct_size = sizeof options;
    return &options;
}

/* Tells its object's destructor whether an exception is the cause. An object that was made during unwinding, as in
 * another destructor, can still end normally. */
class unwinding {
public:
    unwinding() = default;
    unwinding(unwinding &&) noexcept {}
    unwinding &operator=(unwinding &&) noexcept { return *this; }
    explicit operator bool() const noexcept { return std::uncaught_exceptions() > at_start_; }

private:
    int at_start_ = std::uncaught_exceptions();
};

} // namespace detail
/** @endcond */

/** Throws sennet::error unless a C call returned SN_OK. It is a reference so that it never competes with a program's
 * own `check(sn_status)`. */
inline constexpr void (&check)(sn_status) = detail::throw_unless_ok;

/** A duration, rounded up to whole milliseconds. A negative one does not wait. One that C cannot count, which is
 * about 25 days or more, never ends. */
class timeout {
public:
    /** Never ends. */
    constexpr timeout() = default;

    template <typename Rep, typename Period> constexpr timeout(std::chrono::duration<Rep, Period> duration) : ms_(0) {
        double exact = std::chrono::duration<double, std::milli>(duration).count();
        if (exact > INT_MAX)
            ms_ = SN_FOREVER;
        else if (exact > 0)
            ms_ = static_cast<int>(exact) + (static_cast<int>(exact) < exact);
    }

    /** Gives the `timeout_ms` of a C call. */
    constexpr int ms() const noexcept { return ms_; }

private:
    int ms_ = SN_FOREVER;
};

inline constexpr timeout forever{};

/** A parameter that takes a C string or a std::string. */
class text {
public:
    text(const char *string) noexcept : string_(string) {}
    text(const std::string &string) : string_(string.c_str()) {
        if (string.find('\0') != std::string::npos)
            throw error(SN_INVALID_ARGUMENT, "a zero byte follows \"" + std::string(string_) + "\"; take it out");
    }
    operator const char *() const noexcept { return string_; }

private:
    const char *string_;
};

/** Releases a handle at the end of its life. It can be moved, which leaves it null, and cannot be copied. */
template <typename Handle> class owner {
public:
    owner() = default;

    /** Takes a C handle over. Another owner, though it converts to one, is refused. */
    template <typename Exactly, typename = std::enable_if_t<std::is_same_v<Exactly, Handle>>>
    explicit owner(const Exactly &handle) noexcept : handle_(handle) {}

    owner(owner &&other) noexcept : handle_(other.detach()) {}
    owner &operator=(owner &&other) noexcept {
        Handle taken = other.detach(); // This comes first, since `other` may be this owner.
        *out() = taken;
        return *this;
    }
    ~owner() { release(); }

    /** These give the C handle, which is still this owner's. */
    Handle handle() const noexcept { return handle_; }
    operator Handle() const noexcept { return handle_; }

    explicit operator bool() const noexcept { return handle_.id != 0; }

    /** Gives the C handle up. You must release it. */
    [[nodiscard]] Handle detach() noexcept { return std::exchange(handle_, Handle{}); }

    /** Releases the handle now, as sn_release() does. */
    void release() noexcept {
        if (Handle old = detach(); old.id)
            sn_release_if_live(&old);
    }

    /** Releases the handle, and gives the place for a C call to write a new one. */
    Handle *out() noexcept {
        release();
        return &handle_;
    }

private:
    Handle handle_{};
};

/** @name Plain owners
 * These have only an owner's members. Make one with its C call: `check(sn_range_reserve(..., range.out()))`.
 * @{ */
using array = owner<sn_array>;
using gl = owner<sn_gl>;
using memory_region = owner<sn_memory_region>;
using partition = owner<sn_partition>;
using physical = owner<sn_physical>;
using range = owner<sn_range>;
using semaphore = owner<sn_semaphore>;
using surface = owner<sn_surface>;
using texture = owner<sn_texture>;
/** @} */

} // namespace sennet

#endif

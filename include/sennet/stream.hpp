/** @file
 * Devices, streams, events and pools in C++. */
#ifndef SENNET_STREAM_HPP
#define SENNET_STREAM_HPP

#include <sennet/core.hpp>

/** @cond */
struct CUstream_st;
struct CUevent_st;
/** @endcond */

namespace sennet {

/** A GPU. It is never released, so it is a plain value. */
class device {
public:
    explicit device(int ordinal) : handle_(detail::get<sn_device>(sn_device_get, ordinal)) {}
    device(sn_device handle) noexcept : handle_(handle) {}
    static device current() { return detail::get<sn_device>(sn_device_current); }
    static int count() { return detail::get<int>(sn_device_count); }

    sn_device handle() const noexcept { return handle_; }
    operator sn_device() const noexcept { return handle_; }

    sn_device_info describe() const { return detail::describe<sn_device_info>(sn_device_describe, handle_); }
    void make_current() const { check(sn_device_make_current(handle_)); }
    void synchronize() const { check(sn_device_synchronize(handle_)); }

private:
    sn_device handle_;
};

class stream : public owner<sn_stream> {
public:
    using owner::owner;
    explicit stream(sn_device on, sn_stream_options options = {}) {
        check(sn_stream_create(on, detail::sized(options), out()));
    }
    static stream borrow(sn_device on, void *cuda_stream) {
        return stream(detail::get<sn_stream>(sn_stream_borrow, on, cuda_stream));
    }
    static stream retain(sn_stream other) { return stream(detail::get<sn_stream>(sn_stream_retain, other)); }

    /** Gives the cudaStream_t. */
    ::CUstream_st *native() const { return static_cast<::CUstream_st *>(detail::get<void *>(sn_stream_native, *this)); }
    sennet::device device() const { return detail::get<sn_device>(sn_stream_device, *this); }
    bool query() const { return detail::get<bool>(sn_stream_query, *this); }
    void synchronize(timeout wait = forever) const { check(sn_stream_synchronize(*this, wait.ms())); }
    void wait_event(sn_event event) const { check(sn_stream_wait_event(*this, event)); }
    void wait_buffer(sn_buffer buffer) const { check(sn_stream_wait_buffer(*this, buffer)); }
};

class event : public owner<sn_event> {
public:
    using owner::owner;
    explicit event(sn_device on, sn_event_options options = {}) {
        check(sn_event_create(on, detail::sized(options), out()));
    }
    static event borrow(sn_device on, void *cuda_event) {
        return event(detail::get<sn_event>(sn_event_borrow, on, cuda_event));
    }
    static event retain(sn_event other) { return event(detail::get<sn_event>(sn_event_retain, other)); }

    /** Gives the cudaEvent_t. */
    ::CUevent_st *native() const { return static_cast<::CUevent_st *>(detail::get<void *>(sn_event_native, *this)); }
    void record(sn_stream on) const { check(sn_event_record(*this, on)); }
    bool query() const { return detail::get<bool>(sn_event_query, *this); }
    void synchronize(timeout wait = forever) const { check(sn_event_synchronize(*this, wait.ms())); }
};

inline std::chrono::duration<float, std::milli> elapsed(sn_event start, sn_event end) {
    return std::chrono::duration<float, std::milli>(detail::get<float>(sn_event_elapsed_ms, start, end));
}

/** To allocate from a pool, give it to a buffer's constructor. */
class pool : public owner<sn_pool> {
public:
    using owner::owner;
    explicit pool(sn_device on, sn_pool_options options = {}) {
        check(sn_pool_create(on, detail::sized(options), out()));
    }

    sn_pool_info describe() const { return detail::describe<sn_pool_info>(sn_pool_describe, *this); }
    void trim(size_t keep = 0) const { check(sn_pool_trim(*this, keep)); }
};

} // namespace sennet

#endif

/** @file
 * Parcels in C++, and the sockets that carry them. */
#ifndef SENNET_PARCEL_HPP
#define SENNET_PARCEL_HPP

#include <map>
#include <sennet/buffer.hpp>
#include <string_view>
#include <unistd.h>

namespace sennet {

/** Owns a file descriptor, as an owner does a handle. */
class descriptor {
public:
    descriptor() = default;
    explicit descriptor(int fd) noexcept : fd_(fd) {}
    descriptor(descriptor &&other) noexcept : fd_(other.detach()) {}
    descriptor &operator=(descriptor other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~descriptor() {
        if (fd_ >= 0)
            ::close(fd_);
    }

    /** A temporary does not convert: it would close the number, and some other file would then get it. */
    operator int() const &noexcept { return fd_; }
    operator int() const && = delete;
    explicit operator bool() const noexcept { return fd_ >= 0; }
    [[nodiscard]] int detach() noexcept { return std::exchange(fd_, -1); }

private:
    int fd_ = -1;
};

class listener : public owner<sn_listener> {
public:
    using owner::owner;
    explicit listener(text name, sn_listener_options options = {}) {
        check(sn_listener_create(name, detail::sized(options), out()));
    }

    sennet::descriptor accept(timeout wait = forever) const {
        return sennet::descriptor(detail::get<int>(sn_listener_accept, *this, wait.ms()));
    }
    static sennet::descriptor connect(text name, timeout wait = forever) {
        return sennet::descriptor(detail::get<int>(sn_listener_connect, name, wait.ms()));
    }
    int descriptor() const { return detail::get<int>(sn_listener_descriptor, *this); }
};

/** A buffer, and where the tensor's elements lie in it. */
template <typename T> class tensor : public buffer<T> {
public:
    tensor() = default;
    tensor(buffer<T> &&memory, const sn_tensor_info &info) noexcept : buffer<T>(std::move(memory)), info_(info) {}
    const sn_tensor_info &info() const noexcept { return info_; }

private:
    sn_tensor_info info_{};
};

/** What parcel::items() gives. It has its own copy of the name. */
struct item_info : sn_item_info {
    std::string name;
};

class parcel : public owner<sn_parcel> {
public:
    using owner::owner;
    static parcel create() { return parcel(detail::get<sn_parcel>(sn_parcel_create)); }
    static parcel receive(int unix_socket, timeout wait = forever) {
        return parcel(detail::get<sn_parcel>(sn_parcel_receive, unix_socket, wait.ms()));
    }
    static parcel receive(const descriptor &from, timeout wait = forever) { return receive(int{from}, wait); }
    static parcel load(sn_device on, text path, sn_load_options options = {}) {
        return parcel(detail::get<sn_parcel>(sn_parcel_load, on, path, detail::sized(options)));
    }

    void send(int unix_socket, timeout wait = forever) const { check(sn_parcel_send(*this, unix_socket, wait.ms())); }
    void send(const descriptor &to, timeout wait = forever) const { send(int{to}, wait); }
    void save(text path) const { check(sn_parcel_save(*this, path)); }
    parcel copy(sn_device to = {}, sn_export_options options = {}) const {
        return parcel(detail::get<sn_parcel>(sn_parcel_copy, *this, to, detail::sized(options)));
    }

    void put_buffer(text name, sn_buffer memory, sn_export_options options = {}) const {
        check(sn_parcel_put_buffer(*this, name, memory, detail::sized(options)));
    }
    void put_pool(text name, sn_pool shared) const { check(sn_parcel_put_pool(*this, name, shared)); }
    void put_event(text name, sn_event shared) const { check(sn_parcel_put_event(*this, name, shared)); }
    void put_bytes(text name, std::string_view bytes) const {
        check(sn_parcel_put_bytes(*this, name, bytes.data(), bytes.size()));
    }
    void put_metadata(text key, text value) const { check(sn_parcel_put_metadata(*this, key, value)); }

    /** Adds a dense tensor of built-in numbers, which every language can then read with its type and shape. */
    template <typename T>
    void put_tensor(text name, const buffer<const T> &memory, const std::vector<uint64_t> &shape,
                    sn_export_options options = {}) const {
        static_assert(detail::element_of<T>() >= 0,
                      "sennet::parcel: T is no built-in number, so give its sn_element to sn_parcel_put_tensor()");
        sn_tensor_info info{};
        info.element = static_cast<sn_element>(detail::element_of<T>());
        for (uint64_t extent : shape)
            if (info.rank++ < SN_MAX_RANK) // C refuses a higher rank.
                info.shape[info.rank - 1] = extent;
        check(sn_parcel_put_tensor(*this, name, memory, detail::sized(info), detail::sized(options)));
    }

    /** Gives any buffer's bytes as elements of T. For read-only memory, T must be const. */
    template <typename T> buffer<T> get_buffer(text name, sn_import_options options = {}) const {
        return buffer<T>(detail::get<sn_buffer>(sn_parcel_get_buffer, *this, name, detail::sized(options)));
    }

    /** The same, but a tensor of another kind of number than T is SN_INVALID_ARGUMENT. */
    template <typename T> tensor<T> get_tensor(text name, sn_import_options options = {}) const {
        owner<sn_buffer> memory;
        auto info =
            detail::describe<sn_tensor_info>(sn_parcel_get_tensor, *this, name, detail::sized(options), memory.out());
        detail::expect_element<T>(name, info.element);
        return {buffer<T>(memory.detach()), info};
    }

    sn_tensor_info describe_tensor(text name) const {
        return detail::describe<sn_tensor_info>(sn_parcel_describe_tensor, *this, name);
    }

    pool get_pool(text name) const { return pool(detail::get<sn_pool>(sn_parcel_get_pool, *this, name)); }
    event get_event(text name, sn_import_options options = {}) const {
        return event(detail::get<sn_event>(sn_parcel_get_event, *this, name, detail::sized(options)));
    }

    /** Gives a copy, which outlives the parcel. */
    std::string get_bytes(text name) const {
        const void *bytes;
        auto size = detail::get<size_t>(sn_parcel_get_bytes, *this, name, &bytes);
        return {static_cast<const char *>(bytes), size};
    }

    /** Gives a copy of all the pairs. */
    std::map<std::string, std::string> metadata() const {
        std::map<std::string, std::string> pairs;
        const char *key, *value;
        for (size_t i = 0;; i++) {
            sn_status status = sn_parcel_metadata(*this, i, &key, &value);
            if (status == SN_OUT_OF_RANGE)
                return pairs;
            check(status);
            pairs.emplace(key, value);
        }
    }

    /** Lists what was put in, in that order. It leaves out SN_PARCEL_ARRAYS, which is sennet's own. */
    std::vector<item_info> items() const {
        std::vector<item_info> all;
        for (size_t i = 0, count = detail::get<size_t>(sn_parcel_count, *this); i < count; i++) {
            auto info = detail::describe<sn_item_info>(sn_parcel_item, *this, i);
            if (std::string name = std::exchange(info.name, nullptr); name != SN_PARCEL_ARRAYS)
                all.push_back({info, std::move(name)});
        }
        return all;
    }
};

} // namespace sennet

#endif

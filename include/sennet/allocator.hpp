/** @file
 * An allocator of sennet's memory, for CUB and other libraries that take plain pointers. thrust.hpp builds on it. */
#ifndef SENNET_ALLOCATOR_HPP
#define SENNET_ALLOCATOR_HPP

#include <map>
#include <memory>
#include <mutex>
#include <sennet/buffer.hpp>

namespace sennet {

/** @cond */
namespace detail {

/* Buffers by address, highest first. */
using blocks = std::map<uintptr_t, buffer<char>, std::greater<>>;

/* Releases memory that any stream of a device may be using. No thread can wait for a device while a capture is open,
 * so the memory is then kept until a later call can. */
class idle_releaser {
public:
    explicit idle_releaser(sn_device on) noexcept : device_(on) {}

    static idle_releaser &of(sn_device on) {
        static std::mutex lock;
        static auto &all = *new std::map<uint64_t, idle_releaser>; // It must outlast every static allocator.
        std::lock_guard<std::mutex> locked(lock);
        return all.try_emplace(on.id, on).first->second;
    }

    void release(blocks memory) noexcept {
        move_all(memory, kept_);
        if (sn_device_synchronize(device_) != SN_OK)
            move_all(kept_, memory);
    }

private:
    void move_all(blocks &to, blocks &from) noexcept {
        std::lock_guard<std::mutex> locked(lock_);
        to.merge(from);
    }

    sn_device device_;
    std::mutex lock_;
    blocks kept_;
};

/* What an allocator and its copies share. */
class allocations {
public:
    allocations(sn_device on, stream user, sn_memory kind)
        : device_(on), kind_(kind), default_stream_(stream::borrow(on, nullptr)), stream_(std::move(user)),
          releaser_(stream_ ? nullptr : &idle_releaser::of(on)) {}
    ~allocations() {
        if (releaser_ && !live_.empty())
            releaser_->release(std::move(live_));
    }

    void *allocate(size_t size) {
        buffer<char> memory(device_, size ? size : 1, kind_);
        char *address = memory.address(default_stream_); // Thrust's containers fill and copy themselves there.
        if (stream_)
            memory.address(stream_);
        std::lock_guard<std::mutex> locked(lock_);
        live_.emplace(reinterpret_cast<uintptr_t>(address), std::move(memory));
        return address;
    }

    void deallocate(const void *address) noexcept {
        blocks memory;
        std::unique_lock<std::mutex> locked(lock_);
        memory.insert(live_.extract(reinterpret_cast<uintptr_t>(address)));
        locked.unlock();
        if (releaser_)
            releaser_->release(std::move(memory));
    }

    sn_buffer slice(const void *address, size_t size) {
        if (size == 0) // An empty container may have no memory.
            return buffer<char>(device_, 0, kind_).detach();
        auto start = reinterpret_cast<uintptr_t>(address);
        std::lock_guard<std::mutex> locked(lock_);
        auto found = live_.lower_bound(start);
        if (found == live_.end() || start - found->first >= found->second.size())
            throw error(SN_NOT_FOUND, "the address is not in memory from this allocator or from a copy of it");
        return found->second.slice(start - found->first, size).detach();
    }

private:
    sn_device device_;
    sn_memory kind_;
    stream default_stream_, stream_;
    idle_releaser *releaser_; // null if there is a stream, since the buffers then know all their users
    std::mutex lock_;
    blocks live_;
};

} // namespace detail
/** @endcond */

/** A standard allocator of device addresses. Its copies share its memory, and any thread may use them. Memory that was
 * never deallocated is released with the last copy, so keep one for as long as you use that memory. */
template <typename T> class allocator {
public:
    using value_type = T;
    using propagate_on_container_copy_assignment = std::false_type;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;

    /** The memory may be used on any stream. Deallocating waits until the device is idle, as cudaFree does. While
     * a capture is open it cannot, and leaves the memory to the next deallocation that can. */
    explicit allocator(sn_device on, sn_memory kind = SN_MEMORY_DEVICE)
        : shared_(std::make_shared<detail::allocations>(on, stream(), kind)) {}

    /** The memory may be used on this stream and on the default stream. Deallocating returns at once, and the memory
     * outlives the work that is queued on them. */
    explicit allocator(sn_stream on, sn_memory kind = SN_MEMORY_DEVICE)
        : shared_(std::make_shared<detail::allocations>(detail::get<sn_device>(sn_stream_device, on),
                                                        stream::retain(on), kind)) {}

    /* Moving copies, since a container that was moved from still needs its allocator. */
    allocator(const allocator &) = default;
    allocator &operator=(const allocator &) = default;
    template <typename U> allocator(const allocator<U> &other) noexcept : shared_(other.shared_) {}

    [[nodiscard]] T *allocate(size_t count) const {
        return static_cast<T *>(shared_->allocate(detail::bytes<T>(count)));
    }
    void deallocate(T *address, size_t /* count */) const noexcept { shared_->deallocate(address); }

    /** Gives a buffer over elements that were allocated here, with no copy. It keeps the memory alive by itself, and
     * knows of the work on the default stream and on the allocator's. Synchronize any other before you export it. */
    buffer<T> buffer_of(const T *address, size_t count) const {
        return buffer<T>(shared_->slice(address, detail::bytes<T>(count)));
    }

    template <typename U> bool operator==(const allocator<U> &other) const noexcept { return shared_ == other.shared_; }
    template <typename U> bool operator!=(const allocator<U> &other) const noexcept { return shared_ != other.shared_; }

private:
    template <typename> friend class allocator;
    std::shared_ptr<detail::allocations> shared_;
};

} // namespace sennet

#endif

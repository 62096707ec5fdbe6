/** @file
 * Thrust on sennet's memory. This header needs nvcc, so <sennet/sennet.hpp> leaves it out.
 *
 *     sennet::device_vector<int> keys(count, sennet::thrust_allocator<int>(stream, SN_MEMORY_SHARED));
 *     thrust::sort(sennet::par_nosync(stream), keys.begin(), keys.end());
 *     parcel.put_buffer("keys", sennet::buffer_of(keys));
 *
 * Thrust works on the current device, so call device::make_current() first if yours is not device 0. A
 * vector's own members, such as `keys[0]`, use the default stream, so synchronize yours first. */
#ifndef SENNET_THRUST_HPP
#define SENNET_THRUST_HPP

#include <sennet/allocator.hpp>
#include <thrust/device_vector.h>
#include <thrust/system/cuda/execution_policy.h>

namespace sennet {

/** @cond */
namespace detail {
/* Unlike device::current(), this works on a thread that has no context yet. */
inline device runtime_device() {
    int ordinal;
    if (cudaError_t status = cudaGetDevice(&ordinal); status != cudaSuccess)
        throw error(SN_NO_DEVICE, std::string("cudaGetDevice: ") + cudaGetErrorString(status));
    return device(ordinal);
}
} // namespace detail
/** @endcond */

/** sennet::allocator with Thrust's pointers, which is what Thrust's containers need. */
template <typename T> class thrust_allocator : public allocator<T> {
public:
    using pointer = thrust::device_ptr<T>;
    using const_pointer = thrust::device_ptr<const T>;
    using reference = thrust::device_reference<T>;
    using const_reference = thrust::device_reference<const T>;
    template <typename U> struct rebind { using other = thrust_allocator<U>; };

    using allocator<T>::allocator;
    thrust_allocator(const allocator<T> &other) noexcept : allocator<T>(other) {}

    /** Device memory on the runtime's current device, for any stream, like Thrust's own allocator. */
    thrust_allocator() : allocator<T>(detail::runtime_device()) {}

    /* Written out, so that nvcc does not take them for device code too. */
    thrust_allocator(const thrust_allocator &other) noexcept : allocator<T>(other) {}
    thrust_allocator &operator=(const thrust_allocator &other) noexcept {
        allocator<T>::operator=(other);
        return *this;
    }
    ~thrust_allocator() {}

    [[nodiscard]] pointer allocate(size_t count) const { return pointer(allocator<T>::allocate(count)); }
    void deallocate(pointer address, size_t count) const noexcept { allocator<T>::deallocate(address.get(), count); }
};

template <typename T> using device_vector = thrust::device_vector<T, thrust_allocator<T>>;

/** These give a buffer over a vector's elements, with no copy, for a launch or a parcel. If the vector is destroyed, or
 * moves as it grows, the buffer keeps the old memory. */
template <typename T> buffer<T> buffer_of(device_vector<T> &vector) {
    return vector.get_allocator().buffer_of(vector.data().get(), vector.size());
}
template <typename T> buffer<const T> buffer_of(const device_vector<T> &vector) {
    return vector.get_allocator().buffer_of(vector.data().get(), vector.size());
}

/** thrust::cuda::par_nosync on a stream, with its temporary storage from sennet. */
inline auto par_nosync(sn_stream on) {
    auto native = static_cast<cudaStream_t>(detail::get<void *>(sn_stream_native, on));
    return thrust::cuda::par_nosync(thrust_allocator<char>(on)).on(native);
}

} // namespace sennet

#endif

/** @file
 * Channels of typed frames.
 *
 *     for (auto &frame : sennet::consumer<float>("camera"))
 *         sennet::launch(detect, {blocks, 256}, stream, frame, found);
 *
 * An exception is never taken for success: it hands a worker's frame back, and ends a producer's channel as failed. */
#ifndef SENNET_CHANNEL_HPP
#define SENNET_CHANNEL_HPP

#include <optional>
#include <sennet/buffer.hpp>

namespace sennet {

/** A received frame. Releasing it, as the end of its scope does, finishes it. If an exception ends its scope, a
 * worker's frame is handed back instead. */
template <typename T> class frame : public buffer<const T> {
public:
    frame() = default;

    /** Takes over what sn_consumer_receive() gave, even if this throws. */
    frame(sn_buffer handle, const sn_frame_info &info) : frame() { // Delegating makes a throw run the destructor.
        *this->out() = handle;
        info_ = info;
        this->expect_whole_elements();
    }
    frame(const owner<sn_buffer> &, const sn_frame_info &) = delete;

    frame(frame &&) noexcept = default;
    frame &operator=(frame &&) noexcept = default;
    ~frame() {
        if (*this && unwinding_) // C refuses any frame but a worker's, and the owner then releases it.
            detail::ignore(sn_frame_hand_back(*this));
    }

    const sn_frame_info &info() const noexcept { return info_; }

    /** Gives a slice to write through. Unless the consumer has the `writable` option, this is SN_DENIED. */
    buffer<T> writable() const {
        if (this->describe().read_only)
            throw error(SN_DENIED, "the frame is read-only; open the consumer with the `writable` option");
        return buffer<T>(this->view(0, this->size()));
    }

    void finish(timeout wait = forever) const { check(sn_frame_finish(*this, wait.ms())); }
    void hand_back() {
        check(sn_frame_hand_back(*this));
        (void)this->detach();
    }

private:
    sn_frame_info info_{};
    detail::unwinding unwinding_;
};

/** Its end closes the channel in good order, unless an exception is the cause. Consumers then get SN_PEER_GONE. */
template <typename T> class producer : public owner<sn_producer> {
public:
    using owner::owner;

    /** Each frame has `count` elements. */
    producer(sn_device on, text name, size_t count, sn_producer_options options = {}) {
        check(sn_producer_create(on, name, detail::bytes<T>(count), detail::sized(options), out()));
    }
    producer(producer &&) noexcept = default;
    producer &operator=(producer &&) noexcept = default;
    ~producer() {
        if (*this && unwinding_)
            detail::ignore(sn_producer_fail(*this, "an exception ended the producer"));
    }

    buffer<T> loan(timeout wait = forever) const {
        return buffer<T>(detail::get<sn_buffer>(sn_producer_loan, *this, wait.ms()));
    }

    /** Gives nothing where loan() would throw SN_TIMEOUT. */
    std::optional<buffer<T>> try_loan(timeout wait) const {
        sn_buffer slot;
        sn_status status = sn_producer_loan(*this, wait.ms(), &slot);
        if (status == SN_TIMEOUT)
            return std::nullopt;
        check(status);
        return buffer<T>(slot);
    }

    /** Returns the frame's sequence number. If this throws, the loan is still yours. */
    uint64_t publish(buffer<T> &&loaned, sn_frame_info info = {}) const {
        auto sequence = detail::get<uint64_t>(sn_producer_publish_numbered, *this, loaned, detail::sized(info));
        (void)loaned.detach();
        return sequence;
    }

    std::vector<uint64_t> take_dropped(size_t capacity = SN_MAX_DROPPED) const {
        std::vector<uint64_t> sequences(capacity);
        sequences.resize(detail::get<size_t>(sn_producer_take_dropped, *this, sequences.data(), capacity));
        return sequences;
    }

    void await_consumers(int count, timeout wait = forever) const {
        check(sn_producer_await_consumers(*this, count, wait.ms()));
    }
    void drain(timeout wait = forever) const { check(sn_producer_drain(*this, wait.ms())); }
    void fail(text reason) const { check(sn_producer_fail(*this, reason)); }
    void interrupt() const { check(sn_producer_interrupt(*this)); }
    int descriptor() const { return detail::get<int>(sn_producer_descriptor, *this); }
    sn_channel_stats stats() const { return detail::describe<sn_channel_stats>(sn_producer_stats, *this); }

private:
    detail::unwinding unwinding_;
};

/** What a range-for uses to go over a consumer's frames. Each step releases the last frame, unless you have moved it
 * away, and waits for the next. The loop ends at SN_CLOSED, and any other failure throws. */
template <typename T> class frame_range {
public:
    struct sentinel {};

    class iterator {
    public:
        iterator(sn_consumer from, timeout wait) : from_(from), wait_(wait) { ++*this; }
        frame<T> &operator*() noexcept { return frame_; }
        bool operator!=(sentinel) const noexcept { return status_ != SN_CLOSED; }
        iterator &operator++() {
            frame_.release();
            if (status_ = frame_range::receive(from_, wait_, frame_); status_ != SN_CLOSED)
                check(status_);
            return *this;
        }

    private:
        sn_consumer from_;
        timeout wait_;
        frame<T> frame_;
        sn_status status_ = SN_OK;
    };

    frame_range(sn_consumer from, timeout wait) noexcept : from_(from), wait_(wait) {}
    iterator begin() const { return {from_, wait_}; }
    sentinel end() const noexcept { return {}; }

private:
    template <typename> friend class consumer;

    static sn_status receive(sn_consumer from, timeout wait, frame<T> &into) {
        sn_buffer handle;
        sn_frame_info info{};
        info.struct_size = sizeof info;
        sn_status status = sn_consumer_receive(from, wait.ms(), &handle, &info);
        if (status == SN_OK)
            into = frame<T>(handle, info);
        return status;
    }

    sn_consumer from_;
    timeout wait_;
};

/** A description, together with its bytes. The pointer in `info` is null. */
struct description {
    sn_description info;
    std::string bytes;
};

/** Receives a channel's frames, as arrays of T. */
template <typename T> class consumer : public owner<sn_consumer> {
public:
    using owner::owner;

    /** A producer whose description has another kind of number than T is SN_INVALID_ARGUMENT. With `reconnect`, that is
     * not checked. */
    explicit consumer(text name, sn_consumer_options options = {}, timeout wait = forever) {
        check(sn_consumer_open(name, detail::sized(options), wait.ms(), out()));
        if (!options.reconnect)
            if (sn_description info = description().info; info.rank)
                detail::expect_element<T>(name, info.element);
    }

    /** The orderly end throws too, as SN_CLOSED. */
    frame<T> receive(timeout wait = forever) const {
        frame<T> next;
        check(frame_range<T>::receive(*this, wait, next));
        return next;
    }

    /** Gives nothing where receive() would throw SN_TIMEOUT. */
    std::optional<frame<T>> try_receive(timeout wait) const {
        frame<T> next;
        sn_status status = frame_range<T>::receive(*this, wait, next);
        if (status == SN_TIMEOUT)
            return std::nullopt;
        check(status);
        return next;
    }

    auto begin() const { return frames(forever).begin(); }
    auto end() const noexcept { return frames(forever).end(); }

    /** For a range-for that waits only so long for each frame. A temporary consumer would be gone before the loop. */
    frame_range<T> frames(timeout wait) const &noexcept { return {*this, wait}; }
    void frames(timeout) const && = delete;

    sennet::description description() const {
        sennet::description result{{}, std::string(SN_MAX_DESCRIPTION_SIZE, '\0')};
        result.info.struct_size = sizeof result.info;
        check(sn_consumer_description(*this, &result.info, result.bytes.data(), result.bytes.size()));
        result.bytes.resize(result.info.size);
        result.info.bytes = nullptr;
        return result;
    }
    sennet::device device() const { return detail::get<sn_device>(sn_consumer_device, *this); }
    void interrupt() const { check(sn_consumer_interrupt(*this)); }
    int descriptor() const { return detail::get<int>(sn_consumer_descriptor, *this); }
};

/** Receives from whichever of a container's consumers has a frame, and sets `source` to its index, even when this
 * throws. Orderly ends are passed over, and once all the consumers have ended, the frame is null. */
template <typename Consumers> auto receive_any(const Consumers &consumers, size_t &source, timeout wait = forever) {
    using received = decltype(std::begin(consumers)->receive());
    sn_consumer handles[SN_MAX_SOURCES];
    size_t count = 0;
    for (const auto &each : consumers)
        if (count++ < SN_MAX_SOURCES) // C refuses a larger count.
            handles[count - 1] = each;
    sn_buffer handle;
    sn_frame_info info{};
    info.struct_size = sizeof info;
    sn_status status;
    do
        status = sn_consumer_receive_any(handles, count, wait.ms(), &source, &handle, &info);
    while (status == SN_CLOSED);
    if (status == SN_NOT_FOUND && source == count)
        return received();
    check(status);
    return received(handle, info);
}

} // namespace sennet

#endif

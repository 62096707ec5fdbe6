// Producers, consumers, workers, and frames in graphs.
#include "harness.hpp"

#include <array>

static sennet::producer<float> new_producer(const char *name, bool is_queue = false) {
    sn_producer_options options{};
    options.queue = is_queue;
    options.max_deliveries = is_queue ? 2 : 0;
    return {device, name, 4, options};
}

static sennet::consumer<float> new_worker(const char *name) {
    sn_consumer_options options{};
    options.worker = 1;
    return sennet::consumer<float>(name, options, 20s);
}

static uint64_t publish(const sennet::producer<float> &producer, float value) {
    sennet::buffer<float> slot = producer.loan(20s);
    slot.fill(value, stream);
    return producer.publish(std::move(slot));
}

static float value_of(const sennet::buffer<const float> &frame) {
    return frame.download(stream).at(3);
}

TEST(cpp_range_for_takes_each_frame_until_the_end) {
    auto producer = new_producer("camera");
    sn_consumer_options options{};
    options.max_held = 2; // So the loop must release as it goes.
    sennet::consumer<float> consumer("camera", options);
    CHECK(!consumer.try_receive(0s));
    THROWS(SN_TIMEOUT, "", consumer.frames(1ms).begin());
    for (float value : floats{1, 2, 3, 4})
        CHECK(publish(producer, value) == uint64_t(value));
    producer.release();

    floats seen;
    sennet::frame<float> kept;
    for (auto &frame : consumer) {
        seen.push_back(value_of(frame));
        if (frame.info().sequence == 1)
            kept = std::move(frame);
    }
    CHECK(seen == floats{1, 2, 3, 4} && value_of(kept) == 1 && kept.info().sequence == 1);
    THROWS(SN_DENIED, "`writable`", kept.writable());
    THROWS(SN_CLOSED, "", consumer.receive());
}

TEST(cpp_failed_publish_leaves_the_loan) {
    auto producer = new_producer("camera");
    sennet::buffer<float> slot = producer.try_loan(0s).value();
    THROWS(SN_INVALID_ARGUMENT, "", producer.publish(std::move(slot))); // No stream has used it.
    slot.zero(stream);
    producer.publish(std::move(slot));
    CHECK(!slot && producer.stats().published == 1);
}

TEST(cpp_exception_fails_the_producers_channel) {
    sennet::consumer<float> consumer;
    PASSES_MISHAP_ON({
        auto producer = new_producer("camera");
        consumer = sennet::consumer<float>("camera");
        publish(producer, 1);
        throw mishap();
    });
    floats seen;
    THROWS(SN_PEER_GONE, "an exception", for (auto &frame : consumer) seen.push_back(value_of(frame)));
    CHECK(seen == floats{1});
}

TEST(cpp_exception_hands_a_workers_frame_back) {
    auto queue = new_producer("jobs", true);
    auto worker = new_worker("jobs");
    publish(queue, 7);
    PASSES_MISHAP_ON(for (auto &frame : worker) if (frame) throw mishap());
    for (auto &frame : worker.frames(20s)) {
        CHECK(frame.info().deliveries == 2 && value_of(frame) == 7);
        break; // This finishes it.
    }
    queue.drain(20s);
    CHECK(queue.stats().finished == 1 && queue.take_dropped().empty());

    uint64_t hopeless = publish(queue, 8);
    worker.receive(20s).hand_back();
    PASSES_MISHAP_ON(auto frame = worker.receive(20s); throw mishap());
    queue.drain(20s);
    CHECK(queue.take_dropped() == std::vector{hopeless});
}

TEST(cpp_frame_that_is_used_during_unwinding_is_finished) {
    struct last_job {
        sennet::consumer<float> worker;
        ~last_job() noexcept(false) { worker.receive(20s); }
    };
    auto queue = new_producer("jobs", true);
    publish(queue, 1);
    PASSES_MISHAP_ON(last_job job{new_worker("jobs")}; throw mishap());
    queue.drain(20s);
    CHECK(queue.stats().finished == 1 && queue.stats().redelivered == 0);
}

TEST(cpp_consumer_checks_the_element_type) {
    sn_description description{sizeof description, 2, "{}", "application/json", SN_F32, 1, {3}};
    sn_producer_options options{};
    options.description = &description;
    sennet::producer<float> producer(device, "camera", 3, options);
    THROWS(SN_INVALID_ARGUMENT, "holds float32, not int32", sennet::consumer<int>("camera"));
    CHECK(sennet::consumer<std::byte>("camera").description().bytes == "{}");
    sennet::consumer<std::array<float, 2>> pairs("camera");
    publish(producer, 1);
    THROWS(SN_INVALID_ARGUMENT, "12 bytes is not a whole number", pairs.receive(20s));
}

TEST(cpp_receive_any_goes_on_until_all_have_ended) {
    auto left = new_producer("left"), right = new_producer("right");
    std::array consumers{sennet::consumer<float>("left"), sennet::consumer<float>("right")};
    publish(right, 5);
    left.release();
    size_t source;
    CHECK(value_of(sennet::receive_any(consumers, source, 20s)) == 5 && source == 1);
    right.release();
    CHECK(!sennet::receive_any(consumers, source, 20s));
}

// Gives what `stage` publishes for the frames 1, 2 and 3.
template <typename Stage> static floats pass_through(Stage stage) {
    auto source = new_producer("camera"), results = new_producer("results");
    sennet::consumer<float> camera("camera"), sink("results");
    for (float value : floats{1, 2, 3})
        publish(source, value);
    source.release();
    stage(camera, results, scale_kernel());
    results.release();
    floats seen;
    for (auto &frame : sink)
        seen.push_back(value_of(frame));
    return seen;
}

TEST(cpp_manual_passes_frames_on_by_launches_and_by_a_graph) {
    const size_t count = 4;
    floats launched = pass_through([&](auto &camera, auto &results, auto scale) {
#include "manual/cpp.2.cpp"
    });
    floats replayed = pass_through([&](auto &camera, auto &results, auto scale) {
#include "manual/cpp.3.cpp"
    });
    CHECK(launched == floats{2, 4, 6} && replayed == floats{6, 12, 18});
}

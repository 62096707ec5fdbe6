// One process publishes frames, and another reads them from the same GPU memory.
#include "example.hpp"

#include <algorithm>

constexpr size_t pixels = size_t{640} * 360;
constexpr uint32_t frame_count = 30;

static bool produce(const std::string &name) {
    sennet::device device(0);
    sennet::stream stream(device);
    sennet::producer<uint32_t> camera(device, name, pixels);
    camera.await_consumers(1, 60s);
    for (uint32_t number = 1; number <= frame_count; number++) {
        sennet::buffer<uint32_t> slot = camera.loan(20s);
        slot.fill(number, stream);
        camera.publish(std::move(slot)); // It goes out when the fill has finished.
    }
    return true; // The producer's end ends the consumer's loop.
}

static bool consume(const std::string &name) {
    sennet::consumer<uint32_t> camera(name, {}, 60s);
    sennet::stream stream(camera.device());
    std::vector<uint32_t> image(pixels);
    uint32_t right = 0;
    for (auto &frame : camera) {
        frame.download(image, stream);
        right +=
            std::all_of(image.begin(), image.end(), [&](uint32_t pixel) { return pixel == frame.info().sequence; });
    }
    std::printf("%u of %u frames were right\n", right, frame_count);
    return right == frame_count;
}

int main() {
    return run_both(produce, consume);
}

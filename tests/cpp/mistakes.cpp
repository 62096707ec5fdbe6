// Each line with WRONG() is a misuse that must not compile, and with RIGHT() it is a twin that must. See mistakes.sh.
#include <array>
#include <memory>
#include <sennet/sennet.hpp>

#ifdef MISTAKES
#define RIGHT(...)
#define WRONG(...) __VA_ARGS__
#else
#define RIGHT(...) __VA_ARGS__
#define WRONG(...)
#endif

#ifdef __CUDACC__
template <typename T> __global__ void scale_any(T *__restrict__, const T *__restrict__, T, const int) {}
#define scale scale_any<float>
#else
extern sennet::kernel<void(float *, const float *, float, int)> scale;
#endif

extern sennet::stream stream;
extern sennet::buffer<float> out;
extern sennet::buffer<const float> in;
extern sennet::buffer<int> integers;
extern sennet::frame<float> frame;
extern sennet::tensor<int> tensor;
extern sennet::texture texture;
extern sennet::kernel<> untyped;
extern sennet::store store;
extern float *on_device, on_stack[4];
extern const float *constant;
extern std::vector<float> values;
extern std::vector<double> doubles;
extern std::unique_ptr<float[]> on_heap;
extern std::optional<sennet::buffer<float>> maybe;
extern struct like_thrusts_vector { std::array<float *, 1> data() const; } on_gpu;
using sennet::launch;

// clang-format off
void launches() {
    launch(scale, {1, 1}, stream, out, in, RIGHT(2.0f) WRONG(2), 4); // an integer was passed for a floating-point
    launch(scale, {1, 1}, stream, out, in, RIGHT(2.0f) WRONG(2.0), 4); // a double was passed for a float
    launch(scale, {1, 1}, stream, out, in, 2.0f, RIGHT(4UL) WRONG(4.0f)); // another type than the parameter
    launch(scale, {1, 1}, stream, RIGHT(out) WRONG(in), out, 2.0f, 4); // a buffer<const T> or a frame was passed
    launch(scale, {1, 1}, stream, RIGHT(out) WRONG(frame), frame, 2.0f, 4); // a buffer<const T> or a frame was passed
    launch(scale, {1, 1}, stream, RIGHT(on_device) WRONG(constant), constant, 2.0f, 4); // another type than the parameter
    launch(scale, {1, 1}, stream, out, RIGHT(integers.as<float>()) WRONG(integers), 2.0f, 4); // another element type
    launch(scale, {1, 1}, stream, out, RIGHT(tensor.as<float>()) WRONG(tensor), 2.0f, 4); // another element type
    launch(scale, {1, 1}, stream, out, in, RIGHT(2.0f) WRONG(in), 4); // a parameter that is no pointer
    launch(scale, {1, 1}, stream, out, RIGHT(nullptr) WRONG(texture), 2.0f, 4); // a texture or a surface was passed
    launch(scale, {1, 1}, stream, out, in, 2.0f RIGHT(, 4) WRONG()); // too few arguments
    launch(scale, {1, 1}, stream, out, in, 2.0f, 4 WRONG(, 5)); // too many arguments
    launch(scale, {1, 1}, stream, out, RIGHT(in.handle()) WRONG(values), 2.0f, 4); // host memory was passed
    launch(scale, {1, 1}, stream, out, RIGHT(on_device) WRONG(on_stack), 2.0f, 4); // host memory was passed
    launch(scale, {1, 1}, stream, out, RIGHT(on_device) WRONG(on_heap), 2.0f, 4); // host memory was passed
    launch(scale, {1, 1}, stream, out, RIGHT(*) WRONG() maybe, 2.0f, 4); // an object was passed for a pointer
    launch(scale, {1, 1}, stream, out, RIGHT(in) WRONG(on_gpu), 2.0f, 4); // an object was passed for a pointer
    launch(scale, {1, 1}, RIGHT(stream,) WRONG() out, in, 2.0f, 4); // a sennet stream must follow
    launch(scale, {1, 1}, stream WRONG(.native()), out, in, 2.0f, 4); // a sennet stream must follow
    launch(scale, {RIGHT(1) WRONG(1.5), 1}, stream, out, in, 2.0f, 4); // size must be an integer
    sennet::kernel<void WRONG((*))(float *)> unchecked; // write the signature as in
    sennet::kernel<void(const int WRONG(&))> by_reference; // write the signature as in
    launch(untyped, {1, 1}, stream, RIGHT(out) WRONG(doubles)); // an object with a destructor
}

void buffers() {
    out.upload(RIGHT(values) WRONG(doubles), stream); // the container has another element type
    in.download(RIGHT(on_stack) WRONG(doubles), stream); // the container has another element type
    in.download(RIGHT(values) WRONG(std::as_const(values)), stream); // the container, which is const
    RIGHT(out) WRONG(in).fill(1, stream); // no member
    in.as<RIGHT(const) WRONG() int>(); // cannot take const away
    out.as<RIGHT(int) WRONG(double)>().fill(1, stream); // elements of 1, 2 or 4 bytes
    sennet::buffer<RIGHT(std::array<char, 8>) WRONG(std::string)> names; // no destructor
    in = RIGHT(frame.slice(0, 1)) WRONG(std::move(frame)); // deleted
    sennet::stream second = RIGHT(sennet::stream::retain(stream)) WRONG(stream); // deleted
}

void others(const sennet::consumer<float> &camera) {
    sennet::binding(RIGHT(in) WRONG(out), frame); // the graph may write to this stand-in
    sennet::binding(in, RIGHT(out) WRONG(integers)); // the stand-in has another element type
    RIGHT(camera) WRONG(sennet::consumer<float>("camera")).frames(sennet::forever); // deleted
    RIGHT(sennet::descriptor) WRONG(int) watch = store.watch("model", 0); // deleted
    sennet::parcel::receive(sennet::listener::connect("meeting")).send(watch);
    store.get_or_make("model", [] { RIGHT(return) WRONG() sennet::parcel::create(); }); // must return a sennet::parcel
    static auto keep_waiting = []() RIGHT(noexcept) { return true; };
    store.set_wait_callback(keep_waiting) WRONG(); // must be noexcept
}
// clang-format on

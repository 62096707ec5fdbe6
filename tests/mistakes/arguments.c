/* What SN_ARGS and SN_SCOPED accept and refuse, in C, C++ and CUDA. This file must compile as it is. check.sh also
 * turns each MISTAKE(language, reason, statement) into its statement, which must then fail with an error that
 * matches the regular expression `reason`. */
#include <sennet/sennet.h>

#ifdef __cplusplus
#include <array>
#include <functional>
#include <memory>
#include <vector>
#endif
/* These headers are slow to compile, and no mistake needs them. */
#if defined(__CUDACC__) && !defined(WITH_MISTAKE)
#define WITH_CUDA_VALUES
#include <cuda_fp16.h>
#include <thrust/device_ptr.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/zip_iterator.h>
#endif

#define MISTAKE(language, reason, ...)

void take(sn_args args);
void use_arguments(sn_buffer buffer, const sn_texture *textures, float *pointer);
void use_scopes(sn_buffer buffer);

struct opaque;
struct pair {
    float *values;
    int count, stride;
};

#ifdef __cplusplus
struct owner {
    sn_buffer held;
    ~owner();
};
struct view {
    sn_buffer held;
    operator sn_buffer() const;
};
/* Like __half2, it has a copy constructor but owns nothing. */
struct copied {
    float value;
    copied();
    copied(const copied &other);
};
struct chameleon {
    template <typename T> operator T() const;
};
void use_objects(sn_buffer buffer, owner &owned, std::vector<float> &values, std::unique_ptr<float> &unique);

void use_objects(sn_buffer buffer, owner &owned, std::vector<float> &values, std::unique_ptr<float> &unique) {
    float scale = 2;
    auto lambda = [scale](float x) { return scale * x; };
    take(SN_ARGS(buffer, copied(), chameleon(), lambda, nullptr, std::array<float, 3>(), std::true_type()));
    take(SN_ARGS(owned.held, &owned, values.data(), values.begin(), unique.get(), std::ref(scale)));
    MISTAKE(c++, "destructor", take(SN_ARGS(owned));)
    MISTAKE(c++, "destructor", take(SN_ARGS(values));)
    MISTAKE(c++, "destructor", take(SN_ARGS(unique));)
    MISTAKE(c++, "destructor", take(SN_ARGS(std::shared_ptr<float>()));)
    MISTAKE(c++, "destructor", take(SN_ARGS([values] {}));)
    MISTAKE(c++, "destructor", take(SN_ARGS(std::cref(owned)));)
    MISTAKE(c++, "wraps", take(SN_ARGS(std::ref(buffer)));)
    MISTAKE(c++, "wraps", take(SN_ARGS(view{buffer}));)
    MISTAKE(c++, "wraps", take(SN_ARGS(std::array<sn_buffer, 1>()));)
    MISTAKE(c++, "take.an.array", take(SN_ARGS("text"));)
    MISTAKE(cuda, "destructor", take(SN_ARGS(owned));)
#ifdef WITH_CUDA_VALUES
    thrust::device_ptr<float> first(values.data());
    take(SN_ARGS(__half2(), __half(), float4(), dim3(), first, thrust::device_ptr<void>()));
    auto on_device = [scale] __device__(float x) { return scale * x; };
    auto on_both = [scale] __host__ __device__(float x) { return scale * x; };
    take(SN_ARGS(on_device, on_both));
    take(SN_ARGS(thrust::make_zip_iterator(thrust::make_tuple(first, thrust::make_counting_iterator(0)))));
#endif
}
#endif

void use_arguments(sn_buffer buffer, const sn_texture *textures, float *pointer) {
    const sn_buffer buffers[2] = {buffer, buffer};
    struct pair pair = {pointer, 1, 1};
    struct opaque *opaque = NULL;
    void *anything = pointer;
    take(SN_ARGS());
    take(SN_ARGS(buffer, buffers[1], *textures, 1, 2.0f, pair, &pair, pointer, &pointer, opaque, anything));
    MISTAKE(any, "not.a.pointer", take(SN_ARGS(1, &buffer));)
    MISTAKE(any, "not.a.pointer", take(SN_ARGS(textures));)
    MISTAKE(any, "not.a.pointer", take(SN_ARGS(&textures));)
    MISTAKE(any, "not.a.pointer", take(SN_ARGS(buffers));)
    MISTAKE(any, "not.a.pointer", take(SN_ARGS(&buffers));)
    MISTAKE(any, "not.a.pointer", take(SN_ARGS((volatile sn_stream *)anything));)
}

void use_scopes(sn_buffer buffer) {
    SN_SCOPED sn_stream first = {0}, second = {0};
    SN_SCOPED const sn_buffer constant = buffer;
    SN_SCOPED sn_device device = {0};
    MISTAKE(any, "one.handle.*not.an.array", SN_SCOPED sn_buffer buffers[2] = {{0}, {0}};)
    MISTAKE(any, "one.handle.*not.an.array", SN_SCOPED sn_event events[2][2] = {{{0}, {0}}, {{0}, {0}}};)
}

inline void use_scope_inline(void) {
    SN_SCOPED sn_buffer buffer = {0};
}

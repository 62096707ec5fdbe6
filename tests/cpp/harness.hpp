// The part of the C tests' harness that C++ can use, so that these tests too end with its check for leaks.
#pragma once

#include <sennet/sennet.hpp>

using namespace std::chrono_literals;

extern "C" {
extern sn_device device;
extern sn_stream stream;
extern const char *folder;
enum start { WARM };
void register_entry(const char *name, void (*run)(), start how, bool is_test);
[[noreturn]] void fail_test(const char *file, int line, const char *format, ...);
const char *kernels_path();
struct gate {
    void *flag;
    int64_t gives_way;
};
gate shut_gate(sn_stream on);
void open_gate(gate shut);
void delay_stream(sn_stream on, unsigned microseconds);
}

#define TEST(name)                                               \
    static void name();                                          \
    __attribute__((constructor)) static void register_##name() { \
        register_entry(#name, name, WARM, true);                 \
    }                                                            \
    static void name()

#define CHECK(...) ((__VA_ARGS__) ? (void)0 : fail_test(__FILE__, __LINE__, "%s", #__VA_ARGS__))

// The statement must throw sennet::error with this status, and with `text` somewhere in its message.
#define THROWS(wanted, text, ...)                                                                    \
    try {                                                                                            \
        __VA_ARGS__;                                                                                 \
        fail_test(__FILE__, __LINE__, "nothing was thrown");                                         \
    } catch (const sennet::error &thrown) {                                                          \
        if (thrown.status() != (wanted) || !std::strstr(thrown.what(), text))                        \
            fail_test(__FILE__, __LINE__, "%s: %s", sn_status_name(thrown.status()), thrown.what()); \
    }

// The statement must let a test's own exception through.
struct mishap {};
#define PASSES_MISHAP_ON(...)                                \
    try {                                                    \
        __VA_ARGS__;                                         \
        fail_test(__FILE__, __LINE__, "nothing was thrown"); \
    } catch (const mishap &) {                               \
    }

using floats = std::vector<float>;

inline bool is_live(sn_buffer handle) {
    size_t size;
    return sn_buffer_size(handle, &size) == SN_OK;
}

// The tests' kernel that sets out[i] to in[i] * factor.
inline auto scale_kernel() {
    return sennet::library::load_file(device, kernels_path())
        .kernel<void(float *, const float *, float, unsigned)>("scale");
}

/* Run-time compilation with NVRTC, which is opened when it is first needed. */
#include <dlfcn.h>
#include <sennet/compile.h>
#include <stdio.h>

#include "driver/file_signal.h"
#include "runtime/kernel/library.h"

enum { NVRTC_OUT_OF_MEMORY = 1, NVRTC_INVALID_OPTION = 5, NVRTC_COMPILATION = 6, MAX_ARCHITECTURES = 256 };

// clang-format off
#define NVRTC_CALLS(X)                                                                                 \
    X(CreateProgram, void **out, const char *source, const char *name, int count, const char **texts, const char **names) \
    X(CompileProgram, void *program, int count, const char **flags) X(DestroyProgram, void **program)  \
    X(GetProgramLogSize, void *program, size_t *out) X(GetProgramLog, void *program, char *out)        \
    X(GetCUBINSize, void *program, size_t *out) X(GetCUBIN, void *program, char *out)                  \
    X(GetPTXSize, void *program, size_t *out) X(GetPTX, void *program, char *out)                      \
    X(GetNumSupportedArchs, int *out) X(GetSupportedArchs, int *out)
#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
static struct { NVRTC_CALLS(DECLARE) } nvrtc;
// clang-format on

static sn_status find_call(void *library, const char *name, void *out) {
    void *function = dlsym(library, name);
    memcpy(out, &function, sizeof function);
    return function ? SN_OK : fail(SN_UNSUPPORTED, "NVRTC lacks %s; use that of CUDA 12 or later", name);
}

static sn_status nvrtc_load(void) {
    static const char *const places[] = {"libnvrtc.so.13", "/usr/local/cuda/lib64/libnvrtc.so.13", "libnvrtc.so.12",
                                         "/usr/local/cuda/lib64/libnvrtc.so.12"};
    static pthread_mutex_t nvrtc_lock = PTHREAD_MUTEX_INITIALIZER;
    static bool loaded;
    LOCK(&nvrtc_lock);
    if (loaded)
        return SN_OK;
    const char *chosen = secure_getenv("SENNET_NVRTC");
    void *library = chosen && *chosen ? dlopen(chosen, RTLD_NOW | RTLD_LOCAL) : NULL;
    for (size_t i = driver.version < 13000 ? 2 : 0; !library && !(chosen && *chosen) && i < COUNT_OF(places); i++)
        library = dlopen(places[i], RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        TRY(require_descriptors("loading NVRTC"));
        return fail(SN_UNSUPPORTED, "cannot load NVRTC (%s); install it, or give its path in SENNET_NVRTC", dlerror());
    }
#define FIND(name, ...) TRY(find_call(library, "nvrtc" #name, &nvrtc.name));
    NVRTC_CALLS(FIND)
    loaded = true;
    return SN_OK;
}

static sn_status check_nvrtc(int result, const char *call) {
    if (result == 0)
        return SN_OK;
    TRY(require_descriptors("NVRTC")); /* It opens its built-in headers, which are a library, while it compiles. */
    if (result == NVRTC_OUT_OF_MEMORY)
        return fail_no_memory();
    if (result == NVRTC_INVALID_OPTION || result == NVRTC_COMPILATION)
        return fail(SN_INVALID_ARGUMENT, "the source does not compile");
    return fail(SN_DRIVER_ERROR, "NVRTC failed (nvrtc%s: %d)", call, result);
}
#define NVRTC(call, ...) check_nvrtc(nvrtc.call(__VA_ARGS__), #call)

static bool runs_cubins(void) {
    return strcmp(driver.provider.name, "soft") != 0;
}

/* Asks for a cubin if NVRTC knows this GPU, because any driver of the same major version or later can load one. For a
 * GPU that is newer than NVRTC, it asks for PTX of the newest architecture that NVRTC knows. */
static sn_status choose_architecture(struct device *device, char flag[32]) {
    int major, minor, count, known[MAX_ARCHITECTURES], best = 0;
    TRY(DRIVER(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device->native));
    TRY(DRIVER(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device->native));
    major = major ? major : 8; /* The software device has none. Code for 8.0 avoids the clusters that it lacks. */
    TRY(nvrtc_load());
    TRY(NVRTC(GetNumSupportedArchs, &count));
    if (count <= MAX_ARCHITECTURES)
        TRY(NVRTC(GetSupportedArchs, known));
    for (int i = 0; i < count && count <= MAX_ARCHITECTURES; i++)
        best = known[i] > best && known[i] <= 10 * major + minor ? known[i] : best;
    if (best == 0)
        return fail(SN_UNSUPPORTED, "this NVRTC is too new for compute capability %d.%d; use an older one", major,
                    minor);
    snprintf(flag, 32, "-arch=%s_%d", best == 10 * major + minor && runs_cubins() ? "sm" : "compute", best);
    return SN_OK;
}

static void add_log(void *program) {
    size_t size = 0;
    nvrtc.GetProgramLogSize(program, &size);
    FREED char *log = calloc(size + 1, 1);
    if (log && nvrtc.GetProgramLog(program, log) == 0)
        explain_more("\n%s", log);
}

static void destroy_program(void **program) {
    if (*program)
        nvrtc.DestroyProgram(program);
}

static sn_status take_binary(void *program, char **binary, size_t *size) {
    TRY(NVRTC(GetCUBINSize, program, size));
    bool is_cubin = *size > 0 && runs_cubins();
    if (!is_cubin)
        TRY(NVRTC(GetPTXSize, program, size));
    if (!(*binary = calloc(*size + 1, 1)))
        return fail_no_memory();
    return is_cubin ? NVRTC(GetCUBIN, program, *binary) : NVRTC(GetPTX, program, *binary);
}

sn_status sn_library_compile(sn_device device, const char *source, const sn_compile_options *options, sn_library *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    REQUIRE(source);
    READ_STRUCT(sn_compile_options, chosen, options);
    FREED const char **texts = calloc(2 * (size_t)chosen.header_count + chosen.flag_count + 1, sizeof *texts);
    if (!texts)
        return fail_no_memory();
    const char **names = texts + chosen.header_count, **flags = names + chosen.header_count;
    for (size_t i = 0; i < chosen.header_count; i++)
        if (!chosen.headers || !(texts[i] = chosen.headers[i].text) || !(names[i] = chosen.headers[i].name))
            return fail(SN_INVALID_ARGUMENT, "header %zu has no name or no text", i);
    bool has_architecture = false;
    for (size_t i = 0; i < chosen.flag_count; i++) {
        if (!chosen.flags || !(flags[i] = chosen.flags[i]))
            return fail(SN_INVALID_ARGUMENT, "flag %zu is null", i);
        has_architecture |= strncmp(flags[i], "-arch", 5) == 0 || strncmp(flags[i], "--gpu-arch", 10) == 0;
    }
    char architecture[32];
    TRY(choose_architecture(d, architecture));
    flags[chosen.flag_count] = architecture;

    WITHOUT_FILE_SIGNAL();
    __attribute__((cleanup(destroy_program))) void *program = NULL;
    TRY(NVRTC(CreateProgram, &program, source, chosen.name ? chosen.name : "source.cu", chosen.header_count, texts,
              names));
    sn_status status = NVRTC(CompileProgram, program, chosen.flag_count + !has_architecture, flags);
    if (status != SN_OK)
        add_log(program);
    TRY(status);
    FREED char *binary = NULL;
    size_t size;
    TRY(take_binary(program, &binary, &size));
    return library_load(d, &binary, size, true, out);
}

sn_status sn_library_image(sn_library library, const void **image, size_t *size) {
    CLEAR(size);
    BEGIN_WITH_OUTPUT(image);
    REQUIRE(size);
    RESOLVE(library, l, library);
    if (!l->was_compiled)
        return fail(SN_NOT_FOUND, "the library was loaded, not compiled, so you already have its binary");
    *image = l->binary;
    *size = l->binary_size;
    return SN_OK;
}

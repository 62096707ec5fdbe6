/* Picks a provider and fills the driver table from it, once. */
#include <dlfcn.h>
#include <sennet/driver.h>
#include <stdio.h>

#include "base/process.h"
#include "driver/driver.h"

enum { OLDEST_DRIVER = 12000 };
enum need { REQUIRED, OPTIONAL, HARDWARE, FOREIGN };

static const struct entry {
    const char *name;
    enum need need;
    int version;
    size_t offset;
} entries[] = {
#define CALL(need, name, version, ...) {#name, need, version, offsetof(struct driver, name)},
#include "driver/calls.h"
#undef CALL
};

struct driver driver;
static bool gpu_is_absent; /* as opposed to there, with a driver that does not work */

static sn_status fill_table(struct provider provider) {
    driver = (struct driver){.provider = provider};
    CUresult answer = provider.get_version(&driver.version);
    gpu_is_absent = answer == CUDA_ERROR_STUB_LIBRARY;
    TRY(driver_check(answer, "cuDriverGetVersion"));
    if (driver.version < OLDEST_DRIVER || !provider.look_up)
        return fail(SN_NO_DRIVER, "the driver is for CUDA %d.%d, but 12.0 is the oldest that works; update it",
                    driver.version / 1000, driver.version % 1000 / 10);
    for (const struct entry *entry = entries; entry < entries + COUNT_OF(entries); entry++) {
        void *function = NULL;
        if (entry->need != FOREIGN && entry->version <= driver.version)
            TRY(driver_check(
                provider.look_up(entry->name, &function, entry->version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL),
                "cuGetProcAddress"));
        if (!function && entry->need == REQUIRED)
            return fail(SN_NO_DRIVER, "the driver lacks %s; reinstall or update it", entry->name);
        memcpy((char *)&driver + entry->offset, &function, sizeof function);
    }
    CUresult result = driver.cuInit(0);
    sn_status status = driver_check(result, "cuInit");
    gpu_is_absent = result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY;
    return status == SN_OK || status == SN_NO_DEVICE || status == SN_FORKED ? status : SN_NO_DRIVER;
}

/* Never libcuda.so, which is often the toolkit's stub. The library stays open: a started driver cannot be unloaded. */
static sn_status load_cuda(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        explain("cannot load the NVIDIA driver (%s); install it, or set SENNET_DRIVER=soft to run without a GPU",
                dlerror());
        library = dlopen("/usr/lib/wsl/lib/libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
        gpu_is_absent = !library;
        if (!library)
            return SN_NO_DRIVER;
    }
    struct provider provider = {.name = "cuda"};
    void *get_version = dlsym(library, "cuDriverGetVersion"), *look_up = dlsym(library, "cuGetProcAddress_v2");
    if (!get_version)
        return fail(SN_NO_DRIVER, "libcuda.so.1 is not an NVIDIA driver; check LD_LIBRARY_PATH");
    memcpy(&provider.get_version, &get_version, sizeof get_version);
    memcpy(&provider.look_up, &look_up, sizeof look_up);
    return fill_table(provider);
}

static sn_status load_chosen(void) {
    const char *choice = secure_getenv("SENNET_DRIVER");
    if (!choice || !*choice || strcmp(choice, "cuda") == 0)
        return load_cuda();
    if (strcmp(choice, "auto") == 0) {
        sn_status status = load_cuda();
        if (!gpu_is_absent)
            return status;
    } else if (strcmp(choice, "soft") != 0) {
        return fail(SN_INVALID_ARGUMENT, "SENNET_DRIVER is \"%.100s\"; set it to cuda, soft or auto", choice);
    }
    sn_status status = fill_table(soft_provider);
    if (status != SN_OK)
        explain_more("; check the SENNET_SOFT_ variables");
    return status;
}

static sn_status load_status;
static char load_message[512];

/* The outcome is kept for every caller, and the first caller's own message is left as it was. */
static void load_once(void) {
    guard_against_fork();
    struct thread_state saved = this_thread;
    load_status = load_chosen();
    if (load_status != SN_OK)
        snprintf(load_message, sizeof load_message, "%.500s", failure_reason());
    this_thread = saved;
}

sn_status driver_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return load_status == SN_OK ? SN_OK : fail(load_status, "%s", load_message);
}

sn_status sn_driver_name(const char **out) {
    BEGIN_WITH_OUTPUT(out);
    TRY(driver_load());
    *out = driver.provider.name;
    return SN_OK;
}

sn_status sn_driver_version(int *out) {
    BEGIN_WITH_OUTPUT(out);
    TRY(driver_load());
    *out = driver.version;
    return SN_OK;
}

sn_status sn_driver_lookup(const char *name, int version, sn_driver_function *out) {
    BEGIN_WITH_OUTPUT(out);
    REQUIRE(name);
    TRY(driver_load());
    if (version > driver.version)
        return fail(SN_UNSUPPORTED, "version %d is newer than the driver's %d; update it", version, driver.version);
    void *function = NULL;
    TRY(driver_check(driver.provider.look_up(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL),
                     "cuGetProcAddress"));
    if (!function)
        return fail(SN_NOT_FOUND, "the driver has no \"%.100s\" at version %d", name, version);
    memcpy(out, &function, sizeof function);
    return SN_OK;
}

/* Loads NVIDIA's driver or the software device, and fills the driver table from it. */
#include <dlfcn.h>
#include <errno.h>
#include <sennet/driver.h>
#include <stdio.h>

#include "base/process.h"
#include "driver/driver.h"
#include "driver/file_signal.h"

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
static bool gpu_is_absent; /* false if there is a GPU whose driver does not work */

static sn_status start_driver(void) {
    static bool met_a_limit;
    WITHOUT_FILE_SIGNAL();
    errno = 0;
    CUresult result = driver.cuInit(0);
    /* A start that fails closes what it had opened, so errno may be the only sign that descriptors ran out. */
    if (result != CUDA_SUCCESS && (errno == EMFILE || errno == ENFILE))
        result = CUDA_ERROR_OPERATING_SYSTEM;
    sn_status status = driver_check(result, "cuInit");
    if (status == SN_OK)
        return SN_OK;
    if (met_a_limit && status != SN_LIMIT)
        explain_more("; its first start met a limit of the process (ulimit -n or -u), so raise that and restart");
    if ((met_a_limit |= status == SN_LIMIT))
        return SN_LIMIT;
    gpu_is_absent = result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY;
    return status == SN_NO_DEVICE || status == SN_FORKED ? status : SN_NO_DRIVER;
}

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
    return start_driver();
}

/* Opens libcuda.so.1, never libcuda.so, which is often the toolkit's stub. The library is never closed, because a
 * driver that has started cannot be unloaded. */
static sn_status load_cuda(void) {
    TRY(require_descriptors("loading the NVIDIA driver"));
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        explain("cannot load the NVIDIA driver (%s); install it, or set SENNET_DRIVER=soft to run without a GPU",
                dlerror());
        library = dlopen("/usr/lib/wsl/lib/libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    }
    if (!library) {
        TRY(require_descriptors("loading the NVIDIA driver")); /* Another thread may have taken the last ones. */
        gpu_is_absent = true;
        return SN_NO_DRIVER;
    }
    struct provider provider = {.name = "cuda"};
    void *get_version = dlsym(library, "cuDriverGetVersion"), *look_up = dlsym(library, "cuGetProcAddress_v2");
    if (!get_version)
        return fail(SN_NO_DRIVER, "libcuda.so.1 is not an NVIDIA driver; check LD_LIBRARY_PATH");
    TRY(require_room_to_start());
    memcpy(&provider.get_version, &get_version, sizeof get_version);
    memcpy(&provider.look_up, &look_up, sizeof look_up);
    return fill_table(provider);
}

static sn_status load_chosen(void) {
    gpu_is_absent = false;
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
        explain_more("; check the SENNET_SOFT_ variables, which <sennet/soft.h> describes");
    return status;
}

static atomic_bool is_settled; /* The two variables below never change again. */
static sn_status load_status;
static char load_message[512];

/* Keeps the outcome for every later caller. The exception is SN_LIMIT, since the process may have room next time. */
static sn_status settle(void) {
    static pthread_mutex_t load_lock = PTHREAD_MUTEX_INITIALIZER;
    guard_against_fork();
    LOCK(&load_lock);
    if (is_settled)
        return SN_OK;
    struct thread_state saved = this_thread;
    load_status = load_chosen();
    if (load_status == SN_LIMIT)
        return SN_LIMIT;
    if (load_status != SN_OK)
        snprintf(load_message, sizeof load_message, "%.500s", failure_reason());
    this_thread = saved; /* A load that succeeds must leave sn_last_error() as it was. */
    is_settled = true;
    return SN_OK;
}

sn_status driver_load(void) {
    if (!is_settled)
        TRY(settle());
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

/* Finds the software device's calls by name and version, and gives the names of error codes. */
#include "driver/driver.h"
#include "soft/soft.h"

static CUresult get_version(int *out) {
    const char *version = secure_getenv("SENNET_SOFT_VERSION");
    *out = soft.version = version ? (int)strtol(version, NULL, 10) : 13000;
    return CUDA_SUCCESS;
}

static bool is_hidden(const char *name) {
    for (const char *list = secure_getenv("SENNET_SOFT_HIDE"); list && *list;) {
        size_t length = strcspn(list, ",");
        if (length == strlen(name) && memcmp(list, name, length) == 0)
            return true;
        list += length + (list[length] == ',');
    }
    return false;
}

static CUresult look_up(const char *name, void **out, int version, uint64_t flags,
                        CUdriverProcAddressQueryResult *why) {
    static const struct call {
        const char *name;
        int version;
        void (*function)(void);
    } calls[] = {
#define OFFER_REQUIRED(name, version) {#name, version, (void (*)(void))soft_##name},
#define OFFER_OPTIONAL OFFER_REQUIRED
#define OFFER_FOREIGN OFFER_REQUIRED
#define OFFER_HARDWARE(name, version)
#define CALL(need, name, version, ...) OFFER_##need(name, version)
#include "driver/calls.h"
#undef CALL
#define NEWER_CALL(name, version, ...) {#name, version, (void (*)(void))soft_##name##_v##version},
#include "soft/newer_calls.h"
#undef NEWER_CALL
    };
    ONLY_IF(version <= soft.version, INVALID_VALUE);
    *out = NULL;
    /* The last match wins, which is the newest signature that `version` has. */
    for (const struct call *call = calls; call < calls + COUNT_OF(calls); call++)
        if (strcmp(call->name, name) == 0 && call->version <= version && !is_hidden(name))
            memcpy(out, &call->function, sizeof *out);
    return CUDA_SUCCESS;
}

const struct provider soft_provider = {"soft", get_version, look_up, cause_of};

CUresult soft_cuGetErrorName(CUresult error, const char **out) {
    static const struct constant {
        const char *name;
        int value;
    } constants[] = {
#define CONSTANT(name, value) {#name, value},
#include "driver/constants.h"
#undef CONSTANT
    };
    for (const struct constant *constant = constants; constant < constants + COUNT_OF(constants); constant++)
        if (constant->value == (int)error && strncmp(constant->name, "CUDA_", 5) == 0) {
            *out = constant->name;
            return CUDA_SUCCESS;
        }
    return CUDA_ERROR_INVALID_VALUE;
}

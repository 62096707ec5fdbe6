/* The driver table. Every call to NVIDIA's driver or to the software device goes through it. */
#pragma once

#include "base/status.h"
#include "driver/types.h"

/* A source of driver calls. Every call but these is found through `look_up`. */
struct provider {
    const char *name;
    CUresult (*get_version)(int *out);
    CUresult (*look_up)(const char *name, void **out, int version, uint64_t flags, CUdriverProcAddressQueryResult *why);
    /* Says why this thread's last call gave a result, or gives "". NVIDIA's driver has no such call. */
    const char *(*explain)(CUresult result);
};

/* The software device, which src/soft defines. Only the loader uses it. */
extern const struct provider soft_provider;

struct driver {
#define CALL(need, name, version, ...) CUresult (*name)(__VA_ARGS__);
#include "driver/calls.h"
#undef CALL
    struct provider provider;
    int version;
};

/* The table never changes once driver_load has succeeded. Clean-up code calls through it directly, without DRIVER, so
 * that a failure there does not overwrite the thread's message. */
extern struct driver driver;

sn_status driver_load(void);

/* Whether the result means that a kernel has faulted. From then on, every call in the context returns that result. */
bool is_fault(CUresult result);
/* The same, for the result of querying an event or a stream. There, an unknown error means that the GPU has gone. */
static inline bool work_is_lost(CUresult result) {
    return is_fault(result) || result == CUDA_ERROR_UNKNOWN;
}
RARE void explain_fault(void);
#define fail_faulted() (explain_fault(), failure(SN_DEVICE_FAULT))

RARE sn_status driver_failed(CUresult result, const char *call);
RARE sn_status driver_lacks(const char *call);
/* Call this when `who`, which is other code such as dlopen, has failed. Returns SN_LIMIT if the process has no
 * descriptors to spare, since that is then the likely cause. */
sn_status require_descriptors(const char *who);
/* Call this before NVIDIA's driver or one of its contexts starts. With too few descriptors, that can hang or fail for
 * as long as the process lives. */
sn_status require_room_to_start(void);

static inline sn_status driver_check(CUresult result, const char *call) {
    return result == CUDA_SUCCESS ? SN_OK : failure(driver_failed(result, call));
}

/* Makes a driver call and gives an sn_status, with the message set on failure. */
#define DRIVER(call, ...) (driver.call ? driver_check(driver.call(__VA_ARGS__), #call) : failure(driver_lacks(#call)))

/* The driver refuses a wrong argument with many different codes. This turns them all into SN_INVALID_ARGUMENT and
 * appends a hint to the message. Any other status passes through. */
#define BLAME_ARGUMENT(status, ...)                                     \
    __extension__({                                                     \
        sn_status blamed = (status);                                    \
        blamed == SN_DRIVER_ERROR || blamed == SN_INVALID_ARGUMENT      \
            ? (explain_more(__VA_ARGS__), failure(SN_INVALID_ARGUMENT)) \
            : blamed;                                                   \
    })
/* BLAME_ARGUMENT for the import of a descriptor that should be one of CUDA's exports. */
sn_status imported_from(int fd, sn_status status);

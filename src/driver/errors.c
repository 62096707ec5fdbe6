/* Turns the driver's error codes into statuses and messages. */
#include <errno.h>

#include "base/process.h"
#include "driver/driver.h"
#include "driver/file_signal.h"

// clang-format off
static const CUresult faults[] = {
    CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_LAUNCH_TIMEOUT, CUDA_ERROR_ASSERT, CUDA_ERROR_TENSOR_MEMORY_LEAK,
    CUDA_ERROR_ECC_UNCORRECTABLE, CUDA_ERROR_NVLINK_UNCORRECTABLE, CUDA_ERROR_CONTAINED, CUDA_ERROR_EXTERNAL_DEVICE,
    CUDA_ERROR_MPS_CLIENT_TERMINATED, CUDA_ERROR_CONTEXT_IS_DESTROYED, CUDA_ERROR_DEINITIALIZED};
// clang-format on

bool is_fault(CUresult result) {
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        if (result == faults[i])
            return true;
    return result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED;
}

static const char *provider_cause(CUresult result) {
    return driver.provider.explain ? driver.provider.explain(result) : "";
}

void explain_fault(void) {
    const char *cause = provider_cause(CUDA_ERROR_LAUNCH_FAILED);
    explain("a kernel has faulted, and the device is lost to this process; restart it%s%s",
            *cause ? ". The fault: " : "", cause);
}

static sn_status explain_code(CUresult result) {
    if (is_fault(result))
        return fail_faulted();
    if (result == CUDA_ERROR_STREAM_CAPTURE_UNJOINED)
        return fail(
            SN_INVALID_ARGUMENT,
            "a stream forked from the capture and was not joined back; wait for an event that is recorded on it");
    if (result >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED && result <= CUDA_ERROR_CAPTURED_EVENT)
        return fail(SN_IN_USE, "a capture does not allow this, and may be ruined");
    switch (result) {
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
        return fail(SN_NO_DRIVER, "libcuda.so.1 does not match the kernel module; reboot, or check LD_LIBRARY_PATH");
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_HANDLE:
        return fail(SN_INVALID_ARGUMENT, "the driver refused an argument");
    case CUDA_ERROR_OUT_OF_MEMORY:
        return fail(SN_OUT_OF_MEMORY, "the driver is out of memory");
    case CUDA_ERROR_NOT_INITIALIZED: /* sennet always calls cuInit, so only a forked child gets this. */
        return fail(SN_FORKED,
                    "CUDA could not start, most likely since this process was forked after it had, and it does not "
                    "survive a fork; fork before the first use, or start the child with exec or spawn");
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
        return fail(SN_IN_USE, "the GPU admits one process, or none; sharing needs nvidia-smi's default compute mode");
    case CUDA_ERROR_TOO_MANY_PEERS:
        return fail(SN_LIMIT, "the device has as many peers as it can; end its access to another first");
    case CUDA_ERROR_MAP_FAILED:
        return fail(SN_SYSTEM_ERROR,
                    "the driver cannot map the memory; legacy handles may not cross between namespaces");
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
    case CUDA_ERROR_JIT_COMPILATION_DISABLED:
        return fail(SN_UNSUPPORTED, "the driver's PTX compiler is missing or turned off; load a cubin for this device");
    case CUDA_ERROR_STUB_LIBRARY:
        return fail(SN_NO_DRIVER, "libcuda.so.1 is the toolkit's stub; take its folder out of LD_LIBRARY_PATH");
    case CUDA_ERROR_NO_DEVICE:
        return fail(SN_NO_DEVICE, "the driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_INVALID_SOURCE:
        return fail(SN_INVALID_ARGUMENT, "the driver cannot load the binary");
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
        return fail(SN_UNSUPPORTED, "the binary has no code for this device; build it for this one");
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
        return fail(SN_UNSUPPORTED, "the PTX is newer than the driver; update the driver or use an older nvcc");
    case CUDA_ERROR_NOT_FOUND:
        return fail(SN_NOT_FOUND, "nothing has that name");
    case CUDA_ERROR_NOT_READY:
        return fail(SN_TIMEOUT, "the work has not finished");
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
        return fail(SN_LIMIT, "the block needs more registers than the device has; use fewer threads in it");
    case CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE:
        return fail(SN_LIMIT, "a cooperative grid must fit on the device at once; see sn_kernel_occupancy");
    case CUDA_ERROR_INVALID_CLUSTER_SIZE:
        return fail(SN_INVALID_ARGUMENT, "the cluster is too large, or does not divide the grid");
    case CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED:
        return fail(SN_IN_USE, "some of that memory is pinned already");
    case CUDA_ERROR_INVALID_GRAPHICS_CONTEXT:
        return fail(SN_INVALID_ARGUMENT, "this needs the OpenGL context; make it current on this thread");
    case CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION:
        return fail(SN_LIMIT, "the device cannot be split that way; ask for fewer multiprocessors");
    case CUDA_ERROR_NOT_PERMITTED:
        return fail(SN_DENIED, "the driver does not permit this");
    case CUDA_ERROR_NOT_SUPPORTED:
    case CUDA_ERROR_UNSUPPORTED_LIMIT:
    case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED:
        return fail(SN_UNSUPPORTED, "this device or driver does not support it");
    default:
        return fail(SN_DRIVER_ERROR, "the driver failed");
    }
}

/* The driver has no code for running into a limit of the process. It gives a vague one, and may leave errno set. This
 * gives the errno of the limit behind a failure, or 0 if there seems to be none. */
static int limit_behind(CUresult result) {
    int code = errno;
    if (code == EFBIG && file_signal_is_pending())
        return EFBIG;
    switch (result) {
    case CUDA_ERROR_OPERATING_SYSTEM:
        if (code == EMFILE || code == ENFILE || code == EFBIG)
            return code;
        return descriptors_are_exhausted() ? EMFILE : code == EAGAIN ? EAGAIN : 0;
    case CUDA_ERROR_OUT_OF_MEMORY:
    case CUDA_ERROR_MAP_FAILED:
    case CUDA_ERROR_UNKNOWN:
    case CUDA_ERROR_NO_DEVICE:
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
        return descriptors_are_exhausted() ? EMFILE : 0;
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_HANDLE:
    case CUDA_ERROR_INVALID_DEVICE:
        return code == EMFILE && descriptors_are_exhausted() ? EMFILE : 0;
    default:
        return 0;
    }
}

sn_status driver_failed(CUresult result, const char *call) {
    errno = limit_behind(result);
    sn_status status = errno ? fail_errno("the driver ran into a limit of this process") : explain_code(result);
    if (!is_fault(result) && *provider_cause(result))
        explain("%s", provider_cause(result));
    const char *name = NULL;
    if (!driver.cuGetErrorName || driver.cuGetErrorName(result, &name) != CUDA_SUCCESS || !name)
        name = "error";
    explain_more(" (%s: %s %u)", call, name, result);
    return status;
}

sn_status require_descriptors(const char *who) {
    if (!descriptors_are_exhausted())
        return SN_OK;
    return fail(SN_LIMIT, "%s ran out of descriptors; raise the limit on open files (ulimit -n)", who);
}

sn_status require_room_to_start(void) {
    enum { NEEDED = 40 };
    if (!descriptors_are_fewer_than(NEEDED))
        return SN_OK;
    return fail(SN_LIMIT, "CUDA needs %d free descriptors to start; raise the limit on open files (ulimit -n)", NEEDED);
}

sn_status driver_lacks(const char *call) {
    return fail(SN_UNSUPPORTED,
                "this needs %s, which the \"%s\" driver (CUDA %d.%d) lacks; use a GPU with a current driver", call,
                driver.provider.name, driver.version / 1000, driver.version % 1000 / 10);
}

sn_status imported_from(int fd, sn_status status) {
    return BLAME_ARGUMENT(status, "; descriptor %d is not one that CUDA exported for this", fd);
}

#include "stand_ins.h"

struct stand_in stand_in;
static __typeof__(driver.cuMemcpy3DAsync) real_copy;

static CUresult may_fail(void) {
    return driver.cuDeviceGetCount(&(int){0});
}

static CUresult make(void *out, atomic_int *alive) {
    CUevent token;
    CUresult result = driver.cuEventCreate(&token, 0);
    if (result != CUDA_SUCCESS)
        return result;
    memcpy(out, &token, sizeof(CUevent));
    ++*alive;
    return CUDA_SUCCESS;
}

static CUresult destroy(void *token, atomic_int *alive) {
    CHECK(driver.cuEventDestroy(token) == CUDA_SUCCESS && --*alive >= 0);
    return CUDA_SUCCESS;
}

static CUresult import(void *out, int fd, atomic_int *alive) {
    CUresult result = stand_in.refuses_imports ? CUDA_ERROR_UNKNOWN : make(out, alive);
    CHECK(fcntl(fd, F_GETFD) == FD_CLOEXEC);
    if (result == CUDA_SUCCESS || stand_in.reuses_refused > 0)
        CHECK(close(fd) == 0);
    if (stand_in.reuses_refused > 0)
        stand_in.reused = dup2(stand_in.reuses_refused, fd);
    return result;
}

static CUresult find_level(CUarray *out, void *whole, unsigned level) {
    *out = to_pointer(to_address(whole) + level);
    return may_fail();
}

static CUresult gl_call(atomic_int *count, int change) {
    CUresult result = stand_in.lacks_gl_context ? CUDA_ERROR_INVALID_GRAPHICS_CONTEXT : may_fail();
    CHECK(result != CUDA_SUCCESS || atomic_fetch_add(count, change) + change >= 0);
    return result;
}

static CUresult register_gl(CUgraphicsResource *out) {
    CUdeviceptr memory = 0;
    CUresult result = driver.cuMemAlloc(&memory, KiB);
    *out = to_pointer(memory);
    stand_in.registrations += result == CUDA_SUCCESS;
    return result;
}

static CUresult unregister_gl(CUgraphicsResource resource) {
    CUresult result = gl_call(&stand_in.registrations, -1);
    return result ? result : driver.cuMemFree(to_address(resource));
}

static CUresult split(CUdevResource *groups, unsigned *count, CUdevResource *rest, unsigned size) {
    *count = (unsigned)smaller(*count, 32 / size);
    for (unsigned i = 0; i < *count; i++)
        groups[i].sm.smCount = size;
    rest->sm.smCount = 32 - *count * size;
    return may_fail();
}

static CUresult copy(const CUDA_MEMCPY3D *box, CUstream on) {
    if (!box->srcArray && !box->dstArray)
        return real_copy(box, on);
    stand_in.copy = *box;
    return may_fail();
}

static atomic_int allocations;

// clang-format off
#define STAND_INS(X) \
    X(cuMipmappedArrayCreate, make(out, &stand_in.arrays), CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *d, unsigned n) \
    X(cuMipmappedArrayDestroy, destroy(array, &stand_in.arrays), CUmipmappedArray array) \
    X(cuMipmappedArrayGetLevel, find_level(out, array, level), CUarray *out, CUmipmappedArray array, unsigned level) \
    X(cuArray3DGetDescriptor, (*out = (CUDA_ARRAY3D_DESCRIPTOR){8, 8, 0, CU_AD_FORMAT_HALF, 4}, may_fail()), CUDA_ARRAY3D_DESCRIPTOR *out, CUarray array) \
    X(cuTexObjectCreate, make(out, &stand_in.texture_objects), CUtexObject *out, const CUDA_RESOURCE_DESC *m, const CUDA_TEXTURE_DESC *s, const CUDA_RESOURCE_VIEW_DESC *v) \
    X(cuTexObjectDestroy, destroy(to_pointer(texture), &stand_in.texture_objects), CUtexObject texture) \
    X(cuSurfObjectCreate, make(out, &stand_in.texture_objects), CUsurfObject *out, const CUDA_RESOURCE_DESC *m) \
    X(cuSurfObjectDestroy, destroy(to_pointer(surface), &stand_in.texture_objects), CUsurfObject surface) \
    X(cuImportExternalMemory, import(out, d->handle.fd, &allocations), CUexternalMemory *out, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *d) \
    X(cuDestroyExternalMemory, destroy(memory, &allocations), CUexternalMemory memory) \
    X(cuExternalMemoryGetMappedBuffer, driver.cuMemAlloc(out, d->size), CUdeviceptr *out, CUexternalMemory m, const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *d) \
    X(cuExternalMemoryGetMappedMipmappedArray, make(out, &stand_in.arrays), CUmipmappedArray *out, CUexternalMemory m, const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC *d) \
    X(cuImportExternalSemaphore, import(out, d->handle.fd, &stand_in.semaphores), CUexternalSemaphore *out, const CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC *d) \
    X(cuDestroyExternalSemaphore, destroy(semaphore, &stand_in.semaphores), CUexternalSemaphore semaphore) \
    X(cuSignalExternalSemaphoresAsync, may_fail(), const CUexternalSemaphore *s, const CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS *v, unsigned n, CUstream on) \
    X(cuWaitExternalSemaphoresAsync, may_fail(), const CUexternalSemaphore *s, const CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS *v, unsigned n, CUstream on) \
    X(cuGraphicsGLRegisterBuffer, register_gl(out), CUgraphicsResource *out, unsigned name, unsigned flags) \
    X(cuGraphicsGLRegisterImage, register_gl(out), CUgraphicsResource *out, unsigned name, unsigned target, unsigned flags) \
    X(cuGraphicsUnregisterResource, unregister_gl(r), CUgraphicsResource r) \
    X(cuGraphicsMapResources, gl_call(&stand_in.mappings, 1), unsigned n, CUgraphicsResource *r, CUstream on) \
    X(cuGraphicsUnmapResources, gl_call(&stand_in.mappings, -1), unsigned n, CUgraphicsResource *r, CUstream on) \
    X(cuGraphicsResourceGetMappedPointer, (*out = to_address(r), *size = KiB, may_fail()), CUdeviceptr *out, size_t *size, CUgraphicsResource r) \
    X(cuGraphicsResourceGetMappedMipmappedArray, (*out = (void *)r, may_fail()), CUmipmappedArray *out, CUgraphicsResource r) \
    X(cuGraphicsSubResourceGetMappedArray, level < 2 ? find_level(out, r, level) : CUDA_ERROR_INVALID_VALUE, CUarray *out, CUgraphicsResource r, unsigned layer, unsigned level) \
    X(cuDeviceGetDevResource, (out->sm.smCount = 32, may_fail()), CUdevice d, CUdevResource *out, CUdevResourceType type) \
    X(cuDevSmResourceSplitByCount, split(out, n, rest, (least + 7) / 8 * 8), CUdevResource *out, unsigned *n, const CUdevResource *whole, CUdevResource *rest, unsigned flags, unsigned least) \
    X(cuDevResourceGenerateDesc, (*out = NULL, may_fail()), CUdevResourceDesc *out, CUdevResource *groups, unsigned n) \
    X(cuGreenCtxCreate, make(out, &stand_in.partitions), CUgreenCtx *out, CUdevResourceDesc what, CUdevice d, unsigned flags) \
    X(cuGreenCtxDestroy, destroy(context, &stand_in.partitions), CUgreenCtx context) \
    X(cuGreenCtxStreamCreate, driver.cuStreamCreateWithPriority(out, flags, priority), CUstream *out, CUgreenCtx context, unsigned flags, int priority)
// clang-format on

#define DEFINE(call, answer, ...)             \
    static CUresult for_##call(__VA_ARGS__) { \
        return answer;                        \
    }
STAND_INS(DEFINE)

void use_stand_ins(void) {
#define INSTALL(call, ...) driver.call = for_##call;
    STAND_INS(INSTALL)
    real_copy = driver.cuMemcpy3DAsync;
    driver.cuMemcpy3DAsync = copy;
}

bool has_stand_in(const char *call) {
#define NAME(call, ...) " " #call " "
    char wanted[80];
    snprintf(wanted, sizeof wanted, " %s ", call);
    return strstr(STAND_INS(NAME), wanted);
}

static bool registering_leaves_none(void) {
    sn_gl gl;
    OK(sn_gl_register_buffer(device, 1, NULL, &gl));
    OK(sn_gl_unregister(gl, 0));
    return stand_in.registrations == 0;
}

void finish_gl_releases(void) {
    EVENTUALLY(registering_leaves_none());
    EQUAL(stand_in.mappings, 0);
}

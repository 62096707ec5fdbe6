/* Records which of the driver's objects are alive, on any driver. It replaces each entry of the driver table that makes
 * or destroys an object with a wrapper that also edits a list. Objects that other code makes through its own pointers
 * to the driver, and those that the driver makes for itself, are never listed. */
#include "harness.h"

enum kind {
    STREAM,
    EVENT,
    MEMORY,
    PINNED,
    REGISTERED,
    OPENED,
    POOL,
    RANGE,
    PHYSICAL,
    MAPPING,
    LIBRARY,
    GRAPH,
    EXECUTABLE,
    ARRAY,
    TEXTURE,
    SURFACE,
    EXTERNAL,
    SEMAPHORE,
    GRAPHICS,
    PARTITION
};

/* The list is static because tests count the heap's allocations and make them fail. */
static struct record {
    enum kind kind;
    uint64_t handle;
    const char *made_by;
} records[1 << 17];
static size_t record_count;
static pthread_mutex_t records_lock = PTHREAD_MUTEX_INITIALIZER;
static struct driver real;

static void remove_record(enum kind kind, uint64_t handle) {
    LOCK(&records_lock);
    for (size_t i = record_count; i-- > 0;)
        if (records[i].kind == kind && records[i].handle == handle) {
            records[i] = records[--record_count];
            return;
        }
}

static void add_record(enum kind kind, uint64_t handle, const char *made_by) {
    if (strcmp(made_by, "cuMemPoolImportPointer") == 0) /* One free ends every import of a pointer. */
        remove_record(kind, handle);
    LOCK(&records_lock);
    CHECK(record_count < COUNT_OF(records));
    records[record_count++] = (struct record){kind, handle, made_by};
}

/* Each row has the call, the kind of object, the object's handle, the parameters and the arguments. */
// clang-format off
#define WRAPPED_CALLS(MAKES, DESTROYS) \
    MAKES(cuStreamCreateWithPriority, STREAM, *out, (CUstream *out, unsigned a, int b), (out, a, b)) \
    MAKES(cuGreenCtxStreamCreate, STREAM, *out, (CUstream *out, CUgreenCtx a, unsigned b, int c), (out, a, b, c)) \
    DESTROYS(cuStreamDestroy, STREAM, it, (CUstream it), (it)) \
    MAKES(cuEventCreate, EVENT, *out, (CUevent *out, unsigned a), (out, a)) \
    MAKES(cuIpcOpenEventHandle, EVENT, *out, (CUevent *out, CUipcEventHandle a), (out, a)) \
    DESTROYS(cuEventDestroy, EVENT, it, (CUevent it), (it)) \
    MAKES(cuMemAlloc, MEMORY, *out, (CUdeviceptr *out, size_t a), (out, a)) \
    MAKES(cuMemAllocManaged, MEMORY, *out, (CUdeviceptr *out, size_t a, unsigned b), (out, a, b)) \
    MAKES(cuMemAllocFromPoolAsync, MEMORY, *out, (CUdeviceptr *out, size_t a, CUmemoryPool b, CUstream c), (out, a, b, c)) \
    MAKES(cuMemPoolImportPointer, MEMORY, *out, (CUdeviceptr *out, CUmemoryPool a, CUmemPoolPtrExportData *b), (out, a, b)) \
    MAKES(cuExternalMemoryGetMappedBuffer, MEMORY, *out, (CUdeviceptr *out, CUexternalMemory a, const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *b), (out, a, b)) \
    DESTROYS(cuMemFree, MEMORY, it, (CUdeviceptr it), (it)) \
    DESTROYS(cuMemFreeAsync, MEMORY, it, (CUdeviceptr it, CUstream a), (it, a)) \
    MAKES(cuMemHostAlloc, PINNED, *out, (void **out, size_t a, unsigned b), (out, a, b)) \
    DESTROYS(cuMemFreeHost, PINNED, it, (void *it), (it)) \
    MAKES(cuMemHostRegister, REGISTERED, it, (void *it, size_t a, unsigned b), (it, a, b)) \
    DESTROYS(cuMemHostUnregister, REGISTERED, it, (void *it), (it)) \
    MAKES(cuIpcOpenMemHandle, OPENED, *out, (CUdeviceptr *out, CUipcMemHandle a, unsigned b), (out, a, b)) \
    DESTROYS(cuIpcCloseMemHandle, OPENED, it, (CUdeviceptr it), (it)) \
    MAKES(cuMemPoolCreate, POOL, *out, (CUmemoryPool *out, const CUmemPoolProps *a), (out, a)) \
    MAKES(cuMemPoolImportFromShareableHandle, POOL, *out, (CUmemoryPool *out, void *a, CUmemAllocationHandleType b, unsigned long long c), (out, a, b, c)) \
    DESTROYS(cuMemPoolDestroy, POOL, it, (CUmemoryPool it), (it)) \
    MAKES(cuMemAddressReserve, RANGE, *out, (CUdeviceptr *out, size_t a, size_t b, CUdeviceptr c, unsigned long long d), (out, a, b, c, d)) \
    DESTROYS(cuMemAddressFree, RANGE, it, (CUdeviceptr it, size_t a), (it, a)) \
    MAKES(cuMemCreate, PHYSICAL, *out, (CUmemGenericAllocationHandle *out, size_t a, const CUmemAllocationProp *b, unsigned long long c), (out, a, b, c)) \
    MAKES(cuMemRetainAllocationHandle, PHYSICAL, *out, (CUmemGenericAllocationHandle *out, void *a), (out, a)) \
    MAKES(cuMemImportFromShareableHandle, PHYSICAL, *out, (CUmemGenericAllocationHandle *out, void *a, CUmemAllocationHandleType b), (out, a, b)) \
    DESTROYS(cuMemRelease, PHYSICAL, it, (CUmemGenericAllocationHandle it), (it)) \
    MAKES(cuMemMap, MAPPING, it, (CUdeviceptr it, size_t a, size_t b, CUmemGenericAllocationHandle c, unsigned long long d), (it, a, b, c, d)) \
    DESTROYS(cuMemUnmap, MAPPING, it, (CUdeviceptr it, size_t a), (it, a)) \
    MAKES(cuLibraryLoadData, LIBRARY, *out, (CUlibrary *out, const void *a, CUjit_option *b, void **c, unsigned d, CUlibraryOption *e, void **f, unsigned g), (out, a, b, c, d, e, f, g)) \
    DESTROYS(cuLibraryUnload, LIBRARY, it, (CUlibrary it), (it)) \
    MAKES(cuGraphCreate, GRAPH, *out, (CUgraph *out, unsigned a), (out, a)) \
    MAKES(cuGraphClone, GRAPH, *out, (CUgraph *out, CUgraph a), (out, a)) \
    MAKES(cuStreamEndCapture, GRAPH, *out, (CUstream a, CUgraph *out), (a, out)) \
    DESTROYS(cuGraphDestroy, GRAPH, it, (CUgraph it), (it)) \
    MAKES(cuGraphInstantiateWithFlags, EXECUTABLE, *out, (CUgraphExec *out, CUgraph a, unsigned long long b), (out, a, b)) \
    DESTROYS(cuGraphExecDestroy, EXECUTABLE, it, (CUgraphExec it), (it)) \
    MAKES(cuMipmappedArrayCreate, ARRAY, *out, (CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *a, unsigned b), (out, a, b)) \
    MAKES(cuExternalMemoryGetMappedMipmappedArray, ARRAY, *out, (CUmipmappedArray *out, CUexternalMemory a, const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC *b), (out, a, b)) \
    DESTROYS(cuMipmappedArrayDestroy, ARRAY, it, (CUmipmappedArray it), (it)) \
    MAKES(cuTexObjectCreate, TEXTURE, *out, (CUtexObject *out, const CUDA_RESOURCE_DESC *a, const CUDA_TEXTURE_DESC *b, const CUDA_RESOURCE_VIEW_DESC *c), (out, a, b, c)) \
    DESTROYS(cuTexObjectDestroy, TEXTURE, it, (CUtexObject it), (it)) \
    MAKES(cuSurfObjectCreate, SURFACE, *out, (CUsurfObject *out, const CUDA_RESOURCE_DESC *a), (out, a)) \
    DESTROYS(cuSurfObjectDestroy, SURFACE, it, (CUsurfObject it), (it)) \
    MAKES(cuImportExternalMemory, EXTERNAL, *out, (CUexternalMemory *out, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *a), (out, a)) \
    DESTROYS(cuDestroyExternalMemory, EXTERNAL, it, (CUexternalMemory it), (it)) \
    MAKES(cuImportExternalSemaphore, SEMAPHORE, *out, (CUexternalSemaphore *out, const CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC *a), (out, a)) \
    DESTROYS(cuDestroyExternalSemaphore, SEMAPHORE, it, (CUexternalSemaphore it), (it)) \
    MAKES(cuGraphicsGLRegisterBuffer, GRAPHICS, *out, (CUgraphicsResource *out, unsigned a, unsigned b), (out, a, b)) \
    MAKES(cuGraphicsGLRegisterImage, GRAPHICS, *out, (CUgraphicsResource *out, unsigned a, unsigned b, unsigned c), (out, a, b, c)) \
    DESTROYS(cuGraphicsUnregisterResource, GRAPHICS, it, (CUgraphicsResource it), (it)) \
    MAKES(cuGreenCtxCreate, PARTITION, *out, (CUgreenCtx *out, CUdevResourceDesc a, CUdevice b, unsigned c), (out, a, b, c)) \
    DESTROYS(cuGreenCtxDestroy, PARTITION, it, (CUgreenCtx it), (it))
// clang-format on

#define DEFINE_MAKER(call, kind, handle, parameters, arguments) \
    static CUresult wrapped_##call parameters {                 \
        CUresult result = real.call arguments;                  \
        if (result == CUDA_SUCCESS)                             \
            add_record(kind, (uint64_t)(handle), #call);        \
        return result;                                          \
    }

/* The record goes first, since another thread may be given the same handle at once. It goes even if the call fails, as
 * every call does after a kernel has faulted. */
#define DEFINE_DESTROYER(call, kind, handle, parameters, arguments) \
    static CUresult wrapped_##call parameters {                     \
        remove_record(kind, (uint64_t)(handle));                    \
        return real.call arguments;                                 \
    }
WRAPPED_CALLS(DEFINE_MAKER, DEFINE_DESTROYER)

void record_driver_objects(void) {
    if (real.cuInit)
        return;
    real = driver;
#define INSTALL(call, ...) driver.call = real.call ? wrapped_##call : NULL;
    WRAPPED_CALLS(INSTALL, INSTALL)
}

void forget_driver_objects(void) {
    LOCK(&records_lock);
    record_count = 0;
}

const char *maker_of_live_object(const char *except) {
    remove_record(REGISTERED, to_address(staging_buffer)); /* The library keeps it for good. */
    LOCK(&records_lock);
    for (size_t i = 0; i < record_count; i++)
        if (!except || strcmp(records[i].made_by, except) != 0)
            return records[i].made_by;
    return NULL;
}

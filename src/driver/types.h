/* The driver's types that we use. NVIDIA's headers may not be redistributed and we build without them, so these are our
 * own declarations of the same layouts. A test holds them against the toolkit's header. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
#define CONSTANT(name, value) name = (value),
#include "driver/constants.h"
#undef CONSTANT
};

/* Enumerations are passed as their underlying type. */
typedef unsigned CUresult, CUdevice_attribute, CUdriverProcAddressQueryResult, CUjit_option, CUlibraryOption,
    CUmemAccess_flags, CUmemAllocationGranularity_flags, CUmemAllocationHandleType, CUmemPool_attribute,
    CUpointer_attribute, CUstreamCaptureMode, CUstreamCaptureStatus, CUlimit, CUmem_advise, CUfunction_attribute,
    CUgraphNodeType, CUlaunchAttributeID;

typedef int CUdevice;
typedef unsigned long long CUdeviceptr, CUmemGenericAllocationHandle;
typedef void (*CUhostFn)(void *);

/* Only the software device completes these structs. */
typedef struct cu_context *CUcontext;
typedef struct cu_stream *CUstream;
typedef struct cu_event *CUevent;
typedef struct cu_pool *CUmemoryPool;
typedef struct cu_library *CUlibrary, *CUmodule;
typedef struct cu_kernel *CUkernel, *CUfunction;
typedef struct cu_graph *CUgraph, *CUgraphExec;
typedef struct cu_node *CUgraphNode;

#define CU_STREAM_LEGACY ((CUstream)1)
#define CU_STREAM_PER_THREAD ((CUstream)2)

typedef struct {
    char bytes[16];
} CUuuid;

typedef struct {
    char reserved[64];
} CUipcMemHandle, CUipcEventHandle, CUmemPoolPtrExportData;

typedef struct {
    unsigned type;
    int id;
} CUmemLocation;

typedef struct {
    CUmemLocation location;
    CUmemAccess_flags flags;
} CUmemAccessDesc;

typedef struct {
    unsigned type;
    CUmemAllocationHandleType requestedHandleTypes;
    CUmemLocation location;
    void *unused_pointer;
    struct {
        unsigned char compressionType, gpuDirectRDMACapable, unused[6];
    } allocFlags;
} CUmemAllocationProp;

typedef struct {
    unsigned allocType;
    CUmemAllocationHandleType handleTypes;
    CUmemLocation location;
    void *unused_pointer;
    size_t maxSize;
    unsigned char unused_bytes[56];
} CUmemPoolProps;

typedef struct {
    size_t unused_source_origin[4];
    unsigned srcMemoryType;
    const void *srcHost;
    CUdeviceptr srcDevice;
    void *unused_source_array[2];
    size_t srcPitch, srcHeight;
    size_t unused_target_origin[4];
    unsigned dstMemoryType;
    void *dstHost;
    CUdeviceptr dstDevice;
    void *unused_target_array[2];
    size_t dstPitch, dstHeight;
    size_t WidthInBytes, Height, Depth;
} CUDA_MEMCPY3D;

/* Writes have the same layout as waits. */
typedef union {
    struct {
        unsigned operation;
        CUdeviceptr address;
        union {
            uint32_t value;
            uint64_t value64;
        };
        unsigned flags;
    } waitValue;
    uint64_t unused_words[6];
} CUstreamBatchMemOpParams;

typedef union {
    uint64_t unused_words[8];
    int cooperative, priority;
    struct {
        unsigned x, y, z;
    } clusterDim;
} CUlaunchAttributeValue;

typedef struct {
    CUlaunchAttributeID id;
    CUlaunchAttributeValue value;
} CUlaunchAttribute;

typedef struct {
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    CUstream hStream;
    CUlaunchAttribute *attrs;
    unsigned numAttrs;
} CUlaunchConfig;

/* Every byte that a node's kind does not use must be zero. */
typedef struct {
    CUgraphNodeType type;
    int unused_head[3];
    union {
        uint64_t unused_words[30];
        struct {
            CUfunction func;
            unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
            void **kernelParams;
        } kernel;
        struct {
            int unused_flags[2];
            CUcontext copyCtx;
            CUDA_MEMCPY3D copyParams;
        } memcpy;
        struct {
            CUdeviceptr dst;
            size_t pitch;
            unsigned value, elementSize;
            size_t width, height;
            CUcontext ctx;
        } memset;
        struct {
            CUhostFn fn;
            void *userData;
        } host;
        struct {
            CUgraph graph;
        } graph;
        struct {
            CUevent event;
        } eventWait; /* and records */
        struct {
            CUmemPoolProps poolProps;
            size_t unused_access[2], bytesize;
            CUdeviceptr dptr;
        } alloc;
        struct {
            CUdeviceptr dptr;
        } free;
        struct {
            uint64_t handle;
            unsigned type, size;
            CUgraph *phGraph_out;
            CUcontext ctx;
        } conditional;
    };
} CUgraphNodeParams;

typedef struct {
    unsigned result;
    CUgraphNode unused_nodes[2];
} CUgraphExecUpdateResultInfo;

/* Host and device share one address space, so an address converts either way. */
static inline void *to_pointer(CUdeviceptr address) {
    return (void *)(uintptr_t)address;
}
static inline CUdeviceptr to_address(const void *pointer) {
    return (uintptr_t)pointer;
}

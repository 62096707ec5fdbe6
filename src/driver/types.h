/* The driver's types that sennet uses. NVIDIA's headers may not be redistributed and sennet builds without them, so
 * these are our own declarations of the same layouts. A test compares them with the toolkit's header. */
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
    CUgraphNodeType, CUlaunchAttributeID, CUdevResourceType;

typedef int CUdevice;
typedef unsigned long long CUdeviceptr, CUmemGenericAllocationHandle, CUtexObject, CUsurfObject;
typedef void (*CUhostFn)(void *);

/* Only the software device defines these structs. To all other code they are opaque. */
typedef struct cu_context *CUcontext;
typedef struct cu_stream *CUstream;
typedef struct cu_event *CUevent;
typedef struct cu_pool *CUmemoryPool;
typedef struct cu_library *CUlibrary, *CUmodule;
typedef struct cu_kernel *CUkernel, *CUfunction;
typedef struct cu_graph *CUgraph, *CUgraphExec;
typedef struct cu_node *CUgraphNode;

/* These structs are opaque everywhere. */
typedef struct cu_level *CUarray;
typedef struct cu_array *CUmipmappedArray;
typedef struct cu_view CUDA_RESOURCE_VIEW_DESC;
typedef struct cu_external_memory *CUexternalMemory;
typedef struct cu_semaphore *CUexternalSemaphore;
typedef struct cu_graphics *CUgraphicsResource;
typedef struct cu_green_context *CUgreenCtx;
typedef struct cu_description *CUdevResourceDesc;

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
    size_t srcXInBytes, srcY, srcZ, unused_source_level;
    unsigned srcMemoryType;
    const void *srcHost;
    CUdeviceptr srcDevice;
    CUarray srcArray;
    void *unused_source_pointer;
    size_t srcPitch, srcHeight;
    size_t dstXInBytes, dstY, dstZ, unused_target_level;
    unsigned dstMemoryType;
    void *dstHost;
    CUdeviceptr dstDevice;
    CUarray dstArray;
    void *unused_target_pointer;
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

typedef struct {
    CUfunction func;
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void **kernelParams, **extra;
    CUkernel kern;
    CUcontext ctx;
} CUDA_KERNEL_NODE_PARAMS;

typedef struct {
    CUdeviceptr dst;
    size_t pitch;
    unsigned value, elementSize;
    size_t width, height;
} CUDA_MEMSET_NODE_PARAMS;

/* Every byte that a node's kind does not use must be zero. */
typedef struct {
    CUgraphNodeType type;
    int unused_head[3];
    union {
        uint64_t unused_words[30];
        CUDA_KERNEL_NODE_PARAMS kernel;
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
        } eventWait; /* also for a node that records an event */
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

typedef struct {
    size_t Width, Height, Depth;
    unsigned Format, NumChannels, Flags;
} CUDA_ARRAY3D_DESCRIPTOR;

typedef struct {
    unsigned resType;
    union {
        uint64_t unused_words[16];
        struct {
            CUarray hArray;
        } array;
        struct {
            CUmipmappedArray hMipmappedArray;
        } mipmap;
        struct {
            CUdeviceptr devPtr;
            unsigned format, numChannels;
            size_t sizeInBytes;
        } linear;
        struct {
            CUdeviceptr devPtr;
            unsigned format, numChannels;
            size_t width, height, pitchInBytes;
        } pitch2D;
    } res;
    unsigned unused_flags;
} CUDA_RESOURCE_DESC;

typedef struct {
    unsigned addressMode[3], filterMode, flags, maxAnisotropy, mipmapFilterMode;
    float mipmapLevelBias, minMipmapLevelClamp, maxMipmapLevelClamp, borderColor[4];
    unsigned unused_words[12];
} CUDA_TEXTURE_DESC;

typedef struct {
    unsigned type;
    union {
        int fd;
        void *unused_pointers[2];
    } handle;
    unsigned long long size;
    unsigned flags, unused_words[16];
} CUDA_EXTERNAL_MEMORY_HANDLE_DESC;

typedef struct {
    unsigned long long offset, size;
    unsigned unused_words[17];
} CUDA_EXTERNAL_MEMORY_BUFFER_DESC;

typedef struct {
    unsigned long long offset;
    CUDA_ARRAY3D_DESCRIPTOR arrayDesc;
    unsigned numLevels, unused_words[16];
} CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC;

typedef struct {
    unsigned type;
    union {
        int fd;
        void *unused_pointers[2];
    } handle;
    unsigned unused_words[17];
} CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC;

typedef struct {
    struct {
        struct {
            unsigned long long value;
        } fence;
    } params;
    unsigned unused_words[34];
} CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS, CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS;

/* The driver fills this struct, and sennet only reads it and passes it back. */
typedef struct {
    unsigned unused_head[24];
    struct {
        unsigned smCount;
    } sm;
    unsigned unused_tail[11];
} CUdevResource;

/* Host and device share one address space, so an address converts either way. */
static inline void *to_pointer(CUdeviceptr address) {
    return (void *)(uintptr_t)address;
}
static inline CUdeviceptr to_address(const void *pointer) {
    return (uintptr_t)pointer;
}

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
    CUpointer_attribute, CUstreamCaptureMode, CUstreamCaptureStatus;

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
typedef struct cu_graph *CUgraph;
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
    unsigned char unused_flags[8];
} CUmemAllocationProp;

typedef struct {
    unsigned allocType;
    CUmemAllocationHandleType handleTypes;
    CUmemLocation location;
    void *unused_pointer;
    size_t maxSize;
    unsigned char unused_bytes[56];
} CUmemPoolProps;

/* Host and device share one address space, so an address converts either way. */
static inline void *to_pointer(CUdeviceptr address) {
    return (void *)(uintptr_t)address;
}
static inline CUdeviceptr to_address(const void *pointer) {
    return (uintptr_t)pointer;
}

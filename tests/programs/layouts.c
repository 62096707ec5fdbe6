/* Compiled twice: here with our declarations, and inside declarations.c with the toolkit's. */
#ifndef LAYOUTS
#include "driver/types.h"
#define LAYOUTS our_layouts
#endif

struct layout {
    const char *what;
    size_t values[2];
};

#define TYPE(type)                       \
    {                                    \
#type, {                         \
            sizeof(type), _Alignof(type) \
        }                                \
    }
#define FIELD(type, field)                                    \
    {                                                         \
#type "." #field, {                                   \
            sizeof(((type *)0)->field), offsetof(type, field) \
        }                                                     \
    }

const struct layout LAYOUTS[] = {TYPE(CUresult),
                                 TYPE(CUdevice),
                                 TYPE(CUdeviceptr),
                                 TYPE(CUmemGenericAllocationHandle),
                                 TYPE(CUdevice_attribute),
                                 TYPE(CUdriverProcAddressQueryResult),
                                 TYPE(CUjit_option),
                                 TYPE(CUlibraryOption),
                                 TYPE(CUmemAccess_flags),
                                 TYPE(CUmemAllocationGranularity_flags),
                                 TYPE(CUmemAllocationHandleType),
                                 TYPE(CUmemPool_attribute),
                                 TYPE(CUpointer_attribute),
                                 TYPE(CUstreamCaptureMode),
                                 TYPE(CUstreamCaptureStatus),
                                 TYPE(CUhostFn),
                                 TYPE(CUcontext),
                                 TYPE(CUstream),
                                 TYPE(CUevent),
                                 TYPE(CUmemoryPool),
                                 TYPE(CUlibrary),
                                 TYPE(CUmodule),
                                 TYPE(CUkernel),
                                 TYPE(CUfunction),
                                 TYPE(CUgraph),
                                 TYPE(CUgraphNode),
                                 TYPE(CUuuid),
                                 TYPE(CUipcMemHandle),
                                 TYPE(CUipcEventHandle),
                                 TYPE(CUmemPoolPtrExportData),
                                 TYPE(CUmemLocation),
                                 FIELD(CUmemLocation, type),
                                 FIELD(CUmemLocation, id),
                                 TYPE(CUmemAccessDesc),
                                 FIELD(CUmemAccessDesc, location),
                                 FIELD(CUmemAccessDesc, flags),
                                 TYPE(CUmemAllocationProp),
                                 FIELD(CUmemAllocationProp, type),
                                 FIELD(CUmemAllocationProp, requestedHandleTypes),
                                 FIELD(CUmemAllocationProp, location),
                                 TYPE(CUmemPoolProps),
                                 FIELD(CUmemPoolProps, allocType),
                                 FIELD(CUmemPoolProps, handleTypes),
                                 FIELD(CUmemPoolProps, location),
                                 FIELD(CUmemPoolProps, maxSize),
                                 TYPE(CUDA_MEMCPY3D), FIELD(CUDA_MEMCPY3D, srcMemoryType), FIELD(CUDA_MEMCPY3D, srcHost), FIELD(CUDA_MEMCPY3D, srcDevice), FIELD(CUDA_MEMCPY3D, srcPitch), FIELD(CUDA_MEMCPY3D, srcHeight), FIELD(CUDA_MEMCPY3D, dstMemoryType), FIELD(CUDA_MEMCPY3D, dstHost), FIELD(CUDA_MEMCPY3D, dstDevice), FIELD(CUDA_MEMCPY3D, dstPitch), FIELD(CUDA_MEMCPY3D, dstHeight), FIELD(CUDA_MEMCPY3D, WidthInBytes), FIELD(CUDA_MEMCPY3D, Height), FIELD(CUDA_MEMCPY3D, Depth), TYPE(CUstreamBatchMemOpParams), FIELD(CUstreamBatchMemOpParams, waitValue.operation), FIELD(CUstreamBatchMemOpParams, waitValue.address), FIELD(CUstreamBatchMemOpParams, waitValue.value), FIELD(CUstreamBatchMemOpParams, waitValue.value64), FIELD(CUstreamBatchMemOpParams, waitValue.flags), TYPE(CUlaunchAttribute), FIELD(CUlaunchAttribute, id), FIELD(CUlaunchAttribute, value), FIELD(CUlaunchAttribute, value.cooperative), FIELD(CUlaunchAttribute, value.priority), FIELD(CUlaunchAttribute, value.clusterDim.z), TYPE(CUlaunchConfig), FIELD(CUlaunchConfig, gridDimX), FIELD(CUlaunchConfig, blockDimX), FIELD(CUlaunchConfig, sharedMemBytes), FIELD(CUlaunchConfig, hStream), FIELD(CUlaunchConfig, attrs), FIELD(CUlaunchConfig, numAttrs), TYPE(CUgraphNodeParams), FIELD(CUgraphNodeParams, type), FIELD(CUgraphNodeParams, kernel.func), FIELD(CUgraphNodeParams, kernel.gridDimX), FIELD(CUgraphNodeParams, kernel.blockDimX), FIELD(CUgraphNodeParams, kernel.sharedMemBytes), FIELD(CUgraphNodeParams, kernel.kernelParams), FIELD(CUgraphNodeParams, memcpy.copyCtx), FIELD(CUgraphNodeParams, memcpy.copyParams), FIELD(CUgraphNodeParams, memset.dst), FIELD(CUgraphNodeParams, memset.pitch), FIELD(CUgraphNodeParams, memset.value), FIELD(CUgraphNodeParams, memset.elementSize), FIELD(CUgraphNodeParams, memset.width), FIELD(CUgraphNodeParams, memset.height), FIELD(CUgraphNodeParams, memset.ctx), FIELD(CUgraphNodeParams, host.fn), FIELD(CUgraphNodeParams, host.userData), FIELD(CUgraphNodeParams, graph.graph), FIELD(CUgraphNodeParams, eventWait.event), FIELD(CUgraphNodeParams, alloc.poolProps), FIELD(CUgraphNodeParams, alloc.bytesize), FIELD(CUgraphNodeParams, alloc.dptr), FIELD(CUgraphNodeParams, free.dptr), FIELD(CUgraphNodeParams, conditional.handle), FIELD(CUgraphNodeParams, conditional.type), FIELD(CUgraphNodeParams, conditional.size), FIELD(CUgraphNodeParams, conditional.phGraph_out), FIELD(CUgraphNodeParams, conditional.ctx), TYPE(CUgraphExecUpdateResultInfo), FIELD(CUgraphExecUpdateResultInfo, result), TYPE(CUlimit), TYPE(CUmem_advise), TYPE(CUfunction_attribute), TYPE(CUgraphExec),
{"the default streams", {(size_t)CU_STREAM_LEGACY, (size_t)CU_STREAM_PER_THREAD}},
                                 {NULL}};

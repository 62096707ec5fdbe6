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
                                 {"the default streams", {(size_t)CU_STREAM_LEGACY, (size_t)CU_STREAM_PER_THREAD}},
                                 {NULL}};

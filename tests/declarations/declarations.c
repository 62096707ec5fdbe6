/* Checks our constants, pinned signatures and layouts against the toolkit's headers. */
#include <cuda.h>
#include <cudaGLTypedefs.h>
#include <cudaProfilerTypedefs.h>
#include <cudaTypedefs.h>
#include <sennet/sennet.h>
#include <stddef.h>
#include <stdio.h>

#define CONSTANT(name, value) _Static_assert((name) == (value), #name);
#include "driver/constants.h"

/* These public constants are passed to the driver unchanged. */
CONSTANT(CU_EVENT_BLOCKING_SYNC, (int)SN_EVENT_BLOCKING)
CONSTANT(CU_EVENT_DISABLE_TIMING, (int)SN_EVENT_NO_TIMING)
CONSTANT(CU_EVENT_INTERPROCESS, (int)SN_EVENT_INTERPROCESS)
CONSTANT(CU_MEM_ACCESS_FLAGS_PROT_READ, (int)SN_ACCESS_READ)
CONSTANT(CU_MEM_ACCESS_FLAGS_PROT_READWRITE, (int)SN_ACCESS_READ_WRITE)
CONSTANT(CU_MEMHOSTALLOC_PORTABLE, (int)SN_PINNED_PORTABLE)
CONSTANT(CU_MEMHOSTALLOC_WRITECOMBINED, (int)SN_PINNED_WRITE_COMBINED)
CONSTANT(CU_MEM_ADVISE_SET_READ_MOSTLY, (int)SN_ADVISE_READ_MOSTLY)
CONSTANT(CU_MEM_ADVISE_SET_PREFERRED_LOCATION, (int)SN_ADVISE_PREFERRED_LOCATION)
CONSTANT(CU_MEM_ADVISE_UNSET_ACCESSED_BY, (int)SN_ADVISE_NOT_ACCESSED_BY)
CONSTANT(CU_MEM_ATTACH_HOST, (int)SN_ATTACH_HOST)
CONSTANT(CU_MEM_ATTACH_SINGLE, (int)SN_ATTACH_STREAM)
CONSTANT(CU_LIMIT_MALLOC_HEAP_SIZE, (int)SN_LIMIT_HEAP)
CONSTANT(CU_LIMIT_PERSISTING_L2_CACHE_SIZE, (int)SN_LIMIT_PERSISTING_L2)
CONSTANT(CU_CTX_SCHED_BLOCKING_SYNC, (int)SN_SCHEDULE_SLEEP)
CONSTANT(CU_FUNC_ATTRIBUTE_NUM_REGS, (int)SN_KERNEL_REGISTERS)
CONSTANT(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)SN_KERNEL_MAX_DYNAMIC_SHARED)
CONSTANT(CU_GRAPH_NODE_TYPE_GRAPH, (int)SN_NODE_CHILD)
CONSTANT(CU_GRAPH_NODE_TYPE_WAIT_EVENT, (int)SN_NODE_WAIT)
CONSTANT(CU_GRAPH_NODE_TYPE_MEM_FREE, (int)SN_NODE_FREE)
CONSTANT(CU_GRAPH_NODE_TYPE_CONDITIONAL, (int)SN_NODE_CONDITIONAL)
CONSTANT(CU_TR_FILTER_MODE_POINT, (int)SN_FILTER_NEAREST)
CONSTANT(CU_TR_FILTER_MODE_LINEAR, (int)SN_FILTER_LINEAR)
CONSTANT(CU_GRAPH_COND_TYPE_WHILE, (int)SN_BRANCH_WHILE)

#define CALL(need, name, version, ...) \
    _Static_assert(__builtin_types_compatible_p(PFN_##name##_v##version, CUresult(*)(__VA_ARGS__)), #name);
#include "driver/calls.h"
#define NEWER_CALL(name, version, ...) \
    _Static_assert(__builtin_types_compatible_p(PFN_##name##_v##version, CUresult(*)(__VA_ARGS__)), #name);
#include "soft/newer_calls.h"

#define LAYOUTS toolkit_layouts
#include "layouts.c" // NOLINT(bugprone-suspicious-include)

extern const struct layout our_layouts[];

int main(void) {
    int wrong = 0;
    for (const struct layout *ours = our_layouts, *theirs = toolkit_layouts; ours->what; ours++, theirs++)
        if (ours->values[0] != theirs->values[0] || ours->values[1] != theirs->values[1])
            wrong = printf("%s: ours has %zu and %zu, the toolkit's %zu and %zu\n", ours->what, ours->values[0],
                           ours->values[1], theirs->values[0], theirs->values[1]);
    return wrong != 0;
}

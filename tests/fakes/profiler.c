/* An NVTX tool, written against the toolkit's own declarations, that records each call made to it. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <string.h>

char told[256];
int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);

#define NOTE(...) snprintf(told + strlen(told), sizeof told - strlen(told), __VA_ARGS__)

// clang-format off
static int push(const char *text) { return NOTE("push(%s) ", text); }
static int pop(void) { return NOTE("pop "); }
static void mark(const char *text) { NOTE("mark(%s) ", text); }
static nvtxRangeId_t start(const char *text) { return NOTE("start(%s) ", text), 7; }
static void end(nvtxRangeId_t range) { NOTE("end(%d) ", (int)range); }
static void name_thread(uint32_t thread, const char *name) { NOTE("thread(%s) ", name); }
static void name_stream(void *stream, const char *name) { NOTE("stream(%s) ", name); }
static void name_event(void *event, const char *name) { NOTE("event(%s) ", name); }
// clang-format on

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
    const NvtxExportTableCallbacks *modules = get_table(NVTX_ETID_CALLBACKS);
    const NvtxExportTableVersionInfo *version = get_table(NVTX_ETID_VERSIONINFO);
    NvtxFunctionTable core, cuda;
    unsigned core_size, cuda_size;
    if (modules->struct_size != sizeof *modules || version->struct_size != sizeof *version ||
        version->version != NVTX_VERSION || !modules->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &core, &core_size) ||
        core_size != NVTX_CBID_CORE_SIZE || !modules->GetModuleFunctionTable(NVTX_CB_MODULE_CUDA, &cuda, &cuda_size) ||
        cuda_size != NVTX_CBID_CUDA_SIZE)
        return 0;
    *core[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
    *core[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
    *core[NVTX_CBID_CORE_MarkA] = (NvtxFunctionPointer)mark;
    *core[NVTX_CBID_CORE_RangeStartA] = (NvtxFunctionPointer)start;
    *core[NVTX_CBID_CORE_RangeEnd] = (NvtxFunctionPointer)end;
    *core[NVTX_CBID_CORE_NameOsThreadA] = (NvtxFunctionPointer)name_thread;
    *cuda[NVTX_CBID_CUDA_NameCuStreamA] = (NvtxFunctionPointer)name_stream;
    *cuda[NVTX_CBID_CUDA_NameCuEventA] = (NvtxFunctionPointer)name_event;
    return 1;
}

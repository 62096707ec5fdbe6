/* Kernels that tests write in PTX. */
#pragma once

#include "harness.h"

#define PTX_HEADER ".version 8.0\n.target sm_80\n.address_size 64\n"

/* The start of a kernel that takes a pointer, which it has in %x0. %r0 is the thread's x index, and %r1 its block's.
 * It takes one line. */
#define PTX_KERNEL(name)                                                                         \
    ".entry " name "(.param .u64 pointer) { .reg .pred %p<4>; .reg .b32 %r<8>; .reg .b64 %x<8>;" \
    "ld.param.u64 %x0, [pointer]; mov.u32 %r0, %tid.x; mov.u32 %r1, %ctaid.x;\n"

static inline sn_status load_text(const char *text, sn_library *out) {
    return sn_library_load(device, text, strlen(text), out);
}

/* Gives the kernel "k" of a whole file. */
static inline sn_kernel kernel_in(const char *text) {
    SN_SCOPED sn_library library = {0};
    sn_kernel kernel;
    OK(load_text(text, &library));
    OK(sn_library_kernel(library, "k", &kernel));
    return kernel;
}

static inline void launch_at(sn_kernel kernel, unsigned blocks, unsigned threads, const void *pointer, sn_stream on) {
    uint64_t address = (uintptr_t)pointer;
    OK(sn_launch(kernel, OPTIONS(sn_launch_config, .grid = {blocks}, .block = {threads}), on, SN_ARGS(address)));
}

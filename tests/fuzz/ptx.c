/* Any text is refused with a line, or gives kernels that are unsupported or run without a crash. */
#include <stdio.h>

#include "soft/ptx/ptx.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition) {
    if (!condition)
        abort();
}

static const struct ptx_module *running;
static _Alignas(16) char buffer[256];
static atomic_bool has_faulted;
static atomic_uint turns;

/* Memory seems to be changing all the time, so this is called for each turn of a warp. It stops an endless kernel. */
static void enter(void) {
    if (++turns > 8)
        has_faulted = true;
}

static void leave(void) {}

static bool find(uint64_t address, int device, struct ptx_allocation *out) {
    *out = (struct ptx_allocation){(uintptr_t)buffer, sizeof buffer, true};
    for (size_t i = 0; address - out->start >= out->size && i < running->variable_count; i++) {
        const struct ptx_variable *variable = &running->variables[i];
        *out = (struct ptx_allocation){(uintptr_t)variable->bytes, variable->size, true, variable->is_constant};
    }
    return address - out->start < out->size;
}

static void describe(uint64_t address, char *out, size_t capacity) {
    snprintf(out, capacity, "elsewhere");
}

static uint64_t allocate(uint64_t size, int device) {
    return 0;
}

static bool release(uint64_t address) {
    return false;
}

static void run(const struct ptx_module *module, const struct ptx_kernel *kernel) {
    static const atomic_bool is_changing = true;
    static const struct ptx_memory memory = {enter, leave, &is_changing, find, describe, allocate, release};
    static _Alignas(16) uint64_t parameters[PTX_MAX_PARAMETERS / 8 + 2];
    parameters[0] = (uintptr_t)memset(buffer, 0, sizeof buffer);
    running = module;
    has_faulted = false;
    turns = 0;
    struct ptx_launch launch = {module,
                                kernel,
                                {1, 1, 1},
                                {35, 1, 1},
                                .shared_bytes = 64,
                                .parameters = (char *)parameters,
                                .memory = &memory,
                                .has_faulted = &has_faulted};
    char message[PTX_MESSAGE_SIZE];
    enum ptx_result result = ptx_run(&launch, message);
    require(result == PTX_OK || result == PTX_STOPPED || strncmp(message, "kernel ", 7) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    FREED char *text = calloc(size + 1, 1);
    require(text);
    memcpy(text, data, size);
    struct ptx_module *module;
    char message[PTX_MESSAGE_SIZE];
    if (ptx_load(text, 1 << 20, &module, message) != PTX_OK) {
        require(strncmp(message, "line ", 5) == 0);
        return 0;
    }
    for (size_t i = 0; i < module->kernel_count; i++)
        if (ptx_link(module, &module->kernels[i], message) == PTX_OK)
            run(module, &module->kernels[i]);
    ptx_unload(module);
    return 0;
}

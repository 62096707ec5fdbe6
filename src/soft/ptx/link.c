/* Finds all that a kernel can reach, checks that it can run, and lays out its shared memory. */
#include <stdio.h>

#include "base/demangle.h"
#include "soft/ptx/program.h"

struct search {
    const struct ptx_module *module;
    uint32_t *queue;
    size_t count;
    bool *is_reached, *shared_is_used;
};

static void reach(struct search *search, uint32_t function) {
    if (!search->is_reached[function])
        search->queue[search->count++] = function;
    search->is_reached[function] = true;
}

static uint32_t line_of_call(const struct function *caller, const struct function *callee) {
    const struct instruction *in = caller->code;
    while (in->run != ptx_call || in->operands->kind != IMMEDIATE || in->operands->slot != callee->index)
        in++;
    return in->line;
}

static bool visit(struct search *search, const struct function *function, char *why, size_t capacity) {
    if (function->unsupported) {
        snprintf(why, capacity, "uses %s", function->unsupported);
        return false;
    }
    for (const struct reference *reference = function->references; reference; reference = reference->next) {
        if (!reference->is_call) {
            search->shared_is_used[reference->index] = true;
            continue;
        }
        const struct function *callee = search->module->functions[reference->index];
        if (callee->is_kernel || (!callee->is_defined && !callee->builtin)) {
            snprintf(why, capacity, "calls the external function %.200s, on line %u of the PTX", callee->name,
                     line_of_call(function, callee));
            return false;
        }
        reach(search, reference->index);
    }
    return true;
}

static bool search_from(struct search *search, const struct function *kernel, char *why, size_t capacity) {
    const struct ptx_module *module = search->module;
    bool has_pointers = false;
    reach(search, kernel->index);
    for (size_t done = 0; done < search->count; done++) {
        const struct function *function = module->functions[search->queue[done]];
        if (!visit(search, function, why, capacity))
            return false;
        /* A pointer may have come from another kernel, so it can be to any function whose address is taken. */
        for (uint32_t i = 0; function->calls_indirectly && !has_pointers && i < module->function_count; i++)
            if (module->functions[i]->address_is_taken && !module->functions[i]->is_kernel)
                reach(search, i);
        has_pointers |= function->calls_indirectly;
    }
    return true;
}

/* Dynamic shared memory comes after all of the static. Returns the size that the static has on a GPU. */
static size_t lay_out_shared(const struct search *search, struct ptx_kernel *kernel, uint32_t *addresses) {
    const struct ptx_module *module = search->module;
    struct ptx_extent *extents = kernel->shared_extents;
    uint64_t end = SHARED_START, packed_end = SHARED_START, alignment = 16;
    uint32_t count = 0;
    bool has_dynamic = false;
    for (size_t i = 0; i < module->shared_count; i++) {
        const struct shared_variable *variable = &module->shared[i];
        if (search->shared_is_used[i] && variable->is_dynamic) {
            has_dynamic = true;
            alignment = variable->alignment > alignment ? variable->alignment : alignment;
        } else if (search->shared_is_used[i]) {
            bool is_apart = count + 1 < MAX_SHARED_EXTENTS;
            addresses[i] = (uint32_t)round_up(end + (count && is_apart ? SHARED_GAP : 0), variable->alignment);
            if (is_apart)
                extents[count++].start = addresses[i];
            end = (uint64_t)addresses[i] + variable->size;
            extents[count - 1].size = (uint32_t)end - extents[count - 1].start;
            packed_end = round_up(packed_end, variable->alignment) + variable->size;
        }
    }
    extents[count].start = (uint32_t)round_up(end + (count ? SHARED_GAP : 0), alignment);
    for (size_t i = 0; i < module->shared_count; i++)
        if (module->shared[i].is_dynamic)
            addresses[i] = extents[count].start;
    kernel->shared_extent_count = count + (has_dynamic || count == 0);
    return packed_end - SHARED_START;
}

enum ptx_result ptx_link(struct ptx_module *module, struct ptx_kernel *kernel, char message[PTX_MESSAGE_SIZE]) {
    *message = '\0';
    if (kernel->shared_addresses)
        return PTX_OK;
    FREED uint32_t *queue = calloc(module->function_count, sizeof *queue);
    FREED bool *marks = calloc(module->function_count + module->shared_count, sizeof *marks);
    char *name = kernel->short_name;
    if (!queue || !marks || short_name(kernel->name, name, sizeof kernel->short_name) != SN_OK)
        return PTX_NO_MEMORY;
    struct search search = {module, queue, 0, marks, marks + module->function_count};
    char why[400];
    if (!search_from(&search, kernel->function, why, sizeof why)) {
        snprintf(message, PTX_MESSAGE_SIZE, "kernel \"%s\" %s, which the software device cannot run; use a GPU", name,
                 why);
        return PTX_UNSUPPORTED;
    }
    uint32_t *addresses = ptx_allocate(module, module->shared_count * sizeof *addresses);
    kernel->shared_extents = ptx_allocate(module, MAX_SHARED_EXTENTS * sizeof *kernel->shared_extents);
    if (!addresses || !kernel->shared_extents)
        return PTX_NO_MEMORY;
    kernel->shared_bytes = lay_out_shared(&search, kernel, addresses);
    if (kernel->shared_bytes > PTX_MAX_SHARED) {
        snprintf(message, PTX_MESSAGE_SIZE, "kernel \"%s\" has %zu bytes of shared memory, and the limit is %d", name,
                 kernel->shared_bytes, PTX_MAX_SHARED);
        return PTX_TOO_LARGE;
    }
    kernel->local_bytes = kernel->function->frame_size;
    kernel->shared_addresses = addresses;
    return PTX_OK;
}

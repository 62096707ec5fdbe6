/* Ends a launch with a message that names the kernel, the thread, and the place in the source. */
#include <stdarg.h>
#include <stdio.h>

#include "soft/ptx/machine.h"

PRINTF(2) static void append(char *message, const char *format, ...) {
    size_t used = strlen(message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + used, PTX_MESSAGE_SIZE - used, format, arguments);
    va_end(arguments);
}

static void append_position(const struct grid *grid, const char *before, struct position position) {
    const struct ptx_module *module = grid->launch->module;
    for (size_t i = 0; position.line > 0 && i < module->file_count; i++)
        if (module->files[i].number == position.file) {
            append(grid->message, "%s %.300s:%u", before, module->files[i].path, position.line);
            return;
        }
}

/* Gives the instruction's own line, and the lines of the kernel that led to it. */
static void append_place(const struct warp *warp, const struct instruction *in, unsigned lane) {
    const struct grid *grid = warp->block->grid;
    append_position(grid, ", at", in->source);
    append_position(grid, ", inlined at", in->inlined_at);
    const struct instruction *call = NULL;
    for (uint32_t base = warp->base[lane]; base > 0; base -= call->function->slots)
        call = (const struct instruction *)(uintptr_t)warp->stack[base + RETURN_SLOT][lane];
    if (call)
        append_position(grid, ", called from", call->inlined_at.line ? call->inlined_at : call->source);
    append(grid->message, " (line %u of the PTX%s)", in->line,
           grid->launch->module->file_count ? "" : "; build with -lineinfo for the source's");
}

/* Only the first fault is reported. */
static bool claim(struct grid *grid, enum ptx_result result) {
    if (atomic_exchange(grid->launch->has_faulted, true))
        return false;
    grid->result = result;
    snprintf(grid->message, PTX_MESSAGE_SIZE, "kernel \"%s\"", grid->launch->kernel->short_name);
    return true;
}

const struct instruction *ptx_fault(struct warp *warp, const struct instruction *in, unsigned lane,
                                    enum ptx_result result, const char *format, ...) {
    struct block *block = warp->block;
    warp->is_paused = true;
    if (!claim(block->grid, result))
        return NULL;
    char what[700];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    unsigned thread[3];
    ptx_thread_index(warp, lane, thread);
    append(block->grid->message, ", block (%u, %u, %u), thread (%u, %u, %u) %s", block->index[0], block->index[1],
           block->index[2], thread[0], thread[1], thread[2], what);
    append_place(warp, in, lane);
    return NULL;
}

/* Lanes that wait for their own warp are the likelier cause, since a barrier waits for them in turn. */
void ptx_fault_deadlock(struct block *block) {
    struct warp *stuck = NULL;
    for (struct warp *warp = block->warps; warp < block->warps + block->warp_count; warp++)
        if (warp->live && (!stuck || (warp->gathering && !stuck->gathering)))
            stuck = warp;
    if (!stuck)
        return;
    unsigned lane = first_of(stuck->live);
    const struct instruction *in = stuck->next[lane] - 1;
    if (stuck->barrier >= 0) {
        const struct barrier *barrier = &block->barriers[stuck->barrier];
        ptx_fault(stuck, in, lane, PTX_ABORTED,
                  "waits at a barrier that cannot complete: barrier %d needs %u threads and has %u, and the block's "
                  "others have exited or wait elsewhere",
                  stuck->barrier, LANES * (barrier->expected ? barrier->expected : block->live_warps),
                  LANES * barrier->warps);
        return;
    }
    uint32_t missing = (uint32_t)stuck->key[lane] & stuck->live;
    EACH_LANE(other, missing)
        if (stuck->kind[other] == stuck->kind[lane] && stuck->key[other] == stuck->key[lane])
            missing &= ~bit_of(other);
    ptx_fault(stuck, in, lane, PTX_ABORTED,
              "waits at a barrier that cannot complete: it needs lanes 0x%08x of its warp, which wait at another, on "
              "line %u of the PTX",
              missing, stuck->next[missing ? first_of(missing) : lane][-1].line);
}

void ptx_fault_no_memory(struct grid *grid) {
    if (claim(grid, PTX_NO_MEMORY))
        append(grid->message, " needs more memory for its registers than the host has");
}

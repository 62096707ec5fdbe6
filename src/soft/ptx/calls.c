/* Calls, returns, and the stack of local memory. */
#include <inttypes.h>

#include "soft/ptx/machine.h"

/* One lane's view of one call. */
struct activation {
    row *registers;
    char *frame;
};

static struct activation activation_of(const struct warp *warp, unsigned lane) {
    return (struct activation){warp->stack + warp->base[lane],
                               warp->local + lane * warp->local_size + (warp->frame[lane] - LOCAL_START)};
}

/* Copies an argument or a result. Each side is a parameter in a frame, a register, or a constant. */
static void pass(unsigned lane, struct activation receiver, const struct operand *to, struct activation sender,
                 const struct operand *from) {
    void *target = to->kind == IN_FRAME ? receiver.frame + to->value : (void *)&receiver.registers[to->slot][lane];
    const void *origin = from->kind == IN_FRAME   ? sender.frame + from->value
                         : from->kind == REGISTER ? (const void *)&sender.registers[from->slot][lane]
                                                  : &from->value;
    memmove(target, origin, smaller(to->kind == IN_FRAME ? to->slot : 8, from->kind == IN_FRAME ? from->slot : 8));
}

static bool make_stack_room(struct warp *warp, const struct instruction *in, unsigned lane, size_t slots, size_t top) {
    if (slots > PTX_MAX_REGISTERS + FIRST_SLOT)
        ptx_fault(warp, in, lane, PTX_STACK_OVERFLOW, "overflows its stack: its calls need more than %d registers",
                  PTX_MAX_REGISTERS);
    else if (top - LOCAL_START > PTX_MAX_LOCAL)
        ptx_fault(warp, in, lane, PTX_STACK_OVERFLOW,
                  "overflows its stack: it needs more than %d bytes of local memory", PTX_MAX_LOCAL);
    else if (!ptx_grow_stacks(warp, slots, top))
        ptx_fault(warp, in, lane, PTX_NO_MEMORY, "needs more stack than the host has memory for");
    else
        return true;
    return false;
}

static bool enter(struct warp *warp, const struct instruction *in, unsigned lane, const struct function *callee) {
    uint32_t base = warp->base[lane] + in->function->slots;
    uint32_t frame = (uint32_t)round_up(warp->top[lane], callee->frame_alignment);
    if (warp->depth[lane] == PTX_MAX_CALL_DEPTH)
        return ptx_fault(warp, in, lane, PTX_STACK_OVERFLOW, "overflows its stack: its calls nest more than %d deep",
                         PTX_MAX_CALL_DEPTH);
    if (!make_stack_room(warp, in, lane, base + callee->slots, frame + callee->frame_size))
        return false;
    struct activation caller = activation_of(warp, lane);
    warp->stack[base + RETURN_SLOT][lane] = (uintptr_t)in;
    warp->stack[base + STACK_SLOT][lane] = (uint64_t)warp->frame[lane] << 32 | warp->top[lane];
    warp->base[lane] = base;
    warp->frame[lane] = frame;
    warp->top[lane] = frame + callee->frame_size;
    warp->depth[lane]++;
    warp->next[lane] = callee->code;
    for (uint32_t i = callee->result_count; i < callee->formal_count; i++)
        pass(lane, activation_of(warp, lane), &callee->formals[i], caller, &in->operands[1 + i]);
    return true;
}

static const struct function *find_callee(struct warp *warp, const struct instruction *in, unsigned lane) {
    const struct ptx_module *module = warp->block->grid->launch->module;
    bool is_direct = in->operands->kind == IMMEDIATE;
    uint64_t address = is_direct ? in->operands->value : warp->stack[warp->base[lane] + in->operands->slot][lane];
    const struct function *callee =
        address - FUNCTION_START < module->function_count ? module->functions[address - FUNCTION_START] : NULL;
    if (!callee || callee->is_kernel || !(is_direct || callee->address_is_taken) ||
        !(callee->is_defined || callee->builtin))
        ptx_fault(warp, in, lane, PTX_BAD_ADDRESS, "calls 0x%" PRIx64 ", which is not a function of this library",
                  address);
    else if (callee->result_count != in->vector || callee->formal_count != in->count - 1u)
        ptx_fault(warp, in, lane, PTX_ABORTED, "calls %.200s with the wrong number of arguments", callee->name);
    else
        return callee;
    return NULL;
}

STEP(ptx_call) {
    uint32_t base = warp->base[first_of(lanes)];
    park(warp, in + 1);
    EACH_LANE(lane, lanes) {
        warp->registers = warp->stack + base;
        const struct function *callee = find_callee(warp, in, lane);
        if (!callee || (callee->builtin ? !callee->builtin(warp, in, bit_of(lane)) : !enter(warp, in, lane, callee)))
            return NULL;
    }
    return NULL;
}

STEP(ptx_return) {
    park(warp, in + 1);
    if (warp->base[first_of(lanes)] == 0) {
        ptx_exit_lanes(warp, lanes);
        return NULL;
    }
    EACH_LANE(lane, lanes) {
        struct activation callee = activation_of(warp, lane);
        const struct instruction *call = (const struct instruction *)(uintptr_t)callee.registers[RETURN_SLOT][lane];
        warp->base[lane] -= call->function->slots;
        warp->frame[lane] = (uint32_t)(callee.registers[STACK_SLOT][lane] >> 32);
        warp->top[lane] = (uint32_t)callee.registers[STACK_SLOT][lane];
        warp->depth[lane]--;
        warp->next[lane] = call + 1;
        for (uint32_t i = 0; i < call->vector; i++)
            pass(lane, activation_of(warp, lane), &call->operands[1 + i], callee, &in->function->formals[i]);
    }
    /* Recursion must end the turn too, though only a loop can spin. A call counts when it returns, so that one warp's
     * endless recursion overflows before the others have grown their stacks. */
    uint64_t polled = warp->polled;
    warp->polled = 0;
    ptx_must_pause(warp, lanes, 16);
    warp->polled = polled;
    return NULL;
}

static STEP(allocate_on_stack) {
    EACH_LANE(lane, lanes) {
        uint64_t size = smaller(source(warp, in, 1)[lane] & width_of(in->type).mask, PTX_MAX_LOCAL + 1);
        uint64_t alignment = in->count > 2 ? smaller(source(warp, in, 2)[lane], PTX_MAX_LOCAL) : 0;
        uint64_t start = round_up(warp->top[lane], alignment > 16 ? alignment : 16);
        if (!make_stack_room(warp, in, lane, 0, start + size))
            return NULL;
        destination(warp, in, 0)[lane] = start;
        warp->top[lane] = (uint32_t)(start + size);
    }
    return in + 1;
}

static STEP(save_stack) {
    EACH_LANE(lane, lanes)
        destination(warp, in, 0)[lane] = warp->top[lane];
    return in + 1;
}

static STEP(restore_stack) {
    const uint64_t *tops = source(warp, in, 0);
    EACH_LANE(lane, lanes) {
        uint32_t top = (uint32_t)tops[lane];
        if (top > warp->top[lane] || top < warp->frame[lane] + in->function->frame_size)
            return ptx_fault(warp, in, lane, PTX_BAD_ADDRESS, "restores its stack to 0x%x, which it never saved", top);
        warp->top[lane] = top;
    }
    return in + 1;
}

const struct form ptx_stack_forms[] = {{"alloca", "du?u", allocate_on_stack, T(U32) | T(U64)},
                                       {"stacksave", "d", save_stack, T(U32) | T(U64)},
                                       {"stackrestore", "u", restore_stack, T(U32) | T(U64)},
                                       {0}};

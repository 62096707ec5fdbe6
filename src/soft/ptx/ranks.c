/* Decides which of a warp's diverged lanes run first, and so where they meet again.
 *
 * The ranks are a reverse postorder of the control flow: an instruction ranks after all that lead to it, except around
 * a loop. Lanes at the lowest rank run first, so those that reach the end of an `if` or of a loop wait for the rest. */
#include "soft/ptx/program.h"

#define UNRANKED UINT32_MAX

/* Gives one of the instructions that can follow number `at`, or returns false if there are no more. The search ranks
 * last what it visits first, so the later of a branch's two ways comes first. That is usually the way out of a loop. */
static bool successor(const struct function *function, uint32_t at, uint32_t which, uint32_t *out) {
    const struct instruction *in = &function->code[at];
    const struct operand *labels = in->table                                  ? in->table
                                   : in->count && in->operands->kind == LABEL ? in->operands
                                                                              : NULL;
    uint32_t count = in->table ? in->table->slot : labels != NULL;
    bool goes_on = in->guard || !(in->flags & JUMPS);
    if (which >= count + goes_on)
        return false;
    if (goes_on && count == 1 && labels->value <= at)
        which = !which;
    *out = labels && which < count ? (uint32_t)labels[which].value : at + 1;
    return true;
}

bool ptx_rank(struct function *function) {
    FREED struct visit { uint32_t at, tried; } *path = malloc(function->length * sizeof *path);
    if (!path)
        return false;
    for (size_t i = 1; i < function->length; i++)
        function->code[i].rank = UNRANKED;
    uint32_t rank = (uint32_t)function->length, next;
    path[0] = (struct visit){0};
    for (size_t depth = 1; depth > 0;) {
        struct visit *visit = &path[depth - 1];
        if (!successor(function, visit->at, visit->tried++, &next)) {
            function->code[visit->at].rank = --rank;
            depth--;
        } else if (function->code[next].rank == UNRANKED) {
            function->code[next].rank = 0;
            path[depth++] = (struct visit){next};
        }
    }
    return true;
}

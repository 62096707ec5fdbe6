/* Decides which of a warp's diverged lanes run first, and so where they meet again.
 *
 * An instruction ranks after all that lead to it, except around a loop, and what follows a loop ranks after all of the
 * loop. Lanes at the lowest rank run first, so those that reach the end of an `if` or of a loop wait for the rest. */
#include "soft/ptx/program.h"

#define UNRANKED UINT32_MAX

static bool falls_through(const struct instruction *in) {
    return in->guard || !(in->flags & JUMPS);
}

/* Gives one of the instructions that can follow this one, or null if there are no more. */
static struct instruction *successor(struct instruction *in, uint32_t which) {
    const struct operand *labels = in->table                                  ? in->table
                                   : in->count && in->operands->kind == LABEL ? in->operands
                                                                              : NULL;
    uint32_t count = in->table ? in->table->slot : labels != NULL;
    if (which < count)
        return &in->function->code[labels[which].value];
    return which == count && falls_through(in) ? in + 1 : NULL;
}

struct place {
    struct instruction *in;
    uint32_t tried; /* how many of its successors the search has followed */
    bool is_in_loop;
};

/* Ranks the instructions in reverse postorder, and lists them by rank. Those that cannot run get no rank. */
static void search(struct function *function, struct place *path, struct place *ranked) {
    for (size_t i = 1; i < function->length; i++)
        function->code[i].rank = UNRANKED;
    uint32_t rank = (uint32_t)function->length;
    path[0] = (struct place){function->code};
    for (size_t depth = 1; depth > 0;) {
        struct place *last = &path[depth - 1];
        struct instruction *next = successor(last->in, last->tried++);
        if (!next) {
            last->in->rank = --rank;
            ranked[rank].in = last->in;
            depth--;
        } else if (next->rank == UNRANKED) {
            next->rank = 0;
            path[depth++] = (struct place){next};
        }
    }
}

/* Of the ranks from a loop's head to a branch back to it, moves those that cannot lead to the head to the end. Each
 * step comes out of `budget`. */
static void close_up_loop(struct place *ranked, struct place *spare, uint32_t head, uint32_t end, int64_t *budget) {
    for (uint32_t rank = head; rank <= end; rank++)
        ranked[rank].is_in_loop = rank == head;
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        for (uint32_t rank = end; rank > head; rank--, --*budget) {
            const struct instruction *next;
            for (uint32_t i = 0; !ranked[rank].is_in_loop && (next = successor(ranked[rank].in, i)); i++, --*budget)
                if (next->rank >= head && next->rank <= end && ranked[next->rank].is_in_loop)
                    ranked[rank].is_in_loop = has_grown = true;
        }
        if (*budget < 0)
            return;
    }
    uint32_t kept = head, moved = 0;
    for (uint32_t rank = head; rank <= end; rank++)
        *(ranked[rank].is_in_loop ? &ranked[kept++] : &spare[moved++]) = ranked[rank];
    memcpy(&ranked[kept], spare, moved * sizeof *spare);
    for (uint32_t rank = head; rank <= end; rank++)
        ranked[rank].in->rank = rank;
}

/* A loop that is entered in the middle falls into its head. A branch to the code before the head then closes it. */
static void find_laps(struct function *function) {
    for (size_t i = function->length - 1; i > 0; i--) {
        struct instruction *next = &function->code[i], *in = next - 1;
        if (in->rank != UNRANKED && falls_through(in))
            in->lap = next->rank < in->rank ? in->rank - next->rank + 1 : next->lap;
    }
}

bool ptx_rank(struct function *function) {
    FREED struct place *ranked = calloc(2 * function->length, sizeof *ranked);
    if (!ranked)
        return false;
    struct place *spare = ranked + function->length;
    search(function, spare, ranked);
    /* Lanes in a tangle of thousands of loops may meet later than they could, so that loading stays quick. */
    int64_t budget = 200 * (int64_t)function->length;
    for (struct instruction *in = function->code, *next; in < function->code + function->length; in++)
        for (uint32_t i = 0; budget > 0 && in->rank != UNRANKED && (next = successor(in, i)); i++, budget--)
            if (next->rank < in->rank)
                close_up_loop(ranked, spare, next->rank, in->rank, &budget);
    find_laps(function);
    return true;
}

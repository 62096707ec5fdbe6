/* Runs a block: gives its warps turns, and chooses which of a warp's lanes run. */
#include "base/clock.h"
#include "soft/ptx/machine.h"

/* A turn is about this many instructions. Lanes that have had many turns yield, whether or not they seem to spin. */
enum { TURN = 4096, TURNS_BEFORE_YIELDING = 256 };

bool ptx_grow_stacks(struct warp *warp, size_t slots, size_t top) {
    if (slots > warp->stack_size) {
        size_t size = slots + warp->stack_size;
        row *stack = calloc(size, sizeof *stack);
        if (!stack)
            return false;
        if (warp->stack)
            memcpy(stack, warp->stack, warp->stack_size * sizeof *stack);
        free(warp->stack);
        warp->registers = stack + warp->base[warp->running ? first_of(warp->running) : 0];
        warp->stack = stack;
        warp->stack_size = size;
    }
    if (!warp->local || top - LOCAL_START > warp->local_size) {
        size_t size = round_up(top - LOCAL_START + warp->local_size, 16) + 16;
        char *local = calloc(LANES, size);
        if (!local)
            return false;
        for (size_t lane = 0; warp->local && lane < LANES; lane++)
            memcpy(local + lane * size, warp->local + lane * warp->local_size, warp->local_size);
        free(warp->local);
        warp->local = local;
        warp->local_size = size;
    }
    return true;
}

static uint32_t first_frame(const struct function *kernel) {
    return (uint32_t)round_up(LOCAL_START, kernel->frame_alignment);
}

struct block *ptx_new_block(struct worker *worker) {
    const struct ptx_launch *launch = worker->grid->launch;
    const struct ptx_kernel *kernel = launch->kernel;
    unsigned warp_count = (worker->grid->threads + LANES - 1) / LANES;
    struct block *block = calloc(1, sizeof *block + warp_count * sizeof *block->warps);
    if (!block)
        return NULL;
    block->grid = worker->grid;
    block->warp_count = warp_count;
    const struct ptx_extent *last = &kernel->shared_extents[kernel->shared_extent_count - 1];
    block->shared_size = last->start - SHARED_START + last->size + launch->shared_bytes;
    bool is_whole = (block->shared = malloc(block->shared_size + SHARED_GAP));
    for (unsigned i = 0; i < warp_count && is_whole; i++) {
        struct warp *warp = &block->warps[i];
        warp->block = block;
        warp->worker = worker;
        warp->index = i;
        is_whole = ptx_grow_stacks(warp, kernel->function->slots, first_frame(kernel->function) + kernel->local_bytes);
    }
    if (is_whole)
        return block;
    ptx_free_block(block);
    return NULL;
}

void ptx_free_block(struct block *block) {
    for (unsigned i = 0; block && i < block->warp_count; i++) {
        free(block->warps[i].stack);
        free(block->warps[i].local);
    }
    free(block ? block->shared : NULL);
    free(block);
}

void ptx_start_block(struct block *block, uint64_t number) {
    const struct ptx_launch *launch = block->grid->launch;
    const struct function *kernel = launch->kernel->function;
    for (size_t axis = 0; axis < 3; number /= launch->grid[axis++])
        block->index[axis] = (unsigned)(number % launch->grid[axis]);
    block->live_warps = block->warp_count;
    block->stalls = 0;
    memset(block->barriers, 0, sizeof block->barriers);
    memset(block->shared, 0xdb, block->shared_size); /* A kernel must not count on finding zeros there. */
    uint32_t frame = first_frame(kernel);
    for (struct warp *warp = block->warps; warp < block->warps + block->warp_count; warp++) {
        warp->live = (uint32_t)low_mask(block->grid->threads - warp->index * LANES);
        warp->yielded = warp->turns = 0;
        warp->barrier = -1;
        warp->budget = TURN;
        for (size_t lane = 0; lane < LANES; lane++) {
            warp->next[lane] = kernel->code;
            warp->base[lane] = warp->depth[lane] = 0;
            warp->frame[lane] = frame;
            warp->top[lane] = frame + kernel->frame_size;
        }
    }
}

bool ptx_must_pause(struct warp *warp, uint32_t lanes, size_t instructions) {
    bool yields = warp->polled && warp->polled == warp->last_polled;
    if (warp->polled)
        warp->last_polled = warp->polled;
    warp->polled = 0;
    if ((warp->budget -= (int64_t)instructions) <= 0) {
        warp->budget = TURN;
        warp->is_paused = true;
        yields |= ++warp->turns % TURNS_BEFORE_YIELDING == 0;
    }
    if (yields) {
        warp->yielded |= lanes;
        /* If another lane can run, the warp keeps its turn, because that lane may hold a lock. */
        warp->is_spinning = !(warp->live & ~warp->waiting & ~warp->yielded);
        warp->is_paused |= warp->is_spinning;
    }
    return yields || warp->is_paused;
}

/* Whether the lane's registers have changed since the last call, as those of a search do between its tests of a flag.
 * A lane that has slept does not count, since a wait that backs off changes its registers too. */
static bool has_computed(struct warp *warp, unsigned lane) {
    uint64_t digest = 0, last = warp->digests[lane];
    for (size_t slot = 0; slot < warp->stack_size; slot++)
        digest = digest * 31 + warp->stack[slot][lane];
    warp->digests[lane] = digest;
    return digest != last && !(warp->slept & bit_of(lane));
}

/* Only a block's own threads can change its shared memory. A polling loop may have a timeout, so it gets some time. */
bool ptx_polls_in_vain(struct warp *warp, unsigned lane, const void *word) {
    enum { MIN_STALLS = 100, SECONDS = 2 };
    struct block *block = warp->block;
    /* has_computed is slow, so it begins at stall MIN_STALLS. That stall only notes the registers for the next. */
    bool is_at_work = block->stalls >= MIN_STALLS && has_computed(warp, lane) && block->stalls > MIN_STALLS;
    if (is_at_work || warp->watched[lane] != word)
        block->stalls = 0;
    warp->watched[lane] = word;
    warp->slept &= ~bit_of(lane);
    warp->stalled |= bit_of(lane);
    for (unsigned i = 0; i < block->warp_count; i++)
        if (block->warps[i].live & ~block->warps[i].waiting & ~block->warps[i].stalled)
            return false;
    for (unsigned i = 0; i < block->warp_count; i++)
        block->warps[i].stalled = 0;
    if (block->stalls++ == 0)
        block->first_stall_time = now();
    return block->stalls > 2 * MIN_STALLS && now() - block->first_stall_time > SECONDS * SECOND;
}

/* Lanes in deeper calls go first, and then those at lower ranks. */
static uint64_t urgency(const struct warp *warp, unsigned lane) {
    return (uint64_t)warp->base[lane] << 32 | ~warp->next[lane]->rank;
}

/* Sets the running lanes, and returns their instruction. They must stop at `*meeting`, the rank where others wait. */
static const struct instruction *choose_lanes(struct warp *warp, uint32_t ready, uint32_t *meeting) {
    if (!(ready & ~warp->yielded))
        warp->yielded = 0;
    unsigned best = first_of(ready & ~warp->yielded);
    uintptr_t differences = 0;
    QUICKLY(lane, ready, {
        differences |=
            ((uintptr_t)warp->next[lane] ^ (uintptr_t)warp->next[best]) | (warp->base[lane] ^ warp->base[best]);
    });
    uint32_t diverged = differences ? ready : 0;
    EACH_LANE(lane, diverged & ~warp->yielded)
        if (urgency(warp, lane) > urgency(warp, best))
            best = lane;
    const struct instruction *in = warp->next[best];
    uint32_t running = ready & ~diverged;
    *meeting = UINT32_MAX;
    EACH_LANE(lane, diverged)
        if (warp->base[lane] == warp->base[best] && warp->next[lane] == in)
            running |= bit_of(lane);
        else if (warp->base[lane] == warp->base[best] && warp->next[lane]->rank > in->rank)
            *meeting = (uint32_t)smaller(*meeting, warp->next[lane]->rank);
    warp->running = running;
    warp->registers = warp->stack + warp->base[best];
    return in;
}

static uint32_t guarded_lanes(const struct warp *warp, const struct instruction *in) {
    const uint64_t *predicate = warp->registers[in->guard];
    uint32_t trues = 0;
#pragma GCC unroll 32
    for (unsigned lane = 0; lane < LANES; lane++)
        trues |= (uint32_t)(predicate[lane] & 1) << lane;
    return warp->running & (in->guard_is_negated ? ~trues : trues);
}

static void run_turn(struct warp *warp) {
    warp->is_paused = warp->is_spinning = false;
    for (uint32_t ready, meeting; !warp->is_paused && (ready = warp->live & ~warp->waiting);) {
        const struct instruction *in = choose_lanes(warp, ready, &meeting);
        do {
            uint32_t lanes = in->guard ? guarded_lanes(warp, in) : warp->running;
            in = lanes ? in->run(warp, in, lanes) : in + 1;
        } while (in && in->rank < meeting);
        if (in)
            park(warp, in);
    }
}

enum progress ptx_run_block(struct block *block) {
    const struct ptx_launch *launch = block->grid->launch;
    unsigned ran = 0, spun = 0;
    for (struct warp *warp = block->warps; warp < block->warps + block->warp_count; warp++) {
        if (!(warp->live & ~warp->waiting))
            continue;
        if (*launch->has_faulted)
            return WORKING;
        if (*launch->memory->is_changing) {
            ptx_leave_memory(warp->worker);
            ptx_enter_memory(warp->worker);
        }
        run_turn(warp);
        ran++;
        spun += warp->is_spinning;
    }
    if (block->live_warps == 0)
        return FINISHED;
    if (ran == 0)
        ptx_fault_deadlock(block);
    return spun == 0 ? WORKING : spun == ran ? SPINNING : PARTLY_SPINNING;
}

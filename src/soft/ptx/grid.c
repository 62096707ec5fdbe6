/* Spreads a launch's blocks over threads.
 *
 * Blocks start in order, so one that waits for an earlier block waits for one that is running. A worker whose blocks
 * keep waiting takes on another, in case they wait for a later one. */
#include <sched.h>

#include "base/clock.h"
#include "base/worker_pool.h"
#include "soft/ptx/machine.h"

#define HELP_AFTER (200 * MICROSECOND) /* A shorter launch would not repay the start of a thread. */

/* A thread inherits its creator's rounding and flushing modes. These set IEEE's defaults without <fenv.h>, which is in
 * libm. The x87 word is there because printf rounds by it. */
struct float_modes {
    uint64_t control, status;
};

#if defined(__x86_64__)
static const struct float_modes default_modes = {0x1f80, 0x37f};

static struct float_modes exchange_float_modes(struct float_modes modes) {
    uint32_t sse = (uint32_t)modes.control, old_sse = 0;
    uint16_t x87 = (uint16_t)modes.status, old_x87 = 0;
    __asm__ volatile("stmxcsr %0; fnstcw %1" : "=m"(old_sse), "=m"(old_x87));
    __asm__ volatile("ldmxcsr %0; fldcw %1" : : "m"(sse), "m"(x87) : "memory");
    return (struct float_modes){old_sse, old_x87};
}
#elif defined(__aarch64__)
static const struct float_modes default_modes = {0};

static struct float_modes exchange_float_modes(struct float_modes modes) {
    struct float_modes old;
    __asm__ volatile("mrs %0, fpcr; mrs %1, fpsr" : "=r"(old.control), "=r"(old.status));
    __asm__ volatile("msr fpcr, %0; msr fpsr, %1" : : "r"(modes.control), "r"(modes.status) : "memory");
    return old;
}
#else
#error "CUDA runs on x86-64 and 64-bit Arm, and so does the software device."
#endif

void ptx_leave_memory(struct worker *worker) {
    worker->grid->launch->memory->leave();
}

void ptx_enter_memory(struct worker *worker) {
    worker->grid->launch->memory->enter();
    worker->recent_count = 0;
}

struct helpers {
    int64_t due;
    size_t count;
    pthread_t threads[MAX_WORKERS];
};

/* A worker's blocks. Those past `count` have finished, and are kept for reuse. */
struct residents {
    struct block *blocks[PTX_MAX_RESIDENT];
    size_t count;
};

static bool take_block(struct worker *worker, struct residents *residents) {
    struct grid *grid = worker->grid;
    if (residents->count == PTX_MAX_RESIDENT || grid->next_block >= grid->block_count)
        return false;
    struct block **block = &residents->blocks[residents->count];
    if (!*block && !(*block = ptx_new_block(worker))) {
        ptx_fault_no_memory(grid);
        return false;
    }
    uint64_t number = grid->next_block++;
    if (number >= grid->block_count)
        return false;
    ptx_start_block(*block, number);
    residents->count++;
    return true;
}

/* Gives each block a turn. Returns FINISHED if any has finished, and otherwise how the blocks are doing as a whole. */
static enum progress run_round(struct residents *residents) {
    unsigned seen = 0;
    for (size_t i = 0; i < residents->count;) {
        struct block *block = residents->blocks[i];
        enum progress progress = ptx_run_block(block);
        seen |= 1u << progress;
        if (progress == FINISHED) {
            residents->blocks[i] = residents->blocks[--residents->count];
            residents->blocks[residents->count] = block;
        } else {
            i++;
        }
    }
    return seen & 1u << FINISHED    ? FINISHED
           : seen == 1u << WORKING  ? WORKING
           : seen == 1u << SPINNING ? SPINNING
                                    : PARTLY_SPINNING;
}

static void *help(void *grid);

static void start_helpers(struct grid *grid, struct helpers *helpers) {
    helpers->due = NEVER;
    uint64_t left = grid->block_count - smaller(grid->next_block, grid->block_count);
    for (size_t wanted = left ? worker_pool_size() : 0; helpers->count + 1 < wanted && helpers->count < left;)
        if (pthread_create(&helpers->threads[helpers->count], NULL, help, grid) == 0)
            helpers->count++;
        else
            break; /* The others take its share. */
}

/* A loop that keeps seeing the same value may be at work all the same, so few of a long spin's rounds sleep. */
static void rest(struct worker *worker) {
    enum { SHORT_SPIN = 800, ROUNDS_PER_SLEEP = 256 };
    bool is_long = ++worker->idle_rounds > SHORT_SPIN;
    if (is_long && worker->idle_rounds % ROUNDS_PER_SLEEP != 0)
        return;
    ptx_leave_memory(worker);
    if (is_long)
        pause_until(now() + 50 * MICROSECOND);
    else
        sched_yield();
    ptx_enter_memory(worker);
}

static void work(struct grid *grid, struct helpers *helpers) {
    enum { PATIENCE = 64, WHOLE_SPIN = 8 };
    struct worker worker = {grid};
    struct residents residents = {0};
    ptx_enter_memory(&worker);
    for (uint64_t spins = 0; !*grid->launch->has_faulted && (residents.count || take_block(&worker, &residents));) {
        enum progress progress = run_round(&residents);
        spins += progress == SPINNING ? WHOLE_SPIN : progress == PARTLY_SPINNING;
        if (progress == FINISHED)
            spins = worker.idle_rounds = 0;
        if (spins >= PATIENCE && take_block(&worker, &residents))
            spins = 0;
        else if (progress == SPINNING)
            rest(&worker);
        if (helpers && helpers->due != NEVER && now() > helpers->due)
            start_helpers(grid, helpers);
    }
    ptx_leave_memory(&worker);
    for (size_t i = 0; i < PTX_MAX_RESIDENT; i++)
        ptx_free_block(residents.blocks[i]);
}

/* A helper inherits the default floating-point modes, and the blocked signals. */
static void *help(void *grid) {
    work(grid, NULL);
    return NULL;
}

enum ptx_result ptx_run(const struct ptx_launch *launch, char message[PTX_MESSAGE_SIZE]) {
    struct grid grid = {launch, (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2],
                        launch->block[0] * launch->block[1] * launch->block[2], .message = message};
    struct helpers helpers = {now() + HELP_AFTER};
    struct float_modes modes = exchange_float_modes(default_modes);
    work(&grid, &helpers);
    exchange_float_modes(modes);
    while (helpers.count > 0)
        pthread_join(helpers.threads[--helpers.count], NULL);
    return grid.result == PTX_OK && *launch->has_faulted ? PTX_STOPPED : grid.result;
}

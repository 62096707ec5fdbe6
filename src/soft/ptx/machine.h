/* The state of a launch that is running, and the tools that instructions are written with. */
#pragma once

#include "soft/ptx/program.h"

enum { LANES = 32, BARRIERS = 16, MAX_SOURCES = 4 };

/* A register. Each lane's bits above the register's width are not defined, so whatever reads it ignores them. */
typedef uint64_t row[LANES];

struct grid {
    const struct ptx_launch *launch;
    uint64_t block_count;
    unsigned threads; /* in each block */
    _Atomic uint64_t next_block;
    _Alignas(16) uint32_t workspace[4]; /* where a cooperative grid keeps its barrier */
    enum ptx_result result;
    char *message;
};

/* A host thread that runs blocks. */
struct worker {
    struct grid *grid;
    struct ptx_allocation recent[8]; /* It is emptied whenever allocations may have changed. */
    unsigned recent_count;
    uint64_t idle_rounds;         /* in which all its blocks spun, since one last finished */
    row scratch[MAX_SOURCES + 1]; /* for the operands that are not registers */
};

struct collective;

/* Each lane has its own place in the program. The lanes that are at the same instruction, with their registers at the
 * same base, run together. */
struct warp {
    struct block *block;
    struct worker *worker;
    unsigned index;

    /* Sets of lanes: */
    uint32_t live;      /* have not exited */
    uint32_t running;   /* are running now, so their `next` is out of date */
    uint32_t waiting;   /* are at a barrier, or are gathering */
    uint32_t gathering; /* wait for other lanes of this warp */
    uint32_t yielded;   /* seem to be waiting in a loop, so the others go first */
    uint32_t stalled;   /* have polled shared memory since the block's last stall */
    uint32_t slept;     /* have slept since they last polled it */

    row *registers; /* of the running lanes' call */
    const struct instruction *next[LANES];
    uint32_t base[LANES];              /* where in `stack` the lane's call has its registers */
    uint32_t frame[LANES], top[LANES]; /* the local addresses of the call's variables, and of their end */
    uint16_t depth[LANES];
    bool carry[LANES];

    /* A lane uses only its own column of `stack`, so lanes in different calls can share its rows. */
    row *stack;
    char *local; /* `local_size` bytes for each lane */
    size_t stack_size, local_size;

    /* What each waiting lane has brought. Lanes gather only with those that have the same kind and key. */
    const struct collective *kind[LANES];
    uint64_t key[LANES];
    row brought[3];
    int barrier; /* that the whole warp is waiting at, or -1 */

    int64_t budget; /* about how many more instructions it may run before the other warps have a turn */
    unsigned turns;
    uint64_t polled, last_polled; /* digests of what the last two passes of a loop saw in memory */
    const void *watched[LANES];   /* the word of shared memory that the lane last polled */
    uint64_t digests[LANES];      /* of the lane's registers at that time, if the block had long stalled */
    bool is_paused, is_spinning;
};

struct block {
    struct grid *grid;
    unsigned index[3], warp_count, live_warps;
    struct barrier {
        unsigned warps, expected; /* 0 are expected if the barrier is for the whole block. */
        unsigned threads, trues;  /* for a reduction */
    } barriers[BARRIERS];
    /* In a stall, every thread that can run polls the same word of shared memory as before. Progress resets the count.
     */
    unsigned stalls;
    int64_t first_stall_time;
    char *shared;
    size_t shared_size;
    struct warp warps[];
};

#define STEP(name) const struct instruction *name(struct warp *warp, const struct instruction *in, uint32_t lanes)

#define EACH_LANE(lane, set)                                                                      \
    for (uint32_t rest_##lane = (set), lane; rest_##lane && (lane = first_of(rest_##lane), true); \
         rest_##lane &= rest_##lane - 1)

/* EACH_LANE for a body that is worth a second copy, which is a plain loop for when the whole warp runs. */
#ifdef __clang_analyzer__ /* It would take minutes to follow every step through several lanes. */
#define QUICKLY(lane, set, ...)      \
    do {                             \
        size_t lane = first_of(set); \
        __VA_ARGS__                  \
    } while (0)
#else
#define QUICKLY(lane, set, ...)                                                             \
    do {                                                                                    \
        if ((set) == UINT32_MAX) {                                                          \
            _Pragma("GCC unroll 4") for (size_t lane = 0; lane < LANES; lane++) __VA_ARGS__ \
        } else {                                                                            \
            EACH_LANE(lane, set)                                                            \
                __VA_ARGS__                                                                 \
        }                                                                                   \
    } while (0)
#endif

static inline unsigned first_of(uint32_t lanes) {
    return (unsigned)__builtin_ctz(lanes);
}

static inline uint32_t bit_of(unsigned lane) {
    return UINT32_C(1) << lane;
}

static inline uint64_t low_mask(uint64_t count) {
    return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

/* How to extend an integer of some type to 64 bits. */
struct width {
    uint64_t mask, sign;
    unsigned bits;
};

static inline struct width width_of(enum type type) {
    unsigned bits = bits_of(type);
    return (struct width){low_mask(bits), is_signed(type) ? UINT64_C(1) << (bits - 1) % 64 : 0, bits};
}

static inline uint64_t extend(struct width width, uint64_t value) {
    return ((value & width.mask) ^ width.sign) - width.sign;
}

/* Compares two integers that have been extended. */
static inline bool is_less(struct width width, uint64_t a, uint64_t b) {
    return width.sign ? (int64_t)a < (int64_t)b : a < b;
}

/* special.c: works out an operand that is not a register, for every lane. */
const uint64_t *ptx_evaluate(const struct warp *warp, const struct operand *operand, uint64_t *out);
void ptx_thread_index(const struct warp *warp, unsigned lane, unsigned out[3]);

/* The result lasts until an operand MAX_SOURCES + 1 places away is read. */
static inline const uint64_t *source(struct warp *warp, const struct instruction *in, unsigned index) {
    const struct operand *operand = &in->operands[index];
    return operand->kind == REGISTER ? warp->registers[operand->slot]
                                     : ptx_evaluate(warp, operand, warp->worker->scratch[index % (MAX_SOURCES + 1)]);
}

static inline uint64_t *destination(struct warp *warp, const struct instruction *in, unsigned index) {
    return warp->registers[in->operands[index].slot];
}

/* Defines a step that stores an expression in each lane's first operand. The expression has the next `count` operands
 * as a, b, c and e, and the instruction's type as `width`. */
#define LANEWISE(name, count, expression)                                                            \
    static STEP(name) {                                                                              \
        uint64_t *results = destination(warp, in, 0);                                                \
        const uint64_t *as = source(warp, in, 1), *bs = (count) > 1 ? source(warp, in, 2) : as;      \
        const uint64_t *cs = (count) > 2 ? source(warp, in, 3) : as;                                 \
        const uint64_t *es = (count) > 3 ? source(warp, in, 4) : as;                                 \
        __attribute__((unused)) struct width width = width_of(in->type);                             \
        QUICKLY(lane, lanes, {                                                                       \
            __attribute__((unused)) uint64_t a = as[lane], b = bs[lane], c = cs[lane], e = es[lane]; \
            results[lane] = (expression);                                                            \
        });                                                                                          \
        return in + 1;                                                                               \
    }

/* Stops the running lanes, to go on later from `next`. A step may then give some of them another place. */
static inline void park(struct warp *warp, const struct instruction *next) {
    QUICKLY(lane, warp->running, { warp->next[lane] = next; });
}

/* Notes what a thread saw in memory that others may change. A loop that keeps seeing the same is waiting for them. */
static inline void note_poll(struct warp *warp, uint64_t seen) {
    warp->polled = (warp->polled * 31 + seen) << 1 | 1;
}

/* block.c */
enum progress { FINISHED, WORKING, PARTLY_SPINNING, SPINNING };
/* Returns null if the host is out of memory. */
struct block *ptx_new_block(struct worker *worker);
void ptx_free_block(struct block *block);
void ptx_start_block(struct block *block, uint64_t number);
/* Gives each of the block's warps a turn. */
enum progress ptx_run_block(struct block *block);
/* Makes room for this many registers, and local bytes up to this address. Returns false if there is no memory. */
bool ptx_grow_stacks(struct warp *warp, size_t slots, size_t top);
/* Counts these lanes' work in a loop or a call. If it returns true, the running lanes must park. */
bool ptx_must_pause(struct warp *warp, uint32_t lanes, size_t instructions);
/* Notes that a lane polls a word of shared memory. Returns true if its block has long done nothing but wait. */
bool ptx_polls_in_vain(struct warp *warp, unsigned lane, const void *word);

/* grid.c: a worker must leave memory while it does anything that may block. */
void ptx_leave_memory(struct worker *worker);
void ptx_enter_memory(struct worker *worker);

/* collective.c: ends these lanes' threads, and lets go any others that were waiting only for them. */
void ptx_exit_lanes(struct warp *warp, uint32_t lanes);

/* access.c */
enum access { READS, WRITES, UPDATES };
/* Addresses that are known to be good for an access. The host's address is `host + lane * stride + address - start`. */
struct window {
    uint64_t start, count;
    char *host;
    size_t stride;
    enum space space;
};
/* Finds the window around an address, or faults and returns false. */
bool ptx_find_window(struct warp *warp, const struct instruction *in, unsigned lane, enum space space, uint64_t address,
                     size_t size, enum access access, struct window *out);
/* Which space a generic address is in. */
enum space ptx_space_of(struct warp *warp, uint64_t address);

/* An operand in brackets, and the window that its last lane's address was in. */
struct cursor {
    const uint64_t *bases;
    uint64_t offset, mask;
    enum space space;
    struct window window;
};

static inline struct cursor cursor_in(enum space space, struct warp *warp, const struct instruction *in,
                                      unsigned index) {
    const struct operand *operand = &in->operands[index];
    bool is_register = operand->kind == REGISTER;
    bool is_short = space == SHARED || space == LOCAL || (is_register && bits_of(operand->type) < 64);
    return (struct cursor){source(warp, in, index), is_register ? operand->value : 0,
                           is_short ? UINT32_MAX : UINT64_MAX, space};
}

static inline struct cursor cursor_of(struct warp *warp, const struct instruction *in, unsigned index) {
    return cursor_in(in->space, warp, in, index);
}

/* Checks one lane's access of `size` bytes, which is a power of 2. Gives the host's address, or null after a fault. */
__attribute__((always_inline)) static inline void *locate(struct warp *warp, const struct instruction *in,
                                                          struct cursor *cursor, unsigned lane, size_t size,
                                                          enum access access) {
    uint64_t address = (cursor->bases[lane] + cursor->offset) & cursor->mask;
    if (__builtin_expect(address - cursor->window.start >= cursor->window.count || (address & (size - 1)), 0)) {
        struct window found; /* The cursor's address does not escape, so it can stay in the host's registers. */
        if (!ptx_find_window(warp, in, lane, cursor->space, address, size, access, &found))
            return NULL;
        cursor->window = found;
    }
    return cursor->window.host + lane * cursor->window.stride + (address - cursor->window.start);
}

/* fault.c */
/* Ends the launch, and returns null. The text follows the thread's name, as in "reads 4 bytes at...". */
RARE PRINTF(5) const struct instruction *ptx_fault(struct warp *warp, const struct instruction *in, unsigned lane,
                                                   enum ptx_result result, const char *format, ...);
/* Ends the launch for a block in which every thread is waiting. */
RARE void ptx_fault_deadlock(struct block *block);
RARE void ptx_fault_no_memory(struct grid *grid);

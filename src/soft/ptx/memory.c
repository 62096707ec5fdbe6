/* Loads and stores, and the conversion of addresses.
 *
 * Each access of up to 16 bytes is one access on the host, because kernels count on that: CUB, for one, publishes a
 * status and a value with one vector store. */
#include "soft/ptx/machine.h"

#define INLINE static inline __attribute__((always_inline))

typedef uint64_t pair __attribute__((vector_size(16), may_alias));

/* C has no such atomic without libatomic. On current processors, an aligned vector's load or store is one. */
__attribute__((no_sanitize("thread"), noinline)) static void move_pair(void *to, const void *from) {
    *(volatile pair *)to = *(const volatile pair *)from;
}

INLINE uint64_t load_word(const void *at, size_t size) {
    return size == 1   ? __atomic_load_n((const uint8_t *)at, __ATOMIC_ACQUIRE)
           : size == 2 ? __atomic_load_n((const uint16_t *)at, __ATOMIC_ACQUIRE)
           : size == 4 ? __atomic_load_n((const uint32_t *)at, __ATOMIC_ACQUIRE)
                       : __atomic_load_n((const uint64_t *)at, __ATOMIC_ACQUIRE);
}

INLINE void store_word(void *at, size_t size, uint64_t value) {
    if (size == 1)
        __atomic_store_n((uint8_t *)at, (uint8_t)value, __ATOMIC_RELEASE);
    else if (size == 2)
        __atomic_store_n((uint16_t *)at, (uint16_t)value, __ATOMIC_RELEASE);
    else if (size == 4)
        __atomic_store_n((uint32_t *)at, (uint32_t)value, __ATOMIC_RELEASE);
    else
        __atomic_store_n((uint64_t *)at, value, __ATOMIC_RELEASE);
}

/* Calls a function with the size as a constant, so that each size gets a loop of its own. */
#define FOR_SIZE(function, size)                  \
    ((size) == 4   ? function(warp, in, lanes, 4) \
     : (size) == 8 ? function(warp, in, lanes, 8) \
     : (size) == 2 ? function(warp, in, lanes, 2) \
                   : function(warp, in, lanes, 1))

/* Most accesses are by a whole warp, within one window. If this is one, it gives what to add to an address to get the
 * host's. The cursor must have located a lane. */
INLINE bool is_within_window(const struct cursor *cursor, uint32_t lanes, size_t size, uintptr_t *shift) {
    const uint64_t high = UINT64_C(1) << 63, start = cursor->window.start, last = cursor->window.count - 1;
    uint64_t strays = 0;
    for (size_t lane = 0; lane < LANES; lane++) {
        uint64_t address = (cursor->bases[lane] + cursor->offset) & cursor->mask;
        strays |= (((address - start) | (last - (address - start))) & high) | (address & (size - 1));
    }
    *shift = (uintptr_t)cursor->window.host - start;
    return lanes == UINT32_MAX && !strays;
}

INLINE void *host_address(const struct cursor *cursor, uintptr_t shift, size_t lane) {
    return (void *)(((cursor->bases[lane] + cursor->offset) & cursor->mask) + shift + lane * cursor->window.stride);
}

INLINE const struct instruction *load_scalar(struct warp *warp, const struct instruction *in, uint32_t lanes,
                                             size_t size) {
    struct cursor cursor = cursor_of(warp, in, 1);
    uint64_t *results = destination(warp, in, 0), sign = width_of(in->type).sign;
    uintptr_t shift;
    if (!locate(warp, in, &cursor, first_of(lanes), size, READS))
        return NULL;
    if (!(in->flags & ORDERED) && is_within_window(&cursor, lanes, size, &shift)) {
#pragma GCC unroll 8
        for (size_t lane = 0; lane < LANES; lane++)
            results[lane] = (load_word(host_address(&cursor, shift, lane), size) ^ sign) - sign;
        return in + 1;
    }
    EACH_LANE(lane, lanes) {
        const void *at = locate(warp, in, &cursor, lane, size, READS);
        if (!at)
            return NULL;
        results[lane] = (load_word(at, size) ^ sign) - sign;
        if ((in->flags & ORDERED) && cursor.window.space == SHARED && ptx_polls_in_vain(warp, lane, at))
            return ptx_fault(warp, in, lane, PTX_ABORTED,
                             "waits at a barrier that cannot complete: it polls a word of shared memory, and the "
                             "block's other threads have exited or wait too");
    }
    if (in->flags & ORDERED)
        note_poll(warp, results[first_of(lanes)] + cursor.bases[first_of(lanes)]);
    return in + 1;
}

INLINE const struct instruction *store_scalar(struct warp *warp, const struct instruction *in, uint32_t lanes,
                                              size_t size) {
    struct cursor cursor = cursor_of(warp, in, 0);
    const uint64_t *values = source(warp, in, 1);
    EACH_LANE(lane, lanes) {
        void *at = locate(warp, in, &cursor, lane, size, WRITES);
        if (!at)
            return NULL;
        store_word(at, size, values[lane]);
    }
    return in + 1;
}

/* A vector has at most 8 elements of 8 bytes, or of 16 if each is counted as two. */
enum { MAX_ELEMENTS = 16 };

static struct width element_width(const struct instruction *in) {
    return width_of(in->type == B128 ? B64 : in->type);
}

static STEP(load) {
    unsigned count = in->count - 1u - (in->flags & VARIANT ? 1 : 0);
    struct width width = element_width(in);
    if (count == 1)
        return FOR_SIZE(load_scalar, width.bits / 8);
    size_t size = count * width.bits / 8;
    struct cursor cursor = cursor_of(warp, in, count);
    _Alignas(16) uint64_t words[MAX_ELEMENTS] = {0};
    EACH_LANE(lane, lanes) {
        const char *at = locate(warp, in, &cursor, lane, size, READS);
        if (!at)
            return NULL;
        if (size < sizeof(pair))
            words[0] = load_word(at, size);
        for (size_t done = 0; done + sizeof(pair) <= size; done += sizeof(pair))
            move_pair((char *)words + done, at + done);
        for (unsigned i = 0, bit = 0; i < count; i++, bit += width.bits)
            destination(warp, in, i)[lane] = extend(width, words[bit / 64] >> bit % 64);
    }
    if (in->flags & ORDERED) {
        atomic_thread_fence(memory_order_acquire);
        note_poll(warp, words[0] + words[1]);
    }
    return in + 1;
}

static STEP(store) {
    unsigned count = in->count - 1u - (in->flags & VARIANT ? 1 : 0);
    struct width width = element_width(in);
    if (count == 1)
        return FOR_SIZE(store_scalar, width.bits / 8);
    size_t size = count * width.bits / 8;
    _Alignas(16) uint64_t words[LANES][MAX_ELEMENTS];
    for (unsigned i = 0, bit = 0; i < count; i++, bit += width.bits) {
        const uint64_t *values = source(warp, in, 1 + i);
        EACH_LANE(lane, lanes)
            words[lane][bit / 64] = (bit % 64 ? words[lane][bit / 64] : 0) | (values[lane] & width.mask) << bit % 64;
    }
    struct cursor cursor = cursor_of(warp, in, 0);
    atomic_thread_fence(memory_order_release);
    EACH_LANE(lane, lanes) {
        char *at = locate(warp, in, &cursor, lane, size, WRITES);
        if (!at)
            return NULL;
        if (size < sizeof(pair))
            store_word(at, size, words[lane][0]);
        for (size_t done = 0; done + sizeof(pair) <= size; done += sizeof(pair))
            move_pair(at + done, (char *)words[lane] + done);
    }
    return in + 1;
}

static STEP(fence) {
    atomic_thread_fence(memory_order_seq_cst);
    return in + 1;
}

/* An address of a space that has a window fits in 32 bits, but one that has strayed below its space is negative. */
static uint64_t generic_address(enum space space, uint64_t address) {
    return space >= SHARED ? window_of(space) + (uint64_t)(int64_t)(int32_t)address : address;
}

/* A kernel's parameters are in its constant bank, which a GPU counts as global memory. */
static bool is_in_space(struct warp *warp, enum space wanted, uint64_t address) {
    enum space space = ptx_space_of(warp, address);
    return space == wanted || (wanted == GLOBAL && (space == PARAMETER || space == CONSTANT));
}

LANEWISE(to_generic, 1, generic_address(in->space == PARAMETER && a < PARAMETER_START ? LOCAL : in->space, a))
LANEWISE(from_generic, 1, a - window_of(in->space))
LANEWISE(test_space, 1, is_in_space(warp, in->space, a))

#define DATA (BITS | INTEGERS | FLOATS | T(B8) | T(U8) | T(S8) | T(B128))
#define SPACES "global const shared shared::cta local param param::entry "
#define ACCESS                                                                                                         \
    SPACES "v2 v4 volatile nc relaxed acquire release weak mmio cta gpu sys cluster param::func v8 ca cg cs lu cv wb " \
           "wt L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate L2::evict_normal "  \
           "L2::evict_first L2::evict_last L2::64B L2::128B L2::256B"

const struct form ptx_memory_forms[] = {
    {"ld", "Dm", load, DATA, ACCESS},
    {"st", "mA", store, DATA, ACCESS},
    {"ldu", "Dm", load, DATA, "global v2 v4"},
    {"ld.L2::cache_hint", "Dmu", load, DATA, ACCESS, .flags = VARIANT},
    {"st.L2::cache_hint", "mAu", store, DATA, ACCESS, .flags = VARIANT},
    {"cvta", "du", to_generic, T(U64), .choices = SPACES},
    {"cvta.to", "du", from_generic, T(U64), .choices = SPACES},
    {"isspacep", "du", test_space, .choices = SPACES "shared::cluster"},
    {"membar", "", fence, .choices = "cta gl sys"},
    {"fence", "", fence, 0, "sc acq_rel acquire release mbarrier_init", "cta gpu sys cluster"},
    {"fence.proxy", "", fence, 0, "global shared::cta", "alias async"},
    {0}};

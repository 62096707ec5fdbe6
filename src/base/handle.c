#include "base/handle.h"

#include <sennet/release.h>

#include "base/process.h"
#include "base/reclaimer.h"

enum { INDEX_BITS = 24, KIND_SHIFT = 56, CHUNK_SIZE = 4096, CHUNK_COUNT = (1 << INDEX_BITS) / CHUNK_SIZE };
#define LOW_BITS ((UINT64_C(1) << INDEX_BITS) - 1)
#define LIVE (UINT64_C(1) << (INDEX_BITS - 1))
#define PINS (LIVE - 1)

/* Chunks are never freed, so any id, however stale or made up, can be looked up safely. */
static _Atomic(struct handle *) chunks[CHUNK_COUNT];

/* Lock-free stacks of slots. The low bits are the top slot's index, or 0 for none. The high bits count the changes,
 * which defeats the ABA problem. */
static _Atomic uint64_t free_slots, deferred_slots;

void unref(void *pointer) {
    struct object *object = pointer;
    if (object && atomic_fetch_sub_explicit(&object->references, 1, memory_order_acq_rel) == 1)
        object->type->destroy(object);
}

uint64_t next_serial(void) {
    static _Atomic uint64_t last;
    return atomic_fetch_add_explicit(&last, 1, memory_order_relaxed) + 1;
}

static struct handle *slot_of(uint64_t id) {
    struct handle *chunk = atomic_load_explicit(&chunks[(id & LOW_BITS) / CHUNK_SIZE], memory_order_acquire);
    return chunk ? &chunk[id % CHUNK_SIZE] : NULL;
}

static uint64_t with_top(uint64_t stack, uint32_t index) {
    return ((stack | LOW_BITS) + 1) | index;
}

static void push(_Atomic uint64_t *stack, struct handle *slot) {
    uint64_t old = atomic_load_explicit(stack, memory_order_relaxed);
    do
        atomic_store_explicit(&slot->next, (uint32_t)(old & LOW_BITS), memory_order_relaxed);
    while (!atomic_compare_exchange_weak(stack, &old, with_top(old, slot->index)));
}

static struct handle *pop(_Atomic uint64_t *stack) {
    for (uint64_t old = *stack; old & LOW_BITS;) {
        struct handle *slot = &chunks[(old & LOW_BITS) / CHUNK_SIZE][old % CHUNK_SIZE];
        if (atomic_compare_exchange_weak(stack, &old, with_top(old, slot->next)))
            return slot;
    }
    return NULL;
}

/* Each copy of the library starts its generations somewhere else, so that it refuses the handles of another. */
static uint32_t first_generation(void) {
    return (uint32_t)((uintptr_t)chunks * UINT64_C(0x9e3779b97f4a7c15) >> 33);
}

static sn_status add_chunk(void) {
    static pthread_mutex_t chunks_lock = PTHREAD_MUTEX_INITIALIZER;
    static uint32_t count;
    guard_against_fork();
    LOCK(&chunks_lock);
    if (free_slots & LOW_BITS)
        return SN_OK;
    if (count == CHUNK_COUNT)
        return fail(SN_LIMIT, "all %d handles are in use; release some", CHUNK_COUNT * CHUNK_SIZE - 1);
    struct handle *chunk = aligned_alloc(_Alignof(struct handle), CHUNK_SIZE * sizeof *chunk);
    if (!chunk)
        return fail_no_memory();
    memset(chunk, 0, CHUNK_SIZE * sizeof *chunk);
    chunks[count] = chunk;
    for (uint32_t i = CHUNK_SIZE; i-- > 0;) {
        chunk[i].index = count * CHUNK_SIZE + i;
        chunk[i].state = (uint64_t)first_generation() << INDEX_BITS;
        if (chunk[i].index != 0)
            push(&free_slots, &chunk[i]);
    }
    count++;
    return SN_OK;
}

static uint32_t generation_of(const struct handle *slot) {
    return (uint32_t)(atomic_load_explicit(&slot->state, memory_order_relaxed) >> INDEX_BITS);
}

sn_status handle_open(enum kind kind, void *object, struct view view, uint64_t *id) {
    UNREFFED struct object *owned = object;
    struct handle *slot;
    while (!(slot = pop(&free_slots)))
        TRY(add_chunk());
    slot->object = TAKE(owned);
    slot->view = view;
    uint64_t tag = (uint64_t)kind << KIND_SHIFT | (uint64_t)(generation_of(slot) + 1) << INDEX_BITS;
    *id = tag | slot->index;
    atomic_store_explicit(&slot->state, tag | LIVE, memory_order_release);
    return SN_OK;
}

static bool is_live_state(uint64_t id, uint64_t state) {
    return (state & ~PINS) == ((id & ~LOW_BITS) | LIVE);
}

/* Adds to a slot's state, if the id is alive. */
static inline struct handle *add_if_live(uint64_t id, uint64_t change) {
    struct handle *slot = slot_of(id);
    if (!slot)
        return NULL;
    for (uint64_t state = atomic_load_explicit(&slot->state, memory_order_relaxed); is_live_state(id, state);)
        if (atomic_compare_exchange_weak(&slot->state, &state, state + change))
            return slot;
    return NULL;
}

void handle_make_permanent(uint64_t id) {
    slot_of(id)->is_permanent = true;
}

bool handle_is_live(uint64_t id) {
    struct handle *slot = slot_of(id);
    return slot && is_live_state(id, slot->state);
}

static bool was_ever_given_out(uint64_t id) {
    const struct handle *slot = slot_of(id);
    uint32_t generation = (uint32_t)(id >> INDEX_BITS);
    return slot && generation > first_generation() && generation <= generation_of(slot);
}

RARE static sn_status refuse_handle(uint64_t id, enum kind kind, const char *role) {
#define KIND_NAME(kind) "sn_" #kind,
    static const char *const kinds[] = {"", KINDS(KIND_NAME)};
    uint64_t actual = id >> KIND_SHIFT;
    if (id == 0)
        return fail(SN_BAD_HANDLE, "`%s` is a null %s", role, kinds[kind]);
    if (actual == KIND_none || actual >= KIND_COUNT)
        return fail(SN_BAD_HANDLE, "`%s` is not a handle (was it initialized?)", role);
    if (actual != kind)
        return fail(SN_BAD_HANDLE, "`%s` is an %s, not an %s", role, kinds[actual], kinds[kind]);
    if (!was_ever_given_out(id))
        return fail(SN_BAD_HANDLE,
                    "`%s` is not an %s of this library (is it from another process, or from a second copy of sennet "
                    "that was linked in with libsennet.a?)",
                    role, kinds[kind]);
    return fail(SN_BAD_HANDLE, "`%s` is an %s that was released%s", role, kinds[kind],
                kind == KIND_buffer ? " or published" : "");
}

sn_status handle_pin(uint64_t id, enum kind kind, const char *role, struct handle **out) {
    *out = id >> KIND_SHIFT == kind ? add_if_live(id, 1) : NULL;
    return *out ? SN_OK : refuse_handle(id, kind, role);
}

bool handle_is_only_ours(const struct handle *handle) {
    return (handle->state & PINS) == 1;
}

void handle_unpin(struct handle **handle) {
    struct handle *slot = TAKE(*handle);
    if (!slot || (atomic_fetch_sub_explicit(&slot->state, 1, memory_order_acq_rel) & LOW_BITS) != 1)
        return;
    struct object *object = TAKE(slot->object);
    if (generation_of(slot) != UINT32_MAX) /* A slot whose generations are used up is never used again. */
        push(&free_slots, slot);
    unref(object);
}

static void finish_closing(struct handle *slot) {
    if (slot->object->type->closed)
        slot->object->type->closed(slot->object);
    handle_unpin(&slot);
}

/* A stream's callback must not call the driver, so the reclaimer finishes its releases. */
static atomic_size_t deferred_count;

static bool close_deferred(struct job *job) {
    (void)job;
    do
        finish_closing(pop(&deferred_slots));
    while (--deferred_count > 0);
    return true;
}

bool handle_close(uint64_t id) {
    static struct job deferred_job;
    struct handle *slot = slot_of(id);
    if (slot && slot->is_permanent)
        return handle_is_live(id);
    if (!add_if_live(id, 1 - LIVE)) /* Clears the live bit and adds a pin, in one step. */
        return false;
    if (slot->object->type->closing)
        slot->object->type->closing(slot->object);
    if (!this_thread.in_callback) {
        finish_closing(slot);
    } else {
        push(&deferred_slots, slot);
        if (deferred_count++ == 0)
            reclaimer_submit(&deferred_job, close_deferred);
    }
    return true;
}

sn_status handle_release(const char *call, uint64_t id, enum kind kind) {
    if (id == 0 || (!forked && id >> KIND_SHIFT == kind && handle_close(id)))
        return SN_OK;
    this_thread.call = call;
    return forked ? refuse_call() : refuse_handle(id, kind, "handle");
}

void sn_release_if_live(const void *handle) {
    uint64_t id = handle ? *(const uint64_t *)handle : 0;
    if (!forked && id >> KIND_SHIFT != KIND_device)
        handle_close(id);
}

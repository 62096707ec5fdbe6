/* Decoded PTX: what the parser makes, and what warps run. */
#pragma once

#include "soft/ptx/ptx.h"

// clang-format off
#define PTX_TYPES(X)                                                                                             \
    X(PRED, "pred", 1) X(B8, "b8", 8) X(B16, "b16", 16) X(B32, "b32", 32) X(B64, "b64", 64)                      \
    X(U8, "u8", 8) X(U16, "u16", 16) X(U32, "u32", 32) X(U64, "u64", 64)                                         \
    X(S8, "s8", 8) X(S16, "s16", 16) X(S32, "s32", 32) X(S64, "s64", 64)                                         \
    X(F16, "f16", 16) X(BF16, "bf16", 16) X(F32, "f32", 32) X(F64, "f64", 64) X(TF32, "tf32", 32)                \
    X(E4M3, "e4m3", 8) X(E5M2, "e5m2", 8) X(F16X2, "f16x2", 32) X(BF16X2, "bf16x2", 32)                          \
    X(E4M3X2, "e4m3x2", 16) X(E5M2X2, "e5m2x2", 16) X(U16X2, "u16x2", 32) X(S16X2, "s16x2", 32)                  \
    X(F32X2, "f32x2", 64) X(B128, "b128", 128)
#define TYPE_CONSTANT(constant, name, bits) constant,
#define TYPE_BITS(constant, name, bits) bits,
enum type { NO_TYPE, PTX_TYPES(TYPE_CONSTANT) TYPE_COUNT };
static inline unsigned bits_of(enum type type) {
    static const uint8_t bits[] = {64, PTX_TYPES(TYPE_BITS)};
    return bits[type];
}
// clang-format on

/* Sets of types. */
#define T(type) (1u << (type))
#define BITS (T(B16) | T(B32) | T(B64))
#define UNSIGNED (T(U16) | T(U32) | T(U64))
#define SIGNED (T(S16) | T(S32) | T(S64))
#define INTEGERS (UNSIGNED | SIGNED)
#define FLOATS (T(F32) | T(F64))
#define HALVES (T(F16) | T(BF16) | T(F16X2) | T(BF16X2))

static inline bool is_signed(enum type type) {
    return type >= S8 && type <= S64;
}

/* The type of each half of a pair. Any other type is its own element. */
static inline enum type element_of(enum type type) {
    static const uint8_t elements[] = {F16, BF16, E4M3, E5M2, U16, S16, F32};
    return type >= F16X2 && type <= F32X2 ? (enum type)elements[type - F16X2] : type;
}

enum space { GENERIC, GLOBAL, CONSTANT, SHARED, LOCAL, PARAMETER };
enum rounding { TO_NEAREST, TO_ZERO, DOWNWARD, UPWARD, TIES_AWAY };

/* Global and constant addresses are the host's. The other spaces start above zero, so that null is in none of them, and
 * each has a window of generic addresses where the host has no memory. A function's parameters are in local memory. */
enum { SHARED_START = 1024, LOCAL_START = 1024, PARAMETER_START = 1 << 30, FUNCTION_START = 1 << 28 };
static inline uint64_t window_of(enum space space) {
    return space >= SHARED ? UINT64_C(0x7f00000000000000) + ((uint64_t)space << 40) : 0;
}

/* Each call's first registers are the interpreter's own. */
enum { SINK_SLOT, RETURN_SLOT, STACK_SLOT, FIRST_SLOT };

enum operand_kind {
    REGISTER,        /* in `slot`. As an address, `value` is added to it. */
    NEGATED,         /* the opposite of the predicate in `slot` */
    IMMEDIATE,       /* `value` */
    SPECIAL,         /* the special register whose number is `slot` */
    IN_FRAME,        /* the local address `value` bytes into the call's frame, of a variable of `slot` bytes */
    SHARED_VARIABLE, /* the address of the module's shared variable number `slot`, plus `value` */
    LABEL            /* the function's instruction number `value` */
};

struct operand {
    uint8_t kind;
    uint8_t type;  /* of a register, or of a floating-point literal */
    uint8_t space; /* of a variable */
    uint32_t slot;
    uint64_t value;
};

enum flag {
    FTZ = 1 << 0,
    SATURATES = 1 << 1,
    RELU = 1 << 2,
    STAYS_FINITE = 1 << 3,
    KEEPS_NAN = 1 << 4,
    XOR_SIGN = 1 << 5,
    ABSOLUTE = 1 << 6,
    INTEGRAL = 1 << 7, /* The rounding is to an integer. */
    SETS_CARRY = 1 << 8,
    ORDERED = 1 << 9,  /* The access is volatile or atomic, so other threads may be using it to signal. */
    VARIANT = 1 << 10, /* the instruction's one other switch, such as .shiftamt */
    JUMPS = 1 << 11    /* Lanes that run the instruction do not go on to the next. */
};

enum combination { ALONE, WITH_AND, WITH_OR, WITH_XOR };

/* A line of the source that the PTX was compiled from. It is 0 if that is unknown. */
struct position {
    uint32_t file, line;
};

struct warp;
struct instruction;
/* Runs an instruction on some of a warp's running lanes. It returns the next instruction for all the running lanes, or
 * null if it has parked them or has faulted. */
typedef const struct instruction *step(struct warp *warp, const struct instruction *in, uint32_t lanes);

struct instruction {
    step *run;
    struct operand *operands;
    uint32_t guard; /* the slot of its predicate, or 0 */
    uint32_t rank;  /* Of a warp's diverged lanes, those at the lowest rank run first. */
    uint32_t lap;   /* If the code from here falls into the head of a loop, the loop's length. Otherwise 0. */
    uint16_t count, flags;
    bool guard_is_negated;
    uint8_t type, second_type, space, rounding, combination;
    uint8_t mode;   /* which of its form's choices it has */
    uint8_t vector; /* how many elements it moves. For a call, how many results it has. */
    uint32_t line;  /* in the PTX */
    struct position source, inlined_at;
    const struct function *function;
    const struct operand *table; /* the labels of an indexed branch, with their number in the first one's `slot` */
};

/* Something that a function calls, or a shared variable that it names. */
struct reference {
    struct reference *next;
    bool is_call;
    uint32_t index;
};

struct function {
    const char *name;
    uint32_t index;
    bool is_kernel, is_defined, address_is_taken, calls_indirectly;
    struct instruction *code;
    size_t length;
    struct operand *formals; /* its results, and then its parameters */
    uint32_t result_count, formal_count;
    uint32_t slots, frame_size, frame_alignment;
    step *builtin; /* runs each call of a function that the device provides */
    struct reference *references;
    const char *unsupported; /* the first thing in it that cannot run, and its line */
};

struct shared_variable {
    uint32_t size, alignment;
    bool is_dynamic;
};

/* A kernel's shared variables lie apart, so that an access which strays from one does not land in the next. If there
 * are very many, the last of them share an extent. */
enum { SHARED_GAP = 256, MAX_SHARED_EXTENTS = 32 };
struct ptx_extent {
    uint32_t start, size;
};

struct source_file {
    uint32_t number;
    const char *path;
};

/* One way to write an instruction. Lists of modifiers have spaces between them, and no dots.
 *
 * `operands` has a letter for each one:
 *
 *     d  a destination                    a  a source of the instruction's type
 *     e  a second one after |, or none    b  a source of its second type
 *     D  a destination for each element   A  a source for each element
 *     V  two or four destinations         W  two or four sources
 *     m  an address in brackets           u  an integer or a predicate
 *     l  a label                          t  a table of labels
 *     ?  The operands after this are optional. */
struct form {
    const char *name; /* the opcode, and any modifiers that it must have */
    const char *operands;
    step *run;
    uint32_t types;
    const char *options; /* the modifiers that it may have */
    const char *choices; /* It must have one of these, whose index becomes `mode`. A dash only takes up an index. */
    uint32_t second_types;
    uint16_t flags;
};

#define ROUNDINGS "rn rz rm rp "

/* Each list ends with a form that has no name. */
extern const struct form ptx_integer_forms[], ptx_bit_forms[], ptx_float_forms[], ptx_comparison_forms[],
    ptx_conversion_forms[], ptx_memory_forms[], ptx_atomic_forms[], ptx_control_forms[], ptx_collective_forms[],
    ptx_async_forms[], ptx_stack_forms[];

/* calls.c */
step ptx_call, ptx_return;
/* builtins.c: returns null unless the device provides such a function. */
step *ptx_find_builtin(const struct function *function);
/* special.c: finds a register such as "%tid.x". */
bool ptx_find_special(const char *name, uint32_t *number);
/* ranks.c: returns false if the host is out of memory. */
bool ptx_rank(struct function *function);

/* arena.c: gives zeroed memory that lasts as long as the module, or null. */
void *ptx_allocate(struct ptx_module *module, size_t size);

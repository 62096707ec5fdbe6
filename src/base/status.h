/* The error path, and the checks at the top of every public function. */
#pragma once

#include <sennet/core.h>

#include "base/util.h"

struct thread_state {
    const char *call; /* the public function that is running, which begins each message */
    bool in_callback; /* inside a function given to sn_stream_call */
    char message[4096];
};
extern _Thread_local struct thread_state this_thread;
extern bool forked;

/* These replace this thread's message, add to it, and replace it with errno's cause and remedy added. */
RARE PRINTF(1) void explain(const char *format, ...);
RARE PRINTF(1) void explain_more(const char *format, ...);
RARE PRINTF(1) sn_status explain_errno(const char *format, ...);

/* This thread's message, without the name of the call. */
static inline const char *failure_reason(void) {
    return strchr(this_thread.message, ' ') + 1;
}

/* Tells the compiler and the analyzer that a status is not SN_OK. */
static inline sn_status failure(sn_status status) {
    if (status == SN_OK)
        __builtin_unreachable();
    return status;
}

/* Each sets this thread's message and gives the status to return. Clean-up code must not call them, or it would
 * overwrite the message of the failure that it is cleaning up after. */
#define fail(status, ...) (explain(__VA_ARGS__), failure(status))
#define fail_errno(...) failure(explain_errno(__VA_ARGS__))
#define fail_no_memory() fail(SN_OUT_OF_MEMORY, "the host is out of memory")

#define TRY(expression)                          \
    do {                                         \
        sn_status tried = (expression);          \
        if (__builtin_expect(tried != SN_OK, 0)) \
            return tried;                        \
    } while (0)

#define REQUIRE(pointer) TRY((pointer) ? SN_OK : fail(SN_INVALID_ARGUMENT, "`%s` is null", #pointer))

/* Declares a pointer to a zeroed struct on the heap. */
#define NEW(kind, name)                            \
    struct kind *name = calloc(1, sizeof *(name)); \
    TRY((name) ? SN_OK : fail_no_memory())

/* Makes sure that a growing array has room for one more item. */
sn_status make_room(void *array, size_t count, size_t *capacity, size_t item_size);
#define MAKE_ROOM(array, count, capacity) make_room(&(array), count, &(capacity), sizeof(__typeof__(*(array))))

RARE sn_status refuse_call(void);

static inline sn_status begin_call(const char *name) {
    this_thread.call = name;
    return forked || this_thread.in_callback ? failure(refuse_call()) : SN_OK;
}

static inline void clear_output(void *out, size_t size) {
    if (out)
        memset(out, 0, size);
}
#define CLEAR(out) clear_output(out, sizeof *(out))

static inline void clear_descriptor(int *out) {
    if (out)
        *out = -1;
}

/* One of these is the first line of every public function. */
#define BEGIN() TRY(begin_call(__func__))
#define BEGIN_WITH_OUTPUT(out) \
    CLEAR(out);                \
    BEGIN();                   \
    REQUIRE(out)
#define BEGIN_WITH_DESCRIPTOR(out) \
    clear_descriptor(out);         \
    BEGIN();                       \
    REQUIRE(out)

/* What the parts of the test share: wrappers.c fails a call, scenarios.c uses the library, and sweep.c judges. */
#pragma once

#include <errno.h>

#include "harness.h"

/* wrappers.c */
#define PLAIN(...) +1
#define BY_HAND PLAIN
#define ALSO PLAIN
enum {
    FAULT_COUNT = 0
#include "calls.h"
};
#undef PLAIN
#undef BY_HAND
#undef ALSO

/* The rows of calls.h. */
extern const struct fault {
    const char *call;
    int code;
} faults[FAULT_COUNT];

/* The two sides are counted apart, since their calls come in no fixed order. */
enum side { CALLER, LIBRARY_THREADS, SIDE_COUNT };

/* Which call to fail. A null `fault` fails none. */
struct plan {
    const struct fault *fault;
    enum side side;
    unsigned nth;
    bool lasts; /* Every call of that function fails, on both sides. */
};

struct tally {
    unsigned calls[FAULT_COUNT][SIDE_COUNT];
    unsigned failures;
    const char *during; /* the public function in which the call failed, or null on a thread of the library */
};

/* The thread that calls this is the CALLER. */
void start_failing(struct plan plan);
struct tally stop_failing(void);

/* From here on, the caller's own calls are neither counted nor failed. The harness makes some through the library. */
void spare_caller(void);
/* Runs one statement in that way. */
#define SPARED(statement) (caller_is_spared = true, (statement), caller_is_spared = false)
extern bool caller_is_spared;

/* scenarios.c and store_scenarios.c */
static inline void close_at_exit(const int *fd) {
    if (*fd >= 0)
        close(*fd);
}
#define OWNED __attribute__((cleanup(close_at_exit), unused))

/* For a call that must be refused. It gives SN_OK for that refusal, and passes any other failure on. */
static inline sn_status refused(sn_status wanted, const char *text, sn_status status) {
    CHECK(status != SN_OK);
    return status == wanted && strstr(sn_last_error(), text) ? SN_OK : status;
}

static inline void note_release(const int *unused) {
    this_thread.call = "release";
}

/* Declares a scoped handle whose release makes system calls, so that those are known as calls of a release. */
#define RELEASED(type, name)   \
    SN_SCOPED type name = {0}; \
    GUARD(int, note_release) = 0

struct scenario {
    const char *name;
    /* Returns the first failure that it did not ask for. It checks its own results, and can be run again. */
    sn_status (*run)(int variant);
    int variants;
    bool is_cold;         /* It makes the process's first calls to sennet. Otherwise `device` and `stream` are ready. */
    void (*set_up)(void); /* optional, and run before the leak check starts */
    unsigned most;        /* If not 0, only this many calls of each function are failed, since the rest repeat them. */
};
#define SCENARIO(function, ...) \
    { #function, function, __VA_ARGS__ }
extern const struct scenario scenarios[], store_scenarios[], scenarios_as_root[]; /* Each ends with a null name. */
/* Ends the other process, if the scenario has one. That process checks itself for leaks. */
void dismiss_partner(void);

#include "runtime/copy/chooser.h"

/* Each power of two has its own timings. The slower way gets one copy in RETRY_PERIOD, in case things have changed. */
enum { SIZE_CLASSES = 4, SAMPLES = 3, RETRY_PERIOD = 32 };
_Static_assert(STAGING_MIN_SIZE << SIZE_CLASSES == STAGING_SURE_SIZE, "the classes cover the middling sizes");

struct timings {
    atomic_uint count;
    _Atomic uint64_t per_mib[SAMPLES]; /* the latest, in nanoseconds */
};

static struct contest {
    atomic_uint copies;
    struct timings plain, staged;
} contests[SIZE_CLASSES][2];

static struct contest *contest_for(size_t size, bool upload) {
    return &contests[63 - __builtin_clzll(size / STAGING_MIN_SIZE)][upload];
}

static uint64_t median(const struct timings *timings) {
    uint64_t a = timings->per_mib[0], b = timings->per_mib[1], c = timings->per_mib[2];
    return (a < b) == (b < c) ? b : (a < b) == (a < c) ? c : a;
}

bool chooser_says_stage(size_t size, bool upload) {
    if (size >= STAGING_SURE_SIZE)
        return true;
    struct contest *contest = contest_for(size, upload);
    unsigned copies = contest->copies++;
    if (copies < 2 * SAMPLES)
        return copies % 2 == 1; /* A program that makes one such copy never pays to start the workers. */
    return (median(&contest->staged) < median(&contest->plain)) != (copies % RETRY_PERIOD == 0);
}

void chooser_note(size_t size, bool upload, bool was_staged, int64_t nanoseconds) {
    if (size >= STAGING_SURE_SIZE)
        return;
    struct timings *timings = was_staged ? &contest_for(size, upload)->staged : &contest_for(size, upload)->plain;
    timings->per_mib[timings->count++ % SAMPLES] = (uint64_t)nanoseconds * 1024 / (size >> 10);
}

/* Telling the user's callback how far a load or a save has got. */
#pragma once

#include <inttypes.h>

#include "base/clock.h"

#define PROGRESS_PERIOD (100 * MILLISECOND)

struct progress_report {
    bool (*callback)(uint64_t done, uint64_t total, void *argument); /* optional */
    void *argument;
    uint64_t total;
    int64_t due; /* when the next call is, or NEVER; 0 at first */
};

/* Calls the callback if that is due, or if everything is done. The callback may use sennet, so hold no lock. */
static inline sn_status report_progress(struct progress_report *report, uint64_t done) {
    if (!report->callback)
        report->due = NEVER;
    if (!report->callback || (done < report->total && now() < report->due))
        return SN_OK;
    const char *call = this_thread.call;
    bool goes_on = report->callback(done, report->total, report->argument);
    this_thread.call = call;
    report->due = now() + PROGRESS_PERIOD;
    if (goes_on)
        return SN_OK;
    return fail(SN_INTERRUPTED, "the progress callback cancelled it, at %" PRIu64 " of %" PRIu64 " bytes", done,
                report->total);
}

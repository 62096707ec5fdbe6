/* The reclaimer: a background thread for clean-up that must wait for the GPU, or may block in the driver. */
#pragma once

#include "base/status.h"

/* A job is a member of the object that it cleans up, so submitting one allocates nothing and cannot fail. */
struct job {
    /* Returns true when the job is finished, and may free it before it does. Otherwise it is run again later. */
    bool (*run)(struct job *);
    int64_t period; /* between runs; 0 backs off from 50 us to 10 ms */
    int64_t submitted, due;
    struct job *next;
};

/* Starts the thread, for a caller that can still report a failure. Submitting a job starts it too, but silently. */
sn_status reclaimer_start(void);
void reclaimer_submit(struct job *job, bool (*run)(struct job *));

/* Runs every job now, due or not, and waits up to a second for that. It is for when memory is short. */
void reclaimer_flush(void);
/* The same, but the wait also ends at the deadline. */
void reclaimer_flush_by(int64_t deadline);
/* Tells a job that it is being run by a flush, and should put nothing off. */
bool reclaimer_is_flushing(void);

bool on_reclaimer(void);

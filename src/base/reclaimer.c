#include "base/reclaimer.h"

#include "base/clock.h"
#include "base/process.h"

static pthread_mutex_t jobs_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed;
static struct job *incoming, **incoming_end = &incoming;
static bool started, running;
static atomic_bool exiting;
static uint64_t flushes_asked, flushes_served;
static _Thread_local bool is_reclaimer, flushing;

/* Runs the jobs that are due, and returns when the next one is. */
static int64_t run_jobs(struct job **list) {
    int64_t began = now(), next = NEVER;
    while (*list && !exiting) {
        struct job *job = *list, *after = job->next;
        if (flushing || job->due <= began) {
            if (job->run(job)) {
                *list = after;
                continue;
            }
            int64_t delay = earlier(later((began - job->submitted) / 4, 50 * MICROSECOND), 10 * MILLISECOND);
            job->due = began + (job->period ? job->period : delay);
        }
        next = earlier(next, job->due);
        list = &job->next;
    }
    /* Rest for four times as long as this round took, so that polling many jobs uses at most a fifth of a core. */
    int64_t ended = now();
    return later(next, ended + earlier(4 * (ended - began), 100 * MILLISECOND));
}

static void *reclaim(void *unused) {
    is_reclaimer = true;
    static struct job *jobs; /* static, so that a leak checker can still reach the jobs that are left at exit */
    LOCK(&jobs_lock);
    for (int64_t next = 0; !exiting;) {
        flushing = flushes_served != flushes_asked;
        if (!incoming && !flushing && condition_wait(&changed, &jobs_lock, next))
            continue;
        *incoming_end = jobs;
        jobs = TAKE(incoming);
        incoming_end = &incoming;
        uint64_t serving = flushing ? flushes_asked : flushes_served;
        running = true;
        pthread_mutex_unlock(&jobs_lock);
        next = run_jobs(&jobs);
        pthread_mutex_lock(&jobs_lock);
        running = false;
        if (!flushing || !incoming) /* A job that was submitted during a flush is part of that flush. */
            flushes_served = serving;
        pthread_cond_broadcast(&changed);
    }
    return unused;
}

/* This is registered after the driver's exit handlers, so it runs before them. It gives a job that is inside the driver
 * 200 ms to return. */
static void stop_at_exit(void) {
    if (forked || is_reclaimer)
        return;
    LOCK(&jobs_lock);
    exiting = true;
    for (int64_t deadline = now() + 200 * MILLISECOND; running && condition_wait(&changed, &jobs_lock, deadline);) {
    }
}

static bool start(void) {
    if (started)
        return true;
    condition_init(&changed);
    started = thread_start("sennet-reclaim", reclaim, NULL);
    if (started)
        atexit(stop_at_exit);
    return started;
}

sn_status reclaimer_start(void) {
    LOCK(&jobs_lock);
    return start() ? SN_OK : fail_errno("cannot start a thread");
}

void reclaimer_submit(struct job *job, bool (*run)(struct job *)) {
    *job = (struct job){.run = run, .period = job->period, .submitted = now()};
    LOCK(&jobs_lock);
    *incoming_end = job;
    incoming_end = &job->next;
    if (start()) /* If the thread cannot start, the job waits for the next submission or flush. */
        pthread_cond_broadcast(&changed);
}

void reclaimer_flush(void) {
    reclaimer_flush_by(NEVER);
}

void reclaimer_flush_by(int64_t deadline) {
    LOCK(&jobs_lock);
    if (is_reclaimer || !(started || (incoming && start())))
        return;
    uint64_t mine = ++flushes_asked;
    pthread_cond_broadcast(&changed);
    for (deadline = earlier(deadline, now() + SECOND);
         flushes_served < mine && condition_wait(&changed, &jobs_lock, deadline);) {
    }
}

bool reclaimer_is_flushing(void) {
    return flushing;
}

bool on_reclaimer(void) {
    return is_reclaimer;
}

/* The worker pool: threads that help a caller with one job at a time. They start when first needed, and sleep between
 * jobs. */
#pragma once

#include "base/status.h"

enum { MAX_WORKERS = 16 };

/* How many threads, the caller included, can really run at once. That is the least of the process's CPUs, its control
 * group's quota, and SENNET_COPY_THREADS. */
size_t worker_pool_size(void);

/* Runs `work` on this thread as worker 0 and on up to `workers - 1` others, and waits for them all. A thread that is
 * late or cannot start is left out, so `work` must take its share as it goes, not by its number. Only one thread may
 * call this at a time. */
void worker_pool_run(size_t workers, void (*work)(void *job, size_t worker), void *job);

/* How many whole CPUs, up to MAX_WORKERS, a control group and its ancestors allow. It overwrites `group`. */
size_t cpus_in_quota(const char *root, char *group);

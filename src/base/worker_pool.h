/* A crew: threads that help a caller with one job at a time. They start on first need, and sleep between jobs. */
#pragma once

#include "base/status.h"

enum { MAX_WORKERS = 16 };

/* How many threads, the caller included, can really run at once: by the process's CPUs, its control group's quota, and
 * SENNET_COPY_THREADS. */
size_t worker_pool_size(void);

/* Runs `work` here as hand 0, and on up to `hands - 1` threads as the others, and waits for them. A thread that is late
 * or cannot start is left out, so the hands must share the job out as they go. One caller at a time. */
void worker_pool_run(size_t workers, void (*work)(void *job, size_t worker), void *job);

/* The whole CPUs, up to MAX_HANDS, that a control group and those above it allow. It cuts `group` up. */
size_t cpus_in_quota(const char *root, char *group);

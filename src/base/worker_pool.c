#include "base/worker_pool.h"

#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/process.h"

static struct {
    pthread_mutex_t lock;
    pthread_cond_t called, finished;
    size_t threads, wanted, joined, working;
    void (*work)(void *, size_t);
    void *job;
} pool = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER};

static bool read_file(const char *path, char *text, size_t capacity) {
    CLOSED int fd = FD_OPEN(open(path, O_RDONLY | O_CLOEXEC));
    ssize_t size = fd < 0 ? -1 : read(fd, text, capacity - 1);
    text[size > 0 ? size : 0] = '\0';
    return size > 0;
}

size_t cpus_in_quota(const char *root, char *group) {
    size_t cpus = MAX_WORKERS;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        char path[PATH_MAX], text[64], *rest;
        *end = '\0';
        if (snprintf(path, sizeof path, "%s%s/cpu.max", root, group) >= PATH_MAX || !read_file(path, text, sizeof text))
            continue;
        uint64_t quota = strtoull(text, &rest, 10), period = strtoull(rest, NULL, 10); /* "max" reads as 0 */
        if (quota > 0 && period > 0)
            cpus = smaller(cpus, quota / period);
    }
    return cpus;
}

static size_t most_workers;

static void find_limits(void) {
    char groups[PATH_MAX];
    read_file("/proc/self/cgroup", groups, sizeof groups);
    char *ours = strstr(groups, "0::/");
    most_workers = ours ? cpus_in_quota("/sys/fs/cgroup", ours + strlen("0::")) : MAX_WORKERS;
    const char *setting = secure_getenv("SENNET_COPY_THREADS");
    if (setting && *setting)
        most_workers = smaller(most_workers, strtoul(setting, NULL, 10));
}

/* The calling thread may be pinned to one CPU, so the main thread's affinity is taken as the process's. */
static size_t process_cpus(cpu_set_t *cpus) {
    return sched_getaffinity(getpid(), sizeof *cpus, cpus) == 0 ? (size_t)CPU_COUNT(cpus) : 0;
}

size_t worker_pool_size(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_limits);
    return smaller(most_workers, process_cpus(&(cpu_set_t){0}));
}

static void *help(void *unused) {
    sigset_t faults; /* Workers touch the caller's memory, and the caller may handle faults in it. */
    sigemptyset(&faults), sigaddset(&faults, SIGSEGV), sigaddset(&faults, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
    cpu_set_t had = {0}, cpus;
    LOCK(&pool.lock);
    for (;;) {
        while (pool.joined >= pool.wanted)
            pthread_cond_wait(&pool.called, &pool.lock);
        size_t worker = pool.joined++;
        bool more = pool.joined < pool.wanted;
        pool.working++;
        pthread_mutex_unlock(&pool.lock);
        for (int i = 0; more && i < 2; i++) /* Waking a thread takes time, so each wakes two more. */
            pthread_cond_signal(&pool.called);
        if (process_cpus(&cpus) && !CPU_EQUAL(&cpus, &had) && sched_setaffinity(0, sizeof cpus, &cpus) == 0)
            had = cpus;
        pool.work(pool.job, worker);
        pthread_mutex_lock(&pool.lock);
        pool.wanted = 0; /* All the work has been taken, so no more workers need to join. */
        if (--pool.working == 0)
            pthread_cond_signal(&pool.finished);
    }
    return unused;
}

void worker_pool_run(size_t workers, void (*work)(void *job, size_t worker), void *job) {
    while (pool.threads + 1 < workers && thread_start("sennet-copy", help, NULL))
        pool.threads++;
    {
        LOCK(&pool.lock);
        pool.work = work;
        pool.job = job;
        pool.wanted = workers;
        pool.joined = 1;
    }
    for (size_t i = 1; i < workers && i <= 2; i++)
        pthread_cond_signal(&pool.called);
    work(job, 0);
    LOCK(&pool.lock);
    pool.wanted = 0;
    while (pool.working > 0)
        pthread_cond_wait(&pool.finished, &pool.lock);
}

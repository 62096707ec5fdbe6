#include "base/worker_pool.h"

#include <limits.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/process.h"

/* A worker counts itself in `working` and then looks for a seat. The caller takes the seats away and then waits for
 * `working` to be 0. So no worker can be in a job that has ended. None of this takes a lock, because a thread that
 * slept on one would need waking again, which can take longer than the job. */
static struct {
    sem_t called;
    size_t threads;
    atomic_size_t seats, joined, working;
    atomic_long uncalled; /* how many more threads to wake */
    void (*work)(void *, size_t);
    void *job;
} pool;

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

/* Waking a thread takes time, so the threads share that work too. */
static void call_two_more(void) {
    for (int i = 0; i < 2 && pool.uncalled-- > 0; i++)
        sem_post(&pool.called);
}

static void *help(void *unused) {
    sigset_t faults; /* Workers touch the caller's memory, and the caller may handle faults in it. */
    sigemptyset(&faults), sigaddset(&faults, SIGSEGV), sigaddset(&faults, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
    for (cpu_set_t had = {0}, cpus;;) {
        sem_wait(&pool.called);
        pool.working++;
        size_t seats = pool.seats, worker = seats ? pool.joined++ : 0;
        if (worker < seats) {
            call_two_more();
            if (process_cpus(&cpus) && !CPU_EQUAL(&cpus, &had) && sched_setaffinity(0, sizeof cpus, &cpus) == 0)
                had = cpus;
            pool.work(pool.job, worker);
        }
        pool.working--;
    }
    return unused;
}

void worker_pool_run(size_t workers, void (*work)(void *job, size_t worker), void *job) {
    if (pool.threads == 0)
        sem_init(&pool.called, 0, 0);
    while (pool.threads + 1 < workers && thread_start("sennet-copy", help, NULL))
        pool.threads++;
    pool.work = work;
    pool.job = job;
    pool.joined = 1;
    pool.uncalled = (long)smaller(workers - 1, pool.threads);
    pool.seats = workers;
    call_two_more();
    work(job, 0);
    pool.seats = 0;
    pool.uncalled = 0;
    for (int64_t began = now(); pool.working > 0;)
        pause_polling(began, NEVER);
}

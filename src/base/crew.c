#include "base/crew.h"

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
} crew = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER};

static bool read_file(const char *path, char *text, size_t capacity) {
    CLOSED int fd = FD_OPEN(open(path, O_RDONLY | O_CLOEXEC));
    ssize_t size = fd < 0 ? -1 : read(fd, text, capacity - 1);
    text[size > 0 ? size : 0] = '\0';
    return size > 0;
}

size_t cpus_in_quota(const char *root, char *group) {
    size_t cpus = MAX_HANDS;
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

static size_t most_hands;

static void find_limits(void) {
    char groups[PATH_MAX];
    read_file("/proc/self/cgroup", groups, sizeof groups);
    char *ours = strstr(groups, "0::/");
    most_hands = ours ? cpus_in_quota("/sys/fs/cgroup", ours + strlen("0::")) : MAX_HANDS;
    const char *setting = secure_getenv("SENNET_COPY_THREADS");
    if (setting && *setting)
        most_hands = smaller(most_hands, strtoul(setting, NULL, 10));
}

/* The main thread's CPUs stand for the process's, since the caller may be tied to one of them. */
static size_t process_cpus(cpu_set_t *cpus) {
    return sched_getaffinity(getpid(), sizeof *cpus, cpus) == 0 ? (size_t)CPU_COUNT(cpus) : 0;
}

size_t crew_size(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_limits);
    return smaller(most_hands, process_cpus(&(cpu_set_t){0}));
}

static void *help(void *unused) {
    sigset_t faults; /* We touch the caller's memory, whose faults may have handlers. */
    sigemptyset(&faults), sigaddset(&faults, SIGSEGV), sigaddset(&faults, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
    cpu_set_t had = {0}, cpus;
    LOCK(&crew.lock);
    for (;;) {
        while (crew.joined >= crew.wanted)
            pthread_cond_wait(&crew.called, &crew.lock);
        size_t hand = crew.joined++;
        bool more = crew.joined < crew.wanted;
        crew.working++;
        pthread_mutex_unlock(&crew.lock);
        for (int i = 0; more && i < 2; i++) /* Waking a thread takes time, so each wakes two more. */
            pthread_cond_signal(&crew.called);
        if (process_cpus(&cpus) && !CPU_EQUAL(&cpus, &had) && sched_setaffinity(0, sizeof cpus, &cpus) == 0)
            had = cpus;
        crew.work(crew.job, hand);
        pthread_mutex_lock(&crew.lock);
        crew.wanted = 0; /* Nothing is left to share out. */
        if (--crew.working == 0)
            pthread_cond_signal(&crew.finished);
    }
    return unused;
}

void crew_run(size_t hands, void (*work)(void *job, size_t hand), void *job) {
    while (crew.threads + 1 < hands && thread_start("sennet-copy", help, NULL))
        crew.threads++;
    {
        LOCK(&crew.lock);
        crew.work = work;
        crew.job = job;
        crew.wanted = hands;
        crew.joined = 1;
    }
    for (size_t i = 1; i < hands && i <= 2; i++)
        pthread_cond_signal(&crew.called);
    work(job, 0);
    LOCK(&crew.lock);
    crew.wanted = 0;
    while (crew.working > 0)
        pthread_cond_wait(&crew.finished, &crew.lock);
}

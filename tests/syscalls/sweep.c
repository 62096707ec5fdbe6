/* Fails each system call of each scenario in turn. Every try has a process and a folder of its own, since the library
 * makes some things only once. The heap is checked by LeakSanitizer. */
#include <fnmatch.h>
#include <ftw.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "rlimits.h"
#include "syscalls.h"

enum { TRIES_AT_ONCE = 16, HANG_SECONDS = 60 }; /* Many tries spend their time waiting for a timer. */

/* ThreadSanitizer would otherwise sleep for a second at the end of each try. */
const char *__tsan_default_options(void); // NOLINT(bugprone-reserved-identifier)
const char *__tsan_default_options(void) {
    return "atexit_sleep_ms=0";
}

/* The failures that a scenario may survive. Any other must reach the caller. `place` is the public function that was
 * running, or "thread in SCENARIO" for one of the library's threads. Both columns are shell patterns. */
static const struct survivor {
    const char *call, *place;
} survivors[] = {
    /* The call is optional. */
    {"pthread_setname_np", "*"},               /* The name is only for debuggers. */
    {"access", "*"},                           /* It only decides on a hint in a message. */
    {"fcntl to seal against writes", "*"},     /* Kernels before 5.1 lack this seal. */
    {"syscall", "*"},                          /* With no pidfd, peers wait out a quarantine. */
    {"epoll_ctl", "thread in export_to_peer"}, /* So does an exporter that cannot watch the pidfd. */
    {"epoll_ctl", "thread in sleep_*"},
    {"*", "sn_memory_region_sleep"},    /* It only names the holder, or reads a note ahead of the watcher. */
    {"fcntl to copy", "sn_external_*"}, /* If a high number is refused, any will do. */
    {"dlopen", "sn_trace_*"},           /* A profiler that does not load is as good as none. */
    {"socketpair", "sn_parcel_send"},   /* A sender with a full table skips its check for room in flight. */
    {"*", "sn_buffer_upload"},          /* With fewer threads or no count of CPUs, a copy is only slower. */
    {"*", "thread in copy_with_workers"},
    {"lstat", "sn_store_*"}, /* It only hastens a refusal or a new connection. */
    {"lstat", "thread in store_*"},
    {"fstatvfs", "sn_parcel_save"}, /* It only hastens a refusal. */
    {"fch[om]*", "sn_parcel_save"}, /* Some file systems have no owners or modes. */
    {"*xattr", "sn_parcel_save"},   /* The file's group then gets no more rights than others have. */
    {"openat", "sn_parcel_save"},   /* Some have no O_TMPFILE. Syncing the folder comes after the file is in place. */
    {"fsync of a folder", "*"},

    /* The library tries again. */
    {"p*oll", "*"},
    {"sendmsg of descriptors", "*"},
    {"accept4", "thread in *"},
    {"recvmsg", "thread in *"},
    {"*", "thread in repair_name"},
    {"sendmsg", "release"}, /* an importer's goodbye */
    {"sendmsg", "thread in import_from_peer"},
    {"pthread_create", "release"}, /* The next job or flush starts the reclaimer. */
    {"sendmsg", "sn_store_*"},
    {"sendmsg", "thread in store_*"},
    {"connect", "thread in store_*"},
    {"socket", "thread in store_*"},
    {"epoll_ctl", "sn_store_[pg]*"}, /* A timer stands in for the event. */
    {"epoll_ctl", "thread in store_*"},
    {"pwrite", "thread in store_*"}, /* The server writes a new journal. */
    {"fstat*", "thread in store_*"},

    /* Clean-up has nobody to tell. A file that it leaves is removed by the name's next owner. */
    {"unlink*", "*"},
    {"rmdir", "*"},
    {"fstatat", "release"},
    {"fcntl to lock", "release"},
    {"fcntl to lock", "thread in store_*"}, /* A server's own thread gives up its name. */
};

/* What the processes of a sweep tell each other. */
static struct board {
    size_t descriptors, device_objects; /* what a process has after use_device */
    struct tally unhindered;            /* of the current scenario, when nothing fails */
    atomic_uint failures[FAULT_COUNT];
} * board;

struct try {
    const struct scenario *scenario;
    int variant;
    struct plan plan;
    pid_t process;
};

static bool may_survive(const char *call, const char *place) {
    for (const struct survivor *survivor = survivors; survivor < survivors + COUNT_OF(survivors); survivor++)
        if (fnmatch(survivor->call, call, 0) == 0 && fnmatch(survivor->place, place, 0) == 0)
            return true;
    return false;
}

static void expect_cause(int code, sn_status status, const char *message) {
    sn_status wanted = code == EMFILE || code == ETOOMANYREFS || code == EFBIG || code == EAGAIN ? SN_LIMIT
                       : code == ENOMEM || code == ENOBUFS                                       ? SN_OUT_OF_MEMORY
                       : code == EPERM || code == EACCES                                         ? SN_DENIED
                                                                                                 : SN_SYSTEM_ERROR;
    const char *cause = code == EMFILE ? "ulimit -n" : strerror(code);
    if (code == ENOSPC && strstr(message, "sn_parcel_save: ")) {
        wanted = SN_LIMIT;
        cause = "free some space";
    }
    if (status != wanted || !strstr(message, cause))
        fail_test(__FILE__, __LINE__, "wanted %s with \"%s\", got %s: %s", sn_status_name(wanted), cause,
                  sn_status_name(status), message);
}

static int is_leftover(const char *path, const struct stat *file, int type, struct FTW *walk) {
    return walk->level > 0 && strcmp(path, "./names") != 0;
}

static bool has_leftover_files(void) {
    return nftw(".", is_leftover, 4, FTW_PHYS) != 0;
}

static bool has_control_block_mapped(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    bool found = false;
    for (char line[1024]; fgets(line, sizeof line, maps);)
        found |= strstr(line, "memfd:sennet-producer") || strstr(line, "memfd:sennet-consumer");
    fclose(maps);
    return found;
}

/* The harness's own check cannot see what a cold scenario leaked before use_device. The board's counts can. */
static void expect_nothing_held(void) {
    if (!stream.id)
        use_device();
    dismiss_partner();
    expect_no_leaks();
    EVENTUALLY(count_descriptors() <= board->descriptors && !has_control_block_mapped() &&
               sn_soft_live_objects() - (staging_buffer != NULL) <= board->device_objects);
}

static void judge(const struct try *try, const struct tally *tally, sn_status status, const char *message) {
    const struct fault *fault = try->plan.fault;
    char place[64];
    snprintf(place, sizeof place, tally->during ? "%s" : "thread in %s",
             tally->during ? tally->during : try->scenario->name);
    board->failures[fault - faults]++;
    if (status != SN_OK)
        expect_cause(fault->code, status, message);
    else if (!may_survive(fault->call, place))
        fail_test(__FILE__, __LINE__, "the failure was swallowed in %s", place);
    /* A file has to stay if it cannot be removed, or if a release cannot tell that it is not a successor's. */
    bool is_release = strcmp(place, "release") == 0 ||
                      (strstr(place, "thread in store_") && strstr("fstatat, fcntl to lock", fault->call));
    if (!strstr("unlink unlinkat rmdir", fault->call) && !is_release)
        CHECK(!has_leftover_files());
}

static void run_try(const struct try *try) {
    const struct scenario *scenario = try->scenario;
    if (scenario->set_up)
        scenario->set_up();
    if (!scenario->is_cold)
        use_device();
    int64_t began = now();
    start_failing(try->plan);
    sn_status status = scenario->run(try->variant);
    FREED char *message = strdup(sn_last_error());
    spare_caller();
    if (stream.id) /* The library's threads may have calls left to make. */
        expect_no_leaks();
    struct tally tally = stop_failing();
    if (!try->plan.fault)
        board->unhindered = tally;
    if (try->plan.lasts) /* A thread that spun would make far more calls than this. */
        CHECK(tally.failures <= 100 + (now() - began) / (50 * MICROSECOND));
    if (tally.failures > 0)
        judge(try, &tally, status, message);
    else
        OK(status);
    OK(scenario->run(try->variant));
    expect_nothing_held();
    CHECK(!has_leftover_files() || (try->plan.fault && strcmp(try->plan.fault->call, "rmdir") == 0));
}

static void measure_baseline(const struct try *unused) {
    use_device();
    board->descriptors = count_descriptors();
    board->device_objects = sn_soft_live_objects();
}

/* The sweep's own process never calls sennet, so it may fork. */
static pid_t start_process(void (*run)(const struct try *), const struct try *try) {
    pid_t process = fork();
    CHECK(process >= 0);
    if (process > 0)
        return process;
    char own[] = "XXXXXX", names[256];
    CHECK(chdir(folder) == 0 && mkdtemp(own) && chdir(own) == 0 && freopen("/dev/null", "w", stdout));
    snprintf(names, sizeof names, "%s/%s/names", folder, own);
    CHECK(setenv("SENNET_DIR", names, 1) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    alarm(HANG_SECONDS);
    run(try);
    work_stop();
    exit(0);
}

static struct try running[TRIES_AT_ONCE];
static size_t running_count, try_count, bad_count;

static void finish_one(void) {
    int status;
    pid_t process = wait(&status);
    struct try *try = running;
    while (try->process != process)
        CHECK(++try < running + running_count);
    const struct plan *plan = &try->plan;
    if (status != 0) {
        bad_count++;
        fprintf(stderr, "%s %d %s when %s failed (call %u %s)\n\n", try->scenario->name, try->variant,
                WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM ? "hung" : "went wrong",
                plan->fault ? plan->fault->call : "nothing", plan->nth,
                plan->lasts            ? "and all later ones"
                : plan->side == CALLER ? "of the caller"
                                       : "of the library's threads");
    }
    *try = running[--running_count];
}

static void start_try(struct try try) {
    if (running_count == TRIES_AT_ONCE)
        finish_one();
    try.process = start_process(run_try, &try);
    running[running_count++] = try;
    try_count++;
}

static void finish_all(void) {
    while (running_count > 0)
        finish_one();
}

static void sweep(const struct scenario *scenario, int variant) {
    board->unhindered = (struct tally){0};
    start_try((struct try){scenario, variant});
    finish_all();
    for (size_t row = 0; row < FAULT_COUNT; row++) {
        const unsigned *calls = board->unhindered.calls[row];
        for (enum side side = CALLER; side < SIDE_COUNT; side++)
            for (unsigned nth = 1; nth <= calls[side] && (!scenario->most || nth <= scenario->most); nth++)
                start_try((struct try){scenario, variant, {&faults[row], side, nth}});
        if (strcmp(faults[row].call, "ppoll") == 0 && calls[CALLER] + calls[LIBRARY_THREADS] > 0)
            start_try((struct try){scenario, variant, {&faults[row], .nth = 1, .lasts = true}});
    }
}

static void sweep_all(const struct scenario *const *lists) {
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(board != MAP_FAILED);
    peer_finish((struct peer){start_process(measure_baseline, NULL), -1});
    const char *only = getenv("SCENARIO");
    for (; *lists; lists++)
        for (const struct scenario *scenario = *lists; scenario->name; scenario++)
            for (int variant = 0; variant < scenario->variants && (!only || strcmp(only, scenario->name) == 0);
                 variant++)
                sweep(scenario, variant);
    finish_all();
    printf("%zu tries\n", try_count);
    EQUAL(bad_count, 0);
}

SOFT_TEST(failed_system_calls_are_named_and_leak_nothing) {
    sweep_all((const struct scenario *[]){scenarios, store_scenarios, NULL});
    for (size_t row = 0; row < FAULT_COUNT && !getenv("SCENARIO"); row++)
        if (board->failures[row] == 0)
            fail_test(__FILE__, __LINE__, "no scenario reaches %s", faults[row].call);
}

SOFT_TEST(failed_system_calls_are_named_between_users) {
    need_other_users();
    sweep_all((const struct scenario *[]){scenarios_as_root, NULL});
}

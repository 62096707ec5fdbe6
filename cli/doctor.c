/* sennet doctor. Each check runs in two forked processes. The parent never calls the library, because a process that
 * has used it cannot fork children that do. */
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "checks.h"
#include "command.h"
#include "report.h"
#include "signals.h"

enum { DEFAULT_TIMEOUT_MS = 30000, POLL_MS = 5, SECONDS_TO_DIE = 2 };
enum role { EXPORTER, IMPORTER, ROLES };
static const char *const role_names[ROLES] = {"exporter", "importer"};

static const char limit_remedy[] = "Raise the resource limit that was reached. `ulimit -a` shows them all.";
static const char driver_remedy[] = "See `sennet info` and nvidia-smi: nothing can be shared until the device starts.";

/* What the two processes of a check report, through memory that they share with the parent. */
struct findings {
    atomic_int failures;
    struct report {
        char driver[16];
        bool is_ready;    /* It has its device, if it needs one. */
        bool is_to_blame; /* It was the first to fail. */
        bool is_lacking;  /* Its device has no such feature, which is no fault. */
        char why[FAILURE_SIZE];
    } reports[ROLES];
};

struct child {
    pid_t process;
    bool is_running;
    int status;
};

struct doctor {
    const struct request *request;
    pid_t process;
    char name[32]; /* for the listener, the channel and the store */
    int timeout_ms;
    struct findings
        *findings; /* One for each check, since a process that outlasts SIGKILL may still write to its own. */
    const char *driver;
    int tried, failed;
};

static bool start_device(int ordinal, struct side *side, struct report *report) {
    const char *driver;
    if (!ok(sn_driver_name(&driver)))
        return false;
    snprintf(report->driver, sizeof report->driver, "%s", driver);
    return ok(sn_device_get(ordinal, &side->device)) && ok(sn_stream_create(side->device, NULL, &side->stream));
}

static bool lacks_feature(const struct check *check, sn_device device) {
    sn_device_info info = {.struct_size = sizeof info};
    return failure_is_unsupported() && check->may_lack && sn_device_describe(device, &info) == SN_OK &&
           check->may_lack(&info);
}

static _Noreturn void run_side(const struct doctor *doctor, size_t index, enum role role, int socket) {
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() != doctor->process)
        _exit(EXIT_FAILURE);
    const struct check *check = &checks[index];
    struct findings *findings = &doctor->findings[index];
    struct report *report = &findings->reports[role];
    struct side side = {.socket = socket, .name = doctor->name, .seed = (unsigned)index};

    report->is_ready = !check->needs_device || start_device(doctor->request->device, &side, report);
    if (report->is_ready && (role == EXPORTER ? check->exporter : check->importer)(&side))
        _exit(EXIT_SUCCESS);
    snprintf(report->why, sizeof report->why, "%s", failure());
    report->is_lacking = lacks_feature(check, side.device);
    report->is_to_blame = atomic_fetch_add(&findings->failures, 1) == 0;
    _exit(EXIT_FAILURE);
}

static bool start(const struct doctor *doctor, size_t index, struct child children[ROLES]) {
    int sockets[ROLES];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0)
        return fail_system(errno, "cannot create a socket");
    bool started = true;
    for (enum role role = 0; role < ROLES && started; role++) {
        pid_t process = fork();
        if (process == 0) {
            close(sockets[!role]);
            run_side(doctor, index, role, sockets[role]);
        }
        children[role] = (struct child){.process = process, .is_running = process > 0};
        started = process > 0 || fail_system(errno, "cannot start a process");
    }
    close(sockets[EXPORTER]);
    close(sockets[IMPORTER]);
    return started;
}

static void await(struct child children[ROLES], double seconds) {
    for (double deadline = seconds_now() + seconds;;) {
        for (struct child *child = children; child < children + ROLES; child++)
            child->is_running = child->is_running && waitpid(child->process, &child->status, WNOHANG) == 0;
        if ((!children[EXPORTER].is_running && !children[IMPORTER].is_running) || seconds_now() >= deadline)
            return;
        nanosleep(&(struct timespec){.tv_nsec = POLL_MS * 1000000L}, NULL);
    }
}

/* A process that is stuck in the kernel's driver may outlast SIGKILL, so this wait has a time limit too. */
static void kill_children(struct child children[ROLES]) {
    for (struct child *child = children; child < children + ROLES; child++)
        if (child->is_running)
            kill(child->process, SIGKILL);
    await(children, SECONDS_TO_DIE);
}

/* Tells whether the check passed, and if not, which side caused the failure. A crash is looked for first, because it
 * makes the other side fail too. */
static bool judge(const struct doctor *doctor, const struct findings *findings, const struct child children[ROLES],
                  enum role *culprit) {
    for (*culprit = 0; *culprit < ROLES; ++*culprit) {
        int status = children[*culprit].status;
        if (WIFSIGNALED(status))
            return fail("the %s died of signal %d (%s)", role_names[*culprit], WTERMSIG(status),
                        strsignal(WTERMSIG(status)));
        if (status != 0 && !*findings->reports[*culprit].why)
            return fail("the %s exited with status %d", role_names[*culprit], WEXITSTATUS(status));
    }
    for (*culprit = 0; *culprit < ROLES; ++*culprit)
        if (findings->reports[*culprit].is_to_blame)
            return fail("in the %s, %s", role_names[*culprit], findings->reports[*culprit].why);
    *culprit = findings->reports[EXPORTER].is_ready ? IMPORTER : EXPORTER;
    if (children[EXPORTER].is_running || children[IMPORTER].is_running)
        return fail("it hung for %g s, and was killed (--timeout allows longer)", doctor->timeout_ms / 1000.0);
    return true;
}

/* `why` and `remedy` are null if the check passed. */
static void print_result(const struct doctor *doctor, const struct check *check, bool is_absent, const char *why,
                         const char *remedy) {
    if (doctor->request->given & OPTION_JSON) {
        printf("%s{\"name\": \"%s\", \"ok\": %s, \"absent\": %s, \"error\": ", doctor->tried ? ", " : "", check->name,
               json_bool(!why), json_bool(is_absent));
        print_json_string(why);
        printf(", \"remedy\": ");
        print_json_string(remedy);
        printf("}");
    } else {
        printf("%-8s%-11s%s\n", is_absent ? "absent" : why ? "FAILED" : "ok", check->name, check->subject);
        if (is_absent)
            printf("        This device has no such feature. Share SN_MEMORY_SHARED instead.\n");
        else if (why)
            printf("        Why: %s\n        %s\n", why, remedy);
    }
}

static void run_check(struct doctor *doctor, size_t index) {
    const struct findings *findings = &doctor->findings[index];
    struct child children[ROLES] = {0};
    const char *remedy = limit_remedy;
    bool is_absent = false;
    defer_stop(); /* Processes that are killed in the middle of a check would leave its name behind. */
    bool passed = start(doctor, index, children);
    if (passed) {
        await(children, doctor->timeout_ms / 1000.0);
        enum role culprit;
        passed = judge(doctor, findings, children, &culprit);
        is_absent = !passed && findings->reports[culprit].is_lacking;
        if (!strstr(failure(), "ulimit"))
            remedy = findings->reports[culprit].is_ready || !checks[index].needs_device ? checks[index].remedy
                                                                                        : driver_remedy;
    }
    kill_children(children);
    allow_stop();
    if (*findings->reports[EXPORTER].driver)
        doctor->driver = findings->reports[EXPORTER].driver;
    print_result(doctor, &checks[index], is_absent, passed ? NULL : failure(), passed ? NULL : remedy);
    doctor->tried++;
    doctor->failed += !passed && (!is_absent || doctor->request->name_count > 0);
}

static size_t find_check(const char *name) {
    for (size_t i = 0; i < CHECK_COUNT; i++)
        if (strcmp(name, checks[i].name) == 0)
            return i;
    refuse_usage("unknown check \"%s\"; see `sennet doctor --help`", name);
}

static void print_summary(const struct doctor *doctor) {
    if (doctor->request->given & OPTION_JSON) {
        printf("], \"driver\": ");
        print_json_string(doctor->driver);
        printf(", \"ok\": %s}\n", json_bool(doctor->failed == 0));
    } else if (doctor->driver) {
        printf("driver: %s%s\n", doctor->driver,
               strcmp(doctor->driver, "soft") == 0 ? " (the software device, so no GPU was tested)" : "");
    }
}

static bool run(const struct request *request) {
    bool is_named[CHECK_COUNT] = {0};
    for (size_t i = 0; i < request->name_count; i++)
        is_named[find_check(request->names[i])] = true;
    size_t size = CHECK_COUNT * sizeof(struct findings);
    struct doctor doctor = {.request = request,
                            .process = getpid(),
                            .timeout_ms = request->given & OPTION_TIMEOUT ? request->timeout_ms : DEFAULT_TIMEOUT_MS,
                            .findings = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)};
    if (doctor.findings == MAP_FAILED)
        return fail_system(errno, "cannot map memory");
    /* Containers that share a folder of names may each have a process 1, so the name has the time in it too. */
    snprintf(doctor.name, sizeof doctor.name, "doctor-%d-%04x", doctor.process,
             (uint16_t)(uint64_t)(seconds_now() * 1e6));
    signal(SIGCHLD, SIG_DFL); /* If SIGCHLD were inherited as ignored, children would leave no exit status. */

    if (request->given & OPTION_JSON)
        printf("{\"checks\": [");
    for (size_t i = 0; i < CHECK_COUNT && flush_output(); i++)
        if (is_named[i] || request->name_count == 0)
            run_check(&doctor, i);
    print_summary(&doctor);
    munmap(doctor.findings, size);
    return doctor.failed == 0 || fail("%d of %d checks failed", doctor.failed, doctor.tried);
}

const struct command doctor_command = {
    .name = "doctor",
    .synopsis = "[OPTIONS] [CHECK...]",
    .summary = "Try each way of sharing between two processes, and explain what fails",
    .details = "The checks are names, virtual, read-only, growable, pool, legacy, event, channel and store. With none\n"
               "named, all are run. Each has two fresh processes, which are killed after the timeout (default 30\n"
               "seconds). What the device lacks is shown as absent, and is a failure only if you named it.",
    .arguments = ANY_NAMES,
    .options = OPTION_JSON | OPTION_DEVICE | OPTION_TIMEOUT,
    .run = run,
};

/* bench [PART]...: runs those parts, or all, and writes bench.json and bench.svg in the build folder. */
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "bench.h"

sn_device device;
sn_stream stream;
bool on_gpu;

double time_us(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

void expect(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "bench: %s failed\n", what);
        exit(1);
    }
}

int spawn_command(char *const *command, pid_t *child) {
    int ends[2] = {-1, -1};
    posix_spawn_file_actions_t actions;
    expect(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) && !posix_spawn_file_actions_init(&actions) &&
               !posix_spawn_file_actions_adddup2(&actions, ends[1], PARENT) &&
               !posix_spawn(child, command[0], &actions, NULL, command, environ),
           "starting a process");
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    return ends[0];
}

static pid_t children[SN_MAX_CONSUMERS];
static size_t child_count;

int spawn(const char *role) {
    return spawn_command((char *[]){"/proc/self/exe", (char *)role, NULL}, &children[child_count++]);
}

void await_children(void) {
    for (int status; child_count > 0;)
        expect(waitpid(children[--child_count], &status, 0) > 0 && status == 0, "the other process");
}

void tell(int socket, size_t value) {
    expect(write(socket, &value, sizeof value) == sizeof value, "writing to the other process");
}

size_t hear(int socket) {
    size_t value = 0;
    expect(read(socket, &value, sizeof value) == sizeof value, "reading from the other process");
    return value;
}

/* A name that begins with a dash is a role for spawn(), not a benchmark. */
static const struct part {
    const char *name;
    void (*run)(void);
} parts[] = {{"calls", bench_calls},
             {"linked", bench_linked},
             {"copies", bench_copies},
             {"grow", bench_grow},
             {"latency", bench_latency},
             {"fan-out", bench_fan_out},
             {"idle", bench_idle},
             {"rings", bench_rings},
             {"queue_balance", bench_queue_balance},
             {"python", bench_python},
             {"queue_workers", bench_queue_workers},
             {"sharing", bench_sharing},
             {"scale", bench_scale},
             {"weights", bench_weights},
             {"sleep", bench_sleep},
             {"store_scale", bench_store_scale},
             {"gstreamer", bench_gstreamer},
             {"interpreter", bench_interpreter},
             {"--interpreter", play_interpreter},
             {"--ring", play_ring_consumer},
             {"--camera", play_camera_consumer},
             {"--fan-out", play_fan_out_consumer},
             {"--idle", play_idle_consumer},
             {"--queue-worker", play_queue_worker},
             {"--parcels", play_parcel_receiver}};

static const struct part *part_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (strcmp(name, parts[i].name) == 0)
            return &parts[i];
    fprintf(stderr, "bench: there is no part \"%s\"; pick from", name);
    for (size_t i = 0; parts[i].name[0] != '-'; i++)
        fprintf(stderr, " %s", parts[i].name);
    fprintf(stderr, "\n");
    exit(2);
}

int main(int count, char **arguments) {
    for (int i = 1; i < count; i++)
        part_named(arguments[i]);
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct rlimit files; /* Each allocation in a parcel takes descriptors. */
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    device = first_device();
    const char *driver;
    sn_device_info info = {.struct_size = sizeof info};
    check(sn_driver_name(&driver));
    check(sn_device_describe(device, &info));
    check(sn_stream_create(device, NULL, &stream));
    on_gpu = strcmp(driver, "cuda") == 0;
    load_driver_calls();
    if (count > 1 && arguments[1][0] == '-') {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        part_named(arguments[1])->run();
        return 0;
    }
    printf("%s\n", info.name);
    load_cudart();
    for (int i = 1; i < count; i++)
        part_named(arguments[i])->run();
    for (size_t i = 0; count == 1 && parts[i].name[0] != '-'; i++)
        parts[i].run();
    stop_python();
    write_reports(info.name);
    return 0;
}

/* bench [launch | ring | fan-out | idle | grow | slices]... */
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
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

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare);
    return values[count / 2];
}

int spawn(const char *role) {
    int ends[2];
    posix_spawn_file_actions_t actions;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) || posix_spawn_file_actions_init(&actions) ||
        posix_spawn_file_actions_adddup2(&actions, ends[1], PARENT) ||
        posix_spawn(&(pid_t){0}, "/proc/self/exe", &actions, NULL, (char *[]){"bench", (char *)role, NULL}, environ))
        raw_failed("starting a process", -1);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    return ends[0];
}

void tell(int socket, size_t value) {
    if (write(socket, &value, sizeof value) != sizeof value)
        raw_failed("writing to the other process", -1);
}

size_t hear(int socket) {
    size_t value = 0;
    if (read(socket, &value, sizeof value) != sizeof value)
        raw_failed("reading from the other process", -1);
    return value;
}

void await_children(void) {
    for (int status; wait(&status) > 0;)
        if (status != 0)
            raw_failed("the other process", status);
}

int main(int count, char **arguments) {
    static const struct role {
        const char *name;
        void (*run)(void);
    } roles[] = {{"launch", bench_launch},
                 {"ring", bench_ring},
                 {"fan-out", bench_fan_out},
                 {"idle", bench_idle},
                 {"--idle", play_idle_consumer},
                 {"grow", bench_grow},
                 {"slices", bench_slices},
                 {"--ring", play_ring_consumer},
                 {"--fan-out", play_fan_out_consumer},
                 {"--slices", play_slice_receiver}};
    setvbuf(stdout, NULL, _IOLBF, 0);
    device = first_device();
    const char *driver;
    sn_device_info info = {.struct_size = sizeof info};
    check(sn_driver_name(&driver));
    check(sn_device_describe(device, &info));
    check(sn_stream_create(device, NULL, &stream));
    on_gpu = strcmp(driver, "cuda") == 0;
    raw_load();
    if (count == 1 || arguments[1][0] != '-')
        printf("%s\n", info.name);
    else
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    int ran = 0;
    for (const struct role *role = roles; role < roles + sizeof roles / sizeof *roles; role++) {
        bool chosen = count == 1 && role->name[0] != '-';
        for (int i = 1; i < count; i++)
            chosen |= strcmp(arguments[i], role->name) == 0;
        if (chosen)
            role->run();
        ran += chosen;
    }
    if (ran >= count - 1)
        return 0;
    fprintf(stderr, "usage: bench [launch | ring | fan-out | idle | grow | slices]...\n");
    return 2;
}

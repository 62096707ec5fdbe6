/* A loader puts weights in a store and exits. Workers start on them, one is killed and replaced, and a new checkpoint
 * changes the weights under them all. This process is the store's server, and never starts CUDA. */
#include <poll.h>

#include "example.h"

enum { WEIGHTS_SIZE = 4 << 20, PATIENCE_MS = 60000, FIRST = 1, LAST = 2 };

/* Writes a checkpoint in which every weight is `value`, as training would, and loads it into the store. */
static int load(const char *name, const char *path, int value) {
    sn_device device = first_device();
    SN_SCOPED sn_stream stream = {0};
    SN_SCOPED sn_buffer weights = {0};
    SN_SCOPED sn_parcel trained = {0}, loaded = {0};
    check(sn_stream_create(device, NULL, &stream));
    check(sn_buffer_create(device, SN_MEMORY_SHARED, WEIGHTS_SIZE, &weights));
    check(sn_buffer_fill(weights, (uint8_t)value, stream));
    check(sn_parcel_create(&trained));
    check(sn_parcel_put_buffer(trained, "weights", weights, NULL));
    check(sn_parcel_save(trained, path));

    SN_SCOPED sn_store store = {0};
    check(sn_store_open(name, PATIENCE_MS, &store));
    check(sn_store_load(store, "model", device, path, NULL, PATIENCE_MS, &loaded, NULL));
    return unlink(path); /* No worker needs the file. */
}

/* Reports the weights of each version, until it has seen the last. `weights` keeps its address throughout. */
static int work(const char *name) {
    sn_device device = first_device();
    SN_SCOPED sn_stream stream = {0};
    SN_SCOPED sn_store store = {0};
    SN_SCOPED sn_attached model = {0};
    SN_SCOPED sn_buffer weights = {0};
    check(sn_stream_create(device, NULL, &stream));
    check(sn_store_open(name, PATIENCE_MS, &store));
    check(sn_store_attach(store, "model", device, PATIENCE_MS, &model));
    check(sn_attached_get_tensor(model, "weights", &weights, NULL));
    for (;;) {
        static uint8_t seen[WEIGHTS_SIZE];
        check(sn_buffer_download(seen, weights, sizeof seen, stream));
        bool is_whole = memcmp(seen, seen + 1, sizeof seen - 1) == 0;
        if (write(STDOUT_FILENO, is_whole ? seen : &(uint8_t){0}, 1) != 1 || *seen == LAST)
            return 0;
        check(sn_attached_update(model, PATIENCE_MS, NULL));
    }
}

/* CUDA does not survive a fork, so each role runs this program afresh. Its standard output is `reports`. */
static pid_t start(const char *role, const char *name, int reports) {
    pid_t child = fork();
    if (child == 0 && dup2(reports, STDOUT_FILENO) >= 0)
        execl("/proc/self/exe", "store_weights", role, name, (char *)NULL);
    if (child <= 0)
        _exit(1);
    return child;
}

static bool succeeds(pid_t child) {
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

static bool reports(int fd, uint8_t value) {
    uint8_t seen;
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, PATIENCE_MS) == 1 && read(fd, &seen, 1) == 1 && seen == value;
}

static void step(bool has_happened, const char *what) {
    printf("%s%s\n", has_happened ? "" : "FAILED: ", what);
    if (!has_happened)
        exit(1);
}

int main(int argc, char **argv) {
    char name[32], path[64];
    snprintf(name, sizeof name, "example-%d", getpid());
    snprintf(path, sizeof path, "/tmp/%s.safetensors", name);
    if (argc == 3)
        return strcmp(argv[1], "work") == 0 ? work(argv[2])
                                            : load(argv[2], path, strcmp(argv[1], "load") ? LAST : FIRST);

    SN_SCOPED sn_store_server server = {0};
    SN_SCOPED sn_store store = {0};
    int ends[2];
    check(sn_store_server_create(name, NULL, &server));
    step(pipe(ends) == 0 && succeeds(start("load", name, ends[1])), "a loader stored the weights, and exited");
    pid_t first = start("work", name, ends[1]), second = start("work", name, ends[1]);
    for (int i = 0; i < 2; i++)
        step(reports(ends[0], FIRST), "a worker started on them");
    step(kill(first, SIGKILL) == 0 && !succeeds(first), "one worker was killed");
    first = start("work", name, ends[1]);
    step(reports(ends[0], FIRST), "another took its place, and read no file");
    step(succeeds(start("reload", name, ends[1])), "a loader stored new weights, and exited");
    for (int i = 0; i < 2; i++)
        step(reports(ends[0], LAST), "a worker moved to them");
    step(succeeds(first) && succeeds(second), "the workers finished");
    check(sn_store_open(name, 0, &store));
    check(sn_store_remove(store, "model", PATIENCE_MS)); /* An empty store leaves no journal behind. */
}

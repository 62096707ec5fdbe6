/* Registers the tests, runs the one that is named on the command line, and reports its failure. */
#include <ftw.h>
#include <inttypes.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "harness.h"

sn_device device;
sn_stream stream;
bool on_gpu;
const char *folder;

static struct entry {
    const char *name;
    void (*run)(void);
    enum start start;
    bool is_test;
} entries[1024], *running;
static size_t entry_count;
static pid_t folder_owner;

void register_entry(const char *name, void (*run)(void), enum start start, bool is_test) {
    CHECK(entry_count < COUNT_OF(entries));
    entries[entry_count++] = (struct entry){name, run, start, is_test};
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    return remove(path);
}

static void remove_folder(void) {
    if (getpid() == folder_owner)
        nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void fail_test(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s:%d: in %s: ", file, line, running ? running->name : "main");
    vfprintf(stderr, format, arguments);
    fprintf(stderr, "\n(last error: %s)\n", sn_last_error());
    va_end(arguments);
    remove_folder();
    _exit(1);
}

void skip_test(const char *why) {
    fprintf(stderr, "skipped: %s\n", why);
    remove_folder();
    _exit(77);
}

void expect_status(const char *file, int line, sn_status status, sn_status wanted, const char *text) {
    if (status != wanted || !strstr(sn_last_error(), text))
        fail_test(file, line, "got %s, wanted %s with \"%s\"", sn_status_name(status), sn_status_name(wanted), text);
}

void expect_equal(const char *file, int line, const char *what, uint64_t value, uint64_t wanted) {
    if (value != wanted)
        fail_test(file, line, "%s is %" PRIu64 ", wanted %" PRIu64, what, value, wanted);
}

void use_device(void) {
    const char *name;
    OK(sn_driver_name(&name));
    on_gpu = strcmp(name, "cuda") == 0;
    if (running->is_test)
        printf("%s runs on the \"%s\" driver\n", running->name, name);
    record_driver_objects();
    int count;
    OK(sn_device_count(&count));
    while (count-- > 0) {
        OK(sn_device_get(count, &device));
        if (!on_gpu)
            free_memory(); /* This starts the device, which would later look like a leak. */
    }
    stream = new_stream();
    work_start();
    start_leak_check();
}

/* CMake finds tests by searching the source, and passes their names here to learn whether it missed one. */
static bool has_only(char **names) {
    for (const struct entry *entry = entries; entry < entries + entry_count; entry++) {
        char **name = names;
        while (*name && strcmp(*name, entry->name) != 0)
            name++;
        if (entry->is_test && !*name) {
            fprintf(stderr, "CTest never runs %s; its TEST must begin a line\n", entry->name);
            return false;
        }
    }
    return true;
}

int main(int count, char **arguments) {
    if (count > 1 && strcmp(arguments[1], "--has-only") == 0)
        return !has_only(arguments + 2);
    for (size_t i = 0; i < entry_count; i++)
        if (count > 1 && strcmp(entries[i].name, arguments[1]) == 0)
            running = &entries[i];
    if (!running) {
        fprintf(stderr, "usage: %s TEST; `ctest -N` lists the tests\n", arguments[0]);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct rlimit files;
    CHECK(getrlimit(RLIMIT_NOFILE, &files) == 0);
    files.rlim_cur = smaller(files.rlim_max, 16384);
    CHECK(setrlimit(RLIMIT_NOFILE, &files) == 0);
    setenv("SENNET_DRIVER", running->start == SOFT ? "soft" : "auto", running->start == SOFT);
    static char made[] = "/tmp/sennet-test-XXXXXX";
    if (count > 2) { /* A peer is given its test's folder. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        folder = arguments[2];
    } else {
        CHECK((folder = mkdtemp(made)) && setenv("SENNET_DIR", folder, 1) == 0);
        folder_owner = getpid();
    }
    if (running->start == WARM)
        use_device();
    running->run();
    if (stream.id) {
        expect_no_leaks();
        work_stop();
    }
    remove_folder();
    return 0;
}

/* Access to the peers: the bare driver, the CUDA runtime, and PyTorch and cuda.core, which run in their own
 * processes. */
#include <dlfcn.h>

#include "bench.h"

struct raw raw;
const struct cudart *cudart;

static sn_driver_function look_up(const char *name) {
    sn_driver_function function;
    check(sn_driver_lookup(name, 12000, &function));
    return function;
}

void load_driver_calls(void) {
#define LOAD(call) raw.call = (__typeof__(raw.call))look_up(#call)
    LOAD(cuLaunchKernel), LOAD(cuStreamWriteValue64), LOAD(cuMemHostRegister), LOAD(cuMemHostGetDevicePointer);
    check(sn_device_make_current(device));
}

void load_cudart(void) {
    if (!on_gpu || access(BUILT "/bench/cudart.so", F_OK) != 0) {
        printf("The CUDA runtime is left out, since it needs a GPU and nvcc.\n");
        return;
    }
    void *library = dlopen(BUILT "/bench/cudart.so", RTLD_NOW);
    expect(library && (cudart = dlsym(library, "cudart_jobs")), "loading the CUDA runtime's side");
}

enum { NOT_STARTED = -1, ABSENT = -2, SKIPPED = 77 };
static int python = NOT_STARTED;
static pid_t python_process;

int spawn_python(char *const *arguments, pid_t *child) {
    char *command[12] = {"/bin/sh", SOURCE "/python/develop.sh", BUILT "/python"};
    for (size_t i = 0; arguments[i]; i++)
        command[3 + i] = arguments[i];
    return spawn_command(command, child);
}

static bool has_succeeded(pid_t process) {
    int status = 0;
    expect(waitpid(process, &status, 0) > 0 && WIFEXITED(status) &&
               (WEXITSTATUS(status) == 0 || WEXITSTATUS(status) == SKIPPED),
           "Python");
    return WEXITSTATUS(status) == 0;
}

static bool run_python(char *const *arguments) {
    pid_t process;
    close(spawn_python(arguments, &process));
    return has_succeeded(process);
}

bool install_python(void) {
    static bool has_tried, is_installed;
    if (!has_tried)
        is_installed = run_python((char *[]){"install", NULL});
    has_tried = true;
    return is_installed;
}

bool python_has(const char *module) {
    char *code = "import importlib.util, sys; sys.exit(0 if importlib.util.find_spec(sys.argv[1]) else 77)";
    return run_python((char *[]){"-c", code, (char *)module, NULL});
}

static int start_python(void) {
    if (!on_gpu) {
        printf("PyTorch and cuda.core are left out, since they need a GPU.\n");
        return ABSENT;
    }
    return install_python() ? spawn_python((char *[]){SOURCE "/bench/peers.py", NULL}, &python_process) : ABSENT;
}

double python_round(const char *job) {
    python = python == NOT_STARTED ? start_python() : python;
    double time = 0;
    if (python != ABSENT)
        expect(write(python, job, strlen(job)) > 0 && read(python, &time, sizeof time) == sizeof time, job);
    return time;
}

void stop_python(void) {
    if (python >= 0) {
        close(python);
        has_succeeded(python_process);
    }
}

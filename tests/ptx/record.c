/* Runs the forms on the device that SENNET_DRIVER picks, and writes the results of each to a file. */
#include <errno.h>
#include <sched.h>
#include <sennet/sennet.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "forms.h"

/* A GPU's driver spends most of the time compiling, so several processes each take a share of the forms. */
enum { MAX_WORKERS = 8, FORMS_IN_MODULE = 64, PATIENCE_MS = 20000, NO_DEVICE = 2 };

/* This is in memory that the worker shares with its parent. */
struct share {
    size_t next, end, failures;
    pid_t worker;
};

static sn_device device;
static sn_stream stream;
static sn_buffer input_buffer, result_buffer;

static bool has_failed(sn_status status, const char *what) {
    if (status != SN_OK)
        printf("%s: %s: %s\n", what, sn_status_name(status), sn_last_error());
    return status != SN_OK;
}

static sn_status load(size_t first, size_t end, sn_library *library) {
    char *text;
    size_t size;
    FILE *file = open_memstream(&text, &size);
    require(file, "memory");
    write_module(file, first, end);
    require(fclose(file) == 0, "memory");
    sn_status status = sn_library_load(device, text, size, library);
    free(text);
    return status;
}

/* Ends the process if the kernel fails, because a fault leaves the device unusable. */
static void run(const struct form *form, sn_kernel kernel, const char *folder) {
    static struct input inputs[MAX_INPUTS];
    static uint64_t results[MAX_INPUTS];
    size_t count = make_inputs(form, inputs), size = count * form->result->size;
    sn_launch_config config = {.struct_size = sizeof config, .grid = {(uint32_t)(count / BLOCK)}, .block = {BLOCK}};
    struct input bytes = {{0x0123456789abcdef, 0xf1e2d3c4b5a69788}};
    if (has_failed(sn_buffer_upload(input_buffer, inputs, count * sizeof *inputs, stream), form->name) ||
        has_failed(sn_buffer_fill(result_buffer, 0xa5, stream), form->name) ||
        has_failed(sn_launch(kernel, &config, stream, SN_ARGS(input_buffer, result_buffer, bytes)), form->name) ||
        has_failed(sn_stream_synchronize(stream, PATIENCE_MS), form->name) ||
        has_failed(sn_buffer_download(results, result_buffer, size, stream), form->name) ||
        has_failed(sn_stream_synchronize(stream, PATIENCE_MS), form->name))
        _exit(1);
    FILE *file = open_results(folder, form, "w");
    require(file && fwrite(results, size, 1, file) == 1 && fclose(file) == 0, form->name);
}

/* Runs the share's forms up to `end`. If their module does not load, each gets a module of its own. */
static void run_module(struct share *share, size_t end, const char *folder) {
    SN_SCOPED sn_library library = {0};
    sn_status loaded = load(share->next, end, &library);
    if (loaded != SN_OK && end - share->next > 1)
        while (share->next < end)
            run_module(share, share->next + 1, folder);
    for (; share->next < end; share->next++) {
        const struct form *form = &forms[share->next];
        char name[32];
        snprintf(name, sizeof name, KERNEL_NAME, share->next);
        SN_SCOPED sn_kernel kernel = {0};
        if (has_failed(loaded, form->name) || has_failed(sn_library_kernel(library, name, &kernel), form->name))
            share->failures++;
        else
            run(form, kernel, folder);
    }
}

static void start_worker(struct share *share, const char *folder) {
    pid_t worker = fork();
    require(worker >= 0, "fork");
    if (worker > 0) {
        share->worker = worker;
        return;
    }
    if (has_failed(sn_device_get(0, &device), "the device") ||
        has_failed(sn_stream_create(device, NULL, &stream), "the stream") ||
        has_failed(sn_buffer_create(device, SN_MEMORY_DEVICE, MAX_INPUTS * sizeof(struct input), &input_buffer),
                   "inputs") ||
        has_failed(sn_buffer_create(device, SN_MEMORY_DEVICE, MAX_INPUTS * sizeof(uint64_t), &result_buffer),
                   "results"))
        _exit(NO_DEVICE);
    while (share->next < share->end)
        run_module(share, share->end - share->next < FORMS_IN_MODULE ? share->end : share->next + FORMS_IN_MODULE,
                   folder);
    exit(0);
}

bool record(const char *folder) {
    require(mkdir(folder, 0777) == 0 || errno == EEXIST, folder);
    for (size_t i = 0; i < form_count; i++) { /* A form that fails must not keep the results of an earlier run. */
        FILE *file = open_results(folder, &forms[i], "w");
        require(file && fclose(file) == 0, folder);
    }
    cpu_set_t cpus;
    require(sched_getaffinity(0, sizeof cpus, &cpus) == 0, "counting CPUs");
    size_t count = CPU_COUNT(&cpus) < MAX_WORKERS ? (size_t)CPU_COUNT(&cpus) : MAX_WORKERS, failures = 0;
    struct share *shares =
        mmap(NULL, count * sizeof *shares, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(shares != MAP_FAILED, "memory");
    for (size_t i = 0; i < count; i++) {
        shares[i] = (struct share){form_count * i / count, form_count * (i + 1) / count};
        start_worker(&shares[i], folder);
    }
    int status;
    for (pid_t ended; (ended = wait(&status)) > 0;) {
        struct share *share = shares;
        while (share->worker != ended)
            share++;
        if (status != 0 && (share->next == share->end || (WIFEXITED(status) && WEXITSTATUS(status) == NO_DEVICE))) {
            share->failures += share->next == share->end ? 1 : share->end - share->next;
        } else if (status != 0) {
            if (WIFSIGNALED(status))
                printf("%s, or the module that begins with it: %s\n", forms[share->next].name,
                       strsignal(WTERMSIG(status)));
            share->next++;
            share->failures++;
            start_worker(share, folder);
        }
    }
    for (size_t i = 0; i < count; i++)
        failures += shares[i].failures;
    printf("%zu of %zu forms failed to run\n", failures, form_count);
    return failures == 0;
}
